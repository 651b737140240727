/*
 * uct_cm_ep.c - the endpoint of a connection manager: joins the user's calls and callbacks to the
 * state machine of uct_cm_handshake.c.
 */
#include <uct/base/uct_cm_int.h>

#include <ucs/debug/assert.h>

#include <stdlib.h>
#include <string.h>

static uct_cm_ep_t *uct_cm_ep(uct_ep_h ep)
{
    return (uct_cm_ep_t *)ep;
}

static ucs_async_context_t *uct_cm_ep_async(uct_ep_h ep)
{
    return uct_cm_ep_cm(uct_cm_ep(ep))->async;
}

static ucs_status_t uct_cm_ep_set_private_data(uct_cm_ep_t *ep, const void *data, size_t length)
{
    const char *name = uct_cm_ep_cm(ep)->component->name;

    ucs_assert(ep->private_data == NULL);
    if (length > UCT_CM_MAX_PRIVATE) {
        ucs_error("%s: %zu bytes of private data exceed the limit of %d", name, length,
                  UCT_CM_MAX_PRIVATE);
        return UCS_ERR_BUFFER_TOO_SMALL;
    }

    if (length != 0) {
        ep->private_data = malloc(length);
        if (ep->private_data == NULL) {
            ucs_error("%s: out of memory for private data", name);
            return UCS_ERR_NO_MEMORY;
        }
        memcpy(ep->private_data, data, length);
    }
    ep->private_length = length;
    return UCS_OK;
}

static ucs_status_t uct_cm_ep_pack_private_data(uct_cm_ep_t *ep)
{
    uct_cm_ep_priv_data_pack_args_t args = {.field_mask =
                                                UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME};
    char data[UCT_CM_MAX_PRIVATE];

    if (ep->pack_cb == NULL) {
        return UCS_OK;
    }

    memcpy(args.dev_name, ep->dev_name, sizeof(args.dev_name));
    ssize_t length = ep->pack_cb(ep->user_data, &args, data);
    if (length > UCT_CM_MAX_PRIVATE) {
        ucs_error("cannot send %zd bytes of private data: the limit is %d", length,
                  UCT_CM_MAX_PRIVATE);
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    return (length < 0) ? (ucs_status_t)length : uct_cm_ep_set_private_data(ep, data, length);
}

/* Whether the user wants to hear of the route, and will then call uct_ep_connect(). */
static bool uct_cm_ep_user_connects(const uct_cm_ep_t *ep)
{
    return (ep->resolve_cb != NULL) && !ep->has_private_data;
}

static ucs_status_t uct_cm_ep_call_resolve(uct_cm_ep_t *ep, ucs_status_t status)
{
    uct_cm_ep_resolve_args_t args = {
        .field_mask = UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME | UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS,
        .status     = status,
    };

    memcpy(args.dev_name, ep->dev_name, sizeof(args.dev_name));
    return ep->resolve_cb(ep->user_data, &args);
}

static void uct_cm_ep_call_connect(uct_cm_ep_t *ep, ucs_status_t status,
                                   const uct_cm_remote_data_t *remote)
{
    static const uct_cm_remote_data_t nothing;
    uct_cm_ep_client_connect_args_t args = {
        .field_mask = UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA |
                      UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS,
        .remote_data = remote ?: &nothing,
        .status      = status,
    };

    if (ep->connect_cb != NULL) {
        ep->connect_cb(&ep->super, ep->user_data, &args);
    }
}

static void uct_cm_ep_call_notify(uct_cm_ep_t *ep, ucs_status_t status)
{
    uct_cm_ep_server_conn_notify_args_t args = {
        .field_mask = UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS,
        .status     = status,
    };

    if (ep->notify_cb != NULL) {
        ep->notify_cb(&ep->super, ep->user_data, &args);
    }
}

static ucs_status_t uct_cm_ep_on_resolved(uct_cm_handshake_t *handshake)
{
    uct_cm_ep_t *ep = ucs_container_of(handshake, uct_cm_ep_t, handshake);

    if (uct_cm_ep_user_connects(ep)) {
        return uct_cm_ep_call_resolve(ep, UCS_OK);
    }

    ucs_status_t status = ep->has_private_data ? UCS_OK : uct_cm_ep_pack_private_data(ep);
    return (status == UCS_OK) ? uct_cm_handshake_connect(handshake) : status;
}

static void uct_cm_ep_on_report(uct_cm_handshake_t *handshake, uct_cm_report_t report,
                                ucs_status_t status, const uct_cm_remote_data_t *remote)
{
    uct_cm_ep_t *ep = ucs_container_of(handshake, uct_cm_ep_t, handshake);

    ucs_assert(ucs_async_is_blocked(uct_cm_ep_cm(ep)->async));
    switch (report) {
    case UCT_CM_REPORT_NO_ROUTE:
        if (uct_cm_ep_user_connects(ep)) {
            uct_cm_ep_call_resolve(ep, status);
        } else {
            uct_cm_ep_call_connect(ep, status, NULL);
        }
        break;
    case UCT_CM_REPORT_ANSWER:
        uct_cm_ep_call_connect(ep, status, remote);
        break;
    case UCT_CM_REPORT_NOTIFY:
        uct_cm_ep_call_notify(ep, status);
        break;
    case UCT_CM_REPORT_PEER_LEFT:
        if (ep->disconnect_cb != NULL) {
            ep->disconnect_cb(&ep->super, ep->user_data);
        }
        break;
    }
}

UCS_CLASS_INIT_FUNC(uct_cm_ep_t, const uct_ep_params_t *params, const uct_cm_request_t *request)
{
    static const uct_cm_user_ops_t user_ops = {.resolved = uct_cm_ep_on_resolved,
                                               .report   = uct_cm_ep_on_report};

    *self = (uct_cm_ep_t){
        .super.iface      = &params->cm->iface,
        .has_private_data = params->field_mask & UCT_EP_PARAM_FIELD_PRIV_DATA,
        .user_data        = UCT_PARAM(params, UCT_EP_PARAM_FIELD_USER_DATA, user_data, NULL),
        .pack_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB, sockaddr_pack_cb, NULL),
        .resolve_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_CM_RESOLVE_CB, cm_resolve_cb, NULL),
        .connect_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT,
                                sockaddr_cb_client, NULL),
        .notify_cb  = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER,
                                sockaddr_cb_server, NULL),
        .disconnect_cb =
            UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB, disconnect_cb, NULL),
    };
    uct_cm_handshake_init(&self->handshake, &params->cm->ops->wire, &user_ops, request == NULL);
    if (request != NULL) {
        memcpy(self->dev_name, request->dev_name, sizeof(self->dev_name));
    }

    if (self->has_private_data) {
        return uct_cm_ep_set_private_data(
            self, params->private_data,
            UCT_PARAM(params, UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH, private_data_length, 0));
    }
    return (request != NULL) ? uct_cm_ep_pack_private_data(self) : UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_cm_ep_t)
{
    free(self->private_data);
}

