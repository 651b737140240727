/*
 * mm_socket.c - requests and signals. No call here blocks, except uct_mm_request_file().
 */
#include "mm_socket.h"
#include "mm_door.h"

#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>
#include <ucs/time/time.h>

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define UCT_MM_ASK_POLL_MSEC 50

/* A user namespace shows every user that it does not map as this one, so it proves nothing. */
#define UCT_MM_OVERFLOW_UID 65534

typedef struct {
    struct sockaddr_un un;
    socklen_t length;
} uct_mm_sockaddr_t;

static uct_mm_sockaddr_t uct_mm_sockaddr(uint64_t name)
{
    uct_mm_sockaddr_t addr = {.un.sun_family = AF_UNIX};

    addr.length = offsetof(struct sockaddr_un, sun_path) + 1 +
                  sprintf(addr.un.sun_path + 1, "weft-mm-%016" PRIx64, name);
    return addr;
}

ucs_status_t uct_mm_sys_error(const char *what)
{
    int error = errno;

    ucs_error("cannot %s: %s%s", what, strerror(error), ucs_errno_hint(error));
    return ucs_errno_status(error);
}

int uct_mm_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

ucs_status_t uct_mm_socket_open(int *fd_p)
{
    *fd_p = uct_mm_socket();
    return (*fd_p >= 0) ? UCS_OK : uct_mm_sys_error("open a local socket for shared memory");
}

void uct_mm_socket_close(int *fd_p)
{
    if (*fd_p >= 0) {
        close(*fd_p);
        *fd_p = -1;
    }
}

static ucs_status_t uct_mm_socket_listen(uint64_t name, int option, const void *value,
                                         socklen_t value_length, int *fd_p)
{
    uct_mm_sockaddr_t addr = uct_mm_sockaddr(name);
    ucs_status_t status    = uct_mm_socket_open(fd_p);
    if (status != UCS_OK) {
        return status;
    }

    /* Both options only keep strangers out, and an agent without its own answers nobody. */
    if (setsockopt(*fd_p, SOL_SOCKET, option, value, value_length) != 0) {
        ucs_diag("cannot set option %d of a local socket: %m", option);
    }
    if (bind(*fd_p, (struct sockaddr *)&addr.un, addr.length) != 0) {
        status = uct_mm_sys_error("name a local socket for shared memory");
        uct_mm_socket_close(fd_p);
    }
    return status;
}

ucs_status_t uct_mm_request_listen(uct_mm_process_t *process_p, int *fd_p)
{
    int on = 1;

    *process_p = ((uint64_t)getpid() << 32) | (uint32_t)ucs_random_u64();
    return uct_mm_socket_listen(*process_p, SO_PASSCRED, &on, sizeof(on), fd_p);
}

/* Copies a control message to @a value, if there is one of the given type and length. */
static bool uct_mm_control_get(struct msghdr *msg, int type, void *value, size_t length)
{
    for (struct cmsghdr *each = CMSG_FIRSTHDR(msg); each != NULL; each = CMSG_NXTHDR(msg, each)) {
        if ((each->cmsg_level == SOL_SOCKET) && (each->cmsg_type == type) &&
            (each->cmsg_len == CMSG_LEN(length))) {
            memcpy(value, CMSG_DATA(each), length);
            return true;
        }
    }
    return false;
}

static bool uct_mm_send_with_file(int fd, void *data, size_t length, int file)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(file))] = {0};
    struct msghdr msg = {.msg_iov        = &(struct iovec){data, length},
                         .msg_iovlen     = 1,
                         .msg_control    = control,
                         .msg_controllen = sizeof(control)};

    *CMSG_FIRSTHDR(&msg) = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(file)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&msg)), &file, sizeof(file));
    return sendmsg(fd, &msg, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

bool uct_mm_request_take(int fd, uct_mm_request_t *request, int *reply_p)
{
    /* There is room for exactly one descriptor, so the kernel discards any others. */
    _Alignas(
        struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
    struct msghdr msg = {.msg_iov     = &(struct iovec){request, sizeof(*request)},
                         .msg_iovlen  = 1,
                         .msg_control = control,
                         .msg_controllen =
                             CMSG_SPACE(sizeof(struct ucred)) + CMSG_LEN(sizeof(int))};
    struct ucred peer;

    ssize_t length = recvmsg(fd, &msg, MSG_CMSG_CLOEXEC);
    if (length < 0) {
        return false;
    }

    if (!uct_mm_control_get(&msg, SCM_RIGHTS, reply_p, sizeof(*reply_p))) {
        *reply_p = -1;
    }
    if ((length != sizeof(*request)) ||
        !uct_mm_control_get(&msg, SCM_CREDENTIALS, &peer, sizeof(peer)) ||
        (peer.uid != geteuid()) || (peer.uid == UCT_MM_OVERFLOW_UID)) {
        request->kind = UCT_MM_REQUEST_NONE;
    }
    return true;
}

void uct_mm_request_answer(int reply, int file)
{
    if (!uct_mm_send_with_file(reply, &(char){0}, 1, file)) {
        ucs_diag("cannot answer a request for shared memory: %m");
    }
}

/* A hang-up is a refusal, or the agent's death. */
static ucs_status_t uct_mm_request_take_answer(int fd, int *fd_p)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*fd_p))];
    struct msghdr answer = {.msg_iov        = &(struct iovec){&(char){0}, 1},
                            .msg_iovlen     = 1,
                            .msg_control    = control,
                            .msg_controllen = CMSG_LEN(sizeof(*fd_p))};

    if (recvmsg(fd, &answer, MSG_CMSG_CLOEXEC) < 0) {
        return ((errno == EAGAIN) || (errno == EINTR)) ? UCS_INPROGRESS : UCS_ERR_UNREACHABLE;
    }
    if (uct_mm_control_get(&answer, SCM_RIGHTS, fd_p, sizeof(*fd_p))) {
        return UCS_OK;
    }
    if (answer.msg_flags & MSG_CTRUNC) {
        errno = EMFILE;
        return uct_mm_sys_error("receive a peer's shared memory");
    }
    return UCS_ERR_UNREACHABLE;
}

