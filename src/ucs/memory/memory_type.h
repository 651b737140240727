/*
 * memory_type.h - kinds of memory that the API can name. Weft moves only host memory.
 */
#ifndef UCS_MEMORY_TYPE_H
#define UCS_MEMORY_TYPE_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** Where a buffer lives. */
typedef enum ucs_memory_type {
    UCS_MEMORY_TYPE_HOST,         /**< Ordinary memory. */
    UCS_MEMORY_TYPE_CUDA,         /**< On an NVIDIA GPU. */
    UCS_MEMORY_TYPE_CUDA_MANAGED, /**< Migrates between the host and an NVIDIA GPU. */
    UCS_MEMORY_TYPE_ROCM,         /**< On an AMD GPU. */
    UCS_MEMORY_TYPE_ROCM_MANAGED, /**< Migrates between the host and an AMD GPU. */
    UCS_MEMORY_TYPE_RDMA,         /**< On a network adapter. */
    UCS_MEMORY_TYPE_ZE_HOST,      /**< On the host, allocated by Level Zero. */
    UCS_MEMORY_TYPE_ZE_DEVICE,    /**< On an Intel GPU. */
    UCS_MEMORY_TYPE_ZE_MANAGED,   /**< Migrates between the host and an Intel GPU. */
    UCS_MEMORY_TYPE_GAUDI,        /**< On a Gaudi accelerator. */
    UCS_MEMORY_TYPE_LAST,         /**< The number of kinds. */
    UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST /**< The caller does not say. */
} ucs_memory_type_t;

/** Properties of a buffer. */
typedef enum ucs_mem_flags {
    UCS_MEM_FLAG_REGISTRABLE = UCS_BIT(0) /**< A memory domain may register it. */
} ucs_mem_flags_t;

/** One bit for each kind that the processor can load from and store to. */
#define UCS_MEMORY_TYPES_CPU_ACCESSIBLE                                       \
    (UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED) | UCS_BIT(UCS_MEMORY_TYPE_ZE_HOST) | \
     UCS_BIT(UCS_MEMORY_TYPE_ROCM_MANAGED) | UCS_BIT(UCS_MEMORY_TYPE_HOST))

/** A loop that sets the caller's variable @a x to each kind. */
#define ucs_memory_type_for_each(x)                               \
    for ((x) = UCS_MEMORY_TYPE_HOST; (x) != UCS_MEMORY_TYPE_LAST; \
         (x) = (ucs_memory_type_t)((x) + 1))

/** A word for each kind, UCS_MEMORY_TYPE_UNKNOWN included. */
extern const char *ucs_memory_type_names[];

/** A phrase for each kind, UCS_MEMORY_TYPE_UNKNOWN included. */
extern const char *ucs_memory_type_descs[];

END_C_DECLS

#endif
