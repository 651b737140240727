/*
 * tcp_cm.c - three notes connect (request, accept or reject, notify), and a shutdown disconnects.
 *
 * A client opens its connection only when it has the request to send, since a listener does not
 * wait long for one. A callback may destroy its endpoint, so it is always the last thing done.
 */
#include <uct/tcp/tcp_cm.h>

#include <uct/tcp/tcp_address.h>
#include <uct/tcp/tcp_door.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const uct_tcp_keepalive_t uct_tcp_cm_keepalive = {.idle = 10, .interval = 2, .count = 5};

typedef struct uct_tcp_cm {
    uct_cm_t super;
    uct_tcp_reactor_t reactor;
} uct_tcp_cm_t;

typedef struct uct_tcp_listener {
    uct_base_listener_t super;
    uct_tcp_door_t door;
    ucs_list_link_t requests; /* Those that the user has yet to accept or reject. */
} uct_tcp_listener_t;

typedef struct uct_tcp_request {
    ucs_list_link_t link;
    uct_cm_h cm;
    int fd;
    char dev_name[UCT_DEVICE_NAME_MAX];
} uct_tcp_request_t;

typedef struct uct_tcp_cm_ep {
    uct_cm_ep_t super;
    uct_tcp_watch_t watch;
    enum {
        UCT_TCP_CM_RESOLVING,
        UCT_TCP_CM_RESOLVED, /* Waits for uct_ep_connect(). */
        UCT_TCP_CM_CONNECTING,
        UCT_TCP_CM_REQUESTED,
        UCT_TCP_CM_ACCEPTED, /* A server starts here. */
        UCT_TCP_CM_CONNECTED,
        UCT_TCP_CM_FAILED
    } state;
    int error; /* An errno value that the next event is to report. */
    bool we_left, peer_left;
    uct_tcp_sockaddr_t server;
    uct_tcp_note_t note; /* The one being received, or the request that is to be sent. */
} uct_tcp_cm_ep_t;

typedef struct uct_tcp_remote {
    uct_cm_remote_data_t data;
    char dev_addr[UCT_TCP_MAX_DEVICE_ADDR];
} uct_tcp_remote_t;

static uct_tcp_reactor_t *uct_tcp_cm_reactor(uct_cm_h cm)
{
    return &((uct_tcp_cm_t *)cm)->reactor;
}

