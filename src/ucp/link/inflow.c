/*
 * inflow.c - see inflow.h.
 */
#include <ucp/link/inflow.h>

#include <ucp/link/link.h>

#include <stdlib.h>

/* In the place of UCP_DRAIN_MAX_POLLS, for a peer that may have sent nothing at all. */
#define UCP_INFLOW_HELLO_POLLS 4

/* How many inflows that ended without a close are remembered, against a late hello or move. */
#define UCP_INFLOW_MAX_ENDED 4096UL

typedef enum {
    UCP_INFLOW_NEW, /* its source is paused, and is to take the place of the one with its key */
    UCP_INFLOW_OPEN,
    UCP_INFLOW_AWAITED /* it has no source, and its endpoint still counts one */
} ucp_inflow_state_t;

typedef struct {
    ucs_list_link_t link; /* among the awaited, or else the others */
    ucp_inflow_state_t state;
    ucp_iface_t *iface;
    uct_source_t *source;
    uint64_t key;
    uint64_t owner;    /* of the source that it had */
    uint64_t count;    /* of its messages, but for those that the source counts */
    uint64_t overhead; /* of those, the ones that are not its own */
    uint32_t to_replay;
    uint32_t to_skip;
    bool may_see_hello; /* late, on a lane that it has never heard from */
    bool is_paused;
    ucp_drain_t drain;
    ucp_move_hdr_t hdr;
    ucs_mail_t mail;
    ucp_replayed_t *partial;
    size_t filled;
} ucp_inflow_t;

typedef struct ucp_inflows {
    ucs_hash_t by_key; /* all but the new */
    ucs_hash_t by_source;
    ucs_list_link_t awaited, others;
    size_t num_ended;                     /* ever */
    uint64_t ended[UCP_INFLOW_MAX_ENDED]; /* a ring of the latest keys */
} ucp_inflows_t;

static ucp_inflows_t *ucp_inflows(const ucp_iface_t *iface)
{
    return iface->worker->link.inflows;
}

static ucp_inflow_t *ucp_inflow_of(const ucp_iface_t *iface, const uct_source_t *source)
{
    return (ucp_inflows(iface) != NULL)
               ? ucs_hash_get(&ucp_inflows(iface)->by_source, (uintptr_t)source)
               : NULL;
}

static unsigned ucp_inflow_on_mail(ucs_mail_t *mail);

/* For the source whose message is being handled. NULL without memory. */
static ucp_inflow_t *ucp_inflow_create(ucp_iface_t *iface, uint64_t uuid, uint64_t ep_id)
{
    ucp_worker_link_t *shared = &iface->worker->link;
    uct_source_t *source      = uct_ext_iface(iface->uct)->source;

    if ((shared->inflows == NULL) &&
        ((shared->inflows = calloc(1, sizeof(ucp_inflows_t))) != NULL)) {
        ucs_list_head_init(&shared->inflows->awaited);
        ucs_list_head_init(&shared->inflows->others);
    }

    ucp_inflow_t *inflow = (shared->inflows != NULL) ? calloc(1, sizeof(*inflow)) : NULL;
    if ((inflow == NULL) ||
        (ucs_hash_put(&shared->inflows->by_source, (uintptr_t)source, inflow) != UCS_OK)) {
        ucs_error("cannot take a peer's lane: out of memory");
        free(inflow);
        return NULL;
    }
    inflow->iface  = iface;
    inflow->source = source;
    inflow->key    = uuid + (ep_id * 0x9e3779b97f4a7c15UL); /* worker ids are random */
    source->owner  = UCP_INFLOW_NOBODY;
    ucs_mail_init(&inflow->mail, ucp_inflow_on_mail);
    ucs_list_add_tail(&shared->inflows->others, &inflow->link);
    return inflow;
}

static uint64_t ucp_inflow_count(const ucp_inflow_t *inflow)
{
    return ((inflow->source != NULL) && uct_iface_can_salvage(inflow->iface->uct))
               ? inflow->count + uct_source_state(inflow->iface->uct, inflow->source).count -
                     inflow->overhead
               : inflow->count;
}

static void ucp_inflow_detach(ucp_inflow_t *inflow)
{
    if (inflow->source != NULL) {
        inflow->count = ucp_inflow_count(inflow);
        inflow->owner = inflow->source->owner;
        ucs_hash_del(&ucp_inflows(inflow->iface)->by_source, (uintptr_t)inflow->source);
        inflow->source = NULL;
    }
}

static void ucp_inflow_free(ucp_inflow_t *inflow)
{
    ucp_inflow_detach(inflow);
    ucs_mailbox_cancel(&inflow->iface->worker->mail, &inflow->mail);
    ucs_list_del(&inflow->link);
    free(inflow->partial);
    free(inflow);
}

