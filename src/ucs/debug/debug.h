/*
 * debug.h - taking signals back from UCX_HANDLE_ERRORS, for a runtime that uses them itself.
 */
#ifndef UCS_DEBUG_H
#define UCS_DEBUG_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** If Weft handles @a signum, put back the action that it had before. */
void ucs_debug_disable_signal(int signum);

/** The same for every signal. */
void ucs_debug_disable_signals(void);

END_C_DECLS

#endif
