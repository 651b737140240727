/*
 * wire.c - carrying out sends, RDMA and atomics.
 */
#include "state.h"

#include <errno.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FABRIC_GRH_SIZE 40
#define FABRIC_RETRY_NS 1000000

/* Outcomes of a request beside those of a completion. */
enum {
    FABRIC_NO_ANSWER = -1,
    FABRIC_NOT_READY = -2
};

uint64_t fabric_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000000000UL) + now.tv_nsec;
}

static fabric_port_t *fabric_qp_port(const fabric_qp_t *qp)
{
    return fabric_port(qp->ibv.context, qp->attr.port_num);
}

static pid_t fabric_qp_pid(const fabric_qp_t *qp)
{
    return fabric_owner(qp->ibv.context);
}

static size_t fabric_length(const struct ibv_send_wr *wr)
{
    size_t length = 0;

    for (int i = 0; i < wr->num_sge; i++) {
        length += wr->sg_list[i].length;
    }
    return length;
}

static bool fabric_is_send(const struct ibv_send_wr *wr)
{
    return (wr->opcode == IBV_WR_SEND) || (wr->opcode == IBV_WR_SEND_WITH_IMM);
}

static bool fabric_is_atomic(const struct ibv_send_wr *wr)
{
    return (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) || (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP);
}

static bool fabric_is_fetch(const struct ibv_send_wr *wr)
{
    return (wr->opcode == IBV_WR_RDMA_READ) || fabric_is_atomic(wr);
}

/* The queue pair that packets of this size reach, or NULL. */
static fabric_qp_t *fabric_route(const fabric_qp_t *from, const struct ibv_ah_attr *path,
                                 uint32_t qpn, size_t packet)
{
    fabric_qp_t *to = fabric->qps[qpn % FABRIC_TABLE_SIZE];

    if ((to == NULL) || (to->ibv.qp_num != qpn) || (to->ibv.qp_type != from->ibv.qp_type) ||
        (to->ibv.state < IBV_QPS_RTR) || (to->ibv.state == IBV_QPS_ERR)) {
        return NULL;
    }

    const fabric_port_t *near = fabric_qp_port(from), *far = fabric_qp_port(to);
    uint16_t pkey  = fabric_pkey(from->attr.pkey_index);
    bool has_gid   = path->is_global && (!memcmp(&path->grh.dgid, &far->gids[0], 16) ||
                                       !memcmp(&path->grh.dgid, &far->gids[2], 16));
    bool is_called = (fabric->profile.is_roce || fabric->profile.is_efa)
                         ? has_gid
                         : ((path->dlid == far->lid) && (has_gid || !path->is_global));

    /* Two limited members of a partition cannot talk. */
    return (is_called && !near->is_cut && !far->is_cut && (packet <= fabric->profile.path_mtu) &&
            (!fabric->profile.has_planes || (near->number == far->number)) &&
            (pkey == fabric_pkey(to->attr.pkey_index)) && (pkey & 0x8000))
               ? to
               : NULL;
}

/* Counts a request that has arrived. False if that was the port's last. */
static bool fabric_survives(const fabric_qp_t *to)
{
    fabric_port_t *port = fabric_qp_port(to);

    if ((port->doom != 0) && (--port->doom == 0)) {
        fabric_switch_port(port, false, port->tells_doom);
    }
    return !port->is_cut;
}

static bool fabric_keys_are_valid(const fabric_qp_t *qp, const struct ibv_send_wr *wr)
{
    for (int i = 0; !(wr->send_flags & IBV_SEND_INLINE) && (i < wr->num_sge); i++) {
        if (!fabric_key_allows(qp->ibv.pd, wr->sg_list[i].lkey, wr->sg_list[i].addr,
                               wr->sg_list[i].length,
                               fabric_is_fetch(wr) ? IBV_ACCESS_LOCAL_WRITE : 0)) {
            fabric_abuse(EACCES, "a request's local key does not cover its buffer");
            return false;
        }
    }
    return true;
}

