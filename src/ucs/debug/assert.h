/*
 * assert.h - checks of our own invariants. Never use one on a peer's or a user's input.
 */
#ifndef UCS_ASSERT_H
#define UCS_ASSERT_H

#include <ucs/debug/log.h>

#define ucs_assert_always(condition) \
    (ucs_likely(condition) ? (void)0 : ucs_fatal("assertion failed: %s", #condition))

/** Evaluated only in a debug build. */
#ifdef ENABLE_DEBUG
#define ucs_assert(condition) ucs_assert_always(condition)
#else
#define ucs_assert(condition) ((void)sizeof(!(condition)))
#endif

#endif
