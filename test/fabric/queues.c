/*
 * queues.c - completion queues, receive queues, and the states of a queue pair.
 */
#include "state.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    fabric_bell_t bell;

    if (!fabric_bell_open(&bell)) {
        return NULL;
    }

    FABRIC_LOCKED;
    fabric_channel_t *channel = fabric_alloc(sizeof(*channel));
    *channel                  = (fabric_channel_t){{context, bell.fd, 0}, bell};
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    FABRIC_LOCKED;

    if (channel->refcnt != 0) {
        return fabric_abuse(EBUSY, "a completion channel is destroyed while in use");
    }
    close(channel->fd);
    fabric_free(channel, sizeof(fabric_channel_t));
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq_p, void **context_p)
{
    if (read(channel->fd, cq_p, sizeof(*cq_p)) != sizeof(*cq_p)) {
        return -1;
    }

    FABRIC_LOCKED;
    (*cq_p)->comp_events_completed++;
    *context_p = (*cq_p)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    FABRIC_LOCKED;
    cq->comp_events_completed -= count;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    if ((size < 1) || (size > FABRIC_MAX_CQE)) {
        errno = EINVAL;
        return NULL;
    }
    if ((channel != NULL) && fabric->profile.has_no_events) {
        errno = EOPNOTSUPP;
        return NULL;
    }

    FABRIC_LOCKED;
    fabric_cq_t *cq = fabric_alloc(sizeof(*cq));

    *cq = (fabric_cq_t){.ibv  = {context, channel, cq_context, .cqe = size},
                        .ring = fabric_alloc(size * sizeof(fabric_cqe_t))};
    if (channel != NULL) {
        channel->refcnt++;
    }
    return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
    FABRIC_LOCKED;
    fabric_cq_t *cq = (fabric_cq_t *)ibv;

    if ((cq->users != 0) || (ibv->comp_events_completed != 0)) {
        return fabric_abuse(EBUSY, "a completion queue is destroyed while in use");
    }
    if (ibv->channel != NULL) {
        ibv->channel->refcnt--;
    }
    fabric_free(cq->ring, ibv->cqe * sizeof(fabric_cqe_t));
    fabric_free(cq, sizeof(*cq));
    return 0;
}

static fabric_cqe_t *fabric_cqe(fabric_cq_t *cq, unsigned index)
{
    return &cq->ring[(cq->first + index) % cq->ibv.cqe];
}

void fabric_complete(struct ibv_cq *ibv, fabric_qp_t *qp, struct ibv_wc wc, bool is_send)
{
    fabric_cq_t *cq = (fabric_cq_t *)ibv;

    if (cq->count == (unsigned)ibv->cqe) {
        cq->has_overrun = true;
        fabric_abuse(EOVERFLOW, "a completion queue has overrun");
        return;
    }

    wc.qp_num                  = qp->ibv.qp_num;
    *fabric_cqe(cq, cq->count) = (fabric_cqe_t){wc, qp, qp->done, is_send};
    cq->count++;

    /* EFA's provider is written for sends that complete in any order. */
    if (is_send && fabric->profile.is_efa && (qp->done % 3 == 0) && (cq->count > 1) &&
        fabric_cqe(cq, cq->count - 2)->is_send && (fabric_cqe(cq, cq->count - 2)->qp == qp)) {
        fabric_cqe(cq, cq->count - 1)->wc = fabric_cqe(cq, cq->count - 2)->wc;
        fabric_cqe(cq, cq->count - 2)->wc = wc;
    }
    if (cq->is_armed && (ibv->channel != NULL)) {
        cq->is_armed = false;
        fabric_bell_ring(&((fabric_channel_t *)ibv->channel)->bell, &ibv, sizeof(ibv));
    }
}