static void ucp_inflow_await(ucp_inflow_t *inflow)
{
    ucp_inflow_detach(inflow);
    inflow->state = UCP_INFLOW_AWAITED;
    inflow->drain = (ucp_drain_t){0};
    ucs_list_del(&inflow->link);
    ucs_list_add_tail(&ucp_inflows(inflow->iface)->awaited, &inflow->link);
}

/* Its key stays: a sender that never saw an acknowledgement would start over, and repeat itself. */
static void ucp_inflow_end(ucp_inflow_t *inflow)
{
    ucp_inflows_t *all = ucp_inflows(inflow->iface);

    all->ended[all->num_ended++ % UCP_INFLOW_MAX_ENDED] = inflow->key;
    ucs_hash_del(&all->by_key, inflow->key);
    ucp_inflow_free(inflow);
}

/* Whether an earlier inflow with the same key has ended. */
static bool ucp_inflow_is_late(const ucp_inflow_t *inflow)
{
    const ucp_inflows_t *all = ucp_inflows(inflow->iface);

    for (size_t i = 0; i < ucs_min(all->num_ended, UCP_INFLOW_MAX_ENDED); i++) {
        if (all->ended[i] == inflow->key) {
            return true;
        }
    }
    return false;
}

/* Turns a new source away. */
static void ucp_inflow_refuse(ucp_iface_t *iface, uct_source_t *source)
{
    ucp_inflow_t *inflow = ucp_inflow_of(iface, source);

    if (inflow != NULL) {
        ucp_inflow_free(inflow);
    }
    uct_source_refuse(iface->uct, source);
    if (uct_iface_can_salvage(iface->uct)) {
        uct_source_cut(iface->uct, source);
    } else {
        source->owner = UCP_INFLOW_NOBODY - 1; /* so that its pieces are not taken for a header */
        uct_source_pause(iface->uct, source, false);
    }
}

bool ucp_inflow_on_hello(ucp_iface_t *iface, uint64_t uuid, uint64_t ep_id)
{
    uct_source_t *source = uct_ext_iface(iface->uct)->source;

    if (!uct_iface_can_salvage(iface->uct) || (ucp_inflow_of(iface, source) != NULL)) {
        return true;
    }

    ucp_inflow_t *inflow = ucp_inflow_create(iface, uuid, ep_id);
    if ((inflow == NULL) || (ucs_hash_get(&ucp_inflows(iface)->by_key, inflow->key) != NULL) ||
        ucp_inflow_is_late(inflow) ||
        (ucs_hash_put(&ucp_inflows(iface)->by_key, inflow->key, inflow) != UCS_OK)) {
        ucp_inflow_refuse(iface, source);
        return false;
    }
    inflow->state = UCP_INFLOW_OPEN;
    return true;
}

static void ucp_inflow_tell(ucp_ep_t *ep, const ucp_inflow_t *inflow, const ucp_inflow_t *old)
{
    if (ucp_ep_is_dead(ep)) {
        uct_source_refuse(inflow->iface->uct, inflow->source);
        return;
    }
    if (inflow->iface->has_rdma) {
        ep->link.news |= UCP_NEWS_RDMA;
    }
    if (inflow->hdr.is_loss && (ep->link.iface != NULL) &&
        ucp_iface_shares_port(ep->link.iface, old->iface)) {
        ep->link.news |= UCP_NEWS_LOSS;
    }
    ucp_schedule(ep, UCP_WORK_ROUTE);
}

static void ucp_inflow_succeed(ucp_inflow_t *inflow, ucp_inflow_t *old)
{
    uct_source_t *source = old->source;

    ucp_inflow_detach(old);
    if (source != NULL) {
        uct_source_cut(old->iface->uct, source);
    }
    inflow->count         = old->count;
    inflow->to_skip       = old->count - inflow->hdr.first;
    inflow->may_see_hello = old->may_see_hello;
    inflow->source->owner = old->owner;

    ucp_ep_t *ep = ucp_ep_lookup(inflow->iface->worker, old->owner);
    if (ep != NULL) {
        if ((ep->link.source == source) || (ep->link.source == NULL)) {
            ep->link.source       = inflow->source;
            ep->link.source_iface = inflow->iface->uct;
        }
        ucp_inflow_tell(ep, inflow, old);
    }
    ucp_inflow_free(old);
}

static size_t ucp_inflow_backlog(const ucp_worker_t *worker)
{
    size_t backlog = 0;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        backlog += uct_iface_backlog(worker->ifaces[i]->uct);
    }
    return backlog;
}

