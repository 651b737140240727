/*
 * rdmacm_pipe.c - connecting a pipe, and passing on what librdmacm and the device say of it.
 *
 * The owner's callback may destroy the pipe, so a handler calls it once and returns. The descriptor
 * is left readable until there is nothing more to pass on, and so the handler is called again.
 */
#include "rdmacm_pipe.h"

#include <ucs/debug/assert.h>
#include <ucs/sys/sys.h>

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define UCT_RDMACM_MAX_NOTES      3
#define UCT_RDMACM_RESOLVE_MSEC   10000
#define UCT_RDMACM_NOBODY_LISTENS 8 /* InfiniBand's reason for a reject: invalid service id */

static const char uct_rdmacm_magic[] = "weft cm 1";

/* The immediate data of a note is its index here. A reject is no note, but a hang-up. */
static const uct_cm_note_t uct_rdmacm_notes[] = {UCT_CM_NOTE_REQUEST, UCT_CM_NOTE_ACCEPT,
                                                 UCT_CM_NOTE_NOTIFY, UCT_CM_NOTE_LEAVE};

ucs_status_t uct_rdmacm_failure(const char *what)
{
    ucs_diag("rdmacm: cannot %s: %m%s", what, ucs_errno_hint(errno));
    switch (errno) {
    case EADDRINUSE:
        return UCS_ERR_BUSY;
    case ENODEV:
    case EADDRNOTAVAIL:
        return UCS_ERR_NO_DEVICE;
    default:
        return UCS_ERR_UNREACHABLE;
    }
}

bool uct_rdmacm_carries_notes(const struct rdma_cm_id *id)
{
    return (id->verbs == NULL) || (id->verbs->device->transport_type == IBV_TRANSPORT_IB);
}

struct rdma_event_channel *uct_rdmacm_create_channel(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();

    if (channel != NULL) {
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    }
    return channel;
}

static uct_rdmacm_pipe_t *uct_rdmacm_pipe_create(void)
{
    uct_rdmacm_pipe_t *pipe = calloc(1, sizeof(*pipe));

    if ((pipe == NULL) || ((pipe->events = uct_rdmacm_create_channel()) == NULL)) {
        free(pipe);
        return NULL;
    }
    ucs_list_head_init(&pipe->list);
    return pipe;
}

void uct_rdmacm_pipe_hang_up(uct_rdmacm_pipe_t *pipe)
{
    uct_rdmacm_pipe_unwatch(pipe);
    if ((pipe->id != NULL) && (pipe->id->qp != NULL)) {
        rdma_disconnect(pipe->id);
    }
}

void uct_rdmacm_pipe_destroy(uct_rdmacm_pipe_t *pipe)
{
    uct_rdmacm_pipe_hang_up(pipe);
    if ((pipe->id != NULL) && (pipe->id->qp != NULL)) {
        rdma_destroy_qp(pipe->id);
    }
    if (pipe->mr != NULL) {
        ibv_dereg_mr(pipe->mr);
    }
    if (pipe->cq != NULL) {
        ibv_destroy_cq(pipe->cq);
    }
    if (pipe->completions != NULL) {
        ibv_destroy_comp_channel(pipe->completions);
    }
    if (pipe->id != NULL) {
        rdma_destroy_id(pipe->id);
    }
    rdma_destroy_event_channel(pipe->events);
    ucs_list_del(&pipe->list);
    free(pipe);
}

/* False and errno on failure. */
static bool uct_rdmacm_pipe_create_qp(uct_rdmacm_pipe_t *pipe)
{
    struct ibv_context *context = pipe->id->verbs;

    if (((pipe->completions = ibv_create_comp_channel(context)) == NULL) ||
        ((pipe->cq = ibv_create_cq(context, 2 * UCT_RDMACM_MAX_NOTES, NULL, pipe->completions,
                                   0)) == NULL)) {
        return false;
    }
    fcntl(pipe->completions->fd, F_SETFL, O_NONBLOCK);

    struct ibv_qp_init_attr init = {.send_cq = pipe->cq,
                                    .recv_cq = pipe->cq,
                                    .qp_type = IBV_QPT_RC,
                                    .cap     = {.max_send_wr  = UCT_RDMACM_MAX_NOTES,
                                                .max_recv_wr  = UCT_RDMACM_MAX_NOTES,
                                                .max_send_sge = 1,
                                                .max_recv_sge = 1}};
    if ((rdma_create_qp(pipe->id, NULL, &init) != 0) ||
        ((pipe->mr = (ibv_reg_mr)(pipe->id->qp->pd, &pipe->body, sizeof(pipe->body),
                                  IBV_ACCESS_LOCAL_WRITE)) == NULL)) {
        return false;
    }

    struct ibv_sge sge = {(uintptr_t)pipe->body.in, sizeof(pipe->body.in), pipe->mr->lkey};
    struct ibv_recv_wr *bad;

    errno = ibv_req_notify_cq(pipe->cq, 0);
    for (int i = 0; (i < UCT_RDMACM_MAX_NOTES) && (errno == 0); ++i) {
        errno = ibv_post_recv(pipe->id->qp,
                              &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = i == 0}, &bad);
    }
    return errno == 0;
}

