/*
 * life.c - see life.h.
 *
 * A close needs no answer from the peer; the goodbyes follow behind the user's back. A source that
 * closes without a goodbye belongs to a peer that died or forced its endpoint shut.
 */
#include <ucp/link/life.h>

#include <ucs/debug/assert.h>

const char *const ucp_life_state_names[UCP_EP_LAST] = {
    [UCP_EP_DEAD] = "dead",         [UCP_EP_CONNECTING] = "connecting", [UCP_EP_OPEN] = "open",
    [UCP_EP_DRAINING] = "draining", [UCP_EP_LINGERING] = "lingering",   [UCP_EP_FAILED] = "failed"};

static void ucp_life_set_state(ucp_life_t *life, ucp_ep_state_t state)
{
    static const unsigned next[UCP_EP_LAST] = {
        [UCP_EP_CONNECTING] = UCS_BIT(UCP_EP_OPEN) | UCS_BIT(UCP_EP_DRAINING) |
                              UCS_BIT(UCP_EP_LINGERING) | UCS_BIT(UCP_EP_FAILED),
        [UCP_EP_OPEN] =
            UCS_BIT(UCP_EP_DRAINING) | UCS_BIT(UCP_EP_LINGERING) | UCS_BIT(UCP_EP_FAILED),
        [UCP_EP_DRAINING]  = UCS_BIT(UCP_EP_LINGERING) | UCS_BIT(UCP_EP_FAILED),
        [UCP_EP_LINGERING] = UCS_BIT(UCP_EP_DEAD) | UCS_BIT(UCP_EP_FAILED),
        [UCP_EP_FAILED]    = UCS_BIT(UCP_EP_DEAD)};

    ucs_assert_always(next[life->state] & UCS_BIT(state));
    life->state = state;
}

void ucp_life_init(ucp_life_t *life)
{
    *life = (ucp_life_t){.status = UCS_OK, .state = UCP_EP_CONNECTING, .handle = UCP_HANDLE_HIDDEN};
}

void ucp_life_on_connected(ucp_life_t *life)
{
    if (life->state == UCP_EP_CONNECTING) {
        ucp_life_set_state(life, UCP_EP_OPEN);
    }
}

bool ucp_life_can_be_adopted(const ucp_life_t *life)
{
    return (life->handle == UCP_HANDLE_HIDDEN) &&
           ((life->state == UCP_EP_CONNECTING) || (life->state == UCP_EP_OPEN));
}

void ucp_life_on_adopted(ucp_life_t *life)
{
    ucs_assert(ucp_life_can_be_adopted(life));
    life->handle = UCP_HANDLE_OWNED;
}

void ucp_life_on_closed(ucp_life_t *life)
{
    ucs_assert(life->handle == UCP_HANDLE_OWNED);
    life->handle      = UCP_HANDLE_CLOSING;
    life->owes_report = false;
    if (life->status == UCS_OK) {
        ucp_life_set_state(life, UCP_EP_DRAINING);
    }
}

void ucp_life_on_hello(ucp_life_t *life)
{
    life->num_sources++;
    life->heard_bye = false;
}

void ucp_life_on_bye(ucp_life_t *life)
{
    life->heard_bye = true;
}

bool ucp_life_on_source_closed(ucp_life_t *life)
{
    ucs_assert(life->num_sources > 0);
    return (--life->num_sources == 0) && !life->heard_bye;
}

bool ucp_life_on_failure(ucp_life_t *life, ucs_status_t status)
{
    ucs_assert(UCS_STATUS_IS_ERR(status));
    if (life->status != UCS_OK) {
        return false;
    }
    life->status      = status;
    life->owes_report = life->handle == UCP_HANDLE_OWNED;
    ucp_life_set_state(life, UCP_EP_FAILED);
    return true;
}

bool ucp_life_needs_facts(const ucp_life_t *life)
{
    return (life->status == UCS_OK) &&
           ((life->handle == UCP_HANDLE_HIDDEN) ? (life->heard_bye || life->said_bye)
                                                : (life->handle != UCP_HANDLE_OWNED));
}

static ucp_life_action_t ucp_life_finish_close(ucp_life_t *life)
{
    life->handle = UCP_HANDLE_CLOSED;
    return UCP_LIFE_FINISH_CLOSE;
}

static ucp_life_action_t ucp_life_linger(ucp_life_t *life, const ucp_life_facts_t *facts)
{
    if (!facts->is_idle) {
        return UCP_LIFE_POLL;
    }
    if (!life->said_bye) {
        life->said_bye = true;
        return UCP_LIFE_SAY_BYE;
    }
    if (!life->heard_bye && (life->num_sources > 0)) {
        return UCP_LIFE_WAIT;
    }
    if (!facts->is_flushed) {
        return UCP_LIFE_POLL;
    }
    /* It may have been lent for replies, and then a send on it is to say that the peer has left. */
    life->status =
        (life->handle == UCP_HANDLE_HIDDEN) ? UCS_ERR_CONNECTION_RESET : UCS_ERR_CANCELED;
    ucp_life_set_state(life, UCP_EP_DEAD);
    return UCP_LIFE_RELEASE;
}

/* A hidden endpoint stays while its peer needs it, or while it has bytes for a user to come. */
static ucp_life_action_t ucp_life_stay_hidden(ucp_life_t *life, const ucp_life_facts_t *facts)
{
    if (facts->has_unread) {
        return facts->has_greeted ? UCP_LIFE_WAIT : UCP_LIFE_GREET;
    }
    if (!facts->is_idle) {
        return UCP_LIFE_POLL;
    }
    ucp_life_set_state(life, UCP_EP_LINGERING);
    return ucp_life_linger(life, facts);
}

static ucp_life_action_t ucp_life_after_death(ucp_life_t *life)
{
    if (life->handle == UCP_HANDLE_CLOSING) {
        return ucp_life_finish_close(life);
    }
    if (life->owes_report) {
        life->owes_report = false;
        return UCP_LIFE_REPORT;
    }
    /* A source that is still open names the endpoint in each of its messages. */
    return ((life->handle != UCP_HANDLE_OWNED) && (life->num_sources == 0)) ? UCP_LIFE_FREE
                                                                            : UCP_LIFE_WAIT;
}

ucp_life_action_t ucp_life_next(ucp_life_t *life, const ucp_life_facts_t *facts)
{
    switch (life->state) {
    case UCP_EP_DEAD:
        return ucp_life_after_death(life);
    case UCP_EP_FAILED:
        ucp_life_set_state(life, UCP_EP_DEAD);
        return UCP_LIFE_TEAR_DOWN;
    case UCP_EP_LINGERING:
        return ucp_life_linger(life, facts);
    case UCP_EP_DRAINING:
        if (!facts->is_drained) {
            return UCP_LIFE_POLL;
        }
        ucp_life_set_state(life, UCP_EP_LINGERING);
        return ucp_life_finish_close(life);
    default:
        return ucp_life_needs_facts(life) ? ucp_life_stay_hidden(life, facts) : UCP_LIFE_WAIT;
    }
}
