/*
 * ud_iface.c - opening, describing and closing a ud_verbs interface.
 */
#include "ud.h"

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

/* On a device with less inline space, the longer short messages are sent from their buffer. */
#define UCT_UD_MIN_SHORT 64

typedef struct {
    uct_ib_iface_config_t super;
    double timeout;
} uct_ud_iface_config_t;

static ucs_config_field_t uct_ud_config_table[] = {
    {"IB_", "", NULL, offsetof(uct_ud_iface_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_ib_iface_config_table)},
    {"TIMEOUT", "30s", "How long a peer may stay silent before its endpoints fail.",
     offsetof(uct_ud_iface_config_t, timeout), UCS_CONFIG_TYPE_TIME},
    {0}};

static ucs_status_t uct_ud_iface_query(uct_iface_h uct_iface, uct_iface_attr_t *attr)
{
    uct_ud_iface_t *iface = uct_ud_iface(uct_iface);

    uct_ib_iface_query(&iface->super, attr);
    attr->cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_IFACE;
    attr->cap.am.max_short  = iface->max_short;
    attr->cap.am.max_hdr    = iface->max_short;
    attr->cap.am.max_bcopy  = iface->max_payload;
    attr->cap.am.max_zcopy  = iface->max_payload;
    attr->cap.am.max_iov    = UCT_UD_MAX_IOV;
    attr->cap.put.max_short = iface->max_short - sizeof(uct_ud_put_t);
    attr->iface_addr_len    = sizeof(uct_ud_iface_addr_t);
    attr->ep_addr_len       = sizeof(uct_ud_ep_addr_t);
    attr->overhead          = 105e-9;
    attr->latency.c += 100e-9;
    attr->bandwidth.shared *= (double)iface->max_payload / uct_ib_port_mtu(&iface->super.port);
    return UCS_OK;
}

static ucs_status_t uct_ud_iface_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    *(uct_ud_iface_addr_t *)addr = (uct_ud_iface_addr_t){.qpn = uct_ud_iface(iface)->qp->qp_num,
                                                         .id  = uct_ud_iface(iface)->host.id};
    return UCS_OK;
}

static const char *uct_ud_iface_why_unreachable(uct_iface_h iface,
                                                const uct_device_addr_t *dev_addr,
                                                const uct_iface_addr_t *iface_addr)
{
    const uct_ib_address_t *peer = (const uct_ib_address_t *)dev_addr;
    const uct_ib_port_t *port    = &uct_ib_iface(iface)->port;

    return uct_ib_port_why_unreachable(port, peer)
               ?: ((peer->mtu != port->address.mtu) ? "the ports differ in MTU" : NULL);
}

static ucs_status_t uct_ud_iface_flush(uct_iface_h uct_iface, unsigned flags,
                                       uct_completion_t *comp)
{
    uct_ud_iface_t *iface = uct_ud_iface(uct_iface);

    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ib_lock(&iface->super);
    bool flushed = uct_ud_peers_flush(iface) && (iface->super.num_ops == 0);
    uct_ib_unlock(&iface->super);
    return flushed ? UCS_OK : UCS_INPROGRESS;
}

/* The receiver does everything in the order of sending. */
static ucs_status_t uct_ud_iface_fence(uct_iface_h iface, unsigned flags)
{
    return UCS_OK;
}

static ucs_status_t uct_ud_ep_fence(uct_ep_h ep, unsigned flags)
{
    return UCS_OK;
}

static int uct_ud_iface_post_recv(uct_ib_iface_t *iface, struct ibv_recv_wr *wr)
{
    struct ibv_recv_wr *bad;

    return ibv_post_recv(ucs_derived_of(iface, uct_ud_iface_t)->qp, wr, &bad);
}

static bool uct_ud_iface_is_unused(uct_ib_iface_t *ib_iface)
{
    uct_ud_iface_t *iface = ucs_derived_of(ib_iface, uct_ud_iface_t);

    return (iface->eps.count == 0) && (iface->num_sources == 0);
}

static bool uct_ud_iface_is_flushed(uct_ib_iface_t *iface)
{
    return uct_ud_peers_flush(ucs_derived_of(iface, uct_ud_iface_t));
}

static uct_ib_iface_sizes_t uct_ud_iface_get_sizes(const uct_ib_port_t *port)
{
    unsigned max_qp_wr = port->md->limits.max_qp_wr;
    size_t mtu         = uct_ib_port_mtu(port);

    return (uct_ib_iface_sizes_t){.rx_slot   = UCT_IB_GRH_SIZE + mtu,
                                  .tx_buffer = offsetof(uct_ud_packet_t, header) + mtu +
                                               sizeof(uct_ud_zcopy_t),
                                  .first_rx_count = UCT_UD_FIRST_RX,
                                  .max_rx_count   = max_qp_wr,
                                  .tx_cq_len      = ucs_min(UCT_UD_TX_QUEUE_LEN, max_qp_wr)};
}

static void uct_ud_iface_close(uct_iface_h iface);

