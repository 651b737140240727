/*
 * uct_component.c - what a component answers without a memory domain: resources, settings, keys.
 */
#include <uct/base/uct_component.h>

#include <ucs/debug/log.h>

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

struct uct_md_list {
    uct_md_resource_desc_t *entries; /* NULL while only counting. */
    unsigned count;
};

/* The user holds a pointer to the values; the table that explains them lies just before. */
typedef struct uct_config_bundle {
    ucs_config_field_t *table;
    const char *prefix;
    alignas(max_align_t) char values[];
} uct_config_bundle_t;

ucs_status_t uct_md_list_add(uct_md_list_t *list, const char *md_name)
{
    if (strlen(md_name) >= UCT_MD_NAME_MAX) {
        ucs_diag("skipping memory domain %s: its name is too long", md_name);
        return UCS_OK;
    }

    if (list->entries != NULL) {
        strcpy(list->entries[list->count].md_name, md_name);
    }
    ++list->count;
    return UCS_OK;
}

static ucs_status_t uct_component_list_mds(uct_component_h component, uct_md_list_t *list)
{
    if (component->query_mds != NULL) {
        return component->query_mds(component, list);
    }
    return (component->md_open != NULL) ? uct_md_list_add(list, component->name) : UCS_OK;
}

ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr)
{
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_NAME) {
        snprintf(attr->name, sizeof(attr->name), "%s", component->name);
    }
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_FLAGS) {
        attr->flags = component->flags;
    }
    if (!(attr->field_mask &
          (UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES))) {
        return UCS_OK;
    }

    uct_md_list_t list = {0};
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES) {
        list.entries = attr->md_resources;
    }

    ucs_status_t status = uct_component_list_mds(component, &list);
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT) {
        attr->md_resource_count = list.count;
    }
    return status;
}

uct_tl_t *uct_component_find_tl(uct_component_h component, const char *tl_name)
{
    for (uct_tl_t *const *tl = component->tls; (tl != NULL) && (*tl != NULL); ++tl) {
        if ((tl_name == NULL) || (strcmp((*tl)->name, tl_name) == 0)) {
            return *tl;
        }
    }
    return NULL;
}

static uct_config_bundle_t *uct_config_bundle(void *config)
{
    return (uct_config_bundle_t *)((char *)config - offsetof(uct_config_bundle_t, values));
}

ucs_status_t uct_config_read(ucs_config_global_list_entry_t *entry, const char *env_prefix,
                             const char *filename, void **config_p)
{
    uct_config_bundle_t *bundle = calloc(1, sizeof(*bundle) + entry->size);
    if (bundle == NULL) {
        ucs_error("cannot allocate a configuration");
        return UCS_ERR_NO_MEMORY;
    }

    if (entry->table != NULL) {
        char prefix[128] = UCS_DEFAULT_ENV_PREFIX;
        if ((env_prefix != NULL) && (env_prefix[0] != '\0')) {
            snprintf(prefix, sizeof(prefix), "%s_%s", env_prefix, UCS_DEFAULT_ENV_PREFIX);
        }

        ucs_status_t status = ucs_config_parser_fill_opts(bundle->values, entry, prefix, 0);
        if (status != UCS_OK) {
            free(bundle);
            return status;
        }
    }

    bundle->table  = entry->table;
    bundle->prefix = entry->prefix;
    *config_p      = bundle->values;
    return UCS_OK;
}

ucs_status_t uct_md_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_md_config_t **config_p)
{
    return uct_config_read(&component->md_config, env_prefix, filename, (void **)config_p);
}

ucs_status_t uct_cm_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_cm_config_t **config_p)
{
    return uct_config_read(&component->cm_config, env_prefix, filename, (void **)config_p);
}

void uct_config_release(void *config)
{
    uct_config_bundle_t *bundle = uct_config_bundle(config);

    if (bundle->table != NULL) {
        ucs_config_parser_release_opts(config, bundle->table);
    }
    free(bundle);
}

ucs_status_t uct_config_get(void *config, const char *name, char *value, size_t max)
{
    uct_config_bundle_t *bundle = uct_config_bundle(config);

    if (bundle->table == NULL) {
        return UCS_ERR_NO_ELEM;
    }
    return ucs_config_parser_get_value(config, bundle->table, name, value, max);
}

ucs_status_t uct_config_modify(void *config, const char *name, const char *value)
{
    uct_config_bundle_t *bundle = uct_config_bundle(config);

    if (bundle->table == NULL) {
        return UCS_ERR_NO_ELEM;
    }
    return ucs_config_parser_set_value(config, bundle->table, bundle->prefix, name, value);
}

ucs_status_t uct_rkey_unpack(uct_component_h component, const void *rkey_buffer,
                             uct_rkey_bundle_t *bundle)
{
    *bundle = (uct_rkey_bundle_t){0};
    return (component->rkey_unpack != NULL) ? component->rkey_unpack(component, rkey_buffer, bundle)
                                            : UCS_OK;
}

ucs_status_t uct_rkey_ptr(uct_component_h component, uct_rkey_bundle_t *bundle,
                          uint64_t remote_addr, void **addr_p)
{
    return (component->rkey_ptr != NULL)
               ? component->rkey_ptr(component, bundle, remote_addr, addr_p)
               : UCS_ERR_UNSUPPORTED;
}

ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *bundle)
{
    if (component->rkey_release != NULL) {
        component->rkey_release(component, bundle);
    }
    return UCS_OK;
}
