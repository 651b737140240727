/*
 * cm.h - what listeners and client-server endpoints share: a worker's connection managers.
 *
 * A manager calls back on the async thread, which must not touch the worker. So a callback only
 * records what it was told, under the async lock, and posts an event for progress to handle.
 */
#ifndef UCP_CM_H
#define UCP_CM_H

#include <ucp/wireup/wireup.h>

#define UCP_MAX_CMS 4

typedef struct ucp_cm_event {
    ucs_list_link_t link;
    void (*handle)(struct ucp_cm_event *event);
} ucp_cm_event_t;

typedef struct {
    uct_component_h component;
    uct_cm_h uct;
} ucp_cm_t;

typedef struct ucp_sockaddr_worker {
    ucp_cm_t cms[UCP_MAX_CMS]; /* in the order to try them */
    unsigned num_cms;
    ucs_list_link_t listeners;

    /* Under the async lock. */
    ucs_list_link_t requests;
    ucs_list_link_t events;
    int dispatch_id;
} ucp_sockaddr_worker_t;

struct ucp_conn_request {
    ucp_cm_event_t event;
    ucs_list_link_t link;
    ucp_worker_t *worker;
    ucp_listener_h listener; /* NULL once that is destroyed, which has rejected the client */
    unsigned cm_index;
    uct_conn_request_h uct;
    ucp_connect_hdr_t hdr;
    struct sockaddr_storage client;
    struct sockaddr_storage server;
};

/* cm.c. Makes worker->sockaddr, on first use. */
ucs_status_t ucp_cms_open(ucp_worker_t *worker);

void ucp_cm_event_init(ucp_cm_event_t *event, void (*handle)(ucp_cm_event_t *event));

/* Any thread may post. An event that is posted again before it is handled counts once. */
void ucp_cm_event_post(ucp_worker_t *worker, ucp_cm_event_t *event);
void ucp_cm_event_cancel(ucp_worker_t *worker, ucp_cm_event_t *event);

/* Copies a user's address. Logs what is wrong with it. */
ucs_status_t ucp_cm_copy_sockaddr(const ucs_sock_addr_t *from, struct sockaddr_storage *to);
ucs_sock_addr_t ucp_cm_sockaddr(const struct sockaddr_storage *storage);

/* listener.c. Frees a request; the first is for one that its manager has used up. */
void ucp_conn_request_free(ucp_conn_request_h request);
void ucp_conn_request_reject(ucp_conn_request_h request);

void ucp_listeners_cleanup(ucp_worker_t *worker);

#endif
