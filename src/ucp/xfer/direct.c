/*
 * direct.c - transfers that go straight between two processes' memory, by the copy lane.
 *
 * The receiver reads from the front. In a split the sender is given its half from the back, one
 * piece at a time, and a receiver that runs out of work takes what the sender has not begun.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>
#include <ucp/wireup/wireup.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

#define UCP_DIRECT_BOUNCE_SIZE (64 * UCS_KBYTE)

void ucp_direct_give_up(ucp_ep_t *ep)
{
    ucp_wireup_destroy_lane(ep->worker, ep->copy_lane);
    ep->copy_lane        = NULL;
    ep->rma.peer_is_away = false;
    while (!ucs_list_is_empty(&ep->copies)) {
        ucs_list_del_init(ep->copies.next);
    }
    ucp_ep_schedule(ep);
}

ucs_status_t ucp_direct_copy(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                             ucp_dt_direction_t direction)
{
    uct_iov_t iov       = ucp_iov(buffer, length);
    ucs_status_t status = (direction == UCP_DT_SEND)
                              ? uct_ep_put_zcopy(ep->copy_lane, &iov, 1, address, 0, NULL)
                              : uct_ep_get_zcopy(ep->copy_lane, &iov, 1, address, 0, NULL);

    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_direct_give_up(ep);
    } else if (status != UCS_OK) {
        ucp_ep_fail(ep, status);
    }
    return status;
}

ucs_status_t ucp_direct_check_region(ucp_ep_t *ep, uint64_t region, uint64_t witness)
{
    uint64_t seen;
    ucs_status_t status = ucp_direct_copy(ep, &seen, sizeof(seen), witness, UCP_DT_RECV);

    return ((status == UCS_OK) && (seen != region)) ? UCS_ERR_INVALID_ADDR : status;
}

static ucs_status_t ucp_direct_read_bytes(ucp_request_t *req, size_t length)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    ucp_worker_t *worker    = req->worker;
    uint64_t address        = req->remote.address + cursor->offset;
    ucs_status_t status;

    if (cursor->kind == UCP_DT_CONTIG) {
        status = ucp_direct_copy(req->ep, ucp_dt_position(cursor), length, address, UCP_DT_RECV);
        cursor->offset += (status == UCS_OK) ? length : 0;
        return status;
    }

    if ((worker->bounce == NULL) && ((worker->bounce = malloc(UCP_DIRECT_BOUNCE_SIZE)) == NULL)) {
        ucs_error("cannot allocate a bounce buffer: out of memory");
        ucp_ep_fail(req->ep, UCS_ERR_NO_MEMORY);
        return UCS_ERR_NO_MEMORY;
    }
    length = ucs_min(length, UCP_DIRECT_BOUNCE_SIZE);
    status = ucp_direct_copy(req->ep, worker->bounce, length, address, UCP_DT_RECV);
    if (status == UCS_OK) {
        ucp_request_unpack(req, worker->bounce, length);
    }
    return status;
}

static void ucp_direct_check_end(ucp_request_t *req)
{
    if ((req->cursor.offset < req->transfer.limit) || (req->transfer.writing > 0)) {
        return;
    }
    req->cursor.offset = req->cursor.length;
    ucp_transfer_end(req, UCS_OK);
}

void ucp_direct_read(ucp_request_t *req, size_t max)
{
    ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep             = req->ep;
    size_t end = (req->cursor.offset < transfer->split) ? transfer->split : transfer->limit;
    ucs_status_t status = UCS_OK;

    if (transfer->origin == UCP_ORIGIN_REGION) {
        status = ucp_direct_check_region(ep, req->remote.id, req->remote.key);
    }
    if (status == UCS_OK) {
        status = ucp_direct_read_bytes(req, ucs_min(end - req->cursor.offset, max));
    }

    if (status == UCS_ERR_INVALID_ADDR) {
        /* It ends only when the peer is sure not to write its piece any more. */
        ucp_request_set_error(req, status);
        req->cursor.offset = transfer->limit;
        ucp_direct_check_end(req);
    } else if (status != UCS_OK) {
        return;
    } else if ((transfer->origin == UCP_ORIGIN_OFFER) && !ucp_direct_peer_has_stayed(ep)) {
        ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
    } else {
        if ((transfer->proto == UCP_PROTO_RNDV_SPLIT) && (req->cursor.offset == transfer->split)) {
            ucs_list_del(&req->link);
            ucs_list_add_tail(&ep->splits, &req->link);
        }
        ucp_direct_check_end(req);
    }
}

