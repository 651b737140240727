/*
 * move.h - changing an endpoint's lane, with no message lost, repeated or passed: the sender's
 * side.
 *
 * A proxy stands in meanwhile. The old lane gives back the messages that it cannot vouch for. The
 * new one begins with a UCP_MSG_MOVE that says how many came before those, and then carries them
 * again; the peer (inflow.h) skips what it has had. Only when all that is acknowledged does it
 * become the lane, so a move that fails can start afresh on yet another.
 */
#ifndef UCP_MOVE_H
#define UCP_MOVE_H

#include <ucp/base/ep.h>

typedef enum {
    UCP_MOVE_DONE,
    UCP_MOVE_UNDER_WAY,
    UCP_MOVE_OVERDUE, /* the new lane has shown no sign of reaching the peer */
    UCP_MOVE_NEEDS_LANE
} ucp_move_result_t;

/*
 * Gives up a lane whose path is lost, and queues its gets again. After an error the lane is still
 * there; UCS_ERR_UNSUPPORTED means that a put or an atomic is in doubt.
 */
ucs_status_t ucp_move_leave(ucp_ep_t *ep);

/* Takes the lane to move to. One that has not been left is drained first. On failure the caller
 * keeps it. */
ucs_status_t ucp_move_start(ucp_ep_t *ep, uct_ep_h lane, ucp_iface_t *iface, uint8_t peer_md_index);

/* The lane that it is moving to, or NULL. */
uct_ep_h ucp_move_next_lane(const ucp_ep_t *ep);
void ucp_move_drop_next_lane(ucp_ep_t *ep);

/* Goes as far as it can, and asks for UCP_WORK_ROUTE if there is more to do. */
ucp_move_result_t ucp_move_advance(ucp_ep_t *ep);

/* Destroys a lane with no wait for its peer, and no word to it that the endpoint has ended. */
void ucp_move_abandon(ucp_worker_t *worker, uct_ep_h lane);

/* After a dead endpoint's lane has gone. */
void ucp_move_release(ucp_ep_t *ep);

#endif
