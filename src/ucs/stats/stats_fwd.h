/*
 * stats_fwd.h - the handle for statistics that UCT's parameters carry.
 */
#ifndef UCS_STATS_FWD_H
#define UCS_STATS_FWD_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** A named set of counters. */
typedef struct ucs_stats_node ucs_stats_node_t;

/** The node that all others belong to, or NULL if no statistics are being kept. */
ucs_stats_node_t *ucs_stats_get_root(void);

END_C_DECLS

#endif
