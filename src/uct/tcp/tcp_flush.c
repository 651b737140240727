/*
 * tcp_flush.c - finding out when the peer's host has the output.
 *
 * That is when its kernel has acknowledged it, so the peer need not make any call. No event tells
 * of an acknowledgement, and so the socket is asked, less often as the wait grows. A kernel may
 * hold an acknowledgement back for 40 ms or more; a peer that is polling is asked to release it.
 * A put must be in the peer's memory as well, which only the peer's progress can tell.
 */
#include <uct/tcp/tcp.h>

/* The time between two looks is this fraction of the wait so far. */
#define UCT_TCP_FLUSH_SHARE 16

/* Seconds between two looks: the most, and the least that is worth the async thread's waking. */
#define UCT_TCP_FLUSH_MAX_GAP   0.05
#define UCT_TCP_FLUSH_TIMER_GAP 100e-6

uint64_t uct_tcp_flush_measure(uct_tcp_conn_t *conn)
{
    uct_tcp_output_t *out = &conn->out;
    uint64_t sent         = out->written - out->rewound;
    int fd                = conn->watch.fd;

    if ((out->delivered >= sent) || (conn->error != UCS_OK)) {
        return out->delivered;
    }

    /* Loopback loses nothing, so what has left a socket that its peer has not reset is there. */
    int missing = (conn->remote || conn->session.is_resumable) ? -1 : uct_tcp_socket_unsent(fd);
    if (missing < 0) {
        missing = uct_tcp_socket_unacknowledged(fd);
    }
    if (out->delivered + missing < sent) {
        out->delivered = sent - missing;
    }
    return out->delivered;
}

bool uct_tcp_flush_reach(uct_tcp_conn_t *conn, uint64_t goal)
{
    uct_tcp_flush_t *flush = &conn->flush;

    if ((conn->out.delivered >= goal) ||
        ((conn->out.written >= goal) && (uct_tcp_flush_measure(conn) >= goal))) {
        return true;
    }

    if (ucs_list_is_empty(&flush->link) || (goal > flush->goal)) {
        flush->goal      = ucs_max(flush->goal, goal);
        flush->began     = ucs_get_time();
        flush->next_look = 0;
        uct_tcp_list_join(&conn->iface->flushing, &flush->link);
    }
    return false;
}

bool uct_tcp_flush_puts(uct_tcp_conn_t *conn, uint64_t ask)
{
    if (conn->flush.asked < ask) {
        ++conn->flush.asked;
        uct_tcp_send_control(conn, UCT_TCP_FRAME_ASK, 0);
        uct_tcp_send_write(conn);
    }
    return conn->flush.answered >= ask;
}

static double uct_tcp_flush_gap(const uct_tcp_flush_t *flush)
{
    return ucs_min(uct_tcp_seconds_since(flush->began) / UCT_TCP_FLUSH_SHARE,
                   UCT_TCP_FLUSH_MAX_GAP);
}

static void uct_tcp_flush_hurry(uct_tcp_conn_t *conn)
{
    if ((conn->flush.hurried < conn->flush.goal) && (conn->out.delivered < conn->flush.goal) &&
        (conn->remote || conn->session.is_resumable)) {
        conn->flush.hurried = conn->out.queued;
        uct_tcp_send_control(conn, UCT_TCP_FRAME_HURRY, 0);
        uct_tcp_send_write(conn);
    }
}

static unsigned uct_tcp_flush_look(uct_tcp_conn_t *conn)
{
    uct_tcp_flush_t *flush = &conn->flush;

    uct_tcp_lock(conn->iface);
    flush->reported  = uct_tcp_flush_measure(conn);
    flush->next_look = ucs_get_time() + ucs_time_from_sec(uct_tcp_flush_gap(flush));
    bool is_over     = flush->reported >= flush->goal;
    uct_tcp_flush_hurry(conn);
    if (is_over) {
        ucs_list_del_init(&flush->link);
        uct_tcp_watch_stop(&flush->timer);
    }
    if (is_over && conn->bye_sent) {
        uct_tcp_conn_post_news(conn);
    }
    uct_tcp_unlock(conn->iface);
    return is_over + uct_tcp_eps_complete(conn, UCS_OK);
}

unsigned uct_tcp_flush_progress(uct_tcp_iface_t *iface)
{
    ucs_time_t now = ucs_get_time();
    unsigned count = 0;
    uct_tcp_conn_t *conn, *next;

    ucs_list_for_each_safe (conn, next, &iface->flushing, flush.link) {
        if (now >= conn->flush.next_look) {
            count += uct_tcp_flush_look(conn);
        }
    }
    return count;
}

void uct_tcp_flush_on_timer(uct_tcp_watch_t *timer, uint32_t events)
{
    uct_tcp_conn_t *conn = ucs_container_of(timer, uct_tcp_conn_t, flush.timer);

    if (uct_tcp_flush_measure(conn) != conn->flush.reported) {
        uct_tcp_conn_post_news(conn);
    } else {
        uct_tcp_watch_after(timer,
                            ucs_max(uct_tcp_flush_gap(&conn->flush), UCT_TCP_FLUSH_TIMER_GAP));
    }
}

void uct_tcp_flush_arm(uct_tcp_iface_t *iface)
{
    uct_tcp_conn_t *conn;

    ucs_list_for_each (conn, &iface->flushing, flush.link) {
        uct_tcp_lock(iface);
        conn->flush.next_look = 0;
        uct_tcp_flush_hurry(conn);
        uct_tcp_flush_on_timer(&conn->flush.timer, 0);
        uct_tcp_unlock(iface);
    }
}
