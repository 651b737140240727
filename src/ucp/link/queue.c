/*
 * queue.c - an endpoint's queues of requests that send, and of those that wait for a reply.
 */
#include <ucp/link/send.h>

#include <ucp/wireup/wireup.h>

static bool ucp_send_is_failure(ucs_status_t status)
{
    return UCS_STATUS_IS_ERR(status) && (status != UCS_ERR_NO_RESOURCE) &&
           (status != UCS_ERR_NO_PROGRESS);
}

/* Returns whether the lane is full, and adds the steps that sent to *count. */
static bool ucp_send_run(ucp_ep_t *ep, ucs_list_link_t *queue, unsigned *count)
{
    ucs_status_t status = ep->is_connected ? UCS_OK : UCS_ERR_NO_RESOURCE;

    while ((status == UCS_OK) && !ucs_list_is_empty(queue) && (ep->status == UCS_OK)) {
        ucp_request_t *req = ucp_request_first(queue);

        /* Off the queue first, so that a last step may put the request on another. */
        ucs_list_del_init(&req->link);
        while ((status = req->step(req)) == UCS_INPROGRESS) {
            ++*count;
        }
        if (status != UCS_OK) {
            ucs_list_add_head(queue, &req->link);
            break;
        }
        ++*count;
        req->flags &= ~UCP_REQUEST_QUEUED;
        ucp_ep_update_limits(ep);
        ucp_request_unref(req, UCS_OK);
    }

    ucp_ep_update_limits(ep);
    if (status == UCS_ERR_NO_PROGRESS) {
        ucp_ep_schedule(ep);
    } else if (ucp_send_is_failure(status)) {
        ucp_ep_fail(ep, status);
    }
    return (status == UCS_ERR_NO_RESOURCE) && !ucs_list_is_empty(queue);
}

static ucs_status_t ucp_send_on_room(uct_pending_req_t *pending)
{
    ucp_ep_t *ep   = ucs_container_of(pending, ucp_ep_t, pending);
    unsigned count = 0;
    bool is_full   = ucp_send_run(ep, &ep->queue, &count);

    if (count > 0) {
        ucp_ep_peer_is_polling(ep);
    }
    if (is_full) {
        /* Progress must count it: a request may have completed. */
        return (count > 0) ? UCS_INPROGRESS : UCS_ERR_NO_RESOURCE;
    }
    ep->is_pending = false;
    if (!ucs_list_is_empty(&ep->pushes)) {
        ucp_ep_schedule(ep);
    }
    return UCS_OK;
}

static void ucp_send_wait_for_room(ucp_ep_t *ep)
{
    if (ep->is_pending) {
        return;
    }

    ep->pending.func    = ucp_send_on_room;
    ucs_status_t status = uct_ep_pending_add(ep->lane, &ep->pending, 0);
    if (status == UCS_OK) {
        ep->is_pending = true;
        ucp_wakeup_disarm(ep->worker);
    } else if (status == UCS_ERR_BUSY) {
        ucp_ep_schedule(ep);
    } else {
        ucp_ep_fail(ep, status);
    }
}

static void ucp_send_forget(uct_pending_req_t *pending, void *arg)
{
}

void ucp_send_stop_waiting(ucp_ep_t *ep)
{
    if (ep->is_pending) {
        uct_ep_pending_purge(ep->lane, ucp_send_forget, NULL);
        ep->is_pending = false;
    }
}

unsigned ucp_send_resume(ucp_ep_t *ep)
{
    unsigned count = 0;

    if (ucp_send_run(ep, &ep->queue, &count)) {
        ucp_send_wait_for_room(ep);
    }
    return count;
}

/*
 * Pushes are retried from here rather than by the lane: while the lane holds a pending request it
 * refuses new sends, and the offer of the next large message would wait behind this one's bytes.
 */
unsigned ucp_send_service(ucp_ep_t *ep)
{
    unsigned count = 0;

    if (ep->is_pending) {
        return 0;
    }
    if (!ucs_list_is_empty(&ep->queue)) {
        count = ucp_send_resume(ep);
    }
    if (ucs_list_is_empty(&ep->queue) && !ucs_list_is_empty(&ep->pushes)) {
        ucp_send_run(ep, &ep->pushes, &count);
    }
    if (!ucs_list_is_empty(&ep->pushes)) {
        ucp_ep_watch(ep);
    }
    return count;
}

void ucp_send_arm(ucp_ep_t *ep)
{
    if (!ucs_list_is_empty(&ep->pushes) && (ep->status == UCS_OK)) {
        ucp_send_wait_for_room(ep);
    }
}

