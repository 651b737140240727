/*
 * context.c - creating and querying a context, and the library's version.
 */
#include <ucp/base/context.h>
#include <ucp/base/request.h>

#include <ucs/debug/log.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    *major_version  = UCT_VERNO_MAJOR;
    *minor_version  = UCT_VERNO_MINOR;
    *release_number = UCT_VERNO_PATCH;
}

const char *ucp_get_version_string(void)
{
    return UCT_VERNO_STRING;
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr)
{
    if (attr->field_mask & UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL) {
        attr->max_thread_level = UCS_THREAD_MODE_MULTI;
    }
    return UCS_OK;
}

ucs_status_t ucp_feature_missing(const char *feature)
{
    ucs_error("this call needs a context created with %s", feature);
    return UCS_ERR_INVALID_PARAM;
}

static void ucp_context_take_params(ucp_context_t *context, const ucp_params_t *params)
{
    const char *name = UCP_PARAM(params, UCP_PARAM_FIELD_NAME, name, NULL);

    context->features     = params->features;
    context->request.size = UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0);
    context->request.init = UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_INIT, request_init, NULL);
    context->request.cleanup =
        UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, request_cleanup, NULL);
    context->mt_workers_shared =
        UCP_PARAM(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED, mt_workers_shared, 0);

    if (name != NULL) {
        ucs_strncpy_safe(context->name, name, sizeof(context->name));
    } else {
        snprintf(context->name, sizeof(context->name), "%p", (void *)context);
    }
}

static size_t ucp_context_estimate(unsigned long setting, size_t hint)
{
    return ucs_max((setting == UCS_ULUNITS_AUTO) ? hint : setting, 1UL);
}

static size_t ucp_context_local_rank(const ucp_params_t *params)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                        "SLURM_LOCALID"};

    if (params->field_mask & UCP_PARAM_FIELD_NODE_LOCAL_ID) {
        return params->node_local_id;
    }
    for (size_t i = 0; i < ucs_static_array_size(names); i++) {
        const char *text = getenv(names[i]);

        if (text != NULL) {
            return strtoul(text, NULL, 10);
        }
    }
    return getpid();
}

static void ucp_context_take_job(ucp_context_t *context, const ucp_params_t *params)
{
    context->num_eps = ucp_context_estimate(
        context->config.num_eps,
        UCP_PARAM(params, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS, estimated_num_eps, 1));
    context->num_ppn = ucp_context_estimate(
        context->config.num_ppn,
        UCP_PARAM(params, UCP_PARAM_FIELD_ESTIMATED_NUM_PPN, estimated_num_ppn, 1));
    context->local_rank = ucp_context_local_rank(params);
}

/* Its features alone do not tell, since any program may ask for the same. */
static bool ucp_context_is_open_mpi_osc(const ucp_context_t *context)
{
    Dl_info caller;

    if ((context->features != (UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64)) ||
        (dladdr((void *)context->request.init, &caller) == 0) || (caller.dli_fname == NULL)) {
        return false;
    }

    /* The component is a plug-in, or is built into the library. */
    return (strstr(caller.dli_fname, "mca_osc_ucx") != NULL) ||
           (strstr(caller.dli_fname, "libmpi") != NULL);
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p)
{
    if ((api_major_version != UCP_API_MAJOR) || (api_minor_version > UCP_API_MINOR)) {
        ucs_warn("the program was built for UCP %u.%u, and Weft provides %d.%d", api_major_version,
                 api_minor_version, UCP_API_MAJOR, UCP_API_MINOR);
    }
    if (UCP_PARAM(params, UCP_PARAM_FIELD_FEATURES, features, 0) == 0) {
        ucs_error("ucp_init needs UCP_PARAM_FIELD_FEATURES, with at least one feature");
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_context_t *context = calloc(1, sizeof(*context));
    if (context == NULL) {
        ucs_error("cannot create a context: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    ucp_context_take_params(context, params);

    ucs_status_t status = ucp_config_init(&context->config, config);
    if (status != UCS_OK) {
        goto err_free;
    }
    if (context->config.rndv_scheme >= UCP_RNDV_SCHEME_LAST) {
        context->config.rndv_scheme = UCP_RNDV_SCHEME_AUTO;
    }
    ucp_context_take_job(context, params);
    status = ucp_resources_open(context);
    if (status != UCS_OK) {
        goto err_cleanup_config;
    }
    ucp_region_table_init(&context->regions);
    context->allows_keyless = (context->config.keyless_rma == UCS_AUTO)
                                  ? ucp_context_is_open_mpi_osc(context)
                                  : (context->config.keyless_rma != UCS_NO);

    ucs_info("Weft %s (UCP %s): context %s has %u resources", PACKAGE_VERSION, UCT_VERNO_STRING,
             context->name, context->num_resources);
    *context_p = context;
    return UCS_OK;

err_cleanup_config:
    ucp_config_cleanup(&context->config);
err_free:
    free(context);
    return status;
}

void ucp_cleanup(ucp_context_h context)
{
    ucp_region_table_cleanup(&context->regions);
    ucp_resources_close(context);
    ucp_config_cleanup(&context->config);
    free(context);
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr)
{
    if (attr->field_mask & UCP_ATTR_FIELD_REQUEST_SIZE) {
        attr->request_size = sizeof(ucp_request_t);
    }
    if (attr->field_mask & UCP_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode =
            context->mt_workers_shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
    }
    if (attr->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES) {
        attr->memory_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    }
    if (attr->field_mask & UCP_ATTR_FIELD_NAME) {
        ucs_strncpy_safe(attr->name, context->name, sizeof(attr->name));
    }
    if (attr->field_mask & UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE) {
        attr->device_counter_size = sizeof(uint64_t);
    }
    return UCS_OK;
}