static ucs_status_t uct_tcp_cm_read_sockaddr(const struct sockaddr *saddr, socklen_t length,
                                             uct_tcp_sockaddr_t *result)
{
    *result = (uct_tcp_sockaddr_t){.in6 = {0}};
    if (saddr != NULL) {
        memcpy(result, saddr, ucs_min((size_t)length, sizeof(*result)));
    }

    if (((result->any.sa_family != AF_INET) && (result->any.sa_family != AF_INET6)) ||
        (length < uct_tcp_sockaddr_length(result))) {
        ucs_error("tcp: the socket address is not a whole IPv4 or IPv6 one");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

static void uct_tcp_cm_name_device(int fd, char dev_name[UCT_DEVICE_NAME_MAX])
{
    uct_tcp_sockaddr_t local = uct_tcp_socket_local(fd);
    struct in6_addr ip       = uct_tcp_sockaddr_ip(&local.any);

    uct_tcp_device_name(&ip, dev_name);
}

static void uct_tcp_remote_init(uct_tcp_remote_t *remote, int fd, const void *data, size_t length)
{
    uct_tcp_sockaddr_t saddr = uct_tcp_socket_remote(fd);
    uct_tcp_link_t link      = {.ip = uct_tcp_sockaddr_ip(&saddr.any)};
    uct_tcp_host_t host      = {.stack_id = uct_tcp_socket_is_local(fd) ? uct_tcp_stack_id() : 0,
                                .num_used = 1,
                                .links    = &link};

    remote->data = (uct_cm_remote_data_t){
        .field_mask = UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR | UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH |
                      UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA |
                      UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH,
        .dev_addr              = (const uct_device_addr_t *)remote->dev_addr,
        .dev_addr_length       = uct_tcp_address_pack(&host, remote->dev_addr),
        .conn_priv_data        = data,
        .conn_priv_data_length = length};
}

/* Returns the socket. */
static int uct_tcp_request_destroy(uct_tcp_request_t *request)
{
    int fd = request->fd;

    ucs_list_del(&request->link);
    free(request);
    return fd;
}

static void uct_tcp_cm_send_reject(int fd)
{
    uct_tcp_note_send(fd, UCT_TCP_MAGIC_REJECT, NULL, 0);
    uct_tcp_socket_close(fd);
}

static void uct_tcp_listener_on_request(uct_tcp_door_t *door, int fd, const void *body,
                                        size_t length)
{
    uct_tcp_listener_t *listener = ucs_container_of(door, uct_tcp_listener_t, door);
    uct_tcp_sockaddr_t client    = uct_tcp_socket_remote(fd);
    uct_tcp_request_t *request   = malloc(sizeof(*request));
    uct_tcp_remote_t remote;

    if (request == NULL) {
        uct_tcp_fail("allocate a connection request");
        uct_tcp_socket_close(fd);
        return;
    }

    request->cm = listener->super.super.cm;
    request->fd = fd;
    ucs_list_add_tail(&listener->requests, &request->link);
    uct_tcp_cm_name_device(fd, request->dev_name);
    uct_tcp_remote_init(&remote, fd, body, length);
    uct_listener_invoke_conn_request(&listener->super, request->dev_name, request, &remote.data,
                                     &client.any, uct_tcp_sockaddr_length(&client));
}

static ucs_status_t uct_tcp_listener_create(uct_cm_h cm, const struct sockaddr *saddr,
                                            socklen_t socklen, const uct_listener_params_t *params,
                                            uct_listener_h *listener_p)
{
    uct_tcp_sockaddr_t address;
    int fd;

    ucs_status_t status = uct_tcp_cm_read_sockaddr(saddr, socklen, &address);
    if (status != UCS_OK) {
        return status;
    }

    uct_tcp_listener_t *listener = malloc(sizeof(*listener));
    if (listener == NULL) {
        return uct_tcp_fail("allocate a listener");
    }

    uct_base_listener_init(&listener->super, cm, params);
    ucs_list_head_init(&listener->requests);
    status = uct_tcp_socket_listen(&address, listener->super.backlog, cm->reuse_addr, &fd);
    if (status == UCS_ERR_BUSY) {
        ucs_diag("tcp: %s is in use", uct_tcp_sockaddr_name(&address).text);
    } else if (status == UCS_OK) {
        UCS_ASYNC_BLOCK(cm->async);
        status =
            uct_tcp_door_open(&listener->door, uct_tcp_cm_reactor(cm), fd, UCT_TCP_MAGIC_REQUEST,
                              UCT_TCP_MAX_PRIVATE, uct_tcp_listener_on_request);
        UCS_ASYNC_UNBLOCK(cm->async);
    }

    if (status != UCS_OK) {
        free(listener);
        return status;
    }
    *listener_p = &listener->super.super;
    return UCS_OK;
}

static ucs_status_t uct_tcp_listener_reject(uct_listener_h listener, uct_conn_request_h request)
{
    UCS_ASYNC_BLOCK(listener->cm->async);
    uct_tcp_cm_send_reject(uct_tcp_request_destroy(request));
    UCS_ASYNC_UNBLOCK(listener->cm->async);
    return UCS_OK;
}

static ucs_status_t uct_tcp_listener_get_address(uct_listener_h listener,
                                                 struct sockaddr_storage *saddr)
{
    uct_tcp_sockaddr_t local =
        uct_tcp_socket_local(((uct_tcp_listener_t *)listener)->door.watch.fd);

    memcpy(saddr, &local, sizeof(local));
    return UCS_OK;
}

static void uct_tcp_listener_destroy(uct_listener_h tl_listener)
{
    uct_tcp_listener_t *listener = (uct_tcp_listener_t *)tl_listener;
    uct_tcp_request_t *request, *next;

    UCS_ASYNC_BLOCK(tl_listener->cm->async);
    uct_tcp_door_close(&listener->door);
    ucs_list_for_each_safe (request, next, &listener->requests, link) {
        uct_tcp_listener_reject(tl_listener, request);
    }
    UCS_ASYNC_UNBLOCK(tl_listener->cm->async);
    free(listener);
}

static ucs_status_t uct_tcp_cm_connect_status(int error)
{
    switch (error) {
    case ECONNREFUSED:
        return UCS_ERR_NOT_CONNECTED;
    case ECONNRESET:
    case EPIPE:
        return UCS_ERR_CONNECTION_RESET;
    case ENOMEM:
    case ENOBUFS:
        return uct_tcp_loss_status(error);
    default:
        return UCS_ERR_UNREACHABLE;
    }
}

static void uct_tcp_cm_ep_stop(uct_tcp_cm_ep_t *ep)
{
    ep->state = UCT_TCP_CM_FAILED;
    uct_tcp_watch_close(&ep->watch);
    uct_tcp_note_reset(&ep->note);
}

static void uct_tcp_cm_client_fail(uct_tcp_cm_ep_t *ep, ucs_status_t status)
{
    ucs_diag("tcp: cannot connect to %s: %s", uct_tcp_sockaddr_name(&ep->server).text,
             ucs_status_string(status));
    uct_tcp_cm_ep_stop(ep);
    uct_cm_ep_invoke_connect(&ep->super, NULL, status);
}

static ucs_status_t uct_tcp_cm_check_private(size_t length)
{
    if (length > UCT_TCP_MAX_PRIVATE) {
        ucs_error("tcp: %zu bytes of private data exceed the limit of %d", length,
                  UCT_TCP_MAX_PRIVATE);
        return UCS_ERR_BUFFER_TOO_SMALL;
    }
    return UCS_OK;
}

static ucs_status_t uct_tcp_cm_client_connect(uct_tcp_cm_ep_t *ep, const void *data, size_t length)
{
    ucs_status_t status = uct_tcp_cm_check_private(length);
    if (status != UCS_OK) {
        return status;
    }

    if (length != 0) {
        ep->note.body = malloc(length);
        if (ep->note.body == NULL) {
            return uct_tcp_fail("allocate private data");
        }
        memcpy(ep->note.body, data, length);
        ep->note.header.length = length;
    }

    /* A socket that failed to connect counts as writable, too. */
    ep->state = UCT_TCP_CM_CONNECTING;
    ep->error = uct_tcp_socket_connect(ep->watch.fd, &ep->server);
    return uct_tcp_watch_events(&ep->watch, EPOLLOUT);
}

/* Connecting a datagram socket asks for the route, and sends nothing. */
static ucs_status_t uct_tcp_cm_client_route(uct_tcp_cm_ep_t *ep, char dev_name[UCT_DEVICE_NAME_MAX])
{
    int fd;
    ucs_status_t status = uct_tcp_socket_open(ep->server.any.sa_family, SOCK_DGRAM, &fd);
    if (status != UCS_OK) {
        return status;
    }

    if (uct_tcp_socket_connect(fd, &ep->server) == 0) {
        uct_tcp_cm_name_device(fd, dev_name);
    } else {
        status = UCS_ERR_UNREACHABLE;
    }
    close(fd);
    return status;
}

static void uct_tcp_cm_client_resolve(uct_tcp_cm_ep_t *ep)
{
    char dev_name[UCT_DEVICE_NAME_MAX] = "";
    ucs_status_t status                = uct_tcp_cm_client_route(ep, dev_name);

    ep->state = UCT_TCP_CM_RESOLVED;
    if (ep->super.resolve_cb == NULL) {
        char data[UCT_TCP_MAX_PRIVATE];
        ssize_t length =
            (status == UCS_OK) ? uct_cm_ep_invoke_pack(&ep->super, dev_name, data) : status;
        status = (length < 0) ? (ucs_status_t)length : uct_tcp_cm_client_connect(ep, data, length);
    } else if (status == UCS_OK) {
        status = uct_cm_ep_invoke_resolve(&ep->super, dev_name, UCS_OK);
    } else {
        uct_tcp_cm_ep_stop(ep);
        uct_cm_ep_invoke_resolve(&ep->super, dev_name, status);
        return;
    }

    if (status != UCS_OK) {
        uct_tcp_cm_client_fail(ep, status);
    }
}

static void uct_tcp_cm_client_send_request(uct_tcp_cm_ep_t *ep)
{
    if (ep->error == 0) {
        ep->error = uct_tcp_note_send(ep->watch.fd, UCT_TCP_MAGIC_REQUEST, ep->note.body,
                                      ep->note.header.length);
    }

    ucs_status_t status = (ep->error != 0) ? uct_tcp_cm_connect_status(ep->error)
                                           : uct_tcp_watch_events(&ep->watch, EPOLLIN);
    ep->state           = UCT_TCP_CM_REQUESTED;
    uct_tcp_note_reset(&ep->note);
    if (status != UCS_OK) {
        uct_tcp_cm_client_fail(ep, status);
    }
}

static void uct_tcp_cm_client_read_answer(uct_tcp_cm_ep_t *ep)
{
    ucs_status_t status = uct_tcp_note_recv(ep->watch.fd, &ep->note, UCT_TCP_MAX_PRIVATE);
    uct_tcp_note_t note = ep->note;
    uct_tcp_remote_t remote;

    if (status == UCS_INPROGRESS) {
        return;
    }

    if ((status == UCS_OK) && (note.header.magic == UCT_TCP_MAGIC_ACCEPT)) {
        ep->state = UCT_TCP_CM_CONNECTED;
        ep->note  = (uct_tcp_note_t){0};
        uct_tcp_remote_init(&remote, ep->watch.fd, note.body, note.header.length);
        uct_cm_ep_invoke_connect(&ep->super, &remote.data, UCS_OK);
        free(note.body);
    } else if ((status == UCS_OK) && (note.header.magic == UCT_TCP_MAGIC_REJECT)) {
        uct_tcp_cm_client_fail(ep, UCS_ERR_REJECTED);
    } else {
        bool foreign = (status == UCS_OK) || (status == UCS_ERR_OUT_OF_RANGE);
        uct_tcp_cm_client_fail(ep, foreign ? UCS_ERR_UNREACHABLE : status);
    }
}

static void uct_tcp_cm_server_read_notify(uct_tcp_cm_ep_t *ep)
{
    ucs_status_t status = uct_tcp_note_recv(ep->watch.fd, &ep->note, 0);

    if (status == UCS_INPROGRESS) {
        return;
    }

    if ((status == UCS_OK) && (ep->note.header.magic == UCT_TCP_MAGIC_NOTIFY)) {
        ep->state = UCT_TCP_CM_CONNECTED;
    } else {
        status = (status == UCS_ERR_ENDPOINT_TIMEOUT) ? status : UCS_ERR_CONNECTION_RESET;
        uct_tcp_cm_ep_stop(ep);
    }
    uct_cm_ep_invoke_notify(&ep->super, status);
}

static void uct_tcp_cm_ep_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_cm_ep_t *ep = ucs_container_of(watch, uct_tcp_cm_ep_t, watch);

    switch (ep->state) {
    case UCT_TCP_CM_RESOLVING:
        uct_tcp_cm_client_resolve(ep);
        break;
    case UCT_TCP_CM_CONNECTING:
        uct_tcp_cm_client_send_request(ep);
        break;
    case UCT_TCP_CM_REQUESTED:
        uct_tcp_cm_client_read_answer(ep);
        break;
    case UCT_TCP_CM_ACCEPTED:
        uct_tcp_cm_server_read_notify(ep);
        break;
    default: /* Nothing follows the handshake but its end. */
        ep->peer_left = true;
        uct_tcp_watch_stop(watch);
        uct_cm_ep_invoke_disconnect(&ep->super);
        break;
    }
}

static ucs_status_t uct_tcp_cm_client_init(uct_tcp_cm_ep_t *ep, const uct_ep_params_t *params)
{
    ucs_status_t status =
        uct_tcp_cm_read_sockaddr(params->sockaddr->addr, params->sockaddr->addrlen, &ep->server);
    if (status == UCS_OK) {
        status = uct_tcp_socket_open(ep->server.any.sa_family, SOCK_STREAM, &ep->watch.fd);
    }
    if (status != UCS_OK) {
        return status;
    }

    const ucs_sock_addr_t *local =
        UCT_PARAM(params, UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR, local_sockaddr, NULL);
    if ((local != NULL) && (bind(ep->watch.fd, local->addr, local->addrlen) != 0)) {
        return uct_tcp_fail("bind a client to its local address");
    }

    uct_tcp_socket_guard_handshake(ep->watch.fd, &uct_tcp_cm_keepalive);
    if (params->field_mask & UCT_EP_PARAM_FIELD_PRIV_DATA) {
        return uct_tcp_cm_client_connect(
            ep, params->private_data,
            UCT_PARAM(params, UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH, private_data_length, 0));
    }
    uct_tcp_watch_after(&ep->watch, 0);
    return UCS_OK;
}

/* The request may come from another worker's manager, and is used up even on failure. */
static ucs_status_t uct_tcp_cm_server_init(uct_tcp_cm_ep_t *ep, const uct_ep_params_t *params)
{
    uct_tcp_request_t *request = params->conn_request;
    ucs_async_context_t *async = request->cm->async;
    char packed[UCT_TCP_MAX_PRIVATE];
    const void *data = packed;
    ssize_t length;

    if (params->field_mask & UCT_EP_PARAM_FIELD_PRIV_DATA) {
        data   = params->private_data;
        length = UCT_PARAM(params, UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH, private_data_length, 0);
    } else {
        length = uct_cm_ep_invoke_pack(&ep->super, request->dev_name, packed);
    }

    UCS_ASYNC_BLOCK(async);
    int fd = uct_tcp_request_destroy(request);
    UCS_ASYNC_UNBLOCK(async);

    ucs_status_t status = (length < 0) ? (ucs_status_t)length : uct_tcp_cm_check_private(length);
    if (status != UCS_OK) {
        uct_tcp_cm_send_reject(fd);
        return status;
    }

    /* If the client has left, the notify callback will say so. */
    ep->watch.fd = fd;
    ep->state    = UCT_TCP_CM_ACCEPTED;
    uct_tcp_socket_guard_handshake(fd, &uct_tcp_cm_keepalive);
    if (uct_tcp_note_send(fd, UCT_TCP_MAGIC_ACCEPT, data, length) != 0) {
        shutdown(fd, SHUT_RDWR);
    }
    return UCS_OK;
}

static void uct_tcp_cm_ep_destroy(uct_ep_h tl_ep)
{
    uct_tcp_cm_ep_t *ep = (uct_tcp_cm_ep_t *)tl_ep;

    UCS_ASYNC_BLOCK(ep->watch.reactor->async);
    uct_tcp_cm_ep_stop(ep);
    UCS_ASYNC_UNBLOCK(ep->watch.reactor->async);
    free(ep);
}

static ucs_status_t uct_tcp_cm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    bool is_client      = params->field_mask & UCT_EP_PARAM_FIELD_SOCKADDR;
    uct_tcp_cm_ep_t *ep = calloc(1, sizeof(*ep));
    if (ep == NULL) {
        ucs_status_t status = uct_tcp_fail("allocate an endpoint");
        if (!is_client) {
            uct_tcp_request_t *request = params->conn_request;
            uct_tcp_listener_reject(&(uct_listener_t){request->cm}, request);
        }
        return status;
    }

    uct_cm_ep_init(&ep->super, params);
    uct_tcp_watch_init(&ep->watch, uct_tcp_cm_reactor(params->cm), -1, uct_tcp_cm_ep_on_event);
    ucs_status_t status = is_client ? UCS_OK : uct_tcp_cm_server_init(ep, params);

    /* No callback runs before the user has the handle. */
    UCS_ASYNC_BLOCK(params->cm->async);
    if (status == UCS_OK) {
        status = is_client ? uct_tcp_cm_client_init(ep, params)
                           : uct_tcp_watch_events(&ep->watch, EPOLLIN);
    }
    if (status == UCS_OK) {
        *ep_p = &ep->super.super;
    } else {
        uct_tcp_cm_ep_destroy(&ep->super.super);
    }
    UCS_ASYNC_UNBLOCK(params->cm->async);
    return status;
}

