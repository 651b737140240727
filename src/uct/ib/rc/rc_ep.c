/*
 * rc_ep.c - the life of an RC endpoint: connecting, flushing, breaking and closing.
 */
#include "rc.h"

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdlib.h>

#define UCT_RC_PSN_MASK     0xffffff
#define UCT_RC_RNR_TIMER    12 /* 0.64 ms */
#define UCT_RC_RNR_FOR_EVER 7
#define UCT_RC_QUIESCE_TIME ucs_time_from_sec(1)

static ucs_status_t uct_rc_ep_create_qp(uct_rc_iface_t *iface, uct_rc_ep_t *ep)
{
    struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .srq = iface->srq, .cap = iface->cap};
    struct ibv_qp_attr attr      = {.qp_state        = IBV_QPS_INIT,
                                    .pkey_index      = iface->super.port.pkey_index,
                                    .port_num        = iface->super.port.number,
                                    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};

    if (iface->super.port.md->limits.atomic_cap != IBV_ATOMIC_NONE) {
        attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
    }

    ep->qp = uct_ib_iface_create_qp(&iface->super, &init);
    if (ep->qp == NULL) {
        /* Running out is no fault for a user who can go on by UD. */
        return uct_ib_md_failure(iface->super.port.md,
                                 uct_ib_iface_salvages(&iface->super) ? UCS_LOG_LEVEL_DIAG
                                                                      : UCS_LOG_LEVEL_ERROR,
                                 "create an RC queue pair", errno);
    }

    int err             = ibv_modify_qp(ep->qp, &attr,
                                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    ucs_status_t status = (err != 0)
                              ? uct_ib_iface_failure(&iface->super, "set up an RC queue pair", err)
                              : ucs_hash_put(&iface->eps, ep->qp->qp_num, ep);
    if (status != UCS_OK) {
        ibv_destroy_qp(ep->qp);
    }
    return status;
}

ucs_status_t uct_rc_ep_get_address(uct_ep_h uct_ep, uct_ep_addr_t *addr)
{
    uct_rc_iface_t *iface = uct_rc_iface(uct_ep->iface);
    uct_rc_ep_t *ep       = uct_rc_ep(uct_ep);

    *(uct_rc_ep_addr_t *)addr = (uct_rc_ep_addr_t){.qpn       = ep->qpn,
                                                   .psn       = ep->psn,
                                                   .max_reads = iface->max_reads,
                                                   .path_mtu  = iface->super.port.path_mtu};
    return UCS_OK;
}

