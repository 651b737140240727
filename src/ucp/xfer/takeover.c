/*
 * takeover.c - finishing transfers and emulated RMA alone, when the peer has stopped polling.
 *
 * Messages are the fastest way to a peer that polls, so they are always tried first. After a
 * silence, those that the peer has not begun are taken back and carried out through the copy lane,
 * in order. Only then may later operations go directly, or an old put would land on top of them.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>
#include <ucp/rma/rma.h>

#include <sched.h>

#define UCP_TAKEOVER_FREE_POLLS 16 /* so that a prompt reply never waits for the clock */

/* A sender that polls pushes a piece well within the first; a full lane drains within the second.
 */
#define UCP_TAKEOVER_OFFER_USEC 10
#define UCP_TAKEOVER_RMA_USEC   50

#define UCP_TAKEOVER_PIECE (128 * UCS_KBYTE) /* little is lost if the sender comes back */

static bool ucp_takeover_put(ucp_ep_t *ep, const ucp_rma_hdr_t *hdr, size_t length)
{
    ucs_status_t status = ucp_direct_check_region(ep, hdr->region, hdr->witness);

    if (status == UCS_ERR_INVALID_ADDR) {
        ep->rma.error = status;
        return true;
    }
    return (status == UCS_OK) && (length <= ucp_direct_max(ep)) &&
           (ucp_direct_copy(ep, (void *)(hdr + 1), length, hdr->address, UCP_DT_SEND) == UCS_OK);
}

typedef struct {
    ucp_ep_t *ep;
    bool has_piece;
} ucp_takeover_walk_t;

/* The peer can write to these bytes too, so they are checked like any other message. */
static bool ucp_takeover_visit(void *arg, uint8_t id, const void *data, size_t length)
{
    ucp_takeover_walk_t *walk = arg;
    ucp_ep_t *ep              = walk->ep;
    ucp_request_t *req;

    if (walk->has_piece || (ep->copy_lane == NULL)) {
        return false;
    }
    if ((id == UCP_MSG_PUT) && (length >= sizeof(ucp_rma_hdr_t))) {
        return ucp_takeover_put(ep, data, length - sizeof(ucp_rma_hdr_t));
    }
    if ((id == UCP_MSG_PING) && (length == sizeof(uint64_t))) {
        ucp_rma_on_pong_count(ep, data);
        ep->rma.has_marker = false;
        return true;
    }
    if ((id == UCP_MSG_GET) && (length == sizeof(ucp_get_hdr_t))) {
        req = ucp_request_lookup(ep, ((const ucp_get_hdr_t *)data)->recv_id);
        if ((req != NULL) && (req->wait == UCP_WAIT_TRANSFER)) {
            ucp_direct_pull(req);
        }
        return true;
    }
    if (((id == UCP_MSG_WRITE) || (id == UCP_MSG_GET_WRITE)) &&
        (length == sizeof(ucp_write_hdr_t))) {
        req = ucp_request_lookup(ep, ((const ucp_write_hdr_t *)data)->recv_id);
        if ((req != NULL) && (req->wait == UCP_WAIT_TRANSFER)) {
            ucp_direct_take_back(req);
        }
        ep->silence.sender_is_away = true;
        walk->has_piece            = true; /* the sender may yet come for the others */
        return true;
    }
    return false;
}

ucs_status_t ucp_takeover_revoke(ucp_ep_t *ep)
{
    ucp_takeover_walk_t walk = {ep, false};
    ucs_status_t status      = uct_ep_am_revoke(ep->lane, ucp_takeover_visit, &walk);

    if (status == UCS_OK) {
        ep->rma.has_writes = false;
    }
    if (!ucs_list_is_empty(&ep->rma.issued)) {
        ucp_ep_watch(ep); /* a flush may be complete now */
    }
    return status;
}

static bool ucp_takeover_refuse(void *arg, uint8_t id, const void *data, size_t length)
{
    return false;
}

/* A ping is left in the lane; when it is gone, the peer is back. This needs no progress call. */
static bool ucp_takeover_peer_is_still_away(ucp_ep_t *ep)
{
    if (ep->rma.has_marker) {
        return uct_ep_am_revoke(ep->lane, ucp_takeover_refuse, NULL) == UCS_INPROGRESS;
    }
    ep->rma.has_marker =
        ucp_send_short(ep, UCP_MSG_PING, &ep->rma.pongs, sizeof(ep->rma.pongs), NULL, 0) == UCS_OK;
    return true;
}

