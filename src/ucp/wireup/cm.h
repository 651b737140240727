/*
 * cm.h - what listeners and client-server endpoints share: a worker's connection managers.
 *
 * A manager calls back on the async thread, which must not touch the worker. So a callback only
 * records what it was told, under the async lock, and posts mail for progress to handle.
 */
#ifndef UCP_CM_H
#define UCP_CM_H

#include <ucp/wireup/wireup.h>

#define UCP_MAX_CMS 4

typedef struct {
    uct_component_h component;
    uct_cm_h uct;
} ucp_cm_t;

typedef struct ucp_sockaddr_worker {
    ucp_cm_t cms[UCP_MAX_CMS]; /* in the order to try them */
    unsigned num_cms;
    ucs_list_link_t requests; /* under the async lock */
} ucp_sockaddr_worker_t;

struct ucp_conn_request {
    ucs_mail_t mail;
    ucs_list_link_t link;
    ucp_worker_t *worker;
    ucp_listener_h listener; /* NULL once that is destroyed, which has rejected the client */
    uct_listener_h uct_listener;
    unsigned cm_index;
    uct_conn_request_h uct;
    ucp_connect_hdr_t hdr;
    struct sockaddr_storage client;
    struct sockaddr_storage server;
};

/* cm.c. Makes worker->wireup.sockaddr, on first use. */
ucs_status_t ucp_cms_open(ucp_worker_t *worker);
void ucp_cms_close(ucp_worker_t *worker);

/* Copies a user's address. Logs what is wrong with it. */
ucs_status_t ucp_cm_copy_sockaddr(const ucs_sock_addr_t *from, struct sockaddr_storage *to);
ucs_sock_addr_t ucp_cm_sockaddr(const struct sockaddr_storage *storage);

/* Frees a request; the first is for one that its manager has used up. */
void ucp_conn_request_free(ucp_conn_request_h request);
void ucp_conn_request_reject(ucp_conn_request_h request);

#endif
