/*
 * transfer.c - the receiver's side of a transfer: choosing its way, and taking pushed bytes.
 *
 * The cursor's offset is the one measure of progress: all before it has arrived, by any way.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>

/*
 * Each running offer puts a request into the sender's lane. One that computes takes none out, and
 * the room is needed for telling it that its sends are done.
 */
#define UCP_TRANSFER_MAX_RUNNING 16

ucs_status_t ucp_transfer_init(ucp_request_t *req, ucp_origin_t origin)
{
    req->transfer = (ucp_transfer_t){.proto  = UCP_PROTO_RNDV_COPY,
                                     .origin = origin,
                                     .split  = req->cursor.length,
                                     .limit  = req->cursor.length};
    ucs_list_head_init(&req->link);
    return ucp_request_wait(req, UCP_WAIT_TRANSFER);
}

static void ucp_transfer_ask_for_push(ucp_request_t *req, bool is_prompt)
{
    ucp_ep_t *ep = req->ep;

    ucs_list_del_init(&req->link);
    req->transfer.proto   = UCP_PROTO_RNDV_COPY;
    req->transfer.limit   = req->cursor.length;
    req->transfer.writing = 0;

    if (req->transfer.origin == UCP_ORIGIN_REGION) {
        ucp_get_hdr_t hdr = {req->remote.id, req->remote.address, req->id, req->cursor.offset,
                             req->cursor.length};

        ucp_send_control(ep, UCP_MSG_GET, &hdr, sizeof(hdr), NULL);
        return;
    }

    ucp_push_hdr_t hdr = {req->remote.id, req->id, req->cursor.offset, is_prompt};
    if (is_prompt) {
        ep->prompt_id = req->id;
    }
    ucp_send_control(ep, UCP_MSG_PUSH, &hdr, sizeof(hdr), NULL);
    if ((req->remote.address != 0) && (ep->copy_lane != NULL)) {
        ucs_list_add_tail(&ep->copies, &req->link);
        ucp_ep_schedule(ep);
    }
}

void ucp_transfer_ask(ucp_request_t *req)
{
    ucp_transfer_ask_for_push(req, false);
}

static ucp_proto_t ucp_transfer_choose(ucp_request_t *req)
{
    const ucp_ep_t *ep       = req->ep;
    ucp_rndv_scheme_t scheme = ep->worker->context->config.rndv_scheme;

    if ((req->remote.address == 0) || (ep->copy_lane == NULL) || (scheme == UCP_RNDV_SCHEME_AM)) {
        ucp_choice_advise(req->ep); /* the copy lane may be gone since the last advice */
        return UCP_PROTO_RNDV_COPY;
    }
    /* A lane that cannot take a message back is not shared memory, and is the slower way. */
    if ((scheme == UCP_RNDV_SCHEME_GET_ZCOPY) || !ep->iface->can_revoke) {
        return UCP_PROTO_RNDV_PULL;
    }
    if (ep->silence.sender_is_away) {
        return UCP_PROTO_RNDV_PULL;
    }
    if (scheme == UCP_RNDV_SCHEME_PUT_ZCOPY) {
        return (req->cursor.kind == UCP_DT_CONTIG) ? UCP_PROTO_RNDV_SPLIT : UCP_PROTO_RNDV_PULL;
    }
    return ucp_choice_begin(req->ep, req) ? UCP_PROTO_RNDV_SPLIT : UCP_PROTO_RNDV_COPY;
}

static void ucp_transfer_run(ucp_request_t *req, bool is_prompt)
{
    ucp_proto_t proto = ucp_transfer_choose(req);

    req->ep->num_running++;
    req->transfer.is_running = true;
    req->worker->protocols[proto]++;
    if (proto == UCP_PROTO_RNDV_COPY) {
        ucp_transfer_ask_for_push(req, is_prompt);
    } else if (proto == UCP_PROTO_RNDV_SPLIT) {
        ucp_direct_split(req);
    } else {
        ucp_direct_pull(req);
    }
}

