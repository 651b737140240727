/*
 * rdma.c - zero-copy transfers on a lane that reaches registered memory.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/send.h>

bool ucp_rdma_register(ucp_request_t *req, unsigned access)
{
    if (uct_md_mem_reg(req->ep->iface->md->md, req->cursor.buffer, req->cursor.length,
                       access | UCT_MD_MEM_FLAG_HIDE_ERRORS, &req->memh) != UCS_OK) {
        req->memh = UCT_MEM_HANDLE_NULL;
    }
    return req->memh != UCT_MEM_HANDLE_NULL;
}

void ucp_rdma_deregister(ucp_request_t *req)
{
    uct_md_mem_dereg(req->ep->iface->md->md, req->memh);
    req->memh = UCT_MEM_HANDLE_NULL;
}

ucs_status_t ucp_rdma_step(ucp_request_t *req, uct_rkey_t rkey, ucp_dt_direction_t direction)
{
    const uct_iface_attr_t *attr = &req->ep->iface->attr;
    ucp_dt_cursor_t *cursor      = &req->cursor;
    bool is_put                  = direction == UCP_DT_SEND;
    size_t max                   = is_put ? attr->cap.put.max_zcopy : attr->cap.get.max_zcopy;
    uct_iov_t iov    = ucp_iov(ucp_dt_position(cursor), ucs_min(ucp_dt_remaining(cursor), max));
    uint64_t address = req->remote.address + cursor->offset;

    iov.memh            = req->memh;
    ucs_status_t status = is_put
                              ? uct_ep_put_zcopy(req->ep->lane, &iov, 1, address, rkey, &req->comp)
                              : uct_ep_get_zcopy(req->ep->lane, &iov, 1, address, rkey, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    cursor->offset += iov.length;
    return (ucp_dt_remaining(cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t ucp_rdma_read_step(ucp_request_t *req)
{
    return ucp_rdma_step(req, req->rdma_key.rkey, UCP_DT_RECV);
}

static void ucp_rdma_read_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    uct_rkey_release(req->ep->iface->md->component, &req->rdma_key);
    ucp_rdma_deregister(req);
    req->ep->num_reads--;
    ucp_request_set_error(req, req->ep->status); /* a sender that left may have reused its buffer */

    comp->func = ucp_request_finish;
    ucp_request_ref(req);
    ucp_send_done(req->ep, req->remote.id, comp->status, req);
    ucp_request_unref(req, UCS_OK);
}

bool ucp_rdma_read(ucp_request_t *req, const uint8_t *key, size_t key_size)
{
    ucp_ep_t *ep = req->ep;

    /* Each side chooses its own lane, so ours may end at another card than the key is for. */
    if (!ucp_ep_has_rdma(ep) || (req->cursor.kind != UCP_DT_CONTIG) ||
        (key_size != 1 + ep->iface->md->attr.rkey_packed_size) || (*key != ep->peer_md_index) ||
        (uct_rkey_unpack(ep->iface->md->component, key + 1, &req->rdma_key) != UCS_OK)) {
        return false;
    }
    if (!ucp_rdma_register(req, UCT_MD_MEM_ACCESS_LOCAL_WRITE)) {
        uct_rkey_release(ep->iface->md->component, &req->rdma_key);
        return false;
    }

    ep->num_reads++;
    req->worker->protocols[UCP_PROTO_RNDV_PULL]++;
    req->comp.func = ucp_rdma_read_finish;
    ucp_request_ref(req);
    ucp_send_submit(ep, req, ucp_rdma_read_step);
    return true;
}
