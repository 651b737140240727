/*
 * desc.h - messages that have arrived and that the user has not finished with.
 */
#ifndef UCP_DESC_H
#define UCP_DESC_H

#include <ucp/base/tag_index.h>

#define UCP_DESC_CLASSES 13 /* room for 16 bytes, 32, and so on; larger ones are not cached */

typedef enum {
    UCP_DESC_WHOLE,    /* the payload is here */
    UCP_DESC_ARRIVING, /* a request of the library's is filling it in */
    UCP_DESC_OFFERED,  /* the payload is with its sender, and the storage holds the offer */
    UCP_DESC_HELD      /* the same, but only because this side asked for a pause */
} ucp_desc_state_t;

struct ucp_recv_desc {
    ucs_list_link_t link;
    ucp_tag_t tag;
    size_t length; /* of the payload */
    char *data;    /* within the storage, or a block of its own from malloc */
    uint64_t ep_id;
    uint64_t sync_id;            /* wants to hear of the match, unless 0 */
    uint64_t serial;             /* by which its sender may recall it, unless it is an offer */
    uint64_t arrival;            /* orders the worker's unexpected messages */
    ucs_list_link_t sender_link; /* in its endpoint's held or recallable list; zeros if neither */
    ucp_tag_entry_t *entries;    /* its places in the indexes of the unexpected queue */
    ucp_request_t *receiver;     /* waits for the rest to arrive */
    size_t capacity;             /* of the storage */
    uint16_t offer_size;         /* with its key */
    uint8_t state;               /* ucp_desc_state_t */
    ucs_status_t status;         /* why the payload will never be whole */
    bool owns_data;
    bool is_lent;                /* to an active message handler that has not returned */
    bool is_released;            /* by that handler */
    ucp_tag_entry_t first_entry; /* saves an allocation, and a cache miss in a deep queue */
    _Alignas(16) char storage[];
};

/* A burst of messages would otherwise grow and trim the heap, and fault on every page. */
typedef struct {
    ucp_recv_desc_t *free[UCP_DESC_CLASSES];
    size_t bytes;
} ucp_desc_cache_t;

/* A whole, empty descriptor with at least this much storage; NULL, unlogged, without memory. */
ucp_recv_desc_t *ucp_desc_get(ucp_desc_cache_t *cache, size_t capacity);

/* Gives a descriptor a block for its whole payload. False, unlogged, without memory. */
bool ucp_desc_allocate_data(ucp_recv_desc_t *desc);

void ucp_desc_put(ucp_desc_cache_t *cache, ucp_recv_desc_t *desc);
void ucp_desc_put_all(ucp_desc_cache_t *cache, ucs_list_link_t *list);
void ucp_desc_cache_cleanup(ucp_desc_cache_t *cache);

/* The user names a descriptor by its data, so this many bytes before the data point back at it. */
#define UCP_DESC_BACKLINK sizeof(ucp_recv_desc_t *)

static inline void *ucp_desc_expose(ucp_recv_desc_t *desc)
{
    __builtin_memcpy(desc->data - UCP_DESC_BACKLINK, &desc, UCP_DESC_BACKLINK);
    return desc->data;
}

static inline ucp_recv_desc_t *ucp_desc_of_data(const void *data)
{
    ucp_recv_desc_t *desc;

    __builtin_memcpy(&desc, (const char *)data - UCP_DESC_BACKLINK, UCP_DESC_BACKLINK);
    return desc;
}

#endif