static struct rdma_conn_param uct_rdmacm_conn_param(void)
{
    return (struct rdma_conn_param){.private_data     = uct_rdmacm_magic,
                                    .private_data_len = sizeof(uct_rdmacm_magic),
                                    .retry_count      = 7};
}

static void uct_rdmacm_pipe_lose(uct_rdmacm_pipe_t *pipe, ucs_status_t cause)
{
    pipe->cause = cause;
    uct_rdmacm_pipe_unwatch(pipe);
    pipe->cb(pipe, UCT_RDMACM_GOT_LOSS);
}

/* Returns whether it called the pipe's owner. */
static bool uct_rdmacm_pipe_read_note(uct_rdmacm_pipe_t *pipe)
{
    struct ibv_wc wc;

    if ((pipe->cq == NULL) || (ibv_poll_cq(pipe->cq, 1, &wc) != 1) ||
        (wc.status == IBV_WC_WR_FLUSH_ERR)) {
        return false; /* an event will say why the queue pair was stopped */
    }

    if ((wc.status != IBV_WC_SUCCESS) || !(wc.wc_flags & IBV_WC_WITH_IMM) ||
        (be32toh(wc.imm_data) >= ucs_static_array_size(uct_rdmacm_notes))) {
        uct_rdmacm_pipe_lose(pipe, UCS_ERR_CONNECTION_RESET);
    } else {
        pipe->in_length = wc.byte_len;
        pipe->note      = uct_rdmacm_notes[be32toh(wc.imm_data)];
        pipe->cb(pipe, UCT_RDMACM_GOT_NOTE);
    }
    return true;
}

static void uct_rdmacm_pipe_handle_completion(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_rdmacm_pipe_t *pipe = arg;
    struct ibv_cq *cq;
    void *context;

    ibv_req_notify_cq(pipe->cq, 0);
    if (!uct_rdmacm_pipe_read_note(pipe) &&
        (ibv_get_cq_event(pipe->completions, &cq, &context) == 0)) {
        ibv_ack_cq_events(cq, 1);
    }
}

static void uct_rdmacm_pipe_handle_event(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_rdmacm_pipe_t *pipe = arg;
    struct rdma_cm_event *event;

    if (uct_rdmacm_pipe_read_note(pipe) || (rdma_get_cm_event(pipe->events, &event) != 0)) {
        return;
    }

    enum rdma_cm_event_type type = event->event;
    int reason                   = event->status;
    rdma_ack_cm_event(event);
    ucs_debug("rdmacm: %s, status %d", rdma_event_str(type), reason);

    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!uct_rdmacm_carries_notes(pipe->id)) {
            uct_rdmacm_pipe_lose(pipe, UCS_ERR_UNREACHABLE);
        } else if (rdma_resolve_route(pipe->id, UCT_RDMACM_RESOLVE_MSEC) != 0) {
            uct_rdmacm_pipe_lose(pipe, uct_rdmacm_failure("find a route"));
        }
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        pipe->cb(pipe, UCT_RDMACM_GOT_ROUTE);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        pipe->cb(pipe, UCT_RDMACM_GOT_OPEN);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        uct_rdmacm_pipe_lose(pipe, UCS_ERR_CONNECTION_RESET);
        break;
    case RDMA_CM_EVENT_REJECTED:
        uct_rdmacm_pipe_lose(pipe, (reason == UCT_RDMACM_NOBODY_LISTENS) ? UCS_ERR_NOT_CONNECTED
                                                                         : UCS_ERR_UNREACHABLE);
        break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        uct_rdmacm_pipe_lose(pipe, UCS_ERR_UNREACHABLE);
        break;
    }
}

static ucs_status_t uct_rdmacm_pipe_watch_completions(uct_rdmacm_pipe_t *pipe)
{
    if (pipe->completions == NULL) {
        return UCS_OK;
    }
    return ucs_async_set_event_handler(pipe->async->mode, pipe->completions->fd,
                                       UCS_EVENT_SET_EVREAD, uct_rdmacm_pipe_handle_completion,
                                       pipe, pipe->async);
}

ucs_status_t uct_rdmacm_pipe_watch(uct_rdmacm_pipe_t *pipe, ucs_async_context_t *async,
                                   uct_rdmacm_cb_t cb, void *owner)
{
    ucs_assert(pipe->async == NULL);
    pipe->async = async;
    pipe->cb    = cb;
    pipe->owner = owner;

    ucs_status_t status =
        ucs_async_set_event_handler(async->mode, pipe->events->fd, UCS_EVENT_SET_EVREAD,
                                    uct_rdmacm_pipe_handle_event, pipe, async)
            ?: uct_rdmacm_pipe_watch_completions(pipe);
    if (status != UCS_OK) {
        uct_rdmacm_pipe_unwatch(pipe);
    }
    return status;
}

