/*
 * ep.h - an endpoint: one lane of ordered messages to a peer, and all that is under way on it.
 *
 * Any folder may read any part, and only the folder that a part is named for writes it; worker/
 * has the user's part. contrib/lint holds them to that. The parts are embedded, so that the fast
 * paths load from fixed offsets.
 */
#ifndef UCP_EP_H
#define UCP_EP_H

#include <ucp/base/drain.h>
#include <ucp/base/request.h>

/* What an endpoint can want service for. worker/service.c says who serves each. */
enum {
    UCP_WORK_SEND    = UCS_BIT(0), /* its queues can run */
    UCP_WORK_READ    = UCS_BIT(1), /* transfers have bytes for this side to read */
    UCP_WORK_SILENCE = UCS_BIT(2), /* it waits for a peer that may not be polling */
    UCP_WORK_RMA     = UCS_BIT(3), /* a flush or a delayed operation may be able to go on */
    UCP_WORK_BUDGET  = UCS_BIT(4), /* its peer may have been held for long enough */
    UCP_WORK_WIREUP  = UCS_BIT(5), /* the time for its peer's hello may be up */
    UCP_WORK_LIFE    = UCS_BIT(6), /* it may be able to go on to its next state */
    UCP_WORK_ROUTE   = UCS_BIT(7)  /* its lane is to move, or it wants stripes */
};

/* The queues that share a lane, the most urgent first. Each keeps its own order. */
typedef enum {
    UCP_QUEUE_CONTROL, /* the protocols' own short messages */
    UCP_QUEUE_SENDS,   /* the user's operations */
    UCP_QUEUE_PUSHES,  /* the bytes of transfers: payloads that the peer has asked for, and RDMA
                          reads */
    UCP_QUEUE_LAST
} ucp_queue_t;

typedef struct {
    uct_ep_h lane; /* a proxy until connected; NULL once dead */

    /* Anything shorter may go straight to the lane. Each is 0 whenever that could break order. */
    size_t tag_limit;     /* payloads of tagged messages */
    size_t eager_limit;   /* payloads of active messages, which no pause applies to */
    size_t fast_limit;    /* other messages of the user's, with their headers */
    size_t control_limit; /* the protocols' own, likewise */

    /* The user's tagged, active and stream sends. Side by side, gcc would add them as a vector. */
    uint64_t messages_sent;
    ucp_iface_t *iface; /* the lane's; NULL until the peer's address is known */
    uint64_t bytes_sent;

    ucp_life_t life;
    uint8_t work;       /* UCP_WORK_*; not 0 while it is in the worker's schedule */
    uint8_t timed_work; /* what becomes due at the deadline */
    bool is_connected;
    bool has_greeted;
    bool is_pending;    /* the lane, or a rail, will call back when it has room */
    bool has_one_link;  /* to its peer, and so gets no rails */
    bool is_stale;      /* the head of a queue may no longer need that room */
    bool is_backlogged; /* a queue has something in it */
    bool is_parked;     /* the oldest send waits for the peer's answer, and the others for it */
    bool is_throttled;  /* the peer wants no more eager payloads */
    bool has_unflushed; /* the user has sent since the last flush */
    bool has_gap;       /* a message from the peer was lost, so later ones cannot be trusted */
    uint8_t peer_md_index;
    uint8_t patience;  /* uct_patience_t */
    bool is_moving;    /* to another lane, behind a proxy */
    uint8_t news;      /* UCP_NEWS_* */
    uint8_t num_moves; /* it may wrap */

    ucs_list_link_t queues[UCP_QUEUE_LAST];
    ssize_t shares[UCP_QUEUE_LAST]; /* bytes that each may still send in this round */
    uint64_t num_steps;             /* that the queues have taken; it shows that they move */
    ucs_list_link_t waiting;        /* requests that wait for a reply */
    ucp_request_t *arriving;        /* takes the next UCP_MSG_MORE */

    /* See silence.c. */
    struct {
        ucs_time_t since;    /* 0 until a service finds that something waits for the peer */
        ucs_time_t patience; /* how long after that it counts as late; 0 stands for the first */
        bool is_absent;      /* this side has had to do the peer's part of a transfer */
    } silence;

    uint64_t peer_id; /* the partner's id, once known */
    uint64_t peer_uuid;
    uct_source_t *source; /* the latest, or NULL */
    uct_iface_h source_iface;
    uct_pending_req_t pending;
    uct_ep_h pending_rail;   /* where that is queued; NULL for the lane */
    uct_ep_h full_rail;      /* has refused the last step; NULL if none has */
    struct ucp_rails *rails; /* NULL until the first large send over several links */
    struct ucp_turns *turns; /* NULL until the peer asks for rails */
    ucs_time_t deadline;
    ucs_list_link_t deadline_link;
    ucs_list_link_t service_link;
    ucs_list_link_t active_link;
    struct ucp_lane_move *move;   /* NULL until its first */
    struct ucp_stripes *stripes;  /* NULL until a payload could use some */
    ucp_process_name_t peer_name; /* zeros until its hello */
    ucp_drain_t drain;            /* since it failed, for what its peer had sent by then */
} ucp_ep_link_t;

