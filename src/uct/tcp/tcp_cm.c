/*
 * tcp_cm.c - the connection manager's back end for TCP sockets.
 *
 * A client opens its connection only when it has the request to send, since a listener does not
 * wait long for one. The leave note is a shutdown of the sending direction.
 */
#include <uct/tcp/tcp_cm.h>

#include <ucs/debug/assert.h>
#include <uct/tcp/tcp_address.h>
#include <uct/tcp/tcp_door.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static_assert(UCT_CM_MAX_PRIVATE == UCT_TCP_MAX_PRIVATE, "the limit is part of the wire format");

static const uct_tcp_keepalive_t uct_tcp_cm_keepalive = {.idle = 10, .interval = 2, .count = 5};

static const uint32_t uct_tcp_cm_magics[] = {[UCT_CM_NOTE_REQUEST] = UCT_TCP_MAGIC_REQUEST,
                                             [UCT_CM_NOTE_ACCEPT]  = UCT_TCP_MAGIC_ACCEPT,
                                             [UCT_CM_NOTE_REJECT]  = UCT_TCP_MAGIC_REJECT,
                                             [UCT_CM_NOTE_NOTIFY]  = UCT_TCP_MAGIC_NOTIFY};

typedef struct uct_tcp_cm {
    uct_cm_t super;
    uct_tcp_reactor_t reactor;
} uct_tcp_cm_t;

typedef struct uct_tcp_listener {
    uct_cm_listener_t super;
    uct_tcp_door_t door;
} uct_tcp_listener_t;

typedef struct uct_tcp_request {
    uct_cm_request_t super;
    int fd;
} uct_tcp_request_t;

typedef struct uct_tcp_cm_ep {
    uct_cm_ep_t super;
    uct_tcp_watch_t watch;
    uct_tcp_note_t note;       /* The one being received. */
    uct_tcp_sockaddr_t server; /* All zero on the server's side. */
    int dial_error;            /* The errno value of a connect() that failed at once. */
} uct_tcp_cm_ep_t;

typedef struct uct_tcp_remote {
    uct_cm_remote_data_t data;
    char dev_addr[UCT_TCP_MAX_DEVICE_ADDR];
} uct_tcp_remote_t;

