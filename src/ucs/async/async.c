/*
 * async.c - the table of handlers, and the thread that watches them.
 *
 * One mutex guards everything here, and is dropped only round a callback or a sleep. Nobody waits
 * for a context while holding it. A handler starts only once its context is taken, so whoever holds
 * the context knows that it is not running elsewhere.
 *
 * Descriptors are watched one-shot and armed again after their handler has run: an event that waits
 * for a context costs nothing meanwhile. Timers are treated alike: one is out of the heap of
 * deadlines from when it falls due until its callback has returned.
 *
 * The thread's alarm, a timerfd, rings no later than the soonest deadline. It may ring earlier,
 * since moving it costs a system call.
 */
#include <ucs/async/async_int.h>

#include <ucs/async/deadlines.h>
#include <ucs/datastruct/hash.h>
#include <ucs/debug/assert.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sigmask.h>
#include <ucs/sys/sys.h>
#include <ucs/time/time.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define UCS_ASYNC_FIRST_TIMER_ID (1 << 30) /* above any descriptor */
#define UCS_ASYNC_MAX_EVENTS     32
#define UCS_ASYNC_AT_ONCE        1 /* a time long past; 0 would stop a timerfd */

typedef struct {
    int id;
    bool polled; /* by ucs_async_poll(), not by the thread */
    ucs_event_set_types_t events;
    ucs_async_event_cb_t cb;
    void *arg;
    ucs_async_context_t *async;
    bool is_timer;
    ucs_time_t interval;    /* 0 unless it is a timer that repeats */
    ucs_deadline_t due;     /* 0 for a descriptor; UCS_TIME_INFINITY for a timer that is stopped */
    ucs_list_link_t link;   /* among the polled handlers, or alone */
    ucs_list_link_t missed; /* waiting for its context, or alone */
    pthread_t runner;       /* 0 unless the callback is running */
    uint64_t last_poll;
    unsigned refs;
    bool removed;
} ucs_async_handler_t;

/* Its owner has a reference besides the table's, so it stays valid in a forked child. */
struct ucs_async_timer {
    ucs_async_handler_t handler; /* first, since the last reference frees this address */
    ucs_async_timer_cb_t cb;
    void *arg;
};

