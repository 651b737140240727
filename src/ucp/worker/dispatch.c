/*
 * dispatch.c - routes each kind of message to its protocol, having checked its length and sender.
 */
#include <ucp/worker/worker.h>

#include <ucp/am/am.h>
#include <ucp/base/watchdog.h>
#include <ucp/link/assemble.h>
#include <ucp/link/inflow.h>
#include <ucp/link/rails.h>
#include <ucp/link/turns.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/route.h>
#include <ucp/xfer/xfer.h>

#include <stdlib.h>

#define UCP_TAG_OFFER_SIZE (sizeof(ucp_tag_t) + sizeof(ucp_offer_hdr_t))

const ucp_message_t ucp_messages[UCP_MSG_LAST] = {
    [UCP_MSG_HELLO]        = {"hello", .header_size = sizeof(ucp_hello_hdr_t)},
    [UCP_MSG_BYE]          = {"bye", .header_size = 0, .handle = ucp_close_on_bye},
    [UCP_MSG_P2P]          = {"p2p", .header_size = 0},
    [UCP_MSG_TAG]          = {"tag", .header_size = sizeof(ucp_tag_t)},
    [UCP_MSG_TAG_FIRST]    = {"tag-first", .header_size = sizeof(ucp_tag_first_hdr_t),
                              .handle = ucp_tag_on_first, .handle_after_gap = ucp_tag_on_lost},
    [UCP_MSG_TAG_OFFER]    = {"tag-offer", .header_size = UCP_TAG_OFFER_SIZE,
                              .handle = ucp_tag_on_offer, .handle_after_gap = ucp_tag_on_lost},
    [UCP_MSG_TAG_RECALL]   = {"tag-recall", .header_size = sizeof(ucp_recall_hdr_t),
                              .handle = ucp_tag_on_recall},
    [UCP_MSG_TAG_FETCH]    = {"tag-fetch", .header_size = sizeof(uint64_t),
                              .handle = ucp_tag_on_fetch},
    [UCP_MSG_AM]           = {"am", .header_size = sizeof(ucp_am_hdr_t), .handle = ucp_am_on_whole},
    [UCP_MSG_AM_FIRST]     = {"am-first", .header_size = sizeof(ucp_am_first_hdr_t),
                              .handle = ucp_am_on_first},
    [UCP_MSG_MORE]         = {"more", .header_size = 0, .handle = ucp_assemble_on_more,
                              .locate = ucp_assemble_locate},
    [UCP_MSG_STREAM]       = {"stream", .header_size = 0, .handle = ucp_stream_on_bytes},
    [UCP_MSG_STREAM_OFFER] = {"stream-offer", .header_size = sizeof(ucp_offer_hdr_t),
                              .handle = ucp_stream_on_offer},
    [UCP_MSG_THROTTLE]     = {"throttle", .header_size = 1, .handle = ucp_tag_on_throttle},
    [UCP_MSG_ADVICE]       = {"advice", .header_size = sizeof(ucp_advice_t),
                              .handle = ucp_choice_on_advice},
    [UCP_MSG_PUSH]  = {"push", .header_size = sizeof(ucp_push_hdr_t), .handle = ucp_offer_on_push},
    [UCP_MSG_DATA]  = {"data", .header_size = sizeof(ucp_data_hdr_t), .handle = ucp_push_on_data,
                       .locate = ucp_push_locate},
    [UCP_MSG_WRITE] = {"write", .header_size = sizeof(ucp_write_hdr_t),
                       .handle = ucp_offer_on_write, .revoke = ucp_write_revoke},
    [UCP_MSG_WRITTEN] = {"written", .header_size = sizeof(ucp_reply_hdr_t),
                         .handle = ucp_write_on_written, .handle_after_gap = ucp_write_on_written},
    [UCP_MSG_DONE] = {"done", .header_size = sizeof(ucp_reply_hdr_t), .handle = ucp_offer_on_done},
    [UCP_MSG_PUT]  = {"put", .header_size = sizeof(ucp_rma_hdr_t), .handle = ucp_target_on_put,
                      .locate = ucp_target_locate, .revoke = ucp_takeover_revoke_put},
    [UCP_MSG_GET]  = {"get", .header_size = sizeof(ucp_get_hdr_t), .handle = ucp_target_on_get,
                      .revoke = ucp_push_revoke_get},
    [UCP_MSG_GET_WRITE]  = {"get-write", .header_size = sizeof(ucp_write_hdr_t),
                            .handle = ucp_target_on_get_write, .revoke = ucp_write_revoke},
    [UCP_MSG_ATOMIC]     = {"atomic", .header_size = sizeof(ucp_atomic_hdr_t),
                            .handle = ucp_target_on_atomic},
    [UCP_MSG_RMA_FAILED] = {"rma-failed", .header_size = 1, .handle = ucp_flush_on_failed},
    [UCP_MSG_PING]       = {"ping", .header_size = sizeof(uint64_t), .handle = ucp_flush_on_ping,
                            .revoke = ucp_takeover_revoke_ping},
    [UCP_MSG_PONG]       = {"pong", .header_size = sizeof(uint64_t), .handle = ucp_flush_on_pong},
    [UCP_MSG_RAIL]       = {"rail", .header_size = 1, .handle = ucp_rails_on_message},
    [UCP_MSG_JOIN]       = {"join", .header_size = sizeof(ucp_join_hdr_t)},
    [UCP_MSG_TURN]       = {"turn", .header_size = 1, .handle = ucp_turns_on_turn,
                            .handle_after_gap = ucp_turns_on_turn},
    [UCP_MSG_SHARE]      = {"share", .header_size = sizeof(ucp_share_hdr_t),
                            .handle = ucp_share_on_message},
    [UCP_MSG_MOVE]       = {"move", .header_size = 0},
};