static ucs_status_t uct_tcp_cm_ep_connect(uct_ep_h tl_ep, const uct_ep_connect_params_t *params)
{
    uct_tcp_cm_ep_t *ep = (uct_tcp_cm_ep_t *)tl_ep;
    ucs_status_t status = UCS_ERR_BUSY;

    UCS_ASYNC_BLOCK(ep->watch.reactor->async);
    if (ep->state == UCT_TCP_CM_RESOLVED) {
        status = uct_tcp_cm_client_connect(
            ep, UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA, private_data, NULL),
            UCT_PARAM(params, UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH, private_data_length,
                      0));
    } else if (ep->state == UCT_TCP_CM_FAILED) {
        status = UCS_ERR_NOT_CONNECTED;
    }
    UCS_ASYNC_UNBLOCK(ep->watch.reactor->async);
    return status;
}

static ucs_status_t uct_tcp_cm_ep_conn_notify(uct_ep_h tl_ep)
{
    uct_tcp_cm_ep_t *ep = (uct_tcp_cm_ep_t *)tl_ep;
    ucs_status_t status = UCS_ERR_NOT_CONNECTED;

    UCS_ASYNC_BLOCK(ep->watch.reactor->async);
    if (ep->state == UCT_TCP_CM_CONNECTED) {
        int error = uct_tcp_note_send(ep->watch.fd, UCT_TCP_MAGIC_NOTIFY, NULL, 0);
        status    = (error == 0) ? UCS_OK : uct_tcp_loss_status(error);
    }
    UCS_ASYNC_UNBLOCK(ep->watch.reactor->async);
    return status;
}

