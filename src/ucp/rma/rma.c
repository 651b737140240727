/*
 * rma.c - put and get, at their origin.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

ucs_status_t ucp_rma_check_range(const ucp_rkey_t *rkey, size_t allowed, uint64_t address,
                                 size_t length)
{
    size_t size = ucs_max(rkey->put_length, rkey->get_length);

    if (ucp_rkey_is_stale(rkey)) {
        ucs_error("the remote region at 0x%lx has been unmapped", rkey->address);
        return UCS_ERR_INVALID_ADDR;
    }
    if (ucp_range_contains(rkey->address, allowed, address, length)) {
        return UCS_OK;
    }
    if (ucp_range_contains(rkey->address, size, address, length)) {
        ucs_error("the remote region at 0x%lx was not mapped for this access", rkey->address);
    } else {
        ucs_error("%zu bytes at 0x%lx are outside the remote key's region, %zu bytes at 0x%lx",
                  length, address, size, rkey->address);
    }
    return UCS_ERR_INVALID_ADDR;
}

static ucs_status_t ucp_put_mapped_step(ucp_request_t *req)
{
    char *dest = ucp_rma_mapped(req->rma.mapped_key, req->rma.address);

    ucp_dt_pack(&req->cursor, dest, req->cursor.length);
    return (ucp_dt_remaining(&req->cursor) == 0) ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

static ucs_status_t ucp_get_mapped_step(ucp_request_t *req)
{
    return ucp_dt_unpack(&req->cursor, ucp_rma_mapped(req->rma.mapped_key, req->rma.address),
                         req->cursor.length);
}

/* One piece through the copy lane. UCS_ERR_UNSUPPORTED if it has to be sent after all. */
static ucs_status_t ucp_put_direct(ucp_request_t *req)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    ucp_ep_t *ep            = req->ep;
    size_t length           = ucs_min(ucp_dt_remaining(cursor), ucp_copy_lane_max(ep));

    if (!ucp_send_take_credit(req->worker, length)) {
        return UCS_ERR_NO_PROGRESS;
    }

    ucs_status_t status = ucp_copy_lane_check_region(ep, req->rma.region, req->rma.witness);
    if (status == UCS_ERR_INVALID_ADDR) {
        ucp_request_set_error(req, status);
        return UCS_OK;
    }
    if (status == UCS_OK) {
        status = ucp_copy_lane_copy(ep, ucp_dt_position(cursor), length,
                                    req->rma.address + cursor->offset, UCP_DT_SEND);
    }
    if (status != UCS_OK) {
        return status;
    }
    cursor->offset += length;
    ucp_silence_restart(ep); /* it has not been waiting for the peer */
    if (ucp_dt_remaining(cursor) > 0) {
        return UCS_INPROGRESS;
    }
    ucp_send_refill_credit(req->worker); /* these bytes fill no queue of the peer's */
    return UCS_OK;
}

static ucs_status_t ucp_put_piece_step(ucp_request_t *req)
{
    ucp_rma_hdr_t hdr = {req->rma.region, req->rma.address + req->cursor.offset, req->rma.witness};
    ucp_proto_t proto = UCP_PROTO_RMA_ZCOPY;
    ucs_status_t status = UCS_ERR_UNSUPPORTED;

    if ((req->cursor.kind == UCP_DT_CONTIG) &&
        ucp_takeover_goes_direct(req->ep, req->rma.wants_direct)) {
        status = ucp_put_direct(req);
        req->rma.wants_direct &= status != UCS_ERR_UNSUPPORTED;
    }
    if (status == UCS_ERR_UNSUPPORTED) {
        proto  = UCP_PROTO_RMA_EMULATED;
        status = ucp_send_piece(req, UCP_MSG_PUT, &hdr, sizeof(hdr));
        if (!UCS_STATUS_IS_ERR(status)) {
            ucp_rma_note_write(req->ep);
        }
    }
    if (status == UCS_OK) {
        req->worker->protocols[proto]++;
        if (req->rma.put_start != 0) {
            ucp_choice_end_rma(req, UCP_OP_PUT, req->rma.put_start, proto == UCP_PROTO_RMA_ZCOPY);
        }
    }
    return status;
}

ucs_status_t ucp_put_emulated_step(ucp_request_t *req)
{
    req->rma.wants_direct = ucp_choice_begin_rma(req, UCP_OP_PUT, &req->rma.put_start);
    req->step             = ucp_put_piece_step;
    return ucp_put_piece_step(req);
}

