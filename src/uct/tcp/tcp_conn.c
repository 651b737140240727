/*
 * tcp_conn.c - how a connection begins and ends.
 *
 * A side that sees no channel in either direction says goodbye, after which it only reads. The
 * socket closes once both have said it, so a channel that crossed a goodbye loses nothing. Order
 * holds per channel, so it does no harm if a pair has a second socket meanwhile.
 */
#include <uct/tcp/tcp.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15. */
#endif

static unsigned uct_tcp_conn_on_news(ucs_mail_t *mail);

int32_t uct_tcp_channels_add(uct_tcp_channels_t *channels, void *item, uint32_t *serial_p)
{
    uint32_t number = channels->first_free;

    while ((number < channels->capacity) && (channels->slots[number] != NULL)) {
        ++number;
    }

    if (number == UCT_TCP_MAX_CHANNELS) {
        ucs_error("tcp: one peer can have at most %d endpoints", UCT_TCP_MAX_CHANNELS);
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    if (number == channels->capacity) {
        uint32_t capacity = ucs_max(2 * number, 2u);
        void **slots      = reallocarray(channels->slots, capacity, sizeof(*slots));
        if (slots == NULL) {
            return uct_tcp_fail("allocate a table of channels");
        }
        memset(slots + number, 0, (capacity - number) * sizeof(*slots));
        channels->slots    = slots;
        channels->capacity = capacity;
    }

    channels->slots[number] = item;
    channels->first_free    = number + 1;
    *serial_p               = channels->num_opened;
    channels->num_opened    = (channels->num_opened + 1) % UCT_TCP_MAX_CHANNELS;
    ++channels->count;
    return number;
}

void uct_tcp_channels_remove(uct_tcp_channels_t *channels, uint32_t number)
{
    ucs_assert((number < channels->capacity) && (channels->slots[number] != NULL));
    channels->slots[number] = NULL;
    channels->first_free    = ucs_min(channels->first_free, number);
    --channels->count;
}

static void uct_tcp_conn_unlist(uct_tcp_conn_t *conn)
{
    if (ucs_hash_get(&conn->iface->listed, conn->key) == conn) {
        ucs_hash_del(&conn->iface->listed, conn->key);
    }
}

uct_tcp_conn_t *uct_tcp_conn_create(uct_tcp_iface_t *iface, uint64_t token, uint64_t key,
                                    bool listed)
{
    uct_tcp_conn_t *conn = calloc(1, sizeof(*conn));
    if ((conn == NULL) || (listed && (ucs_hash_put(&iface->listed, key, conn) != UCS_OK))) {
        uct_tcp_fail("allocate a connection");
        free(conn);
        return NULL;
    }

    conn->token = token;
    conn->key   = key;
    conn->iface = iface;
    conn->in.fd = -1;
    uct_tcp_watch_init(&conn->watch, &iface->reactor, -1, uct_tcp_send_on_event);
    uct_tcp_watch_init(&conn->flush.timer, &iface->reactor, -1, uct_tcp_flush_on_timer);
    ucs_mail_init(&conn->news, uct_tcp_conn_on_news);
    ucs_list_head_init(&conn->flush.link);
    ucs_list_head_init(&conn->in.resumed_link);
    ucs_list_head_init(&conn->out.held_link);
    ucs_list_head_init(&conn->out.waiters);
    ucs_list_add_tail(&iface->conns, &conn->link);
    if (iface->num_conns++ == 0) {
        uct_base_iface_set_idle(&iface->super, false);
    }
    return conn;
}

void uct_tcp_conn_destroy(uct_tcp_conn_t *conn)
{
    uct_tcp_iface_t *iface = conn->iface;

    uct_tcp_send_discard(conn);
    if (conn->dial != NULL) {
        uct_tcp_dial_destroy(conn->dial);
    }
    uct_tcp_session_cleanup(conn);
    uct_tcp_watch_stop(&conn->flush.timer);
    uct_tcp_outage_forget(conn);

    uct_tcp_conn_unlist(conn);
    ucs_list_del(&conn->link);
    ucs_mailbox_cancel(&iface->news, &conn->news);
    ucs_list_del(&conn->in.resumed_link);
    ucs_list_del(&conn->out.held_link);
    ucs_list_del(&conn->flush.link);
    if (iface->last == conn) {
        iface->last        = NULL;
        iface->last_is_hot = false;
    }
    --iface->num_conns;

    for (uint32_t i = 0; i < conn->sources.capacity; ++i) {
        free(conn->sources.slots[i]);
    }
    free(conn->sources.slots);
    free(conn->eps.slots);
    free(conn->in.buffer);
    free(conn->out.buffer);
    free(conn);
}

void uct_tcp_conn_post_news(uct_tcp_conn_t *conn)
{
    ucs_mailbox_post(&conn->iface->news, &conn->news);
}

void uct_tcp_conns_signal_news(void *arg)
{
    uct_tcp_iface_t *iface = arg;

    if (!iface->has_news) {
        iface->has_news = true;
        eventfd_write(iface->news_fd, 1);
    }
}

static void uct_tcp_conn_tune(uct_tcp_conn_t *conn, int fd)
{
    uct_tcp_iface_t *iface = conn->iface;

    uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
    conn->remote = !uct_tcp_socket_is_local(fd);
    if (!conn->remote) {
        /* Loopback has no congestion, and an algorithm that paces, such as BBR, only slows it. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    } else if (iface->keepalive.count != 0) {
        uct_tcp_socket_keep_alive(fd, &iface->keepalive);
        /* Or probes of a full window grow two minutes apart, and a cut shows that much later. */
        uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
                           ucs_min(iface->keepalive.interval, 120) * 1000);
    }

    if (iface->sndbuf != UCS_MEMUNITS_AUTO) {
        uct_tcp_socket_set(fd, SOL_SOCKET, SO_SNDBUF, ucs_min(iface->sndbuf, (size_t)INT32_MAX));
    }
    if (iface->rcvbuf != UCS_MEMUNITS_AUTO) {
        uct_tcp_socket_set(fd, SOL_SOCKET, SO_RCVBUF, ucs_min(iface->rcvbuf, (size_t)INT32_MAX));
    }
}