static uct_tcp_reactor_t *uct_tcp_cm_reactor(uct_cm_h cm)
{
    return &((uct_tcp_cm_t *)cm)->reactor;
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

static uct_tcp_sockaddr_t uct_tcp_cm_sockaddr(const struct sockaddr *saddr)
{
    uct_tcp_sockaddr_t result = {.in6 = {0}};

    memcpy(&result, saddr, (saddr->sa_family == AF_INET) ? sizeof(result.in) : sizeof(result.in6));
    return result;
}

/* Listeners */

static void uct_tcp_listener_on_request(uct_tcp_door_t *door, int fd, const void *body,
                                        size_t length)
{
    uct_tcp_listener_t *listener = ucs_container_of(door, uct_tcp_listener_t, door);
    uct_tcp_sockaddr_t client    = uct_tcp_socket_remote(fd);
    uct_tcp_request_t *request   = calloc(1, sizeof(*request));
    uct_tcp_remote_t remote;

    if (request == NULL) {
        uct_tcp_fail("allocate a connection request");
        uct_tcp_socket_close(fd);
        return;
    }

    request->fd = fd;
    uct_tcp_cm_name_device(fd, request->super.dev_name);
    uct_tcp_remote_init(&remote, fd, body, length);
    uct_cm_listener_present(&listener->super, &request->super, &remote.data, &client.any);
}

static void uct_tcp_cm_reject(uct_cm_request_t *request)
{
    int fd = ucs_derived_of(request, uct_tcp_request_t)->fd;

    uct_tcp_note_send(fd, UCT_TCP_MAGIC_REJECT, NULL, 0);
    uct_tcp_socket_close(fd);
    free(request);
}

static UCS_CLASS_INIT_FUNC(uct_tcp_listener_t, uct_cm_h cm, const struct sockaddr *saddr,
                           const uct_listener_params_t *params)
{
    uct_tcp_sockaddr_t address = uct_tcp_cm_sockaddr(saddr);
    int fd;

    UCS_CLASS_CALL_SUPER_INIT(uct_cm_listener_t, cm, params);
    ucs_status_t status = uct_tcp_socket_listen(&address, self->super.backlog, cm->reuse_addr, &fd);
    if (status == UCS_ERR_BUSY) {
        ucs_diag("tcp: %s is in use", uct_tcp_sockaddr_name(&address).text);
    }
    if (status != UCS_OK) {
        return status;
    }
    return uct_tcp_door_open(&self->door, uct_tcp_cm_reactor(cm), fd, UCT_TCP_MAGIC_REQUEST,
                             UCT_TCP_MAX_PRIVATE, uct_tcp_listener_on_request);
}

static UCS_CLASS_CLEANUP_FUNC(uct_tcp_listener_t)
{
    uct_tcp_door_close(&self->door);
}

UCS_CLASS_DEFINE(uct_tcp_listener_t, uct_cm_listener_t);

static ucs_status_t uct_tcp_listener_new(uct_cm_h cm, const struct sockaddr *saddr,
                                         const uct_listener_params_t *params,
                                         uct_cm_listener_t **listener_p)
{
    return UCS_CLASS_NEW(uct_tcp_listener_t, listener_p, cm, saddr, params);
}

static void uct_tcp_listener_delete(uct_cm_listener_t *listener)
{
    UCS_CLASS_DELETE(uct_tcp_listener_t, listener);
}

static void uct_tcp_listener_get_address(uct_cm_listener_t *listener,
                                         struct sockaddr_storage *saddr)
{
    uct_tcp_sockaddr_t local =
        uct_tcp_socket_local(ucs_derived_of(listener, uct_tcp_listener_t)->door.watch.fd);

    memcpy(saddr, &local, sizeof(local));
}

/* What the handshake asks for */

static uct_tcp_cm_ep_t *uct_tcp_cm_ep(uct_cm_handshake_t *handshake)
{
    return ucs_container_of(handshake, uct_tcp_cm_ep_t, super.handshake);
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

static ucs_status_t uct_tcp_cm_dial(uct_cm_handshake_t *handshake)
{
    uct_tcp_cm_ep_t *ep = uct_tcp_cm_ep(handshake);

    /* A socket that failed to connect counts as writable, so the failure comes as an event. */
    ep->dial_error = uct_tcp_socket_connect(ep->watch.fd, &ep->server);
    return uct_tcp_watch_events(&ep->watch, EPOLLOUT);
}

static ucs_status_t uct_tcp_cm_send(uct_cm_handshake_t *handshake, uct_cm_note_t note)
{
    uct_tcp_cm_ep_t *ep = uct_tcp_cm_ep(handshake);

    if (note == UCT_CM_NOTE_LEAVE) {
        shutdown(ep->watch.fd, SHUT_WR);
        return UCS_OK;
    }

    ucs_assert(note < ucs_static_array_size(uct_tcp_cm_magics));
    int error = uct_tcp_note_send(ep->watch.fd, uct_tcp_cm_magics[note], ep->super.private_data,
                                  (note == UCT_CM_NOTE_NOTIFY) ? 0 : ep->super.private_length);
    if (error == 0) {
        return UCS_OK;
    }

    shutdown(ep->watch.fd, SHUT_RDWR); /* the next read finds the loss */
    return (note == UCT_CM_NOTE_REQUEST) ? uct_tcp_cm_connect_status(error)
                                         : uct_tcp_loss_status(error);
}

static void uct_tcp_cm_stop_receiving(uct_cm_handshake_t *handshake)
{
    uct_tcp_watch_stop(&uct_tcp_cm_ep(handshake)->watch);
}

static void uct_tcp_cm_hang_up(uct_cm_handshake_t *handshake, ucs_status_t cause)
{
    uct_tcp_cm_ep_t *ep = uct_tcp_cm_ep(handshake);

    if (ep->server.any.sa_family != AF_UNSPEC) {
        ucs_diag("tcp: cannot connect to %s: %s", uct_tcp_sockaddr_name(&ep->server).text,
                 ucs_status_string(cause));
    }
    uct_tcp_watch_close(&ep->watch);
}

/* What the handshake is told. Telling may destroy the endpoint, so it is the last thing done. */

/* Connecting a datagram socket asks for the route, and sends nothing. */
static ucs_status_t uct_tcp_cm_find_route(uct_tcp_cm_ep_t *ep)
{
    int fd;
    ucs_status_t status = uct_tcp_socket_open(ep->server.any.sa_family, SOCK_DGRAM, &fd);
    if (status != UCS_OK) {
        return status;
    }

    if (uct_tcp_socket_connect(fd, &ep->server) == 0) {
        uct_tcp_cm_name_device(fd, ep->super.dev_name);
    } else {
        status = UCS_ERR_UNREACHABLE;
    }
    close(fd);
    return status;
}

static uct_cm_note_t uct_tcp_cm_decode(uint32_t magic)
{
    for (unsigned note = 0; note < ucs_static_array_size(uct_tcp_cm_magics); ++note) {
        if (uct_tcp_cm_magics[note] == magic) {
            return note;
        }
    }
    return UCT_CM_NOTE_FOREIGN;
}

static void uct_tcp_cm_receive(uct_tcp_cm_ep_t *ep)
{
    uct_cm_handshake_t *handshake = &ep->super.handshake;
    size_t max_length   = (handshake->state == UCT_CM_REQUESTED) ? UCT_TCP_MAX_PRIVATE : 0;
    ucs_status_t status = uct_tcp_note_recv(ep->watch.fd, &ep->note, max_length);

    if (status == UCS_OK) {
        uct_tcp_note_t note = ep->note;
        uct_tcp_remote_t remote;

        ep->note = (uct_tcp_note_t){0};
        uct_tcp_remote_init(&remote, ep->watch.fd, note.body, note.header.length);
        uct_cm_handshake_on_note(handshake, uct_tcp_cm_decode(note.header.magic), &remote.data);
        free(note.body);
    } else if (status == UCS_ERR_OUT_OF_RANGE) {
        uct_cm_handshake_on_note(handshake, UCT_CM_NOTE_FOREIGN, NULL);
    } else if (status != UCS_INPROGRESS) {
        uct_cm_handshake_on_loss(handshake, status);
    }
}

static void uct_tcp_cm_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_cm_ep_t *ep           = ucs_container_of(watch, uct_tcp_cm_ep_t, watch);
    uct_cm_handshake_t *handshake = &ep->super.handshake;
    ucs_status_t status           = UCS_OK;

    switch (handshake->state) {
    case UCT_CM_RESOLVING:
        status = uct_tcp_cm_find_route(ep);
        if (status == UCS_OK) {
            uct_cm_handshake_on_route(handshake);
        }
        break;
    case UCT_CM_DIALING:
        /* If connecting failed later than at once, sending the request finds that out. */
        status = (ep->dial_error != 0) ? uct_tcp_cm_connect_status(ep->dial_error)
                                       : uct_tcp_watch_events(watch, EPOLLIN);
        if (status == UCS_OK) {
            uct_cm_handshake_on_open(handshake);
        }
        break;
    default:
        uct_tcp_cm_receive(ep);
        break;
    }

    if (status != UCS_OK) {
        uct_cm_handshake_on_loss(handshake, status);
    }
}

/* Endpoints */

static ucs_status_t uct_tcp_cm_start_client(uct_tcp_cm_ep_t *ep, const uct_ep_params_t *params)
{
    const ucs_sock_addr_t *local =
        UCT_PARAM(params, UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR, local_sockaddr, NULL);

    ep->server          = uct_tcp_cm_sockaddr(params->sockaddr->addr);
    ucs_status_t status = uct_tcp_socket_open(ep->server.any.sa_family, SOCK_STREAM, &ep->watch.fd);
    if (status != UCS_OK) {
        return status;
    }

    if ((local != NULL) && (bind(ep->watch.fd, local->addr, local->addrlen) != 0)) {
        status = uct_tcp_fail("bind a client to its local address");
        uct_tcp_watch_close(&ep->watch);
        return status;
    }

    uct_tcp_watch_after(&ep->watch, 0); /* so that the route is reported from an event */
    return UCS_OK;
}

static ucs_status_t uct_tcp_cm_start_server(uct_tcp_cm_ep_t *ep, uct_tcp_request_t *request)
{
    ep->watch.fd = request->fd;

    ucs_status_t status = uct_tcp_watch_events(&ep->watch, EPOLLIN);
    if (status == UCS_OK) {
        free(request);
    }
    return status;
}

static UCS_CLASS_INIT_FUNC(uct_tcp_cm_ep_t, const uct_ep_params_t *params,
                           uct_cm_request_t *request)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_cm_ep_t, params, request);
    uct_tcp_watch_init(&self->watch, uct_tcp_cm_reactor(params->cm), -1, uct_tcp_cm_on_event);

    ucs_status_t status =
        (request == NULL)
            ? uct_tcp_cm_start_client(self, params)
            : uct_tcp_cm_start_server(self, ucs_derived_of(request, uct_tcp_request_t));
    if (status == UCS_OK) {
        uct_tcp_socket_guard_handshake(self->watch.fd, &uct_tcp_cm_keepalive);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_tcp_cm_ep_t)
{
    uct_tcp_watch_close(&self->watch);
    uct_tcp_note_reset(&self->note);
}