int fabric_poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc)
{
    fabric_cq_t *cq = (fabric_cq_t *)ibv;
    int count       = 0;

    /* Relaxed: they only say whether to take the lock. */
    uint64_t retry_at = atomic_load_explicit(&fabric->retry_at, memory_order_relaxed);
    bool is_due       = (retry_at != FABRIC_NEVER) && (fabric_now() >= retry_at);
    if (!is_due && (atomic_load_explicit(&cq->count, memory_order_relaxed) == 0)) {
        return 0;
    }

    FABRIC_LOCKED;
    if (is_due) {
        fabric_run_stalled();
    }
    if (cq->has_overrun) {
        return -1;
    }
    for (; (count < room) && (cq->count > 0); cq->count--) {
        const fabric_cqe_t *cqe = fabric_cqe(cq, 0);

        if (cqe->is_send) {
            cqe->qp->released = cqe->releases;
        }
        wc[count++] = cqe->wc;
        cq->first   = (cq->count > 1) ? (cq->first + 1) % ibv->cqe : 0;
    }
    return count;
}

int fabric_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    FABRIC_LOCKED;

    if (fabric->profile.cannot_arm) {
        return EOPNOTSUPP;
    }
    if (cq->channel == NULL) {
        return fabric_abuse(EINVAL, "a completion queue with no channel is armed");
    }
    ((fabric_cq_t *)cq)->is_armed = true;
    return 0;
}

/* As in mlx5, a queue pair's completions go with it. */
static void fabric_cq_leave(struct ibv_cq *ibv, const fabric_qp_t *qp)
{
    fabric_cq_t *cq = (fabric_cq_t *)ibv;
    unsigned kept   = 0;

    for (unsigned i = 0; i < cq->count; i++) {
        if (fabric_cqe(cq, i)->qp != qp) {
            *fabric_cqe(cq, kept++) = *fabric_cqe(cq, i);
        }
    }
    cq->count = kept;
    cq->users--;
}

static fabric_rq_t fabric_rq_create(uint32_t size)
{
    return (fabric_rq_t){.ring = fabric_alloc((size + 1) * sizeof(fabric_recv_t)), .size = size};
}

static void fabric_rq_destroy(const fabric_rq_t *rq)
{
    fabric_free(rq->ring, (rq->size + 1) * sizeof(fabric_recv_t));
}

static int fabric_rq_post(fabric_rq_t *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    for (; wr != NULL; wr = wr->next) {
        *bad = wr;
        if (rq->posted - rq->taken == rq->size) {
            return fabric_abuse(ENOMEM, "a receive queue is full");
        }
        if (wr->num_sge != 1) {
            return fabric_abuse(EINVAL, "a receive must have one entry");
        }
        rq->ring[rq->posted++ % rq->size] = (fabric_recv_t){wr->wr_id, *wr->sg_list};
    }
    fabric_run_stalled();
    return 0;
}

int fabric_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    FABRIC_LOCKED;

    *bad = wr;
    return ((ibv->state == IBV_QPS_RESET) || (ibv->srq != NULL))
               ? fabric_abuse(EINVAL, "a queue pair cannot take receives")
               : fabric_rq_post(&((fabric_qp_t *)ibv)->rq, wr, bad);
}

int fabric_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    FABRIC_LOCKED;
    return fabric_rq_post(&((fabric_srq_t *)srq)->rq, wr, bad);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    if (fabric->profile.is_efa) {
        fabric_abuse(EOPNOTSUPP, "this card has no shared receive queues");
        return NULL;
    }
    if ((init->attr.max_wr - 1 >= FABRIC_MAX_WR) || (init->attr.max_sge > 1)) {
        errno = EINVAL;
        return NULL;
    }

    FABRIC_LOCKED;
    fabric_srq_t *srq = fabric_alloc(sizeof(*srq));

    *srq = (fabric_srq_t){.ibv = {.context = pd->context, .pd = pd},
                          .rq  = fabric_rq_create(init->attr.max_wr)};
    ((fabric_pd_t *)pd)->users++;
    return &srq->ibv;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
    FABRIC_LOCKED;
    fabric_srq_t *srq = (fabric_srq_t *)ibv;

    if (srq->users != 0) {
        return fabric_abuse(EBUSY, "a shared receive queue is destroyed while in use");
    }
    ((fabric_pd_t *)ibv->pd)->users--;
    fabric_rq_destroy(&srq->rq);
    fabric_free(srq, sizeof(*srq));
    return 0;
}

