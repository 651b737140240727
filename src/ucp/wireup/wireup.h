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

#include <ucp/base/address.h>
#include <ucp/base/ep.h>

/* wireup.c. The endpoint that the user's next one to this peer is, if a hello has made it. */
ucp_ep_t *ucp_wireup_find_hidden(ucp_worker_t *worker, uint64_t uuid, bool no_loopback);

/* Counts that endpoint, or a new one that is connected, as the user's next. Logs a failure. */
ucs_status_t ucp_wireup_pair(ucp_ep_t *ep, bool no_loopback);

/* The endpoint that a hello is for. If there is none, the caller makes one and hides it. */
ucp_ep_t *ucp_wireup_find_partner(ucp_worker_t *worker, const ucp_hello_hdr_t *hello,
                                  uint64_t uuid);
void ucp_wireup_hide(ucp_ep_t *ep, const ucp_hello_hdr_t *hello, uint64_t uuid);

/* Connects the way back, or fails the endpoint. */
void ucp_wireup_on_hello(ucp_ep_t *ep, const ucp_unpacked_address_t *address);

/* The first when the endpoint dies, the second when it is freed. */
void ucp_wireup_purge(ucp_ep_t *ep);
void ucp_wireup_cleanup(ucp_ep_t *ep);

/* After the endpoints and listeners are gone, and before the interfaces are closed. */
void ucp_wireup_cleanup_worker(ucp_worker_t *worker);

/* select.c. Does nothing if the endpoint has a transport. Logs why none reaches the peer. */
ucs_status_t ucp_wireup_connect(ucp_ep_t *ep, const ucp_unpacked_address_t *address);

/* If not, and the entry is of the same transport, it sets the reason. */
bool ucp_wireup_reaches(const ucp_iface_t *iface, const ucp_address_entry_t *entry,
                        const char **reason_p);

/* Like hosts have like ports on the same fabric. 0 for the same port of the same device, up to 3.
 */
unsigned ucp_wireup_unlikeness(const ucp_iface_t *iface, const ucp_address_entry_t *entry);

/* The entry of an address that an interface can reach, the most like it; if none, NULL and the
 * reason. */
const ucp_address_entry_t *ucp_wireup_find_entry(const ucp_iface_t *iface,
                                                 const ucp_unpacked_address_t *address,
                                                 const char **reason_p);

/* Connects a transport's endpoint to the interface in an entry. */
ucs_status_t ucp_wireup_create_lane(const ucp_iface_t *iface, const ucp_address_entry_t *entry,
                                    uct_ep_h *lane_p);

#define UCP_EXPLAIN_MAX 2048

/* explain.c. Appends lines about the lanes and protocols of an endpoint that has an interface. */
void ucp_explain_ep(const ucp_ep_t *ep, char text[UCP_EXPLAIN_MAX]);

/*
 * For UCX_PROTO_INFO and the info log level, once for each kind of endpoint. reasons says for each
 * of the worker's interfaces why it was passed over, or is NULL.
 */
void ucp_explain_choice(const ucp_ep_t *ep, const char *const *reasons);

/* For UCX_PROTO_INFO=used: how often the worker has used each protocol. */
void ucp_explain_use(const ucp_worker_t *worker);

/*
 * sockaddr.c. Makes a new endpoint a client's or a server's, which knows its partner from the
 * start. It uses up a connection request in the parameters, even if it fails.
 */
ucs_status_t ucp_sockaddr_start(ucp_ep_t *ep, const ucp_ep_params_t *params);

/* The rest are only for such an endpoint. */
ucs_status_t ucp_sockaddr_query(const ucp_ep_t *ep, ucp_ep_attr_t *attr);
void ucp_sockaddr_service(ucp_ep_t *ep);
void ucp_sockaddr_disconnect(ucp_ep_t *ep);

/* A hello has come, and connecting back gave status. Returns what to fail the endpoint with. */
ucs_status_t ucp_sockaddr_on_hello(ucp_ep_t *ep, ucs_status_t status);

/* p2p.c. For a transport's endpoint that is no lane yet. */
void ucp_p2p_on_error(ucp_worker_t *worker, uct_ep_h lane, ucs_status_t status);

/* After the interfaces are opened, and before they are closed. The first claims UCP_MSG_P2P. */
ucs_status_t ucp_p2p_init(ucp_worker_t *worker);
void ucp_p2p_cleanup(ucp_worker_t *worker);

#endif