/* Kinds of RMA that may be in flight. Each of them keeps its own order, except reads. */
enum {
    UCP_RMA_WRITES  = UCS_BIT(0), /* emulated puts and atomics */
    UCP_RMA_READS   = UCS_BIT(1), /* emulated gets */
    UCP_RMA_NATIVE  = UCS_BIT(2), /* RDMA on the lane */
    UCP_RMA_DELAYED = UCS_BIT(3)  /* only in fenced: operations wait behind a fence */
};

typedef struct {
    /* The UCP_FEATURE_* whose calls may use mapped memory without holding the worker. */
    atomic_uchar shortcuts;
    uint8_t fenced;     /* the kinds that new operations must not pass */
    uint8_t in_flight;  /* the kinds issued since everything was last known to be complete */
    uint8_t unfenced;   /* the kinds issued since the last fence */
    bool needs_ping;    /* there are writes that no ping follows yet */
    bool has_writes;    /* in the lane, perhaps; only revoking tells that there are none */
    bool needs_flush;   /* there is RDMA that no flush of the lane follows yet */
    bool goes_direct;   /* the peer stopped polling, and no write of ours is left in the lane */
    bool has_probe;     /* a ping waits in the lane, and will show when the peer is back */
    bool has_lost_work; /* the endpoint's failure ended something that a flush covers */
    bool defers_gets;   /* on mapped memory, until the next progress call */
    bool card_was_last; /* the latest 64-bit atomic went to the card */
    uint8_t num_moves;  /* of the link's, that a fence has followed */
    ucs_status_t error; /* of a write, for the next flush to report */
    unsigned num_gets;  /* unfinished, and not on mapped memory; they lie within the next two */
    uint64_t gets_start;
    uint64_t gets_end;
    uint64_t pings;
    uint64_t pongs;
    ucs_list_link_t issued;  /* unfinished requests, flushes among them, oldest first */
    ucs_list_link_t delayed; /* requests behind a fence */
    ucs_list_link_t unfenced_link;
    ucp_rkey_t *heap_key; /* the latest into the peer's heap, held so that it stays mapped */
} ucp_ep_rma_t;

/* Where an endpoint keeps an incoming transfer. It has a list for each but the last. */
typedef enum {
    UCP_TRANSFER_BACKLOG,  /* an offer that waits for a running one to end */
    UCP_TRANSFER_READING,  /* it has bytes that this side is to read */
    UCP_TRANSFER_HELPING,  /* only the sender's half of a split is left */
    UCP_TRANSFER_PUSHED,   /* the peer is to push an offer that this side could read */
    UCP_TRANSFER_ASKED,    /* the same for a get */
    UCP_TRANSFER_WRITING,  /* the peer is to write all of an offer that this side could read */
    UCP_TRANSFER_ORPHANED, /* its endpoint is dead, but the peer may still write into its buffer */
    UCP_TRANSFER_WAITING   /* this side can do nothing for it */
} ucp_transfer_state_t;

