/*
 * rkey.c - any bytes as a remote key with a good checksum, which is then used.
 *
 * Only the self transport is open, so that no key can name another process's memory.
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
    return 0;
}
