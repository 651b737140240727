/*
 * offer.c - the sender's side of a rendezvous: it offers a payload, then does as it is asked.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>

void ucp_offer_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    if (req->memh != UCT_MEM_HANDLE_NULL) {
        /* The peer may still have the offer, and must not read what the buffer holds next. */
        if (comp->status != UCS_OK) {
            uct_md_mem_retire(req->ep->iface->md->md, req->memh);
        }
        ucp_rdma_deregister(req);
    }
    ucp_request_finish(comp);
}

static ucs_status_t ucp_offer_open(ucp_request_t *req)
{
    const ucp_ep_t *ep = req->ep;
    bool is_exposed    = (req->cursor.kind == UCP_DT_CONTIG) && (req->cursor.length > 0) &&
                      (ep->worker->context->config.rndv_scheme != UCP_RNDV_SCHEME_AM);

    if (is_exposed && ucp_ep_has_rdma(ep)) {
        is_exposed =
            (sizeof(ucp_offer_hdr_t) + ep->iface->md->attr.rkey_packed_size < UCP_OFFER_MAX) &&
            ucp_rdma_register(req, UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_REMOTE_GET);
    } else {
        is_exposed &= ep->offers_memory;
    }
    req->remote.address = is_exposed ? (uintptr_t)req->cursor.buffer : 0;
    return ucp_request_wait(req, UCP_WAIT_OFFER);
}

ucs_status_t ucp_offer_pack(ucp_request_t *req, void *offer, size_t *size_p)
{
    ucp_offer_hdr_t *hdr = offer;
    const ucp_md_t *md   = req->ep->iface->md;
    ucs_status_t status  = (req->id == 0) ? ucp_offer_open(req) : UCS_OK;

    *hdr    = (ucp_offer_hdr_t){req->id, req->cursor.length, req->remote.address};
    *size_p = sizeof(*hdr);
    if ((status == UCS_OK) && (req->memh != UCT_MEM_HANDLE_NULL)) {
        uint8_t *key = (uint8_t *)(hdr + 1);

        *key = req->ep->iface->resource->md_index;
        *size_p += 1 + md->attr.rkey_packed_size;
        status = uct_md_mkey_pack(md->md, req->memh, key + 1);
    }
    return status;
}

static ucp_request_t *ucp_offer_lookup(const ucp_ep_t *ep, uint64_t id)
{
    ucp_request_t *req = ucp_request_lookup(ep, id);

    return ((req != NULL) && (req->wait == UCP_WAIT_OFFER)) ? req : NULL;
}

ucs_status_t ucp_offer_push_step(ucp_request_t *req)
{
    ucp_data_hdr_t hdr = {req->remote.id, req->cursor.offset};

    return ucp_send_piece(req, UCP_MSG_DATA, &hdr, sizeof(hdr));
}

void ucp_offer_send_head_start(ucp_request_t *req)
{
    ucp_ep_t *ep = req->ep;

    if (ep->peer_is_prompt && ep->iface->can_revoke && ucs_list_is_empty(&ep->pushes) &&
        (req->cursor.kind == UCP_DT_CONTIG) && (req->cursor.length > ep->iface->piece)) {
        req->remote.id = 0;
        ucp_offer_push_step(req); /* if the lane is full, the push simply begins at 0 */
    }
    ep->peer_is_prompt = false;
}

void ucp_offer_on_push(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_push_hdr_t *hdr = data;
    ucp_request_t *req        = ucp_offer_lookup(ep, hdr->send_id);

    if (req == NULL) {
        return;
    }

    bool is_exposed = req->remote.address != 0;
    if ((hdr->offset >= req->cursor.length) || (!is_exposed && (hdr->offset != 0))) {
        ucp_ep_protocol_error(ep, "a request for bytes that were not offered");
        return;
    }

    ep->peer_is_prompt = hdr->is_prompt;
    req->remote.id     = hdr->recv_id;
    if (!hdr->is_prompt) {
        req->cursor.offset = hdr->offset;
    }
    if (ucs_list_is_empty(&req->link)) {
        ucp_request_ref(req);
        ucp_send_push(req->ep, req, ucp_offer_push_step);
    }
    /* An exposed buffer may still be read, so it stays until the receiver says that it is done. */
    if (!is_exposed) {
        ucp_request_end_wait(req, UCS_OK);
    }
}

void ucp_offer_on_write(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_write_hdr_t hdr = *(const ucp_write_hdr_t *)data;
    ucp_request_t *req  = ucp_offer_lookup(ep, hdr.send_id);

    if (req == NULL) {
        return;
    }
    if ((req->remote.address == 0) ||
        !ucp_range_contains(0, req->cursor.length, hdr.offset, hdr.length)) {
        ucp_ep_protocol_error(ep, "a request for bytes that were not offered");
        return;
    }
    ucp_direct_write(ep, &hdr, req->cursor.buffer + hdr.offset);
}

void ucp_offer_on_done(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_reply_hdr_t *hdr = data;
    ucp_request_t *req         = ucp_request_lookup(ep, hdr->id);
    ucs_status_t status        = ucp_status_from_wire(hdr->status);

    if (req == NULL) {
        return;
    }
    if (req->wait == UCP_WAIT_TRANSFER) {
        /* The peer refuses a get or an atomic. */
        ucp_transfer_end(req, (status != UCS_OK) ? status : UCS_ERR_IO_ERROR);
        return;
    }
    if (!ucs_list_is_empty(&req->link)) {
        /* The receiver has read the bytes that were still to be pushed. */
        ucs_list_del_init(&req->link);
        ucp_request_unref(req, UCS_OK);
    }
    ucp_request_end_wait(req, status);
}
