/*
 * tcp_dial.c - finding a peer among its IPs, and agreeing on one socket.
 *
 * A dial tries the candidates in order, starting the next without giving up on the last, and sends
 * each a hello with the peer's token. Only the peer can welcome that, and it welcomes one hello of
 * a dial. If both sides dial at once, the side with the lower token gives its dial up. The other
 * side parks the hello that it got for as long as one of its own may yet be welcomed, so a dial
 * that a one-way firewall swallows delays nothing.
 *
 * A candidate that has accepted the connection is given any time to answer: it may be a stopped
 * process. Its host is watched by keepalive.
 *
 * A session that needs another socket dials in the same way, from either side, and goes round the
 * candidates until the patrol stops it. Its peer is dead if an IP that has led there keeps
 * refusing. One that is away from its first link dials that alone, while its socket goes on.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Seconds before the next candidate, if the last one has not connected, and if it has. */
#define UCT_TCP_DIAL_STAGGER 0.05
#define UCT_TCP_DIAL_ANSWER  0.5

/* The peer hangs up on a hello that comes late, as when this process was stopped. */
#define UCT_TCP_DIAL_ROUNDS 4

/* Seconds between a session's rounds: a quarter of its wait so far, but within these bounds. */
#define UCT_TCP_DIAL_MIN_PAUSE 0.1
#define UCT_TCP_DIAL_MAX_PAUSE 1.0

/* Seconds after which a session's attempt starts afresh, since the kernel would back off. */
#define UCT_TCP_DIAL_STALE 2.0

/* Seconds of refusals that show the peer dead. A firewall that reloads refuses for a moment too. */
#define UCT_TCP_DIAL_REFUSALS 0.5

typedef struct uct_tcp_attempt {
    uct_tcp_watch_t watch;
    uct_tcp_dial_t *dial;
    uct_tcp_sockaddr_t saddr;
    bool is_proven; /* Its IP has led to the peer. */
    bool hello_sent;
    ucs_time_t started;
    ucs_time_t refused_since; /* With no other outcome in between, or 0. */
    uct_tcp_note_t answer;
} uct_tcp_attempt_t;

struct uct_tcp_dial {
    uct_tcp_watch_t timer; /* Starts the next attempt. */
    uct_tcp_conn_t *conn;
    uint64_t id;
    ucs_time_t started;
    unsigned wanted; /* Bit n is set if attempt n is made. */
    int parked_fd;
    uct_tcp_greeting_t parked;
    unsigned round;
    bool hung_up;        /* Somebody did, in this round. */
    bool was_hung_up_on; /* The same of the last round. */
    bool met_silence;    /* In this round. */
    ucs_status_t error;
    const char *cause;
    unsigned num_started, num_running, num_attempts;
    uct_tcp_attempt_t attempts[];
};

static void uct_tcp_attempt_close(uct_tcp_attempt_t *attempt)
{
    uct_tcp_watch_close(&attempt->watch);
    uct_tcp_note_reset(&attempt->answer);
    attempt->hello_sent = false;
}

void uct_tcp_dial_destroy(uct_tcp_dial_t *dial)
{
    for (unsigned i = 0; i < dial->num_attempts; ++i) {
        uct_tcp_attempt_close(&dial->attempts[i]);
    }
    if (dial->parked_fd >= 0) {
        uct_tcp_socket_close(dial->parked_fd);
    }
    uct_tcp_watch_stop(&dial->timer);
    dial->conn->dial = NULL;
    free(dial);
}

static bool uct_tcp_dial_resumes(const uct_tcp_dial_t *dial)
{
    return dial->conn->state != UCT_TCP_CONNECTING;
}

static bool uct_tcp_dial_awaits_welcome(const uct_tcp_dial_t *dial)
{
    for (unsigned i = 0; i < dial->num_attempts; ++i) {
        if (dial->attempts[i].hello_sent) {
            return true;
        }
    }
    return false;
}

bool uct_tcp_dial_is_for_home(const uct_tcp_dial_t *dial)
{
    return dial->wanted == dial->conn->peer.home;
}

bool uct_tcp_dial_is_committed(const uct_tcp_dial_t *dial)
{
    return dial->hung_up || dial->was_hung_up_on || (dial->parked_fd >= 0) ||
           uct_tcp_dial_awaits_welcome(dial);
}

