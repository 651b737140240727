/*
 * tcp_session.c - carrying a connection's two streams over from one socket to the next.
 *
 * No acknowledgements are sent for this, since TCP's own will do. What a host has acknowledged
 * stays readable there even after a reset, so a sender retains only the rest, and starts a new
 * socket by saying where in the stream that begins. The receiver reads its old socket up to there,
 * and skips what comes twice. It closes a socket only when the peer has spoken on a newer one,
 * because until then the peer may count on what the old one acknowledges.
 *
 * The end of input is the one sure sign that the peer has closed or died. Any error may be the
 * network's doing, and only dialing again can tell.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <string.h>

/* Seconds between two moves, at least, so that a path that resets everything is not hammered. */
#define UCT_TCP_MOVE_GAP 0.05

void uct_tcp_session_retain(uct_tcp_conn_t *conn, const struct iovec *iov, size_t length)
{
    uct_tcp_history_t *history = &conn->session.history;
    uint64_t needed = uct_tcp_history_has_room(history, length) ? 0 : uct_tcp_flush_measure(conn);

    if (!uct_tcp_history_add(history, iov, length, needed)) {
        uct_tcp_conn_break(conn, uct_tcp_fail("keep a copy of what was sent"));
    }
}

void uct_tcp_session_move(uct_tcp_conn_t *conn, int fd)
{
    uct_tcp_session_t *session = &conn->session;
    uct_tcp_history_t *history = &session->history;

    ucs_assert(session->num_inlets < UCT_TCP_MAX_INLETS);
    session->inlets[session->num_inlets++] = (uct_tcp_inlet_t){.fd = fd};
    session->last_move                     = ucs_get_time();
    session->delivered_at_move             = conn->out.delivered;
    conn->is_unsettled                     = true;
    ++session->num_sockets;

    /* A little more than must be repeated costs nothing, and covers what a proxy has dropped. */
    if (conn->out.delivered > history->start + UCT_TCP_HISTORY_MIN) {
        history->start = conn->out.delivered - UCT_TCP_HISTORY_MIN;
    }
    conn->out.rewound = history->end - history->start;

    ssize_t sent = send(fd, &history->start, sizeof(history->start), MSG_NOSIGNAL);
    if (sent != sizeof(history->start)) {
        uct_tcp_session_on_error(conn, ((sent < 0) && (errno != EPIPE)) ? errno : ECONNRESET);
    }
}

static void uct_tcp_session_lose_socket(uct_tcp_conn_t *conn, int error)
{
    uct_tcp_session_t *session = &conn->session;
    struct tcp_info info       = uct_tcp_socket_info(conn->watch.fd);
    bool is_hasty              = (session->num_sockets > 1) &&
                    (uct_tcp_seconds_since(session->last_move) < UCT_TCP_MOVE_GAP);

    ucs_diag("tcp: lost the socket to %s: %s", uct_tcp_peer_name(&conn->peer).text,
             strerror(error));
    uct_tcp_send_pause(conn);
    epoll_ctl(conn->iface->epoll_fd, EPOLL_CTL_DEL, conn->watch.fd, NULL);
    conn->state         = UCT_TCP_LOST;
    conn->is_unsettled  = true;
    session->reset_time = ((error == ECONNRESET) || (error == ECONNABORTED)) ? ucs_get_time() : 0;
    uct_tcp_outage_on_socket_failure(conn, session->reset_time ?: uct_tcp_socket_last_heard(&info));
    uct_tcp_conn_post_news(conn);
    uct_tcp_dial_anywhere(conn, is_hasty ? UCT_TCP_MOVE_GAP : 0);
}

/* A timeout is reported as whatever the last ICMP message said. */
static bool uct_tcp_error_is_of_path(int error)
{
    switch (error) {
    case ECONNRESET:
    case ECONNABORTED:
    case ECONNREFUSED:
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETUNREACH:
    case ENETDOWN:
    case ENONET:
    case EACCES:
        return true;
    default:
        return false;
    }
}

