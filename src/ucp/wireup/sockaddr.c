/*
 * sockaddr.c - endpoints that are made from a socket address or a connection request.
 *
 * The server answers a request with its worker's address. The client connects to that and says
 * hello, which connects the server in turn; so nobody needs to be able to dial a client. Until the
 * peer's hello has come, the manager's connection is what tells of its loss. From then on the lane
 * does, in order with the messages, and that connection is closed.
 */
#include <ucp/wireup/cm.h>

#include <ucp/link/link.h>
#include <ucp/wireup/pairing.h>

#include <ucs/sys/sock.h>

#include <stdlib.h>
#include <unistd.h>

/* A peer's hello and last messages take another path than the news that it has left. */
#define UCP_SOCKADDR_GRACE_SECONDS 1.0

/* A listener hangs up on a request that comes late, as when the client was stopped. */
#define UCP_SOCKADDR_MAX_RESETS 3

typedef struct ucp_sockaddr_ep {
    ucp_ep_t *ep;
    uct_ep_h cm_ep; /* NULL once it has done its job */
    bool is_client;
    bool has_hello;
    bool binds;        /* the user chose the local address */
    unsigned cm_index; /* the manager that a client is trying */
    unsigned resets;
    uint64_t client_id;
    uint64_t partner_id;
    ucs_status_t grace_error; /* what it fails with at grace_end; UCS_OK outside a grace period */
    ucs_time_t grace_end;
    struct sockaddr_storage local, remote;

    /* What the async thread has to tell, under its lock. */
    ucs_mail_t mail;
    struct ucp_sockaddr_news {
        ucs_status_t error;
        void *answer;
        size_t answer_length;
        bool peer_left;
    } news;
} ucp_sockaddr_ep_t;

static void ucp_sockaddr_tell(ucp_sockaddr_ep_t *self, ucs_status_t error)
{
    if (self->news.error == UCS_OK) {
        self->news.error = error;
    }
    ucs_mailbox_post(&self->ep->worker->mail, &self->mail);
}

static ucs_status_t ucp_sockaddr_on_resolve(void *arg, const uct_cm_ep_resolve_args_t *args)
{
    ucp_sockaddr_ep_t *self        = arg;
    ucp_connect_hdr_t hdr          = {.magic     = UCP_MAGIC_CONNECT,
                                      .version   = UCP_WIRE_VERSION,
                                      .uuid      = self->ep->worker->uuid,
                                      .ep_id     = self->ep->id,
                                      .client_id = self->client_id};
    uct_ep_connect_params_t params = {.field_mask = UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA |
                                                    UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH,
                                      .private_data        = &hdr,
                                      .private_data_length = sizeof(hdr)};
    ucs_status_t status =
        (args->status == UCS_OK) ? uct_ep_connect(self->cm_ep, &params) : args->status;

    if (status != UCS_OK) {
        ucp_sockaddr_tell(self, status);
    }
    return UCS_OK;
}

static void ucp_sockaddr_on_answer(uct_ep_h cm_ep, void *arg,
                                   const uct_cm_ep_client_connect_args_t *args)
{
    ucp_sockaddr_ep_t *self = arg;

    if (args->status != UCS_OK) {
        ucp_sockaddr_tell(self, args->status);
        return;
    }

    size_t length            = args->remote_data->conn_priv_data_length;
    self->news.answer_length = length;
    self->news.answer        = malloc(length + 1);
    if (self->news.answer == NULL) {
        ucs_error("cannot keep a server's answer: out of memory");
    } else if (length > 0) {
        memcpy(self->news.answer, args->remote_data->conn_priv_data, length);
    }
    ucp_sockaddr_tell(self, (self->news.answer != NULL) ? UCS_OK : UCS_ERR_NO_MEMORY);
}

static void ucp_sockaddr_on_notify(uct_ep_h cm_ep, void *arg,
                                   const uct_cm_ep_server_conn_notify_args_t *args)
{
    if (args->status != UCS_OK) {
        ucp_sockaddr_tell(arg, args->status);
    }
}

static void ucp_sockaddr_on_disconnect(uct_ep_h cm_ep, void *arg)
{
    ((ucp_sockaddr_ep_t *)arg)->news.peer_left = true;
    ucp_sockaddr_tell(arg, UCS_OK);
}

static uct_ep_params_t ucp_sockaddr_cm_params(ucp_sockaddr_ep_t *self, const ucp_cm_t *cm)
{
    return (uct_ep_params_t){.field_mask = UCT_EP_PARAM_FIELD_CM | UCT_EP_PARAM_FIELD_USER_DATA |
                                           UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS |
                                           UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB,
                             .cm                = cm->uct,
                             .user_data         = self,
                             .sockaddr_cb_flags = UCT_CB_FLAG_ASYNC,
                             .disconnect_cb     = ucp_sockaddr_on_disconnect};
}

