/*
 * ep.h - an endpoint: one lane of ordered messages to a peer, and all that is under way on it.
 *
 * The user's handle is only one stage of its life. An endpoint is hidden when a peer's hello made
 * it, until ucp_ep_create() adopts it; and after a close it stays to answer its peer, until both
 * have said goodbye. It is freed only by its own service, once no source of messages refers to it.
 */
#ifndef UCP_EP_H
#define UCP_EP_H

#include <ucp/base/request.h>
#include <ucp/xfer/tuner.h>

#define UCP_SERVICE_DELAY 32 /* progress calls; a round trip on one host takes fewer */

typedef enum {
    UCP_EP_HIDDEN,
    UCP_EP_OWNED,
    UCP_EP_CLOSED
} ucp_ep_owner_t;

/* Kinds of RMA that may be in flight. Each of them keeps its own order, except reads. */
enum {
    UCP_RMA_WRITES = UCS_BIT(0), /* emulated puts and atomics */
    UCP_RMA_READS  = UCS_BIT(1), /* emulated gets */
    UCP_RMA_NATIVE = UCS_BIT(2), /* RDMA on the lane */
    UCP_RMA_HELD   = UCS_BIT(3)  /* only in fenced: operations are held, or the endpoint failed */
};

typedef struct {
    uint8_t fenced;     /* the kinds that new operations must not pass */
    uint8_t in_flight;  /* the kinds issued since everything was last known to be complete */
    bool needs_ping;    /* there are writes that no ping follows yet */
    bool has_writes;    /* in the lane, perhaps; only revoking tells that there are none */
    bool needs_flush;   /* there is RDMA that no flush of the lane follows yet */
    bool peer_is_away;  /* it stopped polling, and no write of ours is left in the lane */
    bool has_marker;    /* a ping waits in the lane, and will show when the peer is back */
    ucs_status_t error; /* of a write, for the next flush to report */
    unsigned num_gets;  /* unfinished, and not on mapped memory; they lie within the next two */
    uint64_t gets_start;
    uint64_t gets_end;
    uint64_t pings;
    uint64_t pongs;
    ucs_list_link_t issued; /* unfinished requests, flushes among them, oldest first */
    ucs_list_link_t held;   /* requests behind a fence */
} ucp_ep_rma_t;

struct ucp_ep {
    uct_ep_h lane; /* a proxy until connected; NULL once torn down */
    ucp_worker_t *worker;
    size_t fast_limit;  /* shorter messages may go straight to the lane; 0 if none may */
    size_t eager_limit; /* the same for the payloads of tagged and active messages */
    ucp_iface_t *iface; /* the lane's; NULL until the peer's address is known */
    ucs_status_t status;
    ucp_ep_owner_t owner;
    uint16_t unlocked_features; /* those of the context, or none if the worker has a lock */

    bool is_connected;
    bool is_pending; /* the lane will call back when it has room */
    bool is_scheduled;
    bool hello_sent;
    bool lost_work; /* its failure ended operations */
    bool was_lent;  /* to an active message handler, for replies */
    bool bye_sent;
    bool bye_received;
    bool is_throttled;  /* the peer wants no more eager payloads */
    bool offers_memory; /* the peer is on this host, and may be able to read our buffers */
    bool peer_cannot_write;
    bool peer_is_prompt;  /* it asked for the last offered payload at once */
    uint8_t advice_given; /* see choice.c */
    uint8_t advice_taken;

    ucp_ep_rma_t rma;
    ucs_list_link_t queue;   /* requests that send, in order */
    ucs_list_link_t pushes;  /* payloads that the peer has asked for; these keep no order */
    ucs_list_link_t waiting; /* requests that wait for a reply */
    ucp_request_t *arriving; /* takes the next UCP_MSG_MORE */
    uint64_t prompt_id;      /* the transfer that takes the last tagged offer's head start, or 0 */
    unsigned num_reads;      /* offers being read by RDMA */

    /* Reads and writes the peer's memory inside the call; NULL if there is no way. */
    uct_ep_h copy_lane;
    const ucp_iface_t *copy_iface;
    ucs_list_link_t pulls;   /* transfers with bytes for this side to read */
    ucs_list_link_t splits;  /* transfers of which only the sender's half is left */
    ucs_list_link_t copies;  /* offers that the peer is to push, and this side could read */
    ucs_list_link_t backlog; /* offers that wait for a running one to end */
    unsigned num_running;
    struct {
        bool sender_is_away; /* this side has had to do its part of a rendezvous */
        unsigned polls;      /* since the peer last showed that it is polling */
        ucs_time_t since;
        bool is_stuck; /* nothing could be done without it */
    } silence;

    struct {
        bool is_pausing;  /* the peer was asked to hold its payloads */
        bool had_match;   /* since the last look */
        size_t num_held;  /* unexpected messages whose payload it holds */
        ucs_time_t since; /* when one was last seen to be matched */
    } budget;

    struct {
        ucs_list_link_t receives;
        ucs_list_link_t data; /* descriptors; empty unless there is no receive */
        size_t bytes;
        ucs_list_link_t link; /* in the worker's readable list */
    } stream;

