/*
 * tcp_socket.c - the system calls. No socket blocks, so none of them sleeps or is interrupted.
 */
#include <uct/tcp/tcp_socket.h>

#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

uct_tcp_sockaddr_t uct_tcp_sockaddr(const struct in6_addr *ip, uint16_t port)
{
    uct_tcp_sockaddr_t saddr = {.in6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        saddr.in.sin_family      = AF_INET;
        saddr.in.sin_addr.s_addr = ip->s6_addr32[3];
    } else {
        saddr.in6.sin6_addr = *ip;
    }
    return saddr;
}

socklen_t uct_tcp_sockaddr_length(const uct_tcp_sockaddr_t *saddr)
{
    return (saddr->any.sa_family == AF_INET) ? sizeof(saddr->in) : sizeof(saddr->in6);
}

struct in6_addr uct_tcp_sockaddr_ip(const struct sockaddr *saddr)
{
    if (saddr->sa_family == AF_INET6) {
        return ((const struct sockaddr_in6 *)saddr)->sin6_addr;
    }

    in_addr_t ipv4 = ((const struct sockaddr_in *)saddr)->sin_addr.s_addr;
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), ipv4}};
}

uct_tcp_name_t uct_tcp_sockaddr_name(const uct_tcp_sockaddr_t *saddr)
{
    uct_tcp_name_t name;

    ucs_sockaddr_str(&saddr->any, name.text, sizeof(name.text));
    return name;
}

bool uct_tcp_ip_is_loopback(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? (ip->s6_addr[12] == IN_LOOPBACKNET)
                                    : IN6_IS_ADDR_LOOPBACK(ip);
}

ucs_status_t uct_tcp_fail(const char *attempt)
{
    int error = errno;

    ucs_error("tcp: cannot %s: %s%s", attempt, strerror(error), ucs_errno_hint(error));
    return ucs_errno_status(error);
}

uct_tcp_sockaddr_t uct_tcp_socket_local(int fd)
{
    uct_tcp_sockaddr_t saddr = {.in6 = {0}};

    getsockname(fd, &saddr.any, &(socklen_t){sizeof(saddr)});
    return saddr;
}

uct_tcp_sockaddr_t uct_tcp_socket_remote(int fd)
{
    uct_tcp_sockaddr_t saddr = {.in6 = {0}};

    getpeername(fd, &saddr.any, &(socklen_t){sizeof(saddr)});
    return saddr;
}

bool uct_tcp_socket_is_local(int fd)
{
    uct_tcp_sockaddr_t local  = uct_tcp_socket_local(fd);
    uct_tcp_sockaddr_t remote = uct_tcp_socket_remote(fd);
    struct in6_addr ours      = uct_tcp_sockaddr_ip(&local.any);
    struct in6_addr theirs    = uct_tcp_sockaddr_ip(&remote.any);

    return uct_tcp_ip_is_loopback(&theirs) || IN6_ARE_ADDR_EQUAL(&ours, &theirs);
}

/* A bit for each descriptor that is a stream socket of ours, up to the kernel's usual limit. */
static _Atomic uint64_t uct_tcp_streams[(1 << 20) / 64];

static void uct_tcp_socket_mark(int fd, bool is_ours)
{
    if ((size_t)fd / 64 >= ucs_static_array_size(uct_tcp_streams)) {
        return;
    }
    if (is_ours) {
        uct_tcp_streams[fd / 64] |= UCS_BIT(fd % 64);
    } else {
        uct_tcp_streams[fd / 64] &= ~UCS_BIT(fd % 64);
    }
}

/* A child's copies would hide its parent's death from the peers. The numbers stay taken. */
static void uct_tcp_socket_after_fork(void)
{
    for (size_t word = 0; word < ucs_static_array_size(uct_tcp_streams); ++word) {
        for (uint64_t bits = uct_tcp_streams[word]; bits != 0; bits &= bits - 1) {
            int fd   = (word * 64) + __builtin_ctzll(bits);
            int idle = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

            uct_tcp_socket_mark(fd, false);
            if (idle >= 0) {
                dup3(idle, fd, O_CLOEXEC);
                close(idle);
            }
        }
    }
}

__attribute__((constructor)) static void uct_tcp_socket_init(void)
{
    pthread_atfork(NULL, NULL, uct_tcp_socket_after_fork);
}

ucs_status_t uct_tcp_socket_open(int family, int type, int *fd_p)
{
    *fd_p = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd_p < 0) {
        return uct_tcp_fail("create a socket");
    }

    if (type == SOCK_STREAM) {
        uct_tcp_socket_mark(*fd_p, true);
        /* Accepted sockets inherit it. */
        uct_tcp_socket_set(*fd_p, IPPROTO_TCP, TCP_NODELAY, 1);
    }
    return UCS_OK;
}

int uct_tcp_socket_accept(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        uct_tcp_socket_mark(fd, true);
    }
    return fd;
}

