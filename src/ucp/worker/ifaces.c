/*
 * ifaces.c - opens a worker's interfaces, and ranks them.
 */
#include <ucp/worker/worker.h>

#include <ucp/link/protocol.h>
#include <ucp/link/rails.h>
#include <ucp/wireup/route.h>

#include <stdlib.h>

#define UCP_RANKING_LENGTH (16 * UCS_KBYTE) /* weighs latency and bandwidth about alike */

static int ucp_iface_compare(const void *first, const void *second)
{
    static const int order[UCT_DEVICE_TYPE_LAST] = {
        [UCT_DEVICE_TYPE_SELF] = -2, [UCT_DEVICE_TYPE_SHM] = -1};
    const ucp_iface_t *a = *(ucp_iface_t *const *)first;
    const ucp_iface_t *b = *(ucp_iface_t *const *)second;
    double time_a        = ucp_iface_estimate(a, UCP_RANKING_LENGTH);
    double time_b        = ucp_iface_estimate(b, UCP_RANKING_LENGTH);
    int nearness         = order[a->resource->desc.dev_type] - order[b->resource->desc.dev_type];

    if (nearness != 0) {
        return nearness;
    }
    if ((a->max_bcopy > 0) != (b->max_bcopy > 0)) {
        return (a->max_bcopy > 0) ? -1 : 1; /* a copy lane is chosen after the lane */
    }
    if (time_a != time_b) {
        return (time_a < time_b) ? -1 : 1;
    }
    return (a->resource > b->resource) - (a->resource < b->resource);
}

/*
 * The sum of a rank's digits in this base. Unlike the last digit, it also takes each value in turn
 * among every second or fourth rank, which is what one socket may have.
 */
static unsigned ucp_ifaces_turn(size_t rank, unsigned count)
{
    unsigned sum = 0;

    for (; rank != 0; rank /= count) {
        sum += rank % count;
    }
    return sum % count;
}

static bool ucp_iface_is_equal(const ucp_iface_t *a, const ucp_iface_t *b)
{
    return ucp_md_needs_registration(a->md) && (a->tl_id == b->tl_id) &&
           (ucp_iface_estimate(a, UCP_RANKING_LENGTH) == ucp_iface_estimate(b, UCP_RANKING_LENGTH));
}

/* Has the ranks of a host prefer different ones among equal ports. */
static void ucp_ifaces_spread(ucp_worker_t *worker)
{
    ucp_iface_t *equal[UCP_MAX_IFACES];

    for (unsigned first = 0, count; first < worker->num_ifaces; first += count) {
        ucp_iface_t **run = worker->ifaces + first;

        equal[0] = run[0];
        for (count = 1;
             (first + count < worker->num_ifaces) && ucp_iface_is_equal(run[0], run[count]);
             count++) {
            equal[count] = run[count];
        }
        for (unsigned i = 0; (count > 1) && (i < count); i++) {
            run[i] = equal[(i + ucp_ifaces_turn(worker->context->local_rank, count)) % count];
        }
    }
}

static ucs_status_t ucp_iface_on_error(void *arg, uct_ep_h lane, ucs_status_t status)
{
    ucp_ep_t *ep      = ucp_link_owner(arg, lane);
    const char *cause = uct_ext_iface(lane->iface)->failure;

    if (ep == NULL) {
        ucp_p2p_on_error(arg, lane, status);
    } else if (!ucp_route_absorb_error(ep, lane, status) &&
               !ucp_rails_absorb_error(ep, lane, status, cause)) {
        ucp_link_fail_because(ep, status, cause);
    }
    return UCS_OK;
}

static ucs_status_t ucp_iface_open_uct(ucp_iface_t *iface, const ucp_worker_params_t *worker_params)
{
    const ucp_config_t *config = &iface->worker->context->config;
    const char *tl_name        = iface->resource->desc.tl_name;
    uct_iface_params_t params  = {
         .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                       UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
         .open_mode       = UCT_IFACE_OPEN_MODE_DEVICE,
         .mode.device     = {tl_name, iface->devices},
         .err_handler     = ucp_iface_on_error,
         .err_handler_arg = iface->worker};
    uct_iface_config_t *iface_config;

    if (worker_params->field_mask & UCP_WORKER_PARAM_FIELD_CPU_MASK) {
        params.field_mask |= UCT_IFACE_PARAM_FIELD_CPU_MASK;
        params.cpu_mask = worker_params->cpu_mask;
    }
    if (config->keepalive_interval != UCS_TIME_AUTO) {
        params.field_mask |= UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL;
        params.keepalive_interval = config->keepalive_interval;
    }

    ucs_status_t status =
        uct_md_iface_config_read(iface->md->md, tl_name, config->env_prefix, NULL, &iface_config);
    if (status != UCS_OK) {
        return status;
    }
    status = ucp_config_apply(config, iface_config);
    if (status == UCS_OK) {
        status =
            uct_iface_open(iface->md->md, iface->worker->uct, &params, iface_config, &iface->uct);
    }
    uct_config_release(iface_config);
    return status;
}

