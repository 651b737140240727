/*
 * pairing.h - ties each endpoint to its partner at the peer, as a pure state machine.
 *
 * The n-th endpoint that one worker creates to another pairs with the n-th in the other direction,
 * whichever exists first and whoever speaks first. Each has a lane of its own and names itself in a
 * hello, so a simultaneous connect needs no winner. Neither side can know when the other would
 * forget a count, so a worker keeps each for as long as it lives: one slot of a hash table.
 */
#ifndef UCP_PAIRING_H
#define UCP_PAIRING_H

#include <ucp/base/states.h>

/* In a number: endpoints to the worker itself that pair two by two, and not with themselves. */
#define UCP_PAIRING_NO_LOOPBACK 0x80000000U

/* The number of an endpoint that knows its partner from the start. */
#define UCP_PAIRING_NO_NUMBER INT32_MAX

void ucp_pairing_cleanup(ucp_pairing_t *pairing);

/* The endpoint that a hello has made, and that is the user's next one to this peer; or NULL. */
ucp_pair_t *ucp_pairing_find_hidden(const ucp_pairing_t *pairing, uint64_t uuid, bool no_loopback);

/*
 * The user has that endpoint now, or else a new one, whose pair is all zeros. Fails only for lack
 * of memory, and then changes nothing.
 */
ucs_status_t ucp_pairing_on_create(ucp_pairing_t *pairing, ucp_pair_t *pair, uint64_t uuid,
                                   bool no_loopback);

/* The user's endpoint that awaits a hello with this number, and now has it; or NULL. */
ucp_pair_t *ucp_pairing_on_hello(ucp_pairing_t *pairing, uint64_t uuid, uint32_t number);

/* A hello that nothing awaited has made an endpoint. Fails only for lack of memory. */
ucs_status_t ucp_pairing_on_hidden(ucp_pairing_t *pairing, ucp_pair_t *pair, uint64_t uuid,
                                   uint32_t number);

/* The endpoint has found its partner in another way, or has ended. */
void ucp_pairing_forget(ucp_pairing_t *pairing, ucp_pair_t *pair);

#endif
