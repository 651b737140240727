/*
 * rdmacm_cm.c - the connection manager over librdmacm: request, accept, notify and leave are notes
 * in a pipe, and a server rejects by hanging up.
 *
 * A callback may destroy its endpoint, so it is always the last thing done.
 */
#include "rdmacm_pipe.h"

#include <ucs/sys/sock.h>
#include <uct/ib/base/ib_library.h>
#include <uct/ib/base/ib_md.h>

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    uct_base_listener_t super;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    ucs_list_link_t pipes; /* Until the user accepts or rejects them. */
} uct_rdmacm_listener_t;

typedef struct {
    uct_cm_ep_t super;
    uct_rdmacm_pipe_t *pipe;
    enum {
        UCT_RDMACM_EP_RESOLVING,
        UCT_RDMACM_EP_RESOLVED, /* Waits for uct_ep_connect(). */
        UCT_RDMACM_EP_CONNECTING,
        UCT_RDMACM_EP_REQUESTED,
        UCT_RDMACM_EP_ACCEPTED, /* A server starts here. */
        UCT_RDMACM_EP_CONNECTED,
        UCT_RDMACM_EP_FAILED
    } state;
    bool has_request; /* It came with uct_ep_create(). */
    bool we_left, peer_left;
} uct_rdmacm_ep_t;

/* The kernel would bind a loopback address to any device, and then find no path. */
static ucs_status_t uct_rdmacm_check_address(const struct sockaddr *saddr, socklen_t length)
{
    size_t size;

    if ((saddr == NULL) || (length < sizeof(struct sockaddr_in)) ||
        (ucs_sockaddr_sizeof(saddr, &size) != UCS_OK) || (length < size)) {
        ucs_error("rdmacm: the socket address is not a whole IPv4 or IPv6 one");
        return UCS_ERR_INVALID_PARAM;
    }

    bool is_loopback =
        (saddr->sa_family == AF_INET)
            ? (ntohl(((const struct sockaddr_in *)saddr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET)
            : IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)saddr)->sin6_addr);
    return is_loopback ? UCS_ERR_NO_DEVICE : UCS_OK;
}

static uct_cm_remote_data_t uct_rdmacm_remote_data(const uct_rdmacm_pipe_t *pipe)
{
    return (uct_cm_remote_data_t){.field_mask = UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA |
                                                UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH,
                                  .conn_priv_data        = pipe->body.in,
                                  .conn_priv_data_length = pipe->in_length};
}

static void uct_rdmacm_listener_on_news(uct_rdmacm_pipe_t *pipe, uct_rdmacm_news_t news)
{
    uct_cm_remote_data_t remote = uct_rdmacm_remote_data(pipe);
    struct sockaddr *client     = rdma_get_peer_addr(pipe->id);
    char dev_name[UCT_DEVICE_NAME_MAX];
    size_t client_length;

    if ((news == UCT_RDMACM_REQUEST) && (ucs_sockaddr_sizeof(client, &client_length) == UCS_OK)) {
        uct_rdmacm_pipe_unwatch(pipe);
        uct_rdmacm_pipe_name_device(pipe, dev_name);
        uct_listener_invoke_conn_request(pipe->owner, dev_name, pipe, &remote, client,
                                         client_length);
    } else if (news != UCT_RDMACM_ESTABLISHED) {
        uct_rdmacm_pipe_destroy(pipe);
    }
}

static void uct_rdmacm_listener_handle_event(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_rdmacm_listener_t *listener = arg;
    struct rdma_cm_event *event;

    if (rdma_get_cm_event(listener->events, &event) != 0) {
        return;
    }
    if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        rdma_ack_cm_event(event);
        return;
    }

    uct_rdmacm_pipe_t *pipe = uct_rdmacm_pipe_accept(event);
    if (pipe != NULL) {
        ucs_list_add_tail(&listener->pipes, &pipe->list);
        if (uct_rdmacm_pipe_watch(pipe, listener->super.super.cm->async,
                                  uct_rdmacm_listener_on_news, listener) != UCS_OK) {
            uct_rdmacm_pipe_destroy(pipe);
        }
    }
}

