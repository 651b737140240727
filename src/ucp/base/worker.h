/*
 * worker.h - a worker: its interfaces, and the state that its endpoints share.
 *
 * The application's calls are the only ones that touch a worker; in UCS_THREAD_MODE_MULTI they take
 * its recursive lock. The user's callbacks run with that lock held, and may call back in. So
 * nothing is torn down where a failure is noticed: the endpoint is marked and scheduled, and its
 * service, at the end of the progress call, does the rest.
 */
#ifndef UCP_WORKER_H
#define UCP_WORKER_H

#include <ucp/base/context.h>
#include <ucp/base/desc.h>
#include <ucp/base/wire.h>
#include <ucp/tag/match.h>
#include <ucs/async/async.h>
#include <ucs/datastruct/handle_table.h>
#include <ucs/datastruct/hash.h>
#include <ucs/datastruct/mpool.h>

#define UCP_MAX_IFACES 64 /* sets of them are bit maps */

/*
 * Bytes that a worker sends between two progress calls. A sender that never polled would not hear
 * its receiver ask for a pause, and one large message would hold up a progress call.
 */
#define UCP_SEND_CREDIT      (4 * (ssize_t)UCS_MBYTE)
#define UCP_MESSAGE_OVERHEAD 64

/* How an operation was carried out. ucp_worker_print_info() shows how often each was. */
typedef enum {
    UCP_PROTO_EAGER_SHORT,
    UCP_PROTO_EAGER_SINGLE,
    UCP_PROTO_EAGER_MULTI,
    UCP_PROTO_EAGER_ZCOPY,
    UCP_PROTO_RNDV_COPY,
    UCP_PROTO_RNDV_SPLIT,
    UCP_PROTO_RNDV_PULL,
    UCP_PROTO_RMA_MAPPED,
    UCP_PROTO_RMA_SHORT,
    UCP_PROTO_RMA_BCOPY,
    UCP_PROTO_RMA_ZCOPY,
    UCP_PROTO_RMA_EMULATED,
    UCP_PROTO_LAST
} ucp_proto_t;

/* An open transport, and the sizes at which its protocols change. */
struct ucp_iface {
    uct_iface_h uct;
    ucp_worker_t *worker;
    size_t max_short; /* these three count the headers too */
    size_t max_bcopy;
    size_t max_message;
    size_t piece;        /* the smallest piece worth cutting a long message into */
    size_t zcopy_thresh; /* for messages; SIZE_MAX if there is no such thing */
    size_t rndv_thresh;
    size_t fast_rndv_thresh; /* the same for a send with UCP_OP_ATTR_FLAG_FAST_CMPL */
    size_t short_limit;      /* shorter payloads are sent whole, and need no request */
    size_t rma_zcopy_thresh;
    bool has_rdma; /* puts and gets with registered memory */
    bool can_revoke;
    bool is_tuned;     /* no setting fixes the way of a rendezvous */
    bool takes_advice; /* nor its threshold */
    uint16_t tl_id;
    const ucp_resource_t *resource;
    const ucp_md_t *md;
    char *devices; /* names joined by commas */
    uct_iface_attr_t attr;

    /* The argument of each message handler. */
    struct ucp_iface_slot {
        ucp_iface_t *iface;
        ucp_msg_id_t id;
    } slots[UCP_MSG_LAST];
};

typedef struct {
    ucp_am_recv_callback_t cb;
    ucp_am_callback_t legacy_cb;
    void *arg;
    uint32_t flags;
} ucp_am_handler_t;

struct ucp_worker {
    uct_worker_h uct;
    uint64_t features; /* the context's */
    bool is_shared;    /* UCS_THREAD_MODE_MULTI */
    bool is_busy;      /* inside a transport or a service, where endpoints must stay whole */
    bool is_ending;
    bool service_due; /* a scheduled endpoint has work that no event will announce */
    ssize_t send_credit;
    unsigned idle_polls;
    unsigned yield_polls; /* idle polls between thoughts of yielding; a power of two */
    ucs_time_t idle_since;
    ucs_time_t yield_patience;
    long num_switches; /* the kernel's count for the thread that yielded last */
    unsigned num_scheduled;
    unsigned service_delay;    /* progress calls for which all of them can wait */
    ucs_list_link_t scheduled; /* endpoints that want service */
    ucs_mpool_t requests;
    ucp_tag_match_t tags;
    uint64_t protocols[UCP_PROTO_LAST];

