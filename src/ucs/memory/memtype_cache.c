/*
 * memtype_cache.c - the calls of a memory type cache that is off.
 */
#include <ucs/memory/memtype_cache.h>

ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size, ucs_memory_info_t *mem_info)
{
    return UCS_ERR_UNSUPPORTED;
}

void(ucs_memtype_cache_update)(const void *address, size_t size, ucs_memory_type_t mem_type,
                               ucs_sys_device_t sys_dev, uint8_t mem_flags)
{
}

void ucs_memtype_cache_remove(const void *address, size_t size)
{
}
