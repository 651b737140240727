/*
 * tcp_socket.h - non-blocking sockets, and the notes that open a connection.
 *
 * An IP of either family is a struct in6_addr; IPv4 is in its mapped form.
 */
#ifndef UCT_TCP_SOCKET_H
#define UCT_TCP_SOCKET_H

#include <ucs/sys/math.h>
#include <ucs/sys/sock.h>
#include <ucs/time/time.h>
#include <uct/tcp/tcp_wire.h>

#include <netinet/tcp.h>
#include <stdbool.h>

typedef union uct_tcp_sockaddr {
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_in6 in6;
} uct_tcp_sockaddr_t;

typedef struct uct_tcp_name {
    char text[UCS_SOCKADDR_STRING_LEN];
} uct_tcp_name_t;

/** In seconds: silence before the first probe, and between probes. */
typedef struct uct_tcp_keepalive {
    int idle;
    int interval;
    int count;
} uct_tcp_keepalive_t;

/** A note as it arrives. All zero is an empty one. */
typedef struct uct_tcp_note {
    uct_tcp_note_header_t header;
    size_t received;
    void *body;
} uct_tcp_note_t;

uct_tcp_sockaddr_t uct_tcp_sockaddr(const struct in6_addr *ip, uint16_t port);
socklen_t uct_tcp_sockaddr_length(const uct_tcp_sockaddr_t *saddr);
struct in6_addr uct_tcp_sockaddr_ip(const struct sockaddr *saddr);
uct_tcp_name_t uct_tcp_sockaddr_name(const uct_tcp_sockaddr_t *saddr);
bool uct_tcp_ip_is_loopback(const struct in6_addr *ip);

/** Logs that @a attempt failed with errno, naming the limit if one was hit. Returns the status. */
ucs_status_t uct_tcp_fail(const char *attempt);

/** Each is all zero if the socket has no such end. */
uct_tcp_sockaddr_t uct_tcp_socket_local(int fd);
uct_tcp_sockaddr_t uct_tcp_socket_remote(int fd);

/** Whether the other end is in this network namespace. */
bool uct_tcp_socket_is_local(int fd);

ucs_status_t uct_tcp_socket_open(int family, int type, int *fd_p);

/** Returns the new socket, or -1 and errno. */
int uct_tcp_socket_accept(int listener);

/** The peer sees the end even if a forked child has a copy of the descriptor. */
void uct_tcp_socket_close(int fd);

/** Closes with a reset, so that the kernel does not go on sending. */
void uct_tcp_socket_abort(int fd);

/** The bytes written that the other end has not acknowledged. INT32_MAX if that is not known. */
int uct_tcp_socket_unacknowledged(int fd);

/** The bytes written that have not left. -1 if that is not known, or either end has closed. */
int uct_tcp_socket_unsent(int fd);

/** All zero if the kernel does not tell. */
struct tcp_info uct_tcp_socket_info(int fd);

/** When the other end's host last sent anything. */
ucs_time_t uct_tcp_socket_last_heard(const struct tcp_info *info);

/** Returns UCS_ERR_BUSY, and logs nothing, if the port is taken. */
ucs_status_t uct_tcp_socket_listen(const uct_tcp_sockaddr_t *saddr, int backlog, bool reuse_addr,
                                   int *fd_p);

/** Starts to connect. Returns 0, or an errno value that has been logged if it is our own limit. */
int uct_tcp_socket_connect(int fd, const uct_tcp_sockaddr_t *saddr);

/** For options that only tune, whose refusal changes nothing else. */
void uct_tcp_socket_set(int fd, int level, int option, int value);

void uct_tcp_socket_keep_alive(int fd, const uct_tcp_keepalive_t *keepalive);

/** Also limits connecting and sending. Only for notes, which never fill a stopped peer's window. */
void uct_tcp_socket_guard_handshake(int fd, const uct_tcp_keepalive_t *keepalive);

/** How long the peer's host may be silent, in seconds. */
static inline int uct_tcp_keepalive_time(const uct_tcp_keepalive_t *keepalive)
{
    return keepalive->idle + (keepalive->interval * keepalive->count);
}

/** Sends the note whole. Returns 0, EAGAIN while the socket is connecting, or another errno. */
int uct_tcp_note_send(int fd, uint32_t magic, const void *body, size_t length);

/**
 * Reads what has come of one note, and nothing past it.
 *
 * @return UCS_OK once it is whole, UCS_INPROGRESS, UCS_ERR_OUT_OF_RANGE if it is longer than
 *         @a max_length, or the error that ended the connection.
 */
ucs_status_t uct_tcp_note_recv(int fd, uct_tcp_note_t *note, size_t max_length);

void uct_tcp_note_reset(uct_tcp_note_t *note);

/** What an errno value, or 0 for the end of input, means for a connection. Logs a local fault. */
ucs_status_t uct_tcp_loss_status(int error);

#endif
