/*
 * tag_index.h - finds the oldest entry whose tag, under one mask, has a given value.
 *
 * Entries with equal keys form a ring in the order of insertion. Only a ring's oldest entry is in
 * a bucket's chain, so many equal keys do not slow down the search for another.
 */
#ifndef UCP_TAG_INDEX_H
#define UCP_TAG_INDEX_H

#include <ucp/base/types.h>

typedef struct ucp_tag_node {
    ucp_tag_t key;
    struct ucp_tag_node *chain;
    ucs_list_link_t ring;
} ucp_tag_node_t;

typedef struct {
    ucs_list_link_t link; /* among the indexes of one queue */
    ucp_tag_t mask;
    size_t num_keys;
    unsigned shift; /* 64 less the logarithm of the number of buckets */
    ucp_tag_node_t **buckets;
    ucs_list_link_t *last_seen; /* for the unexpected queue, which is indexed on demand */
} ucp_tag_index_t;

/* A posted receive. */
typedef struct {
    ucp_tag_t tag;
    ucp_tag_t mask;
    ucp_tag_index_t *index; /* NULL while it is in the plain list */
    uint64_t sequence;      /* orders receives across indexes */
    ucp_tag_node_t node;
} ucp_tag_posted_t;

/* An unexpected message's place in one index. */
typedef struct ucp_tag_entry {
    ucp_tag_node_t node;
    ucp_tag_index_t *index;
    ucp_recv_desc_t *desc;
    struct ucp_tag_entry *next;
} ucp_tag_entry_t;

/* Makes an index and appends it to a list. Returns NULL without memory. */
ucp_tag_index_t *ucp_tag_index_create(ucs_list_link_t *indexes, ucp_tag_t mask);
void ucp_tag_index_destroy(ucp_tag_index_t *index);
ucp_tag_index_t *ucp_tag_index_for_mask(ucs_list_link_t *indexes, ucp_tag_t mask);

void ucp_tag_index_insert(ucp_tag_index_t *index, ucp_tag_node_t *node, ucp_tag_t tag);
void ucp_tag_index_remove(ucp_tag_index_t *index, ucp_tag_node_t *node);
ucp_tag_node_t *ucp_tag_index_find(ucp_tag_index_t *index, ucp_tag_t tag);

/* For emptying an index: some entry, or NULL. *bucket starts at 0. */
ucp_tag_node_t *ucp_tag_index_any(const ucp_tag_index_t *index, size_t *bucket);

#endif
