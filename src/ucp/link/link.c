/*
 * link.c - see link.h.
 */
#include <ucp/link/link.h>

#include <ucp/base/watchdog.h>
#include <ucp/link/assemble.h>
#include <ucp/link/inflow.h>
#include <ucp/link/move.h>
#include <ucp/link/proxy.h>
#include <ucp/link/rails.h>
#include <ucp/link/send.h>
#include <ucp/link/stripes.h>
#include <ucp/link/turns.h>

void ucp_link_init_worker(ucp_worker_t *worker)
{
    ucs_list_head_init(&worker->link.active);
    ucp_schedule_init(worker);
    ucp_send_refill_credit(worker);
    ucp_link_update_shortcut(worker);
}

void ucp_link_cleanup_worker(ucp_worker_t *worker)
{
    ucs_assert((worker->link.num_backlogged == 0) && (worker->link.num_remote == 0));
    ucs_handle_table_cleanup(&worker->link.waiting);
    ucs_hash_cleanup(&worker->link.lanes);
    ucp_inflow_cleanup_worker(worker);
}

/*
 * The shortest way in for a tagged message looks at neither its sender nor the driver. It has to
 * check the length anyway, so a length that no message reaches closes it at no cost.
 */
void ucp_link_update_shortcut(ucp_worker_t *worker)
{
    bool is_open = (worker->driver == UCP_DRIVER_USER) && (worker->link.num_gaps == 0);

    worker->link.shortcut_length = is_open ? sizeof(ucp_tag_t) : SIZE_MAX;
}

ucs_status_t ucp_link_init(ucp_ep_t *ep)
{
    ucp_life_init(&ep->link.life);
    for (ucp_queue_t queue = 0; queue < UCP_QUEUE_LAST; queue++) {
        ucs_list_head_init(&ep->link.queues[queue]);
    }
    ucs_list_head_init(&ep->link.waiting);
    ucs_list_head_init(&ep->link.active_link);
    return ucp_proxy_attach(ep);
}

void ucp_link_cleanup(ucp_ep_t *ep)
{
    ucs_assert(ucp_ep_is_dead(ep) && (ep->link.lane == NULL) && !ep->link.is_backlogged);
    ucs_assert(ucs_list_is_empty(&ep->link.waiting) && (ep->link.arriving == NULL));
    ucp_turns_release(ep);
    ucp_schedule_forget(ep);
    ucs_list_del(&ep->link.active_link);
    ep->worker->link.num_gaps -= ep->link.has_gap;
    ucp_link_update_shortcut(ep->worker);
}

void ucp_link_set_peer(ucp_ep_t *ep, uint64_t uuid)
{
    ep->link.peer_uuid = uuid;
}

void ucp_link_set_partner(ucp_ep_t *ep, uint64_t id)
{
    ep->link.peer_id = id;
}

static bool ucp_link_is_remote(const ucp_ep_t *ep)
{
    return (ep->link.iface != NULL) && ep->link.iface->is_net;
}

void ucp_link_set_iface(ucp_ep_t *ep, ucp_iface_t *iface, uint8_t peer_md_index)
{
    ucs_assert(!ep->link.is_connected);
    ep->worker->link.num_remote -= ucp_link_is_remote(ep);
    ep->link.iface         = iface;
    ep->link.peer_md_index = peer_md_index;
    if (ucp_link_is_remote(ep)) {
        ep->worker->link.num_remote++;
        ucp_watchdog_need(ep->worker);
    }
}

ucs_status_t ucp_link_own_lane(ucp_ep_t *ep, uct_ep_h lane)
{
    return ucs_hash_put(&ep->worker->link.lanes, (uintptr_t)lane, ep);
}

void ucp_link_destroy_lane(ucp_worker_t *worker, uct_ep_h lane)
{
    if (lane != NULL) {
        ucs_hash_del(&worker->link.lanes, (uintptr_t)lane);
        lane->iface->ops.ep_destroy(lane);
    }
}