static void uct_rdmacm_listener_destroy(uct_listener_h uct_listener)
{
    uct_rdmacm_listener_t *listener = (uct_rdmacm_listener_t *)uct_listener;
    uct_rdmacm_pipe_t *pipe, *tmp;

    ucs_async_block(uct_listener->cm->async);
    ucs_async_remove_handler(listener->events->fd, 1);
    ucs_list_for_each_safe (pipe, tmp, &listener->pipes, list) {
        uct_rdmacm_pipe_destroy(pipe);
    }
    ucs_async_unblock(uct_listener->cm->async);

    if (listener->id != NULL) {
        rdma_destroy_id(listener->id);
    }
    rdma_destroy_event_channel(listener->events);
    free(listener);
}

static ucs_status_t uct_rdmacm_listen(uct_rdmacm_listener_t *listener, const struct sockaddr *saddr)
{
    uct_cm_h cm = listener->super.super.cm;
    int reuse   = 1;

    if ((rdma_create_id(listener->events, &listener->id, NULL, RDMA_PS_TCP) != 0) ||
        (cm->reuse_addr && (rdma_set_option(listener->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
                                            &reuse, sizeof(reuse)) != 0)) ||
        (rdma_bind_addr(listener->id, (struct sockaddr *)saddr) != 0) ||
        (rdma_listen(listener->id, listener->super.backlog) != 0)) {
        return uct_rdmacm_failure("listen");
    }
    return ucs_async_set_event_handler(cm->async->mode, listener->events->fd, UCS_EVENT_SET_EVREAD,
                                       uct_rdmacm_listener_handle_event, listener, cm->async);
}

static ucs_status_t uct_rdmacm_listener_create(uct_cm_h cm, const struct sockaddr *saddr,
                                               socklen_t socklen,
                                               const uct_listener_params_t *params,
                                               uct_listener_h *listener_p)
{
    ucs_status_t status = uct_rdmacm_check_address(saddr, socklen);
    if (status != UCS_OK) {
        return status;
    }

    uct_rdmacm_listener_t *listener = calloc(1, sizeof(*listener));
    if ((listener == NULL) || ((listener->events = uct_rdmacm_create_channel()) == NULL)) {
        free(listener);
        return uct_rdmacm_failure("create an event channel");
    }

    uct_base_listener_init(&listener->super, cm, params);
    ucs_list_head_init(&listener->pipes);
    status = uct_rdmacm_listen(listener, saddr);
    if (status != UCS_OK) {
        uct_rdmacm_listener_destroy(&listener->super.super);
        return status;
    }
    *listener_p = &listener->super.super;
    return UCS_OK;
}

/* The listener may belong to another worker than the caller's. */
static uct_rdmacm_pipe_t *uct_rdmacm_take_request(uct_conn_request_h request)
{
    uct_rdmacm_pipe_t *pipe    = request;
    ucs_async_context_t *async = ((uct_listener_h)pipe->owner)->cm->async;

    ucs_async_block(async);
    ucs_list_del_init(&pipe->list);
    ucs_async_unblock(async);
    return pipe;
}

static ucs_status_t uct_rdmacm_listener_reject(uct_listener_h listener, uct_conn_request_h request)
{
    uct_rdmacm_pipe_destroy(uct_rdmacm_take_request(request));
    return UCS_OK;
}

static ucs_status_t uct_rdmacm_listener_get_address(uct_listener_h listener,
                                                    struct sockaddr_storage *saddr)
{
    *saddr = ((uct_rdmacm_listener_t *)listener)->id->route.addr.src_storage;
    return UCS_OK;
}

static ucs_status_t uct_rdmacm_ep_set_body(uct_rdmacm_ep_t *ep, const void *data, size_t length)
{
    if (length > UCT_RDMACM_MAX_BODY) {
        ucs_error("rdmacm: %zu bytes of private data exceed the limit of %d", length,
                  UCT_RDMACM_MAX_BODY);
        return UCS_ERR_BUFFER_TOO_SMALL;
    }
    if (length != 0) {
        memcpy(ep->pipe->body.out, data, length);
    }
    ep->pipe->out_length = length;
    return UCS_OK;
}

