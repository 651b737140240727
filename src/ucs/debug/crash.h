/*
 * crash.h - what UCX_HANDLE_ERRORS asks of a dying process. Private to libucs.
 */
#ifndef UCS_CRASH_H
#define UCS_CRASH_H

#include <ucs/debug/debug.h>

/** Take the signals that the settings now ask for, and give back the others. */
void ucs_crash_update_handlers(void);

/** Report as for a crash, then abort. */
void ucs_crash_abort(void) UCS_F_NORETURN;

#endif
