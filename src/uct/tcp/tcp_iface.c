/*
 * tcp_iface.c - the interface: its settings, its port, and how it polls.
 *
 * Polling means a system call, so it follows the traffic. A connection that has all of it is read
 * directly, several are found by epoll, and as the silence grows, so does the time between polls.
 * With no connection the interface is not polled at all.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/sys.h>
#include <uct/tcp/tcp_cm.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define UCT_TCP_MAX_EVENTS 16

/* Nanoseconds: how long traffic counts as recent, and the time between polls of all sockets. */
#define UCT_TCP_RECENT        200000
#define UCT_TCP_HOT_POLL_GAP  2000
#define UCT_TCP_IDLE_POLL_GAP 20000

/* A message that ends a silence is noticed at most this fraction of the silence late. */
#define UCT_TCP_SILENCE_SHARE 128

/* Seconds, if the user of the interface names no keepalive interval. */
#define UCT_TCP_KEEPALIVE_TIME 20

typedef struct uct_tcp_iface_config {
    uct_iface_config_t super;
    UCS_CONFIG_ARRAY_FIELD(uct_tcp_family_t, list) families;
    ucs_range_spec_t ports;
    ucs_time_t keepidle, keepintvl;
    unsigned long keepcnt;
    size_t sndbuf, rcvbuf;
    double linger, patience;
    ucs_on_off_auto_value_t resume;
} uct_tcp_iface_config_t;

static const char *uct_tcp_family_names[] = {
    [UCT_TCP_INET] = "inet", [UCT_TCP_INET6] = "inet6", NULL};

static ucs_config_array_t ucs_config_array_tcp_families = {
    sizeof(uct_tcp_family_t), UCS_CONFIG_TYPE_ENUM(uct_tcp_family_names)};

#define UCT_TCP_CONFIG(_member) offsetof(uct_tcp_iface_config_t, _member)

static ucs_config_field_t uct_tcp_iface_config_table[] = {
    {"", "", NULL, UCT_TCP_CONFIG(super), UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},
    {"AF_PRIO", "inet,inet6",
     "The address families that a worker publishes, in the order in which peers try them.",
     UCT_TCP_CONFIG(families), UCS_CONFIG_TYPE_ARRAY(tcp_families)},
    {"PORT_RANGE", "0", "The ports on which workers listen, one each. 0 lets the system choose.",
     UCT_TCP_CONFIG(ports), UCS_CONFIG_TYPE_RANGE_SPEC},
    {"KEEPIDLE", "auto",
     "Silence before a peer's host is probed. auto is half of UCX_KEEPALIVE_INTERVAL, and inf\n"
     "turns probing off.",
     UCT_TCP_CONFIG(keepidle), UCS_CONFIG_TYPE_TIME_UNITS},
    {"KEEPINTVL", "auto", "Time between probes. auto is a tenth of UCX_KEEPALIVE_INTERVAL.",
     UCT_TCP_CONFIG(keepintvl), UCS_CONFIG_TYPE_TIME_UNITS},
    {"KEEPCNT", "auto",
     "Unanswered probes after which the peer is lost. auto fits them in UCX_KEEPALIVE_INTERVAL.",
     UCT_TCP_CONFIG(keepcnt), UCS_CONFIG_TYPE_ULUNITS},
    {"SNDBUF", "auto", "The kernel's send buffer for a connection. auto lets the kernel tune it.",
     UCT_TCP_CONFIG(sndbuf), UCS_CONFIG_TYPE_MEMUNITS},
    {"RCVBUF", "auto", "Its receive buffer.", UCT_TCP_CONFIG(rcvbuf), UCS_CONFIG_TYPE_MEMUNITS},
    {"LINGER", "5s",
     "How long a closing worker, or a process that exits, waits for its peers' hosts to take what\n"
     "it sent.",
     UCT_TCP_CONFIG(linger), UCS_CONFIG_TYPE_TIME},
    {"PATIENCE", "15m",
     "How long an endpoint with no error handling waits while there is no path to its peer.",
     UCT_TCP_CONFIG(patience), UCS_CONFIG_TYPE_TIME},
    {"RESUME", "auto",
     "Whether a connection goes on over a new socket when its own fails. That costs the sender a\n"
     "copy of what it sends. auto does so between hosts.",
     UCT_TCP_CONFIG(resume), UCS_CONFIG_TYPE_ON_OFF_AUTO},
    {0}};

