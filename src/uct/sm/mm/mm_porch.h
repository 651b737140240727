/*
 * mm_porch.h - how a peer that shares only the IPC namespace asks a process to open its door.
 *
 * A door is a file, so it is not made until somebody needs it. The porch is a few bytes of System V
 * memory, on which a thread sleeps until a peer knocks.
 */
#ifndef UCT_MM_PORCH_H
#define UCT_MM_PORCH_H

#include "mm_socket.h"

#include <pthread.h>

#define UCT_MM_NO_PORCH (-1)

typedef struct uct_mm_porch {
    int32_t id; /**< Of the segment, or UCT_MM_NO_PORCH. */
    struct uct_mm_porch_page *page;
    pthread_t thread;
    void (*on_knock)(void);
} uct_mm_porch_t;

/** The first knock calls @a on_knock, in another thread. A failure leaves UCT_MM_NO_PORCH. */
void uct_mm_porch_open(uct_mm_porch_t *porch, uct_mm_process_t process, void (*on_knock)(void));

/** Waits for an on_knock that is running. */
void uct_mm_porch_close(uct_mm_porch_t *porch);

/** Returns when @a process has answered, is gone, or has been silent for too long. */
void uct_mm_porch_knock(uct_mm_process_t process);

#endif
