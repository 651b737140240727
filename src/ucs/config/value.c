/*
 * value.c - reading and writing each type of setting. Words match in any letter case.
 */
#include <ucs/config/value.h>

#include <ucs/time/time.h>

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define UCS_CONFIG_DEFINE_CLONE(name, type)                                            \
    ucs_status_t ucs_config_clone_##name(const void *src, void *dest, const void *arg) \
    {                                                                                  \
        memcpy(dest, src, sizeof(type));                                               \
        return UCS_OK;                                                                 \
    }

UCS_CONFIG_DEFINE_CLONE(int, int)
UCS_CONFIG_DEFINE_CLONE(uint, unsigned)
UCS_CONFIG_DEFINE_CLONE(ulong, unsigned long)
UCS_CONFIG_DEFINE_CLONE(double, double)
UCS_CONFIG_DEFINE_CLONE(thresh, ucs_config_thresh_t)
UCS_CONFIG_DEFINE_CLONE(range_spec, ucs_range_spec_t)
UCS_CONFIG_DEFINE_CLONE(log_comp, ucs_log_component_config_t)

void ucs_config_release_nop(void *value, const void *arg)
{
}

void ucs_config_doc_nop(ucs_string_buffer_t *strb, const void *arg)
{
}

void ucs_config_help_generic(char *buf, size_t max, const void *arg)
{
    ucs_strncpy_safe(buf, arg, max);
}

static bool ucs_config_is(const char *text, const char *word)
{
    return strcasecmp(text, word) == 0;
}

static int ucs_config_put(char *buf, size_t max, const char *text)
{
    return snprintf(buf, max, "%s", text) < (int)max;
}

/* Strings */

int ucs_config_sscanf_string(const char *text, void *dest, const void *arg)
{
    return (*(char **)dest = strdup(text)) != NULL;
}

int ucs_config_sprintf_string(char *buf, size_t max, const void *src, const void *arg)
{
    return ucs_config_put(buf, max, *(char *const *)src ?: "");
}

ucs_status_t ucs_config_clone_string(const void *src, void *dest, const void *arg)
{
    return ucs_config_sscanf_string(*(char *const *)src ?: "", dest, arg) ? UCS_OK
                                                                          : UCS_ERR_NO_MEMORY;
}

void ucs_config_release_string(void *value, const void *arg)
{
    free(*(char **)value);
    *(char **)value = NULL;
}

/* Numbers */

/* Returns the text after a whole number within the bounds, or NULL. */
static const char *ucs_config_scan_whole(const char *text, long min, unsigned long max,
                                         long double *value_p)
{
    const char *rest = ucs_string_scan_number(text, value_p);

    return ((rest != NULL) && (*value_p >= min) && (*value_p <= max) &&
            (*value_p == truncl(*value_p)))
               ? rest
               : NULL;
}

static bool ucs_config_at_end(const char *rest)
{
    return (rest != NULL) && (*rest == '\0');
}

/* UCX's parser wraps -1 round to the largest value, and sites use it for "no limit". */
static bool ucs_config_is_inf(const char *text)
{
    return ucs_config_is(text, "inf") || ucs_config_is(text, "-1");
}

int ucs_config_sscanf_int(const char *text, void *dest, const void *arg)
{
    long double value;

    if (!ucs_config_at_end(ucs_config_scan_whole(text, INT_MIN, INT_MAX, &value))) {
        return 0;
    }
    *(int *)dest = value;
    return 1;
}

int ucs_config_sprintf_int(char *buf, size_t max, const void *src, const void *arg)
{
    return snprintf(buf, max, "%d", *(const int *)src) < (int)max;
}

int ucs_config_sscanf_uint(const char *text, void *dest, const void *arg)
{
    long double value = UINT_MAX;

    if (!ucs_config_is_inf(text) &&
        !ucs_config_at_end(ucs_config_scan_whole(text, 0, UINT_MAX, &value))) {
        return 0;
    }
    *(unsigned *)dest = value;
    return 1;
}

int ucs_config_sprintf_uint(char *buf, size_t max, const void *src, const void *arg)
{
    unsigned value = *(const unsigned *)src;

    return (value == UINT_MAX) ? ucs_config_put(buf, max, "inf")
                               : (snprintf(buf, max, "%u", value) < (int)max);
}

int ucs_config_sscanf_ulong(const char *text, void *dest, const void *arg)
{
    long double value;

    if (!ucs_config_at_end(ucs_config_scan_whole(text, 0, ULONG_MAX, &value))) {
        return 0;
    }
    *(unsigned long *)dest = value;
    return 1;
}

int ucs_config_sprintf_ulong(char *buf, size_t max, const void *src, const void *arg)
{
    return snprintf(buf, max, "%lu", *(const unsigned long *)src) < (int)max;
}

