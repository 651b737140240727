/*
 * self.c - the transport from an interface to itself.
 *
 * A message is delivered inside its send, or with UCT_EXT_FLAG_DEFER is appended to a list of
 * chunks that progress consumes. Messages lie back to back there, so a small one takes little room.
 * A destroyed endpoint stays allocated until its last message is delivered, since it is the source.
 */
#include <uct/base/uct_iov.h>
#include <uct/sm/base/sm_iface.h>
#include <uct/sm/base/sm_rma.h>

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define UCT_SELF_MAX_SEG_SIZE UCS_GBYTE
#define UCT_SELF_CHUNK_SEGS   4
#define UCT_SELF_MAX_IOV      16

/* Rejoining the progress queue costs more than an empty call, so leave only after this many. */
#define UCT_SELF_IDLE_CALLS 256

typedef struct uct_self_config {
    uct_iface_config_t super;
    size_t seg_size;
} uct_self_config_t;

/* Not a uct_sm_ep_t, since it needs no address. */
typedef struct uct_self_ep {
    uct_base_ep_t super;
    uct_source_t source;
    bool closing;
    size_t last_message;   /* The number of its newest deferred message. */
    ucs_queue_elem_t link; /* In the interface's list of destroyed endpoints. */
} uct_self_ep_t;

/* The data follows at the interface's data_offset. */
typedef struct uct_self_message {
    uct_self_ep_t *ep;
    uint32_t length;
    uint8_t id;
} uct_self_message_t;

/* Messages lie from read to write, both counted from the start of this header. */
typedef struct uct_self_chunk {
    struct uct_self_chunk *next;
    size_t read;
    size_t write;
} uct_self_chunk_t;

typedef struct uct_self_iface {
    UCT_SM_IFACE_SUPER(uct_sm_iface_t);
    uint64_t id;
    size_t seg_size;
    size_t alignment; /* Of chunks and of messages. */
    size_t data_offset;
    size_t chunk_size;

    uct_self_chunk_t *head;
    uct_self_chunk_t *tail;
    uct_self_chunk_t *spare;
    size_t num_deferred;
    size_t num_delivered;
    ucs_queue_head_t destroyed;
    bool in_progress;
    unsigned idle_calls;

    int event_fd; /* Created when the user first asks. */
    bool armed;
    bool signalled;
} uct_self_iface_t;

static inline uct_self_iface_t *uct_self_iface(uct_iface_h iface)
{
    return (uct_self_iface_t *)iface;
}

static inline bool uct_self_defers(const uct_self_iface_t *iface)
{
    return iface->base.super.hooks.flags & UCT_EXT_FLAG_DEFER;
}

static inline bool uct_self_has_work(const uct_self_iface_t *iface)
{
    return (iface->num_delivered != iface->num_deferred) || !ucs_queue_is_empty(&iface->destroyed);
}

static inline size_t uct_self_align(const uct_self_iface_t *iface, size_t size)
{
    return (size + iface->alignment - 1) & ~(iface->alignment - 1);
}

static inline void uct_self_chunk_reset(const uct_self_iface_t *iface, uct_self_chunk_t *chunk)
{
    chunk->next = NULL;
    chunk->read = chunk->write = uct_self_align(iface, sizeof(*chunk));
}

static uct_self_chunk_t *uct_self_chunk_get(uct_self_iface_t *iface)
{
    uct_self_chunk_t *chunk = iface->spare ?: aligned_alloc(iface->alignment, iface->chunk_size);
    if (chunk == NULL) {
        ucs_error("cannot allocate %zu bytes for messages to self", iface->chunk_size);
        return NULL;
    }

    iface->spare = NULL;
    uct_self_chunk_reset(iface, chunk);
    return chunk;
}

static void uct_self_chunk_put(uct_self_iface_t *iface, uct_self_chunk_t *chunk)
{
    if (iface->spare == NULL) {
        iface->spare = chunk;
    } else {
        free(chunk);
    }
}

/* The chunk in which a message of up to this length is to be written; NULL if out of memory. */
static inline uct_self_chunk_t *uct_self_reserve(uct_self_iface_t *iface, size_t length)
{
    uct_self_chunk_t *tail = iface->tail;

    if (!uct_self_defers(iface)) {
        return uct_self_chunk_get(iface);
    }
    if ((tail != NULL) && (tail->write + iface->data_offset + length <= iface->chunk_size)) {
        return tail;
    }

    uct_self_chunk_t *chunk = uct_self_chunk_get(iface);
    if (chunk != NULL) {
        *((tail != NULL) ? &tail->next : &iface->head) = chunk;
        iface->tail                                    = chunk;
    }
    return chunk;
}