void ucp_sockaddr_disconnect(ucp_ep_t *ep)
{
    ucp_sockaddr_ep_t *self = ep->wireup.sockaddr;

    UCS_ASYNC_BLOCK(&ep->worker->async);
    if (self->cm_ep != NULL) {
        uct_ep_destroy(self->cm_ep);
        self->cm_ep = NULL;
    }
    self->grace_error = UCS_OK;
    ucs_mailbox_cancel(&ep->worker->mail, &self->mail);
    free(self->news.answer);
    self->news = (struct ucp_sockaddr_news){0};
    UCS_ASYNC_UNBLOCK(&ep->worker->async);
}

/* Tries the managers from cm_index on, until one starts to connect. If none is left, status. */
static ucs_status_t ucp_sockaddr_request(ucp_sockaddr_ep_t *self, ucs_status_t status)
{
    ucp_worker_t *worker   = self->ep->worker;
    ucs_sock_addr_t remote = ucp_cm_sockaddr(&self->remote);
    ucs_sock_addr_t local  = ucp_cm_sockaddr(&self->local);

    for (; self->cm_index < worker->wireup.sockaddr->num_cms; self->cm_index++) {
        uct_ep_params_t params =
            ucp_sockaddr_cm_params(self, &worker->wireup.sockaddr->cms[self->cm_index]);

        params.field_mask |= UCT_EP_PARAM_FIELD_SOCKADDR | UCT_EP_PARAM_FIELD_CM_RESOLVE_CB |
                             UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT |
                             (self->binds ? UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR : 0);
        params.sockaddr           = &remote;
        params.local_sockaddr     = &local;
        params.cm_resolve_cb      = ucp_sockaddr_on_resolve;
        params.sockaddr_cb_client = ucp_sockaddr_on_answer;

        UCS_ASYNC_BLOCK(&worker->async);
        status = uct_ep_create(&params, &self->cm_ep);
        UCS_ASYNC_UNBLOCK(&worker->async);
        if (status == UCS_OK) {
            return UCS_OK;
        }
    }
    return status;
}

static ucs_status_t ucp_sockaddr_try_next_cm(ucp_sockaddr_ep_t *self, ucs_status_t error)
{
    if (error == UCS_ERR_REJECTED) {
        return error;
    }
    if ((error != UCS_ERR_CONNECTION_RESET) || (++self->resets > UCP_SOCKADDR_MAX_RESETS)) {
        self->cm_index++;
    }
    ucp_sockaddr_disconnect(self->ep);
    return ucp_sockaddr_request(self, error);
}

static ucs_status_t ucp_sockaddr_take_answer(ucp_sockaddr_ep_t *self, const ucp_accept_hdr_t *hdr,
                                             size_t length)
{
    ucp_unpacked_address_t address;

    if ((length < sizeof(*hdr)) ||
        (ucp_address_unpack(hdr + 1, length - sizeof(*hdr), &address) != UCS_OK)) {
        return UCS_ERR_UNREACHABLE;
    }

    self->partner_id = hdr->ep_id;
    ucp_link_set_partner(self->ep, hdr->ep_id);
    uct_cm_ep_get_sockaddrs(self->cm_ep, &self->local, &self->remote);
    uct_cm_client_ep_conn_notify(self->cm_ep); /* if the server has left, that is told next */
    return ucp_wireup_connect(self->ep, &address);
}

/* Ends the endpoint with an error, unless a hello connects it in the meantime. */
static ucs_status_t ucp_sockaddr_begin_grace(ucp_sockaddr_ep_t *self, ucs_status_t error)
{
    ucp_sockaddr_disconnect(self->ep);
    self->grace_error = error;
    self->grace_end   = ucs_get_time() + ucs_time_from_sec(UCP_SOCKADDR_GRACE_SECONDS);
    ucp_sockaddr_service(self->ep);
    return UCS_OK;
}

void ucp_sockaddr_service(ucp_ep_t *ep)
{
    const ucp_sockaddr_ep_t *self = ep->wireup.sockaddr;

    if (self->grace_error == UCS_OK) {
        return;
    }
    if (ucs_get_time() < self->grace_end) {
        ucp_schedule_at(ep, UCP_WORK_WIREUP, self->grace_end);
    } else {
        ucp_link_fail(ep, self->grace_error);
    }
}

