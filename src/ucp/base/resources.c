/*
 * resources.c - opens the memory domains and picks the transports and devices that the settings
 * allow. A domain that ends up with no resource is closed again.
 */
#include <ucp/base/context.h>
#include <ucp/base/tls.h>

#include <ucs/debug/log.h>
#include <ucs/sys/checksum.h>

#include <stdlib.h>

/* Everything that the machine has, for messages about what the settings asked for. */
typedef struct {
    char transports[UCP_NAMES_MAX];
    char net_devices[UCP_NAMES_MAX];
    uint64_t matched_devices; /* entries of UCX_NET_DEVICES that name something */
} ucp_inventory_t;

uint16_t ucp_name_id(const char *name)
{
    return (uint16_t)ucs_crc32(0, name, strlen(name));
}

static void ucp_names_add(char *names, const char *name)
{
    size_t length = strlen(name);

    for (const char *at = names; (at = strstr(at, name)) != NULL; at += length) {
        if (((at == names) || (at[-1] == ' ')) && ((at[length] == ',') || (at[length] == '\0'))) {
            return;
        }
    }
    ucs_string_appendf(names, UCP_NAMES_MAX, "%s%s", (*names != '\0') ? ", " : "", name);
}

static void ucp_inventory_add(ucp_inventory_t *inventory, const ucp_config_t *config,
                              const uct_tl_resource_desc_t *desc)
{
    const ucs_config_names_array_t *devices = &config->devices[UCT_DEVICE_TYPE_NET].array;

    ucp_names_add(inventory->transports, desc->tl_name);
    if (desc->dev_type != UCT_DEVICE_TYPE_NET) {
        return;
    }
    ucp_names_add(inventory->net_devices, desc->dev_name);
    for (unsigned i = 0; i < ucs_min(devices->count, 64U); i++) {
        if (ucs_config_names_search(&(ucs_config_names_array_t){&devices->names[i], 1, 0},
                                    desc->dev_name) >= 0) {
            inventory->matched_devices |= UCS_BIT(i);
        }
    }
}

static void ucp_warn_unknown_devices(const ucp_config_t *config, const ucp_inventory_t *inventory)
{
    const ucs_config_allow_list_t *devices = &config->devices[UCT_DEVICE_TYPE_NET];

    for (unsigned i = 0; i < ucs_min(devices->array.count, 64U); i++) {
        if ((devices->mode == UCS_CONFIG_ALLOW_LIST_ALLOW) &&
            !(inventory->matched_devices & UCS_BIT(i))) {
            ucs_warn("UCX_NET_DEVICES names '%s', which is not available; this host has: %s",
                     devices->array.names[i],
                     (*inventory->net_devices != '\0') ? inventory->net_devices : "none");
        }
    }
}

static ucs_status_t ucp_resources_no_memory(void)
{
    ucs_error("cannot list the transports: out of memory");
    return UCS_ERR_NO_MEMORY;
}

static void ucp_note_left_out(ucp_context_t *context, const uct_tl_resource_desc_t *desc)
{
    static const char *const kinds[]   = {[UCT_DEVICE_TYPE_NET]  = "NET",
                                          [UCT_DEVICE_TYPE_SHM]  = "SHM",
                                          [UCT_DEVICE_TYPE_ACC]  = "ACC",
                                          [UCT_DEVICE_TYPE_SELF] = "SELF"};
    const ucs_config_allow_list_t *tls = &context->config.tls;
    char note[128];

    if (!ucp_tls_allows(tls, desc->tl_name)) {
        snprintf(note, sizeof(note), "UCX_TLS leaves out %s", desc->tl_name);
    } else if (ucp_tls_selects(context, desc->tl_name)) {
        snprintf(note, sizeof(note), "UCX_%s_DEVICES leaves out %s", kinds[desc->dev_type],
                 desc->dev_name);
    } else {
        return;
    }
    ucp_names_add(context->left_out, note);
}

/* Appends the selected resources of a domain that will become the context's next one. */
static ucs_status_t ucp_add_resources(ucp_context_t *context, uct_md_h md,
                                      ucp_inventory_t *inventory)
{
    const ucp_config_t *config = &context->config;
    uct_tl_resource_desc_t *descs;
    unsigned count;

    ucs_status_t status = uct_md_query_tl_resources(md, &descs, &count);
    if (status != UCS_OK) {
        return status;
    }

    ucp_resource_t *resources =
        realloc(context->resources, (context->num_resources + count + 1) * sizeof(*resources));
    if (resources == NULL) {
        uct_release_tl_resource_list(descs);
        return ucp_resources_no_memory();
    }
    context->resources = resources;

    for (const uct_tl_resource_desc_t *desc = descs; count-- > 0; desc++) {
        ucp_inventory_add(inventory, config, desc);
        if (ucp_tls_selects(context, desc->tl_name) &&
            ucs_config_allow_list_allows(&config->devices[desc->dev_type], desc->dev_name)) {
            resources[context->num_resources++] = (ucp_resource_t){*desc, context->num_mds};
        } else {
            ucp_note_left_out(context, desc);
        }
    }
    uct_release_tl_resource_list(descs);
    return UCS_OK;
}

static ucs_status_t ucp_md_open(const ucp_config_t *config, ucp_md_t *md)
{
    uct_md_config_t *md_config;

    ucs_status_t status = uct_md_config_read(md->component, config->env_prefix, NULL, &md_config);
    if (status != UCS_OK) {
        return status;
    }
    status = ucp_config_apply(config, md_config);
    if (status == UCS_OK) {
        status = uct_md_open(md->component, md->name, md_config, &md->md);
    }
    uct_config_release(md_config);
    return status;
}