ucs_time_t uct_tcp_dial_last_heard(const uct_tcp_dial_t *dial)
{
    ucs_time_t last_heard = 0;

    for (unsigned i = 0; i < dial->num_attempts; ++i) {
        if (dial->attempts[i].hello_sent) {
            struct tcp_info info = uct_tcp_socket_info(dial->attempts[i].watch.fd);
            last_heard           = ucs_max(last_heard, uct_tcp_socket_last_heard(&info));
        }
    }
    return last_heard;
}

static bool uct_tcp_wants_session(const uct_tcp_conn_t *conn, int fd)
{
    const uct_tcp_iface_t *iface = conn->iface;

    if (conn->state != UCT_TCP_CONNECTING) {
        return true;
    }
    return (iface->resume != UCS_CONFIG_OFF) && (conn->token != iface->address.token) &&
           ((iface->resume == UCS_CONFIG_ON) || !uct_tcp_socket_is_local(fd));
}

static int uct_tcp_greet(const uct_tcp_conn_t *conn, int fd, uint32_t magic, uint64_t dial_id)
{
    const uct_tcp_iface_t *iface = conn->iface;
    struct {
        uct_tcp_greeting_t greeting;
        char address[UCT_TCP_MAX_DEVICE_ADDR];
    } note = {
        .greeting = {.to      = conn->token,
                     .from    = iface->address.token,
                     .dial_id = dial_id,
                     .session = conn->session.id,
                     .flags   = (uct_tcp_wants_session(conn, fd) ? UCT_TCP_GREETING_RESUMABLE : 0) |
                              ((conn->state != UCT_TCP_CONNECTING) ? UCT_TCP_GREETING_RESUMES : 0) |
                              (conn->is_rail ? UCT_TCP_GREETING_RAIL : 0),
                     .port = iface->address.port,
                     .pid  = iface->pid}};
    const char *host = ucs_get_host_name();
    size_t length    = sizeof(note.greeting);

    memcpy(note.greeting.host, host, strnlen(host, sizeof(note.greeting.host)));
    if (magic == UCT_TCP_MAGIC_HELLO) {
        length += uct_tcp_address_pack(&iface->host, note.address);
    }
    return uct_tcp_note_send(fd, magic, &note, length);
}

static void uct_tcp_conn_take_socket(uct_tcp_conn_t *conn, int fd,
                                     const uct_tcp_greeting_t *greeting)
{
    if (conn->state == UCT_TCP_CONNECTING) {
        conn->session.is_resumable =
            (greeting->flags & UCT_TCP_GREETING_RESUMABLE) && uct_tcp_wants_session(conn, fd);
        uct_tcp_peer_on_greeting(&conn->peer, greeting);
    }
    conn->peer_dial_id = ucs_max(conn->peer_dial_id, greeting->dial_id);
    if (conn->dial != NULL) {
        uct_tcp_dial_destroy(conn->dial);
    }
    uct_tcp_conn_open(conn, fd);
}

/* A dialer says nothing after its hello, so anything to read means that it has left. */
static bool uct_tcp_dialer_is_waiting(int fd)
{
    return (recv(fd, &(char){0}, 1, MSG_PEEK) < 0) && (errno == EAGAIN);
}

static bool uct_tcp_conn_takes_socket(const uct_tcp_conn_t *conn)
{
    return conn->session.num_inlets < UCT_TCP_MAX_INLETS;
}

/* Takes over the socket. Returns false if the connection does not get it. */
static bool uct_tcp_welcome(uct_tcp_conn_t *conn, int fd, const uct_tcp_greeting_t *hello)
{
    uint64_t given_up = (conn->dial != NULL) ? conn->dial->id : 0;

    if (!uct_tcp_conn_takes_socket(conn)) {
        uct_tcp_note_send(fd, UCT_TCP_MAGIC_LATER, NULL, 0);
    } else if (uct_tcp_dialer_is_waiting(fd) &&
               (uct_tcp_greet(conn, fd, UCT_TCP_MAGIC_WELCOME, given_up) == 0)) {
        if (conn->state == UCT_TCP_CONNECTING) {
            conn->awaits_dialer = true;
            conn->session.id    = hello->session;
        }
        uct_tcp_conn_take_socket(conn, fd, hello);
        return true;
    }
    uct_tcp_socket_close(fd);
    return false;
}

