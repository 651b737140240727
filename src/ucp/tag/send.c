/*
 * send.c - tagged sends. A queued one chooses its protocol only when its turn comes.
 */
#include <ucp/tag/tag.h>

#include <ucp/xfer/circle.h>
#include <ucp/xfer/xfer.h>

static ucs_status_t ucp_tag_send_offer(ucp_request_t *req, bool is_held)
{
    char offer[UCP_OFFER_MAX];
    size_t size;

    ucs_status_t status = ucp_offer_pack(req, offer, &size);
    if (status == UCS_OK) {
        ((ucp_offer_hdr_t *)offer)->is_held = is_held;
        status = ucp_send_message(req->ep, UCP_MSG_TAG_OFFER, &req->tag.tag, sizeof(ucp_tag_t),
                                  offer, size);
    }
    if (status == UCS_OK) {
        ucp_choice_note_told(req->ep);
    }
    return status;
}

static ucs_status_t ucp_tag_send_rndv(ucp_request_t *req)
{
    ucs_status_t status = ucp_tag_send_offer(req, false);

    if (status == UCS_OK) {
        ucp_offer_send_head_start(req);
    }
    return status;
}

static ucs_status_t ucp_tag_send_held(ucp_request_t *req)
{
    ucs_status_t status = ucp_tag_send_offer(req, true);

    if (status == UCS_OK) {
        ucp_offer_owe(req);
        if (req->tag.is_mapped && req->tag.is_fast && !req->ep->link.is_throttled) {
            ucp_offer_hurry(req);
        }
    }
    return status;
}

static ucs_status_t ucp_tag_send_first(ucp_request_t *req)
{
    ucp_tag_first_hdr_t hdr = {req->tag.tag,          req->cursor.length, req->id,
                               ++req->ep->tag.serial, req->tag.is_mapped, req->ep->xfer.num_heard};
    ucs_status_t status     = ucp_send_first(req, UCP_MSG_TAG_FIRST, &hdr, sizeof(hdr));

    req->tag.serial = UCS_STATUS_IS_ERR(status) ? 0 : hdr.serial;
    if (!UCS_STATUS_IS_ERR(status)) {
        ucp_choice_note_told(req->ep);
    }
    return status;
}

static ucs_status_t ucp_tag_send_step(ucp_request_t *req)
{
    ucp_ep_t *ep               = req->ep;
    const ucp_proto_row_t *row = ucp_protocol_for(
        ep->link.iface, req->tag.is_fast ? UCP_OP_SEND_FAST : UCP_OP_SEND, req->cursor.length);
    ucs_status_t status;

    /* A user who wants the buffer back soon is not made to wait for the receiver. */
    req->offer.is_outside =
        ucp_circle_counts(ep, req->cursor.length) && (req->cursor.kind == UCP_DT_CONTIG) &&
        (ucp_protocol_is_rndv(row) || !req->tag.is_fast) && ucp_circle_admit(ep);
    req->tag.is_mapped = !ucp_protocol_is_rndv(row) && (req->cursor.kind == UCP_DT_CONTIG) &&
                         ucp_choice_is_mapped(ep, req->cursor.buffer, req->cursor.length);
    if (ucp_protocol_is_rndv(row)) {
        req->step = ucp_tag_send_rndv;
    } else if (ep->link.is_throttled || req->offer.is_outside ||
               ((row->is_timed || req->tag.is_mapped) &&
                ucp_choice_is_offer(req, req->tag.is_mapped))) {
        req->step = req->tag.is_sync ? ucp_tag_send_rndv : ucp_tag_send_held;
    } else if (req->tag.is_sync) {
        req->step = ucp_tag_send_first;
        status    = ucp_reply_expect(req, UCP_WAIT_MATCH);
        if (status != UCS_OK) {
            return status;
        }
    } else if (req->tag.is_mapped || !ucp_send_is_single(req, row, sizeof(ucp_tag_t))) {
        return ucp_tag_send_first(req);
    } else {
        return ucp_send_single(req, UCP_MSG_TAG, &req->tag.tag, sizeof(ucp_tag_t));
    }
    return req->step(req);
}

