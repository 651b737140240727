/* iface.h - workers, and the interfaces that they progress: abilities, addresses and receiving. */

#ifndef UCT_API_IFACE_H
#define UCT_API_IFACE_H

#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/callbackq_compat.h>
#include <ucs/stats/stats_fwd.h>
#include <ucs/time/time_def.h>
#include <ucs/type/thread_mode.h>
#include <uct/api/md.h>
#include <uct/api/tl.h>

#include <sys/socket.h>

BEGIN_C_DECLS

/**
 * Create a worker. @a async serves its background events, and must outlive it.
 *
 * @return UCS_OK and a worker to destroy with uct_worker_destroy(), or an error.
 */
ucs_status_t uct_worker_create(ucs_async_context_t *async, ucs_thread_mode_t thread_mode,
                               uct_worker_h *worker_p);

/** Destroy a worker whose interfaces and connection managers are closed. */
void uct_worker_destroy(uct_worker_h worker);

/** Poll the interfaces that have progress enabled. Never blocks; returns 0 if nothing happened. */
static inline unsigned uct_worker_progress(uct_worker_h worker)
{
    return ucs_callbackq_dispatch(&worker->progress_q);
}

/**
 * Have progress call @a func, from any thread. Does nothing unless @a *id_p is
 * UCS_CALLBACKQ_ID_NULL, and then stores the new id there. @a flags are ucs_callbackq_flags.
 */
void uct_worker_progress_register_safe(uct_worker_h worker, ucs_callback_t func, void *arg,
                                       unsigned flags, uct_worker_cb_id_t *id_p);

/** Remove that callback, if any, from any thread; @a *id_p becomes UCS_CALLBACKQ_ID_NULL. */
void uct_worker_progress_unregister_safe(uct_worker_h worker, uct_worker_cb_id_t *id_p);

/* Bits of uct_iface_attr_t::cap.flags: the operations on offer, */
#define UCT_IFACE_FLAG_AM_SHORT  UCS_BIT(0)  /**< uct_ep_am_short(), and its iov form */
#define UCT_IFACE_FLAG_AM_BCOPY  UCS_BIT(1)  /**< uct_ep_am_bcopy() */
#define UCT_IFACE_FLAG_AM_ZCOPY  UCS_BIT(2)  /**< uct_ep_am_zcopy() */
#define UCT_IFACE_FLAG_PENDING   UCS_BIT(3)  /**< uct_ep_pending_add() */
#define UCT_IFACE_FLAG_PUT_SHORT UCS_BIT(4)  /**< uct_ep_put_short() */
#define UCT_IFACE_FLAG_PUT_BCOPY UCS_BIT(5)  /**< uct_ep_put_bcopy() */
#define UCT_IFACE_FLAG_PUT_ZCOPY UCS_BIT(6)  /**< uct_ep_put_zcopy() */
#define UCT_IFACE_FLAG_GET_SHORT UCS_BIT(8)  /**< uct_ep_get_short() */
#define UCT_IFACE_FLAG_GET_BCOPY UCS_BIT(9)  /**< uct_ep_get_bcopy() */
#define UCT_IFACE_FLAG_GET_ZCOPY UCS_BIT(10) /**< uct_ep_get_zcopy() */
#define UCT_IFACE_FLAG_EP_CHECK  UCS_BIT(39) /**< uct_ep_check() */

/* what its atomics are atomic with, */
#define UCT_IFACE_FLAG_ATOMIC_CPU    UCS_BIT(30) /**< The target's processors */
#define UCT_IFACE_FLAG_ATOMIC_DEVICE UCS_BIT(31) /**< Only the same device's atomics */

/* the faults that it reports and survives, */
#define UCT_IFACE_FLAG_ERRHANDLE_SHORT_BUF    UCS_BIT(32) /**< A short send's bad buffer */
#define UCT_IFACE_FLAG_ERRHANDLE_BCOPY_BUF    UCS_BIT(33) /**< A bcopy's bad buffer */
#define UCT_IFACE_FLAG_ERRHANDLE_ZCOPY_BUF    UCS_BIT(34) /**< A zcopy's bad buffer */
#define UCT_IFACE_FLAG_ERRHANDLE_AM_ID        UCS_BIT(35) /**< An id with no handler */
#define UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM   UCS_BIT(36) /**< A bad remote address or key */
#define UCT_IFACE_FLAG_ERRHANDLE_BCOPY_LEN    UCS_BIT(37) /**< Packing too much */
#define UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE UCS_BIT(38) /**< A peer's death */

