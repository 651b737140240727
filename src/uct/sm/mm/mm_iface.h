/*
 * mm_iface.h - a shared-memory interface: an inbox, and the receiver's private view of each ring.
 */
#ifndef UCT_MM_IFACE_H
#define UCT_MM_IFACE_H

#include "mm_inbox.h"

#include <ucs/async/mailbox.h>
#include <ucs/datastruct/hash.h>
#include <uct/sm/base/sm_iface.h>

#include <pthread.h>

#define UCT_MM_MAX_POLLED 32

typedef struct uct_mm_iface_config {
    uct_iface_config_t super;
    unsigned fifo_size;
    size_t fifo_elem_size;
    size_t seg_size;
    size_t pool_size;
    double release_factor;
    ucs_ternary_auto_value_t nontemporal;
} uct_mm_iface_config_t;

typedef struct uct_mm_peer uct_mm_peer_t;

/** The part of an interface that mm_watch.c owns. */
typedef struct uct_mm_watch {
    ucs_hash_t peers; /**< Guarded by the interface's lock, as is is_probing. */
    int epoll_fd;     /**< Has their lifelines. */
    int probe_fd;
    pthread_mutex_t probe_lock; /**< A probe connects the socket, and so changes it. */
    ucs_async_timer_t *timer;
    bool is_probing; /**< The timer is set. */
} uct_mm_watch_t;

typedef enum {
    UCT_MM_SOURCE_QUIET, /**< Served when its doorbell rings. */
    UCT_MM_SOURCE_POLLED,
    UCT_MM_SOURCE_LEAVING /**< Told to use the doorbell, and polled for a while longer. */
} uct_mm_source_state_t;

typedef struct uct_mm_source {
    uct_source_t super;
    uct_mm_ring_t *ring; /**< NULL until the ring is first heard from. */
    uct_mm_line_t *line; /**< The one at position. */
    uint64_t position;   /**< Of the next record. The async thread reads it too. */
    uint64_t credit_due; /**< The position at which the sender is told again. */
    uint64_t last_poll;  /**< The last that found a record. */
    uct_mm_slot_t *slot;
    uct_mm_peer_t *peer; /**< NULL while its owner is not watched. */
    uct_mm_source_state_t state;
    uint16_t expected;  /**< Bytes past the first line to fetch while polling. */
    uint16_t last_rest; /**< What that will be after the next record. */
} uct_mm_source_t;

typedef struct uct_mm_iface {
    UCT_SM_IFACE_SUPER(uct_sm_iface_t);
    uct_mm_inbox_t inbox;
    size_t seg_size;
    ucs_ternary_auto_value_t nontemporal;

    ucs_mailbox_t mailbox; /**< Has progress report the endpoints whose peers are lost. */
    uint64_t polls;
    bool in_progress;
    unsigned num_polled;
    uct_mm_source_t *polled[UCT_MM_MAX_POLLED];
    uct_mm_source_t *sources;      /**< One for each ring. */
    uct_mm_notify_t polled_notify; /**< What the senders of polled rings are told. */
    unsigned credit_batch;         /**< In lines. */
    unsigned sweep_index;
    ucs_list_link_t cold_eps; /**< They have sent in blocks, and have not been warmed since. */
    unsigned pinned_blocks;
    uint64_t block_bytes; /**< That all its endpoints have sent in blocks. */
    uint64_t clearings;   /**< Of lines ahead, by all its endpoints: a measure of their records. */
    uct_recv_desc_t release_desc;
    char *stage; /**< Where a message is packed before it is streamed. Made at first use. */

    int signal_fd; /**< The event descriptor; signals to others leave from it too. */
    uct_mm_presence_t presence;
    uct_mm_lifeline_t lifeline; /**< Zeros until the presence is open. */
    uct_mm_watch_t watch;
    ucs_async_timer_t *recheck_timer; /**< Set when sleep is announced. */
    ucs_time_t recheck_delay;         /**< Guarded by the lock. */
    uint16_t net_id;                  /**< The low bits of its namespaces' numbers. */
    uint16_t ipc_id;
    bool has_said_full;

    pthread_mutex_t lock; /**< Guards eps, which the async thread walks. */
    ucs_list_link_t eps;
    ucs_mail_t drain_mail; /**< Goes before a lost endpoint's mail, to deliver what has arrived. */
} uct_mm_iface_t;

