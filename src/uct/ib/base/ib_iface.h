/*
 * ib_iface.h - what the UD and RC interfaces share: queues, buffers, and who polls them.
 *
 * While the application calls progress, it polls, and keeps pushing a watchdog timer back. When the
 * timer fires, the application is "away": the async thread then polls on completion events and
 * deadlines, so that peers are acknowledged and receive buffers are reposted. What it may not tell
 * the user becomes mail, which the next progress call runs. One mailbox holds it all, so a failure
 * is never reported ahead of a message. The worker's async lock guards everything.
 */
#ifndef UCT_IB_IFACE_H
#define UCT_IB_IFACE_H

#include "ib_port.h"

#include <ucs/async/mailbox.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/time/time.h>
#include <uct/base/uct_ep.h>
#include <uct/base/uct_exit.h>

#define UCT_IB_BATCH 32 /**< Completions per poll, and receives per post. */

typedef struct uct_ib_iface uct_ib_iface_t;

typedef struct uct_ib_iface_config {
    uct_iface_config_t super;
    uct_ib_port_config_t port;
    unsigned rx_queue_len;
    size_t min_inline;
} uct_ib_iface_config_t;

extern ucs_config_field_t uct_ib_iface_config_table[];

/** Allocated with calloc(), set up by uct_ib_source_init(), and freed after it is closed. */
typedef struct uct_ib_source {
    uct_source_t super;
    uct_ib_iface_t *iface;
    unsigned backlog; /**< Its messages in the mailbox, or held. */
    bool is_paused;
    bool is_cut;
    const char *fault; /**< Static text: why it ends, unless its sender ended it. */
    uct_source_state_t state;
    ucs_list_link_t held;   /**< Mail that came up during a pause, oldest first. */
    ucs_list_link_t paused; /**< In its interface's paused_sources, or alone. */
    ucs_mail_t resume_mail;

    /* Set by uct_ib_source_close(). */
    ucs_mail_t closed_mail;
    ucs_list_link_t list; /**< In its endpoint's closed_sources, or alone. */
} uct_ib_source_t;

/** Registered memory for one send. The device may read it until the send's completion is polled. */
typedef struct uct_ib_buffer {
    struct uct_ib_buffer *next;
    uint32_t lkey;
    uint32_t users;
    uint32_t sn;
    uint16_t length; /**< Of the message that RC keeps in it. */
    uint8_t id;
    bool is_marked; /**< On RC it holds a message; on UD, a packet with a uct_ud_zcopy_t. */
    uint64_t data[];
} uct_ib_buffer_t;

typedef struct uct_ib_ep {
    uct_base_ep_t super;
    ucs_list_link_t ops;          /**< Waiting for the peer, oldest first. */
    ucs_list_link_t finished_ops; /**< In the mailbox, oldest first. */
    unsigned num_ops;             /**< In both lists. */
    ucs_status_t error;           /**< Set when failed_mail is posted. */
    const char *fault;            /**< Static text: why it fails, unless its peer ended it. */
    ucs_mail_t failed_mail;
    ucs_list_link_t closed_sources; /**< In the mailbox, and still pointing to this endpoint. */
    ucs_list_link_t list;           /**< In its interface's eps. */

    /* See ib_salvage.c. */
    uint64_t num_sent; /**< Messages. */
    uct_remnant_t *remnants, **remnants_end;
    bool is_collected;
    bool is_in_doubt; /**< Of something that the remnants cannot stand for. */
    bool is_salvaged;
    ucs_status_t loss; /**< Why its path is lost; UCS_OK if it is not. */
    ucs_mail_t lost_mail;
} uct_ib_ep_t;

/** Something that the user hears of when the send with the number @a sn is complete. */
typedef struct uct_ib_op {
    ucs_list_link_t list; /**< In its endpoint's ops or finished_ops. */
    ucs_mail_t mail;
    uct_ib_ep_t *ep;
    uct_completion_t *comp;
    uint32_t sn;
    ucs_status_t status;
    bool is_flush;
    /* For a read: on success, the buffer is unpacked first. */
    uct_ib_buffer_t *buffer;
    uct_unpack_callback_t unpack;
    void *arg;
    size_t length;
} uct_ib_op_t;

