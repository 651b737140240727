/*
 * sm_iface.c - what the interfaces and endpoints of one host share: fences, and a check of reach.
 */
#include <uct/sm/base/sm_iface.h>

#include <stdatomic.h>

/* Operations start in order, so only the processor could swap them. */
static ucs_status_t uct_sm_iface_fence(uct_iface_h iface, unsigned flags)
{
    /* A full fence: a later get must not pass an earlier put. Its partner is the peer's own. */
    atomic_thread_fence(memory_order_seq_cst);
    return UCS_OK;
}

static ucs_status_t uct_sm_ep_fence(uct_ep_h ep, unsigned flags)
{
    return uct_sm_iface_fence(ep->iface, flags);
}

UCS_CLASS_INIT_FUNC(uct_sm_iface_t, const uct_base_iface_ops_t *ops, uct_md_h md,
                    uct_worker_h worker, const uct_iface_params_t *params,
                    const uct_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_iface_t, ops, md, worker, params, config);

    uct_iface_ops_t *table = &self->base.super.super.ops;
    table->ep_fence        = uct_sm_ep_fence;
    table->iface_fence     = uct_sm_iface_fence;
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_sm_iface_t)
{
}

UCS_CLASS_DEFINE(uct_sm_iface_t, uct_base_iface_t);

UCS_CLASS_INIT_FUNC(uct_sm_ep_t, const uct_ep_params_t *params)
{
    uct_base_iface_t *iface = uct_base_iface(params->iface);
    const void *dev_addr    = UCT_PARAM(params, UCT_EP_PARAM_FIELD_DEV_ADDR, dev_addr, NULL);
    const void *iface_addr  = UCT_PARAM(params, UCT_EP_PARAM_FIELD_IFACE_ADDR, iface_addr, NULL);

    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, iface);

    if ((dev_addr == NULL) || (iface_addr == NULL)) {
        ucs_error("%s: an endpoint needs a device address and an interface address", iface->name);
        return UCS_ERR_INVALID_PARAM;
    }

    /* On another host, or in another namespace, the same pid or segment number is a stranger's. */
    if (!uct_iface_is_reachable(params->iface, dev_addr, iface_addr)) {
        ucs_diag("%s: %s", iface->name,
                 uct_iface_why_unreachable(params->iface, dev_addr, iface_addr));
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_sm_ep_t)
{
}

UCS_CLASS_DEFINE(uct_sm_ep_t, uct_base_ep_t);
