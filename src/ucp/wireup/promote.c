/*
 * promote.c - spending a worker's queue pairs: on lanes for busy peers, and on stripes.
 *
 * A card keeps the state of only so many in its cache, and all the ranks of a host share it. A
 * queue pair stays with its endpoint; once the budget is spent, other peers stay on datagrams.
 */
#include <ucp/wireup/route.h>

#include <ucp/link/link.h>
#include <ucp/link/move.h>
#include <ucp/link/stripes.h>

#define UCP_PROMOTE_PER_HOST   8192UL
#define UCP_PROMOTE_PER_WORKER 256UL

/* After a refusal; it doubles with each. */
#define UCP_PROMOTE_RETRY_NS     1000000000UL
#define UCP_PROMOTE_MAX_REFUSALS 10

static size_t ucp_promote_budget(const ucp_iface_t *iface)
{
    const ucp_context_t *context = iface->worker->context;
    size_t per_host              = ucs_min(iface->attr.max_num_eps / 2, UCP_PROMOTE_PER_HOST);

    return (context->config.max_queue_pairs != UCS_ULUNITS_AUTO)
               ? context->config.max_queue_pairs
               : ucs_min(per_host / context->num_ppn, UCP_PROMOTE_PER_WORKER);
}

bool ucp_promote_has_room(const ucp_iface_t *iface)
{
    return uct_iface_count_connections(iface->uct) < ucp_promote_budget(iface);
}

bool ucp_promote_is_for_all(const ucp_iface_t *iface)
{
    return iface->worker->context->num_eps <= ucp_promote_budget(iface);
}

void ucp_promote_back_off(ucp_ep_t *ep)
{
    ucp_route_t *route = ep->wireup.route;

    route->refused_at = ucs_get_time();
    route->num_refusals += route->num_refusals < UCP_PROMOTE_MAX_REFUSALS;
}

static bool ucp_promote_can_move(const ucp_ep_t *ep)
{
    return (ep->link.life.state == UCP_EP_OPEN) && ep->link.is_connected &&
           ucp_iface_is_datagram(ep->link.iface);
}

static bool ucp_promote_is_due(const ucp_route_t *route)
{
    return (route->num_refusals == 0) || (ucs_get_time() - route->refused_at >=
                                          UCP_PROMOTE_RETRY_NS << (route->num_refusals - 1));
}

void ucp_promote_on_busy(ucp_ep_t *ep, uct_ep_h lane)
{
    ucp_route_t *route = ep->wireup.route;

    if ((route != NULL) && (lane == ep->link.lane) && (route->connecting == 0) &&
        ucp_promote_is_due(route)) {
        route->is_busy = true;
        ucp_schedule_if_polled(ep, UCP_WORK_ROUTE);
    }
}

static bool ucp_promote_connect(ucp_ep_t *ep, ucp_p2p_wish_t wish)
{
    uint64_t bit = UCS_BIT(ucp_iface_index(wish.iface));
    const char *reason;

    wish.is_optional = true;
    ep->wireup.route->connecting |= bit;
    if (ucp_p2p_connect(ep, &wish, &reason) == UCS_OK) {
        return true;
    }
    ep->wireup.route->connecting &= ~bit;
    ucs_debug("endpoint %s does without a queue pair on %s: %s", ep->user.name, wish.iface->devices,
              reason);
    return false;
}

/* A connection between the two ports of the lane. */
static void ucp_promote_lane(ucp_ep_t *ep, const ucp_unpacked_address_t *address)
{
    const ucp_address_entry_t *present = &address->entries[ep->wireup.route->way.entry];
    const char *reason;

    for (unsigned i = 0; i < ep->worker->num_ifaces; i++) {
        ucp_iface_t *iface = ep->worker->ifaces[i];

        if (!iface->has_rdma || !ucp_iface_shares_port(iface, ep->link.iface)) {
            continue;
        }
        for (const ucp_address_entry_t *entry = address->entries;
             entry < address->entries + address->count; entry++) {
            if (ucp_entry_shares_port(entry, present) &&
                ucp_wireup_reaches(iface, entry, &reason) &&
                ucp_promote_connect(
                    ep, (ucp_p2p_wish_t){UCP_P2P_NEXT_LANE, .iface = iface, entry, address})) {
                return;
            }
        }
    }
    ucp_promote_back_off(ep);
}

