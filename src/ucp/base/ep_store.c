/*
 * ep_store.c - the memory of a worker's endpoints.
 *
 * Nothing tells the user that a reply endpoint has ended, so its address must never lead to another
 * peer. Such an endpoint leaves a tombstone: its bytes stay zero for as long as the worker lives.
 * A chunk that holds only tombstones goes back to the kernel, which shows zeros there for free.
 */
#include <ucp/base/ep.h>
#include <ucs/sys/sys.h>

#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(_address, _size)
#define ASAN_UNPOISON_MEMORY_REGION(_address, _size)
#endif

#define UCP_EP_CHUNK_SIZE (64 * UCS_KBYTE) /* whole pages on every system */
#define UCP_EP_STRIDE     ucs_align_up(sizeof(ucp_ep_t), UCS_CACHE_LINE)
#define UCP_EPS_PER_CHUNK (UCP_EP_CHUNK_SIZE / UCP_EP_STRIDE)

typedef struct ucp_ep_chunk {
    struct ucp_ep_chunk *next;
    char *slots;
    unsigned num_used; /* ever; the rest have not been touched */
    unsigned num_tombstones;
} ucp_ep_chunk_t;

/* A free slot keeps its chunk, and links to the next free slot in its first word. */
static ucp_ep_t **ucp_ep_next_free(ucp_ep_t *ep)
{
    return (ucp_ep_t **)ep;
}

static ucp_ep_t *ucp_ep_store_carve(ucp_ep_store_t *store)
{
    ucp_ep_chunk_t *chunk = store->chunks;

    if ((chunk == NULL) || (chunk->num_used == UCP_EPS_PER_CHUNK)) {
        chunk = calloc(1, sizeof(*chunk));
        if ((chunk == NULL) ||
            ((chunk->slots = aligned_alloc(ucs_get_page_size(), UCP_EP_CHUNK_SIZE)) == NULL)) {
            free(chunk);
            return NULL;
        }
        chunk->next   = store->chunks;
        store->chunks = chunk;
    }

    ucp_ep_t *ep = (ucp_ep_t *)(chunk->slots + (chunk->num_used++ * UCP_EP_STRIDE));
    ep->chunk    = chunk;
    return ep;
}

ucp_ep_t *ucp_ep_store_get(ucp_worker_t *worker)
{
    ucp_ep_store_t *store = &worker->ep_store;
    ucp_ep_t *ep          = store->free;

    if (ep != NULL) {
        ASAN_UNPOISON_MEMORY_REGION(ep, sizeof(*ep));
        store->free = *ucp_ep_next_free(ep);
    } else if ((ep = ucp_ep_store_carve(store)) == NULL) {
        return NULL;
    }

    memset(ep, 0, offsetof(ucp_ep_t, chunk));
    ep->worker = worker;
    ep->id     = ucs_handle_table_insert(&worker->eps, ep);
    if (ep->id == UCS_HANDLE_NULL) {
        ucp_ep_store_put(ep, false);
        return NULL;
    }
    return ep;
}

void ucp_ep_store_put(ucp_ep_t *ep, bool leaves_tombstone)
{
    ucp_worker_t *worker  = ep->worker;
    ucp_ep_chunk_t *chunk = ep->chunk;

    ucs_handle_table_remove(&worker->eps, ep->id);
    if (!leaves_tombstone) {
        *ucp_ep_next_free(ep) = worker->ep_store.free;
        worker->ep_store.free = ep;
        ASAN_POISON_MEMORY_REGION(ep, sizeof(*ep));
        return;
    }

    __atomic_store_n(&ep->worker, NULL, __ATOMIC_RELAXED); /* see ucp_ep_worker() */
    memset((char *)ep + offsetof(ucp_ep_t, link), 0, sizeof(*ep) - offsetof(ucp_ep_t, link));
    if (++chunk->num_tombstones == UCP_EPS_PER_CHUNK) {
        madvise(chunk->slots, UCP_EP_CHUNK_SIZE, MADV_DONTNEED); /* if refused, they are zeros */
    }
}

void ucp_ep_store_cleanup(ucp_worker_t *worker)
{
    for (ucp_ep_chunk_t *chunk = worker->ep_store.chunks, *next; chunk != NULL; chunk = next) {
        next = chunk->next;
        free(chunk->slots);
        free(chunk);
    }
}

ucp_ep_t *ucp_ep_tombstone(void)
{
    static ucp_ep_t tombstone;

    return &tombstone;
}

bool ucp_ep_detour(const ucp_ep_t *ep, ucp_worker_t *worker)
{
    ucp_lock_detour(worker);
    if (ep->worker == NULL) {
        ucp_worker_unlock(worker);
        return false;
    }
    return true;
}