typedef struct uct_ib_iface_sizes {
    size_t rx_slot;
    size_t tx_buffer;
    unsigned first_rx_count;
    unsigned max_rx_count; /**< The most receives that the transport's queue can hold. */
    unsigned tx_cq_len;
} uct_ib_iface_sizes_t;

typedef struct uct_ib_iface_ops {
    uct_base_iface_ops_t super;
    /** What the transport needs on @a port. */
    uct_ib_iface_sizes_t (*get_sizes)(const uct_ib_port_t *port);
    /** Take one batch of completions, and meet the deadline if it has passed. Returns a count. */
    unsigned (*poll)(uct_ib_iface_t *iface);
    /** Probe the peers that nothing is being sent to. */
    void (*check_peers)(uct_ib_iface_t *iface);
    /** Post a chain of receives. Returns an errno value. */
    int (*post_recv)(uct_ib_iface_t *iface, struct ibv_recv_wr *wr);
    /** Whether nothing is expected from any peer, so that polling can stop. */
    bool (*is_unused)(uct_ib_iface_t *iface);
    /** Pass each message without an ack to uct_ib_ep_keep(). False if more than that is in doubt.
     */
    bool (*collect)(uct_ib_ep_t *ep);
    /** The endpoint has been salvaged. May be NULL. */
    void (*abandon)(uct_ib_ep_t *ep);
    /** Send what peers would otherwise wait for in vain. May be NULL, and may run again. */
    void (*before_exit)(uct_ib_iface_t *iface);
} uct_ib_iface_ops_t;

typedef struct uct_ib_rx_slot {
    struct ibv_recv_wr wr;
    struct ibv_sge sge;
    struct ibv_mr *mr; /**< In the first slot of each registration. */
} uct_ib_rx_slot_t;

struct uct_ib_iface {
    uct_base_iface_t super;
    uct_ib_port_t port;
    struct ibv_comp_channel *channel;
    struct ibv_cq *tx_cq, *rx_cq;
    unsigned tx_cq_len;
    ucs_mpool_t buffers;
    ucs_mpool_t ops;
    unsigned num_ops;   /**< Of all endpoints. */
    bool out_of_memory; /**< Registering more buffers failed, and is not tried again. */

    struct {
        uct_ib_rx_slot_t *slots; /**< The wr_id of a receive is its index. */
        size_t slot_size;
        struct ibv_recv_wr *free; /**< A chain that waits to be posted. */
        unsigned num_free;
        unsigned count;
        unsigned max_count;
    } rx;

    ucs_list_link_t eps; /**< Those that the user has not destroyed. */
    ucs_list_link_t paused_sources;
    uct_ib_listener_t listener;
    uct_exit_guard_t exit_guard;
    ucs_time_t down_since;
    bool was_full; /**< The last poll of a progress call took a whole batch. */
    bool is_far;
    bool has_no_events; /**< Its completion queues cannot use the channel. */
    bool is_down;       /**< The endpoints have been told so. */

    ucs_mailbox_t mailbox;
    ucs_time_t now;      /**< When the poll began. */
    ucs_time_t deadline; /**< The transport wants a poll by then. */
    ucs_time_t timer_at;
    ucs_time_t keepalive_at;
    ucs_time_t keepalive_interval;
    ucs_async_timer_t *timer; /**< The watchdog, or while the application is away, a deadline. */
    int event_fd;
    bool dropping_mail; /**< The interface is closing, and tells the user nothing more. */
    bool away;
    bool polling;
    bool deferring; /**< The poll is not part of a progress call. */
    bool armed;
    bool signaled;
    bool starved;   /**< A send found no resources... */
    bool refreshed; /**< ...and some have come back since. */
};

static inline uct_ib_iface_t *uct_ib_iface(uct_iface_h iface)
{
    return (uct_ib_iface_t *)iface;
}

static inline const uct_ib_iface_ops_t *uct_ib_iface_ops(const uct_ib_iface_t *iface)
{
    return ucs_derived_of(iface->super.ops, uct_ib_iface_ops_t);
}

static inline void uct_ib_lock(uct_ib_iface_t *iface)
{
    ucs_async_block(iface->super.async);
}

