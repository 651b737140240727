/*
 * dt.h - a cursor over a user's buffer, whatever its datatype, seen as a row of packed bytes.
 */
#ifndef UCP_DT_H
#define UCP_DT_H

#include <ucp/base/types.h>
#include <ucs/sys/copy.h>

#include <string.h>

/* A user's generic datatype. Its address, with the class in the low bits, is the ucp_datatype_t. */
typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
} ucp_dt_generic_t;

typedef enum {
    UCP_DT_CONTIG,
    UCP_DT_IOV,
    UCP_DT_DISCARD, /* takes bytes and stores none */
    UCP_DT_GENERIC,
    UCP_DT_GENERIC_DISCARD /* the same, and the user's datatype has yet to be told of the end */
} ucp_dt_kind_t;

typedef struct {
    size_t length; /* packed size */
    size_t offset; /* bytes passed so far */
    ucp_dt_kind_t kind;
    union {
        char *buffer;
        struct {
            const ucp_dt_iov_t *entry;
            size_t offset; /* within that entry */
        } iov;
        /* The functions are copied, since the user may destroy a datatype that is in use. */
        struct {
            void *state;
            union {
                size_t (*pack)(void *state, size_t offset, void *dest, size_t max);
                ucs_status_t (*unpack)(void *state, size_t offset, const void *data, size_t length);
            };
            void (*finish)(void *state);
        } generic;
    };
} ucp_dt_cursor_t;

typedef enum {
    UCP_DT_SEND,
    UCP_DT_RECV
} ucp_dt_direction_t;

#define UCP_DT_BYTES ucp_dt_make_contig(1)

ucs_status_t ucp_dt_open_scattered(ucp_dt_cursor_t *cursor, const void *buffer, size_t count,
                                   ucp_datatype_t datatype, ucp_dt_direction_t direction);
ucs_status_t ucp_dt_unpack_scattered(ucp_dt_cursor_t *cursor, const void *data, size_t length);

/* Gives a generic datatype bytes that the cursor has passed already. */
ucs_status_t ucp_dt_unpack_generic(ucp_dt_cursor_t *cursor, size_t offset, const void *data,
                                   size_t length);
void ucp_dt_close_generic(ucp_dt_cursor_t *cursor);

/* Packs up to max bytes and returns how many. Only a generic type may stop short. */
size_t ucp_dt_pack(ucp_dt_cursor_t *cursor, void *dest, size_t max);

/*
 * Points up to max_iov entries at the next length bytes of an iov cursor, and passes those. Returns
 * how many it took; or 0 if they do not suffice, and then the cursor is of no further use.
 */
size_t ucp_dt_list(ucp_dt_cursor_t *cursor, size_t length, uct_iov_t *iov, size_t max_iov);

/* Where a contiguous or iov cursor with bytes left stands, and how many of them lie together. */
ucp_dt_iov_t ucp_dt_next_run(const ucp_dt_cursor_t *cursor);

/* Passes bytes of such a cursor that someone else has moved. */
void ucp_dt_skip(ucp_dt_cursor_t *cursor, size_t length);

static inline bool ucp_dt_is_contig(ucp_datatype_t datatype)
{
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
}

static inline size_t ucp_dt_contig_length(ucp_datatype_t datatype, size_t count)
{
    return count * (datatype >> UCP_DATATYPE_SHIFT);
}

static inline void ucp_dt_open_contig(ucp_dt_cursor_t *cursor, const void *buffer, size_t length)
{
    cursor->kind   = UCP_DT_CONTIG;
    cursor->buffer = (char *)buffer;
    cursor->length = length;
    cursor->offset = 0;
}

/* On success the caller owes a ucp_dt_close(). */
static inline ucs_status_t ucp_dt_open(ucp_dt_cursor_t *cursor, const void *buffer, size_t count,
                                       ucp_datatype_t datatype, ucp_dt_direction_t direction)
{
    if (ucs_likely(ucp_dt_is_contig(datatype))) {
        ucp_dt_open_contig(cursor, buffer, ucp_dt_contig_length(datatype, count));
        return UCS_OK;
    }
    return ucp_dt_open_scattered(cursor, buffer, count, datatype, direction);
}

/* Whether using or closing the cursor runs the user's code. */
static inline bool ucp_dt_is_generic(const ucp_dt_cursor_t *cursor)
{
    return cursor->kind >= UCP_DT_GENERIC;
}

/* May be called twice. */
static inline void ucp_dt_close(ucp_dt_cursor_t *cursor)
{
    if (ucs_unlikely(ucp_dt_is_generic(cursor))) {
        ucp_dt_close_generic(cursor);
    }
}

/* Closes it without a word to the user, whose datatype may no longer be able to take one. */
static inline void ucp_dt_abandon(ucp_dt_cursor_t *cursor)
{
    cursor->kind = UCP_DT_DISCARD;
}

/* From now on the user's buffer is left alone. */
static inline void ucp_dt_discard(ucp_dt_cursor_t *cursor)
{
    cursor->kind = ucp_dt_is_generic(cursor) ? UCP_DT_GENERIC_DISCARD : UCP_DT_DISCARD;
}

static inline bool ucp_dt_discards(const ucp_dt_cursor_t *cursor)
{
    return (cursor->kind == UCP_DT_DISCARD) || (cursor->kind == UCP_DT_GENERIC_DISCARD);
}

static inline size_t ucp_dt_remaining(const ucp_dt_cursor_t *cursor)
{
    return cursor->length - cursor->offset;
}

/* Where a contiguous cursor stands. An empty buffer may be NULL, which allows no arithmetic. */
static inline void *ucp_dt_position(const ucp_dt_cursor_t *cursor)
{
    return (void *)((uintptr_t)cursor->buffer + cursor->offset);
}

/*
 * A memcpy that takes NULL for no bytes, and stores a word exactly once. The library's may store it
 * twice, and a flag that its owner has reset in between would be set again.
 */
static UCS_F_ALWAYS_INLINE void ucp_copy(void *to, const void *from, size_t length)
{
    if (ucs_likely(length == 8)) {
        memcpy(to, from, 8);
    } else if (length == 4) {
        memcpy(to, from, 4);
    } else if (length > 2) {
        ucs_copy(to, from, length);
    } else if (length == 2) {
        memcpy(to, from, 2);
    } else if (length == 1) {
        memcpy(to, from, 1);
    }
}

/* The bytes must fit. After an error the cursor discards the rest. */
static UCS_F_ALWAYS_INLINE ucs_status_t ucp_dt_unpack(ucp_dt_cursor_t *cursor, const void *data,
                                                      size_t length)
{
    if (ucs_unlikely(cursor->kind != UCP_DT_CONTIG)) {
        return ucp_dt_unpack_scattered(cursor, data, length);
    }
    ucp_copy(ucp_dt_position(cursor), data, length);
    cursor->offset += length;
    return UCS_OK;
}

#endif