    uint64_t id;
    uint64_t peer_id; /* the partner's id, once known */
    uint64_t peer_uuid;
    uint32_t conn_number;
    bool is_counted; /* in the worker's count of connections to this peer */
    uint8_t peer_md_index;
    uint64_t reachable; /* the interfaces that reach the peer */
    unsigned num_sources;
    uct_source_t *source; /* the latest, or NULL; its interface follows */
    uct_iface_h source_iface;

    struct ucp_sockaddr_ep *sockaddr; /* see wireup.h */
    ucp_request_t *close_request;
    ucs_time_t close_deadline;
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    void *user_data;
    uct_pending_req_t pending;
    ucs_list_link_t service_link;
    ucs_list_link_t active_link;
    char name[UCP_ENTITY_NAME_MAX];
    ucp_tuner_t tuner; /* for the peer's sends */
    ucp_tuner_t get_tuner;
    ucp_tuner_t put_tuner;
};

/* A hidden endpoint that is not connected; NULL without memory. */
ucp_ep_t *ucp_ep_new(ucp_worker_t *worker);

/* Takes the user's handler, data and name, and makes the endpoint theirs. */
void ucp_ep_adopt(ucp_ep_t *ep, const ucp_ep_params_t *params);

/* Frees an endpoint at once, cancelling its requests. Its error handler does not run. */
void ucp_ep_discard(ucp_ep_t *ep);

/* Ends every endpoint of a worker that is being destroyed. */
void ucp_ep_destroy_all(ucp_worker_t *worker);

/*
 * The one way in which an endpoint fails. It only marks; the service then completes each request
 * with the status and runs the user's handler. Later failures are ignored.
 */
void ucp_ep_fail(ucp_ep_t *ep, ucs_status_t status);

/* Logs that the peer sent something impossible, and fails the endpoint. */
void ucp_ep_protocol_error(ucp_ep_t *ep, const char *what);

/* close.c: the service of an endpoint that is not the user's, or has failed. The latter may free
 * it. */
unsigned ucp_ep_service_close(ucp_ep_t *ep);
unsigned ucp_ep_service_failure(ucp_ep_t *ep);

/* Does what is due on an endpoint that has just left the schedule, and may free it. */
unsigned ucp_ep_service(ucp_ep_t *ep);

/* Asks for service at every progress call that the user makes anyway. */
static inline void ucp_ep_watch(ucp_ep_t *ep)
{
    ep->worker->service_delay = 0;
    if (!ep->is_scheduled) {
        ep->is_scheduled = true;
        ep->worker->num_scheduled++;
        ucs_list_add_tail(&ep->worker->scheduled, &ep->service_link);
    }
}

static inline void ucp_ep_unschedule(ucp_ep_t *ep)
{
    if (ep->is_scheduled) {
        ep->is_scheduled = false;
        ep->worker->num_scheduled--;
        ucs_list_del(&ep->service_link);
    }
}

/* Asks for service, and keeps the worker awake until it has had it. */
static inline void ucp_ep_schedule(ucp_ep_t *ep)
{
    ucp_ep_watch(ep);
    ep->worker->service_due = true;
    ucp_wakeup_disarm(ep->worker);
}

/* The same, for work that is needed only if a reply is late. Until then, polls stay short. */
static inline void ucp_ep_schedule_later(ucp_ep_t *ep)
{
    bool can_wait = (ep->worker->num_scheduled == 0) || (ep->worker->service_delay > 0);

    ucp_ep_schedule(ep);
    ep->worker->service_delay = can_wait ? UCP_SERVICE_DELAY : 0;
}

/* Call after anything changes that the limits depend on. */
static inline void ucp_ep_update_limits(ucp_ep_t *ep)
{
    bool is_clear = ep->is_connected && ep->hello_sent && (ep->status == UCS_OK) &&
                    ucs_list_is_empty(&ep->queue);

    ep->fast_limit  = is_clear ? ep->iface->max_short + 1 : 0;
    ep->eager_limit = (is_clear && !ep->is_throttled) ? ep->iface->short_limit : 0;
}

/* Puts the endpoint where a flush or fence of its worker will find it. */
static inline void ucp_ep_set_active(ucp_ep_t *ep)
{
    if (ucs_list_is_empty(&ep->active_link)) {
        ucs_list_add_tail(&ep->worker->active, &ep->active_link);
    }
}

static inline void ucp_ep_peer_is_polling(ucp_ep_t *ep)
{
    ep->silence.polls          = 0;
    ep->silence.is_stuck       = false;
    ep->silence.sender_is_away = false;
}

static inline bool ucp_ep_has_rdma(const ucp_ep_t *ep)
{
    return (ep->iface != NULL) && ep->iface->has_rdma;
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

/* Handles one kind of message, whose fixed header is known to be there. */
typedef void ucp_msg_handler_t(ucp_ep_t *ep, const void *data, size_t length, unsigned flags);

ucp_msg_handler_t ucp_ep_on_bye;

/* Says where a message's payload belongs, or NULL; see uct_am_locate_cb_t. */
typedef void *ucp_msg_locator_t(ucp_ep_t *ep, const void *header, size_t length);

#endif
