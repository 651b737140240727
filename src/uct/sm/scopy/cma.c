/*
 * cma.c - put and get by cross memory attach: process_vm_writev() and process_vm_readv().
 *
 * An endpoint is little more than a pid, which means something only in its own namespace. The
 * peer's start time travels with it, so that a check can tell the peer from an heir to its pid.
 */
#include <uct/sm/scopy/scopy.h>

#include <ucs/sys/string.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

/* The interface address. The device address is the host's id. */
typedef struct uct_cma_address {
    uint32_t pid;
    uint32_t pid_namespace;
    uint32_t start_time;
} uct_cma_address_t;

typedef struct uct_cma_iface {
    UCT_SM_IFACE_SUPER(uct_scopy_iface_t);
    uint64_t host_id;
    uct_cma_address_t address;
    bool refusal_logged;
} uct_cma_iface_t;

typedef struct uct_cma_ep {
    UCT_SM_EP_SUPER(uct_scopy_ep_t);
    uct_cma_address_t peer;
} uct_cma_ep_t;

static inline uct_cma_iface_t *uct_cma_iface(uct_iface_h iface)
{
    return (uct_cma_iface_t *)iface;
}

static __attribute__((cold)) ucs_status_t uct_cma_copy_failed(uct_cma_ep_t *ep, uct_scopy_op_t op,
                                                              const struct iovec *local,
                                                              size_t local_count,
                                                              const struct iovec *remote, int err)
{
    uct_cma_iface_t *iface = uct_cma_iface(ep->base.super.iface);
    const char *call       = (op == UCT_SCOPY_PUT) ? "process_vm_writev" : "process_vm_readv";

    if ((err == EPERM) || (err == EACCES) || (err == ENOSYS)) {
        if (!iface->refusal_logged) {
            iface->refusal_logged = true;
            ucs_diag("the kernel refuses %s() on process %u: %s; the usual causes are a seccomp "
                     "filter and kernel.yama.ptrace_scope",
                     call, ep->peer.pid, strerror(err));
        }
        return UCS_ERR_UNSUPPORTED;
    }

    if ((err == EFAULT) && (iface->base.super.hooks.flags & UCT_EXT_FLAG_SOFT_FAULT)) {
        ucs_debug("%s() on process %u cannot touch local %p or remote %p", call, ep->peer.pid,
                  local->iov_base, remote->iov_base);
        return UCS_ERR_INVALID_ADDR;
    }

    char list[UCT_SCOPY_MAX_IOV * 48] = "";
    for (size_t i = 0; i < local_count; ++i) {
        ucs_string_appendf(list, sizeof(list), "%s{%p, %zu}", (i == 0) ? "" : " ",
                           local[i].iov_base, local[i].iov_len);
    }
    ucs_log((err == ESRCH) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
            "%s() on process %u failed: %s; local [%s], remote [{%p, %zu}]", call, ep->peer.pid,
            strerror(err), list, remote->iov_base, remote->iov_len);
    return UCS_ERR_CONNECTION_RESET;
}

static ssize_t uct_cma_copy(uct_scopy_ep_t *scopy_ep, uct_scopy_op_t op, const struct iovec *local,
                            size_t local_count, const struct iovec *remote)
{
    uct_cma_ep_t *ep = (uct_cma_ep_t *)scopy_ep;
    ssize_t copied =
        TEMP_FAILURE_RETRY(((op == UCT_SCOPY_PUT) ? process_vm_writev : process_vm_readv)(
            ep->peer.pid, local, local_count, remote, 1, 0));

    if (ucs_likely(copied > 0)) {
        return copied;
    }
    /* The kernel never returns 0 here, but a seccomp filter may. */
    return uct_cma_copy_failed(ep, op, local, local_count, remote, (copied == 0) ? EPERM : errno);
}

static ucs_status_t uct_cma_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_cma_ep_t *ep = (uct_cma_ep_t *)tl_ep;

    if (uct_base_ep_is_failed(&ep->base)) {
        return ep->base.gate;
    }
    if (!uct_sm_process_is_alive(ep->peer.pid, ep->peer.start_time)) {
        uct_scopy_ep_fail(&ep->super, UCS_ERR_CONNECTION_RESET);
    }
    return UCS_OK;
}

