/*
 * choice.c - lets an endpoint's tuners choose how large payloads travel.
 *
 * For a rendezvous the receiver simply does as the tuner says. Below the threshold the sender
 * chooses, and copying means an eager message; so the receiver advises it of the sizes to offer
 * instead. Such an offer is fetched at once if it has no receive, and never keeps its sender
 * waiting for one.
 */
#include <ucp/xfer/tuner.h>
#include <ucp/xfer/xfer.h>

#include <stdlib.h>

typedef struct ucp_tuners {
    ucp_tuner_t messages; /* that the peer sends */
    ucp_tuner_t puts;
    ucp_tuner_t gets;
} ucp_tuners_t;

/* Makes them at first use. Without memory, nothing is timed and payloads are copied. */
static bool ucp_choice_has_tuners(ucp_ep_t *ep)
{
    if (ucs_unlikely(ep->xfer.tuners == NULL) &&
        ((ep->xfer.tuners = calloc(1, sizeof(ucp_tuners_t))) != NULL)) {
        ucp_tuner_init(&ep->xfer.tuners->messages);
        ucp_tuner_init(&ep->xfer.tuners->puts);
        ucp_tuner_init(&ep->xfer.tuners->gets);
    }
    return ep->xfer.tuners != NULL;
}

static bool ucp_choice_can_split(const ucp_ep_t *ep)
{
    return (ep->xfer.copy_lane != NULL) && ep->link.iface->is_tuned && !ep->xfer.peer_cannot_write;
}

void ucp_choice_advise(ucp_ep_t *ep)
{
    uint8_t advice = 0;

    if (ucp_choice_can_split(ep) && (ep->xfer.tuners != NULL)) {
        for (size_t length = UCP_TIMED_MIN_LENGTH; length < ep->link.iface->advice_end;
             length *= 2) {
            advice |= ucp_tuner_splits(&ep->xfer.tuners->messages, length)
                      << ucp_tuner_class(length);
        }
    }
    if (advice != ep->xfer.advice_given) {
        ep->xfer.advice_given = advice;
        ucp_send_control(ep, UCP_MSG_ADVICE, &advice, sizeof(advice), NULL);
    }
}

void ucp_choice_on_advice(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->xfer.advice_taken = ep->xfer.offers_memory ? *(const uint8_t *)data : 0;
}

bool ucp_choice_is_offer(const ucp_request_t *req)
{
    return (req->cursor.kind == UCP_DT_CONTIG) &&
           ((req->ep->xfer.advice_taken >> ucp_tuner_class(req->cursor.length)) & 1);
}

/* Counts a message that begins. Returns whether it may be split, and sets when it began or 0. */
static bool ucp_choice_begin(ucp_ep_t *ep, const ucp_request_t *req, ucs_time_t *start_p)
{
    bool is_open = (req->cursor.length >= UCP_TIMED_MIN_LENGTH) &&
                   (req->cursor.kind == UCP_DT_CONTIG) && ucp_choice_can_split(ep) &&
                   ucp_choice_has_tuners(ep);

    *start_p = is_open ? ucp_tuner_begin(&ep->xfer.tuners->messages, req->cursor.length) : 0;
    ucp_choice_advise(ep);
    return is_open;
}

static void ucp_choice_record(const ucp_request_t *req, bool was_split, ucs_time_t start,
                              ucs_time_t end)
{
    ucp_ep_t *ep = req->ep;
    bool is_pure = was_split ? !ucp_xfer_has(ep, UCP_TRANSFER_PUSHED) : !ucp_read_is_busy(ep);

    ucp_tuner_record(&ep->xfer.tuners->messages, req->cursor.length, was_split, is_pure, start,
                     end);
    ucp_choice_advise(ep);
}

bool ucp_choice_begin_offer(ucp_request_t *req)
{
    return ucp_choice_begin(req->ep, req, &req->transfer.start) &&
           ucp_tuner_splits(&req->ep->xfer.tuners->messages, req->cursor.length);
}

void ucp_choice_end_offer(const ucp_request_t *req)
{
    ucp_choice_record(req, req->transfer.plan.way == UCP_WAY_SPLIT, req->transfer.start,
                      ucs_get_time());
}

/* The sender had copied the first piece before the clock started, so its share is added. */
static void ucp_choice_finish_eager(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);
    ucs_time_t start   = req->timed_eager.start;
    ucs_time_t end     = ucs_get_time();

    start -= (end - start) * req->timed_eager.first_piece / req->cursor.length;
    ucp_choice_record(req, false, start, end);
    ucp_request_finish(comp);
}

void ucp_choice_time_eager(ucp_ep_t *ep, ucp_request_t *req, size_t first_piece)
{
    ucp_choice_begin(ep, req, &req->timed_eager.start);
    if (req->timed_eager.start != 0) {
        req->ep                      = ep;
        req->timed_eager.first_piece = first_piece;
        req->comp.func               = ucp_choice_finish_eager;
    }
}

static ucp_tuner_t *ucp_choice_rma_tuner(const ucp_ep_t *ep, ucp_op_t op)
{
    return (op == UCP_OP_PUT) ? &ep->xfer.tuners->puts : &ep->xfer.tuners->gets;
}

bool ucp_choice_begin_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t *start_p)
{
    ucp_ep_t *ep               = req->ep;
    size_t length              = req->cursor.length;
    const ucp_proto_row_t *row = ucp_protocol_for(ep->link.iface, op, length);

    *start_p = 0;
    if (!row->is_timed) {
        return row->proto == UCP_PROTO_RMA_ZCOPY;
    }
    if ((req->cursor.kind != UCP_DT_CONTIG) || (ep->xfer.copy_lane == NULL) ||
        ep->rma.goes_direct || !ucp_choice_has_tuners(ep)) {
        return false;
    }
    *start_p = ucp_tuner_begin(ucp_choice_rma_tuner(ep, op), length);
    return ucp_tuner_splits(ucp_choice_rma_tuner(ep, op), length);
}

void ucp_choice_end_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t start, bool was_direct)
{
    ucp_tuner_record(ucp_choice_rma_tuner(req->ep, op), req->cursor.length, was_direct, true, start,
                     ucs_get_time());
}
