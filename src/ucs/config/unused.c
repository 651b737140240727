/*
 * unused.c - finds variables that have no effect, and what the user may have meant.
 */
#include <ucs/config/foreign.h>

#include <ucs/debug/log.h>

typedef struct {
    const char *name;
    char nearest[UCS_CONFIG_NAME_MAX];
    bool close; /* "nearest" is a few letters off, rather than under another prefix */
} ucs_config_search_t;

typedef struct {
    ucs_config_unused_func_t report;
    void *arg;
} ucs_config_reporter_t;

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

static bool ucs_config_is_registered(const char *name)
{
    return ucs_config_walk_all(ucs_config_stop_at_name, (void *)name) != UCS_OK;
}

int ucs_config_global_list_has_field(const char *name)
{
    if (ucs_config_is_registered(name)) {
        return 1;
    }

    const ucs_foreign_row_t *row = ucs_foreign_find(name);
    return (row != NULL) && (row->kind == UCS_FOREIGN_WORKS);
}

bool ucs_config_is_ignored(const char *name)
{
    return !ucs_config_global_list_has_field(name) && (ucs_foreign_find(name) != NULL);
}

void ucs_config_warn_if_it_matters(const char *name, const char *value, const char *origin)
{
    const ucs_foreign_row_t *row = ucs_config_is_ignored(name) ? ucs_foreign_find(name) : NULL;

    if ((row != NULL) && (row->kind == UCS_FOREIGN_MATTERS) && !ucs_foreign_is_usual(row, value) &&
        ucs_config_first_mention(name)) {
        ucs_warn("%s%sUCX_%s=%.80s is not supported and has no effect; %s", origin ?: "",
                 (origin != NULL) ? ": " : "", name, value, row->effect);
    }
}

/* In a word as short as TX or RC, one other letter is another meaning and no slip. */
static bool ucs_config_keeps_short_words(const char *name, const char *candidate)
{
    char words[UCS_CONFIG_NAME_MAX + 2], word[8];

    snprintf(words, sizeof(words), "_%s_", name);
    for (size_t length; *candidate != '\0'; candidate += length + (candidate[length] == '_')) {
        length = strcspn(candidate, "_");
        if (length <= 2) {
            snprintf(word, sizeof(word), "_%.*s_", (int)length, candidate);
            if (strcasestr(words, word) == NULL) {
                return false;
            }
        }
    }
    return true;
}

static ucs_status_t ucs_config_compare_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    ucs_config_search_t *search = arg;
    char name[UCS_CONFIG_NAME_MAX];

    for (unsigned i = 0; i < leaf->num_prefixes; ++i) {
        const char *rivals[] = {search->close ? search->nearest : name, name};

        snprintf(name, sizeof(name), "%s%s", leaf->prefixes[i], leaf->field->name);
        bool close = (ucs_string_nearest(search->name, rivals, 2) == name) &&
                     ucs_config_keeps_short_words(search->name, name);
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

    if (!ucs_config_is_registered(var->name) && (ucs_foreign_find(var->name) == NULL)) {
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

static ucs_status_t ucs_config_weigh_var(const ucs_config_var_t *var, void *arg)
{
    ucs_config_warn_if_it_matters(var->name, var->value, var->origin);
    return UCS_OK;
}

void ucs_config_warn_unsupported(const char *env_prefix)
{
    ucs_config_for_each_var(env_prefix, ucs_config_weigh_var, NULL);
}

void ucs_config_warn_unused_env_vars(const char *env_prefix)
{
    ucs_config_warn_unsupported(env_prefix);
    if (ucs_global_opts.warn_unused_env_vars) {
        ucs_config_for_each_unused(env_prefix, ucs_config_warn_unused, NULL);
    }
}
