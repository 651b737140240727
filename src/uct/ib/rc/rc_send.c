/*
 * rc_send.c - messages, RDMA and atomics on an RC endpoint.
 *
 * A send asks for a completion if someone waits for it, once per UCT_RC_SIGNAL_EVERY, and whenever
 * resources run low: what an unsignaled send holds comes back only with a later, signaled one.
 */
#include "rc.h"

#include <uct/base/uct_iov.h>

#include <endian.h>
#include <string.h>

#define UCT_RC_SIGNAL_EVERY 16

void uct_rc_ep_post(uct_rc_ep_t *ep, struct ibv_send_wr *wr, uct_ib_buffer_t *buffer)
{
    uct_rc_iface_t *iface = uct_rc_ep_iface(ep);
    struct ibv_send_wr *bad;

    wr->wr_id = ep->posted++;
    if ((++iface->tx_cq_used > iface->super.tx_cq_len / 2) ||
        (wr->send_flags & IBV_SEND_SIGNALED) ||
        (ep->posted - ep->signaled >= UCT_RC_SIGNAL_EVERY) ||
        (ep->posted - ep->completed == iface->cap.max_send_wr) ||
        (iface->super.buffers.freelist == NULL)) {
        wr->send_flags |= IBV_SEND_SIGNALED;
        ep->signaled = ep->posted;
    }

    if (buffer != NULL) {
        buffer->sn       = ep->posted;
        buffer->next     = NULL;
        *ep->buffers_end = buffer;
        ep->buffers_end  = &buffer->next;
    }

    int err = ibv_post_send(ep->qp, wr, &bad);
    if (ucs_unlikely(err != 0)) {
        ep->super.fault = ep->super.fault ?: "the card refused a send";
        uct_rc_ep_break(
            ep, uct_ib_md_failure(iface->super.port.md, UCS_LOG_LEVEL_DIAG, "post a send", err));
    }
}

void uct_rc_ep_make_message(uct_rc_ep_t *ep, struct ibv_send_wr *wr, uint8_t id)
{
    /* Messages that wait for the application still hold their credits. */
    unsigned held    = (ep->source != NULL) ? ep->source->backlog : 0;
    unsigned credits = ep->owed - held;

    ep->owed     = held;
    wr->opcode   = IBV_WR_SEND_WITH_IMM;
    wr->imm_data = htobe32(id | (credits << UCT_RC_CREDIT_SHIFT));
}

/*
 * Only a read or an atomic can be passed by what follows it. The wait is here and not in the
 * device, since Soft-RoCE can stall for good on IBV_SEND_FENCE once it has had to resend.
 */
static bool uct_rc_ep_is_fenced(uct_rc_ep_t *ep)
{
    unsigned iface_fences = uct_rc_ep_iface(ep)->fences;

    if (ucs_unlikely(ep->fence || (ep->iface_fences != iface_fences))) {
        ep->fence        = uct_rc_ep_awaits(ep, ep->reads_posted);
        ep->iface_fences = iface_fences;
    }
    return ep->fence;
}

static bool uct_rc_ep_has_resources(uct_rc_ep_t *ep, bool is_message)
{
    uct_ib_iface_t *iface = &uct_rc_ep_iface(ep)->super;

    return uct_ib_iface_may_send(iface, uct_rc_ep_has_room(ep) && !uct_rc_ep_is_fenced(ep) &&
                                            (!is_message || (ep->credits != 0)) &&
                                            uct_ib_iface_has_buffer(iface));
}

bool uct_rc_ep_can_send(uct_base_ep_t *ep)
{
    uct_ib_iface_t *iface = uct_ib_iface(ep->super.iface);

    uct_ib_lock(iface);
    bool can_send = uct_rc_ep_has_resources(uct_rc_ep(&ep->super), true);
    uct_ib_unlock(iface);
    return can_send;
}

ucs_status_t uct_rc_ep_fence(uct_ep_h ep, unsigned flags)
{
    uct_ib_lock(uct_ib_iface(ep->iface));
    uct_rc_ep(ep)->fence = true;
    uct_ib_unlock(uct_ib_iface(ep->iface));
    return UCS_OK;
}

