/*
 * ud_qp.c - the datagram queue pair.
 *
 * Whatever goes wrong with a send here counts as a lost packet, which the link repairs or, in the
 * end, reports as a timeout. Only one send in UCT_IB_BATCH asks for a completion, except
 * on EFA, which takes no other kind.
 */
#include "ud.h"

#include <ucs/sys/math.h>

#include <errno.h>
#include <string.h>

#define UCT_UD_QKEY       0x57656674
#define UCT_UD_DRAIN_TIME ucs_time_from_msec(100)

/* Its buffer is the first of a new pool, and goes with that. */
static void uct_ud_qp_make_prefix(uct_ud_iface_t *iface, size_t size)
{
    uct_ib_buffer_t *buffer = uct_ib_buffer_get(&iface->super);

    memcpy(buffer->data, iface->super.port.address.gid, size);
    iface->prefix = (struct ibv_sge){(uintptr_t)buffer->data, size, buffer->lkey};
    iface->max_inline -= ucs_min(iface->max_inline, size);
    --iface->max_sge;
}

ucs_status_t uct_ud_qp_create(uct_ud_iface_t *iface, size_t min_inline)
{
    const uct_ib_port_t *port = &iface->super.port;
    size_t prefix_size        = uct_ib_port_prefix_size(port);
    int min_sge               = 1 + (prefix_size != 0);

    iface->max_sge        = ucs_max(ucs_min(UCT_UD_MAX_SGE, port->md->limits.max_sge), min_sge);
    iface->tx.signals_all = port->md->is_efa;

    struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_UD,
                                    .cap     = {.max_send_wr     = iface->super.tx_cq_len,
                                                .max_recv_wr     = iface->super.rx.max_count,
                                                .max_send_sge    = iface->max_sge,
                                                .max_recv_sge    = 1,
                                                .max_inline_data = min_inline}};

    iface->qp = uct_ib_iface_create_qp(&iface->super, &init);
    if (iface->qp == NULL) {
        return uct_ib_iface_failure(&iface->super, "create a UD queue pair", errno);
    }
    iface->max_inline = init.cap.max_inline_data;
    if (prefix_size != 0) {
        uct_ud_qp_make_prefix(iface, prefix_size);
    }

    struct ibv_qp_attr attr = {.qp_state   = IBV_QPS_INIT,
                               .pkey_index = iface->super.port.pkey_index,
                               .port_num   = iface->super.port.number,
                               .qkey       = UCT_UD_QKEY};
    int err                 = ibv_modify_qp(iface->qp, &attr,
                                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    attr.qp_state           = IBV_QPS_RTR;
    err                     = err ?: ibv_modify_qp(iface->qp, &attr, IBV_QP_STATE);
    attr.qp_state           = IBV_QPS_RTS;
    err                     = err ?: ibv_modify_qp(iface->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
    if (err != 0) {
        ibv_destroy_qp(iface->qp);
        return uct_ib_iface_failure(&iface->super, "start a UD queue pair", err);
    }
    return UCS_OK;
}

static void uct_ud_qp_release(uct_ud_iface_t *iface, uint64_t index)
{
    uct_ib_buffer_t *buffer = iface->tx.buffers[index % UCT_UD_TX_QUEUE_LEN];

    if (buffer != NULL) {
        uct_ib_buffer_put(buffer);
    }
}

void uct_ud_qp_post_staged(uct_ud_iface_t *iface)
{
    struct ibv_send_wr *bad = iface->tx.staged;

    if (iface->tx.num_staged == 0) {
        return;
    }

    iface->tx.staged[iface->tx.num_staged - 1].next = NULL;
    iface->tx.num_staged                            = 0;
    int err = ibv_post_send(iface->qp, iface->tx.staged, &bad);
    if (ucs_unlikely(err != 0)) {
        uct_ib_md_failure(iface->super.port.md, UCS_LOG_LEVEL_DIAG, "post a datagram", err);
        for (; bad != NULL; bad = bad->next) {
            uct_ud_qp_release(iface, --iface->tx.posted);
        }
    }
}

/* A completion stands for the sends before it too. EFA does not promise that. */
static void uct_ud_qp_complete(uct_ud_iface_t *iface, uint64_t index)
{
    bool *is_done = iface->tx.is_done;

    if (ucs_likely(!iface->super.port.md->is_efa)) {
        while (iface->tx.completed <= index) {
            uct_ud_qp_release(iface, iface->tx.completed++);
        }
        return;
    }

    is_done[index % UCT_UD_TX_QUEUE_LEN] = true;
    while (is_done[iface->tx.completed % UCT_UD_TX_QUEUE_LEN]) {
        is_done[iface->tx.completed % UCT_UD_TX_QUEUE_LEN] = false;
        uct_ud_qp_release(iface, iface->tx.completed++);
    }
}

static bool uct_ud_qp_is_full(const uct_ud_iface_t *iface)
{
    return iface->tx.posted - iface->tx.completed >= iface->super.tx_cq_len;
}

static unsigned uct_ud_qp_poll_tx(uct_ud_iface_t *iface)
{
    struct ibv_wc wc[UCT_IB_BATCH];
    int count = ibv_poll_cq(iface->super.tx_cq, UCT_IB_BATCH, wc);

    /* Where each probe has a completion, that must not wake a sender that waits for its peer. */
    bool may_help = !iface->tx.signals_all || uct_ud_qp_is_full(iface) ||
                    (iface->super.buffers.freelist == NULL);

    for (int i = 0; i < count; ++i) {
        if (ucs_unlikely((wc[i].status != IBV_WC_SUCCESS) &&
                         (wc[i].status != IBV_WC_WR_FLUSH_ERR))) {
            /* The send queue has stopped; receiving goes on. */
            ucs_diag("%s: a datagram failed: %s", iface->super.super.name,
                     ibv_wc_status_str(wc[i].status));
            ibv_modify_qp(iface->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
        }
        uct_ud_qp_complete(iface, wc[i].wr_id);
    }

    if (count <= 0) {
        return 0;
    }
    if (may_help) {
        uct_ib_iface_refresh(&iface->super);
    }
    return count;
}

bool uct_ud_qp_has_room(uct_ud_iface_t *iface)
{
    if (ucs_likely(!uct_ud_qp_is_full(iface))) {
        return true;
    }
    uct_ud_qp_post_staged(iface);
    uct_ud_qp_poll_tx(iface);
    return !uct_ud_qp_is_full(iface);
}

void uct_ud_qp_send(uct_ud_iface_t *iface, struct ibv_ah *ah, uint32_t qpn,
                    const uct_ud_header_t *header, size_t length, uct_ib_buffer_t *buffer)
{
    bool is_inline = length <= iface->max_inline;

    if (ucs_unlikely(!uct_ud_qp_has_room(iface))) {
        return;
    }

    if (buffer != NULL) {
        ++buffer->users;
    } else if (!is_inline) {
        if (!uct_ib_iface_has_buffer(&iface->super)) {
            return;
        }
        buffer = uct_ib_buffer_get(&iface->super);
        header = memcpy(buffer->data, header, length);
    }

    uint64_t index         = iface->tx.posted++;
    struct ibv_sge *sge    = iface->tx.sges[iface->tx.num_staged];
    struct ibv_send_wr *wr = &iface->tx.staged[iface->tx.num_staged++];

    iface->tx.buffers[index % UCT_UD_TX_QUEUE_LEN] = buffer;
    wr->sg_list                                    = sge;
    wr->num_sge                                    = 1;
    if (ucs_unlikely(iface->prefix.length != 0)) {
        *sge++ = iface->prefix;
        ++wr->num_sge;
    }

    *sge           = (struct ibv_sge){(uintptr_t)header, length, is_inline ? 0 : buffer->lkey};
    wr->wr_id      = index;
    wr->next       = wr + 1;
    wr->opcode     = IBV_WR_SEND;
    wr->send_flags = is_inline ? IBV_SEND_INLINE : 0;
    wr->wr.ud.ah   = ah;
    wr->wr.ud.remote_qpn  = qpn;
    wr->wr.ud.remote_qkey = UCT_UD_QKEY;

    bool is_zcopy = (buffer != NULL) && buffer->is_marked;
    if (is_zcopy) {
        const uct_ud_zcopy_t *zcopy = uct_ud_buffer_zcopy(iface, buffer);

        memcpy(sge, zcopy->sges, zcopy->count * sizeof(*sge));
        wr->num_sge += zcopy->count - 1;
        iface->tx.zcopy_posted = iface->tx.posted;
    }
    if (ucs_unlikely((iface->tx.posted % UCT_IB_BATCH == 0) || iface->tx.signals_all || is_zcopy ||
                     (iface->super.buffers.freelist == NULL))) {
        wr->send_flags |= IBV_SEND_SIGNALED;
        iface->tx.signaled = iface->tx.posted;
    }
    if (!iface->tx.more || (iface->tx.num_staged == UCT_UD_MAX_STAGED)) {
        uct_ud_qp_post_staged(iface);
    }
}

void uct_ud_qp_drain(uct_ud_iface_t *iface, uint64_t count)
{
    ucs_time_t end = ucs_get_time() + UCT_UD_DRAIN_TIME;

    uct_ud_qp_post_staged(iface);
    while (ucs_max(iface->tx.completed, iface->tx.given_up) < count) {
        if (ucs_get_time() >= end) {
            iface->tx.given_up = count;
        } else if (uct_ud_qp_poll_tx(iface) == 0) {
            sched_yield();
        }
    }
}

static void uct_ud_qp_receive(uct_ud_iface_t *iface, const struct ibv_wc *wc)
{
    const uint8_t *grh            = uct_ib_iface_rx_data(&iface->super, wc->wr_id);
    size_t offset                 = UCT_IB_GRH_SIZE + iface->prefix.length;
    const uct_ud_header_t *header = (const uct_ud_header_t *)(grh + offset);
    size_t length                 = (size_t)wc->byte_len - offset;
    uct_ib_address_t sender;

    if (ucs_likely(uct_ud_packet_is_valid(header, length) &&
                   uct_ib_port_read_sender(&iface->super.port, wc, grh, &sender))) {
        uct_ud_peers_receive(iface, &sender, wc->src_qp, header, length);
    }
}

unsigned uct_ud_qp_poll(uct_ib_iface_t *ib_iface)
{
    uct_ud_iface_t *iface = ucs_derived_of(ib_iface, uct_ud_iface_t);
    struct ibv_wc wc[UCT_IB_BATCH];

    uct_ud_qp_post_staged(iface);
    int count = ibv_poll_cq(ib_iface->rx_cq, UCT_IB_BATCH, wc);
    if (count > 0) {
        ib_iface->now = ucs_get_time(); /* no ack may seem older than its packet */
    }

    for (int i = 0; i < count; ++i) {
        if (ucs_likely(wc[i].status == IBV_WC_SUCCESS)) {
            uct_ud_qp_receive(iface, &wc[i]);
        } else if (wc[i].status == IBV_WC_WR_FLUSH_ERR) {
            continue; /* the queue pair is dead, and would only flush the buffer again */
        } else {
            ucs_diag("%s: a receive failed: %s", ib_iface->super.name,
                     ibv_wc_status_str(wc[i].status));
        }
        uct_ib_iface_recycle(ib_iface, wc[i].wr_id);
    }

    uct_ud_peers_serve(iface);

    /* Also while packets keep coming, or sends would hold a whole queue's worth of buffers. */
    unsigned sent = (iface->tx.completed < iface->tx.signaled) ? uct_ud_qp_poll_tx(iface) : 0;
    return (count > 0) ? (unsigned)count : sent;
}
