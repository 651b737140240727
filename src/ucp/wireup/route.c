/*
 * route.c - finding another lane for an endpoint that has lost its own. See route.h.
 *
 * Silence does not tell which end of a path has failed, nor whether the peer is dead. So both ports
 * become suspect, a few other paths get a short trial each, and TCP comes last.
 */
#include <ucp/wireup/route.h>

#include <ucp/link/link.h>
#include <ucp/link/move.h>
#include <ucp/link/stripes.h>

#include <limits.h>
#include <stdlib.h>

/* For so long after its own loss, an endpoint takes its peer's to be the same one. */
#define UCP_ROUTE_ECHO_NS 60000000000UL

#define UCP_ROUTE_DOUBT \
    "its peer was lost with a put or atomic unacknowledged, so no other path is safe"

void ucp_route_init(ucp_ep_t *ep, const ucp_unpacked_address_t *address,
                    const ucp_address_entry_t *entry)
{
    const ucp_worker_t *worker = ep->worker;
    const ucp_iface_t *own     = ep->link.iface;
    ucp_route_t *route;

    if (!uct_iface_can_salvage(own->uct) ||
        (worker->context->card_atomics == UCP_CARD_ATOMICS_ONLY) ||
        ((route = calloc(1, sizeof(*route) + address->length)) == NULL)) {
        return;
    }
    memcpy(route->address, address->packed, address->length);
    route->way       = (ucp_way_out_t){ucp_iface_index(own), entry - address->entries};
    ep->wireup.route = route;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ep->wireup.has_other_path |= worker->ifaces[i]->is_net &&
                                     (ep->wireup.reachable & UCS_BIT(i)) &&
                                     !ucp_iface_shares_port(worker->ifaces[i], own);
    }
    for (const ucp_address_entry_t *other = address->entries;
         other < address->entries + address->count; other++) {
        ep->wireup.has_other_path |= (other->tl_id == entry->tl_id) && (other != entry);
    }
}

static void ucp_search_suspect(ucp_search_t *search, const ucp_worker_t *worker,
                               const ucp_unpacked_address_t *address, ucp_way_out_t way)
{
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if (ucp_iface_shares_port(worker->ifaces[i], worker->ifaces[way.iface])) {
            search->suspect_ifaces |= UCS_BIT(i);
        }
    }
    for (unsigned i = 0; i < address->count; i++) {
        if (ucp_entry_shares_port(&address->entries[i], &address->entries[way.entry])) {
            search->suspect_entries |= UCS_BIT(i);
        }
    }
}

/* Lower is better, and UINT_MAX is no way at all. */
static unsigned ucp_search_rank(const ucp_search_t *search, const ucp_worker_t *worker,
                                const ucp_unpacked_address_t *address, ucp_way_out_t way)
{
    const ucp_iface_t *iface         = worker->ifaces[way.iface];
    const ucp_address_entry_t *entry = &address->entries[way.entry];
    bool is_last_resort              = !uct_iface_can_salvage(iface->uct);
    unsigned num_suspects =
        ((search->suspect_ifaces >> way.iface) & 1) + ((search->suspect_entries >> way.entry) & 1);
    const char *reason;

    for (unsigned i = 0; i < search->num_tried; i++) {
        if ((search->tried[i].iface == way.iface) && (search->tried[i].entry == way.entry)) {
            return UINT_MAX;
        }
    }
    if (!iface->is_net || !(iface->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) ||
        (entry->tl_id != iface->tl_id) || (num_suspects == 2) || uct_iface_is_down(iface->uct) ||
        (search->num_tried >= UCP_ROUTE_MAX_TRIES + (unsigned)is_last_resort) ||
        !ucp_wireup_reaches(iface, entry, &reason)) {
        return UINT_MAX;
    }
    return (is_last_resort ? 8 : (4 * num_suspects)) + ucp_wireup_unlikeness(iface, entry);
}

