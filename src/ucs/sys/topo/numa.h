/*
 * numa.h - keeping memory near the processor that reads it. Without libnuma there is one node, 0.
 */
#ifndef UCS_NUMA_H
#define UCS_NUMA_H

#include <ucs/sys/compiler.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/** The node that this thread is running on. */
int ucs_numa_current_node(void);

/**
 * Ask that the pages of a page-aligned range come from @a node when they are first touched.
 * Only a hint: UCS_ERR_UNSUPPORTED, and no message, if the build or the kernel cannot.
 */
ucs_status_t ucs_numa_prefer_node(void *address, size_t length, int node);

END_C_DECLS

#endif
