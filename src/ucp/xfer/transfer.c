/*
 * transfer.c - the receiver's side of a transfer: choosing its way, and carrying out its plan.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/base/watchdog.h>

/*
 * Each running offer puts a request into the sender's lane. One that computes takes none out, and
 * the room is needed for telling it that its sends are done.
 */
#define UCP_TRANSFER_MAX_RUNNING 16

/* An offer keeps the way that it began with, so more than this would draw a losing trial out. */
#define UCP_TRANSFER_MIN_RUNNING   2
#define UCP_TRANSFER_RUNNING_BYTES (4 * UCS_MBYTE)

static ucp_mover_start_t *const ucp_movers[UCP_MOVER_LAST] = {[UCP_MOVER_PUSH]  = ucp_push_start,
                                                              [UCP_MOVER_WRITE] = ucp_write_start,
                                                              [UCP_MOVER_RDMA]  = ucp_rdma_start};

static void ucp_transfer_set_state(ucp_request_t *req, ucp_transfer_state_t state)
{
    if (req->transfer.state == state) {
        return;
    }
    if (req->transfer.state != UCP_TRANSFER_WAITING) {
        ucs_list_del(&req->link);
    }
    if (state != UCP_TRANSFER_WAITING) {
        ucs_list_add_tail(&req->ep->xfer.transfers[state], &req->link);
    }
    req->transfer.state = state;
}

static unsigned ucp_transfer_usable_movers(const ucp_request_t *req)
{
    const ucp_ep_t *ep = req->ep;

    if ((req->transfer.address == 0) || (ep->xfer.copy_lane == NULL)) {
        return 0;
    }

    /* Only the end of the peer's lane can tell a dead endpoint that a write will never come. */
    bool can_write = (req->cursor.kind == UCP_DT_CONTIG) && !ep->xfer.peer_cannot_write &&
                     (ep->link.source != NULL);
    return UCS_BIT(UCP_MOVER_READ) | (can_write ? UCS_BIT(UCP_MOVER_WRITE) : 0);
}

ucs_status_t ucp_transfer_open(ucp_request_t *req, ucp_origin_t origin, uint64_t source,
                               uint64_t address, uint64_t witness)
{
    ucp_transfer_t *transfer = &req->transfer;

    transfer->origin       = origin;
    transfer->state        = UCP_TRANSFER_WAITING;
    transfer->is_running   = false;
    transfer->is_prompt    = false;
    transfer->is_scattered = false;
    transfer->source       = source;
    transfer->address      = address;
    transfer->witness      = witness;
    transfer->share        = 0;
    transfer->timing.start = 0;
    ucp_plan_init(&transfer->plan, req->cursor.length, ucp_transfer_usable_movers(req));
    ucp_request_judge_buffer(req);

    req->id             = 0;
    ucs_status_t status = ucp_reply_expect(req, UCP_WAIT_TRANSFER);
    transfer->id        = req->id;
    return status;
}

static void ucp_transfer_file(ucp_request_t *req)
{
    switch (ucp_plan_role(&req->transfer.plan)) {
    case UCP_PLAN_READS:
        ucp_transfer_set_state(req, UCP_TRANSFER_READING);
        ucp_schedule(req->ep, UCP_WORK_READ);
        break;
    case UCP_PLAN_HELPS:
        ucp_transfer_set_state(req, UCP_TRANSFER_HELPING);
        ucp_schedule(req->ep, UCP_WORK_READ);
        break;
    case UCP_PLAN_COULD_READ:
        ucp_transfer_set_state(req, (req->transfer.origin == UCP_ORIGIN_OFFER)
                                        ? UCP_TRANSFER_PUSHED
                                        : UCP_TRANSFER_ASKED);
        break;
    case UCP_PLAN_COULD_TAKE_BACK:
        ucp_transfer_set_state(req, UCP_TRANSFER_WRITING);
        ucp_silence_watch(req->ep);
        break;
    default:
        ucp_transfer_set_state(req, UCP_TRANSFER_WAITING);
    }
}

void ucp_transfer_expect_push(ucp_request_t *req)
{
    ucp_plan_start(&req->transfer.plan, (ucp_move_t){UCP_MOVER_PUSH, {0, req->cursor.length}});
    ucp_transfer_file(req);
}

