/*
 * tcp_patrol.c - noticing that a peer's host is silent, saying so, and giving up on it.
 *
 * The kernel's keepalive rests while data is waiting, and TCP_USER_TIMEOUT would also end a
 * connection whose reader is merely stopped. The host of such a reader still answers, so the patrol
 * looks for questions that have had no answer. It is brisk while a connection has bytes on their
 * way, and otherwise keeps the pace of the keepalive probes.
 */
#include <uct/tcp/tcp.h>

/* Seconds between brisk patrols. */
#define UCT_TCP_PATROL_GAP 0.25

/* Patrols of idle connections in one keepalive interval. */
#define UCT_TCP_PATROL_RATE 2.0

/* Seconds without a write after which a session frees its history. */
#define UCT_TCP_HISTORY_LIFE 2.0

/* Seconds: an outage that is worth a warning. */
#define UCT_TCP_OUTAGE_NOTICE 10.0

/* Seconds that a peer which cannot be dialed has to come back after a reset. */
#define UCT_TCP_RETURN_TIME 1.0

/* Seconds away from a home that has carried nothing. They double, since each try stalls the rest.
 */
#define UCT_TCP_MIN_HOME_PAUSE 4.0
#define UCT_TCP_MAX_HOME_PAUSE 128.0

void uct_tcp_patrol_alert(uct_tcp_iface_t *iface)
{
    if (!iface->patrol_is_brisk) {
        iface->patrol_is_brisk = true;
        uct_tcp_watch_after(&iface->patrol, UCT_TCP_PATROL_GAP);
    }
}

void uct_tcp_outage_begin(uct_tcp_conn_t *conn, ucs_time_t last_heard)
{
    if (conn->outage.began == 0) {
        conn->outage.began = ucs_get_time();
    }
    conn->outage.last_heard = ucs_max(conn->outage.last_heard, last_heard);
    uct_tcp_patrol_alert(conn->iface);
}

bool uct_tcp_outage_forget(uct_tcp_conn_t *conn)
{
    if (!conn->outage.was_announced || (ucs_hash_get(&conn->iface->missed, conn->token) != conn)) {
        return false;
    }
    ucs_hash_del(&conn->iface->missed, conn->token);
    return true;
}

/* One warning speaks for a peer's connection and its rails. */
static void uct_tcp_outage_announce(uct_tcp_conn_t *conn, double length)
{
    conn->outage.was_announced = true;
    if (ucs_hash_get(&conn->iface->missed, conn->token) == NULL) {
        ucs_hash_put(&conn->iface->missed, conn->token, conn);
        ucs_warn("tcp: %s has %s for %.0f s; still trying", uct_tcp_peer_name(&conn->peer).text,
                 (conn->blockage.began != 0)
                     ? "taken connections but no data (check MTUs and firewalls)"
                     : "not answered",
                 length);
    }
}

/* The peer's other connections may come back a moment later, and must not warn in between. */
static void uct_tcp_outage_announce_end(uct_tcp_conn_t *conn)
{
    uct_tcp_conn_t *other;

    ucs_warn("tcp: %s answers again, after %.0f s", uct_tcp_peer_name(&conn->peer).text,
             uct_tcp_seconds_since(conn->outage.began));
    ucs_list_for_each (other, &conn->iface->conns, link) {
        other->outage.was_announced |= (other->token == conn->token) && (other->outage.began != 0);
    }
}

/* A new socket does not end a blockage, nor so what has been said of it. */
void uct_tcp_outage_end(uct_tcp_conn_t *conn)
{
    bool is_blocked = conn->blockage.began != 0;

    if (!is_blocked && uct_tcp_outage_forget(conn)) {
        uct_tcp_outage_announce_end(conn);
    }
    conn->outage = (uct_tcp_outage_t){.last_write    = ucs_get_time(),
                                      .was_announced = is_blocked && conn->outage.was_announced};
    /* What was measured is of the outage, or another path. */
    conn->out.speed = (uct_tcp_speed_t){0};
}

/* Seconds of silence that end an endpoint with short patience. The patrol may come that late. */
static double uct_tcp_short_patience(const uct_tcp_iface_t *iface)
{
    return (iface->keepalive.count == 0)
               ? iface->patience
               : (uct_tcp_keepalive_time(&iface->keepalive) - UCT_TCP_PATROL_GAP);
}

