/*
 * uid.h - telling one host from another.
 */
#ifndef UCS_UID_H
#define UCS_UID_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** Equal in all processes under one running kernel, whatever their containers. */
uint64_t ucs_get_system_id(void);

END_C_DECLS

#endif