/* how its endpoints connect, */
#define UCT_IFACE_FLAG_CONNECT_TO_IFACE    UCS_BIT(40) /**< One-sidedly, in uct_ep_create() */
#define UCT_IFACE_FLAG_CONNECT_TO_EP       UCS_BIT(41) /**< In pairs: uct_ep_connect_to_ep() */
#define UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR UCS_BIT(42) /**< By IP address; never set */

/* how it behaves, */
#define UCT_IFACE_FLAG_AM_DUP       UCS_BIT(43) /**< A message may arrive twice */
#define UCT_IFACE_FLAG_CB_SYNC      UCS_BIT(44) /**< Handlers can run from progress */
#define UCT_IFACE_FLAG_CB_ASYNC     UCS_BIT(45) /**< Handlers can run in the background */
#define UCT_IFACE_FLAG_EP_KEEPALIVE UCS_BIT(46) /**< Notices a dead peer unasked */
#define UCT_IFACE_FLAG_PUT_AM_ORDER UCS_BIT(47) /**< A message never passes a put */
#define UCT_IFACE_FLAG_INTER_NODE   UCS_BIT(54) /**< Reaches other hosts */

/* and what no transport of Weft has. */
#define UCT_IFACE_FLAG_TAG_EAGER_SHORT UCS_BIT(50) /**< uct_ep_tag_eager_short() */
#define UCT_IFACE_FLAG_TAG_EAGER_BCOPY UCS_BIT(51) /**< uct_ep_tag_eager_bcopy() */
#define UCT_IFACE_FLAG_TAG_EAGER_ZCOPY UCS_BIT(52) /**< uct_ep_tag_eager_zcopy() */
#define UCT_IFACE_FLAG_TAG_RNDV_ZCOPY  UCS_BIT(53) /**< uct_ep_tag_rndv_zcopy() */
#define UCT_IFACE_FLAG_DEVICE_EP       UCS_BIT(55) /**< Endpoints that a GPU drives */
#define UCT_IFACE_FLAG_DEVICE_LKEY     UCS_BIT(56) /**< Local keys for those */

/* Bits of uct_iface_attr_t::cap.event_flags: what can wake a sleeper, and how. */
#define UCT_IFACE_FLAG_EVENT_SEND_COMP UCS_BIT(0) /**< UCT_EVENT_SEND_COMP */
#define UCT_IFACE_FLAG_EVENT_RECV      UCS_BIT(1) /**< UCT_EVENT_RECV */
#define UCT_IFACE_FLAG_EVENT_RECV_SIG  UCS_BIT(2) /**< UCT_EVENT_RECV_SIG */
#define UCT_IFACE_FLAG_EVENT_FD        UCS_BIT(3) /**< Through uct_iface_event_fd_get() */
#define UCT_IFACE_FLAG_EVENT_ASYNC_CB  UCS_BIT(4) /**< Through async_event_cb */

/** Bytes per second. Each of N processes on a host gets dedicated + shared / N. */
typedef struct uct_ppn_bandwidth {
    double dedicated; /**< What every process has to itself */
    double shared;    /**< What they divide */
} uct_ppn_bandwidth_t;

/** Facts about an interface. Sizes are in bytes and times in seconds. */
struct uct_iface_attr {
    struct {
        struct {
            size_t max_short;       /**< Longest short operation */
            size_t max_bcopy;       /**< Longest bcopy */
            size_t min_zcopy;       /**< Shortest zcopy */
            size_t max_zcopy;       /**< Longest zcopy */
            size_t opt_zcopy_align; /**< Buffer alignment that is fastest */
            size_t align_mtu;       /**< Packet size at which that matters */
            size_t max_iov;         /**< Most pieces in a zcopy */
        } put, get;                 /**< Limits of remote memory access */

        struct {
            size_t max_short;       /**< Longest short message, with its header */
            size_t max_bcopy;       /**< Longest bcopy */
            size_t min_zcopy;       /**< Shortest zcopy */
            size_t max_zcopy;       /**< Longest zcopy, with its header */
            size_t opt_zcopy_align; /**< Buffer alignment that is fastest */
            size_t align_mtu;       /**< Packet size at which that matters */
            size_t max_hdr;         /**< Longest header of a zcopy */
            size_t max_iov;         /**< Most pieces in a zcopy */
        } am;                       /**< Limits of active messages */

