/*
 * rdmacm_cm.c - the connection manager's back end for librdmacm.
 *
 * Notes travel in a pipe (rdmacm_pipe.h). A server rejects by hanging up, since a note that was
 * sent just before its pipe is destroyed might not arrive.
 */
#include "rdmacm_pipe.h"

#include <uct/ib/base/ib_library.h>
#include <uct/ib/base/ib_md.h>

#include <arpa/inet.h>

typedef struct {
    uct_cm_listener_t super;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    ucs_list_link_t silent; /* Pipes whose request has not arrived yet. */
} uct_rdmacm_listener_t;

typedef struct {
    uct_cm_ep_t super;
    uct_rdmacm_pipe_t *pipe;
} uct_rdmacm_ep_t;

/* The kernel would bind a loopback address to any device, and then find no path. */
static bool uct_rdmacm_is_loopback(const struct sockaddr *saddr)
{
    return (saddr->sa_family == AF_INET)
               ? (ntohl(((const struct sockaddr_in *)saddr)->sin_addr.s_addr) >> 24 ==
                  IN_LOOPBACKNET)
               : IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)saddr)->sin6_addr);
}

static uct_rdmacm_pipe_t *uct_rdmacm_request_pipe(uct_cm_request_t *request)
{
    return ucs_container_of(request, uct_rdmacm_pipe_t, request);
}

static uct_cm_remote_data_t uct_rdmacm_remote_data(const uct_rdmacm_pipe_t *pipe)
{
    return (uct_cm_remote_data_t){.field_mask = UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA |
                                                UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH,
                                  .conn_priv_data        = pipe->body.in,
                                  .conn_priv_data_length = pipe->in_length};
}

/* Listeners */

static void uct_rdmacm_listener_on_pipe_event(uct_rdmacm_pipe_t *pipe, uct_rdmacm_event_t event)
{
    uct_rdmacm_listener_t *listener = pipe->owner;

    if ((event == UCT_RDMACM_GOT_NOTE) && (pipe->note == UCT_CM_NOTE_REQUEST)) {
        uct_cm_remote_data_t remote = uct_rdmacm_remote_data(pipe);

        uct_rdmacm_pipe_unwatch(pipe);
        ucs_list_del_init(&pipe->list);
        uct_rdmacm_pipe_name_device(pipe, pipe->request.dev_name);
        uct_cm_listener_present(&listener->super, &pipe->request, &remote,
                                rdma_get_peer_addr(pipe->id));
    } else if (event != UCT_RDMACM_GOT_OPEN) {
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
        ucs_list_add_tail(&listener->silent, &pipe->list);
        if (uct_rdmacm_pipe_watch(pipe, listener->super.super.cm->async,
                                  uct_rdmacm_listener_on_pipe_event, listener) != UCS_OK) {
            uct_rdmacm_pipe_destroy(pipe);
        }
    }
}

static void uct_rdmacm_reject(uct_cm_request_t *request)
{
    uct_rdmacm_pipe_destroy(uct_rdmacm_request_pipe(request));
}

static UCS_CLASS_INIT_FUNC(uct_rdmacm_listener_t, uct_cm_h cm, const struct sockaddr *saddr,
                           const uct_listener_params_t *params)
{
    ucs_status_t status;
    int reuse = 1;

    UCS_CLASS_CALL_SUPER_INIT(uct_cm_listener_t, cm, params);
    if (uct_rdmacm_is_loopback(saddr)) {
        return UCS_ERR_NO_DEVICE;
    }

    ucs_list_head_init(&self->silent);
    self->events = uct_rdmacm_create_channel();
    if (self->events == NULL) {
        return uct_rdmacm_failure("create an event channel");
    }

    if (rdma_create_id(self->events, &self->id, NULL, RDMA_PS_TCP) != 0) {
        status = uct_rdmacm_failure("listen");
        goto err_destroy_channel;
    }

    if ((cm->reuse_addr && (rdma_set_option(self->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
                                            &reuse, sizeof(reuse)) != 0)) ||
        (rdma_bind_addr(self->id, (struct sockaddr *)saddr) != 0) ||
        (rdma_listen(self->id, self->super.backlog) != 0)) {
        status = uct_rdmacm_failure("listen");
        goto err_destroy_id;
    }

    if (!uct_rdmacm_carries_notes(self->id)) {
        status = UCS_ERR_NO_DEVICE;
        goto err_destroy_id;
    }

    status = ucs_async_set_event_handler(cm->async->mode, self->events->fd, UCS_EVENT_SET_EVREAD,
                                         uct_rdmacm_listener_handle_event, self, cm->async);
    if (status != UCS_OK) {
        goto err_destroy_id;
    }
    return UCS_OK;

err_destroy_id:
    rdma_destroy_id(self->id);
err_destroy_channel:
    rdma_destroy_event_channel(self->events);
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_rdmacm_listener_t)
{
    uct_rdmacm_pipe_t *pipe, *next;

    ucs_async_remove_handler(self->events->fd, 1);
    ucs_list_for_each_safe (pipe, next, &self->silent, list) {
        uct_rdmacm_pipe_destroy(pipe);
    }
    rdma_destroy_id(self->id);
    rdma_destroy_event_channel(self->events);
}

