/*
 * mm_iface.c - opening an interface, its settings, its address and what it can do.
 */
#include "mm_ep.h"
#include "mm_md.h"

#include <ucs/sys/sys.h>
#include <ucs/sys/topo/numa.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UCT_MM_MIN_BLOCKS     4
#define UCT_MM_MIN_RINGS      32
#define UCT_MM_MAX_IOV        32
#define UCT_MM_MAX_RING_LINES (1u << 16)
#define UCT_MM_MIN_SEG_SIZE   UCT_MM_LINE
#define UCT_MM_MAX_SEG_SIZE   (16u << 20)

typedef struct __attribute__((packed)) {
    uint64_t host;
    uint16_t net_id; /* If these are equal by chance, attaching fails. */
    uint16_t ipc_id;
} uct_mm_device_addr_t;

_Static_assert(UCT_MM_MIN_BLOCK_SIZE >= UCT_MM_STREAM_TRIAL, "a trial fits a block");

static ucs_config_field_t uct_mm_iface_common_table[] = {
    {"FIFO_SIZE", "128",
     "The size of the ring that each sender has in a receiver, in lines of 64 bytes. It is\n"
     "rounded up to a power of two, and to hold three of the longest records.",
     offsetof(uct_mm_iface_config_t, fifo_size), UCS_CONFIG_TYPE_UINT},

    {"FIFO_ELEM_SIZE", "2176",
     "The longest record in a ring, with its 8-byte header. A longer message goes into a block,\n"
     "and so does one of over 512 bytes while the ring is crowded, or late in a burst.",
     offsetof(uct_mm_iface_config_t, fifo_elem_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"FIFO_RELEASE_FACTOR", "0.25",
     "The part of a ring that the receiver reads before it tells the sender, from 0 to 1.\n"
     "Anything above 0.5 counts as 0.5.",
     offsetof(uct_mm_iface_config_t, release_factor), UCS_CONFIG_TYPE_DOUBLE},

    {"SEG_SIZE", "33024", "The longest message. Give all processes of a job the same value.",
     offsetof(uct_mm_iface_config_t, seg_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"POOL_SIZE", "8m",
     "The most memory that a receiver's blocks take up, for all its senders together.",
     offsetof(uct_mm_iface_config_t, pool_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"NONTEMPORAL", "try",
     "Whether a sender copies long messages past its caches: y, n or try. With try, it does so\n"
     "while that measures much faster, as it may between cores that share no cache. A message\n"
     "whose lines it has fetched ahead takes plain stores in any case.",
     offsetof(uct_mm_iface_config_t, nontemporal), UCS_CONFIG_TYPE_TERNARY},

    {0}};

ucs_config_field_t uct_mm_iface_config_table[] = {
    {"", "", NULL, offsetof(uct_mm_iface_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},

    {"MM_", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_mm_iface_common_table)},

    {0}};

static ucs_status_t uct_mm_iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    uct_mm_iface_t *iface = uct_mm_iface(tl_iface);

    attr->cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_PENDING |
                      UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK |
                      UCT_IFACE_FLAG_EP_KEEPALIVE;
    attr->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
    attr->cap.am.max_short       = iface->seg_size;
    attr->cap.am.max_bcopy       = iface->seg_size;
    attr->cap.am.max_iov         = UCT_MM_MAX_IOV;
    attr->cap.am.opt_zcopy_align = 1;
    attr->cap.am.align_mtu       = 1;
    attr->device_addr_len        = sizeof(uct_mm_device_addr_t);
    attr->iface_addr_len         = sizeof(uct_mm_seg_id_t);
    attr->latency                = (ucs_linear_func_t){.c = 80e-9};
    attr->overhead               = 10e-9;
    attr->bandwidth.dedicated    = 12e9;
    uct_sm_rma_query(attr);
    return UCS_OK;
}

static ucs_status_t uct_mm_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    *(uct_mm_device_addr_t *)addr = (uct_mm_device_addr_t){
        uct_sm_host_id(), uct_mm_iface(iface)->net_id, uct_mm_iface(iface)->ipc_id};
    return UCS_OK;
}

static ucs_status_t uct_mm_iface_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    memcpy(addr, &uct_mm_iface(iface)->inbox.seg->id, sizeof(uct_mm_seg_id_t));
    return UCS_OK;
}

/* NULL if the addresses show none. The user is not in them, as each user namespace has its own
 * numbers; attaching tells. */
