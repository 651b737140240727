/*
 * fragment.c - cuts a request's payload into the messages of a lane: short, bcopy or zcopy.
 */
#include <ucp/link/send.h>

#include <ucp/link/rails.h>
#include <ucs/debug/log.h>

/* Pieces of a message overlap the sender's copy with the receiver's, and each costs a header. */
#define UCP_SEND_PIPELINE_DEPTH 4

/* Cuts fall on multiples of this: MPICH's generic datatypes cannot unpack part of a number. */
#define UCP_SEND_CUT_UNIT 64

#define UCP_SEND_MAX_RELEASED (512 * UCS_KBYTE) /* the most that a full lane may have to copy */

/* The most buffers that a message is gathered from. More are packed instead. */
#define UCP_SEND_MAX_IOV 32

#define UCP_SEND_MAX_PACKED (2 * UCS_KBYTE) /* an iov no longer than this is not worth listing */

typedef struct {
    const void *header;
    size_t header_length;
    ucp_dt_cursor_t *cursor;
    size_t max;
} ucp_send_packer_t;

static size_t ucp_send_pack(void *dest, void *arg)
{
    const ucp_send_packer_t *packer = arg;

    ucp_copy(dest, packer->header, packer->header_length);
    return packer->header_length +
           ucp_dt_pack(packer->cursor, (char *)dest + packer->header_length, packer->max);
}

static ucs_status_t ucp_send_bcopy(ucp_ep_t *ep, ucp_msg_id_t id, ucp_send_packer_t *packer,
                                   unsigned flags)
{
    ssize_t length =
        uct_ep_am_bcopy(ep->link.lane, id, ucp_send_pack, packer,
                        flags | uct_send_flag_bound(packer->header_length + packer->max));

    return (length < 0) ? (ucs_status_t)length : UCS_OK;
}

ucs_status_t ucp_send_message(ucp_ep_t *ep, ucp_msg_id_t id, const void *header,
                              size_t header_length, const void *data, size_t length)
{
    ucp_dt_cursor_t cursor;

    if (header_length + length <= ep->link.iface->max_short) {
        return (header_length > 0) ? ucp_send_short(ep, id, header, header_length, data, length)
                                   : ucp_send_short(ep, id, data, length, NULL, 0);
    }
    ucp_dt_open_contig(&cursor, data, length);
    return ucp_send_bcopy(ep, id, &(ucp_send_packer_t){header, header_length, &cursor, length}, 0);
}

