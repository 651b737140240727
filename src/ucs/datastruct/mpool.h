/*
 * mpool.h - a pool of equal objects that grows by chunks. Not thread-safe.
 *
 * One word before each object links it while it is free and names its pool while it is out, so an
 * object keeps its contents between uses. UCC is compiled against the layouts of the pool, its
 * operations and its parameters.
 */
#ifndef UCS_MPOOL_H
#define UCS_MPOOL_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

struct ucs_mpool_chunk;
struct ucs_string_buffer;

typedef struct ucs_mpool ucs_mpool_t;
typedef struct ucs_mpool_data ucs_mpool_data_t;

/* Packed, since an odd align_offset leaves it unaligned. */
typedef union UCS_S_PACKED ucs_mpool_elem {
    union ucs_mpool_elem *next;
    ucs_mpool_t *mpool;
} ucs_mpool_elem_t;

struct ucs_mpool {
    ucs_mpool_elem_t *freelist;
    ucs_mpool_data_t *data;
};

typedef struct ucs_mpool_ops {
    /** Allocate at least *size_p bytes, and store how many there are. Logs its own failure. */
    ucs_status_t (*chunk_alloc)(ucs_mpool_t *mp, size_t *size_p, void **chunk_p);
    void (*chunk_release)(ucs_mpool_t *mp, void *chunk);
    /** Optional. Runs once per object, when its chunk is allocated. */
    void (*obj_init)(ucs_mpool_t *mp, void *obj, void *chunk);
    /** Optional. Runs once per object that is in the pool at clean-up. */
    void (*obj_cleanup)(ucs_mpool_t *mp, void *obj);
    /** Never called; it keeps the layout. */
    void (*obj_str)(ucs_mpool_t *mp, void *obj, struct ucs_string_buffer *strb);
} ucs_mpool_ops_t;

/** The pool's own state. Others may read the last two members. */
struct ucs_mpool_data {
    size_t stride; /**< From one object to the next. */
    size_t alignment;
    size_t align_offset;
    double grow_factor;
    size_t max_chunk_size;
    double next_count; /**< Of objects in the next chunk. */
    size_t count;      /**< Of objects in all chunks. */
    size_t max_count;
    struct ucs_mpool_chunk *chunks;
    const ucs_mpool_ops_t *ops;
    char *name;
};

/** Start from ucs_mpool_params_reset(), which sets the defaults in brackets. */
typedef struct ucs_mpool_params {
    size_t priv_size;           /**< Bytes for ucs_mpool_priv() [0]. */
    size_t elem_size;           /**< Bytes per object. */
    size_t align_offset;        /**< Which byte of an object is aligned [0]. */
    size_t alignment;           /**< A power of two [a cache line]. */
    int malloc_safe;            /**< Has no effect; it keeps the layout. */
    unsigned elems_per_chunk;   /**< Objects in the first chunk [128]. */
    size_t max_chunk_size;      /**< Bytes at which chunks stop growing [128 MiB]. */
    unsigned max_elems;         /**< Limit on objects [UINT_MAX]. */
    double grow_factor;         /**< Each chunk over the one before [1.0]. */
    const ucs_mpool_ops_t *ops; /**< Must outlive the pool [chunks from malloc]. */
    const char *name;           /**< For messages; copied. */
} ucs_mpool_params_t;

void ucs_mpool_params_reset(ucs_mpool_params_t *params);

/** Allocates no chunk yet. */
ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *mp);

/** Release every chunk. With @a leak_check, warn once if objects are still out. */
void ucs_mpool_cleanup(ucs_mpool_t *mp, int leak_check);

const char *ucs_mpool_name(ucs_mpool_t *mp);

void *ucs_mpool_priv(ucs_mpool_t *mp);

/** Whether the limit is reached and every object is out. */
int ucs_mpool_is_empty(ucs_mpool_t *mp);

/* The fast paths below, as functions. */
void *ucs_mpool_get(ucs_mpool_t *mp);
void ucs_mpool_put(void *obj);

/** The slow path of a get. */
void *ucs_mpool_get_grow(ucs_mpool_t *mp);

/* Chunks from the heap. */
ucs_status_t ucs_mpool_chunk_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p);
void ucs_mpool_chunk_free(ucs_mpool_t *mp, void *chunk);

/* Chunks of huge pages where they fill at least half of one and some are free; else the heap. */
ucs_status_t ucs_mpool_hugetlb_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p);
void ucs_mpool_hugetlb_free(ucs_mpool_t *mp, void *chunk);

/** An object, or NULL at the limit (silently) or when out of memory (logged). */
static UCS_F_ALWAYS_INLINE void *ucs_mpool_get_inline(ucs_mpool_t *mp)
{
    ucs_mpool_elem_t *header = mp->freelist;

    if (ucs_unlikely(header == NULL)) {
        return ucs_mpool_get_grow(mp);
    }
    mp->freelist  = header->next;
    header->mpool = mp;
    return header + 1;
}

/** The pool of an object that is out. */
static UCS_F_ALWAYS_INLINE ucs_mpool_t *ucs_mpool_obj_owner(void *obj)
{
    return ((ucs_mpool_elem_t *)obj - 1)->mpool;
}

static UCS_F_ALWAYS_INLINE void ucs_mpool_put_inline(void *obj)
{
    ucs_mpool_elem_t *header = (ucs_mpool_elem_t *)obj - 1;
    ucs_mpool_t *mp          = header->mpool;

    header->next = mp->freelist;
    mp->freelist = header;
}

END_C_DECLS

#endif
