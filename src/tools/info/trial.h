/*
 * trial.h - tries something in new processes, so that a crash or a hang there is only a result.
 */
#ifndef INFO_TRIAL_H
#define INFO_TRIAL_H

#include <uct/api/uct.h>

#include <stdbool.h>

/** Each is empty if there is nothing to say. */
typedef struct {
    char failure[512]; /**< The first thing that went wrong. */
    char warning[512]; /**< The first warning or error that the libraries logged. */
    char success[256]; /**< What was seen to work. */
} trial_result_t;

/** Moves data over one transport and device, between two processes if it reaches that far. */
trial_result_t trial_transport(const uct_tl_resource_desc_t *resource);

/** Trades tagged messages between two processes, with the user's settings. */
trial_result_t trial_ucp(void);

/** Has a process read its own memory with process_vm_readv(), which Yama never forbids. */
trial_result_t trial_cma_call(void);

#endif