static bool uct_tcp_hello_is_for(const uct_tcp_iface_t *iface, int fd,
                                 const uct_tcp_greeting_t *hello, size_t length)
{
    if ((length < sizeof(*hello)) || (hello->to != iface->address.token) ||
        !uct_tcp_address_is_valid(hello + 1, length - sizeof(*hello))) {
        ucs_debug("tcp: dropped a connection that did not present this interface's token");
        return false;
    }

    uct_tcp_sockaddr_t local = uct_tcp_socket_local(fd);
    struct in6_addr local_ip = uct_tcp_sockaddr_ip(&local.any);
    if (!uct_tcp_host_answers_at(&iface->host, &local_ip)) {
        ucs_diag("tcp: dropped a connection to %s, which UCX_NET_DEVICES leaves out",
                 uct_tcp_sockaddr_name(&local).text);
        return false;
    }
    return true;
}

static bool uct_tcp_conn_is_session_of(const uct_tcp_conn_t *conn, const uct_tcp_greeting_t *hello)
{
    return (conn->token == hello->from) && (conn->session.id == hello->session) &&
           (conn->error == UCS_OK) && (hello->flags & UCT_TCP_GREETING_RESUMABLE) &&
           (conn->session.is_resumable || (conn->state == UCT_TCP_CONNECTING));
}

/* The connection that a hello gives a socket to, or NULL if it can only begin a new one. */
static uct_tcp_conn_t *uct_tcp_hello_find_conn(uct_tcp_iface_t *iface,
                                               const uct_tcp_greeting_t *hello)
{
    uct_tcp_conn_t *conn = ucs_hash_get(&iface->listed, hello->from);

    /* A connection to itself has both ends here, and only the dialing one is listed. */
    if (hello->from == hello->to) {
        return NULL;
    }
    if ((conn != NULL) && uct_tcp_conn_is_session_of(conn, hello)) {
        return conn;
    }
    if (!(hello->flags & (UCT_TCP_GREETING_RESUMES | UCT_TCP_GREETING_RAIL))) {
        return ((conn != NULL) &&
                ((conn->state == UCT_TCP_CONNECTING) || (conn->peer_dial_id == hello->dial_id)))
                   ? conn
                   : NULL;
    }

    ucs_list_for_each (conn, &iface->conns, link) {
        if (uct_tcp_conn_is_session_of(conn, hello)) {
            return conn;
        }
    }
    return NULL;
}

static void uct_tcp_hello_begin_conn(uct_tcp_iface_t *iface, int fd,
                                     const uct_tcp_greeting_t *hello)
{
    bool is_rail         = hello->flags & UCT_TCP_GREETING_RAIL;
    uct_tcp_conn_t *conn = NULL;

    if (hello->flags & UCT_TCP_GREETING_RESUMES) {
        uct_tcp_note_send(fd, UCT_TCP_MAGIC_GONE, NULL, 0);
    } else if (uct_tcp_dialer_is_waiting(fd)) {
        conn = uct_tcp_conn_create(iface, hello->from, hello->from,
                                   !is_rail && (hello->from != hello->to));
    }
    if (conn == NULL) {
        uct_tcp_socket_close(fd);
        return;
    }

    conn->is_rail      = is_rail;
    conn->peer.port    = hello->port;
    conn->peer.num_ips = uct_tcp_address_candidates(&iface->host, hello + 1, conn->peer.ips);
    if (!uct_tcp_welcome(conn, fd, hello)) {
        uct_tcp_conn_break(conn, UCS_ERR_CONNECTION_RESET);
    }
}

void uct_tcp_dial_on_hello(uct_tcp_door_t *door, int fd, const void *body, size_t length)
{
    uct_tcp_iface_t *iface          = ucs_container_of(door, uct_tcp_iface_t, door);
    const uct_tcp_greeting_t *hello = body;

    if (!uct_tcp_hello_is_for(iface, fd, hello, length)) {
        uct_tcp_socket_close(fd);
        return;
    }

    uct_tcp_conn_t *conn = uct_tcp_hello_find_conn(iface, hello);
    if (conn == NULL) {
        uct_tcp_hello_begin_conn(iface, fd, hello);
        return;
    }

    uct_tcp_dial_t *dial = conn->dial;
    bool is_fresh        = hello->dial_id > conn->peer_dial_id;
    if (is_fresh &&
        ((dial == NULL) || (hello->to < hello->from) || !uct_tcp_dial_awaits_welcome(dial))) {
        uct_tcp_welcome(conn, fd, hello);
    } else if (is_fresh && (dial->parked_fd < 0)) {
        dial->parked_fd = fd;
        dial->parked    = *hello;
    } else {
        uct_tcp_socket_close(fd);
    }
}

