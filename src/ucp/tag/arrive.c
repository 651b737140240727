/*
 * arrive.c - tagged messages as they come in: each goes to a posted receive, or is kept.
 */
#include <ucp/tag/tag.h>

#include <ucp/link/assemble.h>
#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>

static UCS_F_ALWAYS_INLINE ucp_request_t *ucp_tag_match(ucp_tag_match_t *tags, ucp_tag_t tag)
{
    ucp_request_t *req = ucp_request_first(&tags->posted);

    if (ucs_likely((tags->num_indexed == 0) && !ucs_list_is_empty(&tags->posted) &&
                   ucp_tag_matches(tag, req->posted.tag, req->posted.mask))) {
        ucs_list_del(&req->link);
        req->flags &= ~UCP_REQUEST_POSTED;
    } else if ((req = ucp_tag_posted_search(tags, tag)) == NULL) {
        return NULL;
    }
    req->info.sender_tag = tag;
    return req;
}

/* Queues a message, with this much storage for the caller to fill. ep may be NULL. */
static ucp_recv_desc_t *ucp_tag_keep(ucp_worker_t *worker, ucp_ep_t *ep, ucp_tag_t tag,
                                     size_t length, size_t storage, ucp_desc_state_t state)
{
    ucp_recv_desc_t *desc = ucp_desc_get(&worker->descs, storage);

    if (desc == NULL) {
        if (ep != NULL) {
            ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
        }
        return NULL;
    }
    desc->tag    = tag;
    desc->length = length;
    desc->state  = state;
    desc->ep_id  = (ep != NULL) ? ep->id : 0;
    ucs_list_add_tail(&worker->tags.unexpected, &desc->link);
    ucp_tag_budget_charge(worker, ep, desc);
    return desc;
}

static UCS_F_NOINLINE void ucp_tag_keep_whole(ucp_iface_t *iface, ucp_tag_t tag,
                                              const void *payload, size_t length)
{
    ucp_recv_desc_t *desc =
        ucp_tag_keep(iface->worker, ucp_iface_sender(iface), tag, length, length, UCP_DESC_WHOLE);

    if (desc != NULL) {
        ucp_copy(desc->data, payload, length);
    }
}

ucs_status_t ucp_tag_on_whole(void *arg, void *data, size_t length, unsigned flags)
{
    ucp_iface_t *iface  = arg;
    const char *payload = (const char *)data + sizeof(ucp_tag_t);
    ucp_tag_t tag;

    if (ucs_unlikely(length < sizeof(tag))) {
        ucp_ep_protocol_error(ucp_iface_sender(iface), "a message that is cut short");
        return UCS_OK;
    }
    memcpy(&tag, data, sizeof(tag));
    length -= sizeof(tag);

    ucp_request_t *req = ucp_tag_match(&iface->worker->tags, tag);
    if (ucs_unlikely(req == NULL)) {
        ucp_tag_keep_whole(iface, tag, payload, length);
    } else if (ucs_likely((req->cursor.kind == UCP_DT_CONTIG) && (length <= req->cursor.length))) {
        req->info.length = length;
        ucp_copy(req->cursor.buffer, payload, length);
        ucp_request_complete(req, UCS_OK);
    } else {
        ucp_request_expect(req, length);
        ucp_request_unpack(req, payload, length);
        ucp_request_unref(req, UCS_OK);
    }
    return UCS_OK;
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

/* Ends the receive of a synchronous send, once its sender has been told. */
static void ucp_tag_acknowledge(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    comp->func = ucp_request_finish;
    ucp_request_ref(req);
    ucp_send_done(req->ep, req->remote.id, UCS_OK, req);
    ucp_request_unref(req, UCS_OK);
}

void ucp_tag_on_first(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_tag_first_hdr_t *hdr = data;
    ucp_request_t *req             = ucp_tag_match(&ep->worker->tags, hdr->tag);

    if (req != NULL) {
        ucp_request_expect(req, hdr->length);
        if (hdr->sync_id != 0) {
            /* A sender takes no reply to a message that it is still sending. */
            req->ep        = ep;
            req->remote.id = hdr->sync_id;
            req->comp.func = ucp_tag_acknowledge;
        } else {
            ucp_choice_time_eager(ep, req, length - sizeof(*hdr));
        }
    } else {
        ucp_recv_desc_t *desc =
            ucp_tag_keep(ep->worker, ep, hdr->tag, hdr->length, hdr->length, UCP_DESC_ARRIVING);
        if (desc == NULL) {
            return;
        }
        desc->sync_id = hdr->sync_id;
        req           = ucp_assemble_filler(ep, desc, ucp_tag_on_filled);
        if (req == NULL) {
            desc->state  = UCP_DESC_WHOLE;
            desc->status = UCS_ERR_NO_MEMORY;
            return;
        }
    }
    ucp_assemble_start(ep, req, hdr + 1, length - sizeof(*hdr));
}

static void ucp_tag_take_offer(ucp_ep_t *ep, const void *data, size_t length,
                               ucp_desc_state_t state)
{
    const ucp_offer_hdr_t *offer = UCS_PTR_BYTE_OFFSET(data, sizeof(ucp_tag_t));
    size_t size                  = ucs_min(length - sizeof(ucp_tag_t), UCP_OFFER_MAX);
    ucp_tag_t tag;

    memcpy(&tag, data, sizeof(tag));

    ep->prompt_id = 0;

    ucp_request_t *req = ucp_tag_match(&ep->worker->tags, tag);
    if (req != NULL) {
        ep->budget.had_match = true;
        ucp_transfer_accept_promptly(req, ep, offer, size);
        return;
    }

    ucp_recv_desc_t *desc = ucp_tag_keep(ep->worker, ep, tag, offer->length, size, state);
    if (desc != NULL) {
        desc->offer_size = size;
        memcpy(desc->storage, offer, size);
        if ((state == UCP_DESC_HELD) && !ep->budget.is_pausing) {
            ucp_tag_budget_fetch(ep, desc);
        }
    }
}

void ucp_tag_on_offer(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_tag_take_offer(ep, data, length, UCP_DESC_OFFERED);
}

void ucp_tag_on_held(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_tag_take_offer(ep, data, length, (ep->status == UCS_OK) ? UCP_DESC_HELD : UCP_DESC_OFFERED);
}