static void uct_tcp_outage_review(uct_tcp_conn_t *conn)
{
    uct_tcp_outage_t *outage = &conn->outage;
    ucs_time_t owed          = (conn->dial != NULL) ? uct_tcp_dial_last_heard(conn->dial) : 0;
    double length            = uct_tcp_seconds_since(outage->began);
    bool is_patient          = uct_tcp_conn_is_patient(conn);
    bool is_first            = conn->state == UCT_TCP_CONNECTING;

    outage->last_heard = ucs_max(outage->last_heard, owed);
    if (owed != 0) {
        return; /* The process may be stopped. The dial's own keepalive watches its host. */
    }

    double silence     = uct_tcp_seconds_since(outage->last_heard);
    outage->is_overdue = silence >= uct_tcp_short_patience(conn->iface);
    if ((conn->state == UCT_TCP_LOST) && (conn->session.reset_time != 0) &&
        (conn->peer.proven == 0) &&
        (ucs_min(silence, uct_tcp_seconds_since(conn->session.reset_time)) >=
         UCT_TCP_RETURN_TIME)) {
        uct_tcp_conn_break(conn, UCS_ERR_CONNECTION_RESET);
    } else if (is_patient ? (ucs_min(length, silence) >= conn->iface->patience)
                          : (outage->is_overdue && !is_first)) {
        uct_tcp_conn_give_up(conn, is_first ? UCS_ERR_UNREACHABLE : UCS_ERR_ENDPOINT_TIMEOUT,
                             is_patient ? "it has not answered in the time of UCX_TCP_PATIENCE"
                                        : "its host has stopped answering");
    } else if (!outage->was_announced && (ucs_min(length, silence) >= UCT_TCP_OUTAGE_NOTICE) &&
               ((conn->eps.count != 0) || conn->has_sources) && !(is_first && conn->is_rail)) {
        uct_tcp_outage_announce(conn, length);
    }

    if (outage->is_overdue && is_patient && (conn->num_eps[UCT_PATIENCE_SHORT] != 0)) {
        uct_tcp_conn_post_news(conn);
    }
}

/* A host may ignore a probe that closely follows another, but not a retransmission. */
static bool uct_tcp_patrol_finds_silence(uct_tcp_outage_t *outage, const struct tcp_info *info)
{
    ucs_time_t last_heard = uct_tcp_socket_last_heard(info);
    bool has_timed_out    = info->tcpi_retransmits > outage->num_timeouts;

    outage->num_timeouts = info->tcpi_retransmits;
    if ((info->tcpi_retransmits == 0) || (last_heard >= outage->asked)) {
        outage->asked = 0;
    }

    bool was_asked     = outage->asked != 0;
    bool is_unanswered = (info->tcpi_last_data_sent < info->tcpi_last_ack_recv) ||
                         (last_heard < outage->last_look); /* With no route, nothing is sent. */
    if (!was_asked && has_timed_out && is_unanswered) {
        outage->asked = ucs_get_time();
    }
    outage->last_look = ucs_get_time();
    return was_asked || (info->tcpi_probes >= 2);
}

/* Whether a socket has taken another's place, and has delivered none of what waits. */
static bool uct_tcp_socket_is_barren(const uct_tcp_conn_t *conn)
{
    return (conn->session.num_sockets > 1) && (conn->out.delivered < conn->out.written) &&
           (conn->out.delivered == conn->session.delivered_at_move);
}

/* For a barren socket that has failed. The outage then dates from the first of those. */
static void uct_tcp_blockage_note(uct_tcp_conn_t *conn)
{
    uct_tcp_blockage_t *blockage = &conn->blockage;

    if (blockage->began == 0) {
        blockage->began     = conn->outage.began ?: ucs_get_time();
        blockage->delivered = conn->out.delivered;
    }
    conn->outage.began = blockage->began;
    if (blockage->socket == conn->session.num_sockets) {
        return;
    }

    blockage->socket = conn->session.num_sockets;
    uct_tcp_peer_demote_newest(&conn->peer);
    if (!conn->peer.is_away) {
        blockage->home_pause = ucs_min(ucs_max(2 * blockage->home_pause, UCT_TCP_MIN_HOME_PAUSE),
                                       UCT_TCP_MAX_HOME_PAUSE);
        blockage->home_time  = ucs_get_time() + ucs_time_from_sec(blockage->home_pause);
    }
}

