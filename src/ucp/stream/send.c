/*
 * send.c - the steps of a stream's send.
 *
 * A long one is offered first, and keeps its place in the queue meanwhile. So nothing passes it,
 * and if the peer has no receive that could take it whole, it simply goes on in pieces.
 */
#include <ucp/stream/stream.h>

#include <ucp/xfer/xfer.h>

static ucs_status_t ucp_stream_send_rest(ucp_request_t *req)
{
    return (ucp_dt_remaining(&req->cursor) > 0) ? ucp_send_piece(req, UCP_MSG_STREAM, NULL, 0)
                                                : UCS_OK;
}

static void ucp_stream_on_answered(uct_completion_t *comp)
{
    ucp_request_t *offer = ucp_request_of_comp(comp);
    ucp_request_t *req   = offer->parent;
    bool is_declined     = comp->status == UCS_ERR_NO_RESOURCE;
    ucs_status_t status  = is_declined ? UCS_OK : comp->status;

    ucp_offer_finish(comp);
    if (!is_declined && (req->stage == UCP_STAGE_SENDING)) {
        ucp_send_dequeue(req, UCS_OK); /* now, since the peer may leave before its next turn */
    }
    ucp_send_set_parked(req->ep, false);
    ucp_request_unref(req, status);
}

static ucs_status_t ucp_stream_send_offer(ucp_request_t *req)
{
    ucp_ep_t *ep         = req->ep;
    ucp_request_t *offer = ucp_request_get_internal(ep->worker);
    char packed[UCP_OFFER_MAX];
    size_t size;

    if (offer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ucp_offer_init(offer);
    offer->ep        = ep;
    offer->cursor    = req->cursor;
    offer->comp.func = ucp_offer_finish;

    ucs_status_t status = ucp_offer_pack(offer, packed, &size);
    if (status == UCS_OK) {
        status = ucp_send_message(ep, UCP_MSG_STREAM_OFFER, packed, size, NULL, 0);
    }
    if (status == UCS_OK) {
        offer->parent    = req;
        offer->comp.func = ucp_stream_on_answered;
        req->step        = ucp_stream_send_rest;
        status           = UCS_INPROGRESS;
        ucp_request_ref(req);
        ucp_choice_note_told(ep);
        ucp_send_set_parked(ep, true);
    } else if (offer->id != 0) {
        ucp_reply_end(offer, UCS_OK);
    }
    ucp_request_unref(offer, UCS_OK);
    return status;
}

/*
 * With no mapping on either side, an offer gains less than its round trip and its trials cost. With
 * no helper, the peer's receive and close would wait for a sender that computes.
 */
static bool ucp_stream_is_offered(const ucp_request_t *req)
{
    const ucp_ep_t *ep = req->ep;
    size_t length      = req->cursor.length;

    return ucp_stream_is_long(ep, length) && ep->worker->context->config.helper &&
           !ucp_dt_is_generic(&req->cursor) &&
           ucp_protocol_is_rndv(ucp_protocol_for(ep->link.iface, UCP_OP_SEND, length)) &&
           (ep->xfer.peer_has_shares || ((req->cursor.kind == UCP_DT_CONTIG) &&
                                         ucp_share_holds(ep, req->cursor.buffer, length)));
}

ucs_status_t ucp_stream_send_step(ucp_request_t *req)
{
    req->step = ucp_stream_is_offered(req) ? ucp_stream_send_offer : ucp_stream_send_rest;
    return req->step(req);
}