/* Between a request's entries and one range of a process. */
static bool fabric_move(const fabric_qp_t *qp, const struct ibv_send_wr *wr, pid_t pid,
                        uint64_t address)
{
    /* Inline data is in the shared mapping, or else its sender is the caller. */
    pid_t own = (wr->send_flags & IBV_SEND_INLINE) ? fabric_pid : fabric_qp_pid(qp);

    for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
        if (!(fabric_is_fetch(wr) ? fabric_copy(own, sge->addr, pid, address, sge->length)
                                  : fabric_copy(pid, address, own, sge->addr, sge->length))) {
            return false;
        }
        address += sge->length;
    }
    return (wr->num_sge > 0) || fabric_is_alive(pid);
}

/* Puts a message in the next receive buffer, behind a header. wc has what else is to be told. */
static int fabric_deliver(const fabric_qp_t *from, const struct ibv_send_wr *wr, fabric_qp_t *to,
                          const void *header, size_t header_length, struct ibv_wc wc)
{
    fabric_rq_t *rq = (to->ibv.srq != NULL) ? &((fabric_srq_t *)to->ibv.srq)->rq : &to->rq;
    pid_t pid       = fabric_qp_pid(to);

    if (rq->taken == rq->posted) {
        return fabric_is_alive(pid) ? FABRIC_NOT_READY : FABRIC_NO_ANSWER;
    }

    const fabric_recv_t *recv = &rq->ring[rq->taken % rq->size];

    wc.wr_id    = recv->wr_id;
    wc.opcode   = IBV_WC_RECV;
    wc.byte_len = header_length + fabric_length(wr);
    wc.src_qp   = from->ibv.qp_num;
    wc.slid     = fabric->profile.is_efa ? 0xffff : fabric_qp_port(from)->lid;
    wc.imm_data = wr->imm_data;
    wc.wc_flags |= (wr->opcode == IBV_WR_SEND_WITH_IMM) ? IBV_WC_WITH_IMM : 0;
    if (wc.byte_len > recv->sge.length) {
        wc.status = IBV_WC_LOC_LEN_ERR;
    } else if (!fabric_key_allows(to->ibv.pd, recv->sge.lkey, recv->sge.addr, recv->sge.length,
                                  IBV_ACCESS_LOCAL_WRITE)) {
        wc.status = IBV_WC_LOC_PROT_ERR;
        fabric_abuse(EACCES, "a receive's key does not cover its buffer");
    } else if (((header != NULL) &&
                !fabric_copy(pid, recv->sge.addr, fabric_pid, (uintptr_t)header, header_length)) ||
               !fabric_move(from, wr, pid, recv->sge.addr + header_length)) {
        return FABRIC_NO_ANSWER;
    }
    rq->taken++;
    fabric_complete(to->ibv.recv_cq, to, wc, false);
    return (wc.status == IBV_WC_SUCCESS) ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR;
}

static int fabric_do_atomic(const fabric_qp_t *qp, const struct ibv_send_wr *wr, pid_t pid)
{
    uint64_t address = wr->wr.atomic.remote_addr, old = wr->wr.atomic.compare_add, next;
    bool is_add = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

    if (!fabric->profile.atomics_agree || (pid != fabric_pid)) {
        if (!fabric_copy(fabric_pid, (uintptr_t)&old, pid, address, sizeof(old))) {
            return FABRIC_NO_ANSWER;
        }
        next = is_add                               ? old + wr->wr.atomic.compare_add
               : (old == wr->wr.atomic.compare_add) ? wr->wr.atomic.swap
                                                    : old;
        fabric_copy(pid, address, fabric_pid, (uintptr_t)&next, sizeof(next));
    } else if (is_add) {
        old = atomic_fetch_add((_Atomic uint64_t *)address, old);
    } else {
        atomic_compare_exchange_strong((_Atomic uint64_t *)address, &old, wr->wr.atomic.swap);
    }
    return fabric_move(qp, wr, fabric_pid, (uintptr_t)&old) ? IBV_WC_SUCCESS : FABRIC_NO_ANSWER;
}

