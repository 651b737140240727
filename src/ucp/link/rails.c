/*
 * rails.c - see rails.h.
 */
#include <ucp/link/rails.h>

#include <ucp/link/send.h>
#include <ucp/link/turns.h>

#include <math.h>
#include <stdlib.h>

/* A smaller piece spends too much on its turn. A larger one outgrows its receiver's window. */
#define UCP_RAILS_MIN_PIECE (48 * UCS_KBYTE)
#define UCP_RAILS_MAX_PIECE (256 * UCS_KBYTE)

/* Seconds that a rail must gain, to pay for its two turns. */
#define UCP_RAILS_TURN_COST 30e-6

/* A way that has rested so many times as long as it needs for a piece gets one, to be measured. */
#define UCP_RAILS_REST 100

/* After a rail has failed to connect. */
#define UCP_RAILS_RETRY_NS 5000000000UL

_Static_assert(UCT_MAX_LINKS <= UCP_MAX_RAILS, "each link may need a rail");

typedef enum {
    UCP_RAIL_CLOSED,
    UCP_RAIL_DIALING,
    UCP_RAIL_JOINING,
    UCP_RAIL_OPEN,
    UCP_RAIL_ENDED /* for good */
} ucp_rail_state_t;

typedef struct {
    uct_ep_h uct;
    ucp_rail_state_t state;
    ucs_time_t since; /* it last took a piece, or failed to connect */
    uint64_t bytes;
    uct_link_t link;
} ucp_rail_t;

typedef struct ucp_rails {
    unsigned num_links;
    unsigned count;                     /* 0 until the peer has agreed */
    bool has_lost_piece;                /* so the lane is about to report a failure */
    ucp_rail_t *chosen;                 /* for a piece that has found no room yet, or NULL */
    ucp_rail_t ways[1 + UCP_MAX_RAILS]; /* by number; the first stands for the lane */
} ucp_rails_t;

#define ucp_rails_for_each(_rail, _rails) \
    for (_rail = (_rails)->ways + 1; _rail < (_rails)->ways + (_rails)->count; _rail++)

static size_t ucp_rails_pack_byte(void *dest, void *byte)
{
    *(uint8_t *)dest = *(const uint8_t *)byte;
    return 1;
}

static void ucp_rails_force(ucp_ep_t *ep, uct_ep_h way, ucp_msg_id_t id, uint8_t byte)
{
    ssize_t length = uct_ep_am_bcopy(way, id, ucp_rails_pack_byte, &byte, UCT_SEND_FLAG_FORCE);

    if (length < 0) {
        ucp_link_fail(ep, (ucs_status_t)length);
    }
}

static void ucp_rails_ask(ucp_ep_t *ep)
{
    uct_link_t links[UCT_MAX_LINKS];
    unsigned num_links = uct_ep_list_links(ep->link.lane, links);

    ep->link.rails        = (num_links > 1) ? calloc(1, sizeof(ucp_rails_t)) : NULL;
    ep->link.has_one_link = ep->link.rails == NULL;
    if (ep->link.rails != NULL) {
        ep->link.rails->num_links = num_links;
        ep->link.rails->ways[0]   = (ucp_rail_t){.uct = ep->link.lane, .state = UCP_RAIL_OPEN};
        ucp_rails_force(ep, ep->link.lane, UCP_MSG_RAIL, UCP_RAIL_ASK);
    }
}

/* The lane is connected by now, so the transport knows which link it has taken. */
static void ucp_rails_plan(ucp_ep_t *ep)
{
    ucp_rails_t *rails = ep->link.rails;
    uct_link_t links[UCT_MAX_LINKS];
    unsigned num_links = uct_ep_list_links(ep->link.lane, links);

    rails->count = 1;
    for (unsigned i = 0; i < num_links; i++) {
        rails->ways[links[i].is_taken ? 0 : rails->count++].link = links[i];
    }
}