void uct_rdmacm_pipe_unwatch(uct_rdmacm_pipe_t *pipe)
{
    if (pipe->async != NULL) {
        pipe->async = NULL;
        ucs_async_remove_handler(pipe->events->fd, 1);
        if (pipe->completions != NULL) {
            ucs_async_remove_handler(pipe->completions->fd, 1);
        }
    }
}

ucs_status_t uct_rdmacm_pipe_resolve(const struct sockaddr *local, const struct sockaddr *server,
                                     uct_rdmacm_pipe_t **pipe_p)
{
    uct_rdmacm_pipe_t *pipe = uct_rdmacm_pipe_create();
    if (pipe == NULL) {
        return uct_rdmacm_failure("create an event channel");
    }

    if ((rdma_create_id(pipe->events, &pipe->id, NULL, RDMA_PS_TCP) != 0) ||
        (rdma_resolve_addr(pipe->id, (struct sockaddr *)local, (struct sockaddr *)server,
                           UCT_RDMACM_RESOLVE_MSEC) != 0)) {
        ucs_status_t status = uct_rdmacm_failure("resolve the server's address");
        uct_rdmacm_pipe_destroy(pipe);
        return status;
    }

    *pipe_p = pipe;
    return UCS_OK;
}

ucs_status_t uct_rdmacm_pipe_connect(uct_rdmacm_pipe_t *pipe)
{
    struct rdma_conn_param param = uct_rdmacm_conn_param();

    if (!uct_rdmacm_pipe_create_qp(pipe) || (rdma_connect(pipe->id, &param) != 0)) {
        return uct_rdmacm_failure("connect");
    }
    return uct_rdmacm_pipe_watch_completions(pipe);
}

uct_rdmacm_pipe_t *uct_rdmacm_pipe_accept(struct rdma_cm_event *request)
{
    struct rdma_conn_param param = uct_rdmacm_conn_param();
    struct rdma_cm_id *id        = request->id;
    bool is_ours =
        uct_rdmacm_carries_notes(id) &&
        (request->param.conn.private_data_len >= param.private_data_len) &&
        !memcmp(request->param.conn.private_data, uct_rdmacm_magic, param.private_data_len);

    rdma_ack_cm_event(request);
    uct_rdmacm_pipe_t *pipe = is_ours ? uct_rdmacm_pipe_create() : NULL;
    if (pipe == NULL) {
        rdma_reject(id, NULL, 0);
        rdma_destroy_id(id);
        return NULL;
    }

    pipe->id = id;
    if ((rdma_migrate_id(id, pipe->events) != 0) || !uct_rdmacm_pipe_create_qp(pipe) ||
        (rdma_accept(id, &param) != 0)) {
        uct_rdmacm_failure("accept a connection");
        uct_rdmacm_pipe_destroy(pipe);
        return NULL;
    }
    return pipe;
}

static uint32_t uct_rdmacm_encode(uct_cm_note_t note)
{
    uint32_t index = 0;

    ucs_assert((note != UCT_CM_NOTE_REJECT) && (note != UCT_CM_NOTE_FOREIGN));
    while (uct_rdmacm_notes[index] != note) {
        ++index;
    }
    return htobe32(index);
}

void uct_rdmacm_pipe_send(uct_rdmacm_pipe_t *pipe, uct_cm_note_t note, const void *body,
                          size_t length)
{
    struct ibv_sge sge    = {(uintptr_t)pipe->body.out, length, pipe->mr->lkey};
    struct ibv_send_wr wr = {.sg_list  = &sge,
                             .num_sge  = length != 0,
                             .opcode   = IBV_WR_SEND_WITH_IMM,
                             .imm_data = uct_rdmacm_encode(note)};
    struct ibv_send_wr *bad;

    ucs_assert(length <= sizeof(pipe->body.out));
    if (length != 0) {
        memcpy(pipe->body.out, body, length);
    }
    if (ibv_post_send(pipe->id->qp, &wr, &bad) != 0) {
        rdma_disconnect(pipe->id);
    }
}

void uct_rdmacm_pipe_name_device(const uct_rdmacm_pipe_t *pipe, char name[UCT_DEVICE_NAME_MAX])
{
    name[0] = '\0';
    if (pipe->id->verbs != NULL) {
        snprintf(name, UCT_DEVICE_NAME_MAX, "%.*s:%u", UCT_MD_NAME_MAX,
                 pipe->id->verbs->device->name, pipe->id->port_num);
    }
}
