/*
 * worker.h - a worker: its interfaces, and the state that its endpoints share.
 *
 * One thread at a time holds a worker (lock.h), and only that thread touches it or its endpoints.
 * Each part is written only by the folder that it is named for; worker/ has the other parts.
 *
 * The user's callbacks run with the worker held, and may call back in. So nothing is torn down
 * where a failure is noticed: the endpoint is marked, and its service does the rest.
 */
#ifndef UCP_WORKER_H
#define UCP_WORKER_H

#include <ucp/base/desc.h>
#include <ucp/base/iface.h>
#include <ucp/base/pace.h>
#include <ucp/base/states.h>
#include <ucp/base/sweep.h>
#include <ucs/async/async.h>
#include <ucs/async/mailbox.h>
#include <ucs/datastruct/handle_table.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/debug/assert.h>

/* For whom the worker's code is running. */
typedef enum {
    UCP_DRIVER_USER,
    UCP_DRIVER_HELPER,    /* none of the user's code may run */
    UCP_DRIVER_DESTRUCTOR /* the user's datatypes may be gone */
} ucp_driver_t;

/* Handles one kind of message, whose fixed header is known to be there. */
typedef void ucp_msg_handler_t(ucp_ep_t *ep, const void *data, size_t length, unsigned flags);

/* Says where a message's payload belongs, or NULL; see uct_am_locate_cb_t. */
typedef void *ucp_msg_locator_t(ucp_ep_t *ep, const void *header, size_t length);

/* Does the work of a message of ours that the peer has not begun. False leaves it to the peer. */
typedef bool ucp_msg_revoker_t(ucp_ep_t *ep, const void *data, size_t length);

/* A row of the dispatch table, by which the lower floors reach the protocols. */
typedef struct {
    const char *name;
    size_t header_size;
    ucp_msg_handler_t *handle;
    ucp_msg_handler_t *handle_after_gap; /* once input was lost; if NULL the message is dropped */
    ucp_msg_locator_t *locate;
    ucp_msg_revoker_t *revoke;
} ucp_message_t;

/* See lock.h. */
typedef struct {
    unsigned depth;            /* the user's calls that are under way; meaningless with has_mutex */
    atomic_uchar detours;      /* UCP_DETOUR_* */
    bool has_mutex;            /* every call takes the mutex, or sits in the favoured seat */
    atomic_uint waiters;       /* for the mutex */
    struct ucp_favour *favour; /* NULL unless it can favour a thread */
    pthread_mutex_t mutex;
} ucp_lock_t;

/* See watchdog.h. */
typedef struct {
    int fd; /* the timer that wakes the helper; -1 if there is no helper */
    atomic_bool is_running;
    atomic_bool is_called; /* the helper is to take the worker when the timer next expires */
    bool was_needed;       /* since it was last fed */
    bool is_in_burst;      /* a send has been put off since the last progress call */
    bool card_serves;      /* there is RDMA, and no peer has needed the helper yet */
    bool is_slow;          /* the timer has the long timeout */
    unsigned num_prompt;   /* bursts in a row that progress followed in time */
    ucs_time_t last_burst;
    ucp_pace_t pace;
    ucs_time_t next_feed;
    uct_worker_cb_id_t feed_id;
} ucp_watchdog_t;

/* See ep_store.c. */
typedef struct {
    struct ucp_ep_chunk *chunks; /* the newest first */
    ucp_ep_t *free;
} ucp_ep_store_t;

typedef struct {
    ssize_t send_credit;
    size_t shortcut_length; /* shorter tagged messages take the careful way in; see link.c */
    unsigned countdown;     /* progress calls until the next service */
    bool is_due;            /* a scheduled endpoint has work that no event will announce */
    unsigned later;         /* progress calls that ucp_schedule_later() waits */
    ucs_time_t last_look;   /* at a silence */
    unsigned num_scheduled;
    unsigned num_backlogged;     /* endpoints with something queued */
    unsigned num_parked;         /* those whose oldest send waits for an answer */
    unsigned num_gaps;           /* endpoints that have lost input */
    unsigned num_remote;         /* endpoints with a network lane */
    ucs_list_link_t scheduled;   /* endpoints that want service */
    ucs_list_link_t deadlines;   /* endpoints that have one, soonest first */
    ucs_list_link_t active;      /* endpoints that a flush of the worker must visit */
    ucs_hash_t lanes;            /* the endpoint that owns each transport endpoint */
    ucs_handle_table_t waiting;  /* requests that a peer will name in its reply */
    struct ucp_inflows *inflows; /* NULL until a hello comes on a lane that can move */
} ucp_worker_link_t;

typedef struct {
    unsigned num_remote_offers; /* that a peer on the network may ask to have pushed */
    uint64_t admissions;        /* see xfer/circle.h */
    void *bounce;               /* for reading a peer's memory into a scattered buffer */
} ucp_worker_xfer_t;

/* See tag/match.h and tag/budget.c. */
typedef struct {
    ucs_list_link_t posted;
    size_t num_indexed;
    ucs_list_link_t unexpected;
    ucs_list_link_t posted_indexes;
    ucs_list_link_t unexpected_indexes;
    uint64_t sequence; /* of indexed receives */
    uint64_t arrivals; /* of unexpected messages */
    size_t bytes;
    size_t limit; /* the configured one, or more if it has had to yield */
    size_t num_held;
    bool is_pausing;
    bool has_warned;
    bool has_stalled; /* a sender has waited in vain for a receive, though it was not paused */
} ucp_worker_tag_t;

