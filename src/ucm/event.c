/*
 * event.c - the list of handlers, and which events a runtime has undertaken to report.
 *
 * Reports come from inside the allocator, on any thread, and may nest. They take the list's lock
 * only for reading, and readers do not queue behind a waiting writer. A writer calls nothing while
 * it holds the lock, so it can neither raise an event nor wait for the allocator.
 */
#include "event.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define UCM_CALL_EVENTS ((UCM_EVENT_BRK << 1) - 1)
#define UCM_VM_EVENTS   (UCM_EVENT_VM_MAPPED | UCM_EVENT_VM_UNMAPPED)
#define UCM_ALL_EVENTS \
    (UCM_CALL_EVENTS | UCM_VM_EVENTS | UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE)
#define UCM_ALL_FLAGS (UCM_EVENT_FLAG_NO_INSTALL | UCM_EVENT_FLAG_EXISTING_ALLOC)

typedef struct ucm_handler {
    struct ucm_handler *next;
    int events; /* and flags */
    int priority;
    ucm_event_callback_t cb;
    void *arg;
} ucm_handler_t;

/* What one thread's trial mapping has made the runtime report. */
typedef struct {
    pthread_t thread;
    int reported;
} ucm_trial_t;

ucm_global_config_t ucm_global_opts = {
    .log_level                  = UCS_LOG_LEVEL_WARN,
    .enable_events              = 1,
    .mmap_hook_mode             = UCM_MMAP_HOOK_NONE,
    .module_unload_prevent_mode = UCM_UNLOAD_PREVENT_MODE_NONE,
};

static pthread_rwlock_t ucm_handlers_lock = PTHREAD_RWLOCK_INITIALIZER;
static ucm_handler_t *ucm_handlers; /* by rising priority */
static atomic_int ucm_external_events;

