/*
 * mpool.c - the slow paths of a pool: chunks, and the leak report.
 */
#include <ucs/datastruct/mpool.h>

#include <ucs/debug/log.h>
#include <ucs/stats/stats.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Starts each chunk. */
typedef struct ucs_mpool_chunk {
    struct ucs_mpool_chunk *next;
} ucs_mpool_chunk_t;

/* What ucs_mpool_t::data points into. */
typedef struct {
    ucs_mpool_data_t super;
    char name[64];
    UCS_STATS_NODE_DECLARE(stats)
    max_align_t priv[];
} ucs_mpool_state_t;

static ucs_mpool_state_t *ucs_mpool_state(const ucs_mpool_t *mp)
{
    return ucs_derived_of(mp->data, ucs_mpool_state_t);
}

enum {
    UCS_MPOOL_STAT_BYTES,
    UCS_MPOOL_STAT_OBJECTS
};

static const char *const ucs_mpool_stat_names[] = {"bytes", "objects", NULL};

static const ucs_mpool_ops_t ucs_mpool_heap_ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                                   .chunk_release = ucs_mpool_chunk_free};

void ucs_mpool_params_reset(ucs_mpool_params_t *params)
{
    *params = (ucs_mpool_params_t){.alignment       = UCS_CACHE_LINE,
                                   .elems_per_chunk = 128,
                                   .max_chunk_size  = 128 * UCS_MBYTE,
                                   .max_elems       = UINT_MAX,
                                   .grow_factor     = 1.0,
                                   .ops             = &ucs_mpool_heap_ops,
                                   .name            = ""};
}

