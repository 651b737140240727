/*
 * dt.c - iov and generic datatypes.
 */
#include <ucp/base/dt.h>

#include <ucs/debug/assert.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

static ucp_dt_generic_t *ucp_dt_generic(ucp_datatype_t datatype)
{
    return (ucp_dt_generic_t *)(uintptr_t)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    ucp_dt_generic_t *type = malloc(sizeof(*type));

    if (type == NULL) {
        ucs_error("cannot create a datatype: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    type->ops     = *ops;
    type->context = context;
    *datatype_p   = (uintptr_t)type | UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC) {
        free(ucp_dt_generic(datatype));
    }
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    const void *buffer = UCP_PARAM(attr, UCP_DATATYPE_ATTR_FIELD_BUFFER, buffer, NULL);
    size_t count       = UCP_PARAM(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count, 1);
    ucp_dt_cursor_t cursor;

    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE)) {
        return UCS_OK;
    }
    if (!ucp_dt_is_contig(datatype) && !(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER)) {
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = ucp_dt_open(&cursor, buffer, count, datatype, UCP_DT_SEND);
    if (status == UCS_OK) {
        attr->packed_size = cursor.length;
        ucp_dt_close(&cursor);
    }
    return status;
}

static void ucp_dt_open_iov(ucp_dt_cursor_t *cursor, const ucp_dt_iov_t *iov, size_t count)
{
    if (count == 1) {
        ucp_dt_open_contig(cursor, iov->buffer, iov->length);
        return;
    }
    *cursor = (ucp_dt_cursor_t){.kind = UCP_DT_IOV, .iov.entry = iov};
    for (size_t i = 0; i < count; i++) {
        cursor->length += iov[i].length;
    }
}

static void ucp_dt_open_generic(ucp_dt_cursor_t *cursor, const void *buffer, size_t count,
                                const ucp_dt_generic_t *type, ucp_dt_direction_t direction)
{
    cursor->kind           = UCP_DT_GENERIC;
    cursor->offset         = 0;
    cursor->generic.finish = type->ops.finish;
    if (direction == UCP_DT_SEND) {
        cursor->generic.pack  = type->ops.pack;
        cursor->generic.state = type->ops.start_pack(type->context, buffer, count);
    } else {
        cursor->generic.unpack = type->ops.unpack;
        cursor->generic.state  = type->ops.start_unpack(type->context, (void *)buffer, count);
    }
    cursor->length = type->ops.packed_size(cursor->generic.state);
}

ucs_status_t ucp_dt_open_scattered(ucp_dt_cursor_t *cursor, const void *buffer, size_t count,
                                   ucp_datatype_t datatype, ucp_dt_direction_t direction)
{
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_IOV:
        ucp_dt_open_iov(cursor, buffer, count);
        return UCS_OK;
    case UCP_DATATYPE_GENERIC:
        ucp_dt_open_generic(cursor, buffer, count, ucp_dt_generic(datatype), direction);
        return UCS_OK;
    default:
        ucs_error("datatype 0x%lx is not contiguous, iov or generic", datatype);
        return UCS_ERR_UNSUPPORTED;
    }
}

void ucp_dt_close_generic(ucp_dt_cursor_t *cursor)
{
    cursor->kind = UCP_DT_DISCARD;
    cursor->generic.finish(cursor->generic.state);
}

/* Moves length bytes between the entries and packed memory. */
static UCS_F_ALWAYS_INLINE void ucp_dt_walk_iov(ucp_dt_cursor_t *cursor, char *packed,
                                                size_t length, ucp_dt_direction_t direction)
{
    const ucp_dt_iov_t *entry = cursor->iov.entry;
    size_t offset             = cursor->iov.offset;

    while (length > 0) {
        size_t piece = ucs_min(entry->length - offset, length);
        char *user   = UCS_PTR_BYTE_OFFSET(entry->buffer, offset);

        if (direction == UCP_DT_SEND) {
            ucp_copy(packed, user, piece);
        } else {
            ucp_copy(user, packed, piece);
        }
        packed += piece;
        length -= piece;
        offset += piece;
        if (offset == entry->length) {
            entry++;
            offset = 0;
        }
    }
    cursor->iov.entry  = entry;
    cursor->iov.offset = offset;
}