/* Returns an errno value. */
static int uct_rc_ep_start_qp(uct_rc_ep_t *ep, const uct_ib_address_t *peer,
                              const uct_rc_ep_addr_t *addr)
{
    uct_rc_iface_t *iface   = uct_rc_ep_iface(ep);
    struct ibv_qp_attr attr = {.qp_state    = IBV_QPS_RTR,
                               .path_mtu    = ucs_min(addr->path_mtu, iface->super.port.path_mtu),
                               .dest_qp_num = addr->qpn,
                               .rq_psn      = addr->psn & UCT_RC_PSN_MASK,
                               .max_dest_rd_atomic = iface->max_reads,
                               .min_rnr_timer      = UCT_RC_RNR_TIMER,
                               .sq_psn             = ep->psn,
                               .timeout            = iface->timeout,
                               .retry_cnt          = iface->retry_count,
                               .rnr_retry          = UCT_RC_RNR_FOR_EVER,
                               .max_rd_atomic      = ucs_min(iface->max_reads, addr->max_reads)};

    uct_ib_port_path(&iface->super.port, peer, &attr.ah_attr);
    int err       = ibv_modify_qp(ep->qp, &attr,
                                  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attr.qp_state = IBV_QPS_RTS;
    return err
               ?: ibv_modify_qp(ep->qp, &attr,
                                IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

ucs_status_t uct_rc_ep_connect_to_ep(uct_ep_h uct_ep, const uct_device_addr_t *dev_addr,
                                     const uct_ep_addr_t *ep_addr)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_ep->iface);
    uct_rc_ep_t *ep       = uct_rc_ep(uct_ep);
    ucs_status_t status   = UCS_OK;
    int err;

    uct_ib_lock(iface);
    if (ep->state != UCT_RC_EP_NEW) {
        status = UCS_ERR_ALREADY_EXISTS;
    } else if (!uct_ib_iface_is_reachable(uct_ep->iface, dev_addr, NULL)) {
        status = UCS_ERR_UNREACHABLE;
    } else if ((err = uct_rc_ep_start_qp(ep, (const uct_ib_address_t *)dev_addr,
                                         (const uct_rc_ep_addr_t *)ep_addr)) != 0) {
        uct_ib_md_failure(iface->port.md, UCS_LOG_LEVEL_DIAG, "connect an RC queue pair", err);
        status = UCS_ERR_UNREACHABLE;
    } else {
        ep->state = UCT_RC_EP_CONNECTED;
        uct_ib_iface_refresh(iface);
    }
    uct_ib_unlock(iface);
    return status;
}

void uct_rc_ep_reclaim(uct_rc_ep_t *ep, uint32_t count)
{
    uct_rc_iface_t *iface = uct_rc_ep_iface(ep);

    iface->tx_cq_used -= count - ep->completed;
    ep->completed = count;
    while ((ep->buffers != NULL) && !uct_rc_ep_awaits(ep, ep->buffers->sn)) {
        uct_ib_buffer_t *buffer = ep->buffers;

        ep->buffers = buffer->next;
        uct_ib_buffer_put(buffer);
    }
    if (ep->buffers == NULL) {
        ep->buffers_end = &ep->buffers;
    }
    uct_ib_iface_refresh(&iface->super);
}

void uct_rc_ep_break(uct_rc_ep_t *ep, ucs_status_t cause)
{
    uct_rc_iface_t *iface = uct_rc_ep_iface(ep);

    if (ep->state == UCT_RC_EP_CONNECTED) {
        if (uct_rc_is_path_loss(cause) && !ep->destroyed) {
            uct_ib_ep_collect(&ep->super);
        }
        ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        ep->state                = UCT_RC_EP_BROKEN;
        ep->cause                = cause;
        ep->broken_at            = ucs_get_time();
        iface->polls_since_break = 0;
        ucs_list_add_tail(&iface->broken, &ep->broken);
        uct_ib_iface_set_deadline(&iface->super, iface->super.now);
    }
}

bool uct_rc_ep_collect(uct_ib_ep_t *ib_ep)
{
    uct_rc_ep_t *ep = ucs_derived_of(ib_ep, uct_rc_ep_t);

    for (const uct_ib_buffer_t *buffer = ep->buffers; buffer != NULL; buffer = buffer->next) {
        if (buffer->is_marked) {
            uct_ib_ep_keep(ib_ep, buffer->id, buffer->data, buffer->length);
        }
    }
    return (ep->state <= UCT_RC_EP_CONNECTED) && !uct_rc_ep_awaits(ep, ep->writes_posted);
}

void uct_rc_ep_abandon(uct_ib_ep_t *ep)
{
    uct_rc_ep_break(ucs_derived_of(ep, uct_rc_ep_t), UCS_ERR_UNREACHABLE);
}

void uct_rc_ep_close_source(uct_rc_ep_t *ep, uct_source_fate_t fate)
{
    if (ep->source != NULL) {
        ep->source->fault = (fate == UCT_SOURCE_CLOSED) ? NULL : ep->super.fault;
        uct_ib_source_close(ep->source, fate);
        ep->source = NULL;
    }
}

void uct_rc_ep_destroy_qp(uct_rc_ep_t *ep)
{
    ucs_hash_del(&uct_rc_ep_iface(ep)->eps, ep->qpn);
    ibv_destroy_qp(ep->qp);
    ep->qp = NULL;
    uct_rc_ep_reclaim(ep, ep->posted);
    uct_rc_ep_close_source(ep, UCT_SOURCE_BROKEN);
    ucs_list_del_init(&ep->owing);
    ucs_list_del_init(&ep->broken);
    if (ep->destroyed) {
        ucs_class_free(ep);
    }
}

/* An empty write needs neither a key nor a receive buffer. */
static void uct_rc_ep_post_nop(uct_rc_ep_t *ep)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};

    uct_rc_ep_post(ep, &wr, NULL);
}

void uct_rc_ep_probe(uct_rc_ep_t *ep)
{
    /* Any send that is known to be under way is a probe already. */
    if (!uct_rc_ep_awaits(ep, ep->signaled) && uct_rc_ep_has_room(ep)) {
        uct_rc_ep_post_nop(ep);
    }
}

bool uct_rc_ep_signal(uct_rc_ep_t *ep)
{
    if (ep->signaled != ep->posted) {
        if (!uct_ib_iface_may_send(&uct_rc_ep_iface(ep)->super, uct_rc_ep_has_room(ep))) {
            return false;
        }
        uct_rc_ep_post_nop(ep);
    }
    return true;
}

static ucs_status_t uct_rc_ep_await_sends(uct_rc_ep_t *ep, uct_completion_t *comp)
{
    if (ep->state > UCT_RC_EP_CONNECTED) {
        return UCS_ERR_NO_RESOURCE;
    }
    if ((ep->completed == ep->posted) && (ep->super.num_ops == 0)) {
        return UCS_OK;
    }
    if (!uct_rc_ep_signal(ep)) {
        return UCS_ERR_NO_RESOURCE;
    }

    if ((comp != NULL) && !uct_ib_ep_add_flush(&ep->super, ep->posted - 1, comp)) {
        return UCS_ERR_NO_MEMORY;
    }
    uct_ib_ep_advance(&ep->super, ep->completed);
    uct_rc_ep_iface(ep)->super.starved |= comp == NULL;
    return UCS_INPROGRESS;
}

/*
 * Get the device off the user's memory. Breaking the queue pair does that at once, but loses the
 * messages behind, so a live peer is given a moment.
 */