/* The threads that held the lock do not exist in a child. Each edit is one store, so is whole. */
static void ucm_after_fork(void)
{
    ucm_handlers_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

__attribute__((constructor)) static void ucm_init(void)
{
    pthread_atfork(NULL, NULL, ucm_after_fork);
}

void ucm_set_global_opts(const ucm_global_config_t *ucm_opts)
{
    ucm_global_opts = *ucm_opts;
}

static void ucm_dispatch(ucm_event_type_t type, ucm_event_t *event, int lowest, int highest)
{
    int saved_errno = errno;

    pthread_rwlock_rdlock(&ucm_handlers_lock);
    for (ucm_handler_t *handler = ucm_handlers; handler != NULL; handler = handler->next) {
        if ((handler->events & type) && handler->priority >= lowest &&
            handler->priority <= highest) {
            handler->cb(type, event, handler->arg);
        }
    }
    pthread_rwlock_unlock(&ucm_handlers_lock);
    errno = saved_errno;
}

void ucm_dispatch_before(ucm_event_type_t type, ucm_event_t *event)
{
    ucm_dispatch(type, event, INT_MIN, -1);
}

void ucm_dispatch_after(ucm_event_type_t type, ucm_event_t *event)
{
    ucm_dispatch(type, event, 0, INT_MAX);
}

void ucm_vm_mmap(void *addr, size_t length)
{
    ucm_event_t event = {.vm_mapped = {addr, length}};

    ucm_dispatch(UCM_EVENT_VM_MAPPED, &event, INT_MIN, INT_MAX);
}

void ucm_vm_munmap(void *addr, size_t length)
{
    ucm_event_t event = {.vm_unmapped = {addr, length}};

    ucm_dispatch(UCM_EVENT_VM_UNMAPPED, &event, INT_MIN, INT_MAX);
}

static bool ucm_is_external(int events)
{
    return (events & UCM_ALL_EVENTS & ~atomic_load(&ucm_external_events)) == 0;
}

static ucs_status_t ucm_add_handler(int events, int priority, ucm_event_callback_t cb, void *arg)
{
    ucm_handler_t *handler = malloc(sizeof(*handler));
    if (handler == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    pthread_rwlock_wrlock(&ucm_handlers_lock);
    ucm_handler_t **link = &ucm_handlers;
    while (*link != NULL && (*link)->priority <= priority) {
        link = &(*link)->next;
    }
    *handler = (ucm_handler_t){*link, events, priority, cb, arg};
    /* Fill first, then link: another thread may fork in between. */
    atomic_signal_fence(memory_order_release);
    *link = handler;
    pthread_rwlock_unlock(&ucm_handlers_lock);
    return UCS_OK;
}

ucs_status_t ucm_set_event_handler(int events, int priority, ucm_event_callback_t cb, void *arg)
{
    if (cb == NULL || (events & ~(UCM_ALL_EVENTS | UCM_ALL_FLAGS))) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (!ucm_global_opts.enable_events ||
        !((events & UCM_EVENT_FLAG_NO_INSTALL) || ucm_is_external(events))) {
        return UCS_ERR_UNSUPPORTED;
    }
    return ucm_add_handler(events, priority, cb, arg);
}

void ucm_unset_event_handler(int events, ucm_event_callback_t cb, void *arg)
{
    ucm_handler_t *unused = NULL;

    pthread_rwlock_wrlock(&ucm_handlers_lock);
    for (ucm_handler_t **link = &ucm_handlers; *link != NULL;) {
        ucm_handler_t *handler = *link;
        if (handler->cb == cb && handler->arg == arg) {
            handler->events &= ~(events & UCM_ALL_EVENTS);
        }
        if (handler->events & UCM_ALL_EVENTS) {
            link = &handler->next;
            continue;
        }
        *link = handler->next;
        /* Unlink first, then reuse next: another thread may fork in between. */
        atomic_signal_fence(memory_order_release);
        handler->next = unused;
        unused        = handler;
    }
    pthread_rwlock_unlock(&ucm_handlers_lock);

    while (unused != NULL) {
        ucm_handler_t *next = unused->next;
        free(unused);
        unused = next;
    }
}

void ucm_set_external_event(int events)
{
    atomic_fetch_or(&ucm_external_events, events);
}

void ucm_unset_external_event(int events)
{
    atomic_fetch_and(&ucm_external_events, ~events);
}

static void ucm_trial_note(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    ucm_trial_t *trial = arg;

    if (pthread_equal(trial->thread, pthread_self())) {
        trial->reported |= (int)type;
    }
}

ucs_status_t ucm_test_external_events(int events)
{
    if (!ucm_is_external(events)) {
        return UCS_ERR_UNSUPPORTED;
    }

    ucm_trial_t trial = {.thread = pthread_self()};
    ucs_status_t status =
        ucm_add_handler(UCM_VM_EVENTS | UCM_EVENT_FLAG_NO_INSTALL, 0, ucm_trial_note, &trial);
    if (status != UCS_OK) {
        return status;
    }

    size_t size = (size_t)getpagesize();
    void *page  = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) {
        munmap(page, size);
    }
    ucm_unset_event_handler(UCM_VM_EVENTS, ucm_trial_note, &trial);

    if (page == MAP_FAILED) {
        return UCS_ERR_NO_MEMORY;
    }
    return (events & UCM_VM_EVENTS & ~trial.reported) ? UCS_ERR_UNSUPPORTED : UCS_OK;
}

/*
 * Open MPI asks this when its own hooks are off, and warns of data corruption on an error. There
 * is no such risk then: no handler that needs every event has been accepted.
 */
ucs_status_t ucm_test_events(int events)
{
    int promised = 0;

    pthread_rwlock_rdlock(&ucm_handlers_lock);
    for (ucm_handler_t *handler = ucm_handlers; handler != NULL; handler = handler->next) {
        if (!(handler->events & UCM_EVENT_FLAG_NO_INSTALL)) {
            promised |= handler->events;
        }
    }
    pthread_rwlock_unlock(&ucm_handlers_lock);

    return (events & promised) ? ucm_test_external_events(events & promised) : UCS_OK;
}
