/*
 * list_value.c - settings that are lists. Spaces, quotes and empty items between commas are
 * dropped.
 */
#include <ucs/config/value.h>

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* Every array's value is laid out like this one, whatever its items are. */
typedef UCS_CONFIG_ARRAY_FIELD(void, items) __attribute__((may_alias)) ucs_config_any_array_t;

ucs_config_array_t ucs_config_array_string = {sizeof(char *), UCS_CONFIG_TYPE_STRING};

static void *ucs_config_item(const ucs_config_any_array_t *array, const ucs_config_array_t *type,
                             unsigned index)
{
    return UCS_PTR_BYTE_OFFSET(array->items, index * type->elem_size);
}

void ucs_config_release_array(void *value, const void *arg)
{
    const ucs_config_array_t *type = arg;
    ucs_config_any_array_t *array  = value;

    while (array->count > 0) {
        type->parser.release(ucs_config_item(array, type, --array->count), type->parser.arg);
    }
    free(array->items);
    array->items = NULL;
}

int ucs_config_sscanf_array(const char *text, void *dest, const void *arg)
{
    const ucs_config_array_t *type = arg;
    ucs_config_any_array_t *array  = dest;
    size_t most                    = 1;

    for (const char *at = text; *at != '\0'; ++at) {
        most += (*at == ',');
    }
    *array = (ucs_config_any_array_t){.items = calloc(most, type->elem_size)};

    char *copy = strdup(text), *rest = copy;
    bool valid = (copy != NULL) && (array->items != NULL);
    while (valid && (rest != NULL)) {
        const char *item = ucs_string_trim(strsep(&rest, ","));
        if (*item != '\0') {
            valid = type->parser.read(item, ucs_config_item(array, type, array->count),
                                      type->parser.arg) == 1;
            array->count += valid;
        }
    }
    free(copy);
    if (!valid) {
        ucs_config_release_array(array, type);
    }
    return valid;
}

int ucs_config_sprintf_array(char *buf, size_t max, const void *src, const void *arg)
{
    const ucs_config_array_t *type      = arg;
    const ucs_config_any_array_t *array = src;

    ucs_strncpy_safe(buf, "", max);
    for (unsigned i = 0; i < array->count; ++i) {
        ucs_string_appendf(buf, max, "%s", (i == 0) ? "" : ",");

        size_t used = strlen(buf);
        if (!type->parser.write(buf + used, max - used, ucs_config_item(array, type, i),
                                type->parser.arg)) {
            return 0;
        }
    }
    return 1;
}

ucs_status_t ucs_config_clone_array(const void *src, void *dest, const void *arg)
{
    const ucs_config_array_t *type     = arg;
    const ucs_config_any_array_t *from = src;
    ucs_config_any_array_t *to         = dest;

    *to = (ucs_config_any_array_t){.items = calloc(from->count + 1, type->elem_size)};

    ucs_status_t status = (to->items == NULL) ? UCS_ERR_NO_MEMORY : UCS_OK;
    while ((status == UCS_OK) && (to->count < from->count)) {
        status = type->parser.clone(ucs_config_item(from, type, to->count),
                                    ucs_config_item(to, type, to->count), type->parser.arg);
        to->count += (status == UCS_OK);
    }
    if (status != UCS_OK) {
        ucs_config_release_array(to, type);
    }
    return status;
}

void ucs_config_help_array(char *buf, size_t max, const void *arg)
{
    const ucs_config_array_t *type = arg;
    size_t used = strlen(ucs_strncpy_safe(buf, "a comma-separated list, each item ", max));

    type->parser.help(buf + used, max - used, type->parser.arg);
}

