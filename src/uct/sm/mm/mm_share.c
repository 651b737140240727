/*
 * mm_share.c - see mm_share.h.
 */
#include "mm_share.h"

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>

#include <pthread.h>
#include <search.h>
#include <sys/mman.h>

#define UCT_MM_HEAP_SERIAL 1

/* A peer maps the front of a heap, and maps it anew each time that it has doubled. */
#define UCT_MM_HEAP_MIN_FRONT (32 * UCS_MBYTE)

#pragma weak weft_heap_open
#pragma weak weft_heap_close

static struct {
    pthread_mutex_t lock;
    void *tree; /* Of segments, by address. */
    atomic_size_t count;
    uint64_t last_serial;
} uct_mm_shares = {.lock = PTHREAD_MUTEX_INITIALIZER, .last_serial = UCT_MM_HEAP_SERIAL};

/* The parent's segments are not the child's to offer. */
static void uct_mm_share_fork_child(void)
{
    uct_mm_shares.lock  = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    uct_mm_shares.count = 0;
}

__attribute__((constructor)) static void uct_mm_share_fork_init(void)
{
    pthread_atfork(NULL, NULL, uct_mm_share_fork_child);
}

void uct_mm_heap_open(uct_mm_heap_t *heap, const char *dir)
{
    static atomic_bool has_warned;
    const weft_heap_t *found;

    heap->heap = NULL;
    if (weft_heap_open == NULL) {
        return;
    }

    const char *obstacle = weft_heap_open(&found);
    if (obstacle != NULL) {
        if (!atomic_exchange(&has_warned, true)) {
            ucs_warn("running without a shared heap: %s", obstacle);
        }
    } else if (uct_mm_agent_hold(dir, &heap->id.process) == UCS_OK) {
        heap->heap      = found;
        heap->id.handle = found->fd;
        heap->id.stamp  = found->stamp;
        heap->file      = (uct_mm_offer_t){.fd = found->fd, .stamp = found->stamp};
        uct_mm_offer_add(&heap->file);
    } else {
        weft_heap_close();
    }
}

void uct_mm_heap_close(uct_mm_heap_t *heap)
{
    if ((heap->heap != NULL) && !uct_mm_agent_is_inherited(heap->id.process)) {
        uct_mm_offer_withdraw(&heap->file);
        uct_mm_agent_release();
        weft_heap_close();
    }
}

/* Segments do not overlap, so one that overlaps the key is the one that is looked for. */
static int uct_mm_share_compare(const void *a, const void *b)
{
    const uct_mm_seg_t *one = a, *two = b;

    return ((uintptr_t)one->base >= (uintptr_t)two->base + two->size) -
           ((uintptr_t)two->base >= (uintptr_t)one->base + one->size);
}

void uct_mm_share_add(uct_mm_seg_t *seg)
{
    pthread_mutex_lock(&uct_mm_shares.lock);
    if (uct_mm_shares.count == 0) {
        uct_mm_shares.tree = NULL; /* A parent's may have been in the middle of a change. */
    }

    /* An older segment that a fixed one has replaced is no longer at its address. */
    uct_mm_seg_t **node;
    while (((node = tsearch(seg, &uct_mm_shares.tree, uct_mm_share_compare)) != NULL) &&
           (*node != seg)) {
        uct_mm_seg_t *replaced = *node;

        replaced->serial = 0;
        tdelete(replaced, &uct_mm_shares.tree, uct_mm_share_compare);
        --uct_mm_shares.count;
    }
    if (node != NULL) {
        seg->serial = ++uct_mm_shares.last_serial;
        ++uct_mm_shares.count;
    }
    pthread_mutex_unlock(&uct_mm_shares.lock);
}

void uct_mm_share_remove(uct_mm_seg_t *seg)
{
    if (uct_mm_seg_is_inherited(seg)) {
        return;
    }

    pthread_mutex_lock(&uct_mm_shares.lock);
    bool is_listed = seg->serial != 0;
    if (is_listed) {
        tdelete(seg, &uct_mm_shares.tree, uct_mm_share_compare);
        --uct_mm_shares.count;
    }
    pthread_mutex_unlock(&uct_mm_shares.lock);

    /* A peer may keep its mapping for long, and must not keep the pages. A store sees to its own.
     */
    if (is_listed && seg->was_found && (seg->store == NULL)) {
        madvise(seg->base, seg->size, MADV_REMOVE);
    }
}

static bool uct_mm_share_holds(const void *base, size_t size, const void *address, size_t length)
{
    size_t offset = (uintptr_t)address - (uintptr_t)base;

    return (offset < size) && (length <= size - offset);
}

static bool uct_mm_share_find_allocated(const uct_mm_mapper_t *mapper, const void *address,
                                        size_t length, uct_mm_share_t *share)
{
    const uct_mm_seg_t key = {.base = (void *)address, .size = 1};

    pthread_mutex_lock(&uct_mm_shares.lock);
    uct_mm_seg_t **node = tfind(&key, &uct_mm_shares.tree, uct_mm_share_compare);
    uct_mm_seg_t *seg   = (node != NULL) ? *node : NULL;
    bool is_found       = (seg != NULL) && (seg->mapper == mapper) &&
                    uct_mm_share_holds(seg->base, seg->size, address, length);
    if (is_found) {
        seg->was_found = true;
        *share =
            (uct_mm_share_t){{seg->serial, (uintptr_t)seg->base, seg->size}, seg->id, seg->offset};
    }
    pthread_mutex_unlock(&uct_mm_shares.lock);
    return is_found;
}

static bool uct_mm_share_find_heap(const uct_mm_heap_t *offered, const void *address, size_t length,
                                   uct_mm_share_t *share)
{
    const weft_heap_t *heap = offered->heap;
    size_t used             = atomic_load(&heap->used);
    size_t front            = UCT_MM_HEAP_MIN_FRONT;

    if (!uct_mm_share_holds(heap->base, used, address, length) || heap->is_overlaid ||
        uct_mm_agent_is_inherited(offered->id.process)) {
        return false;
    }
    while (front < used) {
        front *= 2;
    }
    front  = ucs_min(front, heap->size);
    *share = (uct_mm_share_t){
        {UCT_MM_HEAP_SERIAL, (uintptr_t)heap->base, front}, offered->id, UCT_MM_HEAP_FRONT(front)};
    return true;
}

/* Allocations come first, since a fixed one may lie over a block of the heap. */
bool uct_mm_share_find(const uct_mm_mapper_t *mapper, const uct_mm_heap_t *heap,
                       const void *address, size_t length, uct_mm_share_t *share)
{
    return ((uct_mm_shares.count > 0) &&
            uct_mm_share_find_allocated(mapper, address, length, share)) ||
           ((heap->heap != NULL) && uct_mm_share_find_heap(heap, address, length, share));
}
