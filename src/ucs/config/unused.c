/*
 * unused.c - finds variables that no table reads, and what the user may have meant.
 */
#include <ucs/config/source.h>

#include <ucs/debug/log.h>

#include <fnmatch.h>

/* Job scripts written for UCX set these, and must run without noise. */
static const char *const ucs_config_ignored[] = {
    /* Hardware and kernel modules that Weft has no transport for. */
    "CUDA_*",
    "GDR_COPY_*",
    "ROCM_*",
    "ZE_*",
    "GAUDI_*",
    "*_MLX5_*",
    "DC_*",
    "RC_GDA_*",
    "IB_GDA_*",
    "SRD_*",
    "UGNI_*",
    "KNEM_*",
    "XPMEM_*",
    "TM_*",
    "*_TM_*",
    "ACC_DEVICES",
    "IB_GPU_DIRECT_RDMA",
    "MEMTYPE_*",
    "RNDV_FRAG_*",
    "RNDV_PIPELINE_*",
    /* Machinery that Weft does without. */
    "HANDLE_ERRORS",
    "ERROR_SIGNALS",
    "ERROR_MAIL_*",
    "DEBUG_SIGNO",
    "ASYNC_SIGNO",
    "GDB_COMMAND",
    "MEM_*",
    "MEMTRACK_*",
    "MODULES",
    "MODULE_*",
    "VFS_*",
    "PROTO_ENABLE",
    "ATOMIC_MODE",
    "MAX_*_RAILS",
    "MAX_*_LANES",
    "UNIFIED_MODE",
    "USE_MT_MUTEX",
    "POSIX_USE_PROC_LINK",
    /* Not settings: where to find files, and what environment modules export. */
    "CONFIG_DIR",
    "HOME",
    "DIR",
    "ROOT",
    "PREFIX",
    "VERSION",
};

typedef struct {
    const char *name;
    char nearest[UCS_CONFIG_NAME_MAX];
    bool close; /* "nearest" is a few letters off, rather than under another prefix */
} ucs_config_search_t;

typedef struct {
    ucs_config_unused_func_t report;
    void *arg;
} ucs_config_reporter_t;

bool ucs_config_is_ignored(const char *name)
{
    for (size_t i = 0; i < ucs_static_array_size(ucs_config_ignored); ++i) {
        if (fnmatch(ucs_config_ignored[i], name, FNM_CASEFOLD) == 0) {
            return true;
        }
    }
    return false;
}

static ucs_status_t ucs_config_walk_all(ucs_config_visit_func_t visit, void *arg)
{
    ucs_config_global_list_entry_t *entry;
    ucs_status_t status = UCS_OK;

    ucs_list_for_each (entry, &ucs_config_global_list, list) {
        if (status == UCS_OK) {
            status = ucs_config_parser_walk(entry->table, entry->prefix, visit, arg);
        }
    }
    return status;
}

static ucs_status_t ucs_config_stop_at_name(const ucs_config_leaf_t *leaf, void *name)
{
    return (ucs_config_leaf_match(leaf, name) >= 0) ? UCS_ERR_ALREADY_EXISTS : UCS_OK;
}

int ucs_config_global_list_has_field(const char *name)
{
    return ucs_config_walk_all(ucs_config_stop_at_name, (void *)name) != UCS_OK;
}

static ucs_status_t ucs_config_compare_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    ucs_config_search_t *search = arg;
    char name[UCS_CONFIG_NAME_MAX];

    for (unsigned i = 0; i < leaf->num_prefixes; ++i) {
        const char *rivals[] = {search->close ? search->nearest : name, name};

        snprintf(name, sizeof(name), "%s%s", leaf->prefixes[i], leaf->field->name);
        bool close = (ucs_string_nearest(search->name, rivals, 2) == name);
        if (close || (!search->close && (strcasecmp(search->name, leaf->field->name) == 0))) {
            strcpy(search->nearest, name);
            search->close = close;
        }
    }
    return UCS_OK;
}

bool ucs_config_nearest_field(const char *name, char *buf, size_t max)
{
    ucs_config_search_t search = {.name = name};

    ucs_config_walk_all(ucs_config_compare_leaf, &search);
    ucs_strncpy_safe(buf, search.nearest, max);
    return search.nearest[0] != '\0';
}

static ucs_status_t ucs_config_check_var(const ucs_config_var_t *var, void *arg)
{
    const ucs_config_reporter_t *reporter = arg;
    char field[UCS_CONFIG_NAME_MAX], nearest[2 * UCS_CONFIG_NAME_MAX];

    if (!ucs_config_global_list_has_field(var->name) && !ucs_config_is_ignored(var->name)) {
        bool found = ucs_config_nearest_field(var->name, field, sizeof(field));

        snprintf(nearest, sizeof(nearest), "%.*s%s", (int)(var->name - var->full_name),
                 var->full_name, field);
        reporter->report(var->full_name, found ? nearest : NULL, var->origin, reporter->arg);
    }
    return UCS_OK;
}

void ucs_config_for_each_unused(const char *env_prefix, ucs_config_unused_func_t report, void *arg)
{
    ucs_config_for_each_var(env_prefix, ucs_config_check_var,
                            &(ucs_config_reporter_t){report, arg});
}

static void ucs_config_warn_unused(const char *name, const char *nearest, const char *origin,
                                   void *arg)
{
    if (ucs_config_first_mention(name)) {
        ucs_warn("%s%s%s is not a setting of Weft and has no effect%s%s%s "
                 "(UCX_WARN_UNUSED_ENV_VARS=n hides this)",
                 origin ?: "", (origin != NULL) ? ": " : "", name,
                 (nearest != NULL) ? "; did you mean " : "", nearest ?: "",
                 (nearest != NULL) ? "?" : "");
    }
}

void ucs_config_warn_unused_env_vars(const char *env_prefix)
{
    if (ucs_global_opts.warn_unused_env_vars) {
        ucs_config_for_each_unused(env_prefix, ucs_config_warn_unused, NULL);
    }
}