static bool ucp_search_next(const ucp_search_t *search, const ucp_worker_t *worker,
                            const ucp_unpacked_address_t *address, ucp_way_out_t *way_p)
{
    unsigned best = UINT_MAX;

    for (ucp_way_out_t way = {0}; way.iface < worker->num_ifaces; way.iface++) {
        for (way.entry = 0; way.entry < address->count; way.entry++) {
            unsigned rank = ucp_search_rank(search, worker, address, way);

            if (rank < best) {
                best   = rank;
                *way_p = way;
            }
        }
    }
    return best != UINT_MAX;
}

/* Whether there is another way, if the present one is given up. If so, the search goes on. */
static bool ucp_route_look_further(const ucp_ep_t *ep, ucp_search_t *search)
{
    ucp_unpacked_address_t address;
    ucp_way_out_t way;

    ucp_route_unpack(ep, &address);
    ucp_search_suspect(search, ep->worker, &address, ep->wireup.route->way);
    return ucp_search_next(search, ep->worker, &address, &way);
}

static bool ucp_route_leave(ucp_ep_t *ep, ucs_status_t cause)
{
    ucp_route_t *route  = ep->wireup.route;
    ucp_search_t search = {0};

    route->is_in_doubt = false;
    if (!ucp_route_look_further(ep, &search)) {
        return false;
    }

    ucs_status_t status = ucp_move_leave(ep);
    if (status != UCS_OK) {
        route->is_in_doubt = status == UCS_ERR_UNSUPPORTED;
        ucs_diag("endpoint %s cannot leave %s: %s", ep->user.name, ep->link.iface->devices,
                 route->is_in_doubt ? UCP_ROUTE_DOUBT : ucs_status_string(status));
        return false;
    }
    route->search  = search;
    route->cause   = cause;
    route->lost_at = ucs_get_time();
    return true;
}

/* False if it has to stay with the lane that it is moving to. */
static bool ucp_route_skip(ucp_ep_t *ep)
{
    ucp_route_t *route  = ep->wireup.route;
    ucp_search_t search = route->search;

    /* A connection may be at fault by itself, and then the datagrams of its port are next. */
    if (ep->worker->ifaces[route->way.iface]->has_rdma) {
        ucp_promote_back_off(ep);
    } else if (!ucp_route_look_further(ep, &search)) {
        return false;
    }
    route->search = search;
    ucp_move_drop_next_lane(ep);
    ucp_schedule(ep, UCP_WORK_ROUTE);
    return true;
}

bool ucp_route_on_path_lost(ucp_ep_t *ep, uct_ep_h lane)
{
    if ((ep->wireup.route == NULL) || (ucp_ep_status(ep) != UCS_OK)) {
        return false;
    }
    if (ucp_stripes_drop(ep, lane)) {
        return true;
    }
    return (lane == ucp_move_next_lane(ep)) ? ucp_route_skip(ep)
                                            : ucp_route_leave(ep, UCS_ERR_ENDPOINT_TIMEOUT);
}

/* A peer that has left is no news, but one that has fallen silent is. */
static void ucp_route_give_up(ucp_ep_t *ep, ucs_status_t status)
{
    const ucp_route_t *route = ep->wireup.route;
    bool is_silent           = (status == UCS_ERR_ENDPOINT_TIMEOUT) ||
                     ((route != NULL) && (route->cause == UCS_ERR_ENDPOINT_TIMEOUT));

    ucp_link_fail_because(ep, status, is_silent ? "lost its peer on every path" : NULL);
}

void ucp_route_on_first_failure(ucp_ep_t *ep, ucs_status_t status, bool is_refused)
{
    ucp_route_t *route = ep->wireup.route;

    if ((route != NULL) && is_refused) {
        route->needs_lane = true;
        route->cause      = status;
        ucp_promote_back_off(ep);
        ucp_schedule(ep, UCP_WORK_ROUTE);
    } else if ((route == NULL) || (status != UCS_ERR_ENDPOINT_TIMEOUT) ||
               !ucp_route_leave(ep, status)) {
        ucp_route_give_up(ep, status);
    }
}

