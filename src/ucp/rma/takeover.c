/*
 * takeover.c - finishing emulated puts and gets alone, when a peer on this host has stopped
 * polling.
 *
 * Messages are the fastest way to a peer that polls, so they are always tried first. After a
 * silence, those that the peer has not begun are taken back and carried out through the copy lane,
 * in order. Only then may later operations go directly, or an old put would land on top of them.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>

bool ucp_takeover_revoke_put(ucp_ep_t *ep, const void *data, size_t length)
{
    ucp_rma_hdr_t hdr = *(const ucp_rma_hdr_t *)data;

    length -= sizeof(hdr);
    if ((ep->xfer.copy_lane == NULL) || (length > ucp_copy_lane_max(ep))) {
        return false;
    }

    ucs_status_t status = ucp_copy_lane_check_region(ep, hdr.region, hdr.witness);
    if (status == UCS_ERR_INVALID_ADDR) {
        ep->rma.error = status;
        return true;
    }
    return (status == UCS_OK) && (ucp_copy_lane_copy(ep, (char *)data + sizeof(hdr), length,
                                                     hdr.address, UCP_DT_SEND) == UCS_OK);
}

bool ucp_takeover_revoke_ping(ucp_ep_t *ep, const void *data, size_t length)
{
    ucp_flush_note_pong(ep, data);
    ep->rma.has_probe = false;
    ucp_rma_wake(ep);
    return true;
}

/* Returns whether nothing that the copy lane could overtake is left in the lane. */
static bool ucp_takeover_empty_lane(ucp_ep_t *ep)
{
    if (ucp_silence_revoke(ep, false) != UCS_OK) {
        return false;
    }
    ep->rma.has_writes = false;
    return ep->xfer.copy_lane != NULL;
}

static bool ucp_takeover_refuse(void *arg, uint8_t id, const void *data, size_t length)
{
    return false;
}

/* A ping is left in the lane; when it is gone, the peer is back. This needs no progress call. */
static bool ucp_takeover_peer_is_still_away(ucp_ep_t *ep)
{
    if (ep->rma.has_probe) {
        return uct_ep_am_revoke(ep->link.lane, ucp_takeover_refuse, NULL) == UCS_INPROGRESS;
    }
    ep->rma.has_probe =
        ucp_send_short(ep, UCP_MSG_PING, &ep->rma.pongs, sizeof(ep->rma.pongs), NULL, 0) == UCS_OK;
    return true;
}

bool ucp_takeover_goes_direct(ucp_ep_t *ep, bool is_wanted)
{
    if ((ep->xfer.copy_lane == NULL) || !ep->link.iface->is_shm) {
        ep->rma.goes_direct = false;
        return false;
    }
    if (ep->rma.goes_direct) {
        ep->rma.goes_direct = ucp_takeover_peer_is_still_away(ep);
    }
    if (ep->rma.goes_direct || !is_wanted) {
        return ep->rma.goes_direct;
    }
    return !ep->rma.has_writes || ucp_takeover_empty_lane(ep);
}

bool ucp_takeover_run(ucp_ep_t *ep)
{
    bool was_direct = ep->rma.goes_direct;

    if (ucs_list_is_empty(&ep->rma.issued)) {
        return true;
    }
    if ((ep->xfer.copy_lane == NULL) || !ucp_takeover_empty_lane(ep)) {
        return false;
    }

    /* A ping that the peer did take is still waited for: a refusal may be ahead of its answer. */
    ep->rma.needs_ping  = false;
    ep->rma.goes_direct = true;
    ep->rma.has_probe   = false;
    ucp_read_take_over_gets(ep);
    ucp_send_retry(ep); /* what waits for room in the lane may no longer need any */
    return !was_direct || ucp_read_is_busy(ep);
}
