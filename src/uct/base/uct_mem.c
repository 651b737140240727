/*
 * uct_mem.c - allocating memory by the first of several methods that works.
 */
#include <uct/base/uct_iface.h>

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <stdlib.h>
#include <sys/mman.h>

const char *uct_alloc_method_names[] = {
    [UCT_ALLOC_METHOD_THP] = "thp",   [UCT_ALLOC_METHOD_MD] = "md",
    [UCT_ALLOC_METHOD_HEAP] = "heap", [UCT_ALLOC_METHOD_MMAP] = "mmap",
    [UCT_ALLOC_METHOD_HUGE] = "huge", [UCT_ALLOC_METHOD_LAST] = NULL,
};

/*
 * Each method finds the address and the length that the user wants in mem, and changes them only
 * if it succeeds.
 */

static bool uct_mem_alloc_md(uct_allocated_memory_t *mem, unsigned flags, uct_md_h md,
                             const char *name)
{
    uct_md_attr_t attr;
    size_t length = mem->length;
    void *address = mem->address;

    if ((md->ops->mem_alloc == NULL) || (uct_md_query(md, &attr) != UCS_OK) ||
        ((flags & UCT_MD_MEM_FLAG_FIXED) && !(attr.cap.flags & UCT_MD_FLAG_FIXED)) ||
        (md->ops->mem_alloc(md, &length, &address, flags, name, &mem->memh) != UCS_OK)) {
        return false;
    }

    mem->address = address;
    mem->length  = length;
    mem->md      = md;
    return true;
}

static bool uct_mem_alloc_heap(uct_allocated_memory_t *mem)
{
    void *address;

    if (posix_memalign(&address, UCS_CACHE_LINE, mem->length) != 0) {
        return false;
    }
    mem->address = address;
    return true;
}

static bool uct_mem_alloc_mmap(uct_allocated_memory_t *mem, unsigned flags, size_t page_size,
                               int map_flags)
{
    size_t length = ucs_align_up(mem->length, page_size);

    map_flags |= MAP_PRIVATE | MAP_ANONYMOUS | ((flags & UCT_MD_MEM_FLAG_FIXED) ? MAP_FIXED : 0);
    void *address = mmap(mem->address, length, PROT_READ | PROT_WRITE, map_flags, -1, 0);
    if (address == MAP_FAILED) {
        return false;
    }

    mem->address = address;
    mem->length  = length;
    return true;
}

/* The size of a huge page, or 0 if there are none or more than half would be wasted. */
static size_t uct_mem_huge_page_for(size_t length)
{
    size_t size = ucs_get_huge_page_size();

    return (length > size / 2) ? size : 0;
}

static bool uct_mem_alloc_thp(uct_allocated_memory_t *mem)
{
    size_t page_size = uct_mem_huge_page_for(mem->length);
    if (page_size == 0) {
        return false;
    }

    /* Only an aligned range gets huge pages, so map one more and trim both ends. */
    size_t length = ucs_align_up(mem->length, page_size);
    char *base =
        mmap(NULL, length + page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) {
        return false;
    }

    size_t skip = ucs_align_up((uintptr_t)base, page_size) - (uintptr_t)base;
    if (skip != 0) {
        munmap(base, skip);
    }
    munmap(base + skip + length, page_size - skip);
    if (madvise(base + skip, length, MADV_HUGEPAGE) != 0) {
        munmap(base + skip, length);
        return false;
    }

    mem->address = base + skip;
    mem->length  = length;
    return true;
}

static bool uct_mem_try_method(uct_allocated_memory_t *mem, unsigned flags, const char *name,
                               const uct_mem_alloc_params_t *params)
{
    unsigned num_mds = UCT_PARAM(params, UCT_MEM_ALLOC_PARAM_FIELD_MDS, mds.count, 0);
    bool fixed       = flags & UCT_MD_MEM_FLAG_FIXED;
    size_t page_size;

    switch (mem->method) {
    case UCT_ALLOC_METHOD_MD:
        for (unsigned i = 0; i < num_mds; ++i) {
            if (uct_mem_alloc_md(mem, flags, params->mds.mds[i], name)) {
                return true;
            }
        }
        return false;
    case UCT_ALLOC_METHOD_THP:
        return !fixed && uct_mem_alloc_thp(mem);
    case UCT_ALLOC_METHOD_HEAP:
        return !fixed && uct_mem_alloc_heap(mem);
    case UCT_ALLOC_METHOD_MMAP:
        return uct_mem_alloc_mmap(mem, flags, ucs_get_page_size(), 0);
    case UCT_ALLOC_METHOD_HUGE:
        /* Rounding a fixed range up to a huge page would replace what lies beyond it. */
        page_size = uct_mem_huge_page_for(mem->length);
        return (page_size != 0) && (!fixed || (mem->length % page_size == 0)) &&
               uct_mem_alloc_mmap(mem, flags, page_size, MAP_HUGETLB);
    default:
        return false;
    }
}

