/*
 * sgl.c - a put or a get of a scatter-gather list: an ordinary one for each block, under one
 * request. The whole list is checked first, so a wrong element leaves every other untouched.
 */
#include <ucp/rma/rma.h>

#include <ucs/debug/log.h>

static size_t ucp_sgl_blocks(const ucp_dt_local_sgl_t *local, size_t i)
{
    return (local->field_mask & UCP_DT_LOCAL_SGL_FIELD_COUNTS) ? local->counts[i] : 1;
}

static size_t ucp_sgl_stride(const ucp_dt_local_sgl_t *local, size_t i)
{
    return (local->field_mask & UCP_DT_LOCAL_SGL_FIELD_STRIDES) ? local->strides[i] : 0;
}

static ucs_status_t ucp_sgl_check_form(const ucp_dt_local_sgl_t *local, size_t count,
                                       const ucp_request_param_t *param)
{
    const uint64_t local_needs = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
    const uint64_t remote_needs =
        UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_RKEYS;
    const ucp_dt_remote_sgl_t *remote = UCP_OP_PARAM(param, REMOTE, remote, NULL);

    if ((local == NULL) || (remote == NULL) ||
        (UCP_OP_PARAM(param, REMOTE_DATATYPE, remote_datatype, 0) != ucp_dt_make_sgl()) ||
        (UCP_OP_PARAM(param, REMOTE_COUNT, remote_count, count) != count) ||
        ((local->field_mask & local_needs) != local_needs) ||
        ((remote->field_mask & remote_needs) != remote_needs)) {
        ucs_error("a scatter-gather list needs buffers and lengths, and a remote list of as many "
                  "addresses and keys");
        return UCS_ERR_INVALID_PARAM;
    }
    return ucp_request_check_memory_type(
        UCP_OP_PARAM(param, MEMORY_TYPE, memory_type, UCS_MEMORY_TYPE_HOST));
}

static ucs_status_t ucp_sgl_check_element(const ucp_dt_local_sgl_t *local,
                                          const ucp_dt_remote_sgl_t *remote, size_t i,
                                          ucp_dt_direction_t direction)
{
    const ucp_rkey_t *rkey = remote->rkeys[i];
    size_t length;

    if (__builtin_mul_overflow(local->lengths[i], ucp_sgl_blocks(local, i), &length)) {
        ucs_error("element %zu of a scatter-gather list is too long: %zu blocks of %zu bytes", i,
                  ucp_sgl_blocks(local, i), local->lengths[i]);
        return UCS_ERR_INVALID_PARAM;
    }
    if (((remote->field_mask & UCP_DT_REMOTE_SGL_FIELD_LENGTHS) &&
         (remote->lengths[i] != length)) ||
        ((length > 0) && ((rkey == NULL) || (local->buffers[i] == NULL)))) {
        ucs_error("element %zu of a scatter-gather list needs a buffer, a remote key, and the same "
                  "%zu bytes on both sides",
                  i, length);
        return UCS_ERR_INVALID_PARAM;
    }
    return (length == 0)
               ? UCS_OK
               : ucp_rma_check_range(
                     rkey, (direction == UCP_DT_SEND) ? rkey->put_length : rkey->get_length,
                     remote->remote_addrs[i], length);
}

static void ucp_sgl_on_block(void *block, ucs_status_t status, void *req)
{
    ucp_request_free(block);
    ucp_request_unref(req, status);
}

static void ucp_sgl_start_element(ucp_ep_t *ep, ucp_request_t *req, const ucp_dt_local_sgl_t *local,
                                  const ucp_dt_remote_sgl_t *remote, size_t i,
                                  ucp_dt_direction_t direction)
{
    const ucp_request_param_t each = {.op_attr_mask =
                                          UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                      .cb.send   = ucp_sgl_on_block,
                                      .user_data = req};
    size_t length                  = local->lengths[i];
    size_t stride                  = ucp_sgl_stride(local, i);
    size_t blocks                  = (length > 0) ? ucp_sgl_blocks(local, i) : 0;

    if ((stride == length) && (blocks > 1)) {
        length *= blocks;
        blocks = 1;
    }
    for (size_t b = 0; (b < blocks) && (req->comp.status == UCS_OK); b++) {
        void *buffer     = UCS_PTR_BYTE_OFFSET(local->buffers[i], b * stride);
        uint64_t address = remote->remote_addrs[i] + b * length;
        ucs_status_ptr_t block =
            (direction == UCP_DT_SEND)
                ? ucp_put_nbx(ep, buffer, length, address, remote->rkeys[i], &each)
                : ucp_get_nbx(ep, buffer, length, address, remote->rkeys[i], &each);

        if (UCS_PTR_IS_PTR(block)) {
            ucp_request_ref(req);
        } else {
            ucp_request_set_error(req, UCS_PTR_STATUS(block));
        }
    }
}

ucs_status_ptr_t ucp_sgl_request(ucp_ep_t *ep, const ucp_dt_local_sgl_t *local, size_t count,
                                 const ucp_request_param_t *param, ucp_dt_direction_t direction)
{
    ucs_status_t status = ucp_ep_status(ep) ?: ucp_sgl_check_form(local, count, param);

    for (size_t i = 0; (status == UCS_OK) && (i < count); i++) {
        status = ucp_sgl_check_element(local, param->remote, i, direction);
    }
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    }

    ucp_request_t *req = ucp_request_get(ep->worker, param, UCP_REQUEST_OTHER);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    ucp_dt_open_contig(&req->cursor, NULL, 0);
    for (size_t i = 0; i < count; i++) {
        ucp_sgl_start_element(ep, req, local, param->remote, i, direction);
    }
    ucp_request_unref(req, UCS_OK);
    return ucp_request_return(req, param);
}
