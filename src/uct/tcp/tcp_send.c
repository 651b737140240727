/*
 * tcp_send.c - a connection's output, from the buffer to the kernel.
 *
 * While the socket is full, progress writes as room appears. The async thread takes over only when
 * progress has not written for a while, since it would otherwise compete for a CPU with the peer.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Seconds. */
#define UCT_TCP_TAKEOVER_DELAY 0.002

/* The buffer that a connection keeps when it has nothing to write. */
#define UCT_TCP_MIN_BUFFER 1024

void *uct_tcp_send_reserve(uct_tcp_conn_t *conn, size_t length)
{
    uct_tcp_output_t *out = &conn->out;

    if (out->capacity - out->tail < length) {
        size_t capacity =
            ucs_max(ucs_max(2 * out->capacity, UCT_TCP_MIN_BUFFER), out->tail + length);
        char *buffer = realloc(out->buffer, capacity);
        if (buffer == NULL) {
            uct_tcp_fail("allocate a send buffer");
            return NULL;
        }
        out->buffer   = buffer;
        out->capacity = capacity;
    }
    return out->buffer + out->tail;
}

void uct_tcp_send_commit(uct_tcp_conn_t *conn, size_t length)
{
    conn->out.tail += length;
    conn->out.queued += length;
}

void uct_tcp_send_control(uct_tcp_conn_t *conn, uint8_t type, uint32_t channel)
{
    uct_tcp_frame_t frame = {.type = type, .channel = channel};

    if (conn->error != UCS_OK) {
        return;
    }

    void *room = uct_tcp_send_reserve(conn, sizeof(frame));
    if (room == NULL) {
        uct_tcp_conn_break(conn, UCS_ERR_NO_MEMORY);
        return;
    }
    memcpy(room, &frame, sizeof(frame));
    uct_tcp_send_commit(conn, sizeof(frame));
}

static void uct_tcp_send_set_blocked(uct_tcp_conn_t *conn, bool blocked)
{
    if (blocked != conn->out.blocked) {
        conn->out.blocked = blocked;
        conn->iface->num_blocked += blocked ? 1 : -1;
        /* Changing an entry allocates nothing, so it cannot fail. */
        uct_tcp_conn_set_events(conn, EPOLL_CTL_MOD);
    }
}

void uct_tcp_send_pause(uct_tcp_conn_t *conn)
{
    uct_tcp_send_set_blocked(conn, false);
    uct_tcp_watch_stop(&conn->watch);
}

void uct_tcp_send_discard(uct_tcp_conn_t *conn)
{
    uct_tcp_output_t *out = &conn->out;

    out->head = out->mark = out->tail = 0;
    out->num_payload                  = 0;
    if (out->capacity > UCT_TCP_MIN_BUFFER) {
        free(out->buffer);
        out->buffer   = NULL;
        out->capacity = 0;
    }
    uct_tcp_send_pause(conn);
}

/* Points @a iov at the output, and returns how many entries that takes. */
static unsigned uct_tcp_send_describe(const uct_tcp_output_t *out, struct iovec *iov)
{
    if (out->num_payload == 0) {
        iov[0] = (struct iovec){out->buffer + out->head, out->tail - out->head};
        return 1;
    }

    iov[0] = (struct iovec){out->buffer + out->head, out->mark - out->head};
    memcpy(&iov[1], out->payload, out->num_payload * sizeof(iov[0]));
    iov[out->num_payload + 1] = (struct iovec){out->buffer + out->mark, out->tail - out->mark};
    return out->num_payload + 2;
}

/* Returns how many bytes the socket took. */
static size_t uct_tcp_send_call(uct_tcp_conn_t *conn, struct iovec *iov, unsigned count)
{
    int fd       = conn->watch.fd;
    ssize_t sent = (count == 1) ? send(fd, iov->iov_base, iov->iov_len, MSG_NOSIGNAL)
                                : sendmsg(fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = count},
                                          MSG_NOSIGNAL);

    if ((sent < 0) && (errno != EAGAIN) && (errno != EINTR)) {
        int error = errno;
        ucs_diag("tcp: cannot write to a peer: %m");
        uct_tcp_session_on_error(conn, error);
    }
    return ucs_max(sent, 0);
}

