/*
 * match.h - the queues of posted receives and unexpected messages.
 *
 * Both are plain lists, since a match is nearly always near the front. A search that gets past the
 * first few entries builds a hash index, one for each mask in use, which makes wildcards as cheap
 * as exact tags. Every indexed receive is older than every receive still in the list.
 */
#ifndef UCP_TAG_MATCH_H
#define UCP_TAG_MATCH_H

#include <ucp/base/request.h>

/* Removes and returns the oldest receive that takes the tag, or NULL. */
ucp_request_t *ucp_tag_posted_search(ucp_worker_tag_t *tags, ucp_tag_t tag);
void ucp_tag_posted_remove(ucp_worker_tag_t *tags, ucp_request_t *req);

/* The oldest message that such a receive would take, or NULL. */
ucp_recv_desc_t *ucp_tag_unexpected_search(ucp_worker_tag_t *tags, ucp_tag_t tag, ucp_tag_t mask);
void ucp_tag_unexpected_remove(ucp_worker_tag_t *tags, ucp_recv_desc_t *desc);

static inline bool ucp_tag_matches(ucp_tag_t sent, ucp_tag_t wanted, ucp_tag_t mask)
{
    return ((sent ^ wanted) & mask) == 0;
}

/* The search, with no call for an empty queue or a match at its front. */
static UCS_F_ALWAYS_INLINE ucp_recv_desc_t *ucp_tag_unexpected_find(ucp_worker_tag_t *tags,
                                                                    ucp_tag_t tag, ucp_tag_t mask)
{
    if (ucs_list_is_empty(&tags->unexpected)) {
        return NULL;
    }

    ucp_recv_desc_t *oldest = ucs_list_head(&tags->unexpected, ucp_recv_desc_t, link);
    return ucp_tag_matches(oldest->tag, tag, mask) ? oldest
                                                   : ucp_tag_unexpected_search(tags, tag, mask);
}

#endif
