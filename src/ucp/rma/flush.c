/*
 * flush.c - flushing an endpoint or a worker.
 *
 * A flush goes through the send queue, behind all that was started before it. There it pings the
 * peer if there are emulated writes, and flushes the lane. It completes when the ping is answered
 * and it is the oldest of the endpoint's unfinished RMA requests. If the peer's budget has held
 * earlier sends back, it has them fetched, and then goes through the queue again behind their
 * bytes.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>

static ucs_status_t ucp_flush_step(ucp_request_t *req)
{
    ucp_ep_t *ep = req->ep;
    ucs_status_t status;

    if (ep->rma.needs_ping) {
        uint64_t count = ep->rma.pings + 1;

        status = ucp_send_message(ep, UCP_MSG_PING, &count, sizeof(count), NULL, 0);
        if (status != UCS_OK) {
            return status;
        }
        ep->rma.pings      = count;
        ep->rma.needs_ping = false;
    }
    req->rma.flush.ping = ep->rma.pings;

    status = ucp_link_flush(req);
    if (status == UCS_OK) {
        ep->rma.needs_flush = false;
    }
    return status;
}

bool ucp_flush_is_flush(const ucp_request_t *req)
{
    return req->step == ucp_flush_step;
}

static ucs_status_t ucp_flush_take_error(ucp_ep_t *ep)
{
    ucs_status_t status = ep->rma.error;

    ep->rma.error = UCS_OK;
    return status;
}

static void ucp_flush_on_sent(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    req->rma.flush.is_sent = true;
    if (req->rma.flush.is_users && !req->rma.flush.has_claimed) {
        req->rma.flush.has_claimed = true;
        req->rma.flush.owed        = ucp_offer_claim_owed(req->ep);
    }
    if (ucp_rma_oldest(req->ep) == req) {
        ucp_flush_advance(req->ep);
    }
}

static void ucp_flush_enqueue(ucp_request_t *req)
{
    ucp_ep_t *ep = req->ep;

    req->rma.flush.is_sent = false;
    req->rma.flush.owed    = 0;
    req->comp.func         = ucp_flush_on_sent;
    req->comp.count        = 1;
    ucp_send_enqueue(ep, req, ucp_flush_step, UCP_QUEUE_SENDS);
    if (!ucs_list_is_empty(&ep->rma.issued)) {
        ucp_silence_watch(ep);
    }
}

static void ucp_flush_end(ucp_request_t *req)
{
    ucp_request_t *parent = req->parent;
    ucp_ep_t *ep          = req->ep;

    ucp_send_blame_endpoint(req);
    if (ep->rma.pongs < req->rma.flush.ping) {
        ucp_request_set_error(req, ucp_ep_status(ep));
    }
    if (req->rma.flush.is_users) {
        ucp_request_set_error(req, ucp_flush_take_error(ep));
    }

    ucs_status_t status = req->comp.status;
    bool is_forgiven    = req->rma.flush.forgives_reset && (status == UCS_ERR_CONNECTION_RESET);
    ucs_list_del(&req->rma.link);
    ucp_request_finish(&req->comp);
    if (parent != NULL) {
        ucp_request_unref(parent, is_forgiven ? UCS_OK : status);
    }
}

unsigned ucp_flush_advance(ucp_ep_t *ep)
{
    unsigned count = 0;
    ucp_request_t *req;

    while (((req = ucp_rma_oldest(ep)) != NULL) && ucp_flush_is_flush(req) &&
           req->rma.flush.is_sent && ucp_offer_is_paid(ep, req->rma.flush.owed) &&
           ((ep->rma.pongs >= req->rma.flush.ping) || ucp_ep_is_dead(ep))) {
        (req->rma.flush.owed != 0) ? ucp_flush_enqueue(req) : ucp_flush_end(req);
        count++;
    }
    if ((count > 0) && (req == NULL)) {
        ucp_rma_wake(ep);
    }
    return count;
}

void ucp_flush_issue(ucp_request_t *req)
{
    ucs_list_add_tail(&req->ep->rma.issued, &req->rma.link);
    ucp_flush_enqueue(req);
}

static void ucp_flush_init(ucp_request_t *req, ucp_request_t *parent, bool is_users)
{
    req->parent    = parent;
    req->rma.kind  = 0;
    req->rma.flush = (__typeof__(req->rma.flush)){.is_users = is_users};
}

void ucp_flush_settle(ucp_ep_t *ep)
{
    if (!ep->rma.needs_ping && !ep->rma.needs_flush) {
        return;
    }
    if (!ucs_list_is_empty(&ep->rma.issued) &&
        ucp_flush_is_flush(ucs_list_tail(&ep->rma.issued, ucp_request_t, rma.link))) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    req->ep = ep;
    ucp_flush_init(req, NULL, false);
    ucp_flush_issue(req);
}

void ucp_flush_give_up(ucp_ep_t *ep)
{
    const ucp_request_t *req;

    if (!ucs_list_is_empty(&ep->rma.delayed) ||
        (!ep->rma.needs_ping && (ep->rma.pongs == ep->rma.pings))) {
        return;
    }
    ucs_list_for_each (req, &ep->rma.issued, rma.link) {
        if (ucp_flush_is_flush(req) && req->rma.flush.is_users) {
            return;
        }
    }
    ep->rma.needs_ping = false;
    ep->rma.pongs      = ep->rma.pings;
    ucp_send_retry(ep); /* the ping itself may be what waits for room */
    ucp_flush_advance(ep);
}

