/*
 * ucp_host.h - the host's side of communication that a GPU starts.
 *
 * Weft drives no GPU, so lists cannot be made. Counters work in host memory.
 */
#ifndef UCP_API_DEVICE_UCP_HOST_H
#define UCP_API_DEVICE_UCP_HOST_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/** Valid fields of ucp_device_mem_list_elem_t. */
enum ucp_device_mem_list_elem_field {
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH        = UCS_BIT(0), /**< memh */
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY        = UCS_BIT(1), /**< rkey */
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR  = UCS_BIT(2), /**< local_addr */
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = UCS_BIT(3), /**< remote_addr */
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH      = UCS_BIT(4), /**< length */
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP          = UCS_BIT(5)  /**< ep */
};

/** One buffer of a list. */
typedef struct ucp_device_mem_list_elem {
    uint64_t field_mask;  /**< From ucp_device_mem_list_elem_field */
    ucp_mem_h memh;       /**< The mapping of a local buffer */
    void *local_addr;     /**< Its start */
    size_t length;        /**< In bytes */
    uint64_t remote_addr; /**< The start of a peer's buffer */
    ucp_rkey_h rkey;      /**< Its key */
    ucp_ep_h ep;          /**< That peer */
} ucp_device_mem_list_elem_t;

/** Valid fields of ucp_device_mem_list_params_t. */
enum ucp_device_mem_list_params_field {
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS     = UCS_BIT(0), /**< elements */
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = UCS_BIT(1), /**< element_size */
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = UCS_BIT(2), /**< num_elements */
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER       = UCS_BIT(3)  /**< worker */
};

/** What a list is made from. */
typedef struct ucp_device_mem_list_params {
    uint64_t field_mask;                        /**< From ucp_device_mem_list_params_field */
    size_t element_size;                        /**< Bytes from one element to the next */
    size_t num_elements;                        /**< How many there are */
    ucp_worker_h worker;                        /**< Who would use the list */
    const ucp_device_mem_list_elem_t *elements; /**< The buffers */
} ucp_device_mem_list_params_t;

/** Needs a GPU: returns UCS_ERR_UNSUPPORTED. */
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *list_p);

/** Needs a GPU: returns UCS_ERR_UNSUPPORTED. */
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *list_p);

/** 0, since no list exists. */
uint32_t ucp_device_get_mem_list_length(const void *list);

/** Has nothing to free, since no list exists. */
void ucp_device_mem_list_release(void *list);

/** Valid fields of ucp_device_counter_params_t. */
enum ucp_device_counter_params_field {
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = UCS_BIT(0), /**< mem_type */
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH     = UCS_BIT(1)  /**< memh */
};

/** Where a counter lies. */
typedef struct ucp_device_counter_params {
    uint64_t field_mask;        /**< From ucp_device_counter_params_field */
    ucs_memory_type_t mem_type; /**< Only host memory is supported */
    ucp_mem_h memh;             /**< Hint: a mapping that covers it */
} ucp_device_counter_params_t;

/**
 * Zero the aligned 64-bit word at @a counter, which peers then raise with atomics.
 *
 * @return UCS_OK, or UCS_ERR_UNSUPPORTED for memory that is not the host's.
 */
ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter);

/** The value of a counter that ucp_device_counter_init() has accepted. */
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter);

END_C_DECLS

#endif