static unsigned uct_tcp_iface_poll_all(uct_tcp_iface_t *iface)
{
    struct epoll_event events[UCT_TCP_MAX_EVENTS];
    int num_events = epoll_wait(iface->epoll_fd, events, UCT_TCP_MAX_EVENTS, 0);
    unsigned count = 0;

    /* A connection is freed only by its own read or by the news, so no event here goes stale. */
    for (int i = 0; i < num_events; ++i) {
        uct_tcp_conn_t *conn = events[i].data.ptr;
        if (conn == NULL) {
            continue;
        }

        if (events[i].events & EPOLLOUT) {
            uct_tcp_lock(iface);
            uct_tcp_send_write(conn);
            uct_tcp_unlock(iface);
            ++count;
        }
        if (events[i].events != EPOLLOUT) {
            count += uct_tcp_recv(conn);
        }
    }
    return count;
}

static unsigned uct_tcp_iface_poll(uct_tcp_iface_t *iface)
{
    ucs_time_t now     = ucs_get_time();
    ucs_time_t silence = now - iface->last_activity;
    ucs_time_t gap     = 0;
    unsigned count     = 0;

    if (silence >= UCT_TCP_RECENT) {
        gap = ucs_min(silence / UCT_TCP_SILENCE_SHARE, UCT_TCP_IDLE_POLL_GAP);
    } else if (iface->last_is_hot && (iface->num_blocked == 0)) {
        count = uct_tcp_recv(iface->last);
        if (iface->num_conns == 1) {
            return count;
        }
        gap = UCT_TCP_HOT_POLL_GAP;
        if (count != 0) {
            gap = UCT_TCP_IDLE_POLL_GAP; /* The user is waiting for it. */
        }
    }

    if (now - iface->last_poll >= gap) {
        iface->last_poll = now;
        count += uct_tcp_iface_poll_all(iface);
    }
    return count;
}

static unsigned uct_tcp_iface_progress(uct_iface_h tl_iface)
{
    uct_tcp_iface_t *iface = uct_tcp_iface(tl_iface);
    unsigned count         = 0;

    if (iface->in_progress) {
        /* Called by a handler, whose message is still in the read buffer. */
        uct_tcp_send_held(iface);
        return 0;
    }

    ++iface->turn;
    iface->in_progress = true;
    if (uct_iface_has_pending(&iface->super)) {
        count += uct_iface_dispatch_pending(&iface->super);
        uct_tcp_send_held(iface);
    }

    count += uct_tcp_iface_poll(iface);
    if (!ucs_list_is_empty(&iface->resumed)) {
        count += uct_tcp_recv_resumed(iface);
    }
    if (!ucs_list_is_empty(&iface->flushing)) {
        count += uct_tcp_flush_progress(iface);
    }
    if (iface->has_news) {
        /* The news may be of room, and then nothing else would tell a user who sleeps next. */
        count += uct_tcp_conns_read_news(iface);
        count += uct_iface_dispatch_pending(&iface->super);
    }

    uct_tcp_send_held(iface);
    iface->in_progress = false;
    if (count != 0) {
        iface->last_activity = ucs_get_time();
    }
    return count;
}

static ucs_status_t uct_tcp_iface_event_fd_get(uct_iface_h iface, int *fd_p)
{
    *fd_p = uct_tcp_iface(iface)->epoll_fd;
    return UCS_OK;
}