/* The answer comes through a pair of sockets, since the agent may not see our names. */
static ucs_status_t uct_mm_request_converse(int fd, int pair[2], uct_mm_process_t process,
                                            uint32_t stamp, int *fd_p)
{
    ucs_time_t deadline      = ucs_get_time() + ucs_time_from_sec(UCT_MM_ASK_TIMEOUT_SEC);
    uct_mm_request_t request = {UCT_MM_REQUEST_FILE, stamp};
    ucs_status_t status      = UCS_INPROGRESS;

    while (status == UCS_INPROGRESS) {
        /* The probe also connects the socket. */
        if (uct_mm_process_is_gone(fd, process) || (ucs_get_time() > deadline)) {
            return UCS_ERR_UNREACHABLE;
        }
        if ((pair[1] >= 0) && uct_mm_send_with_file(fd, &request, sizeof(request), pair[1])) {
            uct_mm_socket_close(&pair[1]);
        }

        struct pollfd event = {.fd = pair[0], .events = POLLIN};
        if ((pair[1] >= 0) && (errno == EAGAIN)) {
            event = (struct pollfd){.fd = fd, .events = POLLOUT};
        }
        poll(&event, 1, UCT_MM_ASK_POLL_MSEC);
        status = uct_mm_request_take_answer(pair[0], fd_p);
    }
    return status;
}

ucs_status_t uct_mm_request_file(uct_mm_process_t process, uint32_t stamp, int *fd_p)
{
    int fd, pair[2];

    ucs_status_t status = uct_mm_socket_open(&fd);
    if (status != UCS_OK) {
        return status;
    }

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0) {
        status = uct_mm_request_converse(fd, pair, process, stamp, fd_p);
        uct_mm_socket_close(&pair[0]);
        uct_mm_socket_close(&pair[1]);
    } else {
        status = uct_mm_sys_error("open a local socket for shared memory");
    }
    close(fd);
    return status;
}

static bool uct_mm_door_is_gone(int fd, uct_mm_process_t process)
{
    struct sockaddr_un door;

    return !uct_mm_door_address(process, &door) ||
           ((connect(fd, (struct sockaddr *)&door, sizeof(door)) != 0) &&
            ((errno == ECONNREFUSED) || (errno == ENOENT) || (errno == EACCES)));
}

bool uct_mm_process_is_gone(int fd, uct_mm_process_t process)
{
    uct_mm_sockaddr_t addr = uct_mm_sockaddr(process);

    return (connect(fd, (struct sockaddr *)&addr.un, addr.length) != 0) &&
           (errno == ECONNREFUSED) && uct_mm_door_is_gone(fd, process);
}

ucs_status_t uct_mm_signal_open(uct_mm_process_t process, uct_mm_signal_t *signal, int *fd_p)
{
    *signal = (uct_mm_signal_t){process, ucs_random_u64() | 1, ucs_random_u64()};

    struct sock_filter only_the_key[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(signal->key), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, sizeof(signal->key)),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ucs_static_array_size(only_the_key), only_the_key};

    return uct_mm_socket_listen(process ^ signal->name, SO_ATTACH_FILTER, &filter, sizeof(filter),
                                fd_p);
}

static bool uct_mm_signal_would_block(int fd, uct_mm_signal_t signal)
{
    uct_mm_sockaddr_t addr   = uct_mm_sockaddr(signal.process ^ signal.name);
    uct_mm_request_t request = {UCT_MM_REQUEST_SIGNAL, signal.name};

    ssize_t sent = sendto(fd, &signal.key, sizeof(signal.key), MSG_NOSIGNAL,
                          (struct sockaddr *)&addr.un, addr.length);
    if ((sent < 0) && (errno == ECONNREFUSED) && uct_mm_door_address(signal.process, &addr.un)) {
        sent = sendto(fd, &request, sizeof(request), MSG_NOSIGNAL, (struct sockaddr *)&addr.un,
                      sizeof(addr.un));
    }
    return (sent < 0) && (errno == EAGAIN);
}

void uct_mm_signal_send(int fd, uct_mm_signal_t signal)
{
    /* Either the peer's queue is full, and it is readable already, or signals that other peers
     * have not read fill our send buffer. A new socket has an empty one. */
    if (uct_mm_signal_would_block(fd, signal) && ((fd = uct_mm_socket()) >= 0)) {
        uct_mm_signal_would_block(fd, signal);
        close(fd);
    }
}

void uct_mm_signal_drain(int fd)
{
    uint32_t key;

    while (recv(fd, &key, sizeof(key), 0) >= 0) {
    }
}
