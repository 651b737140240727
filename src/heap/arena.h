/*
 * arena.h - jemalloc's arenas on the shared space.
 */
#ifndef WEFT_HEAP_ARENA_H
#define WEFT_HEAP_ARENA_H

#include <heap/space.h>

#include <jemalloc/jemalloc.h>

/* The flags for mallocx() that choose this thread's shared arena; 0 if there is none. */
int heap_arena_flags(void);

/* Returns to the system the free pages that have lain unused for long enough, or all of them. */
void heap_arena_purge(bool is_total);

#endif