        struct {
            struct {
                size_t min_recv, max_zcopy, max_iov, max_outstanding;
            } recv;
            struct {
                size_t max_short, max_bcopy, max_zcopy, max_iov;
            } eager;
            struct {
                size_t max_zcopy, max_hdr, max_iov;
            } rndv;
        } tag; /**< Limits of tag offload, all 0 in Weft */

        struct {
            uint64_t op_flags;  /**< A bit for each uct_atomic_op_t that can be posted */
            uint64_t fop_flags; /**< And for each that can fetch */
        } atomic32, atomic64;   /**< Atomics, by width */

        uint64_t flags;       /**< UCT_IFACE_FLAG_*, but for the next */
        uint64_t event_flags; /**< UCT_IFACE_FLAG_EVENT_* */
    } cap;                    /**< Limits and abilities */

    size_t device_addr_len;                  /**< Size of a uct_device_addr_t */
    size_t iface_addr_len;                   /**< Size of a uct_iface_addr_t */
    size_t ep_addr_len;                      /**< Size of a uct_ep_addr_t */
    size_t max_conn_priv;                    /**< For the sockaddr modes; unused */
    struct sockaddr_storage listen_sockaddr; /**< For the sockaddr modes; unused */
    double overhead;                         /**< Estimated processor time per message */
    uct_ppn_bandwidth_t bandwidth;           /**< Estimated speed */
    ucs_linear_func_t latency;               /**< Estimated delay, by number of endpoints */
    uint8_t priority;                        /**< Among equals, the higher wins */
    size_t max_num_eps;                      /**< Most endpoints */
    unsigned dev_num_paths;                  /**< Values that path_index can take */
    ucs_sys_device_t ctl_device;             /**< The device that drives it, if known */
};

/** What kind of interface to open. Weft supports only the first. */
enum uct_iface_open_mode {
    UCT_IFACE_OPEN_MODE_DEVICE          = UCS_BIT(0), /**< On a named device */
    UCT_IFACE_OPEN_MODE_SOCKADDR_SERVER = UCS_BIT(1), /**< Replaced by listeners */
    UCT_IFACE_OPEN_MODE_SOCKADDR_CLIENT = UCS_BIT(2), /**< Replaced by connection managers */
    UCT_IFACE_OPEN_MODE_STUB            = UCS_BIT(3)  /**< One whose every call fails */
};

/** Where a callback may run. With no flag, only inside the user's progress call. */
enum uct_cb_flags {
    UCT_CB_FLAG_RESERVED = UCS_BIT(1), /**< Do not set */
    UCT_CB_FLAG_ASYNC    = UCS_BIT(2)  /**< Also on the async thread */
};

/** What the user means to do with an interface. A hint. */
enum uct_iface_feature {
    UCT_IFACE_FEATURE_AM           = UCS_BIT(0), /**< Active messages */
    UCT_IFACE_FEATURE_PUT          = UCS_BIT(1), /**< Puts */
    UCT_IFACE_FEATURE_GET          = UCS_BIT(2), /**< Gets */
    UCT_IFACE_FEATURE_AMO32        = UCS_BIT(3), /**< Atomics on 4 bytes */
    UCT_IFACE_FEATURE_AMO64        = UCS_BIT(4), /**< Atomics on 8 bytes */
    UCT_IFACE_FEATURE_TAG          = UCS_BIT(5), /**< Tag offload */
    UCT_IFACE_FEATURE_FLUSH_REMOTE = UCS_BIT(6), /**< UCT_FLUSH_FLAG_REMOTE */
    UCT_IFACE_FEATURE_LAST         = UCS_BIT(7)  /**< First unused bit */
};

