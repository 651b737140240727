/*
 * mm_store.h - one sparse memfd for many allocations, so that they need no descriptor each.
 *
 *     | a byte for each page: 1 where a live part starts | parts |
 *
 * No offset is used twice, so a peer that still maps a freed part cannot reach a later one. Every
 * call here is thread-safe.
 */
#ifndef UCT_MM_STORE_H
#define UCT_MM_STORE_H

#include "mm_seg.h"

/** Whether an allocation of @a size goes into a store, given the limit on a file's size. */
bool uct_mm_store_takes(size_t size, size_t max_file_size);

/** Makes a sealed, empty file, and names it in @a id. Returns the call that failed, if any. */
typedef const char *uct_mm_store_file_func_t(uct_mm_seg_id_t *id, size_t size);

/** Given id.process and size: fills in the rest of the id, offset and store. Fails as a mapper. */
const char *uct_mm_store_take(uct_mm_seg_t *seg, size_t max_file_size,
                              uct_mm_store_file_func_t *make_file);

/** Follows a part's mapping, to keep the next one adjacent both in the file and in memory. */
void uct_mm_store_note_mapping(const uct_mm_seg_t *seg);

/** Returns the part's memory to the system. */
void uct_mm_store_give_back(uct_mm_seg_t *seg);

/** Whether a peer's store @a fd, of @a file_size bytes, has a live part where @a seg says. */
bool uct_mm_store_has_part(int fd, size_t file_size, const uct_mm_seg_t *seg);

#endif