static ucs_status_t uct_tcp_iface_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_tcp_iface_t *iface = uct_tcp_iface(tl_iface);

    uct_tcp_send_held(iface);
    uct_tcp_flush_arm(iface);

    /* Whatever wakes the user, the next progress call looks at every socket. */
    iface->last_poll   = 0;
    iface->last_is_hot = false;

    /* A send that was refused though there was room waits for progress, and for no event. */
    return ((iface->refused_turn == iface->turn) || iface->has_news ||
            !ucs_list_is_empty(&iface->resumed))
               ? UCS_ERR_BUSY
               : UCS_OK;
}

static ucs_status_t uct_tcp_iface_flush(uct_iface_h tl_iface, unsigned flags,
                                        uct_completion_t *comp)
{
    uct_tcp_iface_t *iface = uct_tcp_iface(tl_iface);
    ucs_status_t status    = UCS_OK;
    uct_tcp_conn_t *conn;

    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    uct_tcp_send_held(iface);
    uct_tcp_lock(iface);
    ucs_list_for_each (conn, &iface->conns, link) {
        if (!uct_tcp_flush_puts(conn, conn->flush.needed) ||
            !uct_tcp_flush_reach(conn, conn->out.end) || !ucs_list_is_empty(&conn->out.waiters)) {
            status = UCS_INPROGRESS;
        }
    }
    uct_tcp_unlock(iface);
    return status;
}

/* A stream keeps order by itself. */
static ucs_status_t uct_tcp_iface_fence(uct_iface_h iface, unsigned flags)
{
    return UCS_OK;
}

static ucs_status_t uct_tcp_ep_fence(uct_ep_h ep, unsigned flags)
{
    return UCS_OK;
}

static ucs_status_t uct_tcp_iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    const uct_tcp_host_t *host = &uct_tcp_iface(tl_iface)->host;
    char address[UCT_TCP_MAX_DEVICE_ADDR];

    attr->cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CB_SYNC |
                      UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_EP_CHECK |
                      UCT_IFACE_FLAG_EP_KEEPALIVE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    if (uct_tcp_host_has_way_out(host)) {
        attr->cap.flags |= UCT_IFACE_FLAG_INTER_NODE;
    }
    attr->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.am.max_short       = UCT_TCP_MAX_COPY;
    attr->cap.am.max_bcopy       = UCT_TCP_MAX_COPY;
    attr->cap.am.max_zcopy       = UCT_TCP_MAX_ZCOPY;
    attr->cap.am.max_hdr         = UCT_TCP_MAX_HEADER;
    attr->cap.am.max_iov         = UCT_TCP_MAX_IOV;
    attr->cap.am.opt_zcopy_align = 1;
    attr->cap.am.align_mtu       = 1;

    attr->cap.put.max_zcopy       = UCT_TCP_MAX_PUT;
    attr->cap.put.max_iov         = UCT_TCP_MAX_IOV;
    attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu       = 1;

    attr->device_addr_len  = uct_tcp_address_pack(host, address);
    attr->iface_addr_len   = sizeof(uct_tcp_iface_addr_t);
    attr->overhead         = 5e-6;
    attr->latency.c        = 10e-6;
    attr->bandwidth.shared = host->links[0].mbps * (1e6 / 8);
    return UCS_OK;
}

static ucs_status_t uct_tcp_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *address)
{
    uct_tcp_address_pack(&uct_tcp_iface(iface)->host, address);
    return UCS_OK;
}

static ucs_status_t uct_tcp_iface_get_address(uct_iface_h iface, uct_iface_addr_t *address)
{
    memcpy(address, &uct_tcp_iface(iface)->address, sizeof(uct_tcp_iface_addr_t));
    return UCS_OK;
}

static bool uct_tcp_iface_address_is_valid(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                           size_t dev_addr_length,
                                           const uct_iface_addr_t *iface_addr,
                                           size_t iface_addr_length)
{
    return (iface_addr_length == sizeof(uct_tcp_iface_addr_t)) &&
           uct_tcp_address_is_valid(dev_addr, dev_addr_length);
}

