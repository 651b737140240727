/*
 * rc_iface.c - opening, describing and closing an rc_verbs interface.
 */
#include "rc.h"

#include <ucs/sys/math.h>

#include <errno.h>
#include <math.h>

#define UCT_RC_TX_CQ_LEN     4096
#define UCT_RC_MAX_READS     16
#define UCT_RC_FAREWELL_TIME ucs_time_from_msec(100)

typedef struct {
    uct_ib_iface_config_t super;
    double timeout;
    unsigned retry_count;
} uct_rc_iface_config_t;

static ucs_config_field_t uct_rc_config_table[] = {
    {"IB_", "", NULL, offsetof(uct_rc_iface_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_ib_iface_config_table)},
    {"TIMEOUT", "1s", "How long the device waits for an acknowledgement before it resends.",
     offsetof(uct_rc_iface_config_t, timeout), UCS_CONFIG_TYPE_TIME},
    {"RETRY_COUNT", "6",
     "How often the device resends before the endpoint fails; 7 at most.\nSoft-RoCE takes 7 to "
     "mean for ever.",
     offsetof(uct_rc_iface_config_t, retry_count), UCS_CONFIG_TYPE_UINT},
    {0}};

static ucs_status_t uct_rc_iface_query(uct_iface_h uct_iface, uct_iface_attr_t *attr)
{
    uct_rc_iface_t *iface     = uct_rc_iface(uct_iface);
    const uct_ib_port_t *port = &iface->super.port;

    uct_ib_iface_query(&iface->super, attr);
    attr->cap.flags |= UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                       UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                       UCT_IFACE_FLAG_PUT_AM_ORDER;
    attr->cap.am.max_short = attr->cap.put.max_short = uct_rc_iface_max_short(iface);
    attr->cap.am.max_bcopy = attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = UCT_RC_SEG_SIZE;
    attr->cap.am.max_iov = attr->cap.put.max_iov = uct_rc_iface_max_iov(iface);
    attr->cap.get.max_iov = ucs_min(attr->cap.put.max_iov, ucs_max(port->md->limits.max_sge_rd, 1));
    attr->cap.am.max_zcopy  = UCT_RC_SEG_SIZE;
    attr->cap.am.max_hdr    = UCT_RC_MAX_HEADER;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = port->max_message;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = uct_ib_port_mtu(port);
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;

    if (port->md->limits.atomic_cap != IBV_ATOMIC_NONE) {
        attr->cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
        attr->cap.atomic64.op_flags  = UCS_BIT(UCT_ATOMIC_OP_ADD);
        attr->cap.atomic64.fop_flags = UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
    }

    attr->ep_addr_len = sizeof(uct_rc_ep_addr_t);
    attr->max_num_eps = port->md->limits.max_qp;
    attr->overhead    = 75e-9;
    return UCS_OK;
}

static ucs_status_t uct_rc_iface_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    return UCS_OK;
}

static const char *uct_rc_iface_why_unreachable(uct_iface_h iface,
                                                const uct_device_addr_t *dev_addr,
                                                const uct_iface_addr_t *iface_addr)
{
    return uct_ib_port_why_unreachable(&uct_ib_iface(iface)->port,
                                       (const uct_ib_address_t *)dev_addr);
}

static bool uct_rc_iface_is_flushed(uct_ib_iface_t *ib_iface)
{
    uct_rc_iface_t *iface = ucs_derived_of(ib_iface, uct_rc_iface_t);
    bool flushed          = ib_iface->num_ops == 0;
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&iface->eps, &iter)) != NULL;) {
        uct_rc_ep_t *ep = slot->value;

        /* A peer that never connected its side, or is dead, will not acknowledge a farewell. */
        if (ep->has_closed && !uct_rc_ep_awaits(ep, ep->close_posted - 1) &&
            (ib_iface->now > iface->farewells_until)) {
            continue;
        }
        if ((ep->state == UCT_RC_EP_CONNECTED) &&
            ((ep->completed != ep->posted) || (ep->farewell != 0))) {
            uct_rc_ep_signal(ep);
            flushed = false;
        }
    }
    return flushed;
}

static ucs_status_t uct_rc_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ib_lock(uct_ib_iface(iface));
    bool flushed = uct_rc_iface_is_flushed(uct_ib_iface(iface));
    uct_ib_unlock(uct_ib_iface(iface));
    return flushed ? UCS_OK : UCS_INPROGRESS;
}

static ucs_status_t uct_rc_iface_fence(uct_iface_h iface, unsigned flags)
{
    uct_ib_lock(uct_ib_iface(iface));
    ++uct_rc_iface(iface)->fences;
    uct_ib_unlock(uct_ib_iface(iface));
    return UCS_OK;
}

