/*
 * desc.c - allocating descriptors, with a small cache in front of the heap.
 */
#include <ucp/base/desc.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UCP_DESC_MIN_CAPACITY 16UL
#define UCP_DESC_MAX_CACHED   (UCP_DESC_MIN_CAPACITY << (UCP_DESC_CLASSES - 1))
#define UCP_DESC_CACHE_BYTES  (2 * UCS_MBYTE)

static ucp_recv_desc_t **ucp_desc_free_list(ucp_desc_cache_t *cache, size_t capacity)
{
    return &cache->free[__builtin_ctzl(capacity / UCP_DESC_MIN_CAPACITY)];
}

/* The size is a peer's word, and the kernel might promise more than it has. */
static UCS_F_NOINLINE void *ucp_desc_allocate(size_t header, size_t size)
{
    bool is_plausible =
        (size <= UCS_GBYTE) || (size / sysconf(_SC_PAGESIZE) < (size_t)sysconf(_SC_PHYS_PAGES));

    return is_plausible ? malloc(header + size) : NULL;
}

bool ucp_desc_allocate_data(ucp_recv_desc_t *desc)
{
    char *data = desc->owns_data ? desc->data : ucp_desc_allocate(1, desc->length);

    if (data != NULL) {
        desc->data      = data;
        desc->owns_data = true;
    }
    return data != NULL;
}

ucp_recv_desc_t *ucp_desc_get(ucp_desc_cache_t *cache, size_t capacity)
{
    ucp_recv_desc_t *desc = NULL;

    if (capacity <= UCP_DESC_MAX_CACHED) {
        capacity = ucs_roundup_pow2(ucs_max(capacity, UCP_DESC_MIN_CAPACITY));
        desc     = *ucp_desc_free_list(cache, capacity);
    }
    if (desc != NULL) {
        *ucp_desc_free_list(cache, capacity) = (ucp_recv_desc_t *)desc->link.next;
        cache->bytes -= sizeof(*desc) + capacity;
    } else if ((desc = ucp_desc_allocate(sizeof(*desc), capacity)) == NULL) {
        return NULL;
    }

    memset(desc, 0, offsetof(ucp_recv_desc_t, first_entry));
    desc->data     = desc->storage;
    desc->capacity = capacity;
    return desc;
}

void ucp_desc_put(ucp_desc_cache_t *cache, ucp_recv_desc_t *desc)
{
    if (desc->owns_data) {
        free(desc->data);
    }
    if ((desc->capacity > UCP_DESC_MAX_CACHED) || (cache->bytes >= UCP_DESC_CACHE_BYTES)) {
        free(desc);
        return;
    }

    ucp_recv_desc_t **list = ucp_desc_free_list(cache, desc->capacity);
    desc->link.next        = (ucs_list_link_t *)*list;
    *list                  = desc;
    cache->bytes += sizeof(*desc) + desc->capacity;
}

void ucp_desc_put_all(ucp_desc_cache_t *cache, ucs_list_link_t *list)
{
    ucp_recv_desc_t *desc, *next;

    ucs_list_for_each_safe (desc, next, list, link) {
        ucp_desc_put(cache, desc);
    }
    ucs_list_head_init(list);
}

void ucp_desc_cache_cleanup(ucp_desc_cache_t *cache)
{
    for (unsigned i = 0; i < UCP_DESC_CLASSES; i++) {
        while (cache->free[i] != NULL) {
            ucp_recv_desc_t *desc = cache->free[i];

            cache->free[i] = (ucp_recv_desc_t *)desc->link.next;
            free(desc);
        }
    }
}
