/*
 * async.c - the table of handlers, and the thread that watches them.
 *
 * One mutex guards everything here, and is dropped only round a callback or a sleep. Nobody waits
 * for a context while holding it. A handler starts only once its context is taken, so whoever holds
 * the context knows that it is not running elsewhere.
 *
 * Descriptors are watched one-shot and armed again after their handler has run: an event that waits
 * for a context costs nothing meanwhile.
 */
#include <ucs/async/async_int.h>

#include <ucs/datastruct/hash.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>
#include <ucs/time/time.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define UCS_ASYNC_FIRST_TIMER_ID (1 << 30) /* above any descriptor */
#define UCS_ASYNC_MAX_EVENTS     32

typedef struct {
    int id;
    bool polled; /* by ucs_async_poll(), not by the thread */
    ucs_event_set_types_t events;
    ucs_async_event_cb_t cb;
    void *arg;
    ucs_async_context_t *async;
    ucs_time_t interval; /* 0 for a descriptor */
    ucs_time_t due;
    ucs_list_link_t link;   /* in the timers or the polled, or alone */
    ucs_list_link_t missed; /* waiting for its context, or alone */
    pthread_t runner;       /* 0 unless the callback is running */
    uint64_t last_poll;
    unsigned refs;
    bool removed;
} ucs_async_handler_t;

typedef struct {
    pthread_t id;
    int epoll_fd;
    int wake_fd;
    bool busy; /* dispatching; since others see it, inside a callback */
    bool detached;
} ucs_async_thread_t;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t call_ended;
    ucs_hash_t handlers;    /* by id */
    ucs_list_link_t timers; /* the thread's, soonest first */
    ucs_list_link_t polled;
    ucs_async_thread_t *thread; /* a thread that is not this one exits */
    unsigned thread_users;
    unsigned timers_added;
    uint64_t polls;
} ucs_async = {
    .lock       = PTHREAD_MUTEX_INITIALIZER,
    .call_ended = PTHREAD_COND_INITIALIZER,
    .timers     = {&ucs_async.timers, &ucs_async.timers},
    .polled     = {&ucs_async.polled, &ucs_async.polled},
};

/* Running handlers */

static void ucs_async_handler_put(ucs_async_handler_t *handler)
{
    if (--handler->refs == 0) {
        free(handler);
    }
}

/* poll and epoll use the same bits. */
static short ucs_async_poll_bits(ucs_event_set_types_t events)
{
    return ((events & UCS_EVENT_SET_EVREAD) ? POLLIN : 0) |
           ((events & UCS_EVENT_SET_EVWRITE) ? POLLOUT : 0);
}

static int ucs_async_watch(ucs_async_handler_t *handler, int op)
{
    struct epoll_event event = {ucs_async_poll_bits(handler->events) | EPOLLONESHOT,
                                {.fd = handler->id}};

    return epoll_ctl(ucs_async.thread->epoll_fd, op, handler->id, &event);
}

static void ucs_async_rearm(ucs_async_handler_t *handler)
{
    if (!handler->removed && !handler->polled && (handler->interval == 0) &&
        (handler->events != 0)) {
        ucs_async_watch(handler, EPOLL_CTL_MOD);
    }
}

static void ucs_async_set_due(ucs_async_handler_t *timer, ucs_time_t due)
{
    timer->due = due;
    if (!timer->polled) {
        ucs_list_del(&timer->link);

        ucs_list_link_t *before = ucs_async.timers.prev;
        while ((before != &ucs_async.timers) &&
               (ucs_container_of(before, ucs_async_handler_t, link)->due > due)) {
            before = before->prev;
        }
        ucs_list_add_head(before, &timer->link);
    }
}