static int uct_rc_iface_post_recv(uct_ib_iface_t *iface, struct ibv_recv_wr *wr)
{
    struct ibv_recv_wr *bad;

    return ibv_post_srq_recv(ucs_derived_of(iface, uct_rc_iface_t)->srq, wr, &bad);
}

static void uct_rc_iface_check_peers(uct_ib_iface_t *ib_iface)
{
    uct_rc_iface_t *iface = ucs_derived_of(ib_iface, uct_rc_iface_t);
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&iface->eps, &iter)) != NULL;) {
        if (iface->tx_cq_used > ib_iface->tx_cq_len / 2) {
            uct_rc_iface_poll_tx(iface);
        }
        uct_rc_ep_probe(slot->value);
    }
}

static bool uct_rc_iface_is_unused(uct_ib_iface_t *iface)
{
    return ucs_derived_of(iface, uct_rc_iface_t)->eps.count == 0;
}

static size_t uct_rc_iface_count_connections(uct_iface_h iface)
{
    uct_ib_lock(uct_ib_iface(iface));
    size_t count = uct_rc_iface(iface)->eps.count;
    uct_ib_unlock(uct_ib_iface(iface));
    return count;
}

static uct_ib_iface_sizes_t uct_rc_iface_get_sizes(const uct_ib_port_t *port)
{
    const struct ibv_device_attr *limits = &port->md->limits;

    return (uct_ib_iface_sizes_t){.rx_slot        = UCT_RC_SEG_SIZE,
                                  .tx_buffer      = UCT_RC_SEG_SIZE,
                                  .first_rx_count = 2 * UCT_RC_CREDITS,
                                  .max_rx_count   = ucs_min(limits->max_qp_wr, limits->max_srq_wr),
                                  .tx_cq_len      = ucs_min(UCT_RC_TX_CQ_LEN, limits->max_cqe)};
}

static void uct_rc_iface_close(uct_iface_h iface);

static const uct_ib_iface_ops_t uct_rc_iface_ops = {
    .super       = {.uct         = {.ep_put_short             = uct_rc_ep_put_short,
                                    .ep_put_bcopy             = uct_rc_ep_put_bcopy,
                                    .ep_put_zcopy             = uct_rc_ep_put_zcopy,
                                    .ep_get_bcopy             = uct_rc_ep_get_bcopy,
                                    .ep_get_zcopy             = uct_rc_ep_get_zcopy,
                                    .ep_am_short              = uct_rc_ep_am_short,
                                    .ep_am_short_iov          = uct_rc_ep_am_short_iov,
                                    .ep_am_bcopy              = uct_rc_ep_am_bcopy,
                                    .ep_am_zcopy              = uct_rc_ep_am_zcopy,
                                    .ep_atomic_cswap64        = uct_rc_ep_atomic_cswap64,
                                    .ep_atomic64_post         = uct_rc_ep_atomic64_post,
                                    .ep_atomic64_fetch        = uct_rc_ep_atomic64_fetch,
                                    .ep_flush                 = uct_rc_ep_flush,
                                    .ep_fence                 = uct_rc_ep_fence,
                                    .ep_check                 = uct_rc_ep_check,
                                    .ep_create                = uct_rc_ep_create,
                                    .ep_destroy               = uct_rc_ep_destroy,
                                    .ep_get_address           = uct_rc_ep_get_address,
                                    .ep_connect_to_ep         = uct_rc_ep_connect_to_ep,
                                    .iface_flush              = uct_rc_iface_flush,
                                    .iface_fence              = uct_rc_iface_fence,
                                    .iface_progress           = uct_ib_iface_progress,
                                    .iface_event_fd_get       = uct_ib_iface_event_fd_get,
                                    .iface_event_arm          = uct_ib_iface_event_arm,
                                    .iface_close              = uct_rc_iface_close,
                                    .iface_query              = uct_rc_iface_query,
                                    .iface_get_device_address = uct_ib_iface_get_device_address,
                                    .iface_get_address        = uct_rc_iface_get_address,
                                    .iface_is_reachable       = uct_ib_iface_is_reachable},
                    .ext         = {.source_refuse           = uct_rc_source_refuse,
                                    .iface_why_unreachable   = uct_rc_iface_why_unreachable,
                                    .iface_count_connections = uct_rc_iface_count_connections,
                                    UCT_IB_EXT_OPS},
                    .ep_can_send = uct_rc_ep_can_send},
    .get_sizes   = uct_rc_iface_get_sizes,
    .poll        = uct_rc_iface_poll,
    .check_peers = uct_rc_iface_check_peers,
    .post_recv   = uct_rc_iface_post_recv,
    .is_unused   = uct_rc_iface_is_unused,
    .collect     = uct_rc_ep_collect,
    .abandon     = uct_rc_ep_abandon};