static void ucp_tag_send_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    if (ucs_unlikely(req->tag.is_recalled || req->tag.is_fetched)) {
        req->ep->tag.num_recalls -= req->tag.is_recalled;
        req->ep->tag.num_fetches -= req->tag.is_fetched;
        ucp_silence_end(req->ep);
    }
    ucp_offer_finish(comp);
}

void ucp_tag_send_recall(ucp_request_t *req)
{
    ucp_ep_t *ep      = req->ep;
    bool wants_answer = req->id == 0;

    /* An offer that has been asked for is matched, and a single message has finished. */
    if (req->tag.is_recalled || (ucp_ep_status(ep) != UCS_OK) ||
        (req->stage == UCP_STAGE_PUSHING) || (wants_answer && (req->tag.serial == 0)) ||
        (wants_answer && (ucp_reply_expect(req, UCP_WAIT_MATCH) != UCS_OK))) {
        return;
    }
    req->tag.is_recalled = true;
    ep->tag.num_recalls++;

    /* In the user's queue, so that it follows the whole of the message. */
    ucp_recall_hdr_t hdr = {req->id, req->tag.serial, wants_answer};
    ucp_send_enqueue_message(ep, UCP_MSG_TAG_RECALL, &hdr, sizeof(hdr), NULL, UCP_QUEUE_SENDS);
    ucp_silence_watch(ep);
}

void ucp_tag_send_forget_recalls(ucp_ep_t *ep)
{
    ucp_request_t *req, *next;

    ucs_list_for_each_safe (req, next, &ep->link.waiting, wait_link) {
        if ((req->wait == UCP_WAIT_MATCH) && !req->tag.is_sync) {
            ucp_reply_end(req, UCS_OK);
        }
    }
}

void ucp_tag_send_claim_unmatched(ucp_ep_t *ep)
{
    ucp_request_t *req;

    ucs_list_for_each (req, &ep->link.waiting, wait_link) {
        if ((req->kind == UCP_REQUEST_TAG_SEND) && (req->wait == UCP_WAIT_OFFER) &&
            !req->tag.is_sync && (req->offer.owed_serial == 0)) {
            req->tag.is_fetched = true;
            ep->tag.num_fetches++;
            ucp_send_control(ep, UCP_MSG_TAG_FETCH, &req->id, sizeof(req->id), NULL);
            ucp_silence_watch(ep);
        }
    }
}

/* What only its datatype has kept off the fast path needs no choice of protocol and no queue. */
static bool ucp_tag_send_at_once(ucp_request_t *req, ucp_tag_t tag)
{
    ucp_ep_t *ep = req->ep;

    if ((req->cursor.kind == UCP_DT_CONTIG) || (req->cursor.length >= ep->link.tag_limit) ||
        (sizeof(tag) + req->cursor.length > ep->link.iface->max_bcopy)) {
        return false;
    }

    ucs_status_t status = ucp_send_single(req, UCP_MSG_TAG, &tag, sizeof(tag));
    if (ucp_send_has_failed(status)) {
        ucp_link_fail(ep, status);
    }
    return status == UCS_OK;
}

static ucs_status_ptr_t ucp_tag_send_start(ucp_ep_t *ep, const void *buffer, size_t count,
                                           ucp_tag_t tag, bool is_sync,
                                           const ucp_request_param_t *param)
{
    ucs_status_t status = UCP_CHECK_FEATURE(ep->worker->features, UCP_FEATURE_TAG);
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_t *req =
        ucp_send_prepare(ep, buffer, count, param, UCP_REQUEST_TAG_SEND, UCP_DT_SEND);
    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    if (!is_sync && ucp_tag_send_at_once(req, tag)) {
        ucp_request_unref(req, UCS_OK);
        return ucp_request_return(req, param);
    }
    ucp_offer_init(req);
    req->comp.func = ucp_tag_send_finish;
    req->tag       = (__typeof__(req->tag)){
              .tag     = tag,
              .is_sync = is_sync,
              .is_fast = !is_sync && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL)};
    return ucp_send_start(ep, req, ucp_tag_send_step, param);
}