static ucs_status_t ucp_sockaddr_act(ucp_sockaddr_ep_t *self, const struct ucp_sockaddr_news *news)
{
    if ((news->error != UCS_OK) && !self->is_client && self->has_hello) {
        ucp_sockaddr_disconnect(self->ep); /* the client hung up before its notify arrived */
        return UCS_OK;
    }
    if (news->error != UCS_OK) {
        return self->is_client ? ucp_sockaddr_try_next_cm(self, news->error) : news->error;
    }

    if (news->answer != NULL) {
        ucs_status_t status = ucp_sockaddr_take_answer(self, news->answer, news->answer_length);
        if (status != UCS_OK) {
            return status;
        }
    }

    if (news->peer_left && self->has_hello) {
        ucp_sockaddr_disconnect(self->ep);
    } else if (news->peer_left) {
        return ucp_sockaddr_begin_grace(self, UCS_ERR_CONNECTION_RESET);
    }
    return UCS_OK;
}

static unsigned ucp_sockaddr_on_mail(ucs_mail_t *mail)
{
    ucp_sockaddr_ep_t *self = ucs_container_of(mail, ucp_sockaddr_ep_t, mail);

    UCS_ASYNC_BLOCK(&self->ep->worker->async);
    struct ucp_sockaddr_news news = self->news;
    self->news                    = (struct ucp_sockaddr_news){0};
    UCS_ASYNC_UNBLOCK(&self->ep->worker->async);

    ucs_status_t status = ucp_sockaddr_act(self, &news);
    if (status != UCS_OK) {
        ucp_link_fail(self->ep, status);
    }
    free(news.answer);
    return 1;
}

ucs_status_t ucp_sockaddr_on_hello(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_sockaddr_ep_t *self = ep->wireup.sockaddr;

    if (ep->link.peer_id != self->partner_id) {
        return UCS_ERR_CONNECTION_RESET; /* our own hello found the partner closed */
    }

    /* Most likely the peer has exited, and the end of its messages will say so. */
    if (status != UCS_OK) {
        return (ucp_ep_status(ep) == UCS_OK) ? ucp_sockaddr_begin_grace(self, status) : status;
    }

    /* A client that hears hello knows that the server has heard its own, so it hangs up first. */
    self->has_hello = true;
    if (self->is_client || (self->cm_ep == NULL)) {
        ucp_sockaddr_disconnect(ep);
    }
    return UCS_OK;
}

/* This worker's own manager of the kind that brought the request, or NULL. */
static const ucp_cm_t *ucp_sockaddr_find_cm(const ucp_worker_t *worker, ucp_conn_request_h request)
{
    for (unsigned i = 0; i < worker->wireup.sockaddr->num_cms; i++) {
        if (worker->wireup.sockaddr->cms[i].component ==
            request->worker->wireup.sockaddr->cms[request->cm_index].component) {
            return &worker->wireup.sockaddr->cms[i];
        }
    }
    return NULL;
}

static ucs_status_t ucp_sockaddr_accept(ucp_sockaddr_ep_t *self, ucp_conn_request_h request)
{
    ucp_ep_t *ep       = self->ep;
    const ucp_cm_t *cm = ucp_sockaddr_find_cm(ep->worker, request);
    struct UCS_S_PACKED {
        ucp_accept_hdr_t hdr;
        char address[UCP_ADDRESS_MAX];
    } answer;
    size_t length;

    if ((request->listener == NULL) || (cm == NULL)) {
        ucs_error("cannot accept a client: %s", (cm == NULL)
                                                    ? "this worker lacks its connection manager"
                                                    : "its listener was destroyed");
        ucp_conn_request_reject(request);
        return UCS_ERR_CANCELED;
    }

    answer.hdr.ep_id    = ep->id;
    ucs_status_t status = ucp_address_pack(ep->worker, UINT64_MAX, answer.address, &length);
    if (status != UCS_OK) {
        ucp_conn_request_reject(request);
        return status;
    }

    ucp_link_set_peer(ep, request->hdr.uuid);
    ucp_link_set_partner(ep, request->hdr.ep_id);
    self->partner_id = request->hdr.ep_id;
    self->local      = request->server;
    self->remote     = request->client;

    uct_ep_params_t params = ucp_sockaddr_cm_params(self, cm);
    params.field_mask |= UCT_EP_PARAM_FIELD_CONN_REQUEST | UCT_EP_PARAM_FIELD_PRIV_DATA |
                         UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH |
                         UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER;
    params.conn_request        = request->uct;
    params.private_data        = &answer;
    params.private_data_length = sizeof(answer.hdr) + length;
    params.sockaddr_cb_server  = ucp_sockaddr_on_notify;

    status = uct_ep_create(&params, &self->cm_ep);
    ucp_conn_request_free(request);
    if (status == UCS_OK) {
        uct_cm_ep_get_sockaddrs(self->cm_ep, &self->local, &self->remote);
    }
    return status;
}