void ucp_rails_on_message(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    uint8_t number     = *(const uint8_t *)data;
    ucp_rails_t *rails = ep->link.rails;

    if (number == UCP_RAIL_ASK) {
        ucp_turns_on_ask(ep);
    } else if (ucp_ep_status(ep) != UCS_OK) {
        return;
    } else if ((rails != NULL) && (number == 0) && (rails->count == 0)) {
        ucp_rails_plan(ep);
    } else if ((rails == NULL) || (number >= rails->count) ||
               (rails->ways[number].state < UCP_RAIL_JOINING)) {
        ucp_link_protocol_error(ep, "word of a rail that has not asked to join");
    } else if (rails->ways[number].state == UCP_RAIL_JOINING) {
        rails->ways[number].state = UCP_RAIL_OPEN;
    }
}

static void ucp_rail_close(ucp_ep_t *ep, ucp_rail_t *rail, ucp_rail_state_t state)
{
    ucp_link_destroy_lane(ep->worker, rail->uct);
    rail->uct   = NULL;
    rail->state = state;
    rail->since = ucs_get_time();
}

/* Takes a rail as far towards open as it goes now. The next piece will try again. */
static void ucp_rail_connect(ucp_ep_t *ep, ucp_rail_t *rail)
{
    ucp_join_hdr_t hdr = {ep->id, ep->link.peer_id, rail - ep->link.rails->ways};
    uct_iov_t iov      = ucp_iov(&hdr, sizeof(hdr));

    if ((rail->state == UCP_RAIL_CLOSED) &&
        ((rail->since == 0) || (ucs_get_time() - rail->since >= UCP_RAILS_RETRY_NS))) {
        rail->state = UCP_RAIL_DIALING;
        rail->since = 0;
        if ((uct_ep_open_rail(ep->link.lane, &rail->link, &rail->uct) != UCS_OK) ||
            (ucp_link_own_lane(ep, rail->uct) != UCS_OK)) {
            ucp_rail_close(ep, rail, UCP_RAIL_CLOSED);
        }
    }
    if ((rail->state == UCP_RAIL_DIALING) &&
        (uct_ep_am_short_iov(rail->uct, UCP_MSG_JOIN, &iov, 1) == UCS_OK)) {
        rail->state = UCP_RAIL_JOINING;
    }
}

unsigned ucp_rails_prepare(const ucp_request_t *req)
{
    const ucp_config_t *config = &req->worker->context->config;
    bool is_rma                = !ucp_request_is_send(req);
    unsigned long most         = is_rma ? config->max_rma_rails : config->max_rndv_rails;
    ucp_ep_t *ep               = req->ep;

    if (ep->link.has_one_link || (req->cursor.length < UCP_RAILS_MIN_LENGTH) || (most <= 1)) {
        return 1;
    }
    if (ep->link.rails == NULL) {
        ucp_rails_ask(ep);
    }

    ucp_rails_t *rails = ep->link.rails;
    if ((rails == NULL) || rails->has_lost_piece) {
        return 1;
    }

    unsigned num_links = ucs_min(most, (unsigned long)(rails->count ?: rails->num_links));
    for (unsigned number = 1; number < ucs_min(num_links, rails->count); number++) {
        ucp_rail_connect(ep, &rails->ways[number]);
    }
    return num_links;
}

/* Equal pieces, one for each link if their size allows. */
static size_t ucp_rails_piece(size_t length, unsigned num_links)
{
    size_t count = ucs_max(ucs_min((size_t)num_links, length / UCP_RAILS_MIN_PIECE),
                           ucs_div_round_up(length, UCP_RAILS_MAX_PIECE));

    return ucs_align_up(ucs_div_round_up(length, count), UCS_KBYTE);
}

static bool ucp_rail_has_rested(const ucp_rail_t *way, double seconds)
{
    return ucs_time_to_sec(ucs_get_time() - way->since) > UCP_RAILS_REST * seconds;
}

