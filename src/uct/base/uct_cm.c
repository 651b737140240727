/*
 * uct_cm.c - connection managers, their listeners, and the requests that wait at a listener.
 */
#include <uct/base/uct_cm_int.h>

#include <ucs/debug/assert.h>

#include <netinet/in.h>
#include <string.h>

ucs_config_field_t uct_cm_config_table[] = {
    {"CM_REUSEADDR", "no", "Let a listener take a port that earlier connections still linger on.",
     offsetof(uct_cm_config_t, reuse_addr), UCS_CONFIG_TYPE_BOOL},
    {0},
};

UCS_CLASS_INIT_FUNC(uct_cm_t, const uct_cm_ops_t *ops, uct_component_h component,
                    uct_worker_h worker, const uct_cm_config_t *config)
{
    *self = (uct_cm_t){
        .iface.ops.ep_connect        = uct_cm_ep_connect,
        .iface.ops.cm_ep_conn_notify = uct_cm_ep_notify,
        .iface.ops.ep_disconnect     = uct_cm_ep_disconnect,
        .iface.ops.ep_destroy        = uct_cm_ep_destroy,

        .ops        = ops,
        .component  = component,
        .async      = uct_worker_async(worker),
        .reuse_addr = config->reuse_addr,
    };
    uct_iface_ops_fill(&self->iface.ops);
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_cm_t)
{
}

UCS_CLASS_DEFINE(uct_cm_t, void);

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
        attr->max_conn_priv = UCT_CM_MAX_PRIVATE;
    }
    return UCS_OK;
}

ucs_status_t uct_cm_check_sockaddr(uct_cm_h cm, const struct sockaddr *saddr, socklen_t length)
{
    if ((saddr == NULL) || (length < sizeof(struct sockaddr_in)) ||
        ((saddr->sa_family != AF_INET) &&
         ((saddr->sa_family != AF_INET6) || (length < sizeof(struct sockaddr_in6))))) {
        ucs_error("%s: the socket address is not a whole IPv4 or IPv6 one", cm->component->name);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

uct_cm_request_t *uct_cm_request_take(uct_conn_request_h conn_request)
{
    uct_cm_request_t *request = conn_request;

    ucs_async_block(request->cm->async);
    ucs_list_del(&request->link);
    ucs_async_unblock(request->cm->async);
    return request;
}

UCS_CLASS_INIT_FUNC(uct_cm_listener_t, uct_cm_h cm, const uct_listener_params_t *params)
{
    *self = (uct_cm_listener_t){
        .super.cm        = cm,
        .conn_request_cb = params->conn_request_cb,
        .user_data       = UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_USER_DATA, user_data, NULL),
        .backlog         = UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_BACKLOG, backlog, SOMAXCONN),
    };
    ucs_list_head_init(&self->requests);
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_cm_listener_t)
{
    uct_cm_request_t *request, *next;

    ucs_list_for_each_safe (request, next, &self->requests, link) {
        uct_listener_reject(&self->super, request);
    }
}

UCS_CLASS_DEFINE(uct_cm_listener_t, void);

ucs_status_t uct_listener_create(uct_cm_h cm, const struct sockaddr *saddr, socklen_t socklen,
                                 const uct_listener_params_t *params, uct_listener_h *listener_p)
{
    uct_cm_listener_t *listener;

    if ((saddr == NULL) || (UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB,
                                      conn_request_cb, NULL) == NULL)) {
        ucs_error("cannot create a listener without an address and a conn_request_cb");
        return UCS_ERR_INVALID_PARAM;
    }
    if (UCT_PARAM(params, UCT_LISTENER_PARAM_FIELD_BACKLOG, backlog, 1) <= 0) {
        ucs_error("cannot create a listener: the backlog %d is not positive", params->backlog);
        return UCS_ERR_INVALID_PARAM;
    }
    ucs_status_t status = uct_cm_check_sockaddr(cm, saddr, socklen);
    if (status != UCS_OK) {
        return status;
    }

    /* No callback runs before the user has the handle. */
    ucs_async_block(cm->async);
    status = cm->ops->listener_new(cm, saddr, params, &listener);
    if (status == UCS_OK) {
        *listener_p = &listener->super;
    }
    ucs_async_unblock(cm->async);
    return status;
}

void uct_listener_destroy(uct_listener_h listener)
{
    uct_cm_h cm = listener->cm;

    ucs_async_block(cm->async);
    cm->ops->listener_delete(ucs_derived_of(listener, uct_cm_listener_t));
    ucs_async_unblock(cm->async);
}

ucs_status_t uct_listener_reject(uct_listener_h listener, uct_conn_request_h conn_request)
{
    listener->cm->ops->reject(uct_cm_request_take(conn_request));
    return UCS_OK;
}

ucs_status_t uct_listener_query(uct_listener_h listener, uct_listener_attr_t *attr)
{
    if (attr->field_mask & UCT_LISTENER_ATTR_FIELD_SOCKADDR) {
        listener->cm->ops->listener_get_address(ucs_derived_of(listener, uct_cm_listener_t),
                                                &attr->sockaddr);
    }
    return UCS_OK;
}

void uct_cm_listener_present(uct_cm_listener_t *listener, uct_cm_request_t *request,
                             const uct_cm_remote_data_t *remote, const struct sockaddr *client)
{
    uct_cm_listener_conn_request_args_t args = {
        .field_mask = UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA |
                      UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR,
        .conn_request   = request,
        .remote_data    = remote,
        .client_address = {client, (client->sa_family == AF_INET6) ? sizeof(struct sockaddr_in6)
                                                                   : sizeof(struct sockaddr_in)},
    };

    ucs_assert(ucs_async_is_blocked(listener->super.cm->async));
    memcpy(args.dev_name, request->dev_name, sizeof(args.dev_name));
    request->cm = listener->super.cm;
    ucs_list_add_tail(&listener->requests, &request->link);
    listener->conn_request_cb(&listener->super, listener->user_data, &args);
}
