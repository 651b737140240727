/*
 * route.h - which lane an endpoint on verbs has as time goes on: a datagram lane that costs no
 * queue pair, a connection of its own once it is busy, and another port or TCP when its path is
 * lost.
 */
#ifndef UCP_ROUTE_H
#define UCP_ROUTE_H

#include <ucp/wireup/wireup.h>

/* The most other ports that one loss leads to trying, before TCP. */
#define UCP_ROUTE_MAX_TRIES 3

/* A path: one of the worker's interfaces, and an entry of the peer's address. */
typedef struct {
    uint8_t iface;
    uint8_t entry;
} ucp_way_out_t;

/* The search for a lane, since the last one was left. */
typedef struct {
    uint64_t suspect_ifaces;
    uint64_t suspect_entries;
    unsigned num_tried;
    ucp_way_out_t tried[UCP_ROUTE_MAX_TRIES + 1];
} ucp_search_t;

typedef struct ucp_route {
    ucp_way_out_t way; /* of the lane, or of the one that it is moving to */
    ucp_search_t search;
    bool needs_lane;    /* its first has failed to connect */
    bool is_in_doubt;   /* of a write, which has kept it from leaving a lost path */
    ucs_status_t cause; /* to fail with, if no lane is found */
    ucs_time_t lost_at;

    /* See promote.c. */
    bool is_busy;
    uint8_t num_refusals;
    ucs_time_t refused_at;
    uint64_t connecting; /* interfaces */
    char address[];      /* the peer's */
} ucp_route_t;

/* What a connection is for. */
typedef enum {
    UCP_P2P_FIRST_LANE,
    UCP_P2P_NEXT_LANE,
    UCP_P2P_STRIPE
} ucp_p2p_role_t;

typedef struct {
    ucp_p2p_role_t role;
    bool is_optional; /* and so kept within the budgets of both sides */
    ucp_iface_t *iface;
    const ucp_address_entry_t *entry;
    const ucp_unpacked_address_t *address;
} ucp_p2p_wish_t;

/*
 * p2p.c. Starts a handshake, for a transport that cannot connect to an interface. A first lane
 * replaces the endpoint's proxy, and the others go to ucp_promote_on_connection(). After an error,
 * with its reason, nothing has changed.
 */
ucs_status_t ucp_p2p_connect(ucp_ep_t *ep, const ucp_p2p_wish_t *wish, const char **reason_p);

/* route.c. For an endpoint that has got its first lane, by this entry. */
void ucp_route_init(ucp_ep_t *ep, const ucp_unpacked_address_t *address,
                    const ucp_address_entry_t *entry);

/* The first lane's handshake has failed. is_refused: the peer has answered, and so is within reach.
 */
void ucp_route_on_first_failure(ucp_ep_t *ep, ucs_status_t status, bool is_refused);

/* The hooks of the same names in uct_ext.h. */
bool ucp_route_on_path_lost(ucp_ep_t *ep, uct_ep_h lane);
void ucp_promote_on_busy(ucp_ep_t *ep, uct_ep_h lane);

/* Whether an endpoint of the transport that has failed was not the lane, and has been dealt with.
 */
bool ucp_route_absorb_error(ucp_ep_t *ep, uct_ep_h failed, ucs_status_t status);

/* Returns 1 if a move has ended, which may have completed requests. */
unsigned ucp_route_service(ucp_ep_t *ep);

/* promote.c. Whether the interface may take another queue pair that its user could do without. */
bool ucp_promote_has_room(const ucp_iface_t *iface);

/* Whether the job is small enough for a connection to each peer from the start. */
bool ucp_promote_is_for_all(const ucp_iface_t *iface);

/* Opens the connections that the endpoint has come to want. */
void ucp_promote_service(ucp_ep_t *ep, unsigned news);

/* Returns whether the endpoint has taken the lane, which is NULL if it could not be connected. */
bool ucp_promote_on_connection(ucp_ep_t *ep, ucp_p2p_role_t role, ucp_iface_t *iface, uint8_t entry,
                               uct_ep_h lane);

/* The connection has not worked, so the next attempt comes later. */
void ucp_promote_back_off(ucp_ep_t *ep);

static inline void ucp_route_unpack(const ucp_ep_t *ep, ucp_unpacked_address_t *address)
{
    ucs_status_t status = ucp_address_unpack(ep->wireup.route->address, SIZE_MAX, address);

    ucs_assert_always(status == UCS_OK);
}

static inline bool ucp_entry_shares_port(const ucp_address_entry_t *entry,
                                         const ucp_address_entry_t *other)
{
    return (entry->dev_addr_length == other->dev_addr_length) &&
           !memcmp(entry->dev_addr, other->dev_addr, entry->dev_addr_length);
}

/* Whether a lane on it needs no handshake and can be left again, as on UD. */
static inline bool ucp_iface_is_datagram(const ucp_iface_t *iface)
{
    return uct_iface_can_salvage(iface->uct) &&
           (iface->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE);
}

#endif
