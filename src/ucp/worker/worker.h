/*
 * worker.h - what the files of the top floor share. No other floor calls any of it.
 */
#ifndef UCP_WORKER_WORKER_H
#define UCP_WORKER_WORKER_H

#include <ucp/link/link.h>

/* ep.c. A hidden endpoint that has no transport yet. Logs a failure, and returns NULL. */
ucp_ep_t *ucp_ep_new(ucp_worker_t *worker);

/* Handles the first message of a peer's lane. */
void ucp_ep_on_hello(ucp_iface_t *iface, const void *data, size_t length);

/* close.c. Takes an endpoint through its states, and may free it. */
unsigned ucp_close_service(ucp_ep_t *ep);
ucp_msg_handler_t ucp_close_on_bye;

/* Frees an endpoint that the user has never seen. */
void ucp_close_discard(ucp_ep_t *ep);

/* Frees all of a worker's. */
void ucp_close_all(ucp_worker_t *worker);

/* service.c. Does the work that an endpoint has asked for, and may free it. */
unsigned ucp_service_ep(ucp_ep_t *ep);

/* The same for each endpoint that is scheduled now. */
unsigned ucp_service_round(ucp_worker_t *worker);

/* ifaces.c */
ucs_status_t ucp_ifaces_open(ucp_worker_t *worker, const ucp_worker_params_t *params);
void ucp_ifaces_close(ucp_worker_t *worker);

/* dispatch.c. Routes an interface's messages to the protocols. */
extern const ucp_message_t ucp_messages[UCP_MSG_LAST];
ucs_status_t ucp_dispatch_attach(ucp_iface_t *iface);

/* progress.c */
void ucp_progress_init(ucp_worker_t *worker);

/* Polls the transports and serves endpoints, with the worker held. Returns a count of events. */
unsigned ucp_progress_once(ucp_worker_t *worker);

/* Progresses until what a non-blocking call returned has finished, and frees it. */
ucs_status_t ucp_progress_await(ucp_worker_t *worker, ucs_status_ptr_t request);

/* wakeup.c */
ucs_status_t ucp_wakeup_init(ucp_worker_t *worker, const ucp_worker_params_t *params);
void ucp_wakeup_cleanup(ucp_worker_t *worker);

/* helper.c. Starts the thread, if the worker is to have one. Logs a failure. */
ucs_status_t ucp_helper_start(ucp_worker_t *worker);
void ucp_helper_stop(ucp_worker_t *worker);

/* Between these, whoever holds the worker polls as the helper does: it postpones the user's code.
 */
void ucp_helper_begin(ucp_worker_t *worker);
void ucp_helper_end(ucp_worker_t *worker);

/* One such poll. Returns whether anything happened. */
bool ucp_helper_progress(ucp_worker_t *worker);

/* status.c. Lets ucx_info --status ask the worker, if the system allows. Logs a failure. */
ucs_status_t ucp_status_start(ucp_worker_t *worker);
void ucp_status_stop(ucp_worker_t *worker);

/* Answers an inquiry that is waiting, for a holder of the worker that will not make progress. */
void ucp_status_answer_now(ucp_worker_t *worker);

/* The user has been polling in vain. */
void ucp_status_on_idle(ucp_worker_t *worker, ucs_time_t now);

/* listener.c */
void ucp_listeners_destroy(ucp_worker_t *worker);

#endif
