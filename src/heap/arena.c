/*
 * arena.c - see arena.h. jemalloc keeps the addresses that it was given for good, and commits and
 * decommits their pages. Its hooks return false for success.
 */
#include <heap/arena.h>

#include <heap/keeper.h>

#include <errno.h>
#include <sys/mman.h>

/* Threads take them in turn, so that few share a lock, or reuse pages that lie on another node. */
#define HEAP_ARENAS 64

/* Leaving a range out of core files splits a mapping, and a process may have only so many. */
#define HEAP_MIN_UNDUMPED (UINT64_C(8) << 20)

#define HEAP_QUOTE(_text)       #_text
#define HEAP_ALL_ARENAS(_index) "arena." HEAP_QUOTE(_index)

/* A free run of this size goes back at once. glibc's own threshold rises as far. */
const char *malloc_conf = "oversize_threshold:33554432";

static __thread int heap_thread_flags __attribute__((tls_model("initial-exec")));

static bool heap_arena_commit(extent_hooks_t *hooks, void *extent, size_t size, size_t offset,
                              size_t length, unsigned arena)
{
    int error = errno;

    heap_advise((char *)extent + offset, length, MADV_DODUMP);
    heap_keeper_note((char *)extent + offset, length, true);
    errno = error;
    return false;
}

static bool heap_arena_decommit(extent_hooks_t *hooks, void *extent, size_t size, size_t offset,
                                size_t length, unsigned arena)
{
    char *start      = (char *)extent + offset;
    int error        = errno;
    bool is_released = heap_space_release(start, length);

    if (is_released) {
        heap_keeper_note(start, length, false);
    }
    if (is_released && (length >= HEAP_MIN_UNDUMPED)) {
        heap_advise(start, length, MADV_DONTDUMP);
    }
    errno = error;
    return !is_released;
}

static void *heap_arena_grow(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                             bool *zero, bool *commit, unsigned arena)
{
    void *extent = (wanted == NULL) ? heap_space_take(size, alignment) : NULL;

    if (extent != NULL) {
        *zero = true;
        if (*commit) {
            heap_arena_commit(hooks, extent, size, 0, size, arena);
        }
    }
    return extent;
}

static bool heap_arena_split(extent_hooks_t *hooks, void *extent, size_t size, size_t size_a,
                             size_t size_b, bool committed, unsigned arena)
{
    return false;
}

static bool heap_arena_merge(extent_hooks_t *hooks, void *extent_a, size_t size_a, void *extent_b,
                             size_t size_b, bool committed, unsigned arena)
{
    return false;
}

static int heap_arena_create(void)
{
    static extent_hooks_t hooks = {.alloc    = heap_arena_grow,
                                   .commit   = heap_arena_commit,
                                   .decommit = heap_arena_decommit,
                                   .split    = heap_arena_split,
                                   .merge    = heap_arena_merge};
    extent_hooks_t *argument    = &hooks;
    unsigned arena;
    size_t size = sizeof(arena);

    return (mallctl("arenas.create", &arena, &size, &argument, sizeof(void *)) == 0)
               ? MALLOCX_ARENA(arena)
               : 0;
}

/* It takes no lock that a fork could leave held. Threads that race for a slot get an arena each. */
static __attribute__((noinline)) int heap_arena_choose(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_int slots[HEAP_ARENAS];
    static atomic_uint turn;
    int error = errno;

    pthread_once(&once, heap_space_start);
    if (heap_space.is_shared) {
        atomic_int *slot = &slots[turn++ % HEAP_ARENAS];

        if (*slot == 0) {
            *slot = heap_arena_create();
        }
        heap_thread_flags = *slot;
    }
    errno = error;
    return heap_thread_flags;
}

int heap_arena_flags(void)
{
    return heap_space.heap.is_overlaid ? 0 : (heap_thread_flags ?: heap_arena_choose());
}

void heap_arena_purge(bool is_total)
{
    mallctl(is_total ? HEAP_ALL_ARENAS(MALLCTL_ARENAS_ALL) ".purge"
                     : HEAP_ALL_ARENAS(MALLCTL_ARENAS_ALL) ".decay",
            NULL, NULL, NULL, 0);
}