void ucp_direct_pull(ucp_request_t *req)
{
    req->transfer.proto = UCP_PROTO_RNDV_PULL;
    ucs_list_del(&req->link);
    ucs_list_add_tail(&req->ep->pulls, &req->link);
    ucp_ep_schedule(req->ep);
}

/* Gives the sender its next piece. A piece that cannot be handed over at once stays ours. */
static void ucp_direct_delegate(ucp_request_t *req)
{
    ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep             = req->ep;
    size_t floor             = ucs_max(transfer->split, req->cursor.offset);

    if ((transfer->limit <= floor) || (ep->copy_lane == NULL) || ep->peer_cannot_write) {
        return;
    }

    size_t length       = ucs_min(transfer->limit - floor, ucp_direct_max(ep));
    size_t offset       = transfer->limit - length;
    bool is_get         = transfer->origin == UCP_ORIGIN_REGION;
    ucp_write_hdr_t hdr = {req->remote.id, req->id, offset + (is_get ? req->remote.address : 0),
                           length, (uintptr_t)req->cursor.buffer + offset};

    if ((sizeof(hdr) < ep->fast_limit) &&
        (ucp_send_short(ep, is_get ? UCP_MSG_GET_WRITE : UCP_MSG_WRITE, &hdr, sizeof(hdr), NULL,
                        0) == UCS_OK)) {
        transfer->limit   = offset;
        transfer->writing = length;
    }
}

void ucp_direct_split(ucp_request_t *req)
{
    ucp_direct_pull(req);
    req->transfer.proto = UCP_PROTO_RNDV_SPLIT;
    req->transfer.split = ucs_div_round_up(req->cursor.length, 2);
    ucp_direct_delegate(req);
}

/* Inside the handler, so that a receiver that finds its message consumed knows the write is over.
 */
void ucp_direct_write(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, void *source)
{
    ucp_reply_hdr_t reply = {hdr->recv_id, UCS_ERR_UNSUPPORTED};

    if ((ep->copy_lane != NULL) && (hdr->length <= ucp_direct_max(ep)) &&
        ucp_direct_peer_has_stayed(ep)) {
        reply.status = ucp_direct_copy(ep, source, hdr->length, hdr->address, UCP_DT_SEND);
    }
    ucp_send_control(ep, UCP_MSG_WRITTEN, &reply, sizeof(reply), NULL);
}

void ucp_direct_take_back(ucp_request_t *req)
{
    req->transfer.limit += req->transfer.writing;
    req->transfer.writing = 0;
    ucp_ep_schedule(req->ep);
}

void ucp_direct_on_written(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_reply_hdr_t *hdr = data;
    ucp_request_t *req         = ucp_request_lookup(ep, hdr->id);

    if ((req == NULL) || (req->wait != UCP_WAIT_TRANSFER) || (req->transfer.writing == 0)) {
        return;
    }
    ucp_ep_peer_is_polling(req->ep);
    if (hdr->status != UCS_OK) {
        req->ep->peer_cannot_write = true;
        ucp_direct_take_back(req);
        return;
    }
    req->transfer.writing = 0;
    ucp_direct_delegate(req);
    ucp_direct_check_end(req);
}

unsigned ucp_direct_service(ucp_ep_t *ep)
{
    ucs_list_link_t *list = ucs_list_is_empty(&ep->pulls) ? &ep->splits : &ep->pulls;
    ucp_request_t *req    = ucp_request_first(list);

    ucp_ep_schedule(ep);
    if (ep->copy_lane == NULL) {
        /* The sender takes messages in order, so its last write is over before it pushes. */
        req->transfer.start = 0;
        ucp_transfer_ask(req);
        return 1;
    }
    if (req->cursor.offset < req->transfer.limit) {
        ucp_direct_read(req, ucp_direct_max(ep));
        return 1;
    }
    ucp_takeover_revoke(ep);
    return 0;
}
