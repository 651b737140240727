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
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Seconds before the next candidate, if the last one has not connected, and if it has. */
#define UCT_TCP_DIAL_STAGGER 0.05
#define UCT_TCP_DIAL_ANSWER  0.5

/* The peer hangs up on a hello that comes late, as when this process was stopped. */
#define UCT_TCP_DIAL_ROUNDS 4

typedef struct uct_tcp_attempt {
    uct_tcp_watch_t watch;
    uct_tcp_dial_t *dial;
    uct_tcp_sockaddr_t saddr;
    bool hello_sent;
    uct_tcp_note_t answer;
} uct_tcp_attempt_t;

struct uct_tcp_dial {
    uct_tcp_watch_t timer; /* Starts the next attempt. */
    uct_tcp_conn_t *conn;
    uint64_t id;
    int parked_fd;
    uint64_t parked_id;
    unsigned round;
    bool hung_up; /* Somebody did, in this round. */
    ucs_status_t error;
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

static int uct_tcp_greet(const uct_tcp_conn_t *conn, int fd, uint32_t magic, uint64_t dial_id)
{
    uct_tcp_greeting_t greeting = {conn->token, conn->iface->address.token, dial_id};

    return uct_tcp_note_send(fd, magic, &greeting, sizeof(greeting));
}

static void uct_tcp_conn_take_socket(uct_tcp_conn_t *conn, int fd, uint64_t peer_dial_id)
{
    if (conn->dial != NULL) {
        uct_tcp_dial_destroy(conn->dial);
    }
    conn->peer_dial_id = peer_dial_id;
    uct_tcp_conn_open(conn, fd);
}

/* Takes over the socket. Returns false if the dialer has left it. */
static bool uct_tcp_welcome(uct_tcp_conn_t *conn, int fd, uint64_t peer_dial_id)
{
    uint64_t given_up = (conn->dial != NULL) ? conn->dial->id : 0;

    if (uct_tcp_greet(conn, fd, UCT_TCP_MAGIC_WELCOME, given_up) != 0) {
        uct_tcp_socket_close(fd);
        return false;
    }
    conn->awaits_dialer = true;
    uct_tcp_conn_take_socket(conn, fd, peer_dial_id);
    return true;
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

/* A dialer says nothing after its hello, so anything to read means that it has left. */
static bool uct_tcp_dialer_is_waiting(int fd)
{
    return (recv(fd, &(char){0}, 1, MSG_PEEK) < 0) && (errno == EAGAIN);
}

void uct_tcp_dial_on_hello(uct_tcp_door_t *door, int fd, const void *body, size_t length)
{
    uct_tcp_iface_t *iface          = ucs_container_of(door, uct_tcp_iface_t, door);
    const uct_tcp_greeting_t *hello = body;

    if ((length != sizeof(*hello)) || (hello->to != iface->address.token)) {
        ucs_debug("tcp: dropped a connection that did not present this interface's token");
        goto refuse;
    }

    uct_tcp_sockaddr_t local = uct_tcp_socket_local(fd);
    struct in6_addr local_ip = uct_tcp_sockaddr_ip(&local.any);
    if (!uct_tcp_host_answers_at(&iface->host, &local_ip)) {
        ucs_diag("tcp: dropped a connection to %s, which UCX_NET_DEVICES leaves out",
                 uct_tcp_sockaddr_name(&local).text);
        goto refuse;
    }

    /* A connection to itself has both ends here, and only the dialing one is listed. */
    bool is_self         = hello->from == hello->to;
    uct_tcp_conn_t *conn = is_self ? NULL : ucs_hash_get(&iface->listed, hello->from);
    if (!uct_tcp_dialer_is_waiting(fd) ||
        ((conn != NULL) && (conn->peer_dial_id == hello->dial_id))) {
        goto refuse;
    }

    if ((conn == NULL) || (conn->dial == NULL)) {
        conn = uct_tcp_conn_create(iface, hello->from, !is_self);
        if (conn == NULL) {
            goto refuse;
        }
        if (!uct_tcp_welcome(conn, fd, hello->dial_id)) {
            uct_tcp_conn_break(conn, UCS_ERR_CONNECTION_RESET);
        }
    } else if ((hello->to < hello->from) || !uct_tcp_dial_awaits_welcome(conn->dial)) {
        uct_tcp_welcome(conn, fd, hello->dial_id);
    } else if (conn->dial->parked_fd < 0) {
        conn->dial->parked_fd = fd;
        conn->dial->parked_id = hello->dial_id;
    } else {
        goto refuse;
    }
    return;

refuse:
    uct_tcp_socket_close(fd);
}

/* Every candidate has failed. */
static void uct_tcp_dial_end_round(uct_tcp_dial_t *dial)
{
    if (dial->hung_up && (++dial->round < UCT_TCP_DIAL_ROUNDS)) {
        dial->hung_up     = false;
        dial->num_started = 0;
        uct_tcp_watch_after(&dial->timer, UCT_TCP_DIAL_STAGGER);
    } else {
        uct_tcp_conn_break(dial->conn, dial->error);
    }
}

static void uct_tcp_attempt_fail(uct_tcp_attempt_t *attempt, ucs_status_t error, const char *why)
{
    uct_tcp_dial_t *dial = attempt->dial;

    ucs_diag("tcp: did not find the peer at %s: %s", uct_tcp_sockaddr_name(&attempt->saddr).text,
             why);
    dial->hung_up |= attempt->hello_sent && (error == UCS_ERR_CONNECTION_RESET);
    if (dial->error == UCS_ERR_UNREACHABLE) {
        dial->error = error;
    }
    uct_tcp_attempt_close(attempt);

    /* Not from here: the caller may be a send, which expects the connection to stay as it is. */
    --dial->num_running;
    uct_tcp_watch_after(&dial->timer, 0);
}

static void uct_tcp_attempt_fail_errno(uct_tcp_attempt_t *attempt, int error)
{
    ucs_status_t status = uct_tcp_loss_status(error);
    bool host_answered  = status == UCS_ERR_CONNECTION_RESET;

    attempt->dial->hung_up |= host_answered && (error != ECONNREFUSED);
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
    const uct_tcp_greeting_t *welcome = answer->body;

    if (status == UCS_INPROGRESS) {
        return;
    }

    if ((status == UCS_OK) && (answer->header.magic == UCT_TCP_MAGIC_WELCOME) &&
        (answer->header.length == sizeof(*welcome)) && (welcome->from == conn->token)) {
        uct_tcp_conn_take_socket(conn, uct_tcp_watch_release(&attempt->watch), welcome->dial_id);
    } else if ((status == UCS_OK) || (status == UCS_ERR_OUT_OF_RANGE)) {
        uct_tcp_attempt_fail(attempt, UCS_ERR_UNREACHABLE, "another program answers there");
    } else {
        uct_tcp_attempt_fail(attempt, status, ucs_status_string(status));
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
        int fd = dial->parked_fd;

        dial->parked_fd = -1;
        if (uct_tcp_welcome(dial->conn, fd, dial->parked_id)) {
            return;
        }
    }

    if (dial->num_started < dial->num_attempts) {
        ++dial->num_running;
        uct_tcp_watch_after(timer, UCT_TCP_DIAL_STAGGER);
        uct_tcp_attempt_start(&dial->attempts[dial->num_started++]);
    } else if (dial->num_running == 0) {
        uct_tcp_dial_end_round(dial);
    }
}

ucs_status_t uct_tcp_dial_start(uct_tcp_conn_t *conn, const uct_tcp_ep_t *ep)
{
    uct_tcp_iface_t *iface = conn->iface;
    uct_tcp_dial_t *dial   = calloc(1, sizeof(*dial) + (ep->num_ips * sizeof(dial->attempts[0])));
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
    dial->num_attempts = ep->num_ips;
    for (unsigned i = 0; i < ep->num_ips; ++i) {
        uct_tcp_attempt_t *attempt = &dial->attempts[i];

        attempt->dial  = dial;
        attempt->saddr = uct_tcp_sockaddr(&ep->ips[i], ep->peer.port);
        uct_tcp_watch_init(&attempt->watch, &iface->reactor, -1, uct_tcp_attempt_on_event);
    }

    uct_tcp_watch_init(&dial->timer, &iface->reactor, -1, uct_tcp_dial_advance);
    uct_tcp_dial_advance(&dial->timer, 0);
    return UCS_OK;
}
