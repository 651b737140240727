/*
 * stream.c - see stream.h. Bytes go straight to a posted receive, and are kept only without one.
 */
#include <ucp/stream/stream.h>

#include <ucp/xfer/xfer.h>

void ucp_stream_init_worker(ucp_worker_t *worker)
{
    ucs_list_head_init(&worker->stream.readable);
}

void ucp_stream_init(ucp_ep_t *ep)
{
    ucs_list_head_init(&ep->stream.receives);
    ucs_list_head_init(&ep->stream.data);
    ucs_list_head_init(&ep->stream.link);
}

/* Begins a call on an endpoint: the worker that it now holds, or an error pointer. */
static UCS_F_ALWAYS_INLINE ucp_worker_t *ucp_stream_enter(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (ucs_unlikely(worker == NULL)) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }
    if (UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_STREAM) != UCS_OK) {
        ucp_worker_unlock(worker);
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    return worker;
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_stream_send_nbx");
    ucp_worker_t *worker    = ucp_stream_enter(ep);
    ucs_status_ptr_t result = NULL;
    size_t length;

    if (UCS_PTR_IS_ERR(worker)) {
        return worker;
    }

    ucp_link_note_send(ep);
    if (!ucp_param_is_plain(param, count, &length) || (ucp_ep_status(ep) != UCS_OK) ||
        ((length > 0) &&
         ((length >= ep->link.fast_limit) ||
          (ucp_send_short(ep, UCP_MSG_STREAM, buffer, length, NULL, 0) != UCS_OK)))) {
        result = ucp_send_prepare(ep, buffer, count, param, UCP_REQUEST_STREAM_SEND, UCP_DT_SEND);
        if (!UCS_PTR_IS_ERR(result)) {
            result = ucp_send_start(ep, result, ucp_stream_send_step, param);
        }
    } else {
        ucp_link_count_message(ep, length);
    }
    ucp_worker_unlock(worker);
    return result;
}

void ucp_stream_update_readable(ucp_ep_t *ep)
{
    if ((ep->stream.bytes == 0) || !ucp_ep_is_owned(ep)) {
        ucs_list_del_init(&ep->stream.link);
    } else if (ucs_list_is_empty(&ep->stream.link)) {
        ucs_list_add_tail(&ep->worker->stream.readable, &ep->stream.link);
    }
}

/* How many of the available bytes a receive takes: it stops at a whole element if it may. */
static size_t ucp_stream_wanted(const ucp_request_t *req, size_t available)
{
    size_t length = ucs_min(available, ucp_dt_remaining(&req->cursor));
    size_t whole  = ucs_align_down(req->cursor.offset + length, req->stream.element);

    return (!req->stream.wait_all && (whole > 0)) ? whole - req->cursor.offset : length;
}

/* Whether it is, or will be once the offer that is filling it has come. */
static bool ucp_stream_is_satisfied(const ucp_request_t *req)
{
    size_t length = req->cursor.offset + req->stream.incoming;

    return (length == req->cursor.length) ||
           (!req->stream.wait_all && (length > 0) && ((length % req->stream.element) == 0));
}

static void ucp_stream_recv_end(ucp_request_t *req, ucs_status_t status)
{
    ucs_list_del(&req->link);
    ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
    req->info.length = req->cursor.offset;
    ucp_request_unref(req, status);
}

void ucp_stream_recv_cancel(ucp_request_t *req)
{
    if (!ucp_stream_is_satisfied(req)) {
        ucp_stream_recv_end(req, UCS_ERR_CANCELED);
    }
}

void ucp_stream_fail(ucp_ep_t *ep, ucs_status_t status)
{
    while (!ucs_list_is_empty(&ep->stream.receives)) {
        ucp_stream_recv_end(ucp_request_first(&ep->stream.receives), status);
    }
}

static size_t ucp_stream_cost(const ucp_recv_desc_t *desc)
{
    return sizeof(*desc) + desc->capacity;
}

static ucp_recv_desc_t *ucp_stream_dequeue(ucp_ep_t *ep)
{
    ucp_recv_desc_t *desc = ucs_list_extract_head(&ep->stream.data, ucp_recv_desc_t, link);

    ucp_worker_take_back(ep->worker, ucp_stream_cost(desc));
    return desc;
}