static void ucp_iface_free(ucp_iface_t *iface)
{
    if (iface->uct != NULL) {
        uct_iface_close(iface->uct);
    }
    free(iface->devices);
    free(iface);
}

/* One interface for count resources in a row. */
static ucs_status_t ucp_iface_open(ucp_worker_t *worker, const ucp_worker_params_t *params,
                                   const ucp_resource_t *resource, unsigned count)
{
    size_t max         = (size_t)count * UCT_DEVICE_NAME_MAX;
    ucp_iface_t *iface = calloc(1, sizeof(*iface));

    if ((iface == NULL) || ((iface->devices = calloc(1, max)) == NULL)) {
        ucs_error("cannot open %s: out of memory", resource->desc.tl_name);
        free(iface);
        return UCS_ERR_NO_MEMORY;
    }
    for (unsigned i = 0; i < count; i++) {
        ucs_string_appendf(iface->devices, max, "%s%s", (i > 0) ? "," : "",
                           resource[i].desc.dev_name);
    }
    iface->worker   = worker;
    iface->resource = resource;
    iface->md       = &worker->context->mds[resource->md_index];
    iface->tl_id    = ucp_name_id(resource->desc.tl_name);

    ucs_status_t status = ucp_iface_open_uct(iface, params);
    if (status == UCS_OK) {
        status = uct_iface_query(iface->uct, &iface->attr);
    }
    if (status == UCS_OK) {
        status = ucp_protocols_init(iface) ?: ucp_dispatch_attach(iface);
    }
    if (status != UCS_OK) {
        ucp_iface_free(iface);
        return status;
    }
    uct_iface_progress_enable(iface->uct, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    worker->ifaces[worker->num_ifaces++] = iface;
    return UCS_OK;
}

/* How many resources from this one on share an interface. */
static unsigned ucp_iface_count_resources(const ucp_context_t *context, unsigned first)
{
    const ucp_resource_t *resource = &context->resources[first];
    unsigned count                 = 1;

    if (uct_md_tl_joins_devices(context->mds[resource->md_index].md, resource->desc.tl_name)) {
        while ((first + count < context->num_resources) &&
               (resource[count].md_index == resource->md_index) &&
               !strcmp(resource[count].desc.tl_name, resource->desc.tl_name)) {
            count++;
        }
    }
    return count;
}

ucs_status_t ucp_ifaces_open(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    const ucp_context_t *context = worker->context;
    ucs_status_t status          = UCS_OK;

    for (unsigned i = 0, count;
         (i < context->num_resources) && (worker->num_ifaces < UCP_MAX_IFACES); i += count) {
        const ucp_resource_t *resource = &context->resources[i];

        count  = ucp_iface_count_resources(context, i);
        status = ucp_iface_open(worker, params, resource, count);
        if (status == UCS_OK) {
            continue;
        }
        /* A card that cannot be used has said why. Anything else would cripple the job unseen. */
        if ((status == UCS_ERR_INVALID_PARAM) ||
            !ucp_md_needs_registration(&context->mds[resource->md_index])) {
            ucp_ifaces_close(worker);
            return status;
        }
        ucs_diag("%s/%s is skipped: %s", resource->desc.tl_name, resource->desc.dev_name,
                 ucs_status_string(status));
    }

    qsort(worker->ifaces, worker->num_ifaces, sizeof(ucp_iface_t *), ucp_iface_compare);
    ucp_ifaces_spread(worker);
    return (worker->num_ifaces > 0) ? UCS_OK : status;
}

void ucp_ifaces_close(ucp_worker_t *worker)
{
    while (worker->num_ifaces > 0) {
        ucp_iface_free(worker->ifaces[--worker->num_ifaces]);
    }
}
