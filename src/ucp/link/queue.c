/*
 * queue.c - the queues that share an endpoint's lane, and the order in which they get it.
 *
 * They take turns in rounds. In each round every queue may send UCP_SEND_SHARE bytes, the most
 * urgent first, so a flood in one delays the others by no more than that.
 */
#include <ucp/link/send.h>

#include <ucp/base/watchdog.h>

#define UCP_SEND_SHARE (256 * (ssize_t)UCS_KBYTE)

/* Steps in one run, which a callback that sends again would otherwise keep going. */
#define UCP_SEND_MAX_RUN 65536

/* The request of a queue that is to take the next step, or NULL. */
static ucp_request_t *ucp_send_head(const ucp_ep_t *ep, ucp_queue_t queue)
{
    ucp_request_t *req;

    if (ep->link.is_parked && (queue == UCP_QUEUE_SENDS)) {
        return NULL;
    }
    ucs_list_for_each (req, &ep->link.queues[queue], link) {
        if (!ucp_worker_is_on_helper(ep->worker) || !ucp_dt_is_generic(&req->cursor)) {
            return req;
        }
        if (queue != UCP_QUEUE_PUSHES) {
            break; /* only pushes may pass each other */
        }
    }
    return NULL;
}

static ucp_request_t *ucp_send_pick(ucp_ep_t *ep, ucp_queue_t *queue_p)
{
    ucp_request_t *first = NULL;

    for (ucp_queue_t queue = 0; queue < UCP_QUEUE_LAST; queue++) {
        ucp_request_t *req = ucp_send_head(ep, queue);

        if ((req != NULL) && (ep->link.shares[queue] > 0)) {
            *queue_p = queue;
            return req;
        }
        if ((req != NULL) && (first == NULL)) {
            *queue_p = queue;
            first    = req;
        }
    }
    for (ucp_queue_t queue = 0; (first != NULL) && (queue < UCP_QUEUE_LAST); queue++) {
        ep->link.shares[queue] = UCP_SEND_SHARE;
    }
    return first;
}

/* The request is in no list, so that its last step may put it in another. */
static UCS_F_ALWAYS_INLINE ucs_status_t ucp_send_step(ucp_ep_t *ep, ucp_request_t *req,
                                                      ucp_queue_t queue)
{
    size_t offset = req->cursor.offset;

    ep->link.full_rail  = NULL;
    ucs_status_t status = req->step(req);
    if (!UCS_STATUS_IS_ERR(status)) {
        ep->link.num_steps++;
        ep->link.shares[queue] -= (req->cursor.offset - offset) + UCP_MESSAGE_OVERHEAD;
    }
    if (status == UCS_OK) {
        ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
    } else if ((status == UCS_INPROGRESS) && (queue != UCP_QUEUE_PUSHES)) {
        ucp_request_set_stage(req, UCP_STAGE_SENDING);
    }
    return status;
}

/* Returns UCS_OK when nothing more can run, and otherwise the status of the step that stopped it.
 */
static ucs_status_t ucp_send_run(ucp_ep_t *ep)
{
    ucp_request_t *req;
    ucp_queue_t queue;

    if (!ep->link.is_connected) {
        return UCS_ERR_NO_RESOURCE;
    }

    ucp_send_refill_credit(ep->worker);
    for (unsigned steps = 0; (ucp_ep_status(ep) == UCS_OK) && (req = ucp_send_pick(ep, &queue));
         steps++) {
        if (steps == UCP_SEND_MAX_RUN) {
            return UCS_ERR_NO_PROGRESS;
        }

        ucs_list_del_init(&req->link);
        ucs_status_t status = ucp_send_step(ep, req, queue);
        if (status == UCS_OK) {
            ucp_link_update(ep);
            ucp_request_unref(req, UCS_OK);
            continue;
        }
        ucs_list_add_head(&ep->link.queues[queue], &req->link);
        if (status != UCS_INPROGRESS) {
            return status;
        }
    }
    return UCS_OK;
}

static bool ucp_send_is_only_parked(const ucp_ep_t *ep)
{
    return ep->link.is_parked && !ucp_link_is_queued(ep, UCP_QUEUE_CONTROL) &&
           !ucp_link_is_queued(ep, UCP_QUEUE_PUSHES);
}

/*
 * Sees to it that what a run has left goes on. Returns true if the lane is to call back for that.
 *
 * Pushes alone are retried by the service instead: a lane with a pending request refuses new sends,
 * and the offer of the next large message would wait behind this one's bytes. But lanes may share
 * their room, and give it only to those that wait; so that holds only while no other one does.
 */
static bool ucp_send_follow_up(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_link_update(ep);
    if (ucp_send_has_failed(status)) {
        ucp_link_fail(ep, status);
    }
    if (!ep->link.is_backlogged || (ucp_ep_status(ep) != UCS_OK)) {
        return false;
    }

    ucp_watchdog_need(ep->worker);
    if (ucp_send_is_only_parked(ep)) {
        return false;
    }
    if (status != UCS_ERR_NO_RESOURCE) {
        ucp_schedule(ep, UCP_WORK_SEND);
    } else if (ucp_link_has_unsent(ep) || (ep->worker->link.num_backlogged > 1)) {
        return true;
    } else {
        ucp_schedule_if_polled(ep, UCP_WORK_SEND);
        ucp_signal_disarm(ep->worker);
    }
    return false;
}

