/*
 * uct_registry.c - the list of components. A new one needs a line in each of the two lists below.
 */
#include <uct/base/uct_component.h>

#include <ucs/debug/log.h>
#include <uct/sm/mm/mm_md.h>

#include <stdlib.h>
#include <string.h>

extern uct_component_t uct_self_component;
extern uct_mm_component_t uct_posix_component, uct_sysv_component;
extern uct_component_t uct_cma_component, uct_tcp_component;
extern uct_component_t uct_ib_component, uct_rdmacm_component;

static uct_component_t *const uct_components[] = {
    &uct_self_component,   &uct_posix_component.super, &uct_sysv_component.super,
    &uct_cma_component,    &uct_tcp_component,
#ifdef HAVE_VERBS
    &uct_ib_component,
#endif
#ifdef HAVE_RDMACM
    &uct_rdmacm_component,
#endif
};

#define UCT_NUM_COMPONENTS (sizeof(uct_components) / sizeof(uct_components[0]))

static void uct_visit_config_entries(void (*visit)(ucs_config_global_list_entry_t *entry))
{
    for (size_t i = 0; i < UCT_NUM_COMPONENTS; ++i) {
        uct_component_t *component = uct_components[i];

        visit(&component->md_config);
        visit(&component->cm_config);
        for (uct_tl_t *const *tl = component->tls; (tl != NULL) && (*tl != NULL); ++tl) {
            visit(&(*tl)->config);
        }
    }
}

static void uct_config_entry_register(ucs_config_global_list_entry_t *entry)
{
    if (entry->table != NULL) {
        ucs_list_add_tail(&ucs_config_global_list, &entry->list);
    }
}

static void uct_config_entry_unregister(ucs_config_global_list_entry_t *entry)
{
    if (entry->table != NULL) {
        ucs_list_del(&entry->list);
    }
}

__attribute__((constructor)) static void uct_registry_init(void)
{
    uct_visit_config_entries(uct_config_entry_register);
}

__attribute__((destructor)) static void uct_registry_cleanup(void)
{
    uct_visit_config_entries(uct_config_entry_unregister);
}

ucs_status_t uct_query_components(uct_component_h **components_p, unsigned *num_components_p)
{
    uct_component_h *components = malloc(sizeof(uct_components));
    if (components == NULL) {
        ucs_error("cannot allocate the list of components");
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(components, uct_components, sizeof(uct_components));
    *components_p     = components;
    *num_components_p = UCT_NUM_COMPONENTS;
    return UCS_OK;
}

void uct_release_component_list(uct_component_h *components)
{
    free(components);
}