static inline char *uct_self_write_pointer(const uct_self_iface_t *iface, uct_self_chunk_t *chunk)
{
    return (char *)chunk + chunk->write + iface->data_offset;
}

static inline void uct_self_wake(uct_self_iface_t *iface)
{
    if (ucs_unlikely(iface->base.idle)) {
        uct_base_iface_set_idle(&iface->base, false);
    }
    if (ucs_unlikely(iface->armed)) {
        iface->armed     = false;
        iface->signalled = (eventfd_write(iface->event_fd, 1) == 0);
    }
}

static inline void uct_self_commit(uct_self_ep_t *ep, uct_self_chunk_t *chunk, uint8_t id,
                                   size_t length)
{
    uct_self_iface_t *iface = uct_self_iface(ep->super.super.iface);
    char *data              = uct_self_write_pointer(iface, chunk);

    uct_iface_trace_am(&iface->base, UCT_AM_TRACE_TYPE_SEND, id, data, length);
    uct_iface_count_op(&iface->base, UCT_STAT_AM, length);
    if (!uct_self_defers(iface)) {
        uct_iface_invoke_am(&iface->base, &ep->source, id, data, length, 0);
        uct_self_chunk_put(iface, chunk);
        return;
    }

    *(uct_self_message_t *)(data - iface->data_offset) = (uct_self_message_t){ep, length, id};
    chunk->write += uct_self_align(iface, iface->data_offset + length);
    ep->last_message = ++iface->num_deferred;
    uct_self_wake(iface);
}

static ucs_status_t uct_self_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                      unsigned length)
{
    uct_self_iface_t *iface = uct_self_iface(ep->iface);
    size_t total            = sizeof(header) + length;

    ucs_status_t status = uct_ep_check_am(ep, id, total, iface->seg_size);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    uct_self_chunk_t *chunk = uct_self_reserve(iface, total);
    if (ucs_unlikely(chunk == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    char *data = uct_self_write_pointer(iface, chunk);
    memcpy(data, &header, sizeof(header));
    if (length != 0) {
        memcpy(data + sizeof(header), payload, length);
    }
    uct_self_commit((uct_self_ep_t *)ep, chunk, id, total);
    return UCS_OK;
}

static ucs_status_t uct_self_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov,
                                          size_t iovcnt)
{
    uct_self_iface_t *iface = uct_self_iface(ep->iface);
    size_t length           = uct_iov_total_length(iov, iovcnt);

    ucs_status_t status = uct_ep_check_am(ep, id, length, iface->seg_size);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    uct_self_chunk_t *chunk = uct_self_reserve(iface, length);
    if (ucs_unlikely(chunk == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_iov_gather(uct_self_write_pointer(iface, chunk), iov, iovcnt);
    uct_self_commit((uct_self_ep_t *)ep, chunk, id, length);
    return UCS_OK;
}

static ssize_t uct_self_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                                 unsigned flags)
{
    uct_self_iface_t *iface = uct_self_iface(ep->iface);

    ucs_status_t status = uct_ep_check_am(ep, id, 0, iface->seg_size);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    uct_self_chunk_t *chunk = uct_self_reserve(iface, iface->seg_size);
    if (ucs_unlikely(chunk == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    size_t length = pack_cb(uct_self_write_pointer(iface, chunk), arg);
    uct_self_commit((uct_self_ep_t *)ep, chunk, id, length);
    return length;
}

static inline void uct_self_deliver_next(uct_self_iface_t *iface)
{
    ucs_assert(iface->num_delivered < iface->num_deferred);
    while (iface->head->read == iface->head->write) {
        uct_self_chunk_t *spent = iface->head;
        iface->head             = spent->next;
        uct_self_chunk_put(iface, spent);
    }

    uct_self_chunk_t *chunk     = iface->head;
    uct_self_message_t *message = (uct_self_message_t *)((char *)chunk + chunk->read);

    chunk->read += uct_self_align(iface, iface->data_offset + message->length);
    uct_iface_invoke_am(&iface->base, &message->ep->source, message->id,
                        (char *)message + iface->data_offset, message->length, 0);
    if (++iface->num_delivered == iface->num_deferred) {
        uct_self_chunk_reset(iface, chunk); /* Start again in the lines that are warm. */
    }
}

static unsigned uct_self_close_sources(uct_self_iface_t *iface)
{
    unsigned count = 0;

    for (; !ucs_queue_is_empty(&iface->destroyed); ++count) {
        uct_self_ep_t *ep = ucs_queue_head_elem_non_empty(&iface->destroyed, uct_self_ep_t, link);
        if (ep->last_message > iface->num_delivered) {
            break;
        }

        ucs_queue_pull(&iface->destroyed);
        uct_iface_source_closed(&iface->base, &ep->source);
        ucs_class_free(ep);
    }
    return count;
}

static unsigned uct_self_progress(uct_iface_h tl_iface)
{
    uct_self_iface_t *iface = uct_self_iface(tl_iface);

    if (!uct_self_has_work(iface) || iface->in_progress) {
        if ((++iface->idle_calls >= UCT_SELF_IDLE_CALLS) && !iface->in_progress &&
            !iface->base.idle) {
            uct_base_iface_set_idle(&iface->base, true);
        }
        return 0;
    }

    /* What the handlers send waits for the next call, or two that answer each other never end. */
    unsigned count = iface->num_deferred - iface->num_delivered;

    iface->in_progress = true;
    for (unsigned i = 0; i < count; ++i) {
        uct_self_deliver_next(iface);
    }
    count += uct_self_close_sources(iface);
    iface->in_progress = false;
    iface->idle_calls  = 0;
    return count;
}

static int uct_self_is_reachable(const uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                 const uct_iface_addr_t *iface_addr)
{
    return (iface_addr != NULL) &&
           (memcmp(iface_addr, &uct_self_iface(iface)->id, sizeof(uint64_t)) == 0);
}

static const char *uct_self_why_unreachable(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                            const uct_iface_addr_t *iface_addr)
{
    return "the peer is another worker";
}

static UCS_CLASS_INIT_FUNC(uct_self_ep_t, const uct_ep_params_t *params)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, uct_base_iface(params->iface));

    if ((params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) &&
        !uct_self_is_reachable(params->iface, NULL, params->iface_addr)) {
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_self_ep_t)
{
    self->closing = true;
}

UCS_CLASS_DEFINE(uct_self_ep_t, uct_base_ep_t);

static ucs_status_t uct_self_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    return UCS_CLASS_NEW_COMPACT(uct_self_ep_t, 0, ep_p, params);
}

static void uct_self_ep_destroy(uct_ep_h tl_ep)
{
    uct_self_iface_t *iface = uct_self_iface(tl_ep->iface);
    uct_self_ep_t *ep       = (uct_self_ep_t *)tl_ep;

    UCS_CLASS_CLEANUP(uct_self_ep_t, ep);
    if ((ep->last_message <= iface->num_delivered) && (ep->source.owner == 0)) {
        ucs_class_free(ep);
        return;
    }

    ucs_queue_push(&iface->destroyed, &ep->link);
    uct_self_wake(iface);
}

static bool uct_self_source_is_closing(uct_source_t *source)
{
    return ucs_container_of(source, uct_self_ep_t, source)->closing;
}

static bool uct_self_ep_can_send(uct_base_ep_t *ep)
{
    return true;
}

static ucs_status_t uct_self_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        ((uct_self_ep_t *)ep)->closing = true;
    }
    return UCS_OK;
}

