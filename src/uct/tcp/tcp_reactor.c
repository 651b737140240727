/*
 * tcp_reactor.c - one epoll set and one timer, which the async thread serves.
 *
 * The timer is only ever moved earlier, so postponing or dropping a deadline takes no lock.
 */
#include <uct/tcp/tcp_reactor.h>

#include <uct/tcp/tcp_socket.h>

#include <unistd.h>

/* Events served before the lock is offered to the user's threads. */
#define UCT_TCP_REACTOR_BATCH 16

static void uct_tcp_reactor_set_alarm(uct_tcp_reactor_t *reactor, ucs_time_t alarm)
{
    reactor->alarm = alarm;
    ucs_async_timer_set(reactor->timer, alarm);
}

static void uct_tcp_watch_drop_deadline(uct_tcp_watch_t *watch)
{
    if (watch->deadline != 0) {
        ucs_list_del(&watch->link);
        watch->deadline = 0;
    }
}

static void uct_tcp_reactor_expire(uct_tcp_reactor_t *reactor)
{
    ucs_time_t now   = ucs_get_time();
    ucs_time_t alarm = UCS_TIME_INFINITY;
    uct_tcp_watch_t *watch, *next;
    ucs_list_link_t due;

    ucs_list_head_init(&due);
    ucs_list_for_each_safe (watch, next, &reactor->timed, link) {
        if (watch->deadline <= now) {
            ucs_list_del(&watch->link);
            ucs_list_add_tail(&due, &watch->link);
        } else {
            alarm = ucs_min(alarm, watch->deadline);
        }
    }
    uct_tcp_reactor_set_alarm(reactor, alarm);

    while (!ucs_list_is_empty(&due)) {
        watch = ucs_list_head(&due, uct_tcp_watch_t, link);
        uct_tcp_watch_drop_deadline(watch);
        watch->cb(watch, 0);
    }
}

void uct_tcp_reactor_run(uct_tcp_reactor_t *reactor, int timeout_ms)
{
    struct epoll_event event;

    for (unsigned i = 0; i < UCT_TCP_REACTOR_BATCH; ++i) {
        if (epoll_wait(reactor->epoll_fd, &event, 1, (i == 0) ? timeout_ms : 0) != 1) {
            break;
        }

        uct_tcp_watch_t *watch = event.data.ptr;
        watch->cb(watch, event.events);
    }

    /* Deadlines come last, so that an answer which has already arrived is in time. */
    if (reactor->alarm <= ucs_get_time()) {
        uct_tcp_reactor_expire(reactor);
    }
}

static void uct_tcp_reactor_on_event(int fd, ucs_event_set_types_t events, void *reactor)
{
    uct_tcp_reactor_run(reactor, 0);
}

static void uct_tcp_reactor_on_timer(void *reactor)
{
    uct_tcp_reactor_run(reactor, 0);
}

ucs_status_t uct_tcp_reactor_init(uct_tcp_reactor_t *reactor, ucs_async_context_t *async)
{
    reactor->async = async;
    reactor->alarm = UCS_TIME_INFINITY;
    ucs_list_head_init(&reactor->timed);

    reactor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (reactor->epoll_fd < 0) {
        return uct_tcp_fail("create an epoll set");
    }

    ucs_status_t status =
        ucs_async_timer_create(async, uct_tcp_reactor_on_timer, reactor, &reactor->timer);
    if (status != UCS_OK) {
        goto err_close_epoll;
    }

    status = ucs_async_set_event_handler(async->mode, reactor->epoll_fd, UCS_EVENT_SET_EVREAD,
                                         uct_tcp_reactor_on_event, reactor, async);
    if (status != UCS_OK) {
        goto err_destroy_timer;
    }
    return UCS_OK;

err_destroy_timer:
    ucs_async_timer_destroy(reactor->timer);
err_close_epoll:
    close(reactor->epoll_fd);
    return status;
}

void uct_tcp_reactor_cleanup(uct_tcp_reactor_t *reactor)
{
    ucs_async_remove_handler(reactor->epoll_fd, 1);
    ucs_async_timer_destroy(reactor->timer);
    close(reactor->epoll_fd);
}

void uct_tcp_watch_init(uct_tcp_watch_t *watch, uct_tcp_reactor_t *reactor, int fd,
                        uct_tcp_watch_cb_t cb)
{
    *watch = (uct_tcp_watch_t){.reactor = reactor, .cb = cb, .fd = fd};
}

ucs_status_t uct_tcp_watch_events(uct_tcp_watch_t *watch, uint32_t events)
{
    if (events == watch->events) {
        return UCS_OK;
    }

    struct epoll_event event = {.events = events, .data.ptr = watch};
    int op = (events == 0) ? EPOLL_CTL_DEL : (watch->events == 0) ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    if ((epoll_ctl(watch->reactor->epoll_fd, op, watch->fd, &event) != 0) && (events != 0)) {
        return uct_tcp_fail("watch a socket");
    }
    watch->events = events;
    return UCS_OK;
}

void uct_tcp_watch_after(uct_tcp_watch_t *watch, double seconds)
{
    uct_tcp_reactor_t *reactor = watch->reactor;

    uct_tcp_watch_drop_deadline(watch);
    watch->deadline = ucs_get_time() + ucs_time_from_sec(seconds);
    ucs_list_add_tail(&reactor->timed, &watch->link);
    if (watch->deadline < reactor->alarm) {
        uct_tcp_reactor_set_alarm(reactor, watch->deadline);
    }
}

void uct_tcp_watch_stop(uct_tcp_watch_t *watch)
{
    uct_tcp_watch_events(watch, 0);
    uct_tcp_watch_drop_deadline(watch);
}

int uct_tcp_watch_release(uct_tcp_watch_t *watch)
{
    int fd = watch->fd;

    uct_tcp_watch_stop(watch);
    watch->fd = -1;
    return fd;
}

void uct_tcp_watch_close(uct_tcp_watch_t *watch)
{
    int fd = uct_tcp_watch_release(watch);

    if (fd >= 0) {
        uct_tcp_socket_close(fd);
    }
}
