/*
 * uct_cm_handshake.c - the transitions of a connection manager's endpoint.
 *
 * A report may free the handshake, so it is always the last thing done.
 */
#include <uct/base/uct_cm_handshake.h>

#include <ucs/debug/assert.h>

static void uct_cm_handshake_move(uct_cm_handshake_t *handshake, uct_cm_state_t state)
{
    static const unsigned successors[UCT_CM_FAILED + 1] = {
        [UCT_CM_RESOLVING] = UCS_BIT(UCT_CM_RESOLVED) | UCS_BIT(UCT_CM_FAILED),
        [UCT_CM_RESOLVED]  = UCS_BIT(UCT_CM_DIALING) | UCS_BIT(UCT_CM_FAILED),
        [UCT_CM_DIALING]   = UCS_BIT(UCT_CM_REQUESTED) | UCS_BIT(UCT_CM_FAILED),
        [UCT_CM_REQUESTED] = UCS_BIT(UCT_CM_CONNECTED) | UCS_BIT(UCT_CM_FAILED),
        [UCT_CM_ACCEPTED]  = UCS_BIT(UCT_CM_CONNECTED) | UCS_BIT(UCT_CM_FAILED),
        [UCT_CM_CONNECTED] = UCS_BIT(UCT_CM_LEAVING) | UCS_BIT(UCT_CM_PEER_LEFT),
        [UCT_CM_LEAVING]   = UCS_BIT(UCT_CM_CLOSED),
        [UCT_CM_PEER_LEFT] = UCS_BIT(UCT_CM_CLOSED)};

    ucs_assert(successors[handshake->state] & UCS_BIT(state));
    handshake->state = state;
}

static void uct_cm_handshake_give_up(uct_cm_handshake_t *handshake, ucs_status_t cause)
{
    ucs_assert(UCS_STATUS_IS_ERR(cause));
    uct_cm_handshake_move(handshake, UCT_CM_FAILED);
    handshake->wire->hang_up(handshake, cause);
}

static void uct_cm_handshake_fail(uct_cm_handshake_t *handshake, uct_cm_report_t report,
                                  ucs_status_t cause)
{
    uct_cm_handshake_give_up(handshake, cause);
    handshake->user->report(handshake, report, cause, NULL);
}

void uct_cm_handshake_init(uct_cm_handshake_t *handshake, const uct_cm_wire_ops_t *wire,
                           const uct_cm_user_ops_t *user, bool is_client)
{
    *handshake = (uct_cm_handshake_t){.wire        = wire,
                                      .user        = user,
                                      .state       = is_client ? UCT_CM_RESOLVING : UCT_CM_ACCEPTED,
                                      .owes_notify = is_client};
}

void uct_cm_handshake_accept(uct_cm_handshake_t *handshake)
{
    ucs_assert(handshake->state == UCT_CM_ACCEPTED);

    /* If the client has gone, the loss that follows tells the user. */
    handshake->wire->send(handshake, UCT_CM_NOTE_ACCEPT);
}

ucs_status_t uct_cm_handshake_connect(uct_cm_handshake_t *handshake)
{
    if (handshake->state != UCT_CM_RESOLVED) {
        return (handshake->state == UCT_CM_FAILED) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_BUSY;
    }

    uct_cm_handshake_move(handshake, UCT_CM_DIALING);
    ucs_status_t status = handshake->wire->dial(handshake);
    if (status != UCS_OK) {
        uct_cm_handshake_give_up(handshake, status);
    }
    return status;
}

ucs_status_t uct_cm_handshake_notify(uct_cm_handshake_t *handshake)
{
    if ((handshake->state != UCT_CM_CONNECTED) && (handshake->state != UCT_CM_PEER_LEFT)) {
        return UCS_ERR_NOT_CONNECTED;
    }
    if (!handshake->owes_notify) {
        return UCS_OK; /* the peer would take another one for the end of the connection */
    }

    handshake->owes_notify = false;
    return handshake->wire->send(handshake, UCT_CM_NOTE_NOTIFY);
}

