/*
 * uct_iface.h - the base of every interface: handlers, progress and counters.
 *
 * A transport derives its interface class from uct_base_iface_t. An interface is in its worker's
 * progress queue only while the user has enabled it and the transport has not declared it idle.
 */
#ifndef UCT_IFACE_H
#define UCT_IFACE_H

#include <ucs/datastruct/arbiter.h>
#include <ucs/debug/assert.h>
#include <ucs/stats/stats.h>
#include <ucs/type/class.h>
#include <uct/base/uct_md.h>
#include <uct/base/uct_worker.h>

BEGIN_C_DECLS

/** The member @a _member of @a _params if its mask has the bit @a _field, or else @a _default. */
#define UCT_PARAM(_params, _field, _member, _default) \
    (((_params)->field_mask & (_field)) ? (_params)->_member : (_default))

typedef struct uct_base_iface uct_base_iface_t;
typedef struct uct_base_ep uct_base_ep_t;

/** Settings that all transports have. */
struct uct_iface_config {
    UCS_CONFIG_ARRAY_FIELD(uct_alloc_method_t, methods) alloc;
};

extern ucs_config_field_t uct_iface_config_table[];

/** What the base class asks of a transport. Any slot may be NULL. */
typedef struct uct_base_iface_ops {
    /**
     * NULL slots return UCS_ERR_UNSUPPORTED, with these exceptions. The base class enables and
     * disables progress. It implements ep_pending_add and ep_pending_purge if ep_can_send is set.
     * iface_query gets attributes that are zero but for one path and no limit on endpoints.
     */
    uct_iface_ops_t uct;
    uct_ext_ops_t ext;
    /** Whether every kind of send would find its resources now, pending requests aside. */
    bool (*ep_can_send)(uct_base_ep_t *ep);
    /** See uct_iface_address_is_valid(). If NULL, the lengths must equal those of iface_query. */
    bool (*address_is_valid)(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                             size_t dev_addr_length, const uct_iface_addr_t *iface_addr,
                             size_t iface_addr_length);
} uct_base_iface_ops_t;

typedef enum {
    UCT_STAT_AM,
    UCT_STAT_AM_BYTES,
    UCT_STAT_PUT,
    UCT_STAT_PUT_BYTES,
    UCT_STAT_GET,
    UCT_STAT_GET_BYTES,
    UCT_STAT_RECV,
    UCT_STAT_RECV_BYTES,
    UCT_STAT_ATOMIC,
    UCT_STAT_QUEUE_FULL,
    UCT_STAT_PENDING,
    UCT_STAT_RESEND,
    UCT_STAT_LAST
} uct_stat_t;

typedef struct uct_am_handler {
    uct_am_callback_t cb; /**< Never NULL. */
    void *arg;
} uct_am_handler_t;

struct uct_base_iface {
    uct_ext_iface_t super;
    uct_am_handler_t am[UCT_AM_ID_MAX];
    uint32_t async_am_ids;      /**< Bit map of the handlers set with UCT_CB_FLAG_ASYNC. */
    ucs_arbiter_t pending;      /**< The endpoints that have pending requests. */
    uct_base_ep_t *dispatching; /**< The one whose request is running. */
    const uct_base_iface_ops_t *ops;
    uct_md_h md;
    uct_worker_h worker;
    ucs_async_context_t *async;

    size_t rx_headroom;
    size_t am_alignment; /**< A power of two that divides the data's address + am_align_offset. */
    size_t am_align_offset;

    uct_error_handler_t err_handler;
    void *err_handler_arg;
    uct_am_tracer_t tracer;
    void *tracer_arg;

    unsigned progress_flags;
    int progress_id;
    bool idle;

    unsigned num_alloc_methods;
    uct_alloc_method_t alloc_methods[UCT_ALLOC_METHOD_LAST];
    char name[UCT_TL_NAME_MAX + UCT_DEVICE_NAME_MAX]; /**< "tl/device", for messages. */
    UCS_STATS_NODE_DECLARE(stats)
};

