/*
 * uct_iface.c - the base class of interfaces, and the calls of uct.h on an interface.
 */
#include <uct/base/uct_ep.h>

#include <ucs/sys/math.h>

#include <limits.h>
#include <string.h>

static ucs_config_array_t ucs_config_array_alloc_methods = {
    sizeof(uct_alloc_method_t), UCS_CONFIG_TYPE_ENUM(uct_alloc_method_names)};

ucs_config_field_t uct_iface_config_table[] = {
    {"ALLOC", "huge,thp,md,mmap,heap", "How uct_iface_mem_alloc() gets memory, best method first.",
     offsetof(uct_iface_config_t, alloc), UCS_CONFIG_TYPE_ARRAY(alloc_methods)},
    {0},
};

static const char *const uct_stat_names[UCT_STAT_LAST + 1] = {
    [UCT_STAT_AM] = "am",           [UCT_STAT_AM_BYTES] = "am_bytes",
    [UCT_STAT_PUT] = "put",         [UCT_STAT_PUT_BYTES] = "put_bytes",
    [UCT_STAT_GET] = "get",         [UCT_STAT_GET_BYTES] = "get_bytes",
    [UCT_STAT_RECV] = "recv",       [UCT_STAT_RECV_BYTES] = "recv_bytes",
    [UCT_STAT_ATOMIC] = "atomic",   [UCT_STAT_QUEUE_FULL] = "queue_full",
    [UCT_STAT_PENDING] = "pending", [UCT_STAT_RESEND] = "resend",
};

/* The handler of ids that have none. Its argument is the id. */
static ucs_status_t uct_iface_drop_am(void *arg, void *data, size_t length, unsigned flags)
{
    ucs_warn("dropped an active message of %zu bytes: its id %u has no handler", length,
             (unsigned)(uintptr_t)arg);
    return UCS_OK;
}

ucs_status_t uct_iface_set_am_handler(uct_iface_h tl_iface, uint8_t id, uct_am_callback_t cb,
                                      void *arg, uint32_t flags)
{
    uct_base_iface_t *iface = uct_base_iface(tl_iface);

    if (id >= UCT_AM_ID_MAX) {
        ucs_error("cannot set a handler for active message id %u: the highest id is %u", id,
                  (unsigned)UCT_AM_ID_MAX - 1);
        return UCS_ERR_INVALID_PARAM;
    }

    UCS_ASYNC_BLOCK(iface->async);
    iface->async_am_ids &= ~UCS_BIT(id);
    if (cb == NULL) {
        iface->am[id] = (uct_am_handler_t){uct_iface_drop_am, (void *)(uintptr_t)id};
    } else {
        iface->am[id] = (uct_am_handler_t){cb, arg};
        iface->async_am_ids |= (flags & UCT_CB_FLAG_ASYNC) ? UCS_BIT(id) : 0;
    }
    UCS_ASYNC_UNBLOCK(iface->async);
    return UCS_OK;
}

ucs_status_t uct_iface_set_am_tracer(uct_iface_h iface, uct_am_tracer_t tracer, void *arg)
{
    uct_base_iface(iface)->tracer     = tracer;
    uct_base_iface(iface)->tracer_arg = arg;
    return UCS_OK;
}

void uct_iface_log_am(uct_base_iface_t *iface, uct_am_trace_type_t type, uint8_t id,
                      const void *data, size_t length)
{
    static const char *const verbs[] = {
        [UCT_AM_TRACE_TYPE_SEND]      = "sent",
        [UCT_AM_TRACE_TYPE_RECV]      = "received",
        [UCT_AM_TRACE_TYPE_SEND_DROP] = "did not send",
        [UCT_AM_TRACE_TYPE_RECV_DROP] = "dropped",
    };
    char text[256] = "";

    if (iface->tracer != NULL) {
        iface->tracer(iface->tracer_arg, type, id, data, length, text, sizeof(text));
    }
    ucs_log(UCS_LOG_LEVEL_TRACE_DATA, "%s %s id %u, %zu bytes %s", iface->name, verbs[type], id,
            length, text);
}

/* The async lock is held. */
static void uct_base_iface_update_progress(uct_base_iface_t *iface)
{
    if ((iface->progress_flags != 0) && !iface->idle) {
        uct_worker_progress_register_safe(iface->worker,
                                          (ucs_callback_t)iface->super.super.ops.iface_progress,
                                          iface, 0, &iface->progress_id);
    } else {
        uct_worker_progress_unregister_safe(iface->worker, &iface->progress_id);
    }
}

