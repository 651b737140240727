/*
 * budget.c - bounds the memory that unexpected messages take.
 *
 * Past the budget, each sender that adds to it is asked to pause. It then offers its messages
 * instead of sending them, which keeps them matchable and in order, and costs this side a header.
 * A program that sends everything before it receives would now wait for ever, so a sender that has
 * been held for a second with nothing matched has its payloads fetched, into a larger budget.
 */
#include <ucp/tag/tag.h>

#include <ucp/link/assemble.h>
#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

#define UCP_TAG_HOLD_SECONDS 1.0

static size_t ucp_tag_cost(const ucp_recv_desc_t *desc)
{
    if ((desc->state == UCP_DESC_OFFERED) || (desc->state == UCP_DESC_HELD)) {
        return 0;
    }
    return sizeof(*desc) + desc->capacity + (desc->owns_data ? desc->length : 0);
}

static void ucp_tag_set_pause(ucp_ep_t *ep, bool pause)
{
    uint8_t flag = pause;

    if (ep->budget.is_pausing != pause) {
        ep->budget.is_pausing = pause;
        ucp_send_control(ep, UCP_MSG_THROTTLE, &flag, sizeof(flag), NULL);
    }
}

void ucp_tag_on_throttle(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->is_throttled = *(const uint8_t *)data != 0;
    ucp_ep_update_limits(ep);
}

/* A worker that sleeps must wake up to see that the second has passed. */
static void ucp_tag_on_timer(int id, ucs_event_set_types_t events, void *worker)
{
    ucp_wakeup_signal(worker);
}

void ucp_tag_budget_stop_timer(ucp_worker_t *worker)
{
    if (worker->tags.timer_id != 0) {
        ucs_async_remove_handler(worker->tags.timer_id, 1);
        worker->tags.timer_id = 0;
    }
}

static void ucp_tag_hold(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;

    if (ep->budget.num_held++ == 0) {
        ep->budget.since = ucs_get_coarse_time();
        ucp_ep_watch(ep);
    }
    worker->tags.num_held++;
    if ((worker->tags.timer_id == 0) && ep->budget.is_pausing &&
        (worker->features & UCP_FEATURE_WAKEUP)) {
        ucs_async_add_timer(UCS_ASYNC_MODE_THREAD, ucs_time_from_sec(UCP_TAG_HOLD_SECONDS / 4),
                            ucp_tag_on_timer, worker, NULL, &worker->tags.timer_id);
    }
}

/* ep is NULL if it is gone. */
static void ucp_tag_unhold(ucp_worker_t *worker, ucp_ep_t *ep)
{
    if (ep != NULL) {
        ep->budget.num_held--;
    }
    if (--worker->tags.num_held == 0) {
        ucp_tag_budget_stop_timer(worker);
    }
}

void ucp_tag_budget_charge(ucp_worker_t *worker, ucp_ep_t *ep, const ucp_recv_desc_t *desc)
{
    ucp_tag_match_t *tags = &worker->tags;

    tags->bytes += ucp_tag_cost(desc);
    if (desc->state == UCP_DESC_HELD) {
        ucp_tag_hold(ep);
    } else if ((tags->bytes > tags->limit) && (ep != NULL) && (desc->state != UCP_DESC_OFFERED)) {
        tags->is_pausing = true;
        ucp_tag_set_pause(ep, true);
    }
}

static void ucp_tag_resume_all(ucp_worker_t *worker)
{
    size_t iter = 0;
    ucp_ep_t *ep;

    worker->tags.is_pausing = false;
    worker->tags.limit      = worker->context->config.unexpected_limit;
    while ((ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL) {
        ucp_tag_set_pause(ep, false);
    }
}

void ucp_tag_budget_refund(ucp_worker_t *worker, const ucp_recv_desc_t *desc)
{
    ucp_tag_match_t *tags = &worker->tags;

    tags->bytes -= ucp_tag_cost(desc);
    if (ucs_likely(!tags->is_pausing && (tags->num_held == 0))) {
        return;
    }

    ucp_ep_t *ep = ucp_ep_lookup(worker, desc->ep_id);
    if (ep != NULL) {
        ep->budget.had_match = true;
    }
    if (desc->state == UCP_DESC_HELD) {
        ucp_tag_unhold(worker, ep);
    }
    if (tags->is_pausing && (tags->bytes <= worker->context->config.unexpected_limit / 2)) {
        ucp_tag_resume_all(worker);
    }
}

bool ucp_tag_budget_fetch(ucp_ep_t *ep, ucp_recv_desc_t *desc)
{
    /* The length is the peer's word. Anything so large can wait for its receive. */
    char *data = (desc->length <= UCS_GBYTE) ? malloc(desc->length + 1) : NULL;

    if (data == NULL) {
        return false;
    }
    desc->data      = data;
    desc->owns_data = true;

    ucp_request_t *filler = ucp_assemble_filler(ep, desc, ucp_tag_on_filled);
    if (filler == NULL) {
        return false;
    }
    desc->state = UCP_DESC_ARRIVING;
    ucp_tag_unhold(ep->worker, ep);
    ucp_tag_budget_charge(ep->worker, ep, desc);
    /* Without its key, so that no registration takes the place of the filler's descriptor. */
    ucp_transfer_accept(filler, ep, (const void *)desc->storage, sizeof(ucp_offer_hdr_t));
    return true;
}

static void ucp_tag_relieve(ucp_ep_t *ep)
{
    ucp_tag_match_t *tags = &ep->worker->tags;
    size_t budget         = ep->worker->context->config.unexpected_limit;
    ucp_recv_desc_t *desc;

    if (tags->bytes >= tags->limit) {
        if (!tags->has_warned) {
            tags->has_warned = true;
            ucs_warn("%zu bytes of messages have no receive, and a sender has waited for a second; "
                     "taking more memory than UCX_UNEXPECTED_LIMIT allows",
                     tags->bytes);
        }
        tags->limit = tags->bytes + ucs_max(budget, 1UL);
    }

    ucs_list_for_each (desc, &tags->unexpected, link) {
        if ((tags->bytes >= tags->limit) ||
            ((desc->state == UCP_DESC_HELD) && (desc->ep_id == ep->id) &&
             !ucp_tag_budget_fetch(ep, desc))) {
            return;
        }
    }
    ucp_tag_set_pause(ep, false);
}

void ucp_tag_budget_service(ucp_ep_t *ep)
{
    ucs_time_t now = ucs_get_coarse_time();

    if (ep->budget.had_match) {
        ep->budget.had_match = false;
        ep->budget.since     = now;
    } else if (now - ep->budget.since >= ucs_time_from_sec(UCP_TAG_HOLD_SECONDS)) {
        ep->budget.since = now;
        ucp_tag_relieve(ep);
    }
    ucp_ep_watch(ep);
}

/* What a failed peer held will never be fetched. */
void ucp_tag_budget_forget(ucp_ep_t *ep)
{
    ucp_recv_desc_t *desc;

    ucs_list_for_each (desc, &ep->worker->tags.unexpected, link) {
        if (ep->budget.num_held == 0) {
            return;
        }
        if ((desc->state == UCP_DESC_HELD) && (desc->ep_id == ep->id)) {
            desc->state = UCP_DESC_OFFERED;
            ucp_tag_unhold(ep->worker, ep);
        }
    }
}