static UCS_F_ALWAYS_INLINE ucs_status_t ucp_dispatch(ucp_iface_t *iface, ucp_msg_id_t id,
                                                     void *data, size_t length, unsigned flags)
{
    ucp_ep_t *ep = ucp_iface_sender(iface);

    if (ucs_unlikely(length < ucp_messages[id].header_size)) {
        ucp_link_protocol_error(ep, "a message that is cut short");
    } else if (ucs_unlikely(id == UCP_MSG_HELLO)) {
        ucp_ep_on_hello(iface, data, length);
    } else if (ucs_unlikely(id == UCP_MSG_JOIN) && (ep == NULL)) {
        ucp_turns_on_join(iface, data);
    } else if (ucs_unlikely((ep == NULL) || (ucp_messages[id].handle == NULL))) {
        ucp_link_protocol_error(ep, "a message out of turn");
    } else if (ucs_likely(!ep->link.has_gap)) {
        ucp_messages[id].handle(ep, data, length, flags);
    } else if (ucp_messages[id].handle_after_gap != NULL) {
        ucp_messages[id].handle_after_gap(ep, data, length, flags);
    }
    return UCS_OK;
}

static ucs_status_t ucp_dispatch_any(void *arg, void *data, size_t length, unsigned flags)
{
    const struct ucp_iface_slot *slot = arg;

    return ucp_dispatch(slot->iface, slot->id, data, length, flags);
}

