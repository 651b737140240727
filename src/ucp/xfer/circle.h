/*
 * circle.h - the peers on this host to which a worker copies large tagged payloads.
 *
 * A payload that is copied takes memory in the receiver's inbox, and again if it is unexpected. For
 * an all-to-all, that grows with the square of the ranks. So a worker copies only to the last few
 * peers that it began to send such payloads to. Any other gets an offer, reads the payload itself,
 * and takes the place of the oldest member.
 */
#ifndef UCP_CIRCLE_H
#define UCP_CIRCLE_H

#include <ucp/base/ep.h>

/* UCX may send anything shorter in one eager message. */
#define UCP_CIRCLE_MIN_LENGTH 8249

/*
 * Whether a payload concerns the circle. None does if a setting has fixed the protocols. Nor does
 * one that UCX would send eagerly, as it does with error handling: programs count on such a send to
 * end without its receiver.
 */
static inline bool ucp_circle_counts(const ucp_ep_t *ep, size_t length)
{
    return (length >= UCP_CIRCLE_MIN_LENGTH) && (ep->link.iface->advice_end != 0) &&
           (ep->xfer.copy_lane != NULL) && !ep->xfer.peer_cannot_read &&
           (ep->user.err_mode == UCP_ERR_HANDLING_MODE_NONE);
}

/* Whether the peer is a member, or has become one because there was room. */
bool ucp_circle_welcomes(ucp_ep_t *ep);

/* Makes the peer a member. Returns whether it was outside a circle that was full. */
bool ucp_circle_admit(ucp_ep_t *ep);

#endif
