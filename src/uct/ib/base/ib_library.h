/*
 * ib_library.h - rdma-core is loaded only on a host that has a device.
 *
 * Linking with it would bring the system's copy into every process first, and an MPI that ships its
 * own, as conda-forge's do, would then fail to start. This way Weft uses the copy that is there.
 */
#ifndef UCT_IB_LIBRARY_H
#define UCT_IB_LIBRARY_H

#include <stdbool.h>

/** Whether ibv_* functions may be called. */
bool uct_ib_load_verbs(void);

/** The same for rdma_* functions too. */
bool uct_ib_load_rdmacm(void);

#endif
