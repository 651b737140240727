/*
 * ib_md.h - one verbs device: its protection domain, its registrations and its address handles.
 *
 * Workers on any thread share a memory domain, so everything here is thread-safe.
 */
#ifndef UCT_IB_MD_H
#define UCT_IB_MD_H

#include "ib_index.h"
#include "ib_mapping.h"

#include <ucs/async/async.h>
#include <ucs/datastruct/hash.h>
#include <uct/base/uct_md.h>

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

/** A registration, which is what a uct_mem_h of this domain points to. */
typedef struct uct_ib_region {
    uct_ib_range_t range;
    ucs_list_link_t list;
    struct ibv_mr *mr;
    uint32_t lkey, rkey;
    unsigned users;
    unsigned access; /**< IBV_ACCESS_*. */
    bool is_indexed; /**< Still mapped, as far as is known, and so may be found. */
    bool is_standing;
    bool is_watched;
    bool is_heap;
} uct_ib_region_t;

#define UCT_IB_NUM_REFUSED 4

/** A mapping that cannot be cached. Finding that out again can take milliseconds. */
typedef struct {
    uct_ib_mapping_t mapping;
    unsigned uses_left; /**< Nothing tells when it goes, so it is believed only so often. */
} uct_ib_refused_t;

typedef struct uct_ib_regions {
    pthread_mutex_t lock;
    uct_ib_index_t index;
    ucs_list_link_t cached;   /**< Indexed and not standing; most recently used first. */
    ucs_list_link_t uncached; /**< These end with their last user. */
    unsigned num_cached;
    unsigned max_cached;
    unsigned transfer_access; /**< Relaxed ordering, or 0. */
    const char *why_no_cache; /**< NULL if there is one, or the user wants none. */
    bool watching;            /**< Holds a reference on the watcher of unmappings. */
    uint64_t cursor;          /**< How many unmappings have been applied. */
    uct_ib_refused_t refused[UCT_IB_NUM_REFUSED];
    unsigned num_refused; /**< Ever. */
} uct_ib_regions_t;

typedef struct {
    unsigned max_cached;
    ucs_ternary_auto_value_t fork_init;
    ucs_ternary_auto_value_t relaxed_ordering;
} uct_ib_md_config_t;

/** A timer that is fired when a port goes down or comes back. */
typedef struct {
    ucs_list_link_t link;
    ucs_async_timer_t *timer;
} uct_ib_listener_t;

typedef struct uct_ib_md {
    uct_md_t super;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    bool is_efa;
    ucs_cpu_set_t local_cpus;
    _Atomic uint64_t down_ports; /**< By number, as events have told. */
    pthread_mutex_t listeners_lock;
    ucs_list_link_t listeners;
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

void uct_ib_md_listen(uct_ib_md_t *md, uct_ib_listener_t *listener, ucs_async_timer_t *timer);
void uct_ib_md_unlisten(uct_ib_md_t *md, uct_ib_listener_t *listener);

/** Whether none of the processors that this thread may use is near the device. */
bool uct_ib_md_is_far(const uct_ib_md_t *md);

void uct_ib_regions_init(uct_ib_md_t *md, const uct_ib_md_config_t *config, bool is_fork_safe);
void uct_ib_regions_cleanup(uct_ib_md_t *md);

/** Unpin what was unmapped, for a program that registers nothing more. */
void uct_ib_regions_collect(uct_ib_md_t *md);

ucs_status_t uct_ib_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p);
ucs_status_t uct_ib_mem_dereg(uct_md_h md, uct_mem_h memh);
void uct_ib_mem_retire(uct_md_h md, uct_mem_h memh, unsigned flags);
void uct_ib_mem_share(uct_md_h md, uct_mem_h memh);

/** Do a peer's put in software. False if no registration in use under @a rkey allows it. */
bool uct_ib_mem_write(uct_ib_md_t *md, uint64_t rkey, uint64_t address, const void *data,
                      size_t length);

#endif
