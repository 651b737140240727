/*
 * rdmacm_pipe.h - a small RC connection, made by librdmacm, that carries a few notes each way.
 *
 * The private data of an InfiniBand request is 56 bytes, too few for a worker's address, so the
 * handshake is sent as messages. Only the first note in each direction has a body. A pipe has an
 * event channel of its own, so that it can move from a listener's worker to another.
 */
#ifndef UCT_RDMACM_PIPE_H
#define UCT_RDMACM_PIPE_H

#include <uct/base/uct_cm.h>

#include <rdma/rdma_cma.h>

#define UCT_RDMACM_MAX_BODY 4096

typedef enum {
    UCT_RDMACM_REQUEST,
    UCT_RDMACM_ACCEPT,
    UCT_RDMACM_NOTIFY,
    UCT_RDMACM_LEAVE,
    /* Not notes, but told in the same way. */
    UCT_RDMACM_RESOLVED,
    UCT_RDMACM_ESTABLISHED,
    UCT_RDMACM_LOST /**< The last thing told; see the pipe's status. */
} uct_rdmacm_news_t;

typedef struct uct_rdmacm_pipe uct_rdmacm_pipe_t;

/** It may destroy the pipe. */
typedef void (*uct_rdmacm_cb_t)(uct_rdmacm_pipe_t *pipe, uct_rdmacm_news_t news);

struct uct_rdmacm_pipe {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_comp_channel *completions;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    ucs_async_context_t *async; /**< NULL while nobody watches. */
    uct_rdmacm_cb_t cb;
    void *owner;
    ucs_list_link_t list; /**< The owner's. */
    ucs_status_t status;
    size_t out_length, in_length;
    struct {
        char out[UCT_RDMACM_MAX_BODY], in[UCT_RDMACM_MAX_BODY];
    } body;
};

/** Logs, at the diag level, that an attempt to @a what failed with errno. Returns the status. */
ucs_status_t uct_rdmacm_failure(const char *what);

/** A non-blocking channel, or NULL and errno. */
struct rdma_event_channel *uct_rdmacm_create_channel(void);

/** A client's pipe, which starts to look for a route. @a local may be NULL. */
ucs_status_t uct_rdmacm_pipe_resolve(const struct sockaddr *local, const struct sockaddr *server,
                                     uct_rdmacm_pipe_t **pipe_p);

/** After UCT_RDMACM_RESOLVED. */
ucs_status_t uct_rdmacm_pipe_connect(uct_rdmacm_pipe_t *pipe);

/** A server's pipe. Acknowledges @a request; if it is not Weft's, rejects it and returns NULL. */
uct_rdmacm_pipe_t *uct_rdmacm_pipe_accept(struct rdma_cm_event *request);

void uct_rdmacm_pipe_destroy(uct_rdmacm_pipe_t *pipe);

/** Call @a cb from the async thread, under @a async. */
ucs_status_t uct_rdmacm_pipe_watch(uct_rdmacm_pipe_t *pipe, ucs_async_context_t *async,
                                   uct_rdmacm_cb_t cb, void *owner);

/** News waits until the pipe is watched again. */
void uct_rdmacm_pipe_unwatch(uct_rdmacm_pipe_t *pipe);

/** The first note takes out_length bytes of body.out with it. A failure is told as a loss. */
void uct_rdmacm_pipe_send(uct_rdmacm_pipe_t *pipe, uct_rdmacm_news_t note);

void uct_rdmacm_pipe_name_device(const uct_rdmacm_pipe_t *pipe, char name[UCT_DEVICE_NAME_MAX]);

#endif