typedef struct {
    pthread_t id;
    int epoll_fd;
    int alarm_fd;
    ucs_time_t alarm; /* when alarm_fd rings; 0 once the thread has heard it */
    bool busy;        /* dispatching, which another thread can see only during a callback */
    bool detached;
} ucs_async_thread_t;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t call_ended;
    ucs_hash_t handlers;       /* by id */
    ucs_deadlines_t deadlines; /* of the timers that the thread waits for */
    ucs_list_link_t polled;
    ucs_async_thread_t *thread; /* a thread that is not this one exits */
    unsigned thread_users;
    unsigned timers_added;
    uint64_t polls;
} ucs_async = {
    .lock       = PTHREAD_MUTEX_INITIALIZER,
    .call_ended = PTHREAD_COND_INITIALIZER,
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

/* Also silences an alarm that is ringing. */
static void ucs_async_set_alarm(ucs_async_thread_t *thread, ucs_time_t when)
{
    struct itimerspec spec = {0};

    if (when != UCS_TIME_INFINITY) {
        spec.it_value = (struct timespec){when / 1000000000, when % 1000000000};
    }
    thread->alarm = when;
    timerfd_settime(thread->alarm_fd, TFD_TIMER_ABSTIME, &spec, NULL);
}

/* Has the thread wait for the handler's next event. */
static void ucs_async_rearm(ucs_async_handler_t *handler)
{
    if (handler->removed || handler->polled) {
        return;
    }

    if (!handler->is_timer) {
        if (handler->events != 0) {
            ucs_async_watch(handler, EPOLL_CTL_MOD);
        }
    } else if ((handler->due.when != UCS_TIME_INFINITY) && (handler->runner == 0)) {
        ucs_deadlines_add(&ucs_async.deadlines, &handler->due);
        if (handler->due.when < ucs_async.thread->alarm) {
            ucs_async_set_alarm(ucs_async.thread, handler->due.when);
        }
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
    if (handler->is_timer) {
        ucs_assert(handler->due.position == 0);
        handler->due.when =
            (handler->interval == 0) ? UCS_TIME_INFINITY : (ucs_get_time() + handler->interval);
    }
    if ((events != 0) || handler->is_timer) {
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
        if (((async == NULL) || (handler->async == async)) && (handler->due.when <= now)) {
            ucs_async_dispatch(handler);
        }
    }
    pthread_mutex_unlock(&ucs_async.lock);
}

/* The thread */

/* Fires the timers that are due, and sets the alarm for the next one. */
static void ucs_async_run_timers(ucs_async_thread_t *thread)
{
    ucs_deadlines_t *deadlines = &ucs_async.deadlines;
    ucs_time_t start           = ucs_get_time();

    while ((ucs_async.thread == thread) && (ucs_deadlines_soonest(deadlines) <= start)) {
        ucs_deadline_t *due = ucs_deadlines_first(deadlines);

        ucs_deadlines_remove(deadlines, due);
        ucs_async_dispatch(ucs_container_of(due, ucs_async_handler_t, due));
    }
    ucs_async_set_alarm(thread, ucs_deadlines_soonest(deadlines));
}

static void ucs_async_thread_free(ucs_async_thread_t *thread)
{
    close(thread->alarm_fd);
    close(thread->epoll_fd);
    free(thread);
}

static void *ucs_async_thread_main(void *arg)
{
    struct epoll_event events[UCS_ASYNC_MAX_EVENTS];
    ucs_async_thread_t *thread = arg;
    int count                  = 0;

    pthread_setname_np(pthread_self(), "weft-async");
    pthread_mutex_lock(&ucs_async.lock);
    for (;;) {
        thread->busy = true;
        for (int i = 0; (i < count) && (ucs_async.thread == thread); ++i) {
            ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, events[i].data.fd);

            if (events[i].data.fd == thread->alarm_fd) {
                thread->alarm = 0;
            } else if (handler != NULL) {
                ucs_async_dispatch(handler);
            }
        }

        if (thread->alarm == 0) {
            ucs_async_run_timers(thread);
        }
        thread->busy = false;
        if (ucs_async.thread != thread) {
            break;
        }
        pthread_mutex_unlock(&ucs_async.lock);
        count = epoll_wait(thread->epoll_fd, events, UCS_ASYNC_MAX_EVENTS, -1);
        pthread_mutex_lock(&ucs_async.lock);
    }
    pthread_mutex_unlock(&ucs_async.lock);

    if (thread->detached) {
        ucs_async_thread_free(thread);
    }
    return NULL;
}

#define UCS_ASYNC_SMALL_STACK (2 * UCS_MBYTE)

static int ucs_async_thread_spawn(ucs_async_thread_t *thread)
{
    pthread_attr_t attr;
    sigset_t old;

    ucs_sigmask_for_new_thread(&old);
    int err = pthread_create(&thread->id, NULL, ucs_async_thread_main, thread);
    if (err == EAGAIN) { /* The default stack follows ulimit -s, which may be past ulimit -v. */
        pthread_attr_init(&attr);
        pthread_attr_setstacksize(&attr, UCS_ASYNC_SMALL_STACK);
        err = (pthread_create(&thread->id, &attr, ucs_async_thread_main, thread) == 0) ? 0 : err;
        pthread_attr_destroy(&attr);
    }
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

    thread->alarm    = UCS_TIME_INFINITY;
    thread->alarm_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (thread->alarm_fd < 0) {
        err = errno;
        goto err_close_epoll;
    }

    struct epoll_event ring = {EPOLLIN, {.fd = thread->alarm_fd}};
    err = (epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, thread->alarm_fd, &ring) != 0)
              ? errno
              : ucs_async_thread_spawn(thread);
    if (err != 0) {
        goto err_close_alarm;
    }
    ucs_async.thread = thread;
    return UCS_OK;

err_close_alarm:
    close(thread->alarm_fd);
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
        ucs_deadlines_cleanup(&ucs_async.deadlines);
    }
    if ((thread != NULL) && (ucs_async.thread_users == 0)) {
        ucs_async.thread = NULL;
        ucs_async_set_alarm(thread, UCS_ASYNC_AT_ONCE);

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
    ucs_deadlines_remove(&ucs_async.deadlines, &handler->due);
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
    if ((status == UCS_OK) && handler->is_timer) {
        status = ucs_deadlines_reserve(&ucs_async.deadlines, ucs_async.handlers.count + 1);
    }
    if (status == UCS_OK) {
        status = ucs_hash_put(&ucs_async.handlers, handler->id, handler);
    }
    if (status != UCS_OK) {
        return status;
    }

    ucs_async.thread_users += !handler->polled;
    if (handler->polled) {
        ucs_list_add_head(&ucs_async.polled, &handler->link);
    } else if (handler->is_timer) {
        ucs_async_rearm(handler);
    } else if (ucs_async_watch(handler, EPOLL_CTL_ADD) != 0) {
        status = ucs_errno_status(errno);
        ucs_error("cannot watch descriptor %d: %m%s", handler->id,
                  (errno == ENOSPC) ? "; raise sysctl fs.epoll.max_user_watches"
                                    : ucs_errno_hint(errno));
        ucs_async_unlink(handler);
    }
    return status;
}

