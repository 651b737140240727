/*
 * mm_agent.h - what speaks for this process to its peers, for as long as it owns a segment.
 *
 * It runs on the async thread. It hands out descriptors, and passes on the signals that come
 * through the door. Every call here is thread-safe.
 */
#ifndef UCT_MM_AGENT_H
#define UCT_MM_AGENT_H

#include "mm_socket.h"

#include <ucs/datastruct/list.h>

/** The values of UCX_MM_DIR that name no directory. */
#define UCT_MM_DIR_AUTO "auto"
#define UCT_MM_DIR_NONE "none"

/** A descriptor that this user's processes may ask for. */
typedef struct uct_mm_offer {
    int fd;
    uint32_t stamp;
    ucs_list_link_t list;
} uct_mm_offer_t;

/** Names a pipe that hangs up when its interface closes or its process ends. Never all zeros. */
typedef struct uct_mm_lifeline {
    _Alignas(uint64_t) int32_t fd; /**< The owner's reading end. */
    uint32_t inode;                /**< Also its stamp. */
} uct_mm_lifeline_t;

/** An interface, as the agent knows it. */
typedef struct uct_mm_presence {
    uct_mm_signal_t signals[2];
    uct_mm_offer_t reader; /**< Of the lifeline. */
    int writer;
    ucs_list_link_t list;
} uct_mm_presence_t;

/** The first holder starts the agent, and its @a dir, a value of UCX_MM_DIR, is the one used. */
ucs_status_t uct_mm_agent_hold(const char *dir, uct_mm_process_t *process_p);

void uct_mm_agent_release(void);

/** Whether @a process, a result of uct_mm_agent_hold(), names a process that forked this one. */
bool uct_mm_agent_is_inherited(uct_mm_process_t process);

/* The rest is for holders. */

/** Whether the user has named a directory, and this process has a door in it. */
bool uct_mm_agent_has_named_dir(void);

/** Has doors opened on both sides, for a peer in another network namespace. It may fail to. */
void uct_mm_agent_meet(uct_mm_process_t process);

void uct_mm_offer_add(uct_mm_offer_t *offer);

void uct_mm_offer_withdraw(uct_mm_offer_t *offer);

/** The same, and closes the descriptor. */
void uct_mm_offer_remove(uct_mm_offer_t *offer);

/** Given the signals, makes the lifeline. */
ucs_status_t uct_mm_presence_open(uct_mm_presence_t *presence, uct_mm_lifeline_t *lifeline);

/** Has all who hold the lifeline look at the inbox now, and probe from then on. */
void uct_mm_presence_alert(const uct_mm_presence_t *presence);

void uct_mm_presence_close(uct_mm_presence_t *presence);

#endif