static inline uct_base_iface_t *uct_base_iface(uct_iface_h iface)
{
    return (uct_base_iface_t *)iface;
}

/** @a ops must outlive the interface; the other arguments are those of iface_open. Cannot fail. */
UCS_CLASS_DECLARE(uct_base_iface_t, const uct_base_iface_ops_t *ops, uct_md_h md,
                  uct_worker_h worker, const uct_iface_params_t *params,
                  const uct_iface_config_t *config);

/** Points each NULL slot at a function that fails with UCS_ERR_UNSUPPORTED or does nothing. */
void uct_iface_ops_fill(uct_iface_ops_t *ops);

/**
 * Leave or rejoin the progress queue; a new interface is not idle. Takes the async lock, so it may
 * be called from the async thread as well as from progress, but is too slow for every message.
 */
void uct_base_iface_set_idle(uct_base_iface_t *iface, bool idle);

static inline void uct_iface_count(uct_base_iface_t *iface, uct_stat_t stat, size_t amount)
{
    UCS_STATS_ADD(iface->stats, stat, amount);
}

/** Counts one UCT_STAT_AM, _PUT, _GET or _RECV, and its bytes. */
static inline void uct_iface_count_op(uct_base_iface_t *iface, uct_stat_t stat, size_t length)
{
    uct_iface_count(iface, stat, 1);
    uct_iface_count(iface, (uct_stat_t)(stat + 1), length);
}

void uct_iface_log_am(uct_base_iface_t *iface, uct_am_trace_type_t type, uint8_t id,
                      const void *data, size_t length);

/** Logs a message through the user's tracer. Compiles to nothing unless this is a debug build. */
static inline void uct_iface_trace_am(uct_base_iface_t *iface, uct_am_trace_type_t type, uint8_t id,
                                      const void *data, size_t length)
{
    if (ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) {
        uct_iface_log_am(iface, type, id, data, length);
    }
}

/**
 * Run the handler of @a id, which must be below UCT_AM_ID_MAX.
 *
 * @return UCS_INPROGRESS if the handler keeps the data, which UCT_CB_PARAM_FLAG_DESC allows.
 */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_iface_invoke_am(uct_base_iface_t *iface,
                                                            uct_source_t *source, uint8_t id,
                                                            void *data, size_t length,
                                                            unsigned flags)
{
    if (!(flags & UCT_CB_PARAM_FLAG_PLACED)) {
        uct_iface_trace_am(iface, UCT_AM_TRACE_TYPE_RECV, id, data, length);
    }
    uct_iface_count_op(iface, UCT_STAT_RECV, length);
    iface->super.source = source;
    return iface->am[id].cb(iface->am[id].arg, data, length, flags);
}

/** Tell the user that the last message of @a source was delivered. Call it from progress. */
static inline void uct_iface_source_closed(uct_base_iface_t *iface, uct_source_t *source)
{
    const uct_ext_hooks_t *hooks = &iface->super.hooks;

    if ((source->owner != 0) && (hooks->source_closed != NULL)) {
        hooks->source_closed(hooks->arg, source);
    }
}

/**
 * Before a handler gets UCT_CB_PARAM_FLAG_DESC: uct_iface_release_desc() is to call @a release.
 * The buffer must have room for a pointer and then rx_headroom bytes before @a data.
 */
static inline void uct_iface_set_release(const uct_base_iface_t *iface, void *data,
                                         uct_recv_desc_t *release)
{
    __builtin_memcpy((char *)data - iface->rx_headroom - sizeof(release), &release,
                     sizeof(release));
}

/** One of the operations that @a comp counts has ended. @a comp may be NULL. */
static inline void uct_invoke_completion(uct_completion_t *comp, ucs_status_t status)
{
    if (comp != NULL) {
        uct_completion_update_status(comp, status);
        if (--comp->count == 0) {
            comp->func(comp);
        }
    }
}

END_C_DECLS

#endif