/* Takes over @a handler, from malloc(). A timer's id is stored before its first call can start. */
static ucs_status_t ucs_async_adopt(ucs_async_mode_t mode, ucs_async_handler_t *handler,
                                    int *timer_id_p)
{
    handler->polled = (mode == UCS_ASYNC_MODE_POLL);
    ++handler->refs;
    ucs_list_head_init(&handler->link);
    ucs_list_head_init(&handler->missed);

    pthread_mutex_lock(&ucs_async.lock);
    if (handler->is_timer) {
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

static ucs_status_t ucs_async_add(ucs_async_mode_t mode, ucs_async_handler_t model, int *timer_id_p)
{
    ucs_async_handler_t *handler = malloc(sizeof(*handler));

    if (handler == NULL) {
        ucs_error("out of memory for an async handler");
        return UCS_ERR_NO_MEMORY;
    }
    *handler = model;
    return ucs_async_adopt(mode, handler, timer_id_p);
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
    ucs_async_handler_t model = {.cb = cb, .arg = arg, .async = async, .is_timer = true};

    /* Never so short that the thread spins, nor so long that a sum wraps. */
    model.interval = ucs_max(interval, ucs_time_from_usec(100));
    model.interval = ucs_min(model.interval, UCS_TIME_INFINITY / 2);
    model.due.when = ucs_get_time() + model.interval;
    return ucs_async_add(mode, model, timer_id_p);
}

ucs_status_t ucs_async_modify_handler(int fd, ucs_event_set_types_t events)
{
    pthread_mutex_lock(&ucs_async.lock);
    ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, fd);
    if ((handler != NULL) && !handler->is_timer) {
        handler->events = events;
        ucs_async_rearm(handler);
    }
    pthread_mutex_unlock(&ucs_async.lock);
    return (handler != NULL) ? UCS_OK : UCS_ERR_NO_ELEM;
}

static void ucs_async_remove(ucs_async_handler_t *handler, bool sync)
{
    if (!handler->polled && !handler->is_timer) {
        ucs_async_watch(handler, EPOLL_CTL_DEL);
    }
    ucs_async_unlink(handler);
    while (sync && (handler->runner != 0) && (handler->runner != pthread_self())) {
        pthread_cond_wait(&ucs_async.call_ended, &ucs_async.lock);
    }
}

ucs_status_t ucs_async_remove_handler(int id, int sync)
{
    pthread_mutex_lock(&ucs_async.lock);
    ucs_async_handler_t *handler = ucs_hash_get(&ucs_async.handlers, id);
    if (handler == NULL) {
        pthread_mutex_unlock(&ucs_async.lock);
        return UCS_ERR_NO_ELEM;
    }

    ucs_async_remove(handler, sync);
    ucs_async_handler_put(handler);
    ucs_async_unlock_and_reap();
    return UCS_OK;
}

/* Timers that fire once */

static void ucs_async_timer_fire(int id, ucs_event_set_types_t events, void *arg)
{
    ucs_async_timer_t *timer = arg;

    timer->cb(timer->arg);
}

ucs_status_t ucs_async_timer_create(ucs_async_context_t *async, ucs_async_timer_cb_t cb, void *arg,
                                    ucs_async_timer_t **timer_p)
{
    ucs_async_timer_t *timer = malloc(sizeof(*timer));

    if (timer == NULL) {
        ucs_error("out of memory for a timer");
        return UCS_ERR_NO_MEMORY;
    }
    timer->cb      = cb;
    timer->arg     = arg;
    timer->handler = (ucs_async_handler_t){.cb       = ucs_async_timer_fire,
                                           .arg      = timer,
                                           .async    = async,
                                           .is_timer = true,
                                           .due.when = UCS_TIME_INFINITY,
                                           .refs     = 1};

    ucs_status_t status = ucs_async_adopt((async != NULL) ? async->mode : UCS_ASYNC_MODE_THREAD,
                                          &timer->handler, NULL);
    if (status == UCS_OK) {
        *timer_p = timer;
    }
    return status;
}

void ucs_async_timer_destroy(ucs_async_timer_t *timer)
{
    pthread_mutex_lock(&ucs_async.lock);
    if (!timer->handler.removed) {
        ucs_async_remove(&timer->handler, true);
        --timer->handler.refs; /* the table's reference, which is not the last */
    }
    ucs_async_handler_put(&timer->handler);
    ucs_async_unlock_and_reap();
}

/*
 * Moves an alarm that would ring for nothing, once it is less than half way to the soonest
 * deadline. A watchdog that is fed often then costs two system calls in its period, and never wakes
 * the thread.
 */
static void ucs_async_postpone_alarm(ucs_async_thread_t *thread, ucs_time_t now)
{
    ucs_time_t soonest = ucs_deadlines_soonest(&ucs_async.deadlines);

    if ((now < thread->alarm) && (thread->alarm < soonest) && (soonest != UCS_TIME_INFINITY) &&
        (thread->alarm - now <= soonest - thread->alarm)) {
        ucs_async_set_alarm(thread, soonest);
    }
}

void ucs_async_timer_set(ucs_async_timer_t *timer, ucs_time_t when)
{
    ucs_async_handler_t *handler = &timer->handler;
    ucs_time_t now               = ucs_get_time();

    pthread_mutex_lock(&ucs_async.lock);
    ucs_deadlines_remove(&ucs_async.deadlines, &handler->due);
    ucs_list_del_init(&handler->missed);

    /* Not in the past, or a timer that keeps setting itself could stay ahead of all others. */
    handler->due.when = ucs_max(when, now);
    ucs_async_rearm(handler);
    if (handler->due.position != 0) {
        ucs_async_postpone_alarm(ucs_async.thread, now);
    }
    pthread_mutex_unlock(&ucs_async.lock);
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
