/*
 * proxy.h - the lane of an endpoint that is not connected yet.
 *
 * It is a transport endpoint that is always full, so the rest of UCP queues on it as on any other.
 * It owns what connecting takes: the lane to be, and the auxiliary endpoint of its handshake. A
 * handshake runs to its end whatever becomes of the endpoint, so it has a reference of its own.
 */
#ifndef UCP_PROXY_H
#define UCP_PROXY_H

#include <ucp/base/ep.h>

/* Only the worker's holder touches the first three; the rest is under the worker's async lock. */
typedef struct {
    uct_ep_t super;
    uct_pending_req_t *pending; /* an endpoint has only one */
    ucp_worker_t *worker;
    unsigned refs;
    uct_ep_h next; /* the lane to be, or NULL */
    uct_ep_h aux;  /* carries the handshake, or NULL */
} ucp_proxy_t;

/* A proxy with one reference; NULL without memory. */
ucp_proxy_t *ucp_proxy_create(ucp_worker_t *worker);

/* With the last reference, what it still owns is destroyed too. */
void ucp_proxy_unref(ucp_proxy_t *proxy);

/* Moves what one proxy owns, and the caller's reference, to another. Needs the async lock. */
void ucp_proxy_take_over(ucp_proxy_t *proxy, ucp_proxy_t *from);

/* Gives a new endpoint a proxy as its lane. */
ucs_status_t ucp_proxy_attach(ucp_ep_t *ep);

static inline ucp_proxy_t *ucp_proxy_of(const ucp_ep_t *ep)
{
    ucs_assert(!ep->link.is_connected && (ep->link.lane != NULL));
    return ucs_derived_of(ep->link.lane, ucp_proxy_t);
}

/* Puts a connected lane in the place of the endpoint's proxy. On failure the caller keeps it. */
ucs_status_t ucp_proxy_replace(ucp_ep_t *ep, uct_ep_h lane);

#endif