void ucp_stream_drop_data(ucp_ep_t *ep)
{
    while (!ucs_list_is_empty(&ep->stream.data)) {
        ucp_desc_put(&ep->worker->descs, ucp_stream_dequeue(ep));
    }
    ep->stream.bytes = 0;
    ucp_stream_update_readable(ep);
}

static bool ucp_stream_expects_more(ucp_ep_t *ep)
{
    if (ucs_unlikely(ep->stream.is_filling)) {
        ucp_link_protocol_error(ep, "stream data inside an offer");
    }
    return !ep->stream.is_filling;
}

static void ucp_stream_on_filled(uct_completion_t *comp)
{
    ucp_request_t *filler = ucp_request_of_comp(comp);
    ucp_request_t *req    = filler->parent;
    ucp_ep_t *ep          = filler->ep;
    ucs_status_t status   = comp->status;

    ucp_request_complete(filler, status);
    ep->stream.is_filling = false;
    if (ep->link.life.state == UCP_EP_DRAINING) {
        ucp_schedule(ep, UCP_WORK_LIFE);
    }

    req->cursor.offset += (status == UCS_OK) ? req->stream.incoming : 0;
    req->stream.incoming = 0;
    req->info.length     = req->cursor.offset;
    if ((req->stage == UCP_STAGE_POSTED) && ((status != UCS_OK) || ucp_stream_is_satisfied(req))) {
        ucp_stream_recv_end(req, status);
    }
    ucp_request_unref(req, status);
}

/* The oldest receive, if it would take so many bytes into one piece of memory. */
static ucp_request_t *ucp_stream_taker(const ucp_ep_t *ep, size_t length)
{
    if (ucs_list_is_empty(&ep->stream.receives)) {
        return NULL;
    }

    ucp_request_t *req = ucp_request_first(&ep->stream.receives);
    return ((req->cursor.kind == UCP_DT_CONTIG) && (ucp_stream_wanted(req, length) == length))
               ? req
               : NULL;
}

void ucp_stream_on_offer(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_offer_hdr_t *offer = data;
    size_t size                  = ucs_min(length, UCP_OFFER_MAX);

    if (!ucp_stream_expects_more(ep)) {
        return;
    }
    ucp_choice_note_offer(ep, offer, size);

    ucp_request_t *req    = ucp_stream_taker(ep, offer->length);
    ucp_request_t *filler = (req != NULL) ? ucp_request_get_internal(ep->worker) : NULL;
    if (filler == NULL) {
        ucp_send_done(ep, offer->send_id, UCS_ERR_NO_RESOURCE, NULL);
        return;
    }

    ep->stream.is_filling = true;
    req->stream.incoming  = offer->length;
    filler->parent        = req;
    filler->comp.func     = ucp_stream_on_filled;
    ucp_request_ref(req);
    ucp_dt_open_contig(&filler->cursor, ucp_dt_position(&req->cursor), offer->length);
    ucp_transfer_accept(filler, ep, offer, size, false);
}

void ucp_stream_on_bytes(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const char *bytes = data;

    if (!ucp_stream_expects_more(ep)) {
        return;
    }
    while ((length > 0) && !ucs_list_is_empty(&ep->stream.receives)) {
        ucp_request_t *req = ucp_request_first(&ep->stream.receives);
        size_t taken       = ucp_stream_wanted(req, length);

        ucp_request_unpack(req, bytes, taken);
        bytes += taken;
        length -= taken;
        if (ucp_stream_is_satisfied(req)) {
            ucp_stream_recv_end(req, UCS_OK);
        }
    }
    if ((length == 0) || (ep->link.life.handle >= UCP_HANDLE_CLOSING)) {
        return;
    }

    ucp_recv_desc_t *desc = ucp_desc_get(&ep->worker->descs, UCP_DESC_BACKLINK + length);
    if (desc == NULL) {
        ucp_link_out_of_memory(ep, length);
        return;
    }
    ucp_worker_set_aside(ep->worker, ucp_stream_cost(desc));
    desc->data   = memcpy(desc->storage + UCP_DESC_BACKLINK, bytes, length);
    desc->length = length;
    ucs_list_add_tail(&ep->stream.data, &desc->link);
    ep->stream.bytes += length;
    ucp_stream_update_readable(ep);
}

