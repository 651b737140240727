/*
 * choice.c - lets an endpoint's tuners choose how large payloads travel.
 *
 * For a rendezvous the receiver simply does as the tuner says. Below the threshold the sender
 * chooses, and copying means an eager message; so the receiver advises it of the sizes to offer
 * instead. Such an offer is fetched at once if it has no receive, and never keeps its sender
 * waiting for one.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>

static bool ucp_choice_can_split(const ucp_ep_t *ep)
{
    return (ep->copy_lane != NULL) && ep->iface->is_tuned && !ep->peer_cannot_write;
}

void ucp_choice_advise(ucp_ep_t *ep)
{
    uint8_t advice = 0;

    if (ucp_choice_can_split(ep) && ep->iface->takes_advice) {
        for (size_t length = UCP_TUNER_MIN_LENGTH; length < ep->iface->fast_rndv_thresh;
             length *= 2) {
            advice |= ucp_tuner_splits(&ep->tuner, length) << ucp_tuner_class(length);
        }
    }
    if (advice != ep->advice_given) {
        ep->advice_given = advice;
        ucp_send_control(ep, UCP_MSG_ADVICE, &advice, sizeof(advice), NULL);
    }
}

void ucp_choice_on_advice(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->advice_taken = (ep->offers_memory && ep->iface->takes_advice) ? *(const uint8_t *)data : 0;
}

bool ucp_choice_begin(ucp_ep_t *ep, ucp_request_t *req)
{
    bool is_open = (req->cursor.length >= UCP_TUNER_MIN_LENGTH) &&
                   (req->cursor.kind == UCP_DT_CONTIG) && ucp_choice_can_split(ep);

    req->ep             = ep;
    req->transfer.start = is_open ? ucp_tuner_begin(&ep->tuner, req->cursor.length) : 0;
    ucp_choice_advise(ep);
    return is_open && ucp_tuner_splits(&ep->tuner, req->cursor.length);
}

static void ucp_choice_record(const ucp_request_t *req, bool was_split, ucs_time_t end)
{
    ucp_ep_t *ep = req->ep;
    bool is_pure = was_split ? ucs_list_is_empty(&ep->copies)
                             : (ucs_list_is_empty(&ep->pulls) && ucs_list_is_empty(&ep->splits));

    ucp_tuner_record(&ep->tuner, req->cursor.length, was_split, is_pure, req->transfer.start, end);
    ucp_choice_advise(ep);
}

void ucp_choice_end(const ucp_request_t *req)
{
    ucp_choice_record(req, req->transfer.proto == UCP_PROTO_RNDV_SPLIT, ucs_get_time());
}

/* The sender had copied the first piece before the clock started, so its share is added. */
static void ucp_choice_finish_eager(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);
    ucs_time_t end     = ucs_get_time();

    req->transfer.start -= (end - req->transfer.start) * req->transfer.split / req->cursor.length;
    ucp_choice_record(req, false, end);
    ucp_request_finish(comp);
}

void ucp_choice_time_eager(ucp_ep_t *ep, ucp_request_t *req, size_t first_piece)
{
    ucp_choice_begin(ep, req);
    if (req->transfer.start != 0) {
        req->transfer.split = first_piece;
        req->comp.func      = ucp_choice_finish_eager;
    }
}

bool ucp_choice_begin_rma(ucp_request_t *req, ucp_tuner_t *tuner)
{
    const ucp_ep_t *ep = req->ep;
    size_t length      = req->cursor.length;

    req->transfer.start = 0;
    if (ep->worker->context->config.zcopy_thresh != UCS_MEMUNITS_AUTO) {
        return length >= ep->iface->rma_zcopy_thresh;
    }
    if ((length < UCP_TUNER_MIN_LENGTH) || (req->cursor.kind != UCP_DT_CONTIG) ||
        (ep->copy_lane == NULL) || !ep->iface->can_revoke || ep->rma.peer_is_away) {
        return false;
    }
    req->transfer.start = ucp_tuner_begin(tuner, length);
    return ucp_tuner_splits(tuner, length);
}

void ucp_choice_end_rma(const ucp_request_t *req, ucp_tuner_t *tuner, bool was_direct)
{
    if (req->transfer.start != 0) {
        ucp_tuner_record(tuner, req->cursor.length, was_direct, true, req->transfer.start,
                         ucs_get_time());
    }
}
