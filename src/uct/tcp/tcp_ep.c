/*
 * tcp_ep.c - endpoints, and when a send is written, gathered or refused.
 *
 * A write costs as much as hundreds of small messages, but a send that has been accepted must not
 * depend on a later call, nor on the life of the process. So none is accepted before there is a
 * socket, and a send is written at once, except inside progress, which writes what it gathered
 * before it returns. A burst is refused: that moves it to the pending queue, and so into progress.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/sys.h>
#include <uct/base/uct_iov.h>

#include <stdlib.h>

/* A burst is this many writes, with no progress call and at most these nanoseconds between. */
#define UCT_TCP_BURST_WRITES 2
#define UCT_TCP_BURST_GAP    3000

/* After a burst of which so many sends were gathered, one write is enough to begin the next. */
#define UCT_TCP_LONG_BURST 8

/* How far into its write a large payload begins. */
#define UCT_TCP_PAYLOAD_OFFSET 256

typedef struct uct_tcp_waiter {
    ucs_list_link_t link;
    uct_tcp_ep_t *ep;
    uct_completion_t *comp;
    uint64_t end;  /* Due once the output has been written up to here. */
    bool is_flush; /* Then it must have been delivered, and this question answered. */
    uint64_t ask;
} uct_tcp_waiter_t;

static uct_tcp_ep_t *uct_tcp_ep(uct_ep_h ep)
{
    return (uct_tcp_ep_t *)ep;
}

static uct_tcp_iface_t *uct_tcp_ep_iface(const uct_tcp_ep_t *ep)
{
    return uct_tcp_iface(ep->super.super.iface);
}

/* Needs the lock, like the next two. */
static void uct_tcp_ep_count_patience(uct_tcp_ep_t *ep)
{
    uct_tcp_conn_t *conn = ep->conn;

    ++conn->num_eps[ep->patience];
    if ((ep->patience == UCT_PATIENCE_LONG) && !conn->said_patient) {
        conn->said_patient = true;
        uct_tcp_send_control(conn, UCT_TCP_FRAME_PATIENT, 0);
    }
}

/* A token is random, so no peer's is as near to another's as a rail's key. */
static uint64_t uct_tcp_ep_key(const uct_tcp_ep_t *ep)
{
    return ep->peer.token + ep->rail_ips;
}

static uct_tcp_conn_t *uct_tcp_ep_connect(const uct_tcp_ep_t *ep)
{
    uct_tcp_conn_t *conn =
        uct_tcp_conn_create(uct_tcp_ep_iface(ep), ep->peer.token, uct_tcp_ep_key(ep), true);

    if (conn == NULL) {
        return NULL;
    }
    conn->session.id   = ucs_random_u64();
    conn->peer.port    = ep->peer.port;
    conn->peer.num_ips = ep->num_ips;
    conn->peer.home    = ep->rail_ips ?: uct_tcp_first_ips(ep->num_ips);
    conn->is_rail      = ep->rail_ips != 0;
    memcpy(conn->peer.ips, ep->ips, ep->num_ips * sizeof(ep->ips[0]));
    return (uct_tcp_dial_home(conn) == UCS_OK) ? conn : NULL;
}

