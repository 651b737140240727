/*
 * proxy.c - see proxy.h.
 */
#include <ucp/link/proxy.h>

#include <ucp/link/link.h>

#include <stdlib.h>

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
    ucp_proxy_t *proxy = ucs_derived_of(lane, ucp_proxy_t);

    ucs_assert(proxy->pending == NULL);
    proxy->pending = req;
    return UCS_OK;
}

static void ucp_proxy_pending_purge(uct_ep_h lane, uct_pending_purge_callback_t cb, void *arg)
{
    ucp_proxy_t *proxy     = ucs_derived_of(lane, ucp_proxy_t);
    uct_pending_req_t *req = proxy->pending;

    proxy->pending = NULL;
    if (req != NULL) {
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
    ucp_proxy_unref(ucs_derived_of(lane, ucp_proxy_t));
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

ucp_proxy_t *ucp_proxy_create(ucp_worker_t *worker)
{
    ucp_proxy_t *proxy = malloc(sizeof(*proxy));

    if (proxy != NULL) {
        *proxy = (ucp_proxy_t){.super.iface = &ucp_proxy_iface.super, .worker = worker, .refs = 1};
    }
    return proxy;
}

void ucp_proxy_unref(ucp_proxy_t *proxy)
{
    ucs_async_context_t *async = &proxy->worker->async;

    ucs_async_block(async);
    if (--proxy->refs == 0) {
        if (proxy->next != NULL) {
            uct_ep_destroy(proxy->next);
        }
        if (proxy->aux != NULL) {
            uct_ep_destroy(proxy->aux);
        }
        free(proxy);
    }
    ucs_async_unblock(async);
}

void ucp_proxy_take_over(ucp_proxy_t *proxy, ucp_proxy_t *from)
{
    ucs_assert((proxy->next == NULL) && (proxy->aux == NULL));
    proxy->refs++;
    proxy->next = from->next;
    proxy->aux  = from->aux;
    from->next  = NULL;
    from->aux   = NULL;
    ucp_proxy_unref(from);
}

ucs_status_t ucp_proxy_attach(ucp_ep_t *ep)
{
    ucp_proxy_t *proxy = ucp_proxy_create(ep->worker);

    if (proxy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ep->link.lane = &proxy->super;
    return UCS_OK;
}

ucs_status_t ucp_proxy_replace(ucp_ep_t *ep, uct_ep_h lane)
{
    ucp_proxy_t *proxy  = ucp_proxy_of(ep);
    ucs_status_t status = ucp_link_own_lane(ep, lane);

    if (status != UCS_OK) {
        return status;
    }
    ep->link.lane         = lane;
    ep->link.is_connected = true;
    ep->link.is_pending   = false;
    uct_ep_set_patience(lane, ep->link.patience);
    ucp_life_on_connected(&ep->link.life);
    ucp_link_update(ep);
    if (proxy->pending != NULL) {
        /* The service runs the queues, in order, and waits on the real lane if need be. */
        ucp_schedule(ep, UCP_WORK_SEND);
        ucp_silence_watch(ep);
    }
    ucp_proxy_unref(proxy);
    return UCS_OK;
}