static void uct_tcp_attempt_end(uct_tcp_attempt_t *attempt, bool was_refused)
{
    attempt->refused_since = was_refused ? (attempt->refused_since ?: ucs_get_time()) : 0;
    uct_tcp_attempt_close(attempt);
    --attempt->dial->num_running;
}

/* Whether the last refusal has come long after the first. */
static bool uct_tcp_attempt_finds_death(const uct_tcp_attempt_t *attempt)
{
    return attempt->is_proven && (attempt->refused_since != 0) && (attempt->watch.fd < 0) &&
           (attempt->started > attempt->refused_since + ucs_time_from_sec(UCT_TCP_DIAL_REFUSALS));
}

static void uct_tcp_dial_next_round(uct_tcp_dial_t *dial, double pause)
{
    dial->was_hung_up_on = dial->hung_up;
    dial->hung_up        = false;
    dial->met_silence    = false;
    dial->num_started    = 0;

    /* The peer welcomes one hello of a dial, and its welcome may have been lost. */
    if (!uct_tcp_dial_awaits_welcome(dial)) {
        dial->id = ++dial->conn->iface->num_dials;
    }
    uct_tcp_watch_after(&dial->timer, pause);
}

/* Every candidate has failed, and the connection has never had a socket. */
static void uct_tcp_dial_end_first_round(uct_tcp_dial_t *dial)
{
    if (dial->hung_up && (++dial->round < UCT_TCP_DIAL_ROUNDS)) {
        uct_tcp_dial_next_round(dial, UCT_TCP_DIAL_STAGGER);
    } else if (dial->met_silence && (dial->error == UCS_ERR_UNREACHABLE) &&
               uct_tcp_conn_is_patient(dial->conn)) {
        uct_tcp_dial_next_round(dial, UCT_TCP_DIAL_MAX_PAUSE);
    } else {
        uct_tcp_conn_give_up(dial->conn, dial->error, dial->cause);
    }
}

/* Every candidate of a session has been started. Some may still be running. */
static void uct_tcp_dial_end_round(uct_tcp_dial_t *dial)
{
    double pause = uct_tcp_seconds_since(dial->started) / 4;
    bool is_dead = false;

    for (unsigned i = 0; i < dial->num_attempts; ++i) {
        uct_tcp_attempt_t *attempt = &dial->attempts[i];

        is_dead |= uct_tcp_attempt_finds_death(attempt);
        if ((attempt->watch.fd >= 0) &&
            (uct_tcp_seconds_since(attempt->started) >= UCT_TCP_DIAL_STALE) &&
            (!attempt->hello_sent || (uct_tcp_socket_unacknowledged(attempt->watch.fd) != 0))) {
            dial->hung_up |= attempt->hello_sent;
            uct_tcp_attempt_end(attempt, false);
        }
    }

    if (is_dead && (dial->conn->state == UCT_TCP_LOST) && !uct_tcp_dial_awaits_welcome(dial)) {
        uct_tcp_conn_break(dial->conn, UCS_ERR_CONNECTION_RESET);
    } else {
        uct_tcp_dial_next_round(
            dial, ucs_min(ucs_max(pause, UCT_TCP_DIAL_MIN_PAUSE), UCT_TCP_DIAL_MAX_PAUSE));
    }
}

/* @a why must be a constant. */
static void uct_tcp_attempt_fail(uct_tcp_attempt_t *attempt, ucs_status_t error, const char *why)
{
    uct_tcp_dial_t *dial = attempt->dial;

    ucs_diag("tcp: did not find the peer at %s: %s", uct_tcp_sockaddr_name(&attempt->saddr).text,
             why);
    dial->hung_up |= attempt->hello_sent && (error == UCS_ERR_CONNECTION_RESET);
    if (dial->error == UCS_ERR_UNREACHABLE) {
        dial->error = error;
        dial->cause = why;
    }
    uct_tcp_attempt_end(attempt, error == UCS_ERR_CONNECTION_RESET);

    /* Not from here: the caller may be a send, which expects the connection to stay as it is. */
    if ((dial->num_started != 0) || (dial->parked_fd >= 0)) {
        uct_tcp_watch_after(&dial->timer, 0);
    }
}