/* Gives the endpoint a channel, whose first frame leaves with the next write. */
static ucs_status_t uct_tcp_ep_attach(uct_tcp_ep_t *ep)
{
    uct_tcp_iface_t *iface = uct_tcp_ep_iface(ep);
    uct_tcp_conn_t *conn =
        ucs_hash_get(&iface->listed, uct_tcp_ep_key(ep)) ?: uct_tcp_ep_connect(ep);

    if (conn == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    int32_t channel = uct_tcp_channels_add(&conn->eps, ep, &ep->serial);
    if (channel < 0) {
        return channel;
    }

    ep->conn    = conn;
    ep->channel = channel;
    ep->end     = 0;
    ep->ask     = 0;
    uct_tcp_send_control(conn, UCT_TCP_FRAME_OPEN, channel);
    uct_tcp_ep_count_patience(ep);
    return UCS_OK;
}

void uct_tcp_ep_set_patience(uct_ep_h tl_ep, uct_patience_t patience)
{
    uct_tcp_ep_t *ep      = uct_tcp_ep(tl_ep);
    uct_patience_t before = ep->patience;

    ep->patience = patience;
    if (ep->conn != NULL) {
        uct_tcp_lock(ep->conn->iface);
        --ep->conn->num_eps[before];
        uct_tcp_ep_count_patience(ep);
        uct_tcp_send_write(ep->conn);
        uct_tcp_unlock(ep->conn->iface);
    }
}

static uct_completion_t *uct_tcp_waiter_destroy(uct_tcp_waiter_t *waiter)
{
    uct_completion_t *comp = waiter->comp;

    --waiter->ep->num_waiters;
    ucs_list_del(&waiter->link);
    free(waiter);
    return comp;
}

/* Removes the endpoint's oldest waiter, of which it must have one. */
static uct_completion_t *uct_tcp_ep_take_completion(uct_tcp_ep_t *ep)
{
    uct_tcp_waiter_t *waiter = ucs_list_head(&ep->conn->out.waiters, uct_tcp_waiter_t, link);

    while (waiter->ep != ep) {
        waiter = ucs_container_of(waiter->link.next, uct_tcp_waiter_t, link);
    }
    return uct_tcp_waiter_destroy(waiter);
}

/* Makes @a comp wait for the endpoint's messages so far. */
static ucs_status_t uct_tcp_ep_wait(uct_tcp_ep_t *ep, uct_completion_t *comp, bool is_flush)
{
    if (comp == NULL) {
        return UCS_INPROGRESS;
    }

    uct_tcp_waiter_t *waiter = malloc(sizeof(*waiter));
    if (waiter == NULL) {
        return uct_tcp_fail("allocate a completion");
    }

    *waiter = (uct_tcp_waiter_t){
        .ep = ep, .comp = comp, .end = ep->end, .is_flush = is_flush, .ask = ep->ask};
    ucs_list_add_tail(&ep->conn->out.waiters, &waiter->link);
    ++ep->num_waiters;
    return UCS_INPROGRESS;
}

unsigned uct_tcp_eps_complete(uct_tcp_conn_t *conn, ucs_status_t error)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&conn->out.waiters); ++count) {
        uct_tcp_waiter_t *waiter = ucs_list_head(&conn->out.waiters, uct_tcp_waiter_t, link);

        uct_tcp_lock(conn->iface);
        bool due = waiter->is_flush ? ((waiter->end <= conn->out.delivered) &&
                                       (waiter->ask <= conn->flush.answered))
                                    : (waiter->end <= conn->out.written);
        uct_tcp_unlock(conn->iface);
        if (!due && (error == UCS_OK)) {
            break;
        }
        uct_invoke_completion(uct_tcp_waiter_destroy(waiter), due ? UCS_OK : error);
    }
    return count;
}

/* A message that has begun is finished from a copy, since the stream has no way to take it back. */
static void uct_tcp_ep_release_payload(uct_tcp_ep_t *ep)
{
    uct_tcp_lock(ep->conn->iface);
    if ((ep->conn->out.num_payload != 0) && (ep->conn->out.payload_owner == ep)) {
        uct_tcp_send_copy_payload(ep->conn);
    }
    uct_tcp_unlock(ep->conn->iface);
}

void uct_tcp_ep_detach(uct_tcp_ep_t *ep)
{
    uct_tcp_conn_t *conn = ep->conn;

    if (conn == NULL) {
        return;
    }

    ucs_assert(ep->num_waiters == 0);
    uct_tcp_ep_release_payload(ep);
    if (conn->out.last_pending == ep) {
        conn->out.last_pending = NULL;
    }

    uct_tcp_lock(conn->iface);
    ep->conn = NULL;
    --conn->num_eps[ep->patience];
    uct_tcp_channels_remove(&conn->eps, ep->channel);
    uct_tcp_send_control(conn, UCT_TCP_FRAME_CLOSE, ep->channel);
    uct_tcp_send_write(conn);
    if (conn->eps.count == 0) {
        uct_tcp_conn_post_news(conn);
    }
    uct_tcp_unlock(conn->iface);
}