typedef struct {
    uct_ep_h copy_lane; /* reads and writes the peer's memory inside the call; NULL if none can */
    const ucp_iface_t *copy_iface;
    bool offers_memory; /* the peer is on this host, and may be able to read our buffers */
    bool peer_cannot_write;
    bool peer_cannot_read;
    bool peer_cannot_map;
    bool peer_has_shares; /* so it may ask for writes even without a copy lane */
    bool is_outside;      /* the peer's circle, when its latest offer was made */
    bool is_write_stuck;  /* a request to write is behind a message that cannot be taken back */
    bool peer_is_prompt;  /* it asked for the last offered payload at once */
    uint8_t num_ahead;    /* pieces read while the oldest split's second half stood still */
    uint8_t num_told;     /* see choice.c for these five */
    uint8_t num_heard;
    uint8_t crossings;
    ucp_advice_t advice_given;
    ucp_advice_t advice_taken;
    unsigned num_offers;  /* of this side's, in shared memory, that are open */
    unsigned num_hurried; /* those of them whose user wants the buffer back soon */
    unsigned num_running; /* offers being received */
    uint64_t prompt_id;   /* the transfer that takes the last tagged offer's head start, or 0 */
    ucs_list_link_t transfers[UCP_TRANSFER_WAITING];

    ucs_list_link_t owed;      /* held offers, oldest first; see offer.c */
    uint64_t num_owed;         /* ever */
    uint64_t num_claimed;      /* of those, that the peer has been asked to fetch */
    uint64_t admission;        /* to the worker's circle, or 0 */
    struct ucp_tuners *tuners; /* NULL until the first large transfer */
    struct ucp_shares *shares; /* NULL until either side announces one */
} ucp_ep_xfer_t;

typedef struct {
    uint64_t serial;            /* of the last UCP_MSG_TAG_FIRST sent */
    unsigned num_recalls;       /* sends whose cancel the peer has not answered */
    unsigned num_fetches;       /* sends that a close has asked the peer to fetch */
    bool is_pausing;            /* the peer was asked to hold its payloads */
    uint8_t waits_left;         /* for what the peer holds unasked; see budget.c */
    ucs_time_t held_since;      /* when the peer last got nearer to being let go */
    ucs_list_link_t held;       /* its unexpected messages whose payload it holds, oldest first */
    ucs_list_link_t recallable; /* its other unexpected messages that it may still cancel */
} ucp_ep_tag_t;

typedef struct {
    bool was_lent;          /* to a handler, which may keep the pointer for any length of time */
    unsigned num_postponed; /* its messages that wait for the user's progress */
} ucp_ep_am_t;

typedef struct {
    ucs_list_link_t receives;
    ucs_list_link_t data; /* descriptors; empty unless there is no receive */
    size_t bytes;
    bool is_filling;      /* an offer is being received, and no other bytes come meanwhile */
    ucs_list_link_t link; /* in the worker's readable list */
} ucp_ep_stream_t;

typedef struct {
    ucp_pair_t pair;
    uint64_t reachable;               /* the interfaces that reach the peer */
    struct ucp_sockaddr_ep *sockaddr; /* NULL unless it is a client's or a server's */
    struct ucp_route *route;          /* NULL unless its lane can move */
    bool has_other_path;              /* than that of its first lane */
} ucp_ep_wireup_t;

