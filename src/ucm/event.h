/*
 * event.h - how the wrappers in calls.c reach the handlers in event.c.
 */
#ifndef UCM_EVENT_H
#define UCM_EVENT_H

#include <ucm/api/ucm.h>

/* Run the handlers with a priority below zero. Keeps errno. */
void ucm_dispatch_before(ucm_event_type_t type, ucm_event_t *event);

/* Run the other handlers. Keeps errno. */
void ucm_dispatch_after(ucm_event_type_t type, ucm_event_t *event);

#endif
