/*
 * match.c - see match.h. Without memory for an index, a search just walks the list.
 */
#include <ucp/tag/match.h>
#include <ucp/tag/tag.h>

#include <stdlib.h>

#define UCP_TAG_SHORT_SEARCH 8 /* entries that are cheaper to look at than to index */
#define UCP_TAG_MAX_INDEXES  8 /* kept while empty; for unexpected messages, kept at all */

/* Returns how many indexes are left. */
static unsigned ucp_tag_prune_indexes(ucs_list_link_t *indexes, unsigned keep)
{
    ucp_tag_index_t *index, *next;
    unsigned count = ucs_list_length(indexes);

    ucs_list_for_each_safe (index, next, indexes, link) {
        if ((count > keep) && (index->num_keys == 0)) {
            ucp_tag_index_destroy(index);
            count--;
        }
    }
    return count;
}

static bool ucp_tag_posted_index(ucp_worker_tag_t *tags, ucp_request_t *req)
{
    ucp_tag_posted_t *posted = &req->posted;

    posted->index = ucp_tag_index_for_mask(&tags->posted_indexes, posted->mask);
    if (posted->index == NULL) {
        ucp_tag_prune_indexes(&tags->posted_indexes, UCP_TAG_MAX_INDEXES);
        posted->index = ucp_tag_index_create(&tags->posted_indexes, posted->mask);
        if (posted->index == NULL) {
            return false;
        }
    }
    ucs_list_del(&req->link);
    ucp_tag_index_insert(posted->index, &posted->node, posted->tag);
    posted->sequence = tags->sequence++;
    tags->num_indexed++;
    return true;
}

static ucp_request_t *ucp_tag_posted_find_indexed(ucp_worker_tag_t *tags, ucp_tag_t tag)
{
    ucp_request_t *oldest = NULL;
    ucp_tag_index_t *index;

    ucs_list_for_each (index, &tags->posted_indexes, link) {
        ucp_tag_node_t *node = (index->num_keys > 0) ? ucp_tag_index_find(index, tag) : NULL;

        if (node != NULL) {
            ucp_request_t *req = ucs_container_of(node, ucp_request_t, posted.node);

            if ((oldest == NULL) || (req->posted.sequence < oldest->posted.sequence)) {
                oldest = req;
            }
        }
    }
    return oldest;
}

/* After a long walk it indexes what it passed, so that no receive is passed often. */
static ucp_request_t *ucp_tag_posted_find_listed(ucp_worker_tag_t *tags, ucp_tag_t tag)
{
    ucp_request_t *req, *next;
    unsigned passed = 0;
    bool can_index  = true;

    ucs_list_for_each_safe (req, next, &tags->posted, link) {
        if (ucp_tag_matches(tag, req->posted.tag, req->posted.mask)) {
            return req;
        }
        if (++passed >= UCP_TAG_SHORT_SEARCH) {
            while (can_index && (req->posted.index == NULL)) {
                can_index = ucp_tag_posted_index(tags, ucp_request_first(&tags->posted));
            }
        }
    }
    return NULL;
}

ucp_request_t *ucp_tag_posted_search(ucp_worker_tag_t *tags, ucp_tag_t tag)
{
    ucp_request_t *req = (tags->num_indexed > 0) ? ucp_tag_posted_find_indexed(tags, tag) : NULL;

    if (req == NULL) {
        req = ucp_tag_posted_find_listed(tags, tag);
    }
    if (req != NULL) {
        ucp_tag_posted_remove(tags, req);
    }
    return req;
}

void ucp_tag_posted_remove(ucp_worker_tag_t *tags, ucp_request_t *req)
{
    ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
    if (req->posted.index == NULL) {
        ucs_list_del(&req->link);
    } else {
        ucp_tag_index_remove(req->posted.index, &req->posted.node);
        tags->num_indexed--;
    }
}

