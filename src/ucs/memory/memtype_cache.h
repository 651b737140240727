/*
 * memtype_cache.h - where a program may tell the library which addresses are a GPU's.
 *
 * Weft moves only host memory, so the cache is always off, as UCX's is with UCX_MEMTYPE_CACHE=n.
 */
#ifndef UCS_MEMTYPE_CACHE_H
#define UCS_MEMTYPE_CACHE_H

#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/** What is known of an allocation. */
typedef struct ucs_memory_info {
    ucs_memory_type_t type;   /**< Its kind. */
    ucs_sys_device_t sys_dev; /**< The device that holds it. */
    void *base_address;       /**< Its start. */
    size_t alloc_length;      /**< Its size in bytes. */
    uint8_t mem_flags;        /**< Bits of ucs_mem_flags_t. */
} ucs_memory_info_t;

/** Returns UCS_ERR_UNSUPPORTED, which says that the cache is off. @a mem_info is not touched. */
ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size,
                                      ucs_memory_info_t *mem_info);

/** Offer the kind of a range. A cache that is off keeps nothing. */
void ucs_memtype_cache_update(const void *address, size_t size, ucs_memory_type_t mem_type,
                              ucs_sys_device_t sys_dev, uint8_t mem_flags);

/** libfabric leaves out the flags, which older versions of UCX did not have. */
#define ucs_memtype_cache_update(address, size, mem_type, sys_dev, ...) \
    ucs_memtype_cache_update(address, size, mem_type, sys_dev, __VA_ARGS__ + 0)

/** Withdraw what was offered for a range. */
void ucs_memtype_cache_remove(const void *address, size_t size);

END_C_DECLS

#endif