void uct_tcp_ep_fail(uct_tcp_ep_t *ep, ucs_status_t error, const char *cause)
{
    uct_tcp_iface_t *iface = uct_tcp_ep_iface(ep);
    uct_tcp_failure_t failure;

    uct_tcp_lock(iface);
    uct_tcp_conn_explain(ep->conn, error, cause, &failure);
    iface->super.super.has_delivered = ep->end <= ep->conn->out.delivered;
    uct_tcp_unlock(iface);

    uct_tcp_ep_detach(ep);
    uct_base_ep_fail(&ep->super, error);
    iface->super.super.failure = NULL;
}

static void uct_tcp_ep_cancel(uct_tcp_ep_t *ep)
{
    ep->super.gate = uct_base_ep_is_failed(&ep->super) ? ep->super.gate : UCS_ERR_CANCELED;
    if (ep->conn != NULL) {
        uct_tcp_ep_release_payload(ep);
    }
    while (ep->num_waiters != 0) {
        uct_invoke_completion(uct_tcp_ep_take_completion(ep), UCS_ERR_CANCELED);
    }
    uct_tcp_ep_detach(ep);
}

/* The object has room for @a num_ips addresses at its end. */
static UCS_CLASS_INIT_FUNC(uct_tcp_ep_t, uct_iface_h iface, const void *iface_addr,
                           const struct in6_addr *ips, unsigned num_ips, unsigned rail_ips)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, uct_base_iface(iface));

    memcpy(&self->peer, iface_addr, sizeof(self->peer));
    memcpy(self->ips, ips, num_ips * sizeof(ips[0]));
    self->num_ips  = num_ips;
    self->rail_ips = rail_ips;
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_tcp_ep_t)
{
    uct_tcp_ep_cancel(self);
}

UCS_CLASS_DEFINE(uct_tcp_ep_t, uct_base_ep_t);

ucs_status_t uct_tcp_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    const uint64_t needed  = UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    uct_tcp_iface_t *iface = uct_tcp_iface(params->iface);
    struct in6_addr ips[UCT_TCP_MAX_IPS];

    if ((params->field_mask & needed) != needed) {
        ucs_error("tcp: an endpoint needs the peer's device address and interface address");
        return UCS_ERR_INVALID_PARAM;
    }

    if ((params->field_mask & UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH) &&
        !uct_tcp_address_is_valid(params->dev_addr, params->dev_addr_length)) {
        ucs_error("tcp: the peer's device address is damaged");
        return UCS_ERR_INVALID_ADDR;
    }

    unsigned num_ips = uct_tcp_address_candidates(&iface->host, params->dev_addr, ips);
    if (num_ips == 0) {
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_CLASS_NEW_COMPACT(uct_tcp_ep_t, num_ips * sizeof(ips[0]), ep_p, params->iface,
                                 params->iface_addr, ips, num_ips, 0);
}

ucs_status_t uct_tcp_ep_open_rail(uct_ep_h tl_ep, const uct_link_t *link, uct_ep_h *rail_p)
{
    const uct_tcp_ep_t *ep = uct_tcp_ep(tl_ep);

    ucs_assert(link->route != 0);
    return UCS_CLASS_NEW_COMPACT(uct_tcp_ep_t, ep->num_ips * sizeof(ep->ips[0]), rail_p,
                                 tl_ep->iface, &ep->peer, ep->ips, ep->num_ips, link->route);
}

void uct_tcp_ep_destroy(uct_ep_h ep)
{
    UCS_CLASS_DELETE(uct_tcp_ep_t, ep);
}

static void uct_tcp_put_off(const uct_tcp_iface_t *iface)
{
    const uct_ext_hooks_t *hooks = &iface->super.super.hooks;

    if ((hooks->put_off != NULL) && !iface->in_progress) {
        hooks->put_off(hooks->arg);
    }
}

static bool uct_tcp_may_gather(const uct_tcp_iface_t *iface)
{
    const uct_ext_hooks_t *hooks = &iface->super.super.hooks;

    return (hooks->may_gather == NULL) || hooks->may_gather(hooks->arg);
}

static bool uct_tcp_conn_has_room(uct_tcp_conn_t *conn)
{
    if (conn->state == UCT_TCP_CONNECTING) {
        uct_tcp_put_off(conn->iface);
    }
    return (conn->state == UCT_TCP_OPEN) && (conn->error == UCS_OK) && !conn->out.blocked;
}

