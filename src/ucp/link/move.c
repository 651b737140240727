/*
 * move.c - see move.h.
 */
#include <ucp/link/move.h>

#include <ucp/base/watchdog.h>
#include <ucp/link/proxy.h>
#include <ucp/link/send.h>

#include <stdlib.h>

/* For the new lane's first acknowledgement, which needs no call from the peer. */
#define UCP_MOVE_PATIENCE_NS 5000000000UL

/* A move is polled: without a break at first, and then ever more seldom, so that a worker sleeps.
 */
#define UCP_MOVE_POLL_NS      1000000UL
#define UCP_MOVE_MAX_PAUSE_NS 100000000UL

typedef enum {
    UCP_MOVE_ANNOUNCING,
    UCP_MOVE_PROVING,
    UCP_MOVE_REPLAYING
} ucp_move_stage_t;

typedef struct ucp_lane_move {
    uint64_t offset; /* with the count of the lane's own messages, that of the endpoint's */
    uct_ep_h old;    /* while it drains */
    uct_remnant_t *remnants;
    ucp_move_hdr_t hdr;

    /* The lane to be. */
    uct_ep_h next;
    ucp_iface_t *iface;
    uint8_t peer_md_index;
    ucp_move_stage_t stage;
    ucs_time_t since;
    uint64_t num_sent;
    const uct_remnant_t *replaying;
    size_t replayed; /* bytes of that */
} ucp_lane_move_t;

static ucp_lane_move_t *ucp_move_get(ucp_ep_t *ep)
{
    return ep->link.move = ep->link.move ?: calloc(1, sizeof(ucp_lane_move_t));
}

static void ucp_move_set_moving(ucp_ep_t *ep, bool is_moving)
{
    ep->link.is_moving = is_moving;
    ucp_link_update(ep);
    ucp_watchdog_need(ep->worker);
    ucp_schedule(ep, UCP_WORK_SEND | UCP_WORK_ROUTE);
}

static void ucp_move_stall(ucp_ep_t *ep, ucp_proxy_t *proxy)
{
    ucp_send_stop_waiting(ep);
    ep->link.move->old    = ep->link.lane;
    ep->link.lane         = &proxy->super;
    ep->link.is_connected = false;
}

/* Takes the remnants of a lane, which is to be destroyed next. */
static ucs_status_t ucp_move_salvage(ucp_lane_move_t *move, uct_ep_h lane)
{
    uint64_t num_sent;

    ucs_assert(move->remnants == NULL);
    ucs_status_t status = uct_ep_salvage(lane, &move->remnants, &num_sent);
    if (status != UCS_OK) {
        return status;
    }

    move->hdr.count = 0;
    for (const uct_remnant_t *remnant = move->remnants; remnant != NULL; remnant = remnant->next) {
        move->hdr.count += remnant->flush == NULL;
    }
    move->hdr.first = move->offset + num_sent - move->hdr.count;
    return UCS_OK;
}

static void ucp_move_destroy_old(ucp_ep_t *ep)
{
    uct_ep_h old = ep->link.move->old;

    ep->link.move->old = NULL;
    ucp_link_destroy_lane(ep->worker, old);
}

/* Whether a request has begun as RDMA on the present lane. One from before a move uses messages. */
static bool ucp_move_is_on_card(const ucp_request_t *req)
{
    return (req->rma.kind == UCP_RMA_NATIVE) && (req->stage != UCP_STAGE_QUEUED) &&
           (req->rma.num_moves == req->ep->link.num_moves);
}

/* A put or atomic that the lane has begun could be neither repeated nor left out. */
static bool ucp_move_has_writes(const ucp_ep_t *ep)
{
    const ucp_request_t *req;

    ucs_list_for_each (req, &ep->rma.issued, rma.link) {
        if (ucp_move_is_on_card(req) && !req->rma.is_get) {
            return true;
        }
    }
    return false;
}

/*
 * Call it before the lane goes, or that would end them. No write that must follow one has begun:
 * it waits until the get's request has finished.
 */
static void ucp_move_queue_gets_again(ucp_ep_t *ep)
{
    ucp_request_t *req;

    ucs_list_for_each (req, &ep->rma.issued, rma.link) {
        if (ucp_move_is_on_card(req) && (req->stage == UCP_STAGE_ACTIVE)) {
            ucp_request_ref(req);
            ucp_send_enqueue(ep, req, req->step, UCP_QUEUE_SENDS);
        }
    }
}

