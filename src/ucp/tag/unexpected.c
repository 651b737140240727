/*
 * unexpected.c - tagged messages that have no receive yet, and what their senders may ask of them.
 *
 * A match and a recall both happen here, one after the other, so the two sides always agree on
 * whether a send was cancelled.
 */
#include <ucp/tag/match.h>
#include <ucp/tag/tag.h>

#include <ucp/link/assemble.h>
#include <ucp/xfer/xfer.h>

void ucp_tag_init(ucp_ep_t *ep)
{
    ucs_list_head_init(&ep->tag.held);
    ucs_list_head_init(&ep->tag.recallable);
}

ucp_recv_desc_t *ucp_tag_keep(ucp_worker_t *worker, ucp_ep_t *ep, ucp_tag_t tag, size_t length,
                              size_t storage, ucp_desc_state_t state)
{
    ucp_recv_desc_t *desc = ucp_desc_get(&worker->descs, storage);

    if (desc == NULL) {
        return NULL;
    }
    desc->tag     = tag;
    desc->length  = length;
    desc->state   = state;
    desc->ep_id   = (ep != NULL) ? ep->id : 0;
    desc->arrival = worker->tag.arrivals++;
    ucs_list_add_tail(&worker->tag.unexpected, &desc->link);
    ucp_tag_budget_charge(worker, ep, desc);
    return desc;
}

void ucp_tag_tie_to_sender(ucp_ep_t *ep, ucp_recv_desc_t *desc)
{
    bool is_held = desc->state == UCP_DESC_HELD;

    ucs_assert(!ucp_ep_is_dead(ep));
    ucs_list_add_tail(is_held ? &ep->tag.held : &ep->tag.recallable, &desc->sender_link);
    ep->worker->tag.num_held += is_held;
}

static void ucp_tag_untie(ucp_worker_t *worker, ucp_recv_desc_t *desc)
{
    if (desc->sender_link.next != NULL) {
        ucs_list_del(&desc->sender_link);
        desc->sender_link = (ucs_list_link_t){0};
    }
    if (desc->state == UCP_DESC_HELD) {
        desc->state = UCP_DESC_OFFERED;
        worker->tag.num_held--;
    }
}

static void ucp_tag_untie_all(ucp_worker_t *worker, ucs_list_link_t *list)
{
    while (!ucs_list_is_empty(list)) {
        ucp_tag_untie(worker, ucs_list_head(list, ucp_recv_desc_t, sender_link));
    }
}

void ucp_tag_purge(ucp_ep_t *ep)
{
    ucp_tag_untie_all(ep->worker, &ep->tag.held);
    ucp_tag_untie_all(ep->worker, &ep->tag.recallable);
}

UCS_F_FLATTEN void ucp_tag_take(ucp_worker_t *worker, ucp_recv_desc_t *desc)
{
    ucp_tag_unexpected_remove(&worker->tag, desc);
    ucp_tag_budget_refund(worker, desc);
    ucp_tag_untie(worker, desc);
}

UCS_F_FLATTEN void ucp_tag_deliver(ucp_request_t *req, ucp_recv_desc_t *desc)
{
    ucp_worker_t *worker = req->worker;
    ucs_status_t status  = desc->status;
    ucp_ep_t *ep;

    if (status == UCS_OK) {
        ucp_request_expect(req, desc->length);
        ucp_request_unpack(req, desc->data, desc->length);
    } else {
        req->info.length = desc->length;
    }
    if ((desc->sync_id != 0) && ((ep = ucp_ep_lookup(worker, desc->ep_id)) != NULL)) {
        ucp_send_done(ep, desc->sync_id, UCS_OK, req);
    }
    ucp_desc_put(&worker->descs, desc);
    ucp_request_unref(req, status);
}

void ucp_tag_on_filled(uct_completion_t *comp)
{
    ucp_request_t *filler = ucp_request_of_comp(comp);
    ucp_recv_desc_t *desc = filler->desc;

    desc->state  = UCP_DESC_WHOLE;
    desc->status = comp->status;
    ucp_request_complete(filler, comp->status);
    if (desc->receiver != NULL) {
        ucp_tag_deliver(desc->receiver, desc);
    }
}

static const ucp_offer_hdr_t *ucp_tag_offer_of(const ucp_recv_desc_t *desc)
{
    return (const void *)desc->storage;
}

bool ucp_tag_fetch(ucp_ep_t *ep, ucp_recv_desc_t *desc)
{
    ucp_request_t *filler =
        ucp_desc_allocate_data(desc) ? ucp_assemble_filler(ep, desc, ucp_tag_on_filled) : NULL;

    if (filler == NULL) {
        return false;
    }
    ucp_tag_untie(ep->worker, desc);
    desc->state = UCP_DESC_ARRIVING;
    ucp_tag_budget_charge(ep->worker, ep, desc);
    ucp_transfer_accept(filler, ep, ucp_tag_offer_of(desc), desc->offer_size, false);
    return true;
}

static bool ucp_tag_is_named(const ucp_recv_desc_t *desc, uint64_t send_id, uint64_t serial)
{
    if (serial != 0) {
        return (desc->state == UCP_DESC_WHOLE) && (desc->serial == serial);
    }
    return (desc->offer_size > 0) && (ucp_tag_offer_of(desc)->send_id == send_id);
}

/* From both ends, since programs cancel their sends oldest first or newest first. */
static ucp_recv_desc_t *ucp_tag_find_in(ucs_list_link_t *list, uint64_t send_id, uint64_t serial)
{
    ucs_list_link_t *ends[] = {list->next, list->prev};

    for (unsigned side = 0; ends[side] != list; side ^= 1) {
        ucp_recv_desc_t *desc = ucs_container_of(ends[side], ucp_recv_desc_t, sender_link);

        if (ucp_tag_is_named(desc, send_id, serial)) {
            return desc;
        }
        if (ends[0] == ends[1]) {
            break;
        }
        ends[side] = (side == 0) ? ends[side]->next : ends[side]->prev;
    }
    return NULL;
}

void ucp_tag_on_recall(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_recall_hdr_t hdr  = *(const ucp_recall_hdr_t *)data;
    ucp_recv_desc_t *desc = ucp_tag_find_in(&ep->tag.recallable, hdr.send_id, hdr.serial)
                                ?: ucp_tag_find_in(&ep->tag.held, hdr.send_id, hdr.serial);

    if (desc != NULL) {
        ucp_tag_take(ep->worker, desc);
        ucp_desc_put(&ep->worker->descs, desc);
        ucp_send_done(ep, hdr.send_id, UCS_ERR_CANCELED, NULL);
    } else if (hdr.wants_answer) {
        ucp_send_done(ep, hdr.send_id, UCS_OK, NULL);
    }
}

void ucp_tag_on_fetch(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_recv_desc_t *desc;
    uint64_t send_id;

    memcpy(&send_id, data, sizeof(send_id));
    if (send_id != 0) {
        /* Without memory it stays an offer, and its sender's close stops waiting for it. */
        if ((desc = ucp_tag_find_in(&ep->tag.recallable, send_id, 0)) != NULL) {
            ucp_tag_fetch(ep, desc);
        }
        return;
    }
    while ((ucp_ep_status(ep) == UCS_OK) && ((desc = ucp_tag_oldest_held(ep)) != NULL)) {
        if (!ucp_tag_fetch(ep, desc)) {
            ucp_link_out_of_memory(ep, desc->length);
        }
    }
}