static size_t ucp_transfer_write_size(const ucp_request_t *req)
{
    return ucs_min(ucp_xfer_piece(req->ep), (req->transfer.plan.way == UCP_WAY_FILL)
                                                ? ucp_dt_next_run(&req->cursor).length
                                                : SIZE_MAX);
}

void ucp_transfer_advance(ucp_request_t *req)
{
    ucp_plan_t *plan = &req->transfer.plan;
    ucp_move_t move;

    if (ucp_plan_is_done(plan)) {
        ucp_transfer_end(req, UCS_OK);
        return;
    }
    while ((move = ucp_plan_next(plan, ucp_transfer_write_size(req))).mover != UCP_MOVER_NONE) {
        ucp_plan_start(plan, move);
        if (ucp_movers[move.mover](req, move.range) == UCS_OK) {
            break;
        }
        ucp_plan_give_back(plan, move.mover);
        ucp_plan_ban(plan, move.mover);
    }
    ucp_transfer_file(req);
}

void ucp_transfer_run(ucp_request_t *req, ucp_way_t way)
{
    ucp_plan_set_way(&req->transfer.plan, way);
    ucp_transfer_advance(req);
}

ucp_way_t ucp_transfer_usual_way(const ucp_ep_t *ep)
{
    ucp_rndv_scheme_t scheme = ep->worker->context->config.rndv_scheme;

    if (scheme == UCP_RNDV_SCHEME_AM) {
        return UCP_WAY_COPY;
    }
    if (ep->xfer.copy_lane == NULL) {
        return ep->link.iface->has_rdma ? UCP_WAY_RDMA : UCP_WAY_COPY;
    }
    /* A lane that is not shared memory is a worker's own, on which pushing copies twice. */
    if ((scheme == UCP_RNDV_SCHEME_GET_ZCOPY) || !ep->link.iface->is_shm) {
        return UCP_WAY_PULL;
    }
    return (scheme == UCP_RNDV_SCHEME_PUT_ZCOPY) ? UCP_WAY_SPLIT : UCP_WAY_COPY;
}

/* Whether the sender could write into the receiver's buffer by a mapping, and should be asked. */
static bool ucp_transfer_is_writable(const ucp_request_t *req)
{
    const ucp_ep_t *ep = req->ep;

    return (req->transfer.address != 0) && (req->cursor.kind == UCP_DT_CONTIG) &&
           (ep->link.source != NULL) && !ep->link.silence.is_absent && !ep->xfer.is_outside &&
           ucp_share_holds(ep, req->cursor.buffer, req->cursor.length);
}

/* Each piece takes a request to write, so this side needs a helper that would go on making them. */
static ucp_way_t ucp_transfer_choose_scattered(ucp_request_t *req)
{
    const ucp_config_t *config = &req->worker->context->config;

    if (ucp_dt_is_generic(&req->cursor) || !config->helper || (req->ep->link.source == NULL) ||
        (config->rndv_scheme == UCP_RNDV_SCHEME_GET_ZCOPY)) {
        return UCP_WAY_COPY;
    }

    ucp_dt_iov_t run = ucp_dt_next_run(&req->cursor);
    if (!ucp_share_holds(req->ep, run.buffer, run.length)) {
        return UCP_WAY_COPY;
    }
    ucp_plan_init(&req->transfer.plan, req->cursor.length, UCS_BIT(UCP_MOVER_WRITE));
    ucp_silence_watch(req->ep);
    return (config->rndv_scheme == UCP_RNDV_SCHEME_AUTO) ? ucp_choice_begin_scattered(req)
                                                         : UCP_WAY_FILL;
}