UCS_CLASS_DEFINE(uct_tcp_cm_ep_t, uct_cm_ep_t);

static ucs_status_t uct_tcp_cm_ep_new(const uct_ep_params_t *params, uct_cm_request_t *request,
                                      uct_cm_ep_t **ep_p)
{
    return UCS_CLASS_NEW(uct_tcp_cm_ep_t, ep_p, params, request);
}

static void uct_tcp_cm_ep_delete(uct_cm_ep_t *ep)
{
    UCS_CLASS_DELETE(uct_tcp_cm_ep_t, ep);
}

static void uct_tcp_cm_ep_get_sockaddrs(uct_cm_ep_t *ep, struct sockaddr_storage *local,
                                        struct sockaddr_storage *remote)
{
    int fd = ucs_derived_of(ep, uct_tcp_cm_ep_t)->watch.fd;

    if (getpeername(fd, (struct sockaddr *)remote, &(socklen_t){sizeof(*remote)}) == 0) {
        getsockname(fd, (struct sockaddr *)local, &(socklen_t){sizeof(*local)});
    }
}

/* The manager */

static UCS_CLASS_INIT_FUNC(uct_tcp_cm_t, const uct_cm_ops_t *ops, uct_component_h component,
                           uct_worker_h worker, const uct_cm_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_cm_t, ops, component, worker, config);
    return uct_tcp_reactor_init(&self->reactor, self->super.async);
}

