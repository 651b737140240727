/*
 * stripes.c - see stripes.h.
 */
#include <ucp/link/stripes.h>

#include <ucp/link/link.h>
#include <ucp/link/move.h>

#include <stdlib.h>

/* Other ranks use the other cards, so more than this rarely pays. */
#define UCP_STRIPES_USUAL 2UL

#define UCP_STRIPES_RETRY_NS 5000000000UL

unsigned ucp_stripes_limit(const ucp_ep_t *ep, size_t length)
{
    const ucp_worker_t *worker = ep->worker;
    unsigned long setting      = worker->context->config.max_rndv_rails;
    unsigned long num_ports    = 0;

    if (length < UCP_STRIPES_MIN_LENGTH) {
        return 1;
    }
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        num_ports += worker->ifaces[i]->has_rdma && (ep->wireup.reachable & UCS_BIT(i));
    }
    setting =
        (setting == UCS_ULUNITS_AUTO) ? UCP_STRIPES_USUAL : ucs_min(setting, UCP_MAX_STRIPES + 0UL);
    return ucs_max(ucs_min(setting, num_ports), 1UL);
}

void ucp_stripes_ask(ucp_ep_t *ep, uint64_t peer_mds)
{
    ucp_stripes_t *stripes = ep->link.stripes = ep->link.stripes ?: calloc(1, sizeof(*stripes));

    if ((stripes != NULL) && ((stripes->asked_at == 0) ||
                              (ucs_get_time() - stripes->asked_at >= UCP_STRIPES_RETRY_NS))) {
        stripes->asked_at = ucs_get_time();
        stripes->peer_mds = peer_mds;
        ucp_schedule(ep, UCP_WORK_ROUTE);
    }
}

uint64_t ucp_stripes_take_wish(ucp_ep_t *ep)
{
    uint64_t peer_mds = 0;

    if (ep->link.stripes != NULL) {
        peer_mds                   = ep->link.stripes->peer_mds;
        ep->link.stripes->peer_mds = 0;
    }
    return peer_mds;
}

ucs_status_t ucp_stripes_add(ucp_ep_t *ep, ucp_stripe_t stripe)
{
    ucp_stripes_t *stripes = ep->link.stripes;
    ucs_status_t status    = (stripes->count < ucs_static_array_size(stripes->open))
                                 ? ucp_link_own_lane(ep, stripe.uct)
                                 : UCS_ERR_EXCEEDS_LIMIT;

    if (status == UCS_OK) {
        stripes->open[stripes->count++] = stripe;
    }
    return status;
}

bool ucp_stripes_drop(ucp_ep_t *ep, uct_ep_h failed)
{
    ucp_stripes_t *stripes = ep->link.stripes;

    for (unsigned i = 0; i < ucp_stripes_count(ep); i++) {
        if (stripes->open[i].uct == failed) {
            ucs_diag("endpoint %s goes on without %s", ep->user.name,
                     stripes->open[i].iface->devices);
            stripes->open[i]  = stripes->open[--stripes->count];
            stripes->asked_at = ucs_get_time();
            ucp_move_abandon(ep->worker, failed);
            return true;
        }
    }
    return false;
}

void ucp_stripes_release(ucp_ep_t *ep)
{
    ucp_stripes_t *stripes = ep->link.stripes;

    ep->link.stripes = NULL;
    for (unsigned i = 0; (stripes != NULL) && (i < stripes->count); i++) {
        ucp_link_destroy_lane(ep->worker, stripes->open[i].uct);
    }
    free(stripes);
}
