/*
 * ib_index.h - ranges of addresses, which may overlap, in order of their starts.
 */
#ifndef UCT_IB_INDEX_H
#define UCT_IB_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uintptr_t start, end;
} uct_ib_range_t;

/** All zeros is an empty one. */
typedef struct {
    struct uct_ib_index_entry *entries;
    size_t count, room;
} uct_ib_index_t;

/** False without memory. The range must not change while it is there. */
bool uct_ib_index_add(uct_ib_index_t *index, uct_ib_range_t *range);
void uct_ib_index_remove(uct_ib_index_t *index, const uct_ib_range_t *range);
void uct_ib_index_cleanup(uct_ib_index_t *index);

/** Where a walk begins that is to see only the ranges which start at or before @a address. */
size_t uct_ib_index_seek(const uct_ib_index_t *index, uintptr_t address);

/** The walk's next range that ends at or after @a address, or NULL. It may be removed. */
uct_ib_range_t *uct_ib_index_next(const uct_ib_index_t *index, size_t *place, uintptr_t address);

#endif