/* Returns false, having failed the request, if the endpoint cannot send. */
static bool ucp_send_enter(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step)
{
    req->ep   = ep;
    req->step = step;
    if (ucs_unlikely(!ep->hello_sent)) {
        ucp_wireup_greet(ep);
    }
    if (ucs_unlikely(ep->status != UCS_OK)) {
        ucp_request_unref(req, ep->status);
        return false;
    }
    return true;
}

void ucp_send_submit(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step)
{
    if (!ucp_send_enter(ep, req, step)) {
        return;
    }

    /* Most requests need one step and find the way clear, so they take it without queueing. */
    req->flags |= UCP_REQUEST_QUEUED;
    ucs_list_head_init(&req->link);
    ucs_status_t status = (ep->fast_limit > 0) ? step(req) : UCS_INPROGRESS;

    ucp_ep_set_active(ep);
    if (ucs_likely(status == UCS_OK)) {
        req->flags &= ~UCP_REQUEST_QUEUED;
        ucp_request_unref(req, UCS_OK);
        return;
    }

    bool is_first = ucs_list_is_empty(&ep->queue);
    ucs_list_add_tail(&ep->queue, &req->link);
    if (ucp_send_is_failure(status)) {
        ucp_ep_fail(ep, status);
    } else if (is_first) {
        ucp_send_resume(ep);
    }
}

void ucp_send_push(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step)
{
    if (ucp_send_enter(ep, req, step)) {
        ucs_list_add_tail(&ep->pushes, &req->link);
        ucp_ep_schedule(ep);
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

void ucp_send_control(ucp_ep_t *ep, ucp_msg_id_t id, const void *data, size_t length,
                      ucp_request_t *parent)
{
    if ((ep->status != UCS_OK) ||
        ((length < ep->fast_limit) && (ucp_send_short(ep, id, data, length, NULL, 0) == UCS_OK))) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    req->comp.func      = ucp_send_control_finish;
    req->parent         = parent;
    req->control.id     = id;
    req->control.length = length;
    ucp_copy(req->control.data, data, length);
    if (parent != NULL) {
        ucp_request_ref(parent);
    }
    ucp_send_submit(ep, req, ucp_send_control_step);
}

void ucp_send_done(ucp_ep_t *ep, uint64_t id, ucs_status_t status, ucp_request_t *parent)
{
    ucp_reply_hdr_t hdr = {id, status};

    ucp_send_control(ep, UCP_MSG_DONE, &hdr, sizeof(hdr), parent);
}

ucp_request_t *ucp_send_prepare(ucp_ep_t *ep, const void *buffer, size_t count,
                                const ucp_request_param_t *param, ucp_dt_direction_t direction)
{
    if (ep->status != UCS_OK) {
        return UCS_STATUS_PTR(ep->status);
    }
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
        /* So that a caller who tries again finds the fast path open. */
        if (!ep->hello_sent) {
            ucp_wireup_greet(ep);
        }
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    }

    ucp_request_t *req = ucp_request_get(ep->worker, param, UCP_REQUEST_SEND);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucs_status_t status = ucp_request_open(req, buffer, count, param, direction);
    if (status != UCS_OK) {
        return ucp_request_refuse(req, status);
    }
    req->id   = 0;
    req->memh = UCT_MEM_HANDLE_NULL;
    return req;
}

ucs_status_ptr_t ucp_send_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step,
                                const ucp_request_param_t *param)
{
    ucp_send_submit(ep, req, step);
    return ucp_request_return(req, param);
}

ucs_status_t ucp_request_wait(ucp_request_t *req, ucp_wait_t wait)
{
    req->id = ucs_handle_table_insert(&req->worker->waiting, req);
    if (req->id == UCS_HANDLE_NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    req->wait = wait;
    ucs_list_add_tail(&req->ep->waiting, &req->wait_link);
    ucp_request_ref(req);
    return UCS_OK;
}

void ucp_request_end_wait(ucp_request_t *req, ucs_status_t status)
{
    ucs_handle_table_remove(&req->worker->waiting, req->id);
    ucs_list_del(&req->wait_link);
    req->id = 0;
    ucp_request_unref(req, status);
}

static void ucp_send_purge_queue(ucp_ep_t *ep, ucs_list_link_t *queue)
{
    while (!ucs_list_is_empty(queue)) {
        ucp_request_t *req = ucp_request_first(queue);

        ucs_list_del_init(&req->link);
        ucp_request_unref(req, ep->status);
    }
}

void ucp_send_purge(ucp_ep_t *ep)
{
    ucp_send_purge_queue(ep, &ep->queue);
    ucp_send_purge_queue(ep, &ep->pushes);
    while (!ucs_list_is_empty(&ep->waiting)) {
        ucp_request_t *req = ucs_list_head(&ep->waiting, ucp_request_t, wait_link);

        ucs_list_del_init(&req->link);
        ucp_request_end_wait(req, ep->status);
    }
}
