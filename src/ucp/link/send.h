/*
 * send.h - how every protocol gets its messages onto an endpoint's lane.
 *
 * A request that sends has a step function, which is called until it has sent everything. While
 * the queue holds a request, the endpoint's limits are 0, so no fast path can pass it.
 */
#ifndef UCP_SEND_H
#define UCP_SEND_H

#include <ucp/base/ep.h>

/* Runs the request's steps now, or when its turn comes, and then drops one reference. */
void ucp_send_submit(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step);

/* The same for a payload that the peer asked for. It gives way to the queue. */
void ucp_send_push(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step);

/* Sends a message of the protocols' own. If it has to wait, so does parent (unless NULL). */
void ucp_send_control(ucp_ep_t *ep, ucp_msg_id_t id, const void *data, size_t length,
                      ucp_request_t *parent);

/* Ends the peer's request id. */
void ucp_send_done(ucp_ep_t *ep, uint64_t id, ucs_status_t status, ucp_request_t *parent);

/* Starts a user's send that no fast path took. */
ucs_status_ptr_t ucp_send_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step,
                                const ucp_request_param_t *param);

/* A request with its cursor open on the user's buffer, or an error pointer. */
ucp_request_t *ucp_send_prepare(ucp_ep_t *ep, const void *buffer, size_t count,
                                const ucp_request_param_t *param, ucp_dt_direction_t direction);

/* For steps: one message, made of two parts that fit in one together. */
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
bool ucp_send_is_single(const ucp_request_t *req, size_t header_length);

/* For steps: sends such a payload. */
ucs_status_t ucp_send_single(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                             size_t header_length);

/* Runs the queue, and has the lane call back if it fills up. Returns how many steps sent. */
unsigned ucp_send_resume(ucp_ep_t *ep);

/* Cancels that call-back. */
void ucp_send_stop_waiting(ucp_ep_t *ep);

unsigned ucp_send_service(ucp_ep_t *ep);

/* Before the worker sleeps: makes sure that room on the lane will wake it. */
void ucp_send_arm(ucp_ep_t *ep);

/* Fails all that is queued, pushed or waiting. */
void ucp_send_purge(ucp_ep_t *ep);

/* Gives the request an id for the peer to reply to, and a reference until then. */
ucs_status_t ucp_request_wait(ucp_request_t *req, ucp_wait_t wait);
void ucp_request_end_wait(ucp_request_t *req, ucs_status_t status);

/* The request that a reply names, if it can be expecting one. */
static inline ucp_request_t *ucp_request_lookup(const ucp_ep_t *ep, uint64_t id)
{
    ucp_request_t *req = ucs_handle_table_lookup(&ep->worker->waiting, id);

    /* After an early close the answer may come on another endpoint, but never from another peer. */
    return ((req != NULL) && !(req->flags & UCP_REQUEST_QUEUED) &&
            (req->ep->peer_uuid == ep->peer_uuid))
               ? req
               : NULL;
}

/* A status from a peer, made safe to pass on as the end of a request. */
static inline ucs_status_t ucp_status_from_wire(int8_t status)
{
    return ((status > UCS_OK) || (status < UCS_ERR_LAST)) ? UCS_ERR_IO_ERROR : (ucs_status_t)status;
}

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

    return uct_ep_am_short_iov(ep->lane, id, iov, (length > 0) ? 2 : 1);
}

/* Charges the worker for a payload. False if the worker has to poll first. */
static UCS_F_ALWAYS_INLINE bool ucp_send_take_credit(ucp_worker_t *worker, size_t length)
{
    bool has_credit = worker->send_credit > 0;

    worker->send_credit -= length + UCP_MESSAGE_OVERHEAD;
    return has_credit;
}

#endif