/* The way for a piece. If that is the lane, *length_p grows as far as no rail would be sooner. */
static ucp_rail_t *ucp_rails_find_soonest(ucp_rails_t *rails, unsigned num_links, size_t most,
                                          size_t *length_p)
{
    ucp_rail_t *lane = rails->ways, *best = lane;
    double on_lane = uct_ep_estimate(lane->uct, *length_p), soonest = INFINITY;

    if (ucp_rail_has_rested(lane, on_lane)) {
        return lane;
    }
    for (ucp_rail_t *rail = lane + 1; rail < lane + ucs_min(num_links, rails->count); rail++) {
        double seconds = (rail->state == UCP_RAIL_OPEN)
                             ? (uct_ep_estimate(rail->uct, *length_p) + UCP_RAILS_TURN_COST)
                             : INFINITY;

        if (ucp_rail_has_rested(rail, seconds)) {
            return rail;
        }
        if (seconds < soonest) {
            best    = rail;
            soonest = seconds;
        }
    }
    if (soonest < on_lane) {
        return best;
    }

    while ((best != lane) && (*length_p < most) &&
           (uct_ep_estimate(lane->uct, ucs_min(2 * *length_p, most)) <= soonest)) {
        *length_p = ucs_min(2 * *length_p, most);
    }
    return lane;
}

uct_ep_h ucp_rails_choose(const ucp_request_t *req, unsigned num_links, size_t *length_p)
{
    ucp_rails_t *rails = req->ep->link.rails;
    size_t most        = *length_p;

    *length_p = ucs_min(most, ucp_rails_piece(req->cursor.length, num_links));

    /* A piece keeps its way while it waits, or it would lose its place there to other endpoints. */
    if ((rails->chosen == NULL) || (rails->chosen >= rails->ways + num_links)) {
        rails->chosen = ucp_rails_find_soonest(rails, num_links, most, length_p);
    }
    return (rails->chosen != rails->ways) ? rails->chosen->uct : NULL;
}

/*
 * The turns are forced, so that nothing comes between a piece and them. Then all the ways to a
 * peer have their messages in the order of sending, and its pauses cannot wait for each other.
 */
void ucp_rails_on_sent(ucp_ep_t *ep, size_t length)
{
    ucp_rails_t *rails = ep->link.rails;
    ucp_rail_t *way    = rails->chosen;

    rails->chosen = NULL;
    way->since    = ucs_get_time();
    way->bytes += length;
    if (way != rails->ways) {
        ucp_rails_force(ep, ep->link.lane, UCP_MSG_TURN, way - rails->ways);
        ucp_rails_force(ep, way->uct, UCP_MSG_TURN, 0);
    }
}

/* One that has been closed had delivered it all. */
static bool ucp_rail_has_carried(const ucp_rail_t *rail)
{
    return (rail->bytes != 0) && (rail->uct != NULL);
}

ucs_status_t ucp_rails_flush(ucp_request_t *req)
{
    ucp_rails_t *rails = req->ep->link.rails;
    ucp_rail_t *rail;

    if (rails == NULL) {
        return UCS_OK;
    }
    if (rails->has_lost_piece) {
        return UCS_ERR_NO_PROGRESS;
    }
    ucp_rails_for_each(rail, rails)
    {
        ucs_status_t status =
            ucp_rail_has_carried(rail) ? uct_ep_flush(rail->uct, 0, &req->comp) : UCS_OK;

        if (status == UCS_INPROGRESS) {
            ucp_request_ref(req);
        } else if (status != UCS_OK) {
            req->ep->link.full_rail = rail->uct;
            return status;
        }
    }
    return UCS_OK;
}

bool ucp_rails_are_flushed(const ucp_ep_t *ep)
{
    const ucp_rails_t *rails = ep->link.rails;
    const ucp_rail_t *rail;

    if (rails == NULL) {
        return true;
    }
    ucp_rails_for_each(rail, rails)
    {
        if (ucp_rail_has_carried(rail) && (uct_ep_flush(rail->uct, 0, NULL) != UCS_OK)) {
            return false;
        }
    }
    return true;
}

