/*
 * tag_index.c - a chained hash table of rings; see tag_index.h.
 */
#include <ucp/base/tag_index.h>

#include <stdlib.h>

#define UCP_TAG_INDEX_FIRST_SHIFT (64 - 6)

static size_t ucp_tag_index_size(unsigned shift)
{
    return UCS_BIT(64 - shift);
}

static ucp_tag_node_t **ucp_tag_index_bucket(ucp_tag_index_t *index, ucp_tag_t key)
{
    /* Tags count in any field; the fold keeps the high fields from hashing to few buckets. */
    return &index->buckets[((key ^ (key >> 32)) * 0x9e3779b97f4a7c15UL) >> index->shift];
}

/* The pointer to the oldest entry with this key, or to the NULL that ends its chain. */
static ucp_tag_node_t **ucp_tag_index_slot(ucp_tag_index_t *index, ucp_tag_t key)
{
    ucp_tag_node_t **slot = ucp_tag_index_bucket(index, key);

    while ((*slot != NULL) && ((*slot)->key != key)) {
        slot = &(*slot)->chain;
    }
    return slot;
}

/* Without memory the chains just get longer. */
static void ucp_tag_index_grow(ucp_tag_index_t *index)
{
    size_t old_size          = ucp_tag_index_size(index->shift);
    ucp_tag_node_t **old     = index->buckets;
    ucp_tag_node_t **buckets = calloc(old_size * 4, sizeof(ucp_tag_node_t *));

    if (buckets == NULL) {
        return;
    }
    index->buckets = buckets;
    index->shift -= 2;
    for (size_t i = 0; i < old_size; i++) {
        for (ucp_tag_node_t *node = old[i], *next; node != NULL; node = next) {
            ucp_tag_node_t **bucket = ucp_tag_index_bucket(index, node->key);

            next        = node->chain;
            node->chain = *bucket;
            *bucket     = node;
        }
    }
    free(old);
}

ucp_tag_index_t *ucp_tag_index_create(ucs_list_link_t *indexes, ucp_tag_t mask)
{
    ucp_tag_index_t *index = calloc(1, sizeof(*index));

    if (index == NULL) {
        return NULL;
    }
    index->mask    = mask;
    index->shift   = UCP_TAG_INDEX_FIRST_SHIFT;
    index->buckets = calloc(ucp_tag_index_size(index->shift), sizeof(ucp_tag_node_t *));
    if (index->buckets == NULL) {
        free(index);
        return NULL;
    }
    ucs_list_add_tail(indexes, &index->link);
    return index;
}

void ucp_tag_index_destroy(ucp_tag_index_t *index)
{
    ucs_list_del(&index->link);
    free(index->buckets);
    free(index);
}

ucp_tag_index_t *ucp_tag_index_for_mask(ucs_list_link_t *indexes, ucp_tag_t mask)
{
    ucp_tag_index_t *index;

    ucs_list_for_each (index, indexes, link) {
        if (index->mask == mask) {
            return index;
        }
    }
    return NULL;
}

void ucp_tag_index_insert(ucp_tag_index_t *index, ucp_tag_node_t *node, ucp_tag_t tag)
{
    node->key = tag & index->mask;

    ucp_tag_node_t **slot = ucp_tag_index_slot(index, node->key);
    if (*slot != NULL) {
        ucs_list_add_tail(&(*slot)->ring, &node->ring);
        return;
    }

    ucs_list_head_init(&node->ring);
    node->chain = NULL;
    *slot       = node;
    if (++index->num_keys * 2 > ucp_tag_index_size(index->shift)) {
        ucp_tag_index_grow(index);
    }
}

void ucp_tag_index_remove(ucp_tag_index_t *index, ucp_tag_node_t *node)
{
    ucp_tag_node_t **slot = ucp_tag_index_slot(index, node->key);

    if (ucs_list_is_empty(&node->ring)) {
        *slot = node->chain;
        index->num_keys--;
        return;
    }
    if (*slot == node) {
        *slot          = ucs_container_of(node->ring.next, ucp_tag_node_t, ring);
        (*slot)->chain = node->chain;
    }
    ucs_list_del(&node->ring);
}

ucp_tag_node_t *ucp_tag_index_find(ucp_tag_index_t *index, ucp_tag_t tag)
{
    return *ucp_tag_index_slot(index, tag & index->mask);
}

ucp_tag_node_t *ucp_tag_index_any(const ucp_tag_index_t *index, size_t *bucket)
{
    if (index->num_keys == 0) {
        return NULL;
    }
    while (index->buckets[*bucket] == NULL) {
        ++*bucket;
    }
    return index->buckets[*bucket];
}
