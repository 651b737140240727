/*
 * turns.h - taking a peer's lane and rails in the order in which it sent: the receiver's side.
 *
 * All but one of those sources are paused, and a UCP_MSG_TURN from that one names the next. So a
 * piece that comes early waits in the transport, and is still received straight into its place.
 */
#ifndef UCP_TURNS_H
#define UCP_TURNS_H

#include <ucp/base/ep.h>

void ucp_turns_on_ask(ucp_ep_t *ep);

/* For a source that has no owner. */
void ucp_turns_on_join(const ucp_iface_t *iface, const ucp_join_hdr_t *hdr);

ucp_msg_handler_t ucp_turns_on_turn;

/* Returns whether the source was a rail's. cause may be NULL. */
bool ucp_turns_on_source_closed(ucp_ep_t *ep, const uct_source_t *source, ucs_status_t status,
                                const char *cause);

/* Disowns the rails, and ends every pause. */
void ucp_turns_release(ucp_ep_t *ep);

#endif
