/*
 * stream.h - an ordered stream of bytes between two endpoints. Requires UCP_FEATURE_STREAM.
 *
 * As with TCP, the boundaries between sends are lost. request.h describes what _nbx calls return.
 */

#ifndef UCP_API_STREAM_H
#define UCP_API_STREAM_H

#include <ucp/api/request.h>

#include <sys/types.h>

BEGIN_C_DECLS

/** Append to the stream. Completion only frees the buffer. */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);

/** Flags of ucp_stream_recv_nbx(). */
typedef enum {
    UCP_STREAM_RECV_FLAG_WAITALL = UCS_BIT(0) /**< Complete only when the buffer is full */
} ucp_stream_recv_flags_t;

/**
 * Receive the next bytes: as many as are there and fit, in whole elements if contiguous. Receives
 * are served in the order posted. @a length is set only when the call returns NULL.
 */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

/** Like ucp_request_check_status(), and give the length once the receive has ended. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p);

/**
 * Take the next bytes that have arrived, without copying them. Makes no progress.
 *
 * @return NULL if there are none, an error pointer, or @a *length bytes that the caller gives back
 *         with ucp_stream_data_release().
 */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);

/** Give back what ucp_stream_recv_data_nb() returned. */
void ucp_stream_data_release(ucp_ep_h ep, void *data);

/** An endpoint that has stream data to read. */
typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;          /**< The endpoint */
    void *user_data;      /**< As given to ucp_ep_create() */
    unsigned flags;       /**< None is defined */
    uint8_t reserved[16]; /**< Unused */
} ucp_stream_poll_ep_t;

/**
 * List up to @a max_eps endpoints on which data has arrived since they were last listed. Makes no
 * progress; @a flags must be 0.
 *
 * @return How many were listed, or a negative ucs_status_t.
 */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags);

END_C_DECLS

#endif
