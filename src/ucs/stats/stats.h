/*
 * stats.h - named counters, written to UCX_STATS_DEST when their node is freed or the process
 * exits.
 *
 * The macros compile to nothing without --enable-stats. A node is NULL when nothing is being kept,
 * and every macro accepts that. A node's owner keeps its updates from overlapping.
 */
#ifndef UCS_STATS_H
#define UCS_STATS_H

#include <ucs/datastruct/list.h>
#include <ucs/stats/stats_fwd.h>

BEGIN_C_DECLS

#ifdef ENABLE_STATS

struct ucs_stats_node {
    ucs_list_link_t list;
    char name[96];
    const char *const *counter_names;
    uint64_t *counters;
};

ucs_stats_node_t *ucs_stats_node_alloc(const char *const *counter_names, const char *format, ...)
    UCS_F_PRINTF(2, 3);
void ucs_stats_node_free(ucs_stats_node_t *node);

/** A struct member. No semicolon follows it. */
#define UCS_STATS_NODE_DECLARE(node) ucs_stats_node_t *node;

/** @a counter_names is static and ends with NULL; the rest formats the node's name. Cannot fail. */
#define UCS_STATS_NODE_ALLOC(node_p, counter_names, ...) \
    ((void)(*(node_p) = ucs_stats_node_alloc(counter_names, __VA_ARGS__)))
#define UCS_STATS_NODE_FREE(node) ucs_stats_node_free(node)
#define UCS_STATS_ADD(node, index, delta) \
    (((node) != NULL) ? (void)((node)->counters[index] += (delta)) : (void)0)

#else

#define UCS_STATS_NODE_DECLARE(node)
#define UCS_STATS_NODE_ALLOC(node_p, counter_names, ...) ((void)(counter_names))
#define UCS_STATS_NODE_FREE(node)                        ((void)0)
#define UCS_STATS_ADD(node, index, delta)                ((void)0)

#endif

END_C_DECLS

#endif