/* Counts and times encode these two words alike. */
static bool ucs_config_scan_inf_auto(const char *text, unsigned long *value_p)
{
    if (!ucs_config_is_inf(text) && !ucs_config_is(text, "auto")) {
        return false;
    }
    *value_p = ucs_config_is_inf(text) ? UCS_ULUNITS_INF : UCS_ULUNITS_AUTO;
    return true;
}

int ucs_config_sscanf_ulunits(const char *text, void *dest, const void *arg)
{
    return ucs_config_scan_inf_auto(text, dest) || ucs_config_sscanf_ulong(text, dest, arg);
}

int ucs_config_sprintf_ulunits(char *buf, size_t max, const void *src, const void *arg)
{
    unsigned long value = *(const unsigned long *)src;

    return (value < UCS_ULUNITS_AUTO)
               ? ucs_config_sprintf_ulong(buf, max, src, arg)
               : ucs_config_put(buf, max, (value == UCS_ULUNITS_INF) ? "inf" : "auto");
}

int ucs_config_sscanf_double(const char *text, void *dest, const void *arg)
{
    long double value;

    if (!ucs_config_at_end(ucs_string_scan_number(text, &value)) || isinf((double)value)) {
        return 0;
    }
    *(double *)dest = value;
    return 1;
}

int ucs_config_sprintf_double(char *buf, size_t max, const void *src, const void *arg)
{
    int length  = snprintf(buf, max, "%.15g", *(const double *)src);
    char *comma = strchr(buf, ',');

    if (comma != NULL) {
        *comma = '.'; /* whatever the application's locale */
    }
    return length < (int)max;
}

int ucs_config_sscanf_range_spec(const char *text, void *dest, const void *arg)
{
    long double first, last;
    const char *rest = ucs_config_scan_whole(text, 0, UINT_MAX, &first);

    if (rest == NULL) {
        return 0;
    }
    last = first;
    if (!ucs_config_at_end((*rest == '-') ? ucs_config_scan_whole(rest + 1, first, UINT_MAX, &last)
                                          : rest)) {
        return 0;
    }
    *(ucs_range_spec_t *)dest = (ucs_range_spec_t){first, last};
    return 1;
}

int ucs_config_sprintf_range_spec(char *buf, size_t max, const void *src, const void *arg)
{
    const ucs_range_spec_t *range = src;

    if (range->first == range->last) {
        return snprintf(buf, max, "%u", range->first) < (int)max;
    }
    return snprintf(buf, max, "%u-%u", range->first, range->last) < (int)max;
}

/* Times and sizes */

/* The first four are the ones that are written. */
static const struct {
    const char *name;
    double seconds;
} ucs_config_time_units[] = {{"s", 1},       {"ms", 1e-3}, {"us", 1e-6},   {"ns", 1e-9},
                             {"", 1},        {"sec", 1},   {"msec", 1e-3}, {"usec", 1e-6},
                             {"nsec", 1e-9}, {"m", 60},    {"min", 60},    {"h", 3600}};

int ucs_config_sscanf_time(const char *text, void *dest, const void *arg)
{
    long double value = INFINITY;
    const char *unit  = ucs_config_is_inf(text) ? "" : ucs_string_scan_number(text, &value);

    for (size_t i = 0; (unit != NULL) && (i < ucs_static_array_size(ucs_config_time_units)); ++i) {
        if (ucs_config_is(unit, ucs_config_time_units[i].name) && (value >= 0)) {
            *(double *)dest = value * ucs_config_time_units[i].seconds;
            return 1;
        }
    }
    return 0;
}

int ucs_config_sprintf_time(char *buf, size_t max, const void *src, const void *arg)
{
    double value  = *(const double *)src;
    unsigned unit = 0;

    while ((unit < 3) && (value > 0) && (value < ucs_config_time_units[unit].seconds)) {
        ++unit;
    }
    value /= ucs_config_time_units[unit].seconds;
    ucs_config_sprintf_double(buf, max, &value, arg);
    ucs_string_appendf(buf, max, "%s", isinf(value) ? "" : ucs_config_time_units[unit].name);
    return 1;
}

int ucs_config_sscanf_time_units(const char *text, void *dest, const void *arg)
{
    double seconds;

    if (ucs_config_sscanf_time(text, &seconds, arg)) {
        *(ucs_time_t *)dest = ucs_time_from_sec(seconds);
        return 1;
    }
    return ucs_config_scan_inf_auto(text, dest);
}

int ucs_config_sprintf_time_units(char *buf, size_t max, const void *src, const void *arg)
{
    ucs_time_t value = *(const ucs_time_t *)src;
    double seconds   = ucs_time_to_sec(value);

    return (value < UCS_TIME_AUTO) ? ucs_config_sprintf_time(buf, max, &seconds, arg)
                                   : ucs_config_sprintf_ulunits(buf, max, src, arg);
}