static int fabric_do_rdma(const fabric_qp_t *qp, const struct ibv_send_wr *wr, fabric_qp_t *to)
{
    bool is_atomic   = fabric_is_atomic(wr);
    uint64_t address = is_atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr;
    uint32_t key     = is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
    unsigned access  = is_atomic             ? IBV_ACCESS_REMOTE_ATOMIC
                       : fabric_is_fetch(wr) ? IBV_ACCESS_REMOTE_READ
                                             : IBV_ACCESS_REMOTE_WRITE;
    size_t length    = fabric_length(wr);

    if (is_atomic && ((address % 8 != 0) || (length != 8))) {
        return IBV_WC_REM_INV_REQ_ERR;
    }
    if (fabric_is_fetch(wr) &&
        ((qp->attr.max_rd_atomic == 0) || (qp->attr.max_rd_atomic > to->attr.max_dest_rd_atomic))) {
        fabric_abuse(EINVAL, "a queue pair may have more reads under way than its peer takes");
        return IBV_WC_REM_INV_REQ_ERR;
    }
    if (!(to->attr.qp_access_flags & access) ||
        ((length > 0) && !fabric_key_allows(to->ibv.pd, key, address, length, access))) {
        return IBV_WC_REM_ACCESS_ERR;
    }
    if (is_atomic) {
        return fabric_do_atomic(qp, wr, fabric_qp_pid(to));
    }
    return fabric_move(qp, wr, fabric_qp_pid(to), address) ? IBV_WC_SUCCESS : FABRIC_NO_ANSWER;
}

static int fabric_try_request(fabric_qp_t *qp, const struct ibv_send_wr *wr)
{
    size_t mtu    = 128UL << qp->attr.path_mtu;
    size_t length = fabric_length(wr);
    fabric_qp_t *to =
        fabric_route(qp, &qp->attr.ah_attr, qp->attr.dest_qp_num, (length < mtu) ? length : mtu);

    if (!fabric_keys_are_valid(qp, wr)) {
        return IBV_WC_LOC_PROT_ERR;
    }
    if ((to == NULL) || (to->attr.dest_qp_num != qp->ibv.qp_num) ||
        (to->attr.rq_psn != qp->attr.sq_psn) || (to->attr.path_mtu != qp->attr.path_mtu)) {
        return FABRIC_NO_ANSWER;
    }

    int status = fabric_is_send(wr) ? fabric_deliver(qp, wr, to, NULL, 0, (struct ibv_wc){0})
                                    : fabric_do_rdma(qp, wr, to);
    if ((status == IBV_WC_SUCCESS) && !fabric_survives(to)) {
        qp->attr.sq_psn = ~to->attr.rq_psn; /* it must not arrive twice if the port comes back */
        return FABRIC_NO_ANSWER;
    }
    if ((status > 0) && (to != qp)) {
        fabric_qp_break(to);
    }
    return status;
}

static void fabric_finish(fabric_qp_t *qp, const struct ibv_send_wr *wr, int status)
{
    qp->done++;
    if ((status != IBV_WC_SUCCESS) || (wr->send_flags & IBV_SEND_SIGNALED) || qp->signals_all) {
        fabric_complete(qp->ibv.send_cq, qp, (struct ibv_wc){wr->wr_id, status}, true);
    }
}

static void fabric_stall(fabric_qp_t *qp)
{
    if (!qp->is_stalled) {
        qp->is_stalled   = true;
        qp->next_stalled = fabric->stalled;
        fabric->stalled  = qp;
    }
    if (fabric->retry_at == FABRIC_NEVER) {
        fabric->retry_at = fabric_now() + FABRIC_RETRY_NS;
    }
}