bool ucp_route_absorb_error(ucp_ep_t *ep, uct_ep_h failed, ucs_status_t status)
{
    if (failed == ucp_move_next_lane(ep)) {
        ucp_route_give_up(ep, status);
        return true;
    }
    if ((failed == ep->link.lane) && (ep->wireup.route != NULL) && ep->wireup.route->is_in_doubt &&
        ((status == UCS_ERR_ENDPOINT_TIMEOUT) || (status == UCS_ERR_UNREACHABLE))) {
        ucp_link_fail_because(ep, status, UCP_ROUTE_DOUBT);
        return true;
    }
    return ucp_stripes_drop(ep, failed);
}

static void ucp_route_find_lane(ucp_ep_t *ep)
{
    ucp_route_t *route = ep->wireup.route;
    ucp_unpacked_address_t address;
    uct_ep_h lane;

    route->needs_lane = false;
    ucp_route_unpack(ep, &address);
    while (ucp_search_next(&route->search, ep->worker, &address, &route->way)) {
        ucp_iface_t *iface               = ep->worker->ifaces[route->way.iface];
        const ucp_address_entry_t *entry = &address.entries[route->way.entry];

        route->search.tried[route->search.num_tried++] = route->way;
        if (ucp_wireup_create_lane(iface, entry, &lane) != UCS_OK) {
            continue;
        }
        if (ucp_move_start(ep, lane, iface, entry->md_index) == UCS_OK) {
            return;
        }
        uct_ep_destroy(lane);
    }
    ucp_route_give_up(ep, route->cause ?: UCS_ERR_UNREACHABLE);
}

/* The job goes on, perhaps much slower, and nothing else would say why. */
static void ucp_route_report(const ucp_ep_t *ep, const ucp_iface_t *before)
{
    static atomic_flag is_told = ATOMIC_FLAG_INIT;
    const ucp_iface_t *now     = ep->link.iface;
    bool is_loss               = ep->wireup.route->search.suspect_ifaces != 0;

    ucs_log(!is_loss                             ? UCS_LOG_LEVEL_DEBUG
            : atomic_flag_test_and_set(&is_told) ? UCS_LOG_LEVEL_DIAG
                                                 : UCS_LOG_LEVEL_WARN,
            "worker %016lx is now reached by %s/%s, and no longer by %s/%s", ep->link.peer_uuid,
            now->resource->desc.tl_name, now->devices, before->resource->desc.tl_name,
            before->devices);
}

unsigned ucp_route_service(ucp_ep_t *ep)
{
    ucp_route_t *route        = ep->wireup.route;
    const ucp_iface_t *before = ep->link.iface;
    unsigned news             = ucp_link_take_news(ep);

    if (route == NULL) {
        return 0;
    }
    if ((news & UCP_NEWS_LOSS) && ep->link.is_connected && uct_iface_can_salvage(before->uct) &&
        ((route->lost_at == 0) || (ucs_get_time() - route->lost_at > UCP_ROUTE_ECHO_NS))) {
        ucp_route_leave(ep, UCS_ERR_ENDPOINT_TIMEOUT);
    }
    if (route->needs_lane) {
        ucp_route_find_lane(ep);
    }
    ucp_promote_service(ep, news);
    if (!ep->link.is_moving || (ucp_ep_status(ep) != UCS_OK)) {
        return 0;
    }

    switch (ucp_move_advance(ep)) {
    case UCP_MOVE_NEEDS_LANE:
        ucp_route_find_lane(ep);
        break;
    case UCP_MOVE_OVERDUE:
        if (uct_iface_can_salvage(ucp_move_next_lane(ep)->iface)) {
            ucp_route_skip(ep);
        }
        break;
    case UCP_MOVE_DONE:
        ucp_route_report(ep, before);
        route->search = (ucp_search_t){0};
        route->cause  = UCS_OK;
        return 1;
    default:
        break;
    }
    return 0;
}
