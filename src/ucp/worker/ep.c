/*
 * ep.c - making an endpoint, for the user or for a peer's hello, and querying it.
 */
#include <ucp/worker/worker.h>

#include <ucp/link/inflow.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/cm.h>
#include <ucp/xfer/xfer.h>

ucp_ep_t *ucp_ep_new(ucp_worker_t *worker)
{
    ucp_ep_t *ep = ucp_ep_store_get(worker);

    if ((ep != NULL) && (ucp_link_init(ep) != UCS_OK)) {
        ucp_ep_store_put(ep, false);
        ep = NULL;
    }
    if (ep == NULL) {
        ucs_error("cannot create an endpoint: out of memory");
        return NULL;
    }
    ucp_xfer_init(ep);
    ucp_tag_init(ep);
    ucp_stream_init(ep);
    ucp_rma_init(ep);
    snprintf(ep->user.name, sizeof(ep->user.name), "%p", (void *)ep);
    return ep;
}

/* Such a peer would be given the lane to ourselves, on which its addresses go unchecked. */
static bool ucp_ep_is_impostor(const ucp_iface_t *iface, uint64_t uuid)
{
    const ucp_iface_t *best = iface->worker->ifaces[0];

    return (uuid == iface->worker->uuid) && (iface != best) &&
           (best->resource->desc.dev_type == UCT_DEVICE_TYPE_SELF);
}

/* The endpoint that is to answer a hello; NULL if there can be none. */
static ucp_ep_t *ucp_ep_for_hello(ucp_iface_t *iface, const ucp_hello_hdr_t *hello, uint64_t uuid)
{
    if (ucp_ep_is_impostor(iface, uuid)) {
        ucp_link_protocol_error(NULL, "this worker's own id");
        return NULL;
    }

    ucp_ep_t *ep = ucp_wireup_find_partner(iface->worker, hello, uuid);
    if ((ep == NULL) && ((ep = ucp_ep_new(iface->worker)) != NULL)) {
        ucp_wireup_hide(ep, hello, uuid);
    }
    return ep;
}

void ucp_ep_on_hello(ucp_iface_t *iface, const void *data, size_t length)
{
    uct_source_t *source  = uct_ext_iface(iface->uct)->source;
    ucp_hello_hdr_t hello = *(const ucp_hello_hdr_t *)data;
    ucp_unpacked_address_t address;
    ucp_ep_t *ep = NULL;

    if ((source->owner != 0) && (source->owner != UCP_INFLOW_NOBODY)) {
        ucp_link_protocol_error(ucp_iface_sender(iface), "a second hello");
        return;
    }
    if ((iface->worker->driver != UCP_DRIVER_DESTRUCTOR) &&
        (ucp_address_unpack((const char *)data + sizeof(hello), length - sizeof(hello), &address) ==
         UCS_OK)) {
        if (!ucp_inflow_on_hello(iface, address.uuid, hello.ep_id)) {
            return;
        }
        ep = ucp_ep_for_hello(iface, &hello, address.uuid);
    }
    if (ep != NULL) {
        size_t at               = sizeof(hello) + address.length;
        ucp_process_name_t name = {0};

        if (length - at >= sizeof(name)) {
            memcpy(&name, (const char *)data + at, sizeof(name));
        }
        ucp_link_on_hello(ep, iface, &hello, &name);
        ucp_wireup_on_hello(ep, &address);
    }
    if ((ep == NULL) || ucp_ep_is_dead(ep)) {
        uct_source_refuse(iface->uct, source);
    }
}

static void ucp_ep_take_handler(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ep->user.err_handler =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLER, err_handler, ep->user.err_handler);
    ep->user.user_data =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user.user_data);
    ep->user.err_handler.arg =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user.err_handler.arg);
}

static void ucp_ep_adopt(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    const char *name = UCP_PARAM(params, UCP_EP_PARAM_FIELD_NAME, name, NULL);

    ep->user.err_mode = UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                                  UCP_ERR_HANDLING_MODE_NONE);
    ucp_link_on_adopted(ep, (ep->user.err_mode == UCP_ERR_HANDLING_MODE_NONE) ? UCT_PATIENCE_LONG
                                                                              : UCT_PATIENCE_SHORT);
    ucp_ep_take_handler(ep, params);
    if (name != NULL) {
        ucs_strncpy_safe(ep->user.name, name, sizeof(ep->user.name));
    }
    ucp_stream_update_readable(ep);
}

