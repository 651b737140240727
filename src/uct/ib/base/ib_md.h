/*
 * ib_md.h - one verbs device: its protection domain, its registrations and its address handles.
 *
 * Workers on any thread share a memory domain, so everything here is thread-safe.
 */
#ifndef UCT_IB_MD_H
#define UCT_IB_MD_H

#include <ucs/datastruct/hash.h>
#include <uct/base/uct_md.h>

#include <infiniband/verbs.h>
#include <pthread.h>

/** A registration, which is what a uct_mem_h of this domain points to. */
typedef struct uct_ib_region {
    ucs_list_link_t list;
    uintptr_t start, end;
    struct ibv_mr *mr; /**< NULL if the region is empty. */
    uint32_t lkey, rkey;
    unsigned users;
    unsigned remote_access; /**< IBV_ACCESS_REMOTE_*. */
    bool cached;
} uct_ib_region_t;

typedef struct uct_ib_regions {
    pthread_mutex_t lock;
    ucs_list_link_t cached;   /**< Still mapped, as far as is known; most recently used first. */
    ucs_list_link_t uncached; /**< These end with their last user. */
    unsigned num_cached;
    unsigned max_cached;
    bool watching;   /**< Holds a reference on the watcher of unmappings. */
    uint64_t cursor; /**< How many unmappings have been applied. */
} uct_ib_regions_t;

typedef struct uct_ib_md {
    uct_md_t super;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    uct_ib_regions_t regions;
    pthread_mutex_t ah_lock;
    ucs_hash_t ahs;
} uct_ib_md_t;

extern uct_tl_t uct_ud_tl;
extern uct_tl_t uct_rc_tl;

static inline uct_ib_md_t *uct_ib_md(uct_md_h md)
{
    return ucs_derived_of(md, uct_ib_md_t);
}

static inline const char *uct_ib_md_name(const uct_ib_md_t *md)
{
    return md->context->device->name;
}

/**
 * Log that an attempt to @a what failed with errno value @a err, and return the status. A shortage
 * of locked memory gets one warning per process instead.
 */
ucs_status_t uct_ib_md_failure(const uct_ib_md_t *md, ucs_log_level_t level, const char *what,
                               int err);

/** A handle that lives as long as @a md, or NULL. The padding of @a attr must be zero. */
struct ibv_ah *uct_ib_md_get_ah(uct_ib_md_t *md, struct ibv_ah_attr *attr);

void uct_ib_regions_init(uct_ib_md_t *md, unsigned max_cached);
void uct_ib_regions_cleanup(uct_ib_md_t *md);

/** Unpin what was unmapped, for a program that registers nothing more. */
void uct_ib_regions_collect(uct_ib_md_t *md);

ucs_status_t uct_ib_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p);
ucs_status_t uct_ib_mem_dereg(uct_md_h md, uct_mem_h memh);
void uct_ib_mem_retire(uct_md_h md, uct_mem_h memh);

/** Do a peer's put in software. False if no registration in use under @a rkey allows it. */
bool uct_ib_mem_write(uct_ib_md_t *md, uint64_t rkey, uint64_t address, const void *data,
                      size_t length);

#endif