/* A send that needs no request: false if it does. */
static UCS_F_ALWAYS_INLINE bool ucp_tag_send_short(ucp_worker_t *worker, ucp_ep_t *ep,
                                                   const void *buffer, size_t count, ucp_tag_t tag,
                                                   const ucp_request_param_t *param,
                                                   const size_t *limit)
{
    size_t length;

    if (ucs_unlikely(!ucp_param_is_plain(param, count, &length) || (length >= *limit) ||
                     !ucp_send_take_short_credit(worker, length))) {
        return false;
    }

    ucp_link_count_message(ep, length);
    if (ucs_likely(uct_ep_am_short(ep->link.lane, UCP_MSG_TAG, tag, buffer, length) == UCS_OK)) {
        worker->protocols[UCP_PROTO_EAGER_SHORT]++;
        return true;
    }
    /* Finding the length again spares the fast path from keeping it. */
    ucp_param_is_plain(param, count, &length);
    ucp_link_uncount_message(ep, length);
    return false;
}

/* Whether a send that the fast path left, for the circle's or a mapping's sake, may go whole. */
static bool ucp_tag_send_passes_circle(ucp_ep_t *ep, const void *buffer, size_t count,
                                       const ucp_request_param_t *param)
{
    const uint32_t hurried = UCP_OP_ATTR_FLAG_FAST_CMPL | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    size_t length;

    return (ep->link.tag_limit != 0) && ucp_param_is_plain(param, count, &length) &&
           (length >= ep->link.tag_limit) &&
           ((param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) ||
            !ucp_choice_is_mapped(ep, buffer, length)) &&
           ((param->op_attr_mask & hurried) || !ucp_circle_counts(ep, length) ||
            ucp_circle_welcomes(ep));
}

/* The rest of a call that holds the worker, and has tried the fast path. */
static UCS_F_NOINLINE ucs_status_ptr_t ucp_tag_send_slowly(ucp_ep_t *ep, const void *buffer,
                                                           size_t count, ucp_tag_t tag,
                                                           const ucp_request_param_t *param)
{
    ucp_worker_t *worker    = ep->worker;
    ucs_status_ptr_t result = NULL;
    const size_t *limit     = &ep->link.tag_limit;
    bool has_tried          = true;

    if (!ep->link.has_unflushed && (ucp_ep_status(ep) == UCS_OK)) {
        ucp_link_note_send(ep);
        has_tried = false;
    }
    /* A send that may have no request cannot be held, so the budget would never yield to it. */
    if ((ep->link.is_throttled && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) ||
        ucp_tag_send_passes_circle(ep, buffer, count, param)) {
        limit     = &ep->link.eager_limit;
        has_tried = false;
    }
    if (has_tried || !ucp_tag_send_short(worker, ep, buffer, count, tag, param, limit)) {
        result = ucp_tag_send_start(ep, buffer, count, tag, false, param);
    }
    ucp_worker_unlock(worker);
    return result;
}

static UCS_F_FLATTEN UCS_F_NOINLINE ucs_status_ptr_t
ucp_tag_send_detour(ucp_ep_t *ep, const void *buffer, size_t count, ucp_tag_t tag,
                    const ucp_request_param_t *param, ucp_worker_t *worker)
{
    if (!ucp_ep_detour(ep, worker)) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }
    if (!ucp_tag_send_short(worker, ep, buffer, count, tag, param, &ep->link.tag_limit)) {
        return ucp_tag_send_slowly(ep, buffer, count, tag, param);
    }
    ucp_worker_unlock(worker);
    return NULL;
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_send_nbx");
    ucp_worker_t *worker = ucp_ep_worker(ep);

    if (ucs_unlikely(worker == NULL)) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }
    if (!ucp_lock_count_in(&worker->lock)) {
        return ucp_tag_send_detour(ep, buffer, count, tag, param, worker);
    }
    if (!ucp_tag_send_short(worker, ep, buffer, count, tag, param, &ep->link.tag_limit)) {
        return ucp_tag_send_slowly(ep, buffer, count, tag, param);
    }
    ucp_lock_count_out(&worker->lock);
    return NULL;
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_tag_send_sync_nbx");
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (worker == NULL) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_ptr_t result = ucp_tag_send_start(ep, buffer, count, tag, true, param);
    ucp_worker_unlock(worker);
    return result;
}