static inline void uct_ib_unlock(uct_ib_iface_t *iface)
{
    ucs_async_unblock(iface->super.async);
}

/* ib_iface.c */

/**
 * Makes the completion queues and the buffers, in memory that must start as zeroes. A transport's
 * constructor ends with uct_ib_iface_start(), and its destructor begins with uct_ib_iface_stop().
 */
UCS_CLASS_DECLARE(uct_ib_iface_t, const uct_ib_iface_ops_t *ops, uct_md_h md, uct_worker_h worker,
                  const uct_iface_params_t *params, const uct_ib_iface_config_t *config);

/** Lowers the wish in @a attr->cap.max_inline_data until the device grants it. NULL and errno. */
struct ibv_qp *uct_ib_iface_create_qp(uct_ib_iface_t *iface, struct ibv_qp_init_attr *attr);

ucs_status_t uct_ib_iface_failure(uct_ib_iface_t *iface, const char *what, int err);
void uct_ib_iface_query(uct_ib_iface_t *iface, uct_iface_attr_t *attr);
ucs_status_t uct_ib_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *addr);
int uct_ib_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                              const uct_iface_addr_t *iface_addr);

/** Post more receive buffers, if there are fewer than @a count and may be more. */
void uct_ib_iface_grow(uct_ib_iface_t *iface, size_t count);

bool uct_ib_iface_is_down(uct_iface_h iface);
bool uct_ib_iface_is_like(uct_iface_h iface, const uct_device_addr_t *dev_addr);

/** Hand a receive buffer back, to be posted with the next batch. */
void uct_ib_iface_recycle(uct_ib_iface_t *iface, uint64_t wr_id);

static inline void *uct_ib_iface_rx_data(uct_ib_iface_t *iface, uint64_t wr_id)
{
    return (void *)iface->rx.slots[wr_id].sge.addr;
}

/** Whether uct_ib_buffer_get() will succeed. */
bool uct_ib_iface_has_buffer(uct_ib_iface_t *iface);

static inline uct_ib_buffer_t *uct_ib_buffer_get(uct_ib_iface_t *iface)
{
    uct_ib_buffer_t *buffer = ucs_mpool_get_inline(&iface->buffers);

    buffer->users     = 1;
    buffer->is_marked = false;
    return buffer;
}

static inline void uct_ib_buffer_put(uct_ib_buffer_t *buffer)
{
    if (--buffer->users == 0) {
        ucs_mpool_put_inline(buffer);
    }
}

/* ib_progress.c */

ucs_status_t uct_ib_iface_start(uct_ib_iface_t *iface);

/** Take the interface from the async thread for good. Without the lock. */
void uct_ib_iface_stop(uct_ib_iface_t *iface);

/** After uct_ib_iface_stop(): poll until @a is_done says so, but for a few seconds at most. */
void uct_ib_iface_linger(uct_ib_iface_t *iface, bool (*is_done)(uct_ib_iface_t *iface));

unsigned uct_ib_iface_progress(uct_iface_h iface);
size_t uct_ib_iface_backlog(uct_iface_h iface);
ucs_status_t uct_ib_iface_event_fd_get(uct_iface_h iface, int *fd_p);
ucs_status_t uct_ib_iface_event_arm(uct_iface_h iface, unsigned events);
void uct_ib_iface_set_timer(uct_ib_iface_t *iface, ucs_time_t when);

/** Have the interface polled by @a when, whether or not the application is there. */
static inline void uct_ib_iface_set_deadline(uct_ib_iface_t *iface, ucs_time_t when)
{
    if (when < iface->deadline) {
        iface->deadline = when;
        if (iface->away && !iface->polling && (when < iface->timer_at)) {
            uct_ib_iface_set_timer(iface, when);
        }
    }
}

/** Returns @a has_resources, and remembers a no, so that a sleeper is woken when they return. */
static inline bool uct_ib_iface_may_send(uct_ib_iface_t *iface, bool has_resources)
{
    if (ucs_likely(has_resources)) {
        return true;
    }
    iface->starved = true;
    uct_iface_count(&iface->super, UCT_STAT_QUEUE_FULL, 1);
    return false;
}