static ucs_status_t uct_tcp_cm_ep_disconnect(uct_ep_h tl_ep, unsigned flags)
{
    uct_tcp_cm_ep_t *ep = (uct_tcp_cm_ep_t *)tl_ep;
    ucs_status_t status = UCS_OK;

    UCS_ASYNC_BLOCK(ep->watch.reactor->async);
    if (ep->state != UCT_TCP_CM_CONNECTED) {
        status = (ep->state == UCT_TCP_CM_FAILED) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_BUSY;
    } else if (ep->we_left) {
        status = ep->peer_left ? UCS_ERR_NOT_CONNECTED : UCS_INPROGRESS;
    } else {
        ep->we_left = true;
        shutdown(ep->watch.fd, SHUT_WR);
    }
    UCS_ASYNC_UNBLOCK(ep->watch.reactor->async);
    return status;
}

static void uct_tcp_cm_ep_get_sockaddrs(uct_ep_h ep, struct sockaddr_storage *local,
                                        struct sockaddr_storage *remote)
{
    int fd = ((uct_tcp_cm_ep_t *)ep)->watch.fd;

    if (getpeername(fd, (struct sockaddr *)remote, &(socklen_t){sizeof(*remote)}) == 0) {
        getsockname(fd, (struct sockaddr *)local, &(socklen_t){sizeof(*local)});
    }
}