ucs_status_t ucp_move_leave(ucp_ep_t *ep)
{
    ucp_lane_move_t *move = ucp_move_get(ep);
    ucp_proxy_t *proxy    = NULL;

    if ((move == NULL) ||
        (ep->link.is_connected && ((proxy = ucp_proxy_create(ep->worker)) == NULL))) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_ep_h lane       = (proxy != NULL) ? ep->link.lane : move->old;
    ucs_status_t status = (lane == NULL)            ? UCS_OK
                          : ucp_move_has_writes(ep) ? UCS_ERR_UNSUPPORTED
                                                    : ucp_move_salvage(move, lane);
    if (proxy != NULL) {
        (status == UCS_OK) ? ucp_move_stall(ep, proxy) : ucp_proxy_unref(proxy);
    }
    if (status == UCS_OK) {
        move->hdr.is_loss = true;
        ucp_move_set_moving(ep, true);
        ucp_move_queue_gets_again(ep);
        ucp_move_drop_next_lane(ep);
        ucp_move_destroy_old(ep);
    }
    return status;
}

ucs_status_t ucp_move_start(ucp_ep_t *ep, uct_ep_h lane, ucp_iface_t *iface, uint8_t peer_md_index)
{
    ucp_lane_move_t *move = ucp_move_get(ep);
    ucp_proxy_t *proxy    = NULL;

    if ((move == NULL) ||
        (ep->link.is_connected && ((proxy = ucp_proxy_create(ep->worker)) == NULL))) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucp_link_own_lane(ep, lane);
    if (proxy != NULL) {
        (status == UCS_OK) ? ucp_move_stall(ep, proxy) : ucp_proxy_unref(proxy);
    }
    if (status != UCS_OK) {
        return status;
    }

    ucs_assert(move->next == NULL);
    move->next          = lane;
    move->iface         = iface;
    move->peer_md_index = peer_md_index;
    move->stage         = UCP_MOVE_ANNOUNCING;
    move->since         = ucs_get_time();
    move->num_sent      = 0;
    uct_ep_set_patience(lane, ep->link.patience);
    ucp_move_set_moving(ep, true);
    return UCS_OK;
}

uct_ep_h ucp_move_next_lane(const ucp_ep_t *ep)
{
    return (ep->link.move != NULL) ? ep->link.move->next : NULL;
}

void ucp_move_abandon(ucp_worker_t *worker, uct_ep_h lane)
{
    uct_remnant_t *remnants = NULL;
    uint64_t num_sent;

    if (uct_iface_can_salvage(lane->iface)) {
        uct_ep_salvage(lane, &remnants, &num_sent);
    }
    for (uct_remnant_t *remnant; (remnant = remnants) != NULL; free(remnant)) {
        ucs_assert(remnant->flush == NULL);
        remnants = remnant->next;
    }
    ucp_link_destroy_lane(worker, lane);
}

void ucp_move_drop_next_lane(ucp_ep_t *ep)
{
    uct_ep_h lane = ucp_move_next_lane(ep);

    if (lane != NULL) {
        ep->link.move->next = NULL;
        ucp_move_abandon(ep->worker, lane);
    }
}

static size_t ucp_move_pack_header(void *dest, void *arg)
{
    const ucp_lane_move_t *move = arg;

    memcpy(dest, &move->hdr, sizeof(move->hdr));
    return sizeof(move->hdr);
}

static size_t ucp_move_pack_piece(void *dest, void *arg)
{
    ucp_lane_move_t *move        = arg;
    const uct_remnant_t *remnant = move->replaying;
    ucp_replay_hdr_t hdr         = {remnant->length, remnant->id};
    size_t length = ucs_min(remnant->length - move->replayed, move->iface->max_bcopy - sizeof(hdr));

    memcpy(dest, &hdr, sizeof(hdr));
    memcpy((char *)dest + sizeof(hdr), (const char *)remnant->data + move->replayed, length);
    move->replayed += length;
    if (move->replayed == remnant->length) {
        move->replaying = remnant->next;
        move->replayed  = 0;
    }
    return sizeof(hdr) + length;
}

/* An error that lasts comes to the transport's handler. */
static bool ucp_move_send(ucp_lane_move_t *move, uct_pack_callback_t pack)
{
    bool is_sent = uct_ep_am_bcopy(move->next, UCP_MSG_MOVE, pack, move, 0) >= 0;

    move->num_sent += is_sent;
    return is_sent;
}

