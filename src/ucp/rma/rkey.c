/*
 * rkey.c - packing and unpacking remote keys.
 *
 * Every key works by messages. Unpacking looks for something better, once: the region mapped into
 * this process, or else the keys for RDMA.
 */
#include <ucp/base/ep.h>
#include <ucp/base/export.h>
#include <ucp/base/packed_key.h>
#include <ucp/base/seal.h>

#include <ucp/rma/rma.h>
#include <ucp/xfer/xfer.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

#define UCP_RKEY_MAX 1024 /* Open MPI copies a key into a slot of this size, unchecked */

/* The handle by which a domain knows the region, if it does. */
static uct_mem_h ucp_mem_uct_handle(const ucp_mem_t *memh, unsigned md_index)
{
    if ((memh->allocation.address != NULL) && (memh->allocation.method == UCT_ALLOC_METHOD_MD) &&
        (memh->allocation.md == memh->context->mds[md_index].md)) {
        return memh->allocation.memh;
    }
    return (memh->registrations != NULL) ? memh->registrations[md_index] : UCT_MEM_HANDLE_NULL;
}

/*
 * Memory of the user's can be mapped too, if it lies in the shared heap or in an allocation. But it
 * need not be whole pages, which an import takes, and a store would not wake an owner who sleeps.
 */
static bool ucp_rkey_pack_domain(const ucp_mem_t *memh, unsigned md_index, bool is_export,
                                 void *key)
{
    uct_md_h md      = memh->context->mds[md_index].md;
    uct_mem_h handle = ucp_mem_uct_handle(memh, md_index);
    uct_shared_range_t range;

    if (handle != UCT_MEM_HANDLE_NULL) {
        return uct_md_mkey_pack(md, handle, key) == UCS_OK;
    }
    return !is_export && !(memh->context->features & UCP_FEATURE_WAKEUP) &&
           uct_md_find_shared(md, memh->address, memh->length, &range, key);
}