static ucs_status_t ucp_ep_create_to_address(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                             ucp_ep_t **ep_p)
{
    ucp_unpacked_address_t address;

    ucs_status_t status = ucp_address_unpack(params->address, SIZE_MAX, &address);
    if (status != UCS_OK) {
        return status;
    }

    bool no_loopback =
        (address.uuid == worker->uuid) &&
        (UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0) & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
    if ((*ep_p = ucp_wireup_find_hidden(worker, address.uuid, no_loopback)) != NULL) {
        return ucp_wireup_pair(*ep_p, no_loopback);
    }
    if ((*ep_p = ucp_ep_new(worker)) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = ucp_wireup_connect(*ep_p, &address) ?: ucp_wireup_pair(*ep_p, no_loopback);
    if (status != UCS_OK) {
        ucp_close_discard(*ep_p);
    }
    return status;
}

static ucs_status_t ucp_ep_create_with_manager(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                               ucp_ep_t **ep_p)
{
    if ((*ep_p = ucp_ep_new(worker)) == NULL) {
        if (UCP_PARAM(params, UCP_EP_PARAM_FIELD_CONN_REQUEST, conn_request, NULL) != NULL) {
            ucp_conn_request_reject(params->conn_request);
        }
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucp_sockaddr_start(*ep_p, params);
    if (status != UCS_OK) {
        ucp_close_discard(*ep_p);
    }
    return status;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    UCS_PROFILE_SCOPE("ucp_ep_create");
    unsigned flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    ucs_status_t status;
    ucp_ep_t *ep;

    if (UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode, 0) >
        UCP_ERR_HANDLING_MODE_FAILOVER) {
        ucs_error("the only error handling modes are none, peer and failover");
        return UCS_ERR_UNSUPPORTED;
    }

    ucp_worker_lock(worker);
    if ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) ||
        (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        status = ucp_ep_create_with_manager(worker, params, &ep);
    } else if (params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        status = ucp_ep_create_to_address(worker, params, &ep);
    } else {
        ucs_error("ucp_ep_create needs a worker address, a connection request, or a socket "
                  "address with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
        status = UCS_ERR_INVALID_PARAM;
    }

    if (status == UCS_OK) {
        ucp_ep_adopt(ep, params);
        /* A transport watches only a peer that it has sent to, and a hello connects a server. */
        if (!ep->link.has_greeted &&
            ((ep->user.err_mode != UCP_ERR_HANDLING_MODE_NONE) || (ep->wireup.sockaddr != NULL))) {
            ucp_link_greet(ep);
        }
        *ep_p = ep;
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (worker == NULL) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    bool is_valid = !(params->field_mask &
                      (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR)) &&
                    (UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                               ep->user.err_mode) == ep->user.err_mode);
    if (is_valid) {
        ucp_ep_take_handler(ep, params);
    }
    ucp_worker_unlock(worker);
    return is_valid ? NULL : UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
}

static void ucp_ep_query_transports(const ucp_ep_t *ep, ucp_transports_t *transports)
{
    const ucp_iface_t *used[] = {
        ep->link.iface, (ep->xfer.copy_iface != ep->link.iface) ? ep->xfer.copy_iface : NULL};
    unsigned count = 0;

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
    ucp_worker_t *worker = ucp_ep_enter(ep);
    ucs_status_t status  = UCS_OK;

    if (worker == NULL) {
        return UCP_TOMBSTONE_STATUS;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME) {
        ucs_strncpy_safe(attr->name, ep->user.name, sizeof(attr->name));
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA) {
        attr->user_data = ep->user.user_data;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS) {
        ucp_ep_query_transports(ep, &attr->transports);
    }
    if (attr->field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) {
        status =
            (ep->wireup.sockaddr != NULL) ? ucp_sockaddr_query(ep, attr) : UCS_ERR_NOT_CONNECTED;
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    if (!(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) ||
        !(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME)) {
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_worker_t *worker = ucp_ep_enter(ep);
    if (worker == NULL) {
        return UCP_TOMBSTONE_STATUS;
    }

    const ucp_iface_t *iface = ep->link.iface;
    ucp_worker_unlock(worker);
    if (iface == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }
    attr->estimated_time = ucp_iface_estimate(iface, param->message_size);
    return UCS_OK;
}