size_t ucp_dt_list(ucp_dt_cursor_t *cursor, size_t length, uct_iov_t *iov, size_t max_iov)
{
    size_t count = 0;

    ucs_assert((cursor->kind == UCP_DT_IOV) && (length <= ucp_dt_remaining(cursor)));
    cursor->offset += length;
    while ((length > 0) && (count < max_iov)) {
        const ucp_dt_iov_t *entry = cursor->iov.entry;
        size_t piece              = ucs_min(entry->length - cursor->iov.offset, length);

        if (piece == 0) {
            cursor->iov.entry++;
            cursor->iov.offset = 0;
            continue;
        }
        iov[count++] = (uct_iov_t){
            .buffer = (char *)entry->buffer + cursor->iov.offset, .length = piece, .count = 1};
        cursor->iov.offset += piece;
        length -= piece;
    }
    return (length == 0) ? count : 0;
}

ucp_dt_iov_t ucp_dt_next_run(const ucp_dt_cursor_t *cursor)
{
    size_t remaining = ucp_dt_remaining(cursor);

    ucs_assert((cursor->kind <= UCP_DT_IOV) && (remaining > 0));
    if (cursor->kind == UCP_DT_CONTIG) {
        return (ucp_dt_iov_t){ucp_dt_position(cursor), remaining};
    }

    const ucp_dt_iov_t *entry = cursor->iov.entry;
    size_t offset             = cursor->iov.offset;
    for (; offset == entry->length; entry++) {
        offset = 0;
    }
    return (ucp_dt_iov_t){(char *)entry->buffer + offset,
                          ucs_min(entry->length - offset, remaining)};
}

void ucp_dt_skip(ucp_dt_cursor_t *cursor, size_t length)
{
    ucs_assert((cursor->kind <= UCP_DT_IOV) && (length <= ucp_dt_remaining(cursor)));
    cursor->offset += length;
    if (cursor->kind == UCP_DT_IOV) {
        for (cursor->iov.offset += length; cursor->iov.offset > cursor->iov.entry->length;
             cursor->iov.entry++) {
            cursor->iov.offset -= cursor->iov.entry->length;
        }
    }
}

/* Asks again only while all that is left would fit, so the room always holds a whole element. */
static size_t ucp_dt_pack_generic(ucp_dt_cursor_t *cursor, char *dest, size_t length)
{
    bool is_rest = (length == ucp_dt_remaining(cursor));
    size_t done  = 0;
    size_t piece;

    do {
        piece = cursor->generic.pack(cursor->generic.state, cursor->offset + done, dest + done,
                                     length - done);
        done += ucs_min(piece, length - done);
    } while (is_rest && (piece > 0) && (done < length));
    return done;
}

size_t ucp_dt_pack(ucp_dt_cursor_t *cursor, void *dest, size_t max)
{
    size_t length = ucs_min(max, ucp_dt_remaining(cursor));

    if (length == 0) {
        return 0;
    }
    if (cursor->kind == UCP_DT_CONTIG) {
        ucp_copy(dest, ucp_dt_position(cursor), length);
    } else if (cursor->kind == UCP_DT_IOV) {
        ucp_dt_walk_iov(cursor, dest, length, UCP_DT_SEND);
    } else {
        length = ucp_dt_pack_generic(cursor, dest, length);
    }
    cursor->offset += length;
    return length;
}

ucs_status_t ucp_dt_unpack_generic(ucp_dt_cursor_t *cursor, size_t offset, const void *data,
                                   size_t length)
{
    ucs_status_t status = UCS_OK;

    if ((cursor->kind == UCP_DT_GENERIC) && (length > 0)) {
        status = cursor->generic.unpack(cursor->generic.state, offset, data, length);
    }
    if (status != UCS_OK) {
        ucp_dt_discard(cursor);
    }
    return status;
}

ucs_status_t ucp_dt_unpack_scattered(ucp_dt_cursor_t *cursor, const void *data, size_t length)
{
    ucs_status_t status = UCS_OK;

    if (cursor->kind == UCP_DT_IOV) {
        ucp_dt_walk_iov(cursor, (char *)data, length, UCP_DT_RECV);
    } else {
        status = ucp_dt_unpack_generic(cursor, cursor->offset, data, length);
    }
    cursor->offset += length;
    return status;
}
