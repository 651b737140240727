/*
 * uct_cm.c - the calls on connection managers and listeners, and the callbacks that they make.
 */
#include <uct/base/uct_cm.h>

#include <string.h>

ucs_config_field_t uct_cm_config_table[] = {
    {"CM_REUSEADDR", "no", "Let a listener take a port that earlier connections still linger on.",
     offsetof(uct_cm_config_t, reuse_addr), UCS_CONFIG_TYPE_BOOL},
    {0},
};

void uct_cm_init(uct_cm_t *cm, const uct_cm_ops_t *ops, uct_component_h component,
                 uct_worker_h worker, const uct_cm_config_t *config, size_t max_conn_priv)
{
    *cm = (uct_cm_t){
        .iface.ops.ep_connect        = ops->ep_connect,
        .iface.ops.cm_ep_conn_notify = ops->ep_conn_notify,
        .iface.ops.ep_disconnect     = ops->ep_disconnect,
        .iface.ops.ep_destroy        = ops->ep_destroy,

        .ops           = ops,
        .component     = component,
        .worker        = worker,
        .async         = uct_worker_async(worker),
        .max_conn_priv = max_conn_priv,
        .reuse_addr    = config->reuse_addr,
    };
    uct_iface_ops_fill(&cm->iface.ops);
}

ucs_status_t uct_cm_open(uct_component_h component, uct_worker_h worker,
                         const uct_cm_config_t *config, uct_cm_h *cm_p)
{
    if (component->cm_open == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return component->cm_open(component, worker, config, cm_p);
}

void uct_cm_close(uct_cm_h cm)
{
    cm->ops->close(cm);
}

ucs_status_t uct_cm_query(uct_cm_h cm, uct_cm_attr_t *attr)
{
    if (attr->field_mask & UCT_CM_ATTR_FIELD_MAX_CONN_PRIV) {
        attr->max_conn_priv = cm->max_conn_priv;
    }
    return UCS_OK;
}

void uct_base_listener_init(uct_base_listener_t *listener, uct_cm_h cm,
                            const uct_listener_params_t *params)
{
    *listener = (uct_base_listener_t){
        .super.cm        = cm,
        .conn_request_cb = params->conn_request_cb,
        .user_data       = UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_USER_DATA, user_data, NULL),
        .backlog         = UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_BACKLOG, backlog, SOMAXCONN),
    };
}

ucs_status_t uct_listener_create(uct_cm_h cm, const struct sockaddr *saddr, socklen_t socklen,
                                 const uct_listener_params_t *params, uct_listener_h *listener_p)
{
    if ((saddr == NULL) || (UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB,
                                      conn_request_cb, NULL) == NULL)) {
        ucs_error("cannot create a listener without an address and a conn_request_cb");
        return UCS_ERR_INVALID_PARAM;
    }
    if (UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_BACKLOG, backlog, 1) <= 0) {
        ucs_error("cannot create a listener: the backlog %d is not positive", params->backlog);
        return UCS_ERR_INVALID_PARAM;
    }
    return cm->ops->listener_create(cm, saddr, socklen, params, listener_p);
}

void uct_listener_destroy(uct_listener_h listener)
{
    listener->cm->ops->listener_destroy(listener);
}

ucs_status_t uct_listener_reject(uct_listener_h listener, uct_conn_request_h conn_request)
{
    return listener->cm->ops->listener_reject(listener, conn_request);
}

ucs_status_t uct_listener_query(uct_listener_h listener, uct_listener_attr_t *attr)
{
    if (attr->field_mask & UCT_LISTENER_ATTR_FIELD_SOCKADDR) {
        return listener->cm->ops->listener_get_address(listener, &attr->sockaddr);
    }
    return UCS_OK;
}

