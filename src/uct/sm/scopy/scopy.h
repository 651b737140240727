/*
 * scopy.h - the base of transports that have the kernel copy between two address spaces.
 *
 * A subclass gives one function, which copies some bytes. A transfer that fits in a segment runs
 * inside its call. Longer ones wait in their endpoint's queue, and each progress call copies one
 * segment, endpoints in turn. The interface is in the progress queue only while some are waiting.
 */
#ifndef UCT_SCOPY_H
#define UCT_SCOPY_H

#include <uct/sm/base/sm_iface.h>

#include <sys/uio.h>

#define UCT_SCOPY_MAX_IOV 16

typedef enum {
    UCT_SCOPY_PUT,
    UCT_SCOPY_GET
} uct_scopy_op_t;

typedef struct uct_scopy_config {
    uct_iface_config_t super;
    size_t seg_size;
} uct_scopy_config_t;

extern ucs_config_field_t uct_scopy_config_table[];

typedef struct uct_scopy_ep {
    UCT_SM_EP_SUPER(uct_sm_ep_t);
    ucs_arbiter_group_t transfers;
    /** What every transfer now ends with, since the kernel has refused or the peer is lost. */
    ucs_status_t error;
    /** How a transfer that had no completion failed, until a flush has returned it. */
    ucs_status_t unreported;
} uct_scopy_ep_t;

/**
 * Copy between @a local and @a remote, whose total lengths are equal and not 0.
 *
 * @return How many bytes were copied, at least one. UCS_ERR_INVALID_ADDR ends this transfer alone.
 *         UCS_ERR_UNSUPPORTED, if the kernel allows no copy, ends all later transfers too, but
 *         leaves the endpoint alive. Any other error fails the endpoint.
 */
typedef ssize_t (*uct_scopy_copy_func_t)(uct_scopy_ep_t *ep, uct_scopy_op_t op,
                                         const struct iovec *local, size_t local_count,
                                         const struct iovec *remote);

typedef struct uct_scopy_iface {
    UCT_SM_IFACE_SUPER(uct_sm_iface_t);
    uct_scopy_copy_func_t copy;
    ucs_arbiter_t transfers;
} uct_scopy_iface_t;

/** Adds put, get, flush, arming and progress to @a ops. @a config is a uct_scopy_config_t. */
UCS_CLASS_DECLARE(uct_scopy_iface_t, const uct_base_iface_ops_t *ops, uct_scopy_copy_func_t copy,
                  uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                  const uct_iface_config_t *config);

/** The destructor cancels the transfers that are waiting. */
UCS_CLASS_DECLARE(uct_scopy_ep_t, const uct_ep_params_t *params);

/** Fills in the capabilities that this class provides. */
void uct_scopy_iface_query(uct_iface_attr_t *attr);

/** End the waiting transfers with @a status, and then tell the error handler; both in progress. */
void uct_scopy_ep_fail(uct_scopy_ep_t *ep, ucs_status_t status);

#endif
