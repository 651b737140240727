/*
 * explain.c - says which lanes an endpoint has got, and how it will send each size.
 */
#include <ucp/wireup/wireup.h>

#include <ucp/link/rails.h>
#include <ucp/xfer/xfer.h>

#include <fnmatch.h>
#include <strings.h>

static const char *ucp_explain_rndv(const ucp_ep_t *ep)
{
    switch (ucp_transfer_usual_way(ep)) {
    case UCP_WAY_COPY:
        return (ep->link.iface->is_tuned && (ep->xfer.copy_lane != NULL))
                   ? "rndv-copy or rndv-split, whichever times faster"
                   : ucp_proto_names[UCP_PROTO_RNDV_COPY];
    case UCP_WAY_SPLIT:
        return ucp_proto_names[UCP_PROTO_RNDV_SPLIT];
    default:
        return ucp_proto_names[UCP_PROTO_RNDV_PULL];
    }
}

static const char *ucp_explain_row(const ucp_ep_t *ep, const ucp_proto_row_t *row)
{
    bool has_copy_lane = ep->xfer.copy_lane != NULL;

    if (ucp_protocol_is_rndv(row)) {
        return ucp_explain_rndv(ep);
    }
    if (row->is_timed && has_copy_lane) {
        return (row->proto == UCP_PROTO_RMA_EMULATED)
                   ? "rma-emulated or rma-zcopy, whichever times faster"
                   : "eager-multi or rndv-split, whichever times faster";
    }
    if ((row->proto == UCP_PROTO_RMA_ZCOPY) && !has_copy_lane && !ep->link.iface->has_rdma) {
        return ucp_proto_names[UCP_PROTO_RMA_EMULATED];
    }
    return ucp_proto_names[row->proto];
}

/* A line for each run of rows that read alike. */
static void ucp_explain_table(const ucp_ep_t *ep, ucp_op_t op, const char *name, char *text)
{
    const ucp_proto_row_t *row = ep->link.iface->protocols[op];
    size_t start               = 0;

    for (; row->end != SIZE_MAX; row++) {
        if (strcmp(ucp_explain_row(ep, row), ucp_explain_row(ep, row + 1)) != 0) {
            ucs_string_appendf(text, UCP_EXPLAIN_MAX, "  %-8s %zu..%zu %s\n", name, start,
                               row->end - 1, ucp_explain_row(ep, row));
            start = row->end;
        }
    }
    ucs_string_appendf(text, UCP_EXPLAIN_MAX, "  %-8s %zu..inf %s\n", name, start,
                       ucp_explain_row(ep, row));
}

static size_t ucp_explain_eager_end(const ucp_iface_t *iface, ucp_op_t op)
{
    size_t end = 0;

    for (const ucp_proto_row_t *row = iface->protocols[op];
         (end != SIZE_MAX) && !ucp_protocol_is_rndv(row); row++) {
        end = row->end;
    }
    return end;
}

static void ucp_explain_lanes(const ucp_ep_t *ep, char *text)
{
    ucs_string_appendf(text, UCP_EXPLAIN_MAX, "messages by %s/%s",
                       ep->link.iface->resource->desc.tl_name, ep->link.iface->devices);
    if (ep->xfer.copy_lane != NULL) {
        ucs_string_appendf(text, UCP_EXPLAIN_MAX, ", direct copies by %s/%s",
                           ep->xfer.copy_iface->resource->desc.tl_name,
                           ep->xfer.copy_iface->devices);
    }
}

