/*
 * tcp_cm.h - the connection manager that introduces a client to a server over a TCP socket.
 */
#ifndef UCT_TCP_CM_H
#define UCT_TCP_CM_H

#include <uct/base/uct_cm.h>

ucs_status_t uct_tcp_cm_open(uct_component_h component, uct_worker_h worker,
                             const uct_cm_config_t *config, uct_cm_h *cm_p);

#endif
