/*
 * recv.c - receiving active messages.
 *
 * A handler sees a message where the transport left it, unless it needs a descriptor: to be
 * assembled, aligned or kept, because it is an offer, or because the helper has received it.
 */
#include <ucp/am/am.h>

#include <ucp/link/assemble.h>
#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

void ucp_am_init_worker(ucp_worker_t *worker, size_t alignment)
{
    worker->am.alignment = alignment;
}

void ucp_am_cleanup_worker(ucp_worker_t *worker)
{
    free(worker->am.handlers);
}

static ucs_status_t ucp_am_set_handler(ucp_worker_t *worker, unsigned id, ucp_am_handler_t handler)
{
    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_AM);

    if (status != UCS_OK) {
        return status;
    }
    if (id > UINT16_MAX) {
        ucs_error("active message id %u is above the limit of %u", id, UINT16_MAX);
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_worker_lock(worker);
    if (id >= worker->am.count) {
        ucp_am_handler_t *all = realloc(worker->am.handlers, (id + 1) * sizeof(*all));

        if (all == NULL) {
            ucp_worker_unlock(worker);
            ucs_error("cannot set an active message handler: out of memory");
            return UCS_ERR_NO_MEMORY;
        }
        memset(all + worker->am.count, 0, (id + 1 - worker->am.count) * sizeof(*all));
        worker->am.handlers = all;
        worker->am.count    = id + 1;
    }
    worker->am.handlers[id] = handler;
    ucp_worker_unlock(worker);
    return UCS_OK;
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    const uint64_t needed = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;

    if ((param->field_mask & needed) != needed) {
        ucs_error("an active message handler needs an id and a callback");
        return UCS_ERR_INVALID_PARAM;
    }
    return ucp_am_set_handler(
        worker, param->id,
        (ucp_am_handler_t){.cb    = param->cb,
                           .arg   = UCP_PARAM(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg, NULL),
                           .flags = UCP_PARAM(param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, flags, 0)});
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    return ucp_am_set_handler(worker, id,
                              (ucp_am_handler_t){.legacy_cb = cb, .arg = arg, .flags = flags});
}

/*
 * What a handler may reply on; NULL if the message is to be dropped. The user may have freed all
 * that goes with an endpoint whose close has completed, so a handler never sees that one again.
 */
static ucp_ep_t *ucp_am_lend(ucp_ep_t *ep)
{
    if (ucs_likely(ep->link.life.handle != UCP_HANDLE_CLOSED)) {
        ep->am.was_lent = true;
        return ep;
    }
    /* The user has ended the conversation, unless it was only one direction between two workers. */
    return ((ep->wireup.sockaddr != NULL) || (ucp_ep_status(ep) == UCS_ERR_CANCELED))
               ? NULL
               : ucp_ep_tombstone();
}

static UCS_F_ALWAYS_INLINE ucs_status_t ucp_am_invoke(ucp_ep_t *ep, ucp_am_hdr_t hdr,
                                                      const void *header, void *data, size_t length,
                                                      uint64_t attr)
{
    ucp_worker_t *worker = ep->worker;
    ucp_am_handler_t handler =
        (hdr.id < worker->am.count) ? worker->am.handlers[hdr.id] : (ucp_am_handler_t){0};
    ucp_am_recv_param_t param = {attr, NULL};

    ucs_assert(worker->driver == UCP_DRIVER_USER);
    if (hdr.flags & UCP_AM_HDR_REPLY) {
        param.recv_attr |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
        param.reply_ep = ucp_am_lend(ep);
        if (ucs_unlikely(param.reply_ep == NULL)) {
            return UCS_ERR_CONNECTION_RESET;
        }
    }
    if (ucs_likely(handler.cb != NULL)) {
        return handler.cb(handler.arg, (hdr.header_length > 0) ? header : NULL, hdr.header_length,
                          data, length, &param);
    }
    if (handler.legacy_cb == NULL) {
        ucs_warn("an active message with id %u is dropped: it has no handler", hdr.id);
        return UCS_OK;
    }
    if ((hdr.header_length > 0) || (hdr.flags & UCP_AM_HDR_OFFER)) {
        ucs_warn("an active message with id %u is dropped: a header or a rendezvous needs a "
                 "handler from ucp_worker_set_am_recv_handler()",
                 hdr.id);
        return UCS_ERR_UNSUPPORTED;
    }
    return handler.legacy_cb(handler.arg, data, length, param.reply_ep,
                             (attr != 0) ? UCP_CB_PARAM_FLAG_DATA : 0);
}