static UCS_CLASS_CLEANUP_FUNC(uct_tcp_cm_t)
{
    uct_tcp_reactor_cleanup(&self->reactor);
}

UCS_CLASS_DEFINE(uct_tcp_cm_t, uct_cm_t);

static void uct_tcp_cm_close(uct_cm_h cm)
{
    UCS_CLASS_DELETE(uct_tcp_cm_t, cm);
}

static const uct_cm_ops_t uct_tcp_cm_ops = {
    .close                = uct_tcp_cm_close,
    .listener_new         = uct_tcp_listener_new,
    .listener_delete      = uct_tcp_listener_delete,
    .listener_get_address = uct_tcp_listener_get_address,
    .reject               = uct_tcp_cm_reject,
    .ep_new               = uct_tcp_cm_ep_new,
    .ep_delete            = uct_tcp_cm_ep_delete,
    .ep_get_sockaddrs     = uct_tcp_cm_ep_get_sockaddrs,
    .wire.dial            = uct_tcp_cm_dial,
    .wire.send            = uct_tcp_cm_send,
    .wire.stop_receiving  = uct_tcp_cm_stop_receiving,
    .wire.hang_up         = uct_tcp_cm_hang_up,
};

ucs_status_t uct_tcp_cm_open(uct_component_h component, uct_worker_h worker,
                             const uct_cm_config_t *config, uct_cm_h *cm_p)
{
    return UCS_CLASS_NEW(uct_tcp_cm_t, cm_p, &uct_tcp_cm_ops, component, worker, config);
}
