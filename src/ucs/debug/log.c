/*
 * log.c - formats messages and sends them to the handlers or the log file.
 */
#include <ucs/debug/log.h>

#include <ucs/debug/crash.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define UCS_LOG_MESSAGE_MAX  4096
#define UCS_LOG_ROTATE_MAX   1000
#define UCS_LOG_HANDLERS_MAX 32

const char *ucs_log_level_names[] = {"FATAL", "ERROR", "WARN",  "DIAG", "INFO", "DEBUG", "TRACE",
                                     "REQ",   "DATA",  "ASYNC", "FUNC", "POLL", NULL};

/* Recursive, since a handler may call something that logs. */
static pthread_mutex_t ucs_log_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct {
    ucs_log_func_t handlers[UCS_LOG_HANDLERS_MAX];
    unsigned depth; /* counts those that did not fit too, so that each pop undoes its own push */
    char file_name[PATH_MAX];
    FILE *stream; /* NULL until the first message */
    pid_t pid;    /* who opened it: a forked child's %p is another file */
} ucs_log_state;

static void ucs_log_after_fork(void)
{
    ucs_log_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void ucs_log_init(void)
{
    pthread_atfork(NULL, NULL, ucs_log_after_fork);
}

void ucs_log_push_handler(ucs_log_func_t handler)
{
    pthread_mutex_lock(&ucs_log_lock);
    if (ucs_log_state.depth < UCS_LOG_HANDLERS_MAX) {
        ucs_log_state.handlers[ucs_log_state.depth] = handler;
    }
    ++ucs_log_state.depth;
    pthread_mutex_unlock(&ucs_log_lock);
}

void ucs_log_pop_handler(void)
{
    pthread_mutex_lock(&ucs_log_lock);
    ucs_log_state.depth -= (ucs_log_state.depth > 0);
    pthread_mutex_unlock(&ucs_log_lock);
}

unsigned ucs_log_num_handlers(void)
{
    pthread_mutex_lock(&ucs_log_lock);
    unsigned pushed = ucs_min(ucs_log_state.depth, UCS_LOG_HANDLERS_MAX);
    pthread_mutex_unlock(&ucs_log_lock);
    return pushed + 1;
}

size_t ucs_log_get_buffer_size(void)
{
    return UCS_LOG_MESSAGE_MAX;
}

void ucs_log_flush(void)
{
    /* A writer flushes before it gives up the lock. */
    pthread_mutex_lock(&ucs_log_lock);
    pthread_mutex_unlock(&ucs_log_lock);
}

static void ucs_log_close(void)
{
    if (ucs_log_state.stream != NULL) {
        ucs_close_output(ucs_log_state.stream);
        ucs_log_state.stream = NULL;
    }
}

void ucs_log_set_file(const char *name)
{
    pthread_mutex_lock(&ucs_log_lock);
    ucs_log_close();
    ucs_strncpy_safe(ucs_log_state.file_name, name, sizeof(ucs_log_state.file_name));
    pthread_mutex_unlock(&ucs_log_lock);
}

static bool ucs_log_is_full(FILE *stream, struct stat *info)
{
    return (ucs_global_opts.log_file_size < UCS_MEMUNITS_AUTO) && (stream != NULL) &&
           (stream != stdout) && (stream != stderr) && (fstat(fileno(stream), info) == 0) &&
           S_ISREG(info->st_mode) && ((size_t)info->st_size > ucs_global_opts.log_file_size);
}

static void ucs_log_rotate_if_full(void)
{
    char path[PATH_MAX], older[PATH_MAX + 16], newer[PATH_MAX + 16];
    struct stat ours, named;

    if (!ucs_log_is_full(ucs_log_state.stream, &ours)) {
        return;
    }
    ucs_log_close();

    /* A process that shares the file may have moved it already, and a link is not ours to move. */
    ucs_output_path(ucs_log_state.file_name, path, sizeof(path));
    if ((lstat(path, &named) != 0) || (named.st_ino != ours.st_ino)) {
        return;
    }
    for (unsigned age = ucs_min(ucs_global_opts.log_file_rotate, UCS_LOG_ROTATE_MAX); age > 0;
         --age) {
        snprintf(older, sizeof(older), "%s.%u", path, age);
        snprintf(newer, sizeof(newer), "%s.%u", path, age - 1);
        rename((age == 1) ? path : newer, older);
    }
    if (ucs_global_opts.log_file_rotate == 0) {
        unlink(path);
    }
}

static FILE *ucs_log_stream(void)
{
    ucs_log_rotate_if_full();
    if ((ucs_log_state.stream != NULL) && (ucs_log_state.pid == getpid())) {
        return ucs_log_state.stream;
    }

    /* Appended to, so that ranks which share a file do not overwrite each other. */
    ucs_log_close();
    ucs_log_state.pid    = getpid();
    ucs_log_state.stream = ucs_open_output(ucs_log_state.file_name, "a");
    if (ucs_log_state.stream == NULL) {
        ucs_log_state.stream = stderr;
        ucs_warn("cannot open UCX_LOG_FILE '%s': %m; logging to stderr", ucs_log_state.file_name);
    }
    return ucs_log_state.stream;
}

static void ucs_log_write(const char *file, unsigned line, ucs_log_level_t level,
                          const ucs_log_component_config_t *component, const char *format,
                          va_list args)
{
    const char *tag = (level < UCS_LOG_LEVEL_LAST) ? ucs_log_level_names[level] : "PRINT";
    char buffer[UCS_LOG_MESSAGE_MAX];
    const char *text = buffer;

    vsnprintf(buffer, sizeof(buffer), format, args);

    pthread_mutex_lock(&ucs_log_lock);
    ucs_time_t usec = ucs_read_clock(CLOCK_REALTIME) / 1000;
    FILE *stream    = ucs_log_stream();
    do {
        int length = strcspn(text, "\n");

        fprintf(stream, "[%lu.%06lu] [%s:%d:%d] %17s:%-4u %-4.16s %-5s %.*s\n", usec / 1000000,
                usec % 1000000, ucs_get_host_name(), getpid(), ucs_get_tid(), basename(file), line,
                component->name, tag, length, text);
        text += length + (text[length] == '\n');
    } while (*text != '\0');
    fflush(stream);
    pthread_mutex_unlock(&ucs_log_lock);
}

static bool ucs_log_is_shown(const char *file, ucs_log_level_t level,
                             const ucs_log_component_config_t *component)
{
    const char *filter = component->file_filter;
    int saved_errno    = errno;
    bool is_shown =
        (level == UCS_LOG_LEVEL_PRINT) || (level == UCS_LOG_LEVEL_FATAL) ||
        ((level <= component->log_level) && ((filter == NULL) || (fnmatch(filter, file, 0) == 0)));

    errno = saved_errno; /* for %m */
    return is_shown;
}

ucs_log_func_rc_t ucs_log_default_handler(const char *file, unsigned line, const char *function,
                                          ucs_log_level_t level,
                                          const ucs_log_component_config_t *component,
                                          const char *format, va_list args)
{
    if (ucs_log_is_shown(file, level, component)) {
        ucs_log_write(file, line, level, component, format, args);
        if (level <= ucs_global_opts.log_level_trigger) {
            ucs_crash_abort();
        }
    }
    return UCS_LOG_FUNC_RC_CONTINUE;
}

/* Returns whether a pushed handler took the message. Keeps errno, and leaves args unread. */
static bool ucs_log_offer(const char *file, unsigned line, const char *function,
                          ucs_log_level_t level, const ucs_log_component_config_t *component,
                          const char *format, va_list args)
{
    int saved_errno = errno;
    bool taken      = false;

    pthread_mutex_lock(&ucs_log_lock);
    for (unsigned i = ucs_min(ucs_log_state.depth, UCS_LOG_HANDLERS_MAX); !taken && (i-- > 0);) {
        va_list copy;

        va_copy(copy, args);
        taken = ucs_log_state.handlers[i](file, line, function, level, component, format, copy) ==
                UCS_LOG_FUNC_RC_STOP;
        va_end(copy);
        errno = saved_errno;
    }
    pthread_mutex_unlock(&ucs_log_lock);
    return taken;
}

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    int saved_errno = errno;
    va_list args;

    va_start(args, format);
    if (!ucs_log_offer(file, line, function, level, component, format, args)) {
        ucs_log_default_handler(file, line, function, level, component, format, args);
    }
    va_end(args);
    errno = saved_errno;
}

void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                            const char *format, ...)
{
    const ucs_log_component_config_t *component = &ucs_global_opts.log_component;
    va_list args;

    va_start(args, format);
    ucs_log_offer(file, line, function, UCS_LOG_LEVEL_FATAL, component, format, args);
    ucs_log_write(file, line, UCS_LOG_LEVEL_FATAL, component, format, args);
    va_end(args);
    ucs_crash_abort();
}
