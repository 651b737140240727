/*
 * push.c - the mover that has the sender push a range through the lane. It works everywhere.
 */
#include <ucp/xfer/xfer.h>

ucs_status_t ucp_push_start(ucp_request_t *req, ucp_range_t range)
{
    const ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep                   = req->ep;

    if (transfer->origin == UCP_ORIGIN_REGION) {
        ucp_get_hdr_t hdr = {transfer->source, transfer->address, req->id, range.start, range.end};

        ucp_send_control(ep, UCP_MSG_GET, &hdr, sizeof(hdr), NULL);
    } else {
        ucp_push_hdr_t hdr = {transfer->source, req->id, range.start, range.end,
                              transfer->is_prompt};

        if (transfer->is_prompt) {
            ep->xfer.prompt_id = req->id;
        }
        ucp_send_control(ep, UCP_MSG_PUSH, &hdr, sizeof(hdr), NULL);
    }
    ucp_silence_watch(ep);
    return UCS_OK;
}

/* The request for which pushed bytes are, if they fit it. */
static UCS_F_ALWAYS_INLINE ucp_request_t *ucp_push_lookup(const ucp_ep_t *ep,
                                                          const ucp_data_hdr_t *hdr, size_t length)
{
    ucp_request_t *req = ucp_reply_find(ep, (hdr->recv_id != 0) ? hdr->recv_id : ep->xfer.prompt_id,
                                        UCP_WAIT_TRANSFER);

    return ((req != NULL) && ucp_plan_has(&req->transfer.plan, UCP_MOVER_PUSH) &&
            ucp_range_contains(0, req->cursor.length, hdr->offset, length))
               ? req
               : NULL;
}

void ucp_push_on_data(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_data_hdr_t hdr = *(const ucp_data_hdr_t *)data;
    ucp_range_t range  = {hdr.offset, hdr.offset + length - sizeof(hdr)};
    ucp_request_t *req = ucp_push_lookup(ep, &hdr, ucp_range_length(range));

    if (req == NULL) {
        return; /* an unwanted head start, or the receiver has read these bytes itself */
    }
    if (!ucp_plan_land(&req->transfer.plan, UCP_MOVER_PUSH, &range)) {
        ucp_link_protocol_error(ep, "bytes out of order");
        return;
    }

    ucp_silence_end(req->ep);
    if (!(flags & UCT_CB_PARAM_FLAG_PLACED) && (ucp_range_length(range) > 0)) {
        req->cursor.offset = range.start;
        ucp_request_unpack(req, (const char *)data + sizeof(hdr) + (range.start - hdr.offset),
                           ucp_range_length(range));
    }
    if (ucp_range_length(range) == req->cursor.length) {
        ucp_transfer_end(req, UCS_OK);
    } else if (!ucp_plan_has(&req->transfer.plan, UCP_MOVER_PUSH)) {
        ucp_transfer_advance(req);
    }
}

void *ucp_push_locate(ucp_ep_t *ep, const void *header, size_t length)
{
    const ucp_data_hdr_t *hdr = header;
    const ucp_request_t *req  = ucp_push_lookup(ep, hdr, length);

    return ((req != NULL) && (req->cursor.kind == UCP_DT_CONTIG)) ? req->cursor.buffer + hdr->offset
                                                                  : NULL;
}

bool ucp_push_revoke_get(ucp_ep_t *ep, const void *data, size_t length)
{
    ucp_request_t *req =
        ucp_reply_find(ep, ((const ucp_get_hdr_t *)data)->recv_id, UCP_WAIT_TRANSFER);

    if (req == NULL) {
        return true;
    }
    if ((req->transfer.state != UCP_TRANSFER_ASKED) || (ep->xfer.copy_lane == NULL)) {
        return false;
    }
    ucp_plan_give_back(&req->transfer.plan, UCP_MOVER_PUSH);
    ucp_transfer_run(req, UCP_WAY_PULL);
    return true;
}
