/*
 * mm_md.h - the memory domain of both mappers. It allocates segments; it cannot register memory.
 */
#ifndef UCT_MM_MD_H
#define UCT_MM_MD_H

#include "mm_share.h"

#include <uct/base/uct_md.h>
#include <uct/sm/base/sm_rma.h>

typedef struct uct_mm_component {
    uct_component_t super;
    const uct_mm_mapper_t *mapper;
} uct_mm_component_t;

typedef struct uct_mm_md_config {
    ucs_ternary_auto_value_t hugetlb;
    char *dir;
} uct_mm_md_config_t;

typedef struct uct_mm_md {
    uct_md_t super;
    const uct_mm_mapper_t *mapper;
    ucs_ternary_auto_value_t hugetlb;
    uct_mm_heap_t heap;
    char dir[];
} uct_mm_md_t;

extern ucs_config_field_t uct_mm_md_config_table[];

ucs_status_t uct_mm_md_open(uct_component_h component, const char *md_name,
                            const uct_md_config_t *config, uct_md_h *md_p);

ucs_status_t uct_mm_query_devices(uct_md_h md, uct_device_list_t *list);

/** Why this process cannot use the posix mapper, or NULL. */
const char *uct_posix_obstacle(void);

ucs_status_t uct_mm_rkey_unpack(uct_component_h component, const void *buffer,
                                uct_rkey_bundle_t *bundle);

ucs_status_t uct_mm_rkey_ptr(uct_component_h component, const uct_rkey_bundle_t *bundle,
                             uint64_t remote_addr, void **addr_p);

void uct_mm_rkey_release(uct_component_h component, const uct_rkey_bundle_t *bundle);

#define UCT_MM_COMPONENT(_name, _prefix, _tl, _mapper)                                           \
    {                                                                                            \
        .super  = {.name         = _name,                                                        \
                   .flags        = UCT_COMPONENT_FLAG_RKEY_PTR,                                  \
                   .tls          = (uct_tl_t *const[]){_tl, NULL},                               \
                   .md_open      = uct_mm_md_open,                                               \
                   .md_config    = UCT_CONFIG_ENTRY(_name " memory domain", _prefix,             \
                                                    uct_mm_md_config_table, uct_mm_md_config_t), \
                   .rkey_unpack  = uct_mm_rkey_unpack,                                           \
                   .rkey_ptr     = uct_mm_rkey_ptr,                                              \
                   .rkey_release = uct_mm_rkey_release},                                         \
        .mapper = _mapper                                                                        \
    }

#endif
