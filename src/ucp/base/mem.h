/*
 * mem.h - mapped regions, and the keys by which peers reach them.
 *
 * Any thread may map memory while workers serve their peers, so the table of regions is read
 * without a lock: a record never moves, and is not freed before its context.
 */
#ifndef UCP_MEM_H
#define UCP_MEM_H

#include <ucp/base/types.h>

#include <pthread.h>

#define UCP_REGION_CHUNKS     18 /* each twice the size of the one before */
#define UCP_REGION_INDEX_MASK UCS_MASK(24)

struct ucp_mem {
    _Atomic uint64_t region; /* its index below random bits; 0 while the record is free */
    char *address;
    size_t length;
    unsigned prot;
    uint32_t index;
    ucp_context_t *context;
    uct_allocated_memory_t allocation; /* address is NULL if the memory is the user's */
    uct_mem_h *registrations;          /* by memory domain, or NULL for none at all */
    ucp_mem_t *next_free;
};

typedef struct {
    pthread_mutex_t lock; /* for changes */
    ucp_mem_t *_Atomic chunks[UCP_REGION_CHUNKS];
    unsigned num_chunks;
    ucp_mem_t *free;
} ucp_region_table_t;

/* A key holds no reference to its endpoint, and may outlive it. */
struct ucp_rkey {
    uint64_t address;
    size_t put_length; /* of the region; 0 if the access is not allowed */
    size_t get_length;
    char *mapped; /* the region in this process, or NULL */
    uint64_t region;
    uint64_t witness;
    bool is_native;            /* the endpoint's transport reaches the region by RDMA */
    uct_component_h component; /* of the bundle; NULL if there is none */
    uct_rkey_bundle_t bundle;
    atomic_uint refs; /* the user's, and one for each operation that is held back */
};

void ucp_region_table_init(ucp_region_table_t *table);
void ucp_region_table_cleanup(ucp_region_table_t *table);

/* The live region that an id from a peer names, or NULL. */
ucp_mem_t *ucp_region_lookup(ucp_region_table_t *table, uint64_t region);

/* A live region that holds the range, or NULL. It searches them all. */
ucp_mem_t *ucp_region_search(ucp_region_table_t *table, uint64_t address, size_t length);

/* Whether length bytes at address lie within size bytes at start. */
static inline bool ucp_range_contains(uint64_t start, size_t size, uint64_t address, size_t length)
{
    return ((address - start) <= size) && (length <= size - (address - start));
}

#endif