/* How many writes in quick succession a write now would follow. */
static unsigned uct_tcp_conn_burst(const uct_tcp_conn_t *conn)
{
    const uct_tcp_output_t *out = &conn->out;

    return ((out->burst_turn == conn->iface->turn) && (ucs_get_time() < out->burst_end))
               ? out->burst
               : 0;
}

static bool uct_tcp_conn_takes_copy(uct_tcp_conn_t *conn)
{
    uct_tcp_output_t *out = &conn->out;
    unsigned writes       = (out->gathered >= UCT_TCP_LONG_BURST) ? 1 : UCT_TCP_BURST_WRITES;

    if (!uct_tcp_conn_has_room(conn)) {
        return false;
    }

    /* Output that is held was promised a next send, which must not be refused. */
    if ((out->written == out->queued) && (uct_tcp_conn_burst(conn) >= writes) &&
        uct_tcp_may_gather(conn->iface)) {
        /* Only progress ends it now, however long the user takes to queue the send. */
        out->burst                = UCT_TCP_BURST_WRITES;
        out->burst_end            = UCS_TIME_INFINITY;
        out->gathered             = 0;
        conn->iface->refused_turn = conn->iface->turn;
        uct_tcp_put_off(conn->iface);
        return false;
    }
    return true;
}

/* Room on a connection is for the endpoints that have been waiting for it, before any new send. */
static bool uct_tcp_ep_may_take_room(uct_tcp_ep_t *ep)
{
    const uct_tcp_ep_t *other = ep->conn->out.last_pending;
    uct_tcp_iface_t *iface    = ep->conn->iface;

    if ((other != NULL) && (other->super.gate == UCS_ERR_NO_RESOURCE) &&
        uct_base_ep_is_out_of_turn(&ep->super)) {
        iface->refused_turn = iface->turn;
        return false;
    }
    return true;
}

bool uct_tcp_ep_can_send(uct_base_ep_t *base)
{
    uct_tcp_ep_t *ep = uct_tcp_ep(&base->super);

    if (ep->conn == NULL) {
        return true;
    }

    uct_tcp_lock(ep->conn->iface);
    bool result = uct_tcp_conn_takes_copy(ep->conn) && uct_tcp_ep_may_take_room(ep);
    uct_tcp_unlock(ep->conn->iface);
    if (!result) {
        ep->conn->out.last_pending = ep;
    }
    return result;
}

/*
 * Finds room for a frame with up to @a length bytes to copy, and returns a pointer to where they
 * go, with the lock held. Or returns an error pointer, without it. A forced send has no is_ready.
 */
static ucs_status_ptr_t uct_tcp_ep_begin(uct_tcp_ep_t *ep, size_t length,
                                         bool (*is_ready)(uct_tcp_conn_t *conn))
{
    uct_tcp_iface_t *iface = uct_tcp_ep_iface(ep);

    uct_tcp_lock(iface);
    ucs_status_t status = (ep->conn != NULL) ? UCS_OK : uct_tcp_ep_attach(ep);
    if ((status == UCS_OK) && (is_ready != NULL) &&
        !(is_ready(ep->conn) && uct_tcp_ep_may_take_room(ep))) {
        uct_iface_count(&iface->super, UCT_STAT_QUEUE_FULL, 1);
        status = UCS_ERR_NO_RESOURCE;
    }

    if (status == UCS_OK) {
        char *room =
            uct_tcp_send_reserve(ep->conn, sizeof(uct_tcp_frame_t) + length + UCT_TCP_ALIGN);
        if (room != NULL) {
            return room + sizeof(uct_tcp_frame_t);
        }
        status = UCS_ERR_NO_MEMORY;
    }
    uct_tcp_unlock(iface);
    return UCS_STATUS_PTR(status);
}

