/*
 * keeper.h - a thread that does for the heap what the kernel does for private memory.
 *
 * Most systems give shared memory no transparent huge pages. So once the program has touched every
 * page of a chunk, the keeper asks for one: that takes no more memory, and the kernel puts it on
 * the node that has most of the chunk. It also returns free pages while nobody calls the allocator.
 */
#ifndef WEFT_HEAP_KEEPER_H
#define WEFT_HEAP_KEEPER_H

#include <stdbool.h>
#include <stddef.h>

/* It runs only while Weft has threads anyway: one left over would keep its process from ending. */
void heap_keeper_hold(void);
void heap_keeper_release(void);

/* The allocator has begun or ceased to use a range. */
void heap_keeper_note(const char *start, size_t length, bool is_used);

/* In a forked child, which has neither the thread nor its parent's huge pages. */
void heap_keeper_forget(void);

#endif
