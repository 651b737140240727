/*
 * ib_progress.c - handing an interface back and forth between progress and the async thread.
 *
 * The completion channel is always the async thread's. The user sleeps on an eventfd instead, and
 * so is woken for messages and completions, but not for acknowledgements or probes.
 */
#include "ib_iface.h"

#include <ucs/sys/math.h>

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define UCT_IB_WATCHDOG     ucs_time_from_msec(10)
#define UCT_IB_BUSY_POLL    ucs_time_from_msec(40)
#define UCT_IB_POLL_PERIOD  ucs_time_from_msec(1) /* on a card with no completion events */
#define UCT_IB_LINGER       ucs_time_from_sec(3)
#define UCT_IB_LINGER_USEC  50
#define UCT_IB_ASYNC_ROUNDS 16 /* then other handlers, and the application, get a turn */

void uct_ib_iface_set_timer(uct_ib_iface_t *iface, ucs_time_t when)
{
    ucs_async_timer_set(iface->timer, when);
    iface->timer_at = when;

    /* That may have undone the domain's call. The timer's mutex orders this load after it. */
    if (ucs_unlikely(iface->is_down != uct_ib_port_is_down(&iface->port))) {
        ucs_async_timer_set(iface->timer, iface->now);
    }
}

static bool uct_ib_iface_has_news(const uct_ib_iface_t *iface)
{
    return ucs_mailbox_has_mail(&iface->mailbox) || iface->refreshed;
}

static unsigned uct_ib_iface_poll(uct_ib_iface_t *iface)
{
    if (ucs_unlikely(iface->now >= iface->keepalive_at)) {
        iface->keepalive_at = iface->now + iface->keepalive_interval;
        uct_ib_iface_ops(iface)->check_peers(iface);
        uct_ib_regions_collect(iface->port.md);
    }
    if (ucs_unlikely(iface->is_down != uct_ib_port_is_down(&iface->port))) {
        uct_ib_iface_on_port_change(iface);
    }
    return uct_ib_iface_ops(iface)->poll(iface);
}

static unsigned uct_ib_iface_poll_deferring(uct_ib_iface_t *iface)
{
    iface->polling   = true;
    iface->deferring = true;
    iface->now       = ucs_get_time();
    unsigned count   = uct_ib_iface_poll(iface);
    iface->deferring = false;
    iface->polling   = false;
    return count;
}

/* An older provider of EFA's takes a channel, and refuses only this. */
static void uct_ib_iface_arm_cq(uct_ib_iface_t *iface, struct ibv_cq *cq)
{
    if (!iface->has_no_events) {
        iface->has_no_events = ibv_req_notify_cq(cq, 0) != 0;
    }
}

/* Does what cannot wait for the application, and arranges to be called again when there is more. */
static void uct_ib_iface_stand_in(uct_ib_iface_t *iface)
{
    unsigned rounds = 0;

    iface->away = true;

    /* While news waits nobody sleeps, so a run of sends is polled on a timer, not woken for. */
    bool is_busy = (uct_ib_iface_poll_deferring(iface) != 0) && uct_ib_iface_has_news(iface);
    if (!is_busy) {
        uct_ib_iface_arm_cq(iface, iface->tx_cq);
    }
    uct_ib_iface_arm_cq(iface, iface->rx_cq);
    while ((uct_ib_iface_poll_deferring(iface) != 0) && (++rounds < UCT_IB_ASYNC_ROUNDS)) {
    }

    ucs_time_t when =
        (rounds < UCT_IB_ASYNC_ROUNDS) ? ucs_min(iface->deadline, iface->keepalive_at) : iface->now;
    when = is_busy ? ucs_min(when, iface->now + UCT_IB_BUSY_POLL) : when;
    if (iface->has_no_events) {
        when = ucs_min(when, iface->now + UCT_IB_POLL_PERIOD);
    }
    if ((when != iface->timer_at) || (when <= iface->now)) {
        uct_ib_iface_set_timer(iface, when);
    }

    if (uct_ib_iface_has_news(iface)) {
        if (iface->super.idle) {
            uct_base_iface_set_idle(&iface->super, false);
        }
        if (iface->armed) {
            eventfd_write(iface->event_fd, 1);
            iface->armed    = false;
            iface->signaled = true;
        }
    }
}

static void uct_ib_iface_handle_timer(void *arg)
{
    uct_ib_iface_t *iface = arg;

    iface->timer_at = 0; /* the domain may have fired it early */
    uct_ib_iface_stand_in(iface);
}

static void uct_ib_iface_handle_channel(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_ib_iface_t *iface = arg;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(iface->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
    } else if ((errno != EAGAIN) && (errno != EINTR)) {
        ucs_async_modify_handler(fd, 0); /* the device was removed */
    }
    if (iface->away) {
        uct_ib_iface_stand_in(iface);
    }
}

static void uct_ib_iface_feed_watchdog(uct_ib_iface_t *iface)
{
    if (uct_ib_iface_ops(iface)->is_unused(iface) && !uct_ib_iface_has_news(iface)) {
        iface->was_full = false;
        if (!iface->away || !iface->super.idle) {
            uct_base_iface_set_idle(&iface->super, true);
            uct_ib_iface_stand_in(iface);
        }
    } else {
        iface->away = false;
        uct_ib_iface_set_timer(iface, iface->now + UCT_IB_WATCHDOG);
    }
}

