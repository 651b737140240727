/*
 * send.h - how every protocol gets its messages onto an endpoint's lane.
 *
 * A request that sends has a step function, which is called until it has sent everything. While a
 * queue holds a request, the endpoint's limits keep the fast paths from passing it.
 */
#ifndef UCP_SEND_H
#define UCP_SEND_H

#include <ucp/link/link.h>
#include <ucp/link/protocol.h>
#include <ucp/link/reply.h>

/*
 * Bytes that the user sends between two progress calls, and that one endpoint sends in one turn. A
 * sender that never polled would not hear its receiver ask for a pause, and one large message would
 * hold up a progress call.
 */
#define UCP_SEND_CREDIT      (4 * (ssize_t)UCS_MBYTE)
#define UCP_MESSAGE_OVERHEAD 64

/* queue.c. Runs the request's steps now, or when its turn comes, and then drops one reference. */
void ucp_send_enqueue(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_queue_t queue);

/* The same for a copy of a short message. If it has to wait, so does parent (unless NULL). */
void ucp_send_enqueue_message(ucp_ep_t *ep, ucp_msg_id_t id, const void *data, size_t length,
                              ucp_request_t *parent, ucp_queue_t queue);

/* A request with its cursor open on the user's buffer, or an error pointer. */
ucp_request_t *ucp_send_prepare(ucp_ep_t *ep, const void *buffer, size_t count,
                                const ucp_request_param_t *param, ucp_request_kind_t kind,
                                ucp_dt_direction_t direction);

/* Before a request that used the lane ends: a cancel by the endpoint's death takes its cause. */
static inline void ucp_send_blame_endpoint(ucp_request_t *req)
{
    if (ucs_unlikely(req->comp.status == UCS_ERR_CANCELED) && ucp_ep_is_dead(req->ep)) {
        req->comp.status = ucp_ep_status(req->ep);
    }
}

/* The comp.func of a request from ucp_send_prepare(). */
void ucp_send_finish(uct_completion_t *comp);

/* Takes a request out of its queue, and drops the reference that it had there. */
void ucp_send_dequeue(ucp_request_t *req, ucs_status_t status);

/* Ends a request that has sent nothing. */
void ucp_send_cancel(ucp_request_t *req);

/* Fails all that a dead endpoint has queued. */
void ucp_send_purge(ucp_ep_t *ep);

/* Runs the queues. Returns how many steps they took. */
unsigned ucp_send_service(ucp_ep_t *ep);

/* For the helper: whether all that is queued waits for a datatype that only the user can pack. */
bool ucp_send_needs_user(const ucp_ep_t *ep);

/* Has the next service run the queues even if the lane is full, since their heads have changed. */
void ucp_send_retry(ucp_ep_t *ep);

/* Keeps the user's sends from taking any step, the one that calls this included; or lets them. */
void ucp_send_set_parked(ucp_ep_t *ep, bool is_parked);

/* Cancels the call that the lane would make when it has room. */
void ucp_send_stop_waiting(ucp_ep_t *ep);

/* Before a thread sleeps: makes sure that room on a lane that has pushes left will wake it. */
void ucp_send_arm(ucp_worker_t *worker);

/* fragment.c. For steps: one message, made of two parts that fit in one together. */
ucs_status_t ucp_send_message(ucp_ep_t *ep, ucp_msg_id_t id, const void *header,
                              size_t header_length, const void *data, size_t length);

/* For steps: one message with a header and up to max more bytes of the request's cursor. */
ucs_status_t ucp_send_bytes(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length, size_t max);

/* For steps: the same, in the size and manner that suit a long payload. */
ucs_status_t ucp_send_piece(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length);

/* For steps: the same, and the lane has done with the bytes when it returns. */
ucs_status_t ucp_send_piece_now(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                                size_t header_length);

/* A step that sends the rest of the cursor as UCP_MSG_MORE. */
ucs_status_t ucp_send_more(ucp_request_t *req);

/* For steps: begins an eager message that ucp_send_more() will finish. */
ucs_status_t ucp_send_first(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length);

/* Whether an eager payload is best sent in one message with its header. */
static inline bool ucp_send_is_single(const ucp_request_t *req, const ucp_proto_row_t *row,
                                      size_t header_length)
{
    return (row->proto <= UCP_PROTO_EAGER_SINGLE) &&
           (header_length + req->cursor.length <= req->ep->link.iface->max_bcopy);
}

/* Whether a step's status ends the endpoint, and is no mere call to try again. */
static inline bool ucp_send_has_failed(ucs_status_t status)
{
    return UCS_STATUS_IS_ERR(status) && (status != UCS_ERR_NO_RESOURCE) &&
           (status != UCS_ERR_NO_PROGRESS);
}

/* For steps: sends such a payload. */
ucs_status_t ucp_send_single(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                             size_t header_length);

static UCS_F_ALWAYS_INLINE uct_iov_t ucp_iov(const void *buffer, size_t length)
{
    return (uct_iov_t){.buffer = (void *)buffer, .length = length, .count = 1};
}

/* Sends a header and a payload as one short message. */
static UCS_F_ALWAYS_INLINE ucs_status_t ucp_send_short(ucp_ep_t *ep, ucp_msg_id_t id,
                                                       const void *header, size_t header_length,
                                                       const void *data, size_t length)
{
    uct_iov_t iov[] = {ucp_iov(header, header_length), ucp_iov(data, length)};

    return uct_ep_am_short_iov(ep->link.lane, id, iov, (length > 0) ? 2 : 1);
}

/* Sends a message of the protocols' own. If it has to wait, so does parent (unless NULL). */
static inline void ucp_send_control(ucp_ep_t *ep, ucp_msg_id_t id, const void *data, size_t length,
                                    ucp_request_t *parent)
{
    if ((length >= ep->link.control_limit) ||
        (ucp_send_short(ep, id, data, length, NULL, 0) != UCS_OK)) {
        ucp_send_enqueue_message(ep, id, data, length, parent, UCP_QUEUE_CONTROL);
    }
}

/* Ends the peer's request id. */
static inline void ucp_send_done(ucp_ep_t *ep, uint64_t id, ucs_status_t status,
                                 ucp_request_t *parent)
{
    ucp_reply_hdr_t hdr = {id, status};

    ucp_send_control(ep, UCP_MSG_DONE, &hdr, sizeof(hdr), parent);
}

/* Starts a user's send that no fast path took, and gives what the user's call returns. */
static inline ucs_status_ptr_t ucp_send_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step,
                                              const ucp_request_param_t *param)
{
    ucp_send_enqueue(ep, req, step, UCP_QUEUE_SENDS);
    return ucp_request_return(req, param);
}

static UCS_F_ALWAYS_INLINE void ucp_send_refill_credit(ucp_worker_t *worker)
{
    worker->link.send_credit = UCP_SEND_CREDIT;
}

/* Charges the worker for a payload. False if the worker has to poll first. */
static UCS_F_ALWAYS_INLINE bool ucp_send_take_credit(ucp_worker_t *worker, size_t length)
{
    bool has_credit = worker->link.send_credit > 0;

    worker->link.send_credit -= length + UCP_MESSAGE_OVERHEAD;
    return has_credit;
}

/* The same in fewer instructions, for a short payload: it may not overdraw. */
static UCS_F_ALWAYS_INLINE bool ucp_send_take_short_credit(ucp_worker_t *worker, size_t length)
{
    ssize_t charge = length + UCP_MESSAGE_OVERHEAD;

    __asm__("" : "+r"(charge)); /* or gcc takes the sum apart, and cannot subtract it in place */
    return (worker->link.send_credit -= charge) >= 0;
}

#endif
