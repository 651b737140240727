/*
 * status.h - the parts of --status: inquiry.c asks, findings.c judges, and status.c prints.
 */
#ifndef INFO_STATUS_H
#define INFO_STATUS_H

#include "info.h"

#include <ucp/worker/status_wire.h>
#include <ucs/time/time.h>

/** A wait is long from here on. */
#define STATUS_LONG_NS 1000000000UL

/** A worker of a process on this host. All its texts are terminated, and printable. */
typedef struct {
    pid_t pid; /**< As this tool sees it. */
    char program[UCP_STATUS_TEXT];
    bool is_stopped;
    uint64_t uuid;
    bool is_asked;
    const char *silence; /**< Why one that was asked has no report. */

    ucp_status_worker_t *report; /**< From malloc, or NULL. The next three point into it. */
    ucp_status_peer_t *peers;
    ucp_status_lane_t *lanes;
    ucp_status_item_t *items;

    /* For inquiry.c. */
    unsigned version;
    int report_number, bell_number;
    ino_t report_inode, bell_inode;
    uint64_t stale_time; /**< Of the report that was there before the bell. */
} status_worker_t;

/** All the user's workers, at one time. */
typedef struct {
    status_worker_t *workers;
    size_t count;
} status_view_t;

/**
 * Asks the workers of these processes, or all if there are none. Others are only listed.
 * It exits if one of the processes has no worker at the first inquiry, or none has at a later one.
 */
status_view_t status_inquire(const pid_t *pids, size_t num_pids, bool is_first);
void status_release(status_view_t *view);

/** NULL if it is not on this host, or not the user's. */
const status_worker_t *status_find_worker(const status_view_t *view, uint64_t uuid);

typedef struct {
    char text[128];
} status_name_t;

/** Such as "process 7 on west". */
status_name_t status_peer_name(const status_view_t *view, const ucp_status_peer_t *peer);

typedef void status_finding_cb_t(const status_worker_t *worker, const char *kind, const char *text);

/** Tells @a take of all that looks wrong, causes before symptoms. Returns how much that is. */
size_t status_judge(const status_view_t *view, status_finding_cb_t *take);

#endif