static ucs_status_t ucp_add_md(ucp_context_t *context, ucp_md_t *md, ucp_inventory_t *inventory)
{
    unsigned num_resources = context->num_resources;

    ucs_status_t status = ucp_md_open(&context->config, md);
    if ((status == UCS_ERR_INVALID_PARAM) || (status == UCS_ERR_NO_MEMORY)) {
        return status;
    }
    if (status != UCS_OK) {
        ucs_diag("memory domain %s is skipped: %s", md->name, ucs_status_string(status));
        return UCS_OK;
    }

    md->traits = uct_md_traits(md->md);
    status     = uct_md_query(md->md, &md->attr);
    if (status == UCS_OK) {
        status = ucp_add_resources(context, md->md, inventory);
    }
    if (context->num_resources == num_resources) {
        uct_md_close(md->md);
    } else {
        context->mds[context->num_mds++] = *md;
    }
    return status;
}

static ucs_status_t ucp_add_component(ucp_context_t *context, uct_component_h component,
                                      ucp_inventory_t *inventory)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

    ucs_status_t status = uct_component_query(component, &attr);
    if ((status != UCS_OK) || (attr.md_resource_count == 0)) {
        return status;
    }

    uct_md_resource_desc_t descs[attr.md_resource_count];
    attr.field_mask   = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = descs;
    status            = uct_component_query(component, &attr);

    for (unsigned i = 0;
         (status == UCS_OK) && (i < attr.md_resource_count) && (context->num_mds < UCP_MAX_MDS);
         i++) {
        ucp_md_t md = {.component = component, .component_id = ucp_name_id(attr.name)};

        ucs_strncpy_safe(md.name, descs[i].md_name, sizeof(md.name));
        status = ucp_add_md(context, &md, inventory);
    }
    return status;
}

static ucs_status_t ucp_add_components(ucp_context_t *context, ucp_inventory_t *inventory)
{
    uct_component_h *components;
    unsigned count;

    ucs_status_t status = uct_query_components(&components, &count);
    if (status != UCS_OK) {
        return status;
    }
    for (unsigned i = 0; (status == UCS_OK) && (i < count); i++) {
        status = ucp_add_component(context, components[i], inventory);
    }
    uct_release_component_list(components);
    return status;
}

/* Atomics agree only within one card, so every peer has to come by it, on this host too. */
static void ucp_resources_keep_one_port(ucp_context_t *context, ucp_resource_t kept)
{
    unsigned count = 0;

    for (unsigned i = 0; i < context->num_resources; i++) {
        const ucp_resource_t *resource = &context->resources[i];

        if (!strcmp(resource->desc.dev_name, kept.desc.dev_name) ||
            !strcmp(resource->desc.tl_name, "tcp")) {
            context->resources[count++] = *resource;
        }
    }
    context->num_resources = count;
}

static bool ucp_resource_has_rdma(const ucp_resource_t *resource)
{
    return !strcmp(resource->desc.tl_name, "rc_verbs");
}

static void ucp_resources_note_rdma(ucp_context_t *context)
{
    for (unsigned i = 0; i < context->num_resources; i++) {
        const ucp_resource_t *resource = &context->resources[i];

        context->mds[resource->md_index].has_rdma |= ucp_resource_has_rdma(resource);
    }
}

static void ucp_resources_choose_atomics(ucp_context_t *context)
{
    const ucp_resource_t *first = NULL;
    bool all_agree              = true;

    for (unsigned i = 0; i < context->num_resources; i++) {
        unsigned traits = context->mds[context->resources[i].md_index].traits;

        /* A key speaks for every card, since a peer's lane may end at any. */
        if (ucp_resource_has_rdma(&context->resources[i])) {
            first = first ?: (traits & UCT_MD_TRAIT_ATOMICS) ? &context->resources[i] : NULL;
            all_agree &= (traits & UCT_MD_TRAIT_ATOMICS_AGREE) != 0;
        }
    }
    if ((first == NULL) || !(context->features & UCP_FEATURE_AMO64) ||
        (context->config.atomic_mode == UCP_ATOMIC_MODE_CPU)) {
        return;
    }
    if (all_agree) {
        context->card_atomics = UCP_CARD_ATOMICS_TOO;
    } else if (context->config.atomic_mode == UCP_ATOMIC_MODE_DEVICE) {
        context->card_atomics = UCP_CARD_ATOMICS_ONLY;
        ucp_resources_keep_one_port(context, *first);
    }
}

ucs_status_t ucp_resources_open(ucp_context_t *context)
{
    ucp_inventory_t inventory = {0};

    context->mds = calloc(UCP_MAX_MDS, sizeof(*context->mds));
    if (context->mds == NULL) {
        return ucp_resources_no_memory();
    }

    ucs_status_t status = ucp_add_components(context, &inventory);
    if ((status == UCS_OK) && context->config.warn_invalid_config) {
        ucp_tls_warn(context, inventory.transports);
        ucp_warn_unknown_devices(&context->config, &inventory);
    }
    if ((status == UCS_OK) && (context->num_resources == 0)) {
        ucs_error("UCX_TLS and UCX_NET_DEVICES leave no transport; this host has: %s",
                  inventory.transports);
        status = UCS_ERR_NO_DEVICE;
    }
    if (status != UCS_OK) {
        ucp_resources_close(context);
    } else {
        ucp_resources_choose_atomics(context);
        ucp_resources_note_rdma(context);
    }
    return status;
}

void ucp_resources_close(ucp_context_t *context)
{
    for (unsigned i = 0; i < context->num_mds; i++) {
        uct_md_close(context->mds[i].md);
    }
    free(context->mds);
    free(context->resources);
}
