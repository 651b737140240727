/*
 * callbackq_compat.h - flags for uct_worker_progress_register_safe().
 */
#ifndef UCS_CALLBACKQ_COMPAT_H
#define UCS_CALLBACKQ_COMPAT_H

#include <ucs/sys/compiler_def.h>

/** How a progress callback is to be run. */
enum ucs_callbackq_flags {
    UCS_CALLBACKQ_FLAG_FAST    = UCS_BIT(0), /**< A hint that it stays for long; not needed. */
    UCS_CALLBACKQ_FLAG_ONESHOT = UCS_BIT(1)  /**< Call it once, then forget it. */
};

#endif