static ucs_status_t ucp_transfer_start(ucp_request_t *req, const ucp_offer_hdr_t *offer,
                                       size_t size, bool is_prompt)
{
    req->remote.id      = offer->send_id;
    req->remote.address = offer->address;

    if ((req->cursor.length == 0) || (req->cursor.kind == UCP_DT_DISCARD)) {
        ucp_send_done(req->ep, offer->send_id, UCS_OK, req);
        return UCS_OK;
    }
    if ((size > sizeof(*offer)) &&
        ucp_rdma_read(req, (const uint8_t *)(offer + 1), size - sizeof(*offer))) {
        return UCS_OK;
    }

    ucs_status_t status = ucp_transfer_init(req, UCP_ORIGIN_OFFER);
    if (status != UCS_OK) {
        ucp_ep_fail(req->ep, status);
        return status;
    }
    if ((req->ep->copy_lane != NULL) && (req->ep->num_running >= UCP_TRANSFER_MAX_RUNNING)) {
        ucs_list_add_tail(&req->ep->backlog, &req->link);
    } else {
        ucp_transfer_run(req, is_prompt);
    }
    return UCS_OK;
}

static void ucp_transfer_take(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                              size_t size, bool is_prompt)
{
    ucs_status_t status = (ep != NULL) ? ep->status : UCS_ERR_CONNECTION_RESET;

    req->ep = ep;
    ucp_request_expect(req, offer->length);
    if (status == UCS_OK) {
        ucp_ep_peer_is_polling(ep);
        status = ucp_transfer_start(req, offer, size, is_prompt);
    }
    ucp_request_unref(req, status);
}

void ucp_transfer_accept(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                         size_t size)
{
    ucp_transfer_take(req, ep, offer, size, false);
}

void ucp_transfer_accept_promptly(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                                  size_t size)
{
    ucp_transfer_take(req, ep, offer, size, true);
}

void ucp_transfer_end(ucp_request_t *req, ucs_status_t status)
{
    ucs_list_del_init(&req->link);
    if ((req->transfer.origin == UCP_ORIGIN_OFFER) && (req->remote.address != 0)) {
        ucp_send_done(req->ep, req->remote.id, UCS_OK, req);
        if (req->transfer.start != 0) {
            ucp_choice_end(req);
        }
    } else if (req->transfer.origin == UCP_ORIGIN_REGION) {
        ucp_choice_end_rma(req, &req->ep->get_tuner, req->transfer.proto != UCP_PROTO_RNDV_COPY);
    }

    ucp_ep_t *ep = req->ep;
    ep->num_running -= req->transfer.is_running;
    if (!ucs_list_is_empty(&ep->backlog) && req->transfer.is_running) {
        ucp_transfer_run(ucp_request_first(&ep->backlog), false);
    }
    ucp_request_end_wait(req, status);
}

/* The request for which pushed bytes are, if they fit it. */
static ucp_request_t *ucp_transfer_lookup(const ucp_ep_t *ep, const ucp_data_hdr_t *hdr,
                                          size_t length)
{
    ucp_request_t *req = ucp_request_lookup(ep, (hdr->recv_id != 0) ? hdr->recv_id : ep->prompt_id);

    if ((req == NULL) || (req->wait != UCP_WAIT_TRANSFER) ||
        (req->transfer.proto == UCP_PROTO_RNDV_SPLIT) ||
        !ucp_range_contains(0, req->cursor.length, hdr->offset, length)) {
        return NULL;
    }
    return req;
}

void ucp_transfer_on_data(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_data_hdr_t *hdr = data;
    size_t size               = length - sizeof(*hdr);
    ucp_request_t *req        = ucp_transfer_lookup(ep, hdr, size);

    if (req == NULL) {
        return; /* an unwanted head start, or the receiver has read these bytes itself */
    }
    if (hdr->offset > req->cursor.offset) {
        ucp_ep_protocol_error(ep, "bytes out of order");
        return;
    }

    size_t known = req->cursor.offset - hdr->offset;
    ucp_ep_peer_is_polling(req->ep);
    if (known >= size) {
        return;
    }
    if (flags & UCT_CB_PARAM_FLAG_PLACED) {
        req->cursor.offset += size - known;
    } else {
        ucp_request_unpack(req, (const char *)(hdr + 1) + known, size - known);
    }
    if (ucp_dt_remaining(&req->cursor) == 0) {
        ucp_transfer_end(req, UCS_OK);
    }
}

void *ucp_transfer_locate(ucp_ep_t *ep, const void *header, size_t length)
{
    const ucp_data_hdr_t *hdr = header;
    const ucp_request_t *req  = ucp_transfer_lookup(ep, hdr, length);

    return ((req != NULL) && (req->cursor.kind == UCP_DT_CONTIG)) ? req->cursor.buffer + hdr->offset
                                                                  : NULL;
}
