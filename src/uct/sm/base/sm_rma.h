/*
 * sm_rma.h - put, get and atomics on memory that is mapped into this process.
 *
 * The key is the distance from the peer's address to ours, so remote_addr + rkey is a pointer.
 * Every operation ends inside its call. The endpoint must be a uct_base_ep_t.
 */
#ifndef UCT_SM_RMA_H
#define UCT_SM_RMA_H

#include <uct/base/uct_ep.h>

BEGIN_C_DECLS

/** Gives an initialised interface all forms of put and get, and the atomics. */
void uct_sm_rma_install(uct_base_iface_t *iface);

/** Adds what uct_sm_rma_install() provides to @a attr, flags included. */
void uct_sm_rma_query(uct_iface_attr_t *attr);

/** A component's rkey_ptr for such keys. */
ucs_status_t uct_sm_rkey_ptr(uct_component_h component, const uct_rkey_bundle_t *bundle,
                             uint64_t remote_addr, void **addr_p);

END_C_DECLS

#endif
