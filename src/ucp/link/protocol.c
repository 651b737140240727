/*
 * protocol.c - see protocol.h.
 */
#include <ucp/link/protocol.h>

/*
 * From these sizes on, a rendezvous costs little beside the transfer and spares the receiver a
 * copy. Shared memory changes early, since only an offer can be read straight from its sender.
 */
#define UCP_RNDV_THRESH_SHM  (32 * UCS_KBYTE)
#define UCP_RNDV_THRESH_FAST (256 * UCS_KBYTE) /* for a sender that will wait, and so poll */
#define UCP_RNDV_THRESH_RDMA (16 * UCS_KBYTE)
#define UCP_RNDV_THRESH_NET  UCS_MBYTE

/* Below this, a copy is cheaper than a registration. */
#define UCP_RDMA_ZCOPY_THRESH (4 * UCS_KBYTE)

#define UCP_SHM_PIECE (16 * UCS_KBYTE)

/* The longest header, and a word of payload. */
#define UCP_MIN_MESSAGE (UCP_MAX_HEADER + sizeof(uint64_t))

const char *const ucp_proto_names[UCP_PROTO_LAST] = {
    [UCP_PROTO_EAGER_SHORT] = "eager-short",  [UCP_PROTO_EAGER_SINGLE] = "eager-single",
    [UCP_PROTO_EAGER_MULTI] = "eager-multi",  [UCP_PROTO_EAGER_ZCOPY] = "eager-zcopy",
    [UCP_PROTO_RNDV_COPY] = "rndv-copy",      [UCP_PROTO_RNDV_SPLIT] = "rndv-split",
    [UCP_PROTO_RNDV_PULL] = "rndv-pull",      [UCP_PROTO_RNDV_MAPPED] = "rndv-mapped",
    [UCP_PROTO_RMA_MAPPED] = "rma-mapped",    [UCP_PROTO_RMA_SHORT] = "rma-short",
    [UCP_PROTO_RMA_BCOPY] = "rma-bcopy",      [UCP_PROTO_RMA_ZCOPY] = "rma-zcopy",
    [UCP_PROTO_RMA_EMULATED] = "rma-emulated"};

static size_t ucp_setting_or(size_t setting, size_t automatic)
{
    return (setting == UCS_MEMUNITS_AUTO) ? automatic : setting;
}

/* Fills a table from candidates, in order. Each gets what the earlier ones have left below its end.
 */
static void ucp_protocols_fill(ucp_iface_t *iface, ucp_op_t op, const ucp_proto_row_t *candidates)
{
    ucp_proto_row_t *row = iface->protocols[op];

    for (size_t start = 0; start != SIZE_MAX; candidates++) {
        if (candidates->end > start) {
            ucs_assert_always(row < iface->protocols[op] + UCP_MAX_PROTO_ROWS);
            *row++ = *candidates;
            start  = candidates->end;
        }
    }
}

static size_t ucp_protocols_rndv_thresh(const ucp_iface_t *iface, const ucp_config_t *config)
{
    switch (iface->resource->desc.dev_type) {
    case UCT_DEVICE_TYPE_SELF:
        return ucp_setting_or(config->rndv_thresh.intra, iface->max_short);
    case UCT_DEVICE_TYPE_SHM:
        return ucp_setting_or(config->rndv_thresh.intra, UCP_RNDV_THRESH_SHM);
    default:
        return ucp_setting_or(config->rndv_thresh.inter,
                              !iface->has_rdma                              ? UCP_RNDV_THRESH_NET
                              : (iface->md->traits & UCT_MD_TRAIT_NO_CACHE) ? UCP_PIN_THRESH
                                                                            : UCP_RNDV_THRESH_RDMA);
    }
}

static void ucp_protocols_fill_send(ucp_iface_t *iface, ucp_op_t op, size_t eager_end,
                                    bool is_timed)
{
    size_t copied_end = ucs_min(iface->zcopy_thresh, eager_end);
    size_t single_end = ucs_min(iface->max_bcopy - sizeof(ucp_tag_t), iface->piece) + 1;

    ucp_protocols_fill(
        iface, op,
        (ucp_proto_row_t[]){{iface->short_limit, UCP_PROTO_EAGER_SHORT, false},
                            {ucs_min(single_end, copied_end), UCP_PROTO_EAGER_SINGLE, false},
                            {is_timed ? UCP_TIMED_MIN_LENGTH : 0, UCP_PROTO_EAGER_MULTI, false},
                            {copied_end, UCP_PROTO_EAGER_MULTI, is_timed},
                            {eager_end, UCP_PROTO_EAGER_ZCOPY, false},
                            {SIZE_MAX, UCP_PROTO_RNDV_COPY, false}});
}

