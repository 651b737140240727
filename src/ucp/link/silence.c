/*
 * silence.c - see silence.h.
 */
#include <ucp/link/silence.h>

/* A peer that polls drains a full lane within the first. Later looks only back up the first. */
#define UCP_SILENCE_FIRST_NS   50000UL
#define UCP_SILENCE_GROWTH     4
#define UCP_SILENCE_MAX_GAP_NS 250000000UL

/*
 * A round trip on one host takes fewer progress calls than the first, so a prompt reply never waits
 * for the clock. A program whose looks are further apart than the second gets one in every call.
 */
#define UCP_SILENCE_FREE_POLLS    24U
#define UCP_SILENCE_SLOW_POLLS_NS 200000UL

/* A reply is still likely to come during a silence this short, and nothing else is due. */
#define UCP_SILENCE_YOUNG_NS 2000UL

ucs_time_t ucp_silence_measure(ucp_ep_t *ep, bool *is_late_p)
{
    ucs_time_t now = ucs_get_time();

    ep->worker->link.later =
        (now - ep->worker->link.last_look < UCP_SILENCE_SLOW_POLLS_NS) ? UCP_SILENCE_FREE_POLLS : 1;
    ep->worker->link.last_look = now;

    *is_late_p = false;
    if (ep->link.silence.since == 0) {
        ep->link.silence.since = now;
        ucp_schedule_later(ep, UCP_WORK_SILENCE);
        return 0;
    }

    ucs_time_t silence = now - ep->link.silence.since;
    if (silence >= ucs_max(ep->link.silence.patience, UCP_SILENCE_FIRST_NS)) {
        *is_late_p = true;
        ep->link.silence.patience =
            ucs_min(silence * UCP_SILENCE_GROWTH, silence + UCP_SILENCE_MAX_GAP_NS);
    }

    if (silence < UCP_SILENCE_YOUNG_NS) {
        ucp_schedule_later(ep, UCP_WORK_SILENCE);
    } else if (ep->link.silence.patience == 0) {
        ucp_schedule(ep, UCP_WORK_SILENCE);
    } else {
        ucp_schedule_at(ep, UCP_WORK_SILENCE, ep->link.silence.since + ep->link.silence.patience);
    }
    return silence;
}

typedef struct {
    ucp_ep_t *ep;
    bool one_piece;
    bool is_over;
} ucp_silence_walk_t;

/* The peer can write to these bytes too, so they are checked like any other message. */
static bool ucp_silence_visit(void *arg, uint8_t id, const void *data, size_t length)
{
    ucp_silence_walk_t *walk = arg;

    if (walk->is_over || (id >= UCP_MSG_LAST)) {
        return false;
    }

    const ucp_message_t *message = &walk->ep->worker->messages[id];
    walk->is_over = walk->one_piece && ((id == UCP_MSG_WRITE) || (id == UCP_MSG_GET_WRITE));
    return (message->revoke != NULL) && (length >= message->header_size) &&
           message->revoke(walk->ep, data, length);
}

ucs_status_t ucp_silence_revoke(ucp_ep_t *ep, bool one_piece)
{
    return uct_ep_am_revoke(ep->link.lane, ucp_silence_visit,
                            &(ucp_silence_walk_t){ep, one_piece, false});
}