/* The index for a mask, with every message in it; NULL if there can be none. */
static ucp_tag_index_t *ucp_tag_unexpected_index(ucp_worker_tag_t *tags, ucp_tag_t mask)
{
    ucs_list_link_t *indexes = &tags->unexpected_indexes;
    ucp_tag_index_t *index   = ucp_tag_index_for_mask(indexes, mask);

    if (index == NULL) {
        if ((ucp_tag_prune_indexes(indexes, UCP_TAG_MAX_INDEXES - 1) == UCP_TAG_MAX_INDEXES) ||
            ((index = ucp_tag_index_create(indexes, mask)) == NULL)) {
            return NULL;
        }
        index->last_seen = &tags->unexpected;
    }

    while (index->last_seen->next != &tags->unexpected) {
        ucp_recv_desc_t *desc = ucs_container_of(index->last_seen->next, ucp_recv_desc_t, link);
        ucp_tag_entry_t *entry =
            (desc->entries == NULL) ? &desc->first_entry : malloc(sizeof(*entry));

        if (entry == NULL) {
            return NULL;
        }
        *entry        = (ucp_tag_entry_t){.index = index, .desc = desc, .next = desc->entries};
        desc->entries = entry;
        ucp_tag_index_insert(index, &entry->node, desc->tag);
        index->last_seen = &desc->link;
    }
    return index;
}

UCS_F_NOINLINE ucp_recv_desc_t *ucp_tag_unexpected_search(ucp_worker_tag_t *tags, ucp_tag_t tag,
                                                          ucp_tag_t mask)
{
    ucp_recv_desc_t *desc;
    ucp_tag_index_t *index;
    unsigned passed = 0;

    ucs_list_for_each (desc, &tags->unexpected, link) {
        if (ucp_tag_matches(desc->tag, tag, mask)) {
            return desc;
        }
        if ((++passed == UCP_TAG_SHORT_SEARCH) &&
            ((index = ucp_tag_unexpected_index(tags, mask)) != NULL)) {
            ucp_tag_node_t *node = ucp_tag_index_find(index, tag);

            return (node != NULL) ? ucs_container_of(node, ucp_tag_entry_t, node)->desc : NULL;
        }
    }
    return NULL;
}

void ucp_tag_unexpected_remove(ucp_worker_tag_t *tags, ucp_recv_desc_t *desc)
{
    while (desc->entries != NULL) {
        ucp_tag_entry_t *entry = desc->entries;

        if (entry->index->last_seen == &desc->link) {
            entry->index->last_seen = desc->link.prev;
        }
        ucp_tag_index_remove(entry->index, &entry->node);
        desc->entries = entry->next;
        if (entry != &desc->first_entry) {
            free(entry);
        }
    }
    ucs_list_del(&desc->link);
}

void ucp_tag_init_worker(ucp_worker_t *worker)
{
    ucp_worker_tag_t *tags = &worker->tag;

    ucs_list_head_init(&tags->posted);
    ucs_list_head_init(&tags->unexpected);
    ucs_list_head_init(&tags->posted_indexes);
    ucs_list_head_init(&tags->unexpected_indexes);
    tags->limit = ucp_tag_budget_configured(worker);
}

/* The user may have forgotten the receive long ago, so its callback does not run. */
static void ucp_tag_abandon(ucp_worker_tag_t *tags, ucp_request_t *req)
{
    ucp_tag_posted_remove(tags, req);
    ucp_dt_abandon(&req->cursor);
    if (req->flags & UCP_REQUEST_RELEASED) {
        ucp_request_put(req);
    }
}

void ucp_tag_cleanup_worker(ucp_worker_t *worker)
{
    ucp_worker_tag_t *tags = &worker->tag;
    ucp_tag_index_t *index;

    while (!ucs_list_is_empty(&tags->unexpected)) {
        ucp_recv_desc_t *desc = ucs_list_head(&tags->unexpected, ucp_recv_desc_t, link);

        ucp_tag_unexpected_remove(tags, desc);
        ucp_desc_put(&worker->descs, desc);
    }
    while (!ucs_list_is_empty(&tags->posted)) {
        ucp_tag_abandon(tags, ucp_request_first(&tags->posted));
    }
    ucs_list_for_each (index, &tags->posted_indexes, link) {
        size_t bucket = 0;
        ucp_tag_node_t *node;

        while ((node = ucp_tag_index_any(index, &bucket)) != NULL) {
            ucp_tag_abandon(tags, ucs_container_of(node, ucp_request_t, posted.node));
        }
    }
    ucp_tag_prune_indexes(&tags->posted_indexes, 0);
    ucp_tag_prune_indexes(&tags->unexpected_indexes, 0);
}