/* Asked afresh, since the context's holder may have dealt with the event meanwhile. */
static ucs_event_set_types_t ucs_async_ready_events(const ucs_async_handler_t *handler)
{
    struct pollfd fd = {handler->id, ucs_async_poll_bits(handler->events), 0};

    if ((handler->events == 0) || (TEMP_FAILURE_RETRY(poll(&fd, 1, 0)) < 0)) {
        return handler->events & ~UCS_EVENT_SET_EVERR;
    }
    return ((fd.revents & (POLLIN | POLLHUP)) ? (handler->events & UCS_EVENT_SET_EVREAD) : 0) |
           ((fd.revents & POLLOUT) ? UCS_EVENT_SET_EVWRITE : 0) |
           ((fd.revents & (POLLERR | POLLHUP)) ? UCS_EVENT_SET_EVERR : 0);
}

static void ucs_async_call(ucs_async_handler_t *handler)
{
    ucs_event_set_types_t events = ucs_async_ready_events(handler);

    ++handler->refs;
    if ((events != 0) || (handler->interval != 0)) {
        handler->runner = pthread_self();
        pthread_mutex_unlock(&ucs_async.lock);
        handler->cb(handler->id, events, handler->arg);
        pthread_mutex_lock(&ucs_async.lock);
        handler->runner = 0;
        pthread_cond_broadcast(&ucs_async.call_ended);
    }
    ucs_async_rearm(handler);
    ucs_async_handler_put(handler);
}

static ucs_async_handler_t *ucs_async_pull_missed(ucs_list_link_t *list)
{
    if (ucs_list_is_empty(list)) {
        return NULL;
    }

    ucs_async_handler_t *handler = ucs_list_head(list, ucs_async_handler_t, missed);
    ucs_list_del_init(&handler->missed);
    return handler;
}

/* Runs what waits for a context that this thread has taken, and frees the context. */
static void ucs_async_serve(ucs_async_context_t *async)
{
    ucs_async_handler_t *handler;
    UCS_LIST_HEAD(batch);

    __atomic_store_n(&async->owner, pthread_self(), __ATOMIC_RELAXED);
    async->depth = 1;
    ucs_list_splice_tail(&batch, &async->missed);
    while ((handler = ucs_async_pull_missed(&batch)) != NULL) {
        ucs_async_call(handler);
    }
    async->depth = 0;
    __atomic_store_n(&async->owner, 0, __ATOMIC_RELAXED);

    /* What came meanwhile is made to fire again, so that a flood cannot keep the caller here. */
    while ((handler = ucs_async_pull_missed(&async->missed)) != NULL) {
        ucs_async_rearm(handler);
        if (handler->interval != 0) {
            ucs_async_set_due(handler, 0);
            if (!handler->polled) {
                eventfd_write(ucs_async.thread->wake_fd, 1);
            }
        }
    }

    ucs_async_context_release(async);
}

void ucs_async_serve_missed(ucs_async_context_t *async)
{
    pthread_mutex_lock(&ucs_async.lock);
    ucs_async_serve(async);
    pthread_mutex_unlock(&ucs_async.lock);
}

static void ucs_async_dispatch(ucs_async_handler_t *handler)
{
    ucs_async_context_t *async = handler->async;

    if ((handler->runner != 0) || !ucs_list_is_empty(&handler->missed)) {
        return;
    }
    if (async == NULL) {
        ucs_async_call(handler);
        return;
    }

    /*
     * One step either takes the context or obliges its holder to run the handler. Pairs with
     * the release of the last holder.
     */
    ucs_list_add_tail(&async->missed, &handler->missed);
    if (__atomic_fetch_or(&async->state, UCS_ASYNC_LOCKED | UCS_ASYNC_MISSED, __ATOMIC_ACQUIRE) ==
        0) {
        ucs_async_serve(async);
    }
}

