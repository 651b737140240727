/*
 * rma.h - reading, writing and updating a peer's mapped memory.
 *
 * Operations are unordered unless a fence or flush separates them. Where a transport cannot reach
 * the memory itself, the peer's progress does the work. request.h describes what _nbx calls return.
 */

#ifndef UCP_API_RMA_H
#define UCP_API_RMA_H

#include <ucp/api/request.h>

BEGIN_C_DECLS

/**
 * Write to the peer's memory. Completion only frees the buffer: flush to know that the data has
 * landed. Requires UCP_FEATURE_RMA.
 */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

/** Read the peer's memory. On completion the data is in @a buffer. Requires UCP_FEATURE_RMA. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

/** An atomic operation on a remote word. */
typedef enum {
    UCP_ATOMIC_OP_ADD,   /**< word += operand */
    UCP_ATOMIC_OP_SWAP,  /**< word = operand; needs a reply buffer */
    UCP_ATOMIC_OP_CSWAP, /**< If word == operand, word = what the reply buffer holds on entry */
    UCP_ATOMIC_OP_AND,   /**< word &= operand */
    UCP_ATOMIC_OP_OR,    /**< word |= operand */
    UCP_ATOMIC_OP_XOR,   /**< word ^= operand */
    UCP_ATOMIC_OP_LAST   /**< Number of operations */
} ucp_atomic_op_t;

/**
 * Update an aligned remote word, atomically with every other UCP atomic on it. The operand at
 * @a buffer is copied. @a count must be 1 and the datatype contiguous, of 4 or 8 bytes, with the
 * matching AMO feature; anything else is UCS_ERR_INVALID_PARAM.
 *
 * With a reply buffer, completion puts the word's old value there. Without one the call returns
 * NULL even if the operation is queued, unless UCP_OP_ATTR_FLAG_NO_IMM_CMPL asks for a request, and
 * only a flush tells that it is done.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

/**
 * On each endpoint of @a worker, have earlier puts, gets and atomics take effect before later ones.
 * It completes nothing, and orders nothing between endpoints.
 *
 * @return UCS_OK, or an error.
 */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/**
 * Start flushing the puts, gets and atomics already issued on @a ep. On completion their writes are
 * visible at the peer and their results have arrived. Earlier eager sends have left. Later
 * operations are not covered, and it does not wait for tagged sends to be matched.
 */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/** Like ucp_ep_flush_nbx(), for every endpoint of @a worker. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

END_C_DECLS

#endif