static ucs_status_t uct_rdmacm_ep_pack_body(uct_rdmacm_ep_t *ep)
{
    char dev_name[UCT_DEVICE_NAME_MAX];

    uct_rdmacm_pipe_name_device(ep->pipe, dev_name);
    ssize_t length = uct_cm_ep_invoke_pack(&ep->super, dev_name, ep->pipe->body.out);
    if (length < 0) {
        return (ucs_status_t)length;
    }
    ep->pipe->out_length = length;
    return UCS_OK;
}

static ucs_status_t uct_rdmacm_ep_dial(uct_rdmacm_ep_t *ep)
{
    ep->state = UCT_RDMACM_EP_CONNECTING;
    return uct_rdmacm_pipe_connect(ep->pipe);
}

static void uct_rdmacm_ep_end(uct_rdmacm_ep_t *ep, ucs_status_t status)
{
    int state = ep->state;

    uct_rdmacm_pipe_unwatch(ep->pipe);
    if (state == UCT_RDMACM_EP_CONNECTED) {
        ep->peer_left = true;
        uct_cm_ep_invoke_disconnect(&ep->super);
        return;
    }

    ep->state = UCT_RDMACM_EP_FAILED;
    if (state == UCT_RDMACM_EP_ACCEPTED) {
        uct_cm_ep_invoke_notify(&ep->super, UCS_ERR_CONNECTION_RESET);
    } else if ((state == UCT_RDMACM_EP_RESOLVING) && (ep->super.resolve_cb != NULL)) {
        uct_cm_ep_invoke_resolve(&ep->super, "", status);
    } else {
        uct_cm_ep_invoke_connect(&ep->super, NULL,
                                 (state == UCT_RDMACM_EP_REQUESTED) ? UCS_ERR_REJECTED : status);
    }
}

static void uct_rdmacm_ep_resolved(uct_rdmacm_ep_t *ep)
{
    char dev_name[UCT_DEVICE_NAME_MAX];
    ucs_status_t status;

    ep->state = UCT_RDMACM_EP_RESOLVED;
    if (ep->has_request) {
        status = uct_rdmacm_ep_dial(ep);
    } else if (ep->super.resolve_cb == NULL) {
        status = uct_rdmacm_ep_pack_body(ep) ?: uct_rdmacm_ep_dial(ep);
    } else {
        uct_rdmacm_pipe_name_device(ep->pipe, dev_name);
        status = uct_cm_ep_invoke_resolve(&ep->super, dev_name, UCS_OK);
    }

    if (status != UCS_OK) {
        uct_rdmacm_ep_end(ep, status);
    }
}

static void uct_rdmacm_ep_on_news(uct_rdmacm_pipe_t *pipe, uct_rdmacm_news_t news)
{
    uct_rdmacm_ep_t *ep = pipe->owner;

    if (news == UCT_RDMACM_RESOLVED) {
        uct_rdmacm_ep_resolved(ep);
    } else if (news == UCT_RDMACM_ESTABLISHED) {
        if (ep->state == UCT_RDMACM_EP_CONNECTING) {
            ep->state = UCT_RDMACM_EP_REQUESTED;
            uct_rdmacm_pipe_send(pipe, UCT_RDMACM_REQUEST);
        }
    } else if ((news == UCT_RDMACM_ACCEPT) && (ep->state == UCT_RDMACM_EP_REQUESTED)) {
        uct_cm_remote_data_t remote = uct_rdmacm_remote_data(pipe);

        ep->state = UCT_RDMACM_EP_CONNECTED;
        uct_cm_ep_invoke_connect(&ep->super, &remote, UCS_OK);
    } else if ((news == UCT_RDMACM_NOTIFY) && (ep->state == UCT_RDMACM_EP_ACCEPTED)) {
        ep->state = UCT_RDMACM_EP_CONNECTED;
        uct_cm_ep_invoke_notify(&ep->super, UCS_OK);
    } else {
        uct_rdmacm_ep_end(ep, (news == UCT_RDMACM_LOST) ? pipe->status : UCS_ERR_UNREACHABLE);
    }
}