int ucs_config_sscanf_memunits(const char *text, void *dest, const void *arg)
{
    return ucs_str_to_memunits(text, dest) == UCS_OK;
}

int ucs_config_sprintf_memunits(char *buf, size_t max, const void *src, const void *arg)
{
    ucs_memunits_to_str(*(const size_t *)src, buf, max);
    return 1;
}

int ucs_config_sscanf_thresh(const char *text, void *dest, const void *arg)
{
    ucs_config_thresh_t thresh = {UCS_MEMUNITS_AUTO, UCS_MEMUNITS_AUTO};
    bool has_intra = false, has_inter = false;
    ucs_config_names_array_t items;

    if (!ucs_config_sscanf_array(text, &items, &ucs_config_array_string)) {
        return 0;
    }

    /* A size with no key is for the sides that have none of their own. */
    bool valid = (items.count > 0), has_plain = false;
    for (unsigned i = 0; valid && (i < items.count); ++i) {
        char *size_text = items.names[i];
        char *key =
            (strchr(size_text, ':') == NULL) ? NULL : ucs_string_trim(strsep(&size_text, ":"));
        size_t size;

        if (ucs_str_to_memunits(ucs_string_trim(size_text), &size) != UCS_OK) {
            valid = false;
        } else if (key == NULL) {
            thresh.intra = has_intra ? thresh.intra : size;
            thresh.inter = has_inter ? thresh.inter : size;
            valid        = !has_plain; /* "8,192" is not two sizes */
            has_plain    = true;
        } else if (ucs_config_is(key, "intra")) {
            thresh.intra = size;
            has_intra    = true;
        } else {
            thresh.inter = size;
            valid = has_inter = ucs_config_is(key, "inter");
        }
    }
    ucs_config_release_array(&items, &ucs_config_array_string);
    *(ucs_config_thresh_t *)dest = thresh;
    return valid;
}

int ucs_config_sprintf_thresh(char *buf, size_t max, const void *src, const void *arg)
{
    const ucs_config_thresh_t *thresh = src;
    char intra[24], inter[24];

    ucs_memunits_to_str(thresh->intra, intra, sizeof(intra));
    ucs_memunits_to_str(thresh->inter, inter, sizeof(inter));
    return (thresh->intra == thresh->inter)
               ? ucs_config_put(buf, max, intra)
               : (snprintf(buf, max, "intra:%s,inter:%s", intra, inter) < (int)max);
}

/* Signals */

static const char *const ucs_config_signal_names[] = {
    [SIGHUP] = "HUP",       [SIGINT] = "INT",   [SIGQUIT] = "QUIT",   [SIGILL] = "ILL",
    [SIGTRAP] = "TRAP",     [SIGABRT] = "ABRT", [SIGBUS] = "BUS",     [SIGFPE] = "FPE",
    [SIGKILL] = "KILL",     [SIGUSR1] = "USR1", [SIGSEGV] = "SEGV",   [SIGUSR2] = "USR2",
    [SIGPIPE] = "PIPE",     [SIGALRM] = "ALRM", [SIGTERM] = "TERM",   [SIGCHLD] = "CHLD",
    [SIGCONT] = "CONT",     [SIGSTOP] = "STOP", [SIGTSTP] = "TSTP",   [SIGTTIN] = "TTIN",
    [SIGTTOU] = "TTOU",     [SIGURG] = "URG",   [SIGXCPU] = "XCPU",   [SIGXFSZ] = "XFSZ",
    [SIGVTALRM] = "VTALRM", [SIGPROF] = "PROF", [SIGWINCH] = "WINCH", [SIGIO] = "IO",
    [SIGPWR] = "PWR",       [SIGSYS] = "SYS"};

static const char *ucs_config_signal_name(int number)
{
    return ((size_t)number < ucs_static_array_size(ucs_config_signal_names))
               ? ucs_config_signal_names[number]
               : NULL;
}

int ucs_config_sscanf_signo(const char *text, void *dest, const void *arg)
{
    const char *bare = text + ((strncasecmp(text, "SIG", 3) == 0) ? 3 : 0);

    for (int number = 1; number < NSIG; ++number) {
        const char *name = ucs_config_signal_name(number);

        if ((name != NULL) && ucs_config_is(bare, name)) {
            *(int *)dest = number;
            return 1;
        }
    }
    return ucs_config_sscanf_int(text, dest, arg) && (*(int *)dest >= 0) && (*(int *)dest < NSIG);
}

