/*
 * space.h - the heap's range of addresses, and the file behind it.
 *
 *     | a page | what the allocator was given | a page | unmapped, to grow into
 *
 * The two pages are never handed out, so the program cannot have changed their protection. Further
 * mappings of the file are made from them, and need no descriptor: a program may close any.
 */
#ifndef WEFT_HEAP_SPACE_H
#define WEFT_HEAP_SPACE_H

#include <heap/heap.h>

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#define HEAP_MAX_SIZE (UINT64_C(4) << 40)

typedef struct {
    int fd;
    uint32_t stamp;
    size_t size;
    ino_t inode;
} heap_file_t;

typedef struct {
    weft_heap_t heap;
    pthread_mutex_t lock; /* for starting and growing; a fork holds it */
    size_t page;
    ino_t inode;
    bool is_shared;       /* not before the start, nor in a child that could get no file */
    const char *obstacle; /* why not, after the start */
} heap_space_t;

extern heap_space_t heap_space;

/* Call once. */
void heap_space_start(void);

/* Addresses that were never used, and are left out of core files. NULL if there are no more. */
void *heap_space_take(size_t size, size_t alignment);

/* Returns the pages to the system, after which they read as zeros. Locked pages refuse, and
 * so does a heap that is overlaid. */
bool heap_space_release(void *address, size_t size);

/* Makes an empty file for a heap. Returns why it could not, or NULL. */
const char *heap_file_create(heap_file_t *file);

/* Records that the file is the one mapped at the base. */
void heap_space_adopt(const heap_file_t *file);

/* False once the program has closed the descriptor, whatever has its number now. */
bool heap_space_has_descriptor(void);

static inline size_t heap_space_used(void)
{
    /* Relaxed: whoever has a block got it after the growth that made room for it. */
    return atomic_load_explicit(&heap_space.heap.used, memory_order_relaxed);
}

static inline bool heap_space_contains(const void *address)
{
    return (uintptr_t)address - (uintptr_t)heap_space.heap.base < heap_space_used();
}

/* The first character of a setting in /proc or /sys, or of the choice that it has in brackets. */
char heap_read_setting(const char *path);

/*
 * The system calls themselves; NULL is a failure. MPIs patch the C library's functions to run code
 * that may allocate, and these are called under the allocator's locks.
 */
void *heap_map(void *hint, size_t size, int flags, int fd);
void *heap_remap(void *address, size_t old_size, size_t new_size, int flags, void *target);
void heap_unmap(void *address, size_t size);
void heap_advise(void *address, size_t size, int advice);

#endif