static int uct_tcp_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                      const uct_iface_addr_t *iface_addr)
{
    struct in6_addr ips[UCT_TCP_MAX_IPS];

    return uct_tcp_address_candidates(&uct_tcp_iface(iface)->host, dev_addr, ips) != 0;
}

static const char *uct_tcp_iface_why_unreachable(uct_iface_h iface,
                                                 const uct_device_addr_t *dev_addr,
                                                 const uct_iface_addr_t *iface_addr)
{
    return "the peer is on another host or network namespace, and one side has only loopback or "
           "addresses that the other has too (see UCX_NET_DEVICES)";
}

static void uct_tcp_iface_close(uct_iface_h iface);

static const uct_base_iface_ops_t uct_tcp_iface_ops = {
    .uct.ep_am_short              = uct_tcp_ep_am_short,
    .uct.ep_am_short_iov          = uct_tcp_ep_am_short_iov,
    .uct.ep_am_bcopy              = uct_tcp_ep_am_bcopy,
    .uct.ep_am_zcopy              = uct_tcp_ep_am_zcopy,
    .uct.ep_put_zcopy             = uct_tcp_ep_put_zcopy,
    .uct.ep_flush                 = uct_tcp_ep_flush,
    .uct.ep_fence                 = uct_tcp_ep_fence,
    .uct.ep_check                 = uct_tcp_ep_check,
    .uct.ep_create                = uct_tcp_ep_create,
    .uct.ep_destroy               = uct_tcp_ep_destroy,
    .uct.iface_flush              = uct_tcp_iface_flush,
    .uct.iface_fence              = uct_tcp_iface_fence,
    .uct.iface_progress           = uct_tcp_iface_progress,
    .uct.iface_event_fd_get       = uct_tcp_iface_event_fd_get,
    .uct.iface_event_arm          = uct_tcp_iface_event_arm,
    .uct.iface_close              = uct_tcp_iface_close,
    .uct.iface_query              = uct_tcp_iface_query,
    .uct.iface_get_device_address = uct_tcp_iface_get_device_address,
    .uct.iface_get_address        = uct_tcp_iface_get_address,
    .uct.iface_is_reachable       = uct_tcp_iface_is_reachable,
    .ext.ep_describe_path         = uct_tcp_ep_describe_path,
    .ext.ep_set_patience          = uct_tcp_ep_set_patience,
    .ext.source_refuse            = uct_tcp_source_refuse,
    .ext.iface_why_unreachable    = uct_tcp_iface_why_unreachable,
    .ext.ep_list_links            = uct_tcp_ep_list_links,
    .ext.ep_open_rail             = uct_tcp_ep_open_rail,
    .ext.ep_estimate              = uct_tcp_ep_estimate,
    .ext.source_pause             = uct_tcp_source_pause,
    .ep_can_send                  = uct_tcp_ep_can_send,
    .address_is_valid             = uct_tcp_iface_address_is_valid};

/* The kernel counts whole seconds, and has these limits. */
static int uct_tcp_keepalive_seconds(ucs_time_t setting, double automatic)
{
    return fmin(fmax((setting == UCS_TIME_AUTO) ? automatic : round(ucs_time_to_sec(setting)), 1),
                INT16_MAX);
}