static void uct_base_iface_progress_enable(uct_iface_h tl_iface, unsigned flags)
{
    uct_base_iface_t *iface = uct_base_iface(tl_iface);

    UCS_ASYNC_BLOCK(iface->async);
    iface->progress_flags |= flags & (UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    uct_base_iface_update_progress(iface);
    UCS_ASYNC_UNBLOCK(iface->async);
}

static void uct_base_iface_progress_disable(uct_iface_h tl_iface, unsigned flags)
{
    uct_base_iface_t *iface = uct_base_iface(tl_iface);

    UCS_ASYNC_BLOCK(iface->async);
    iface->progress_flags &= ~flags;
    uct_base_iface_update_progress(iface);
    UCS_ASYNC_UNBLOCK(iface->async);
}

void uct_base_iface_set_idle(uct_base_iface_t *iface, bool idle)
{
    UCS_ASYNC_BLOCK(iface->async);
    iface->idle = idle;
    uct_base_iface_update_progress(iface);
    UCS_ASYNC_UNBLOCK(iface->async);
}

static void uct_base_iface_init_ops(uct_iface_ops_t *ops, const uct_base_iface_ops_t *given)
{
    *ops                        = given->uct;
    ops->iface_progress_enable  = ops->iface_progress_enable ?: uct_base_iface_progress_enable;
    ops->iface_progress_disable = ops->iface_progress_disable ?: uct_base_iface_progress_disable;
    if (given->ep_can_send != NULL) {
        ops->ep_pending_add   = ops->ep_pending_add ?: uct_base_ep_pending_add;
        ops->ep_pending_purge = ops->ep_pending_purge ?: uct_base_ep_pending_purge;
    }
    uct_iface_ops_fill(ops);
}

/* A method that is listed twice would fail twice, so only its first mention is kept. */
static void uct_base_iface_init_alloc(uct_base_iface_t *iface, const uct_iface_config_t *config)
{
    uint64_t seen = 0;

    for (unsigned i = 0; i < config->alloc.count; ++i) {
        uct_alloc_method_t method = config->alloc.methods[i];
        if (!(seen & UCS_BIT(method))) {
            seen |= UCS_BIT(method);
            iface->alloc_methods[iface->num_alloc_methods++] = method;
        }
    }
}

UCS_CLASS_INIT_FUNC(uct_base_iface_t, const uct_base_iface_ops_t *ops, uct_md_h md,
                    uct_worker_h worker, const uct_iface_params_t *params,
                    const uct_iface_config_t *config)
{
    *self = (uct_base_iface_t){
        .super.ext_ops  = &ops->ext,
        .super.nudge_fd = -1,
        .ops            = ops,
        .md             = md,
        .worker         = worker,
        .async          = uct_worker_async(worker),
        .progress_id    = UCS_CALLBACKQ_ID_NULL,

        .rx_headroom  = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_RX_HEADROOM, rx_headroom, 0),
        .am_alignment = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1),
        .am_align_offset =
            UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET, am_align_offset, 0),

        .err_handler = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_ERR_HANDLER, err_handler, NULL),
        .err_handler_arg =
            UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG, err_handler_arg, NULL),
    };

    snprintf(self->name, sizeof(self->name), "%s/%s", params->mode.device.tl_name,
             params->mode.device.dev_name);
    uct_base_iface_init_ops(&self->super.super.ops, ops);
    uct_base_iface_init_alloc(self, config);
    ucs_arbiter_init(&self->pending);
    UCS_STATS_NODE_ALLOC(&self->stats, uct_stat_names, "interface %s", self->name);
    for (uintptr_t id = 0; id < UCT_AM_ID_MAX; ++id) {
        self->am[id] = (uct_am_handler_t){uct_iface_drop_am, (void *)id};
    }
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_base_iface_t)
{
    uct_base_iface_progress_disable(&self->super.super, UINT_MAX);
    UCS_STATS_NODE_FREE(self->stats);
}

UCS_CLASS_DEFINE(uct_base_iface_t, void);