/* A hang-up is reported whether it is asked for or not, so a muted socket reports only changes. */
int uct_tcp_conn_set_events(uct_tcp_conn_t *conn, int epoll_op)
{
    struct epoll_event event = {.events = (conn->in.is_muted ? EPOLLET : EPOLLIN) |
                                          (conn->out.blocked ? EPOLLOUT : 0),
                                .data.ptr = conn};

    return epoll_ctl(conn->iface->epoll_fd, epoll_op, conn->watch.fd, &event);
}

void uct_tcp_conn_open(uct_tcp_conn_t *conn, int fd)
{
    uct_tcp_iface_t *iface = conn->iface;
    bool is_first          = conn->state == UCT_TCP_CONNECTING;

    if (is_first) {
        uct_tcp_sockaddr_t local = uct_tcp_socket_local(fd);

        conn->first_ip = uct_tcp_sockaddr_ip(&local.any);
    } else {
        uct_tcp_flush_measure(conn);
        uct_tcp_send_pause(conn);
        epoll_ctl(iface->epoll_fd, EPOLL_CTL_DEL, conn->watch.fd, NULL);
    }
    conn->watch.fd = fd;
    conn->state    = UCT_TCP_OPEN;
    uct_tcp_peer_on_socket(&conn->peer, fd, is_first);
    uct_tcp_conn_tune(conn, fd);
    uct_tcp_outage_end(conn);

    /* First, since progress reads from it, without the lock, as soon as it is in the set. */
    if (conn->session.is_resumable) {
        uct_tcp_session_move(conn, fd);
    } else {
        conn->in.fd = fd;
    }
    if ((conn->state == UCT_TCP_OPEN) && (uct_tcp_conn_set_events(conn, EPOLL_CTL_ADD) != 0)) {
        uct_tcp_conn_break(conn, uct_tcp_fail("watch a connection"));
    }

    if (conn->remote || conn->session.is_resumable) {
        uct_tcp_patrol_alert(iface);
    }
    uct_tcp_send_write(conn);
    uct_tcp_conn_post_news(conn);
}

void uct_tcp_conn_give_up(uct_tcp_conn_t *conn, ucs_status_t error, const char *cause)
{
    if (conn->error != UCS_OK) {
        return;
    }

    uct_tcp_flush_measure(conn);
    conn->error        = error;
    conn->cause        = cause;
    conn->is_unsettled = true;
    uct_tcp_conn_unlist(conn);
    uct_tcp_send_discard(conn);
    if (conn->dial != NULL) {
        uct_tcp_dial_destroy(conn->dial);
    }

    if (conn->watch.fd >= 0) {
        /* What has arrived stays readable, and the end of input follows it. */
        shutdown(conn->watch.fd, SHUT_RDWR);
    }
    uct_tcp_conn_post_news(conn);
}

void uct_tcp_conn_break(uct_tcp_conn_t *conn, ucs_status_t error)
{
    uct_tcp_conn_give_up(conn, error, NULL);
}

/*
 * A side with no wish of its own, such as one that only receives, goes by the peer's. A rail that
 * has been open goes by the pair's connection.
 */