UCS_CLASS_DEFINE(uct_rdmacm_listener_t, uct_cm_listener_t);

static ucs_status_t uct_rdmacm_listener_new(uct_cm_h cm, const struct sockaddr *saddr,
                                            const uct_listener_params_t *params,
                                            uct_cm_listener_t **listener_p)
{
    return UCS_CLASS_NEW(uct_rdmacm_listener_t, listener_p, cm, saddr, params);
}

static void uct_rdmacm_listener_delete(uct_cm_listener_t *listener)
{
    UCS_CLASS_DELETE(uct_rdmacm_listener_t, listener);
}

static void uct_rdmacm_listener_get_address(uct_cm_listener_t *listener,
                                            struct sockaddr_storage *saddr)
{
    *saddr = ucs_derived_of(listener, uct_rdmacm_listener_t)->id->route.addr.src_storage;
}

/* What the handshake asks for */

static uct_rdmacm_ep_t *uct_rdmacm_ep(uct_cm_handshake_t *handshake)
{
    return ucs_container_of(handshake, uct_rdmacm_ep_t, super.handshake);
}

static ucs_status_t uct_rdmacm_dial(uct_cm_handshake_t *handshake)
{
    return uct_rdmacm_pipe_connect(uct_rdmacm_ep(handshake)->pipe);
}

static ucs_status_t uct_rdmacm_send(uct_cm_handshake_t *handshake, uct_cm_note_t note)
{
    uct_rdmacm_ep_t *ep = uct_rdmacm_ep(handshake);
    bool has_body       = (note == UCT_CM_NOTE_REQUEST) || (note == UCT_CM_NOTE_ACCEPT);

    uct_rdmacm_pipe_send(ep->pipe, note, ep->super.private_data,
                         has_body ? ep->super.private_length : 0);
    return UCS_OK;
}

static void uct_rdmacm_stop_receiving(uct_cm_handshake_t *handshake)
{
    uct_rdmacm_pipe_unwatch(uct_rdmacm_ep(handshake)->pipe);
}

static void uct_rdmacm_hang_up(uct_cm_handshake_t *handshake, ucs_status_t cause)
{
    uct_rdmacm_pipe_hang_up(uct_rdmacm_ep(handshake)->pipe);
}

/* Endpoints */

static void uct_rdmacm_ep_on_pipe_event(uct_rdmacm_pipe_t *pipe, uct_rdmacm_event_t event)
{
    uct_rdmacm_ep_t *ep           = pipe->owner;
    uct_cm_handshake_t *handshake = &ep->super.handshake;
    uct_cm_remote_data_t remote   = uct_rdmacm_remote_data(pipe);

    switch (event) {
    case UCT_RDMACM_GOT_ROUTE:
        uct_rdmacm_pipe_name_device(pipe, ep->super.dev_name);
        uct_cm_handshake_on_route(handshake);
        break;
    case UCT_RDMACM_GOT_OPEN:
        uct_cm_handshake_on_open(handshake);
        break;
    case UCT_RDMACM_GOT_NOTE:
        uct_cm_handshake_on_note(handshake, pipe->note, &remote);
        break;
    case UCT_RDMACM_GOT_LOSS:
        if ((handshake->state == UCT_CM_REQUESTED) && (pipe->cause == UCS_ERR_CONNECTION_RESET)) {
            uct_cm_handshake_on_note(handshake, UCT_CM_NOTE_REJECT, NULL);
        } else {
            uct_cm_handshake_on_loss(handshake, pipe->cause);
        }
        break;
    }
}