/* The user is done with a descriptor. The sender of an offer that was not taken gets status. */
static void ucp_am_release(ucp_worker_t *worker, ucp_recv_desc_t *desc, ucs_status_t status)
{
    if (desc->is_lent) {
        desc->is_released = true;
        return;
    }

    ucp_ep_t *ep = ucp_ep_lookup(worker, desc->ep_id);
    if ((desc->state == UCP_DESC_OFFERED) && (ep != NULL)) {
        ucp_send_done(ep, ((const ucp_offer_hdr_t *)desc->data)->send_id, status, NULL);
    }
    ucs_list_del(&desc->link);
    ucp_desc_put(&worker->descs, desc);
}

/* The body is in the descriptor, with room before it for the header to make way for the link. */
static void ucp_am_deliver(ucp_ep_t *ep, ucp_am_hdr_t hdr, ucp_recv_desc_t *desc)
{
    ucp_worker_t *worker = ep->worker;
    char *header         = memmove(desc->data - UCP_DESC_BACKLINK, desc->data, hdr.header_length);
    uint64_t attr        = UCP_AM_RECV_ATTR_FLAG_DATA;

    desc->data += hdr.header_length;
    desc->length -= hdr.header_length;
    desc->ep_id = ep->id;
    if (hdr.flags & UCP_AM_HDR_OFFER) {
        attr             = UCP_AM_RECV_ATTR_FLAG_RNDV;
        desc->state      = UCP_DESC_OFFERED;
        desc->offer_size = ucs_min(desc->length, UCP_OFFER_MAX);
        desc->length     = ((const ucp_offer_hdr_t *)desc->data)->length;
    }

    ucs_list_add_tail(&worker->kept, &desc->link);
    desc->is_lent       = true;
    ucs_status_t status = ucp_am_invoke(ep, hdr, header, ucp_desc_expose(desc), desc->length, attr);
    desc->is_lent       = false;
    if (desc->is_released || (status != UCS_INPROGRESS)) {
        ucp_am_release(worker, desc, UCS_STATUS_IS_ERR(status) ? status : UCS_OK);
    }
}

static void ucp_am_finish_filler(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    if ((comp->status == UCS_OK) && (req->worker->driver == UCP_DRIVER_USER)) {
        ucp_am_deliver(req->ep, req->am_hdr, req->desc);
    } else {
        ucp_desc_put(&req->worker->descs, req->desc);
    }
    ucp_request_complete(req, comp->status);
}

static void ucp_am_on_resumed(uct_completion_t *comp)
{
    ucp_request_of_comp(comp)->ep->am.num_postponed--;
    ucp_am_finish_filler(comp);
}

static void ucp_am_on_assembled(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    if ((comp->status == UCS_OK) && ucp_worker_is_on_helper(req->worker)) {
        req->ep->am.num_postponed++;
        comp->func = ucp_am_on_resumed;
        ucp_request_postpone(req);
    } else {
        ucp_am_finish_filler(comp);
    }
}

/* A descriptor for a body, placed so that the payload is aligned. NULL has lost the input. */
static ucp_recv_desc_t *ucp_am_get_desc(ucp_ep_t *ep, ucp_am_hdr_t hdr, size_t length)
{
    size_t alignment = ucs_max(ep->worker->am.alignment, sizeof(uint64_t));
    size_t least =
        hdr.header_length + ((hdr.flags & UCP_AM_HDR_OFFER) ? sizeof(ucp_offer_hdr_t) : 0);

    if ((hdr.header_length > UCP_AM_MAX_HEADER) || (length < least) || (length > SSIZE_MAX)) {
        ucp_link_protocol_error(ep, "an active message of impossible size");
        return NULL;
    }

    ucp_recv_desc_t *desc =
        ucp_desc_get(&ep->worker->descs, UCP_DESC_BACKLINK + alignment + length);
    if (desc == NULL) {
        ucp_link_out_of_memory(ep, length);
        return NULL;
    }
    ucp_worker_set_aside(ep->worker, sizeof(ucp_request_t) + sizeof(*desc) + desc->capacity);

    char *start  = desc->storage + UCP_DESC_BACKLINK;
    desc->data   = start + (-((uintptr_t)start + hdr.header_length) & (alignment - 1));
    desc->length = length;
    return desc;
}

/* Collects a body of this length, which begins with the bytes that have come. */
static void ucp_am_assemble(ucp_ep_t *ep, ucp_am_hdr_t hdr, size_t length, const void *start,
                            size_t start_length)
{
    ucp_recv_desc_t *desc = ucp_am_get_desc(ep, hdr, length);

    if (desc == NULL) {
        return;
    }

    ucp_request_t *req = ucp_assemble_filler(ep, desc, ucp_am_on_assembled);
    if (req == NULL) {
        ucp_desc_put(&ep->worker->descs, desc);
        return;
    }
    req->am_hdr = hdr;
    ucp_assemble_start(ep, req, start, start_length);
}