void ucp_link_release_lane(ucp_ep_t *ep, bool cancels)
{
    ucs_assert(ucp_ep_is_dead(ep));
    ucp_send_stop_waiting(ep);
    if (cancels) {
        uct_ep_flush(ep->link.lane, UCT_FLUSH_FLAG_CANCEL, NULL);
    }
    ucp_link_destroy_lane(ep->worker, ep->link.lane);
    ep->link.lane = NULL;
    ucp_rails_release(ep);
    ucp_stripes_release(ep);
    ep->worker->link.num_remote -= ucp_link_is_remote(ep);
    ucp_move_release(ep);
    ucp_inflow_stop_awaiting(ep);
}

void ucp_link_update(ucp_ep_t *ep)
{
    ucp_ep_link_t *link = &ep->link;
    bool is_backlogged =
        ucp_link_has_unsent(ep) || ucp_link_is_queued(ep, UCP_QUEUE_PUSHES) || link->is_moving;
    bool is_open  = link->is_connected && link->has_greeted && (ucp_ep_status(ep) == UCS_OK);
    bool is_clear = is_open && !is_backlogged;

    ep->worker->link.num_backlogged += is_backlogged - link->is_backlogged;
    link->is_backlogged = is_backlogged;

    link->control_limit =
        (is_open && !ucp_link_is_queued(ep, UCP_QUEUE_CONTROL)) ? link->iface->max_short + 1 : 0;
    link->fast_limit  = is_clear ? link->control_limit : 0;
    link->eager_limit = is_clear ? link->iface->short_limit : 0;

    /* A short tagged send notes nothing, and on the network the next flush must know of it. */
    link->tag_limit = (is_clear && (ep->worker->features & UCP_FEATURE_TAG) &&
                       !link->is_throttled && (link->has_unflushed || !ucp_link_is_remote(ep)))
                          ? ucs_min(link->eager_limit, link->iface->tag_limit)
                          : 0;
}

void ucp_link_set_throttled(ucp_ep_t *ep, bool is_throttled)
{
    ep->link.is_throttled = is_throttled;
    ucp_link_update(ep);
}

ucs_status_t ucp_link_flush(ucp_request_t *req)
{
    ucs_status_t status = ucp_rails_flush(req) ?: uct_ep_flush(req->ep->link.lane, 0, &req->comp);

    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
        return UCS_OK;
    }
    return status;
}

bool ucp_link_is_flushed(const ucp_ep_t *ep)
{
    return !ep->link.has_greeted ||
           ((uct_ep_flush(ep->link.lane, 0, NULL) == UCS_OK) && ucp_rails_are_flushed(ep));
}

void ucp_link_note_flushed(ucp_ep_t *ep)
{
    ucs_list_del_init(&ep->link.active_link);
    if (ep->link.has_unflushed) {
        ep->link.has_unflushed = false;
        ucp_link_update(ep);
    }
}

void ucp_link_on_adopted(ucp_ep_t *ep, uct_patience_t patience)
{
    ucp_life_on_adopted(&ep->link.life);
    ep->link.patience = patience;
    if (ep->link.is_connected) {
        uct_ep_set_patience(ep->link.lane, patience);
    }
}

void ucp_link_on_closed(ucp_ep_t *ep)
{
    ucp_life_on_closed(&ep->link.life);
    ucp_schedule(ep, UCP_WORK_LIFE);
}

void ucp_link_on_hello(ucp_ep_t *ep, const ucp_iface_t *iface, const ucp_hello_hdr_t *hello,
                       const ucp_process_name_t *name)
{
    ucp_turns_release(ep);
    ep->link.source        = uct_ext_iface(iface->uct)->source;
    ep->link.source->owner = ep->id;
    ep->link.source_iface  = iface->uct;
    ep->link.peer_id       = hello->ep_id;
    ep->link.peer_name     = *name;
    ucp_life_on_hello(&ep->link.life);
    if (iface->has_rdma && (ep->link.iface != NULL) && !ep->link.iface->has_rdma) {
        ep->link.news |= UCP_NEWS_RDMA;
        ucp_schedule(ep, UCP_WORK_ROUTE);
    }
}

void ucp_link_on_bye(ucp_ep_t *ep)
{
    ucp_life_on_bye(&ep->link.life);
    ucp_schedule(ep, UCP_WORK_LIFE);
}

