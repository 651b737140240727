/*
 * uct_ep.c - the pending queue and the failure of an endpoint, and the calls of uct.h on one.
 *
 * A pending request's callback may destroy its endpoint. The destructor then clears the interface's
 * "dispatching", which is how the dispatcher knows not to touch the endpoint again.
 */
#include <uct/base/uct_ep.h>

#include <uct/base/uct_cm.h>

typedef struct uct_purge_args {
    uct_pending_purge_callback_t cb;
    void *arg;
} uct_purge_args_t;

static inline uct_base_iface_t *uct_base_ep_iface(const uct_base_ep_t *ep)
{
    return uct_base_iface(ep->super.iface);
}

static inline uct_pending_req_t *uct_pending_req(ucs_arbiter_elem_t *elem)
{
    return (uct_pending_req_t *)((char *)elem - offsetof(uct_pending_req_t, priv));
}

UCS_CLASS_INIT_FUNC(uct_base_ep_t, uct_base_iface_t *iface)
{
    self->super.iface  = &iface->super.super;
    self->gate         = UCS_OK;
    self->turn_is_over = false;
    self->report_id    = UCS_CALLBACKQ_ID_NULL;
    ucs_arbiter_group_init(&self->pending);
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_base_ep_t)
{
    uct_base_iface_t *iface = uct_base_ep_iface(self);

    if (!ucs_arbiter_group_is_empty(&self->pending)) {
        ucs_warn("an endpoint of %s is destroyed with pending requests, which will never run; call "
                 "uct_ep_pending_purge() first",
                 iface->name);
    }
    if (iface->dispatching == self) {
        iface->dispatching = NULL;
    }
    if (self->report_id != UCS_CALLBACKQ_ID_NULL) {
        ucs_callbackq_remove(&iface->worker->progress_q, self->report_id);
    }
    ucs_arbiter_group_cleanup(&self->pending);
}

UCS_CLASS_DEFINE(uct_base_ep_t, void);

static unsigned uct_base_ep_report(void *arg)
{
    uct_base_ep_t *ep       = arg;
    uct_base_iface_t *iface = uct_base_ep_iface(ep);

    ep->report_id = UCS_CALLBACKQ_ID_NULL;
    if (iface->err_handler != NULL) {
        iface->err_handler(iface->err_handler_arg, &ep->super, ep->gate);
    } else {
        ucs_diag("an endpoint of %s failed, and there is no error handler: %s", iface->name,
                 ucs_status_string(ep->gate));
    }
    return 1;
}

/* Returns false if the endpoint had failed before. */
static bool uct_base_ep_shut(uct_base_ep_t *ep, ucs_status_t status)
{
    ucs_assert(UCS_STATUS_IS_ERR(status) && (status != UCS_ERR_NO_RESOURCE));
    if (uct_base_ep_is_failed(ep)) {
        return false;
    }

    ep->gate = status;
    ucs_arbiter_group_desched(&uct_base_ep_iface(ep)->pending, &ep->pending);
    return true;
}

void uct_base_ep_fail(uct_base_ep_t *ep, ucs_status_t status)
{
    if (uct_base_ep_shut(ep, status)) {
        uct_base_ep_report(ep);
    }
}

void uct_base_ep_fail_later(uct_base_ep_t *ep, ucs_status_t status)
{
    if (uct_base_ep_shut(ep, status)) {
        ep->report_id = ucs_callbackq_add_once(&uct_base_ep_iface(ep)->worker->progress_q,
                                               uct_base_ep_report, ep);
    }
}

static void uct_base_ep_set_gate(uct_base_ep_t *ep, bool open)
{
    if (!uct_base_ep_is_failed(ep)) {
        ep->gate = open ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }
}

ucs_status_t uct_base_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *req, unsigned flags)
{
    uct_base_ep_t *ep       = uct_base_ep(tl_ep);
    uct_base_iface_t *iface = uct_base_ep_iface(ep);

    if ((ep->gate == UCS_OK) && iface->ops->ep_can_send(ep)) {
        return UCS_ERR_BUSY;
    }

    uct_iface_count(iface, UCT_STAT_PENDING, 1);
    ucs_arbiter_group_push_elem(&ep->pending, (ucs_arbiter_elem_t *)req->priv);
    if (!uct_base_ep_is_failed(ep)) {
        ep->gate = UCS_ERR_NO_RESOURCE;
        ucs_arbiter_group_schedule(&iface->pending, &ep->pending);
    }
    return UCS_OK;
}

static ucs_arbiter_cb_result_t uct_pending_purge_one(ucs_arbiter_t *arbiter,
                                                     ucs_arbiter_group_t *group,
                                                     ucs_arbiter_elem_t *elem, void *arg)
{
    const uct_purge_args_t *args = arg;

    if (args->cb != NULL) {
        args->cb(uct_pending_req(elem), args->arg);
    }
    return UCS_ARBITER_CB_RESULT_REMOVE_ELEM;
}

