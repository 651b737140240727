/*
 * atomic.c - atomics, at their origin.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

/* Sequentially consistent, since users build locks from these and give no order of their own. */
#define UCP_ATOMIC_DEFINE(_bits)                                                      \
    static UCS_F_ALWAYS_INLINE uint##_bits##_t ucp_atomic_##_bits(                    \
        _Atomic uint##_bits##_t *word, ucp_atomic_op_t opcode, uint##_bits##_t value, \
        uint##_bits##_t compare)                                                      \
    {                                                                                 \
        if (ucs_likely(opcode == UCP_ATOMIC_OP_ADD)) {                                \
            return atomic_fetch_add(word, value);                                     \
        }                                                                             \
        switch (opcode) {                                                             \
        case UCP_ATOMIC_OP_SWAP:                                                      \
            return atomic_exchange(word, value);                                      \
        case UCP_ATOMIC_OP_AND:                                                       \
            return atomic_fetch_and(word, value);                                     \
        case UCP_ATOMIC_OP_OR:                                                        \
            return atomic_fetch_or(word, value);                                      \
        case UCP_ATOMIC_OP_XOR:                                                       \
            return atomic_fetch_xor(word, value);                                     \
        default:                                                                      \
            atomic_compare_exchange_strong(word, &compare, value);                    \
            return compare;                                                           \
        }                                                                             \
    }

UCP_ATOMIC_DEFINE(32)
UCP_ATOMIC_DEFINE(64)

static UCS_F_ALWAYS_INLINE void ucp_atomic_run(void *word, ucp_atomic_op_t opcode, size_t size,
                                               uint64_t value, uint64_t compare, void *result)
{
    if (size == sizeof(uint64_t)) {
        uint64_t old = ucp_atomic_64(word, opcode, value, compare);

        if (result != NULL) {
            memcpy(result, &old, sizeof(old));
        }
    } else {
        uint32_t old = ucp_atomic_32(word, opcode, value, compare);

        if (result != NULL) {
            memcpy(result, &old, sizeof(old));
        }
    }
}

void ucp_atomic_apply(void *word, ucp_atomic_op_t opcode, size_t size, uint64_t value,
                      uint64_t compare, void *result)
{
    ucp_atomic_run(word, opcode, size, value, compare, result);
}

static UCS_F_ALWAYS_INLINE uint64_t ucp_atomic_load(const void *operand, size_t size)
{
    uint64_t wide;
    uint32_t narrow;

    if (size == sizeof(wide)) {
        memcpy(&wide, operand, sizeof(wide));
        return wide;
    }
    memcpy(&narrow, operand, sizeof(narrow));
    return narrow;
}

/* For compare-and-swap the operand is what to compare with, and the reply buffer the new value. */
static UCS_F_ALWAYS_INLINE uint64_t ucp_atomic_value(ucp_atomic_op_t opcode, const void *operand,
                                                     const void *result, size_t size)
{
    return ucp_atomic_load((opcode == UCP_ATOMIC_OP_CSWAP) ? result : operand, size);
}

static ucs_status_t ucp_atomic_mapped_step(ucp_request_t *req)
{
    ucp_atomic_apply(ucp_rma_mapped(req->rma.mapped_key, req->rma.address), req->rma.atomic.opcode,
                     req->rma.atomic.size, req->rma.atomic.value, req->rma.atomic.compare,
                     req->cursor.buffer);
    return UCS_OK;
}

static ucs_status_t ucp_atomic_send(ucp_ep_t *ep, const ucp_atomic_hdr_t *hdr)
{
    ucs_status_t status = ucp_send_message(ep, UCP_MSG_ATOMIC, hdr, sizeof(*hdr), NULL, 0);

    if (status == UCS_OK) {
        ucp_rma_note_write(ep);
        ep->worker->protocols[UCP_PROTO_RMA_EMULATED]++;
    }
    return status;
}

ucs_status_t ucp_atomic_emulated_step(ucp_request_t *req)
{
    bool had_writes = req->ep->rma.needs_ping;
    ucs_status_t status;

    if ((req->cursor.buffer != NULL) && (req->id == 0) &&
        ((status = ucp_transfer_open(req, UCP_ORIGIN_ATOMIC, 0, 0, 0)) != UCS_OK)) {
        return status;
    }

    ucp_atomic_hdr_t hdr = {req->rma.region,       req->rma.address,        req->id,
                            req->rma.atomic.value, req->rma.atomic.compare, req->rma.atomic.opcode,
                            req->rma.atomic.size};
    status               = ucp_atomic_send(req->ep, &hdr);
    if ((status == UCS_OK) && (req->id != 0)) {
        ucp_transfer_expect_push(req);
        req->ep->rma.needs_ping = had_writes; /* its reply does the ping's job */
    }
    return status;
}

