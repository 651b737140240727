/*
 * native.c - put and get as RDMA on the lane: through its bounce buffers, or with no copy.
 */
#include <ucp/rma/rma.h>

#include <ucp/xfer/xfer.h>

static size_t ucp_native_pack(void *dest, void *arg)
{
    ucp_request_t *req = arg;

    return ucp_dt_pack(&req->cursor, dest, req->ep->link.iface->attr.cap.put.max_bcopy);
}

static ucs_status_t ucp_native_put_bcopy(ucp_request_t *req)
{
    ssize_t length = uct_ep_put_bcopy(req->ep->link.lane, ucp_native_pack, req,
                                      req->rma.address + req->cursor.offset, req->rma.native_key);

    if (length < 0) {
        return (ucs_status_t)length;
    }
    ucp_rma_note_native(req->ep);
    return (ucp_dt_remaining(&req->cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static void ucp_native_unpack(void *dest, const void *data, size_t length)
{
    memcpy(dest, data, length);
}

static ucs_status_t ucp_native_get_bcopy(ucp_request_t *req)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    size_t length = ucs_min(ucp_dt_remaining(cursor), req->ep->link.iface->attr.cap.get.max_bcopy);

    ucs_status_t status =
        uct_ep_get_bcopy(req->ep->link.lane, ucp_native_unpack, ucp_dt_position(cursor), length,
                         req->rma.address + cursor->offset, req->rma.native_key, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    cursor->offset += length;
    return (ucp_dt_remaining(cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t ucp_native_put_zcopy(ucp_request_t *req)
{
    ucp_rma_note_native(req->ep);
    return ucp_rdma_step(req, req->rma.address, req->rma.native_key, UCP_DT_SEND);
}

static ucs_status_t ucp_native_get_zcopy(ucp_request_t *req)
{
    return ucp_rdma_step(req, req->rma.address, req->rma.native_key, UCP_DT_RECV);
}

/* A buffer that cannot be registered is copied. */
static ucs_status_t ucp_native_choose(ucp_request_t *req, ucp_op_t op, ucp_step_t bcopy,
                                      ucp_step_t zcopy)
{
    bool is_zcopy = (ucp_protocol_for(req->ep->link.iface, op, req->cursor.length)->proto ==
                     UCP_PROTO_RMA_ZCOPY) &&
                    ucp_rdma_register(req, (op == UCP_OP_PUT) ? UCT_MD_MEM_ACCESS_LOCAL_READ
                                                              : UCT_MD_MEM_ACCESS_LOCAL_WRITE);

    req->worker->protocols[is_zcopy ? UCP_PROTO_RMA_ZCOPY : UCP_PROTO_RMA_BCOPY]++;
    req->step = is_zcopy ? zcopy : bcopy;
    return req->step(req);
}

ucs_status_t ucp_native_put_step(ucp_request_t *req)
{
    return ucp_native_choose(req, UCP_OP_PUT, ucp_native_put_bcopy, ucp_native_put_zcopy);
}

ucs_status_t ucp_native_get_step(ucp_request_t *req)
{
    return ucp_native_choose(req, UCP_OP_GET, ucp_native_get_bcopy, ucp_native_get_zcopy);
}
