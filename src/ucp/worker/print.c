/*
 * print.c - describing contexts, workers, endpoints and memory for people.
 */
#include <ucp/worker/print.h>

#include <ucs/debug/log.h>

#include <stdlib.h>

#define UCP_PRINT_MAX 2048

static const char *const ucp_proto_names[UCP_PROTO_LAST] = {
    [UCP_PROTO_EAGER_SHORT] = "eager-short", [UCP_PROTO_EAGER_SINGLE] = "eager-single",
    [UCP_PROTO_EAGER_MULTI] = "eager-multi", [UCP_PROTO_EAGER_ZCOPY] = "eager-zcopy",
    [UCP_PROTO_RNDV_COPY] = "rndv-copy",     [UCP_PROTO_RNDV_SPLIT] = "rndv-split",
    [UCP_PROTO_RNDV_PULL] = "rndv-pull",     [UCP_PROTO_RMA_MAPPED] = "rma-mapped",
    [UCP_PROTO_RMA_SHORT] = "rma-short",     [UCP_PROTO_RMA_BCOPY] = "rma-bcopy",
    [UCP_PROTO_RMA_ZCOPY] = "rma-zcopy",     [UCP_PROTO_RMA_EMULATED] = "rma-emulated"};

/* Open MPI parses the resource lines to decide whether to use UCX, so their form is fixed. */
void ucp_context_print_info(const ucp_context_h context, FILE *stream)
{
    fprintf(stream, "#\n# UCP context %s (Weft %s)\n#\n", context->name, PACKAGE_VERSION);
    for (unsigned i = 0; i < context->num_mds; i++) {
        fprintf(stream, "#            md %-2u :  %s\n", i, context->mds[i].name);
    }
    fprintf(stream, "#\n");
    for (unsigned i = 0; i < context->num_resources; i++) {
        const ucp_resource_t *resource = &context->resources[i];

        fprintf(stream, "#      resource %-2u :  md %-2u dev %-2u flags -- %s/%s\n", i,
                resource->md_index, i, resource->desc.tl_name, resource->desc.dev_name);
    }
    fprintf(stream, "#\n");
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    ucp_worker_lock(worker);
    fprintf(stream, "#\n# UCP worker %s, id %016lx\n#\n", worker->name, worker->uuid);
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        fprintf(stream, "#   interface %s/%s\n", worker->ifaces[i]->resource->desc.tl_name,
                worker->ifaces[i]->devices);
    }
    fprintf(stream, "#   endpoints: %u\n#   unexpected messages: %zu bytes, %zu held by senders\n",
            worker->eps.count, worker->tags.bytes, worker->tags.num_held);
    for (unsigned i = 0; i < UCP_PROTO_LAST; i++) {
        fprintf(stream, "#   protocol %s: %lu\n", ucp_proto_names[i], worker->protocols[i]);
    }
    fprintf(stream, "#\n");
    ucp_worker_unlock(worker);
}

/* Adds a line for the sizes from *start up to, but not including, end. */
static void ucp_print_range(char *text, const char *operation, size_t *start, size_t end,
                            const char *how)
{
    if (end <= *start) {
        return;
    }
    ucs_string_appendf(text, UCP_PRINT_MAX, "  %-8s %zu..", operation, *start);
    if (end == SIZE_MAX) {
        ucs_string_appendf(text, UCP_PRINT_MAX, "inf %s\n", how);
    } else {
        ucs_string_appendf(text, UCP_PRINT_MAX, "%zu %s\n", end - 1, how);
    }
    *start = end;
}

static const char *ucp_print_rndv(const ucp_ep_t *ep)
{
    ucp_rndv_scheme_t scheme = ep->worker->context->config.rndv_scheme;

    if ((scheme == UCP_RNDV_SCHEME_AM) || ((ep->copy_lane == NULL) && !ep->iface->has_rdma)) {
        return "rndv-copy";
    }
    if ((scheme == UCP_RNDV_SCHEME_GET_ZCOPY) || !ep->iface->can_revoke) {
        return "rndv-pull";
    }
    return (scheme == UCP_RNDV_SCHEME_AUTO) ? "rndv-copy or rndv-split, whichever times faster"
                                            : "rndv-split";
}