ucs_status_t uct_mem_alloc(size_t length, const uct_alloc_method_t *methods, unsigned num_methods,
                           const uct_mem_alloc_params_t *params, uct_allocated_memory_t *mem)
{
    unsigned flags   = UCT_PARAM(params, UCT_MEM_ALLOC_PARAM_FIELD_FLAGS, flags, 0);
    void *address    = UCT_PARAM(params, UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS, address, NULL);
    const char *name = UCT_PARAM(params, UCT_MEM_ALLOC_PARAM_FIELD_NAME, name, "user memory");

    if ((length == 0) || (num_methods == 0)) {
        ucs_error("cannot allocate %s: %s", name,
                  (length == 0) ? "the length is 0" : "no method was given");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((flags & UCT_MD_MEM_FLAG_FIXED) &&
        ((address == NULL) || ((uintptr_t)address % ucs_get_page_size() != 0))) {
        ucs_error("cannot allocate %s at %p: a fixed address must start a page", name, address);
        return UCS_ERR_INVALID_PARAM;
    }
    if (UCT_PARAM(params, UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE, mem_type, UCS_MEMORY_TYPE_HOST) !=
        UCS_MEMORY_TYPE_HOST) {
        return UCS_ERR_UNSUPPORTED;
    }

    /* The bound keeps every method's rounding from overflowing. */
    for (unsigned i = 0; (i < num_methods) && (length <= SIZE_MAX / 2); ++i) {
        *mem = (uct_allocated_memory_t){.address    = address,
                                        .length     = length,
                                        .method     = methods[i],
                                        .mem_type   = UCS_MEMORY_TYPE_HOST,
                                        .sys_device = UCS_SYS_DEVICE_ID_UNKNOWN};
        if (uct_mem_try_method(mem, flags, name, params)) {
            return UCS_OK;
        }
    }

    ucs_debug("no method could allocate %zu bytes for %s", length, name);
    return UCS_ERR_NO_MEMORY;
}

ucs_status_t uct_mem_free(const uct_allocated_memory_t *mem)
{
    switch (mem->method) {
    case UCT_ALLOC_METHOD_MD:
        return mem->md->ops->mem_free(mem->md, mem->memh);
    case UCT_ALLOC_METHOD_HEAP:
        free(mem->address);
        return UCS_OK;
    case UCT_ALLOC_METHOD_THP:
    case UCT_ALLOC_METHOD_MMAP:
    case UCT_ALLOC_METHOD_HUGE:
        if (munmap(mem->address, mem->length) != 0) {
            ucs_error("cannot unmap %zu bytes at %p: %m", mem->length, mem->address);
            return UCS_ERR_INVALID_PARAM;
        }
        return UCS_OK;
    default:
        ucs_error("cannot free memory at %p: %d is not a method", mem->address, mem->method);
        return UCS_ERR_INVALID_PARAM;
    }
}

ucs_status_t uct_iface_mem_alloc(uct_iface_h tl_iface, size_t length, unsigned flags,
                                 const char *name, uct_allocated_memory_t *mem)
{
    static const uct_alloc_method_t md_only = UCT_ALLOC_METHOD_MD;
    uct_base_iface_t *iface                 = uct_base_iface(tl_iface);
    const uct_md_ops_t *ops                 = iface->md->ops;

    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MDS |
                      UCT_MEM_ALLOC_PARAM_FIELD_NAME,
        .flags = flags,
        .mds   = {&iface->md, 1},
        .name  = name,
    };

    /* A domain that allocates but cannot register reaches no memory except its own. */
    ucs_status_t status =
        ((ops->mem_alloc != NULL) && (ops->mem_reg == NULL))
            ? uct_mem_alloc(length, &md_only, 1, &params, mem)
            : uct_mem_alloc(length, iface->alloc_methods, iface->num_alloc_methods, &params, mem);
    if (status != UCS_OK) {
        return status;
    }

    mem->md = iface->md;
    if ((mem->method != UCT_ALLOC_METHOD_MD) && (ops->mem_reg != NULL)) {
        status = uct_md_mem_reg(iface->md, mem->address, mem->length, flags, &mem->memh);
        if (status != UCS_OK) {
            uct_mem_free(mem);
        }
    }
    return status;
}

void uct_iface_mem_free(const uct_allocated_memory_t *mem)
{
    if ((mem->method != UCT_ALLOC_METHOD_MD) && (mem->memh != UCT_MEM_HANDLE_NULL)) {
        uct_md_mem_dereg(mem->md, mem->memh);
    }
    uct_mem_free(mem);
}