void fabric_run(fabric_qp_t *qp)
{
    while (qp->done != qp->posted) {
        const struct ibv_send_wr *wr = &qp->sends[qp->done % qp->cap.max_send_wr].wr;
        int status =
            (qp->ibv.state == IBV_QPS_ERR) ? IBV_WC_WR_FLUSH_ERR : fabric_try_request(qp, wr);

        if (status != FABRIC_NO_ANSWER) {
            qp->gives_up_at = 0;
        } else if (qp->gives_up_at == 0) {
            qp->gives_up_at =
                fabric_now() + ((4096UL << qp->attr.timeout) * (qp->attr.retry_cnt + 1));
        } else if ((qp->attr.timeout != 0) && (fabric_now() >= qp->gives_up_at)) {
            status = IBV_WC_RETRY_EXC_ERR;
        }
        if ((status == FABRIC_NOT_READY) && (qp->attr.rnr_retry != 7)) {
            status = IBV_WC_RNR_RETRY_EXC_ERR;
        }
        if (status < 0) {
            fabric_stall(qp);
            return;
        }

        fabric_finish(qp, wr, status);
        if ((status != IBV_WC_SUCCESS) && (qp->ibv.state != IBV_QPS_ERR)) {
            fabric_qp_break(qp);
        }
    }
}

void fabric_run_stalled(void)
{
    fabric_qp_t *next = fabric->stalled;

    fabric->stalled  = NULL;
    fabric->retry_at = FABRIC_NEVER;
    for (fabric_qp_t *qp = next; qp != NULL; qp = next) {
        next           = qp->next_stalled;
        qp->is_stalled = false;
        if (fabric_is_alive(fabric_qp_pid(qp))) {
            fabric_run(qp);
        }
    }
}

/* On RoCE v2 over IPv4, the IP header is in the second half, and the first is undefined. */
static void fabric_make_grh(uint8_t *grh, const fabric_qp_t *from, const struct ibv_ah_attr *path)
{
    const union ibv_gid *source = &fabric_qp_port(from)->gids[path->grh.sgid_index];
    struct iphdr ip             = {.version = IPVERSION, .ihl = 5};

    memset(grh, 0xa5, FABRIC_GRH_SIZE);
    if (fabric->profile.is_efa) {
        return; /* the room for it is only skipped */
    }
    if (path->grh.sgid_index == 3) {
        memcpy(&ip.saddr, source->raw + 12, 4);
        memcpy(&ip.daddr, path->grh.dgid.raw + 12, 4);
        memcpy(grh + FABRIC_GRH_SIZE - sizeof(ip), &ip, sizeof(ip));
    } else {
        memcpy(grh + offsetof(struct ibv_grh, sgid), source, 16);
        memcpy(grh + offsetof(struct ibv_grh, dgid), &path->grh.dgid, 16);
    }
}

static void fabric_send_datagram(fabric_qp_t *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_ah_attr *path = &((fabric_ah_t *)wr->wr.ud.ah)->attr;
    fabric_qp_t *to = fabric_route(qp, path, wr->wr.ud.remote_qpn, fabric_length(wr));
    int status      = IBV_WC_SUCCESS;
    uint8_t grh[FABRIC_GRH_SIZE];

    if (qp->ibv.state != IBV_QPS_RTS) {
        status = IBV_WC_WR_FLUSH_ERR;
    } else if (!fabric_keys_are_valid(qp, wr)) {
        status = IBV_WC_LOC_PROT_ERR;
    } else if (fabric_length(wr) > fabric->profile.mtu) {
        status = IBV_WC_LOC_LEN_ERR;
        fabric_abuse(EINVAL, "a datagram is larger than the MTU");
    } else if ((to != NULL) && (to->attr.qkey == wr->wr.ud.remote_qkey) &&
               ((fabric->loss == 0) || (rand_r(&fabric->seed) % fabric->loss != 0))) {
        fabric_make_grh(grh, qp, path);
        fabric_deliver(qp, wr, to, path->is_global ? grh : NULL, sizeof(grh),
                       (struct ibv_wc){.wc_flags = (path->is_global && !fabric->profile.is_efa)
                                                       ? IBV_WC_GRH
                                                       : 0});
        fabric_survives(to);
    }

    fabric_own.gathered_datagrams += wr->num_sge > 1;
    fabric_finish(qp, wr, status);
    if ((status != IBV_WC_SUCCESS) && (qp->ibv.state == IBV_QPS_RTS)) {
        qp->ibv.state = IBV_QPS_SQE;
    }
}