/* A send under construction, from uct_rc_begin() to uct_rc_end(), which hold the lock between. */
typedef struct {
    uct_rc_ep_t *ep;
    uct_rc_iface_t *iface;
    uct_ib_buffer_t *buffer;
    struct ibv_send_wr wr;
    struct ibv_sge sges[UCT_RC_MAX_SGE];
} uct_rc_send_t;

static UCS_F_ALWAYS_INLINE ucs_status_t uct_rc_begin(uct_rc_send_t *send, uct_ep_h ep,
                                                     enum ibv_wr_opcode opcode)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    send->ep     = uct_rc_ep(ep);
    send->iface  = uct_rc_iface(ep->iface);
    send->buffer = NULL;
    send->wr     = (struct ibv_send_wr){.sg_list = send->sges, .opcode = opcode};

    uct_ib_lock(&send->iface->super);
    if (ucs_unlikely(!uct_rc_ep_has_resources(send->ep, opcode == IBV_WR_SEND_WITH_IMM))) {
        uct_ib_unlock(&send->iface->super);
        return UCS_ERR_NO_RESOURCE;
    }
    return UCS_OK;
}

static void uct_rc_end(uct_rc_send_t *send, uct_stat_t stat, size_t length)
{
    if (stat == UCT_STAT_ATOMIC) {
        uct_iface_count(&send->iface->super.super, stat, 1);
    } else {
        uct_iface_count_op(&send->iface->super.super, stat, length);
    }

    if ((stat == UCT_STAT_GET) || (stat == UCT_STAT_ATOMIC)) {
        send->wr.send_flags |= IBV_SEND_SIGNALED; /* A fence may wait for it. */
        send->ep->reads_posted = send->ep->posted + 1;
    }
    if ((stat != UCT_STAT_GET) && ((send->buffer == NULL) || !send->buffer->is_marked)) {
        send->ep->writes_posted = send->ep->posted + 1;
    }
    uct_rc_ep_post(send->ep, &send->wr, send->buffer);
    uct_ib_unlock(&send->iface->super);
}

static void uct_rc_end_am(uct_rc_send_t *send, uint8_t id, size_t length)
{
    /* Only a buffer that has the whole message can give it back. */
    if ((send->buffer != NULL) && (send->ep->zcopy_posted != send->ep->posted + 1)) {
        send->buffer->is_marked = true;
        send->buffer->id        = id;
        send->buffer->length    = length;
    }
    ++send->ep->super.num_sent;
    --send->ep->credits;
    uct_rc_ep_make_message(send->ep, &send->wr, id);
    uct_rc_end(send, UCT_STAT_AM, length);
}

/* Some devices read an empty entry as one of 2 GiB. */
static void uct_rc_add_sge(uct_rc_send_t *send, const void *address, size_t length, uint32_t lkey)
{
    if (length != 0) {
        send->sges[send->wr.num_sge++] = (struct ibv_sge){(uintptr_t)address, length, lkey};
    }
}

static void *uct_rc_take_buffer(uct_rc_send_t *send)
{
    send->buffer = uct_ib_buffer_get(&send->iface->super);
    return send->buffer->data;
}

static void uct_rc_add_buffer(uct_rc_send_t *send, size_t length)
{
    uct_rc_add_sge(send, send->buffer->data, length, send->buffer->lkey);
}

/* Data that the caller gets back at once: inline if the device can take it so. */
static void uct_rc_add_copy(uct_rc_send_t *send, const uct_iov_t *iov, size_t iovcnt, size_t length)
{
    if ((length > send->iface->cap.max_inline_data) || (iovcnt > send->iface->cap.max_send_sge)) {
        uct_rc_add_buffer(send, uct_iov_gather(uct_rc_take_buffer(send), iov, iovcnt));
        return;
    }

    send->wr.send_flags |= IBV_SEND_INLINE;
    for (size_t i = 0; i < iovcnt; ++i) {
        uct_rc_add_sge(send, iov[i].buffer, uct_iov_length(&iov[i]), 0);
    }
}