static uct_tl_t *uct_md_get_tl(uct_md_h md, const char *tl_name)
{
    uct_tl_t *tl = uct_component_find_tl(md->component, tl_name);
    if (tl == NULL) {
        ucs_error("component %s has no transport named %s", md->component->name,
                  tl_name ?: "anything");
    }
    return tl;
}

ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *tl_name, const char *env_prefix,
                                      const char *filename, uct_iface_config_t **config_p)
{
    uct_tl_t *tl = uct_md_get_tl(md, tl_name);
    if (tl == NULL) {
        return UCS_ERR_NO_DEVICE;
    }
    return uct_config_read(&tl->config, env_prefix, filename, (void **)config_p);
}

static ucs_status_t uct_iface_check_params(const uct_iface_params_t *params)
{
    size_t alignment = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1);
    size_t offset    = UCT_PARAM(params, UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET, am_align_offset, 0);

    if (!(params->field_mask & UCT_IFACE_PARAM_FIELD_OPEN_MODE)) {
        ucs_error("cannot open an interface: UCT_IFACE_PARAM_FIELD_OPEN_MODE is not set");
        return UCS_ERR_INVALID_PARAM;
    }
    if (!(params->open_mode & UCT_IFACE_OPEN_MODE_DEVICE)) {
        ucs_error("cannot open an interface except on a device; for socket addresses use "
                  "uct_cm_open()");
        return UCS_ERR_UNSUPPORTED;
    }
    if ((params->mode.device.tl_name == NULL) || (params->mode.device.dev_name == NULL)) {
        ucs_error("cannot open an interface: the name of the transport or the device is NULL");
        return UCS_ERR_INVALID_PARAM;
    }
    if (!ucs_is_pow2(alignment) ||
        ((offset != 0) && !(params->field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT))) {
        ucs_error("cannot align messages to %zu bytes at offset %zu: am_alignment must be set to a "
                  "power of two",
                  alignment, offset);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                            const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    ucs_status_t status = uct_iface_check_params(params);
    if (status != UCS_OK) {
        return status;
    }

    uct_tl_t *tl = uct_md_get_tl(md, params->mode.device.tl_name);
    return (tl != NULL) ? tl->iface_open(md, worker, params, config, iface_p) : UCS_ERR_NO_DEVICE;
}

void uct_iface_close(uct_iface_h iface)
{
    iface->ops.iface_close(iface);
}

ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    memset(attr, 0, sizeof(*attr));
    attr->ctl_device    = UCS_SYS_DEVICE_ID_UNKNOWN;
    attr->max_num_eps   = SIZE_MAX;
    attr->dev_num_paths = 1;
    return iface->ops.iface_query(iface, attr);
}

ucs_status_t uct_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    return iface->ops.iface_get_device_address(iface, addr);
}

ucs_status_t uct_iface_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    return iface->ops.iface_get_address(iface, addr);
}

int uct_iface_is_reachable(const uct_iface_h iface, const uct_device_addr_t *dev_addr,
                           const uct_iface_addr_t *iface_addr)
{
    return iface->ops.iface_is_reachable(iface, dev_addr, iface_addr);
}

bool uct_iface_address_is_valid(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                size_t dev_addr_length, const uct_iface_addr_t *iface_addr,
                                size_t iface_addr_length)
{
    const uct_base_iface_ops_t *ops = uct_base_iface(iface)->ops;
    uct_iface_attr_t attr;

    if (ops->address_is_valid != NULL) {
        return ops->address_is_valid(iface, dev_addr, dev_addr_length, iface_addr,
                                     iface_addr_length);
    }
    return (uct_iface_query(iface, &attr) == UCS_OK) && (dev_addr_length == attr.device_addr_len) &&
           (iface_addr_length == attr.iface_addr_len);
}

ucs_status_t uct_iface_event_fd_get(uct_iface_h iface, int *fd_p)
{
    return iface->ops.iface_event_fd_get(iface, fd_p);
}

ucs_status_t uct_iface_event_arm(uct_iface_h iface, unsigned events)
{
    return iface->ops.iface_event_arm(iface, events);
}

ucs_status_t uct_iface_accept(uct_iface_h iface, uct_conn_request_h conn_request)
{
    return iface->ops.iface_accept(iface, conn_request);
}

ucs_status_t uct_iface_reject(uct_iface_h iface, uct_conn_request_h conn_request)
{
    return iface->ops.iface_reject(iface, conn_request);
}