static void ucp_stream_read(ucp_ep_t *ep, ucp_request_t *req, size_t length)
{
    ep->stream.bytes -= length;
    while (length > 0) {
        ucp_recv_desc_t *desc = ucs_list_head(&ep->stream.data, ucp_recv_desc_t, link);
        size_t piece          = ucs_min(length, desc->length);

        ucp_request_unpack(req, desc->data, piece);
        desc->data += piece;
        desc->length -= piece;
        length -= piece;
        if (desc->length == 0) {
            ucp_desc_put(&ep->worker->descs, ucp_stream_dequeue(ep));
        }
    }
    ucp_stream_update_readable(ep);
}

static ucs_status_ptr_t ucp_stream_recv(ucp_ep_t *ep, void *buffer, size_t count, size_t *length,
                                        const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);
    ucp_request_t *req      = ucp_request_get(ep->worker, param, UCP_REQUEST_STREAM_RECV);

    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucs_status_t status = ucp_request_open(req, buffer, count, param, UCP_DT_RECV);
    if (status != UCS_OK) {
        return ucp_request_refuse(req, status);
    }
    req->stream.element =
        ucp_dt_is_contig(datatype) ? ucs_max(ucp_dt_contig_length(datatype, 1), 1UL) : 1;
    req->stream.incoming = 0;
    req->stream.wait_all = UCP_OP_PARAM(param, FLAGS, flags, 0) & UCP_STREAM_RECV_FLAG_WAITALL;

    size_t least = req->stream.wait_all ? req->cursor.length
                                        : ucs_min(req->stream.element, req->cursor.length);
    if ((param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) && (ep->stream.bytes < least)) {
        ucp_dt_close(&req->cursor);
        return ucp_request_refuse(req, UCS_ERR_NO_RESOURCE);
    }

    ucp_request_set_stage(req, UCP_STAGE_POSTED);
    ucs_list_add_tail(&ep->stream.receives, &req->link);
    ucp_stream_read(ep, req, ucp_stream_wanted(req, ep->stream.bytes));
    if (ucp_stream_is_satisfied(req)) {
        *length = req->cursor.offset;
        ucp_stream_recv_end(req, UCS_OK);
    } else if (ucp_ep_is_dead(ep)) {
        ucp_stream_recv_end(req, ucp_ep_status(ep));
    } else if ((req->cursor.kind == UCP_DT_CONTIG) && ucp_stream_is_long(ep, req->cursor.length)) {
        ucp_share_expose(ep, req->cursor.buffer, req->cursor.length); /* which invites offers */
    }
    return ucp_request_return(req, param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_stream_recv_nbx");
    ucp_worker_t *worker = ucp_stream_enter(ep);

    if (UCS_PTR_IS_ERR(worker)) {
        return worker;
    }

    ucs_status_ptr_t result = ucp_stream_recv(ep, buffer, count, length, param);
    ucp_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucp_worker_t *worker = ucp_stream_enter(ep);
    void *data           = NULL;

    if (UCS_PTR_IS_ERR(worker)) {
        return worker;
    }

    if (ep->stream.bytes > 0) {
        ucp_recv_desc_t *desc = ucp_stream_dequeue(ep);

        ucs_list_add_tail(&worker->kept, &desc->link);
        ep->stream.bytes -= desc->length;
        ucp_stream_update_readable(ep);
        *length = desc->length;
        data    = ucp_desc_expose(desc);
    }
    ucp_worker_unlock(worker);
    return data;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    ucp_recv_desc_t *desc = ucp_desc_of_data(data);
    ucp_worker_t *worker  = ucp_ep_enter(ep);

    /* A tombstone leads to no worker, so then the data stays until its worker is destroyed. */
    if (worker != NULL) {
        ucs_list_del(&desc->link);
        ucp_desc_put(&worker->descs, desc);
        ucp_worker_unlock(worker);
    }
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    size_t count = 0;

    if (UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_STREAM) != UCS_OK) {
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_worker_lock(worker);
    for (; (count < max_eps) && !ucs_list_is_empty(&worker->stream.readable); count++) {
        ucp_ep_t *ep = ucs_list_head(&worker->stream.readable, ucp_ep_t, stream.link);

        ucs_list_del_init(&ep->stream.link);
        poll_eps[count] = (ucp_stream_poll_ep_t){.ep = ep, .user_data = ep->user.user_data};
    }
    ucp_worker_unlock(worker);
    return count;
}
