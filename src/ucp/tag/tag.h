/*
 * tag.h - what the files of tagged messaging share, and offer to the core.
 */
#ifndef UCP_TAG_H
#define UCP_TAG_H

#include <ucp/base/ep.h>

/* arrive.c. The first is the transport's handler itself, with an interface as its argument. */
ucs_status_t ucp_tag_on_whole(void *arg, void *data, size_t length, unsigned flags);
ucp_msg_handler_t ucp_tag_on_first, ucp_tag_on_offer, ucp_tag_on_held;

/* Ends a request that filled an unexpected message, and serves whoever waits for it. */
void ucp_tag_on_filled(uct_completion_t *comp);

/* recv.c */
void ucp_tag_recv_cancel(ucp_request_t *req);

/* Gives a whole message to its receive, frees it, and drops a reference. */
void ucp_tag_deliver(ucp_request_t *req, ucp_recv_desc_t *desc);

/* budget.c: a message enters or leaves the unexpected queue. ep may be NULL. */
void ucp_tag_budget_charge(ucp_worker_t *worker, ucp_ep_t *ep, const ucp_recv_desc_t *desc);
void ucp_tag_budget_refund(ucp_worker_t *worker, const ucp_recv_desc_t *desc);

/* Turns a held message into one that is arriving, where it stands. False without memory. */
bool ucp_tag_budget_fetch(ucp_ep_t *ep, ucp_recv_desc_t *desc);
void ucp_tag_budget_service(ucp_ep_t *ep);
void ucp_tag_budget_forget(ucp_ep_t *ep);
void ucp_tag_budget_stop_timer(ucp_worker_t *worker);
ucp_msg_handler_t ucp_tag_on_throttle;

#endif