static bool fabric_cap_is_granted(const struct ibv_qp_init_attr *init)
{
    const struct ibv_qp_cap *cap = &init->cap;

    return ((init->qp_type == IBV_QPT_RC) || (init->qp_type == IBV_QPT_UD)) &&
           (cap->max_send_wr - 1 < fabric->profile.max_wr) &&
           (cap->max_recv_wr <= fabric->profile.max_wr) &&
           (cap->max_send_sge <= fabric->profile.max_sge) && (cap->max_recv_sge <= 1) &&
           (cap->max_inline_data <= fabric->profile.max_inline);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    FABRIC_LOCKED;
    bool is_rc = init->qp_type == IBV_QPT_RC;

    if (is_rc && fabric->profile.is_efa) {
        fabric_abuse(EOPNOTSUPP, "this card has no RC");
        return NULL;
    }
    if (!fabric_cap_is_granted(init)) {
        errno = fabric->profile.hides_errno ? errno : EINVAL;
        return NULL;
    }
    for (unsigned tries = 0; fabric->qps[++fabric->last_qpn % FABRIC_TABLE_SIZE] != NULL; tries++) {
        if (tries == FABRIC_TABLE_SIZE) {
            errno = ENOMEM;
            return NULL;
        }
    }
    if ((is_rc && (fabric_own.rc_qps >= fabric->profile.qp_quota)) ||
        (fabric_own.rc_qps + fabric_own.ud_qps >= fabric->profile.max_qp * fabric->profile.cards)) {
        errno = ENOMEM;
        return NULL;
    }

    fabric_qp_t *qp = fabric_alloc(sizeof(*qp));

    *qp = (fabric_qp_t){
        .ibv         = {pd->context, init->qp_context, pd, init->send_cq, init->recv_cq, init->srq,
                        .qp_num = fabric->last_qpn & 0xffffff, .qp_type = init->qp_type},
        .cap         = init->cap,
        .signals_all = init->sq_sig_all,
        .rq          = fabric_rq_create(init->cap.max_recv_wr),
        .sends       = is_rc ? fabric_alloc(init->cap.max_send_wr * sizeof(fabric_send_t)) : NULL};
    fabric->qps[qp->ibv.qp_num % FABRIC_TABLE_SIZE] = qp;
    ((fabric_pd_t *)pd)->users++;
    ((fabric_cq_t *)init->send_cq)->users++;
    ((fabric_cq_t *)init->recv_cq)->users++;
    if (init->srq != NULL) {
        ((fabric_srq_t *)init->srq)->users++;
    }
    ++*(is_rc ? &fabric_own.rc_qps : &fabric_own.ud_qps);
    return &qp->ibv;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
    FABRIC_LOCKED;
    fabric_qp_t *qp = (fabric_qp_t *)ibv;

    fabric->qps[ibv->qp_num % FABRIC_TABLE_SIZE] = NULL;
    for (fabric_qp_t **link = &fabric->stalled; *link != NULL; link = &(*link)->next_stalled) {
        if (*link == qp) {
            *link = qp->next_stalled;
            break;
        }
    }
    fabric_cq_leave(ibv->send_cq, qp);
    fabric_cq_leave(ibv->recv_cq, qp);
    ((fabric_pd_t *)ibv->pd)->users--;
    if (ibv->srq != NULL) {
        ((fabric_srq_t *)ibv->srq)->users--;
    }
    if (qp->sends != NULL) {
        fabric_free(qp->sends, qp->cap.max_send_wr * sizeof(fabric_send_t));
    }
    --*((ibv->qp_type == IBV_QPT_RC) ? &fabric_own.rc_qps : &fabric_own.ud_qps);
    fabric_rq_destroy(&qp->rq);
    fabric_free(qp, sizeof(*qp));
    return 0;
}