static void uct_tcp_attempt_fail_errno(uct_tcp_attempt_t *attempt, int error)
{
    ucs_status_t status = uct_tcp_loss_status(error);
    bool host_answered  = status == UCS_ERR_CONNECTION_RESET;

    attempt->dial->hung_up |= host_answered && (error != ECONNREFUSED);
    attempt->dial->met_silence |= (error == ETIMEDOUT) || (error == EHOSTUNREACH);
    uct_tcp_attempt_fail(
        attempt, (host_answered || (status == UCS_ERR_NO_MEMORY)) ? status : UCS_ERR_UNREACHABLE,
        strerror(error));
}

static void uct_tcp_attempt_send_hello(uct_tcp_attempt_t *attempt)
{
    uct_tcp_dial_t *dial = attempt->dial;
    int error = uct_tcp_greet(dial->conn, attempt->watch.fd, UCT_TCP_MAGIC_HELLO, dial->id);

    if ((error != 0) && (error != EAGAIN)) {
        uct_tcp_attempt_fail_errno(attempt, error);
        return;
    }

    attempt->hello_sent = error == 0;
    if (attempt->hello_sent) {
        uct_tcp_watch_after(&dial->timer, UCT_TCP_DIAL_ANSWER);
    }

    ucs_status_t status =
        uct_tcp_watch_events(&attempt->watch, attempt->hello_sent ? EPOLLIN : EPOLLOUT);
    if (status != UCS_OK) {
        uct_tcp_attempt_fail(attempt, status, ucs_status_string(status));
    }
}

static void uct_tcp_attempt_read_answer(uct_tcp_attempt_t *attempt)
{
    uct_tcp_conn_t *conn   = attempt->dial->conn;
    uct_tcp_note_t *answer = &attempt->answer;
    ucs_status_t status = uct_tcp_note_recv(attempt->watch.fd, answer, sizeof(uct_tcp_greeting_t));
    uint32_t magic      = (status == UCS_OK) ? answer->header.magic : 0;
    const uct_tcp_greeting_t *body = answer->body;

    if (status == UCS_INPROGRESS) {
        return;
    }

    if ((magic == UCT_TCP_MAGIC_WELCOME) && (answer->header.length == sizeof(*body)) &&
        (body->from == conn->token)) {
        uct_tcp_greeting_t welcome = *body;

        uct_tcp_conn_take_socket(conn, uct_tcp_watch_release(&attempt->watch), &welcome);
    } else if ((magic == UCT_TCP_MAGIC_GONE) && uct_tcp_dial_resumes(attempt->dial)) {
        uct_tcp_conn_give_up(conn, UCS_ERR_CONNECTION_RESET, "it has given this connection up");
    } else if (magic == UCT_TCP_MAGIC_LATER) {
        conn->outage.last_heard    = ucs_get_time();
        attempt->dial->met_silence = true;
        uct_tcp_attempt_fail(attempt, UCS_ERR_UNREACHABLE, "it has to call progress first");
    } else if ((status == UCS_OK) || (status == UCS_ERR_OUT_OF_RANGE)) {
        uct_tcp_attempt_fail(attempt, UCS_ERR_UNREACHABLE, "another program answers there");
    } else {
        attempt->dial->met_silence |= status == UCS_ERR_ENDPOINT_TIMEOUT;
        uct_tcp_attempt_fail(attempt,
                             (status == UCS_ERR_ENDPOINT_TIMEOUT) ? UCS_ERR_UNREACHABLE : status,
                             ucs_status_string(status));
    }
}

static void uct_tcp_attempt_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_attempt_t *attempt = ucs_container_of(watch, uct_tcp_attempt_t, watch);

    if (attempt->hello_sent) {
        uct_tcp_attempt_read_answer(attempt);
    } else {
        uct_tcp_attempt_send_hello(attempt);
    }
}

static void uct_tcp_attempt_start(uct_tcp_attempt_t *attempt)
{
    const uct_tcp_keepalive_t *keepalive = &attempt->dial->conn->iface->keepalive;

    attempt->started = ucs_get_time();
    ++attempt->dial->num_running;

    ucs_status_t status =
        uct_tcp_socket_open(attempt->saddr.any.sa_family, SOCK_STREAM, &attempt->watch.fd);
    if (status != UCS_OK) {
        uct_tcp_attempt_fail(attempt, status, ucs_status_string(status));
        return;
    }

    if (keepalive->count != 0) {
        uct_tcp_socket_guard_handshake(attempt->watch.fd, keepalive);
    }

    int error = uct_tcp_socket_connect(attempt->watch.fd, &attempt->saddr);
    if (error != 0) {
        uct_tcp_attempt_fail_errno(attempt, error);
    } else {
        uct_tcp_attempt_send_hello(attempt); /* Over loopback it is connected already. */
    }
}

