/*
 * tls.c - UCX_TLS: its aliases, UCX's names for transports that Weft lacks, and its mistakes.
 */
#include <ucp/base/tls.h>

#include <ucs/debug/log.h>

#include <strings.h>

#define UCP_TL_NAME_MAX 64

typedef struct {
    const char *name;
    const char *members[3]; /* selected with it, and left out with it */
    const char *extras[2];  /* selected with it, and not left out with it */
    bool is_transport;      /* in UCX it is no alias, so it holds after a backslash too */
} ucp_tl_alias_t;

/* Who leaves out UCX's accelerated transports wants the plain ones, so those are only extras. */
static const ucp_tl_alias_t ucp_tl_aliases[] = {
    {"sm", .members = {"posix", "sysv", "cma"}},
    {"shm", .members = {"posix", "sysv", "cma"}},
    {"mm", .members = {"posix", "sysv"}},
    {"ib", .members = {"rc_verbs", "ud_verbs"}},
    {"rc", .members = {"rc_verbs"}, .extras = {"ud_verbs"}},
    {"rc_v", .members = {"rc_verbs"}, .extras = {"ud_verbs"}},
    {"ud", .members = {"ud_verbs"}},
    {"ud_v", .members = {"ud_verbs"}},
    {"rc_x", .extras = {"rc_verbs", "ud_verbs"}},
    {"rc_mlx5", .extras = {"rc_verbs", "ud_verbs"}, .is_transport = true},
    {"dc", .extras = {"rc_verbs", "ud_verbs"}},
    {"dc_x", .extras = {"rc_verbs", "ud_verbs"}},
    {"dc_mlx5", .extras = {"rc_verbs", "ud_verbs"}, .is_transport = true},
    {"ud_x", .extras = {"ud_verbs"}},
    {"ud_mlx5", .extras = {"ud_verbs"}, .is_transport = true},
};

/* What a misspelt name may have meant. */
static const char *const ucp_own_tls[] = {"self",     "posix", "sysv", "cma", "tcp", "rc_verbs",
                                          "ud_verbs", "sm",    "shm",  "mm",  "ib",  "rc",
                                          "rc_v",     "ud",    "ud_v", "all"};

/* Job scripts list these whatever the machine has. */
static const char *const ucp_foreign_tls[] = {
    "cuda",     "cuda_copy", "cuda_ipc", "gdr_copy", "rocm",  "rocm_copy", "rocm_ipc",
    "rocm_gdr", "ze",        "ze_copy",  "ze_ipc",   "gaudi", "gaudi_gdr", "gga_mlx5",
    "rc_gda",   "knem",      "xpmem",    "rdmacm",   "sockcm"};

/* Networks that only UCX drives. */
static const char *const ucp_foreign_rdma_tls[] = {"srd", "ugni", "ugni_smsg", "ugni_udt",
                                                   "ugni_rdma"};

static bool ucp_tls_has(const char *const *names, size_t count, const char *name)
{
    for (size_t i = 0; (i < count) && (names[i] != NULL); i++) {
        if (!strcasecmp(names[i], name)) {
            return true;
        }
    }
    return false;
}

#define UCP_TLS_HAS(_names, _name) ucp_tls_has(_names, ucs_static_array_size(_names), _name)

/* An entry of UCX_TLS without its backslash and its ":aux". */
static const char *ucp_tls_entry_name(const char *entry, char *name)
{
    ucs_strncpy_safe(name, entry + (*entry == '\\'), UCP_TL_NAME_MAX);
    name[strcspn(name, ":")] = '\0';
    return name;
}

static const ucp_tl_alias_t *ucp_tls_find_alias(const char *name)
{
    for (size_t i = 0; i < ucs_static_array_size(ucp_tl_aliases); i++) {
        if (!strcasecmp(name, ucp_tl_aliases[i].name)) {
            return &ucp_tl_aliases[i];
        }
    }
    return NULL;
}

static bool ucp_tls_entry_covers(const char *entry, const char *tl_name, bool with_extras)
{
    char name[UCP_TL_NAME_MAX];
    const ucp_tl_alias_t *alias = ucp_tls_find_alias(ucp_tls_entry_name(entry, name));

    if ((alias == NULL) || ((*entry == '\\') && !alias->is_transport)) {
        return !strcasecmp(name, tl_name) || !strcasecmp(name, "all");
    }
    return UCP_TLS_HAS(alias->members, tl_name) ||
           (with_extras && UCP_TLS_HAS(alias->extras, tl_name));
}

