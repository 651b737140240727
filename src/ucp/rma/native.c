/*
 * native.c - put and get as RDMA on the lane: through its bounce buffers, or with no copy.
 *
 * The lane may move while an operation waits in its queue, and then that goes by messages after
 * all. So does a get that had begun on a lane whose path is lost.
 */
#include <ucp/rma/rma.h>

#include <ucp/base/packed_key.h>
#include <ucp/xfer/xfer.h>

#include <stdlib.h>

void ucp_native_add_key(ucp_rkey_t *rkey, const ucp_ep_t *ep, const ucp_rkey_entry_hdr_t *entry)
{
    const ucp_context_t *context = ep->worker->context;
    const ucp_md_t *md           = context->mds;
    ucp_card_key_t *key;

    while ((md < context->mds + context->num_mds) &&
           (!ucp_md_needs_registration(md) || (md->component_id != entry->component_id))) {
        md++;
    }
    if ((md == context->mds + context->num_mds) ||
        ((ep->link.iface != NULL) && !ucp_md_needs_registration(ep->link.iface->md)) ||
        ((key = malloc(sizeof(*key))) == NULL)) {
        return;
    }

    *key = (ucp_card_key_t){rkey->cards, md->component, .md_index = entry->md_index};
    if (ucp_packed_key_unpack(md, entry, &key->bundle)) {
        rkey->cards = key;
    } else {
        free(key);
    }
}

void ucp_native_release_keys(ucp_rkey_t *rkey)
{
    for (ucp_card_key_t *key; (key = rkey->cards) != NULL; free(key)) {
        rkey->cards = key->next;
        uct_rkey_release(key->component, &key->bundle);
    }
}

const ucp_card_key_t *ucp_native_key(ucp_ep_t *ep, const ucp_rkey_t *rkey)
{
    const ucp_card_key_t *key = ucp_ep_has_rdma(ep) ? rkey->cards : NULL;

    /* Operations that would have kept their order on one lane must keep it from one to the next. */
    if (ucs_unlikely(ep->rma.num_moves != ep->link.num_moves)) {
        ep->rma.num_moves = ep->link.num_moves;
        ucp_rma_fence(ep);
        ep->rma.fenced |= (ep->rma.in_flight != 0) ? UCP_RMA_READS : 0;
        ucp_rma_update(ep);
    }
    while ((key != NULL) && (key->md_index != ep->link.peer_md_index)) {
        key = key->next;
    }
    return key;
}

static size_t ucp_native_pack(void *dest, void *arg)
{
    ucp_request_t *req = arg;

    return ucp_dt_pack(&req->cursor, dest, req->ep->link.iface->attr.cap.put.max_bcopy);
}

static ucs_status_t ucp_native_put_bcopy(ucp_request_t *req)
{
    ssize_t length = uct_ep_put_bcopy(req->ep->link.lane, ucp_native_pack, req,
                                      req->rma.address + req->cursor.offset, req->rma.native_key);

    if (length < 0) {
        return (ucs_status_t)length;
    }
    ucp_rma_note_native(req->ep);
    return (ucp_dt_remaining(&req->cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static void ucp_native_unpack(void *dest, const void *data, size_t length)
{
    memcpy(dest, data, length);
}

static ucs_status_t ucp_native_get_bcopy(ucp_request_t *req)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    size_t length = ucs_min(ucp_dt_remaining(cursor), req->ep->link.iface->attr.cap.get.max_bcopy);

    ucs_status_t status =
        uct_ep_get_bcopy(req->ep->link.lane, ucp_native_unpack, ucp_dt_position(cursor), length,
                         req->rma.address + cursor->offset, req->rma.native_key, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    cursor->offset += length;
    return (ucp_dt_remaining(cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t ucp_native_zcopy(ucp_request_t *req, size_t max, ucp_dt_direction_t direction)
{
    return ucp_rdma_post(req, req->ep->link.lane, req->memh, max, req->rma.address,
                         req->rma.native_key, direction);
}

/* A buffer that is not registered by then is copied. */
static void ucp_native_choose(ucp_request_t *req, ucp_op_t op)
{
    const ucp_iface_t *iface = req->ep->link.iface;

    if (ucp_protocol_for(iface, op, req->cursor.length)->proto == UCP_PROTO_RMA_ZCOPY) {
        req->rma.md_index = iface->resource->md_index;
        req->memh         = ucp_rdma_register(req, iface->md,
                                      (op == UCP_OP_PUT) ? UCT_MD_MEM_ACCESS_LOCAL_READ
                                                                 : UCT_MD_MEM_ACCESS_LOCAL_WRITE);
    }
    req->worker->protocols[(req->memh != UCT_MEM_HANDLE_NULL) ? UCP_PROTO_RMA_ZCOPY
                                                              : UCP_PROTO_RMA_BCOPY]++;
}

static ucs_status_t ucp_native_put_next(ucp_request_t *req)
{
    if (ucp_native_is_stale(req)) {
        return ucp_put_emulated_step(req);
    }
    if (req->memh == UCT_MEM_HANDLE_NULL) {
        return ucp_native_put_bcopy(req);
    }
    ucp_rma_note_native(req->ep);
    return ucp_native_zcopy(req, req->ep->link.iface->attr.cap.put.max_zcopy, UCP_DT_SEND);
}

static ucs_status_t ucp_native_get_next(ucp_request_t *req)
{
    if (ucp_native_is_stale(req)) {
        /* The lost lane has cancelled the reads that it had, so it starts over. */
        req->comp.status   = UCS_OK;
        req->cursor.offset = 0;
        return ucp_get_emulated_step(req);
    }
    return (req->memh == UCT_MEM_HANDLE_NULL)
               ? ucp_native_get_bcopy(req)
               : ucp_native_zcopy(req, req->ep->link.iface->attr.cap.get.max_zcopy, UCP_DT_RECV);
}

static ucs_status_t ucp_native_begin(ucp_request_t *req, ucp_op_t op, ucp_step_t step)
{
    if (!ucp_native_is_stale(req)) {
        ucp_native_choose(req, op);
    }
    req->step = step;
    return step(req);
}

ucs_status_t ucp_native_put_step(ucp_request_t *req)
{
    return ucp_native_begin(req, UCP_OP_PUT, ucp_native_put_next);
}

ucs_status_t ucp_native_get_step(ucp_request_t *req)
{
    return ucp_native_begin(req, UCP_OP_GET, ucp_native_get_next);
}