bool ucp_inflow_may_have_more(ucp_ep_t *ep)
{
    unsigned limit = (ep->link.life.num_sources > 0) ? UCP_DRAIN_MAX_POLLS : UCP_INFLOW_HELLO_POLLS;

    return (ep->link.life.state == UCP_EP_FAILED) &&
           (ucp_ep_status(ep) == UCS_ERR_CONNECTION_RESET) &&
           (ep->link.life.handle < UCP_HANDLE_CLOSING) && (ep->link.iface != NULL) &&
           (uct_iface_can_salvage(ep->link.iface->uct) || (ep->link.move != NULL)) &&
           ucp_drain_goes_on(&ep->link.drain, ucp_inflow_backlog(ep->worker), limit);
}

/* Asks for another call, unless the inflow has waited long enough. */
static bool ucp_inflow_waits(ucp_inflow_t *inflow)
{
    ucp_worker_t *worker = inflow->iface->worker;

    if (!ucp_drain_goes_on(&inflow->drain, ucp_inflow_backlog(worker), UCP_DRAIN_MAX_POLLS)) {
        return false;
    }
    ucs_mailbox_post(&worker->mail, &inflow->mail);
    return true;
}

/* Has a new inflow take over, or refuses it. False if it has to wait. */
static bool ucp_inflow_try(ucp_inflow_t *inflow)
{
    ucs_hash_t *by_key        = &ucp_inflows(inflow->iface)->by_key;
    ucp_inflow_t *old         = ucs_hash_get(by_key, inflow->key);
    uint64_t count            = (old != NULL) ? ucp_inflow_count(old) : 0;
    const ucp_move_hdr_t *hdr = &inflow->hdr;

    bool is_stale = (old == NULL) ? ucp_inflow_is_late(inflow)
                                  : ((old->hdr.generation >= hdr->generation) ||
                                     !uct_iface_can_salvage(old->iface->uct));
    if (!is_stale && (count < hdr->first) && ucp_inflow_waits(inflow)) {
        return false;
    }
    if (is_stale || (count < hdr->first) || (count - hdr->first > hdr->count) ||
        (ucs_hash_put(by_key, inflow->key, inflow) != UCS_OK)) {
        ucs_diag("worker %016lx has moved a lane that cannot be followed", hdr->uuid);
        ucp_inflow_refuse(inflow->iface, inflow->source);
        return true;
    }

    inflow->state         = UCP_INFLOW_OPEN;
    inflow->may_see_hello = true;
    if (old != NULL) {
        ucp_inflow_succeed(inflow, old);
    }
    if (inflow->is_paused) {
        uct_source_pause(inflow->iface->uct, inflow->source, false);
    }
    return true;
}

static unsigned ucp_inflow_on_mail(ucs_mail_t *mail)
{
    ucp_inflow_t *inflow = ucs_container_of(mail, ucp_inflow_t, mail);

    if (inflow->state == UCP_INFLOW_NEW) {
        return ucp_inflow_try(inflow);
    }
    if (ucp_inflow_waits(inflow)) {
        return 0;
    }

    ucp_ep_t *ep = ucp_ep_lookup(inflow->iface->worker, inflow->owner);
    ucp_inflow_end(inflow);
    if (ep != NULL) {
        ucp_link_on_source_gone(ep, UCS_ERR_CONNECTION_RESET, NULL);
    }
    return 1;
}

static void ucp_inflow_on_header(ucp_iface_t *iface, const ucp_move_hdr_t *hdr)
{
    uct_source_t *source = uct_ext_iface(iface->uct)->source;
    ucp_inflow_t *inflow = ucp_inflow_create(iface, hdr->uuid, hdr->ep_id);

    if (inflow == NULL) {
        ucp_inflow_refuse(iface, source);
        return;
    }
    inflow->hdr       = *hdr;
    inflow->to_replay = hdr->count;
    inflow->overhead  = 1;
    if (!ucp_inflow_try(inflow)) {
        inflow->is_paused = true;
        uct_source_pause(iface->uct, source, true);
    }
}

static ucp_replayed_t *ucp_inflow_on_piece(ucp_inflow_t *inflow, ucp_replay_hdr_t hdr,
                                           const void *data, size_t length)
{
    ucp_replayed_t *message = inflow->partial;
    ucp_ep_t *ep            = ucp_iface_sender(inflow->iface);

    inflow->overhead++;
    if ((message == NULL) && ((message = malloc(sizeof(*message) + hdr.length)) != NULL)) {
        *message        = (ucp_replayed_t){hdr.id, hdr.length};
        inflow->partial = message;
        inflow->filled  = 0;
    }
    if ((message == NULL) || (length > message->length - inflow->filled)) {
        ucp_link_protocol_error(ep, "a message again that cannot be put together");
        inflow->to_replay = 0;
        return NULL;
    }

    memcpy((char *)message->data + inflow->filled, data, length);
    inflow->filled += length;
    if (inflow->filled < message->length) {
        return NULL;
    }

    inflow->partial = NULL;
    inflow->to_replay--;
    if (inflow->to_skip > 0) {
        inflow->to_skip--;
        free(message);
        return NULL;
    }
    inflow->count++;
    return message;
}

