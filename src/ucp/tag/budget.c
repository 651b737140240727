/*
 * budget.c - bounds the memory that unexpected messages take.
 *
 * Past the limit, each sender that adds to it is asked to pause. It then holds its payloads and
 * offers them, which keeps its messages matchable and in order, and costs this side a header each.
 * A program that sends everything before it receives would now wait for ever. So once a sender has
 * waited in vain, the limit doubles and its payloads are fetched. Only a match that brings its
 * oldest held message nearer restarts that wait, and there are only so many of those.
 *
 * A sender with many peers holds payloads unasked (xfer/circle.h). Past a small allowance they wait
 * for their receives too, until one has done so in vain; from then on they are fetched at once.
 */
#include <ucp/tag/tag.h>

#include <ucp/link/send.h>

#define UCP_TAG_AUTO_LIMIT (64 * UCS_MBYTE)

/* A limit that the user has not chosen must not slow a program down. */
#define UCP_TAG_AUTO_WAIT_NS  20000000UL
#define UCP_TAG_GIVEN_WAIT_NS 1000000000UL

/*
 * For payloads that are held unasked. There are several waits, so that a receiver which computes or
 * has lost its CPU uses up only one, however long it is away.
 */
#define UCP_TAG_UNASKED_BYTES   (128 * UCS_KBYTE)
#define UCP_TAG_UNASKED_WAIT_NS 100000000UL
#define UCP_TAG_UNASKED_WAITS   20

static bool ucp_tag_budget_is_auto(const ucp_worker_t *worker)
{
    return worker->context->config.unexpected_limit == UCS_MEMUNITS_AUTO;
}

size_t ucp_tag_budget_configured(const ucp_worker_t *worker)
{
    return ucp_tag_budget_is_auto(worker) ? UCP_TAG_AUTO_LIMIT
                                          : worker->context->config.unexpected_limit;
}

static size_t ucp_tag_cost(const ucp_recv_desc_t *desc)
{
    if ((desc->state == UCP_DESC_OFFERED) || (desc->state == UCP_DESC_HELD)) {
        return 0;
    }
    return sizeof(*desc) + desc->capacity + (desc->owns_data ? desc->length : 0);
}

static UCS_F_NOINLINE void ucp_tag_set_pause(ucp_ep_t *ep, bool pause)
{
    uint8_t flag = pause;

    if (ep->tag.is_pausing != pause) {
        ep->tag.is_pausing = pause;
        ucp_send_control(ep, UCP_MSG_THROTTLE, &flag, sizeof(flag), NULL);
    }
}

void ucp_tag_on_throttle(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_link_set_throttled(ep, *(const uint8_t *)data != 0);
}

void ucp_tag_budget_charge(ucp_worker_t *worker, ucp_ep_t *ep, const ucp_recv_desc_t *desc)
{
    ucp_worker_tag_t *tags = &worker->tag;
    size_t cost            = ucp_tag_cost(desc);

    tags->bytes += cost;
    if (ucs_unlikely(tags->bytes > tags->limit) && (ep != NULL) && (cost > 0)) {
        tags->is_pausing = true;
        ucp_tag_set_pause(ep, true);
    }
}

static void ucp_tag_resume_all(ucp_worker_t *worker)
{
    size_t iter = 0;
    ucp_ep_t *ep;

    worker->tag.is_pausing = false;
    worker->tag.limit      = ucp_tag_budget_configured(worker);
    while ((ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL) {
        ucp_tag_set_pause(ep, false);
    }
}

void ucp_tag_budget_refund(ucp_worker_t *worker, const ucp_recv_desc_t *desc)
{
    ucp_worker_tag_t *tags = &worker->tag;

    tags->bytes -= ucp_tag_cost(desc);
    if (ucs_likely(!tags->is_pausing && (tags->num_held == 0))) {
        return;
    }

    ucp_ep_t *ep                  = ucp_ep_lookup(worker, desc->ep_id);
    const ucp_recv_desc_t *oldest = (ep != NULL) ? ucp_tag_oldest_held(ep) : NULL;
    if ((oldest != NULL) && (desc->arrival <= oldest->arrival)) {
        ep->tag.held_since = ucs_get_time();
        ep->tag.waits_left = (ep->tag.waits_left > 0) ? UCP_TAG_UNASKED_WAITS : 0;
    }
    if (tags->is_pausing && (tags->bytes <= ucp_tag_budget_configured(worker) / 2)) {
        ucp_tag_resume_all(worker);
    }
}

bool ucp_tag_budget_defers(const ucp_ep_t *ep, bool is_outside)
{
    const ucp_worker_tag_t *tags = &ep->worker->tag;

    return ep->tag.is_pausing ||
           (is_outside && (tags->bytes >= UCP_TAG_UNASKED_BYTES) && !tags->has_stalled);
}

static ucs_time_t ucp_tag_budget_deadline(const ucp_ep_t *ep)
{
    if (ep->tag.waits_left > 0) {
        return ep->tag.held_since + UCP_TAG_UNASKED_WAIT_NS;
    }
    return ep->tag.held_since +
           (ucp_tag_budget_is_auto(ep->worker) ? UCP_TAG_AUTO_WAIT_NS : UCP_TAG_GIVEN_WAIT_NS);
}

static void ucp_tag_budget_wait_again(ucp_ep_t *ep)
{
    ep->tag.held_since = ucs_get_time();
    ucp_schedule_at(ep, UCP_WORK_BUDGET, ucp_tag_budget_deadline(ep));
}

void ucp_tag_budget_start_wait(ucp_ep_t *ep)
{
    ep->tag.waits_left = ep->tag.is_pausing ? 0 : UCP_TAG_UNASKED_WAITS;
    ucp_tag_budget_wait_again(ep);
}

static void ucp_tag_budget_yield(ucp_worker_t *worker)
{
    ucp_worker_tag_t *tags = &worker->tag;

    if (!tags->has_warned && !ucp_tag_budget_is_auto(worker)) {
        tags->has_warned = true;
        ucs_warn("%zu bytes of messages have no receive, and a sender has waited for a second; "
                 "taking more memory than UCX_UNEXPECTED_LIMIT allows",
                 tags->bytes);
    }
    /* What was in flight or was flushed may have gone far past the limit. */
    tags->limit = (tags->bytes / 2 < tags->limit) ? (2 * tags->limit) : (2 * tags->bytes) + 1;
}

void ucp_tag_budget_service(ucp_ep_t *ep)
{
    ucp_worker_tag_t *tags = &ep->worker->tag;
    ucp_recv_desc_t *desc;

    if (ucp_tag_oldest_held(ep) == NULL) {
        return;
    }
    if (ucs_get_time() < ucp_tag_budget_deadline(ep)) {
        ucp_schedule_at(ep, UCP_WORK_BUDGET, ucp_tag_budget_deadline(ep));
        return;
    }

    if (ep->tag.waits_left > 0) {
        if ((--ep->tag.waits_left > 0) && !tags->has_stalled) {
            ucp_tag_budget_wait_again(ep);
            return;
        }
        ep->tag.waits_left = 0;
        tags->has_stalled  = true;
    }

    if (tags->bytes >= tags->limit) {
        ucp_tag_budget_yield(ep->worker);
    }
    while ((desc = ucp_tag_oldest_held(ep)) != NULL) {
        if ((tags->bytes >= tags->limit) || !ucp_tag_fetch(ep, desc)) {
            ucp_tag_budget_wait_again(ep);
            return;
        }
    }
    ucp_tag_set_pause(ep, false);
}