static const uct_ib_iface_ops_t uct_ud_iface_ops = {
    .super       = {.uct         = {.ep_put_short             = uct_ud_ep_put_short,
                                    .ep_am_short              = uct_ud_ep_am_short,
                                    .ep_am_short_iov          = uct_ud_ep_am_short_iov,
                                    .ep_am_bcopy              = uct_ud_ep_am_bcopy,
                                    .ep_am_zcopy              = uct_ud_ep_am_zcopy,
                                    .ep_flush                 = uct_ud_ep_flush,
                                    .ep_fence                 = uct_ud_ep_fence,
                                    .ep_check                 = uct_ud_ep_check,
                                    .ep_create                = uct_ud_ep_create,
                                    .ep_destroy               = uct_ud_ep_destroy,
                                    .ep_get_address           = uct_ud_ep_get_address,
                                    .ep_connect_to_ep         = uct_ud_ep_connect_to_ep,
                                    .iface_flush              = uct_ud_iface_flush,
                                    .iface_fence              = uct_ud_iface_fence,
                                    .iface_progress           = uct_ib_iface_progress,
                                    .iface_event_fd_get       = uct_ib_iface_event_fd_get,
                                    .iface_event_arm          = uct_ib_iface_event_arm,
                                    .iface_close              = uct_ud_iface_close,
                                    .iface_query              = uct_ud_iface_query,
                                    .iface_get_device_address = uct_ib_iface_get_device_address,
                                    .iface_get_address        = uct_ud_iface_get_address,
                                    .iface_is_reachable       = uct_ib_iface_is_reachable},
                    .ext         = {.source_refuse         = uct_ud_source_refuse,
                                    .iface_why_unreachable = uct_ud_iface_why_unreachable,
                                    UCT_IB_EXT_OPS},
                    .ep_can_send = uct_ud_ep_can_send},
    .get_sizes   = uct_ud_iface_get_sizes,
    .poll        = uct_ud_qp_poll,
    .check_peers = uct_ud_peers_check,
    .post_recv   = uct_ud_iface_post_recv,
    .is_unused   = uct_ud_iface_is_unused,
    .collect     = uct_ud_ep_collect,
    .before_exit = uct_ud_peers_settle};

static UCS_CLASS_INIT_FUNC(uct_ud_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_ud_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_ib_iface_t, &uct_ud_iface_ops, md, worker, params,
                              &config->super);

    self->host = (uct_ud_host_t){.ops     = &uct_ud_peer_link_ops,
                                 .timeout = ucs_time_from_sec(ucs_min(config->timeout, 1e8)),
                                 .id      = ucs_random_u64(),
                                 .epoch   = 1};
    ucs_hash_init(&self->peers);
    ucs_hash_init(&self->eps);
    ucs_list_head_init(&self->waiting);
    ucs_list_head_init(&self->heard);
    ucs_list_head_init(&self->paused);
    ucs_list_head_init(&self->closed);

    size_t mtu = (128UL << self->super.port.path_mtu) - uct_ib_port_prefix_size(&self->super.port);
    ucs_status_t status = uct_ud_qp_create(self, ucs_min(config->super.min_inline, mtu));
    if (status != UCS_OK) {
        return status;
    }

    self->max_payload = mtu - sizeof(uct_ud_header_t);
    self->max_short =
        ucs_max(ucs_min(self->max_inline, mtu), UCT_UD_MIN_SHORT + sizeof(uct_ud_header_t)) -
        sizeof(uct_ud_header_t);

    status = uct_ib_iface_start(&self->super);
    if (status != UCS_OK) {
        ibv_destroy_qp(self->qp);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_ud_iface_t)
{
    ucs_hash_slot_t *slot;

    uct_ib_iface_stop(&self->super);
    for (size_t iter = 0; (slot = ucs_hash_next(&self->eps, &iter)) != NULL;) {
        uct_ud_ep_destroy(slot->value);
    }
    ucs_hash_cleanup(&self->eps);

    uct_ib_iface_linger(&self->super, uct_ud_iface_is_flushed);
    self->tx.signals_all = true;
    uct_ud_peers_destroy(self);
    uct_ud_qp_drain(self, self->tx.signaled); /* destroying the queue pair would discard them */
    ibv_destroy_qp(self->qp);
}

UCS_CLASS_DEFINE(uct_ud_iface_t, uct_ib_iface_t);

static ucs_status_t uct_ud_iface_open(uct_md_h md, uct_worker_h worker,
                                      const uct_iface_params_t *params,
                                      const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_ud_iface_t, iface_p, md, worker, params,
                         (const uct_ud_iface_config_t *)config);
}

static void uct_ud_iface_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_ud_iface_t, iface);
}

uct_tl_t uct_ud_tl = {.name          = "ud_verbs",
                      .query_devices = uct_ib_query_ports,
                      .iface_open    = uct_ud_iface_open,
                      .config = UCT_CONFIG_ENTRY("ud_verbs transport", "UD_", uct_ud_config_table,
                                                 uct_ud_iface_config_t)};
