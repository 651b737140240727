/*
 * status.h - the result of an operation, as a code or folded into a pointer.
 */
#ifndef UCS_STATUS_H
#define UCS_STATUS_H

#include <ucs/sys/compiler_def.h>

#include <stdint.h>

BEGIN_C_DECLS

/** Zero and above mean success; every failure is negative. One byte wide. */
typedef enum __attribute__((packed)) {
    UCS_OK                         = 0,   /**< Done. */
    UCS_INPROGRESS                 = 1,   /**< Started; it completes later. */
    UCS_ERR_NO_MESSAGE             = -1,  /**< Nothing has arrived. */
    UCS_ERR_NO_RESOURCE            = -2,  /**< A queue is full for now: progress, then try again. */
    UCS_ERR_IO_ERROR               = -3,  /**< The system or a device failed. */
    UCS_ERR_NO_MEMORY              = -4,  /**< An allocation failed. */
    UCS_ERR_INVALID_PARAM          = -5,  /**< An argument or a setting is wrong. */
    UCS_ERR_UNREACHABLE            = -6,  /**< No transport leads to the peer. */
    UCS_ERR_INVALID_ADDR           = -7,  /**< A memory or network address is wrong. */
    UCS_ERR_NOT_IMPLEMENTED        = -8,  /**< The call has no implementation. */
    UCS_ERR_MESSAGE_TRUNCATED      = -9,  /**< The message was longer than the receive buffer. */
    UCS_ERR_NO_PROGRESS            = -10, /**< Nothing moved forward. */
    UCS_ERR_BUFFER_TOO_SMALL       = -11, /**< The result does not fit the caller's buffer. */
    UCS_ERR_NO_ELEM                = -12, /**< The thing looked up does not exist. */
    UCS_ERR_SOME_CONNECTS_FAILED   = -13, /**< Only part of the connections were made. */
    UCS_ERR_NO_DEVICE              = -14, /**< The device is missing. */
    UCS_ERR_BUSY                   = -15, /**< In use, or there are events still to handle. */
    UCS_ERR_CANCELED               = -16, /**< Withdrawn before it completed. */
    UCS_ERR_SHMEM_SEGMENT          = -17, /**< Shared memory could not be created or attached. */
    UCS_ERR_ALREADY_EXISTS         = -18, /**< It was added before. */
    UCS_ERR_OUT_OF_RANGE           = -19, /**< An index or a length is outside its bounds. */
    UCS_ERR_TIMED_OUT              = -20, /**< The deadline passed. */
    UCS_ERR_EXCEEDS_LIMIT          = -21, /**< A limit of the user or the system was hit. */
    UCS_ERR_UNSUPPORTED            = -22, /**< This build, transport or device cannot do it. */
    UCS_ERR_REJECTED               = -23, /**< The peer said no. */
    UCS_ERR_NOT_CONNECTED          = -24, /**< There is no connection to use. */
    UCS_ERR_CONNECTION_RESET       = -25, /**< The peer closed the connection or died. */
    UCS_ERR_FIRST_LINK_FAILURE     = -40, /**< Opens the range of failures of a link. */
    UCS_ERR_LAST_LINK_FAILURE      = -59, /**< Closes that range. */
    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60, /**< Opens the range of failures of an endpoint. */
    UCS_ERR_ENDPOINT_TIMEOUT       = -80, /**< The peer stopped answering. */
    UCS_ERR_LAST_ENDPOINT_FAILURE  = -89, /**< Closes that range. */
    UCS_ERR_LAST                   = -100 /**< No status is lower. */
} ucs_status_t;

/** NULL for UCS_OK, a negative status cast to a pointer, or a real object (work in progress). */
typedef void *ucs_status_ptr_t;

/** Whether @a status is a failure. */
#define UCS_STATUS_IS_ERR(status) ((status) < 0)

/** Whether @a code lies in the range of link failures. */
#define UCS_IS_LINK_ERROR(code) \
    ((UCS_ERR_LAST_LINK_FAILURE <= (code)) && ((code) <= UCS_ERR_FIRST_LINK_FAILURE))

/** Whether @a code lies in the range of endpoint failures. */
#define UCS_IS_ENDPOINT_ERROR(code) \
    ((UCS_ERR_LAST_ENDPOINT_FAILURE <= (code)) && ((code) <= UCS_ERR_FIRST_ENDPOINT_FAILURE))

/** Folds @a status into a pointer. */
#define UCS_STATUS_PTR(status) ((void *)(intptr_t)(status))

/** Whether @a ptr holds a failure. */
#define UCS_PTR_IS_ERR(ptr) ((uintptr_t)(ptr) >= (uintptr_t)UCS_ERR_LAST)

/** Whether @a ptr is a real object: neither NULL nor a failure. */
#define UCS_PTR_IS_PTR(ptr) ((uintptr_t)(ptr)-1 < (uintptr_t)UCS_ERR_LAST - 1)

/** The status in @a ptr, which is known not to be a real object. */
#define UCS_PTR_RAW_STATUS(ptr) ((ucs_status_t)(intptr_t)(ptr))

/** The status in @a ptr, or UCS_INPROGRESS for a real object. */
#define UCS_PTR_STATUS(ptr) (UCS_PTR_IS_PTR(ptr) ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(ptr))

/** A short description of @a status. Never NULL; the caller does not free it. */
const char *ucs_status_string(ucs_status_t status);

END_C_DECLS

#endif