static uct_tcp_keepalive_t uct_tcp_keepalive_configure(const uct_tcp_iface_config_t *config,
                                                       const uct_iface_params_t *params)
{
    ucs_time_t wish               = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL,
                                              keepalive_interval, UCS_TIME_AUTO);
    int total                     = uct_tcp_keepalive_seconds(wish, UCT_TCP_KEEPALIVE_TIME);
    uct_tcp_keepalive_t keepalive = {.idle = uct_tcp_keepalive_seconds(config->keepidle, total / 2),
                                     .interval =
                                         uct_tcp_keepalive_seconds(config->keepintvl, total / 10)};

    if ((config->keepidle == UCS_TIME_INFINITY) || (config->keepintvl == UCS_TIME_INFINITY) ||
        ((config->keepidle == UCS_TIME_AUTO) && (wish == UCS_TIME_INFINITY))) {
        return keepalive;
    }

    /* One probe is left out, since the kernel's long timers run late. */
    keepalive.count =
        (config->keepcnt == UCS_ULUNITS_AUTO)
            ? fmin(fmax((total - keepalive.idle) / keepalive.interval - 1, 2), INT8_MAX)
            : fmin(fmax(config->keepcnt, 1), INT8_MAX);
    return keepalive;
}

static ucs_status_t uct_tcp_iface_listen(uct_tcp_iface_t *iface, ucs_range_spec_t ports, int *fd_p)
{
    struct in6_addr ip = uct_tcp_host_listen_ip(&iface->host);

    if ((ports.first > ports.last) || (ports.last > UINT16_MAX)) {
        ucs_error("UCX_TCP_PORT_RANGE=%u-%u is not a range of ports", ports.first, ports.last);
        return UCS_ERR_INVALID_PARAM;
    }

    /* A random start, so that the ranks of a host do not all try the same ports. */
    unsigned count = ports.last - ports.first + 1;
    unsigned start = ucs_get_time() % count;
    for (unsigned i = 0; i < count; ++i) {
        uint16_t port            = ports.first + ((start + i) % count);
        uct_tcp_sockaddr_t saddr = uct_tcp_sockaddr(&ip, port);
        ucs_status_t status      = uct_tcp_socket_listen(&saddr, SOMAXCONN, port != 0, fd_p);
        if (status != UCS_ERR_BUSY) {
            return status;
        }
    }

    ucs_error("tcp: no port is free to listen on; widen %s",
              (ports.last == 0) ? "net.ipv4.ip_local_port_range" : "UCX_TCP_PORT_RANGE");
    return UCS_ERR_BUSY;
}

static ucs_status_t uct_tcp_iface_open_door(uct_tcp_iface_t *iface, ucs_range_spec_t ports)
{
    int fd;
    ucs_status_t status = uct_tcp_iface_listen(iface, ports, &fd);
    if (status != UCS_OK) {
        return status;
    }

    iface->address =
        (uct_tcp_iface_addr_t){ucs_random_u64(), ntohs(uct_tcp_socket_local(fd).in.sin_port)};
    uct_tcp_lock(iface);
    status = uct_tcp_door_open(&iface->door, &iface->reactor, fd, UCT_TCP_MAGIC_HELLO,
                               sizeof(uct_tcp_greeting_t) + UCT_TCP_MAX_DEVICE_ADDR,
                               uct_tcp_dial_on_hello);
    uct_tcp_unlock(iface);
    return status;
}

/* Stops at the first failure, and leaves what it has to uct_tcp_iface_release(). */
static ucs_status_t uct_tcp_iface_acquire(uct_tcp_iface_t *iface, ucs_range_spec_t ports)
{
    /* Not cleared, so that it takes no memory until it is used. */
    iface->read_buffer = malloc(UCT_TCP_BATCH_SIZE);
    if (iface->read_buffer == NULL) {
        return uct_tcp_fail("allocate a read buffer");
    }

    iface->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (iface->epoll_fd < 0) {
        return uct_tcp_fail("create an epoll set");
    }

    iface->news_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (iface->news_fd < 0) {
        return uct_tcp_fail("create an event descriptor");
    }

    if (epoll_ctl(iface->epoll_fd, EPOLL_CTL_ADD, iface->news_fd,
                  &(struct epoll_event){.events = EPOLLIN}) != 0) {
        return uct_tcp_fail("watch an event descriptor");
    }

    ucs_status_t status = uct_tcp_reactor_init(&iface->reactor, iface->super.async);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_tcp_iface_open_door(iface, ports);
    if (status != UCS_OK) {
        uct_tcp_reactor_cleanup(&iface->reactor);
    }
    return status;
}