static bool uct_tcp_send_is_possible(const uct_tcp_conn_t *conn)
{
    return (conn->state == UCT_TCP_OPEN) && (conn->error == UCS_OK);
}

static void uct_tcp_send_consume(uct_tcp_output_t *out, size_t length)
{
    out->written += length;
    if (out->num_payload != 0) {
        size_t before = ucs_min(length, out->mark - out->head);
        out->head += before;
        length -= before;
    }

    while ((out->num_payload != 0) && (length != 0)) {
        struct iovec *first = &out->payload[0];
        size_t part         = ucs_min(length, first->iov_len);

        first->iov_base = (char *)first->iov_base + part;
        first->iov_len -= part;
        length -= part;
        if (first->iov_len == 0) {
            memmove(first, first + 1, --out->num_payload * sizeof(*first));
        }
    }
    out->head += length;
}

static void uct_tcp_send_once(uct_tcp_conn_t *conn)
{
    uct_tcp_output_t *out = &conn->out;
    struct iovec iov[UCT_TCP_MAX_IOV + 2];

    if (out->rewound != 0) {
        uct_tcp_history_last(&conn->session.history, out->rewound, iov);
        out->rewound -= uct_tcp_send_call(conn, iov, 2);
    }
    if ((out->rewound == 0) && (out->written != out->queued)) {
        size_t sent = uct_tcp_send_call(conn, iov, uct_tcp_send_describe(out, iov));

        if (sent != 0) {
            uct_tcp_send_consume(out, sent);
        }
        if ((sent != 0) && conn->session.is_resumable) {
            uct_tcp_session_retain(conn, iov, sent);
        }
    }

    if (!uct_tcp_send_is_possible(conn)) {
        return;
    }
    if (conn->remote || conn->session.is_resumable) {
        uct_tcp_patrol_alert(conn->iface);
    }
    if (uct_tcp_output_is_waiting(out)) {
        uct_tcp_send_set_blocked(conn, true);
    } else {
        uct_tcp_send_discard(conn);
    }
}

void uct_tcp_send_write(uct_tcp_conn_t *conn)
{
    bool was_blocked = conn->out.blocked;

    if (!uct_tcp_send_is_possible(conn) || !uct_tcp_output_is_waiting(&conn->out)) {
        return;
    }

    uct_tcp_send_once(conn);
    if (conn->out.blocked) {
        uct_tcp_watch_events(&conn->watch, 0);
        uct_tcp_watch_after(&conn->watch, UCT_TCP_TAKEOVER_DELAY);
    } else if (was_blocked) {
        uct_tcp_conn_post_news(conn);
    }
}

void uct_tcp_send_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_conn_t *conn = ucs_container_of(watch, uct_tcp_conn_t, watch);

    uct_tcp_send_once(conn);
    if (!conn->out.blocked) {
        uct_tcp_conn_post_news(conn);
        return;
    }

    ucs_status_t status = uct_tcp_watch_events(watch, EPOLLOUT);
    if (status != UCS_OK) {
        uct_tcp_conn_break(conn, status);
    }
}

void uct_tcp_send_copy_payload(uct_tcp_conn_t *conn)
{
    uct_tcp_output_t *out = &conn->out;
    size_t length         = out->queued - out->written - (out->tail - out->head);

    if (uct_tcp_send_reserve(conn, length) == NULL) {
        uct_tcp_conn_break(conn, UCS_ERR_NO_MEMORY);
        return;
    }

    char *gap = out->buffer + out->mark;
    memmove(gap + length, gap, out->tail - out->mark);
    for (unsigned i = 0; i < out->num_payload; ++i) {
        gap = mempcpy(gap, out->payload[i].iov_base, out->payload[i].iov_len);
    }
    out->tail += length;
    out->num_payload = 0;
}

void uct_tcp_send_held(uct_tcp_iface_t *iface)
{
    while (!ucs_list_is_empty(&iface->held)) {
        uct_tcp_conn_t *conn = ucs_list_head(&iface->held, uct_tcp_conn_t, out.held_link);

        ucs_list_del_init(&conn->out.held_link);
        uct_tcp_lock(iface);
        uct_tcp_send_write(conn);
        uct_tcp_unlock(iface);
    }
}
