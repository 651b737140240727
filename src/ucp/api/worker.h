/* worker.h - the worker: its address, making progress, and sleeping until there is work. */

#ifndef UCP_API_WORKER_H
#define UCP_API_WORKER_H

#include <ucp/api/ucp_def.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

/** Valid fields of ucp_worker_params_t. */
enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE  = UCS_BIT(0), /**< thread_mode */
    UCP_WORKER_PARAM_FIELD_CPU_MASK     = UCS_BIT(1), /**< cpu_mask */
    UCP_WORKER_PARAM_FIELD_EVENTS       = UCS_BIT(2), /**< events */
    UCP_WORKER_PARAM_FIELD_USER_DATA    = UCS_BIT(3), /**< user_data */
    UCP_WORKER_PARAM_FIELD_EVENT_FD     = UCS_BIT(4), /**< event_fd */
    UCP_WORKER_PARAM_FIELD_FLAGS        = UCS_BIT(5), /**< flags */
    UCP_WORKER_PARAM_FIELD_NAME         = UCS_BIT(6), /**< name */
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = UCS_BIT(7), /**< am_alignment */
    UCP_WORKER_PARAM_FIELD_CLIENT_ID    = UCS_BIT(8)  /**< client_id */
};

/** Bits of ucp_worker_params_t::flags. Unknown ones are ignored. */
typedef enum {
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = UCS_BIT(0) /**< No warning about requests never freed */
} ucp_worker_flags_t;

/** Options of ucp_worker_create(). None is required. */
typedef struct ucp_worker_params {
    uint64_t field_mask;           /**< From ucp_worker_params_field */
    ucs_thread_mode_t thread_mode; /**< SINGLE by default; only MULTI takes locks */
    ucs_cpu_set_t cpu_mask;        /**< Hint: processors that will progress it */
    unsigned events;               /**< From ucp_wakeup_event_t; by default, all events */
    void *user_data;               /**< The data of the events that event_fd reports */
    int event_fd;                  /**< The caller's epoll set, in place of ucp_worker_get_efd() */
    uint64_t flags;                /**< From ucp_worker_flags_t */
    const char *name;              /**< For the log, and for peers' error messages */
    size_t am_alignment;           /**< A power of two to align active message data to */
    uint64_t client_id;            /**< For UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID */
} ucp_worker_params_t;

/**
 * Create a worker, with its own interfaces and matching queues.
 *
 * @return UCS_OK and a worker to destroy with ucp_worker_destroy(), UCS_ERR_INVALID_PARAM, or the
 *         error of a transport.
 */
ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);

/** Destroy a worker, with any endpoints, requests and unread messages that remain. */
void ucp_worker_destroy(ucp_worker_h worker);

/** What ucp_worker_query() is asked for. */
enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE     = UCS_BIT(0), /**< thread_mode */
    UCP_WORKER_ATTR_FIELD_ADDRESS         = UCS_BIT(1), /**< address and address_length */
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS   = UCS_BIT(2), /**< address_flags is given */
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER   = UCS_BIT(3), /**< max_am_header */
    UCP_WORKER_ATTR_FIELD_NAME            = UCS_BIT(4), /**< name */
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = UCS_BIT(5)  /**< max_debug_string */
};

/** Bits of ucp_worker_attr_t::address_flags. */
typedef enum {
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = UCS_BIT(0) /**< Leave out what only this host can use */
} ucp_worker_address_flags_t;

/** Facts about a worker. */
typedef struct ucp_worker_attr {
    uint64_t field_mask;            /**< From ucp_worker_attr_field */
    ucs_thread_mode_t thread_mode;  /**< How threads may use it */
    uint32_t address_flags;         /**< In: from ucp_worker_address_flags_t */
    ucp_address_t *address;         /**< For peers; free with ucp_worker_release_address() */
    size_t address_length;          /**< How many bytes to send them */
    size_t max_am_header;           /**< Longest header for ucp_am_send_nbx() */
    char name[UCP_ENTITY_NAME_MAX]; /**< As given, or made up */
    size_t max_debug_string;        /**< Room that ucp_request_query() may need */
} ucp_worker_attr_t;

/** Fill the fields that the mask names. Returns UCS_OK, or UCS_ERR_NO_MEMORY for the address. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);

/** Free an address that @a worker gave out. Copies of it stay valid. */
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);

/** What ucp_worker_address_query() is asked for. */
enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = UCS_BIT(0) /**< worker_uid */
};

/** Facts about an address. */
typedef struct ucp_worker_address_attr {
    uint64_t field_mask; /**< From ucp_worker_address_attr_field */
    uint64_t worker_uid; /**< The same in every address of one worker */
} ucp_worker_address_attr_t;

/** Fill the fields that the mask names. Returns UCS_OK, or an error for a damaged address. */
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/** Describe the worker and its interfaces, for a person. */
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

/**
 * Move communication along, and run the callbacks that are due. Never blocks.
 *
 * @return 0 if there was nothing to do, otherwise nonzero.
 */
unsigned int ucp_worker_progress(ucp_worker_h worker);

/**
 * Get a descriptor that becomes readable when an armed worker has work. It stays the worker's: only
 * poll it. Needs UCP_FEATURE_WAKEUP.
 *
 * @return UCS_OK, or an error without that feature or if the worker was given an event_fd.
 */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/**
 * Prepare to sleep on the worker's descriptor. Before every sleep, progress until that returns 0,
 * then arm.
 *
 * @return UCS_OK if no event can now be missed, UCS_ERR_BUSY to progress and try again, or an
 *         error.
 */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/**
 * Poll briefly, then arm, and sleep until an event or ucp_worker_signal(). Progress until idle
 * first, and again afterwards. It may wake for nothing. Needs UCP_FEATURE_WAKEUP.
 *
 * @return UCS_OK, or the system's error.
 */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/** Pause briefly in a loop that polls @a address. The word need not have changed on return. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

/** End the current or next sleep on @a worker. Safe from any thread. UCS_OK or an error. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

END_C_DECLS

#endif
