/*
 * link.h - an endpoint's lane and its peer: how they come, how they fail, and how they go.
 */
#ifndef UCP_LINK_H
#define UCP_LINK_H

#include <ucp/link/life.h>
#include <ucp/link/silence.h>

void ucp_link_init_worker(ucp_worker_t *worker);
void ucp_link_cleanup_worker(ucp_worker_t *worker);

/* Makes a new endpoint a hidden one whose lane is a proxy. Fails only for lack of memory. */
ucs_status_t ucp_link_init(ucp_ep_t *ep);

/* Before a dead endpoint is freed. */
void ucp_link_cleanup(ucp_ep_t *ep);

/* What wireup learns, in any order. */
void ucp_link_set_peer(ucp_ep_t *ep, uint64_t uuid);
void ucp_link_set_partner(ucp_ep_t *ep, uint64_t id);
void ucp_link_set_iface(ucp_ep_t *ep, ucp_iface_t *iface, uint8_t peer_md_index);

/* Records the owner of a transport's endpoint, so that an error of the one fails the other. */
ucs_status_t ucp_link_own_lane(ucp_ep_t *ep, uct_ep_h lane);
void ucp_link_destroy_lane(ucp_worker_t *worker, uct_ep_h lane);

static inline ucp_ep_t *ucp_link_owner(const ucp_worker_t *worker, uct_ep_h lane)
{
    return ucs_hash_get(&worker->link.lanes, (uintptr_t)lane);
}

/* hello.c. Queues the first message of the lane. */
void ucp_link_greet(ucp_ep_t *ep);

/* The events of life.h. */
void ucp_link_on_adopted(ucp_ep_t *ep, uct_patience_t patience);
void ucp_link_on_closed(ucp_ep_t *ep);
void ucp_link_on_hello(ucp_ep_t *ep, const ucp_iface_t *iface, const ucp_hello_hdr_t *hello,
                       const ucp_process_name_t *name);
void ucp_link_on_bye(ucp_ep_t *ep);
void ucp_link_on_source_closed(ucp_ep_t *ep, const ucp_iface_t *iface, uct_source_t *source);

/* For a source that inflow.h has kept in the count, and that will not come back. */
void ucp_link_on_source_gone(ucp_ep_t *ep, ucs_status_t status, const char *cause);
ucp_life_action_t ucp_link_next_action(ucp_ep_t *ep, const ucp_life_facts_t *facts);

/*
 * The one way in which an endpoint fails. It only marks; the service then completes each request
 * with the status and runs the user's handler. Later failures are ignored.
 */
void ucp_link_fail(ucp_ep_t *ep, ucs_status_t status);

/* The same, and a transport's cause (or NULL) is logged if no handler will hear of it. */
void ucp_link_fail_because(ucp_ep_t *ep, ucs_status_t status, const char *cause);

/* For an endpoint that is being destroyed: fails it in silence, and takes no more input. */
void ucp_link_stop(ucp_ep_t *ep);

/* A message from the peer is lost: fails the endpoint, and keeps later ones from the user. */
void ucp_link_lose_input(ucp_ep_t *ep, ucs_status_t status);

/* Each logs its cause, and loses the input. ep is NULL before a hello. */
void ucp_link_protocol_error(ucp_ep_t *ep, const char *what);
void ucp_link_out_of_memory(ucp_ep_t *ep, size_t length);

/* Lets go of a dead endpoint's lane and rails. Only a cancel ends what the lane has under way. */
void ucp_link_release_lane(ucp_ep_t *ep, bool cancels);

/* What an endpoint has learnt of its peer's lane, for wireup to follow. */
enum {
    UCP_NEWS_RDMA = UCS_BIT(0), /* it comes by a connection that this side could use too */
    UCP_NEWS_LOSS = UCS_BIT(1)  /* it has lost the path that this side's takes */
};

static inline unsigned ucp_link_take_news(ucp_ep_t *ep)
{
    unsigned news = ep->link.news;

    ep->link.news = 0;
    return news;
}

/* Call after the worker's driver has changed. */
void ucp_link_update_shortcut(ucp_worker_t *worker);

/* Call after anything changes that the endpoint's limits depend on. */
void ucp_link_update(ucp_ep_t *ep);

void ucp_link_set_throttled(ucp_ep_t *ep, bool is_throttled);

/* Puts the endpoint where a flush of its worker will find it. */
static inline void ucp_link_activate(ucp_ep_t *ep)
{
    if (ucs_list_is_empty(&ep->link.active_link)) {
        ucs_list_add_tail(&ep->worker->link.active, &ep->link.active_link);
    }
}

/* The same, for an operation of the user's that is about to enter the lane. */
static inline void ucp_link_note_send(ucp_ep_t *ep)
{
    if (ucs_unlikely(!ep->link.has_unflushed)) {
        ep->link.has_unflushed = true;
        ucp_link_activate(ep);
        ucp_link_update(ep);
    }
}

static UCS_F_ALWAYS_INLINE void ucp_link_count_message(ucp_ep_t *ep, size_t length)
{
    ep->link.messages_sent++;
    ep->link.bytes_sent += length;
}

/* For a fast path that has counted ahead, and then could not send. */
static UCS_F_ALWAYS_INLINE void ucp_link_uncount_message(ucp_ep_t *ep, size_t length)
{
    ep->link.messages_sent--;
    ep->link.bytes_sent -= length;
}

/* A flush has nothing more to do for the endpoint. */
void ucp_link_note_flushed(ucp_ep_t *ep);

/* For steps: has the request wait until the lane and its rails have delivered what they have. */
ucs_status_t ucp_link_flush(ucp_request_t *req);

/* Whether they have. */
bool ucp_link_is_flushed(const ucp_ep_t *ep);

static inline bool ucp_link_is_queued(const ucp_ep_t *ep, ucp_queue_t queue)
{
    return !ucs_list_is_empty(&ep->link.queues[queue]);
}

/* Whether what the user has sent, or a message that it depends on, is still queued. */
static inline bool ucp_link_has_unsent(const ucp_ep_t *ep)
{
    return ucp_link_is_queued(ep, UCP_QUEUE_CONTROL) || ucp_link_is_queued(ep, UCP_QUEUE_SENDS);
}

#endif
