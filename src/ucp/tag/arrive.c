/*
 * arrive.c - tagged messages as they come in: each goes to a posted receive, or is kept.
 */
#include <ucp/tag/match.h>
#include <ucp/tag/tag.h>

#include <ucp/link/assemble.h>
#include <ucp/xfer/xfer.h>

static UCS_F_ALWAYS_INLINE ucp_tag_t ucp_tag_of_message(const void *data)
{
    ucp_tag_t tag;

    memcpy(&tag, data, sizeof(tag));
    return tag;
}

static UCS_F_ALWAYS_INLINE ucp_request_t *ucp_tag_match(ucp_worker_tag_t *tags, ucp_tag_t tag)
{
    ucp_request_t *req = ucp_request_first(&tags->posted);

    if (ucs_likely((tags->num_indexed == 0) && !ucs_list_is_empty(&tags->posted) &&
                   ucp_tag_matches(tag, req->posted.tag, req->posted.mask))) {
        ucs_list_del(&req->link);
        ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
    } else if (((tags->num_indexed == 0) && ucs_list_is_empty(&tags->posted)) ||
               ((req = ucp_tag_posted_search(tags, tag)) == NULL)) {
        return NULL;
    }
    req->info.sender_tag = tag;
    return req;
}

/* Leaves an error in a message's place, so that its receive neither hangs nor takes a later one. */
static UCS_F_NOINLINE void ucp_tag_lose(ucp_ep_t *ep, ucp_tag_t tag)
{
    if (ep->worker->driver == UCP_DRIVER_DESTRUCTOR) {
        return;
    }

    ucp_request_t *req = ucp_tag_match(&ep->worker->tag, tag);
    ucp_recv_desc_t *desc;
    if (req != NULL) {
        req->info.length = 0;
        ucp_request_unref(req, ucp_ep_status(ep));
    } else if ((desc = ucp_tag_keep(ep->worker, NULL, tag, 0, 0, UCP_DESC_WHOLE)) != NULL) {
        desc->status = ucp_ep_status(ep);
    }
}

void ucp_tag_on_lost(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_tag_lose(ep, ucp_tag_of_message(data));
}

/* ucp_tag_keep() for a message that has just come. NULL has lost the input. */
static ucp_recv_desc_t *ucp_tag_keep_or_lose(ucp_worker_t *worker, ucp_ep_t *ep, ucp_tag_t tag,
                                             size_t length, size_t storage, ucp_desc_state_t state)
{
    ucp_recv_desc_t *desc = ucp_tag_keep(worker, ep, tag, length, storage, state);

    if ((desc == NULL) && (ep != NULL)) {
        ucp_link_out_of_memory(ep, storage);
        ucp_tag_lose(ep, tag);
    }
    return desc;
}

static UCS_F_FLATTEN UCS_F_NOINLINE void ucp_tag_place_whole(ucp_iface_t *iface, ucp_request_t *req,
                                                             const void *data, size_t length)
{
    const char *payload = (const char *)data + sizeof(ucp_tag_t);

    if (req != NULL) {
        ucp_request_expect(req, length);
        ucp_request_unpack(req, payload, length);
        ucp_request_unref(req, UCS_OK);
        return;
    }

    ucp_recv_desc_t *desc =
        ucp_tag_keep_or_lose(iface->worker, ucp_iface_sender(iface), ucp_tag_of_message(data),
                             length, length, UCP_DESC_WHOLE);
    if (desc != NULL) {
        ucp_copy(desc->data, payload, length);
    }
}

static UCS_F_NOINLINE ucs_status_t ucp_tag_on_whole_carefully(ucp_iface_t *iface, const void *data,
                                                              size_t length)
{
    ucp_ep_t *ep = ucp_iface_sender(iface);

    if (length < sizeof(ucp_tag_t)) {
        ucp_link_protocol_error(ep, "a message that is cut short");
    } else if (ep == NULL) {
        ucp_link_protocol_error(ep, "a message out of turn");
    } else if (ep->link.has_gap) {
        ucp_tag_lose(ep, ucp_tag_of_message(data));
    } else {
        ucp_tag_place_whole(iface, ucp_tag_match(&ep->worker->tag, ucp_tag_of_message(data)), data,
                            length - sizeof(ucp_tag_t));
    }
    return UCS_OK;
}

