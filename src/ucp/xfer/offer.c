/*
 * offer.c - the sender's side of a rendezvous: it offers a payload, then does as it is asked.
 *
 * An offer is owed if it stands for an eager message, because the receiver asked for a pause or
 * advised it. The user may count on such a send to need no receive, so a flush claims it: the
 * receiver then fetches it whatever its budget.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/base/watchdog.h>

void ucp_offer_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);
    ucp_ep_t *ep       = req->ep;

    if (req->offer.num_keys != 0) {
        ucp_rdma_conceal(req);
    }
    req->worker->xfer.num_remote_offers -= req->offer.is_remote;
    if (req->offer.is_local) {
        ep->xfer.num_offers--;
    }
    if (req->offer.is_hurried) {
        ep->xfer.num_hurried--;
        ucp_silence_end(ep);
    }
    if (req->offer.owed_serial != 0) {
        ucs_list_del(&req->offer.owed_link);
        if (req->offer.owed_serial <= ep->xfer.num_claimed) {
            ucp_silence_end(ep);
            ucp_schedule(ep, UCP_WORK_RMA); /* a flush may be waiting for it */
        }
    }
    ucp_send_finish(comp);
}

static ucs_status_t ucp_offer_open(ucp_request_t *req)
{
    ucp_ep_t *ep    = req->ep;
    bool is_exposed = (req->cursor.kind == UCP_DT_CONTIG) && (req->cursor.length > 0) &&
                      (ep->worker->context->config.rndv_scheme != UCP_RNDV_SCHEME_AM);

    if (is_exposed && ep->link.iface->is_net) {
        is_exposed = ucp_rdma_expose(req);
    } else {
        is_exposed = is_exposed && (ep->xfer.offers_memory || ep->xfer.peer_has_shares ||
                                    ucp_share_holds(ep, req->cursor.buffer, req->cursor.length));
    }
    req->offer.address = is_exposed ? (uintptr_t)req->cursor.buffer : 0;

    if (ep->link.iface->is_net) {
        req->offer.is_remote = true;
        req->worker->xfer.num_remote_offers++;
        ucp_watchdog_need(req->worker);
    } else if (ep->link.iface->is_shm) {
        req->offer.is_local = true;
        ep->xfer.num_offers++;
    }
    return ucp_reply_expect(req, UCP_WAIT_OFFER);
}

static bool ucp_offer_is_scattered(const ucp_request_t *req)
{
    return (req->cursor.kind == UCP_DT_IOV) && req->ep->link.iface->is_shm &&
           (req->worker->context->config.rndv_scheme != UCP_RNDV_SCHEME_AM);
}

ucs_status_t ucp_offer_pack(ucp_request_t *req, void *offer, size_t *size_p)
{
    ucp_offer_hdr_t *hdr = offer;
    ucs_status_t status  = (req->id == 0) ? ucp_offer_open(req) : UCS_OK;

    *hdr    = (ucp_offer_hdr_t){.send_id      = req->id,
                                .length       = req->cursor.length,
                                .is_scattered = ucp_offer_is_scattered(req),
                                .is_outside   = req->offer.is_outside,
                                .address      = req->offer.address};
    *size_p = sizeof(*hdr);
    if ((status == UCS_OK) && (req->offer.num_keys != 0)) {
        status = ucp_rdma_pack_keys(req, offer, size_p);
    } else if ((status == UCS_OK) && req->ep->link.iface->is_shm) {
        *(ucp_offer_note_t *)(hdr + 1) = (ucp_offer_note_t){
            UCP_OFFER_NOTE, req->ep->xfer.num_heard,
            (hdr->address != 0) ? ucp_share_expose(req->ep, req->cursor.buffer, req->cursor.length)
                                : 0};
        *size_p += sizeof(ucp_offer_note_t);
    }
    return status;
}

void ucp_offer_owe(ucp_request_t *req)
{
    req->offer.owed_serial = ++req->ep->xfer.num_owed;
    ucs_list_add_tail(&req->ep->xfer.owed, &req->offer.owed_link);
}

void ucp_offer_hurry(ucp_request_t *req)
{
    req->offer.is_hurried = true;
    req->ep->xfer.num_hurried++;
    ucp_silence_watch(req->ep);
}

uint64_t ucp_offer_claim_owed(ucp_ep_t *ep)
{
    if (!ucp_offer_has_owed(ep)) {
        return 0;
    }
    if (ep->xfer.num_claimed < ep->xfer.num_owed) {
        ep->xfer.num_claimed = ep->xfer.num_owed;
        ucp_send_control(ep, UCP_MSG_TAG_FETCH, &(uint64_t){0}, sizeof(uint64_t), NULL);
        ucp_silence_watch(ep);
    }
    return ep->xfer.num_claimed;
}

bool ucp_offer_is_paid(const ucp_ep_t *ep, uint64_t claim)
{
    return !ucp_offer_has_owed(ep) ||
           (ucs_list_head(&ep->xfer.owed, ucp_request_t, offer.owed_link)->offer.owed_serial >
            claim);
}

static ucs_status_t ucp_offer_push_step(ucp_request_t *req)
{
    ucp_data_hdr_t hdr = {req->offer.recv_id, req->cursor.offset};

    return ucp_send_piece(req, UCP_MSG_DATA, &hdr, sizeof(hdr));
}

