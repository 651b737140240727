/*
 * read.c - the mover by which the receiver reads a range itself, by a mapping or the copy lane.
 *
 * It reads its own part of every transfer first. With none left, or long after the last write, it
 * takes what a sender has yet to write, and after a silence what a sender has yet to push.
 */
#include <ucp/xfer/xfer.h>

#include <ucs/sys/copy.h>

#include <stdlib.h>

#define UCP_READ_BOUNCE_SIZE (64 * UCS_KBYTE)

/* A sender that polls pushes a piece well within this time, and little is lost if it comes back. */
#define UCP_READ_TAKEOVER_NS    10000
#define UCP_READ_TAKEOVER_PIECE (128 * UCS_KBYTE)

/* For a read by the copy lane: by then a sender's helper would have written a piece. */
#define UCP_READ_WRITE_TAKEOVER_NS 2000000

/* Reads may never stop coming, so a half that nobody writes has a turn after so many. */
#define UCP_READ_MAX_AHEAD 64

static ucs_status_t ucp_read_range(ucp_request_t *req, ucp_range_t range)
{
    ucp_worker_xfer_t *shared = &req->worker->xfer;
    uint64_t address          = req->transfer.address + range.start;
    size_t length             = ucp_range_length(range);
    const void *mapped        = ucp_share_map(req->ep, req->transfer.share, address, length);

    if ((mapped != NULL) && (req->transfer.plan.way == UCP_WAY_EVICT) &&
        (req->cursor.kind == UCP_DT_CONTIG)) {
        ucs_copy_evicting(req->cursor.buffer + range.start, mapped, length);
        return UCS_OK;
    }
    if (mapped != NULL) {
        req->cursor.offset = range.start;
        ucp_request_unpack(req, mapped, length);
        return UCS_OK;
    }
    if (req->ep->xfer.copy_lane == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (req->cursor.kind == UCP_DT_CONTIG) {
        return ucp_copy_lane_copy(req->ep, req->cursor.buffer + range.start, length, address,
                                  UCP_DT_RECV);
    }
    if ((shared->bounce == NULL) && ((shared->bounce = malloc(UCP_READ_BOUNCE_SIZE)) == NULL)) {
        return UCS_ERR_UNSUPPORTED;
    }

    ucs_status_t status = ucp_copy_lane_copy(req->ep, shared->bounce, length, address, UCP_DT_RECV);
    if (status == UCS_OK) {
        req->cursor.offset = range.start;
        ucp_request_unpack(req, shared->bounce, length);
    }
    return status;
}

static bool ucp_read_is_possible(const ucp_request_t *req)
{
    return (req->ep->xfer.copy_lane != NULL) || (req->transfer.share != 0);
}

/* Reads up to max more bytes of a transfer, which may end it. */
static void ucp_read_piece(ucp_request_t *req, size_t max)
{
    ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep             = req->ep;
    ucs_status_t status      = ucp_read_is_possible(req) ? UCS_OK : UCS_ERR_UNSUPPORTED;
    ucp_range_t range        = ucp_plan_next_read(
               &transfer->plan,
        (req->cursor.kind == UCP_DT_CONTIG) ? max : ucs_min(max, UCP_READ_BOUNCE_SIZE));

    if ((status == UCS_OK) && (transfer->origin == UCP_ORIGIN_REGION)) {
        status = ucp_copy_lane_check_region(ep, transfer->source, transfer->witness);
    }
    if (status == UCS_OK) {
        status = ucp_read_range(req, range);
    }
    if ((status == UCS_OK) && (transfer->origin == UCP_ORIGIN_OFFER) &&
        !ucp_copy_lane_peer_has_stayed(ep)) {
        status = UCS_ERR_CONNECTION_RESET;
        ucp_link_fail(ep, status);
    }

    if (status == UCS_OK) {
        ucp_plan_land(&transfer->plan, UCP_MOVER_READ, &range);
    } else if (status == UCS_ERR_UNSUPPORTED) {
        transfer->timing.start = 0;
        ucp_plan_ban(&transfer->plan, UCP_MOVER_READ);
        ucp_silence_watch(ep);
    } else if (status == UCS_ERR_INVALID_ADDR) {
        ucp_request_set_error(req, status);
        ucp_plan_abandon(&transfer->plan);
        ucp_silence_watch(ep);
    } else {
        return; /* the endpoint has failed */
    }
    ucp_transfer_advance(req);
}

static ucp_request_t *ucp_read_next(const ucp_ep_t *ep)
{
    bool helps =
        ucp_xfer_has(ep, UCP_TRANSFER_HELPING) &&
        (!ucp_xfer_has(ep, UCP_TRANSFER_READING) || (ep->xfer.num_ahead == UCP_READ_MAX_AHEAD));

    ucs_assert(ucp_read_is_busy(ep));
    return ucp_request_first(
        &ep->xfer.transfers[helps ? UCP_TRANSFER_HELPING : UCP_TRANSFER_READING]);
}

void ucp_read_note_write(ucp_ep_t *ep)
{
    if (!ucp_xfer_has(ep, UCP_TRANSFER_HELPING)) {
        return;
    }

    /* Writes come in order, so one that the oldest split has asked for is on its way. */
    const ucp_request_t *oldest = ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_HELPING]);
    if (ucp_plan_has(&oldest->transfer.plan, UCP_MOVER_WRITE)) {
        ep->xfer.num_ahead = 0;
    }
}

