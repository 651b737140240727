/*
 * copy_lane.c - reading and writing the memory of a peer on this host, inside the call.
 */
#include <ucp/xfer/xfer.h>

void ucp_copy_lane_attach(ucp_ep_t *ep, const ucp_iface_t *iface, uct_ep_h lane)
{
    ucs_assert(ep->xfer.copy_lane == NULL);
    ep->xfer.copy_lane     = lane;
    ep->xfer.copy_iface    = iface;
    ep->xfer.offers_memory = true;
}

void ucp_copy_lane_give_up(ucp_ep_t *ep)
{
    ucp_link_destroy_lane(ep->worker, ep->xfer.copy_lane);
    ep->xfer.copy_lane = NULL;
}

/* A peer that has left takes its memory with it, and that is then the cause to report. */
static ucs_status_t ucp_copy_lane_blame(ucp_ep_t *ep, ucs_status_t otherwise)
{
    if (!uct_ep_peer_has_left(ep->link.lane)) {
        return otherwise;
    }
    ucp_link_fail(ep, UCS_ERR_CONNECTION_RESET);
    return UCS_ERR_CONNECTION_RESET;
}

ucs_status_t ucp_copy_lane_copy(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                                ucp_dt_direction_t direction)
{
    uct_iov_t iov       = ucp_iov(buffer, length);
    ucs_status_t status = (direction == UCP_DT_SEND)
                              ? uct_ep_put_zcopy(ep->xfer.copy_lane, &iov, 1, address, 0, NULL)
                              : uct_ep_get_zcopy(ep->xfer.copy_lane, &iov, 1, address, 0, NULL);

    if (status == UCS_ERR_INVALID_ADDR) {
        /* The processor can reach memory that the kernel will not: secret, or a device's. */
        return ucp_copy_lane_blame(ep, UCS_ERR_UNSUPPORTED);
    }
    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_copy_lane_give_up(ep);
    } else if (status != UCS_OK) {
        ucp_link_fail(ep, status);
    }
    return status;
}

ucs_status_t ucp_copy_lane_check_region(ucp_ep_t *ep, uint64_t region, uint64_t witness)
{
    uint64_t seen;
    ucs_status_t status = ucp_copy_lane_copy(ep, &seen, sizeof(seen), witness, UCP_DT_RECV);

    return ((status == UCS_OK) && (seen != region)) ? ucp_copy_lane_blame(ep, UCS_ERR_INVALID_ADDR)
                                                    : status;
}
