/*
 * flush.c - flushing an endpoint or a worker.
 *
 * A flush goes through the send queue, behind all that was started before it. There it pings the
 * peer if there are emulated writes, and flushes the lane. It completes when the ping is answered
 * and it is the oldest of the endpoint's unfinished RMA requests.
 */
#include <ucp/rma/rma.h>

#include <ucp/link/send.h>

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
    req->flush.ping = ep->rma.pings;

    status = uct_ep_flush(ep->lane, 0, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    ep->rma.needs_flush = false;
    return UCS_OK;
}

bool ucp_flush_is_flush(const ucp_request_t *req)
{
    return req->step == ucp_flush_step;
}

bool ucp_flush_is_awaited(const ucp_ep_t *ep)
{
    const ucp_request_t *req;

    ucs_list_for_each (req, &ep->rma.issued, rma_link) {
        if (ucp_flush_is_flush(req) && req->flush.reports_errors) {
            return true;
        }
    }
    return false;
}

static ucs_status_t ucp_flush_take_error(ucp_ep_t *ep)
{
    ucs_status_t status = ep->rma.error;

    ep->rma.error = UCS_OK;
    return status;
}

unsigned ucp_flush_advance(ucp_ep_t *ep)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&ep->rma.issued); count++) {
        ucp_request_t *req = ucs_list_head(&ep->rma.issued, ucp_request_t, rma_link);

        if (!ucp_flush_is_flush(req) || !req->flush.is_sent) {
            break;
        }
        if (ep->rma.pongs < req->flush.ping) {
            if (ep->lane != NULL) {
                break;
            }
            ucp_request_set_error(req, ep->status);
        }
        if (req->flush.reports_errors) {
            ucp_request_set_error(req, ucp_flush_take_error(ep));
        }

        ucp_request_t *parent = req->parent;
        ucs_status_t status   = req->comp.status;
        ucs_list_del(&req->rma_link);
        ucp_request_complete(req, status);
        if (parent != NULL) {
            ucp_request_unref(parent, status);
        }
    }
    return count;
}

static void ucp_flush_on_sent(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    req->flush.is_sent = true;
    if (req->ep->rma.issued.next == &req->rma_link) {
        ucp_flush_advance(req->ep);
    }
}

void ucp_flush_issue(ucp_request_t *req)
{
    req->comp.func = ucp_flush_on_sent;
    ucs_list_add_tail(&req->ep->rma.issued, &req->rma_link);
    ucp_send_submit(req->ep, req, ucp_flush_step);
}

static void ucp_flush_init(ucp_request_t *req, ucp_request_t *parent, bool reports_errors)
{
    req->parent               = parent;
    req->flush.ping           = 0;
    req->flush.is_sent        = false;
    req->flush.reports_errors = reports_errors;
}

void ucp_flush_settle(ucp_ep_t *ep)
{
    if (!ep->rma.needs_ping && !ep->rma.needs_flush) {
        return;
    }
    if (!ucs_list_is_empty(&ep->rma.issued) &&
        ucp_flush_is_flush(ucs_list_tail(&ep->rma.issued, ucp_request_t, rma_link))) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    req->ep = ep;
    ucp_flush_init(req, NULL, false);
    ucp_flush_issue(req);
    ep->silence.is_stuck = false;
    ucp_ep_schedule(ep);
}

void ucp_flush_on_ping(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_send_control(ep, UCP_MSG_PONG, data, sizeof(uint64_t), NULL);
}

void ucp_rma_on_pong_count(ucp_ep_t *ep, const void *count)
{
    uint64_t value;

    memcpy(&value, count, sizeof(value));
    if ((value > ep->rma.pongs) && (value <= ep->rma.pings)) {
        ep->rma.pongs = value;
    }
}

void ucp_flush_on_pong(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_ep_peer_is_polling(ep);
    ucp_rma_on_pong_count(ep, data);
    ucp_flush_advance(ep);
}

void ucp_flush_on_failed(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->rma.error = ucp_status_from_wire(*(const int8_t *)data);
    ucp_ep_set_active(ep);
}

/* The result of a flush that has nothing to wait for, or UCS_INPROGRESS. */
static ucs_status_t ucp_flush_try(ucp_ep_t *ep)
{
    bool is_idle =
        ucp_rma_is_quiet(ep) && ucs_list_is_empty(&ep->rma.held) && ucs_list_is_empty(&ep->queue);

    if (ep->status != UCS_OK) {
        /* A peer that left with nothing outstanding is no error, unless the user wants to know. */
        ucs_status_t lost = ucp_flush_take_error(ep);
        return (!is_idle || (ep->err_mode == UCP_ERR_HANDLING_MODE_PEER)) ? ep->status : lost;
    }
    if (!is_idle || (ep->hello_sent && (uct_ep_flush(ep->lane, 0, NULL) != UCS_OK))) {
        return UCS_INPROGRESS;
    }
    ep->rma.in_flight = 0;
    ep->rma.fenced    = 0;
    ucs_list_del_init(&ep->active_link);
    return ucp_flush_take_error(ep);
}

static ucp_request_t *ucp_flush_request(ucp_worker_t *worker, const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_SEND);

    if (req != NULL) {
        ucp_dt_open_contig(&req->cursor, NULL, 0);
    }
    return req;
}

static ucs_status_ptr_t ucp_flush_ep(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_flush_try(ep);

    if ((status != UCS_INPROGRESS) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) {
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
    ucp_worker_t *worker = ep->worker;

    /* For mapped memory. Its partner is whatever fence the user has at the target. */
    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_flush_ep(ep, param);
    ucp_worker_unlock(worker);
    return result;
}

static ucs_status_t ucp_flush_for_worker(ucp_ep_t *ep, ucp_request_t *parent)
{
    /* A failure is reported once, so that a dead peer does not spoil the others' flushes. */
    bool is_users = (ep->owner == UCP_EP_OWNED) || (ep->close_request != NULL) || ep->was_lent;
    if (!is_users || (ep->lane == NULL)) {
        ucs_list_del_init(&ep->active_link);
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
        ucs_list_for_each_safe (ep, next, &worker->active, active_link) {
            ucp_request_set_error(req, ucp_flush_for_worker(ep, req));
        }
        ucp_request_unref(req, UCS_OK);
        result = ucp_request_return(req, param);
    }
    ucp_worker_unlock(worker);
    return result;
}