static ucs_status_t ucp_send_outcome(const ucp_request_t *req)
{
    return (ucp_dt_remaining(&req->cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

/*
 * Shared memory can stream what it gathers, with no copy before. UCS_ERR_EXCEEDS_LIMIT if this
 * message has to be packed.
 */
static ucs_status_t ucp_send_gathered(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                                      size_t header_length, size_t length)
{
    const ucp_iface_t *iface = req->ep->link.iface;
    ucp_dt_cursor_t cursor   = req->cursor;
    uct_iov_t iov[UCP_SEND_MAX_IOV];

    if (!iface->is_shm || (length <= UCP_SEND_MAX_PACKED) ||
        (header_length + length > iface->max_short)) {
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    size_t count = ucp_dt_list(&cursor, length, iov + 1,
                               ucs_min(iface->attr.cap.am.max_iov, (size_t)UCP_SEND_MAX_IOV) - 1);
    if (count == 0) {
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    iov[0]              = ucp_iov(header, header_length);
    ucs_status_t status = uct_ep_am_short_iov(req->ep->link.lane, id, iov, 1 + count);
    if (status == UCS_OK) {
        req->cursor = cursor;
    }
    return status;
}

ucs_status_t ucp_send_bytes(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length, size_t max)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    size_t length           = ucs_min(max, ucp_dt_remaining(cursor));
    size_t offset           = cursor->offset;
    ucs_status_t status;

    if (req->worker->link.send_credit <= 0) {
        return UCS_ERR_NO_PROGRESS;
    }

    if ((cursor->kind == UCP_DT_CONTIG) &&
        (header_length + length <= req->ep->link.iface->max_short)) {
        status =
            ucp_send_message(req->ep, id, header, header_length, ucp_dt_position(cursor), length);
        cursor->offset += (status == UCS_OK) ? length : 0;
    } else if ((cursor->kind != UCP_DT_IOV) ||
               ((status = ucp_send_gathered(req, id, header, header_length, length)) ==
                UCS_ERR_EXCEEDS_LIMIT)) {
        status =
            ucp_send_bcopy(req->ep, id, &(ucp_send_packer_t){header, header_length, cursor, length},
                           (length < ucp_dt_remaining(cursor)) ? UCT_SEND_FLAG_MORE : 0);
    }
    if (status != UCS_OK) {
        return status;
    }
    if ((cursor->offset == offset) && (length > 0)) {
        ucs_error("a generic datatype packed nothing into %zu bytes at offset %zu", length, offset);
        return UCS_ERR_INVALID_PARAM;
    }
    ucp_send_take_credit(req->worker, length);
    return ucp_send_outcome(req);
}

static bool ucp_send_wants_zcopy(const ucp_request_t *req)
{
    return (req->cursor.kind == UCP_DT_CONTIG) &&
           (ucp_dt_remaining(&req->cursor) >= req->ep->link.iface->zcopy_thresh);
}

static ucs_status_t ucp_send_zcopy(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                                   size_t header_length, size_t most, unsigned flags)
{
    ucp_ep_t *ep = req->ep;
    size_t max   = ucs_align_down(
          ucs_min(ep->link.iface->attr.cap.am.max_zcopy - header_length, most), UCP_SEND_CUT_UNIT);
    uct_iov_t iov =
        ucp_iov(ucp_dt_position(&req->cursor), ucs_min(ucp_dt_remaining(&req->cursor), max));

    if (req->worker->link.send_credit <= 0) {
        return UCS_ERR_NO_PROGRESS;
    }

    unsigned num_links  = ucp_rails_prepare(req);
    uct_ep_h rail       = (num_links > 1) ? ucp_rails_choose(req, num_links, &iov.length) : NULL;
    ucs_status_t status = uct_ep_am_zcopy(rail ?: ep->link.lane, id, header, header_length, &iov, 1,
                                          flags, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        ep->link.full_rail = rail;
        return status;
    }
    if (num_links > 1) {
        ucp_rails_on_sent(ep, iov.length);
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    req->cursor.offset += iov.length;
    ucp_send_take_credit(req->worker, iov.length);
    return ucp_send_outcome(req);
}

/* Equal pieces, since a transport readies itself for another message like the last. */
static size_t ucp_send_piece_size(const ucp_request_t *req, size_t header_length)
{
    const ucp_iface_t *iface = req->ep->link.iface;
    size_t length            = req->cursor.length;
    size_t max = ((req->cursor.kind == UCP_DT_CONTIG) ? iface->max_message : iface->max_bcopy) -
                 header_length;
    size_t size = ucs_max(length / UCP_SEND_PIPELINE_DEPTH, iface->piece);
    size_t unit = (max >= UCP_SEND_CUT_UNIT) ? UCP_SEND_CUT_UNIT : sizeof(uint64_t);

    size = ucs_align_down(ucs_min(size, max), unit);
    ucs_assert(size > 0);
    if (length > size) {
        size_t even = length / ucs_div_round_up(length, size) + 1;

        size = ucs_min(size, ucs_align_up(even, unit));
    }
    return size;
}

ucs_status_t ucp_send_piece(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length)
{
    if (ucp_send_wants_zcopy(req)) {
        return ucp_send_zcopy(req, id, header, header_length, SIZE_MAX, 0);
    }
    return ucp_send_bytes(req, id, header, header_length, ucp_send_piece_size(req, header_length));
}

ucs_status_t ucp_send_piece_now(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                                size_t header_length)
{
    return ucp_send_wants_zcopy(req) ? ucp_send_zcopy(req, id, header, header_length,
                                                      UCP_SEND_MAX_RELEASED, UCT_SEND_FLAG_RELEASE)
                                     : ucp_send_piece(req, id, header, header_length);
}

ucs_status_t ucp_send_more(ucp_request_t *req)
{
    return ucp_send_piece(req, UCP_MSG_MORE, NULL, 0);
}

ucs_status_t ucp_send_single(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                             size_t header_length)
{
    ucs_status_t status = ucp_send_bytes(req, id, header, header_length, req->cursor.length);

    if (status == UCS_INPROGRESS) {
        ucs_error("a generic datatype packed only %zu of its %zu bytes", req->cursor.offset,
                  req->cursor.length);
        return UCS_ERR_INVALID_PARAM;
    }
    req->worker->protocols[UCP_PROTO_EAGER_SINGLE] += (status == UCS_OK);
    return status;
}

ucs_status_t ucp_send_first(ucp_request_t *req, ucp_msg_id_t id, const void *header,
                            size_t header_length)
{
    ucp_proto_t proto = UCP_PROTO_EAGER_MULTI;
    ucs_status_t status;

    if (ucp_send_wants_zcopy(req)) {
        /* The header goes ahead, so that the receiver knows where to put the payload. */
        ucp_send_packer_t packer = {header, header_length, &req->cursor, 0};

        proto  = UCP_PROTO_EAGER_ZCOPY;
        status = (req->worker->link.send_credit > 0)
                     ? ucp_send_bcopy(req->ep, id, &packer, UCT_SEND_FLAG_MORE)
                     : UCS_ERR_NO_PROGRESS;
        status = (status == UCS_OK) ? UCS_INPROGRESS : status;
    } else {
        status =
            ucp_send_bytes(req, id, header, header_length, ucp_send_piece_size(req, header_length));
    }

    if (!UCS_STATUS_IS_ERR(status)) {
        req->worker->protocols[(status == UCS_OK) ? UCP_PROTO_EAGER_SINGLE : proto]++;
        req->step = ucp_send_more;
    }
    return status;
}