typedef struct {
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    void *user_data;
    bool lost_work; /* its failure ended operations */
    struct {
        ucp_request_t *request;
        bool has_asked;      /* the peer, to fetch the rendezvous that it has not matched */
        ucs_time_t deadline; /* after which the close stops waiting for a silent peer */
        uint64_t mark;       /* changes whenever the close gets nearer to its end */
    } close;
    char name[UCP_ENTITY_NAME_MAX];
} ucp_ep_user_t;

struct ucp_ep {
    ucp_worker_t *worker; /* NULL in a tombstone */
    ucp_ep_link_t link;
    ucp_ep_rma_t rma;
    ucp_ep_xfer_t xfer;
    ucp_ep_tag_t tag;
    ucp_ep_am_t am;
    ucp_ep_stream_t stream;
    ucp_ep_wireup_t wireup;
    ucp_ep_user_t user;
    uint64_t id;
    struct ucp_ep_chunk *chunk;
};

/* ep_store.c. An endpoint that has an id, and whose parts are all zeros; NULL without memory. */
ucp_ep_t *ucp_ep_store_get(ucp_worker_t *worker);

/* Takes an endpoint back. If the user may still point to it, it becomes a tombstone. */
void ucp_ep_store_put(ucp_ep_t *ep, bool leaves_tombstone);
void ucp_ep_store_cleanup(ucp_worker_t *worker);

/* A tombstone that never was an endpoint. */
ucp_ep_t *ucp_ep_tombstone(void);

/* What every call on a tombstone returns. Each checks for one before it does anything else. */
#define UCP_TOMBSTONE_STATUS UCS_ERR_CONNECTION_RESET

/* For a thread that does not hold the worker. NULL for a tombstone. */
static UCS_F_ALWAYS_INLINE ucp_worker_t *ucp_ep_worker(const ucp_ep_t *ep)
{
    /* Relaxed: a caller that goes on looks again once it has the worker. */
    return __atomic_load_n(&ep->worker, __ATOMIC_RELAXED);
}

/* ucp_lock_detour() for a call on an endpoint. False, and counted out, if that has ended meanwhile.
 */
bool ucp_ep_detour(const ucp_ep_t *ep, ucp_worker_t *worker);

/* Begins a call on an endpoint, and returns the worker that it now holds; NULL for a tombstone. */
static UCS_F_ALWAYS_INLINE ucp_worker_t *ucp_ep_enter(const ucp_ep_t *ep)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);

    return (ucs_likely(worker != NULL) &&
            (ucp_lock_count_in(&worker->lock) || ucp_ep_detour(ep, worker)))
               ? worker
               : NULL;
}

/* UCS_OK until the endpoint fails or ends. */
static inline ucs_status_t ucp_ep_status(const ucp_ep_t *ep)
{
    return ep->link.life.status;
}

static inline bool ucp_ep_is_dead(const ucp_ep_t *ep)
{
    return ep->link.life.state == UCP_EP_DEAD;
}

static inline bool ucp_ep_is_owned(const ucp_ep_t *ep)
{
    return ep->link.life.handle == UCP_HANDLE_OWNED;
}

/* Whether a failure of the endpoint would be reported to a handler of the user's. */
static inline bool ucp_ep_has_handler(const ucp_ep_t *ep)
{
    return (ep->user.err_handler.cb != NULL) &&
           ((ep->user.err_mode != UCP_ERR_HANDLING_MODE_NONE) || (ep->wireup.sockaddr != NULL));
}

static inline bool ucp_ep_has_rdma(const ucp_ep_t *ep)
{
    return (ep->link.iface != NULL) && ep->link.iface->has_rdma;
}

static inline ucp_ep_t *ucp_ep_lookup(const ucp_worker_t *worker, uint64_t id)
{
    return ucs_handle_table_lookup(&worker->eps, id);
}

/* The endpoint whose peer sent the message being handled; NULL before its hello. */
static inline ucp_ep_t *ucp_iface_sender(const ucp_iface_t *iface)
{
    return ucp_ep_lookup(iface->worker, uct_ext_iface(iface->uct)->source->owner);
}

#endif