static void uct_tcp_dial_advance(uct_tcp_watch_t *timer, uint32_t events)
{
    uct_tcp_dial_t *dial = ucs_container_of(timer, uct_tcp_dial_t, timer);

    if ((dial->parked_fd >= 0) && !uct_tcp_dial_awaits_welcome(dial)) {
        uct_tcp_greeting_t hello = dial->parked;
        int fd                   = dial->parked_fd;

        dial->parked_fd = -1;
        if (uct_tcp_welcome(dial->conn, fd, &hello)) {
            return;
        }
    }

    /* Only a socket that is taken ends the dial, so one that has room now has it to the end. */
    while ((dial->num_started < dial->num_attempts) && uct_tcp_conn_takes_socket(dial->conn)) {
        unsigned index             = uct_tcp_peer_ranked_ip(&dial->conn->peer, dial->num_started++);
        uct_tcp_attempt_t *attempt = &dial->attempts[index];

        if ((attempt->watch.fd < 0) && (dial->wanted & UCS_BIT(index))) {
            uct_tcp_watch_after(timer, UCT_TCP_DIAL_STAGGER);
            uct_tcp_attempt_start(attempt);
            return;
        }
    }

    if (uct_tcp_dial_resumes(dial)) {
        uct_tcp_dial_end_round(dial);
    } else if (dial->num_running == 0) {
        uct_tcp_dial_end_first_round(dial);
    }
}

static ucs_status_t uct_tcp_dial_create(uct_tcp_conn_t *conn)
{
    const uct_tcp_peer_t *peer = &conn->peer;
    uct_tcp_iface_t *iface     = conn->iface;
    uct_tcp_dial_t *dial = calloc(1, sizeof(*dial) + (peer->num_ips * sizeof(dial->attempts[0])));
    if (dial == NULL) {
        ucs_status_t status = uct_tcp_fail("allocate a connection");
        uct_tcp_conn_break(conn, status);
        return status;
    }

    conn->dial         = dial;
    dial->conn         = conn;
    dial->id           = ++iface->num_dials;
    dial->parked_fd    = -1;
    dial->error        = UCS_ERR_UNREACHABLE;
    dial->num_attempts = peer->num_ips;
    for (unsigned i = 0; i < peer->num_ips; ++i) {
        uct_tcp_attempt_t *attempt = &dial->attempts[i];

        attempt->dial      = dial;
        attempt->saddr     = uct_tcp_sockaddr(&peer->ips[i], peer->port);
        attempt->is_proven = peer->proven & UCS_BIT(i);
        uct_tcp_watch_init(&attempt->watch, &iface->reactor, -1, uct_tcp_attempt_on_event);
    }

    uct_tcp_watch_init(&dial->timer, &iface->reactor, -1, uct_tcp_dial_advance);
    return UCS_OK;
}

static void uct_tcp_dial_aim(uct_tcp_dial_t *dial, unsigned wanted, double delay)
{
    dial->wanted      = wanted;
    dial->started     = ucs_get_time();
    dial->num_started = 0;
    if (uct_tcp_dial_resumes(dial)) {
        uct_tcp_watch_after(&dial->timer, delay);
    } else {
        uct_tcp_outage_begin(dial->conn, dial->started);
        uct_tcp_dial_advance(&dial->timer, 0);
    }
}

ucs_status_t uct_tcp_dial_home(uct_tcp_conn_t *conn)
{
    ucs_status_t status = uct_tcp_dial_create(conn);

    if (status == UCS_OK) {
        uct_tcp_dial_aim(conn->dial, conn->peer.home, 0);
    }
    return status;
}

void uct_tcp_dial_anywhere(uct_tcp_conn_t *conn, double delay)
{
    unsigned all = uct_tcp_first_ips(conn->peer.num_ips);

    if ((conn->dial != NULL) ? (conn->dial->wanted != all)
                             : (uct_tcp_dial_create(conn) == UCS_OK)) {
        uct_tcp_dial_aim(conn->dial, all, delay);
    }
}
