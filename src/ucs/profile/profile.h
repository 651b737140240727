/*
 * profile.h - a timeline of calls and requests, as a Chrome trace that Perfetto opens.
 *
 * The macros compile to nothing without --enable-profiling. Names must be string literals.
 */
#ifndef UCS_PROFILE_H
#define UCS_PROFILE_H

#include <ucs/profile/profile_defs.h>
#include <ucs/sys/compiler.h>
#include <ucs/time/time.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/** Add an event. @a phase is the trace format's: 'B' and 'E' for a scope, 'b' and 'e' for a
 * request. */
void ucs_profile_add_event(ucs_profile_context_t *ctx, char phase, const char *name,
                           const void *request);

#ifdef ENABLE_PROFILING

/** The recording that UCX_PROFILE_MODE asks for, or NULL. */
extern ucs_profile_context_t *ucs_profile_default_ctx;

static inline const char *ucs_profile_event(char phase, const char *name, const void *request)
{
    if (ucs_unlikely(ucs_profile_default_ctx != NULL)) {
        ucs_profile_add_event(ucs_profile_default_ctx, phase, name, request);
    }
    return name;
}

static inline void ucs_profile_scope_end(const char **name_p)
{
    ucs_profile_event('E', *name_p, NULL);
}

/** A declaration that times the rest of its block. One per block. */
#define UCS_PROFILE_SCOPE(name)                                                      \
    const char *ucs_scope_ __attribute__((cleanup(ucs_profile_scope_end), unused)) = \
        ucs_profile_event('B', name, NULL)
#define UCS_PROFILE_REQUEST_BEGIN(req, name) ((void)ucs_profile_event('b', name, req))
#define UCS_PROFILE_REQUEST_END(req)         ((void)ucs_profile_event('e', NULL, req))

#else

#define UCS_PROFILE_SCOPE(name)              ((void)0)
#define UCS_PROFILE_REQUEST_BEGIN(req, name) ((void)0)
#define UCS_PROFILE_REQUEST_END(req)         ((void)0)

#endif

END_C_DECLS

#endif
