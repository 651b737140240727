/*
 * uct_component.h - how a component and its transports describe themselves.
 *
 * Both are static objects. uct_registry.c lists the components and registers their settings, so
 * nothing of a transport runs until somebody asks for it.
 */
#ifndef UCT_COMPONENT_H
#define UCT_COMPONENT_H

#include <ucs/config/parser.h>
#include <uct/api/uct_ext.h>

BEGIN_C_DECLS

/** Describes the settings in @a _table, which fill a @a _type and are named UCX_<_prefix>NAME. */
#define UCT_CONFIG_ENTRY(_name, _prefix, _table, _type)                                \
    {                                                                                  \
        .name = (_name), .prefix = (_prefix), .table = (_table), .size = sizeof(_type) \
    }

typedef struct uct_md_list uct_md_list_t;
typedef struct uct_device_list uct_device_list_t;

ucs_status_t uct_md_list_add(uct_md_list_t *list, const char *md_name);

ucs_status_t uct_device_list_add(uct_device_list_t *list, const char *dev_name,
                                 uct_device_type_t type, ucs_sys_device_t sys_device);

typedef struct uct_tl {
    const char *name;
    /** Adds each usable device of @a md. Having none is not an error. */
    ucs_status_t (*query_devices)(uct_md_h md, uct_device_list_t *list);
    /** @a params has been checked, and names a device in mode.device.dev_name. */
    ucs_status_t (*iface_open)(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface_p);
    /** Its type starts with uct_iface_config_t, and its table includes uct_iface_config_table. */
    ucs_config_global_list_entry_t config;
    bool joins_devices; /**< See uct_md_tl_joins_devices(). */
} uct_tl_t;

/** Anything but the name may be left out. */
typedef struct uct_component {
    const char *name;
    uint64_t flags;       /**< UCT_COMPONENT_FLAG_*. */
    uct_tl_t *const *tls; /**< Ends with NULL. */

    /** If left out, a component with md_open has one memory domain, named like itself. */
    ucs_status_t (*query_mds)(uct_component_h component, uct_md_list_t *list);
    /** @a config points to the type that md_config describes. */
    ucs_status_t (*md_open)(uct_component_h component, const char *md_name,
                            const uct_md_config_t *config, uct_md_h *md_p);
    ucs_config_global_list_entry_t md_config;

    /** Fills rkey and handle. If left out, every key is 0. */
    ucs_status_t (*rkey_unpack)(uct_component_h component, const void *buffer,
                                uct_rkey_bundle_t *bundle);
    ucs_status_t (*rkey_ptr)(uct_component_h component, const uct_rkey_bundle_t *bundle,
                             uint64_t remote_addr, void **addr_p);
    void (*rkey_release)(uct_component_h component, const uct_rkey_bundle_t *bundle);

    ucs_status_t (*cm_open)(uct_component_h component, uct_worker_h worker,
                            const uct_cm_config_t *config, uct_cm_h *cm_p);
    /** Its type starts with uct_cm_config_t, and its table includes uct_cm_config_table. */
    ucs_config_global_list_entry_t cm_config;
} uct_component_t;

/** NULL if @a component has no such transport. A NULL name finds its first. */
uct_tl_t *uct_component_find_tl(uct_component_h component, const char *tl_name);

/** Reads the settings of @a entry into an object that uct_config_release() frees. */
ucs_status_t uct_config_read(ucs_config_global_list_entry_t *entry, const char *env_prefix,
                             const char *filename, void **config_p);

END_C_DECLS

#endif