void ucs_async_poll(ucs_async_context_t *async)
{
    ucs_time_t now = ucs_get_time();

    pthread_mutex_lock(&ucs_async.lock);
    uint64_t this_poll = ++ucs_async.polls;

    /* Callbacks change the list, so it is rotated until a handler comes round again. */
    while (!ucs_list_is_empty(&ucs_async.polled)) {
        ucs_async_handler_t *handler = ucs_list_head(&ucs_async.polled, ucs_async_handler_t, link);
        if (handler->last_poll >= this_poll) {
            break;
        }

        handler->last_poll = this_poll;
        ucs_list_del(&handler->link);
        ucs_list_add_tail(&ucs_async.polled, &handler->link);
        if (((async == NULL) || (handler->async == async)) && (handler->due <= now)) {
            handler->due = (handler->interval == 0) ? 0 : (now + handler->interval);
            ucs_async_dispatch(handler);
        }
    }
    pthread_mutex_unlock(&ucs_async.lock);
}

/* The thread */

/* Fires the timers that are due, and returns the milliseconds to the next one, or -1. */
static int ucs_async_run_timers(ucs_async_thread_t *thread)
{
    ucs_time_t start = ucs_get_time();

    while ((ucs_async.thread == thread) && !ucs_list_is_empty(&ucs_async.timers)) {
        ucs_async_handler_t *timer = ucs_list_head(&ucs_async.timers, ucs_async_handler_t, link);
        ucs_time_t now             = ucs_get_time();

        if (timer->due > start) {
            return (timer->due <= now)
                       ? 0
                       : ucs_min(ucs_div_round_up(timer->due - now, 1000000), INT_MAX);
        }
        ucs_async_set_due(timer, now + timer->interval);
        ucs_async_dispatch(timer);
    }
    return -1;
}

static void ucs_async_thread_free(ucs_async_thread_t *thread)
{
    close(thread->wake_fd);
    close(thread->epoll_fd);
    free(thread);
}

static void *ucs_async_thread_main(void *arg)
{
    struct epoll_event events[UCS_ASYNC_MAX_EVENTS];
    ucs_async_thread_t *thread = arg;
    eventfd_t wakeups;
    int count = 0;

    pthread_setname_np(pthread_self(), "weft-async");
    pthread_mutex_lock(&ucs_async.lock);
    for (;;) {
        thread->busy = true;
        for (int i = 0; (i < count) && (ucs_async.thread == thread); ++i) {
            ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, events[i].data.fd);

            if (events[i].data.fd == thread->wake_fd) {
                eventfd_read(thread->wake_fd, &wakeups);
            } else if (handler != NULL) {
                ucs_async_dispatch(handler);
            }
        }

        int timeout  = ucs_async_run_timers(thread);
        thread->busy = false;
        if (ucs_async.thread != thread) {
            break;
        }
        pthread_mutex_unlock(&ucs_async.lock);
        count = epoll_wait(thread->epoll_fd, events, UCS_ASYNC_MAX_EVENTS, timeout);
        pthread_mutex_lock(&ucs_async.lock);
    }
    pthread_mutex_unlock(&ucs_async.lock);

    if (thread->detached) {
        ucs_async_thread_free(thread);
    }
    return NULL;
}

/* Signals are the application's: the thread inherits a mask that blocks them all. */
static int ucs_async_thread_spawn(ucs_async_thread_t *thread)
{
    sigset_t all, old;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int err = pthread_create(&thread->id, NULL, ucs_async_thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return err;
}

static ucs_status_t ucs_async_thread_start(void)
{
    ucs_async_thread_t *thread = calloc(1, sizeof(*thread));
    int err                    = ENOMEM;

    if (thread == NULL) {
        goto err;
    }

    thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (thread->epoll_fd < 0) {
        err = errno;
        goto err_free;
    }

    thread->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (thread->wake_fd < 0) {
        err = errno;
        goto err_close_epoll;
    }

    struct epoll_event wake = {EPOLLIN, {.fd = thread->wake_fd}};
    err = (epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, thread->wake_fd, &wake) != 0)
              ? errno
              : ucs_async_thread_spawn(thread);
    if (err != 0) {
        goto err_close_wake;
    }
    ucs_async.thread = thread;
    return UCS_OK;

err_close_wake:
    close(thread->wake_fd);
err_close_epoll:
    close(thread->epoll_fd);
err_free:
    free(thread);
err:
    ucs_error("cannot start the async thread: %s%s", strerror(err),
              (err == EAGAIN) ? "; check the limits on threads (ulimit -u) and memory (ulimit -v)"
                              : ucs_errno_hint(err));
    return ucs_errno_status(err);
}