bool uct_tcp_conn_is_patient(const uct_tcp_conn_t *conn)
{
    if (conn->is_rail && ((conn->state == UCT_TCP_CONNECTING) ||
                          ((conn = ucs_hash_get(&conn->iface->listed, conn->token)) == NULL))) {
        return false;
    }
    return (conn->num_eps[UCT_PATIENCE_LONG] != 0) ||
           (conn->heard_patient && (conn->num_eps[UCT_PATIENCE_SHORT] == 0));
}

void uct_tcp_conn_explain(const uct_tcp_conn_t *conn, ucs_status_t error, const char *cause,
                          uct_tcp_failure_t *failure)
{
    if (cause != NULL) {
        snprintf(failure->text, sizeof(failure->text), "%s %s: %s",
                 (conn->state == UCT_TCP_CONNECTING) ? "cannot connect to" : "lost",
                 uct_tcp_peer_name(&conn->peer).text, cause);
        conn->iface->super.super.failure        = failure->text;
        conn->iface->super.super.failure_status = error;
    }
}

unsigned uct_tcp_conn_fail(uct_tcp_conn_t *conn, ucs_status_t error)
{
    uct_tcp_iface_t *iface = conn->iface;
    uct_tcp_failure_t failure;

    uct_tcp_lock(iface);
    uct_tcp_conn_give_up(
        conn, error, (error == UCS_ERR_IO_ERROR) ? "its stream is damaged, or has a gap" : NULL);
    error = conn->error;
    uct_tcp_unlock(iface);

    if (conn->eps.count != 0) {
        ucs_diag("tcp: lost %s, the peer of %u endpoints: %s", uct_tcp_peer_name(&conn->peer).text,
                 conn->eps.count, conn->cause ?: ucs_status_string(error));
    }

    /* A callback may destroy any endpoint, but can add none to a broken connection. */
    for (uint32_t i = 0; i < conn->eps.capacity; ++i) {
        /* Each time, since one endpoint's error handler may have started to flush another. */
        uct_tcp_eps_complete(conn, error);

        uct_tcp_ep_t *ep = conn->eps.slots[i];
        if (ep != NULL) {
            uct_tcp_ep_fail(ep, error, conn->cause);
        }
    }

    uct_tcp_lock(iface);
    uct_tcp_conn_explain(conn, error, conn->cause, &failure);
    uct_tcp_unlock(iface);
    for (uint32_t i = 0; i < conn->sources.capacity; ++i) {
        if (conn->sources.slots[i] != NULL) {
            uct_tcp_recv_close_source(conn, i);
        }
    }
    iface->super.super.failure = NULL;

    uct_tcp_lock(iface);
    uct_tcp_conn_destroy(conn);
    uct_tcp_unlock(iface);
    return 1;
}

/*
 * A dial must stay listed, to meet the peer's. And until the dialer has spoken it may still believe
 * that it is dialing, and would give this socket up for our next one.
 */
static void uct_tcp_conn_retire_if_unused(uct_tcp_conn_t *conn)
{
    if ((conn->dial != NULL) || conn->awaits_dialer || (conn->eps.count != 0) ||
        (conn->sources.count != 0)) {
        return;
    }

    if (!conn->bye_sent) {
        conn->bye_sent = true;
        uct_tcp_conn_unlist(conn);
        uct_tcp_send_control(conn, UCT_TCP_FRAME_BYE, 0);
        uct_tcp_send_write(conn);
    }
    if (conn->bye_received && !uct_tcp_output_is_waiting(&conn->out) &&
        (!conn->session.is_resumable || uct_tcp_flush_reach(conn, conn->out.end))) {
        uct_tcp_conn_destroy(conn);
    }
}

static unsigned uct_tcp_conn_on_news(ucs_mail_t *mail)
{
    uct_tcp_conn_t *conn   = ucs_container_of(mail, uct_tcp_conn_t, news);
    uct_tcp_iface_t *iface = conn->iface;
    unsigned count         = uct_tcp_eps_complete(conn, UCS_OK) + uct_tcp_eps_time_out(conn);

    uct_tcp_lock(iface);
    bool is_unsettled = conn->is_unsettled;
    if (!is_unsettled) {
        uct_tcp_conn_retire_if_unused(conn);
    }
    uct_tcp_unlock(iface);

    /* No event tells of what an older socket still has. */
    return is_unsettled ? (count + uct_tcp_recv(conn)) : count;
}

unsigned uct_tcp_conns_read_news(uct_tcp_iface_t *iface)
{
    unsigned count = ucs_mailbox_run(&iface->news);

    uct_tcp_lock(iface);
    if (!ucs_mailbox_has_mail(&iface->news)) {
        iface->has_news = false;
        eventfd_read(iface->news_fd, &(eventfd_t){0});
        if (iface->num_conns == 0) {
            uct_base_iface_set_idle(&iface->super, true);
        }
    }
    uct_tcp_unlock(iface);
    return count;
}
