/*
 * mm_socket.h - what shared memory cannot do: wake a peer, probe it, pass it a descriptor.
 *
 * All three use datagram sockets with abstract names. These leave no file, and cross pid, IPC,
 * mount and user namespaces. Where such a name is unknown, the process's door is tried; see
 * mm_door.h.
 */
#ifndef UCT_MM_SOCKET_H
#define UCT_MM_SOCKET_H

#include <ucs/type/status.h>

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/** How long a peer may take to answer, as it does if it is stopped. */
#define UCT_MM_ASK_TIMEOUT_SEC 10

/**
 * Names a process, and the socket ("agent") that it keeps open: its pid above 32 random bits.
 * The kernel drops the name when the process ends, and not while it is merely stopped.
 */
typedef uint64_t uct_mm_process_t;

/** The address of a signal socket. Anyone can list names, so it hears only those with the key. */
typedef struct uct_mm_signal {
    uct_mm_process_t process;
    uint32_t name; /**< Never 0. */
    uint32_t key;
} uct_mm_signal_t;

typedef enum {
    UCT_MM_REQUEST_NONE,  /**< From a stranger, or malformed. */
    UCT_MM_REQUEST_FILE,  /**< For the descriptor whose stamp is the value. */
    UCT_MM_REQUEST_SIGNAL /**< To pass on to the signal socket whose name is the value. */
} uct_mm_request_kind_t;

typedef struct uct_mm_request {
    uint32_t kind;
    uint32_t value;
} uct_mm_request_t;

static inline pid_t uct_mm_process_pid(uct_mm_process_t process)
{
    return process >> 32;
}

/** Logs that @a what failed with errno, naming the limit if one was hit. Returns the status. */
ucs_status_t uct_mm_sys_error(const char *what);

/** A socket with no name, or -1 and errno. */
int uct_mm_socket(void);

/** The same, for uct_mm_process_is_gone(). It logs a failure. */
ucs_status_t uct_mm_socket_open(int *fd_p);

/** Closes the descriptor unless it is -1, which is what the calls here leave when they fail. */
void uct_mm_socket_close(int *fd_p);

/** Names this process, and opens the socket on which it takes requests. */
ucs_status_t uct_mm_request_listen(uct_mm_process_t *process_p, int *fd_p);

/** False if none is waiting. The caller closes @a reply_p, which may be -1. */
bool uct_mm_request_take(int fd, uct_mm_request_t *request, int *reply_p);

void uct_mm_request_answer(int reply, int file);

/** Asks an agent for a descriptor. UCS_ERR_UNREACHABLE if it does not give one. */
ucs_status_t uct_mm_request_file(uct_mm_process_t process, uint32_t stamp, int *fd_p);

/** Also true of a process that is out of reach. Does not disturb a live one. */
bool uct_mm_process_is_gone(int fd, uct_mm_process_t process);

ucs_status_t uct_mm_signal_open(uct_mm_process_t process, uct_mm_signal_t *signal, int *fd_p);

/** Makes the socket at @a signal readable, if it still exists. */
void uct_mm_signal_send(int fd, uct_mm_signal_t signal);

void uct_mm_signal_drain(int fd);

#endif
