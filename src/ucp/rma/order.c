/*
 * order.c - keeps RMA in the order that fences ask for.
 *
 * A fence costs nothing while later operations take the same ordered path as the earlier ones.
 * Otherwise they are held, in order, until the endpoint is quiet.
 */
#include <ucp/rma/rma.h>

#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>

static void ucp_rma_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);
    ucp_ep_t *ep       = req->ep;

    if (req->memh != UCT_MEM_HANDLE_NULL) {
        ucp_rdma_deregister(req);
    }
    if ((comp->status != UCS_OK) && (req->flags & UCP_REQUEST_RELEASED)) {
        ep->rma.error = comp->status; /* only a flush can tell the user now */
    }
    ep->rma.num_gets -= req->is_get;
    ucs_list_del(&req->rma_link);
    if (!ucs_list_is_empty(&ep->rma.issued)) {
        ucp_ep_schedule(ep); /* a flush may be next */
    }
    ucp_request_finish(comp);
}

static void ucp_rma_issue(ucp_ep_t *ep, ucp_request_t *req)
{
    if (ucp_flush_is_flush(req)) {
        ucp_flush_issue(req);
    } else if (req->rma_kind == 0) {
        ucs_status_t status = (ep->status == UCS_OK) ? req->step(req) : ep->status;

        ucp_rkey_destroy(req->rkey);
        ucp_request_unref(req, status);
        return;
    } else {
        ep->rma.in_flight |= req->rma_kind;
        req->comp.func = ucp_rma_finish;
        ucs_list_add_tail(&ep->rma.issued, &req->rma_link);
        ucp_send_submit(ep, req, req->step);
    }

    if ((ep->copy_lane != NULL) && !ucs_list_is_empty(&ep->rma.issued)) {
        ep->silence.is_stuck = false;
        ucp_ep_schedule_later(ep); /* in case the peer is not polling */
    }
}

/* Once everything is complete, no fence has anything to wait for. */
static void ucp_rma_forget_fences(ucp_ep_t *ep)
{
    if (ucp_rma_is_quiet(ep)) {
        ep->rma.in_flight = 0;
        ep->rma.fenced &= UCP_RMA_HELD;
    }
}

static void ucp_rma_admit(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind)
{
    req->ep       = ep;
    req->step     = step;
    req->rma_kind = kind;

    if (ucs_list_is_empty(&ep->rma.held)) {
        ucp_rma_forget_fences(ep);
        if (!ucp_rma_must_wait(ep, kind) || ucp_flush_is_flush(req) || (ep->status != UCS_OK)) {
            ucp_rma_issue(ep, req);
            return;
        }
    }

    req->after_fence = ep->rma.fenced & ~UCP_RMA_HELD;
    ep->rma.fenced   = UCP_RMA_HELD;
    ucs_list_add_tail(&ep->rma.held, &req->rma_link);
    ucp_ep_schedule(ep);
}

void ucp_rma_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind)
{
    req->is_get = false;
    ucp_rma_admit(ep, req, step, kind);
}

void ucp_rma_start_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind)
{
    uint64_t start = req->remote.address;
    uint64_t end   = start + req->cursor.length;
    bool is_first  = ep->rma.num_gets++ == 0;

    ep->rma.gets_start = is_first ? start : ucs_min(start, ep->rma.gets_start);
    ep->rma.gets_end   = is_first ? end : ucs_max(end, ep->rma.gets_end);
    req->is_get        = true;
    ucp_rma_admit(ep, req, step, kind);
}

void ucp_rma_start_mapped(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey)
{
    /* The user may destroy the key while the operation is held. */
    atomic_fetch_add_explicit(&rkey->refs, 1, memory_order_relaxed);
    req->rkey = rkey;
    ucp_rma_start(ep, req, step, 0);
}

void ucp_rma_fence(ucp_ep_t *ep)
{
    if (!ucs_list_is_empty(&ep->rma.held)) {
        ep->rma.fenced |= UCP_RMA_READS; /* which nothing may pass */
        return;
    }

    ucp_rma_forget_fences(ep);
    ep->rma.fenced |= ep->rma.in_flight;
    if ((ep->rma.in_flight & UCP_RMA_NATIVE) && (ep->status == UCS_OK) &&
        (!ucs_list_is_empty(&ep->queue) || (uct_ep_fence(ep->lane, 0) != UCS_OK))) {
        ep->rma.fenced |= UCP_RMA_READS;
    }
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    UCS_PROFILE_SCOPE("ucp_worker_fence");
    ucp_ep_t *ep;

    /* For mapped memory. Its partner is whatever fence the user has at the target. */
    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_lock(worker);
    ucs_list_for_each (ep, &worker->active, active_link) {
        ucp_rma_fence(ep);
    }
    ucp_worker_unlock(worker);
    return UCS_OK;
}

static unsigned ucp_rma_release(ucp_ep_t *ep)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&ep->rma.held); count++) {
        ucp_request_t *req = ucs_list_head(&ep->rma.held, ucp_request_t, rma_link);

        if (req->after_fence && (ep->status == UCS_OK)) {
            ucp_flush_settle(ep);
            if (!ucp_rma_is_quiet(ep)) {
                ucp_ep_watch(ep);
                break;
            }
            /* For mapped memory, as in ucp_worker_fence(). */
            atomic_thread_fence(memory_order_seq_cst);
        }

        ucs_list_del(&req->rma_link);
        if (ucs_list_is_empty(&ep->rma.held) && (ep->status == UCS_OK)) {
            ep->rma.fenced &= ~UCP_RMA_HELD;
        }
        ucp_rma_issue(ep, req);
    }
    return count;
}

unsigned ucp_rma_service(ucp_ep_t *ep)
{
    unsigned count = ucp_flush_advance(ep);

    return count + ucp_rma_release(ep);
}

void ucp_rma_purge(ucp_ep_t *ep)
{
    ucp_rma_release(ep);
    ucp_flush_advance(ep);
    ep->rma.needs_ping  = false;
    ep->rma.needs_flush = false;
    ep->rma.pongs       = ep->rma.pings;
}
