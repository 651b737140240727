/*
 * source.c - finds and reads the ucx.conf files, and lists their variables with the environment's.
 *
 * The files are read once per process; the environment is read every time.
 */
#include <ucs/config/source.h>

#include <ucs/datastruct/hash.h>
#include <ucs/debug/log.h>
#include <ucs/sys/checksum.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define UCS_CONFIG_FILE_MAX UCS_MBYTE

typedef struct {
    ucs_list_link_t list;
    const char *value;
    const char *origin;
    char name[]; /* followed by the other two strings */
} ucs_config_line_t;

/* Recursive, since a visit may log, and its handler may read settings. */
static pthread_mutex_t ucs_config_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static UCS_LIST_HEAD(ucs_config_lines);
static bool ucs_config_files_read;
static ucs_hash_t ucs_config_mentioned;

static void ucs_config_after_fork(void)
{
    ucs_config_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void ucs_config_source_init(void)
{
    pthread_atfork(NULL, NULL, ucs_config_after_fork);
}

bool ucs_config_first_mention(const char *text)
{
    uint64_t key = (strlen(text) << 32) | ucs_crc32(0, text, strlen(text));

    pthread_mutex_lock(&ucs_config_lock);
    bool first = (ucs_hash_get(&ucs_config_mentioned, key) == NULL);
    ucs_hash_put(&ucs_config_mentioned, key, &ucs_config_mentioned);
    pthread_mutex_unlock(&ucs_config_lock);
    return first;
}

/* Conditions on the host, which limit a section */

static const char *ucs_config_cpuinfo(const char *cpuinfo, const char *key)
{
    const char *line  = strstr(cpuinfo, key);
    const char *colon = (line == NULL) ? NULL : strchr(line, ':');

    return (colon == NULL) ? "" : (colon + 1 + (colon[1] == ' '));
}

/* Vendors and models go by the names that UCX gives them, so that a site's file carries over. */
static void ucs_config_describe_cpu(const char **vendor_p, const char **model_p)
{
    static const struct {
        const char *vendor, *model;
        long family, first, last;
    } known[] = {
        {"AMD", "Naples", 0x17, 0x00, 0x2f},   {"AMD", "Rome", 0x17, 0x30, 0x3f},
        {"AMD", "Milan", 0x19, 0x00, 0x0f},    {"AMD", "Genoa", 0x19, 0x10, 0x1f},
        {"AMD", "Turin", 0x1a, 0x00, 0x1f},    {"Intel", "Haswell", 6, 0x3f, 0x3f},
        {"Intel", "Broadwell", 6, 0x4f, 0x4f}, {"Intel", "Skylake", 6, 0x55, 0x55},
        {"Intel", "Icelake", 6, 0x6a, 0x6c},
    };
    char cpuinfo[1024];

    ucs_read_file_str(cpuinfo, sizeof(cpuinfo), "/proc/cpuinfo");
    long family = strtol(ucs_config_cpuinfo(cpuinfo, "cpu family"), NULL, 10);
    long model  = strtol(ucs_config_cpuinfo(cpuinfo, "model\t"), NULL, 10);

    *vendor_p = strstr(cpuinfo, "AuthenticAMD")   ? "AMD"
                : strstr(cpuinfo, "GenuineIntel") ? "Intel"
                                                  : "unknown";
    *model_p  = "unknown";
    for (size_t i = 0; i < ucs_static_array_size(known); ++i) {
        if ((strcmp(known[i].vendor, *vendor_p) == 0) && (known[i].family == family) &&
            (known[i].first <= model) && (model <= known[i].last)) {
            *model_p = known[i].model;
        }
    }
}

/* Returns false if the key is no condition; else clears *holds_p unless the host matches. */
static bool ucs_config_check_condition(const char *key, const char *pattern, bool *holds_p)
{
    const char *vendor, *model, *actual;
    char product[128];

    if (strcasecmp(key, "Product name") == 0) {
        ucs_read_file_str(product, sizeof(product), "/sys/devices/virtual/dmi/id/product_name");
        actual = ucs_string_trim(product);
    } else if ((strcasecmp(key, "CPU vendor") == 0) || (strcasecmp(key, "CPU model") == 0)) {
        ucs_config_describe_cpu(&vendor, &model);
        actual = (strcasecmp(key, "CPU vendor") == 0) ? vendor : model;
    } else {
        return false;
    }
    *holds_p &= (fnmatch(pattern, actual, FNM_CASEFOLD) == 0);
    return true;
}

/* Reading a file */

/* A comment starts at a # or ; that opens the line or follows a space, outside quotes. */
static void ucs_config_cut_comment(char *line)
{
    for (char *at = line; *at != '\0'; ++at) {
        if (((*at == '"') || (*at == '\'')) && (strchr(at + 1, *at) != NULL)) {
            at = strchr(at + 1, *at);
        } else if (((*at == '#') || (*at == ';')) &&
                   ((at == line) || (at[-1] == ' ') || (at[-1] == '\t'))) {
            *at = '\0';
            return;
        }
    }
}

static ucs_status_t ucs_config_add_line(const char *name, const char *value, const char *origin)
{
    ucs_config_line_t *line =
        malloc(sizeof(*line) + strlen(name) + strlen(value) + strlen(origin) + 3);

    if (line == NULL) {
        ucs_error("%s: out of memory", origin);
        return UCS_ERR_NO_MEMORY;
    }

    char *next   = stpcpy(line->name, name) + 1;
    line->value  = next;
    line->origin = strcpy(stpcpy(next, value) + 1, origin);
    ucs_list_add_tail(&ucs_config_lines, &line->list);
    return UCS_OK;
}

static ucs_status_t ucs_config_parse_line(char *text, const char *origin, bool *applies_p)
{
    ucs_config_cut_comment(text);
    text = ucs_string_trim(text);
    if (text[0] == '[') {
        *applies_p = true;
        return UCS_OK;
    }
    if ((text[0] == '\0') || !*applies_p) {
        return UCS_OK;
    }

    text += (strncmp(text, "export ", 7) == 0) ? 7 : 0;
    char *value      = text;
    const char *name = ucs_string_trim(strsep(&value, "=:"));
    if ((value != NULL) &&
        ucs_config_check_condition(name, value = ucs_string_trim(value), applies_p)) {
        return UCS_OK;
    }

    /* Other prefixes may be those of libraries that share the parser. */
    if ((value == NULL) || (strchr(name, '_') == NULL) || (strpbrk(name, " \t") != NULL)) {
        ucs_warn("%s: skipping '%.80s': expected UCX_NAME=value, a [section] or a # comment",
                 origin, name);
        return UCS_OK;
    }
    return ucs_config_add_line(name, value, origin);
}

/* Undoes what editors add, in place: UTF-16, byte-order marks, other line ends, hard spaces. */
static void ucs_config_normalize(char *text, size_t length)
{
    bool little = (strncmp(text, "\xff\xfe", 2) == 0),
         wide   = little || (strncmp(text, "\xfe\xff", 2) == 0);
    size_t step = wide ? 2 : 1;
    char *out = text, previous = '\0';

    for (size_t i = wide ? 2 : 0; i + step <= length; i += step) {
        char c = !wide ? text[i] : (text[i + little] == 0) ? text[i + !little] : '?';

        if (!wide && (strncmp(text + i, "\xef\xbb\xbf", 3) == 0)) {
            i += 2;
        } else if (!wide && (strncmp(text + i, "\xc2\xa0", 2) == 0)) {
            *out++ = ' ';
            ++i;
        } else if (!wide && (strncmp(text + i, "\xe2\x80", 2) == 0) &&
                   (((uint8_t)text[i + 2] & 0xfa) == 0x98)) {
            *out++ = (text[i + 2] & 4) ? '"' : '\''; /* curly quotes */
            i += 2;
        } else if ((c != '\0') && ((c != '\n') || (previous != '\r'))) {
            *out++ = (c == '\r') ? '\n' : c;
        }
        previous = c;
    }
    *out = '\0';
}

static ucs_status_t ucs_config_read_file(const char *path)
{
    ucs_status_t status = UCS_OK;
    struct stat info;

    if ((stat(path, &info) == 0) &&
        (!S_ISREG(info.st_mode) || (info.st_size > (off_t)UCS_CONFIG_FILE_MAX))) {
        ucs_warn("skipping %s: it is not a plain file of at most 1 MiB", path);
        return UCS_ERR_IO_ERROR;
    }

    char *text = malloc(UCS_CONFIG_FILE_MAX + 1), *rest = text;
    ssize_t length =
        (text == NULL) ? -1 : ucs_read_file_str(text, UCS_CONFIG_FILE_MAX + 1, "%s", path);
    if (length < 0) {
        ucs_warn("cannot read %s: %m%s", path, ucs_errno_hint(errno));
        free(text);
        return UCS_ERR_IO_ERROR;
    }

    ucs_config_normalize(text, length);
    bool applies = true;
    for (unsigned number = 1; (status == UCS_OK) && (rest != NULL); ++number) {
        char origin[PATH_MAX + 16];

        snprintf(origin, sizeof(origin), "%s:%u", path, number);
        status = ucs_config_parse_line(strsep(&rest, "\n"), origin, &applies);
    }
    free(text);
    return status;
}

/* PREFIX/etc/ucx of the installation as it is now, which may have been moved. */
static const char *ucs_config_dir_beside_library(char *buf, size_t max)
{
    Dl_info info;

    if (!dladdr(&ucs_config_lock, &info) || (strrchr(info.dli_fname, '/') == NULL)) {
        return NULL;
    }
    snprintf(buf, max, "%.*s/../etc/ucx", (int)(strrchr(info.dli_fname, '/') - info.dli_fname),
             info.dli_fname);
    return buf;
}

static void ucs_config_read_usual_files(void)
{
    char beside[PATH_MAX - 16], path[PATH_MAX];
    const char *dirs[] = {SYSCONFDIR "/ucx", ucs_config_dir_beside_library(beside, sizeof(beside)),
                          secure_getenv("HOME"), secure_getenv("UCX_CONFIG_DIR"),
                          getauxval(AT_SECURE) ? NULL : "."};
    struct stat found[ucs_static_array_size(dirs)] = {0};

    ucs_config_files_read = true;
    for (size_t i = 0; i < ucs_static_array_size(dirs); ++i) {
        if (dirs[i] != NULL) {
            snprintf(path, sizeof(path), "%s/ucx.conf", dirs[i]);
            stat(path, &found[i]);
        }
    }

    /* A file that two places lead to is read at the stronger one only. */
    for (size_t i = 0; i < ucs_static_array_size(dirs); ++i) {
        bool wanted = (found[i].st_mode != 0);

        for (size_t j = i + 1; j < ucs_static_array_size(dirs); ++j) {
            wanted &= (found[j].st_ino != found[i].st_ino) || (found[j].st_dev != found[i].st_dev);
        }
        if (wanted) {
            snprintf(path, sizeof(path), "%s/ucx.conf", dirs[i]);
            ucs_config_read_file(path);
        }
    }
}

static void ucs_config_lock_sources(void)
{
    pthread_mutex_lock(&ucs_config_lock);
    if (!ucs_config_files_read) {
        ucs_config_read_usual_files();
    }
}

void ucs_config_parse_config_files(void)
{
    ucs_config_line_t *line, *tmp;

    pthread_mutex_lock(&ucs_config_lock);
    ucs_list_for_each_safe (line, tmp, &ucs_config_lines, list) {
        free(line);
    }
    ucs_list_head_init(&ucs_config_lines);
    ucs_hash_cleanup(&ucs_config_mentioned);
    ucs_config_read_usual_files();
    pthread_mutex_unlock(&ucs_config_lock);
}

ucs_status_t ucs_config_add_file(const char *path)
{
    ucs_config_lock_sources();
    ucs_status_t status = ucs_config_read_file(path);
    pthread_mutex_unlock(&ucs_config_lock);
    return status;
}

/* Listing variables */

static ucs_status_t ucs_config_visit_files(const char *prefix, unsigned strength,
                                           ucs_config_var_func_t visit, void *arg)
{
    ucs_status_t status = UCS_OK;
    size_t skip         = strlen(prefix);
    ucs_config_line_t *line;

    ucs_list_for_each (line, &ucs_config_lines, list) {
        if ((status == UCS_OK) && (strncasecmp(line->name, prefix, skip) == 0)) {
            status = visit(&(ucs_config_var_t){line->name, line->name + skip, line->value,
                                               line->origin, strength},
                           arg);
        }
    }
    return status;
}

static ucs_status_t ucs_config_visit_env(const char *prefix, unsigned strength,
                                         ucs_config_var_func_t visit, void *arg)
{
    ucs_status_t status = UCS_OK;
    size_t skip         = strlen(prefix);
    char name[UCS_CONFIG_NAME_MAX];

    for (char **env = environ; (status == UCS_OK) && (env != NULL) && (*env != NULL); ++env) {
        const char *equals = (strncmp(*env, prefix, skip) == 0) ? strchr(*env, '=') : NULL;

        if (equals != NULL) {
            ucs_strncpy_safe(name, *env, ucs_min(sizeof(name), equals - *env + 1));
            status = visit(
                &(ucs_config_var_t){name, name + strnlen(name, skip), equals + 1, NULL, strength},
                arg);
        }
    }
    return status;
}

ucs_status_t ucs_config_for_each_var(const char *env_prefix, ucs_config_var_func_t visit, void *arg)
{
    const char *full =
        ((env_prefix == NULL) || (*env_prefix == '\0')) ? UCS_DEFAULT_ENV_PREFIX : env_prefix;
    const char *last_word  = memrchr(full, '_', strlen(full) - 1);
    const char *prefixes[] = {(last_word == NULL) ? full : (last_word + 1),
                              (last_word == NULL) ? NULL : full};
    ucs_status_t status = UCS_OK;

    ucs_config_lock_sources();
    for (unsigned strength = 0; (status == UCS_OK) && (strength < 4); ++strength) {
        if (prefixes[strength % 2] != NULL) {
            status = ((strength < 2) ? ucs_config_visit_files : ucs_config_visit_env)(
                prefixes[strength % 2], strength, visit, arg);
        }
    }
    pthread_mutex_unlock(&ucs_config_lock);
    return status;
}