void ucp_offer_send_head_start(ucp_request_t *req)
{
    ucp_ep_t *ep = req->ep;

    if (ep->xfer.peer_is_prompt && ep->link.iface->is_shm && !req->offer.is_outside &&
        !ucp_link_is_queued(ep, UCP_QUEUE_PUSHES) && (req->cursor.kind == UCP_DT_CONTIG) &&
        (req->cursor.length > ep->link.iface->piece)) {
        req->offer.recv_id = 0;
        ucp_offer_push_step(req); /* if the lane is full, the push simply begins at 0 */
    }
    ep->xfer.peer_is_prompt = false;
}

void ucp_offer_on_push(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_push_hdr_t hdr = *(const ucp_push_hdr_t *)data;
    ucp_request_t *req = ucp_reply_find(ep, hdr.send_id, UCP_WAIT_OFFER);

    if (req == NULL) {
        return;
    }

    bool is_exposed = req->offer.address != 0;
    size_t offset   = hdr.is_prompt ? req->cursor.offset : hdr.offset;
    size_t written  = ucp_offer_is_scattered(req) ? req->cursor.offset : 0;
    if ((req->stage == UCP_STAGE_PUSHING) || (offset >= hdr.end) ||
        (hdr.end > req->cursor.length) ||
        (!is_exposed && ((hdr.offset != written) || (hdr.end != req->cursor.length)))) {
        ucp_link_protocol_error(ep, "a request for bytes that were not offered");
        return;
    }

    ep->xfer.peer_cannot_read |= req->offer.is_outside;
    ep->xfer.peer_is_prompt = hdr.is_prompt;
    req->offer.recv_id      = hdr.recv_id;
    req->cursor.offset      = offset;
    req->cursor.length      = hdr.end;
    ucp_request_ref(req);
    ucp_send_enqueue(req->ep, req, ucp_offer_push_step, UCP_QUEUE_PUSHES);

    /* An exposed buffer may still be read, so it stays until the receiver says that it is done. */
    if (!is_exposed) {
        ucp_reply_end(req, UCS_OK);
    }
}

static void ucp_offer_on_answer_left(uct_completion_t *comp)
{
    ucp_request_t *waiter = ucp_request_of_comp(comp);
    ucp_request_t *req    = ucp_reply_find(waiter->ep, waiter->sync_id, UCP_WAIT_OFFER);
    ucs_status_t status   = ucp_ep_status(waiter->ep);

    ucp_request_complete(waiter, status);
    if (req != NULL) {
        ucp_reply_end(req, status);
    }
}

/* The receiver will neither read nor reply, so the send ends once this answer is in the lane. */
static void ucp_offer_answer_last(ucp_ep_t *ep, const ucp_write_hdr_t *hdr)
{
    ucp_request_t *waiter = ucp_request_get_internal(ep->worker);

    if (waiter == NULL) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    waiter->ep        = ep;
    waiter->sync_id   = hdr->send_id;
    waiter->comp.func = ucp_offer_on_answer_left;
    ucp_write_answer(ep, hdr, UCS_OK, waiter);
    ucp_request_unref(waiter, UCS_OK);
}

void ucp_offer_on_write(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_write_hdr_t hdr = *(const ucp_write_hdr_t *)data;
    ucp_request_t *req  = ucp_reply_find(ep, hdr.send_id, UCP_WAIT_OFFER);

    if (req == NULL) {
        return;
    }

    bool is_scattered = ucp_offer_is_scattered(req);
    if ((is_scattered ? (hdr.offset != req->cursor.offset) : (req->offer.address == 0)) ||
        !ucp_range_contains(0, req->cursor.length, hdr.offset, hdr.length)) {
        ucp_link_protocol_error(ep, "a request for bytes that were not offered");
        return;
    }

    ucs_status_t status = is_scattered
                              ? ucp_write_pack(ep, &hdr, &req->cursor)
                              : ucp_write_carry_out(ep, &hdr, req->cursor.buffer + hdr.offset);
    bool is_all =
        is_scattered ? (ucp_dt_remaining(&req->cursor) == 0) : (hdr.length == req->cursor.length);
    if ((status == UCS_OK) && is_all) {
        ucp_offer_answer_last(ep, &hdr);
        return;
    }
    ucp_write_answer(ep, &hdr, status, NULL);

    /* A push might have finished with no further call by the receiver, so its helper stands in. */
    if (is_scattered) {
        ucp_silence_end(req->ep);
        if (!req->offer.is_hurried) {
            ucp_offer_hurry(req);
        }
    }
}

void ucp_offer_on_done(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_reply_hdr_t *hdr = data;
    ucp_request_t *req         = ucp_reply_lookup(ep, hdr->id);
    ucs_status_t status        = ucp_status_from_wire(hdr->status);

    if (req == NULL) {
        return;
    }
    if (req->wait == UCP_WAIT_TRANSFER) {
        /* The peer refuses a get or an atomic, and so will write none of it. */
        ucp_request_set_error(req, (status != UCS_OK) ? status : UCS_ERR_IO_ERROR);
        ucp_plan_abandon(&req->transfer.plan);
        ucp_plan_give_back(&req->transfer.plan, UCP_MOVER_WRITE);
        ucp_transfer_advance(req);
        return;
    }
    if (req->stage == UCP_STAGE_PUSHING) {
        ucp_send_dequeue(req, UCS_OK); /* the receiver has read what was still to be pushed */
    }
    ucp_reply_end(req, status);
}