/* Drops the lock, and stops the thread if nothing needs it any more. */
static void ucs_async_unlock_and_reap(void)
{
    ucs_async_thread_t *thread = ucs_async.thread;
    bool join                  = false;

    if (ucs_async.handlers.count == 0) {
        ucs_hash_cleanup(&ucs_async.handlers);
    }
    if ((thread != NULL) && (ucs_async.thread_users == 0)) {
        ucs_async.thread = NULL;
        eventfd_write(thread->wake_fd, 1);

        /* A thread in a callback may be this one, or be waiting for it. */
        thread->detached = thread->busy;
        join             = !thread->detached;
        if (!join) {
            pthread_detach(thread->id);
        }
    }
    pthread_mutex_unlock(&ucs_async.lock);

    if (join) {
        pthread_join(thread->id, NULL);
        ucs_async_thread_free(thread);
    }
}

/* Adding and removing handlers */

static void ucs_async_unlink(ucs_async_handler_t *handler)
{
    ucs_hash_del(&ucs_async.handlers, handler->id);
    ucs_list_del(&handler->link);
    ucs_list_del_init(&handler->missed);
    ucs_async.thread_users -= !handler->polled;
    handler->removed = true;
}

static ucs_status_t ucs_async_link(ucs_async_handler_t *handler)
{
    if (ucs_hash_get(&ucs_async.handlers, handler->id) != NULL) {
        ucs_error("descriptor %d has an async handler already", handler->id);
        return UCS_ERR_ALREADY_EXISTS;
    }

    ucs_status_t status =
        (handler->polled || (ucs_async.thread != NULL)) ? UCS_OK : ucs_async_thread_start();
    if (status == UCS_OK) {
        status = ucs_hash_put(&ucs_async.handlers, handler->id, handler);
    }
    if (status != UCS_OK) {
        return status;
    }

    ucs_async.thread_users += !handler->polled;
    if (handler->polled) {
        ucs_list_add_head(&ucs_async.polled, &handler->link);
    } else if (handler->interval != 0) {
        ucs_async_set_due(handler, handler->due);
        eventfd_write(ucs_async.thread->wake_fd, 1);
    } else if (ucs_async_watch(handler, EPOLL_CTL_ADD) != 0) {
        status = ucs_errno_status(errno);
        ucs_error("cannot watch descriptor %d: %m%s", handler->id,
                  (errno == ENOSPC) ? "; raise sysctl fs.epoll.max_user_watches"
                                    : ucs_errno_hint(errno));
        ucs_async_unlink(handler);
    }
    return status;
}

/* A timer's id is stored before its first call can start. */
static ucs_status_t ucs_async_add(ucs_async_mode_t mode, ucs_async_handler_t model, int *timer_id_p)
{
    ucs_async_handler_t *handler = malloc(sizeof(*handler));

    if (handler == NULL) {
        ucs_error("out of memory for an async handler");
        return UCS_ERR_NO_MEMORY;
    }
    *handler        = model;
    handler->polled = (mode == UCS_ASYNC_MODE_POLL);
    handler->refs   = 1;
    ucs_list_head_init(&handler->link);
    ucs_list_head_init(&handler->missed);

    pthread_mutex_lock(&ucs_async.lock);
    if (handler->interval != 0) {
        do {
            handler->id =
                UCS_ASYNC_FIRST_TIMER_ID + ucs_async.timers_added++ % UCS_ASYNC_FIRST_TIMER_ID;
        } while (ucs_hash_get(&ucs_async.handlers, handler->id) != NULL);
    }

    ucs_status_t status = ucs_async_link(handler);
    if (status != UCS_OK) {
        free(handler);
    } else if (timer_id_p != NULL) {
        *timer_id_p = handler->id;
    }
    ucs_async_unlock_and_reap();
    return status;
}

