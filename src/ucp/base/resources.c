/*
 * resources.c - opens the memory domains and picks the transports and devices that the settings
 * allow. A domain that ends up with no resource is closed again.
 */
#include <ucp/base/context.h>

#include <ucs/debug/log.h>
#include <ucs/sys/checksum.h>

#include <fnmatch.h>
#include <stdlib.h>
#include <strings.h>

#define UCP_NAMES_MAX 512

static const struct {
    const char *alias;
    const char *tl_name;
    bool is_helper; /* comes along when the alias is asked for, but does not go when it is denied */
} ucp_tl_aliases[] = {
    {"sm", "posix", false},      {"sm", "sysv", false},      {"sm", "cma", false},
    {"shm", "posix", false},     {"shm", "sysv", false},     {"shm", "cma", false},
    {"mm", "posix", false},      {"mm", "sysv", false},      {"ib", "rc_verbs", false},
    {"ib", "ud_verbs", false},   {"rc", "rc_verbs", false},  {"rc", "ud_verbs", true},
    {"rc_v", "rc_verbs", false}, {"rc_v", "ud_verbs", true}, {"ud", "ud_verbs", false},
    {"ud_v", "ud_verbs", false},
};

/* Weft's names come first. The rest are UCX's, which job scripts list whatever the machine has. */
static const char *const ucp_known_tls[] = {
    "self",      "posix",     "sysv",      "cma",      "tcp",   "rc_verbs",  "ud_verbs",
    "sm",        "shm",       "mm",        "ib",       "rc",    "rc_v",      "ud",
    "ud_v",      "all",       "rc_x",      "rc_mlx5",  "ud_x",  "ud_mlx5",   "dc",
    "dc_x",      "dc_mlx5",   "gga_mlx5",  "rc_gda",   "srd",   "knem",      "xpmem",
    "cuda",      "cuda_copy", "cuda_ipc",  "gdr_copy", "rocm",  "rocm_copy", "rocm_ipc",
    "rocm_gdr",  "ze",        "ze_copy",   "ze_ipc",   "gaudi", "gaudi_gdr", "ugni",
    "ugni_smsg", "ugni_udt",  "ugni_rdma", "rdmacm",   "sockcm"};

#define UCP_NUM_OWN_TL_NAMES 15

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

/* An entry of UCX_TLS without its backslash and its ":aux". */
static void ucp_tl_entry_name(const char *entry, char *name, size_t max)
{
    ucs_strncpy_safe(name, entry + (*entry == '\\'), max);
    name[strcspn(name, ":")] = '\0';
}

static bool ucp_tl_is_listed(const ucs_config_allow_list_t *tls, const char *tl_name,
                             bool follow_aliases)
{
    for (unsigned i = 0; i < tls->array.count; i++) {
        const char *entry = tls->array.names[i];
        char name[64];

        ucp_tl_entry_name(entry, name, sizeof(name));
        if (!strcasecmp(name, tl_name) || (follow_aliases && !strcasecmp(name, "all"))) {
            return true;
        }
        for (size_t a = 0; follow_aliases && (a < ucs_static_array_size(ucp_tl_aliases)); a++) {
            if ((*entry != '\\') && !strcasecmp(name, ucp_tl_aliases[a].alias) &&
                !strcmp(tl_name, ucp_tl_aliases[a].tl_name) &&
                (!ucp_tl_aliases[a].is_helper || (tls->mode == UCS_CONFIG_ALLOW_LIST_ALLOW))) {
                return true;
            }
        }
    }
    return false;
}

static bool ucp_tl_is_allowed(const ucs_config_allow_list_t *tls, const char *tl_name)
{
    return ucp_tl_is_listed(tls, tl_name, true) == (tls->mode == UCS_CONFIG_ALLOW_LIST_ALLOW);
}

static bool ucp_tl_is_selected(const ucs_config_allow_list_t *tls, const char *tl_name)
{
    /* A kill at the wrong moment leaks a SysV segment, and posix does all that sysv does. */
    if (!strcmp(tl_name, "sysv") && ucp_tl_is_allowed(tls, "posix") &&
        !ucp_tl_is_listed(tls, tl_name, false)) {
        return false;
    }
    return ucp_tl_is_allowed(tls, tl_name);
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
        if (fnmatch(devices->names[i], desc->dev_name, FNM_CASEFOLD) == 0) {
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

static void ucp_warn_unknown_tls(const ucp_config_t *config, const ucp_inventory_t *inventory)
{
    for (unsigned i = 0; i < config->tls.array.count; i++) {
        bool is_known = false;
        char name[64];

        ucp_tl_entry_name(config->tls.array.names[i], name, sizeof(name));
        for (size_t k = 0; k < ucs_static_array_size(ucp_known_tls); k++) {
            is_known |= !strcasecmp(name, ucp_known_tls[k]);
        }
        if (is_known) {
            continue;
        }

        const char *nearest = ucs_string_nearest(name, ucp_known_tls, UCP_NUM_OWN_TL_NAMES);
        ucs_warn("UCX_TLS names '%s', which is not a transport%s%s%s; this host has: %s", name,
                 (nearest != NULL) ? " (did you mean '" : "", (nearest != NULL) ? nearest : "",
                 (nearest != NULL) ? "'?)" : "", inventory->transports);
    }
}

static ucs_status_t ucp_resources_no_memory(void)
{
    ucs_error("cannot list the transports: out of memory");
    return UCS_ERR_NO_MEMORY;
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
        if (ucp_tl_is_selected(&config->tls, desc->tl_name) &&
            ucs_config_allow_list_allows(&config->devices[desc->dev_type], desc->dev_name)) {
            resources[context->num_resources++] = (ucp_resource_t){*desc, context->num_mds};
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

    status = uct_md_query(md->md, &md->attr);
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

ucs_status_t ucp_resources_open(ucp_context_t *context)
{
    ucp_inventory_t inventory = {0};

    context->mds = calloc(UCP_MAX_MDS, sizeof(*context->mds));
    if (context->mds == NULL) {
        return ucp_resources_no_memory();
    }

    ucs_status_t status = ucp_add_components(context, &inventory);
    if (status == UCS_OK) {
        ucp_warn_unknown_tls(&context->config, &inventory);
        ucp_warn_unknown_devices(&context->config, &inventory);
    }
    if ((status == UCS_OK) && (context->num_resources == 0)) {
        ucs_error("UCX_TLS and UCX_NET_DEVICES leave no transport; this host has: %s",
                  inventory.transports);
        status = UCS_ERR_NO_DEVICE;
    }
    if (status != UCS_OK) {
        ucp_resources_close(context);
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