void uct_base_ep_pending_purge(uct_ep_h tl_ep, uct_pending_purge_callback_t cb, void *arg)
{
    uct_base_ep_t *ep     = uct_base_ep(tl_ep);
    uct_purge_args_t args = {cb, arg};

    ucs_arbiter_group_purge(&uct_base_ep_iface(ep)->pending, &ep->pending, uct_pending_purge_one,
                            &args);
    ep->turn_is_over = false;
    uct_base_ep_set_gate(ep, ucs_arbiter_group_is_empty(&ep->pending));
}

static ucs_arbiter_cb_result_t uct_pending_run_one(ucs_arbiter_t *arbiter,
                                                   ucs_arbiter_group_t *group,
                                                   ucs_arbiter_elem_t *elem, void *arg)
{
    uct_base_ep_t *ep       = ucs_container_of(group, uct_base_ep_t, pending);
    uct_base_iface_t *iface = uct_base_ep_iface(ep);
    uct_pending_req_t *req  = uct_pending_req(elem);
    unsigned *count         = arg;

    if (uct_base_ep_is_failed(ep)) {
        return UCS_ARBITER_CB_RESULT_DESCHED_GROUP;
    }
    if (!iface->ops->ep_can_send(ep) || ep->turn_is_over) {
        ep->turn_is_over = false;
        return UCS_ARBITER_CB_RESULT_RESCHED_GROUP;
    }

    ep->gate            = UCS_OK;
    iface->dispatching  = ep;
    ucs_status_t status = req->func(req);
    if (iface->dispatching != NULL) {
        ucs_assert(iface->dispatching == ep);
        iface->dispatching = NULL;
        ep->turn_is_over   = UCS_STATUS_IS_ERR(status);
        uct_base_ep_set_gate(ep, (status == UCS_OK) && ucs_arbiter_group_is_empty(group));
    }

    /* The request may have used up what the others wait for. They are put off to the next dispatch
     * first, so that they come before it there. */
    if (UCS_STATUS_IS_ERR(status)) {
        return UCS_ARBITER_CB_RESULT_NEXT_GROUP;
    }
    ++*count;
    return (status == UCS_OK) ? UCS_ARBITER_CB_RESULT_REMOVE_ELEM
                              : UCS_ARBITER_CB_RESULT_NEXT_GROUP;
}

unsigned uct_iface_dispatch_pending(uct_base_iface_t *iface)
{
    unsigned count = 0;

    /* If a callback calls progress, its own request must not be overtaken. */
    if (iface->dispatching == NULL) {
        ucs_arbiter_dispatch(&iface->pending, 1, uct_pending_run_one, &count);
    }
    return count;
}

ucs_status_t uct_ep_over_limit(uct_ep_h ep, const char *what, size_t value, size_t limit)
{
    ucs_error("%s: %s %zu is over the limit of %zu", uct_base_iface(ep->iface)->name, what, value,
              limit);
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t uct_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    if (params->field_mask & UCT_EP_PARAM_FIELD_IFACE) {
        return params->iface->ops.ep_create(params, ep_p);
    }
    if ((params->field_mask & UCT_EP_PARAM_FIELD_CM) &&
        (params->field_mask & (UCT_EP_PARAM_FIELD_SOCKADDR | UCT_EP_PARAM_FIELD_CONN_REQUEST))) {
        return uct_cm_ep_create(params, ep_p);
    }

    ucs_error("cannot create an endpoint: it needs an iface, or a cm with a sockaddr or a "
              "conn_request");
    return UCS_ERR_INVALID_PARAM;
}

void uct_ep_destroy(uct_ep_h ep)
{
    ep->iface->ops.ep_destroy(ep);
}

ucs_status_t uct_ep_connect(uct_ep_h ep, const uct_ep_connect_params_t *params)
{
    return ep->iface->ops.ep_connect(ep, params);
}

ucs_status_t uct_ep_disconnect(uct_ep_h ep, unsigned flags)
{
    return ep->iface->ops.ep_disconnect(ep, flags);
}

ucs_status_t uct_ep_get_address(uct_ep_h ep, uct_ep_addr_t *addr)
{
    return ep->iface->ops.ep_get_address(ep, addr);
}

ucs_status_t uct_ep_connect_to_ep(uct_ep_h ep, const uct_device_addr_t *dev_addr,
                                  const uct_ep_addr_t *ep_addr)
{
    return ep->iface->ops.ep_connect_to_ep(ep, dev_addr, ep_addr);
}

ucs_status_t uct_ep_check(const uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_check(ep, flags, comp);
}
