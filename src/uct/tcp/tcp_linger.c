/*
 * tcp_linger.c - seeing the output to its peers, when an interface closes or the process exits.
 *
 * Closing a socket that has, or later gets, unread input resets it and drops what is unsent.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>

static bool uct_tcp_linger_is_over(const uct_tcp_iface_t *iface, ucs_time_t start)
{
    if (uct_tcp_seconds_since(start) < iface->linger) {
        return false;
    }
    ucs_diag("tcp: leaving although a peer has not taken everything in %g s (UCX_TCP_LINGER)",
             iface->linger);
    return true;
}

static bool uct_tcp_conn_delays_close(uct_tcp_conn_t *conn)
{
    int fd = conn->watch.fd;

    if ((conn->error != UCS_OK) || (conn->state == UCT_TCP_CONNECTING)) {
        return false;
    }
    if (conn->state == UCT_TCP_LOST) {
        return uct_tcp_flush_measure(conn) < conn->out.end;
    }

    /* With MSG_TRUNC, TCP drops the bytes instead of copying them. */
    ssize_t dropped = recv(fd, conn->iface->read_buffer, UCT_TCP_BATCH_SIZE, MSG_TRUNC);
    if ((dropped == 0) || ((dropped < 0) && (errno != EAGAIN) && (errno != EINTR))) {
        uct_tcp_session_on_error(conn, (dropped == 0) ? 0 : errno);
        return conn->state == UCT_TCP_LOST;
    }
    if (uct_tcp_output_is_waiting(&conn->out)) {
        return true;
    }

    /* A peer that is polling answers this at once. The FIN counts as one byte. */
    shutdown(fd, SHUT_WR);
    return uct_tcp_socket_unacknowledged(fd) > 1;
}

void uct_tcp_linger_close(uct_tcp_iface_t *iface)
{
    ucs_time_t start = ucs_get_time();
    uct_tcp_conn_t *conn, *next;

    uct_exit_guard_remove(&iface->exit_guard);
    uct_tcp_lock(iface);
    while (!ucs_list_is_empty(&iface->conns)) {
        ucs_list_for_each_safe (conn, next, &iface->conns, link) {
            if (!uct_tcp_conn_delays_close(conn) || uct_tcp_linger_is_over(iface, start)) {
                uct_tcp_conn_destroy(conn);
            }
        }
        uct_tcp_reactor_run(&iface->reactor, ucs_list_is_empty(&iface->conns) ? 0 : 1);
    }
    uct_tcp_door_close(&iface->door);
    uct_tcp_watch_stop(&iface->patrol);
    uct_tcp_unlock(iface);
}

/* Other threads may still be using the connection, so its input is left alone. */
static bool uct_tcp_conn_delays_exit(uct_tcp_conn_t *conn)
{
    const uct_tcp_output_t *out = &conn->out;

    /*
     * A payload that is still in the user's buffer belongs to a send that has not finished. But
     * finished ones on other links may wait for a message that was forced in behind it.
     */
    bool is_last  = out->end == out->end_of_payload;
    uint64_t goal = ((out->num_payload != 0) && is_last) ? out->end_before_payload : out->end;

    if (!out->blocked) {
        uct_tcp_send_write(conn);
    }
    if ((conn->error != UCS_OK) || (conn->state == UCT_TCP_CONNECTING)) {
        return false;
    }

    /* The peer's flush would fail if a reset came in place of an acknowledgement. */
    uct_tcp_socket_set(conn->watch.fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    if (uct_tcp_flush_measure(conn) >= goal) {
        return false;
    }
    return conn->session.is_resumable
               ? (conn->state != UCT_TCP_HALTED)
               : (uct_tcp_socket_info(conn->watch.fd).tcpi_state != TCP_CLOSE);
}

static bool uct_tcp_iface_delays_exit(uct_exit_guard_t *guard)
{
    uct_tcp_iface_t *iface = ucs_container_of(guard, uct_tcp_iface_t, exit_guard);
    bool delays            = false;
    uct_tcp_conn_t *conn;

    ucs_list_for_each (conn, &iface->conns, link) {
        delays |= uct_tcp_conn_delays_exit(conn);
    }
    return delays;
}

void uct_tcp_linger_enlist(uct_tcp_iface_t *iface)
{
    iface->exit_guard = (uct_exit_guard_t){.delays     = uct_tcp_iface_delays_exit,
                                           .async      = iface->super.async,
                                           .patience   = iface->linger,
                                           .limit_name = "UCX_TCP_LINGER"};
    uct_exit_guard_add(&iface->exit_guard);
}