static inline void uct_ib_iface_refresh(uct_ib_iface_t *iface)
{
    iface->refreshed |= iface->starved;
    iface->starved = false;
}

/* ib_event.c */

void uct_ib_source_init(uct_ib_iface_t *iface, uct_ib_source_t *source);

/** Run the handler now if that is allowed and keeps the order, or else queue a copy. */
ucs_status_t uct_ib_source_deliver(uct_ib_iface_t *iface, uct_ib_source_t *source, uint8_t id,
                                   void *data, size_t length);
void uct_ib_source_close(uct_ib_source_t *source, uct_source_fate_t fate);
void uct_ib_source_pause(uct_source_t *source, bool is_paused);
uct_source_state_t uct_ib_source_state(uct_source_t *source);
void uct_ib_source_cut(uct_source_t *source);

/** Empties the mailbox. */
unsigned uct_ib_iface_run_mail(uct_ib_iface_t *iface);

/** Frees what is left in the mailbox, once the endpoints are gone. */
void uct_ib_iface_drop_mail(uct_ib_iface_t *iface);

/**
 * Both need the lock. The constructor cannot fail. The destructor cancels the operations, and drops
 * a failure that is not reported yet.
 */
UCS_CLASS_DECLARE(uct_ib_ep_t, uct_ib_iface_t *iface);

/** Call it before posting the send. NULL if out of memory. */
uct_ib_op_t *uct_ib_ep_add_op(uct_ib_ep_t *ep, uint32_t sn, uct_completion_t *comp);

/** The same for a flush. False if out of memory. */
bool uct_ib_ep_add_flush(uct_ib_ep_t *ep, uint32_t sn, uct_completion_t *comp);

/** The sends before @a sn are complete. */
void uct_ib_ep_advance(uct_ib_ep_t *ep, uint32_t sn);

/** Queue the end of every operation, and then the failure. */
void uct_ib_ep_fail(uct_ib_ep_t *ep, ucs_status_t status);

/** Queue only the failure. */
void uct_ib_ep_fail_only(uct_ib_ep_t *ep, ucs_status_t status);

/** Complete every operation now, with UCS_ERR_CANCELED. */
void uct_ib_ep_cancel(uct_ib_ep_t *ep);

/* ib_salvage.c */

static inline uct_ib_iface_t *uct_ib_ep_iface(const uct_ib_ep_t *ep)
{
    return uct_ib_iface(ep->super.super.iface);
}

static inline bool uct_ib_iface_salvages(const uct_ib_iface_t *iface)
{
    return iface->super.super.hooks.path_lost != NULL;
}

void uct_ib_ep_init_salvage(uct_ib_ep_t *ep);
void uct_ib_ep_cleanup_salvage(uct_ib_ep_t *ep);

/** Call it before the transport lets go of what a lost path has not acknowledged. */
void uct_ib_ep_collect(uct_ib_ep_t *ep);
void uct_ib_ep_keep(uct_ib_ep_t *ep, uint8_t id, const void *data, size_t length);

/** The same as uct_ib_ep_fail(), but the user may salvage the endpoint first. */
void uct_ib_ep_lose(uct_ib_ep_t *ep, ucs_status_t status);

/** The port has gone down, or has come back. */
void uct_ib_iface_on_port_change(uct_ib_iface_t *iface);
void uct_ib_ep_describe_path(uct_ep_h ep, const uct_source_t *source, uct_path_info_t *info);
ucs_status_t uct_ib_ep_salvage(uct_ep_h ep, uct_remnant_t **remnants_p, uint64_t *num_sent_p);

/** The members of uct_ext_ops_t that the transports share. */
#define UCT_IB_EXT_OPS                                                            \
    .source_pause = uct_ib_source_pause, .ep_salvage = uct_ib_ep_salvage,         \
    .source_state = uct_ib_source_state, .source_cut = uct_ib_source_cut,         \
    .iface_is_down = uct_ib_iface_is_down, .iface_is_like = uct_ib_iface_is_like, \
    .iface_backlog = uct_ib_iface_backlog, .ep_describe_path = uct_ib_ep_describe_path

#endif