static int fabric_check_send(const fabric_qp_t *qp, const struct ibv_send_wr *wr)
{
    if (qp->ibv.state < IBV_QPS_RTS) {
        return fabric_abuse(EINVAL, "a queue pair is not ready to send");
    }
    if (qp->posted - qp->released == qp->cap.max_send_wr) {
        return fabric_abuse(ENOMEM, "a send queue is full");
    }
    if (fabric->profile.is_efa && ((wr->send_flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE)) ||
                                   !((wr->send_flags & IBV_SEND_SIGNALED) || qp->signals_all))) {
        return fabric_abuse(EINVAL, "this card takes only signaled sends, with no other flags");
    }
    if ((unsigned)wr->num_sge > qp->cap.max_send_sge) {
        return fabric_abuse(EINVAL, "a request has too many entries");
    }
    if (fabric_length(wr) > FABRIC_MAX_MESSAGE) {
        return fabric_abuse(EINVAL, "a request is longer than the port allows");
    }
    if ((wr->send_flags & IBV_SEND_INLINE) &&
        (fabric_is_fetch(wr) || (fabric_length(wr) > qp->cap.max_inline_data))) {
        return fabric_abuse(EINVAL, "a request cannot be inline");
    }
    for (int i = 0; i < wr->num_sge; i++) {
        if (wr->sg_list[i].length == 0) {
            return fabric_abuse(EINVAL, "an entry of length 0 means 2 GiB");
        }
    }
    if (!fabric_is_send(wr) && ((qp->ibv.qp_type == IBV_QPT_UD) ||
                                (!fabric_is_fetch(wr) && (wr->opcode != IBV_WR_RDMA_WRITE)))) {
        return fabric_abuse(EINVAL, "a queue pair does not have this operation");
    }
    return 0;
}

static void fabric_queue_request(fabric_qp_t *qp, const struct ibv_send_wr *wr)
{
    fabric_send_t *send = &qp->sends[qp->posted++ % qp->cap.max_send_wr];
    size_t length       = 0;

    send->wr         = *wr;
    send->wr.sg_list = send->sges;
    for (int i = 0; i < wr->num_sge; i++) {
        send->sges[i] = wr->sg_list[i];
        if (wr->send_flags & IBV_SEND_INLINE) {
            memcpy(send->data + length, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
            length += wr->sg_list[i].length;
        }
    }
    if (length > 0) {
        send->sges[0]    = (struct ibv_sge){(uintptr_t)send->data, length, 0};
        send->wr.num_sge = 1;
    }
    if (!qp->is_stalled || (qp->ibv.state == IBV_QPS_ERR)) {
        fabric_run(qp);
    }
}

int fabric_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    FABRIC_LOCKED;
    fabric_qp_t *qp = (fabric_qp_t *)ibv;
    unsigned card   = fabric_context(ibv->context)->card;

    for (; wr != NULL; wr = wr->next) {
        int err = fabric_check_send(qp, wr);
        if (err != 0) {
            *bad = wr;
            return err;
        }

        fabric_own.atomics += fabric_is_atomic(wr);
        fabric_own.sent_bytes[card] += fabric_is_send(wr) ? fabric_length(wr) : 0;
        fabric_own.read_bytes[card] += (wr->opcode == IBV_WR_RDMA_READ) ? fabric_length(wr) : 0;
        if (ibv->qp_type == IBV_QPT_RC) {
            fabric_queue_request(qp, wr);
        } else {
            qp->posted++;
            fabric_send_datagram(qp, wr);
        }
    }
    return 0;
}