/* NULL if the peer can be reached. */
static const char *uct_cma_why_unreachable(uct_iface_h tl_iface, const uct_device_addr_t *dev_addr,
                                           const uct_iface_addr_t *iface_addr)
{
    uct_cma_iface_t *iface = uct_cma_iface(tl_iface);
    uct_cma_address_t peer;

    if ((dev_addr == NULL) || (memcmp(dev_addr, &iface->host_id, sizeof(iface->host_id)) != 0)) {
        return "the peer is on another host";
    }
    if (iface_addr == NULL) {
        return "the peer has no interface address";
    }

    memcpy(&peer, iface_addr, sizeof(peer));
    if ((peer.pid_namespace == 0) || (iface->address.pid_namespace == 0)) {
        return "/proc does not tell whether the peer is in this pid namespace";
    }
    return (peer.pid_namespace == iface->address.pid_namespace)
               ? NULL
               : "the peer is in another pid namespace";
}

static int uct_cma_is_reachable(const uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                const uct_iface_addr_t *iface_addr)
{
    return uct_cma_why_unreachable(iface, dev_addr, iface_addr) == NULL;
}

static UCS_CLASS_INIT_FUNC(uct_cma_ep_t, const uct_ep_params_t *params)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_scopy_ep_t, params);

    memcpy(&self->peer, params->iface_addr, sizeof(self->peer));
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_cma_ep_t)
{
}

UCS_CLASS_DEFINE(uct_cma_ep_t, uct_scopy_ep_t);

static ucs_status_t uct_cma_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    return UCS_CLASS_NEW_COMPACT(uct_cma_ep_t, 0, ep_p, params);
}

static void uct_cma_ep_destroy(uct_ep_h ep)
{
    UCS_CLASS_DELETE(uct_cma_ep_t, ep);
}

static ucs_status_t uct_cma_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    memcpy(addr, &uct_cma_iface(iface)->host_id, sizeof(uint64_t));
    return UCS_OK;
}

static ucs_status_t uct_cma_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    memcpy(addr, &uct_cma_iface(iface)->address, sizeof(uct_cma_address_t));
    return UCS_OK;
}

static ucs_status_t uct_cma_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    uct_scopy_iface_query(attr);
    attr->cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_EP_CHECK |
                       UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    attr->device_addr_len     = sizeof(uint64_t);
    attr->iface_addr_len      = sizeof(uct_cma_address_t);
    attr->bandwidth.dedicated = 10e9;
    attr->latency.c           = 80e-9;
    attr->overhead            = 1.5e-6;
    return UCS_OK;
}

static void uct_cma_close(uct_iface_h iface);

static const uct_base_iface_ops_t uct_cma_ops = {
    .uct =
        {
            .ep_check                 = uct_cma_ep_check,
            .ep_create                = uct_cma_ep_create,
            .ep_destroy               = uct_cma_ep_destroy,
            .iface_close              = uct_cma_close,
            .iface_query              = uct_cma_query,
            .iface_get_device_address = uct_cma_get_device_address,
            .iface_get_address        = uct_cma_get_address,
            .iface_is_reachable       = uct_cma_is_reachable,
        },
    .ext.iface_why_unreachable = uct_cma_why_unreachable,
};

/* Yama's scope 1 lets only ancestors attach, and the ranks of a job are siblings. */
static void uct_cma_let_siblings_attach(void)
{
    char scope[8];

    if ((ucs_read_file_str(scope, sizeof(scope), "/proc/sys/kernel/yama/ptrace_scope") > 0) &&
        (scope[0] == '1') && (prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) != 0)) {
        ucs_debug("cannot let other processes attach to this one: %m");
    }
}

static UCS_CLASS_INIT_FUNC(uct_cma_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params, const uct_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_scopy_iface_t, &uct_cma_ops, uct_cma_copy, md, worker, params,
                              config);

    self->host_id               = uct_sm_host_id();
    self->address.pid           = getpid();
    self->address.pid_namespace = uct_sm_namespace_id("pid");
    self->address.start_time    = uct_sm_start_time();
    uct_cma_let_siblings_attach();
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_cma_iface_t)
{
}

UCS_CLASS_DEFINE(uct_cma_iface_t, uct_scopy_iface_t);

static ucs_status_t uct_cma_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                                 const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    return UCS_CLASS_NEW(uct_cma_iface_t, iface_p, md, worker, params, config);
}

static void uct_cma_close(uct_iface_h iface)
{
    UCS_CLASS_DELETE(uct_cma_iface_t, iface);
}

static ucs_config_field_t uct_cma_config_table[] = {
    {"SCOPY_", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_scopy_config_table)},
    {0},
};

static uct_tl_t uct_cma_tl = {
    .name          = "cma",
    .query_devices = uct_sm_query_devices,
    .iface_open    = uct_cma_open,
    .config = UCT_CONFIG_ENTRY("cma transport", "CMA_", uct_cma_config_table, uct_scopy_config_t),
};

uct_component_t uct_cma_component = {
    .name    = "cma",
    .tls     = (uct_tl_t *const[]){&uct_cma_tl, NULL},
    .md_open = uct_keyless_md_open,
};
