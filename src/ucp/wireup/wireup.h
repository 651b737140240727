/*
 * wireup.h - how an endpoint gets its lane and finds its partner.
 *
 * A new endpoint's lane is a proxy, on which sends queue. ucp_wireup_connect() chooses a transport
 * once the peer's address is known. Most transports connect straight to the peer's interface, and
 * replace the proxy at once; one that joins endpoint to endpoint first has a handshake (p2p.c).
 * Either way the first message on the lane is a hello, so pairing costs no round trip.
 */
#ifndef UCP_WIREUP_H
#define UCP_WIREUP_H

#include <ucp/base/ep.h>
#include <ucp/base/address.h>

/* select.c. Does nothing if the endpoint has a transport. Logs why none reaches the peer. */
ucs_status_t ucp_wireup_connect(ucp_ep_t *ep, const ucp_unpacked_address_t *address);

/* The entry of an address that an interface can reach; if none, NULL and the reason. */
const ucp_address_entry_t *ucp_wireup_find_entry(const ucp_iface_t *iface,
                                                 const ucp_unpacked_address_t *address,
                                                 const char **reason_p);

/* Connects a transport's endpoint to the interface in an entry. */
ucs_status_t ucp_wireup_create_lane(const ucp_iface_t *iface, const ucp_address_entry_t *entry,
                                    uct_ep_h *lane_p);

/* Records the owner of a lane, so that an error of the lane fails that endpoint. */
ucs_status_t ucp_wireup_own_lane(ucp_ep_t *ep, uct_ep_h lane);
void ucp_wireup_destroy_lane(ucp_worker_t *worker, uct_ep_h lane);

/* proxy.c */
typedef struct {
    uct_ep_t super;
    ucs_list_link_t pending;
    uct_ep_h next; /* the lane to be, or NULL; the proxy owns it */
    bool is_locally_connected;
    bool is_remotely_connected;
    ucp_ep_t *ep;
} ucp_proxy_t;

ucs_status_t ucp_proxy_create(ucp_ep_t *ep);

/* The endpoint's proxy, or NULL once that is gone. */
ucp_proxy_t *ucp_proxy_of(const ucp_ep_t *ep);

/* Once both sides are connected: puts next in the proxy's place, and replays what has queued. */
void ucp_proxy_advance(ucp_proxy_t *proxy);

/* pairing.c */
void ucp_pairing_init(ucp_worker_t *worker);
void ucp_pairing_cleanup(ucp_worker_t *worker);

/* The user's endpoint to an address: a hidden one that has been waiting for it, or a new one. */
ucs_status_t ucp_pairing_create_ep(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                   ucp_ep_t **ep_p);

/* The endpoint can no longer be paired or adopted. */
void ucp_pairing_forget(ucp_ep_t *ep);

/* Queues the hello. */
void ucp_wireup_greet(ucp_ep_t *ep);
void ucp_wireup_on_hello(ucp_iface_t *iface, const void *data, size_t length);
void ucp_wireup_on_source_closed(void *iface, uct_source_t *source);

/*
 * sockaddr.c. Such an endpoint has ep->sockaddr, and knows its partner from the start. It greets at
 * once, which makes a flush wait for the connection.
 */
ucs_status_t ucp_sockaddr_create_ep(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                    ucp_ep_t **ep_p);
ucs_status_t ucp_sockaddr_query_ep(const ucp_ep_t *ep, ucp_ep_attr_t *attr);

/* A hello has come, and connecting back gave status. Returns what to fail the endpoint with. */
ucs_status_t ucp_sockaddr_on_hello(ucp_ep_t *ep, ucs_status_t status);

/* The first when the lanes go, the second when the endpoint is freed; only with ep->sockaddr. */
void ucp_sockaddr_disconnect_ep(ucp_ep_t *ep);
void ucp_sockaddr_free_ep(ucp_ep_t *ep);

/* Whether progress has work that was signalled already; only with worker->sockaddr. */
bool ucp_sockaddr_has_events(ucp_worker_t *worker);

/* After the worker's endpoints are gone; only with worker->sockaddr. */
void ucp_sockaddr_cleanup(ucp_worker_t *worker);

/*
 * p2p.c. Starts the handshake of the endpoint's proxy, for a transport that cannot connect to an
 * interface. After an error, with its reason, the proxy is as it was and the next transport is
 * tried.
 */
ucs_status_t ucp_p2p_connect(ucp_ep_t *ep, ucp_iface_t *iface, const ucp_address_entry_t *entry,
                             const ucp_unpacked_address_t *address, const char **reason_p);

/* For a transport's endpoint that is no lane yet. */
void ucp_p2p_on_error(ucp_worker_t *worker, uct_ep_h lane, ucs_status_t status);

/* After the interfaces are opened, and before they are closed. UCP_MSG_P2P is for these to claim.
 */
ucs_status_t ucp_p2p_init(ucp_worker_t *worker);
void ucp_p2p_cleanup(ucp_worker_t *worker);

#endif