UCS_CLASS_DEFINE(uct_cm_ep_t, void);

ucs_status_t uct_cm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_cm_h cm               = params->cm;
    uct_cm_request_t *request = NULL;
    uct_cm_ep_t *ep;

    if (!(params->field_mask & UCT_EP_PARAM_FIELD_SOCKADDR)) {
        request = uct_cm_request_take(params->conn_request);
    } else if (uct_cm_check_sockaddr(cm, params->sockaddr->addr, params->sockaddr->addrlen) !=
               UCS_OK) {
        return UCS_ERR_INVALID_PARAM;
    }

    /* No callback runs before the user has the handle. */
    ucs_async_block(cm->async);
    ucs_status_t status = cm->ops->ep_new(params, request, &ep);
    if (status == UCS_OK) {
        *ep_p = &ep->super;
        if (request != NULL) {
            uct_cm_handshake_accept(&ep->handshake);
        }
    } else if (request != NULL) {
        cm->ops->reject(request);
    }
    ucs_async_unblock(cm->async);
    return status;
}

void uct_cm_ep_destroy(uct_ep_h ep)
{
    uct_cm_h cm = uct_cm_ep_cm(uct_cm_ep(ep));

    ucs_async_block(cm->async);
    cm->ops->ep_delete(uct_cm_ep(ep));
    ucs_async_unblock(cm->async);
}

ucs_status_t uct_cm_ep_connect(uct_ep_h tl_ep, const uct_ep_connect_params_t *params)
{
    ucs_async_context_t *async = uct_cm_ep_async(tl_ep);
    uct_cm_ep_t *ep            = uct_cm_ep(tl_ep);
    ucs_status_t status        = UCS_OK;

    ucs_async_block(async);
    if (ep->handshake.state == UCT_CM_RESOLVED) {
        status = uct_cm_ep_set_private_data(
            ep, UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA, private_data, NULL),
            UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH, private_data_length,
                      0));
    }
    if (status == UCS_OK) {
        status = uct_cm_handshake_connect(&ep->handshake);
    }
    ucs_async_unblock(async);
    return status;
}

ucs_status_t uct_cm_client_ep_conn_notify(uct_ep_h ep)
{
    return ep->iface->ops.cm_ep_conn_notify(ep);
}

ucs_status_t uct_cm_ep_notify(uct_ep_h ep)
{
    ucs_async_context_t *async = uct_cm_ep_async(ep);

    ucs_async_block(async);
    ucs_status_t status = uct_cm_handshake_notify(&uct_cm_ep(ep)->handshake);
    ucs_async_unblock(async);
    return status;
}

ucs_status_t uct_cm_ep_disconnect(uct_ep_h ep, unsigned flags)
{
    ucs_async_context_t *async = uct_cm_ep_async(ep);

    ucs_async_block(async);
    ucs_status_t status = uct_cm_handshake_disconnect(&uct_cm_ep(ep)->handshake);
    ucs_async_unblock(async);
    return status;
}

void uct_cm_ep_get_sockaddrs(uct_ep_h ep, struct sockaddr_storage *local,
                             struct sockaddr_storage *remote)
{
    uct_cm_h cm = uct_cm_ep_cm(uct_cm_ep(ep));

    ucs_async_block(cm->async);
    cm->ops->ep_get_sockaddrs(uct_cm_ep(ep), local, remote);
    ucs_async_unblock(cm->async);
}
