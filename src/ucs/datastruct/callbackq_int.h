/*
 * callbackq_int.h - adding to and removing from a callback queue.
 *
 * Add and remove are safe from any thread and from inside any callback, so there are no separate
 * "safe" forms.
 */
#ifndef UCS_CALLBACKQ_INT_H
#define UCS_CALLBACKQ_INT_H

#include <ucs/datastruct/callbackq.h>

BEGIN_C_DECLS

ucs_status_t ucs_callbackq_init(ucs_callbackq_t *cbq);

/** Drops the callbacks that are left. Not from inside one of them. */
void ucs_callbackq_cleanup(ucs_callbackq_t *cbq);

/** Call @a cb on every dispatch. Returns its id, or UCS_CALLBACKQ_ID_NULL if out of memory. */
int ucs_callbackq_add(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg);

/** The same, but @a cb is removed just before its first call. One-shots run in order. */
int ucs_callbackq_add_once(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg);

/**
 * Remove a callback and return its argument; NULL if @a id is gone already or is
 * UCS_CALLBACKQ_ID_NULL. Only a dispatch under way in another thread may still call it, once.
 */
void *ucs_callbackq_remove(ucs_callbackq_t *cbq, int id);

END_C_DECLS

#endif