static void ucp_print_protocols(const ucp_ep_t *ep, char *text)
{
    const ucp_iface_t *iface = ep->iface;
    size_t eager_end         = iface->rndv_thresh;
    size_t copied_end        = ucs_min(iface->zcopy_thresh, eager_end);
    size_t single_end        = ucs_min(iface->max_bcopy - sizeof(ucp_tag_t), iface->piece) + 1;
    bool has_zcopy           = iface->has_rdma || ((ep->copy_lane != NULL) && iface->can_revoke);
    size_t zcopy_start       = has_zcopy ? iface->rma_zcopy_thresh : SIZE_MAX;
    size_t at                = 0;

    ucp_print_range(text, "send", &at, iface->short_limit, "eager-short");
    ucp_print_range(text, "send", &at, ucs_min(single_end, copied_end), "eager-single");
    if (iface->takes_advice && (ep->copy_lane != NULL)) {
        ucp_print_range(text, "send", &at, UCP_TUNER_MIN_LENGTH, "eager-multi");
        ucp_print_range(text, "send", &at, eager_end,
                        "eager-multi or rndv-split, whichever times faster");
    }
    ucp_print_range(text, "send", &at, copied_end, "eager-multi");
    ucp_print_range(text, "send", &at, eager_end, "eager-zcopy");
    ucp_print_range(text, "send", &at, SIZE_MAX, ucp_print_rndv(ep));

    if (iface->fast_rndv_thresh > eager_end) {
        ucs_string_appendf(text, UCP_PRINT_MAX,
                           "  with UCP_OP_ATTR_FLAG_FAST_CMPL, as in a blocking MPI_Send, a send "
                           "may be eager below %zu\n",
                           iface->fast_rndv_thresh);
    }

    at = 0;
    if (iface->has_rdma) {
        ucp_print_range(text, "put", &at, ucs_min(iface->attr.cap.put.max_short + 1, zcopy_start),
                        "rma-short");
    }
    if (has_zcopy && (zcopy_start == SIZE_MAX) &&
        (ep->worker->context->config.zcopy_thresh == UCS_MEMUNITS_AUTO)) {
        ucp_print_range(text, "put, get", &at, UCP_TUNER_MIN_LENGTH, "rma-emulated");
        ucp_print_range(text, "put, get", &at, SIZE_MAX,
                        "rma-emulated or rma-zcopy, whichever times faster");
    }
    ucp_print_range(text, "put, get", &at, zcopy_start,
                    iface->has_rdma ? "rma-bcopy" : "rma-emulated");
    ucp_print_range(text, "put, get", &at, SIZE_MAX, "rma-zcopy");
    if (iface->resource->desc.dev_type != UCT_DEVICE_TYPE_NET) {
        ucs_string_appendf(text, UCP_PRINT_MAX, "  memory from UCP_MEM_MAP_ALLOCATE: rma-mapped\n");
    }
}

static void ucp_print_lanes(const ucp_ep_t *ep, char *text)
{
    ucs_string_appendf(text, UCP_PRINT_MAX, "messages by %s/%s", ep->iface->resource->desc.tl_name,
                       ep->iface->devices);
    if (ep->copy_lane != NULL) {
        ucs_string_appendf(text, UCP_PRINT_MAX, ", direct copies by %s/%s",
                           ep->copy_iface->resource->desc.tl_name, ep->copy_iface->devices);
    }
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    char text[UCP_PRINT_MAX] = "";
    char *rest;

    ucp_worker_lock(ep->worker);
    fprintf(stream, "#\n# UCP endpoint %s to worker %016lx: %s\n#\n", ep->name, ep->peer_uuid,
            (ep->status != UCS_OK) ? ucs_status_string(ep->status)
                                   : (ep->is_connected ? "connected" : "connecting"));
    if (ep->iface != NULL) {
        ucp_print_lanes(ep, text);
        ucs_string_appendf(text, sizeof(text), "\n");
        ucp_print_protocols(ep, text);
    }
    ucp_worker_unlock(ep->worker);

    for (char *line = strtok_r(text, "\n", &rest); line != NULL;
         line       = strtok_r(NULL, "\n", &rest)) {
        fprintf(stream, "#   %s\n", line);
    }
    fprintf(stream, "#\n");
}

/* Whether an endpoint with these lanes has not been seen before. */
static bool ucp_print_is_new(const ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;
    uint64_t *announced  = &worker->announced[ep->copy_lane != NULL];
    unsigned index       = 0;

    while (worker->ifaces[index] != ep->iface) {
        index++;
    }

    bool is_new = !(*announced & UCS_BIT(index));
    *announced |= UCS_BIT(index);
    return is_new;
}

void ucp_print_choice(const ucp_ep_t *ep, const char *const *reasons)
{
    const ucp_worker_t *worker = ep->worker;
    char text[UCP_PRINT_MAX]   = "";
    char *rest;

    if (!ucp_print_is_new(ep)) {
        return;
    }
    ucp_print_lanes(ep, text);
    if (!worker->context->config.proto_info) {
        ucs_info("worker %s: %s", worker->name, text);
        return;
    }

    ucs_string_appendf(text, sizeof(text), "\n");
    ucp_print_protocols(ep, text);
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

void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    const char *type            = strchr(mem_spec, ',');
    char size[64];
    ucp_mem_h memh;
    void *key;
    size_t key_size;

    ucs_strncpy_safe(size, mem_spec, ucs_min(strcspn(mem_spec, ",") + 1, sizeof(size)));
    if ((ucs_str_to_memunits(size, &params.length) != UCS_OK) ||
        ((type != NULL) && (strcmp(type, ",host") != 0))) {
        fprintf(stream, "# '%s' is not a size of host memory, such as 1m or 1m,host\n", mem_spec);
        return;
    }
    if (ucp_mem_map(context, &params, &memh) != UCS_OK) {
        fprintf(stream, "# cannot allocate %s\n", size);
        return;
    }

    fprintf(stream, "#\n# UCP memory allocation\n#\n#   %zu bytes at %p, by %s\n", memh->length,
            (void *)memh->address,
            (memh->length > 0) ? uct_alloc_method_names[memh->allocation.method] : "nothing");
    for (unsigned i = 0; i < context->num_mds; i++) {
        if ((memh->allocation.md == context->mds[i].md) ||
            ((memh->registrations != NULL) && (memh->registrations[i] != UCT_MEM_HANDLE_NULL))) {
            fprintf(stream, "#   known to %s\n", context->mds[i].name);
        }
    }
    if (ucp_rkey_pack(context, memh, &key, &key_size) == UCS_OK) {
        fprintf(stream, "#   remote key: %zu bytes\n", key_size);
        ucp_rkey_buffer_release(key);
    }
    fprintf(stream, "#\n");
    ucp_mem_unmap(context, memh);
}