static ucs_status_t uct_self_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    return UCS_OK;
}

static ucs_status_t uct_self_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    return UCS_OK;
}

static ucs_status_t uct_self_event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    uct_self_iface_t *iface = uct_self_iface(tl_iface);

    if (iface->event_fd < 0) {
        iface->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    if (iface->event_fd < 0) {
        int err = errno;
        ucs_error("cannot create an eventfd: %s%s", strerror(err), ucs_errno_hint(err));
        return ucs_errno_status(err);
    }

    *fd_p = iface->event_fd;
    return UCS_OK;
}

static ucs_status_t uct_self_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_self_iface_t *iface = uct_self_iface(tl_iface);
    eventfd_t value;

    if (iface->signalled) {
        iface->signalled = false;
        eventfd_read(iface->event_fd, &value);
    }
    if (uct_self_has_work(iface)) {
        return UCS_ERR_BUSY;
    }

    iface->armed = (iface->event_fd >= 0);
    return UCS_OK;
}

static ucs_status_t uct_self_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    return UCS_OK;
}

static ucs_status_t uct_self_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    memcpy(addr, &uct_self_iface(iface)->id, sizeof(uint64_t));
    return UCS_OK;
}

static ucs_status_t uct_self_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    attr->cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_PENDING |
                      UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CB_SYNC |
                      UCT_IFACE_FLAG_EP_CHECK | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    attr->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
    uct_sm_rma_query(attr);

    attr->cap.am.max_short       = uct_self_iface(iface)->seg_size;
    attr->cap.am.max_bcopy       = uct_self_iface(iface)->seg_size;
    attr->cap.am.max_iov         = UCT_SELF_MAX_IOV;
    attr->cap.am.opt_zcopy_align = 1;
    attr->cap.am.align_mtu       = 1;
    attr->iface_addr_len         = sizeof(uint64_t);
    attr->bandwidth.dedicated    = 20e9;
    attr->overhead               = 5e-9;
    return UCS_OK;
}

