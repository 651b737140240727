/*
 * sm_iface.h - the classes between the base and the transports that stay on one host.
 *
 * Each class from here down names its uct_base_iface_t or uct_base_ep_t "base", however deep that
 * lies inside "super".
 */
#ifndef UCT_SM_IFACE_H
#define UCT_SM_IFACE_H

#include <uct/base/uct_ep.h>
#include <uct/sm/base/sm_host.h>

/** Opens a struct that derives from the interface class @a _super. */
#define UCT_SM_IFACE_SUPER(_super) \
    union {                        \
        _super super;              \
        uct_base_iface_t base;     \
    }

/** Opens a struct that derives from the endpoint class @a _super. */
#define UCT_SM_EP_SUPER(_super) \
    union {                     \
        _super super;           \
        uct_base_ep_t base;     \
    }

/** An interface whose operations are ordered by the processor's own fence. */
typedef struct uct_sm_iface {
    UCT_SM_IFACE_SUPER(uct_base_iface_t);
} uct_sm_iface_t;

/** An endpoint to an interface that its addresses showed to be within reach. */
typedef struct uct_sm_ep {
    UCT_SM_EP_SUPER(uct_base_ep_t);
} uct_sm_ep_t;

/** Adds ep_fence and iface_fence to @a ops. Cannot fail. */
UCS_CLASS_DECLARE(uct_sm_iface_t, const uct_base_iface_ops_t *ops, uct_md_h md, uct_worker_h worker,
                  const uct_iface_params_t *params, const uct_iface_config_t *config);

/** Fails unless @a params has both addresses of a peer, and the interface can reach that peer. */
UCS_CLASS_DECLARE(uct_sm_ep_t, const uct_ep_params_t *params);

#endif
