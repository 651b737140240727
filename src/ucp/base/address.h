/*
 * address.h - a worker's address.
 */
#ifndef UCP_ADDRESS_H
#define UCP_ADDRESS_H

#include <ucp/base/worker.h>

/* MPICH 5 reads this many bytes from the buffer of an address, whatever its length. */
#define UCP_ADDRESS_MAX 4096

typedef struct {
    uint16_t tl_id;
    uint8_t md_index;
    uint8_t dev_addr_length;
    uint8_t iface_addr_length;
    const uct_device_addr_t *dev_addr;
    const uct_iface_addr_t *iface_addr;
} ucp_address_entry_t;

/* It points into the packed bytes. */
typedef struct {
    const void *packed;
    size_t length;
    uint64_t uuid;
    unsigned count;
    ucp_address_entry_t entries[UCP_MAX_IFACES];
} ucp_unpacked_address_t;

/*
 * Packs the interfaces in the bit map into UCP_ADDRESS_MAX bytes. Those that reach only their own
 * worker are left out, since that worker knows them anyway.
 */
ucs_status_t ucp_address_pack(const ucp_worker_t *worker, uint64_t ifaces, void *buffer,
                              size_t *length_p);

/* The same, into a buffer from malloc. */
ucs_status_t ucp_address_create(const ucp_worker_t *worker, uint64_t ifaces,
                                ucp_address_t **address_p, size_t *length_p);

/* max_length is SIZE_MAX if unknown. Logs what is wrong. */
ucs_status_t ucp_address_unpack(const void *buffer, size_t max_length,
                                ucp_unpacked_address_t *address);

/* Writes an interface's own two addresses to buffer, and describes them. */
ucs_status_t ucp_address_of_iface(const ucp_iface_t *iface, void *buffer,
                                  ucp_address_entry_t *entry);

#endif