typedef struct {
    ucp_am_recv_callback_t cb;
    ucp_am_callback_t legacy_cb;
    void *arg;
    uint32_t flags;
} ucp_am_handler_t;

typedef struct {
    ucp_am_handler_t *handlers;
    unsigned count;
    size_t alignment;
    const void *shown; /* data that a running handler sees in place, with no descriptor; or NULL */
    size_t shown_length;
    bool shown_is_taken; /* by ucp_am_recv_data_nbx() */
} ucp_worker_am_t;

typedef struct {
    ucs_list_link_t readable; /* endpoints with data, for ucp_stream_worker_poll() */
} ucp_worker_stream_t;

typedef struct {
    ucs_list_link_t unfenced; /* endpoints that have begun RMA since the last fence */
} ucp_worker_rma_t;

typedef struct {
    ucp_pairing_t pairing;
    struct ucp_sockaddr_worker *sockaddr; /* NULL until the first use */
    struct ucp_p2p_worker *p2p;           /* NULL unless a transport needs a handshake */
    uint64_t announced[2][2]; /* interfaces whose choice was printed, by copy lane and by rails */
} ucp_worker_wireup_t;

/* See worker/progress.c. */
typedef struct {
    bool is_busy;  /* inside a transport or a service, where endpoints must stay whole */
    bool has_news; /* the helper has done or left work since the user's last progress call */
    unsigned idle_polls;
    unsigned yield_polls; /* idle polls between thoughts of yielding; a power of two */
    ucs_time_t idle_since;
    ucs_time_t yield_patience;
    long num_switches; /* the kernel's count for the thread that yielded last */
} ucp_worker_progress_t;

/* See worker/wakeup.c. */
typedef struct {
    int epoll_fd; /* -1 without UCP_FEATURE_WAKEUP */
    bool is_users_epoll;
    uint8_t num_misses;       /* waits in a row that polled in vain */
    uint8_t num_skips;        /* waits that are still to sleep at once because of that */
    bool has_deadline;        /* the timer was last set, not stopped */
    ucs_async_timer_t *timer; /* for the endpoints' deadlines */
    ucs_async_timer_t *tick;  /* ends a long sleep */
    atomic_bool is_ticking;
} ucp_worker_wakeup_t;

struct ucp_worker {
    ucp_lock_t lock;
    uct_worker_h uct;
    uint64_t features; /* the context's */
    ucp_driver_t driver;
    ucp_worker_progress_t progress;
    ucp_worker_link_t link;
    ucs_mpool_t requests;
    ucp_worker_tag_t tag;
    uint64_t protocols[UCP_PROTO_LAST];

    ucp_worker_xfer_t xfer;
    ucp_worker_am_t am;
    ucp_worker_stream_t stream;
    ucp_worker_rma_t rma;
    ucp_worker_wireup_t wireup;
    ucp_worker_wakeup_t wakeup;

    ucs_mpool_t own_requests; /* apart, since growing the other pool runs the user's code */
    ucs_handle_table_t eps;
    ucp_ep_store_t ep_store;
    ucs_list_link_t kept; /* descriptors that the user holds */
    ucp_desc_cache_t descs;
    ucp_sweep_t sweep;
    ucp_region_guard_t guard;
    ucs_list_link_t listeners;

    ucs_mailbox_t mail;        /* from the async thread */
    ucs_mailbox_t user_mail;   /* the same, for handlers that run the user's code */
    ucs_list_link_t postponed; /* requests that the helper has left for the user's progress */
    size_t bytes_set_aside;    /* by the helper since the user's last progress call, less reads */
    ucp_watchdog_t watchdog;
    struct ucp_helper *helper;    /* NULL if there is none */
    struct ucp_status_desk *desk; /* answers ucx_info --status; NULL if it cannot */
    int signal_fd;                /* -1 without UCP_FEATURE_WAKEUP */
    atomic_bool is_armed;         /* the user may be asleep; only a hint outside the lock */
    atomic_bool is_signalled;     /* since it was last armed */

    const ucp_message_t *messages; /* by ucp_msg_id_t */
    ucp_context_t *context;
    ucp_iface_t *ifaces[UCP_MAX_IFACES]; /* best first */
    unsigned num_ifaces;
    uint64_t uuid;
    uint64_t client_id;
    ucp_process_name_t process;
    bool report_leaks;
    ucs_thread_mode_t thread_mode;
    char name[UCP_ENTITY_NAME_MAX];
    ucs_async_context_t async;
};

static inline bool ucp_worker_is_on_helper(const ucp_worker_t *worker)
{
    return ucs_unlikely(worker->driver == UCP_DRIVER_HELPER);
}

/* Counts memory that a message takes because the user is away, and that no budget bounds. */
static inline void ucp_worker_set_aside(ucp_worker_t *worker, size_t bytes)
{
    if (ucp_worker_is_on_helper(worker)) {
        worker->bytes_set_aside += bytes;
    }
}

/* The user has taken such a message without a progress call, so the helper has room for more. */
static inline void ucp_worker_take_back(ucp_worker_t *worker, size_t bytes)
{
    worker->bytes_set_aside -= ucs_min(bytes, worker->bytes_set_aside);
}

/* An interface's place in its worker's list. */
static inline unsigned ucp_iface_index(const ucp_iface_t *iface)
{
    unsigned index = 0;

    while (iface->worker->ifaces[index] != iface) {
        index++;
    }
    return index;
}

#endif