static void uct_tcp_cm_close(uct_cm_h cm)
{
    uct_tcp_reactor_cleanup(uct_tcp_cm_reactor(cm));
    free(cm);
}

static const uct_cm_ops_t uct_tcp_cm_ops = {.close                = uct_tcp_cm_close,
                                            .listener_create      = uct_tcp_listener_create,
                                            .listener_reject      = uct_tcp_listener_reject,
                                            .listener_get_address = uct_tcp_listener_get_address,
                                            .listener_destroy     = uct_tcp_listener_destroy,
                                            .ep_create            = uct_tcp_cm_ep_create,
                                            .ep_connect           = uct_tcp_cm_ep_connect,
                                            .ep_conn_notify       = uct_tcp_cm_ep_conn_notify,
                                            .ep_disconnect        = uct_tcp_cm_ep_disconnect,
                                            .ep_destroy           = uct_tcp_cm_ep_destroy,
                                            .ep_get_sockaddrs     = uct_tcp_cm_ep_get_sockaddrs};

ucs_status_t uct_tcp_cm_open(uct_component_h component, uct_worker_h worker,
                             const uct_cm_config_t *config, uct_cm_h *cm_p)
{
    uct_tcp_cm_t *cm = malloc(sizeof(*cm));
    if (cm == NULL) {
        return uct_tcp_fail("allocate a connection manager");
    }

    uct_cm_init(&cm->super, &uct_tcp_cm_ops, component, worker, config, UCT_TCP_MAX_PRIVATE);
    ucs_status_t status = uct_tcp_reactor_init(&cm->reactor, cm->super.async);
    if (status != UCS_OK) {
        free(cm);
        return status;
    }
    *cm_p = &cm->super;
    return UCS_OK;
}
