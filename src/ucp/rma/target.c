/*
 * target.c - carries out a peer's emulated put, get and atomics.
 *
 * Every access is checked against a live region and its permissions, each piece of a get anew. The
 * region is pinned meanwhile, since another thread may be unmapping it.
 */
#include <ucp/rma/rma.h>

#include <ucp/base/watchdog.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

/* Pins the region and returns it; NULL if the peer may not touch this part of it. */
static const ucp_mem_t *ucp_target_pin(const ucp_ep_t *ep, uint64_t region, uint64_t address,
                                       size_t length, unsigned prot)
{
    ucp_worker_t *worker      = ep->worker;
    ucp_region_table_t *table = &worker->context->regions;

    if ((ep->link.iface == NULL) || ep->link.iface->is_net) {
        ucp_watchdog_note_request(worker);
    }
    if (ucs_unlikely(region == 0) && worker->context->allows_keyless) {
        region = ucp_region_search(table, address, length);
    }

    const ucp_mem_t *memh = ucp_region_pin(table, &worker->guard, region);
    if ((memh == NULL) || ((memh->prot & prot) != prot) ||
        !ucp_range_contains((uintptr_t)memh->address, memh->length, address, length)) {
        ucp_region_unpin(&worker->guard);
        return NULL;
    }
    return memh;
}

static void ucp_target_unpin(const ucp_ep_t *ep)
{
    ucp_region_unpin(&ep->worker->guard);
}

static void *ucp_target_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

/* recv_id is 0 if no request of the peer's waits for this operation. */
static void ucp_target_refuse(ucp_ep_t *ep, uint64_t recv_id, uint64_t address)
{
    int8_t status = UCS_ERR_INVALID_ADDR;

    ucs_diag("refused a peer's access at 0x%lx: not mapped for it, or no longer", address);
    if (recv_id != 0) {
        ucp_send_done(ep, recv_id, status, NULL);
    } else {
        ucp_send_control(ep, UCP_MSG_RMA_FAILED, &status, sizeof(status), NULL);
    }
}

void *ucp_target_locate(ucp_ep_t *ep, const void *header, size_t length)
{
    const ucp_rma_hdr_t *hdr = header;

    if (ucp_target_pin(ep, hdr->region, hdr->address, length, UCP_MEM_MAP_PROT_REMOTE_WRITE) ==
        NULL) {
        return NULL;
    }
    /*
     * Earlier puts first: the origin sends nothing for a fence between two of them. Pairs with
     * whatever acquire the user has after reading a flag.
     */
    atomic_thread_fence(memory_order_release);
    return ucp_target_pointer(hdr->address);
}

void ucp_target_on_put(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_rma_hdr_t hdr = *(const ucp_rma_hdr_t *)data;
    void *dest        = ucp_target_locate(ep, &hdr, length - sizeof(hdr));

    if (dest == NULL) {
        ucp_target_refuse(ep, 0, hdr.address);
        return;
    }
    if (!(flags & UCT_CB_PARAM_FLAG_PLACED)) {
        ucp_copy(dest, (const char *)data + sizeof(hdr), length - sizeof(hdr));
    }
    ucp_target_unpin(ep);
}

static ucs_status_t ucp_target_get_step(ucp_request_t *req)
{
    ucp_worker_t *worker = req->worker;

    if (ucp_region_pin(&worker->context->regions, &worker->guard, req->served.region) == NULL) {
        ucp_reply_hdr_t hdr = {req->served.recv_id, UCS_ERR_INVALID_ADDR};

        return ucp_send_message(req->ep, UCP_MSG_DONE, &hdr, sizeof(hdr), NULL, 0);
    }

    ucp_data_hdr_t hdr  = {req->served.recv_id, req->cursor.offset};
    ucs_status_t status = ucp_send_piece_now(req, UCP_MSG_DATA, &hdr, sizeof(hdr));
    ucp_target_unpin(req->ep);
    return status;
}

void ucp_target_on_get(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_get_hdr_t hdr    = *(const ucp_get_hdr_t *)data;
    ucp_data_hdr_t reply = {hdr.recv_id, 0};
    const char *source   = ucp_target_pointer(hdr.address);
    const ucp_mem_t *memh =
        (hdr.offset < hdr.end)
            ? ucp_target_pin(ep, hdr.region, hdr.address, hdr.end, UCP_MEM_MAP_PROT_REMOTE_READ)
            : NULL;

    if (memh == NULL) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.address);
        return;
    }

    /* Relaxed: if an unmap has just cleared it, the first step finds no such region. */
    uint64_t region = atomic_load_explicit(&memh->region, memory_order_relaxed);
    bool is_sent =
        (hdr.offset == 0) && (sizeof(reply) + hdr.end < ep->link.fast_limit) &&
        (hdr.end <= ep->link.iface->piece) &&
        (ucp_send_short(ep, UCP_MSG_DATA, &reply, sizeof(reply), source, hdr.end) == UCS_OK);
    ucp_target_unpin(ep);
    if (is_sent) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_dt_open_contig(&req->cursor, source, hdr.end);
    req->cursor.offset  = hdr.offset;
    req->served.recv_id = hdr.recv_id;
    req->served.region  = region;
    ucp_send_enqueue(ep, req, ucp_target_get_step, UCP_QUEUE_PUSHES);
}

void ucp_target_on_get_write(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_write_hdr_t hdr = *(const ucp_write_hdr_t *)data;

    if (ucp_target_pin(ep, hdr.send_id, hdr.offset, hdr.length, UCP_MEM_MAP_PROT_REMOTE_READ) ==
        NULL) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.offset);
        return;
    }
    ucp_write_answer(ep, &hdr, ucp_write_carry_out(ep, &hdr, ucp_target_pointer(hdr.offset)), NULL);
    ucp_target_unpin(ep);
}

void ucp_target_on_atomic(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_atomic_hdr_t hdr = *(const ucp_atomic_hdr_t *)data;
    unsigned prot =
        UCP_MEM_MAP_PROT_REMOTE_WRITE | ((hdr.recv_id != 0) ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);
    struct UCS_S_PACKED {
        ucp_data_hdr_t hdr;
        char old[sizeof(uint64_t)];
    } reply = {.hdr.recv_id = hdr.recv_id};

    if (((hdr.size != 4) && (hdr.size != 8)) || (hdr.address & (hdr.size - 1)) ||
        (hdr.opcode >= UCP_ATOMIC_OP_LAST) ||
        (ucp_target_pin(ep, hdr.region, hdr.address, hdr.size, prot) == NULL)) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.address);
        return;
    }
    ucp_atomic_apply(ucp_target_pointer(hdr.address), hdr.opcode, hdr.size, hdr.value, hdr.compare,
                     reply.old);
    ucp_target_unpin(ep);
    if (hdr.recv_id != 0) {
        ucp_send_control(ep, UCP_MSG_DATA, &reply, sizeof(reply.hdr) + hdr.size, NULL);
    }
}
