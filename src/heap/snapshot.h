/*
 * snapshot.h - a copy of the heap for a forked child. The space's lock is held throughout, and so
 * are the allocator's: nothing here may allocate.
 */
#ifndef WEFT_HEAP_SNAPSHOT_H
#define WEFT_HEAP_SNAPSHOT_H

#include <heap/space.h>

typedef struct {
    char *copy; /* NULL if there was no memory for one */
    size_t length;
    heap_file_t file;
    const char *obstacle; /* why there is no file, so that the copy is private; or NULL */
} heap_snapshot_t;

/* In the parent, before the fork and after it. */
void heap_snapshot_take(heap_snapshot_t *snapshot);
void heap_snapshot_drop(const heap_snapshot_t *snapshot);

/* In the child: puts the copy in the heap's place. After a failure the heap must not be touched. */
bool heap_snapshot_install(const heap_snapshot_t *snapshot);

#endif