static UCS_F_ALWAYS_INLINE ucs_status_t ucp_get_ask(ucp_request_t *req)
{
    ucp_get_hdr_t hdr   = {req->rma.region, req->rma.address, req->id, 0, req->cursor.length};
    ucs_status_t status = ucp_send_message(req->ep, UCP_MSG_GET, &hdr, sizeof(hdr), NULL, 0);

    if (status == UCS_OK) {
        ucp_transfer_expect_push(req);
        req->worker->protocols[UCP_PROTO_RMA_EMULATED]++;
    }
    return status;
}

static ucs_status_t ucp_get_ask_step(ucp_request_t *req)
{
    ucp_ep_t *ep = req->ep;

    if (ucp_takeover_goes_direct(ep, req->rma.wants_direct)) {
        bool is_shared = !ep->rma.goes_direct && (req->cursor.kind == UCP_DT_CONTIG) &&
                         (req->cursor.length >= UCP_TIMED_MIN_LENGTH);

        req->worker->protocols[UCP_PROTO_RMA_ZCOPY]++;
        ucp_transfer_run(req, is_shared ? UCP_WAY_SPLIT : UCP_WAY_PULL);
        return UCS_OK;
    }
    return ucp_get_ask(req);
}

ucs_status_t ucp_get_emulated_step(ucp_request_t *req)
{
    ucs_status_t status = ucp_transfer_open(req, UCP_ORIGIN_REGION, req->rma.region,
                                            req->rma.address, req->rma.witness);

    if (status != UCS_OK) {
        return status;
    }
    req->rma.wants_direct = ucp_choice_begin_rma(req, UCP_OP_GET, &req->transfer.timing.start);
    req->step             = ucp_get_ask_step;
    return ucp_get_ask_step(req);
}

/* A put that needs no request: false if it does. The range has been checked. */
static UCS_F_ALWAYS_INLINE bool ucp_put_short(ucp_ep_t *ep, const void *buffer, size_t length,
                                              uint64_t address, const ucp_rkey_t *rkey)
{
    const ucp_card_key_t *key;

    if ((rkey->cards != NULL) && ((key = ucp_native_key(ep, rkey)) != NULL)) {
        if (ucp_rma_must_wait(ep, UCP_RMA_NATIVE) || (ep->link.fast_limit == 0) ||
            (length >= ep->link.iface->put_limit) ||
            (uct_ep_put_short(ep->link.lane, buffer, length, address, key->bundle.rkey) !=
             UCS_OK)) {
            return false;
        }
        ucp_rma_note_native(ep);
        ep->worker->protocols[UCP_PROTO_RMA_SHORT]++;
        return true;
    }

    ucp_rma_hdr_t hdr = {rkey->region, address, rkey->witness};
    if (ucp_rma_must_wait(ep, UCP_RMA_WRITES) || ep->rma.goes_direct ||
        (sizeof(hdr) + length >= ep->link.fast_limit) || (length >= ep->link.iface->put_limit) ||
        (ucp_send_short(ep, UCP_MSG_PUT, &hdr, sizeof(hdr), buffer, length) != UCS_OK)) {
        return false;
    }
    ucp_rma_note_write(ep);
    ep->worker->protocols[UCP_PROTO_RMA_EMULATED]++;
    return true;
}

/* Whether a get can only go by messages, and has nothing to wait for. */
static UCS_F_ALWAYS_INLINE bool ucp_get_is_simple(const ucp_ep_t *ep, size_t length,
                                                  const ucp_rkey_t *rkey)
{
    if ((rkey->mapped != NULL) || (rkey->cards != NULL) || (ep->rma.fenced != 0) ||
        ep->rma.goes_direct || ep->rma.defers_gets ||
        (sizeof(ucp_get_hdr_t) >= ep->link.fast_limit)) {
        return false;
    }

    const ucp_proto_row_t *row = ucp_protocol_for(ep->link.iface, UCP_OP_GET, length);
    return (row->proto == UCP_PROTO_RMA_EMULATED) && !row->is_timed;
}

/* Such a get skips the queue and the choice of a way, which are much of its cost. */
static UCS_F_FLATTEN ucs_status_ptr_t ucp_get_simply(ucp_ep_t *ep, void *buffer, size_t count,
                                                     uint64_t address, const ucp_rkey_t *rkey,
                                                     const ucp_request_param_t *param)
{
    ucp_request_t *req = ucp_send_prepare(ep, buffer, count, param, UCP_REQUEST_OTHER, UCP_DT_RECV);

    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    req->rma.address      = address;
    req->rma.region       = rkey->region;
    req->rma.witness      = rkey->witness;
    req->rma.wants_direct = false;

    ucs_status_t status =
        ucp_transfer_open(req, UCP_ORIGIN_REGION, rkey->region, address, rkey->witness);
    if (ucs_unlikely(status != UCS_OK)) {
        ucp_request_unref(req, status);
    } else if (ucs_likely(ucp_get_ask(req) == UCS_OK)) {
        ucp_rma_note_asked(ep, req, ucp_get_ask_step);
    } else {
        ucp_rma_start_get(ep, req, ucp_get_ask_step, UCP_RMA_READS);
    }
    return ucp_request_return(req, param);
}