    ucs_handle_table_t eps;
    ucs_hash_t lanes;           /* the endpoint that owns each transport endpoint */
    ucs_handle_table_t waiting; /* requests that a peer will name in its reply */
    ucs_list_link_t active;     /* endpoints that a flush or fence of the worker must visit */
    ucs_list_link_t readable;   /* endpoints with stream data, for ucp_stream_worker_poll() */
    ucs_list_link_t remains;    /* of endpoints that the user may still point to; see close.c */
    unsigned num_remains;
    ucs_list_link_t kept; /* descriptors that the user holds */
    ucp_desc_cache_t descs;
    void *bounce; /* for reading a peer's memory into a scattered buffer */

    struct {
        ucp_am_handler_t *handlers;
        unsigned count;
        size_t alignment;
    } am;

    struct {
        ucs_hash_t unpaired; /* endpoints, by peer and connection number */
        ucs_hash_t peers;    /* connection counts, by peer */
        ucs_list_link_t retired;
        unsigned num_retired;
    } pairing;

    struct {
        int epoll_fd; /* -1 without UCP_FEATURE_WAKEUP */
        int signal_fd;
        bool is_users_epoll;
        bool is_armed;
    } wakeup;

    struct ucp_sockaddr_worker *sockaddr; /* see wireup.h */
    struct ucp_p2p_worker *p2p;

    ucp_context_t *context;
    ucp_iface_t *ifaces[UCP_MAX_IFACES]; /* best first */
    unsigned num_ifaces;
    uint64_t announced[2]; /* interfaces whose choice was printed, without and with a copy lane */
    uint64_t uuid;
    uint64_t client_id;
    bool report_leaks;
    ucs_thread_mode_t thread_mode;
    char name[UCP_ENTITY_NAME_MAX];
    ucs_async_context_t async;
    pthread_mutex_t lock;
    atomic_uint lock_waiters;
};

void ucp_worker_lock_shared(ucp_worker_t *worker);

static UCS_F_ALWAYS_INLINE void ucp_worker_lock(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->is_shared)) {
        ucp_worker_lock_shared(worker);
    }
}

static UCS_F_ALWAYS_INLINE void ucp_worker_unlock(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->is_shared)) {
        pthread_mutex_unlock(&worker->lock);
    }
}

/* iface.c */
ucs_status_t ucp_ifaces_open(ucp_worker_t *worker, const ucp_worker_params_t *params);
void ucp_ifaces_close(ucp_worker_t *worker);

/* Seconds for a message of this size, by the figures that the transport gives. */
double ucp_iface_estimate(const ucp_iface_t *iface, size_t length);

/* dispatch.c: routes an interface's messages to the protocols. */
ucs_status_t ucp_dispatch_attach(ucp_iface_t *iface);

/* progress.c */
void ucp_progress_init(ucp_worker_t *worker);

/* Progresses until what a non-blocking call returned has finished, and frees it. */
ucs_status_t ucp_worker_await(ucp_worker_t *worker, ucs_status_ptr_t request);

/* wakeup.c */
ucs_status_t ucp_wakeup_init(ucp_worker_t *worker, const ucp_worker_params_t *params);
void ucp_wakeup_cleanup(ucp_worker_t *worker);

/* Wakes the worker if it can sleep at all. Any thread may call it. */
void ucp_wakeup_signal(ucp_worker_t *worker);

/* There is something new to wait for, so a thread that has armed the worker must do so again. */
static inline void ucp_wakeup_disarm(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->wakeup.is_armed)) {
        worker->wakeup.is_armed = false;
        ucp_wakeup_signal(worker);
    }
}

#endif
