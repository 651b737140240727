/*
 * types.h - names of UCP's internal objects, for headers that only point at them.
 */
#ifndef UCP_TYPES_H
#define UCP_TYPES_H

#include <ucp/api/ucp.h>
#include <ucs/datastruct/list.h>
#include <ucs/sys/compiler.h>
#include <ucs/sys/math.h>
#include <uct/api/uct_ext.h>

#include <stdatomic.h>
#include <stdbool.h>

typedef struct ucp_context ucp_context_t;
typedef struct ucp_worker ucp_worker_t;
typedef struct ucp_iface ucp_iface_t;
typedef struct ucp_ep ucp_ep_t;
typedef struct ucp_request ucp_request_t;
typedef struct ucp_recv_desc ucp_recv_desc_t;
typedef struct ucp_mem ucp_mem_t;
typedef struct ucp_rkey ucp_rkey_t;

/* The value of an optional field of a public parameter struct. */
#define UCP_PARAM(_params, _mask_bit, _field, _default) \
    (((_params)->field_mask & (_mask_bit)) ? (_params)->_field : (_default))

#endif