/** Valid fields of uct_iface_params_t. */
enum uct_iface_params_field {
    UCT_IFACE_PARAM_FIELD_CPU_MASK           = UCS_BIT(0),  /**< cpu_mask */
    UCT_IFACE_PARAM_FIELD_OPEN_MODE          = UCS_BIT(1),  /**< open_mode */
    UCT_IFACE_PARAM_FIELD_DEVICE             = UCS_BIT(2),  /**< mode.device */
    UCT_IFACE_PARAM_FIELD_SOCKADDR           = UCS_BIT(3),  /**< mode.sockaddr */
    UCT_IFACE_PARAM_FIELD_STATS_ROOT         = UCS_BIT(4),  /**< stats_root */
    UCT_IFACE_PARAM_FIELD_RX_HEADROOM        = UCS_BIT(5),  /**< rx_headroom */
    UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG    = UCS_BIT(6),  /**< err_handler_arg */
    UCT_IFACE_PARAM_FIELD_ERR_HANDLER        = UCS_BIT(7),  /**< err_handler */
    UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS  = UCS_BIT(8),  /**< err_handler_flags */
    UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_ARG    = UCS_BIT(9),  /**< eager_arg */
    UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB     = UCS_BIT(10), /**< eager_cb */
    UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_ARG     = UCS_BIT(11), /**< rndv_arg */
    UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB      = UCS_BIT(12), /**< rndv_cb */
    UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG    = UCS_BIT(13), /**< async_event_arg */
    UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB     = UCS_BIT(14), /**< async_event_cb */
    UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL = UCS_BIT(15), /**< keepalive_interval */
    UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT       = UCS_BIT(16), /**< am_alignment */
    UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET    = UCS_BIT(17), /**< am_align_offset */
    UCT_IFACE_PARAM_FIELD_FEATURES           = UCS_BIT(18)  /**< features */
};

/** Options of uct_iface_open(). Only open_mode and mode.device are required. */
struct uct_iface_params {
    uint64_t field_mask;    /**< From uct_iface_params_field */
    ucs_cpu_set_t cpu_mask; /**< Hint: processors that will poll it */
    uint64_t open_mode;     /**< From uct_iface_open_mode */

    union {
        struct {
            const char *tl_name;  /**< The transport */
            const char *dev_name; /**< The device */
        } device;                 /**< One resource of the domain */

        struct {
            ucs_sock_addr_t listen_sockaddr;
            void *conn_request_arg;
            uct_sockaddr_conn_request_callback_t conn_request_cb;
            uint32_t cb_flags;
        } sockaddr; /**< Unsupported */

        struct {
            ucs_status_t status;
        } stub; /**< Unsupported */
    } mode;     /**< Chosen by open_mode */

    ucs_stats_node_t *stats_root;        /**< Unused */
    size_t rx_headroom;                  /**< The user's bytes before a kept message */
    void *err_handler_arg;               /**< Passed to err_handler */
    uct_error_handler_t err_handler;     /**< Told when an endpoint fails */
    uint32_t err_handler_flags;          /**< From uct_cb_flags */
    void *eager_arg;                     /**< For tag offload; unused */
    uct_tag_unexp_eager_cb_t eager_cb;   /**< For tag offload; unused */
    void *rndv_arg;                      /**< For tag offload; unused */
    uct_tag_unexp_rndv_cb_t rndv_cb;     /**< For tag offload; unused */
    void *async_event_arg;               /**< Passed to async_event_cb */
    uct_async_event_cb_t async_event_cb; /**< Told of events, where there is no fd */
    ucs_time_t keepalive_interval;       /**< How often to probe an idle peer */
    size_t am_alignment;                 /**< A power of two to align kept messages to */
    size_t am_align_offset;              /**< Which byte of the message is so aligned */
    uint64_t features;                   /**< From uct_iface_feature */
};

/**
 * Open a resource of @a md on @a worker, with progress still disabled.
 *
 * @return UCS_OK and an interface to close with uct_iface_close(); UCS_ERR_NO_DEVICE for an unknown
 *         resource; UCS_ERR_UNSUPPORTED for another open mode; or the device's error.
 */
ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                            const uct_iface_config_t *config, uct_iface_h *iface_p);

/** Close an interface, once its endpoints are destroyed and kept messages released. */
void uct_iface_close(uct_iface_h iface);

/** Fill all of @a iface_attr. Returns UCS_OK, or the device's error. */
ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t *iface_attr);

/** Write the device_addr_len bytes by which peers find the device. UCS_OK or an error. */
ucs_status_t uct_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *addr);

/** Write the iface_addr_len bytes by which peers find the interface. UCS_OK or an error. */
ucs_status_t uct_iface_get_address(uct_iface_h iface, uct_iface_addr_t *addr);

/** Nonzero if connecting to these addresses is worth trying. Sends nothing, so proves nothing. */
int uct_iface_is_reachable(const uct_iface_h iface, const uct_device_addr_t *dev_addr,
                           const uct_iface_addr_t *iface_addr);

