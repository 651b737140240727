/*
 * cancel.c - ending a request before its time, where its stage allows that.
 */
#include <ucp/link/send.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>

static void ucp_cancel(ucp_request_t *req)
{
    if (req->stage == UCP_STAGE_POSTED) {
        (req->kind == UCP_REQUEST_TAG_RECV) ? ucp_tag_recv_cancel(req)
                                            : ucp_stream_recv_cancel(req);
    } else if ((req->stage == UCP_STAGE_QUEUED) && ucp_request_is_send(req)) {
        ucp_send_cancel(req);
    } else if ((req->kind == UCP_REQUEST_TAG_SEND) && (req->stage != UCP_STAGE_POSTPONED)) {
        ucp_tag_send_recall(req);
    }
}

void ucp_request_cancel(ucp_worker_h worker, void *request)
{
    ucp_request_t *req = ucp_request_of_handle(request);

    ucp_worker_lock(worker);
    if (ucp_request_status(req) == UCS_INPROGRESS) {
        ucp_cancel(req);
    }
    ucp_worker_unlock(worker);
}
