/*
 * dt.h - datatypes, which say how a buffer and a count turn into bytes.
 *
 * Only the bytes travel, so the two sides of a transfer may use different datatypes.
 */

#ifndef UCP_API_DT_H
#define UCP_API_DT_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/** The class of a datatype, held in its low bits. */
enum ucp_dt_type {
    UCP_DATATYPE_CONTIG     = 0, /**< Adjacent elements of one size */
    UCP_DATATYPE_STRIDED    = 1, /**< Unsupported */
    UCP_DATATYPE_IOV        = 2, /**< A list of pieces */
    UCP_DATATYPE_SGL        = 4, /**< Pieces that each have their own remote address */
    UCP_DATATYPE_GENERIC    = 7, /**< Packed by the user's callbacks */
    UCP_DATATYPE_SHIFT      = 3, /**< How many bits the class takes */
    UCP_DATATYPE_CLASS_MASK = 7  /**< Selects them */
};

/** The datatype of an array whose elements have @a elem_size bytes. Needs no destroying. */
#define ucp_dt_make_contig(elem_size) \
    (UCP_DATATYPE_CONTIG | ((ucp_datatype_t)(elem_size) << UCP_DATATYPE_SHIFT))

/** The datatype of an array of ucp_dt_iov_t, which must stay unchanged until completion. */
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)

/** One piece of a scattered buffer. */
typedef struct ucp_dt_iov {
    void *buffer;  /**< First byte */
    size_t length; /**< In bytes; may be 0 */
} ucp_dt_iov_t;

/** The callbacks of a generic datatype. Offsets count packed bytes. */
typedef struct ucp_generic_dt_ops {
    /** Begin a send, inside the call that starts it. Returns the state for the other callbacks. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);

    /** Begin a receive, likewise. */
    void *(*start_unpack)(void *context, void *buffer, size_t count);

    /** How many bytes the whole buffer packs to. */
    size_t (*packed_size)(void *state);

    /** Write up to @a max_length bytes, from @a offset on, and return how many. */
    size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);

    /** Store the bytes that belong at @a offset. An error becomes the receive's status. */
    ucs_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);

    /** Free the state. Runs once however the operation ends, and may destroy the datatype. */
    void (*finish)(void *state);
} ucp_generic_dt_ops_t;

/**
 * Make a datatype from callbacks. @a ops is copied, and @a context goes to its start functions.
 *
 * @return UCS_OK and a datatype to free with ucp_dt_destroy(), or UCS_ERR_NO_MEMORY.
 */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p);

/** Free a generic datatype that no operation uses any more. Does nothing to other classes. */
void ucp_dt_destroy(ucp_datatype_t datatype);

/** Valid fields of ucp_datatype_attr_t. */
enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = UCS_BIT(0), /**< packed_size is wanted */
    UCP_DATATYPE_ATTR_FIELD_BUFFER      = UCS_BIT(1), /**< buffer is given */
    UCP_DATATYPE_ATTR_FIELD_COUNT       = UCS_BIT(2)  /**< count is given */
};

/** A question about a datatype, and its answer. */
typedef struct ucp_datatype_attr {
    uint64_t field_mask; /**< From ucp_datatype_attr_field */
    size_t packed_size;  /**< Out: the bytes that would travel */
    const void *buffer;  /**< In: needed unless the datatype is contiguous */
    size_t count;        /**< In: 1 by default */
} ucp_datatype_attr_t;

/** Compute a packed size. Returns UCS_OK, or UCS_ERR_INVALID_PARAM if the buffer is missing. */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

/**
 * The scatter-gather datatype, for put and get only. The buffer is a ucp_dt_local_sgl_t and the
 * count its number of pieces. The parameters give a ucp_dt_remote_sgl_t of the same lengths, in
 * place of the call's address and key.
 */
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

/** Valid fields of ucp_dt_local_sgl_t. */
enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = UCS_BIT(0), /**< buffers */
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = UCS_BIT(1), /**< lengths */
    UCP_DT_LOCAL_SGL_FIELD_MEMHS   = UCS_BIT(2), /**< memhs */
    UCP_DT_LOCAL_SGL_FIELD_COUNTS  = UCS_BIT(3), /**< counts */
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = UCS_BIT(4)  /**< strides */
};

/**
 * The local side of that datatype. Buffers and lengths are required. A piece may be several blocks
 * of its length. They lie end to end at the peer, so its remote length is their sum.
 */
typedef struct {
    uint64_t field_mask;    /**< From ucp_dt_local_sgl_field */
    void *const *buffers;   /**< Each piece's start */
    const size_t *lengths;  /**< Its size */
    const ucp_mem_h *memhs; /**< Hint: its mapping */
    const size_t *counts;   /**< Its blocks; 1 by default */
    const size_t *strides;  /**< Bytes from the start of one to the next; 0 by default */
} ucp_dt_local_sgl_t;

/** Valid fields of ucp_dt_remote_sgl_t. */
enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = UCS_BIT(0), /**< remote_addrs */
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS      = UCS_BIT(1), /**< lengths */
    UCP_DT_REMOTE_SGL_FIELD_RKEYS        = UCS_BIT(2)  /**< rkeys */
};

/** Its remote side. */
typedef struct {
    uint64_t field_mask;          /**< From ucp_dt_remote_sgl_field */
    const uint64_t *remote_addrs; /**< Each piece's start */
    const size_t *lengths;        /**< Its size */
    const ucp_rkey_h *rkeys;      /**< Its key */
} ucp_dt_remote_sgl_t;

END_C_DECLS

#endif