static const char *uct_mm_iface_obstacle(const uct_mm_iface_t *iface,
                                         const uct_device_addr_t *dev_addr)
{
    const uct_mm_device_addr_t *peer = (const uct_mm_device_addr_t *)dev_addr;
    bool shares_ipc                  = peer->ipc_id == iface->ipc_id;

    if (peer->host != uct_sm_host_id()) {
        return "the peer is on another host";
    }
    if (!shares_ipc && iface->inbox.seg->mapper->needs_ipc_namespace) {
        return "the peer is in another IPC namespace";
    }
    if (!shares_ipc && (peer->net_id != iface->net_id) && !uct_mm_agent_has_named_dir()) {
        return "the peer is in another network namespace, and UCX_POSIX_DIR names no directory to "
               "share";
    }
    return NULL;
}

static const char *uct_mm_iface_why_unreachable(uct_iface_h iface,
                                                const uct_device_addr_t *dev_addr,
                                                const uct_iface_addr_t *iface_addr)
{
    const char *obstacle = uct_mm_iface_obstacle(uct_mm_iface(iface), dev_addr);

    return (obstacle != NULL) ? obstacle : "the peer is gone, or belongs to another user";
}

static int uct_mm_iface_is_reachable(const uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                     const uct_iface_addr_t *iface_addr)
{
    return uct_mm_iface_obstacle(uct_mm_iface(iface), dev_addr) == NULL;
}

void uct_mm_iface_approach(const uct_mm_iface_t *iface, const uct_device_addr_t *dev_addr,
                           uct_mm_process_t process)
{
    if (((const uct_mm_device_addr_t *)dev_addr)->net_id != iface->net_id) {
        uct_mm_agent_meet(process);
    }
}

static ucs_status_t uct_mm_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    uct_mm_fence();
    return UCS_OK;
}

static void uct_mm_iface_close(uct_iface_h iface);

static const uct_base_iface_ops_t uct_mm_iface_ops = {
    .uct =
        {
            .ep_am_short              = uct_mm_ep_am_short,
            .ep_am_short_iov          = uct_mm_ep_am_short_iov,
            .ep_am_bcopy              = uct_mm_ep_am_bcopy,
            .ep_flush                 = uct_mm_ep_flush,
            .ep_check                 = uct_mm_ep_check,
            .ep_create                = uct_mm_ep_create,
            .ep_destroy               = uct_mm_ep_destroy,
            .iface_flush              = uct_mm_iface_flush,
            .iface_progress           = uct_mm_iface_progress,
            .iface_event_fd_get       = uct_mm_iface_event_fd_get,
            .iface_event_arm          = uct_mm_iface_event_arm,
            .iface_close              = uct_mm_iface_close,
            .iface_query              = uct_mm_iface_query,
            .iface_get_device_address = uct_mm_iface_get_device_address,
            .iface_get_address        = uct_mm_iface_get_address,
            .iface_is_reachable       = uct_mm_iface_is_reachable,
        },
    .ext =
        {
            .ep_am_revoke          = uct_mm_ep_am_revoke,
            .ep_nudge              = uct_mm_ep_nudge,
            .ep_peer_has_left      = uct_mm_ep_peer_has_left,
            .iface_nudge_drain     = uct_mm_iface_nudge_drain,
            .source_is_closing     = uct_mm_source_is_closing,
            .source_refuse         = uct_mm_source_refuse,
            .iface_why_unreachable = uct_mm_iface_why_unreachable,
        },
    .ep_can_send = uct_mm_ep_can_send,
};

static void uct_mm_config_fit(uct_mm_iface_config_t *config)
{
    config->fifo_size =
        ucs_config_fit("UCX_MM_FIFO_SIZE", config->fifo_size, 1, UCT_MM_MAX_RING_LINES);
    config->fifo_elem_size = ucs_config_fit("UCX_MM_FIFO_ELEM_SIZE", config->fifo_elem_size,
                                            UCT_MM_LINE, UINT16_MAX + 1);
    config->release_factor =
        ucs_config_fit("UCX_MM_FIFO_RELEASE_FACTOR", config->release_factor, 0, 1);
    config->seg_size = ucs_config_fit("UCX_MM_SEG_SIZE", config->seg_size, UCT_MM_MIN_SEG_SIZE,
                                      UCT_MM_MAX_SEG_SIZE);
}

static size_t uct_mm_clamp(size_t value, size_t min, size_t max)
{
    return (value < min) ? min : (value > max) ? max : value;
}