/* Returns false if neither side can map the other's buffer. */
static bool ucp_transfer_choose_mapped(ucp_request_t *req, ucp_way_t *way_p)
{
    ucp_transfer_t *transfer   = &req->transfer;
    ucp_ep_t *ep               = req->ep;
    const ucp_config_t *config = &req->worker->context->config;
    bool is_timed              = config->rndv_scheme == UCP_RNDV_SCHEME_AUTO;
    unsigned write             = ucp_transfer_is_writable(req) ? UCS_BIT(UCP_MOVER_WRITE) : 0;

    if ((req->cursor.length >= UCP_TIMED_MIN_LENGTH) &&
        (config->rndv_scheme != UCP_RNDV_SCHEME_AM) &&
        (ucp_share_map(ep, transfer->share, transfer->address, req->cursor.length) != NULL)) {
        ucp_plan_init(&transfer->plan, req->cursor.length, write | UCS_BIT(UCP_MOVER_READ));
        if (ep->link.silence.is_absent || ep->xfer.is_outside) {
            *way_p = UCP_WAY_PULL;
        } else if (is_timed) {
            *way_p = ucp_choice_begin_mapped(req);
        } else {
            *way_p =
                (config->rndv_scheme == UCP_RNDV_SCHEME_PUT_ZCOPY) ? UCP_WAY_SPLIT : UCP_WAY_PULL;
        }
        return true;
    }
    transfer->share = 0;
    if (transfer->address == 0) {
        /* A sender with no copy lane learns from this that its next offer is worth exposing. */
        ucp_share_expose(ep, req->cursor.buffer,
                         (req->cursor.kind == UCP_DT_CONTIG) ? req->cursor.length : 0);
    }

    /* This write is taken over only late, so a sender that computes leaves it to its helper. */
    if ((write == 0) || !config->helper || (config->rndv_scheme == UCP_RNDV_SCHEME_GET_ZCOPY)) {
        return false;
    }
    ucp_plan_init(&transfer->plan, req->cursor.length, write | transfer->plan.usable);
    ucp_silence_watch(ep);
    *way_p = is_timed ? ucp_choice_begin_writable(req) : UCP_WAY_WRITE;
    return true;
}

static ucp_way_t ucp_transfer_choose_way(ucp_request_t *req)
{
    ucp_ep_t *ep    = req->ep;
    unsigned usable = req->transfer.plan.usable;

    if (usable & UCS_BIT(UCP_MOVER_RDMA)) {
        return UCP_WAY_RDMA;
    }
    if (!(usable & UCS_BIT(UCP_MOVER_READ)) || (ep->xfer.copy_lane == NULL) ||
        (ep->worker->context->config.rndv_scheme == UCP_RNDV_SCHEME_AM)) {
        ucp_choice_advise(ep); /* the copy lane may be gone since the last advice */
        return UCP_WAY_COPY;
    }

    ucp_way_t way = ucp_transfer_usual_way(ep);
    if (ep->link.silence.is_absent || ep->xfer.is_outside ||
        ((way == UCP_WAY_SPLIT) && (req->cursor.kind != UCP_DT_CONTIG))) {
        return UCP_WAY_PULL;
    }
    return (way == UCP_WAY_COPY) ? ucp_choice_begin_offer(req) : way;
}

static void ucp_transfer_run_offer(ucp_request_t *req)
{
    static const ucp_proto_t protocols[] = {
        [UCP_WAY_COPY] = UCP_PROTO_RNDV_COPY,  [UCP_WAY_SPLIT] = UCP_PROTO_RNDV_SPLIT,
        [UCP_WAY_PULL] = UCP_PROTO_RNDV_PULL,  [UCP_WAY_EVICT] = UCP_PROTO_RNDV_MAPPED,
        [UCP_WAY_RDMA] = UCP_PROTO_RNDV_PULL,  [UCP_WAY_WRITE] = UCP_PROTO_RNDV_MAPPED,
        [UCP_WAY_FILL] = UCP_PROTO_RNDV_MAPPED};
    ucp_way_t way;

    if (req->transfer.is_scattered) {
        way = ucp_transfer_choose_scattered(req);
    } else if (!ucp_transfer_choose_mapped(req, &way)) {
        way = ucp_transfer_choose_way(req);
    }

    bool is_mapped = (req->transfer.share != 0) && (way != UCP_WAY_COPY);
    req->worker->protocols[is_mapped ? UCP_PROTO_RNDV_MAPPED : protocols[way]]++;
    req->ep->xfer.num_running++;
    req->transfer.is_running = true;
    ucp_transfer_run(req, way);
}

/* Below the full count, an offer waits only while this side works on another with no help. */
static bool ucp_transfer_must_wait(const ucp_request_t *req)
{
    unsigned running = req->ep->xfer.num_running;

    return (running >= UCP_TRANSFER_MAX_RUNNING) ||
           ((running >= UCP_TRANSFER_MIN_RUNNING) && (req->transfer.address != 0) &&
            (req->cursor.length >= UCP_TRANSFER_RUNNING_BYTES / running) &&
            ucp_read_is_at_offer(req->ep));
}