void fabric_qp_break(fabric_qp_t *qp)
{
    qp->ibv.state = IBV_QPS_ERR;
    while (qp->rq.taken != qp->rq.posted) {
        struct ibv_wc wc = {qp->rq.ring[qp->rq.taken++ % qp->rq.size].wr_id, IBV_WC_WR_FLUSH_ERR};

        fabric_complete(qp->ibv.recv_cq, qp, wc, false);
    }
    if (qp->sends != NULL) {
        fabric_run(qp);
    }
}

/* The attributes that a change of state must come with, or -1 if there is no such change. */
static int fabric_mask_of_change(const struct ibv_qp *qp, enum ibv_qp_state to)
{
    bool is_rc = qp->qp_type == IBV_QPT_RC;

    if ((qp->state == IBV_QPS_RESET) && (to == IBV_QPS_INIT)) {
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    }
    if ((qp->state == IBV_QPS_INIT) && (to == IBV_QPS_RTR)) {
        return !is_rc ? 0
                      : (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    }
    if ((qp->state == IBV_QPS_RTR) && (to == IBV_QPS_RTS)) {
        return IBV_QP_SQ_PSN | (!is_rc ? 0
                                       : (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                          IBV_QP_MAX_QP_RD_ATOMIC));
    }
    if (to == IBV_QPS_RTS) {
        return ((qp->state == IBV_QPS_RTS) || (qp->state == IBV_QPS_SQE)) ? 0 : -1;
    }
    return ((to == IBV_QPS_ERR) && (qp->state != IBV_QPS_RESET)) ? 0 : -1;
}

static bool fabric_attr_is_valid(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    return (!(mask & IBV_QP_PORT) || ((fabric_port(qp->context, attr->port_num) != NULL) &&
                                      (attr->pkey_index < fabric_num_pkeys()))) &&
           (!(mask & IBV_QP_AV) ||
            (fabric_path_is_valid(qp->context, &attr->ah_attr) && (attr->path_mtu >= IBV_MTU_256) &&
             (128U << attr->path_mtu <= fabric->profile.mtu) &&
             (attr->max_dest_rd_atomic <= FABRIC_MAX_READS))) &&
           (!(mask & IBV_QP_TIMEOUT) ||
            ((attr->timeout < 32) && (attr->retry_cnt < 8) && (attr->rnr_retry < 8) &&
             (attr->max_rd_atomic <= FABRIC_MAX_READS)));
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
    FABRIC_LOCKED;
    fabric_qp_t *qp         = (fabric_qp_t *)ibv;
    struct ibv_qp_attr *own = &qp->attr;

    if ((mask != (IBV_QP_STATE | fabric_mask_of_change(ibv, attr->qp_state))) ||
        !fabric_attr_is_valid(ibv, attr, mask)) {
        return fabric_abuse(EINVAL, "a queue pair cannot change its state so");
    }

    if (mask & IBV_QP_PORT) {
        own->port_num        = attr->port_num;
        own->pkey_index      = attr->pkey_index;
        own->qkey            = attr->qkey;
        own->qp_access_flags = attr->qp_access_flags;
        fabric_own.pkey      = fabric_pkey(attr->pkey_index);
    }
    if (mask & IBV_QP_AV) {
        own->ah_attr            = attr->ah_attr;
        own->path_mtu           = attr->path_mtu;
        own->dest_qp_num        = attr->dest_qp_num;
        own->rq_psn             = attr->rq_psn;
        own->max_dest_rd_atomic = attr->max_dest_rd_atomic;
    }
    if (mask & IBV_QP_TIMEOUT) {
        own->sq_psn        = attr->sq_psn;
        own->timeout       = attr->timeout;
        own->retry_cnt     = attr->retry_cnt;
        own->rnr_retry     = attr->rnr_retry;
        own->max_rd_atomic = attr->max_rd_atomic;
    }
    ibv->state = attr->qp_state;
    (ibv->state == IBV_QPS_ERR) ? fabric_qp_break(qp) : fabric_run_stalled();
    return 0;
}
