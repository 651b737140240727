/*
 * target.c - carries out a peer's emulated put, get and atomics.
 *
 * Every access is checked against a live region and its permissions, each piece of a get anew.
 */
#include <ucp/rma/rma.h>

#include <ucp/link/send.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

/* The region, or NULL if the peer may not touch this part of it. */
static const ucp_mem_t *ucp_target_find(const ucp_ep_t *ep, uint64_t region, uint64_t address,
                                        size_t length, unsigned prot)
{
    ucp_context_t *context = ep->worker->context;
    const ucp_mem_t *memh  = (ucs_unlikely(region == 0) && context->allows_keyless)
                                 ? ucp_region_search(&context->regions, address, length)
                                 : ucp_region_lookup(&context->regions, region);

    if ((memh == NULL) || ((memh->prot & prot) != prot) ||
        !ucp_range_contains((uintptr_t)memh->address, memh->length, address, length)) {
        return NULL;
    }
    return memh;
}

static void *ucp_target_pointer(const ucp_mem_t *memh, uint64_t address)
{
    return (memh != NULL) ? (void *)(uintptr_t)address : NULL;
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

    return ucp_target_pointer(
        ucp_target_find(ep, hdr->region, hdr->address, length, UCP_MEM_MAP_PROT_REMOTE_WRITE),
        hdr->address);
}

void ucp_target_on_put(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_rma_hdr_t hdr = *(const ucp_rma_hdr_t *)data;
    void *dest        = ucp_target_locate(ep, &hdr, length - sizeof(hdr));

    if (dest == NULL) {
        ucp_target_refuse(ep, 0, hdr.address);
    } else if (!(flags & UCT_CB_PARAM_FLAG_PLACED)) {
        ucp_copy(dest, (const char *)data + sizeof(hdr), length - sizeof(hdr));
    }
}

static ucs_status_t ucp_target_get_step(ucp_request_t *req)
{
    if (ucp_region_lookup(&req->worker->context->regions, req->served.region) == NULL) {
        ucp_reply_hdr_t hdr = {req->remote.id, UCS_ERR_INVALID_ADDR};

        return ucp_send_message(req->ep, UCP_MSG_DONE, &hdr, sizeof(hdr), NULL, 0);
    }

    /* The region may be unmapped before the next step. */
    ucp_data_hdr_t hdr = {req->remote.id, req->cursor.offset};
    return ucp_send_piece_now(req, UCP_MSG_DATA, &hdr, sizeof(hdr));
}

void ucp_target_on_get(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_get_hdr_t hdr    = *(const ucp_get_hdr_t *)data;
    ucp_data_hdr_t reply = {hdr.recv_id, 0};
    const ucp_mem_t *memh =
        ucp_target_find(ep, hdr.region, hdr.address, hdr.length, UCP_MEM_MAP_PROT_REMOTE_READ);
    const char *source = ucp_target_pointer(memh, hdr.address);

    if ((source == NULL) || (hdr.offset >= hdr.length)) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.address);
        return;
    }
    if ((sizeof(reply) + hdr.length < ep->fast_limit) && (hdr.length <= ep->iface->piece) &&
        (ucp_send_short(ep, UCP_MSG_DATA, &reply, sizeof(reply), source, hdr.length) == UCS_OK)) {
        return;
    }

    ucp_request_t *req = ucp_request_get_internal(ep->worker);
    if (req == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_dt_open_contig(&req->cursor, source, hdr.length);
    req->cursor.offset = hdr.offset;
    req->remote.id     = hdr.recv_id;
    req->served.region = memh->region;
    ucp_send_push(ep, req, ucp_target_get_step);
}

void ucp_target_on_get_write(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_write_hdr_t hdr = *(const ucp_write_hdr_t *)data;
    const ucp_mem_t *memh =
        ucp_target_find(ep, hdr.send_id, hdr.offset, hdr.length, UCP_MEM_MAP_PROT_REMOTE_READ);

    if (memh == NULL) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.offset);
    } else {
        ucp_direct_write(ep, &hdr, ucp_target_pointer(memh, hdr.offset));
    }
}

void ucp_target_on_atomic(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_atomic_hdr_t hdr = *(const ucp_atomic_hdr_t *)data;
    unsigned prot =
        UCP_MEM_MAP_PROT_REMOTE_WRITE | ((hdr.recv_id != 0) ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);
    void *word = ucp_target_pointer(ucp_target_find(ep, hdr.region, hdr.address, hdr.size, prot),
                                    hdr.address);
    struct UCS_S_PACKED {
        ucp_data_hdr_t hdr;
        char old[sizeof(uint64_t)];
    } reply = {.hdr.recv_id = hdr.recv_id};

    if ((word == NULL) || ((hdr.size != 4) && (hdr.size != 8)) || (hdr.address & (hdr.size - 1)) ||
        (hdr.opcode >= UCP_ATOMIC_OP_LAST)) {
        ucp_target_refuse(ep, hdr.recv_id, hdr.address);
        return;
    }
    ucp_atomic_apply(word, hdr.opcode, hdr.size, hdr.value, hdr.compare, reply.old);
    if (hdr.recv_id != 0) {
        ucp_send_control(ep, UCP_MSG_DATA, &reply, sizeof(reply.hdr) + hdr.size, NULL);
    }
}