static void uct_rc_set_target(uct_rc_send_t *send, uint64_t remote_addr, uct_rkey_t rkey)
{
    send->wr.wr.rdma.remote_addr = remote_addr;
    send->wr.wr.rdma.rkey        = rkey;
}

/* On failure the send is over. */
static uct_ib_op_t *uct_rc_add_op(uct_rc_send_t *send, uct_completion_t *comp)
{
    uct_ib_op_t *op = uct_ib_ep_add_op(&send->ep->super, send->ep->posted, comp);

    if (op == NULL) {
        uct_ib_unlock(&send->iface->super);
    }
    send->wr.send_flags |= IBV_SEND_SIGNALED;
    return op;
}

static ucs_status_t uct_rc_begin_zcopy(uct_rc_send_t *send, uct_ep_h ep, enum ibv_wr_opcode opcode,
                                       const uct_iov_t *iov, size_t iovcnt, uct_completion_t *comp)
{
    if (iovcnt > uct_rc_iface_max_iov(uct_rc_iface(ep->iface))) {
        return uct_ep_over_limit(ep, "iov count", iovcnt,
                                 uct_rc_iface_max_iov(uct_rc_iface(ep->iface)));
    }
    for (size_t i = 0; i < iovcnt; ++i) {
        if ((iov[i].memh == UCT_MEM_HANDLE_NULL) && (uct_iov_length(&iov[i]) != 0)) {
            ucs_error("%s: a zcopy buffer needs a memory handle", uct_base_iface(ep->iface)->name);
            return UCS_ERR_INVALID_PARAM;
        }
    }

    ucs_status_t status = uct_rc_begin(send, ep, opcode);
    if (status != UCS_OK) {
        return status;
    }
    if (uct_rc_add_op(send, comp) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    send->ep->zcopy_posted = send->ep->posted + 1;
    return UCS_OK;
}

static void uct_rc_add_registered(uct_rc_send_t *send, const uct_iov_t *iov, size_t iovcnt)
{
    for (size_t i = 0; i < iovcnt; ++i) {
        if (iov[i].memh != UCT_MEM_HANDLE_NULL) {
            uct_rc_add_sge(send, iov[i].buffer, uct_iov_length(&iov[i]),
                           ((uct_ib_region_t *)iov[i].memh)->lkey);
        }
    }
}

ucs_status_t uct_rc_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    size_t length = uct_iov_total_length(iov, iovcnt);
    uct_rc_send_t send;

    ucs_status_t status =
        uct_ep_check_am(ep, id, length, uct_rc_iface_max_short(uct_rc_iface(ep->iface)))
            ?: uct_rc_begin(&send, ep, IBV_WR_SEND_WITH_IMM);
    if (status != UCS_OK) {
        return status;
    }

    if (uct_ib_iface_salvages(&send.iface->super)) {
        uct_rc_add_buffer(&send, uct_iov_gather(uct_rc_take_buffer(&send), iov, iovcnt));
        send.wr.send_flags |= (length <= send.iface->cap.max_inline_data) ? IBV_SEND_INLINE : 0;
    } else {
        uct_rc_add_copy(&send, iov, iovcnt, length);
    }
    uct_rc_end_am(&send, id, length);
    return UCS_OK;
}

ucs_status_t uct_rc_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    uct_iov_t iov[] = {{.buffer = &header, .length = sizeof(header), .count = 1},
                       {.buffer = (void *)payload, .length = length, .count = 1}};

    return uct_rc_ep_am_short_iov(ep, id, iov, 2);
}

ssize_t uct_rc_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags)
{
    uct_rc_send_t send;

    ucs_status_t status =
        uct_ep_check_am(ep, id, 0, 0) ?: uct_rc_begin(&send, ep, IBV_WR_SEND_WITH_IMM);
    if (status != UCS_OK) {
        return status;
    }

    size_t length = pack_cb(uct_rc_take_buffer(&send), arg);
    uct_iface_trace_am(uct_base_iface(ep->iface), UCT_AM_TRACE_TYPE_SEND, id, send.buffer->data,
                       length);
    uct_rc_add_buffer(&send, length);
    send.wr.send_flags |= (length <= send.iface->cap.max_inline_data) ? IBV_SEND_INLINE : 0;
    uct_rc_end_am(&send, id, length);
    return length;
}