static inline uct_mm_iface_t *uct_mm_iface(uct_iface_h iface)
{
    return (uct_mm_iface_t *)iface;
}

/* mm_iface.c */
extern ucs_config_field_t uct_mm_iface_config_table[];

ucs_status_t uct_mm_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface_p);

/** Opens the way to a reachable peer, if it is in another network namespace. */
void uct_mm_iface_approach(const uct_mm_iface_t *iface, const uct_device_addr_t *dev_addr,
                           uct_mm_process_t process);

#define UCT_MM_TL(_name, _prefix, _query_devices)                                          \
    {                                                                                      \
        .name = _name, .query_devices = _query_devices, .iface_open = uct_mm_iface_open,   \
        .config = UCT_CONFIG_ENTRY(_name " transport", _prefix, uct_mm_iface_config_table, \
                                   uct_mm_iface_config_t)                                  \
    }

/* mm_recv.c */
unsigned uct_mm_iface_progress(uct_iface_h iface);

/** Handles drain_mail: delivers what each ring holds, unless a live sender has it locked. */
unsigned uct_mm_iface_drain(ucs_mail_t *mail);

/** Whether a polled ring holds a record, or the doorbell has rung. */
bool uct_mm_iface_has_records(uct_mm_iface_t *iface);

/** Tells all senders, for good, to look after each message whether the receiver is armed. */
void uct_mm_iface_ask_for_signals(uct_mm_iface_t *iface);

/** Rings the doorbell for each ring that holds a record. True if any does. From any thread. */
bool uct_mm_iface_ring_for_senders(uct_mm_iface_t *iface);

void uct_mm_iface_release_desc(uct_recv_desc_t *self, void *desc);

bool uct_mm_source_is_closing(uct_source_t *source);

void uct_mm_source_refuse(uct_iface_h iface, uct_source_t *source);

/* mm_warm.c. Gets the room for a cold endpoint's next messages into this processor's cache. */
void uct_mm_iface_warm_block(uct_mm_iface_t *iface);

/* mm_event.c */
ucs_status_t uct_mm_iface_event_fd_get(uct_iface_h iface, int *fd_p);

ucs_status_t uct_mm_iface_event_arm(uct_iface_h iface, unsigned events);

void uct_mm_iface_nudge_drain(uct_iface_h iface);

/** Handles recheck_timer. */
void uct_mm_iface_recheck(void *iface);

/** Makes the event descriptor of @a iface, a uct_mm_iface_t, readable. From any thread. */
void uct_mm_iface_signal_self(void *iface);

/* mm_watch.c. Stopping also undoes a start that failed. */
ucs_status_t uct_mm_watch_start(uct_mm_iface_t *iface);

void uct_mm_watch_stop(uct_mm_iface_t *iface);

/** Watches a peer's interface, waiting for its agent only if @a may_ask. NULL if out of memory. */
uct_mm_peer_t *uct_mm_peer_hold(uct_mm_iface_t *iface, uct_mm_process_t process,
                                uct_mm_lifeline_t lifeline, bool may_ask);

/** @a peer may be NULL. */
void uct_mm_peer_release(uct_mm_iface_t *iface, uct_mm_peer_t *peer);

bool uct_mm_iface_finds_gone(uct_mm_iface_t *iface, uct_mm_process_t process);

/** Closes a ring on behalf of its owner, if a probe finds that dead. */
void uct_mm_iface_check_owner(uct_mm_iface_t *iface, unsigned ring);

#endif
