/*
 * tcp_history.h - the last bytes of a stream, kept in a ring in case they have to be sent again.
 */
#ifndef UCT_TCP_HISTORY_H
#define UCT_TCP_HISTORY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#define UCT_TCP_HISTORY_MIN (16 * 1024ul)

/** All zero is an empty one. */
typedef struct uct_tcp_history {
    char *ring;
    size_t capacity;     /* A power of two, or 0. */
    uint64_t start, end; /* It has these bytes of the stream. */
} uct_tcp_history_t;

static inline bool uct_tcp_history_has_room(const uct_tcp_history_t *history, size_t length)
{
    return history->end - history->start + length <= history->capacity;
}

/**
 * Adds the first @a length bytes of @a iov. If they do not fit, it forgets all before the position
 * @a needed, which may lie among them, and grows if it must. False if memory has run out.
 */
bool uct_tcp_history_add(uct_tcp_history_t *history, const struct iovec *iov, size_t length,
                         uint64_t needed);

/** Points @a iov at the last @a length bytes. */
void uct_tcp_history_last(const uct_tcp_history_t *history, size_t length, struct iovec iov[2]);

/** Forgets everything, and frees the ring. */
void uct_tcp_history_clear(uct_tcp_history_t *history);

#endif
