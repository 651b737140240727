/*
 * handle_table.c - growing and walking a table of ids.
 */
#include <ucs/datastruct/handle_table.h>

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

void ucs_handle_table_init(ucs_handle_table_t *table)
{
    *table = (ucs_handle_table_t){0};
}

void ucs_handle_table_cleanup(ucs_handle_table_t *table)
{
    free(table->slots);
    ucs_handle_table_init(table);
}

/* Only a full table grows, so the free list is exactly the new slots. */
ucs_status_t ucs_handle_table_grow(ucs_handle_table_t *table)
{
    size_t capacity = ucs_max(2 * (size_t)table->capacity, 16);
    ucs_handle_slot_t *slots =
        (capacity > UINT32_MAX) ? NULL : reallocarray(table->slots, capacity, sizeof(*slots));

    if (slots == NULL) {
        ucs_error("out of memory for a table of %zu ids", capacity);
        return UCS_ERR_NO_MEMORY;
    }
    for (size_t i = table->capacity; i < capacity; ++i) {
        slots[i] = (ucs_handle_slot_t){.generation = 1, .next_free = i + 1};
    }
    table->slots    = slots;
    table->capacity = capacity;
    return UCS_OK;
}

void *ucs_handle_table_next(const ucs_handle_table_t *table, size_t *iter)
{
    while (*iter < table->capacity) {
        void *object = table->slots[(*iter)++].object;
        if (object != NULL) {
            return object;
        }
    }
    return NULL;
}