static UCS_F_ALWAYS_INLINE bool ucp_get_is_timed(const ucp_rkey_t *rkey, size_t length)
{
    return (length >= UCP_TIMED_MIN_LENGTH) && (rkey->mapped_witness != NULL);
}

static UCS_F_ALWAYS_INLINE void ucp_rma_copy_mapped(ucp_ep_t *ep, void *buffer, size_t length,
                                                    uint64_t address, const ucp_rkey_t *rkey,
                                                    ucp_dt_direction_t direction)
{
    ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
    if (direction == UCP_DT_SEND) {
        ucp_copy(ucp_rma_mapped(rkey, address), buffer, length);
    } else if (ucp_get_is_timed(rkey, length)) {
        ucp_choice_get_from_heap(ep, buffer, ucp_rma_mapped(rkey, address), length);
    } else {
        ucp_copy(buffer, ucp_rma_mapped(rkey, address), length);
    }
}

static ucs_status_ptr_t ucp_rma_request(ucp_ep_t *ep, void *buffer, size_t count, uint64_t address,
                                        ucp_rkey_t *rkey, const ucp_request_param_t *param,
                                        ucp_dt_direction_t direction)
{
    if (ucs_unlikely(ucp_param_datatype(param) == ucp_dt_make_sgl())) {
        return ucp_sgl_request(ep, buffer, count, param, direction);
    }

    bool is_put        = direction == UCP_DT_SEND;
    ucp_request_t *req = ucp_send_prepare(ep, buffer, count, param, UCP_REQUEST_OTHER, direction);

    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }

    size_t length       = req->cursor.length;
    ucs_status_t status = UCS_OK;
    if (length > 0) {
        status = ucp_rma_check_range(rkey, is_put ? rkey->put_length : rkey->get_length, address,
                                     length);
    }

    const ucp_card_key_t *key;

    req->rma.address = address;
    if ((length == 0) || (status != UCS_OK)) {
        ucp_request_unref(req, status);
    } else if (rkey->mapped != NULL) {
        ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
        is_put ? ucp_rma_start_mapped(ep, req, ucp_put_mapped_step, rkey)
               : ucp_rma_start_mapped_get(ep, req, ucp_get_mapped_step, rkey);
    } else if ((rkey->cards != NULL) && ((key = ucp_native_key(ep, rkey)) != NULL) &&
               (req->cursor.kind == UCP_DT_CONTIG)) {
        req->rma.region  = rkey->region;
        req->rma.witness = rkey->witness;
        ucp_native_use(req, ep, key);
        is_put ? ucp_rma_start(ep, req, ucp_native_put_step, UCP_RMA_NATIVE)
               : ucp_rma_start_get(ep, req, ucp_native_get_step, UCP_RMA_NATIVE);
    } else {
        req->rma.region  = rkey->region;
        req->rma.witness = rkey->witness;
        is_put ? ucp_rma_start(ep, req, ucp_put_emulated_step, UCP_RMA_WRITES)
               : ucp_rma_start_get(ep, req, ucp_get_emulated_step, UCP_RMA_READS);
    }
    return ucp_request_return(req, param);
}

