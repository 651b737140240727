/*
 * send.c - tagged sends. A queued one chooses its protocol only when its turn comes.
 */
#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>

static ucs_status_t ucp_tag_send_offer(ucp_request_t *req, ucp_msg_id_t id)
{
    char offer[UCP_OFFER_MAX];
    size_t size;

    ucs_status_t status = ucp_offer_pack(req, offer, &size);
    if (status != UCS_OK) {
        return status;
    }
    return ucp_send_message(req->ep, id, &req->tag.tag, sizeof(ucp_tag_t), offer, size);
}

static ucs_status_t ucp_tag_send_rndv(ucp_request_t *req)
{
    ucs_status_t status = ucp_tag_send_offer(req, UCP_MSG_TAG_OFFER);

    if (status == UCS_OK) {
        ucp_offer_send_head_start(req);
    }
    return status;
}

static ucs_status_t ucp_tag_send_held(ucp_request_t *req)
{
    return ucp_tag_send_offer(req, UCP_MSG_TAG_HELD);
}

static ucs_status_t ucp_tag_send_first(ucp_request_t *req)
{
    ucp_tag_first_hdr_t hdr = {req->tag.tag, req->cursor.length, req->id};

    return ucp_send_first(req, UCP_MSG_TAG_FIRST, &hdr, sizeof(hdr));
}

static ucs_status_t ucp_tag_send_step(ucp_request_t *req)
{
    const ucp_ep_t *ep = req->ep;
    ucs_status_t status;

    if (req->cursor.length >=
        (req->tag.is_fast ? ep->iface->fast_rndv_thresh : ep->iface->rndv_thresh)) {
        req->step = ucp_tag_send_rndv;
    } else if (ep->is_throttled || ucp_choice_is_offer(req)) {
        req->step = req->tag.is_sync ? ucp_tag_send_rndv : ucp_tag_send_held;
    } else if (req->tag.is_sync) {
        req->step = ucp_tag_send_first;
        status    = ucp_request_wait(req, UCP_WAIT_MATCH);
        if (status != UCS_OK) {
            return status;
        }
    } else if (!ucp_send_is_single(req, sizeof(ucp_tag_t))) {
        return ucp_tag_send_first(req);
    } else {
        return ucp_send_single(req, UCP_MSG_TAG, &req->tag.tag, sizeof(ucp_tag_t));
    }
    return req->step(req);
}

static UCS_F_NOINLINE ucs_status_ptr_t ucp_tag_send_start(ucp_ep_t *ep, const void *buffer,
                                                          size_t count, ucp_tag_t tag, bool is_sync,
                                                          const ucp_request_param_t *param)
{
    ucs_status_t status = UCP_CHECK_FEATURE(ep->worker->features, UCP_FEATURE_TAG);
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_t *req = ucp_send_prepare(ep, buffer, count, param, UCP_DT_SEND);
    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    req->comp.func   = ucp_offer_finish;
    req->tag.tag     = tag;
    req->tag.is_sync = is_sync;
    req->tag.is_fast = !is_sync && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL);
    return ucp_send_start(ep, req, ucp_tag_send_step, param);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_send_nbx");
    ucp_worker_t *worker    = ep->worker;
    ucs_status_ptr_t result = NULL;
    size_t length;

    ucp_worker_lock(worker);
    if (ucs_likely(ucp_param_is_plain(param, count, &length) && (length < ep->eager_limit) &&
                   (worker->features & UCP_FEATURE_TAG) && ucp_send_take_credit(worker, length) &&
                   (uct_ep_am_short(ep->lane, UCP_MSG_TAG, tag, buffer, length) == UCS_OK))) {
        worker->protocols[UCP_PROTO_EAGER_SHORT]++;
    } else {
        result = ucp_tag_send_start(ep, buffer, count, tag, false, param);
    }
    ucp_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_send_sync_nbx");
    ucp_worker_t *worker = ep->worker;

    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_tag_send_start(ep, buffer, count, tag, true, param);
    ucp_worker_unlock(worker);
    return result;
}
