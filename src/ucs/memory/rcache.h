/*
 * rcache.h - sharing registrations of memory, for a library that has a device of its own.
 *
 * Weft does not hear of munmap() here, so a region lasts only while someone holds it: users of the
 * same bytes at the same time share one registration. Do not unmap memory whose region is held.
 * Any thread may make any call, but the cache's operations must not call back into it.
 */
#ifndef UCS_RCACHE_H
#define UCS_RCACHE_H

#include <ucs/config/parser.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/stats/stats_fwd.h>

#include <sys/mman.h>

BEGIN_C_DECLS

/** The least alignment of a region's ends. */
#define UCS_PGT_ADDR_ALIGN 16ul

/** The same. */
#define UCS_RCACHE_MIN_ALIGNMENT UCS_PGT_ADDR_ALIGN

/** A cache. */
typedef struct ucs_rcache ucs_rcache_t;

/** A range of addresses. */
typedef struct ucs_pgt_region {
    unsigned long start; /**< Its first byte. */
    unsigned long end;   /**< The byte after its last. */
} ucs_pgt_region_t;

/** A registration. The user's struct starts with this, and is zeroed beyond it at first. */
typedef struct ucs_rcache_region {
    ucs_pgt_region_t super;     /**< The bytes to register. */
    ucs_list_link_t lru_list;   /**< The cache's own. */
    ucs_list_link_t unused;     /**< Keeps the layout. */
    ucs_list_link_t comp_list;  /**< The cache's own. */
    size_t alignment;           /**< Of both ends. */
    volatile uint32_t refcount; /**< How many hold it. */
    ucs_status_t status;        /**< UCS_OK. */
    uint8_t prot;               /**< PROT_READ and PROT_WRITE, as asked for. */
    uint64_t priv;              /**< The user's. */
} ucs_rcache_region_t;

/** How to register. @a context is the cache's, and @a arg is that of ucs_rcache_get(). */
typedef struct ucs_rcache_ops {
    /** Register @a region. @a flags is 0. */
    ucs_status_t (*mem_reg)(void *context, ucs_rcache_t *rcache, void *arg,
                            ucs_rcache_region_t *region, uint16_t flags);
    /** Undo that. */
    void (*mem_dereg)(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region);
    /** Never called, since regions that overlap stay apart. */
    void (*merge)(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *region);
    /** Optional. Describe @a region, for the warning that it was left held. */
    void (*dump_region)(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region, char *buf,
                        size_t max);
} ucs_rcache_ops_t;

/** The options of a cache. The events and limits are for idle regions, and it keeps none. */
typedef struct ucs_rcache_params {
    size_t region_struct_size;   /**< Of the user's struct. */
    int ucm_events;              /**< Has no effect. */
    int ucm_event_priority;      /**< Has no effect. */
    const ucs_rcache_ops_t *ops; /**< Must outlive the cache. */
    void *context;               /**< Passed to them. */
    int flags;                   /**< Has no effect. */
    unsigned long max_regions;   /**< Has no effect. */
    size_t max_size;             /**< Has no effect. */
    size_t max_unreleased;       /**< Has no effect. */
} ucs_rcache_params_t;

/** Called when a region that was invalidated has been deregistered. */
typedef void (*ucs_rcache_invalidate_comp_func_t)(void *arg);

/** Fill @a params for plain regions and no limits. The operations are still to be set. */
void ucs_rcache_set_default_params(ucs_rcache_params_t *params);

/** Returns UCS_OK, UCS_ERR_INVALID_PARAM or UCS_ERR_NO_MEMORY. @a name is for messages. */
ucs_status_t ucs_rcache_create(const ucs_rcache_params_t *params, const char *name,
                               ucs_stats_node_t *stats_parent, ucs_rcache_t **rcache_p);

/** Regions that are still held are deregistered, with a warning. */
void ucs_rcache_destroy(ucs_rcache_t *rcache);

/**
 * Hold a region that covers the range, widened to @a alignment, with at least the access @a prot.
 *
 * @return UCS_OK; UCS_ERR_INVALID_PARAM for an alignment that is no power of two, or a range past
 *         the end of memory; UCS_ERR_NO_MEMORY; or the error of mem_reg.
 */
ucs_status_t ucs_rcache_get(ucs_rcache_t *rcache, void *address, size_t length, size_t alignment,
                            int prot, void *arg, ucs_rcache_region_t **region_p);

/** Hold once more a region that the caller holds. */
void ucs_rcache_region_hold(ucs_rcache_t *rcache, ucs_rcache_region_t *region);

/** Let go of it once. The last to do so deregisters it. */
void ucs_rcache_region_put(ucs_rcache_t *rcache, ucs_rcache_region_t *region);

/** Keep later gets from finding a region that the caller holds. @a cb may be NULL. */
void ucs_rcache_region_invalidate(ucs_rcache_t *rcache, ucs_rcache_region_t *region,
                                  ucs_rcache_invalidate_comp_func_t cb, void *arg);

END_C_DECLS

#endif
