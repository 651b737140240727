/*
 * listener.c - listens with every connection manager, on one port, and presents the clients.
 *
 * A request belongs to the listener's worker, but the user may answer it from another.
 */
#include <ucp/worker/worker.h>

#include <ucp/wireup/cm.h>
#include <ucs/sys/sock.h>

#include <stdlib.h>

/* A port that one manager found free may be taken for another. */
#define UCP_LISTENER_PORT_TRIES 16

struct ucp_listener {
    ucp_worker_t *worker;
    ucs_list_link_t link;
    ucp_listener_accept_handler_t accept_handler; /* one of these two has a callback */
    ucp_listener_conn_handler_t conn_handler;
    struct sockaddr_storage sockaddr;
    uct_listener_h uct[UCP_MAX_CMS]; /* NULL where a manager cannot listen */
};

static unsigned ucp_conn_request_present(ucs_mail_t *mail)
{
    ucp_conn_request_h request = ucs_container_of(mail, struct ucp_conn_request, mail);
    ucp_listener_h listener    = request->listener;
    ucp_ep_params_t params     = {.field_mask   = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                  .conn_request = request};
    ucp_ep_h ep;

    if (listener->conn_handler.cb != NULL) {
        listener->conn_handler.cb(request, listener->conn_handler.arg);
    } else if (ucp_ep_create(listener->worker, &params, &ep) == UCS_OK) {
        listener->accept_handler.cb(ep, listener->accept_handler.arg);
    }
    return 1;
}

static bool ucp_connect_hdr_is_valid(const uct_cm_remote_data_t *remote)
{
    const ucp_connect_hdr_t *hdr = remote->conn_priv_data;

    /* A manager may pad the data. */
    return (remote->conn_priv_data_length >= sizeof(*hdr)) && (hdr->magic == UCP_MAGIC_CONNECT) &&
           (hdr->version == UCP_WIRE_VERSION);
}

static void ucp_listener_on_request(uct_listener_h uct, void *arg,
                                    const uct_cm_listener_conn_request_args_t *args)
{
    ucp_listener_h listener = arg;

    if (!ucp_connect_hdr_is_valid(args->remote_data)) {
        ucs_diag("rejected a client that does not run this version of Weft");
        uct_listener_reject(uct, args->conn_request);
        return;
    }

    ucp_conn_request_h request = calloc(1, sizeof(*request));
    if (request == NULL) {
        ucs_error("rejected a client: out of memory");
        uct_listener_reject(uct, args->conn_request);
        return;
    }

    request->worker       = listener->worker;
    request->listener     = listener;
    request->uct_listener = uct;
    request->uct          = args->conn_request;
    request->server       = listener->sockaddr;
    request->hdr          = *(const ucp_connect_hdr_t *)args->remote_data->conn_priv_data;
    while (listener->uct[request->cm_index] != uct) {
        request->cm_index++;
    }
    ucp_cm_copy_sockaddr(&args->client_address, &request->client);
    ucs_list_add_tail(&listener->worker->wireup.sockaddr->requests, &request->link);
    ucs_mail_init(&request->mail, ucp_conn_request_present);
    ucs_mailbox_post(&listener->worker->user_mail, &request->mail);
}

static void ucp_listener_stop(ucp_listener_h listener)
{
    for (unsigned i = 0; i < UCP_MAX_CMS; i++) {
        if (listener->uct[i] != NULL) {
            uct_listener_destroy(listener->uct[i]);
            listener->uct[i] = NULL;
        }
    }
}

/* The first manager to listen settles the port. One that cannot serve the address is left out. */
static ucs_status_t ucp_listener_try(ucp_listener_h listener)
{
    const ucp_sockaddr_worker_t *self = listener->worker->wireup.sockaddr;
    uct_listener_params_t params      = {.field_mask = UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB |
                                                       UCT_LISTENER_PARAM_FIELD_USER_DATA,
                                         .conn_request_cb = ucp_listener_on_request,
                                         .user_data       = listener};
    ucs_sock_addr_t address           = ucp_cm_sockaddr(&listener->sockaddr);
    ucs_status_t result               = UCS_ERR_UNSUPPORTED;

    for (unsigned i = 0; i < self->num_cms; i++) {
        uct_listener_attr_t attr = {.field_mask = UCT_LISTENER_ATTR_FIELD_SOCKADDR};
        ucs_status_t status = uct_listener_create(self->cms[i].uct, address.addr, address.addrlen,
                                                  &params, &listener->uct[i]);

        if (status == UCS_ERR_BUSY) {
            ucp_listener_stop(listener);
            return status;
        }
        if ((status == UCS_OK) && (uct_listener_query(listener->uct[i], &attr) == UCS_OK)) {
            listener->sockaddr = attr.sockaddr;
        }
        result = (result == UCS_OK) ? result : status;
    }
    return result;
}

