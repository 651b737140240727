/*
 * uct_cm_handshake.h - one side of a connection manager's connection, from resolving to leaving.
 *
 * This is a state machine only: it knows no socket or device, and takes no lock. A back end gives
 * it a connection that carries notes in order, and tells it what happens there. The user's calls
 * come in at the other side. Whatever the order of the two, each report is made at most once.
 *
 *     client: RESOLVING -> RESOLVED -> DIALING -> REQUESTED -> CONNECTED
 *     server:                                      ACCEPTED -> CONNECTED
 *     both:   CONNECTED -> LEAVING or PEER_LEFT -> CLOSED
 *
 * Every state before CONNECTED can also go to FAILED.
 */
#ifndef UCT_CM_HANDSHAKE_H
#define UCT_CM_HANDSHAKE_H

#include <uct/api/uct_def.h>

#include <stdbool.h>

BEGIN_C_DECLS

typedef enum {
    UCT_CM_RESOLVING, /**< The back end looks for a route to the server. */
    UCT_CM_RESOLVED,  /**< Waits for the user to supply the request. */
    UCT_CM_DIALING,   /**< The back end opens the connection. */
    UCT_CM_REQUESTED, /**< Waits for the server's answer. */
    UCT_CM_ACCEPTED,  /**< Waits for the client to confirm. */
    UCT_CM_CONNECTED,
    UCT_CM_LEAVING,   /**< This side has disconnected, and the peer has not. */
    UCT_CM_PEER_LEFT, /**< The peer has disconnected or was lost, and this side has not. */
    UCT_CM_CLOSED,
    UCT_CM_FAILED
} uct_cm_state_t;

/** What the two sides say to each other. Each back end has its own encoding. */
typedef enum {
    UCT_CM_NOTE_REQUEST, /**< From the client, with private data. */
    UCT_CM_NOTE_ACCEPT,  /**< From the server, with private data. */
    UCT_CM_NOTE_REJECT,
    UCT_CM_NOTE_NOTIFY, /**< The client confirms. */
    UCT_CM_NOTE_LEAVE,
    UCT_CM_NOTE_FOREIGN /**< Never sent: stands for received bytes that are no note. */
} uct_cm_note_t;

/** What the user is told. */
typedef enum {
    UCT_CM_REPORT_NO_ROUTE, /**< Client: resolving failed. */
    UCT_CM_REPORT_ANSWER,   /**< Client: the server accepted, or why it did not. */
    UCT_CM_REPORT_NOTIFY,   /**< Server: the client confirmed, or why it did not. */
    UCT_CM_REPORT_PEER_LEFT
} uct_cm_report_t;

typedef struct uct_cm_handshake uct_cm_handshake_t;

/** What the handshake asks of its back end. None of these calls back into it. */
typedef struct uct_cm_wire_ops {
    /** Start to open the connection. */
    ucs_status_t (*dial)(uct_cm_handshake_t *handshake);
    /** If this fails, the back end goes on to tell of a loss. */
    ucs_status_t (*send)(uct_cm_handshake_t *handshake, uct_cm_note_t note);
    /** Tell of no more events. Sending must stay possible. */
    void (*stop_receiving)(uct_cm_handshake_t *handshake);
    /** Tell of no more events, and let the peer see that the connection has ended. */
    void (*hang_up)(uct_cm_handshake_t *handshake, ucs_status_t cause);
} uct_cm_wire_ops_t;

/** Both may make the user's calls. Both may free the handshake, unless they return an error. */
typedef struct uct_cm_user_ops {
    /** uct_cm_handshake_connect() may be called from now on. An error becomes the answer. */
    ucs_status_t (*resolved)(uct_cm_handshake_t *handshake);
    /** @a remote is NULL unless a server has accepted. */
    void (*report)(uct_cm_handshake_t *handshake, uct_cm_report_t report, ucs_status_t status,
                   const uct_cm_remote_data_t *remote);
} uct_cm_user_ops_t;

struct uct_cm_handshake {
    const uct_cm_wire_ops_t *wire;
    const uct_cm_user_ops_t *user;
    uct_cm_state_t state;
    bool owes_notify; /**< A client that has yet to confirm. */
};

/** Calls nothing yet. A server's next call is uct_cm_handshake_accept(). */
void uct_cm_handshake_init(uct_cm_handshake_t *handshake, const uct_cm_wire_ops_t *wire,
                           const uct_cm_user_ops_t *user, bool is_client);

/* The user's calls, with the results that uct/api/cm.h gives them. None makes a report. */

void uct_cm_handshake_accept(uct_cm_handshake_t *handshake);
ucs_status_t uct_cm_handshake_connect(uct_cm_handshake_t *handshake);
ucs_status_t uct_cm_handshake_notify(uct_cm_handshake_t *handshake);
ucs_status_t uct_cm_handshake_disconnect(uct_cm_handshake_t *handshake);

/* The back end's events. Each is safe in any state, and the handshake may be freed on return. */

void uct_cm_handshake_on_route(uct_cm_handshake_t *handshake);

/** The connection can carry notes. */
void uct_cm_handshake_on_open(uct_cm_handshake_t *handshake);

/** A note that is out of place ends the connection. @a remote is read only for an accept. */
void uct_cm_handshake_on_note(uct_cm_handshake_t *handshake, uct_cm_note_t note,
                              const uct_cm_remote_data_t *remote);

/** There is no route, the connection did not open, or it has ended. @a cause is an error. */
void uct_cm_handshake_on_loss(uct_cm_handshake_t *handshake, ucs_status_t cause);

END_C_DECLS

#endif