/**
 * Route active messages with @a id to @a cb, or drop them if it is NULL. @a flags are uct_cb_flags.
 *
 * @return UCS_OK, or UCS_ERR_INVALID_PARAM for a bad id.
 */
ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t cb,
                                      void *arg, uint32_t flags);

/** Choose who describes messages in the data log, or nobody with NULL. Returns UCS_OK. */
ucs_status_t uct_iface_set_am_tracer(uct_iface_h iface, uct_am_tracer_t tracer, void *arg);

/** Give back a message that a handler kept. @a desc is its data minus rx_headroom. */
static inline void uct_iface_release_desc(void *desc)
{
    uct_recv_desc_t *owner = uct_recv_desc(desc);

    owner->cb(owner, desc);
}

/** Which work progress does for an interface. */
enum uct_progress_types {
    UCT_PROGRESS_SEND        = UCS_BIT(0), /**< Completions and pending sends */
    UCT_PROGRESS_RECV        = UCS_BIT(1), /**< Arrivals */
    UCT_PROGRESS_THREAD_SAFE = UCS_BIT(7)  /**< The caller is not the progressing thread */
};

/** Have uct_worker_progress() poll @a iface. @a flags are uct_progress_types. */
static inline void uct_iface_progress_enable(uct_iface_h iface, unsigned flags)
{
    iface->ops.iface_progress_enable(iface, flags);
}

/** Undo uct_iface_progress_enable(). Polling stops once both directions are disabled. */
static inline void uct_iface_progress_disable(uct_iface_h iface, unsigned flags)
{
    iface->ops.iface_progress_disable(iface, flags);
}

/** Poll one interface, enabled or not. Never blocks; returns 0 if nothing happened. */
static inline unsigned uct_iface_progress(uct_iface_h iface)
{
    return iface->ops.iface_progress(iface);
}

/** Like uct_ep_flush(), for all endpoints. Pass NULL for @a comp, and repeat until UCS_OK. */
static inline ucs_status_t uct_iface_flush(uct_iface_h iface, unsigned flags,
                                           uct_completion_t *comp)
{
    return iface->ops.iface_flush(iface, flags, comp);
}

/** Like uct_ep_fence(), for each endpoint. It orders nothing between different endpoints. */
static inline ucs_status_t uct_iface_fence(uct_iface_h iface, unsigned flags)
{
    return iface->ops.iface_fence(iface, flags);
}

/** What to be woken for. */
enum uct_iface_event_types {
    UCT_EVENT_SEND_COMP    = UCS_BIT(0), /**< A send completes, or room frees up */
    UCT_EVENT_RECV         = UCS_BIT(1), /**< Any message arrives */
    UCT_EVENT_RECV_SIG     = UCS_BIT(2), /**< One with UCT_SEND_FLAG_SIGNALED arrives */
    UCT_EVENT_SPEED_CHANGE = UCS_BIT(3)  /**< The link changes speed; never reported */
};

/** Get the descriptor to sleep on, which stays the interface's. Or UCS_ERR_UNSUPPORTED. */
ucs_status_t uct_iface_event_fd_get(uct_iface_h iface, int *fd_p);

/**
 * Have the next of @a events make the descriptor readable. Arm again before every sleep.
 *
 * @return UCS_OK if it is safe to sleep, UCS_ERR_BUSY if progress has work first, or an error.
 */
ucs_status_t uct_iface_event_arm(uct_iface_h iface, unsigned events);

/**
 * Allocate memory that suits @a iface, registered where its domain needs that.
 *
 * @return UCS_OK and memory to free with uct_iface_mem_free(), or an error as uct_mem_alloc().
 */
ucs_status_t uct_iface_mem_alloc(uct_iface_h iface, size_t length, unsigned flags, const char *name,
                                 uct_allocated_memory_t *mem);

/** Deregister and free what uct_iface_mem_alloc() gave. */
void uct_iface_mem_free(const uct_allocated_memory_t *mem);

/** For the sockaddr modes, so it returns UCS_ERR_UNSUPPORTED. Use uct_ep_create(). */
ucs_status_t uct_iface_accept(uct_iface_h iface, uct_conn_request_h conn_request);

/** For the sockaddr modes, so it returns UCS_ERR_UNSUPPORTED. Use uct_listener_reject(). */
ucs_status_t uct_iface_reject(uct_iface_h iface, uct_conn_request_h conn_request);

END_C_DECLS

#endif