/* Takes the "^" off the names, and returns whether they make sense in the list's mode. */
static bool ucs_config_check_allow_list(ucs_config_allow_list_t *list)
{
    for (unsigned i = 0; i < list->array.count; ++i) {
        char *name = list->array.names[i];

        /* In a list to use, a later "^name" stays as it is: it matches nothing, as in UCX. */
        if ((name[0] == '^') && ((i == 0) || (list->mode == UCS_CONFIG_ALLOW_LIST_NEGATE))) {
            const char *bare = ucs_string_trim(name + 1);

            memmove(name, bare, strlen(bare) + 1);
            list->mode = UCS_CONFIG_ALLOW_LIST_NEGATE;
        }
        if (strcasecmp(name, "all") == 0) {
            bool alone = (list->array.count == 1) && (list->mode == UCS_CONFIG_ALLOW_LIST_ALLOW);

            list->mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL;
            return alone;
        }
        if ((name[0] == '^') && (list->mode == UCS_CONFIG_ALLOW_LIST_NEGATE)) {
            return false;
        }
    }
    return true;
}

int ucs_config_sscanf_allow_list(const char *text, void *dest, const void *arg)
{
    ucs_config_allow_list_t *list = dest;

    list->mode = UCS_CONFIG_ALLOW_LIST_ALLOW;
    if (!ucs_config_sscanf_array(text, &list->array, arg)) {
        return 0;
    }

    bool valid = ucs_config_check_allow_list(list);
    if (!valid || (list->mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL)) {
        ucs_config_release_array(&list->array, arg);
    }
    return valid;
}

int ucs_config_sprintf_allow_list(char *buf, size_t max, const void *src, const void *arg)
{
    static const char *const starts[]   = {[UCS_CONFIG_ALLOW_LIST_ALLOW_ALL] = "all",
                                           [UCS_CONFIG_ALLOW_LIST_ALLOW]     = "",
                                           [UCS_CONFIG_ALLOW_LIST_NEGATE]    = "^"};
    const ucs_config_allow_list_t *list = src;
    size_t used                         = strlen(ucs_strncpy_safe(buf, starts[list->mode], max));

    return ucs_config_sprintf_array(buf + used, max - used, &list->array, arg);
}

ucs_status_t ucs_config_clone_allow_list(const void *src, void *dest, const void *arg)
{
    const ucs_config_allow_list_t *from = src;
    ucs_config_allow_list_t *to         = dest;

    to->mode = from->mode;
    return ucs_config_clone_array(&from->array, &to->array, arg);
}

void ucs_config_release_allow_list(void *value, const void *arg)
{
    ucs_config_release_array(&((ucs_config_allow_list_t *)value)->array, arg);
}

void ucs_config_help_allow_list(char *buf, size_t max, const void *arg)
{
    ucs_strncpy_safe(buf, "all, a comma-separated list to use, or ^ and then a list to leave out",
                     max);
}

/* To the shell, "[8-11]" is 8 to 1, or 1. Here it is also the numbers 8 to 11. */
static bool ucs_config_range_matches(const char *pattern, const char *name)
{
    size_t start = strcspn(pattern, "[");
    char *end, *name_end;

    if ((pattern[start] == '\0') || (strncasecmp(pattern, name, start) != 0) ||
        !isdigit((unsigned char)name[start]) || !isdigit((unsigned char)pattern[start + 1])) {
        return false;
    }

    unsigned long number = strtoul(name + start, &name_end, 10);
    return (number >= strtoul(pattern + start + 1, &end, 10)) && (*end == '-') &&
           (number <= strtoul(end + 1, &end, 10)) && (*end == ']') &&
           (fnmatch(end + 1, name_end, FNM_CASEFOLD) == 0);
}

int ucs_config_names_search(const ucs_config_names_array_t *patterns, const char *name)
{
    for (unsigned i = 0; i < patterns->count; ++i) {
        if ((fnmatch(patterns->names[i], name, FNM_CASEFOLD) == 0) ||
            ucs_config_range_matches(patterns->names[i], name)) {
            return i;
        }
    }
    return -1;
}

bool ucs_config_allow_list_allows(const ucs_config_allow_list_t *list, const char *name)
{
    return (ucs_config_names_search(&list->array, name) >= 0) ==
           (list->mode == UCS_CONFIG_ALLOW_LIST_ALLOW);
}