void ucp_am_on_first(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_am_first_hdr_t *hdr = data;

    ucp_am_assemble(ep, hdr->am, hdr->length, hdr + 1, length - sizeof(*hdr));
}

/* Runs the handler on a body where the transport left it. */
static UCS_F_ALWAYS_INLINE void ucp_am_show(ucp_ep_t *ep, ucp_am_hdr_t hdr, char *body,
                                            size_t length)
{
    ucp_worker_am_t *am = &ep->worker->am;

    am->shown          = body + hdr.header_length;
    am->shown_length   = length;
    am->shown_is_taken = false;

    ucs_status_t status = ucp_am_invoke(ep, hdr, body, body + hdr.header_length, length, 0);
    am->shown           = NULL;
    if (ucs_unlikely(status == UCS_INPROGRESS) && !am->shown_is_taken) {
        ucs_warn("the handler of active message %u cannot keep its data: "
                 "UCP_AM_FLAG_PERSISTENT_DATA was not set",
                 hdr.id);
    }
}

void ucp_am_on_whole(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_worker_t *worker = ep->worker;
    ucp_am_hdr_t hdr     = *(const ucp_am_hdr_t *)data;
    char *body           = (char *)data + sizeof(hdr);

    length -= sizeof(hdr);
    if (ucp_worker_is_on_helper(worker)) {
        ucp_am_assemble(ep, hdr, length, body, length);
        return;
    }
    if (ucs_likely((hdr.header_length <= length) && !(hdr.flags & UCP_AM_HDR_OFFER) &&
                   (hdr.id < worker->am.count) &&
                   !(worker->am.handlers[hdr.id].flags & UCP_AM_FLAG_PERSISTENT_DATA) &&
                   !((uintptr_t)(body + hdr.header_length) & (worker->am.alignment - 1)))) {
        ucp_am_show(ep, hdr, body, length - hdr.header_length);
        return;
    }

    ucp_recv_desc_t *desc = ucp_am_get_desc(ep, hdr, length);
    if (desc != NULL) {
        memcpy(desc->data, body, length);
        ucp_am_deliver(ep, hdr, desc);
    }
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    ucp_worker_lock(worker);
    if (data != worker->am.shown) {
        ucp_am_release(worker, ucp_desc_of_data(data), UCS_OK);
    }
    ucp_worker_unlock(worker);
}

/* Returns a request whose cursor is on the user's buffer, or an error pointer. */
static ucp_request_t *ucp_am_recv_prepare(ucp_worker_t *worker, void *buffer, size_t count,
                                          const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_AM_RECV);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucs_status_t status = ucp_request_open(req, buffer, count, param, UCP_DT_RECV);
    return (status == UCS_OK) ? req : ucp_request_refuse(req, status);
}

static void ucp_am_recv_copy(ucp_request_t *req, const void *data, size_t length)
{
    ucp_request_expect(req, length);
    ucp_request_unpack(req, data, length);
    ucp_request_unref(req, UCS_OK);
}

/* UCX gives most messages a descriptor unasked, so programs make the call without checking. */
static ucs_status_ptr_t ucp_am_recv_shown(ucp_worker_t *worker, void *buffer, size_t count,
                                          const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_am_recv_prepare(worker, buffer, count, param);

    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    worker->am.shown_is_taken = true;
    ucp_am_recv_copy(req, worker->am.shown, worker->am.shown_length);
    return ucp_request_return(req, param);
}

static ucs_status_ptr_t ucp_am_recv_data(ucp_worker_t *worker, ucp_recv_desc_t *desc, void *buffer,
                                         size_t count, const ucp_request_param_t *param)
{
    bool is_offer = desc->state == UCP_DESC_OFFERED;

    if (desc->is_released) {
        ucs_error("the data of this active message has been received or released already");
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    if (is_offer && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    }

    ucp_request_t *req = ucp_am_recv_prepare(worker, buffer, count, param);
    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    if (is_offer) {
        desc->state = UCP_DESC_WHOLE;
        ucp_transfer_accept(req, ucp_ep_lookup(worker, desc->ep_id), (const void *)desc->data,
                            desc->offer_size, false);
    } else {
        ucp_am_recv_copy(req, desc->data, desc->length);
    }
    ucp_am_release(worker, desc, UCS_OK);
    return ucp_request_return(req, param);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_am_recv_data_nbx");

    ucp_worker_lock(worker);
    ucs_status_ptr_t result =
        (data_desc == worker->am.shown)
            ? ucp_am_recv_shown(worker, buffer, count, param)
            : ucp_am_recv_data(worker, ucp_desc_of_data(data_desc), buffer, count, param);
    ucp_worker_unlock(worker);
    return result;
}
