/*
 * recv.c - tagged receives and probes.
 */
#include <ucp/tag/match.h>
#include <ucp/tag/tag.h>

#include <ucp/xfer/xfer.h>

/* Receives a message that is in no queue any more. */
static ucs_status_ptr_t ucp_tag_recv_desc(ucp_request_t *req, ucp_recv_desc_t *desc,
                                          const ucp_request_param_t *param)
{
    ucp_worker_t *worker = req->worker;

    req->info.sender_tag = desc->tag;
    if (desc->state == UCP_DESC_WHOLE) {
        ucp_tag_deliver(req, desc);
    } else if (desc->state == UCP_DESC_ARRIVING) {
        desc->receiver = req;
    } else {
        ucp_transfer_accept(req, ucp_ep_lookup(worker, desc->ep_id), (const void *)desc->storage,
                            desc->offer_size, false);
        ucp_desc_put(&worker->descs, desc);
    }
    return ucp_request_return(req, param);
}

/* A request with its cursor open, or an error pointer. desc is the message it is for, or NULL. */
static UCS_F_ALWAYS_INLINE ucp_request_t *ucp_tag_recv_prepare(ucp_worker_t *worker, void *buffer,
                                                               size_t count,
                                                               const ucp_recv_desc_t *desc,
                                                               const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_TAG_RECV);
    if (ucs_unlikely(req == NULL)) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_TAG);
    if (ucs_unlikely(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) && (status == UCS_OK) &&
        ((desc == NULL) || (desc->state != UCP_DESC_WHOLE) || (desc->sync_id != 0))) {
        status = UCS_ERR_NO_RESOURCE;
    }
    if (ucs_likely(status == UCS_OK)) {
        status = ucp_request_open(req, buffer, count, param, UCP_DT_RECV);
    }
    return ucs_likely(status == UCS_OK) ? req : ucp_request_refuse(req, status);
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t ucp_tag_recv(ucp_worker_t *worker, void *buffer,
                                                         size_t count, ucp_tag_t tag,
                                                         ucp_tag_t mask,
                                                         const ucp_request_param_t *param)
{
    ucp_worker_tag_t *tags = &worker->tag;
    ucp_recv_desc_t *desc  = ucp_tag_unexpected_find(tags, tag, mask);
    ucp_request_t *req     = ucp_tag_recv_prepare(worker, buffer, count, desc, param);

    if (ucs_unlikely(UCS_PTR_IS_ERR(req))) {
        return req;
    }
    if (desc != NULL) {
        ucp_tag_take(worker, desc);
        return ucp_tag_recv_desc(req, desc, param);
    }

    req->flags &= ~UCP_REQUEST_IN_CALL;
    ucp_request_set_stage(req, UCP_STAGE_POSTED);
    req->posted.tag   = tag;
    req->posted.mask  = mask;
    req->posted.index = NULL;
    ucs_list_add_tail(&tags->posted, &req->link);
    return req + 1;
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_recv_nbx");

    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_tag_recv(worker, buffer, count, tag, tag_mask, param);
    ucp_worker_unlock(worker);
    return result;
}

void ucp_tag_recv_cancel(ucp_request_t *req)
{
    ucp_tag_posted_remove(&req->worker->tag, req);
    req->info = (ucp_tag_recv_info_t){0};
    ucp_request_unref(req, UCS_ERR_CANCELED);
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    UCS_PROFILE_SCOPE("ucp_tag_probe_nb");

    if (UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_TAG) != UCS_OK) {
        return NULL;
    }

    ucp_worker_lock(worker);
    ucp_recv_desc_t *desc = ucp_tag_unexpected_find(&worker->tag, tag, tag_mask);
    if (desc != NULL) {
        *info = (ucp_tag_recv_info_t){desc->tag, desc->length};
        if (remove) {
            if (desc->state == UCP_DESC_HELD) {
                /* Out of the queue, neither a flush nor the budget could let its sender go. */
                ucp_tag_fetch(ucp_ep_lookup(worker, desc->ep_id), desc);
            }
            ucp_tag_take(worker, desc);
            ucs_list_add_tail(&worker->kept, &desc->link);
        }
    }
    ucp_worker_unlock(worker);
    return desc;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_msg_recv_nbx");

    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_tag_recv_prepare(worker, buffer, count, message, param);
    if (!UCS_PTR_IS_ERR(result)) {
        ucs_list_del(&message->link);
        result = ucp_tag_recv_desc(result, message, param);
    }
    ucp_worker_unlock(worker);
    return result;
}
