/*
 * address.c - any bytes as a worker address, with and without a good checksum.
 *
 * Each transport judges its entries, but nothing connects: the bytes could name anybody.
 */
#include "ucp_fuzz.h"

static void judge(ucp_worker_h worker, const void *packed, size_t size)
{
    ucp_unpacked_address_t address;
    const char *reason;

    if (ucp_address_unpack(packed, size, &address) != UCS_OK) {
        return;
    }
    for (const ucp_address_entry_t *entry = address.entries;
         entry < address.entries + address.count; entry++) {
        require((const char *)entry->iface_addr + entry->iface_addr_length <=
                (const char *)packed + size);
    }
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        require((ucp_wireup_find_entry(worker->ifaces[i], &address, &reason) != NULL) ||
                (strlen(reason) > 0));
    }
}

/* The input as changes to a real address, which gets as far as each transport's own checks. */
static void judge_changed(ucp_worker_h worker, const uint8_t *data, size_t size)
{
    uint8_t real[UCP_ADDRESS_MAX];
    size_t length;

    require(ucp_address_pack(worker, UINT64_MAX, real, &length) == UCS_OK);
    for (size_t i = 0; i + 1 < size; i += 2) {
        real[data[i] % length] = data[i + 1];
    }

    void *sealed =
        fuzz_sealed(real + sizeof(ucp_seal_t), length - sizeof(ucp_seal_t), UCP_MAGIC_ADDRESS);
    judge(worker, sealed, length);
    free(sealed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static ucp_worker_h worker;

    if (worker == NULL) {
        worker = fuzz_worker(fuzz_context("self,sm,tcp"));
    }
    if (size <= UCP_ADDRESS_MAX) {
        void *sealed = fuzz_sealed(data, size, UCP_MAGIC_ADDRESS);

        judge(worker, data, size);
        judge(worker, sealed, sizeof(ucp_seal_t) + size);
        judge_changed(worker, data, size);
        free(sealed);
    }
    return 0;
}
