/*
 * compat.c - the older calls of ucp_compat.h, each in terms of its successor.
 */
#include <ucp/worker/worker.h>

/* The old callbacks lack only the last argument, which every supported ABI lets a callee ignore. */
#define UCP_COMPAT_CB(_type, _cb) ((_type)(void (*)(void))(_cb))

static UCS_F_ALWAYS_INLINE ucp_request_param_t ucp_compat_param(ucp_datatype_t datatype,
                                                                ucp_send_callback_t cb,
                                                                unsigned flags)
{
    ucp_request_param_t param;

    /* Only what the mask names is set: this is Open MPI's path for every non-blocking send. */
    param.op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS;
    param.datatype = datatype;
    param.cb.send  = UCP_COMPAT_CB(ucp_send_nbx_callback_t, cb);
    param.flags    = flags;
    return param;
}

static UCS_F_ALWAYS_INLINE ucp_request_param_t ucp_compat_recv_param(ucp_datatype_t datatype,
                                                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param;

    param.op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.datatype = datatype;
    param.cb.recv  = UCP_COMPAT_CB(ucp_tag_recv_nbx_callback_t, cb);
    return param;
}

static const ucp_request_param_t ucp_compat_none;

/* For operations that only a flush ends. */
static ucs_status_t ucp_compat_detach(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
    return UCS_PTR_STATUS(request);
}

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status    = ucp_worker_query(worker, &attr);

    *address_p        = attr.address;
    *address_length_p = attr.address_length;
    return status;
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param = ucp_compat_param(
        UCP_DT_BYTES, NULL, (mode == UCP_EP_CLOSE_MODE_FORCE) ? UCP_EP_CLOSE_FLAG_FORCE : 0);

    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, &ucp_compat_none);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);

    ucp_progress_await(worker, ucp_disconnect_nb(ep));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(UCP_DT_BYTES, cb, flags);

    return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return ucp_progress_await(ucp_ep_worker(ep), ucp_ep_flush_nbx(ep, &ucp_compat_none));
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(UCP_DT_BYTES, cb, flags);

    return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return ucp_progress_await(worker, ucp_worker_flush_nbx(worker, &ucp_compat_none));
}

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    static const ucp_memh_pack_params_t params;

    return ucp_memh_pack(memh, &params, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(datatype, cb, 0);

    return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(datatype, cb, 0);

    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param = ucp_compat_param(datatype, NULL, 0);

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_FAST_CMPL;
    param.request           = req;
    ucs_status_ptr_t result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_recv_param(datatype, cb);

    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param = ucp_compat_recv_param(datatype, NULL);

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
    param.request           = req;
    ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_recv_param(datatype, cb);

    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    /* The old handlers know no rendezvous. */
    ucp_request_param_t param = ucp_compat_param(datatype, cb, flags | UCP_AM_SEND_FLAG_EAGER);

    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_param(datatype, cb, flags);

    return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_param(datatype, NULL, flags);

    param.cb.recv_stream = UCP_COMPAT_CB(ucp_stream_recv_nbx_callback_t, cb);
    return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(UCP_DT_BYTES, cb, 0);

    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(UCP_DT_BYTES, cb, 0);

    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return ucp_compat_detach(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &ucp_compat_none));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return ucp_compat_detach(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &ucp_compat_none));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return ucp_progress_await(ucp_ep_worker(ep),
                              ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &ucp_compat_none));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return ucp_progress_await(ucp_ep_worker(ep),
                              ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &ucp_compat_none));
}

/* result is NULL to post the operation. */
static ucs_status_ptr_t ucp_compat_atomic(ucp_ep_h ep, ucp_atomic_op_t opcode, uint64_t value,
                                          void *result, size_t size, uint64_t remote_addr,
                                          ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(size), cb, 0);
    uint32_t narrow           = value;

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = result;
    return ucp_atomic_op_nbx(ep, opcode, (size == sizeof(narrow)) ? (void *)&narrow : &value, 1,
                             remote_addr, rkey, &param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t ops[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                          UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_LAST};
    ucp_atomic_op_t op = ops[ucs_min((unsigned)opcode, (unsigned)UCP_ATOMIC_POST_OP_LAST)];

    return ucp_compat_detach(
        ucp_compat_atomic(ep, op, value, NULL, op_size, remote_addr, rkey, NULL));
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    /* The two lists of operations are in the same order. */
    return ucp_compat_atomic(ep, (ucp_atomic_op_t)opcode, value, result, op_size, remote_addr, rkey,
                             cb);
}

#define UCP_COMPAT_DEFINE_ATOMICS(_bits)                                                         \
    static ucs_status_t ucp_compat_fetch##_bits(ucp_ep_h ep, ucp_atomic_op_t opcode,             \
                                                uint64_t value, uint64_t remote_addr,            \
                                                ucp_rkey_h rkey, uint##_bits##_t *result)        \
    {                                                                                            \
        return ucp_progress_await(ucp_ep_worker(ep),                                             \
                                  ucp_compat_atomic(ep, opcode, value, result, sizeof(*result),  \
                                                    remote_addr, rkey, NULL));                   \
    }                                                                                            \
                                                                                                 \
    ucs_status_t ucp_atomic_add##_bits(ucp_ep_h ep, uint##_bits##_t add, uint64_t remote_addr,   \
                                       ucp_rkey_h rkey)                                          \
    {                                                                                            \
        return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey); \
    }                                                                                            \
                                                                                                 \
    ucs_status_t ucp_atomic_fadd##_bits(ucp_ep_h ep, uint##_bits##_t add, uint64_t remote_addr,  \
                                        ucp_rkey_h rkey, uint##_bits##_t *result)                \
    {                                                                                            \
        return ucp_compat_fetch##_bits(ep, UCP_ATOMIC_OP_ADD, add, remote_addr, rkey, result);   \
    }                                                                                            \
                                                                                                 \
    ucs_status_t ucp_atomic_swap##_bits(ucp_ep_h ep, uint##_bits##_t swap, uint64_t remote_addr, \
                                        ucp_rkey_h rkey, uint##_bits##_t *result)                \
    {                                                                                            \
        return ucp_compat_fetch##_bits(ep, UCP_ATOMIC_OP_SWAP, swap, remote_addr, rkey, result); \
    }                                                                                            \
                                                                                                 \
    ucs_status_t ucp_atomic_cswap##_bits(ucp_ep_h ep, uint##_bits##_t compare,                   \
                                         uint##_bits##_t swap, uint64_t remote_addr,             \
                                         ucp_rkey_h rkey, uint##_bits##_t *result)               \
    {                                                                                            \
        *result = swap;                                                                          \
        return ucp_compat_fetch##_bits(ep, UCP_ATOMIC_OP_CSWAP, compare, remote_addr, rkey,      \
                                       result);                                                  \
    }

UCP_COMPAT_DEFINE_ATOMICS(32)
UCP_COMPAT_DEFINE_ATOMICS(64)