static void uct_rdmacm_ep_destroy(uct_ep_h uct_ep)
{
    uct_rdmacm_ep_t *ep        = (uct_rdmacm_ep_t *)uct_ep;
    ucs_async_context_t *async = uct_cm_ep_cm(&ep->super)->async;

    ucs_async_block(async);
    uct_rdmacm_pipe_destroy(ep->pipe);
    ucs_async_unblock(async);
    free(ep);
}

static ucs_status_t uct_rdmacm_ep_open_pipe(const uct_ep_params_t *params,
                                            uct_rdmacm_pipe_t **pipe_p)
{
    const ucs_sock_addr_t *local =
        UCT_PARAM(params, UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR, local_sockaddr, NULL);

    if (!(params->field_mask & UCT_EP_PARAM_FIELD_SOCKADDR)) {
        *pipe_p = uct_rdmacm_take_request(params->conn_request);
        return UCS_OK;
    }
    return uct_rdmacm_check_address(params->sockaddr->addr, params->sockaddr->addrlen)
               ?: uct_rdmacm_pipe_resolve((local != NULL) ? local->addr : NULL,
                                          params->sockaddr->addr, pipe_p);
}

static ucs_status_t uct_rdmacm_ep_start(uct_rdmacm_ep_t *ep, const uct_ep_params_t *params)
{
    bool is_server      = !(params->field_mask & UCT_EP_PARAM_FIELD_SOCKADDR);
    ucs_status_t status = UCS_OK;

    ep->has_request = params->field_mask & UCT_EP_PARAM_FIELD_PRIV_DATA;
    if (ep->has_request) {
        status = uct_rdmacm_ep_set_body(
            ep, params->private_data,
            UCT_PARAM(params, UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH, private_data_length, 0));
    } else if (is_server) {
        status = uct_rdmacm_ep_pack_body(ep);
    }

    status =
        status ?: uct_rdmacm_pipe_watch(ep->pipe, params->cm->async, uct_rdmacm_ep_on_news, ep);
    if ((status == UCS_OK) && is_server) {
        ep->state = UCT_RDMACM_EP_ACCEPTED;
        uct_rdmacm_pipe_send(ep->pipe, UCT_RDMACM_ACCEPT);
    }
    return status;
}

static ucs_status_t uct_rdmacm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_rdmacm_pipe_t *pipe;

    ucs_status_t status = uct_rdmacm_ep_open_pipe(params, &pipe);
    if (status != UCS_OK) {
        return status;
    }

    uct_rdmacm_ep_t *ep = calloc(1, sizeof(*ep));
    if (ep == NULL) {
        uct_rdmacm_pipe_destroy(pipe);
        return UCS_ERR_NO_MEMORY;
    }

    uct_cm_ep_init(&ep->super, params);
    ep->pipe = pipe;

    /* No callback runs before the user has the handle. */
    ucs_async_block(params->cm->async);
    status = uct_rdmacm_ep_start(ep, params);
    if (status == UCS_OK) {
        *ep_p = &ep->super.super;
    } else {
        uct_rdmacm_ep_destroy(&ep->super.super);
    }
    ucs_async_unblock(params->cm->async);
    return status;
}

static ucs_status_t uct_rdmacm_ep_connect(uct_ep_h uct_ep, const uct_ep_connect_params_t *params)
{
    uct_rdmacm_ep_t *ep        = (uct_rdmacm_ep_t *)uct_ep;
    ucs_async_context_t *async = uct_cm_ep_cm(&ep->super)->async;
    ucs_status_t status;

    ucs_async_block(async);
    if (ep->state == UCT_RDMACM_EP_RESOLVED) {
        status =
            uct_rdmacm_ep_set_body(
                ep, UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA, private_data, NULL),
                UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH,
                          private_data_length, 0))
                ?: uct_rdmacm_ep_dial(ep);
    } else {
        status = (ep->state == UCT_RDMACM_EP_FAILED) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_BUSY;
    }
    ucs_async_unblock(async);
    return status;
}