static void uct_tcp_iface_release(uct_tcp_iface_t *iface)
{
    if (iface->news_fd >= 0) {
        close(iface->news_fd);
    }
    if (iface->epoll_fd >= 0) {
        close(iface->epoll_fd);
    }
    free(iface->read_buffer);
    ucs_mailbox_cleanup(&iface->news);
    ucs_hash_cleanup(&iface->listed);
    ucs_hash_cleanup(&iface->missed);
    uct_tcp_host_cleanup(&iface->host);
}

static UCS_CLASS_INIT_FUNC(uct_tcp_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_tcp_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_iface_t, &uct_tcp_iface_ops, md, worker, params,
                              &config->super);

    ucs_status_t status = uct_tcp_host_init(&self->host, params->mode.device.dev_name,
                                            config->families.list, config->families.count);
    if (status != UCS_OK) {
        return status;
    }

    self->turn      = 1;
    self->epoll_fd  = -1;
    self->news_fd   = -1;
    self->keepalive = uct_tcp_keepalive_configure(config, params);
    self->sndbuf    = config->sndbuf;
    self->rcvbuf    = config->rcvbuf;
    self->linger    = config->linger;
    self->patience  = config->patience;
    self->resume    = config->resume;
    self->pid       = getpid();
    uct_base_iface_set_idle(&self->super, true);
    ucs_hash_init(&self->listed);
    ucs_hash_init(&self->missed);
    ucs_list_head_init(&self->resumed);
    ucs_list_head_init(&self->held);
    ucs_list_head_init(&self->flushing);
    ucs_list_head_init(&self->conns);
    ucs_mailbox_init(&self->news, NULL, uct_tcp_conns_signal_news, self);
    uct_tcp_watch_init(&self->patrol, &self->reactor, -1, uct_tcp_patrol_run);

    status = uct_tcp_iface_acquire(self, config->ports);
    if (status != UCS_OK) {
        uct_tcp_iface_release(self);
        return status;
    }
    uct_tcp_linger_enlist(self);
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_tcp_iface_t)
{
    uct_tcp_send_held(self);
    uct_tcp_linger_close(self);
    uct_tcp_reactor_cleanup(&self->reactor);
    uct_tcp_iface_release(self);
}

UCS_CLASS_DEFINE(uct_tcp_iface_t, uct_base_iface_t);

static ucs_status_t uct_tcp_iface_open(uct_md_h md, uct_worker_h worker,
                                       const uct_iface_params_t *params,
                                       const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_tcp_iface_t, iface_p, md, worker, params,
                         (const uct_tcp_iface_config_t *)config);
}

static void uct_tcp_iface_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_tcp_iface_t, iface);
}

static uct_tl_t uct_tcp_tl = {.name          = "tcp",
                              .query_devices = uct_tcp_query_devices,
                              .iface_open    = uct_tcp_iface_open,
                              .config        = UCT_CONFIG_ENTRY("TCP transport", "TCP_",
                                                                uct_tcp_iface_config_table,
                                                                uct_tcp_iface_config_t),
                              .joins_devices = true};

static ucs_config_field_t uct_tcp_cm_config_table[] = {
    {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_cm_config_table)}, {0}};

uct_component_t uct_tcp_component = {.name      = "tcp",
                                     .flags     = UCT_COMPONENT_FLAG_CM,
                                     .tls       = (uct_tl_t *const[]){&uct_tcp_tl, NULL},
                                     .md_open   = uct_keyless_md_open,
                                     .cm_open   = uct_tcp_cm_open,
                                     .cm_config = UCT_CONFIG_ENTRY("TCP connection manager", "TCP_",
                                                                   uct_tcp_cm_config_table,
                                                                   uct_cm_config_t)};
