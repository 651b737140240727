/*
 * write.c - the mover that has the sender write a range straight into the receiver's buffer.
 *
 * The sender writes inside the handler of the request. So a receiver that takes the request back
 * knows that nothing will be written, and one that finds it handled knows that the write is over.
 */
#include <ucp/xfer/xfer.h>

#include <ucs/debug/valgrind.h>
#include <ucs/sys/copy.h>

#define UCP_WRITE_FAULT_AROUND (64 * UCS_KBYTE)

/* The piece of the receiver's memory that holds a range. */
static ucp_dt_iov_t ucp_write_run(const ucp_request_t *req, ucp_range_t range, size_t *offset_p)
{
    if (req->cursor.kind != UCP_DT_CONTIG) {
        *offset_p = 0;
        return ucp_dt_next_run(&req->cursor);
    }
    *offset_p = range.start;
    return (ucp_dt_iov_t){req->cursor.buffer, req->cursor.length};
}

/* A request that cannot enter the lane at once could not be taken back from there. */
ucs_status_t ucp_write_start(ucp_request_t *req, ucp_range_t range)
{
    const ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep                   = req->ep;
    bool is_get                    = transfer->origin == UCP_ORIGIN_REGION;
    bool needs_share =
        transfer->is_scattered || ep->xfer.peer_cannot_write || (ep->xfer.copy_lane == NULL);
    size_t offset;

    ucp_dt_iov_t run = ucp_write_run(req, range, &offset);
    char *to         = (char *)run.buffer + offset;

    ucp_write_hdr_t hdr = {.send_id = transfer->source,
                           .recv_id = req->id,
                           .offset  = range.start + (is_get ? transfer->address : 0),
                           .length  = ucp_range_length(range),
                           .address = (uintptr_t)to,
                           .share   = ucp_share_expose(ep, run.buffer, run.length)};

    if ((sizeof(hdr) >= ep->link.control_limit) || (hdr.length == 0) ||
        (needs_share && (hdr.share == 0))) {
        return UCS_ERR_NO_RESOURCE;
    }
    ucs_valgrind_expect_write(to, hdr.length);
    return ucp_send_short(ep, is_get ? UCP_MSG_GET_WRITE : UCP_MSG_WRITE, &hdr, sizeof(hdr), NULL,
                          0);
}

/* A read that faults maps the pages around it too, and a write only its own. */
static void ucp_write_fault_in(const char *to, size_t length)
{
    for (size_t at = 0; (length > UCP_WRITE_FAULT_AROUND) && (at < length);
         at += UCP_WRITE_FAULT_AROUND) {
        (void)*(const volatile char *)(to + at);
    }
}

/* Otherwise the peer's buffer may be in other use by now. */
static bool ucp_write_is_still_wanted(const ucp_ep_t *ep)
{
    return (ucp_ep_status(ep) == UCS_OK) && ucp_copy_lane_peer_has_stayed(ep);
}

ucs_status_t ucp_write_carry_out(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, void *source)
{
    void *mapped        = ucp_share_map(ep, hdr->share, hdr->address, hdr->length);
    ucs_status_t status = UCS_ERR_UNSUPPORTED;

    if (!ucp_write_is_still_wanted(ep)) {
        /* It is refused. */
    } else if (mapped != NULL) {
        ucp_write_fault_in(mapped, hdr->length);
        ucs_copy(mapped, source, hdr->length);
        status = UCS_OK;
    } else if ((ep->xfer.copy_lane != NULL) && (hdr->length <= ucp_copy_lane_max(ep))) {
        status = ucp_copy_lane_copy(ep, source, hdr->length, hdr->address, UCP_DT_SEND);
        if ((status == UCS_ERR_UNSUPPORTED) && (ep->xfer.copy_lane != NULL)) {
            status = UCS_ERR_INVALID_ADDR; /* only these bytes are out of the kernel's reach */
        }
    }
    return status;
}

ucs_status_t ucp_write_pack(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, ucp_dt_cursor_t *source)
{
    void *mapped = ucp_share_map(ep, hdr->share, hdr->address, hdr->length);

    if ((mapped == NULL) || !ucp_write_is_still_wanted(ep)) {
        return UCS_ERR_INVALID_ADDR;
    }
    ucp_write_fault_in(mapped, hdr->length);
    ucp_dt_pack(source, mapped, hdr->length);
    return UCS_OK;
}

/* The request that has asked for a write under this id, or NULL. */
static ucp_request_t *ucp_write_lookup(const ucp_ep_t *ep, uint64_t id)
{
    ucp_request_t *req = ucp_reply_find(ep, id, UCP_WAIT_TRANSFER);

    if (req != NULL) {
        return ucp_plan_has(&req->transfer.plan, UCP_MOVER_WRITE) ? req : NULL;
    }
    ucs_list_for_each (req, &ep->xfer.transfers[UCP_TRANSFER_ORPHANED], link) {
        if (req->transfer.id == id) {
            return req;
        }
    }
    return NULL;
}

static void ucp_write_give_back(ucp_request_t *req)
{
    ucp_plan_give_back(&req->transfer.plan, UCP_MOVER_WRITE);
    ucp_plan_ban(&req->transfer.plan, UCP_MOVER_WRITE);
}

void ucp_write_on_written(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_reply_hdr_t hdr = *(const ucp_reply_hdr_t *)data;
    ucp_request_t *req  = ucp_write_lookup(ep, hdr.id);

    if (req == NULL) {
        return;
    }
    if (req->transfer.state == UCP_TRANSFER_ORPHANED) {
        ucs_list_del(&req->link);
        ucp_request_unref(req, UCS_OK);
        return;
    }

    ucp_read_note_write(ep);

    ucp_range_t range = req->transfer.plan.missing[UCP_MOVER_WRITE];
    if (hdr.status == UCS_OK) {
        ucp_plan_land(&req->transfer.plan, UCP_MOVER_WRITE, &range);
        if (req->transfer.plan.way == UCP_WAY_FILL) {
            ucp_dt_skip(&req->cursor, ucp_range_length(range));
        } else if (ucp_range_length(range) == req->cursor.length) {
            req->transfer.address = 0; /* the sender has let go of it, and wants no answer */
        }
    } else {
        req->ep->xfer.peer_cannot_write |= hdr.status != UCS_ERR_INVALID_ADDR;
        ucp_write_give_back(req);
    }
    ucp_silence_end(req->ep);
    ucp_transfer_advance(req);
}

/* It runs inside the lane, which cannot send meanwhile; so the service takes the plan further. */
bool ucp_write_revoke(ucp_ep_t *ep, const void *data, size_t length)
{
    ucp_request_t *req = ucp_write_lookup(ep, ((const ucp_write_hdr_t *)data)->recv_id);

    if ((req == NULL) || (req->transfer.state == UCP_TRANSFER_ORPHANED)) {
        return req == NULL;
    }
    if ((req->transfer.state != UCP_TRANSFER_READING) &&
        (req->transfer.state != UCP_TRANSFER_HELPING)) {
        return false; /* this side cannot read the bytes either */
    }
    ucp_write_give_back(req);
    ucp_silence_note_absence(ep);
    ucp_schedule(req->ep, UCP_WORK_READ);
    return true;
}