static void ucp_protocols_init_sends(ucp_iface_t *iface, const ucp_config_t *config)
{
    size_t rndv_thresh = ucp_protocols_rndv_thresh(iface, config);
    size_t most_short  = ucs_max(iface->max_short, sizeof(ucp_tag_t) - 1) + 1 - sizeof(ucp_tag_t);
    size_t most_whole  = ucs_min(ucs_min(rndv_thresh, iface->zcopy_thresh), iface->piece + 1);
    bool is_timed      = iface->is_tuned && (config->rndv_thresh.intra == UCS_MEMUNITS_AUTO);

    iface->short_limit = ucs_min(most_short, most_whole);
    iface->tag_limit   = is_timed ? UCP_TIMED_MIN_LENGTH : SIZE_MAX;
    iface->advice_end  = is_timed ? UCP_RNDV_THRESH_FAST : 0;
    ucp_protocols_fill_send(iface, UCP_OP_SEND, rndv_thresh, is_timed);
    ucp_protocols_fill_send(iface, UCP_OP_SEND_FAST, is_timed ? UCP_RNDV_THRESH_FAST : rndv_thresh,
                            is_timed);
}

static void ucp_protocols_init_native_rma(ucp_iface_t *iface, const ucp_config_t *config)
{
    size_t zcopy_thresh = ucp_setting_or(config->zcopy_thresh, UCP_RDMA_ZCOPY_THRESH);

    iface->put_limit             = ucs_min(iface->attr.cap.put.max_short + 1, zcopy_thresh);
    const ucp_proto_row_t rows[] = {{iface->put_limit, UCP_PROTO_RMA_SHORT, false},
                                    {zcopy_thresh, UCP_PROTO_RMA_BCOPY, false},
                                    {SIZE_MAX, UCP_PROTO_RMA_ZCOPY, false}};
    ucp_protocols_fill(iface, UCP_OP_PUT, rows);
    ucp_protocols_fill(iface, UCP_OP_GET, rows + 1);
}

/* Here rma-zcopy stands for the copy lane. An endpoint that has none emulates instead. */
static void ucp_protocols_init_emulated_rma(ucp_iface_t *iface, const ucp_config_t *config)
{
    bool is_timed       = iface->is_shm && (config->zcopy_thresh == UCS_MEMUNITS_AUTO);
    size_t zcopy_thresh = ucp_setting_or(config->zcopy_thresh, SIZE_MAX);

    iface->put_limit = ucs_min(iface->piece + 1, zcopy_thresh);
    for (ucp_op_t op = UCP_OP_PUT; op <= UCP_OP_GET; op++) {
        size_t untimed = ucs_max(UCP_TIMED_MIN_LENGTH, (op == UCP_OP_PUT) ? iface->put_limit : 0);

        ucp_protocols_fill(
            iface, op,
            (ucp_proto_row_t[]){
                {is_timed ? untimed : 0, UCP_PROTO_RMA_EMULATED, false},
                {iface->is_shm ? zcopy_thresh : SIZE_MAX, UCP_PROTO_RMA_EMULATED, is_timed},
                {SIZE_MAX, UCP_PROTO_RMA_ZCOPY, false}});
    }
}

ucs_status_t ucp_protocols_init(ucp_iface_t *iface)
{
    const uint64_t rdma = UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                          UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    const ucp_config_t *config   = &iface->worker->context->config;
    const uct_iface_attr_t *attr = &iface->attr;
    bool has_zcopy               = (attr->cap.flags & UCT_IFACE_FLAG_AM_ZCOPY) &&
                     !ucp_md_needs_registration(iface->md) &&
                     (attr->cap.am.max_hdr >= sizeof(ucp_rma_hdr_t));

    if (!(attr->cap.flags & UCT_IFACE_FLAG_AM_BCOPY)) {
        return UCS_OK; /* it can only be a copy lane */
    }
    if (attr->cap.am.max_bcopy < UCP_MIN_MESSAGE) {
        ucs_error("%s carries messages of %zu bytes, and UCP needs %zu; raise its SEG_SIZE",
                  iface->resource->desc.tl_name, attr->cap.am.max_bcopy, UCP_MIN_MESSAGE);
        return UCS_ERR_INVALID_PARAM;
    }

    iface->max_short   = attr->cap.am.max_short;
    iface->max_bcopy   = attr->cap.am.max_bcopy;
    iface->max_message = ucs_max(iface->max_short, iface->max_bcopy);
    iface->is_net      = iface->resource->desc.dev_type == UCT_DEVICE_TYPE_NET;
    iface->is_shm      = uct_ext_iface(iface->uct)->ext_ops->ep_am_revoke != NULL;
    iface->is_tuned    = iface->is_shm && (config->rndv_scheme == UCP_RNDV_SCHEME_AUTO);
    iface->has_rdma    = ((attr->cap.flags & rdma) == rdma) && ucp_md_needs_registration(iface->md);
    iface->piece       = iface->is_shm ? UCP_SHM_PIECE : iface->max_message;
    iface->zcopy_thresh =
        has_zcopy ? ucs_max(ucp_setting_or(config->zcopy_thresh, iface->max_message), 1UL)
                  : SIZE_MAX;

    ucp_protocols_init_sends(iface, config);
    if (iface->has_rdma) {
        ucp_protocols_init_native_rma(iface, config);
    } else {
        ucp_protocols_init_emulated_rma(iface, config);
    }
    return UCS_OK;
}
