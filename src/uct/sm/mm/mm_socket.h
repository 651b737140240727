/*
 * mm_socket.h - what shared memory cannot do: wake a peer, notice its death, pass it a descriptor.
 *
 * All three use datagram sockets with abstract names. These leave no file, cross pid, IPC, mount
 * and user namespaces, and need no descriptor per peer.
 */
#ifndef UCT_MM_SOCKET_H
#define UCT_MM_SOCKET_H

#include <ucs/type/status.h>

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/**
 * Names a process, and the socket ("agent") that it keeps open: its pid above 32 random bits.
 * The kernel drops the name when the process ends, and not while it is merely stopped.
 */
typedef uint64_t uct_mm_process_t;

/** The address of a signal socket. Anyone can list names, so it hears only those with the key. */
typedef struct uct_mm_signal {
    uint64_t name;
    uint32_t key;
} uct_mm_signal_t;

/** Returns a new descriptor for the segment with @a stamp, or -1. */
typedef int (*uct_mm_agent_lookup_t)(uint32_t stamp);

static inline pid_t uct_mm_process_pid(uct_mm_process_t process)
{
    return process >> 32;
}

/** Logs that @a what failed with errno, naming the limit if one was hit. Returns the status. */
ucs_status_t uct_mm_sys_error(const char *what);

/** Opens a socket with no name, for uct_mm_process_is_gone(). */
ucs_status_t uct_mm_socket_open(int *fd_p);

/** Closes the socket unless it is -1, which is what the calls here leave when they fail. */
void uct_mm_socket_close(int *fd_p);

ucs_status_t uct_mm_agent_open(uct_mm_process_t *process_p, int *fd_p);

/** Answers the requests that have reached the agent @a fd, if they come from this user. */
void uct_mm_agent_serve(int fd, uct_mm_agent_lookup_t lookup);

/** Asks an agent for a segment's descriptor. UCS_ERR_UNREACHABLE if it does not give one. */
ucs_status_t uct_mm_agent_ask(uct_mm_process_t process, uint32_t stamp, int *fd_p);

/** Also true of a process in another network namespace. Does not disturb a live one. */
bool uct_mm_process_is_gone(int fd, uct_mm_process_t process);

ucs_status_t uct_mm_signal_open(uct_mm_signal_t *signal, int *fd_p);

/** Makes the socket at @a signal readable, if it still exists. */
void uct_mm_signal_send(int fd, uct_mm_signal_t signal);

void uct_mm_signal_drain(int fd);

#endif