/* Adds the frame whose first @a copied bytes are at @a data. The padding goes right behind them. */
static void uct_tcp_ep_add_frame(uct_tcp_ep_t *ep, uct_tcp_frame_t frame, char *data, size_t copied)
{
    uct_base_iface_t *iface = &ep->conn->iface->super;

    frame.channel = ep->channel;
    memcpy(data - sizeof(frame), &frame, sizeof(frame));
    memset(data + copied, 0, UCT_TCP_ALIGN);
    uct_tcp_send_commit(ep->conn, sizeof(frame) + copied + uct_tcp_padding(frame.length));
    ep->end = ep->conn->out.end = ep->conn->out.queued;

    if (frame.type == UCT_TCP_FRAME_PUT) {
        ep->ask = ep->conn->flush.needed = ep->conn->flush.asked + 1;
        uct_iface_count_op(iface, UCT_STAT_PUT, frame.length - copied);
    } else {
        uct_iface_trace_am(iface, UCT_AM_TRACE_TYPE_SEND, frame.type, data, copied);
        uct_iface_count_op(iface, UCT_STAT_AM, frame.length);
    }
}

/* Sends the message that was copied to where uct_tcp_ep_begin() said, and drops the lock. */
static void uct_tcp_ep_finish(uct_tcp_ep_t *ep, uint8_t id, char *data, size_t length, bool more)
{
    uct_tcp_conn_t *conn   = ep->conn;
    uct_tcp_iface_t *iface = conn->iface;
    uct_tcp_output_t *out  = &conn->out;

    uct_tcp_ep_add_frame(ep, (uct_tcp_frame_t){.length = length, .type = id}, data, length);
    out->gathered += iface->in_progress && (out->burst_end == UCS_TIME_INFINITY) &&
                     (iface->turn == out->burst_turn + 1);
    if ((more || iface->in_progress) && (out->tail < UCT_TCP_BATCH_SIZE)) {
        uct_tcp_list_join(&iface->held, &out->held_link);
    } else if (iface->in_progress) {
        uct_tcp_send_write(conn);
    } else {
        out->burst      = uct_tcp_conn_burst(conn) + 1;
        out->burst_turn = iface->turn;
        uct_tcp_send_write(conn);
        iface->last_activity = ucs_get_time();
        out->burst_end       = iface->last_activity + UCT_TCP_BURST_GAP;
    }
    uct_tcp_unlock(iface);
}

ucs_status_t uct_tcp_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    size_t length       = uct_iov_total_length(iov, iovcnt);
    ucs_status_t status = uct_ep_check_am(ep, id, length, UCT_TCP_MAX_COPY);
    if (status != UCS_OK) {
        return status;
    }

    char *data = uct_tcp_ep_begin(uct_tcp_ep(ep), length, uct_tcp_conn_takes_copy);
    if (UCS_PTR_IS_ERR(data)) {
        return UCS_PTR_STATUS(data);
    }

    uct_iov_gather(data, iov, iovcnt);
    uct_tcp_ep_finish(uct_tcp_ep(ep), id, data, length, false);
    return UCS_OK;
}

ucs_status_t uct_tcp_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                 unsigned length)
{
    uct_iov_t iov[] = {{.buffer = &header, .length = sizeof(header), .count = 1},
                       {.buffer = (void *)payload, .length = length, .count = 1}};

    return uct_tcp_ep_am_short_iov(ep, id, iov, 2);
}

ssize_t uct_tcp_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg,
                            unsigned flags)
{
    bool is_forced      = flags & UCT_SEND_FLAG_FORCE;
    ucs_status_t status = uct_ep_check_am(ep, id, 0, 0);
    if ((status != UCS_OK) && !(is_forced && (status == UCS_ERR_NO_RESOURCE))) {
        return status;
    }

    char *data = uct_tcp_ep_begin(uct_tcp_ep(ep), UCT_TCP_MAX_COPY,
                                  is_forced ? NULL : uct_tcp_conn_takes_copy);
    if (UCS_PTR_IS_ERR(data)) {
        return UCS_PTR_STATUS(data);
    }

    size_t length = pack(data, arg);
    uct_tcp_ep_finish(uct_tcp_ep(ep), id, data, length, flags & UCT_SEND_FLAG_MORE);
    return length;
}

/*
 * The kernel often copies a write to the start of a page, and AMD processors copy several times
 * slower to a page offset up to 31 bytes past the source's. Behind a bare header, that would hit
 * every buffer that is page aligned or that malloc() has mapped. Returns the new place for data.
 */