static void uct_self_close(uct_iface_h iface);

static const uct_base_iface_ops_t uct_self_ops = {
    .uct =
        {
            .ep_am_short              = uct_self_am_short,
            .ep_am_short_iov          = uct_self_am_short_iov,
            .ep_am_bcopy              = uct_self_am_bcopy,
            .ep_flush                 = uct_self_ep_flush,
            .ep_check                 = uct_self_ep_check,
            .ep_create                = uct_self_ep_create,
            .ep_destroy               = uct_self_ep_destroy,
            .iface_flush              = uct_self_iface_flush,
            .iface_progress           = uct_self_progress,
            .iface_event_fd_get       = uct_self_event_fd_get,
            .iface_event_arm          = uct_self_event_arm,
            .iface_close              = uct_self_close,
            .iface_query              = uct_self_query,
            .iface_get_device_address = uct_self_get_device_address,
            .iface_get_address        = uct_self_get_address,
            .iface_is_reachable       = uct_self_is_reachable,
        },
    .ext.source_is_closing     = uct_self_source_is_closing,
    .ext.iface_why_unreachable = uct_self_why_unreachable,
    .ep_can_send               = uct_self_ep_can_send,
};

static void uct_self_init_layout(uct_self_iface_t *iface, size_t seg_size)
{
    size_t offset = iface->base.am_align_offset;

    iface->seg_size    = seg_size;
    iface->alignment   = ucs_max(iface->base.am_alignment, sizeof(uct_self_message_t));
    iface->data_offset = uct_self_align(iface, sizeof(uct_self_message_t) + offset) - offset;
    iface->chunk_size  = uct_self_align(iface, sizeof(uct_self_chunk_t)) +
                        UCT_SELF_CHUNK_SEGS * uct_self_align(iface, iface->data_offset + seg_size);
}

static UCS_CLASS_INIT_FUNC(uct_self_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_sm_iface_t, &uct_self_ops, md, worker, params, config);

    size_t seg_size =
        ucs_config_fit("UCX_SELF_SEG_SIZE", ((const uct_self_config_t *)config)->seg_size,
                       UCS_KBYTE, UCT_SELF_MAX_SEG_SIZE);

    uct_base_iface_set_idle(&self->base, true);
    uct_sm_rma_install(&self->base);
    uct_self_init_layout(self, seg_size);
    ucs_queue_head_init(&self->destroyed);
    self->id       = ucs_random_u64();
    self->event_fd = -1;
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_self_iface_t)
{
    while (!ucs_queue_is_empty(&self->destroyed)) {
        ucs_class_free(ucs_queue_pull_elem_non_empty(&self->destroyed, uct_self_ep_t, link));
    }
    for (uct_self_chunk_t *next, *chunk = self->head; chunk != NULL; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    if (self->event_fd >= 0) {
        close(self->event_fd);
    }
    free(self->spare);
}

UCS_CLASS_DEFINE(uct_self_iface_t, uct_sm_iface_t);

static ucs_status_t uct_self_open(uct_md_h md, uct_worker_h worker,
                                  const uct_iface_params_t *params,
                                  const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_self_iface_t, iface_p, md, worker, params, config);
}

static void uct_self_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_self_iface_t, iface);
}

static ucs_status_t uct_self_query_devices(uct_md_h md, uct_device_list_t *list)
{
    return uct_device_list_add(list, "memory", UCT_DEVICE_TYPE_SELF, UCS_SYS_DEVICE_ID_UNKNOWN);
}

static ucs_config_field_t uct_self_config_table[] = {
    {"", "", NULL, offsetof(uct_self_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},
    {"SEG_SIZE", "8448", "The largest active message that a worker sends to itself in one piece.",
     offsetof(uct_self_config_t, seg_size), UCS_CONFIG_TYPE_MEMUNITS},
    {0},
};

static uct_tl_t uct_self_tl = {
    .name          = "self",
    .query_devices = uct_self_query_devices,
    .iface_open    = uct_self_open,
    .config = UCT_CONFIG_ENTRY("self transport", "SELF_", uct_self_config_table, uct_self_config_t),
};

uct_component_t uct_self_component = {
    .name     = "self",
    .flags    = UCT_COMPONENT_FLAG_RKEY_PTR,
    .tls      = (uct_tl_t *const[]){&uct_self_tl, NULL},
    .md_open  = uct_keyless_md_open,
    .rkey_ptr = uct_sm_rkey_ptr,
};