bool ucp_takeover_is_direct(ucp_ep_t *ep, bool is_wanted)
{
    if ((ep->copy_lane == NULL) || !ep->iface->can_revoke) {
        return false;
    }
    if (ep->rma.peer_is_away) {
        ep->rma.peer_is_away = ucp_takeover_peer_is_still_away(ep);
    }
    if (ep->rma.peer_is_away || !is_wanted) {
        return ep->rma.peer_is_away;
    }
    return !ep->rma.has_writes || ((ucp_takeover_revoke(ep) == UCS_OK) && (ep->copy_lane != NULL));
}

/* Returns whether there is any point in staying awake for it. */
static bool ucp_takeover_rma(ucp_ep_t *ep)
{
    ucs_status_t status = ucp_takeover_revoke(ep);
    ucp_request_t *req;

    if ((status != UCS_OK) || (ep->copy_lane == NULL)) {
        return status == UCS_ERR_BUSY;
    }

    /* A ping that the peer did take is still waited for: a refusal may be ahead of its answer. */
    ep->rma.needs_ping   = false;
    ep->rma.peer_is_away = true;
    ep->rma.has_marker   = false;
    ucs_list_for_each (req, &ep->waiting, wait_link) {
        if ((req->wait == UCP_WAIT_TRANSFER) && !(req->flags & UCP_REQUEST_QUEUED) &&
            (req->transfer.origin == UCP_ORIGIN_REGION) &&
            (req->transfer.proto == UCP_PROTO_RNDV_COPY)) {
            ucp_direct_pull(req);
        }
    }
    /* What waits for room in the lane no longer needs any. */
    ucp_send_stop_waiting(ep);
    ucp_ep_schedule(ep);
    return false;
}

unsigned ucp_takeover_service(ucp_ep_t *ep)
{
    bool has_offers = !ucs_list_is_empty(&ep->copies);
    bool has_rma    = !ucs_list_is_empty(&ep->rma.issued) && ep->iface->can_revoke;

    if (has_offers || (has_rma && !ep->silence.is_stuck)) {
        ucp_ep_schedule(ep);
    } else if (has_rma) {
        ucp_ep_watch(ep);
    } else {
        ep->silence.polls    = 0;
        ep->silence.is_stuck = false;
        return 0;
    }

    if (ep->silence.polls <= UCP_TAKEOVER_FREE_POLLS) {
        if (ep->silence.polls++ == UCP_TAKEOVER_FREE_POLLS) {
            ep->silence.since = ucs_get_time();
        }
        return 0;
    }

    ucs_time_t silence = ucs_get_time() - ep->silence.since;
    if (has_rma && (silence >= ucs_time_from_usec(UCP_TAKEOVER_RMA_USEC))) {
        ep->silence.is_stuck = !ucp_takeover_rma(ep);
        ep->silence.polls    = 0;
    } else if (has_offers && (silence >= ucs_time_from_usec(UCP_TAKEOVER_OFFER_USEC))) {
        ep->silence.sender_is_away = true;
        ucp_direct_read(ucp_request_first(&ep->copies),
                        ucs_min(UCP_TAKEOVER_PIECE, ucp_direct_max(ep)));
        return 1;
    }
    return 0;
}

static bool ucp_takeover_drop(void *arg, uint8_t id, const void *data, size_t length)
{
    return true;
}

void ucp_takeover_withdraw(ucp_ep_t *ep)
{
    const ucp_request_t *req;
    bool is_receiving = false;

    ucs_list_for_each (req, &ep->waiting, wait_link) {
        is_receiving |= req->wait == UCP_WAIT_TRANSFER;
    }
    if (!is_receiving) {
        return;
    }

    /* A write takes well under a millisecond, unless the writer has been stopped or has died. */
    ucs_time_t deadline = ucs_get_time() + ucs_time_from_sec(0.5);
    while ((uct_ep_am_revoke(ep->lane, ucp_takeover_drop, NULL) == UCS_ERR_BUSY) &&
           (ucs_get_time() < deadline)) {
        sched_yield();
    }
}