ucs_status_t uct_rc_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp)
{
    size_t length = header_length + uct_iov_total_length(iov, iovcnt);
    uct_rc_send_t send;

    if (header_length > UCT_RC_MAX_HEADER) {
        return uct_ep_over_limit(ep, "header length", header_length, UCT_RC_MAX_HEADER);
    }
    ucs_status_t status =
        uct_ep_check_am(ep, id, length, UCT_RC_SEG_SIZE)
            ?: uct_rc_begin_zcopy(&send, ep, IBV_WR_SEND_WITH_IMM, iov, iovcnt, comp);
    if (status != UCS_OK) {
        return status;
    }

    if (header_length != 0) {
        memcpy(uct_rc_take_buffer(&send), header, header_length);
        uct_rc_add_buffer(&send, header_length);
    }
    uct_rc_add_registered(&send, iov, iovcnt);
    uct_rc_end_am(&send, id, length);
    return UCS_INPROGRESS;
}

ucs_status_t uct_rc_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey)
{
    size_t max_short = uct_rc_iface_max_short(uct_rc_iface(ep->iface));
    uct_iov_t iov    = {.buffer = (void *)buffer, .length = length, .count = 1};
    uct_rc_send_t send;

    if (length > max_short) {
        return uct_ep_over_limit(ep, "put length", length, max_short);
    }

    ucs_status_t status = uct_rc_begin(&send, ep, IBV_WR_RDMA_WRITE);
    if (status == UCS_OK) {
        uct_rc_add_copy(&send, &iov, 1, length);
        uct_rc_set_target(&send, remote_addr, rkey);
        uct_rc_end(&send, UCT_STAT_PUT, length);
    }
    return status;
}

ssize_t uct_rc_ep_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                            uint64_t remote_addr, uct_rkey_t rkey)
{
    uct_rc_send_t send;

    ucs_status_t status = uct_rc_begin(&send, ep, IBV_WR_RDMA_WRITE);
    if (status != UCS_OK) {
        return status;
    }

    size_t length = pack_cb(uct_rc_take_buffer(&send), arg);
    uct_rc_add_buffer(&send, length);
    uct_rc_set_target(&send, remote_addr, rkey);
    uct_rc_end(&send, UCT_STAT_PUT, length);
    return length;
}

static ucs_status_t uct_rc_ep_rdma_zcopy(uct_ep_h ep, enum ibv_wr_opcode opcode,
                                         const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr,
                                         uct_rkey_t rkey, uct_completion_t *comp)
{
    size_t max_length = uct_ib_iface(ep->iface)->port.max_message;
    size_t length     = uct_iov_total_length(iov, iovcnt);
    uct_rc_send_t send;

    if (length > max_length) {
        return uct_ep_over_limit(ep, "RDMA length", length, max_length);
    }

    ucs_status_t status = uct_rc_begin_zcopy(&send, ep, opcode, iov, iovcnt, comp);
    if (status != UCS_OK) {
        return status;
    }

    uct_rc_add_registered(&send, iov, iovcnt);
    uct_rc_set_target(&send, remote_addr, rkey);
    uct_rc_end(&send, (opcode == IBV_WR_RDMA_READ) ? UCT_STAT_GET : UCT_STAT_PUT, length);
    return UCS_INPROGRESS;
}

ucs_status_t uct_rc_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_rc_ep_rdma_zcopy(ep, IBV_WR_RDMA_WRITE, iov, iovcnt, remote_addr, rkey, comp);
}

ucs_status_t uct_rc_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_rc_ep_rdma_zcopy(ep, IBV_WR_RDMA_READ, iov, iovcnt, remote_addr, rkey, comp);
}