void uct_listener_invoke_conn_request(uct_base_listener_t *listener, const char *dev_name,
                                      uct_conn_request_h conn_request,
                                      const uct_cm_remote_data_t *remote_data,
                                      const struct sockaddr *client, socklen_t client_length)
{
    uct_cm_listener_conn_request_args_t args = {
        .field_mask = UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR,
        .conn_request   = conn_request,
        .remote_data    = remote_data,
        .client_address = {client, client_length},
    };

    snprintf(args.dev_name, sizeof(args.dev_name), "%s", dev_name);
    listener->conn_request_cb(&listener->super, listener->user_data, &args);
}

void uct_cm_ep_init(uct_cm_ep_t *ep, const uct_ep_params_t *params)
{
    *ep = (uct_cm_ep_t){
        .super.iface = &params->cm->iface,
        .user_data   = UCT_PARAM(params, UCT_EP_PARAM_FIELD_USER_DATA, user_data, NULL),
        .pack_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB, sockaddr_pack_cb, NULL),
        .resolve_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_CM_RESOLVE_CB, cm_resolve_cb, NULL),
        .connect_cb = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT,
                                sockaddr_cb_client, NULL),
        .notify_cb  = UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER,
                                sockaddr_cb_server, NULL),
        .disconnect_cb =
            UCT_PARAM(params, UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB, disconnect_cb, NULL),
    };
}

void uct_cm_ep_get_sockaddrs(uct_ep_h ep, struct sockaddr_storage *local,
                             struct sockaddr_storage *remote)
{
    uct_cm_h cm = uct_cm_ep_cm((uct_cm_ep_t *)ep);

    UCS_ASYNC_BLOCK(cm->async);
    cm->ops->ep_get_sockaddrs(ep, local, remote);
    UCS_ASYNC_UNBLOCK(cm->async);
}

ucs_status_t uct_cm_client_ep_conn_notify(uct_ep_h ep)
{
    return ep->iface->ops.cm_ep_conn_notify(ep);
}

ssize_t uct_cm_ep_invoke_pack(uct_cm_ep_t *ep, const char *dev_name, void *buffer)
{
    uct_cm_ep_priv_data_pack_args_t args = {
        .field_mask = UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME,
    };

    if (ep->pack_cb == NULL) {
        return 0;
    }

    snprintf(args.dev_name, sizeof(args.dev_name), "%s", dev_name);
    ssize_t length = ep->pack_cb(ep->user_data, &args, buffer);
    if (length > (ssize_t)uct_cm_ep_cm(ep)->max_conn_priv) {
        ucs_error("cannot send %zd bytes of private data: the limit is %zu", length,
                  uct_cm_ep_cm(ep)->max_conn_priv);
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    return length;
}

ucs_status_t uct_cm_ep_invoke_resolve(uct_cm_ep_t *ep, const char *dev_name, ucs_status_t status)
{
    uct_cm_ep_resolve_args_t args = {
        .field_mask = UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME | UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS,
        .status     = status,
    };

    if (ep->resolve_cb == NULL) {
        return status;
    }

    snprintf(args.dev_name, sizeof(args.dev_name), "%s", dev_name);
    return ep->resolve_cb(ep->user_data, &args);
}

void uct_cm_ep_invoke_connect(uct_cm_ep_t *ep, const uct_cm_remote_data_t *remote_data,
                              ucs_status_t status)
{
    static const uct_cm_remote_data_t nothing;
    uct_cm_ep_client_connect_args_t args = {
        .field_mask = UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA |
                      UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS,
        .remote_data = remote_data ?: &nothing,
        .status      = status,
    };

    if (ep->connect_cb != NULL) {
        ep->connect_cb(&ep->super, ep->user_data, &args);
    }
}

void uct_cm_ep_invoke_notify(uct_cm_ep_t *ep, ucs_status_t status)
{
    uct_cm_ep_server_conn_notify_args_t args = {
        .field_mask = UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS,
        .status     = status,
    };

    if (ep->notify_cb != NULL) {
        ep->notify_cb(&ep->super, ep->user_data, &args);
    }
}

void uct_cm_ep_invoke_disconnect(uct_cm_ep_t *ep)
{
    if (ep->disconnect_cb != NULL) {
        ep->disconnect_cb(&ep->super, ep->user_data);
    }
}