ucs_status_t uct_cm_handshake_disconnect(uct_cm_handshake_t *handshake)
{
    switch (handshake->state) {
    case UCT_CM_CONNECTED:
    case UCT_CM_PEER_LEFT:
        uct_cm_handshake_move(handshake, (handshake->state == UCT_CM_CONNECTED) ? UCT_CM_LEAVING
                                                                                : UCT_CM_CLOSED);
        handshake->wire->send(handshake, UCT_CM_NOTE_LEAVE);
        return UCS_OK;
    case UCT_CM_LEAVING:
        return UCS_INPROGRESS;
    case UCT_CM_CLOSED:
    case UCT_CM_FAILED:
        return UCS_ERR_NOT_CONNECTED;
    default:
        return UCS_ERR_BUSY;
    }
}

void uct_cm_handshake_on_route(uct_cm_handshake_t *handshake)
{
    if (handshake->state != UCT_CM_RESOLVING) {
        return;
    }

    uct_cm_handshake_move(handshake, UCT_CM_RESOLVED);
    ucs_status_t status = handshake->user->resolved(handshake);
    if (status == UCS_OK) {
        return;
    }

    if (handshake->state != UCT_CM_FAILED) {
        uct_cm_handshake_give_up(handshake, status);
    }
    handshake->user->report(handshake, UCT_CM_REPORT_ANSWER, status, NULL);
}

void uct_cm_handshake_on_open(uct_cm_handshake_t *handshake)
{
    if (handshake->state != UCT_CM_DIALING) {
        return;
    }

    uct_cm_handshake_move(handshake, UCT_CM_REQUESTED);
    ucs_status_t status = handshake->wire->send(handshake, UCT_CM_NOTE_REQUEST);
    if (status != UCS_OK) {
        uct_cm_handshake_fail(handshake, UCT_CM_REPORT_ANSWER, status);
    }
}

void uct_cm_handshake_on_note(uct_cm_handshake_t *handshake, uct_cm_note_t note,
                              const uct_cm_remote_data_t *remote)
{
    if ((handshake->state == UCT_CM_REQUESTED) && (note == UCT_CM_NOTE_ACCEPT)) {
        uct_cm_handshake_move(handshake, UCT_CM_CONNECTED);
        handshake->user->report(handshake, UCT_CM_REPORT_ANSWER, UCS_OK, remote);
    } else if ((handshake->state == UCT_CM_REQUESTED) && (note == UCT_CM_NOTE_REJECT)) {
        uct_cm_handshake_fail(handshake, UCT_CM_REPORT_ANSWER, UCS_ERR_REJECTED);
    } else if ((handshake->state == UCT_CM_ACCEPTED) && (note == UCT_CM_NOTE_NOTIFY)) {
        uct_cm_handshake_move(handshake, UCT_CM_CONNECTED);
        handshake->user->report(handshake, UCT_CM_REPORT_NOTIFY, UCS_OK, NULL);
    } else {
        /* Either the peer leaves, or it is another program, through which no server is reached. */
        uct_cm_handshake_on_loss(handshake, UCS_ERR_UNREACHABLE);
    }
}

void uct_cm_handshake_on_loss(uct_cm_handshake_t *handshake, ucs_status_t cause)
{
    switch (handshake->state) {
    case UCT_CM_RESOLVING:
        uct_cm_handshake_fail(handshake, UCT_CM_REPORT_NO_ROUTE, cause);
        break;
    case UCT_CM_RESOLVED:
    case UCT_CM_DIALING:
    case UCT_CM_REQUESTED:
        uct_cm_handshake_fail(handshake, UCT_CM_REPORT_ANSWER, cause);
        break;
    case UCT_CM_ACCEPTED:
        /* The client was reached, so it has either fallen silent or left. */
        uct_cm_handshake_fail(handshake, UCT_CM_REPORT_NOTIFY,
                              (cause == UCS_ERR_ENDPOINT_TIMEOUT) ? cause
                                                                  : UCS_ERR_CONNECTION_RESET);
        break;
    case UCT_CM_CONNECTED:
    case UCT_CM_LEAVING:
        uct_cm_handshake_move(handshake, (handshake->state == UCT_CM_CONNECTED) ? UCT_CM_PEER_LEFT
                                                                                : UCT_CM_CLOSED);
        handshake->wire->stop_receiving(handshake);
        handshake->user->report(handshake, UCT_CM_REPORT_PEER_LEFT, UCS_OK, NULL);
        break;
    case UCT_CM_PEER_LEFT:
    case UCT_CM_CLOSED:
    case UCT_CM_FAILED:
        break;
    }
}