bool ucp_read_is_at_offer(const ucp_ep_t *ep)
{
    if (!ucp_read_is_busy(ep) || ep->xfer.is_write_stuck) {
        return ucp_xfer_has(ep, UCP_TRANSFER_PUSHED);
    }
    return ucp_read_next(ep)->transfer.origin == UCP_ORIGIN_OFFER;
}

unsigned ucp_read_service(ucp_ep_t *ep)
{
    ep->xfer.is_write_stuck = false;
    if (!ucp_read_is_busy(ep)) {
        return 0;
    }

    ucp_request_t *req = ucp_read_next(ep);
    bool goes_ahead =
        (req->transfer.state == UCP_TRANSFER_READING) && ucp_xfer_has(ep, UCP_TRANSFER_HELPING);

    ep->xfer.num_ahead = goes_ahead ? ep->xfer.num_ahead + 1 : 0;
    ucp_schedule(ep, UCP_WORK_READ);
    if (ucp_read_is_possible(req) &&
        (ucp_range_length(ucp_plan_next_read(&req->transfer.plan, 1)) == 0)) {
        /* One piece, since the sender may yet come for the others. */
        ep->xfer.is_write_stuck = (ucp_silence_revoke(ep, true) == UCS_INPROGRESS) &&
                                  ucp_plan_has(&req->transfer.plan, UCP_MOVER_WRITE);
        if (ep->xfer.is_write_stuck) {
            ucp_silence_watch(ep);
        }
        return 0;
    }
    ucp_read_piece(req, ucp_xfer_piece(ep));
    return 1;
}

bool ucp_read_take_over_offer(ucp_ep_t *ep, ucs_time_t silence)
{
    if (!ucp_xfer_has(ep, UCP_TRANSFER_PUSHED) ||
        ((silence < UCP_READ_TAKEOVER_NS) && !ep->link.silence.is_absent)) {
        return false;
    }
    ucp_silence_note_absence(ep);
    ucp_read_piece(ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_PUSHED]),
                   ucs_min(UCP_READ_TAKEOVER_PIECE, ucp_xfer_piece(ep)));
    return true;
}

void ucp_read_take_over_writes(ucp_ep_t *ep, ucs_time_t silence)
{
    while (ucp_xfer_has(ep, UCP_TRANSFER_WRITING)) {
        ucp_request_t *req = ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_WRITING]);

        if (!ucp_read_is_possible(req) ||
            (silence <
             ((req->transfer.share != 0) ? UCP_READ_TAKEOVER_NS : UCP_READ_WRITE_TAKEOVER_NS))) {
            return;
        }
        ucp_transfer_run(req, UCP_WAY_PULL);
    }
}

void ucp_read_take_over_gets(ucp_ep_t *ep)
{
    while (ucp_xfer_has(ep, UCP_TRANSFER_ASKED)) {
        ucp_transfer_run(ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_ASKED]), UCP_WAY_PULL);
    }
}
