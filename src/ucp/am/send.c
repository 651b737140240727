/*
 * send.c - sending active messages.
 */
#include <ucp/am/am.h>

#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

/* Sends what is left of the head; then the payload follows, unless the head ends with its offer. */
static ucs_status_t ucp_am_send_head(ucp_request_t *req)
{
    const ucp_am_hdr_t *hdr  = (const void *)req->am.head;
    bool has_payload         = !(hdr->flags & UCP_AM_HDR_OFFER) && (req->cursor.length > 0);
    size_t room              = req->ep->link.iface->max_message;
    size_t at                = ucs_max(req->am.head_sent, sizeof(*hdr));
    size_t length            = req->am.head_length - at;
    ucp_am_first_hdr_t first = {*hdr, length + (has_payload ? req->cursor.length : 0)};
    size_t first_length      = (req->am.head_sent == 0) ? sizeof(first) : 0;

    length = ucs_min(length, room - first_length);
    ucs_status_t status =
        ucp_send_message(req->ep, (first_length > 0) ? UCP_MSG_AM_FIRST : UCP_MSG_MORE, &first,
                         first_length, req->am.head + at, length);
    if (status != UCS_OK) {
        return status;
    }

    req->am.head_sent = at + length;
    if (req->am.head_sent < req->am.head_length) {
        return UCS_INPROGRESS;
    }
    req->step = ucp_send_more;
    return has_payload ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t ucp_am_send_rndv(ucp_request_t *req)
{
    size_t size;

    ucs_status_t status = ucp_offer_pack(req, req->am.head + req->am.head_length, &size);
    if (status != UCS_OK) {
        return status;
    }
    ((ucp_am_hdr_t *)req->am.head)->flags |= UCP_AM_HDR_OFFER;
    req->am.head_length += size;
    req->step = ucp_am_send_head;
    return ucp_am_send_head(req);
}

static const ucp_proto_row_t *ucp_am_protocol(const ucp_request_t *req)
{
    return ucp_protocol_for(req->ep->link.iface, UCP_OP_SEND, req->cursor.length);
}

static ucs_status_t ucp_am_send_eager(ucp_request_t *req)
{
    if (ucp_send_is_single(req, ucp_am_protocol(req), req->am.head_length)) {
        return ucp_send_single(req, UCP_MSG_AM, req->am.head, req->am.head_length);
    }
    req->worker->protocols[UCP_PROTO_EAGER_MULTI]++;
    req->step = ucp_am_send_head;
    return ucp_am_send_head(req);
}

static ucs_status_t ucp_am_send_auto(ucp_request_t *req)
{
    return ucp_protocol_is_rndv(ucp_am_protocol(req)) ? ucp_am_send_rndv(req)
                                                      : ucp_am_send_eager(req);
}

static void ucp_am_send_finish(uct_completion_t *comp)
{
    free(ucp_request_of_comp(comp)->am.head);
    ucp_offer_finish(comp);
}

static ucs_status_t ucp_am_check(const ucp_worker_t *worker, unsigned id, size_t header_length,
                                 unsigned flags)
{
    if (id > UINT16_MAX) {
        ucs_error("active message id %u is above the limit of %u", id, UINT16_MAX);
    } else if (header_length > UCP_AM_MAX_HEADER) {
        ucs_error("an active message header of %zu bytes is above the limit of %u", header_length,
                  UCP_AM_MAX_HEADER);
    } else if ((flags & UCP_AM_SEND_FLAG_EAGER) && (flags & UCP_AM_SEND_FLAG_RNDV)) {
        ucs_error("an active message cannot be both eager and a rendezvous");
    } else {
        return UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_AM);
    }
    return UCS_ERR_INVALID_PARAM;
}

static UCS_F_NOINLINE ucs_status_ptr_t ucp_am_send_start(ucp_ep_t *ep, const ucp_am_hdr_t *hdr,
                                                         const void *header, const void *buffer,
                                                         size_t count,
                                                         const ucp_request_param_t *param)
{
    unsigned flags = UCP_OP_PARAM(param, FLAGS, flags, 0);
    ucp_request_t *req =
        ucp_send_prepare(ep, buffer, count, param, UCP_REQUEST_AM_SEND, UCP_DT_SEND);

    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }

    req->am.head_length = sizeof(*hdr) + hdr->header_length;
    req->am.head_sent   = 0;
    req->am.head        = malloc(req->am.head_length + UCP_OFFER_MAX);
    if (req->am.head == NULL) {
        ucs_error("cannot send an active message: out of memory");
        ucp_dt_close(&req->cursor);
        return ucp_request_refuse(req, UCS_ERR_NO_MEMORY);
    }
    memcpy(req->am.head, hdr, sizeof(*hdr));
    ucp_copy(req->am.head + sizeof(*hdr), header, hdr->header_length);
    ucp_offer_init(req);
    req->comp.func = ucp_am_send_finish;

    /* MPICH cannot take a rendezvous with no payload. */
    if ((flags & UCP_AM_SEND_FLAG_EAGER) || (req->cursor.length == 0)) {
        return ucp_send_start(ep, req, ucp_am_send_eager, param);
    }
    return ucp_send_start(
        ep, req, (flags & UCP_AM_SEND_FLAG_RNDV) ? ucp_am_send_rndv : ucp_am_send_auto, param);
}

static UCS_F_ALWAYS_INLINE ucs_status_t ucp_am_send_short(ucp_ep_t *ep, ucp_am_hdr_t hdr,
                                                          const void *header, const void *buffer,
                                                          size_t length)
{
    uint64_t word;

    if (hdr.header_length == 0) {
        memcpy(&word, &hdr, sizeof(word));
        return uct_ep_am_short(ep->link.lane, UCP_MSG_AM, word, buffer, length);
    }

    uct_iov_t iov[] = {ucp_iov(&hdr, sizeof(hdr)), ucp_iov(header, hdr.header_length),
                       ucp_iov(buffer, length)};
    return uct_ep_am_short_iov(ep->link.lane, UCP_MSG_AM, iov, (length > 0) ? 3 : 2);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_am_send_nbx");
    ucp_worker_t *worker    = ucp_ep_enter(ep);
    unsigned flags          = UCP_OP_PARAM(param, FLAGS, flags, 0);
    ucs_status_ptr_t result = NULL;
    ucp_am_hdr_t hdr = {id, (flags & UCP_AM_SEND_FLAG_REPLY) ? UCP_AM_HDR_REPLY : 0, header_length};
    size_t length;

    if (ucs_unlikely(worker == NULL)) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_t status = ucp_am_check(worker, id, header_length, flags);
    if (ucs_unlikely(status != UCS_OK)) {
        result = UCS_STATUS_PTR(status);
    } else if (ucs_likely(ucp_param_is_plain(param, count, &length) &&
                          !(flags & UCP_AM_SEND_FLAG_RNDV) &&
                          (header_length + length < ep->link.eager_limit) &&
                          (ucp_am_send_short(ep, hdr, header, buffer, length) == UCS_OK))) {
        ucp_link_note_send(ep);
        ucp_link_count_message(ep, length);
        worker->protocols[UCP_PROTO_EAGER_SHORT]++;
    } else {
        result = ucp_am_send_start(ep, &hdr, header, buffer, count, param);
    }
    ucp_worker_unlock(worker);
    return result;
}