/* The kinds that programs wait on in tight loops get a copy each, with the table folded in. */
#define UCP_DISPATCH_DEFINE(_id)                                                                   \
    static ucs_status_t ucp_dispatch_##_id(void *iface, void *data, size_t length, unsigned flags) \
    {                                                                                              \
        return ucp_dispatch(iface, UCP_MSG_##_id, data, length, flags);                            \
    }

UCP_DISPATCH_DEFINE(AM)
UCP_DISPATCH_DEFINE(DATA)
UCP_DISPATCH_DEFINE(PUT)
UCP_DISPATCH_DEFINE(GET)
UCP_DISPATCH_DEFINE(ATOMIC)

static ucs_status_t ucp_dispatch_move(void *arg, void *data, size_t length, unsigned flags);

static const uct_am_callback_t ucp_dispatch_own[UCP_MSG_LAST] = {
    [UCP_MSG_TAG] = ucp_tag_on_whole,   [UCP_MSG_AM] = ucp_dispatch_AM,
    [UCP_MSG_DATA] = ucp_dispatch_DATA, [UCP_MSG_PUT] = ucp_dispatch_PUT,
    [UCP_MSG_GET] = ucp_dispatch_GET,   [UCP_MSG_ATOMIC] = ucp_dispatch_ATOMIC,
    [UCP_MSG_MOVE] = ucp_dispatch_move,
};

static ucs_status_t ucp_dispatch_move(void *arg, void *data, size_t length, unsigned flags)
{
    ucp_iface_t *iface      = arg;
    ucp_replayed_t *message = ucp_inflow_on_move(iface, data, length);

    if (message == NULL) {
        return UCS_OK;
    }
    if (ucp_dispatch_own[message->id] != NULL) {
        ucp_dispatch_own[message->id](iface, message->data, message->length, 0);
    } else {
        ucp_dispatch_any(&iface->slots[message->id], message->data, message->length, 0);
    }
    free(message);
    return UCS_OK;
}

static void *ucp_dispatch_locate(void *arg, uct_source_t *source, uint8_t id, const void *header,
                                 size_t header_length, size_t length)
{
    ucp_ep_t *ep = ucp_ep_lookup(((ucp_iface_t *)arg)->worker, source->owner);

    if ((ep == NULL) || ep->link.has_gap || (id >= UCP_MSG_LAST) ||
        (ucp_messages[id].locate == NULL) || (header_length != ucp_messages[id].header_size)) {
        return NULL;
    }
    return ucp_messages[id].locate(ep, header, length);
}

static void ucp_dispatch_located(void *iface)
{
    ucp_region_unpin(&((ucp_iface_t *)iface)->worker->guard);
}

static void ucp_dispatch_put_off(void *iface)
{
    ucp_watchdog_hurry(((ucp_iface_t *)iface)->worker);
}

/*
 * Open MPI fills in a buffered send's request after the call has returned, and crashes if another
 * thread completes it first. UCX gives a small send no request, so it is safe there.
 */
static bool ucp_dispatch_may_gather(void *iface)
{
    ucp_worker_t *worker = ((ucp_iface_t *)iface)->worker;

    return (worker->thread_mode != UCS_THREAD_MODE_MULTI) || ucp_lock_has_one_user(&worker->lock);
}

static void ucp_dispatch_source_closed(void *iface, uct_source_t *source)
{
    ucp_ep_t *ep = ucp_ep_lookup(((ucp_iface_t *)iface)->worker, source->owner);

    if (!ucp_inflow_on_source_closed(iface, source) && (ep != NULL)) {
        ucp_link_on_source_closed(ep, iface, source);
    }
}

static bool ucp_dispatch_path_lost(void *iface, uct_ep_h lane)
{
    ucp_ep_t *ep = ucp_link_owner(((ucp_iface_t *)iface)->worker, lane);

    return (ep != NULL) && ucp_route_on_path_lost(ep, lane);
}

static void ucp_dispatch_busy(void *iface, uct_ep_h lane)
{
    ucp_ep_t *ep = ucp_link_owner(((ucp_iface_t *)iface)->worker, lane);

    if (ep != NULL) {
        ucp_promote_on_busy(ep, lane);
    }
}

/* Every header starts with 64-bit fields, so showing it as words shows those. */
static void ucp_dispatch_trace(void *arg, uct_am_trace_type_t type, uint8_t id, const void *data,
                               size_t length, char *buffer, size_t max)
{
    if (id >= UCP_MSG_LAST) {
        return;
    }

    size_t size = ucs_min(length, ucp_messages[id].header_size);
    snprintf(buffer, max, "%s", ucp_messages[id].name);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, (const char *)data + at, ucs_min(size - at, sizeof(word)));
        ucs_string_appendf(buffer, max, " 0x%lx", word);
    }
}

ucs_status_t ucp_dispatch_attach(ucp_iface_t *iface)
{
    ucs_status_t status = UCS_OK;

    uct_ext_iface(iface->uct)->hooks =
        (uct_ext_hooks_t){.flags         = UCT_EXT_FLAG_DEFER | UCT_EXT_FLAG_SOFT_FAULT,
                          .revocable_ids = UCP_MSG_REVOCABLE,
                          .source_closed = ucp_dispatch_source_closed,
                          .locate        = ucp_dispatch_locate,
                          .located       = ucp_dispatch_located,
                          .put_off       = ucp_dispatch_put_off,
                          .may_gather    = ucp_dispatch_may_gather,
                          .path_lost     = ucp_dispatch_path_lost,
                          .busy          = ucp_dispatch_busy,
                          .arg           = iface};
    if (!(iface->attr.cap.flags & UCT_IFACE_FLAG_AM_BCOPY)) {
        return UCS_OK;
    }

    for (ucp_msg_id_t id = 0; (id < UCP_MSG_LAST) && (status == UCS_OK); id++) {
        iface->slots[id] = (struct ucp_iface_slot){iface, id};
        status =
            (ucp_dispatch_own[id] != NULL)
                ? uct_iface_set_am_handler(iface->uct, id, ucp_dispatch_own[id], iface, 0)
                : uct_iface_set_am_handler(iface->uct, id, ucp_dispatch_any, &iface->slots[id], 0);
    }
    if ((status == UCS_OK) && ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) {
        status = uct_iface_set_am_tracer(iface->uct, ucp_dispatch_trace, NULL);
    }
    return status;
}
