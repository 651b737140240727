/*
 * mm_socket.c - agents and signal sockets. No call here blocks, except uct_mm_agent_ask().
 */
#include "mm_socket.h"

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

#define UCT_MM_ASK_TIMEOUT_SEC 10
#define UCT_MM_ASK_POLL_MSEC   50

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

static int uct_mm_socket(void)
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

ucs_status_t uct_mm_agent_open(uct_mm_process_t *process_p, int *fd_p)
{
    int on = 1;

    *process_p = ((uint64_t)getpid() << 32) | (uint32_t)ucs_random_u64();
    return uct_mm_socket_listen(*process_p, SO_PASSCRED, &on, sizeof(on), fd_p);
}

/* Copies the first control message to @a value, if it is of the given type and length. */
static bool uct_mm_control_get(struct msghdr *msg, int type, void *value, size_t length)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(msg);

    if ((control == NULL) || (control->cmsg_level != SOL_SOCKET) || (control->cmsg_type != type) ||
        (control->cmsg_len != CMSG_LEN(length))) {
        return false;
    }
    memcpy(value, CMSG_DATA(control), length);
    return true;
}

/* An answer with no descriptor in it is a refusal. */
static void uct_mm_agent_answer(int fd, const struct msghdr *request, int file)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(file))] = {0};
    struct msghdr answer = {.msg_name = request->msg_name, .msg_namelen = request->msg_namelen};

    if (file >= 0) {
        answer.msg_control      = control;
        answer.msg_controllen   = sizeof(control);
        *CMSG_FIRSTHDR(&answer) = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(file)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&answer)), &file, sizeof(file));
    }
    if (sendmsg(fd, &answer, MSG_NOSIGNAL) < 0) {
        ucs_diag("cannot answer a request for shared memory: %m");
    }
}

void uct_mm_agent_serve(int fd, uct_mm_agent_lookup_t lookup)
{
    /* The credentials fill the buffer, so the kernel discards any descriptor that was sent. */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct sockaddr_un from;
    struct ucred peer;
    uint32_t stamp;
    struct iovec iov      = {&stamp, sizeof(stamp)};
    struct msghdr request = {.msg_name       = &from,
                             .msg_namelen    = sizeof(from),
                             .msg_iov        = &iov,
                             .msg_iovlen     = 1,
                             .msg_control    = control,
                             .msg_controllen = sizeof(control)};

    if ((recvmsg(fd, &request, MSG_CMSG_CLOEXEC) != sizeof(stamp)) ||
        !uct_mm_control_get(&request, SCM_CREDENTIALS, &peer, sizeof(peer))) {
        return;
    }

    bool same_user = (peer.uid == geteuid()) && (peer.uid != UCT_MM_OVERFLOW_UID);
    int file       = same_user ? lookup(stamp) : -1;

    uct_mm_agent_answer(fd, &request, file);
    if (file >= 0) {
        close(file);
    }
}

static ucs_status_t uct_mm_agent_take_answer(int fd, int *fd_p)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*fd_p))];
    struct msghdr answer = {.msg_control = control, .msg_controllen = CMSG_LEN(sizeof(*fd_p))};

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

/* Being connected, @a fd hears only the agent; connecting again tells whether that still lives. */
static ucs_status_t uct_mm_agent_converse(int fd, uct_mm_process_t process, uint32_t stamp,
                                          int *fd_p)
{
    ucs_time_t deadline = ucs_get_time() + ucs_time_from_sec(UCT_MM_ASK_TIMEOUT_SEC);
    ucs_status_t status = UCS_INPROGRESS;
    bool asked          = false;

    while (status == UCS_INPROGRESS) {
        if (uct_mm_process_is_gone(fd, process) || (ucs_get_time() > deadline)) {
            return UCS_ERR_UNREACHABLE;
        }

        asked = asked || (send(fd, &stamp, sizeof(stamp), MSG_NOSIGNAL) >= 0);
        poll(&(struct pollfd){.fd = fd, .events = asked ? POLLIN : POLLOUT}, 1,
             UCT_MM_ASK_POLL_MSEC);
        status = uct_mm_agent_take_answer(fd, fd_p);
    }
    return status;
}

ucs_status_t uct_mm_agent_ask(uct_mm_process_t process, uint32_t stamp, int *fd_p)
{
    struct sockaddr any_name = {.sa_family = AF_UNIX};
    int fd;

    ucs_status_t status = uct_mm_socket_open(&fd);
    if (status != UCS_OK) {
        return status;
    }

    status = (bind(fd, &any_name, sizeof(any_name.sa_family)) == 0)
                 ? uct_mm_agent_converse(fd, process, stamp, fd_p)
                 : uct_mm_sys_error("name a local socket for shared memory");
    close(fd);
    return status;
}

bool uct_mm_process_is_gone(int fd, uct_mm_process_t process)
{
    uct_mm_sockaddr_t addr = uct_mm_sockaddr(process);

    return (connect(fd, (struct sockaddr *)&addr.un, addr.length) != 0) && (errno == ECONNREFUSED);
}

ucs_status_t uct_mm_signal_open(uct_mm_signal_t *signal, int *fd_p)
{
    *signal = (uct_mm_signal_t){.name = ucs_random_u64(), .key = ucs_random_u64()};

    struct sock_filter only_the_key[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(signal->key), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, sizeof(signal->key)),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ucs_static_array_size(only_the_key), only_the_key};

    return uct_mm_socket_listen(signal->name, SO_ATTACH_FILTER, &filter, sizeof(filter), fd_p);
}

static bool uct_mm_signal_would_block(int fd, uct_mm_signal_t signal)
{
    uct_mm_sockaddr_t addr = uct_mm_sockaddr(signal.name);

    return (sendto(fd, &signal.key, sizeof(signal.key), MSG_NOSIGNAL, (struct sockaddr *)&addr.un,
                   addr.length) < 0) &&
           (errno == EAGAIN);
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