/* Whether the new lane has delivered all that the peer needs for following. */
static bool ucp_move_introduce(ucp_ep_t *ep, ucp_lane_move_t *move)
{
    if (move->stage == UCP_MOVE_ANNOUNCING) {
        move->hdr.uuid  = ep->worker->uuid;
        move->hdr.ep_id = ep->id;
        move->hdr.generation++;
        if (!ucp_move_send(move, ucp_move_pack_header)) {
            return false;
        }
        move->stage = UCP_MOVE_PROVING;
        move->since = ucs_get_time();
    }
    if (move->stage == UCP_MOVE_PROVING) {
        if (uct_ep_flush(move->next, 0, NULL) != UCS_OK) {
            return false;
        }
        move->stage     = UCP_MOVE_REPLAYING;
        move->replaying = move->remnants;
        move->replayed  = 0;
    }

    /* The flushes come last. */
    while ((move->replaying != NULL) && (move->replaying->flush == NULL)) {
        if (!ucp_move_send(move, ucp_move_pack_piece)) {
            return false;
        }
    }
    return uct_ep_flush(move->next, 0, NULL) == UCS_OK;
}

static void ucp_move_end_remnants(uct_remnant_t *remnants, ucs_status_t status)
{
    for (uct_remnant_t *remnant; (remnant = remnants) != NULL; free(remnant)) {
        remnants = remnant->next;
        if (remnant->flush != NULL) {
            ucp_request_unref(ucp_request_of_comp(remnant->flush), status);
        }
    }
}

static void ucp_move_finish(ucp_ep_t *ep, ucp_lane_move_t *move)
{
    uct_remnant_t *remnants = move->remnants;

    ucp_link_set_iface(ep, move->iface, move->peer_md_index);
    if (ucp_proxy_replace(ep, move->next) != UCS_OK) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }

    move->offset      = move->hdr.first + move->hdr.count - move->num_sent;
    move->hdr.is_loss = false;
    move->next        = NULL;
    move->remnants    = NULL;
    ep->link.num_moves++;
    ucp_move_set_moving(ep, false);
    ucp_schedule(ep, UCP_WORK_LIFE);
    ucp_move_end_remnants(remnants, UCS_OK);
}

ucp_move_result_t ucp_move_advance(ucp_ep_t *ep)
{
    ucp_lane_move_t *move = ep->link.move;

    if (move->next == NULL) {
        return UCP_MOVE_NEEDS_LANE;
    }

    /* A send that has completed must not come to depend on this side's further calls. */
    if ((move->old != NULL) && (uct_ep_flush(move->old, 0, NULL) == UCS_OK) &&
        (ucp_move_salvage(move, move->old) == UCS_OK)) {
        ucp_move_destroy_old(ep);
    }

    bool is_unknown = !move->hdr.is_loss && (move->hdr.generation == 0) &&
                      (move->hdr.first + move->hdr.count == 0);
    if ((move->old == NULL) && (is_unknown || ucp_move_introduce(ep, move))) {
        ucp_move_finish(ep, move);
        return UCP_MOVE_DONE;
    }

    ucs_time_t now = ucs_get_time();
    if (now - move->since < UCP_MOVE_POLL_NS) {
        ucp_schedule(ep, UCP_WORK_ROUTE);
    } else {
        ucp_schedule_at(
            ep, UCP_WORK_ROUTE,
            now + ucs_min(UCP_MOVE_POLL_NS + ((now - move->since) / 8), UCP_MOVE_MAX_PAUSE_NS));
    }
    return ((move->stage == UCP_MOVE_PROVING) && (now - move->since > UCP_MOVE_PATIENCE_NS))
               ? UCP_MOVE_OVERDUE
               : UCP_MOVE_UNDER_WAY;
}

void ucp_move_release(ucp_ep_t *ep)
{
    ucp_lane_move_t *move = ep->link.move;

    if (move != NULL) {
        ep->link.move      = NULL;
        ep->link.is_moving = false;
        ucp_link_update(ep);
        ucp_link_destroy_lane(ep->worker, move->old);
        ucp_link_destroy_lane(ep->worker, move->next);
        ucp_move_end_remnants(move->remnants, ucp_ep_status(ep));
        free(move);
    }
}