static const char *ucs_mpool_params_fault(const ucs_mpool_params_t *params)
{
    if ((params->elem_size == 0) || (params->elem_size > UINT32_MAX)) {
        return "objects must have 1 byte to 4 GiB";
    } else if (!ucs_is_pow2(params->alignment) || (params->alignment > UCS_GBYTE)) {
        return "the alignment must be a power of two";
    } else if (params->align_offset > params->elem_size) {
        return "the aligned byte is outside the object";
    } else if ((params->elems_per_chunk == 0) || !(params->grow_factor >= 1.0)) {
        return "chunks must not be empty or shrink";
    } else if ((params->ops == NULL) || (params->ops->chunk_alloc == NULL) ||
               (params->ops->chunk_release == NULL)) {
        return "it has no way to allocate and release chunks";
    }
    return NULL;
}

ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *mp)
{
    const char *fault = ucs_mpool_params_fault(params);
    const char *name  = params->name ?: "";

    if (fault != NULL) {
        ucs_error("cannot create pool '%s': %s", name, fault);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_mpool_state_t *state = calloc(1, sizeof(*state) + params->priv_size);
    if (state == NULL) {
        ucs_error("out of memory for pool '%s'", name);
        return UCS_ERR_NO_MEMORY;
    }
    state->super = (ucs_mpool_data_t){
        .stride    = ucs_align_up(sizeof(ucs_mpool_elem_t) + params->elem_size, params->alignment),
        .alignment = params->alignment,
        .align_offset   = params->align_offset,
        .grow_factor    = params->grow_factor,
        .max_chunk_size = params->max_chunk_size,
        .next_count     = params->elems_per_chunk,
        .max_count      = params->max_elems,
        .ops            = params->ops,
        .name           = ucs_strncpy_safe(state->name, name, sizeof(state->name)),
    };
    UCS_STATS_NODE_ALLOC(&state->stats, ucs_mpool_stat_names, "pool %s", name);
    *mp = (ucs_mpool_t){.data = &state->super};
    return UCS_OK;
}

void ucs_mpool_cleanup(ucs_mpool_t *mp, int leak_check)
{
    ucs_mpool_data_t *data     = mp->data;
    const ucs_mpool_ops_t *ops = data->ops;
    size_t out                 = data->count;

    for (ucs_mpool_elem_t *elem = mp->freelist; (elem != NULL) && (out > 0); elem = elem->next) {
        if (ops->obj_cleanup != NULL) {
            ops->obj_cleanup(mp, elem + 1);
        }
        --out;
    }
    if (leak_check && (out > 0)) {
        ucs_warn("%zu of %zu objects were not returned to pool '%s'", out, data->count, data->name);
    }

    while (data->chunks != NULL) {
        ucs_mpool_chunk_t *chunk = data->chunks;

        data->chunks = chunk->next;
        ops->chunk_release(mp, chunk);
    }
    UCS_STATS_NODE_FREE(ucs_mpool_state(mp)->stats);
    free(data);
}

const char *ucs_mpool_name(ucs_mpool_t *mp)
{
    return mp->data->name;
}

void *ucs_mpool_priv(ucs_mpool_t *mp)
{
    return ucs_mpool_state(mp)->priv;
}

int ucs_mpool_is_empty(ucs_mpool_t *mp)
{
    return (mp->freelist == NULL) && (mp->data->count == mp->data->max_count);
}

void *ucs_mpool_get(ucs_mpool_t *mp)
{
    return ucs_mpool_get_inline(mp);
}

void ucs_mpool_put(void *obj)
{
    ucs_mpool_put_inline(obj);
}

/* Cuts a chunk into objects, and frees them so that they come out in address order. */
static void ucs_mpool_add_chunk(ucs_mpool_t *mp, ucs_mpool_chunk_t *chunk, size_t size)
{
    ucs_mpool_data_t *data = mp->data;
    size_t lead            = sizeof(ucs_mpool_elem_t) + data->align_offset;
    uintptr_t first        = ucs_align_up((uintptr_t)(chunk + 1) + lead, data->alignment) - lead;
    size_t count =
        ucs_min(((uintptr_t)chunk + size - first) / data->stride, data->max_count - data->count);

    chunk->next  = data->chunks;
    data->chunks = chunk;
    data->count += count;
    UCS_STATS_ADD(ucs_mpool_state(mp)->stats, UCS_MPOOL_STAT_BYTES, size);
    UCS_STATS_ADD(ucs_mpool_state(mp)->stats, UCS_MPOOL_STAT_OBJECTS, count);

    while (count-- > 0) {
        ucs_mpool_elem_t *elem = UCS_PTR_BYTE_OFFSET(first, count * data->stride);

        elem->mpool = mp;
        if (data->ops->obj_init != NULL) {
            data->ops->obj_init(mp, elem + 1, chunk);
        }
        ucs_mpool_put_inline(elem + 1);
    }
}

void *ucs_mpool_get_grow(ucs_mpool_t *mp)
{
    ucs_mpool_data_t *data = mp->data;
    size_t fitting         = ucs_max(data->max_chunk_size / data->stride, 1);
    size_t allowed         = ucs_min(fitting, data->max_count - data->count);
    size_t count           = ucs_min(data->next_count, allowed);
    size_t size            = sizeof(ucs_mpool_chunk_t) + data->alignment - 1 + count * data->stride;
    void *chunk;

    if ((count == 0) || (data->ops->chunk_alloc(mp, &size, &chunk) != UCS_OK)) {
        return NULL;
    }
    ucs_mpool_add_chunk(mp, chunk, size);
    data->next_count *= data->grow_factor;
    return ucs_mpool_get_inline(mp);
}

ucs_status_t ucs_mpool_chunk_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p)
{
    *chunk_p = malloc(*size_p);
    if (*chunk_p == NULL) {
        ucs_error("out of memory for %zu more bytes of pool '%s'%s", *size_p, mp->data->name,
                  ucs_errno_hint(ENOMEM));
        return UCS_ERR_NO_MEMORY;
    }
    return UCS_OK;
}

void ucs_mpool_chunk_free(ucs_mpool_t *mp, void *chunk)
{
    free(chunk);
}

/* A word before the chunk holds the length of its mapping, or 0 if it is on the heap. */
ucs_status_t ucs_mpool_hugetlb_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p)
{
    size_t page   = ucs_get_huge_page_size();
    size_t size   = *size_p + sizeof(size_t);
    size_t mapped = ((page != 0) && (size >= page / 2)) ? ucs_align_up(size, page) : 0;
    void *base    = MAP_FAILED;

    if (mapped != 0) {
        base = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB,
                    -1, 0);
    }
    if (base != MAP_FAILED) {
        *size_p = mapped - sizeof(size_t);
    } else if (ucs_mpool_chunk_malloc(mp, &size, &base) == UCS_OK) {
        mapped = 0;
    } else {
        return UCS_ERR_NO_MEMORY;
    }

    *(size_t *)base = mapped;
    *chunk_p        = (size_t *)base + 1;
    return UCS_OK;
}

void ucs_mpool_hugetlb_free(ucs_mpool_t *mp, void *chunk)
{
    size_t *base = (size_t *)chunk - 1;

    if (*base != 0) {
        munmap(base, *base);
    } else {
        free(base);
    }
}