static UCS_CLASS_INIT_FUNC(uct_rdmacm_ep_t, const uct_ep_params_t *params,
                           uct_cm_request_t *request)
{
    const ucs_sock_addr_t *local =
        UCT_PARAM(params, UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR, local_sockaddr, NULL);
    ucs_status_t status = UCS_OK;

    UCS_CLASS_CALL_SUPER_INIT(uct_cm_ep_t, params, request);
    if (request != NULL) {
        self->pipe = uct_rdmacm_request_pipe(request);
    } else if (uct_rdmacm_is_loopback(params->sockaddr->addr)) {
        status = UCS_ERR_NO_DEVICE;
    } else {
        status = uct_rdmacm_pipe_resolve((local != NULL) ? local->addr : NULL,
                                         params->sockaddr->addr, &self->pipe);
    }
    if (status != UCS_OK) {
        return status;
    }

    status =
        uct_rdmacm_pipe_watch(self->pipe, params->cm->async, uct_rdmacm_ep_on_pipe_event, self);
    if ((status != UCS_OK) && (request == NULL)) {
        uct_rdmacm_pipe_destroy(self->pipe);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_rdmacm_ep_t)
{
    uct_rdmacm_pipe_destroy(self->pipe);
}

UCS_CLASS_DEFINE(uct_rdmacm_ep_t, uct_cm_ep_t);

static ucs_status_t uct_rdmacm_ep_new(const uct_ep_params_t *params, uct_cm_request_t *request,
                                      uct_cm_ep_t **ep_p)
{
    return UCS_CLASS_NEW(uct_rdmacm_ep_t, ep_p, params, request);
}

static void uct_rdmacm_ep_delete(uct_cm_ep_t *ep)
{
    UCS_CLASS_DELETE(uct_rdmacm_ep_t, ep);
}

static void uct_rdmacm_ep_get_sockaddrs(uct_cm_ep_t *ep, struct sockaddr_storage *local,
                                        struct sockaddr_storage *remote)
{
    const struct rdma_addr *addr = &ucs_derived_of(ep, uct_rdmacm_ep_t)->pipe->id->route.addr;

    if (addr->src_storage.ss_family != AF_UNSPEC) {
        *local = addr->src_storage;
    }
    if (addr->dst_storage.ss_family != AF_UNSPEC) {
        *remote = addr->dst_storage;
    }
}

/* The manager, which adds nothing to its base class */

static void uct_rdmacm_cm_close(uct_cm_h cm)
{
    UCS_CLASS_DELETE(uct_cm_t, cm);
}

static const uct_cm_ops_t uct_rdmacm_cm_ops = {
    .close                = uct_rdmacm_cm_close,
    .listener_new         = uct_rdmacm_listener_new,
    .listener_delete      = uct_rdmacm_listener_delete,
    .listener_get_address = uct_rdmacm_listener_get_address,
    .reject               = uct_rdmacm_reject,
    .ep_new               = uct_rdmacm_ep_new,
    .ep_delete            = uct_rdmacm_ep_delete,
    .ep_get_sockaddrs     = uct_rdmacm_ep_get_sockaddrs,
    .wire.dial            = uct_rdmacm_dial,
    .wire.send            = uct_rdmacm_send,
    .wire.stop_receiving  = uct_rdmacm_stop_receiving,
    .wire.hang_up         = uct_rdmacm_hang_up,
};

static ucs_status_t uct_rdmacm_cm_open(uct_component_h component, uct_worker_h worker,
                                       const uct_cm_config_t *config, uct_cm_h *cm_p)
{
    if (!uct_ib_load_rdmacm()) {
        return UCS_ERR_NO_DEVICE;
    }
    return UCS_CLASS_NEW(uct_cm_t, cm_p, &uct_rdmacm_cm_ops, component, worker, config);
}

/* As a sub-table with no prefix, its settings answer to UCX_CM_* too. */
static ucs_config_field_t uct_rdmacm_config_table[] = {
    {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_cm_config_table)}, {0}};

uct_component_t uct_rdmacm_component = {
    .name      = "rdmacm",
    .flags     = UCT_COMPONENT_FLAG_CM,
    .cm_open   = uct_rdmacm_cm_open,
    .cm_config = UCT_CONFIG_ENTRY("rdmacm connection manager", "RDMA_CM_", uct_rdmacm_config_table,
                                  uct_cm_config_t)};