void uct_tcp_session_on_error(uct_tcp_conn_t *conn, int error)
{
    if ((conn->state == UCT_TCP_LOST) || (conn->error != UCS_OK)) {
        return;
    }

    if (conn->session.is_resumable && uct_tcp_error_is_of_path(error)) {
        uct_tcp_session_lose_socket(conn, error);
    } else if (conn->session.is_resumable && ((error == 0) || (error == EPIPE))) {
        uct_tcp_send_pause(conn);
        conn->state = UCT_TCP_HALTED;
    } else {
        ucs_status_t status = uct_tcp_loss_status(error);

        uct_tcp_conn_give_up(conn, status,
                             (status == UCS_ERR_CONNECTION_RESET) ? NULL
                             : (status == UCS_ERR_ENDPOINT_TIMEOUT)
                                 ? "its host has stopped answering"
                                 : "the socket has failed");
    }
}

ucs_status_t uct_tcp_session_on_input_end(uct_tcp_conn_t *conn, int error)
{
    if (conn->session.num_inlets != 0) {
        return UCS_OK;
    }

    if ((error != 0) && (error != EPIPE)) {
        uct_tcp_session_on_error(conn, error);
    } else if (conn->state != UCT_TCP_LOST) {
        uct_tcp_conn_break(conn, UCS_ERR_CONNECTION_RESET);
    }
    return conn->error;
}

/* Whether the inlet has said where it starts. */
static bool uct_tcp_inlet_read_start(uct_tcp_conn_t *conn, uct_tcp_inlet_t *inlet)
{
    size_t missing = sizeof(inlet->start) - inlet->start_length;

    while (missing != 0) {
        ssize_t length = recv(inlet->fd, (char *)&inlet->start + inlet->start_length, missing, 0);
        if (length <= 0) {
            /* A dialer that closes this early has only given up on one attempt. */
            if ((inlet->fd == conn->watch.fd) && ((length == 0) || (errno != EAGAIN))) {
                uct_tcp_session_on_error(conn,
                                         ((length == 0) || (errno == EPIPE)) ? ECONNRESET : errno);
            }
            return false;
        }
        inlet->start_length += length;
        missing -= length;
    }
    return true;
}

/* The oldest inlet that the peer has spoken on, or NULL. */
static uct_tcp_inlet_t *uct_tcp_session_next_inlet(uct_tcp_conn_t *conn)
{
    uct_tcp_inlet_t *next = NULL;

    /* Newest first: whatever the peer counts on in an older one has come before its words there. */
    for (unsigned i = conn->session.num_inlets; i-- > 0;) {
        if (uct_tcp_inlet_read_start(conn, &conn->session.inlets[i])) {
            next = &conn->session.inlets[i];
        }
    }
    return next;
}

static void uct_tcp_session_take_inlet(uct_tcp_conn_t *conn, const uct_tcp_inlet_t *inlet)
{
    uct_tcp_session_t *session = &conn->session;

    if (conn->in.fd >= 0) {
        uct_tcp_socket_abort(conn->in.fd);
    }
    for (const uct_tcp_inlet_t *unused = session->inlets; unused != inlet; ++unused) {
        uct_tcp_socket_abort(unused->fd);
    }
    conn->in.fd       = inlet->fd;
    conn->in.repeated = conn->in.position - inlet->start;
    session->num_inlets -= inlet + 1 - session->inlets;
    memmove(session->inlets, inlet + 1, session->num_inlets * sizeof(*inlet));
}

ucs_status_t uct_tcp_session_advance(uct_tcp_conn_t *conn)
{
    const uct_tcp_inlet_t *next;

    while ((next = uct_tcp_session_next_inlet(conn)) != NULL) {
        if (next->start > conn->in.position) {
            return UCS_ERR_IO_ERROR;
        }
        uct_tcp_session_take_inlet(conn, next);
    }

    if ((conn->error == UCS_OK) && (conn->state != UCT_TCP_LOST) &&
        (conn->session.num_inlets == 0) && (conn->in.repeated == 0)) {
        conn->is_unsettled = false;
        uct_tcp_conn_post_news(conn);
    }
    return conn->error;
}

void uct_tcp_session_cleanup(uct_tcp_conn_t *conn)
{
    if (conn->watch.fd >= 0) {
        epoll_ctl(conn->iface->epoll_fd, EPOLL_CTL_DEL, conn->watch.fd, NULL);
    }
    if (conn->in.fd >= 0) {
        uct_tcp_socket_close(conn->in.fd);
    }
    for (unsigned i = 0; i < conn->session.num_inlets; ++i) {
        uct_tcp_socket_close(conn->session.inlets[i].fd);
    }
    uct_tcp_history_clear(&conn->session.history);
}