int ucs_config_sprintf_signo(char *buf, size_t max, const void *src, const void *arg)
{
    const char *name = ucs_config_signal_name(*(const int *)src);

    return (name != NULL) ? ucs_config_put(buf, max, name)
                          : ucs_config_sprintf_int(buf, max, src, arg);
}

/* Choices */

static int ucs_config_find_word(const char *text, const char *const *words)
{
    for (int i = 0; words[i] != NULL; ++i) {
        if (ucs_config_is(text, words[i])) {
            return i;
        }
    }
    return -1;
}

int ucs_config_sscanf_bool(const char *text, void *dest, const void *arg)
{
    static const char *const words[] = {"n", "y", "no",    "yes",  "off", "on",
                                        "0", "1", "false", "true", NULL};
    int index                        = ucs_config_find_word(text, words);

    *(int *)dest = index % 2;
    return index >= 0;
}

int ucs_config_sprintf_bool(char *buf, size_t max, const void *src, const void *arg)
{
    return ucs_config_put(buf, max, *(const int *)src ? "y" : "n");
}

static const char *const ucs_config_ternary_names[] = {"n", "y", "try", "auto", NULL};
static const char *const ucs_config_on_off_names[]  = {"off", "on", "auto", NULL};

int ucs_config_sscanf_ternary_auto(const char *text, void *dest, const void *arg)
{
    return ucs_config_sscanf_enum(text, dest, ucs_config_ternary_names);
}

int ucs_config_sscanf_ternary(const char *text, void *dest, const void *arg)
{
    return !ucs_config_is(text, "auto") && ucs_config_sscanf_ternary_auto(text, dest, arg);
}

int ucs_config_sprintf_ternary_auto(char *buf, size_t max, const void *src, const void *arg)
{
    return ucs_config_sprintf_enum(buf, max, src, ucs_config_ternary_names);
}

int ucs_config_sscanf_on_off_auto(const char *text, void *dest, const void *arg)
{
    return ucs_config_sscanf_enum(ucs_config_is(text, "try") ? "auto" : text, dest,
                                  ucs_config_on_off_names);
}

int ucs_config_sprintf_on_off_auto(char *buf, size_t max, const void *src, const void *arg)
{
    return ucs_config_sprintf_enum(buf, max, src, ucs_config_on_off_names);
}

/* A choice that is a yes or a no answers to every spelling of it. */
int ucs_config_sscanf_enum(const char *text, void *dest, const void *arg)
{
    const char *const *names = arg;
    int index                = ucs_config_find_word(text, names);
    int wanted, offered;

    if ((index < 0) && ucs_config_sscanf_bool(text, &wanted, NULL)) {
        for (int i = 0; names[i] != NULL; ++i) {
            if (ucs_config_sscanf_bool(names[i], &offered, NULL) && (offered == wanted)) {
                index = i;
            }
        }
    }
    *(unsigned *)dest = index;
    return index >= 0;
}

int ucs_config_sprintf_enum(char *buf, size_t max, const void *src, const void *arg)
{
    return ucs_config_put(buf, max, ((const char *const *)arg)[*(const unsigned *)src]);
}

static void ucs_config_append_names(char *buf, size_t max, const char *const *names, uint64_t map,
                                    const char *separator)
{
    const char *before = "";

    for (unsigned i = 0; (i < 64) && (names[i] != NULL); ++i) {
        if (map & UCS_BIT(i)) {
            ucs_string_appendf(buf, max, "%s%s", before, names[i]);
            before = separator;
        }
    }
}

void ucs_config_help_enum(char *buf, size_t max, const void *arg)
{
    ucs_config_put(buf, max, "one of ");
    ucs_config_append_names(buf, max, arg, UINT64_MAX, ", ");
}

int ucs_config_sscanf_bitmap(const char *text, void *dest, const void *arg)
{
    ucs_config_array_t type = {sizeof(unsigned), UCS_CONFIG_TYPE_ENUM(arg)};
    UCS_CONFIG_ARRAY_FIELD(unsigned, bits) listed;

    if (!ucs_config_sscanf_array(text, &listed, &type)) {
        return 0;
    }
    *(uint64_t *)dest = 0;
    for (unsigned i = 0; i < listed.count; ++i) {
        *(uint64_t *)dest |= UCS_BIT(listed.bits[i]);
    }
    ucs_config_release_array(&listed, &type);
    return 1;
}

int ucs_config_sprintf_bitmap(char *buf, size_t max, const void *src, const void *arg)
{
    ucs_config_put(buf, max, "");
    ucs_config_append_names(buf, max, arg, *(const uint64_t *)src, ",");
    return 1;
}

void ucs_config_help_bitmap(char *buf, size_t max, const void *arg)
{
    ucs_config_put(buf, max, "a comma-separated list of any of ");
    ucs_config_append_names(buf, max, arg, UINT64_MAX, ", ");
}
