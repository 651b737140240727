/*
 * profile.c - keeps events in a ring in memory, and writes them as JSON at the end.
 */
#include <ucs/profile/profile.h>

#include <ucs/datastruct/hash.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    ucs_time_t time;
    const void *request;
    pid_t thread;
    char phase;
    char name[43]; /* a copy, since its library may be unloaded before the file is written */
} ucs_profile_event_t;

struct ucs_profile_context {
    pthread_mutex_t lock;
    pid_t pid; /* a forked child must not write its parent's events */
    char file_name[PATH_MAX];
    size_t capacity;
    size_t count; /* ever recorded */
    ucs_profile_event_t events[];
};

const char *ucs_profile_mode_names[] = {"accum", "log", NULL};

ucs_status_t ucs_profile_init(unsigned modes, const char *file_name, size_t max_size,
                              ucs_profile_context_t **ctx_p)
{
    size_t capacity =
        (modes == 0) ? 0 : (ucs_min(max_size, UCS_GBYTE) / sizeof(ucs_profile_event_t));
    ucs_profile_context_t *ctx = calloc(1, sizeof(*ctx) + capacity * sizeof(ucs_profile_event_t));

    if (ctx == NULL) {
        ucs_error("out of memory for a profile of %zu events", capacity);
        return UCS_ERR_NO_MEMORY;
    }
    pthread_mutex_init(&ctx->lock, NULL);
    ucs_strncpy_safe(ctx->file_name, file_name ?: "", sizeof(ctx->file_name));
    ctx->pid      = getpid();
    ctx->capacity = capacity;
    *ctx_p        = ctx;
    return UCS_OK;
}

void ucs_profile_add_event(ucs_profile_context_t *ctx, char phase, const char *name,
                           const void *request)
{
    static __thread pid_t thread;

    if (thread == 0) {
        thread = ucs_get_tid();
    }

    pthread_mutex_lock(&ctx->lock);
    if (ctx->capacity > 0) {
        ucs_profile_event_t *event = &ctx->events[ctx->count++ % ctx->capacity];

        event->time    = ucs_get_time();
        event->request = request;
        event->thread  = thread;
        event->phase   = phase;
        ucs_strncpy_safe(event->name, name ?: "", sizeof(event->name));
    }
    pthread_mutex_unlock(&ctx->lock);
}

static void ucs_profile_write_events(ucs_profile_context_t *ctx, FILE *stream)
{
    ucs_hash_t open_requests = {0}; /* the format wants a request's name at its end too */
    const char *separator    = "";

    for (size_t i = ctx->count - ucs_min(ctx->count, ctx->capacity); i < ctx->count; ++i) {
        ucs_profile_event_t *event = &ctx->events[i % ctx->capacity];
        const char *name           = event->name;

        if (event->phase == 'b') {
            ucs_hash_put(&open_requests, (uintptr_t)event->request, event->name);
        } else if (event->phase == 'e') {
            name = ucs_hash_del(&open_requests, (uintptr_t)event->request);
        }
        if (name == NULL) {
            continue;
        }

        fprintf(stream, "%s\n{\"name\":\"%s\",\"ph\":\"%c\",\"ts\":%lu.%03lu,\"pid\":%d,\"tid\":%d",
                separator, name, event->phase, event->time / 1000, event->time % 1000, ctx->pid,
                event->thread);
        if (event->request != NULL) {
            fprintf(stream, ",\"cat\":\"request\",\"id\":\"%p\"", event->request);
        }
        fputc('}', stream);
        separator = ",";
    }
    ucs_hash_cleanup(&open_requests);
}

/* Also ends the recording. */
static void ucs_profile_write(ucs_profile_context_t *ctx)
{
    if (ctx->pid != getpid()) {
        return;
    }

    pthread_mutex_lock(&ctx->lock);
    if (ctx->count > 0) {
        FILE *stream = ucs_open_output(ctx->file_name, "w");

        if (stream == NULL) {
            ucs_warn("cannot write the profile to '%s': %m", ctx->file_name);
        } else {
            fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", stream);
            ucs_profile_write_events(ctx, stream);
            fputs("\n]}\n", stream);
            ucs_close_output(stream);
        }
    }
    ctx->capacity = 0;
    pthread_mutex_unlock(&ctx->lock);
}

void ucs_profile_cleanup(ucs_profile_context_t *ctx)
{
    if (ctx != NULL) {
        ucs_profile_write(ctx);
        pthread_mutex_destroy(&ctx->lock);
        free(ctx);
    }
}

#ifdef ENABLE_PROFILING

ucs_profile_context_t *ucs_profile_default_ctx;

/* Its lock may have been held by a thread that was not forked. */
static void ucs_profile_after_fork(void)
{
    if (ucs_profile_default_ctx != NULL) {
        pthread_mutex_init(&ucs_profile_default_ctx->lock, NULL);
    }
}

__attribute__((constructor)) static void ucs_profile_load(void)
{
    pthread_atfork(NULL, NULL, ucs_profile_after_fork);
}

/* Not freed: other threads may still be running. */
__attribute__((destructor)) static void ucs_profile_unload(void)
{
    if (ucs_profile_default_ctx != NULL) {
        ucs_profile_write(ucs_profile_default_ctx);
    }
}

#endif
