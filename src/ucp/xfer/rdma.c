/*
 * rdma.c - zero-copy transfers on a lane that reaches registered memory, and the mover that reads
 * an offer so.
 */
#include <ucp/xfer/xfer.h>

#include <ucs/debug/valgrind.h>

bool ucp_rdma_register(ucp_request_t *req, unsigned access)
{
    if (uct_md_mem_reg(req->ep->link.iface->md->md, req->cursor.buffer, req->cursor.length,
                       access | UCT_MD_MEM_FLAG_HIDE_ERRORS, &req->memh) != UCS_OK) {
        req->memh = UCT_MEM_HANDLE_NULL;
    }
    return req->memh != UCT_MEM_HANDLE_NULL;
}

void ucp_rdma_deregister(ucp_request_t *req)
{
    uct_md_mem_dereg(req->ep->link.iface->md->md, req->memh);
    req->memh = UCT_MEM_HANDLE_NULL;
}

ucs_status_t ucp_rdma_step(ucp_request_t *req, uint64_t address, uct_rkey_t rkey,
                           ucp_dt_direction_t direction)
{
    const uct_iface_attr_t *attr = &req->ep->link.iface->attr;
    ucp_dt_cursor_t *cursor      = &req->cursor;
    bool is_put                  = direction == UCP_DT_SEND;
    size_t max                   = is_put ? attr->cap.put.max_zcopy : attr->cap.get.max_zcopy;
    uct_iov_t iov = ucp_iov(ucp_dt_position(cursor), ucs_min(ucp_dt_remaining(cursor), max));

    address += cursor->offset;
    iov.memh = req->memh;
    if (!is_put) {
        ucs_valgrind_expect_write(iov.buffer, iov.length);
    }
    ucs_status_t status =
        is_put ? uct_ep_put_zcopy(req->ep->link.lane, &iov, 1, address, rkey, &req->comp)
               : uct_ep_get_zcopy(req->ep->link.lane, &iov, 1, address, rkey, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    cursor->offset += iov.length;
    return (ucp_dt_remaining(cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t ucp_rdma_read_step(ucp_request_t *reader)
{
    return ucp_rdma_step(reader, reader->reader.address, reader->reader.key.rkey, UCP_DT_RECV);
}

static void ucp_rdma_read_finish(uct_completion_t *comp)
{
    ucp_request_t *reader = ucp_request_of_comp(comp);
    ucp_request_t *req    = reader->parent;
    ucp_range_t range     = req->transfer.plan.missing[UCP_MOVER_RDMA];

    /* A sender that has left may have reused its buffer. */
    ucp_send_blame_endpoint(reader);
    ucp_request_set_error(reader, ucp_ep_status(reader->ep));
    ucs_status_t status = comp->status;

    uct_rkey_release(reader->ep->link.iface->md->component, &reader->reader.key);
    ucp_rdma_deregister(reader);
    ucp_request_complete(reader, status);

    ucp_plan_land(&req->transfer.plan, UCP_MOVER_RDMA, &range);
    if (status != UCS_OK) {
        ucp_link_fail(req->ep, status); /* which ends the transfer */
    } else if (req->id != 0) {
        ucp_transfer_advance(req);
    }
    ucp_request_unref(req, status);
}

bool ucp_rdma_prepare(ucp_request_t *req, const uint8_t *key, size_t key_size)
{
    ucp_ep_t *ep = req->ep;
    ucp_request_t *reader;

    /* Each side chooses its own lane, so ours may end at another card than the key is for. */
    if (!ucp_ep_has_rdma(ep) || (req->cursor.kind != UCP_DT_CONTIG) ||
        (key_size != 1 + ep->link.iface->md->attr.rkey_packed_size) ||
        (*key != ep->link.peer_md_index) ||
        ((reader = ucp_request_get_internal(ep->worker)) == NULL)) {
        return false;
    }

    uct_component_h component = ep->link.iface->md->component;
    reader->ep                = ep;
    reader->cursor            = req->cursor;
    if (uct_rkey_unpack(component, key + 1, &reader->reader.key) != UCS_OK) {
        goto err_put;
    }
    if (!ucp_rdma_register(reader, UCT_MD_MEM_ACCESS_LOCAL_WRITE)) {
        goto err_release_key;
    }
    req->transfer.reader = reader;
    return true;

err_release_key:
    uct_rkey_release(component, &reader->reader.key);
err_put:
    ucp_request_complete(reader, UCS_ERR_UNSUPPORTED);
    return false;
}

ucs_status_t ucp_rdma_start(ucp_request_t *req, ucp_range_t range)
{
    ucp_request_t *reader = req->transfer.reader;

    reader->parent         = req;
    reader->reader.address = req->transfer.address;
    reader->cursor.offset  = range.start;
    reader->cursor.length  = range.end;
    reader->comp.func      = ucp_rdma_read_finish;
    ucp_request_ref(req);
    ucp_send_enqueue(req->ep, reader, ucp_rdma_read_step, UCP_QUEUE_PUSHES);
    return UCS_OK;
}