/*
 * The listener's lock keeps another thread from destroying it under the request. This worker's is
 * taken inside that, so workers that accept each other's clients must take turns.
 */
static ucs_status_t ucp_sockaddr_accept_locked(ucp_sockaddr_ep_t *self, ucp_conn_request_h request)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    ucs_async_context_t *async  = &request->worker->async;

    pthread_mutex_lock(&turn);
    UCS_ASYNC_BLOCK(async);
    ucs_status_t status = ucp_sockaddr_accept(self, request);
    UCS_ASYNC_UNBLOCK(async);
    pthread_mutex_unlock(&turn);
    return status;
}

static ucs_status_t ucp_sockaddr_connect(ucp_sockaddr_ep_t *self, const ucp_ep_params_t *params)
{
    if (!(params->field_mask & UCP_EP_PARAM_FIELD_SOCK_ADDR)) {
        ucs_error("UCP_EP_PARAMS_FLAGS_CLIENT_SERVER needs the socket address of a server");
        return UCS_ERR_INVALID_PARAM;
    }

    self->is_client = true;
    self->binds     = params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    if (UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0) &
        UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) {
        self->client_id = self->ep->worker->client_id;
    }

    ucs_status_t status = ucp_cm_copy_sockaddr(&params->sockaddr, &self->remote);
    if ((status == UCS_OK) && self->binds) {
        status = ucp_cm_copy_sockaddr(&params->local_sockaddr, &self->local);
    }
    return (status == UCS_OK) ? ucp_sockaddr_request(self, UCS_ERR_UNSUPPORTED) : status;
}

ucs_status_t ucp_sockaddr_start(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ucp_conn_request_h request =
        UCP_PARAM(params, UCP_EP_PARAM_FIELD_CONN_REQUEST, conn_request, NULL);
    ucp_sockaddr_ep_t *self = NULL;

    ucs_status_t status = ucp_cms_open(ep->worker);
    if ((status == UCS_OK) && ((self = calloc(1, sizeof(*self))) == NULL)) {
        ucs_error("cannot create an endpoint: out of memory");
        status = UCS_ERR_NO_MEMORY;
    }
    if (status != UCS_OK) {
        if (request != NULL) {
            ucp_conn_request_reject(request);
        }
        return status;
    }

    self->ep               = ep;
    ep->wireup.sockaddr    = self;
    ep->wireup.pair.number = UCP_PAIRING_NO_NUMBER;
    ucs_mail_init(&self->mail, ucp_sockaddr_on_mail);
    return (request != NULL) ? ucp_sockaddr_accept_locked(self, request)
                             : ucp_sockaddr_connect(self, params);
}

/* The address that a client will connect from, with port 0. Connecting a UDP socket sends nothing.
 */
static void ucp_sockaddr_predict_local(const struct sockaddr_storage *remote,
                                       struct sockaddr_storage *local)
{
    ucs_sock_addr_t to = ucp_cm_sockaddr(remote);
    int fd             = socket(remote->ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0) {
        return;
    }
    if ((connect(fd, to.addr, to.addrlen) == 0) &&
        (getsockname(fd, (struct sockaddr *)local, &(socklen_t){sizeof(*local)}) == 0)) {
        ucs_sockaddr_set_port((struct sockaddr *)local, 0);
    }
    close(fd);
}

ucs_status_t ucp_sockaddr_query(const ucp_ep_t *ep, ucp_ep_attr_t *attr)
{
    struct sockaddr_storage local  = ep->wireup.sockaddr->local;
    struct sockaddr_storage remote = ep->wireup.sockaddr->remote;

    if (ep->wireup.sockaddr->cm_ep != NULL) {
        uct_cm_ep_get_sockaddrs(ep->wireup.sockaddr->cm_ep, &local, &remote);
    }
    if ((local.ss_family == AF_UNSPEC) && (ucp_ep_status(ep) == UCS_OK)) {
        ucp_sockaddr_predict_local(&remote, &local);
    }
    if (local.ss_family == AF_UNSPEC) {
        return UCS_ERR_NOT_CONNECTED;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR) {
        attr->local_sockaddr = local;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
        attr->remote_sockaddr = remote;
    }
    return UCS_OK;
}