static uct_mm_geometry_t uct_mm_iface_choose_geometry(const uct_base_iface_t *iface,
                                                      const uct_mm_iface_config_t *config)
{
    /* A message in a ring cannot be aligned. */
    uct_mm_geometry_t geometry = {
        .version      = UCT_MM_VERSION,
        .num_rings    = UCT_MM_MAX_RINGS,
        .max_inline   = (iface->am_alignment > 1) ? 0 : config->fifo_elem_size - sizeof(uint64_t),
        .gap          = ucs_min(sizeof(uct_recv_desc_t *) + iface->rx_headroom, UINT32_MAX),
        .alignment    = iface->am_alignment,
        .align_offset = iface->am_align_offset};

    geometry.ring_lines =
        ucs_roundup_pow2(ucs_max(config->fifo_size, 3 * uct_mm_lines(geometry.max_inline)));

    size_t block_size   = uct_mm_clamp(2 * uct_mm_block_footprint(&geometry, config->seg_size),
                                       UCT_MM_MIN_BLOCK_SIZE, INT32_MAX);
    geometry.block_size = ucs_align_up(block_size, UCT_MM_BLOCK_ALIGN);
    geometry.num_blocks =
        uct_mm_clamp(config->pool_size / geometry.block_size, UCT_MM_MIN_BLOCKS, UCT_MM_MAX_BLOCKS);

    size_t cache_size      = ucs_max(sysconf(_SC_LEVEL2_CACHE_SIZE), (long)UCS_MBYTE);
    geometry.window_blocks = uct_mm_clamp(ucs_div_round_up(2 * cache_size, geometry.block_size),
                                          UCT_MM_MIN_BLOCKS, geometry.num_blocks);
    return geometry;
}

/* Halves the rings or the pool, whichever is larger, until the inbox fits or cannot shrink. */
static void uct_mm_iface_shrink(const uct_mm_iface_t *iface, uct_mm_geometry_t *geometry,
                                size_t max)
{
    static atomic_bool has_warned;
    size_t size, whole = uct_mm_inbox_size(geometry);

    max = ucs_align_down(max, ucs_get_page_size());
    while ((size = uct_mm_inbox_size(geometry)) > max) {
        bool pool_is_larger = 2 * (size_t)geometry->num_blocks * geometry->block_size > size;
        bool pool_is_least  = geometry->num_blocks < 2 * UCT_MM_MIN_BLOCKS;

        if ((geometry->num_rings > UCT_MM_MIN_RINGS) && (pool_is_least || !pool_is_larger)) {
            geometry->num_rings /= 2;
        } else if (!pool_is_least) {
            geometry->num_blocks /= 2;
            geometry->window_blocks = ucs_min(geometry->window_blocks, geometry->num_blocks);
        } else {
            return;
        }
    }
    if ((size < whole) && !atomic_exchange(&has_warned, true)) {
        ucs_warn(
            "%s: ulimit -f leaves a worker room for %u senders and %u blocks of shared memory; "
            "it would like %zu KiB",
            iface->base.name, geometry->num_rings, geometry->num_blocks, whole / UCS_KBYTE + 1);
    }
}

