/*
 * ib_index.c - see ib_index.h. Finding is a binary search; a change costs a move of the array,
 * which is little beside the system call that causes it.
 */
#include "ib_index.h"

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

struct uct_ib_index_entry {
    uct_ib_range_t bounds;
    uintptr_t reach; /* the highest end, of this and all before it */
    uct_ib_range_t *range;
};

static void uct_ib_index_update(uct_ib_index_t *index, size_t from)
{
    for (size_t i = from; i < index->count; ++i) {
        index->entries[i].reach =
            ucs_max(index->entries[i].bounds.end, (i > 0) ? index->entries[i - 1].reach : 0);
    }
}

size_t uct_ib_index_seek(const uct_ib_index_t *index, uintptr_t address)
{
    size_t low = 0, high = index->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (index->entries[middle].bounds.start <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

uct_ib_range_t *uct_ib_index_next(const uct_ib_index_t *index, size_t *place, uintptr_t address)
{
    while ((*place > 0) && (index->entries[--*place].reach >= address)) {
        if (index->entries[*place].bounds.end >= address) {
            return index->entries[*place].range;
        }
    }
    return NULL;
}

bool uct_ib_index_add(uct_ib_index_t *index, uct_ib_range_t *range)
{
    if (index->count == index->room) {
        size_t room   = ucs_max(2 * index->room, 16UL);
        void *entries = realloc(index->entries, room * sizeof(*index->entries));

        if (entries == NULL) {
            return false;
        }
        index->entries = entries;
        index->room    = room;
    }

    size_t place                     = uct_ib_index_seek(index, range->start);
    struct uct_ib_index_entry *entry = &index->entries[place];

    memmove(entry + 1, entry, (index->count++ - place) * sizeof(*entry));
    *entry = (struct uct_ib_index_entry){.bounds = *range, .range = range};
    uct_ib_index_update(index, place);
    return true;
}

void uct_ib_index_remove(uct_ib_index_t *index, const uct_ib_range_t *range)
{
    size_t place = uct_ib_index_seek(index, range->start) - 1;

    while (index->entries[place].range != range) {
        --place;
    }
    memmove(&index->entries[place], &index->entries[place + 1],
            (--index->count - place) * sizeof(*index->entries));
    uct_ib_index_update(index, place);
}

void uct_ib_index_cleanup(uct_ib_index_t *index)
{
    free(index->entries);
}
