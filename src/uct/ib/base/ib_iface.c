/*
 * ib_iface.c - the completion queues and the registered buffers of an interface.
 *
 * Receive buffers never leave the interface: a message that must wait is copied. So however long a
 * user keeps messages waiting, the device has buffers, and acknowledgements get through.
 */
#include "ib_iface.h"

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define UCT_IB_FIRST_BUFFERS 8
#define UCT_IB_MAX_CHUNK     UCS_MBYTE
#define UCT_IB_RX_GROWTH     512U
#define UCT_IB_INLINE_STEP   32U
#define UCT_IB_FAR_LATENCY   0.2e-6 /* across the link between sockets */
#define UCT_IB_MAX_BUFFERS   16384
#define UCT_IB_KEEPALIVE     ucs_time_from_sec(10)
#define UCT_IB_MIN_KEEPALIVE ucs_time_from_msec(10)

static const char *uct_ib_mtu_names[] = {"default", "512", "1024", "2048", "4096", NULL};

ucs_config_field_t uct_ib_iface_config_table[] = {
    {"", "", NULL, offsetof(uct_ib_iface_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},
    {"GID_INDEX", "auto",
     "Which of the port's GIDs to use. On RoCE, auto prefers v2 to v1, and IPv4 to IPv6.",
     offsetof(uct_ib_iface_config_t, port.gid_index), UCS_CONFIG_TYPE_ULUNITS},
    {"SL", "auto", "The service level, or on RoCE the Ethernet priority. auto is 0.",
     offsetof(uct_ib_iface_config_t, port.sl), UCS_CONFIG_TYPE_ULUNITS},
    {"TRAFFIC_CLASS", "auto",
     "The traffic class; on RoCE v2, four times the DSCP. There, auto is the class that the card\n"
     "is set to, or else 106. Elsewhere it is 0.",
     offsetof(uct_ib_iface_config_t, port.traffic_class), UCS_CONFIG_TYPE_ULUNITS},
    {"PKEY", "auto",
     "The partition key, in hexadecimal. auto is the port's first with full membership.",
     offsetof(uct_ib_iface_config_t, port.pkey), UCS_CONFIG_TYPE_STRING},
    {"PATH_MTU", "default", "The largest packet, where a switch carries less than the ports do.",
     offsetof(uct_ib_iface_config_t, port.path_mtu), UCS_CONFIG_TYPE_ENUM(uct_ib_mtu_names)},
    {"RX_QUEUE_LEN", "4096",
     "The most receive buffers that an interface keeps posted. Their number grows with its peers.",
     offsetof(uct_ib_iface_config_t, rx_queue_len), UCS_CONFIG_TYPE_UINT},
    {"TX_MIN_INLINE", "128", "How many bytes of inline data to ask the device for.",
     offsetof(uct_ib_iface_config_t, min_inline), UCS_CONFIG_TYPE_MEMUNITS},
    {0}};

ucs_status_t uct_ib_iface_failure(uct_ib_iface_t *iface, const char *what, int err)
{
    return uct_ib_md_failure(iface->port.md, UCS_LOG_LEVEL_ERROR, what, err);
}

/* NULL and errno on failure. */
static struct ibv_mr *uct_ib_iface_map(uct_ib_iface_t *iface, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }

    /* A fork must neither copy these pages nor take them from under the device. */
    madvise(memory, size, MADV_DONTFORK);
    struct ibv_mr *mr = (ibv_reg_mr)(iface->port.md->pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
    if (mr == NULL) {
        munmap(memory, size);
    }
    return mr;
}

static void uct_ib_iface_unmap(struct ibv_mr *mr)
{
    void *memory = mr->addr;
    size_t size  = mr->length;

    ibv_dereg_mr(mr);
    munmap(memory, size);
}

/* The word before a chunk points to its registration. */
static ucs_status_t uct_ib_chunk_alloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p)
{
    uct_ib_iface_t *iface = ucs_container_of(mp, uct_ib_iface_t, buffers);
    struct ibv_mr *mr     = uct_ib_iface_map(iface, UCS_CACHE_LINE + *size_p);

    if (mr == NULL) {
        iface->out_of_memory = true;
        return uct_ib_iface_failure(iface, "register send buffers", errno);
    }

    *chunk_p                         = UCS_PTR_BYTE_OFFSET(mr->addr, UCS_CACHE_LINE);
    ((struct ibv_mr **)*chunk_p)[-1] = mr;
    return UCS_OK;
}

