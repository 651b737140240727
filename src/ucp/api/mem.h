/*
 * mem.h - opening memory to peers.
 *
 * The owner maps a range, packs a key to it, and sends those bytes by any means. A peer unpacks
 * them on its endpoint to the owner, and passes the result to the calls of rma.h.
 */

#ifndef UCP_API_MEM_H
#define UCP_API_MEM_H

#include <ucp/api/ucp_def.h>

#include <stdio.h>

BEGIN_C_DECLS

/** Valid fields of ucp_mem_map_params_t. */
enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS              = UCS_BIT(0), /**< address */
    UCP_MEM_MAP_PARAM_FIELD_LENGTH               = UCS_BIT(1), /**< length */
    UCP_MEM_MAP_PARAM_FIELD_FLAGS                = UCS_BIT(2), /**< flags */
    UCP_MEM_MAP_PARAM_FIELD_PROT                 = UCS_BIT(3), /**< prot */
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE          = UCS_BIT(4), /**< memory_type */
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = UCS_BIT(5)  /**< exported_memh_buffer */
};

/** Bits of ucp_mem_map_params_t::flags. */
enum {
    UCP_MEM_MAP_NONBLOCK       = UCS_BIT(0), /**< Hint: fault pages in later */
    UCP_MEM_MAP_ALLOCATE       = UCS_BIT(1), /**< Allocate it; fastest for peers on this host */
    UCP_MEM_MAP_FIXED          = UCS_BIT(2), /**< And exactly at address, replacing what is there */
    UCP_MEM_MAP_SYMMETRIC_RKEY = UCS_BIT(3), /**< Hint: keys that compare equal across peers */
    UCP_MEM_MAP_LOCK           = UCS_BIT(4)  /**< Fault pages in now; not with NONBLOCK */
};

/** Bits of ucp_mem_map_params_t::prot: the access that the caller needs. */
enum {
    UCP_MEM_MAP_PROT_LOCAL_READ   = UCS_BIT(0), /**< Sending from it */
    UCP_MEM_MAP_PROT_LOCAL_WRITE  = UCS_BIT(1), /**< Receiving into it */
    UCP_MEM_MAP_PROT_REMOTE_READ  = UCS_BIT(8), /**< Peers' gets */
    UCP_MEM_MAP_PROT_REMOTE_WRITE = UCS_BIT(9)  /**< Peers' puts and atomics */
};

/** Options of ucp_mem_map(). Give length, or else exported_memh_buffer. */
typedef struct ucp_mem_map_params {
    uint64_t field_mask;           /**< From ucp_mem_map_params_field */
    void *address;                 /**< The caller's memory, or where to allocate if it is free */
    size_t length;                 /**< In bytes; may be 0 */
    unsigned flags;                /**< UCP_MEM_MAP_* */
    unsigned prot;                 /**< UCP_MEM_MAP_PROT_*; all by default */
    ucs_memory_type_t memory_type; /**< Only host memory is supported */
    const void *exported_memh_buffer; /**< A handle to import, in place of address and length */
} ucp_mem_map_params_t;

/**
 * Open the caller's memory to remote access, in place, or allocate some. Ranges may be unaligned
 * and may overlap; only a FIXED address must be page-aligned.
 *
 * An imported handle makes its owner's memory local, at the owner's address. That works for any
 * memory of this process, and for UCP_MEM_MAP_ALLOCATE memory of another on this host. Unmap it
 * before the owner does.
 *
 * @return UCS_OK and a handle to free with ucp_mem_unmap(); UCS_ERR_INVALID_PARAM;
 *         UCS_ERR_UNSUPPORTED for another memory type; UCS_ERR_UNREACHABLE for an import of other
 *         memory, or UCS_ERR_ALREADY_EXISTS if its addresses are in use here; or why it cannot be
 *         allocated or registered.
 */
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p);

/**
 * End a mapping that peers no longer use, and free the memory if UCP allocated it. UCS_OK or an
 * error.
 */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh);

/** Fill the fields that the mask names, such as where an allocation lies. Returns UCS_OK. */
ucs_status_t ucp_mem_query(const ucp_mem_h memh, ucp_mem_attr_t *attr);

/** Allocate as many bytes as @a mem_spec says, such as "4m", describe the result, and free it. */
void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream);

/** How memory is about to be used. */
typedef enum ucp_mem_advice {
    UCP_MADV_NORMAL,  /**< Nothing is known */
    UCP_MADV_WILLNEED /**< Soon, so fault it in */
} ucp_mem_advice_t;

/** Valid fields of ucp_mem_advise_params_t. */
enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = UCS_BIT(0), /**< address */
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH  = UCS_BIT(1), /**< length */
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE  = UCS_BIT(2)  /**< advice */
};

/** A hint about part of a mapping. Every field is required. */
typedef struct ucp_mem_advise_params {
    uint64_t field_mask;     /**< From ucp_mem_advise_params_field */
    void *address;           /**< Start of the part */
    size_t length;           /**< Its size */
    ucp_mem_advice_t advice; /**< The hint */
} ucp_mem_advise_params_t;

/** Give a hint. Returns UCS_OK, or UCS_ERR_INVALID_PARAM for a range outside @a memh. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params);

/** Valid fields of ucp_memh_pack_params_t. */
enum ucp_memh_pack_params_field {
    UCP_MEMH_PACK_PARAM_FIELD_FLAGS = UCS_BIT(0) /**< flags */
};

/** Bits of ucp_memh_pack_params_t::flags. */
enum ucp_memh_pack_flags {
    UCP_MEMH_PACK_FLAG_EXPORT = UCS_BIT(0) /**< Not a key but the handle, for ucp_mem_map() */
};

/** Options of ucp_memh_pack(). */
typedef struct ucp_memh_pack_params {
    uint64_t field_mask; /**< From ucp_memh_pack_params_field */
    uint64_t flags;      /**< From ucp_memh_pack_flags */
} ucp_memh_pack_params_t;

/**
 * Pack a key to @a memh: at most 1024 bytes, which any number of peers may unpack.
 *
 * @return UCS_OK and a buffer to free with ucp_memh_buffer_release(), or UCS_ERR_NO_MEMORY.
 */
ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p);

/** Options of ucp_memh_buffer_release(). */
typedef struct ucp_memh_buffer_release_params {
    uint64_t field_mask; /**< Must be 0 */
} ucp_memh_buffer_release_params_t;

/** Free a packed key, before or after its memory is unmapped. Copies of it stay valid. */
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params);

/**
 * Make usable on @a ep a key that its peer packed. Never waits, and does not keep the buffer.
 *
 * @return UCS_OK and a key to free with ucp_rkey_destroy(), or an error for damaged bytes.
 */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p);

/**
 * Get a local pointer to the peer's address @a raddr, valid until the key is destroyed.
 *
 * @return UCS_OK; UCS_ERR_UNREACHABLE if that memory is not shared with this process; or
 *         UCS_ERR_INVALID_ADDR if the address is outside it.
 */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p);

/** Options of ucp_rkey_compare(). */
typedef struct ucp_rkey_compare_params {
    uint64_t field_mask; /**< Must be 0 */
} ucp_rkey_compare_params_t;

/**
 * Order two keys of @a worker, setting @a result as strcmp() would. Equal keys can stand in for
 * each other.
 *
 * @return UCS_OK, or UCS_ERR_INVALID_PARAM.
 */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result);

/** Free a key, before its worker. Operations already started with it are not affected. */
void ucp_rkey_destroy(ucp_rkey_h rkey);

END_C_DECLS

#endif
