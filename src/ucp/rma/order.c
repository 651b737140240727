/*
 * order.c - keeps RMA in the order that fences ask for.
 *
 * A fence costs nothing while later operations take the same ordered path as the earlier ones.
 * Otherwise they are delayed, in order, until the endpoint is quiet. A worker's fence visits only
 * the endpoints that have begun something since the fence before.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>

void ucp_rma_init_worker(ucp_worker_t *worker)
{
    ucs_list_head_init(&worker->rma.unfenced);
}

void ucp_rma_init(ucp_ep_t *ep)
{
    ucs_list_head_init(&ep->rma.issued);
    ucs_list_head_init(&ep->rma.delayed);
    ucp_rma_update(ep);
}

void ucp_rma_update(ucp_ep_t *ep)
{
    const ucp_worker_t *worker = ep->worker;
    uint64_t features =
        UCP_FEATURE_RMA | (ep->rma.in_flight ? 0 : UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64);
    bool is_clear = (ep->rma.fenced == 0) && !ep->rma.defers_gets &&
                    (ucp_ep_status(ep) == UCS_OK) && (worker->thread_mode != UCS_THREAD_MODE_MULTI);

    atomic_store_explicit(&ep->rma.shortcuts, is_clear ? (worker->features & features) : 0,
                          memory_order_relaxed);
}

static void ucp_rma_set_unfenced(ucp_ep_t *ep, unsigned kinds)
{
    if ((ep->rma.unfenced == 0) && (kinds != 0)) {
        ucs_list_add_tail(&ep->worker->rma.unfenced, &ep->rma.unfenced_link);
    } else if ((ep->rma.unfenced != 0) && (kinds == 0)) {
        ucs_list_del(&ep->rma.unfenced_link);
    }
    ep->rma.unfenced = kinds;
}

void ucp_rma_note_first(ucp_ep_t *ep, unsigned kind)
{
    if (ucp_ep_status(ep) == UCS_OK) {
        ep->rma.in_flight |= kind;
        ucp_rma_set_unfenced(ep, ep->rma.unfenced | kind);
        ucp_rma_update(ep);
        ucp_link_note_send(ep);
    }
}

void ucp_rma_wake(ucp_ep_t *ep)
{
    const ucp_request_t *oldest = ucp_rma_oldest(ep);

    if ((oldest != NULL) ? ucp_flush_is_flush(oldest) : !ucs_list_is_empty(&ep->rma.delayed)) {
        ucp_schedule(ep, UCP_WORK_RMA);
    }
}

static void ucp_rma_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);
    ucp_ep_t *ep       = req->ep;

    ucp_send_blame_endpoint(req);
    if (req->memh != UCT_MEM_HANDLE_NULL) {
        uct_md_mem_dereg(req->worker->context->mds[req->rma.md_index].md, req->memh);
    }
    if ((comp->status != UCS_OK) && (req->flags & UCP_REQUEST_RELEASED)) {
        ep->rma.error = comp->status; /* only a flush can tell the user now */
    }
    ep->rma.num_gets -= req->rma.is_get;
    ucs_list_del(&req->rma.link);
    ucp_rma_wake(ep);
    ucp_request_finish(comp);
}

static void ucp_rma_enlist(ucp_ep_t *ep, ucp_request_t *req)
{
    ucs_assert(!ucp_flush_is_flush(req));
    ucp_rma_note(ep, req->rma.kind);
    req->comp.func = ucp_rma_finish;
    ucs_list_add_tail(&ep->rma.issued, &req->rma.link);
}

static void ucp_rma_issue(ucp_ep_t *ep, ucp_request_t *req)
{
    if (ucp_flush_is_flush(req)) {
        ucp_flush_issue(req);
        return;
    }
    if (req->rma.kind == 0) {
        ucs_status_t status = ucp_ep_status(ep) ?: req->step(req);

        ucp_rkey_destroy(req->rma.mapped_key);
        ucp_request_unref(req, status);
        return;
    }

    ucp_rma_enlist(ep, req);
    ucp_send_enqueue(ep, req, req->step, UCP_QUEUE_SENDS);
    if (!ucs_list_is_empty(&ep->rma.issued)) {
        ucp_silence_watch(ep);
    }
}

void ucp_rma_forget_fences(ucp_ep_t *ep)
{
    if (((ep->rma.in_flight | ep->rma.fenced) != 0) && ucs_list_is_empty(&ep->rma.delayed) &&
        ucp_rma_is_quiet(ep)) {
        ep->rma.in_flight = 0;
        ep->rma.fenced    = 0;
        ucp_rma_update(ep);
    }
}

static void ucp_rma_delay(ucp_ep_t *ep, ucp_request_t *req)
{
    req->rma.after_fence = ep->rma.fenced & ~UCP_RMA_DELAYED;
    ep->rma.fenced       = UCP_RMA_DELAYED;
    ucp_request_set_stage(req, UCP_STAGE_DELAYED);
    ucs_list_add_tail(&ep->rma.delayed, &req->rma.link);
    ucp_rma_set_unfenced(ep, ep->rma.unfenced | UCP_RMA_DELAYED);
    ucp_schedule(ep, UCP_WORK_RMA);
}

