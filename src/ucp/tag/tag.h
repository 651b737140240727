/*
 * tag.h - tagged messages: what its files share, and what they offer to the floor above.
 */
#ifndef UCP_TAG_H
#define UCP_TAG_H

#include <ucp/base/ep.h>

/* match.c */
void ucp_tag_init_worker(ucp_worker_t *worker);
void ucp_tag_cleanup_worker(ucp_worker_t *worker);

/* arrive.c. The first is the transport's handler itself, with an interface as its argument. */
ucs_status_t ucp_tag_on_whole(void *arg, void *data, size_t length, unsigned flags);
ucp_msg_handler_t ucp_tag_on_first, ucp_tag_on_offer;

/* Any of those three, once its sender's input has a gap: the receive that it matches fails. */
ucp_msg_handler_t ucp_tag_on_lost;

/* recv.c */
void ucp_tag_recv_cancel(ucp_request_t *req);

/* send.c. Asks the peer to drop a message that has begun to leave, unless it has been matched. */
void ucp_tag_send_recall(ucp_request_t *req);

/* For a dead endpoint with empty queues: an eager send ends as it would have with no recall. */
void ucp_tag_send_forget_recalls(ucp_ep_t *ep);

/* For a close: asks the peer to fetch each rendezvous that is not waiting to hear of its match. */
void ucp_tag_send_claim_unmatched(ucp_ep_t *ep);

/* unexpected.c */
void ucp_tag_init(ucp_ep_t *ep);

/* A dead endpoint lets go of its peer's unexpected messages, which stay in the worker's queue. */
void ucp_tag_purge(ucp_ep_t *ep);

/* Queues a message, with this much storage to fill. ep may be NULL. NULL without memory. */
ucp_recv_desc_t *ucp_tag_keep(ucp_worker_t *worker, ucp_ep_t *ep, ucp_tag_t tag, size_t length,
                              size_t storage, ucp_desc_state_t state);

/* Lets the sender of a kept message name it, in a recall or a fetch. */
void ucp_tag_tie_to_sender(ucp_ep_t *ep, ucp_recv_desc_t *desc);

/* Takes a message out of the queue, for good. */
void ucp_tag_take(ucp_worker_t *worker, ucp_recv_desc_t *desc);

/* Turns an offer into a message that is arriving, where it stands. False without memory. */
bool ucp_tag_fetch(ucp_ep_t *ep, ucp_recv_desc_t *desc);

/* Ends a request that filled an unexpected message, and serves whoever waits for it. */
void ucp_tag_on_filled(uct_completion_t *comp);

/* Gives a whole message to its receive, frees it, and drops a reference. */
void ucp_tag_deliver(ucp_request_t *req, ucp_recv_desc_t *desc);

ucp_msg_handler_t ucp_tag_on_recall, ucp_tag_on_fetch;

/* The oldest message whose payload the peer holds, or NULL. */
static inline ucp_recv_desc_t *ucp_tag_oldest_held(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->tag.held)
               ? NULL
               : ucs_list_head(&ep->tag.held, ucp_recv_desc_t, sender_link);
}

/* budget.c */
size_t ucp_tag_budget_configured(const ucp_worker_t *worker);

/* A message's bytes enter or leave the unexpected queue. ep may be NULL. */
void ucp_tag_budget_charge(ucp_worker_t *worker, ucp_ep_t *ep, const ucp_recv_desc_t *desc);
void ucp_tag_budget_refund(ucp_worker_t *worker, const ucp_recv_desc_t *desc);

/* Whether a new held message of the peer's is to wait, and not be fetched now. */
bool ucp_tag_budget_defers(const ucp_ep_t *ep, bool is_outside);

/* The peer has begun to wait for its oldest held message to be taken. */
void ucp_tag_budget_start_wait(ucp_ep_t *ep);
void ucp_tag_budget_service(ucp_ep_t *ep);
ucp_msg_handler_t ucp_tag_on_throttle;

#endif