ucp_replayed_t *ucp_inflow_on_move(ucp_iface_t *iface, const void *data, size_t length)
{
    const uct_ext_iface_t *ext  = uct_ext_iface(iface->uct);
    ucp_inflow_t *inflow        = ucp_inflow_of(iface, ext->source);
    const ucp_replay_hdr_t *hdr = data;

    if ((ext->source->owner == 0) && (length == sizeof(ucp_move_hdr_t)) &&
        (ext->ext_ops->source_pause != NULL)) {
        ucp_inflow_on_header(iface, data);
    } else if ((inflow != NULL) && (inflow->to_replay > 0) && (length >= sizeof(*hdr)) &&
               (hdr->id < UCP_MSG_LAST) && (hdr->id != UCP_MSG_MOVE)) {
        return ucp_inflow_on_piece(inflow, *hdr, hdr + 1, length - sizeof(*hdr));
    } else {
        ucp_link_protocol_error(ucp_iface_sender(iface), "a move out of turn");
    }
    return NULL;
}

/* Whether a source that has ended so may have a successor. */
static bool ucp_inflow_may_go_on(const ucp_ep_t *ep, uct_source_fate_t fate)
{
    if ((ep == NULL) || (fate == UCT_SOURCE_MOVED)) {
        return (fate == UCT_SOURCE_MOVED) || (fate == UCT_SOURCE_LOST);
    }

    /* A dead endpoint breaks its own queue pair, whatever the peer has done with the other end. */
    return ep->wireup.has_other_path &&
           (ucp_ep_is_dead(ep) ? ((fate != UCT_SOURCE_CLOSED) && !ep->link.life.heard_bye)
                               : (fate == UCT_SOURCE_LOST));
}

bool ucp_inflow_on_source_closed(ucp_iface_t *iface, uct_source_t *source)
{
    ucp_inflow_t *inflow = ucp_inflow_of(iface, source);
    ucp_ep_t *ep         = ucp_ep_lookup(iface->worker, source->owner);

    if (inflow == NULL) {
        return false;
    }

    uct_source_fate_t fate = uct_iface_can_salvage(iface->uct)
                                 ? uct_source_state(iface->uct, source).fate
                                 : UCT_SOURCE_BROKEN;
    if ((inflow->state == UCP_INFLOW_NEW) ||
        ((fate == UCT_SOURCE_CLOSED) && !inflow->may_see_hello)) {
        if (inflow->state != UCP_INFLOW_NEW) {
            ucs_hash_del(&ucp_inflows(iface)->by_key, inflow->key);
        }
        ucp_inflow_free(inflow);
        return false;
    }

    if (!ucp_inflow_may_go_on(ep, fate)) {
        ucp_inflow_end(inflow);
        return false;
    }

    /* If the peer is gone, this side's own lane finds that out. */
    ucp_inflow_await(inflow);
    if ((ep != NULL) && (ep->link.source == source)) {
        ep->link.source = NULL;
    }
    if ((ep != NULL) && ucp_ep_is_dead(ep)) {
        ucp_inflow_stop_awaiting(ep);
    }
    return true;
}

void ucp_inflow_stop_awaiting(ucp_ep_t *ep)
{
    ucp_inflow_t *inflow;

    if (ep->worker->link.inflows == NULL) {
        return;
    }
    ucs_list_for_each (inflow, &ep->worker->link.inflows->awaited, link) {
        if (inflow->owner == ep->id) {
            ucs_mailbox_post(&ep->worker->mail, &inflow->mail);
        }
    }
}

void ucp_inflow_cleanup_worker(ucp_worker_t *worker)
{
    ucp_inflows_t *all = worker->link.inflows;
    ucp_inflow_t *inflow, *next;

    if (all == NULL) {
        return;
    }

    /* The interfaces and the mailbox are gone. */
    ucs_list_splice_tail(&all->others, &all->awaited);
    ucs_list_for_each_safe (inflow, next, &all->others, link) {
        free(inflow->partial);
        free(inflow);
    }
    ucs_hash_cleanup(&all->by_key);
    ucs_hash_cleanup(&all->by_source);
    free(all);
}
