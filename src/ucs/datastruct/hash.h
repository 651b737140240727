/*
 * hash.h - a map from any uint64_t to a pointer that is not NULL. Not thread-safe.
 *
 * Linear probing, at most half full. Deleting shifts entries back, so there are no tombstones and
 * a map that sees endless churn stays fast. All zeroes is an empty map.
 */
#ifndef UCS_HASH_H
#define UCS_HASH_H

#include <ucs/sys/compiler.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

typedef struct {
    uint64_t key;
    void *value; /**< NULL in a free slot. */
} ucs_hash_slot_t;

typedef struct ucs_hash {
    ucs_hash_slot_t *slots;
    size_t capacity; /**< 0 or a power of two. */
    size_t count;
} ucs_hash_t;

void ucs_hash_init(ucs_hash_t *hash);

/** Frees the slots, not the values, and leaves an empty map. */
void ucs_hash_cleanup(ucs_hash_t *hash);

/** Add @a key, or replace its value. Only adding can fail, with UCS_ERR_NO_MEMORY. */
ucs_status_t ucs_hash_put(ucs_hash_t *hash, uint64_t key, void *value);

/** Remove @a key and return its value; NULL if it was not there. */
void *ucs_hash_del(ucs_hash_t *hash, uint64_t key);

/**
 * The next entry, or NULL at the end; *iter starts at 0. Between calls, the entry just returned
 * may be deleted, but nothing else may change.
 */
ucs_hash_slot_t *ucs_hash_next(const ucs_hash_t *hash, size_t *iter);

/** Where the search for @a key starts. Every bit of the key counts. */
static UCS_F_ALWAYS_INLINE size_t ucs_hash_home(const ucs_hash_t *hash, uint64_t key)
{
    return ((key ^ (key >> 29)) * 0x9e3779b97f4a7c15ul) >> (64 - __builtin_ctzl(hash->capacity));
}

/** The slot that has @a key, or the free one that would. The map must have slots. */
static UCS_F_ALWAYS_INLINE ucs_hash_slot_t *ucs_hash_probe(const ucs_hash_t *hash, uint64_t key)
{
    size_t index = ucs_hash_home(hash, key);

    while ((hash->slots[index].value != NULL) && (hash->slots[index].key != key)) {
        index = (index + 1) & (hash->capacity - 1);
    }
    return &hash->slots[index];
}

/** The value of @a key, or NULL. */
static UCS_F_ALWAYS_INLINE void *ucs_hash_get(const ucs_hash_t *hash, uint64_t key)
{
    return (hash->count == 0) ? NULL : ucs_hash_probe(hash, key)->value;
}

END_C_DECLS

#endif
