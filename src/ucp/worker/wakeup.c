/*
 * wakeup.c - lets a worker sleep: one epoll set holds its transports' descriptors and a signal.
 */
#include <ucp/base/ep.h>

#include <ucp/link/send.h>
#include <ucp/wireup/wireup.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static ucs_status_t ucp_wakeup_error(const char *what)
{
    int err = errno;

    ucs_error("cannot %s: %s%s", what, strerror(err), ucs_errno_hint(err));
    return ucs_errno_status(err);
}

/* Adds the worker's descriptors to its epoll set, or removes them. */
static ucs_status_t ucp_wakeup_control(ucp_worker_t *worker, int op, struct epoll_event *event)
{
    ucs_status_t status = UCS_OK;

    for (unsigned i = 0; i <= worker->num_ifaces; i++) {
        int fd = worker->wakeup.signal_fd;

        if ((i < worker->num_ifaces) &&
            (!(worker->ifaces[i]->attr.cap.event_flags & UCT_IFACE_FLAG_EVENT_FD) ||
             ((status = uct_iface_event_fd_get(worker->ifaces[i]->uct, &fd)) != UCS_OK))) {
            fd = -1;
        }
        if ((fd >= 0) && (epoll_ctl(worker->wakeup.epoll_fd, op, fd, event) != 0) &&
            (op == EPOLL_CTL_ADD)) {
            status = ucp_wakeup_error("watch a worker's descriptor");
        }
        if ((status != UCS_OK) && (op == EPOLL_CTL_ADD)) {
            return status;
        }
    }
    return UCS_OK;
}

ucs_status_t ucp_wakeup_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    bool is_edge = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0) & UCP_WAKEUP_EDGE;
    struct epoll_event event = {
        .events   = EPOLLIN | (is_edge ? EPOLLET : 0),
        .data.ptr = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};

    if (!(worker->features & UCP_FEATURE_WAKEUP)) {
        return UCS_OK;
    }

    worker->wakeup.signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wakeup.signal_fd < 0) {
        return ucp_wakeup_error("create a worker's signal descriptor");
    }
    worker->wakeup.is_users_epoll = params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD;
    worker->wakeup.epoll_fd =
        worker->wakeup.is_users_epoll ? params->event_fd : epoll_create1(EPOLL_CLOEXEC);
    if ((worker->wakeup.epoll_fd < 0) && !worker->wakeup.is_users_epoll) {
        return ucp_wakeup_error("create a worker's epoll set");
    }
    return ucp_wakeup_control(worker, EPOLL_CTL_ADD, &event);
}

void ucp_wakeup_cleanup(ucp_worker_t *worker)
{
    if (worker->wakeup.is_users_epoll) {
        ucp_wakeup_control(worker, EPOLL_CTL_DEL, NULL);
    } else if (worker->wakeup.epoll_fd >= 0) {
        close(worker->wakeup.epoll_fd);
    }
    if (worker->wakeup.signal_fd >= 0) {
        close(worker->wakeup.signal_fd);
    }
}

void ucp_wakeup_signal(ucp_worker_t *worker)
{
    if (worker->wakeup.signal_fd >= 0) {
        eventfd_write(worker->wakeup.signal_fd, 1); /* fails only if it is signalled already */
    }
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucp_wakeup_signal(worker);
    return UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);

    if (status != UCS_OK) {
        return status;
    }
    if (worker->wakeup.is_users_epoll) {
        return UCS_ERR_UNSUPPORTED;
    }
    *fd = worker->wakeup.epoll_fd;
    return UCS_OK;
}

static ucs_status_t ucp_wakeup_arm(ucp_worker_t *worker)
{
    eventfd_t signals;
    ucp_ep_t *ep;

    worker->wakeup.is_armed = false;
    if ((eventfd_read(worker->wakeup.signal_fd, &signals) == 0) ||
        ((worker->sockaddr != NULL) && ucp_sockaddr_has_events(worker))) {
        return UCS_ERR_BUSY;
    }
    ucs_list_for_each (ep, &worker->scheduled, service_link) {
        ucp_send_arm(ep);
    }
    if (worker->service_due && (worker->num_scheduled > 0)) {
        return UCS_ERR_BUSY;
    }

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        uint64_t flags  = worker->ifaces[i]->attr.cap.event_flags;
        unsigned events = ((flags & UCT_IFACE_FLAG_EVENT_RECV) ? UCT_EVENT_RECV : 0) |
                          ((flags & UCT_IFACE_FLAG_EVENT_SEND_COMP) ? UCT_EVENT_SEND_COMP : 0);
        ucs_status_t status =
            (events != 0) ? uct_iface_event_arm(worker->ifaces[i]->uct, events) : UCS_OK;

        if (status != UCS_OK) {
            return status;
        }
    }
    worker->wakeup.is_armed = true;
    return UCS_OK;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);

    if (status == UCS_OK) {
        ucp_worker_lock(worker);
        status = ucp_wakeup_arm(worker);
        ucp_worker_unlock(worker);
    }
    return status;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    struct pollfd watched = {.fd = worker->wakeup.epoll_fd, .events = POLLIN};
    ucs_status_t status   = ucp_worker_arm(worker);

    if (status != UCS_OK) {
        return (status == UCS_ERR_BUSY) ? UCS_OK : status;
    }
    while (poll(&watched, 1, -1) < 0) {
        if (errno != EINTR) {
            return ucp_wakeup_error("wait for a worker's events");
        }
    }
    return UCS_OK;
}

/* A peer's store raises no event, so the most that can be done is to spin politely. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    ucs_cpu_relax();
}