static void uct_rc_ep_quiesce(uct_rc_ep_t *ep)
{
    ucs_time_t end = ucs_get_time() + UCT_RC_QUIESCE_TIME;

    while ((ep->state == UCT_RC_EP_CONNECTED) && uct_rc_ep_awaits(ep, ep->zcopy_posted)) {
        if (ucs_get_time() > end) {
            uct_rc_ep_break(ep, UCS_ERR_CANCELED);
        } else if (uct_rc_iface_poll_tx(uct_rc_ep_iface(ep)) == 0) {
            sched_yield();
        }
    }
}

ucs_status_t uct_rc_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    uct_ib_iface_t *iface = uct_ib_iface(ep->iface);
    ucs_status_t status   = uct_base_ep(ep)->gate;

    uct_ib_lock(iface);
    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        uct_rc_ep_quiesce(uct_rc_ep(ep));
        uct_ib_ep_cancel(&uct_rc_ep(ep)->super);
        status = UCS_OK;
    } else if (status == UCS_OK) {
        status = uct_rc_ep_await_sends(uct_rc_ep(ep), comp);
    }
    uct_ib_unlock(iface);
    return status;
}

ucs_status_t uct_rc_ep_check(uct_ep_h uct_ep, unsigned flags, uct_completion_t *comp)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_ep->iface);
    uct_rc_ep_t *ep       = uct_rc_ep(uct_ep);

    if (uct_base_ep_is_failed(&ep->super.super)) {
        return ep->super.super.gate;
    }

    uct_ib_lock(iface);
    uct_rc_ep_probe(ep);
    uct_ib_unlock(iface);
    return UCS_OK;
}

void uct_rc_ep_say(uct_rc_ep_t *ep, uint8_t farewell)
{
    ep->farewell = farewell;
    uct_rc_ep_settle(ep);
}

void uct_rc_source_refuse(uct_iface_h iface, uct_source_t *uct_source)
{
    uct_rc_source_t *source = (uct_rc_source_t *)uct_source;

    uct_ib_lock(uct_ib_iface(iface));
    if (source->super.state.fate == UCT_SOURCE_OPEN) {
        source->ep->owes_refusal = true;
        uct_rc_ep_settle(source->ep);
    }
    uct_ib_unlock(uct_ib_iface(iface));
}

static UCS_CLASS_INIT_FUNC(uct_rc_ep_t, uct_rc_iface_t *iface)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_ib_ep_t, &iface->super);

    self->source = calloc(1, sizeof(uct_rc_source_t));
    if (self->source == NULL) {
        ucs_error("%s: cannot allocate an endpoint", iface->super.super.name);
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = uct_rc_ep_create_qp(iface, self);
    if (status != UCS_OK) {
        free(self->source);
        return status;
    }

    /* Buffers are never given back, so none are added for queue pairs that wait to be destroyed. */
    size_t num_peers = iface->eps.count - ucs_list_length(&iface->broken);

    uct_ib_iface_grow(&iface->super, UCT_RC_CREDITS + (UCT_RC_RX_PER_PEER * num_peers));
    uct_ib_source_init(&iface->super, self->source);
    ucs_list_head_init(&self->owing);
    ucs_list_head_init(&self->broken);
    ucs_list_add_tail(&iface->user_eps, &self->user_eps);
    ucs_derived_of(self->source, uct_rc_source_t)->ep = self;
    self->source->super.ep                            = &self->super.super.super;
    self->qpn                                         = self->qp->qp_num;
    self->psn                                         = ucs_random_u64() & UCT_RC_PSN_MASK;
    self->credits                                     = UCT_RC_CREDITS;
    self->buffers_end                                 = &self->buffers;
    return UCS_OK;
}

/* A queue pair that was connected outlives this, until both of its directions are closed. */
static UCS_CLASS_CLEANUP_FUNC(uct_rc_ep_t)
{
    uct_rc_ep_quiesce(self);
    ucs_list_del(&self->user_eps);
    if (self->source != NULL) {
        self->source->super.ep = NULL;
    }

    if (self->state == UCT_RC_EP_NEW) {
        free(self->source);
        self->source = NULL;
        uct_rc_ep_destroy_qp(self);
    } else if (self->qp != NULL) {
        uct_rc_ep_say(self, UCT_RC_CLOSE);
    }
}

UCS_CLASS_DEFINE(uct_rc_ep_t, uct_ib_ep_t);

ucs_status_t uct_rc_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_rc_iface_t *iface = uct_rc_iface(params->iface);

    if (params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) {
        ucs_error("%s connects only to endpoints, not to an interface", iface->super.super.name);
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ib_lock(&iface->super);
    ucs_status_t status = UCS_CLASS_NEW_COMPACT(uct_rc_ep_t, 0, ep_p, iface);
    uct_ib_unlock(&iface->super);
    return status;
}

void uct_rc_ep_destroy(uct_ep_h uct_ep)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_ep->iface);
    uct_rc_ep_t *ep       = uct_rc_ep(uct_ep);

    uct_ib_lock(iface);
    UCS_CLASS_CLEANUP(uct_rc_ep_t, ep);
    ep->destroyed = true;
    if (ep->qp == NULL) {
        ucs_class_free(ep);
    }
    uct_ib_unlock(iface);
}