static void ucp_rma_admit(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind)
{
    req->ep       = ep;
    req->step     = step;
    req->rma.kind = kind;

    if (ucs_unlikely(ep->rma.fenced != 0)) {
        ucp_rma_forget_fences(ep);
    }
    if (ucs_unlikely(ep->rma.defers_gets) && req->rma.is_get && (ucp_ep_status(ep) == UCS_OK)) {
        ucp_link_note_send(ep); /* so that the worker's flush finds it */
        ucp_rma_delay(ep, req);
    } else if (ucs_list_is_empty(&ep->rma.delayed) &&
               (!ucp_rma_must_wait(ep, kind) || ucp_flush_is_flush(req) ||
                (ucp_ep_status(ep) != UCS_OK))) {
        ucp_rma_issue(ep, req);
    } else {
        ucp_rma_delay(ep, req);
    }
}

void ucp_rma_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind)
{
    req->rma.is_get = false;
    ucp_rma_admit(ep, req, step, kind);
}

static void ucp_rma_count_get(ucp_ep_t *ep, ucp_request_t *req)
{
    uint64_t start = req->rma.address;
    uint64_t end   = start + req->cursor.length;
    bool is_first  = ep->rma.num_gets++ == 0;

    ep->rma.gets_start = is_first ? start : ucs_min(start, ep->rma.gets_start);
    ep->rma.gets_end   = is_first ? end : ucs_max(end, ep->rma.gets_end);
    req->rma.is_get    = true;
}

UCS_F_NOINLINE void ucp_rma_start_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step,
                                      unsigned kind)
{
    ucp_rma_count_get(ep, req);
    ucp_rma_admit(ep, req, step, kind);
}

void ucp_rma_note_asked(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step)
{
    req->step     = step; /* a flush is known by its step, and this may have been one */
    req->rma.kind = UCP_RMA_READS;
    ucp_rma_count_get(ep, req);
    ucp_rma_enlist(ep, req);
    ucp_silence_watch(ep);
    ucp_request_unref(req, UCS_OK);
}

/* The user may destroy the key while the operation is delayed. */
static void ucp_rma_hold_key(ucp_request_t *req, ucp_rkey_t *rkey)
{
    atomic_fetch_add_explicit(&rkey->refs, 1, memory_order_relaxed);
    req->rma.mapped_key = rkey;
}

void ucp_rma_start_mapped(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey)
{
    ucp_rma_hold_key(req, rkey);
    ucp_rma_start(ep, req, step, 0);
}

void ucp_rma_start_mapped_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey)
{
    ucp_rma_hold_key(req, rkey);
    req->rma.is_get = true;
    ucp_rma_admit(ep, req, step, 0);
}

void ucp_rma_defer_gets(ucp_ep_t *ep)
{
    ep->rma.defers_gets = true;
    ucp_rma_update(ep);
}

/* A get that loses its path is done again by messages, which the lane's fence does not cover. */
static bool ucp_rma_may_read_again(const ucp_ep_t *ep)
{
    return (ep->rma.num_gets > 0) && ep->wireup.has_other_path;
}

void ucp_rma_fence(ucp_ep_t *ep)
{
    ucp_rma_set_unfenced(ep, 0);
    ucp_rma_forget_fences(ep);
    ep->rma.fenced |= ep->rma.in_flight;

    /* Nothing may pass a read, so that kind stands for a fence which holds everything back. */
    if (!ucs_list_is_empty(&ep->rma.delayed) ||
        ((ep->rma.in_flight & UCP_RMA_NATIVE) && (ucp_ep_status(ep) == UCS_OK) &&
         (ucp_link_has_unsent(ep) || (uct_ep_fence(ep->link.lane, 0) != UCS_OK) ||
          ucp_rma_may_read_again(ep)))) {
        ep->rma.fenced |= UCP_RMA_READS;
    }
    ucp_rma_update(ep);
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    UCS_PROFILE_SCOPE("ucp_worker_fence");

    /* For mapped memory. Its partner is whatever fence the user has at the target. */
    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_lock(worker);
    while (!ucs_list_is_empty(&worker->rma.unfenced)) {
        ucp_rma_fence(ucs_list_head(&worker->rma.unfenced, ucp_ep_t, rma.unfenced_link));
    }
    ucp_worker_unlock(worker);
    return UCS_OK;
}

static unsigned ucp_rma_release(ucp_ep_t *ep)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&ep->rma.delayed); count++) {
        ucp_request_t *req = ucs_list_head(&ep->rma.delayed, ucp_request_t, rma.link);

        if (req->rma.after_fence && (ucp_ep_status(ep) == UCS_OK)) {
            ucp_flush_settle(ep);
            if (!ucp_rma_is_quiet(ep)) {
                break;
            }
            /* For mapped memory, as in ucp_worker_fence(). */
            atomic_thread_fence(memory_order_seq_cst);
        }

        ucs_list_del(&req->rma.link);
        ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
        if (ucs_list_is_empty(&ep->rma.delayed)) {
            ep->rma.fenced &= ~UCP_RMA_DELAYED;
            ucp_rma_update(ep);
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
    ucs_assert(ucp_ep_is_dead(ep));
    ucp_rma_release(ep);
    ucp_flush_advance(ep);
    ucp_rma_set_unfenced(ep, 0);
    ucp_rma_update(ep);
    ucp_rkey_keep(ep, NULL);
}