void ucp_flush_on_ping(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_send_control(ep, UCP_MSG_PONG, data, sizeof(uint64_t), NULL);
}

void ucp_flush_note_pong(ucp_ep_t *ep, const void *count)
{
    uint64_t value;

    memcpy(&value, count, sizeof(value));
    if ((value > ep->rma.pongs) && (value <= ep->rma.pings)) {
        ep->rma.pongs = value;
    }
}

void ucp_flush_on_pong(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_silence_end(ep);
    ucp_flush_note_pong(ep, data);
    ucp_flush_advance(ep);
}

void ucp_flush_on_failed(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->rma.error = ucp_status_from_wire(*(const int8_t *)data);
    ucp_link_activate(ep);
}

/* Whether all that a flush covers has at least entered the lane, and had its answer. */
static bool ucp_flush_is_idle(const ucp_ep_t *ep)
{
    return ucp_rma_is_quiet(ep) && ucs_list_is_empty(&ep->rma.delayed) &&
           !ucp_link_is_queued(ep, UCP_QUEUE_SENDS) && !ucp_offer_has_owed(ep);
}

void ucp_flush_note_end(ucp_ep_t *ep)
{
    if (ep->link.has_unflushed && !ucp_flush_is_idle(ep)) {
        ep->rma.has_lost_work = true;
        ep->rma.error         = ucp_ep_status(ep);
    }
}

/* A peer that left with nothing outstanding is no error, unless the user wants to know. */
static ucs_status_t ucp_flush_failed(ucp_ep_t *ep)
{
    bool has_lost      = ucp_ep_is_dead(ep) ? ep->rma.has_lost_work : !ucp_flush_is_idle(ep);
    ucs_status_t error = ucp_flush_take_error(ep);

    return (has_lost || ep->link.has_gap || (ep->user.err_mode != UCP_ERR_HANDLING_MODE_NONE))
               ? ucp_ep_status(ep)
               : error;
}

/* The result of a flush that has nothing to wait for, or UCS_INPROGRESS. */
static ucs_status_t ucp_flush_try(ucp_ep_t *ep)
{
    if (ucp_ep_status(ep) != UCS_OK) {
        return ucp_flush_failed(ep);
    }
    if (!ucp_flush_is_idle(ep) || ucp_link_has_unsent(ep) || !ucp_link_is_flushed(ep)) {
        return UCS_INPROGRESS;
    }
    ucp_rma_forget_fences(ep);
    ucp_link_note_flushed(ep);
    return ucp_flush_take_error(ep);
}

static ucp_request_t *ucp_flush_request(ucp_worker_t *worker, const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_FLUSH);

    if (req != NULL) {
        ucp_dt_open_contig(&req->cursor, NULL, 0);
    }
    return req;
}

static ucs_status_ptr_t ucp_flush_ep(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_flush_try(ep);

    if ((status != UCS_INPROGRESS) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
        ucs_list_is_empty(&ep->worker->postponed)) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_t *req = ucp_flush_request(ep->worker, param);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    if (status == UCS_INPROGRESS) {
        ucp_flush_init(req, NULL, true);
        ucp_rma_start(ep, req, ucp_flush_step, 0);
    } else {
        ucp_request_complete(req, status);
    }
    return ucp_request_return(req, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_ep_flush_nbx");

    /* For mapped memory. Its partner is whatever fence the user has at the target. */
    atomic_thread_fence(memory_order_seq_cst);

    ucp_worker_t *worker = ucp_ep_enter(ep);
    if (worker == NULL) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_ptr_t result = ucp_flush_ep(ep, param);
    ucp_worker_unlock(worker);
    return result;
}

static ucs_status_t ucp_flush_for_worker(ucp_ep_t *ep, ucp_request_t *parent)
{
    ucp_handle_state_t handle = ep->link.life.handle;
    bool is_users = (handle == UCP_HANDLE_HIDDEN) ? ep->am.was_lent : (handle != UCP_HANDLE_CLOSED);
    bool has_sent = ep->link.has_unflushed;

    /* A failure is reported once, so that a dead peer does not spoil the others' flushes. */
    if (!is_users || ucp_ep_is_dead(ep) || ((ucp_ep_status(ep) != UCS_OK) && !has_sent)) {
        ucp_link_note_flushed(ep);
        return is_users ? ucp_flush_take_error(ep) : UCS_OK;
    }

    ucs_status_t status = ucp_flush_try(ep);
    if (status != UCS_INPROGRESS) {
        return status;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ucp_request_ref(parent);
    ucp_flush_init(req, parent, true);
    req->rma.flush.forgives_reset = !has_sent;
    ucp_rma_start(ep, req, ucp_flush_step, 0);
    return UCS_OK;
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_worker_flush_nbx");
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    ucp_ep_t *ep, *next;

    /* For mapped memory, as in ucp_ep_flush_nbx(). */
    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_lock(worker);
    ucp_request_t *req = ucp_flush_request(worker, param);
    if (req != NULL) {
        ucs_list_for_each_safe (ep, next, &worker->link.active, link.active_link) {
            ucp_request_set_error(req, ucp_flush_for_worker(ep, req));
        }
        ucp_request_unref(req, UCS_OK);
        result = ucp_request_return(req, param);
    }
    ucp_worker_unlock(worker);
    return result;
}