void ucp_explain_ep(const ucp_ep_t *ep, char text[UCP_EXPLAIN_MAX])
{
    const ucp_iface_t *iface = ep->link.iface;
    size_t fast_end          = ucp_explain_eager_end(iface, UCP_OP_SEND_FAST);

    ucp_explain_lanes(ep, text);
    ucs_string_appendf(text, UCP_EXPLAIN_MAX, "\n");
    ucp_rails_describe(ep, text, UCP_EXPLAIN_MAX);
    ucp_explain_table(ep, UCP_OP_SEND, "send", text);
    if (fast_end > ucp_explain_eager_end(iface, UCP_OP_SEND)) {
        ucs_string_appendf(text, UCP_EXPLAIN_MAX,
                           "  with UCP_OP_ATTR_FLAG_FAST_CMPL, as in a blocking MPI_Send, a send "
                           "may be eager below %zu\n",
                           fast_end);
    }
    ucp_explain_table(ep, UCP_OP_PUT, "put", text);
    ucp_explain_table(ep, UCP_OP_GET, "get", text);
    if (!iface->is_net) {
        ucs_string_appendf(text, UCP_EXPLAIN_MAX,
                           "  memory from UCP_MEM_MAP_ALLOCATE: rma-mapped\n");
    }
    if (iface->is_tuned) {
        ucs_string_appendf(text, UCP_EXPLAIN_MAX,
                           "  messages from %zu in that memory or a shared heap: rndv-mapped, "
                           "unless a copy times faster\n",
                           UCP_TIMED_MIN_LENGTH);
    }
}

static bool ucp_explain_is_wanted(const char *setting)
{
    /* The words that patterns written for UCX look for, in the order in which they do. */
    static const char *const operations[] = {
        "tagged message by ucp_tag_send (fast-completion, multi) from host memory",
        "active message by ucp_am_send (fast-completion, multi) from host memory",
        "stream by ucp_stream_send from host memory",
        "rendezvous data fetch into host memory from host",
        "remote memory write by ucp_put (fast-completion, multi) from host memory to host",
        "remote memory read by ucp_get (fast-completion, multi) into host memory from host"};
    int is_wanted;

    if (ucs_config_sscanf_bool(setting, &is_wanted, NULL)) {
        return is_wanted;
    }
    if (strcasecmp(setting, "auto") == 0) {
        return ucs_log_is_enabled(UCS_LOG_LEVEL_DEBUG);
    }
    for (size_t i = 0; i < ucs_static_array_size(operations); i++) {
        if (fnmatch(setting, operations[i], FNM_CASEFOLD) == 0) {
            return true;
        }
    }
    return false;
}

void ucp_explain_use(const ucp_worker_t *worker)
{
    if (strcasecmp(worker->context->config.proto_info, "used") != 0) {
        return;
    }
    for (unsigned i = 0; i < UCP_PROTO_LAST; i++) {
        if (worker->protocols[i] > 0) {
            ucs_print("worker %s: protocol %s: %lu", worker->name, ucp_proto_names[i],
                      worker->protocols[i]);
        }
    }
}

void ucp_explain_choice(const ucp_ep_t *ep, const char *const *reasons)
{
    ucp_worker_t *worker       = ep->worker;
    bool is_wanted             = ucp_explain_is_wanted(worker->context->config.proto_info);
    bool has_rails             = is_wanted && ucp_rails_are_possible(ep);
    uint64_t *announced        = &worker->wireup.announced[ep->xfer.copy_lane != NULL][has_rails];
    uint64_t bit               = UCS_BIT(ucp_iface_index(ep->link.iface));
    char text[UCP_EXPLAIN_MAX] = "";
    char *rest;

    if (*announced & bit) {
        return;
    }
    *announced |= bit;
    if (!is_wanted) {
        ucp_explain_lanes(ep, text);
        ucs_info("worker %s: %s", worker->name, text);
        return;
    }

    ucp_explain_ep(ep, text);
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if (reasons[i] != NULL) {
            ucs_string_appendf(text, sizeof(text), "  not %s/%s: %s\n",
                               worker->ifaces[i]->resource->desc.tl_name,
                               worker->ifaces[i]->devices, reasons[i]);
        }
    }
    for (char *line = strtok_r(text, "\n", &rest); line != NULL;
         line       = strtok_r(NULL, "\n", &rest)) {
        ucs_print("%s", line);
    }
}
