/*
 * tcp_history.c - see tcp_history.h. A byte's place in the ring is its position, modulo the size.
 */
#include <uct/tcp/tcp_history.h>

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

void uct_tcp_history_last(const uct_tcp_history_t *history, size_t length, struct iovec iov[2])
{
    size_t offset = (history->end - length) & (history->capacity - 1);
    size_t first  = ucs_min(length, history->capacity - offset);

    iov[0] = (struct iovec){history->ring + offset, first};
    iov[1] = (struct iovec){history->ring, length - first};
}

/* Adds the bytes of @a iov from @a offset up to @a length, for which there is room. */
static void uct_tcp_history_copy(uct_tcp_history_t *history, const struct iovec *iov, size_t offset,
                                 size_t length)
{
    for (length -= offset; length != 0;) {
        if (offset >= iov->iov_len) {
            offset -= (iov++)->iov_len;
            continue;
        }

        size_t place = history->end & (history->capacity - 1);
        size_t part  = ucs_min(ucs_min(length, iov->iov_len - offset), history->capacity - place);
        memcpy(history->ring + place, (const char *)iov->iov_base + offset, part);
        history->end += part;
        offset += part;
        length -= part;
    }
}

/* A quarter stays free, or the caller would have to find out what is needed at every write. */
static bool uct_tcp_history_grow(uct_tcp_history_t *history, size_t length)
{
    size_t kept             = history->end - history->start;
    uct_tcp_history_t grown = {.capacity = ucs_max(history->capacity, UCT_TCP_HISTORY_MIN),
                               .start    = history->start,
                               .end      = history->start};
    struct iovec iov[2];

    while (kept + length > grown.capacity / 4 * 3) {
        grown.capacity *= 2;
    }
    if (grown.capacity == history->capacity) {
        return true;
    }

    grown.ring = malloc(grown.capacity);
    if (grown.ring == NULL) {
        return false;
    }
    if (kept != 0) {
        uct_tcp_history_last(history, kept, iov);
        uct_tcp_history_copy(&grown, iov, 0, kept);
    }
    free(history->ring);
    *history = grown;
    return true;
}

bool uct_tcp_history_add(uct_tcp_history_t *history, const struct iovec *iov, size_t length,
                         uint64_t needed)
{
    size_t skipped = 0;

    if (!uct_tcp_history_has_room(history, length)) {
        if (history->capacity != 0) {
            history->start = ucs_max(history->start, needed);
            skipped        = ucs_max(history->start, history->end) - history->end;
            history->end += skipped;
        }
        if (!uct_tcp_history_grow(history, length - skipped)) {
            return false;
        }
    }
    uct_tcp_history_copy(history, iov, skipped, length);
    return true;
}

void uct_tcp_history_clear(uct_tcp_history_t *history)
{
    free(history->ring);
    *history = (uct_tcp_history_t){.start = history->end, .end = history->end};
}
