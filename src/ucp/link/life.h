/*
 * life.h - the states of an endpoint, from its making to its end, as a pure state machine.
 *
 *     connecting -> open -> draining -> lingering -> dead
 *          '---------'---------'-----------'-> failed -^
 *
 * A hidden endpoint goes from open to lingering once its peer has said goodbye. Events only record
 * what has happened. ucp_life_next() then says what to do, one action at a time.
 */
#ifndef UCP_LIFE_H
#define UCP_LIFE_H

#include <ucp/base/states.h>

/* What the machine needs to know about the rest of the endpoint. */
typedef struct {
    bool is_drained;  /* what the user sent before the close is safely on its way */
    bool is_idle;     /* nothing of its own is unsent, or waits for the peer */
    bool is_flushed;  /* the lane has nothing left to send */
    bool has_greeted; /* it has sent a hello */
    bool has_unread;  /* it has stream data for a user who may yet adopt it */
} ucp_life_facts_t;

typedef enum {
    UCP_LIFE_WAIT,         /* for an event */
    UCP_LIFE_POLL,         /* for a fact to change */
    UCP_LIFE_GREET,        /* so that the transport reports the peer's exit */
    UCP_LIFE_FINISH_CLOSE, /* complete the user's request */
    UCP_LIFE_SAY_BYE,
    UCP_LIFE_RELEASE,   /* let go of the lanes, which have nothing under way */
    UCP_LIFE_TEAR_DOWN, /* cancel the lanes, and end every request with the status */
    UCP_LIFE_REPORT,    /* tell the user of the failure */
    UCP_LIFE_FREE
} ucp_life_action_t;

extern const char *const ucp_life_state_names[UCP_EP_LAST];

void ucp_life_init(ucp_life_t *life);
void ucp_life_on_connected(ucp_life_t *life);
bool ucp_life_can_be_adopted(const ucp_life_t *life);
void ucp_life_on_adopted(ucp_life_t *life);
void ucp_life_on_closed(ucp_life_t *life);
void ucp_life_on_hello(ucp_life_t *life);
void ucp_life_on_bye(ucp_life_t *life);

/* Returns whether the peer has left with no goodbye, for which the caller fails the endpoint. */
bool ucp_life_on_source_closed(ucp_life_t *life);

/* Returns false if it has failed or ended before; then nothing changes. */
bool ucp_life_on_failure(ucp_life_t *life, ucs_status_t status);

/* Whether ucp_life_next() would look at the facts, some of which are dear to find. */
bool ucp_life_needs_facts(const ucp_life_t *life);

/* Takes the next step. The caller carries the action out before it asks again. */
ucp_life_action_t ucp_life_next(ucp_life_t *life, const ucp_life_facts_t *facts);

#endif