static void uct_ib_chunk_release(ucs_mpool_t *mp, void *chunk)
{
    uct_ib_iface_unmap(((struct ibv_mr **)chunk)[-1]);
}

static void uct_ib_buffer_init(ucs_mpool_t *mp, void *obj, void *chunk)
{
    ((uct_ib_buffer_t *)obj)->lkey = ((struct ibv_mr **)chunk)[-1]->lkey;
}

bool uct_ib_iface_has_buffer(uct_ib_iface_t *iface)
{
    if (ucs_unlikely(iface->buffers.freelist == NULL) && !iface->out_of_memory) {
        void *buffer = ucs_mpool_get(&iface->buffers);
        if (buffer != NULL) {
            ucs_mpool_put(buffer);
        }
    }
    return iface->buffers.freelist != NULL;
}

static ucs_status_t uct_ib_iface_create_pools(uct_ib_iface_t *iface, size_t buffer_size)
{
    static const ucs_mpool_ops_t buffer_ops = {.chunk_alloc   = uct_ib_chunk_alloc,
                                               .chunk_release = uct_ib_chunk_release,
                                               .obj_init      = uct_ib_buffer_init};
    ucs_mpool_params_t params;

    ucs_mpool_params_reset(&params);
    params.name         = "verbs operations";
    params.elem_size    = sizeof(uct_ib_op_t);
    params.alignment    = sizeof(void *);
    ucs_status_t status = ucs_mpool_init(&params, &iface->ops);
    if (status != UCS_OK) {
        return status;
    }

    params.name            = "verbs send buffers";
    params.elem_size       = sizeof(uct_ib_buffer_t) + buffer_size;
    params.alignment       = UCS_CACHE_LINE;
    params.align_offset    = sizeof(uct_ib_buffer_t);
    params.elems_per_chunk = UCT_IB_FIRST_BUFFERS;
    params.grow_factor     = 1.5; /* All of it is pinned, and stays. */
    params.max_chunk_size  = UCT_IB_MAX_CHUNK;
    params.max_elems       = UCT_IB_MAX_BUFFERS;
    params.ops             = &buffer_ops;
    status                 = ucs_mpool_init(&params, &iface->buffers);
    if (status != UCS_OK) {
        return status;
    }
    return uct_ib_iface_has_buffer(iface) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

/* Chains so many more slots for posting. Returns an errno value. */
static int uct_ib_iface_add_slots(uct_ib_iface_t *iface, unsigned count)
{
    size_t stride     = ucs_align_up(iface->rx.slot_size, UCS_CACHE_LINE);
    struct ibv_mr *mr = uct_ib_iface_map(iface, stride * count);

    if (mr == NULL) {
        return errno;
    }
    for (unsigned i = 0; i < count; ++i, ++iface->rx.count) {
        uct_ib_rx_slot_t *slot = &iface->rx.slots[iface->rx.count];

        slot->sge =
            (struct ibv_sge){(uintptr_t)mr->addr + (i * stride), iface->rx.slot_size, mr->lkey};
        slot->wr       = (struct ibv_recv_wr){iface->rx.count, iface->rx.free, &slot->sge, 1};
        slot->mr       = (i == 0) ? mr : NULL;
        iface->rx.free = &slot->wr;
    }
    return 0;
}

static void uct_ib_iface_post_free(uct_ib_iface_t *iface)
{
    /* This fails only on a queue that is broken for good, which its peers will notice. */
    int err = uct_ib_iface_ops(iface)->post_recv(iface, iface->rx.free);
    if (err != 0) {
        uct_ib_md_failure(iface->port.md, UCS_LOG_LEVEL_DIAG, "post receive buffers", err);
    }
    iface->rx.free     = NULL;
    iface->rx.num_free = 0;
}

void uct_ib_iface_grow(uct_ib_iface_t *iface, size_t count)
{
    if ((count <= iface->rx.count) || (iface->rx.count == iface->rx.max_count)) {
        return;
    }

    int err = uct_ib_iface_add_slots(
        iface, ucs_min(iface->rx.max_count - iface->rx.count, UCT_IB_RX_GROWTH));
    if (err == 0) {
        uct_ib_iface_post_free(iface);
    } else {
        uct_ib_md_failure(iface->port.md, UCS_LOG_LEVEL_DIAG, "add receive buffers", err);
        iface->rx.max_count = iface->rx.count;
    }
}

void uct_ib_iface_recycle(uct_ib_iface_t *iface, uint64_t wr_id)
{
    iface->rx.slots[wr_id].wr.next = iface->rx.free;
    iface->rx.free                 = &iface->rx.slots[wr_id].wr;
    if (++iface->rx.num_free == UCT_IB_BATCH) {
        uct_ib_iface_post_free(iface);
    }
}

/* EFA's first cards have no interrupts for completions. */
static struct ibv_cq *uct_ib_iface_create_cq(uct_ib_iface_t *iface, unsigned length)
{
    struct ibv_context *context = iface->port.md->context;
    struct ibv_cq *cq           = ibv_create_cq(context, length, NULL, iface->channel, 0);

    if ((cq == NULL) && (errno == EOPNOTSUPP)) {
        iface->has_no_events = true;
        cq                   = ibv_create_cq(context, length, NULL, NULL, 0);
    }
    return cq;
}

/* Stops at the first failure, and leaves what it has to uct_ib_iface_release(). */
static ucs_status_t uct_ib_iface_acquire(uct_ib_iface_t *iface, const uct_ib_iface_sizes_t *sizes)
{
    iface->channel = ibv_create_comp_channel(iface->port.md->context);
    if (iface->channel == NULL) {
        return uct_ib_iface_failure(iface, "create a completion channel", errno);
    }
    fcntl(iface->channel->fd, F_SETFL, O_NONBLOCK);

    if (((iface->tx_cq = uct_ib_iface_create_cq(iface, sizes->tx_cq_len)) == NULL) ||
        ((iface->rx_cq = uct_ib_iface_create_cq(iface, iface->rx.max_count)) == NULL)) {
        return uct_ib_iface_failure(iface, "create a completion queue", errno);
    }

    iface->rx.slots = malloc(iface->rx.max_count * sizeof(*iface->rx.slots));
    if (iface->rx.slots == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    int err = uct_ib_iface_add_slots(iface, ucs_min(sizes->first_rx_count, iface->rx.max_count));
    return (err != 0) ? uct_ib_iface_failure(iface, "register receive buffers", err)
                      : uct_ib_iface_create_pools(iface, sizes->tx_buffer);
}

static void uct_ib_iface_release(uct_ib_iface_t *iface)
{
    if (iface->buffers.data != NULL) {
        ucs_mpool_cleanup(&iface->buffers, 0);
    }
    if (iface->ops.data != NULL) {
        ucs_mpool_cleanup(&iface->ops, 0);
    }
    for (unsigned i = 0; i < iface->rx.count; ++i) {
        if (iface->rx.slots[i].mr != NULL) {
            uct_ib_iface_unmap(iface->rx.slots[i].mr);
        }
    }
    free(iface->rx.slots);
    if (iface->rx_cq != NULL) {
        ibv_destroy_cq(iface->rx_cq);
    }
    if (iface->tx_cq != NULL) {
        ibv_destroy_cq(iface->tx_cq);
    }
    if (iface->channel != NULL) {
        ibv_destroy_comp_channel(iface->channel);
    }
    ucs_mailbox_cleanup(&iface->mailbox);
}

UCS_CLASS_INIT_FUNC(uct_ib_iface_t, const uct_ib_iface_ops_t *ops, uct_md_h md, uct_worker_h worker,
                    const uct_iface_params_t *params, const uct_ib_iface_config_t *config)
{
    const struct ibv_device_attr *limits = &uct_ib_md(md)->limits;
    ucs_time_t interval = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL,
                                    keepalive_interval, UCS_TIME_AUTO);

    UCS_CLASS_CALL_SUPER_INIT(uct_base_iface_t, &ops->super, md, worker, params, &config->super);

    ucs_status_t status =
        uct_ib_port_init(&self->port, uct_ib_md(md), params->mode.device.dev_name, &config->port);
    if (status != UCS_OK) {
        return status;
    }

    uct_ib_iface_sizes_t sizes = ops->get_sizes(&self->port);

    ucs_mailbox_init(&self->mailbox, NULL, NULL, NULL);
    self->deadline = UCS_TIME_INFINITY;
    self->keepalive_interval =
        (interval == UCS_TIME_AUTO)
            ? UCT_IB_KEEPALIVE
            : ucs_min(ucs_max(interval, UCT_IB_MIN_KEEPALIVE), UCS_TIME_INFINITY / 4);
    self->keepalive_at = ucs_get_time() + self->keepalive_interval;
    self->tx_cq_len    = sizes.tx_cq_len;
    self->is_far       = uct_ib_md_is_far(uct_ib_md(md));
    self->rx.slot_size = sizes.rx_slot;
    self->rx.max_count = ucs_max(config->rx_queue_len, 2 * UCT_IB_BATCH);
    self->rx.max_count = ucs_min(self->rx.max_count, ucs_min(sizes.max_rx_count, limits->max_cqe));
    ucs_list_head_init(&self->eps);
    ucs_list_head_init(&self->paused_sources);

    status = uct_ib_iface_acquire(self, &sizes);
    if (status != UCS_OK) {
        uct_ib_iface_release(self);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_ib_iface_t)
{
    ucs_assert(self->num_ops == 0);
    uct_ib_iface_drop_mail(self);
    uct_ib_iface_release(self);
}

UCS_CLASS_DEFINE(uct_ib_iface_t, uct_base_iface_t);

struct ibv_qp *uct_ib_iface_create_qp(uct_ib_iface_t *iface, struct ibv_qp_init_attr *attr)
{
    attr->send_cq = iface->tx_cq;
    attr->recv_cq = iface->rx_cq;

    /* No query tells a device's limit on inline data, and Broadcom's refuses with no errno. */
    for (uint32_t *wish = &attr->cap.max_inline_data;;) {
        struct ibv_qp_init_attr granted = *attr;

        errno             = 0;
        struct ibv_qp *qp = ibv_create_qp(iface->port.md->pd, &granted);
        errno             = errno ?: EINVAL;
        if ((qp != NULL) || (errno != EINVAL) || (*wish == 0)) {
            *wish = granted.cap.max_inline_data;
            return qp;
        }
        *wish -= ucs_min(*wish, ucs_max(*wish / 4, UCT_IB_INLINE_STEP));
    }
}

void uct_ib_iface_query(uct_ib_iface_t *iface, uct_iface_attr_t *attr)
{
    attr->cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                      UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_EP_CHECK |
                      UCT_IFACE_FLAG_CONNECT_TO_EP | UCT_IFACE_FLAG_CB_SYNC |
                      UCT_IFACE_FLAG_CB_ASYNC | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_KEEPALIVE | UCT_IFACE_FLAG_INTER_NODE;
    attr->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
    attr->cap.am.opt_zcopy_align = 1;
    attr->cap.am.align_mtu       = uct_ib_port_mtu(&iface->port);
    attr->device_addr_len        = sizeof(uct_ib_address_t);
    attr->bandwidth.shared       = iface->port.bandwidth;
    attr->latency.c = (iface->port.address.network == UCT_IB_NET_INFINIBAND) ? 0.7e-6 : 1e-6;
    attr->latency.c += iface->is_far ? UCT_IB_FAR_LATENCY : 0;
}

bool uct_ib_iface_is_down(uct_iface_h iface)
{
    return uct_ib_port_is_down(&uct_ib_iface(iface)->port);
}

bool uct_ib_iface_is_like(uct_iface_h iface, const uct_device_addr_t *dev_addr)
{
    return ((const uct_ib_address_t *)dev_addr)->port == uct_ib_iface(iface)->port.address.port;
}

ucs_status_t uct_ib_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    memcpy(addr, &uct_ib_iface(iface)->port.address, sizeof(uct_ib_address_t));
    return UCS_OK;
}

int uct_ib_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                              const uct_iface_addr_t *iface_addr)
{
    return (dev_addr != NULL) && (uct_ext_iface(iface)->ext_ops->iface_why_unreachable(
                                      iface, dev_addr, iface_addr) == NULL);
}