/* For an answer that lands in a buffer. It is thrown away if @a unpack is NULL. */
static ucs_status_t uct_rc_begin_fetch(uct_rc_send_t *send, uct_ep_h ep, enum ibv_wr_opcode opcode,
                                       size_t length, uct_unpack_callback_t unpack, void *arg,
                                       uct_completion_t *comp)
{
    ucs_status_t status = uct_rc_begin(send, ep, opcode);
    uct_ib_op_t *op     = NULL;

    if (status != UCS_OK) {
        return status;
    }
    if ((unpack != NULL) && ((op = uct_rc_add_op(send, comp)) == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_rc_take_buffer(send);
    uct_rc_add_buffer(send, length);
    if (op != NULL) {
        op->buffer = send->buffer;
        op->unpack = unpack;
        op->arg    = arg;
        op->length = length;
        ++op->buffer->users;
    }
    return UCS_OK;
}

ucs_status_t uct_rc_ep_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                 size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                 uct_completion_t *comp)
{
    uct_rc_send_t send;

    if (length > UCT_RC_SEG_SIZE) {
        return uct_ep_over_limit(ep, "get length", length, UCT_RC_SEG_SIZE);
    }

    ucs_status_t status =
        uct_rc_begin_fetch(&send, ep, IBV_WR_RDMA_READ, length, unpack_cb, arg, comp);
    if (status != UCS_OK) {
        return status;
    }

    uct_rc_set_target(&send, remote_addr, rkey);
    uct_rc_end(&send, UCT_STAT_GET, length);
    return UCS_INPROGRESS;
}

static void uct_rc_unpack_result(void *result, const void *data, size_t length)
{
    memcpy(result, data, length);
}

static ucs_status_t uct_rc_ep_atomic(uct_ep_h ep, enum ibv_wr_opcode opcode, uint64_t operand,
                                     uint64_t swap, uint64_t remote_addr, uct_rkey_t rkey,
                                     uint64_t *result, uct_completion_t *comp)
{
    uct_rc_send_t send;

    if (uct_ib_iface(ep->iface)->port.md->limits.atomic_cap == IBV_ATOMIC_NONE) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (remote_addr % sizeof(*result) != 0) {
        ucs_error("%s: the address 0x%lx of an atomic is not aligned",
                  uct_base_iface(ep->iface)->name, remote_addr);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status =
        uct_rc_begin_fetch(&send, ep, opcode, sizeof(*result),
                           (result != NULL) ? uct_rc_unpack_result : NULL, result, comp);
    if (status != UCS_OK) {
        return status;
    }

    send.wr.wr.atomic.remote_addr = remote_addr;
    send.wr.wr.atomic.rkey        = rkey;
    send.wr.wr.atomic.compare_add = operand;
    send.wr.wr.atomic.swap        = swap;
    uct_rc_end(&send, UCT_STAT_ATOMIC, 0);
    return (result != NULL) ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t uct_rc_ep_atomic64_fetch(uct_ep_h ep, unsigned opcode, uint64_t value,
                                      uint64_t *result, uint64_t remote_addr, uct_rkey_t rkey,
                                      uct_completion_t *comp)
{
    if (opcode != UCT_ATOMIC_OP_ADD) {
        return UCS_ERR_UNSUPPORTED;
    }
    return uct_rc_ep_atomic(ep, IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0, remote_addr, rkey, result,
                            comp);
}

ucs_status_t uct_rc_ep_atomic64_post(uct_ep_h ep, unsigned opcode, uint64_t value,
                                     uint64_t remote_addr, uct_rkey_t rkey)
{
    return uct_rc_ep_atomic64_fetch(ep, opcode, value, NULL, remote_addr, rkey, NULL);
}

ucs_status_t uct_rc_ep_atomic_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap,
                                      uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result,
                                      uct_completion_t *comp)
{
    return uct_rc_ep_atomic(ep, IBV_WR_ATOMIC_CMP_AND_SWP, compare, swap, remote_addr, rkey, result,
                            comp);
}