static ucs_status_t ucp_listener_listen(ucp_listener_h listener)
{
    const struct sockaddr_storage wanted = listener->sockaddr;
    char text[UCS_SOCKADDR_STRING_LEN];
    uint16_t port = 0;

    ucs_sockaddr_get_port((const struct sockaddr *)&wanted, &port);
    for (unsigned tries = (port == 0) ? UCP_LISTENER_PORT_TRIES : 1; tries > 0; tries--) {
        listener->sockaddr  = wanted;
        ucs_status_t status = ucp_listener_try(listener);
        if (status != UCS_ERR_BUSY) {
            return status;
        }
    }

    ucs_error("cannot listen on %s: it is in use (to restart a server at once, set "
              "UCX_CM_REUSEADDR=y)",
              ucs_sockaddr_str((const struct sockaddr *)&wanted, text, sizeof(text)));
    return UCS_ERR_BUSY;
}

static ucs_status_t ucp_listener_take_params(ucp_listener_h listener,
                                             const ucp_listener_params_t *params)
{
    listener->accept_handler = UCP_PARAM(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                         accept_handler, listener->accept_handler);
    listener->conn_handler = UCP_PARAM(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, conn_handler,
                                       listener->conn_handler);
    if (!(params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR) ||
        ((listener->accept_handler.cb == NULL) == (listener->conn_handler.cb == NULL))) {
        ucs_error("a listener needs a socket address, and either an accept handler or a "
                  "connection handler");
        return UCS_ERR_INVALID_PARAM;
    }
    return ucp_cm_copy_sockaddr(&params->sockaddr, &listener->sockaddr);
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    ucp_listener_h listener = calloc(1, sizeof(*listener));

    if (listener == NULL) {
        ucs_error("cannot create a listener: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    listener->worker = worker;

    ucp_worker_lock(worker);
    ucs_status_t status = ucp_listener_take_params(listener, params);
    if (status == UCS_OK) {
        status = ucp_cms_open(worker);
    }
    if (status == UCS_OK) {
        UCS_ASYNC_BLOCK(&worker->async);
        status = ucp_listener_listen(listener);
        UCS_ASYNC_UNBLOCK(&worker->async);
    }
    if (status == UCS_OK) {
        ucs_list_add_tail(&worker->listeners, &listener->link);
        *listener_p = listener;
    } else {
        free(listener);
    }
    ucp_worker_unlock(worker);
    return status;
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    ucp_worker_t *worker = listener->worker;
    ucp_conn_request_h request, next;

    ucp_worker_lock(worker);
    UCS_ASYNC_BLOCK(&worker->async);
    ucs_list_for_each_safe (request, next, &worker->wireup.sockaddr->requests, link) {
        if (request->listener != listener) {
            continue;
        }
        uct_listener_reject(request->uct_listener, request->uct);
        request->listener = NULL;

        /* One that the user has seen stays valid until it is answered. */
        if (ucs_mailbox_cancel(&worker->user_mail, &request->mail)) {
            ucp_conn_request_free(request);
        }
    }
    ucp_listener_stop(listener);
    UCS_ASYNC_UNBLOCK(&worker->async);
    ucs_list_del(&listener->link);
    ucp_worker_unlock(worker);
    free(listener);
}

void ucp_listeners_destroy(ucp_worker_t *worker)
{
    ucp_listener_h listener, next;

    ucs_list_for_each_safe (listener, next, &worker->listeners, link) {
        ucp_listener_destroy(listener);
    }
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    if (attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR) {
        attr->sockaddr = listener->sockaddr;
    }
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    ucp_conn_request_reject(conn_request);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR) {
        attr->client_address = conn_request->client;
    }
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID) {
        attr->client_id = conn_request->hdr.client_id;
    }
    return UCS_OK;
}
