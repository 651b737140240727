/*
 * ib_region.c - memory registration and its cache.
 *
 * A registration pins the pages that were mapped when it was made, so it is cached only if the
 * kernel will report their unmapping, and reused only after every report so far has been applied.
 * Whenever either is in doubt, the memory is registered anew.
 */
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

void uct_ib_regions_init(uct_ib_md_t *md, unsigned max_cached)
{
    pthread_mutex_init(&md->regions.lock, NULL);
    ucs_list_head_init(&md->regions.cached);
    ucs_list_head_init(&md->regions.uncached);
    /* On an older kernel, a fork may silently give the parent new pages. */
    md->regions.max_cached = (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ? 0 : max_cached;
}

static void uct_ib_region_destroy(uct_ib_region_t *region)
{
    if (region->mr != NULL) {
        ibv_dereg_mr(region->mr);
    }
    ucs_list_del(&region->list);
    free(region);
}

static void uct_ib_region_uncache(uct_ib_regions_t *regions, uct_ib_region_t *region)
{
    --regions->num_cached;
    region->cached = false;
    ucs_list_del(&region->list);
    ucs_list_add_tail(&regions->uncached, &region->list);
    if (region->users == 0) {
        uct_ib_region_destroy(region);
    }
}

static void uct_ib_regions_forget(uct_ib_regions_t *regions, uintptr_t start, uintptr_t end)
{
    uct_ib_region_t *region, *tmp;

    ucs_list_for_each_safe (region, tmp, &regions->cached, list) {
        if ((region->start < end) && (start < region->end)) {
            uct_ib_region_uncache(regions, region);
        }
    }
}

void uct_ib_regions_cleanup(uct_ib_md_t *md)
{
    uct_ib_region_t *region, *tmp;

    uct_ib_regions_forget(&md->regions, 0, UINTPTR_MAX);
    ucs_list_for_each_safe (region, tmp, &md->regions.uncached, list) {
        uct_ib_region_destroy(region);
    }
    if (md->regions.watching) {
        uct_ib_watch_stop();
    }
    pthread_mutex_destroy(&md->regions.lock);
}

static void uct_ib_regions_update(uct_ib_regions_t *regions)
{
    uintptr_t start, end;

    while (regions->watching && uct_ib_watch_next(&regions->cursor, &start, &end)) {
        uct_ib_regions_forget(regions, start, end);
    }
}

void uct_ib_regions_collect(uct_ib_md_t *md)
{
    if (pthread_mutex_trylock(&md->regions.lock) == 0) {
        uct_ib_regions_update(&md->regions);
        pthread_mutex_unlock(&md->regions.lock);
    }
}

static unsigned uct_ib_remote_access(const uct_ib_md_t *md, unsigned flags)
{
    bool has_atomics = md->limits.atomic_cap != IBV_ATOMIC_NONE;

    return ((flags & UCT_MD_MEM_ACCESS_REMOTE_GET) ? IBV_ACCESS_REMOTE_READ : 0) |
           ((flags & UCT_MD_MEM_ACCESS_REMOTE_PUT) ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (((flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) && has_atomics) ? IBV_ACCESS_REMOTE_ATOMIC
                                                                       : 0);
}

/* A key must not allow a peer more than was asked for, so the access has to match exactly. */
static uct_ib_region_t *uct_ib_regions_find(uct_ib_regions_t *regions, uintptr_t start,
                                            uintptr_t end, unsigned remote_access)
{
    bool is_current = uct_ib_watch_is_current(ucs_align_down(start, ucs_get_page_size()));
    uct_ib_region_t *region;

    uct_ib_regions_update(regions);
    if (!is_current) {
        return NULL;
    }

    ucs_list_for_each (region, &regions->cached, list) {
        if ((region->start <= start) && (end <= region->end) &&
            (region->remote_access == remote_access)) {
            ++region->users;
            ucs_list_del(&region->list);
            ucs_list_add_head(&regions->cached, &region->list);
            return region;
        }
    }
    return NULL;
}

static bool uct_ib_region_pin(uct_ib_md_t *md, uct_ib_region_t *region, bool writable)
{
    unsigned access = region->remote_access | (writable ? IBV_ACCESS_LOCAL_WRITE : 0);

    region->mr = ibv_reg_mr(md->pd, (void *)region->start, region->end - region->start, access);
    if (region->mr == NULL) {
        return false;
    }

    region->lkey = region->mr->lkey;
    region->rkey = region->mr->rkey;
    return true;
}

/* Returns an errno value. */
static int uct_ib_region_register(uct_ib_md_t *md, uct_ib_region_t *region, unsigned flags)
{
    uct_ib_regions_t *regions = &md->regions;
    uintptr_t start           = ucs_align_down(region->start, ucs_get_page_size());
    uintptr_t end             = ucs_align_up(region->end, ucs_get_page_size());

    /* Watch first, so that no unmapping falls between the two steps. */
    bool watched = regions->watching && uct_ib_watch_add(start, end);
    if (watched) {
        region->start = start;
        region->end   = end;
    }

    bool pinned = uct_ib_region_pin(md, region, true);
    if (!pinned && (errno == ENOMEM) && (regions->num_cached != 0)) {
        uct_ib_regions_forget(regions, 0, UINTPTR_MAX);
        pinned = uct_ib_region_pin(md, region, true);
    }
    if (!pinned && (errno == EFAULT) && !(flags & UCT_IB_WRITE_FLAGS)) {
        return uct_ib_region_pin(md, region, false) ? 0 : errno; /* constant data is not cached */
    }
    if (!pinned) {
        return errno;
    }

    region->cached = watched && uct_ib_watch_is_reliable(start, end);
    return 0;
}

static ucs_status_t uct_ib_region_create(uct_ib_md_t *md, uintptr_t start, uintptr_t end,
                                         unsigned flags, uct_mem_h *memh_p)
{
    uct_ib_regions_t *regions = &md->regions;
    uct_ib_region_t *region   = malloc(sizeof(*region));

    if (region == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *region = (uct_ib_region_t){
        .start = start, .end = end, .users = 1, .remote_access = uct_ib_remote_access(md, flags)};
    int err = (start == end) ? 0 : uct_ib_region_register(md, region, flags);
    if (err != 0) {
        free(region);
        return uct_ib_md_failure(
            md, (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_ERROR,
            "register memory", err);
    }

    ucs_list_add_head(region->cached ? &regions->cached : &regions->uncached, &region->list);
    if (region->cached && (++regions->num_cached > regions->max_cached)) {
        uct_ib_region_uncache(regions, ucs_list_tail(&regions->cached, uct_ib_region_t, list));
    }
    *memh_p = region;
    return UCS_OK;
}

ucs_status_t uct_ib_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p)
{
    uct_ib_regions_t *regions = &uct_ib_md(md)->regions;
    uintptr_t start           = (uintptr_t)address;
    ucs_status_t status       = UCS_OK;

    if (start + length < start) {
        return UCS_ERR_INVALID_PARAM;
    }

    pthread_mutex_lock(&regions->lock);
    if (!regions->watching && (regions->max_cached != 0)) {
        regions->watching   = uct_ib_watch_start(&regions->cursor);
        regions->max_cached = regions->watching ? regions->max_cached : 0;
    }
    *memh_p = regions->watching ? uct_ib_regions_find(regions, start, start + length,
                                                      uct_ib_remote_access(uct_ib_md(md), flags))
                                : NULL;
    if (*memh_p == NULL) {
        status = uct_ib_region_create(uct_ib_md(md), start, start + length, flags, memh_p);
    }
    pthread_mutex_unlock(&regions->lock);
    return status;
}

ucs_status_t uct_ib_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    uct_ib_region_t *region = memh;

    pthread_mutex_lock(&uct_ib_md(md)->regions.lock);
    if ((--region->users == 0) && !region->cached) {
        uct_ib_region_destroy(region);
    }
    pthread_mutex_unlock(&uct_ib_md(md)->regions.lock);
    return UCS_OK;
}

void uct_ib_mem_retire(uct_md_h md, uct_mem_h memh)
{
    uct_ib_regions_t *regions = &uct_ib_md(md)->regions;
    uct_ib_region_t *region   = memh;

    pthread_mutex_lock(&regions->lock);
    if (region->cached) {
        uct_ib_region_uncache(regions, region);
    }
    pthread_mutex_unlock(&regions->lock);
}

static bool uct_ib_regions_allow(ucs_list_link_t *list, uint64_t rkey, uint64_t address,
                                 size_t length)
{
    uct_ib_region_t *region;

    ucs_list_for_each (region, list, list) {
        if ((region->rkey == rkey) && (region->remote_access & IBV_ACCESS_REMOTE_WRITE) &&
            (region->users != 0)) {
            return (address >= region->start) && (address <= region->end) &&
                   (length <= region->end - address);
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
