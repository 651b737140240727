/*
 * log.c - formats messages and sends them to the handlers or the log file.
 */
#include <ucs/debug/log.h>

#include <ucs/debug/assert.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define UCS_LOG_MESSAGE_MAX 4096

const char *ucs_log_level_names[] = {"FATAL", "ERROR", "WARN",  "DIAG", "INFO", "DEBUG", "TRACE",
                                     "REQ",   "DATA",  "ASYNC", "FUNC", "POLL", NULL};

/* Recursive, since a handler may call something that logs. */
static pthread_mutex_t ucs_log_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct {
    struct {
        ucs_log_func_t func;
        void *arg;
    } handlers[16];
    unsigned num_handlers;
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

void ucs_log_push_handler(ucs_log_func_t handler, void *arg)
{
    pthread_mutex_lock(&ucs_log_lock);
    unsigned top = ucs_log_state.num_handlers;
    ucs_assert_always(top < ucs_static_array_size(ucs_log_state.handlers));
    ucs_log_state.handlers[top].func = handler;
    ucs_log_state.handlers[top].arg  = arg;
    ucs_log_state.num_handlers       = top + 1;
    pthread_mutex_unlock(&ucs_log_lock);
}

void ucs_log_pop_handler(void)
{
    pthread_mutex_lock(&ucs_log_lock);
    ucs_assert_always(ucs_log_state.num_handlers > 0);
    --ucs_log_state.num_handlers;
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

static FILE *ucs_log_stream(void)
{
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

static void ucs_log_write(const char *file, unsigned line, ucs_log_level_t level, const char *text)
{
    const char *tag = (level < UCS_LOG_LEVEL_LAST) ? ucs_log_level_names[level] : "PRINT";
    ucs_time_t usec = ucs_read_clock(CLOCK_REALTIME) / 1000;
    FILE *stream    = ucs_log_stream();

    do {
        int length = strcspn(text, "\n");

        fprintf(stream, "[%lu.%06lu] [%s:%d:%d] %17s:%-4u UCX  %-5s %.*s\n", usec / 1000000,
                usec % 1000000, ucs_get_host_name(), getpid(), gettid(), basename(file), line, tag,
                length, text);
        text += length + (text[length] == '\n');
    } while (*text != '\0');
    fflush(stream);
}

static void ucs_log_deliver(const char *file, unsigned line, ucs_log_level_t level,
                            const char *format, va_list args)
{
    char text[UCS_LOG_MESSAGE_MAX];
    int saved_errno = errno;
    bool swallowed  = false;

    vsnprintf(text, sizeof(text), format, args);

    pthread_mutex_lock(&ucs_log_lock);
    for (unsigned i = ucs_log_state.num_handlers; !swallowed && (i-- > 0);) {
        swallowed = ucs_log_state.handlers[i].func(level, text, ucs_log_state.handlers[i].arg);
    }
    if (!swallowed || (level == UCS_LOG_LEVEL_FATAL)) {
        ucs_log_write(file, line, level, text);
    }
    pthread_mutex_unlock(&ucs_log_lock);
    errno = saved_errno;
}

void ucs_log_dispatch(const char *file, unsigned line, ucs_log_level_t level, const char *format,
                      ...)
{
    va_list args;

    va_start(args, format);
    ucs_log_deliver(file, line, level, format, args);
    va_end(args);
}

void ucs_log_fatal(const char *file, unsigned line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    ucs_log_deliver(file, line, UCS_LOG_LEVEL_FATAL, format, args);
    va_end(args);
    abort();
}
