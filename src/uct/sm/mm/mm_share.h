/*
 * mm_share.h - finds, by address, the program's memory that peers can map: what a domain has
 * allocated, and the shared heap. Every call here is thread-safe.
 */
#ifndef UCT_MM_SHARE_H
#define UCT_MM_SHARE_H

#include "mm_seg.h"

#include <heap/heap.h>
#include <uct/api/uct_ext.h>

/** The shared heap, as one domain offers it. */
typedef struct uct_mm_heap {
    const weft_heap_t *heap; /**< NULL if there is none. */
    uct_mm_seg_id_t id;
    uct_mm_offer_t file;
} uct_mm_heap_t;

typedef struct uct_mm_share {
    uct_shared_range_t range;
    uct_mm_seg_id_t id;
    size_t offset; /**< For uct_mm_seg_attach_part(). */
} uct_mm_share_t;

/** Finds the heap, if its library was preloaded. The first call warns if it is not shared. */
void uct_mm_heap_open(uct_mm_heap_t *heap, const char *dir);
void uct_mm_heap_close(uct_mm_heap_t *heap);

/** Lists an allocation. Without memory it is merely not found. */
void uct_mm_share_add(uct_mm_seg_t *seg);
void uct_mm_share_remove(uct_mm_seg_t *seg);

bool uct_mm_share_find(const uct_mm_mapper_t *mapper, const uct_mm_heap_t *heap,
                       const void *address, size_t length, uct_mm_share_t *share);

#endif
