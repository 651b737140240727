/*
 * tag.h - tagged messages, as MPI needs them. Requires UCP_FEATURE_TAG.
 *
 * A message matches a receive if their tags agree in every bit of the receive's mask. Messages of
 * one endpoint match in the order sent, whatever their sizes, and receives in the order posted.
 * request.h describes what the _nbx calls return.
 */

#ifndef UCP_API_TAG_H
#define UCP_API_TAG_H

#include <ucp/api/request.h>

BEGIN_C_DECLS

/** What a receive or a probe matched. */
struct ucp_tag_recv_info {
    ucp_tag_t sender_tag; /**< The whole tag, as sent */
    size_t length;        /**< Bytes sent, even if they did not fit */
};

/**
 * Send a message. Completion frees the buffer, and the message then arrives with no further call by
 * the sender. A large send may not complete until a receive matches it.
 */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/**
 * Like ucp_tag_send_nbx(), but complete only after a receive has matched. A probe is not enough.
 */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);

/**
 * Receive the first matching message from any endpoint of @a worker. One that is too long is
 * consumed, leaves the buffer untouched, and gives UCS_ERR_MESSAGE_TRUNCATED; its send succeeds.
 */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);

/** Like ucp_request_check_status(), and fill @a info once the receive has ended. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

/**
 * Look for a matching message that has begun to arrive, and describe it in @a info. Makes no
 * progress. With @a remove, nothing else can match it any more, and the caller must pass it to
 * ucp_tag_msg_recv_nbx().
 *
 * @return NULL if there is none. Without @a remove, the handle only says that there is one.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info);

/** Like ucp_tag_recv_nbx(), for a message that a probe removed. Uses up @a message. */
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

END_C_DECLS

#endif
