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

typedef enum {
    UCT_RDMACM_GOT_ROUTE,
    UCT_RDMACM_GOT_OPEN, /**< On the server's side, the first note may come before this. */
    UCT_RDMACM_GOT_NOTE, /**< See the pipe's note, in_length and body.in. */
    UCT_RDMACM_GOT_LOSS  /**< See the pipe's cause. Nothing follows. */
} uct_rdmacm_event_t;

typedef struct uct_rdmacm_pipe uct_rdmacm_pipe_t;

/** May destroy the pipe. */
typedef void (*uct_rdmacm_cb_t)(uct_rdmacm_pipe_t *pipe, uct_rdmacm_event_t event);

struct uct_rdmacm_pipe {
    uct_cm_request_t request; /**< In use while a server's pipe waits for the user's answer. */
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_comp_channel *completions;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    ucs_async_context_t *async; /**< NULL while nobody watches. */
    uct_rdmacm_cb_t cb;
    void *owner;
    ucs_list_link_t list; /**< In a listener's list until the request arrives; then alone. */
    ucs_status_t cause;   /**< Of the loss. */
    uct_cm_note_t note;   /**< The latest that was received. */
    size_t in_length;
    struct {
        char out[UCT_CM_MAX_PRIVATE], in[UCT_CM_MAX_PRIVATE];
    } body;
};

/** Logs, at the diag level, that an attempt to @a what failed with errno. Returns the status. */
ucs_status_t uct_rdmacm_failure(const char *what);

/** A non-blocking channel, or NULL and errno. */
struct rdma_event_channel *uct_rdmacm_create_channel(void);

/** False if @a id is bound to an iWARP device, which has no immediate data and is left to TCP. */
bool uct_rdmacm_carries_notes(const struct rdma_cm_id *id);

/** A client's pipe, which starts to look for a route. @a local may be NULL. */
ucs_status_t uct_rdmacm_pipe_resolve(const struct sockaddr *local, const struct sockaddr *server,
                                     uct_rdmacm_pipe_t **pipe_p);

/** After UCT_RDMACM_GOT_ROUTE. */
ucs_status_t uct_rdmacm_pipe_connect(uct_rdmacm_pipe_t *pipe);

/** A server's pipe. Acknowledges @a request; if it is not Weft's, rejects it and returns NULL. */
uct_rdmacm_pipe_t *uct_rdmacm_pipe_accept(struct rdma_cm_event *request);

void uct_rdmacm_pipe_destroy(uct_rdmacm_pipe_t *pipe);

/** Call @a cb from the async thread, under @a async. On failure the pipe stays unwatched. */
ucs_status_t uct_rdmacm_pipe_watch(uct_rdmacm_pipe_t *pipe, ucs_async_context_t *async,
                                   uct_rdmacm_cb_t cb, void *owner);

/** Events wait until the pipe is watched again. */
void uct_rdmacm_pipe_unwatch(uct_rdmacm_pipe_t *pipe);

/** Only a pipe's first note may have a body. A failure to send comes as a loss. */
void uct_rdmacm_pipe_send(uct_rdmacm_pipe_t *pipe, uct_cm_note_t note, const void *body,
                          size_t length);

/** End the connection, if there is one. The peer gets a loss. */
void uct_rdmacm_pipe_hang_up(uct_rdmacm_pipe_t *pipe);

void uct_rdmacm_pipe_name_device(const uct_rdmacm_pipe_t *pipe, char name[UCT_DEVICE_NAME_MAX]);

#endif