ucs_status_t ucs_async_set_event_handler(ucs_async_mode_t mode, int fd,
                                         ucs_event_set_types_t events, ucs_async_event_cb_t cb,
                                         void *arg, ucs_async_context_t *async)
{
    ucs_async_handler_t model = {.id = fd, .events = events, .cb = cb, .arg = arg, .async = async};

    return ucs_async_add(mode, model, NULL);
}

ucs_status_t ucs_async_add_timer(ucs_async_mode_t mode, ucs_time_t interval,
                                 ucs_async_event_cb_t cb, void *arg, ucs_async_context_t *async,
                                 int *timer_id_p)
{
    ucs_async_handler_t model = {.cb = cb, .arg = arg, .async = async};

    /* Never so short that the thread spins, nor so long that a sum wraps. */
    model.interval = ucs_max(interval, ucs_time_from_usec(100));
    model.interval = ucs_min(model.interval, UCS_TIME_INFINITY / 2);
    model.due      = ucs_get_time() + model.interval;
    return ucs_async_add(mode, model, timer_id_p);
}

ucs_status_t ucs_async_modify_handler(int fd, ucs_event_set_types_t events)
{
    pthread_mutex_lock(&ucs_async.lock);
    ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, fd);
    if (handler != NULL) {
        handler->events = events;
        ucs_async_rearm(handler);
    }
    pthread_mutex_unlock(&ucs_async.lock);
    return (handler != NULL) ? UCS_OK : UCS_ERR_NO_ELEM;
}

ucs_status_t ucs_async_remove_handler(int id, int sync)
{
    pthread_mutex_lock(&ucs_async.lock);
    ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, id);
    if (handler == NULL) {
        pthread_mutex_unlock(&ucs_async.lock);
        return UCS_ERR_NO_ELEM;
    }

    if (!handler->polled && (handler->interval == 0)) {
        ucs_async_watch(handler, EPOLL_CTL_DEL);
    }
    ucs_async_unlink(handler);
    while (sync && (handler->runner != 0) && (handler->runner != pthread_self())) {
        pthread_cond_wait(&ucs_async.call_ended, &ucs_async.lock);
    }
    ucs_async_handler_put(handler);
    ucs_async_unlock_and_reap();
    return UCS_OK;
}

/* Forking */

static void ucs_async_before_fork(void)
{
    pthread_mutex_lock(&ucs_async.lock);
}

static void ucs_async_after_fork_in_parent(void)
{
    pthread_mutex_unlock(&ucs_async.lock);
}

/* The epoll set is shared with the parent, so the child may close it but never change it. */
static void ucs_async_after_fork_in_child(void)
{
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&ucs_async.handlers, &iter)) != NULL;) {
        ucs_async_handler_t *handler = slot->value;
        ucs_async_context_t *async   = handler->async;

        ucs_async_unlink(handler);
        if ((async != NULL) && !ucs_async_is_blocked(async)) {
            /* Its holder, if any, was not forked. */
            async->state = async->depth = 0;
            async->owner                = 0;
        }
        ucs_async_handler_put(handler);
    }
    if (ucs_async.thread != NULL) {
        ucs_async_thread_free(ucs_async.thread);
        ucs_async.thread = NULL;
    }
    pthread_cond_init(&ucs_async.call_ended, NULL);
    pthread_mutex_unlock(&ucs_async.lock);
}

__attribute__((constructor)) static void ucs_async_init(void)
{
    pthread_atfork(ucs_async_before_fork, ucs_async_after_fork_in_parent,
                   ucs_async_after_fork_in_child);
}