void ucp_transfer_run_backlog(ucp_ep_t *ep)
{
    while (ucp_xfer_has(ep, UCP_TRANSFER_BACKLOG) && (ucp_ep_status(ep) == UCS_OK)) {
        ucp_request_t *req = ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_BACKLOG]);

        if (ucp_transfer_must_wait(req)) {
            return;
        }
        ucp_transfer_run_offer(req);
    }
}

static ucs_status_t ucp_transfer_take_offer(ucp_request_t *req, const ucp_offer_hdr_t *offer,
                                            size_t size, bool is_prompt)
{
    ucp_ep_t *ep = req->ep;

    if ((req->cursor.length == 0) || ucp_dt_discards(&req->cursor)) {
        ucp_send_done(ep, offer->send_id, UCS_OK, req);
        return UCS_OK;
    }

    ep->xfer.is_outside = offer->is_outside;

    ucs_status_t status =
        ucp_transfer_open(req, UCP_ORIGIN_OFFER, offer->send_id, offer->address, 0);
    if (status != UCS_OK) {
        ucp_link_fail(ep, status);
        return status;
    }

    const ucp_offer_note_t *note = ucp_offer_note(offer, size);
    req->transfer.share          = ((note != NULL) && (offer->address != 0)) ? note->share : 0;
    req->transfer.is_scattered   = offer->is_scattered && (offer->address == 0);
    if ((note == NULL) && (size > sizeof(*offer)) &&
        ucp_rdma_prepare(req, (const uint8_t *)(offer + 1), size - sizeof(*offer))) {
        ucp_plan_init(&req->transfer.plan, req->cursor.length, UCS_BIT(UCP_MOVER_RDMA));
    } else if (((ep->xfer.copy_lane != NULL) || (req->transfer.share != 0)) &&
               (ucp_xfer_has(ep, UCP_TRANSFER_BACKLOG) || ucp_transfer_must_wait(req))) {
        ucp_transfer_set_state(req, UCP_TRANSFER_BACKLOG);
        return UCS_OK;
    }

    req->transfer.is_prompt = is_prompt;
    ucp_transfer_run_offer(req);
    req->transfer.is_prompt = false;
    return UCS_OK;
}

void ucp_transfer_accept(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                         size_t size, bool is_prompt)
{
    ucs_status_t status = (ep != NULL) ? ucp_ep_status(ep) : UCS_ERR_CONNECTION_RESET;

    req->ep = ep;
    ucp_request_expect(req, offer->length);
    if (ucs_unlikely(ucp_worker_is_on_helper(req->worker))) {
        ucp_watchdog_note_request(req->worker);
    }
    if (status == UCS_OK) {
        ucp_silence_end(ep);
        status = ucp_transfer_take_offer(req, offer, size, is_prompt);
    }
    ucp_request_unref(req, status);
}

void ucp_transfer_end(ucp_request_t *req, ucs_status_t status)
{
    ucp_transfer_t *transfer = &req->transfer;
    ucp_ep_t *ep             = req->ep;

    /* A purge comes here too, and then there is nobody to tell and nothing to learn from. */
    if (ucp_ep_status(ep) != UCS_OK) {
        transfer->timing.start = 0;
    } else if ((transfer->origin == UCP_ORIGIN_OFFER) && (transfer->address != 0)) {
        ucp_send_done(ep, transfer->source, status, req);
    }

    ucp_transfer_set_state(req, UCP_TRANSFER_WAITING);
    if (transfer->timing.start == 0) {
        /* No tuner is timing it. */
    } else if (transfer->origin == UCP_ORIGIN_OFFER) {
        ucp_choice_end_offer(req);
    } else {
        ucp_choice_end_rma(req, UCP_OP_GET, transfer->timing.start,
                           transfer->plan.way != UCP_WAY_COPY);
    }

    ep->xfer.num_running -= transfer->is_running;
    ucp_transfer_run_backlog(ep);

    if (ucp_plan_has(&transfer->plan, UCP_MOVER_WRITE)) {
        /* The buffer is not the user's again until the peer is known to be done with it. */
        ucp_request_ref(req);
        ucp_transfer_set_state(req, UCP_TRANSFER_ORPHANED);
    }
    ucp_reply_end(req, status);
}
