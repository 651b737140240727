/*
 * hash.c - growing, deleting from and walking the map.
 */
#include <ucs/datastruct/hash.h>

#include <ucs/debug/assert.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

void ucs_hash_init(ucs_hash_t *hash)
{
    *hash = (ucs_hash_t){0};
}

void ucs_hash_cleanup(ucs_hash_t *hash)
{
    free(hash->slots);
    ucs_hash_init(hash);
}

static ucs_status_t ucs_hash_grow(ucs_hash_t *hash)
{
    ucs_hash_t grown = {.capacity = ucs_max(2 * hash->capacity, 8), .count = hash->count};

    grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
    if (grown.slots == NULL) {
        ucs_error("out of memory for a hash table of %zu entries", hash->count + 1);
        return UCS_ERR_NO_MEMORY;
    }
    for (size_t i = 0; i < hash->capacity; ++i) {
        if (hash->slots[i].value != NULL) {
            *ucs_hash_probe(&grown, hash->slots[i].key) = hash->slots[i];
        }
    }
    free(hash->slots);
    *hash = grown;
    return UCS_OK;
}

ucs_status_t ucs_hash_put(ucs_hash_t *hash, uint64_t key, void *value)
{
    ucs_assert(value != NULL);
    if ((hash->count == hash->capacity / 2) && (ucs_hash_get(hash, key) == NULL) &&
        (ucs_hash_grow(hash) != UCS_OK)) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_hash_slot_t *slot = ucs_hash_probe(hash, key);
    hash->count += (slot->value == NULL);
    *slot = (ucs_hash_slot_t){key, value};
    return UCS_OK;
}

void *ucs_hash_del(ucs_hash_t *hash, uint64_t key)
{
    ucs_hash_slot_t *slot = (hash->count == 0) ? NULL : ucs_hash_probe(hash, key);

    if ((slot == NULL) || (slot->value == NULL)) {
        return NULL;
    }

    void *value = slot->value;
    size_t mask = hash->capacity - 1;
    size_t hole = slot - hash->slots;

    /* Fill the hole with each later entry whose search passes over it. */
    for (size_t i = (hole + 1) & mask; hash->slots[i].value != NULL; i = (i + 1) & mask) {
        if (((i - ucs_hash_home(hash, hash->slots[i].key)) & mask) >= ((i - hole) & mask)) {
            hash->slots[hole] = hash->slots[i];
            hole              = i;
        }
    }
    hash->slots[hole].value = NULL;
    --hash->count;
    return value;
}

/*
 * The walk goes once round, downwards from a free slot. No entry shifts past a free slot, so a
 * deletion moves only entries already seen. *iter packs the position with the steps taken.
 */
ucs_hash_slot_t *ucs_hash_next(const ucs_hash_t *hash, size_t *iter)
{
    if (hash->count == 0) {
        return NULL;
    }

    size_t index = *iter & UINT32_MAX, steps = *iter >> 32;
    while ((steps == 0) && (hash->slots[index].value != NULL)) {
        ++index;
    }
    while (++steps < hash->capacity) {
        index = (index - 1) & (hash->capacity - 1);
        if (hash->slots[index].value != NULL) {
            *iter = (steps << 32) | index;
            return &hash->slots[index];
        }
    }
    return NULL;
}
