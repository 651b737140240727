/* channel.c - the socket over which two processes of a tool find each other and keep in step. */

#include "channel.h"
#include "tool.h"

#include <ucs/sys/sock.h>

#include <endian.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CONNECT_TRIES    60
#define CONNECT_PAUSE_US 50000

/* Addresses and keys are far shorter. Padding to it also covers a peer that sends too little. */
#define MAX_BLOCK 65536

__attribute__((noreturn)) static void peer_is_gone(void)
{
    tool_fail("the other side has gone; its output may say why");
}

static void enable(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static struct addrinfo *resolve(const char *host, int family, uint16_t port)
{
    struct addrinfo hints = {
        .ai_family = family, .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE};
    struct addrinfo *list;
    char service[8];

    snprintf(service, sizeof(service), "%u", port);
    int error = getaddrinfo(host, service, &hints, &list);
    if (error != 0) {
        tool_fail("cannot find an IPv%d address for '%s': %s", (family == AF_INET) ? 4 : 6,
                  host ? host : "this host", gai_strerror(error));
    }
    return list;
}

int channel_accept(int family, uint16_t port)
{
    struct addrinfo *any = resolve(NULL, family, port);
    int listener         = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (listener >= 0) {
        enable(listener, SOL_SOCKET, SO_REUSEADDR);
    }
    if ((listener < 0) || (bind(listener, any->ai_addr, any->ai_addrlen) != 0) ||
        (listen(listener, 1) != 0)) {
        tool_fail("cannot listen on port %u: %m%s", port,
                  (errno == EADDRINUSE) ? "; choose another with -p" : "");
    }
    freeaddrinfo(any);
    printf("Waiting for connection...\n");
    tool_flush_output();

    struct sockaddr_storage peer;
    socklen_t length = sizeof(peer);
    int fd = TEMP_FAILURE_RETRY(accept4(listener, (struct sockaddr *)&peer, &length, SOCK_CLOEXEC));
    if (fd < 0) {
        tool_fail("cannot accept a client: %m");
    }
    close(listener);

    char text[UCS_SOCKADDR_STRING_LEN];
    printf("Accepted connection from %s\n",
           ucs_sockaddr_str((struct sockaddr *)&peer, text, sizeof(text)));
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    return fd;
}

/* Returns -1 and the last errno if no address of the list answers. */
static int connect_to_any(const struct addrinfo *list)
{
    for (; list != NULL; list = list->ai_next) {
        int fd = socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if ((fd < 0) || (connect(fd, list->ai_addr, list->ai_addrlen) == 0)) {
            return fd;
        }

        int error = errno;
        close(fd);
        errno = error;
    }
    return -1;
}

int channel_connect(const char *host, int family, uint16_t port)
{
    struct addrinfo *list = resolve(host, family, port);
    int fd;

    for (int tries = 1; (fd = connect_to_any(list)) < 0; tries++) {
        if ((errno != ECONNREFUSED) || (tries == CONNECT_TRIES)) {
            tool_fail("cannot connect to %s port %u: %m%s", host, port,
                      (errno == ECONNREFUSED) ? "; start the server there first" : "");
        }
        usleep(CONNECT_PAUSE_US);
    }
    freeaddrinfo(list);
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    return fd;
}

pid_t channel_fork(int *channel_p)
{
    pid_t parent = getpid();
    int ends[2];
    pid_t pid;

    tool_flush_output();
    if ((socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) || ((pid = fork()) < 0)) {
        tool_fail("cannot start a second process: %m");
    }
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) {
            peer_is_gone();
        }
    }
    *channel_p = ends[pid == 0];
    close(ends[pid != 0]);
    return pid;
}

void channel_send(int channel, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent = TEMP_FAILURE_RETRY(
            send(channel, (const char *)data + done, length - done, MSG_NOSIGNAL));
        if (sent < 0) {
            peer_is_gone();
        }
        done += sent;
    }
}

void channel_recv(int channel, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t received = TEMP_FAILURE_RETRY(recv(channel, (char *)data + done, length - done, 0));
        if (received <= 0) {
            peer_is_gone();
        }
        done += received;
    }
}

void *channel_exchange(int channel, const void *data, size_t length)
{
    void *block     = tool_alloc(1, MAX_BLOCK);
    uint64_t header = htole64(length);

    if (channel == CHANNEL_LOOPBACK) {
        return memcpy(block, data, length);
    }

    channel_send(channel, &header, sizeof(header));
    channel_send(channel, data, length);
    channel_recv(channel, &header, sizeof(header));
    if (le64toh(header) > MAX_BLOCK) {
        tool_fail("the other side sent something that is no address");
    }
    channel_recv(channel, block, le64toh(header));
    return block;
}

void channel_sync(int channel)
{
    free(channel_exchange(channel, "", 0));
}

bool channel_is_readable(int channel)
{
    return poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, 0) > 0;
}

void channel_watch(int channel, int fd, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = channel, .events = POLLRDHUP}, {.fd = fd, .events = POLLIN}};

    if ((poll(fds, 2, timeout_ms) > 0) && (fds[0].revents != 0)) {
        peer_is_gone();
    }
}