ucs_status_t ucp_tag_on_whole(void *arg, void *data, size_t length, unsigned flags)
{
    ucp_iface_t *iface = arg;

    if (ucs_unlikely(length < iface->worker->link.shortcut_length)) {
        return ucp_tag_on_whole_carefully(iface, data, length);
    }
    length -= sizeof(ucp_tag_t);

    ucp_request_t *req = ucp_tag_match(&iface->worker->tag, ucp_tag_of_message(data));
    if (ucs_likely((req != NULL) && (req->cursor.kind == UCP_DT_CONTIG) &&
                   (length <= req->cursor.length))) {
        req->info.length = length;
        ucp_copy(req->cursor.buffer, (const char *)data + sizeof(ucp_tag_t), length);
        ucp_request_complete(req, UCS_OK);
    } else {
        ucp_tag_place_whole(iface, req, data, length);
    }
    return UCS_OK;
}

/* Ends the receive of a synchronous send, once its sender has been told. */
static void ucp_tag_acknowledge(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    comp->func = ucp_request_finish;
    ucp_request_ref(req);
    ucp_send_done(req->ep, req->sync_id, UCS_OK, req);
    ucp_request_unref(req, UCS_OK);
}

/* A request that fills a new unexpected message. NULL has lost the input. */
static ucp_request_t *ucp_tag_keep_first(ucp_ep_t *ep, const ucp_tag_first_hdr_t *hdr)
{
    ucp_recv_desc_t *desc =
        ucp_tag_keep_or_lose(ep->worker, ep, hdr->tag, hdr->length, hdr->length, UCP_DESC_ARRIVING);

    if (desc == NULL) {
        return NULL;
    }
    desc->sync_id = hdr->sync_id;
    desc->serial  = hdr->serial;

    ucp_request_t *filler = ucp_assemble_filler(ep, desc, ucp_tag_on_filled);
    if (filler == NULL) {
        desc->state  = UCP_DESC_WHOLE;
        desc->status = UCS_ERR_NO_MEMORY;
    } else if (ucp_ep_status(ep) == UCS_OK) {
        ucp_tag_tie_to_sender(ep, desc);
    }
    return filler;
}

void ucp_tag_on_first(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_tag_first_hdr_t *hdr = data;
    ucp_request_t *req             = ucp_tag_match(&ep->worker->tag, hdr->tag);

    ucp_choice_note_heard(ep, hdr->heard);
    if (req != NULL) {
        ucp_request_expect(req, hdr->length);
        ucp_request_judge_buffer(req);
        if (hdr->sync_id != 0) {
            /* A sender takes no reply to a message that it is still sending. */
            req->ep        = ep;
            req->sync_id   = hdr->sync_id;
            req->comp.func = ucp_tag_acknowledge;
        } else {
            ucp_choice_time_eager(ep, req, length - sizeof(*hdr), hdr->is_mapped);
        }
    } else if ((req = ucp_tag_keep_first(ep, hdr)) == NULL) {
        return;
    }
    ucp_assemble_start(ep, req, hdr + 1, length - sizeof(*hdr));
}

void ucp_tag_on_offer(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_offer_hdr_t *offer = UCS_PTR_BYTE_OFFSET(data, sizeof(ucp_tag_t));
    size_t size                  = ucs_min(length - sizeof(ucp_tag_t), UCP_OFFER_MAX);
    ucp_tag_t tag                = ucp_tag_of_message(data);
    ucp_request_t *req           = ucp_tag_match(&ep->worker->tag, tag);
    bool is_held                 = offer->is_held;

    ucp_choice_note_offer(ep, offer, size);
    ucp_transfer_forget_head_start(ep);
    if (req != NULL) {
        ucp_transfer_accept(req, ep, offer, size, true);
        return;
    }

    ucp_recv_desc_t *desc =
        ucp_tag_keep_or_lose(ep->worker, ep, tag, offer->length, size, UCP_DESC_OFFERED);
    if (desc == NULL) {
        return;
    }
    desc->offer_size = size;
    memcpy(desc->storage, offer, size);
    if ((ucp_ep_status(ep) != UCS_OK) ||
        (is_held && !ucp_tag_budget_defers(ep, offer->is_outside) && ucp_tag_fetch(ep, desc))) {
        return;
    }

    if (is_held) {
        desc->state = UCP_DESC_HELD;
        if (ucp_tag_oldest_held(ep) == NULL) {
            ucp_tag_budget_start_wait(ep);
        }
    }
    ucp_tag_tie_to_sender(ep, desc);
}
