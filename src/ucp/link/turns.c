/*
 * turns.c - see turns.h.
 */
#include <ucp/link/turns.h>

#include <ucp/link/send.h>

#include <stdlib.h>
#include <string.h>

typedef struct ucp_turns {
    unsigned current;                         /* the source that is not paused */
    uct_source_t *sources[1 + UCP_MAX_RAILS]; /* the lane's, and then the rails' by number */
    ucs_status_t status;                      /* of the last rail that has closed */
    char *cause;                              /* likewise, or NULL */
} ucp_turns_t;

static void ucp_turns_pause(const ucp_ep_t *ep, unsigned number, bool is_paused)
{
    uct_source_pause(ep->link.source_iface, ep->link.turns->sources[number], is_paused);
}

static void ucp_turns_welcome(ucp_ep_t *ep, uint8_t number)
{
    ucp_send_control(ep, UCP_MSG_RAIL, &number, sizeof(number), NULL);
}

/* The turn is with a rail that has closed. */
static void ucp_turns_lose_piece(ucp_ep_t *ep)
{
    ucs_status_t status = ep->link.turns->status ?: UCS_ERR_CONNECTION_RESET;

    ucp_link_fail_because(ep, status, ep->link.turns->cause);
    ucp_link_lose_input(ep, status);
}

/* With no answer, the peer keeps to its lane. */
void ucp_turns_on_ask(ucp_ep_t *ep)
{
    if ((ep->link.turns == NULL) && (ep->link.source != NULL) &&
        (uct_ext_iface(ep->link.source_iface)->ext_ops->source_pause != NULL) &&
        ((ep->link.turns = calloc(1, sizeof(ucp_turns_t))) != NULL)) {
        ep->link.turns->sources[0] = ep->link.source;
        ucp_turns_welcome(ep, 0);
    }
}

void ucp_turns_on_join(const ucp_iface_t *iface, const ucp_join_hdr_t *hdr)
{
    ucp_ep_t *ep         = ucp_ep_lookup(iface->worker, hdr->peer_ep_id);
    uct_source_t *source = uct_ext_iface(iface->uct)->source;

    if ((ep == NULL) || (ep->link.turns == NULL) || (ep->link.peer_id != hdr->ep_id) ||
        (ep->link.source_iface != iface->uct) || (hdr->number > UCP_MAX_RAILS) ||
        (ep->link.turns->sources[hdr->number] != NULL)) {
        uct_source_refuse(iface->uct, source);
        return;
    }

    source->owner                        = ep->id;
    ep->link.turns->sources[hdr->number] = source;
    ucp_turns_pause(ep, hdr->number, true);
    ucp_turns_welcome(ep, hdr->number);
}

void ucp_turns_on_turn(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_turns_t *turns = ep->link.turns;
    uint8_t next       = *(const uint8_t *)data;

    if ((turns == NULL) || (next > UCP_MAX_RAILS) || (next == turns->current) ||
        (uct_ext_iface(ep->link.source_iface)->source != turns->sources[turns->current])) {
        ucp_link_protocol_error(ep, "a turn that no rail has");
    } else if (turns->sources[next] == NULL) {
        ucp_turns_lose_piece(ep);
    } else {
        ucp_turns_pause(ep, turns->current, true);
        ucp_turns_pause(ep, next, false);
        turns->current = next;
    }
}

bool ucp_turns_on_source_closed(ucp_ep_t *ep, const uct_source_t *source, ucs_status_t status,
                                const char *cause)
{
    ucp_turns_t *turns = ep->link.turns;

    for (unsigned number = 1; (turns != NULL) && (number <= UCP_MAX_RAILS); number++) {
        if (turns->sources[number] != source) {
            continue;
        }

        free(turns->cause);
        turns->cause           = (cause != NULL) ? strdup(cause) : NULL;
        turns->status          = status;
        turns->sources[number] = NULL;
        if (turns->current == number) {
            turns->current = 0;
            ucp_turns_pause(ep, 0, false);
            ucp_turns_lose_piece(ep);
        }
        return true;
    }
    return false;
}

void ucp_turns_release(ucp_ep_t *ep)
{
    ucp_turns_t *turns = ep->link.turns;

    if (turns == NULL) {
        return;
    }
    for (unsigned number = 0; number <= UCP_MAX_RAILS; number++) {
        if ((turns->sources[number] != NULL) && (number != turns->current)) {
            ucp_turns_pause(ep, number, false);
        }
        if ((turns->sources[number] != NULL) && (number != 0)) {
            turns->sources[number]->owner = 0;
        }
    }
    free(turns->cause);
    free(turns);
    ep->link.turns = NULL;
}