static ucs_status_t ucp_send_on_room(uct_pending_req_t *pending)
{
    ucp_ep_t *ep    = ucs_container_of(pending, ucp_ep_t, link.pending);
    uint64_t before = ep->link.num_steps;

    ucp_watchdog_note_progress(&ep->worker->watchdog);
    bool waits    = ucp_send_follow_up(ep, ucp_send_run(ep));
    bool has_sent = ep->link.num_steps != before;

    if (has_sent) {
        ucp_silence_end(ep);
    }
    if (waits && (ep->link.full_rail != ep->link.pending_rail)) {
        ucp_schedule(ep, UCP_WORK_SEND); /* which waits where the room is lacking now */
    } else if (waits) {
        /* Progress must count it: a request may have completed. */
        return has_sent ? UCS_INPROGRESS : UCS_ERR_NO_RESOURCE;
    }
    ep->link.is_pending = false;
    return UCS_OK;
}

static void ucp_send_wait_for_room(ucp_ep_t *ep)
{
    if (ep->link.is_pending) {
        return;
    }

    ep->link.pending.func = ucp_send_on_room;
    ep->link.pending_rail = ep->link.full_rail;
    ucs_status_t status =
        uct_ep_pending_add(ep->link.pending_rail ?: ep->link.lane, &ep->link.pending, 0);
    if (status == UCS_OK) {
        ep->link.is_pending = true;
        ucp_signal_disarm(ep->worker);
    } else if (status == UCS_ERR_BUSY) {
        ucp_schedule(ep, UCP_WORK_SEND);
    } else {
        ucp_link_fail(ep, status);
    }
}

static void ucp_send_forget(uct_pending_req_t *pending, void *arg)
{
}

void ucp_send_stop_waiting(ucp_ep_t *ep)
{
    if (ep->link.is_pending) {
        uct_ep_pending_purge(ep->link.pending_rail ?: ep->link.lane, ucp_send_forget, NULL);
        ep->link.is_pending = false;
    }
}

void ucp_send_retry(ucp_ep_t *ep)
{
    ucp_schedule(ep, UCP_WORK_SEND);
    ep->link.is_stale = true;
}

void ucp_send_set_parked(ucp_ep_t *ep, bool is_parked)
{
    ucs_assert(ep->link.is_parked != is_parked);
    ep->link.is_parked = is_parked;
    ep->worker->link.num_parked += is_parked ? 1 : -1;
    if (!is_parked && (ucp_ep_status(ep) == UCS_OK)) {
        ucp_send_retry(ep);
    }
}

unsigned ucp_send_service(ucp_ep_t *ep)
{
    uint64_t before = ep->link.num_steps;

    if (ep->link.is_stale) {
        ep->link.is_stale = false;
        ucp_send_stop_waiting(ep);
    }
    if (!ep->link.is_pending && ep->link.is_backlogged &&
        ucp_send_follow_up(ep, ucp_send_run(ep))) {
        ucp_send_wait_for_room(ep);
    }
    return ep->link.num_steps - before;
}

bool ucp_send_needs_user(const ucp_ep_t *ep)
{
    bool needs_user = ucp_worker_is_on_helper(ep->worker) && ep->link.is_backlogged &&
                      !ucp_send_is_only_parked(ep);

    for (ucp_queue_t queue = 0; needs_user && (queue < UCP_QUEUE_LAST); queue++) {
        needs_user = ucp_send_head(ep, queue) == NULL;
    }
    return needs_user;
}

void ucp_send_arm(ucp_worker_t *worker)
{
    ucp_ep_t *ep;

    ucs_list_for_each (ep, &worker->link.scheduled, link.service_link) {
        if ((ucp_ep_status(ep) == UCS_OK) && (ucp_send_head(ep, UCP_QUEUE_PUSHES) != NULL)) {
            ucp_send_wait_for_room(ep);
        }
    }
}

/* Whether a new request of this queue may take its steps at once. */
static UCS_F_ALWAYS_INLINE bool ucp_send_is_next(const ucp_ep_t *ep, ucp_queue_t queue)
{
    if (ucs_likely(!ep->link.is_backlogged)) {
        return ep->link.is_connected;
    }
    return ep->link.is_connected && (ep->link.shares[queue] > 0) &&
           !ucp_link_is_queued(ep, UCP_QUEUE_CONTROL) && !ucp_link_is_queued(ep, queue);
}