unsigned uct_ib_iface_progress(uct_iface_h uct_iface)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_iface);
    unsigned count        = 0;

    uct_ib_lock(iface);
    if (ucs_unlikely(iface->polling)) {
        goto out; /* from a callback */
    }

    iface->polling = true;
    iface->now     = ucs_get_time();

    /* A backlog comes out a batch for each call, so that the caller can stop at its own limit. */
    bool is_behind = false;
    if (ucs_mailbox_has_mail(&iface->mailbox)) {
        count += ucs_mailbox_run(&iface->mailbox);
        is_behind = ucs_mailbox_has_mail(&iface->mailbox);
    }

    unsigned polled = uct_ib_iface_poll(iface);
    iface->was_full = polled >= UCT_IB_BATCH;
    count += polled;
    if (!is_behind && ucs_mailbox_has_mail(&iface->mailbox)) {
        count += uct_ib_iface_run_mail(iface);
    }

    iface->refreshed = false;
    if (uct_iface_has_pending(&iface->super)) {
        count += uct_iface_dispatch_pending(&iface->super);
    }
    iface->polling = false;

    if (ucs_unlikely(iface->away || (iface->now + (UCT_IB_WATCHDOG / 2) > iface->timer_at))) {
        uct_ib_iface_feed_watchdog(iface);
    }
out:
    uct_ib_unlock(iface);
    return count;
}

size_t uct_ib_iface_backlog(uct_iface_h uct_iface)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_iface);

    uct_ib_lock(iface);
    size_t backlog = iface->mailbox.count + (iface->was_full ? iface->rx.count : 0);
    uct_ib_unlock(iface);
    return backlog;
}

ucs_status_t uct_ib_iface_event_fd_get(uct_iface_h iface, int *fd_p)
{
    *fd_p = uct_ib_iface(iface)->event_fd;
    return UCS_OK;
}

ucs_status_t uct_ib_iface_event_arm(uct_iface_h uct_iface, unsigned events)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_iface);
    eventfd_t value;

    uct_ib_lock(iface);
    if (iface->signaled) {
        eventfd_read(iface->event_fd, &value);
        iface->signaled = false;
    }

    iface->armed = false;
    if (!iface->polling) {
        uct_ib_iface_stand_in(iface);
        iface->armed = !uct_ib_iface_has_news(iface);
    }
    ucs_status_t status = iface->armed ? UCS_OK : UCS_ERR_BUSY;
    uct_ib_unlock(iface);
    return status;
}

static bool uct_ib_iface_delays_exit(uct_exit_guard_t *guard)
{
    uct_ib_iface_t *iface = ucs_container_of(guard, uct_ib_iface_t, exit_guard);

    uct_ib_iface_stand_in(iface);
    if (uct_ib_iface_ops(iface)->before_exit != NULL) {
        uct_ib_iface_ops(iface)->before_exit(iface);
    }
    return !iface->is_down && (uct_iface_flush((uct_iface_h)iface, 0, NULL) == UCS_INPROGRESS);
}

ucs_status_t uct_ib_iface_start(uct_ib_iface_t *iface)
{
    ucs_async_context_t *async = iface->super.async;

    int err = uct_ib_iface_ops(iface)->post_recv(iface, iface->rx.free);
    if (err != 0) {
        return uct_ib_iface_failure(iface, "post receive buffers", err);
    }
    iface->rx.free = NULL;

    iface->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (iface->event_fd < 0) {
        return uct_ib_iface_failure(iface, "create an eventfd", errno);
    }

    ucs_status_t status =
        ucs_async_timer_create(async, uct_ib_iface_handle_timer, iface, &iface->timer);
    if (status != UCS_OK) {
        goto err_close_event;
    }

    status = ucs_async_set_event_handler(async->mode, iface->channel->fd, UCS_EVENT_SET_EVREAD,
                                         uct_ib_iface_handle_channel, iface, async);
    if (status != UCS_OK) {
        goto err_destroy_timer;
    }

    /* Nobody knows the address yet, so the handlers have nothing to do until the user is ready. */
    uct_ib_md_listen(iface->port.md, &iface->listener, iface->timer);
    uct_ib_lock(iface);
    uct_ib_iface_stand_in(iface);
    uct_ib_unlock(iface);

    iface->exit_guard = (uct_exit_guard_t){.delays     = uct_ib_iface_delays_exit,
                                           .async      = async,
                                           .patience   = ucs_time_to_sec(UCT_IB_LINGER),
                                           .limit_name = "the limit on verbs"};
    uct_exit_guard_add(&iface->exit_guard);
    return UCS_OK;

err_destroy_timer:
    ucs_async_timer_destroy(iface->timer);
err_close_event:
    close(iface->event_fd);
    return status;
}

void uct_ib_iface_stop(uct_ib_iface_t *iface)
{
    uct_exit_guard_remove(&iface->exit_guard);
    uct_ib_md_unlisten(iface->port.md, &iface->listener);
    ucs_async_remove_handler(iface->channel->fd, 1);
    ucs_async_timer_destroy(iface->timer);
    close(iface->event_fd);
    iface->away               = false;
    iface->super.async_am_ids = 0;
}

void uct_ib_iface_linger(uct_ib_iface_t *iface, bool (*is_done)(uct_ib_iface_t *iface))
{
    ucs_time_t end = ucs_get_time() + UCT_IB_LINGER;

    do {
        if (uct_ib_iface_poll_deferring(iface) == 0) {
            usleep(UCT_IB_LINGER_USEC);
        }
    } while (!is_done(iface) && (iface->now < end) && !iface->is_down);
}
