/*
 * mem.h - mapped regions, and the keys by which peers reach them.
 *
 * Any thread may map memory while workers serve their peers, so the table of regions is read
 * without a lock: a record never moves, and is not freed before its context. A worker pins the
 * region that it is touching, and an unmap waits for that. A region's first pins each take a fence.
 * Later ones are a plain store, and its unmap then pays for a barrier that interrupts every thread.
 */
#ifndef UCP_MEM_H
#define UCP_MEM_H

#include <ucp/base/types.h>

#include <pthread.h>
#include <sys/types.h>

#define UCP_REGION_CHUNKS     18 /* each twice the size of the one before */
#define UCP_REGION_INDEX_MASK UCS_MASK(24)
#define UCP_REGION_SECRETS    32 /* drawn in one system call */

struct ucp_mem {
    _Atomic uint64_t region; /* its index below random bits; 0 while the record is free */
    char *address;
    size_t length;
    unsigned prot;
    uint32_t index;
    atomic_uint fenced_pins;
    ucp_context_t *context;
    uct_allocated_memory_t allocation; /* address is NULL if the memory is the user's */
    uct_mem_h *registrations;          /* by memory domain, or NULL for none at all */
    pid_t exporter;                    /* the process that has exported it, or 0 */
    ucs_list_link_t export_link;
    ucp_mem_t *next_free;
};

/* What the table knows of each worker. */
typedef struct ucp_region_guard {
    const ucp_mem_t *_Atomic pinned;
    /* Each may be NULL, and runs on any thread. The second is for a worker that was left alive. */
    void (*on_first_region)(struct ucp_region_guard *guard);
    void (*on_cleanup)(struct ucp_region_guard *guard);
    ucs_list_link_t link;
} ucp_region_guard_t;

typedef struct {
    pthread_mutex_t lock; /* for changes */
    bool has_barrier;     /* ucs_barrier_threads() works, so that later pins need no fence */
    atomic_bool is_used;  /* a region has been mapped, ever */
    ucs_list_link_t guards;
    ucp_mem_t *_Atomic chunks[UCP_REGION_CHUNKS];
    unsigned num_chunks;
    ucp_mem_t *free;
    unsigned num_secrets;
    uint64_t secrets[UCP_REGION_SECRETS]; /* random bits for the next ids */
} ucp_region_table_t;

/* Whether a card may carry out the 64-bit atomics on a region. */
typedef enum {
    UCP_CARD_ATOMICS_NONE,
    UCP_CARD_ATOMICS_TOO, /* they agree with the CPU's */
    UCP_CARD_ATOMICS_ONLY
} ucp_card_atomics_t;

/* What one of the peer's cards knows a region by. */
typedef struct ucp_card_key {
    struct ucp_card_key *next;
    uct_component_h component;
    uct_rkey_bundle_t bundle;
    uint8_t md_index; /* the peer's */
} ucp_card_key_t;

/* A key holds no reference to its endpoint, and may outlive it. */
struct ucp_rkey {
    uint64_t address;
    size_t put_length; /* of the region; 0 if the access is not allowed */
    size_t get_length;
    char *mapped; /* the region in this process, or NULL */
    uint64_t region;
    uint64_t witness;
    const _Atomic uint64_t *mapped_witness; /* if the region lies in a shared heap; or NULL */
    bool is_plain;                          /* it is mapped, and has no witness there */
    ucp_card_key_t *cards;                  /* all, since the endpoint's lane may move */
    ucp_card_atomics_t card_atomics;
    uct_component_h component; /* of the bundle; NULL if there is none */
    uct_rkey_bundle_t bundle;
    atomic_uint refs; /* the user's, and one for each operation that waits behind a fence */
};

/* Holds a range of addresses, if it is free, so that it can be replaced safely. */
bool ucp_mem_reserve(void *address, size_t length);

void ucp_region_table_init(ucp_region_table_t *table);
void ucp_region_table_cleanup(ucp_region_table_t *table);

ucp_card_atomics_t ucp_mem_card_atomics(const ucp_mem_t *memh);

/* The live region that an id from a peer names, or NULL. */
ucp_mem_t *ucp_region_lookup(ucp_region_table_t *table, uint64_t region);

/* The id of a live region that holds the range, or 0. It searches them all. */
uint64_t ucp_region_search(ucp_region_table_t *table, uint64_t address, size_t length);

void ucp_region_guard_attach(ucp_region_table_t *table, ucp_region_guard_t *guard);
void ucp_region_guard_detach(ucp_region_table_t *table, ucp_region_guard_t *guard);

/*
 * The same as ucp_region_lookup(), and the region stays mapped until ucp_region_unpin(). In between
 * the caller runs no code of the user's and takes no lock that an unmap could hold.
 */
const ucp_mem_t *ucp_region_pin(ucp_region_table_t *table, ucp_region_guard_t *guard,
                                uint64_t region);

static inline void ucp_region_unpin(ucp_region_guard_t *guard)
{
    /* The access first. Pairs with the acquire in ucp_region_await_unpinned(). */
    atomic_store_explicit(&guard->pinned, NULL, memory_order_release);
}

static inline bool ucp_region_table_is_used(const ucp_region_table_t *table)
{
    /* Relaxed: on_first_region follows its one change, with a system call. */
    return atomic_load_explicit(&table->is_used, memory_order_relaxed);
}

/* Whether length bytes at address lie within size bytes at start. */
static inline bool ucp_range_contains(uint64_t start, size_t size, uint64_t address, size_t length)
{
    return ((address - start) <= size) && (length <= size - (address - start));
}

#endif
