/*
 * ib_region.c - memory registration and its cache.
 *
 * A registration pins the pages that were mapped when it was made, so it is cached only if the
 * kernel will report their unmapping, and reused only after every report so far has been applied.
 * Whenever either is in doubt, the memory is registered anew. A standing region needs no report,
 * since its owner vouches for it, but heeds one.
 */
#include "ib_library.h"
#include "ib_md.h"
#include "ib_watch.h"

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define UCT_IB_WRITE_FLAGS \
    (UCT_MD_MEM_ACCESS_LOCAL_WRITE | UCT_MD_MEM_ACCESS_REMOTE_PUT | UCT_MD_MEM_ACCESS_REMOTE_ATOMIC)

#define UCT_IB_REMOTE_ACCESS \
    (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

#define UCT_IB_REFUSED_USES 32

void uct_ib_regions_init(uct_ib_md_t *md, const uct_ib_md_config_t *config, bool is_fork_safe)
{
    uct_ib_regions_t *regions = &md->regions;

    pthread_mutex_init(&regions->lock, NULL);
    ucs_list_head_init(&regions->cached);
    ucs_list_head_init(&regions->uncached);
    if (config->max_cached != 0) {
        regions->why_no_cache =
            uct_ib_watch_why_not()
                ?: (is_fork_safe ? NULL : "a fork could take their pages (see UCX_IB_FORK_INIT)");
    }
    regions->max_cached = (regions->why_no_cache == NULL) ? config->max_cached : 0;
    if ((config->relaxed_ordering != UCS_NO) && (uct_ib_newer.reg_mr_iova2 != NULL)) {
        regions->transfer_access = UCT_IB_ACCESS_RELAXED;
    }
}

static void uct_ib_region_destroy(uct_ib_region_t *region)
{
    ibv_dereg_mr(region->mr);
    ucs_list_del(&region->list);
    free(region);
}

/* Keeps a region from being found, and frees it if nobody uses it. */
static void uct_ib_region_withdraw(uct_ib_regions_t *regions, uct_ib_region_t *region)
{
    if (region->is_indexed) {
        uct_ib_index_remove(&regions->index, &region->range);
        regions->num_cached -= !region->is_standing;
        region->is_indexed = false;
        ucs_list_del(&region->list);
        ucs_list_add_tail(&regions->uncached, &region->list);
    }
    if (region->users == 0) {
        uct_ib_region_destroy(region);
    }
}

static void uct_ib_regions_empty_cache(uct_ib_regions_t *regions)
{
    uct_ib_region_t *region, *tmp;

    ucs_list_for_each_safe (region, tmp, &regions->cached, list) {
        uct_ib_region_withdraw(regions, region);
    }
}

void uct_ib_regions_cleanup(uct_ib_md_t *md)
{
    uct_ib_region_t *region, *tmp;

    uct_ib_regions_empty_cache(&md->regions);
    ucs_list_for_each_safe (region, tmp, &md->regions.uncached, list) {
        uct_ib_region_destroy(region);
    }
    if (md->regions.watching) {
        uct_ib_watch_stop();
    }
    uct_ib_index_cleanup(&md->regions.index);
    pthread_mutex_destroy(&md->regions.lock);
}

static uct_ib_region_t *uct_ib_regions_next(uct_ib_regions_t *regions, size_t *place, uintptr_t end)
{
    return (uct_ib_region_t *)uct_ib_index_next(&regions->index, place, end);
}

static void uct_ib_regions_update(uct_ib_regions_t *regions)
{
    uct_ib_region_t *region;
    uintptr_t start, end;

    while (regions->watching && uct_ib_watch_next(&regions->cursor, &start, &end)) {
        size_t place = uct_ib_index_seek(&regions->index, end - 1);

        while ((region = uct_ib_regions_next(regions, &place, start + 1)) != NULL) {
            if (region->is_watched) {
                uct_ib_region_withdraw(regions, region);
            }
        }
    }
}

void uct_ib_regions_collect(uct_ib_md_t *md)
{
    if (pthread_mutex_trylock(&md->regions.lock) == 0) {
        uct_ib_regions_update(&md->regions);
        pthread_mutex_unlock(&md->regions.lock);
    }
}

static unsigned uct_ib_access(const uct_ib_md_t *md, unsigned flags)
{
    bool has_atomics = md->limits.atomic_cap != IBV_ATOMIC_NONE;

    return ((flags & UCT_IB_WRITE_FLAGS) ? IBV_ACCESS_LOCAL_WRITE : 0) |
           ((flags & UCT_MD_MEM_FLAG_TRANSFER) ? md->regions.transfer_access : 0) |
           ((flags & UCT_MD_MEM_ACCESS_REMOTE_GET) ? IBV_ACCESS_REMOTE_READ : 0) |
           ((flags & UCT_MD_MEM_ACCESS_REMOTE_PUT) ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (((flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) && has_atomics) ? IBV_ACCESS_REMOTE_ATOMIC
                                                                       : 0);
}

/* A key that a peer gets allows no more than was asked for, unless its memory was mapped so. */
static bool uct_ib_region_serves(const uct_ib_region_t *region, unsigned access, unsigned flags)
{
    if ((flags & UCT_MD_MEM_FLAG_TRANSFER) &&
        (region->is_standing || !(access & UCT_IB_REMOTE_ACCESS))) {
        return !(access & ~region->access & ~UCT_IB_ACCESS_RELAXED);
    }
    return !region->is_standing && (region->access == (access | IBV_ACCESS_LOCAL_WRITE));
}

static uct_ib_region_t *uct_ib_regions_search(uct_ib_regions_t *regions, uct_ib_range_t range,
                                              unsigned access, unsigned flags)
{
    uct_ib_region_t *region, *found = NULL;

    size_t place = uct_ib_index_seek(&regions->index, range.start);
    while ((region = uct_ib_regions_next(regions, &place, range.end)) != NULL) {
        if (uct_ib_region_serves(region, access, flags) &&
            ((found == NULL) || region->is_standing)) {
            found = region;
        }
    }
    return found;
}

static uct_ib_region_t *uct_ib_regions_find(uct_ib_regions_t *regions, uct_ib_range_t range,
                                            unsigned access, unsigned flags)
{
    uct_ib_region_t *region = uct_ib_regions_search(regions, range, access, flags);

    /*
     * Another thread's unmapping may be unreported yet, and the address in use again. Not on the
     * heap, though: malloc holds its lock until the report is read.
     */
    if ((region != NULL) && !region->is_standing && !region->is_heap) {
        bool is_current = uct_ib_watch_is_current();

        uct_ib_regions_update(regions);
        region = is_current ? uct_ib_regions_search(regions, range, access, flags) : NULL;
    }
    if (region == NULL) {
        return NULL;
    }

    ++region->users;
    if (!region->is_standing) {
        ucs_list_del(&region->list);
        ucs_list_add_head(&regions->cached, &region->list);
    }
    return region;
}

static struct ibv_mr *uct_ib_pin(uct_ib_md_t *md, uct_ib_range_t range, size_t alignment,
                                 unsigned access)
{
    uintptr_t start = ucs_align_down(range.start, alignment);
    size_t length   = ucs_align_up(range.end, alignment) - start;

    /* Many of EFA's cards refuse remote access, which UD checks and carries out in software. */
    access &= md->is_efa ? IBV_ACCESS_LOCAL_WRITE : ~0U;
    return (access & UCT_IB_ACCESS_RELAXED)
               ? uct_ib_newer.reg_mr_iova2(md->pd, (void *)start, length, start, access)
               : (ibv_reg_mr)(md->pd, (void *)start, length, access);
}

static bool uct_ib_region_pin(uct_ib_md_t *md, uct_ib_region_t *region, unsigned access)
{
    region->mr = uct_ib_pin(md, region->range, 1, access);

    /* After ibv_fork_init() it is marked with madvise(), which refuses a part of a hugetlb page. */
    if ((region->mr == NULL) && (errno == EINVAL) && (ucs_get_huge_page_size() != 0)) {
        region->mr = uct_ib_pin(md, region->range, ucs_get_huge_page_size(), access);
    }
    if (region->mr == NULL) {
        return false;
    }

    region->access = access;
    region->lkey   = region->mr->lkey;
    region->rkey   = md->is_efa ? region->mr->lkey : region->mr->rkey;
    return true;
}

static bool uct_ib_regions_watch(uct_ib_regions_t *regions, const uct_ib_region_t *region,
                                 uct_ib_mapping_t *mapping)
{
    for (uct_ib_refused_t *refused = regions->refused;
         !region->is_standing && (refused < regions->refused + UCT_IB_NUM_REFUSED); ++refused) {
        if ((refused->uses_left > 0) && (region->range.start >= refused->mapping.start) &&
            (region->range.start < refused->mapping.end)) {
            --refused->uses_left;
            return false;
        }
    }
    if (uct_ib_mapping_find(region->range.start, region->range.end, mapping)) {
        return uct_ib_watch_add(mapping);
    }
    regions->refused[regions->num_refused++ % UCT_IB_NUM_REFUSED] =
        (uct_ib_refused_t){*mapping, UCT_IB_REFUSED_USES};
    return false;
}

/* Returns an errno value. */
static int uct_ib_region_register(uct_ib_md_t *md, uct_ib_region_t *region, unsigned flags)
{
    uct_ib_regions_t *regions = &md->regions;
    uct_ib_range_t *range     = &region->range;
    unsigned access           = uct_ib_access(md, flags);
    uct_ib_mapping_t mapping;

    if (!regions->watching && (regions->max_cached != 0)) {
        regions->watching = uct_ib_watch_start(&regions->cursor);
    }

    /* Watch first, so that no unmapping falls between the two steps. */
    region->is_watched = regions->watching && uct_ib_regions_watch(regions, region, &mapping);
    if (region->is_watched && !region->is_standing) {
        range->start    = ucs_align_down(range->start, ucs_get_page_size());
        range->end      = ucs_align_up(range->end, ucs_get_page_size());
        region->is_heap = mapping.is_heap;
    }

    bool pinned = uct_ib_region_pin(md, region, access | IBV_ACCESS_LOCAL_WRITE);
    if (!pinned && (errno == ENOMEM) && (regions->num_cached != 0)) {
        uct_ib_regions_empty_cache(regions);
        pinned = uct_ib_region_pin(md, region, access | IBV_ACCESS_LOCAL_WRITE);
    }
    if (!pinned && (errno == EFAULT) && !(access & IBV_ACCESS_LOCAL_WRITE)) {
        /* Constant data is not shared: a write after mprotect() could give it new pages. */
        return uct_ib_region_pin(md, region, access) ? 0 : errno;
    }
    if (!pinned) {
        return errno;
    }

    /* A user who turns the cache off may be one who frees memory that is still mapped. */
    bool is_trusted = (regions->max_cached != 0) || (regions->why_no_cache != NULL) ||
                      (flags & UCT_MD_MEM_FLAG_OWN);

    region->is_indexed = (region->is_watched || (region->is_standing && is_trusted)) &&
                         uct_ib_index_add(&regions->index, range);
    return 0;
}

static ucs_status_t uct_ib_region_create(uct_ib_md_t *md, uct_ib_range_t range, unsigned flags,
                                         uct_mem_h *memh_p)
{
    uct_ib_regions_t *regions = &md->regions;
    uct_ib_region_t *region   = malloc(sizeof(*region));

    if (region == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *region = (uct_ib_region_t){
        .range = range, .users = 1, .is_standing = flags & UCT_MD_MEM_FLAG_STANDING};
    int err = uct_ib_region_register(md, region, flags);
    if (err != 0) {
        free(region);
        return uct_ib_md_failure(
            md, (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_ERROR,
            "register memory", err);
    }

    bool is_cached = region->is_indexed && !region->is_standing;
    ucs_list_add_head(is_cached ? &regions->cached : &regions->uncached, &region->list);
    if (is_cached && (++regions->num_cached > regions->max_cached)) {
        uct_ib_region_withdraw(regions, ucs_list_tail(&regions->cached, uct_ib_region_t, list));
    }
    *memh_p = region;
    return UCS_OK;
}

static void uct_ib_regions_explain(const uct_ib_md_t *md)
{
    static atomic_flag is_told = ATOMIC_FLAG_INIT;

    if ((md->regions.why_no_cache != NULL) && !atomic_flag_test_and_set(&is_told)) {
        ucs_warn(
            "%s: registrations cannot be cached, since %s; so more is copied, and large "
            "buffers are registered for each transfer. UCX_IB_RCACHE_MAX_REGIONS=0 accepts that",
            uct_ib_md_name(md), md->regions.why_no_cache);
    }
}

ucs_status_t uct_ib_mem_reg(uct_md_h uct_md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p)
{
    uct_ib_md_t *md      = uct_ib_md(uct_md);
    uct_ib_range_t range = {(uintptr_t)address, (uintptr_t)address + length};
    ucs_status_t status  = UCS_OK;

    if (range.end < range.start) {
        return UCS_ERR_INVALID_PARAM;
    }

    pthread_mutex_lock(&md->regions.lock);
    uct_ib_regions_update(&md->regions);
    *memh_p      = (flags & UCT_MD_MEM_FLAG_STANDING)
                       ? NULL
                       : uct_ib_regions_find(&md->regions, range, uct_ib_access(md, flags), flags);
    bool is_miss = *memh_p == NULL;
    if (is_miss) {
        status = (flags & UCT_MD_MEM_FLAG_IF_PINNED)
                     ? UCS_ERR_NO_ELEM
                     : uct_ib_region_create(md, range, flags, memh_p);
    }
    pthread_mutex_unlock(&md->regions.lock);

    if (is_miss && (flags & UCT_MD_MEM_FLAG_TRANSFER)) {
        uct_ib_regions_explain(md);
    }
    return status;
}

void uct_ib_mem_share(uct_md_h md, uct_mem_h memh)
{
    pthread_mutex_lock(&uct_ib_md(md)->regions.lock);
    ++((uct_ib_region_t *)memh)->users;
    pthread_mutex_unlock(&uct_ib_md(md)->regions.lock);
}

ucs_status_t uct_ib_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    uct_ib_regions_t *regions = &uct_ib_md(md)->regions;
    uct_ib_region_t *region   = memh;

    pthread_mutex_lock(&regions->lock);
    if ((--region->users == 0) && (!region->is_indexed || region->is_standing)) {
        uct_ib_region_withdraw(regions, region);
    }
    pthread_mutex_unlock(&regions->lock);
    return UCS_OK;
}

void uct_ib_mem_retire(uct_md_h md, uct_mem_h memh, unsigned flags)
{
    if ((flags & UCT_MD_MEM_FLAG_TRANSFER) && ((uct_ib_region_t *)memh)->is_standing) {
        return;
    }

    pthread_mutex_lock(&uct_ib_md(md)->regions.lock);
    uct_ib_region_withdraw(&uct_ib_md(md)->regions, memh);
    pthread_mutex_unlock(&uct_ib_md(md)->regions.lock);
}

static bool uct_ib_regions_allow(ucs_list_link_t *list, uint64_t rkey, uint64_t address,
                                 size_t length)
{
    uct_ib_region_t *region;

    ucs_list_for_each (region, list, list) {
        if ((region->rkey == rkey) && (region->access & IBV_ACCESS_REMOTE_WRITE) &&
            (region->users != 0)) {
            return (address >= region->range.start) && (address <= region->range.end) &&
                   (length <= region->range.end - address);
        }
    }
    return false;
}

bool uct_ib_mem_write(uct_ib_md_t *md, uint64_t rkey, uint64_t address, const void *data,
                      size_t length)
{
    if (length == 0) {
        return true;
    }

    pthread_mutex_lock(&md->regions.lock);
    bool allowed = uct_ib_regions_allow(&md->regions.cached, rkey, address, length) ||
                   uct_ib_regions_allow(&md->regions.uncached, rkey, address, length);
    if (allowed) {
        memcpy((void *)address, data, length);
    }
    pthread_mutex_unlock(&md->regions.lock);
    return allowed;
}