static void uct_tcp_blockage_review(uct_tcp_conn_t *conn)
{
    uct_tcp_blockage_t *blockage = &conn->blockage;

    if ((blockage->began != 0) && (conn->out.delivered != blockage->delivered)) {
        conn->outage.began = blockage->began;
        blockage->began    = 0;
        uct_tcp_outage_end(conn);
    }
    if (!conn->peer.is_away && (conn->out.delivered != conn->session.delivered_at_move)) {
        blockage->home_pause = 0;
    }
}

void uct_tcp_outage_on_socket_failure(uct_tcp_conn_t *conn, ucs_time_t last_heard)
{
    uct_tcp_flush_measure(conn);
    uct_tcp_blockage_review(conn);
    if (uct_tcp_socket_is_barren(conn)) {
        uct_tcp_blockage_note(conn);
    }
    uct_tcp_outage_begin(conn, conn->blockage.began ?: last_heard);
}

static void uct_tcp_patrol_examine(uct_tcp_conn_t *conn, bool has_traffic)
{
    struct tcp_info info = uct_tcp_socket_info(conn->watch.fd);
    int error            = 0;

    if (conn->session.is_resumable && (info.tcpi_state == TCP_CLOSE)) {
        getsockopt(conn->watch.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        uct_tcp_session_on_error(conn, error);
    } else if (uct_tcp_patrol_finds_silence(&conn->outage, &info)) {
        uct_tcp_outage_on_socket_failure(conn, uct_tcp_socket_last_heard(&info));
        if (conn->session.is_resumable) {
            uct_tcp_dial_anywhere(conn, 0);
        }
    } else {
        bool goes_home =
            conn->peer.is_away && has_traffic && (ucs_get_time() >= conn->blockage.home_time);

        uct_tcp_blockage_review(conn);
        if (conn->outage.began != 0) {
            uct_tcp_outage_end(conn);
        }
        if ((conn->dial != NULL) && !(goes_home && uct_tcp_dial_is_for_home(conn->dial)) &&
            !uct_tcp_dial_is_committed(conn->dial)) {
            uct_tcp_dial_destroy(conn->dial);
        }
        if (goes_home && (conn->dial == NULL)) {
            uct_tcp_dial_home(conn);
        }
    }
}

/* Whether bytes are on their way, or have been so lately that their copy is still kept. */
static bool uct_tcp_patrol_finds_traffic(uct_tcp_conn_t *conn)
{
    uct_tcp_outage_t *outage = &conn->outage;

    if ((outage->written != conn->out.written) || (conn->out.rewound != 0) ||
        (uct_tcp_flush_measure(conn) != conn->out.written)) {
        outage->written    = conn->out.written;
        outage->last_write = ucs_get_time();
        return true;
    }
    if (uct_tcp_seconds_since(outage->last_write) >= UCT_TCP_HISTORY_LIFE) {
        uct_tcp_history_clear(&conn->session.history);
    }
    return conn->session.history.capacity != 0;
}

void uct_tcp_patrol_run(uct_tcp_watch_t *patrol, uint32_t events)
{
    uct_tcp_iface_t *iface = ucs_container_of(patrol, uct_tcp_iface_t, patrol);
    double idle_gap        = iface->keepalive.interval / UCT_TCP_PATROL_RATE;
    bool is_full           = ucs_get_time() >= iface->next_full_patrol;
    bool is_brisk = false, has_remote = false;
    uct_tcp_conn_t *conn;

    if (is_full) {
        iface->next_full_patrol = ucs_get_time() + ucs_time_from_sec(idle_gap);
    }

    ucs_list_for_each (conn, &iface->conns, link) {
        if ((conn->error == UCS_OK) && (conn->state == UCT_TCP_OPEN) &&
            (conn->remote || conn->session.is_resumable)) {
            bool has_traffic = uct_tcp_patrol_finds_traffic(conn);
            bool is_busy     = has_traffic || (conn->dial != NULL);

            if (is_full || is_busy || (conn->outage.began != 0)) {
                uct_tcp_patrol_examine(conn, has_traffic);
            }
            is_brisk |= is_busy;
            has_remote = true;
        }
        if ((conn->error == UCS_OK) && (conn->state != UCT_TCP_HALTED) &&
            (conn->outage.began != 0)) {
            uct_tcp_outage_review(conn);
            is_brisk = true;
        }
    }

    iface->patrol_is_brisk = is_brisk;
    if (is_brisk || has_remote) {
        uct_tcp_watch_after(patrol, is_brisk ? UCT_TCP_PATROL_GAP : idle_gap);
    }
}