static ucs_status_t uct_mm_iface_create_inbox(uct_mm_iface_t *iface,
                                              const uct_mm_iface_config_t *config)
{
    const uct_mm_md_t *md      = (uct_mm_md_t *)iface->base.md;
    uct_mm_geometry_t geometry = uct_mm_iface_choose_geometry(&iface->base, config);
    uct_mm_seg_t *seg;

    if (md->mapper->max_size != NULL) {
        uct_mm_iface_shrink(iface, &geometry, md->mapper->max_size());
    }

    uct_mm_seg_params_t params = {.size     = uct_mm_inbox_size(&geometry),
                                  .dir      = md->dir,
                                  .hugetlb  = md->hugetlb,
                                  .is_inbox = true};
    if (params.size == 0) {
        ucs_error("%s: a headroom of %zu bytes, or an alignment of %zu, is too large",
                  iface->base.name, iface->base.rx_headroom, iface->base.am_alignment);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = uct_mm_seg_create(md->mapper, &params, &seg);
    if (status != UCS_OK) {
        return status;
    }

    /* Senders touch most pages first, but it is the receiver that waits for them. */
    ucs_numa_prefer_node(seg->base, seg->size, ucs_numa_current_node());

    ((uct_mm_header_t *)seg->base)->geometry = geometry;
    uct_mm_inbox_open(&iface->inbox, seg);
    if (md->hugetlb == UCS_NO) {
        uct_mm_seg_shut(seg, uct_mm_inbox_ring_offset(&iface->inbox, UCT_MM_MIN_RINGS));
    }

    iface->credit_batch =
        uct_mm_clamp(config->release_factor * geometry.ring_lines, 1, geometry.ring_lines / 2);
    return UCS_OK;
}

static void uct_mm_iface_init_members(uct_mm_iface_t *iface, const uct_mm_iface_config_t *config)
{
    iface->net_id          = uct_sm_namespace_id("net");
    iface->ipc_id          = uct_sm_namespace_id("ipc");
    iface->seg_size        = config->seg_size;
    iface->nontemporal     = config->nontemporal;
    iface->polled_notify   = UCT_MM_NOTIFY_NONE;
    iface->signal_fd       = -1;
    iface->release_desc.cb = uct_mm_iface_release_desc;
    iface->lock            = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    iface->watch =
        (uct_mm_watch_t){.epoll_fd = -1, .probe_fd = -1, .probe_lock = PTHREAD_MUTEX_INITIALIZER};
    ucs_list_head_init(&iface->eps);
    ucs_list_head_init(&iface->cold_eps);
    ucs_mailbox_init(&iface->mailbox, NULL, uct_mm_iface_signal_self, iface);
    ucs_mail_init(&iface->drain_mail, uct_mm_iface_drain);
    uct_sm_rma_install(&iface->base);
}

/* Makes the ways by which peers wake the interface and learn of its end. */
static ucs_status_t uct_mm_iface_announce(uct_mm_iface_t *iface)
{
    uct_mm_header_t *header  = iface->inbox.header;
    uct_mm_process_t process = iface->inbox.seg->id.process;

    ucs_status_t status = uct_mm_signal_open(process, &header->signal, &iface->signal_fd);
    if (status == UCS_OK) {
        status = uct_mm_signal_open(process, &header->nudge, &iface->base.super.nudge_fd);
    }
    if (status != UCS_OK) {
        return status;
    }

    iface->inbox.signal = header->signal;
    iface->presence     = (uct_mm_presence_t){.signals = {header->signal, header->nudge}};
    status              = uct_mm_presence_open(&iface->presence, &iface->lifeline);
    header->lifeline    = iface->lifeline;
    return status;
}

/* Stops at the first failure, and leaves what it has to uct_mm_iface_release(). */
static ucs_status_t uct_mm_iface_acquire(uct_mm_iface_t *iface, const uct_mm_iface_config_t *config)
{
    iface->sources = calloc(UCT_MM_MAX_RINGS, sizeof(*iface->sources));
    if (iface->sources == NULL) {
        ucs_error("cannot allocate a shared-memory interface");
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = uct_mm_iface_create_inbox(iface, config);
    if (status == UCS_OK) {
        iface->base.super.max_unread =
            UCT_MM_BLOCK_QUOTA * (size_t)iface->inbox.geometry.block_size;
        status = uct_mm_iface_announce(iface);
    }
    if (status == UCS_OK) {
        status = ucs_async_timer_create(NULL, uct_mm_iface_recheck, iface, &iface->recheck_timer);
    }
    return (status == UCS_OK) ? uct_mm_watch_start(iface) : status;
}

static void uct_mm_iface_release(uct_mm_iface_t *iface)
{
    uct_mm_watch_stop(iface);
    if (iface->recheck_timer != NULL) {
        ucs_async_timer_destroy(iface->recheck_timer);
    }
    if (iface->lifeline.inode != 0) {
        uct_mm_presence_close(&iface->presence);
    }
    if (iface->inbox.seg != NULL) {
        uct_mm_seg_destroy(iface->inbox.seg);
    }
    uct_mm_socket_close(&iface->base.super.nudge_fd);
    uct_mm_socket_close(&iface->signal_fd);
    ucs_mailbox_cleanup(&iface->mailbox);
    pthread_mutex_destroy(&iface->watch.probe_lock);
    pthread_mutex_destroy(&iface->lock);
    free(iface->sources);
    free(iface->stage);
}

static UCS_CLASS_INIT_FUNC(uct_mm_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_mm_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_sm_iface_t, &uct_mm_iface_ops, md, worker, params,
                              &config->super);

    uct_mm_iface_config_t fitted = *config;
    uct_mm_config_fit(&fitted);
    uct_mm_iface_init_members(self, &fitted);
    ucs_status_t status = uct_mm_iface_acquire(self, &fitted);
    if (status != UCS_OK) {
        uct_mm_iface_release(self);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_mm_iface_t)
{
    /* Our rings close first, so that a peer has all our messages by the time it misses us. */
    while (!ucs_list_is_empty(&self->eps)) {
        uct_mm_ep_destroy(&ucs_list_head(&self->eps, uct_mm_ep_t, list)->base.super);
    }

    /* A forked child must not close the inbox that its parent still reads. */
    if (!uct_mm_seg_is_inherited(self->inbox.seg)) {
        atomic_store(&self->inbox.header->closed, 1);
        uct_mm_inbox_wake_senders(&self->inbox, self->signal_fd);
    }
    uct_mm_iface_release(self);
}

UCS_CLASS_DEFINE(uct_mm_iface_t, uct_sm_iface_t);

ucs_status_t uct_mm_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_mm_iface_t, iface_p, md, worker, params,
                         (const uct_mm_iface_config_t *)config);
}

static void uct_mm_iface_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_mm_iface_t, iface);
}
