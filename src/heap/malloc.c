/*
 * malloc.c - the C library's allocation calls. Each sends a block to a shared arena or a private
 * one by its size; free() and malloc_usable_size() are jemalloc's own.
 *
 * Small blocks stay private. A forked child's C library writes to some, such as the locks of
 * streams, before any handler could give it a copy. No message in one is worth mapping either.
 */
#include <heap/arena.h>

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The end of one of jemalloc's size classes, so that a thread's cache never mixes the two kinds. */
#define HEAP_MAX_PRIVATE 1024

/* From this size on, a request may be more than the system would ever grant. */
#define HEAP_MIN_DOUBTFUL (UINT64_C(256) << 20)

/* jemalloc's calls of the standard names, as module.am renames them. */
void *heap_private_malloc(size_t size);
void *heap_private_calloc(size_t count, size_t size);
void *heap_private_realloc(void *block, size_t size);

/* A sparse file takes any size, and a program may count on an absurd request to fail. */
static bool heap_is_granted(size_t size)
{
    if (size < HEAP_MIN_DOUBTFUL) {
        return true;
    }

    void *trial = heap_map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (trial != NULL) {
        heap_unmap(trial, size);
    }
    return trial != NULL;
}

static void *heap_place(void *old, size_t size, int flags)
{
    return (old != NULL) ? rallocx(old, size, flags) : mallocx(size, flags);
}

/* A heap that is full or cannot start leaves the block private. */
static __attribute__((noinline)) void *heap_allocate(void *old, size_t size, int flags)
{
    void *block = NULL;

    if (heap_is_granted(size)) {
        int arena = heap_arena_flags();

        block = heap_place(old, size, flags | arena);
        if ((block == NULL) && (arena != 0)) {
            block = heap_place(old, size, flags);
        }
    }
    if (block == NULL) {
        errno = ENOMEM;
    }
    return block;
}

void *malloc(size_t size)
{
    return __builtin_expect(size <= HEAP_MAX_PRIVATE, 1) ? heap_private_malloc(size)
                                                         : heap_allocate(NULL, size, 0);
}

void *calloc(size_t count, size_t size)
{
    size_t total;

    return (__builtin_mul_overflow(count, size, &total) || (total <= HEAP_MAX_PRIVATE))
               ? heap_private_calloc(count, size)
               : heap_allocate(NULL, total, MALLOCX_ZERO);
}

void *realloc(void *block, size_t size)
{
    return (size <= HEAP_MAX_PRIVATE) ? heap_private_realloc(block, size)
                                      : heap_allocate(block, size, 0);
}

/* As glibc does, it rounds an alignment up to a power of two. */
void *memalign(size_t alignment, size_t size)
{
    if (alignment > SIZE_MAX / 2 + 1) {
        errno = EINVAL;
        return NULL;
    }

    int shift = (alignment <= sizeof(void *)) ? 3 : 64 - __builtin_clzl(alignment - 1);
    size += size == 0;
    if ((size > HEAP_MAX_PRIVATE) || (alignment > HEAP_MAX_PRIVATE)) {
        return heap_allocate(NULL, size, MALLOCX_LG_ALIGN(shift));
    }

    void *block = mallocx(size, MALLOCX_LG_ALIGN(shift));
    if (block == NULL) {
        errno = ENOMEM;
    }
    return block;
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return memalign(alignment, size);
}

int posix_memalign(void **block_p, size_t alignment, size_t size)
{
    if ((alignment < sizeof(void *)) || ((alignment & (alignment - 1)) != 0)) {
        return EINVAL;
    }

    void *block = memalign(alignment, size);
    if (block == NULL) {
        return ENOMEM;
    }
    *block_p = block;
    return 0;
}

void *valloc(size_t size)
{
    return memalign(getpagesize(), size);
}

/* jemalloc rounds a size up to its alignment anyway. */
void *pvalloc(size_t size)
{
    return memalign(getpagesize(), size);
}

int malloc_trim(size_t pad)
{
    mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
    heap_arena_purge(true);
    return 1;
}
