/*
 * rkey.c - any bytes as a remote key with a good checksum, which is then used.
 *
 * Those go to a worker with only the self transport, so that no key can name another process's
 * memory. Shared memory gets a real key, in which all but the name of its segment is changed.
 */
#include "ucp_fuzz.h"

static void use(ucp_ep_h ep, ucp_rkey_h rkey, uint64_t address)
{
    uint64_t word = 0;
    void *pointer;

    /* The key names no region that exists, so every access must fail. */
    require(ucp_rkey_ptr(rkey, address, &pointer) != UCS_OK);
    require(ucp_get(ep, &word, sizeof(word), address, rkey) != UCS_OK);
    require(ucp_atomic_fadd64(ep, 1, address, rkey, &word) != UCS_OK);

    ucs_status_t put     = ucp_put(ep, &word, sizeof(word), address, rkey);
    ucs_status_t flushed = ucp_ep_flush(ep);
    require((put != UCS_OK) || (flushed != UCS_OK));
}

static ucp_rkey_hdr_t *shared_key(ucp_context_h context, size_t *length_p)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = 4096,
                                   .flags  = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h memh;
    void *key;

    require(ucp_mem_map(context, &params, &memh) == UCS_OK);
    require(ucp_rkey_pack(context, memh, &key, length_p) == UCS_OK);
    return key;
}

/* Whatever such a key gives a pointer to must lie in the segment's one page. */
static void use_changed(const uint8_t *data, size_t size)
{
    static ucp_rkey_hdr_t *real;
    static size_t length;
    static ucp_ep_h ep;
    ucp_rkey_h rkey;
    void *pointer;

    if (ep == NULL) {
        ucp_context_h context = fuzz_context("posix");

        real = shared_key(context, &length);
        ep   = fuzz_connect(fuzz_worker(context), fuzz_worker(context));
    }

    /* After the name come the segment's address and its size. */
    size_t name_start = sizeof(*real), name_end = length - (2 * sizeof(uint64_t));
    uint8_t *changed = memcpy(malloc(length), real, length);
    for (size_t i = 0; i + 1 < size; i += 2) {
        size_t at = data[i] % length;
        if ((at < name_start) || (at >= name_end)) {
            changed[at] = data[i + 1];
        }
    }

    ucp_rkey_hdr_t *hdr = (ucp_rkey_hdr_t *)changed;
    ucp_seal(hdr, length, UCP_MAGIC_RKEY);
    if (ucp_ep_rkey_unpack(ep, hdr, &rkey) == UCS_OK) {
        const uint64_t offsets[] = {0, hdr->length / 2, hdr->length - 1};

        for (size_t i = 0; i < ucs_static_array_size(offsets); i++) {
            if (ucp_rkey_ptr(rkey, hdr->address + offsets[i], &pointer) == UCS_OK) {
                require((uintptr_t)pointer - real->address < real->length);
            }
        }
        ucp_rkey_destroy(rkey);
    }
    free(changed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static ucp_ep_h ep;
    ucp_rkey_h rkey;

    if (ep == NULL) {
        ep = fuzz_loopback(fuzz_worker(fuzz_context("self")));
    }
    if (size > 4096) {
        return 0;
    }

    ucp_rkey_hdr_t *sealed = fuzz_sealed(data, size, UCP_MAGIC_RKEY);
    if (ucp_ep_rkey_unpack(ep, sealed, &rkey) == UCS_OK) {
        use(ep, rkey, sealed->address);
        ucp_rkey_destroy(rkey);
    }
    free(sealed);
    use_changed(data, size);
    return 0;
}