static ucs_status_t ucp_atomic_check(const ucp_ep_t *ep, ucp_atomic_op_t opcode, const void *buffer,
                                     size_t count, uint64_t address, const ucp_rkey_t *rkey,
                                     size_t size, const void *result)
{
    if ((count != 1) || ((size != 4) && (size != 8)) || (address & (size - 1))) {
        ucs_error("an atomic needs one contiguous element of 4 or 8 bytes, at an aligned address");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((buffer == NULL) || (rkey == NULL) || ((unsigned)opcode >= UCP_ATOMIC_OP_LAST) ||
        ((result == NULL) && ((opcode == UCP_ATOMIC_OP_SWAP) || (opcode == UCP_ATOMIC_OP_CSWAP)))) {
        ucs_error(
            "an atomic needs an operand, a key, a valid operation, and a reply buffer to swap");
        return UCS_ERR_INVALID_PARAM;
    }

    uint64_t features   = ep->worker->features;
    ucs_status_t status = (size == 4) ? UCP_CHECK_FEATURE(features, UCP_FEATURE_AMO32)
                                      : UCP_CHECK_FEATURE(features, UCP_FEATURE_AMO64);
    if (status != UCS_OK) {
        return status;
    }
    return ucp_rma_check_range(
        rkey, (result != NULL) ? ucs_min(rkey->put_length, rkey->get_length) : rkey->put_length,
        address, size);
}

/* Programs that post atomics often ignore the result, so they get a request only by asking. */
static bool ucp_atomic_has_request(const void *result, const ucp_request_param_t *param)
{
    return (result != NULL) || (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
}

static ucp_request_t *ucp_atomic_prepare(ucp_ep_t *ep, void *result,
                                         const ucp_request_param_t *param)
{
    if (ucp_atomic_has_request(result, param)) {
        return ucp_send_prepare(ep, result, result != NULL, param, UCP_REQUEST_OTHER, UCP_DT_RECV);
    }
    if (ucp_ep_status(ep) != UCS_OK) {
        return UCS_STATUS_PTR(ucp_ep_status(ep));
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    ucp_link_note_send(ep);
    return (req != NULL) ? req : UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
}

static ucs_status_ptr_t ucp_atomic_start(ucp_ep_t *ep, const ucp_atomic_hdr_t *hdr,
                                         ucp_rkey_t *rkey, void *result,
                                         const ucp_request_param_t *param)
{
    bool is_mapped            = rkey->mapped != NULL;
    const ucp_card_key_t *key = NULL;

    if (ucs_unlikely(rkey->card_atomics != UCP_CARD_ATOMICS_NONE) &&
        (hdr->size == sizeof(uint64_t)) &&
        (ucp_card_atomic_choose(ep, rkey, hdr->opcode, &key) != UCS_OK)) {
        return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
    }

    /* OSHMEM signals a finished put with an atomic and no fence, so an atomic implies one. */
    if (is_mapped && (ep->rma.in_flight & UCP_RMA_WRITES) && !ucp_rma_is_quiet(ep)) {
        if (result != NULL) {
            ucp_rma_fence(ep);
        } else {
            /* No progress call may follow, so finish the put now or follow it in the lane. */
            is_mapped = ucs_list_is_empty(&ep->rma.issued) && ucp_takeover_goes_direct(ep, true);
        }
    }
    if (!ucp_atomic_has_request(result, param) && !is_mapped && (key == NULL) &&
        (ep->link.fast_limit > 0) && !ucp_rma_must_wait(ep, UCP_RMA_WRITES) &&
        (ucp_atomic_send(ep, hdr) == UCS_OK)) {
        return NULL;
    }

    ucp_request_t *req = ucp_atomic_prepare(ep, result, param);
    if (UCS_PTR_IS_ERR(req)) {
        return req;
    }
    req->rma.region         = hdr->region;
    req->rma.address        = hdr->address;
    req->rma.atomic.value   = hdr->value;
    req->rma.atomic.compare = hdr->compare;
    req->rma.atomic.opcode  = hdr->opcode;
    req->rma.atomic.size    = hdr->size;
    if (is_mapped) {
        ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
        ucp_rma_start_mapped(ep, req, ucp_atomic_mapped_step, rkey);
    } else if (key != NULL) {
        ucp_native_use(req, ep, key);
        ucp_rma_start(ep, req, ucp_card_atomic_step, UCP_RMA_NATIVE);
    } else {
        ucp_rma_start(ep, req, ucp_atomic_emulated_step, UCP_RMA_WRITES);
    }
    return ucp_atomic_has_request(result, param) ? ucp_request_return(req, param) : NULL;
}

static UCS_F_ALWAYS_INLINE bool ucp_atomic_is_plain(const ucp_rkey_t *rkey,
                                                    const ucp_request_param_t *param)
{
    return (rkey->mapped != NULL) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
}

static ucs_status_ptr_t ucp_atomic_held(ucp_ep_t *ep, ucp_atomic_op_t opcode, const void *buffer,
                                        size_t count, uint64_t address, ucp_rkey_t *rkey,
                                        const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);
    size_t size             = ucp_dt_is_contig(datatype) ? ucp_dt_contig_length(datatype, 1) : 0;
    void *result            = UCP_OP_PARAM(param, REPLY_BUFFER, reply_buffer, NULL);

    ucs_status_t status = ucp_atomic_check(ep, opcode, buffer, count, address, rkey, size, result);
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }

    ucp_atomic_hdr_t hdr = {.region  = rkey->region,
                            .address = address,
                            .value   = ucp_atomic_value(opcode, buffer, result, size),
                            .compare = ucp_atomic_load(buffer, size),
                            .opcode  = opcode,
                            .size    = size};
    ucp_rma_order_write(ep, 0, UINT64_MAX); /* it may release a lock on what is being read */
    if (rkey->mapped != NULL) {
        ucp_rma_forget_fences(ep);
    }
    if (!ucp_atomic_is_plain(rkey, param) || ((ep->rma.fenced | ep->rma.in_flight) != 0) ||
        (ucp_ep_status(ep) != UCS_OK)) {
        return ucp_atomic_start(ep, &hdr, rkey, result, param);
    }
    ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
    ucp_atomic_apply(ucp_rma_mapped(rkey, address), opcode, size, hdr.value, hdr.compare, result);
    return NULL;
}

static UCS_F_NOINLINE ucs_status_ptr_t ucp_atomic_locked(ucp_ep_t *ep, ucp_atomic_op_t opcode,
                                                         const void *buffer, size_t count,
                                                         uint64_t address, ucp_rkey_t *rkey,
                                                         const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (worker == NULL) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_ptr_t request = ucp_atomic_held(ep, opcode, buffer, count, address, rkey, param);
    ucp_worker_unlock(worker);
    return request;
}

/* The common case, on a word of a constant size: false if anything is out of the ordinary. */
static UCS_F_ALWAYS_INLINE bool ucp_atomic_try(ucp_ep_t *ep, ucp_atomic_op_t opcode,
                                               const void *buffer, uint64_t address,
                                               const ucp_rkey_t *rkey,
                                               const ucp_request_param_t *param, size_t size)
{
    void *result = UCP_OP_PARAM(param, REPLY_BUFFER, reply_buffer, NULL);

    if (!ucp_rma_has_shortcut(ep, (size == 4) ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64) ||
        !ucp_atomic_is_plain(rkey, param) || (address & (size - 1)) ||
        ((opcode != UCP_ATOMIC_OP_ADD) &&
         ((result == NULL) || ((unsigned)opcode >= UCP_ATOMIC_OP_LAST))) ||
        !ucp_range_contains(rkey->address, rkey->put_length & rkey->get_length, address, size) ||
        ucp_rkey_is_stale(rkey)) {
        return false;
    }
    ep->worker->protocols[UCP_PROTO_RMA_MAPPED]++;
    ucp_atomic_run(ucp_rma_mapped(rkey, address), opcode, size,
                   ucp_atomic_value(opcode, buffer, result, size), ucp_atomic_load(buffer, size),
                   result);
    return true;
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_atomic_op_nbx");
    ucp_datatype_t datatype = ucp_param_datatype(param);

    if (ucs_likely((count == 1) && (buffer != NULL) && (rkey != NULL)) &&
        (((datatype == ucp_dt_make_contig(8)) &&
          ucp_atomic_try(ep, opcode, buffer, remote_addr, rkey, param, 8)) ||
         ((datatype == ucp_dt_make_contig(4)) &&
          ucp_atomic_try(ep, opcode, buffer, remote_addr, rkey, param, 4)))) {
        return NULL;
    }
    return ucp_atomic_locked(ep, opcode, buffer, count, remote_addr, rkey, param);
}