static bool ucp_promote_uses(const ucp_ep_t *ep, const ucp_iface_t *iface)
{
    for (unsigned i = 0; i < ucp_stripes_count(ep); i++) {
        if (ep->link.stripes->open[i].iface == iface) {
            return true;
        }
    }
    return ucp_iface_shares_port(iface, ep->link.iface) ||
           (ep->wireup.route->connecting & UCS_BIT(ucp_iface_index(iface)));
}

static void ucp_promote_stripes(ucp_ep_t *ep, const ucp_unpacked_address_t *address,
                                uint64_t peer_mds)
{
    const ucp_route_t *route = ep->wireup.route;
    const char *reason;

    for (unsigned i = 0; (i < ep->worker->num_ifaces) &&
                         (1 + ucp_stripes_count(ep) + __builtin_popcountl(route->connecting) <
                          ucp_stripes_limit(ep, SIZE_MAX));
         i++) {
        ucp_iface_t *iface = ep->worker->ifaces[i];

        if (!iface->has_rdma || uct_iface_is_down(iface->uct) || ucp_promote_uses(ep, iface)) {
            continue;
        }

        const ucp_address_entry_t *entry = ucp_wireup_find_entry(iface, address, &reason);
        if ((entry != NULL) && (entry->md_index < UCP_MAX_MDS) &&
            (peer_mds & UCS_BIT(entry->md_index)) &&
            !ucp_entry_shares_port(entry, &address->entries[route->way.entry])) {
            ucp_promote_connect(ep,
                                (ucp_p2p_wish_t){UCP_P2P_STRIPE, .iface = iface, entry, address});
        }
    }
}

void ucp_promote_service(ucp_ep_t *ep, unsigned news)
{
    ucp_route_t *route = ep->wireup.route;
    uint64_t peer_mds  = ucp_stripes_take_wish(ep);
    bool wants_lane    = (route->is_busy || (news & UCP_NEWS_RDMA)) && ucp_promote_can_move(ep) &&
                      !uct_iface_is_down(ep->link.iface->uct) && (route->connecting == 0);
    ucp_unpacked_address_t address;

    route->is_busy = false;
    if ((ucp_ep_status(ep) != UCS_OK) || (!wants_lane && (peer_mds == 0))) {
        return;
    }

    ucp_route_unpack(ep, &address);
    wants_lane ? ucp_promote_lane(ep, &address) : ucp_promote_stripes(ep, &address, peer_mds);
}

bool ucp_promote_on_connection(ucp_ep_t *ep, ucp_p2p_role_t role, ucp_iface_t *iface, uint8_t entry,
                               uct_ep_h lane)
{
    ucp_route_t *route = ep->wireup.route;
    ucp_unpacked_address_t address;

    route->connecting &= ~UCS_BIT(ucp_iface_index(iface));
    if (lane == NULL) {
        ucp_promote_back_off(ep);
        return false;
    }

    ucp_route_unpack(ep, &address);
    uint8_t peer_md_index = address.entries[entry].md_index;
    if (role == UCP_P2P_STRIPE) {
        return ucp_stripes_add(ep, (ucp_stripe_t){lane, iface, peer_md_index}) == UCS_OK;
    }

    /* The lane may have moved during the handshake. */
    if (!ucp_promote_can_move(ep) || !ucp_iface_shares_port(iface, ep->link.iface) ||
        !ucp_entry_shares_port(&address.entries[entry], &address.entries[route->way.entry]) ||
        (ucp_move_start(ep, lane, iface, peer_md_index) != UCS_OK)) {
        return false;
    }
    route->way = (ucp_way_out_t){ucp_iface_index(iface), entry};
    return true;
}
