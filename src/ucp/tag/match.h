/*
 * match.h - the queues of posted receives and unexpected messages.
 *
 * Both are plain lists, since a match is nearly always near the front. A search that gets past the
 * first few entries builds a hash index, one for each mask in use, which makes wildcards as cheap
 * as exact tags. Every indexed receive is older than every receive still in the list.
 */
#ifndef UCP_TAG_MATCH_H
#define UCP_TAG_MATCH_H

#include <ucp/base/desc.h>
#include <ucp/base/tag_index.h>

typedef struct {
    ucp_tag_t tag;
    ucp_tag_t mask;
    ucp_tag_index_t *index; /* NULL while it is in the list */
    uint64_t sequence;      /* orders receives across indexes */
    ucp_tag_node_t node;
} ucp_tag_posted_t;

typedef struct {
    ucs_list_link_t posted;
    size_t num_indexed;
    ucs_list_link_t unexpected;
    ucs_list_link_t posted_indexes;
    ucs_list_link_t unexpected_indexes;
    uint64_t sequence;

    /* See budget.c. */
    size_t bytes;
    size_t limit;
    bool is_pausing;
    bool has_warned;
    size_t num_held;
    int timer_id; /* 0 unless payloads are held */
} ucp_tag_match_t;

void ucp_tag_match_init(ucp_worker_t *worker);
void ucp_tag_match_cleanup(ucp_worker_t *worker);

/* Removes and returns the oldest receive that takes the tag, or NULL. */
ucp_request_t *ucp_tag_posted_search(ucp_tag_match_t *tags, ucp_tag_t tag);
void ucp_tag_posted_remove(ucp_tag_match_t *tags, ucp_request_t *req);

/* The oldest message that such a receive would take, or NULL. */
ucp_recv_desc_t *ucp_tag_unexpected_find(ucp_tag_match_t *tags, ucp_tag_t tag, ucp_tag_t mask);
void ucp_tag_unexpected_remove(ucp_tag_match_t *tags, ucp_recv_desc_t *desc);

static inline bool ucp_tag_matches(ucp_tag_t sent, ucp_tag_t wanted, ucp_tag_t mask)
{
    return ((sent ^ wanted) & mask) == 0;
}

#endif