/* Returns the new length of the key. A domain that does not fit is left out. */
static size_t ucp_rkey_pack_entry(const ucp_mem_t *memh, unsigned md_index, bool is_export,
                                  char *buffer, size_t length)
{
    const ucp_md_t *md          = &memh->context->mds[md_index];
    ucp_rkey_entry_hdr_t *entry = (void *)(buffer + length);
    size_t end                  = length + sizeof(*entry) + md->attr.rkey_packed_size;

    if ((end > UCP_RKEY_MAX) || !ucp_rkey_pack_domain(memh, md_index, is_export, entry + 1)) {
        return length;
    }
    *entry = (ucp_rkey_entry_hdr_t){md->component_id, md_index, md->attr.rkey_packed_size};
    return end;
}

ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p)
{
    bool is_export =
        UCP_PARAM(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEMH_PACK_FLAG_EXPORT;

    ucp_rkey_hdr_t *hdr = calloc(1, UCP_RKEY_MAX);
    if (hdr == NULL) {
        ucs_error("cannot pack a remote key: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    hdr->region  = memh->region;
    hdr->witness = (uintptr_t)&memh->region;
    hdr->address = (uintptr_t)memh->address;
    hdr->length  = memh->length;
    hdr->prot    = memh->prot;

    size_t length = sizeof(*hdr);
    for (unsigned i = 0; i < memh->context->num_mds; i++) {
        length = ucp_rkey_pack_entry(memh, i, is_export, (char *)hdr, length);
    }
    for (unsigned i = 0; (memh->registrations != NULL) && (i < memh->context->num_mds); i++) {
        if (memh->registrations[i] != UCT_MEM_HANDLE_NULL) {
            hdr->card_atomics = ucp_mem_card_atomics(memh);
            break;
        }
    }
    if (is_export) {
        ucp_export_offer(memh);
    }
    ucp_seal(hdr, length, is_export ? UCP_MAGIC_EXPORT : UCP_MAGIC_RKEY);
    *buffer_p      = hdr;
    *buffer_size_p = length;
    return UCS_OK;
}

void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params)
{
    free(buffer);
}

void ucp_rkey_keep(ucp_ep_t *ep, ucp_rkey_t *rkey)
{
    if (rkey != NULL) {
        rkey->refs++;
    }
    if (ep->rma.heap_key != NULL) {
        ucp_rkey_destroy(ep->rma.heap_key);
    }
    ep->rma.heap_key = rkey;
}

/* The owner's records of its regions come from malloc, so only a mapping of its heap has them. */
static void ucp_rkey_find_witness(ucp_rkey_t *rkey, ucp_ep_t *ep)
{
    void *witness;

    if ((rkey->witness % sizeof(uint64_t) != 0) ||
        (uct_rkey_ptr(rkey->component, &rkey->bundle, rkey->witness, &witness) != UCS_OK)) {
        return;
    }
    rkey->mapped_witness = witness;
    if (ucp_ep_status(ep) == UCS_OK) {
        ucp_rkey_keep(ep, rkey);
    }
}

static void ucp_rkey_choose_path(ucp_rkey_t *rkey, const ucp_rkey_hdr_t *hdr, ucp_ep_t *ep)
{
    ucp_context_t *context            = ep->worker->context;
    const ucp_mem_t *own              = ucp_region_lookup(&context->regions, hdr->region);
    const ucp_rkey_entry_hdr_t *entry = NULL;

    /* A CPU's atomics on mapped memory would not agree with the card's. */
    bool may_map = hdr->card_atomics != UCP_CARD_ATOMICS_ONLY;

    if (may_map && (own != NULL) && (ep->link.peer_uuid == ep->worker->uuid)) {
        rkey->mapped = own->address;
        /* On UCX such a get returns a request, and UCXX relies on it. MPIs use mode none. */
        if (ep->user.err_mode == UCP_ERR_HANDLING_MODE_PEER) {
            ucp_rma_defer_gets(ep);
        }
        return;
    }

    while ((entry = ucp_packed_key_next(hdr, entry)) != NULL) {
        if (may_map) {
            rkey->mapped =
                ucp_packed_key_attach(context, hdr, entry, &rkey->component, &rkey->bundle);
        }
        if (rkey->mapped != NULL) {
            ucp_rkey_find_witness(rkey, ep);
            return;
        }
        ucp_native_add_key(rkey, ep, entry);
    }
    rkey->card_atomics =
        ((rkey->cards != NULL) || !may_map) ? hdr->card_atomics : UCP_CARD_ATOMICS_NONE;
}

/*
 * For a dynamic window with several regions, Open MPI 4 can index its table with -1 and pass stray
 * heap bytes as the key. UCX takes them, and goes by address alone. So for that client such a key
 * names no region, and the target looks for one that holds the address.
 */
static const ucp_rkey_hdr_t *ucp_rkey_keyless(const ucp_ep_t *ep, const ucp_seal_t *seal)
{
    static const ucp_rkey_hdr_t keyless = {
        .length = UINT64_MAX, .prot = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE};

    if (!ep->worker->context->allows_keyless || (seal == NULL) ||
        ((seal->magic == UCP_MAGIC_RKEY) && (seal->version == UCP_WIRE_VERSION))) {
        return NULL;
    }
    ucs_diag("a remote key is not one; the target will look its region up by address");
    return &keyless;
}

static ucs_status_t ucp_rkey_unpack(ucp_ep_t *ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    const ucp_rkey_hdr_t *hdr = ucp_rkey_keyless(ep, rkey_buffer);
    size_t length             = sizeof(*hdr);

    if (hdr == NULL) {
        hdr    = rkey_buffer;
        length = ucp_unseal(rkey_buffer, SIZE_MAX, UCP_MAGIC_RKEY, "remote key");
    }
    if (length < sizeof(*hdr)) {
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_rkey_t *rkey = malloc(sizeof(*rkey));
    if (rkey == NULL) {
        ucs_error("cannot unpack a remote key: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    *rkey =
        (ucp_rkey_t){.address    = hdr->address,
                     .put_length = (hdr->prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) ? hdr->length : 0,
                     .get_length = (hdr->prot & UCP_MEM_MAP_PROT_REMOTE_READ) ? hdr->length : 0,
                     .region     = hdr->region,
                     .witness    = hdr->witness,
                     .refs       = 1};

    ucp_rkey_choose_path(rkey, hdr, ep);
    rkey->is_plain = (rkey->mapped != NULL) && (rkey->mapped_witness == NULL);
    if ((rkey->region == 0) && (ep->xfer.copy_lane != NULL)) {
        ucp_copy_lane_give_up(ep); /* only the target can check such an access */
    }
    *rkey_p = rkey;
    return UCS_OK;
}

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (worker == NULL) {
        return UCP_TOMBSTONE_STATUS;
    }

    ucs_status_t status = ucp_rkey_unpack(ep, rkey_buffer, rkey_p);
    ucp_worker_unlock(worker);
    return status;
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    /* Every use precedes the free. Pairs with this same decrement in other threads. */
    if (atomic_fetch_sub_explicit(&rkey->refs, 1, memory_order_acq_rel) == 1) {
        if (rkey->component != NULL) {
            uct_rkey_release(rkey->component, &rkey->bundle);
        }
        ucp_native_release_keys(rkey);
        free(rkey);
    }
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p)
{
    if (rkey->mapped == NULL) {
        return UCS_ERR_UNREACHABLE;
    }
    if (!ucp_range_contains(rkey->address, ucs_max(rkey->put_length, rkey->get_length), raddr, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }
    *addr_p = rkey->mapped + (raddr - rkey->address);
    return UCS_OK;
}

ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result)
{
    if ((params->field_mask != 0) || (result == NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    /* Region ids are random, and the other fields keep a collision from making two keys equal. */
    const uint64_t one[] = {rkey1->region, rkey1->witness, (uintptr_t)rkey1->mapped};
    const uint64_t two[] = {rkey2->region, rkey2->witness, (uintptr_t)rkey2->mapped};
    int order            = memcmp(one, two, sizeof(one));

    *result = (order > 0) - (order < 0);
    return UCS_OK;
}