static char *uct_tcp_add_filler(uct_tcp_conn_t *conn, char *data, unsigned header_length)
{
    const size_t frame_size = sizeof(uct_tcp_frame_t);
    size_t size =
        ucs_align_down(UCT_TCP_PAYLOAD_OFFSET - frame_size - header_length, UCT_TCP_ALIGN);
    uct_tcp_frame_t filler = {.length = size - frame_size, .type = UCT_TCP_FRAME_FILLER};

    memcpy(data - frame_size, &filler, frame_size);
    memset(data, 0, filler.length);
    uct_tcp_send_commit(conn, size);
    return data + size;
}

static ucs_status_t uct_tcp_ep_send_zcopy(uct_tcp_ep_t *ep, uint8_t type, const void *header,
                                          unsigned header_length, const uct_iov_t *iov,
                                          size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    size_t length       = uct_iov_total_length(iov, iovcnt);
    ucs_status_t status = UCS_OK;

    char *data = uct_tcp_ep_begin(ep, UCT_TCP_PAYLOAD_OFFSET, uct_tcp_conn_has_room);
    if (UCS_PTR_IS_ERR(data)) {
        return UCS_PTR_STATUS(data);
    }

    uct_tcp_conn_t *conn  = ep->conn;
    uct_tcp_output_t *out = &conn->out;
    uct_tcp_frame_t frame = {
        .length = header_length + length, .type = type, .header_length = header_length};

    if (length > UCT_TCP_MAX_COPY) {
        data = uct_tcp_add_filler(conn, data, header_length);
    }
    if (header_length != 0) {
        memcpy(data, header, header_length);
    }
    out->mark               = data + header_length - out->buffer;
    out->num_payload        = uct_iov_to_iovec(out->payload, iov, iovcnt, 0, &length);
    out->payload_owner      = ep;
    out->end_before_payload = out->end;
    out->queued += length;
    uct_tcp_ep_add_frame(ep, frame, data, header_length);
    out->end_of_payload = out->end;
    uct_tcp_send_write(conn);

    if (flags & UCT_SEND_FLAG_RELEASE) {
        uct_tcp_ep_release_payload(ep);
    } else if (out->written != out->queued) {
        status = uct_tcp_ep_wait(ep, comp, false);
    }
    if (UCS_STATUS_IS_ERR(status)) {
        uct_tcp_conn_break(conn, status);
    }
    conn->iface->last_activity = ucs_get_time();
    uct_tcp_unlock(conn->iface);
    return status;
}

ucs_status_t uct_tcp_ep_am_zcopy(uct_ep_h tl_ep, uint8_t id, const void *header,
                                 unsigned header_length, const uct_iov_t *iov, size_t iovcnt,
                                 unsigned flags, uct_completion_t *comp)
{
    if (iovcnt > UCT_TCP_MAX_IOV) {
        return uct_ep_over_limit(tl_ep, "number of buffers", iovcnt, UCT_TCP_MAX_IOV);
    }
    if (header_length > UCT_TCP_MAX_HEADER) {
        return uct_ep_over_limit(tl_ep, "header length", header_length, UCT_TCP_MAX_HEADER);
    }

    size_t length       = uct_iov_total_length(iov, iovcnt);
    ucs_status_t status = uct_ep_check_am(tl_ep, id, header_length + length, UCT_TCP_MAX_ZCOPY);
    if (status != UCS_OK) {
        return status;
    }
    return uct_tcp_ep_send_zcopy(uct_tcp_ep(tl_ep), id, header, header_length, iov, iovcnt, flags,
                                 comp);
}

ucs_status_t uct_tcp_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov, size_t iovcnt,
                                  uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_tcp_ep_t *ep = uct_tcp_ep(tl_ep);

    if (iovcnt > UCT_TCP_MAX_IOV) {
        return uct_ep_over_limit(tl_ep, "number of buffers", iovcnt, UCT_TCP_MAX_IOV);
    }

    size_t length = uct_iov_total_length(iov, iovcnt);
    if (length > UCT_TCP_MAX_PUT) {
        return uct_ep_over_limit(tl_ep, "length", length, UCT_TCP_MAX_PUT);
    }
    if ((ep->super.gate != UCS_OK) || (length == 0)) {
        return ep->super.gate;
    }
    return uct_tcp_ep_send_zcopy(ep, UCT_TCP_FRAME_PUT, &remote_addr, sizeof(remote_addr), iov,
                                 iovcnt, 0, comp);
}

