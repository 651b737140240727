/*
 * print.c - describing contexts, workers, endpoints and memory for people.
 */
#include <ucp/link/link.h>
#include <ucp/link/protocol.h>
#include <ucp/wireup/wireup.h>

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
            worker->eps.count, worker->tag.bytes, worker->tag.num_held);
    for (unsigned i = 0; i < UCP_PROTO_LAST; i++) {
        fprintf(stream, "#   protocol %s: %lu\n", ucp_proto_names[i], worker->protocols[i]);
    }
    fprintf(stream, "#\n");
    ucp_worker_unlock(worker);
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    ucp_worker_t *worker       = ucp_ep_enter(ep);
    char text[UCP_EXPLAIN_MAX] = "";
    char *rest;

    if (worker == NULL) {
        fprintf(stream, "#\n# UCP endpoint %p has ended\n#\n", (void *)ep);
        return;
    }
    fprintf(stream, "#\n# UCP endpoint %s to worker %016lx: %s\n#\n", ep->user.name,
            ep->link.peer_uuid,
            (ucp_ep_status(ep) != UCS_OK) ? ucs_status_string(ucp_ep_status(ep))
                                          : (ep->link.is_connected ? "connected" : "connecting"));
    if (ep->link.iface != NULL) {
        ucp_explain_ep(ep, text);
    }
    ucp_worker_unlock(worker);

    for (char *line = strtok_r(text, "\n", &rest); line != NULL;
         line       = strtok_r(NULL, "\n", &rest)) {
        fprintf(stream, "#   %s\n", line);
    }
    fprintf(stream, "#\n");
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