bool ucp_rails_absorb_error(ucp_ep_t *ep, uct_ep_h failed, ucs_status_t status, const char *cause)
{
    ucp_rails_t *rails = ep->link.rails;

    if ((rails == NULL) || (failed == ep->link.lane)) {
        return false;
    }

    ucp_rail_t *rail = rails->ways + 1;
    while (rail->uct != failed) {
        rail++;
        ucs_assert(rail < rails->ways + rails->count);
    }
    if (ep->link.pending_rail == failed) {
        ucp_send_stop_waiting(ep);
        ucp_send_retry(ep);
    }
    ep->link.full_rail = NULL;
    rails->chosen      = NULL;

    if ((rail->bytes == 0) || uct_ext_iface(failed->iface)->has_delivered) {
        ucs_diag("endpoint %s goes on without %s: %s", ep->user.name, rail->link.device,
                 cause ?: ucs_status_string(status));
        ucp_rail_close(ep, rail,
                       (rail->state == UCP_RAIL_DIALING) ? UCP_RAIL_CLOSED : UCP_RAIL_ENDED);
        return true;
    }

    rail->state           = UCP_RAIL_ENDED;
    rails->has_lost_piece = true;
    if ((status != UCS_ERR_CONNECTION_RESET) || (cause != NULL)) {
        return false;
    }

    /*
     * The lane reports a peer that has left, once it has delivered that peer's last messages. One
     * that is still there may have had every piece, and fails only at a turn for the dead rail.
     */
    ucp_rails_force(ep, ep->link.lane, UCP_MSG_TURN, rail - rails->ways);
    return true;
}

void ucp_rails_release(ucp_ep_t *ep)
{
    ucp_rails_t *rails = ep->link.rails;
    ucp_rail_t *rail;

    if (rails != NULL) {
        ep->link.rails = NULL;
        ucp_rails_for_each(rail, rails)
        {
            ucp_link_destroy_lane(ep->worker, rail->uct);
        }
        free(rails);
    }
}

bool ucp_rails_are_possible(const ucp_ep_t *ep)
{
    const ucp_config_t *config = &ep->worker->context->config;
    uct_link_t links[UCT_MAX_LINKS];

    return (ep->link.lane != NULL) &&
           (ucs_max(config->max_rndv_rails, config->max_rma_rails) > 1) &&
           (uct_ep_list_links(ep->link.lane, links) > 1);
}

void ucp_rails_describe(const ucp_ep_t *ep, char *text, size_t max)
{
    const ucp_config_t *config = &ep->worker->context->config;
    const ucp_rails_t *rails   = ep->link.rails;
    uct_link_t links[UCT_MAX_LINKS];

    if (!ucp_rails_are_possible(ep)) {
        return;
    }

    unsigned num_links = uct_ep_list_links(ep->link.lane, links);
    ucs_string_appendf(text, max, "  rails    %zu..inf over", UCP_RAILS_MIN_LENGTH);
    for (unsigned i = 0; i < num_links; i++) {
        ucs_string_appendf(text, max, "%s %s", (i > 0) ? "," : "", links[i].device);
        for (unsigned number = 0; (rails != NULL) && (number < rails->count); number++) {
            if (!strcmp(rails->ways[number].link.device, links[i].device)) {
                ucs_string_appendf(text, max, " (%lu bytes)", rails->ways[number].bytes);
            }
        }
    }
    if (ucs_min(config->max_rndv_rails, config->max_rma_rails) < num_links) {
        ucs_string_appendf(text, max, "; at most %lu for a send and %lu for RMA",
                           ucs_min(config->max_rndv_rails, (unsigned long)num_links),
                           ucs_min(config->max_rma_rails, (unsigned long)num_links));
    }
    ucs_string_appendf(text, max, "\n");
}

bool ucp_rails_query(const ucp_ep_t *ep, unsigned index, ucp_rail_facts_t *facts)
{
    static const char *const roles[] = {[UCP_RAIL_CLOSED]  = "unused rail",
                                        [UCP_RAIL_DIALING] = "connecting rail",
                                        [UCP_RAIL_JOINING] = "joining rail",
                                        [UCP_RAIL_OPEN]    = "rail",
                                        [UCP_RAIL_ENDED]   = "ended rail"};

    if ((ep->link.rails == NULL) || (index + 1 >= ep->link.rails->count)) {
        return false;
    }

    const ucp_rail_t *rail = &ep->link.rails->ways[index + 1];
    *facts                 = (ucp_rail_facts_t){rail->link.device, roles[rail->state], rail->uct};
    return true;
}
