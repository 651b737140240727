/*
 * channel.h - the socket over which two processes of a tool find each other and keep in step.
 *
 * Losing the peer is fatal in every call.
 */
#ifndef TOOLS_CHANNEL_H
#define TOOLS_CHANNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/** The channel of a process that is its own peer. Exchanges return their input. */
#define CHANNEL_LOOPBACK (-1)

/** Waits for one client. @a family is AF_INET or AF_INET6. */
int channel_accept(int family, uint16_t port);

/** Connects to a server, giving it a few seconds to start listening. */
int channel_connect(const char *host, int family, uint16_t port);

/** Like fork(), with a channel between the two. The child dies with its parent. */
pid_t channel_fork(int *channel_p);

void channel_send(int channel, const void *data, size_t length);
void channel_recv(int channel, void *data, size_t length);

/** Trades a small block for the peer's, which the caller frees. */
void *channel_exchange(int channel, const void *data, size_t length);

/** Returns once the peer has called it too. */
void channel_sync(int channel);

/** Whether channel_recv() would not have to wait. */
bool channel_is_readable(int channel);

/** Checks that the peer is there, after waiting up to @a timeout_ms for @a fd (or -1) to be
 * readable. */
void channel_watch(int channel, int fd, int timeout_ms);

#endif
