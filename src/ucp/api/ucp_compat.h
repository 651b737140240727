/*
 * ucp_compat.h - older forms of UCP's calls, which MPI libraries still use.
 *
 * An _nb call is the _nbx call of the same name with its options as arguments, and returns what
 * request.h describes. A blocking call progresses the worker until it is done, and returns UCS_OK
 * or the operation's error.
 */

#ifndef UCP_API_UCP_COMPAT_H
#define UCP_API_UCP_COMPAT_H

#include <ucp/api/ep.h>

BEGIN_C_DECLS

/** Nonzero once the request has ended, well or badly. */
int ucp_request_is_completed(void *request);

/** Like ucp_request_check_status(), and fill @a info once a tagged receive has ended. */
ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info);

/** Like ucp_request_free(), except that an unfinished operation still runs its callback. */
void ucp_request_release(void *request);

/** Take a completed request from the worker's pool, or NULL. Free it with ucp_request_free(). */
void *ucp_request_alloc(ucp_worker_h worker);

/** Get the worker's address, as ucp_worker_query() does. Free with ucp_worker_release_address(). */
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p);

/** Modes of ucp_ep_close_nb(). */
enum ucp_ep_close_mode {
    UCP_EP_CLOSE_MODE_FORCE, /**< Cancel what is outstanding */
    UCP_EP_CLOSE_MODE_FLUSH  /**< Finish it first */
};

/** See ucp_ep_close_nbx(). @a mode is a ucp_ep_close_mode. */
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode);

/** ucp_ep_close_nb() with UCP_EP_CLOSE_MODE_FLUSH. */
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);

/** Flush and close @a ep, blocking. */
void ucp_ep_destroy(ucp_ep_h ep);

/**
 * Change the error handler or the user data of @a ep.
 *
 * @return NULL, or an error pointer for a field that cannot change.
 */
ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params);

/** See ucp_tag_send_nbx(). */
ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb);

/** See ucp_tag_send_sync_nbx(). */
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb);

/**
 * Send, with the caller's memory as the request: see ucp_request_param_t::request.
 *
 * @return UCS_OK if done, UCS_INPROGRESS if @a req must be polled, or an error.
 */
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req);

/** See ucp_tag_recv_nbx(). Never returns NULL, and @a cb may run before it returns. */
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb);

/**
 * Receive, with the caller's memory as the request: see ucp_request_param_t::request.
 *
 * @return UCS_OK, and ucp_tag_recv_request_test() on @a req gives the outcome; or an error.
 */
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                              void *req);

/** See ucp_tag_msg_recv_nbx(). Never returns NULL, and @a cb may run before it returns. */
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb);

/** Like ucp_worker_set_am_recv_handler(), for messages from ucp_am_send_nb(). */
ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags);

/** See ucp_am_send_nbx(). There is no header, and the data always comes along. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags);

/** See ucp_stream_send_nbx(). @a flags must be 0. */
ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb,
                                    unsigned flags);

/** See ucp_stream_recv_nbx(). @a flags are ucp_stream_recv_flags_t. */
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags);

/** See ucp_memh_pack(). Free the buffer with ucp_rkey_buffer_release(). */
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p);

/** Free what ucp_rkey_pack() gave, before or after the memory is unmapped. */
void ucp_rkey_buffer_release(void *rkey_buffer);

/** See ucp_put_nbx(). */
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);

/** See ucp_get_nbx(). */
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);

/**
 * Put with no request.
 *
 * @return UCS_OK if the buffer is free, UCS_INPROGRESS if it is in use until a flush, or an error.
 */
ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey);

/**
 * Get with no request.
 *
 * @return UCS_OK if the data is there, UCS_INPROGRESS if it will be after a flush, or an error.
 */
ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey);

/** Put, blocking until the buffer is free. */
ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey);

/** Get, blocking until the data is there. */
ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey);

/** See ucp_ep_flush_nbx(). @a flags must be 0. */
ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb);

/** See ucp_worker_flush_nbx(). @a flags must be 0. */
ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb);

/** Flush @a ep, blocking. */
ucs_status_t ucp_ep_flush(ucp_ep_h ep);

/** Flush every endpoint of @a worker, blocking. */
ucs_status_t ucp_worker_flush(ucp_worker_h worker);

/** Operations of ucp_atomic_post(). */
typedef enum {
    UCP_ATOMIC_POST_OP_ADD, /**< word += value */
    UCP_ATOMIC_POST_OP_AND, /**< word &= value */
    UCP_ATOMIC_POST_OP_OR,  /**< word |= value */
    UCP_ATOMIC_POST_OP_XOR, /**< word ^= value */
    UCP_ATOMIC_POST_OP_LAST /**< Number of operations */
} ucp_atomic_post_op_t;

/** ucp_atomic_op_nbx() with no reply, on @a op_size bytes. UCS_OK even if queued, or an error. */
ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey);

/** Operations of ucp_atomic_fetch_nb(). */
typedef enum {
    UCP_ATOMIC_FETCH_OP_FADD,  /**< word += value */
    UCP_ATOMIC_FETCH_OP_SWAP,  /**< word = value */
    UCP_ATOMIC_FETCH_OP_CSWAP, /**< If word == value, word = what result holds on entry */
    UCP_ATOMIC_FETCH_OP_FAND,  /**< word &= value */
    UCP_ATOMIC_FETCH_OP_FOR,   /**< word |= value */
    UCP_ATOMIC_FETCH_OP_FXOR,  /**< word ^= value */
    UCP_ATOMIC_FETCH_OP_LAST   /**< Number of operations */
} ucp_atomic_fetch_op_t;

/** ucp_atomic_op_nbx() on @a op_size bytes, with @a result as the reply buffer. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb);

/** Add to a remote word of 4 bytes, as ucp_atomic_post() does. */
ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey);

/** The same, on 8 bytes. */
ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey);

/** Add to a remote word of 4 bytes, blocking until @a result has its old value. */
ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result);

/** The same, on 8 bytes. */
ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result);

/** Replace a remote word of 4 bytes, blocking until @a result has its old value. */
ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result);

/** The same, on 8 bytes. */
ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result);

/** Store @a swap if the word equals @a compare, blocking until @a result has its old value. */
ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result);

/** The same, on 8 bytes. */
ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result);

END_C_DECLS

#endif
