/*
 * ep.c - creating an endpoint, querying it, and its service.
 */
#include <ucp/base/ep.h>

#include <ucp/link/send.h>
#include <ucp/rma/rma.h>
#include <ucp/xfer/xfer.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/wireup.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

ucp_ep_t *ucp_ep_new(ucp_worker_t *worker)
{
    ucp_ep_t *ep = calloc(1, sizeof(*ep));

    if (ep == NULL) {
        goto err;
    }

    ucs_list_link_t *lists[] = {
        &ep->queue,           &ep->pushes,      &ep->waiting,    &ep->pulls,    &ep->splits,
        &ep->copies,          &ep->backlog,     &ep->rma.issued, &ep->rma.held, &ep->active_link,
        &ep->stream.receives, &ep->stream.data, &ep->stream.link};
    for (size_t i = 0; i < ucs_static_array_size(lists); i++) {
        ucs_list_head_init(lists[i]);
    }
    ep->worker            = worker;
    ep->unlocked_features = worker->is_shared ? 0 : worker->features;
    ucp_tuner_init(&ep->tuner);
    ucp_tuner_init(&ep->get_tuner);
    ucp_tuner_init(&ep->put_tuner);
    snprintf(ep->name, sizeof(ep->name), "%p", (void *)ep);

    ep->id = ucs_handle_table_insert(&worker->eps, ep);
    if (ep->id == UCS_HANDLE_NULL) {
        goto err;
    }
    if (ucp_proxy_create(ep) != UCS_OK) {
        goto err_remove;
    }
    return ep;

err_remove:
    ucs_handle_table_remove(&worker->eps, ep->id);
err:
    ucs_error("cannot create an endpoint: out of memory");
    free(ep);
    return NULL;
}

static void ucp_ep_take_handler(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ep->err_handler =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLER, err_handler, ep->err_handler);
    ep->user_data = UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
    ep->err_handler.arg =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->err_handler.arg);
}

void ucp_ep_adopt(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    const char *name = UCP_PARAM(params, UCP_EP_PARAM_FIELD_NAME, name, NULL);

    ep->owner    = UCP_EP_OWNED;
    ep->err_mode = UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                             UCP_ERR_HANDLING_MODE_NONE);
    ucp_ep_take_handler(ep, params);
    if (name != NULL) {
        ucs_strncpy_safe(ep->name, name, sizeof(ep->name));
    }
    ucp_stream_update_readable(ep);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    UCS_PROFILE_SCOPE("ucp_ep_create");
    unsigned flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    ucs_status_t status;

    if (UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode, 0) >
        UCP_ERR_HANDLING_MODE_PEER) {
        ucs_error("the only error handling modes are none and peer");
        return UCS_ERR_UNSUPPORTED;
    }

    ucp_worker_lock(worker);
    if ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) ||
        (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        status = ucp_sockaddr_create_ep(worker, params, ep_p);
    } else if (params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        status = ucp_pairing_create_ep(worker, params, ep_p);
    } else {
        ucs_error("ucp_ep_create needs a worker address, a connection request, or a socket "
                  "address with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
        status = UCS_ERR_INVALID_PARAM;
    }

    /* A transport watches a peer only once it has connected to it. */
    if ((status == UCS_OK) && ((*ep_p)->err_mode == UCP_ERR_HANDLING_MODE_PEER) &&
        !(*ep_p)->hello_sent) {
        ucp_wireup_greet(*ep_p);
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if ((params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR)) ||
        (UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode, ep->err_mode) !=
         ep->err_mode)) {
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    ucp_worker_lock(ep->worker);
    ucp_ep_take_handler(ep, params);
    ucp_worker_unlock(ep->worker);
    return NULL;
}

unsigned ucp_ep_service(ucp_ep_t *ep)
{
    unsigned count = 0;

    if ((ep->status == UCS_OK) &&
        (!ucs_list_is_empty(&ep->queue) || !ucs_list_is_empty(&ep->pushes))) {
        count += ucp_send_service(ep);
    }
    if ((ep->status == UCS_OK) &&
        (!ucs_list_is_empty(&ep->pulls) || !ucs_list_is_empty(&ep->splits))) {
        count += ucp_direct_service(ep);
    }
    if ((ep->status == UCS_OK) && (ep->copy_lane != NULL)) {
        count += ucp_takeover_service(ep);
    }
    if ((ep->status == UCS_OK) &&
        (!ucs_list_is_empty(&ep->rma.issued) || !ucs_list_is_empty(&ep->rma.held))) {
        count += ucp_rma_service(ep);
    }
    if ((ep->status == UCS_OK) && (ep->budget.num_held > 0)) {
        ucp_tag_budget_service(ep);
    }
    if ((ep->status == UCS_OK) && (ep->owner != UCP_EP_OWNED)) {
        count += ucp_ep_service_close(ep);
    }
    return (ep->status == UCS_OK) ? count : count + ucp_ep_service_failure(ep);
}

static void ucp_ep_query_transports(const ucp_ep_t *ep, ucp_transports_t *transports)
{
    const ucp_iface_t *used[] = {ep->iface, (ep->copy_iface != ep->iface) ? ep->copy_iface : NULL};
    unsigned count            = 0;

    for (size_t i = 0; (i < ucs_static_array_size(used)) && (count < transports->num_entries);
         i++) {
        if (used[i] != NULL) {
            ucp_transport_entry_t entry = {used[i]->resource->desc.tl_name, used[i]->devices};

            memcpy(UCS_PTR_BYTE_OFFSET(transports->entries, count++ * transports->entry_size),
                   &entry, ucs_min(sizeof(entry), transports->entry_size));
        }
    }
    transports->num_entries = count;
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    ucs_status_t status = UCS_OK;

    ucp_worker_lock(ep->worker);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME) {
        ucs_strncpy_safe(attr->name, ep->name, sizeof(attr->name));
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA) {
        attr->user_data = ep->user_data;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS) {
        ucp_ep_query_transports(ep, &attr->transports);
    }
    if (attr->field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) {
        status = (ep->sockaddr != NULL) ? ucp_sockaddr_query_ep(ep, attr) : UCS_ERR_NOT_CONNECTED;
    }
    ucp_worker_unlock(ep->worker);
    return status;
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    if (!(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) ||
        !(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME)) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (ep->iface == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }
    attr->estimated_time = ucp_iface_estimate(ep->iface, param->message_size);
    return UCS_OK;
}