bool ucp_tls_allows(const ucs_config_allow_list_t *tls, const char *tl_name)
{
    bool is_wanted = tls->mode == UCS_CONFIG_ALLOW_LIST_ALLOW;

    for (unsigned i = 0; i < tls->array.count; i++) {
        if (ucp_tls_entry_covers(tls->array.names[i], tl_name, is_wanted)) {
            return is_wanted;
        }
    }
    return !is_wanted;
}

static bool ucp_tls_names(const ucs_config_allow_list_t *tls, const char *tl_name)
{
    char name[UCP_TL_NAME_MAX];

    for (unsigned i = 0; i < tls->array.count; i++) {
        if (!strcasecmp(ucp_tls_entry_name(tls->array.names[i], name), tl_name)) {
            return true;
        }
    }
    return false;
}

static bool ucp_tls_is_open(const ucp_context_t *context, const char *tl_name)
{
    for (unsigned i = 0; i < context->num_resources; i++) {
        if (!strcmp(context->resources[i].desc.tl_name, tl_name)) {
            return true;
        }
    }
    return false;
}

bool ucp_tls_selects(const ucp_context_t *context, const char *tl_name)
{
    const ucs_config_allow_list_t *tls = &context->config.tls;

    /* A kill at the wrong moment leaks a SysV segment, and posix does all that sysv does. */
    if (!strcmp(tl_name, "sysv") && ucp_tls_is_open(context, "posix") &&
        !ucp_tls_names(tls, tl_name)) {
        return false;
    }
    return ucp_tls_allows(tls, tl_name);
}

static void ucp_tls_warn_unknown(const ucs_config_allow_list_t *tls, const char *name,
                                 const char *available)
{
    if (UCP_TLS_HAS(ucp_own_tls, name) || (ucp_tls_find_alias(name) != NULL) ||
        UCP_TLS_HAS(ucp_foreign_tls, name) || UCP_TLS_HAS(ucp_foreign_rdma_tls, name)) {
        return;
    }

    /* Leaving out what does not exist does no harm, unless it is a slip for what does. */
    const char *nearest = ucs_string_nearest(name, ucp_own_tls, ucs_static_array_size(ucp_own_tls));
    if ((tls->mode == UCS_CONFIG_ALLOW_LIST_ALLOW) ? (*name != '\0') : (nearest != NULL)) {
        ucs_warn("UCX_TLS names '%s', which is not a transport%s%s%s; this host has: %s", name,
                 (nearest != NULL) ? " (did you mean '" : "", (nearest != NULL) ? nearest : "",
                 (nearest != NULL) ? "'?)" : "", available);
    }
}

/* Whether the context's only network is TCP. */
static bool ucp_tls_has_only_tcp(const ucp_context_t *context)
{
    bool has_tcp = false;

    for (unsigned i = 0; i < context->num_resources; i++) {
        const uct_tl_resource_desc_t *desc = &context->resources[i].desc;

        if (desc->dev_type == UCT_DEVICE_TYPE_NET) {
            if (strcmp(desc->tl_name, "tcp") != 0) {
                return false;
            }
            has_tcp = true;
        }
    }
    return has_tcp;
}

void ucp_tls_warn(const ucp_context_t *context, const char *available)
{
    const ucs_config_allow_list_t *tls = &context->config.tls;
    char rdma[UCP_NAMES_MAX]           = "";
    char name[UCP_TL_NAME_MAX];

    for (unsigned i = 0; i < tls->array.count; i++) {
        const char *entry = tls->array.names[i];

        ucp_tls_warn_unknown(tls, ucp_tls_entry_name(entry, name), available);
        if (ucp_tls_entry_covers(entry, "rc_verbs", true) ||
            ucp_tls_entry_covers(entry, "ud_verbs", true) ||
            UCP_TLS_HAS(ucp_foreign_rdma_tls, name)) {
            ucs_string_appendf(rdma, sizeof(rdma), "%s'%s'", (*rdma != '\0') ? ", " : "", name);
        }
    }
    if ((tls->mode == UCS_CONFIG_ALLOW_LIST_ALLOW) && (*rdma != '\0') &&
        ucp_tls_has_only_tcp(context)) {
        ucs_warn("UCX_TLS asks for RDMA (%s), but no device for it can be used, so traffic between "
                 "hosts goes over TCP; ucx_info --doctor tells why",
                 rdma);
    }
}
