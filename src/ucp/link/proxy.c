/*
 * proxy.c - the lane of an endpoint that is not connected yet.
 *
 * It is a transport endpoint that is always full, so the rest of UCP queues on it as on any other.
 */
#include <ucp/wireup/wireup.h>

#include <ucs/debug/log.h>

#include <stdlib.h>

static ucs_list_link_t *ucp_proxy_link(uct_pending_req_t *req)
{
    return (ucs_list_link_t *)req->priv;
}

static ucs_status_t ucp_proxy_am_short(uct_ep_h lane, uint8_t id, uint64_t header,
                                       const void *payload, unsigned length)
{
    return UCS_ERR_NO_RESOURCE;
}

static ucs_status_t ucp_proxy_am_short_iov(uct_ep_h lane, uint8_t id, const uct_iov_t *iov,
                                           size_t iovcnt)
{
    return UCS_ERR_NO_RESOURCE;
}

static ssize_t ucp_proxy_am_bcopy(uct_ep_h lane, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                                  unsigned flags)
{
    return UCS_ERR_NO_RESOURCE;
}

static ucs_status_t ucp_proxy_pending_add(uct_ep_h lane, uct_pending_req_t *req, unsigned flags)
{
    ucs_list_add_tail(&ucs_derived_of(lane, ucp_proxy_t)->pending, ucp_proxy_link(req));
    return UCS_OK;
}

static void ucp_proxy_pending_purge(uct_ep_h lane, uct_pending_purge_callback_t cb, void *arg)
{
    ucp_proxy_t *proxy = ucs_derived_of(lane, ucp_proxy_t);

    while (!ucs_list_is_empty(&proxy->pending)) {
        uct_pending_req_t *req = ucs_list_head(&proxy->pending, uct_pending_req_t, priv);

        ucs_list_del(ucp_proxy_link(req));
        cb(req, arg);
    }
}

static ucs_status_t ucp_proxy_flush(uct_ep_h lane, unsigned flags, uct_completion_t *comp)
{
    return (flags & UCT_FLUSH_FLAG_CANCEL) ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

static ucs_status_t ucp_proxy_fence(uct_ep_h lane, unsigned flags)
{
    return UCS_OK;
}

static void ucp_proxy_destroy(uct_ep_h lane)
{
    ucp_proxy_t *proxy = ucs_derived_of(lane, ucp_proxy_t);

    ucp_wireup_destroy_lane(proxy->ep->worker, proxy->next);
    free(proxy);
}

static const uct_ext_ops_t ucp_proxy_ext_ops;

static uct_ext_iface_t ucp_proxy_iface = {.super.ops = {.ep_am_short      = ucp_proxy_am_short,
                                                        .ep_am_short_iov  = ucp_proxy_am_short_iov,
                                                        .ep_am_bcopy      = ucp_proxy_am_bcopy,
                                                        .ep_pending_add   = ucp_proxy_pending_add,
                                                        .ep_pending_purge = ucp_proxy_pending_purge,
                                                        .ep_flush         = ucp_proxy_flush,
                                                        .ep_fence         = ucp_proxy_fence,
                                                        .ep_destroy       = ucp_proxy_destroy},
                                          .ext_ops   = &ucp_proxy_ext_ops};

ucs_status_t ucp_proxy_create(ucp_ep_t *ep)
{
    ucp_proxy_t *proxy = calloc(1, sizeof(*proxy));

    if (proxy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    proxy->super.iface = &ucp_proxy_iface.super;
    proxy->ep          = ep;
    ucs_list_head_init(&proxy->pending);
    ep->lane = &proxy->super;
    return UCS_OK;
}

ucp_proxy_t *ucp_proxy_of(const ucp_ep_t *ep)
{
    return ((ep->lane != NULL) && (ep->lane->iface == &ucp_proxy_iface.super))
               ? ucs_derived_of(ep->lane, ucp_proxy_t)
               : NULL;
}

/* The endpoint's service runs its queue, in order, and waits on the real lane if need be. */
static void ucp_proxy_replay(uct_pending_req_t *req, void *arg)
{
    ucp_ep_t *ep = arg;

    ep->is_pending = false;
    ucp_ep_schedule(ep);
}

void ucp_proxy_advance(ucp_proxy_t *proxy)
{
    ucp_ep_t *ep = proxy->ep;

    if (!proxy->is_locally_connected || !proxy->is_remotely_connected) {
        return;
    }
    ep->lane         = proxy->next;
    ep->is_connected = true;
    proxy->next      = NULL;
    ucp_proxy_pending_purge(&proxy->super, ucp_proxy_replay, ep);
    ucp_proxy_destroy(&proxy->super);
    ucp_ep_update_limits(ep);
}
