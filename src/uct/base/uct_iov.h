/*
 * uct_iov.h - walking a list of uct_iov_t. No transport has strides, so each entry is one buffer.
 */
#ifndef UCT_IOV_H
#define UCT_IOV_H

#include <uct/api/uct.h>

#include <string.h>
#include <sys/uio.h>

BEGIN_C_DECLS

static inline size_t uct_iov_length(const uct_iov_t *iov)
{
    return iov->length * iov->count;
}

static inline size_t uct_iov_total_length(const uct_iov_t *iov, size_t iovcnt)
{
    size_t length = 0;

    for (size_t i = 0; i < iovcnt; ++i) {
        length += uct_iov_length(&iov[i]);
    }
    return length;
}

/** Copies the buffers to @a dest, one after another, and returns their total length. */
static inline size_t uct_iov_gather(void *dest, const uct_iov_t *iov, size_t iovcnt)
{
    size_t offset = 0;

    for (size_t i = 0; i < iovcnt; ++i) {
        size_t length = uct_iov_length(&iov[i]);
        if (length != 0) {
            memcpy((char *)dest + offset, iov[i].buffer, length);
            offset += length;
        }
    }
    return offset;
}

/**
 * Describe at most @a *length_p bytes of the list, from @a offset on, in the system's form.
 * @a out has room for @a iovcnt entries, and gets no empty one.
 *
 * @return The number of entries. @a *length_p becomes their total length.
 */
static inline size_t uct_iov_to_iovec(struct iovec *out, const uct_iov_t *iov, size_t iovcnt,
                                      size_t offset, size_t *length_p)
{
    size_t count = 0;
    size_t room  = *length_p;

    for (size_t i = 0; (i < iovcnt) && (room != 0); ++i) {
        size_t length = uct_iov_length(&iov[i]);
        if (offset >= length) {
            offset -= length;
            continue;
        }

        out[count].iov_base = (char *)iov[i].buffer + offset;
        out[count].iov_len  = (length - offset < room) ? (length - offset) : room;
        room -= out[count++].iov_len;
        offset = 0;
    }
    *length_p -= room;
    return count;
}

END_C_DECLS

#endif
