/*
 * stats.c - the list of live nodes. Each is written as one line, which names its host and process.
 */
#include <ucs/stats/stats.h>

#ifdef ENABLE_STATS

#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t ucs_stats_lock = PTHREAD_MUTEX_INITIALIZER;

static ucs_stats_node_t ucs_stats_root = {.list = {&ucs_stats_root.list, &ucs_stats_root.list}};

ucs_stats_node_t *ucs_stats_get_root(void)
{
    const char *dest = ucs_global_opts.stats_dest;

    return ((dest != NULL) && (dest[0] != '\0')) ? &ucs_stats_root : NULL;
}

ucs_stats_node_t *ucs_stats_node_alloc(const char *const *counter_names, const char *format, ...)
{
    size_t count = 0;
    va_list args;

    while (counter_names[count] != NULL) {
        ++count;
    }

    ucs_stats_node_t *node =
        (ucs_stats_get_root() == NULL) ? NULL : calloc(1, sizeof(*node) + count * sizeof(uint64_t));
    if (node == NULL) {
        return NULL;
    }

    node->counter_names = counter_names;
    node->counters      = (uint64_t *)(node + 1);
    va_start(args, format);
    vsnprintf(node->name, sizeof(node->name), format, args);
    va_end(args);

    pthread_mutex_lock(&ucs_stats_lock);
    ucs_list_add_tail(&ucs_stats_root.list, &node->list);
    pthread_mutex_unlock(&ucs_stats_lock);
    return node;
}

/* Takes the node off the list, so that it is written once. */
static void ucs_stats_retire(ucs_stats_node_t *node)
{
    bool wanted = !ucs_list_is_empty(&node->list) && (ucs_stats_get_root() != NULL);

    ucs_list_del_init(&node->list);
    if (!wanted) {
        return;
    }

    FILE *stream = ucs_open_output(ucs_global_opts.stats_dest, "a");
    if (stream == NULL) {
        ucs_warn("cannot write to UCX_STATS_DEST '%s': %m", ucs_global_opts.stats_dest);
        return;
    }
    fprintf(stream, "[%s:%d] %s:", ucs_get_host_name(), getpid(), node->name);
    for (size_t i = 0; node->counter_names[i] != NULL; ++i) {
        fprintf(stream, " %s=%" PRIu64, node->counter_names[i], node->counters[i]);
    }
    fputc('\n', stream);
    ucs_close_output(stream);
}

void ucs_stats_node_free(ucs_stats_node_t *node)
{
    if (node != NULL) {
        pthread_mutex_lock(&ucs_stats_lock);
        ucs_stats_retire(node);
        pthread_mutex_unlock(&ucs_stats_lock);
        free(node);
    }
}

/* The counts so far are the parent's to report. */
static void ucs_stats_after_fork(void)
{
    pthread_mutex_init(&ucs_stats_lock, NULL);
    while (!ucs_list_is_empty(&ucs_stats_root.list)) {
        ucs_list_del_init(ucs_stats_root.list.next);
    }
}

__attribute__((constructor)) static void ucs_stats_load(void)
{
    pthread_atfork(NULL, NULL, ucs_stats_after_fork);
}

__attribute__((destructor)) static void ucs_stats_unload(void)
{
    pthread_mutex_lock(&ucs_stats_lock);
    while (!ucs_list_is_empty(&ucs_stats_root.list)) {
        ucs_stats_retire(ucs_list_head(&ucs_stats_root.list, ucs_stats_node_t, list));
    }
    pthread_mutex_unlock(&ucs_stats_lock);
}

#else

ucs_stats_node_t *ucs_stats_get_root(void)
{
    return NULL;
}

#endif