void ucp_send_enqueue(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_queue_t queue)
{
    ucs_status_t status = UCS_ERR_NO_PROGRESS;

    req->ep   = ep;
    req->step = step;
    if (ucs_unlikely(!ep->link.has_greeted)) {
        ucp_link_greet(ep);
    }
    if (ucs_unlikely(ucp_ep_status(ep) != UCS_OK)) {
        ucp_request_unref(req, ucp_ep_status(ep));
        return;
    }

    ucs_list_head_init(&req->link);
    if (queue == UCP_QUEUE_PUSHES) {
        /* The handler that took the request goes on first, since more of them may have come. */
        ucp_request_set_stage(req, UCP_STAGE_PUSHING);
        ucs_list_add_tail(&ep->link.queues[queue], &req->link);
        ucp_link_update(ep);
        ucp_schedule(ep, UCP_WORK_SEND);
        return;
    }

    /* Most requests need one step and find the way clear, so they take it without queueing. */
    ucp_request_set_stage(req, UCP_STAGE_QUEUED);
    if (!ep->link.is_backlogged) {
        ep->link.shares[queue] = UCP_SEND_SHARE;
    }
    if (ucp_send_is_next(ep, queue)) {
        do {
            status = ucp_send_step(ep, req, queue);
        } while ((status == UCS_INPROGRESS) && ucp_send_is_next(ep, queue) && !ep->link.is_parked);

        if (ucs_likely(status == UCS_OK)) {
            ucp_request_unref(req, UCS_OK);
            return;
        }
    } else if (ep->link.is_pending || !ep->link.is_connected) {
        status = UCS_ERR_NO_RESOURCE;
    }

    ucs_list_add_tail(&ep->link.queues[queue], &req->link);
    if (ucp_send_follow_up(ep, status)) {
        ucp_send_wait_for_room(ep);
    }
    if (queue == UCP_QUEUE_CONTROL) {
        ucp_silence_watch(ep); /* a receive may be waiting for it, and the peer for neither */
    }
}

static ucs_status_t ucp_send_control_step(ucp_request_t *req)
{
    return ucp_send_message(req->ep, req->control.id, req->control.data, req->control.length, NULL,
                            0);
}

/* The parent has done its own work, whatever became of the message. */
static void ucp_send_control_finish(uct_completion_t *comp)
{
    ucp_request_t *req    = ucp_request_of_comp(comp);
    ucp_request_t *parent = req->parent;

    ucp_request_complete(req, comp->status);
    if (parent != NULL) {
        ucp_request_unref(parent, UCS_OK);
    }
}

UCS_F_NOINLINE void ucp_send_enqueue_message(ucp_ep_t *ep, ucp_msg_id_t id, const void *data,
                                             size_t length, ucp_request_t *parent,
                                             ucp_queue_t queue)
{
    if (ucp_ep_status(ep) != UCS_OK) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    ucs_assert(length <= sizeof(req->control.data));
    req->comp.func      = ucp_send_control_finish;
    req->parent         = parent;
    req->control.id     = id;
    req->control.length = length;
    ucp_copy(req->control.data, data, length);
    if (parent != NULL) {
        ucp_request_ref(parent);
    }
    ucp_send_enqueue(ep, req, ucp_send_control_step, queue);
}

void ucp_send_finish(uct_completion_t *comp)
{
    ucp_send_blame_endpoint(ucp_request_of_comp(comp));
    ucp_request_finish(comp);
}

ucp_request_t *ucp_send_prepare(ucp_ep_t *ep, const void *buffer, size_t count,
                                const ucp_request_param_t *param, ucp_request_kind_t kind,
                                ucp_dt_direction_t direction)
{
    if (ucp_ep_status(ep) != UCS_OK) {
        return UCS_STATUS_PTR(ucp_ep_status(ep));
    }

    ucp_link_note_send(ep);
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
        /* So that a caller who tries again finds the fast path open. */
        if (!ep->link.has_greeted) {
            ucp_link_greet(ep);
        }
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    }

    ucp_request_t *req = ucp_request_get(ep->worker, param, kind);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucs_status_t status = ucp_request_open(req, buffer, count, param, direction);
    if (status != UCS_OK) {
        return ucp_request_refuse(req, status);
    }
    if (ucp_request_is_send(req)) {
        ucp_link_count_message(ep, req->cursor.length);
    }
    req->ep        = ep;
    req->comp.func = ucp_send_finish;
    req->id        = 0;
    req->memh      = UCT_MEM_HANDLE_NULL;
    return req;
}

void ucp_send_dequeue(ucp_request_t *req, ucs_status_t status)
{
    ucs_list_del_init(&req->link);
    ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
    ucp_link_update(req->ep);
    if (req->ep->link.is_pending) {
        ucp_send_retry(req->ep); /* or the lane would refuse all until it has room for this one */
    }
    ucp_request_unref(req, status);
}

void ucp_send_cancel(ucp_request_t *req)
{
    ucs_assert(req->stage == UCP_STAGE_QUEUED);
    if (req->id != 0) {
        ucp_reply_end(req, UCS_ERR_CANCELED); /* its step got ready, and found the lane full */
    }
    ucp_send_dequeue(req, UCS_ERR_CANCELED);
}

void ucp_send_purge(ucp_ep_t *ep)
{
    for (ucp_queue_t queue = 0; queue < UCP_QUEUE_LAST; queue++) {
        while (ucp_link_is_queued(ep, queue)) {
            ucp_send_dequeue(ucp_request_first(&ep->link.queues[queue]), ucp_ep_status(ep));
        }
    }
}
