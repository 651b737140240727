/*
 * am.h - the user's active messages.
 *
 * A message's body is the user's header followed by the payload, and is cut into pieces as a
 * whole, so the header need not fit in one message of the lane. For a rendezvous, an offer stands
 * in the payload's place.
 */
#ifndef UCP_AM_H
#define UCP_AM_H

#include <ucp/base/ep.h>

#define UCP_AM_MAX_HEADER 8192

void ucp_am_init_worker(ucp_worker_t *worker, size_t alignment);
void ucp_am_cleanup_worker(ucp_worker_t *worker);

ucp_msg_handler_t ucp_am_on_whole, ucp_am_on_first;

#endif
