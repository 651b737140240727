/*
 * rcache.c - the regions that are held now, in a list: there are as many as operations in flight.
 */
#include <ucs/memory/rcache.h>

#include <ucs/debug/log.h>

#include <pthread.h>
#include <stdlib.h>

struct ucs_rcache {
    ucs_rcache_params_t params;
    pthread_mutex_t lock;
    ucs_list_link_t valid; /* newest first */
    ucs_list_link_t invalid;
    char name[64];
};

typedef struct {
    ucs_list_link_t link;
    ucs_rcache_invalidate_comp_func_t cb;
    void *arg;
} ucs_rcache_waiter_t;

void ucs_rcache_set_default_params(ucs_rcache_params_t *params)
{
    *params = (ucs_rcache_params_t){.region_struct_size = sizeof(ucs_rcache_region_t),
                                    .max_regions        = UCS_ULUNITS_INF,
                                    .max_size           = UCS_MEMUNITS_INF,
                                    .max_unreleased     = UCS_MEMUNITS_INF};
}

ucs_status_t ucs_rcache_create(const ucs_rcache_params_t *params, const char *name,
                               ucs_stats_node_t *stats_parent, ucs_rcache_t **rcache_p)
{
    if ((params->region_struct_size < sizeof(ucs_rcache_region_t)) || (params->ops == NULL) ||
        (params->ops->mem_reg == NULL) || (params->ops->mem_dereg == NULL)) {
        ucs_error("cache '%s' needs a way to register and deregister, and room for a region", name);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_rcache_t *rcache = malloc(sizeof(*rcache));
    if (rcache == NULL) {
        ucs_error("out of memory for cache '%s'", name);
        return UCS_ERR_NO_MEMORY;
    }
    rcache->params = *params;
    pthread_mutex_init(&rcache->lock, NULL);
    ucs_list_head_init(&rcache->valid);
    ucs_list_head_init(&rcache->invalid);
    ucs_strncpy_safe(rcache->name, name, sizeof(rcache->name));
    *rcache_p = rcache;
    return UCS_OK;
}

static void ucs_rcache_release(ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
    ucs_rcache_waiter_t *waiter, *tmp;

    ucs_list_del(&region->lru_list);
    rcache->params.ops->mem_dereg(rcache->params.context, rcache, region);
    ucs_list_for_each_safe (waiter, tmp, &region->comp_list, link) {
        waiter->cb(waiter->arg);
        free(waiter);
    }
    free(region);
}

void ucs_rcache_destroy(ucs_rcache_t *rcache)
{
    ucs_rcache_region_t *region, *tmp;

    ucs_list_splice_tail(&rcache->valid, &rcache->invalid);
    ucs_list_for_each_safe (region, tmp, &rcache->valid, lru_list) {
        char details[128] = "";

        if (rcache->params.ops->dump_region != NULL) {
            rcache->params.ops->dump_region(rcache->params.context, rcache, region, details,
                                            sizeof(details));
        }
        ucs_warn("cache '%s' is destroyed while 0x%lx..0x%lx is held %s", rcache->name,
                 region->super.start, region->super.end, details);
        ucs_rcache_release(rcache, region);
    }
    pthread_mutex_destroy(&rcache->lock);
    free(rcache);
}

static ucs_rcache_region_t *ucs_rcache_find(ucs_rcache_t *rcache, const ucs_rcache_region_t *wanted)
{
    ucs_rcache_region_t *region;

    ucs_list_for_each (region, &rcache->valid, lru_list) {
        if ((region->super.start <= wanted->super.start) &&
            (region->super.end >= wanted->super.end) && (region->alignment >= wanted->alignment) &&
            !(wanted->prot & ~region->prot)) {
            return region;
        }
    }
    return NULL;
}

static ucs_status_t ucs_rcache_register(ucs_rcache_t *rcache, const ucs_rcache_region_t *wanted,
                                        void *arg, ucs_rcache_region_t **region_p)
{
    ucs_rcache_region_t *region = calloc(1, rcache->params.region_struct_size);

    if (region == NULL) {
        ucs_error("out of memory for a region of cache '%s'", rcache->name);
        return UCS_ERR_NO_MEMORY;
    }
    *region = *wanted;
    ucs_list_head_init(&region->comp_list);

    ucs_status_t status =
        rcache->params.ops->mem_reg(rcache->params.context, rcache, arg, region, 0);
    if (status != UCS_OK) {
        free(region);
        return status;
    }
    ucs_list_add_head(&rcache->valid, &region->lru_list);
    *region_p = region;
    return UCS_OK;
}

ucs_status_t ucs_rcache_get(ucs_rcache_t *rcache, void *address, size_t length, size_t alignment,
                            int prot, void *arg, ucs_rcache_region_t **region_p)
{
    ucs_status_t status = UCS_OK;
    uintptr_t end;

    alignment = ucs_max(alignment, UCS_RCACHE_MIN_ALIGNMENT);
    if (!ucs_is_pow2(alignment) || __builtin_add_overflow((uintptr_t)address, length, &end) ||
        (end > UINTPTR_MAX - alignment)) {
        ucs_error("cache '%s' cannot align %zu bytes at %p to %zu", rcache->name, length, address,
                  alignment);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_rcache_region_t wanted = {
        .super     = {ucs_align_down((uintptr_t)address, alignment), ucs_align_up(end, alignment)},
        .alignment = alignment,
        .refcount  = 1,
        .prot      = prot};

    pthread_mutex_lock(&rcache->lock);
    ucs_rcache_region_t *found = ucs_rcache_find(rcache, &wanted);
    if (found != NULL) {
        ++found->refcount;
        *region_p = found;
    } else {
        status = ucs_rcache_register(rcache, &wanted, arg, region_p);
    }
    pthread_mutex_unlock(&rcache->lock);
    return status;
}

void ucs_rcache_region_hold(ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
    pthread_mutex_lock(&rcache->lock);
    ++region->refcount;
    pthread_mutex_unlock(&rcache->lock);
}

void ucs_rcache_region_put(ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
    pthread_mutex_lock(&rcache->lock);
    if (--region->refcount == 0) {
        ucs_rcache_release(rcache, region);
    }
    pthread_mutex_unlock(&rcache->lock);
}

void ucs_rcache_region_invalidate(ucs_rcache_t *rcache, ucs_rcache_region_t *region,
                                  ucs_rcache_invalidate_comp_func_t cb, void *arg)
{
    ucs_rcache_waiter_t *waiter = (cb != NULL) ? malloc(sizeof(*waiter)) : NULL;

    pthread_mutex_lock(&rcache->lock);
    ucs_list_del(&region->lru_list);
    ucs_list_add_tail(&rcache->invalid, &region->lru_list);
    if (waiter != NULL) {
        *waiter = (ucs_rcache_waiter_t){.cb = cb, .arg = arg};
        ucs_list_add_tail(&region->comp_list, &waiter->link);
    } else if (cb != NULL) {
        ucs_error("out of memory: cache '%s' will not tell when a region is released",
                  rcache->name);
    }
    pthread_mutex_unlock(&rcache->lock);
}