/* Only a queue pair can tell how much inline data the device grants. */
static ucs_status_t uct_rc_iface_find_cap(uct_rc_iface_t *iface, size_t min_inline)
{
    const struct ibv_device_attr *limits = &iface->super.port.md->limits;
    struct ibv_qp_init_attr init         = {
                .qp_type = IBV_QPT_RC,
                .srq     = iface->srq,
                .cap     = {.max_send_wr     = ucs_min(UCT_RC_TX_QUEUE_LEN, limits->max_qp_wr),
                            .max_send_sge    = ucs_min(UCT_RC_MAX_SGE, limits->max_sge),
                            .max_inline_data = ucs_min(min_inline, UCT_RC_SEG_SIZE)}};
    uint32_t wanted = init.cap.max_inline_data;

    struct ibv_qp *qp = uct_ib_iface_create_qp(&iface->super, &init);
    if (qp == NULL) {
        return uct_ib_iface_failure(&iface->super, "create an RC queue pair", errno);
    }

    ibv_destroy_qp(qp);
    iface->cap                 = init.cap;
    iface->cap.max_inline_data = ucs_min(init.cap.max_inline_data, wanted);
    return UCS_OK;
}

static UCS_CLASS_INIT_FUNC(uct_rc_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_rc_iface_config_t *config)
{
    const struct ibv_device_attr *limits = &uct_ib_md(md)->limits;

    UCS_CLASS_CALL_SUPER_INIT(uct_ib_iface_t, &uct_rc_iface_ops, md, worker, params,
                              &config->super);

    /* The device waits 4.096 us times 2 to this power. */
    self->timeout     = fmin(fmax(round(log2(config->timeout / 4.096e-6)), 1), 31);
    self->retry_count = ucs_min(config->retry_count, 7);
    self->max_reads =
        ucs_min(ucs_min(limits->max_qp_rd_atom, limits->max_qp_init_rd_atom), UCT_RC_MAX_READS);
    ucs_hash_init(&self->eps);
    ucs_list_head_init(&self->user_eps);
    ucs_list_head_init(&self->owing);
    ucs_list_head_init(&self->broken);

    struct ibv_srq_init_attr init = {.attr = {.max_wr = self->super.rx.max_count, .max_sge = 1}};
    self->srq                     = ibv_create_srq(uct_ib_md(md)->pd, &init);
    if (self->srq == NULL) {
        return uct_ib_iface_failure(&self->super, "create a shared receive queue", errno);
    }

    ucs_status_t status =
        uct_rc_iface_find_cap(self, config->super.min_inline) ?: uct_ib_iface_start(&self->super);
    if (status != UCS_OK) {
        ibv_destroy_srq(self->srq);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_rc_iface_t)
{
    ucs_hash_slot_t *slot;

    uct_ib_iface_stop(&self->super);
    while (!ucs_list_is_empty(&self->user_eps)) {
        uct_rc_ep_destroy(
            &ucs_list_head(&self->user_eps, uct_rc_ep_t, user_eps)->super.super.super);
    }
    for (size_t iter = 0; (slot = ucs_hash_next(&self->eps, &iter)) != NULL;) {
        uct_rc_ep_t *ep = slot->value;

        if (ep->source != NULL) {
            uct_rc_ep_say(ep, UCT_RC_BYE);
        }
    }

    self->farewells_until = ucs_get_time() + UCT_RC_FAREWELL_TIME;
    uct_ib_iface_linger(&self->super, uct_rc_iface_is_flushed);
    for (size_t iter = 0; (slot = ucs_hash_next(&self->eps, &iter)) != NULL;) {
        uct_rc_ep_destroy_qp(slot->value);
    }
    ibv_destroy_srq(self->srq);
    ucs_hash_cleanup(&self->eps);
}

UCS_CLASS_DEFINE(uct_rc_iface_t, uct_ib_iface_t);

static ucs_status_t uct_rc_iface_open(uct_md_h md, uct_worker_h worker,
                                      const uct_iface_params_t *params,
                                      const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_rc_iface_t, iface_p, md, worker, params,
                         (const uct_rc_iface_config_t *)config);
}

static void uct_rc_iface_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_rc_iface_t, iface);
}

static ucs_status_t uct_rc_query_devices(uct_md_h md, uct_device_list_t *list)
{
    const struct ibv_device_attr *limits = &uct_ib_md(md)->limits;

    return ((limits->max_srq > 0) && (limits->max_sge > 1)) ? uct_ib_query_ports(md, list) : UCS_OK;
}

uct_tl_t uct_rc_tl = {.name          = "rc_verbs",
                      .query_devices = uct_rc_query_devices,
                      .iface_open    = uct_rc_iface_open,
                      .config = UCT_CONFIG_ENTRY("rc_verbs transport", "RC_", uct_rc_config_table,
                                                 uct_rc_iface_config_t)};
