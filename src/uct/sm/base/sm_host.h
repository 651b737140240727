/*
 * sm_host.h - which processes count as neighbours, and whether one is still alive.
 */
#ifndef UCT_SM_HOST_H
#define UCT_SM_HOST_H

#include <uct/base/uct_component.h>

BEGIN_C_DECLS

/** The device of every transport that stays on one host. */
#define UCT_SM_DEVICE_NAME "memory"

/** A query_devices for a transport whose only device is UCT_SM_DEVICE_NAME. */
ucs_status_t uct_sm_query_devices(uct_md_h md, uct_device_list_t *list);

/** Equal in all processes under one running kernel, whatever their containers. */
uint64_t uct_sm_host_id(void);

/** Identifies this process's namespace of a kind ("pid", "ipc", "net") on its host; 0 if unknown.
 */
uint32_t uct_sm_namespace_id(const char *kind);

/** When this process started, which tells it from a later one with its pid; 0 if unknown. */
uint32_t uct_sm_start_time(void);

/** False if @a pid is gone, is a zombie, or is not the process that reported @a start_time. */
bool uct_sm_process_is_alive(pid_t pid, uint32_t start_time);

END_C_DECLS

#endif