void ucp_link_on_source_closed(ucp_ep_t *ep, const ucp_iface_t *iface, uct_source_t *source)
{
    const char *cause = uct_ext_iface(iface->uct)->failure;
    ucs_status_t status =
        (cause != NULL) ? uct_ext_iface(iface->uct)->failure_status : UCS_ERR_CONNECTION_RESET;

    if (ucp_turns_on_source_closed(ep, source, status, cause)) {
        return;
    }
    if (ep->link.source == source) {
        ucp_turns_release(ep);
        ep->link.source = NULL;
    }
    ucp_link_on_source_gone(ep, status, cause);
}

void ucp_link_on_source_gone(ucp_ep_t *ep, ucs_status_t status, const char *cause)
{
    if (ucp_life_on_source_closed(&ep->link.life)) {
        ucp_link_fail_because(ep, status, cause);
    }
    if (ep->link.life.num_sources == 0) {
        ucp_assemble_abort(ep, status);
        ucp_schedule(ep, UCP_WORK_LIFE);
    }
}

ucp_life_action_t ucp_link_next_action(ucp_ep_t *ep, const ucp_life_facts_t *facts)
{
    ucp_life_action_t action = ucp_life_next(&ep->link.life, facts);

    if (action == UCP_LIFE_RELEASE) {
        ucp_link_update(ep);
    }
    return action;
}

static void ucp_link_note_gap(ucp_ep_t *ep)
{
    if (!ep->link.has_gap) {
        ep->link.has_gap = true;
        ep->worker->link.num_gaps++;
        ucp_link_update_shortcut(ep->worker);
    }
}

void ucp_link_stop(ucp_ep_t *ep)
{
    ucp_life_on_failure(&ep->link.life, UCS_ERR_CANCELED);
    ucp_link_update(ep);
    ucp_link_note_gap(ep);
}

void ucp_link_fail(ucp_ep_t *ep, ucs_status_t status)
{
    /* A peer learns of it from the end of our lane, which it must have seen begin. */
    if ((ucp_ep_status(ep) == UCS_OK) && ep->link.is_connected && !ep->link.has_greeted &&
        (ep->link.life.num_sources > 0)) {
        ucp_link_greet(ep);
    }
    if (ucp_life_on_failure(&ep->link.life, status)) {
        ucs_log((status == UCS_ERR_CANCELED) ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_DIAG,
                "endpoint %s to worker %016lx has ended: %s", ep->user.name, ep->link.peer_uuid,
                ucs_status_string(status));
        ucp_link_update(ep);
        ucp_schedule(ep, UCP_WORK_LIFE);
    }
}

void ucp_link_fail_because(ucp_ep_t *ep, ucs_status_t status, const char *cause)
{
    /* A receive from that peer would wait for ever, with nothing to say why. */
    if ((cause != NULL) && (ucp_ep_status(ep) == UCS_OK) && ucp_ep_is_owned(ep) &&
        !ucp_ep_has_handler(ep)) {
        ucs_error("endpoint %s has failed: %s", ep->user.name, cause);
    }
    ucp_link_fail(ep, status);
}

void ucp_link_lose_input(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_link_note_gap(ep);
    ucp_link_fail(ep, status);
    ucp_assemble_abort(ep, status);
}

void ucp_link_protocol_error(ucp_ep_t *ep, const char *what)
{
    if (ep == NULL) {
        ucs_diag("a peer that has not said hello sent %s", what);
        return;
    }
    if (ucp_ep_status(ep) == UCS_OK) {
        ucs_error("worker %016lx sent %s; its endpoint is shut", ep->link.peer_uuid, what);
    }
    ucp_link_lose_input(ep, UCS_ERR_IO_ERROR);
}

UCS_F_NOINLINE void ucp_link_out_of_memory(ucp_ep_t *ep, size_t length)
{
    if (!ep->link.has_gap) {
        ucs_error("cannot keep an incoming message of %zu bytes: out of memory; the endpoint to "
                  "worker %016lx is shut",
                  length, ep->link.peer_uuid);
    }
    ucp_link_lose_input(ep, UCS_ERR_NO_MEMORY);
}