static ucs_status_t uct_rdmacm_ep_conn_notify(uct_ep_h uct_ep)
{
    uct_rdmacm_ep_t *ep        = (uct_rdmacm_ep_t *)uct_ep;
    ucs_async_context_t *async = uct_cm_ep_cm(&ep->super)->async;
    ucs_status_t status        = UCS_ERR_NOT_CONNECTED;

    ucs_async_block(async);
    if (ep->state == UCT_RDMACM_EP_CONNECTED) {
        uct_rdmacm_pipe_send(ep->pipe, UCT_RDMACM_NOTIFY);
        status = UCS_OK;
    }
    ucs_async_unblock(async);
    return status;
}

static ucs_status_t uct_rdmacm_ep_disconnect(uct_ep_h uct_ep, unsigned flags)
{
    uct_rdmacm_ep_t *ep        = (uct_rdmacm_ep_t *)uct_ep;
    ucs_async_context_t *async = uct_cm_ep_cm(&ep->super)->async;
    ucs_status_t status        = UCS_OK;

    ucs_async_block(async);
    if (ep->state != UCT_RDMACM_EP_CONNECTED) {
        status = (ep->state == UCT_RDMACM_EP_FAILED) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_BUSY;
    } else if (ep->we_left) {
        status = ep->peer_left ? UCS_ERR_NOT_CONNECTED : UCS_INPROGRESS;
    } else {
        ep->we_left = true;
        uct_rdmacm_pipe_send(ep->pipe, UCT_RDMACM_LEAVE);
    }
    ucs_async_unblock(async);
    return status;
}

static void uct_rdmacm_ep_get_sockaddrs(uct_ep_h ep, struct sockaddr_storage *local,
                                        struct sockaddr_storage *remote)
{
    const struct rdma_addr *addr = &((uct_rdmacm_ep_t *)ep)->pipe->id->route.addr;

    if (addr->src_storage.ss_family != AF_UNSPEC) {
        *local = addr->src_storage;
    }
    if (addr->dst_storage.ss_family != AF_UNSPEC) {
        *remote = addr->dst_storage;
    }
}

static void uct_rdmacm_cm_close(uct_cm_h cm)
{
    free(cm);
}

static ucs_status_t uct_rdmacm_cm_open(uct_component_h component, uct_worker_h worker,
                                       const uct_cm_config_t *config, uct_cm_h *cm_p)
{
    static const uct_cm_ops_t ops = {.close                = uct_rdmacm_cm_close,
                                     .listener_create      = uct_rdmacm_listener_create,
                                     .listener_reject      = uct_rdmacm_listener_reject,
                                     .listener_get_address = uct_rdmacm_listener_get_address,
                                     .listener_destroy     = uct_rdmacm_listener_destroy,
                                     .ep_create            = uct_rdmacm_ep_create,
                                     .ep_connect           = uct_rdmacm_ep_connect,
                                     .ep_conn_notify       = uct_rdmacm_ep_conn_notify,
                                     .ep_disconnect        = uct_rdmacm_ep_disconnect,
                                     .ep_destroy           = uct_rdmacm_ep_destroy,
                                     .ep_get_sockaddrs     = uct_rdmacm_ep_get_sockaddrs};

    if (!uct_ib_load_rdmacm()) {
        return UCS_ERR_NO_DEVICE;
    }

    *cm_p = malloc(sizeof(**cm_p));
    if (*cm_p == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    uct_cm_init(*cm_p, &ops, component, worker, config, UCT_RDMACM_MAX_BODY);
    return UCS_OK;
}

uct_component_t uct_rdmacm_component = {
    .name      = "rdmacm",
    .flags     = UCT_COMPONENT_FLAG_CM,
    .cm_open   = uct_rdmacm_cm_open,
    .cm_config = UCT_CONFIG_ENTRY("rdmacm connection manager", "RDMA_CM_", uct_cm_config_table,
                                  uct_cm_config_t)};
