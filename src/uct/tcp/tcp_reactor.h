/*
 * tcp_reactor.h - sockets and deadlines that the async thread serves while the user is away.
 *
 * Callbacks run, and watches are changed, with the async lock held. Events are fetched one at a
 * time under that lock, so a watch can be closed and freed at any moment with none left in flight.
 */
#ifndef UCT_TCP_REACTOR_H
#define UCT_TCP_REACTOR_H

#include <ucs/async/async.h>
#include <ucs/datastruct/list.h>
#include <ucs/time/time.h>

#include <sys/epoll.h>

typedef struct uct_tcp_watch uct_tcp_watch_t;

typedef struct uct_tcp_reactor {
    ucs_async_context_t *async;
    int epoll_fd;
    ucs_async_timer_t *timer;
    ucs_time_t alarm;      /* When the timer is set to expire. */
    ucs_list_link_t timed; /* The watches that have a deadline. */
} uct_tcp_reactor_t;

/** @a events is 0 if the deadline has passed. */
typedef void (*uct_tcp_watch_cb_t)(uct_tcp_watch_t *watch, uint32_t events);

struct uct_tcp_watch {
    uct_tcp_reactor_t *reactor;
    uct_tcp_watch_cb_t cb;
    int fd;              /* The watch owns this socket. -1 for none. */
    uint32_t events;     /* EPOLL*. */
    ucs_time_t deadline; /* 0 for none. */
    ucs_list_link_t link;
};

ucs_status_t uct_tcp_reactor_init(uct_tcp_reactor_t *reactor, ucs_async_context_t *async);
void uct_tcp_reactor_cleanup(uct_tcp_reactor_t *reactor);

/** Do the async thread's work here, waiting up to @a timeout_ms for some. */
void uct_tcp_reactor_run(uct_tcp_reactor_t *reactor, int timeout_ms);

void uct_tcp_watch_init(uct_tcp_watch_t *watch, uct_tcp_reactor_t *reactor, int fd,
                        uct_tcp_watch_cb_t cb);

/** Replaces the events to wait for. Asking for none cannot fail. */
ucs_status_t uct_tcp_watch_events(uct_tcp_watch_t *watch, uint32_t events);

/** Replaces the deadline. */
void uct_tcp_watch_after(uct_tcp_watch_t *watch, double seconds);

/** Forgets the events and the deadline. */
void uct_tcp_watch_stop(uct_tcp_watch_t *watch);

/** Stops, and hands the socket to the caller. */
int uct_tcp_watch_release(uct_tcp_watch_t *watch);

/** Stops, and closes the socket if there is one. */
void uct_tcp_watch_close(uct_tcp_watch_t *watch);

#endif
