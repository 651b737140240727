/*
 * stripes.h - further connections to a peer, by other ports, for reading large payloads by RDMA.
 *
 * They carry no messages and keep no order. A read that fails with its stripe is asked for again.
 */
#ifndef UCP_STRIPES_H
#define UCP_STRIPES_H

#include <ucp/base/ep.h>

/* The smallest payload that is striped. */
#define UCP_STRIPES_MIN_LENGTH (256 * UCS_KBYTE)

/* A connection that can read, which may be the lane. */
typedef struct {
    uct_ep_h uct;
    const ucp_iface_t *iface;
    uint8_t peer_md_index;
} ucp_stripe_t;

typedef struct ucp_stripes {
    unsigned count;
    ucp_stripe_t open[UCP_MAX_STRIPES - 1];
    uint64_t peer_mds; /* that the last payload had keys for; 0 once wireup has seen to them */
    ucs_time_t asked_at;
} ucp_stripes_t;

/* Through how many ports, the lane's included, a payload may go. */
unsigned ucp_stripes_limit(const ucp_ep_t *ep, size_t length);

/* Has wireup open what is missing, towards these domains of the peer's. */
void ucp_stripes_ask(ucp_ep_t *ep, uint64_t peer_mds);

/* The domains that were asked for since the last call. */
uint64_t ucp_stripes_take_wish(ucp_ep_t *ep);

/* After an error the caller keeps the connection. */
ucs_status_t ucp_stripes_add(ucp_ep_t *ep, ucp_stripe_t stripe);

/* Closes a stripe whose path has failed. False if that endpoint of the transport is none. */
bool ucp_stripes_drop(ucp_ep_t *ep, uct_ep_h failed);
void ucp_stripes_release(ucp_ep_t *ep);

static inline unsigned ucp_stripes_count(const ucp_ep_t *ep)
{
    return (ep->link.stripes != NULL) ? ep->link.stripes->count : 0;
}

#endif