static UCS_F_ALWAYS_INLINE bool ucp_rma_is_plain(const void *buffer, size_t count, uint64_t address,
                                                 const ucp_rkey_t *rkey,
                                                 const ucp_request_param_t *param,
                                                 ucp_dt_direction_t direction, size_t *length_p)
{
    return ucp_param_is_plain(param, count, length_p) && (buffer != NULL) &&
           ucp_range_contains(rkey->address,
                              (direction == UCP_DT_SEND) ? rkey->put_length : rkey->get_length,
                              address, *length_p);
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t ucp_rma_held(ucp_ep_t *ep, void *buffer, size_t count,
                                                         uint64_t address, ucp_rkey_t *rkey,
                                                         const ucp_request_param_t *param,
                                                         ucp_dt_direction_t direction)
{
    size_t length;

    if (UCP_CHECK_FEATURE(ep->worker->features, UCP_FEATURE_RMA) != UCS_OK) {
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    if ((count == 0) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) {
        return NULL;
    }
    if ((count > 0) &&
        ((rkey == NULL) || ((buffer == NULL) && ucp_dt_is_contig(ucp_param_datatype(param))))) {
        if (ucp_param_datatype(param) == ucp_dt_make_sgl()) {
            return ucp_sgl_request(ep, buffer, count, param,
                                   direction); /* its keys are in a list */
        }
        ucs_error("a put or get needs a buffer and a remote key");
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }

    bool is_plain = (count > 0) && !ucp_rkey_is_stale(rkey) &&
                    ucp_rma_is_plain(buffer, count, address, rkey, param, direction, &length);
    if (direction == UCP_DT_SEND) {
        ucp_rma_order_write(ep, address, is_plain ? address + length : UINT64_MAX);
    }
    if (is_plain && (rkey->mapped != NULL) && !ucp_rma_must_wait(ep, 0) &&
        (ucp_ep_status(ep) == UCS_OK) && ((direction == UCP_DT_SEND) || !ep->rma.defers_gets)) {
        ucp_rma_copy_mapped(ep, buffer, length, address, rkey, direction);
    } else if (is_plain && (direction == UCP_DT_RECV) && ucp_get_is_simple(ep, length, rkey)) {
        return ucp_get_simply(ep, buffer, count, address, rkey, param);
    } else if (!is_plain || (rkey->mapped != NULL) || (direction != UCP_DT_SEND) ||
               !ucp_put_short(ep, buffer, length, address, rkey)) {
        return ucp_rma_request(ep, buffer, count, address, rkey, param, direction);
    }
    return NULL;
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t ucp_rma_locked(ucp_ep_t *ep, void *buffer, size_t count,
                                                           uint64_t address, ucp_rkey_t *rkey,
                                                           const ucp_request_param_t *param,
                                                           ucp_dt_direction_t direction)
{
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (ucs_unlikely(worker == NULL)) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_ptr_t result = ucp_rma_held(ep, buffer, count, address, rkey, param, direction);
    ucp_worker_unlock(worker);
    return result;
}

/* These three are reached by a jump, so that the way past them needs no stack frame. */
static UCS_F_NOINLINE ucs_status_ptr_t ucp_put_locked(ucp_ep_t *ep, const void *buffer,
                                                      size_t count, uint64_t address,
                                                      ucp_rkey_t *rkey,
                                                      const ucp_request_param_t *param)
{
    return ucp_rma_locked(ep, (void *)buffer, count, address, rkey, param, UCP_DT_SEND);
}

static UCS_F_NOINLINE ucs_status_ptr_t ucp_get_locked(ucp_ep_t *ep, void *buffer, size_t count,
                                                      uint64_t address, ucp_rkey_t *rkey,
                                                      const ucp_request_param_t *param)
{
    return ucp_rma_locked(ep, buffer, count, address, rkey, param, UCP_DT_RECV);
}

static UCS_F_NOINLINE ucs_status_ptr_t ucp_rma_copy_bytes(void *to, const void *from, size_t length)
{
    ucp_copy(to, from, length);
    return NULL;
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t ucp_rma(ucp_ep_t *ep, void *buffer, size_t count,
                                                    uint64_t address, ucp_rkey_t *rkey,
                                                    const ucp_request_param_t *param,
                                                    ucp_dt_direction_t direction)
{
    bool is_put = direction == UCP_DT_SEND;
    size_t length;

    if (ucs_unlikely(!ucp_rma_has_shortcut(ep, UCP_FEATURE_RMA) || (rkey == NULL) ||
                     !ucp_rma_is_plain(buffer, count, address, rkey, param, direction, &length)) ||
        (ucs_unlikely(!rkey->is_plain) && ((rkey->mapped == NULL) || ucp_rkey_is_stale(rkey) ||
                                           (!is_put && ucp_get_is_timed(rkey, length))))) {
        return is_put ? ucp_put_locked(ep, buffer, count, address, rkey, param)
                      : ucp_get_locked(ep, buffer, count, address, rkey, param);
    }

    void *to         = is_put ? ucp_rma_mapped(rkey, address) : buffer;
    const void *from = is_put ? buffer : ucp_rma_mapped(rkey, address);

    ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
    if (ucs_unlikely((length != sizeof(uint64_t)) && (length != sizeof(uint32_t)))) {
        return ucp_rma_copy_bytes(to, from, length);
    }
    ucp_copy(to, from, length);
    return NULL;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_put_nbx");
    return ucp_rma(ep, (void *)buffer, count, remote_addr, rkey, param, UCP_DT_SEND);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_get_nbx");
    return ucp_rma(ep, buffer, count, remote_addr, rkey, param, UCP_DT_RECV);
}
