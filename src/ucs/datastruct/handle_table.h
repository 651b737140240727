/*
 * handle_table.h - ids that stand for local objects on the wire. Not thread-safe.
 *
 * An id is a slot's generation (high half, never 0) and its index (low half). Removing moves the
 * generation on, so a stale or made-up id finds nothing. All zeroes is an empty table.
 */
#ifndef UCS_HANDLE_TABLE_H
#define UCS_HANDLE_TABLE_H

#include <ucs/sys/compiler.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/** No object has this id. */
#define UCS_HANDLE_NULL 0

typedef struct {
    void *object; /**< NULL in a free slot. */
    uint32_t generation;
    uint32_t next_free;
} ucs_handle_slot_t;

typedef struct ucs_handle_table {
    ucs_handle_slot_t *slots;
    uint32_t capacity;
    uint32_t first_free; /**< Equals the capacity when the table is full. */
    uint32_t count;
} ucs_handle_table_t;

void ucs_handle_table_init(ucs_handle_table_t *table);

/** Frees the slots, not the objects. */
void ucs_handle_table_cleanup(ucs_handle_table_t *table);

ucs_status_t ucs_handle_table_grow(ucs_handle_table_t *table);

/** The next object, or NULL at the end; *iter starts at 0. The table may change between calls. */
void *ucs_handle_table_next(const ucs_handle_table_t *table, size_t *iter);

/** A new id for @a object, which is not NULL; UCS_HANDLE_NULL if out of memory (logged). */
static UCS_F_ALWAYS_INLINE uint64_t ucs_handle_table_insert(ucs_handle_table_t *table, void *object)
{
    if (ucs_unlikely(table->first_free == table->capacity) &&
        (ucs_handle_table_grow(table) != UCS_OK)) {
        return UCS_HANDLE_NULL;
    }

    uint32_t index          = table->first_free;
    ucs_handle_slot_t *slot = &table->slots[index];

    table->first_free = slot->next_free;
    slot->object      = object;
    ++table->count;
    return ((uint64_t)slot->generation << 32) | index;
}

/** The object of @a id, or NULL. Any value is safe. */
static UCS_F_ALWAYS_INLINE void *ucs_handle_table_lookup(const ucs_handle_table_t *table,
                                                         uint64_t id)
{
    uint32_t index = (uint32_t)id;

    if (ucs_unlikely((index >= table->capacity) ||
                     (table->slots[index].generation != (id >> 32)))) {
        return NULL;
    }
    return table->slots[index].object;
}

/** Retire @a id and return its object, or NULL. Any value is safe. */
static UCS_F_ALWAYS_INLINE void *ucs_handle_table_remove(ucs_handle_table_t *table, uint64_t id)
{
    void *object = ucs_handle_table_lookup(table, id);

    if (ucs_likely(object != NULL)) {
        ucs_handle_slot_t *slot = &table->slots[(uint32_t)id];

        slot->object      = NULL;
        slot->generation  = (slot->generation == UINT32_MAX) ? 1 : (slot->generation + 1);
        slot->next_free   = table->first_free;
        table->first_free = (uint32_t)id;
        --table->count;
    }
    return object;
}

END_C_DECLS

#endif