void uct_tcp_socket_close(int fd)
{
    uct_tcp_socket_mark(fd, false);
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

void uct_tcp_socket_abort(int fd)
{
    uct_tcp_socket_mark(fd, false);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}

int uct_tcp_socket_unacknowledged(int fd)
{
    int bytes = 0;

    return (ioctl(fd, SIOCOUTQ, &bytes) == 0) ? bytes : INT32_MAX;
}

int uct_tcp_socket_unsent(int fd)
{
    /* The kernel's struct tcp_info, of which the C library may declare only the beginning. */
    struct {
        uint8_t state;
        uint8_t others[143];
        uint32_t notsent_bytes;
    } info           = {0};
    socklen_t length = sizeof(info);

    return ((getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0) &&
            (length == sizeof(info)) && (info.state == TCP_ESTABLISHED))
               ? (int)info.notsent_bytes
               : -1;
}

struct tcp_info uct_tcp_socket_info(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

ucs_time_t uct_tcp_socket_last_heard(const struct tcp_info *info)
{
    ucs_time_t now = ucs_get_time();
    ucs_time_t silence =
        ucs_time_from_sec(ucs_min(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) / 1000.0);

    return now - ucs_min(silence, now - 1);
}

ucs_status_t uct_tcp_socket_listen(const uct_tcp_sockaddr_t *saddr, int backlog, bool reuse_addr,
                                   int *fd_p)
{
    int fd;
    ucs_status_t status = uct_tcp_socket_open(saddr->any.sa_family, SOCK_STREAM, &fd);
    if (status != UCS_OK) {
        return status;
    }

    uct_tcp_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, reuse_addr);
    if (saddr->any.sa_family == AF_INET6) {
        uct_tcp_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }

    if ((bind(fd, &saddr->any, uct_tcp_sockaddr_length(saddr)) == 0) &&
        (listen(fd, backlog) == 0)) {
        *fd_p = fd;
        return UCS_OK;
    }

    if (errno == EADDRINUSE) {
        status = UCS_ERR_BUSY;
    } else {
        status = UCS_ERR_IO_ERROR;
        ucs_error("tcp: cannot listen on %s: %m", uct_tcp_sockaddr_name(saddr).text);
    }
    uct_tcp_socket_close(fd);
    return status;
}

int uct_tcp_socket_connect(int fd, const uct_tcp_sockaddr_t *saddr)
{
    if ((connect(fd, &saddr->any, uct_tcp_sockaddr_length(saddr)) == 0) || (errno == EINPROGRESS) ||
        (errno == EINTR)) {
        return 0;
    }

    int error = errno;
    if ((error == EADDRNOTAVAIL) && (saddr->any.sa_family == AF_INET)) {
        ucs_error("tcp: no local port is free to connect to %s; widen net.ipv4.ip_local_port_range",
                  uct_tcp_sockaddr_name(saddr).text);
    }
    return error;
}

void uct_tcp_socket_set(int fd, int level, int option, int value)
{
    if (setsockopt(fd, level, option, &value, sizeof(value)) != 0) {
        ucs_debug("tcp: socket option %d of level %d refuses %d: %m", option, level, value);
    }
}

void uct_tcp_socket_keep_alive(int fd, const uct_tcp_keepalive_t *keepalive)
{
    uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive->idle);
    uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive->interval);
    uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, keepalive->count);
    uct_tcp_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void uct_tcp_socket_guard_handshake(int fd, const uct_tcp_keepalive_t *keepalive)
{
    uct_tcp_socket_keep_alive(fd, keepalive);
    uct_tcp_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
                       ucs_min(uct_tcp_keepalive_time(keepalive) * 1000l, INT32_MAX));
}

int uct_tcp_note_send(int fd, uint32_t magic, const void *body, size_t length)
{
    uct_tcp_note_header_t header = {.magic = magic, .length = length};
    struct iovec iov[]           = {{&header, sizeof(header)}, {(void *)body, length}};
    ssize_t sent = sendmsg(fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = 2}, MSG_NOSIGNAL);

    if (sent < 0) {
        return errno;
    }
    /* The socket's buffer is empty, so only a kernel out of memory takes a part. */
    return ((size_t)sent == sizeof(header) + length) ? 0 : ENOBUFS;
}

static ucs_status_t uct_tcp_note_fill(int fd, uct_tcp_note_t *note, void *buffer, size_t length)
{
    ssize_t received = recv(fd, buffer, length, 0);

    if (received > 0) {
        note->received += received;
        return ((size_t)received == length) ? UCS_OK : UCS_INPROGRESS;
    }
    if ((received < 0) && ((errno == EAGAIN) || (errno == EINTR))) {
        return UCS_INPROGRESS;
    }
    return uct_tcp_loss_status((received < 0) ? errno : 0);
}

ucs_status_t uct_tcp_note_recv(int fd, uct_tcp_note_t *note, size_t max_length)
{
    if (note->received < sizeof(note->header)) {
        ucs_status_t status = uct_tcp_note_fill(fd, note, (char *)&note->header + note->received,
                                                sizeof(note->header) - note->received);
        if ((status != UCS_OK) || (note->header.length == 0)) {
            return status;
        }
        if (note->header.length > max_length) {
            return UCS_ERR_OUT_OF_RANGE;
        }

        note->body = malloc(note->header.length);
        if (note->body == NULL) {
            return uct_tcp_fail("allocate a handshake message");
        }
    }

    size_t offset = note->received - sizeof(note->header);
    return uct_tcp_note_fill(fd, note, (char *)note->body + offset, note->header.length - offset);
}

void uct_tcp_note_reset(uct_tcp_note_t *note)
{
    free(note->body);
    *note = (uct_tcp_note_t){0};
}

ucs_status_t uct_tcp_loss_status(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
        errno = error;
        uct_tcp_fail("use a socket");
        return UCS_ERR_NO_MEMORY;
    case 0:
    case ECONNRESET:
    case ECONNREFUSED:
    case EPIPE:
        return UCS_ERR_CONNECTION_RESET;
    case ETIMEDOUT:
    case EHOSTUNREACH: /* An open connection reports these two only once it has timed out. */
    case ENETUNREACH:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    default:
        return UCS_ERR_IO_ERROR;
    }
}