static uct_tcp_ep_t *uct_tcp_eps_find(const uct_tcp_conn_t *conn, uint32_t serial)
{
    for (uint32_t i = 0; i < conn->eps.capacity; ++i) {
        uct_tcp_ep_t *ep = conn->eps.slots[i];
        if ((ep != NULL) && (ep->serial == serial)) {
            return ep;
        }
    }
    return NULL;
}

/* Fails one endpoint, if it is still there, and leaves the connection to the others. */
static void uct_tcp_eps_fail_one(uct_tcp_conn_t *conn, uint32_t serial, ucs_status_t error,
                                 const char *cause)
{
    uct_tcp_ep_t *ep;

    /* A completion may destroy the endpoint, so it is looked up again after each. */
    while (((ep = uct_tcp_eps_find(conn, serial)) != NULL) && (ep->num_waiters != 0)) {
        uct_tcp_ep_release_payload(ep);
        uct_invoke_completion(uct_tcp_ep_take_completion(ep), error);
    }
    if (ep != NULL) {
        uct_tcp_ep_fail(ep, error, cause);
    }
}

void uct_tcp_eps_on_refusal(uct_tcp_conn_t *conn, uint32_t serial)
{
    uct_tcp_eps_fail_one(conn, serial, UCS_ERR_CONNECTION_RESET, NULL);
}

unsigned uct_tcp_eps_time_out(uct_tcp_conn_t *conn)
{
    unsigned count = 0;

    uct_tcp_lock(conn->iface);
    bool is_due = conn->outage.is_overdue && (conn->error == UCS_OK);
    ucs_status_t error =
        (conn->state == UCT_TCP_CONNECTING) ? UCS_ERR_UNREACHABLE : UCS_ERR_ENDPOINT_TIMEOUT;
    uct_tcp_unlock(conn->iface);

    for (uint32_t i = 0; is_due && (i < conn->eps.capacity); ++i) {
        const uct_tcp_ep_t *ep = conn->eps.slots[i];
        if ((ep != NULL) && (ep->patience == UCT_PATIENCE_SHORT)) {
            uct_tcp_eps_fail_one(conn, ep->serial, error, "its host does not answer");
            ++count;
        }
    }
    return count;
}

ucs_status_t uct_tcp_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_tcp_ep_t *ep     = uct_tcp_ep(tl_ep);
    uct_tcp_conn_t *conn = ep->conn;

    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        uct_tcp_ep_cancel(ep);
        return UCS_OK;
    }
    if ((ep->super.gate != UCS_OK) || (conn == NULL)) {
        return ep->super.gate;
    }

    uct_tcp_lock(conn->iface);
    if (!conn->out.blocked) {
        uct_tcp_send_write(conn);
    }

    ucs_status_t status = UCS_OK;
    bool are_puts_done  = uct_tcp_flush_puts(conn, ep->ask);
    if (!uct_tcp_flush_reach(conn, ep->end) || !are_puts_done || (ep->num_waiters != 0)) {
        status = uct_tcp_ep_wait(ep, comp, true);
    }
    uct_tcp_unlock(conn->iface);
    return status;
}

/* Once it has a connection, the kernel and the patrol do the checking. */
ucs_status_t uct_tcp_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_tcp_ep_t *ep = uct_tcp_ep(tl_ep);

    if (uct_base_ep_is_failed(&ep->super)) {
        return ep->super.gate;
    }
    if (ep->conn != NULL) {
        return UCS_OK;
    }

    uct_tcp_lock(uct_tcp_ep_iface(ep));
    ucs_status_t status = uct_tcp_ep_attach(ep);
    if (status == UCS_OK) {
        uct_tcp_send_write(ep->conn);
    }
    uct_tcp_unlock(uct_tcp_ep_iface(ep));
    return status;
}
