/*
 * mm_recv.c - progress: reading records, giving credit, and choosing which rings to poll.
 *
 * The receiver never waits for a sender, and believes nothing that it reads from one unchecked.
 */
#include "mm_iface.h"

/* The most records that one progress call takes from a ring. */
#define UCT_MM_BATCH 32

/* Of a lone message. In a stream of long ones, prefetching made things worse. */
#define UCT_MM_PREFETCH_BYTES 4096

/* Past so many records in one call, the sender is taken to be at least so many lines ahead. */
#define UCT_MM_STREAM_RECORDS 3
#define UCT_MM_STREAM_LINES   4

/*
 * Polling also fetches the rest of a record like the last but one, which then comes with its header
 * and not after it. That suits one length, and also two in turn, as of data and a barrier. Beyond
 * this length, it takes lines away from a sender that is still writing them.
 */
#define UCT_MM_EXPECT_MAX (7 * UCT_MM_LINE)

/* A polled ring that is silent for this many calls starts to leave. It is polled for as many again,
 * so that a record which was on its way meanwhile hardly ever has to wait for the sweep. */
#define UCT_MM_QUIET_POLLS 16384

/* Polling so few costs next to nothing, and spares their senders the doorbell after a pause. */
#define UCT_MM_ALWAYS_POLLED 2

static UCS_F_ALWAYS_INLINE bool uct_mm_source_peek(const uct_mm_source_t *source,
                                                   uint64_t *record_p)
{
    /* The header first, then the message. Pairs with the release in uct_mm_ep_publish(). */
    *record_p = atomic_load_explicit(&source->line->header, memory_order_acquire);
    return (uint32_t)*record_p == uct_mm_mark(source->position);
}

static bool uct_mm_source_has_record(const uct_mm_source_t *source)
{
    uint64_t record;

    return (source->ring != NULL) && uct_mm_source_peek(source, &record);
}

static UCS_F_ALWAYS_INLINE void uct_mm_source_seek(uct_mm_iface_t *iface, uct_mm_source_t *source,
                                                   uint64_t position)
{
    __atomic_store_n(&source->position, position, __ATOMIC_RELAXED);
    source->line = uct_mm_ring_line(&iface->inbox, source->ring, position);
}

/* A branch, so that the processor asks for the next line before this one's length has come. */
static UCS_F_ALWAYS_INLINE void uct_mm_source_pass(uct_mm_iface_t *iface, uct_mm_source_t *source,
                                                   uint64_t record)
{
    size_t lines = 1;

    if (ucs_unlikely(uct_mm_record_length(record) > UCT_MM_LINE_DATA)) {
        lines = uct_mm_lines(uct_mm_record_length(record));
        atomic_signal_fence(memory_order_seq_cst);
    }
    uct_mm_source_seek(iface, source, source->position + lines);
}

static void uct_mm_source_give_credit(uct_mm_iface_t *iface, uct_mm_source_t *source)
{
    /*
     * Our reads first, then a sender's writes. Pairs with uct_mm_lease_is_over() and with
     * uct_mm_ep_take_credit(). The copy goes first, or a new lease could seem more than a lap
     * ahead.
     */
    atomic_store_explicit(&source->slot->consumed, source->position, memory_order_release);
    atomic_store_explicit(&source->ring->consumed, source->position, memory_order_release);
    source->credit_due = source->position + iface->credit_batch;
    uct_mm_inbox_made_room(&iface->inbox, iface->signal_fd);
}

void uct_mm_source_refuse(uct_iface_h tl_iface, uct_source_t *source)
{
    uct_mm_iface_t *iface = uct_mm_iface(tl_iface);

    atomic_store(&((uct_mm_source_t *)source)->ring->refused, 1);
    if (!uct_mm_source_is_closing(source)) {
        uct_mm_presence_alert(&iface->presence);
    }
    uct_mm_inbox_wake_senders(&iface->inbox, iface->signal_fd);
}

/* Pointing the source at a line that never fills keeps this case off the polling path. */
static UCS_F_NOINLINE void uct_mm_source_drop(uct_mm_iface_t *iface, uct_mm_source_t *source)
{
    static uct_mm_line_t empty;

    ucs_error("%s: process %d wrote a damaged record; its connection is dropped", iface->base.name,
              uct_mm_process_pid(uct_mm_owner_process(atomic_load(&source->slot->owner))));
    source->line = &empty;
    uct_mm_source_refuse(&iface->base.super.super, &source->super);
}

/* Never waits. A lock whose holder has died counts as free once the ring is closed. */
static bool uct_mm_source_lock(uct_mm_source_t *source)
{
    uint64_t word = atomic_load_explicit(&source->ring->lock, memory_order_relaxed);

    if ((word & UCT_MM_LOCK_SENDER) && !(atomic_load(&source->slot->owner) & UCT_MM_OWNER_CLOSED)) {
        return false;
    }
    return atomic_compare_exchange_strong(&source->ring->lock, &word, word | UCT_MM_LOCK_RECEIVER);
}

static void uct_mm_source_unlock(uct_mm_source_t *source)
{
    /* The handlers' work first. Pairs with the locking in uct_mm_ep_am_revoke(). */
    atomic_store_explicit(&source->ring->lock, source->position << UCT_MM_LOCK_SHIFT,
                          memory_order_release);
}

/* Spares the handler a wait for the first line before it asks for the rest. */
static UCS_F_ALWAYS_INLINE void uct_mm_prefetch(const void *data, size_t length)
{
    for (size_t offset = 0; offset < ucs_min(length, UCT_MM_PREFETCH_BYTES);
         offset += UCT_MM_LINE) {
        __builtin_prefetch((const char *)data + offset);
    }
}

/*
 * In a stream of short records, each line would be fetched only after the last one's handler. This
 * asks for those from position @a fetched on, and returns where it stopped.
 */
static UCS_F_ALWAYS_INLINE uint64_t uct_mm_source_fetch_ahead(uct_mm_iface_t *iface,
                                                              const uct_mm_source_t *source,
                                                              uint64_t record, uint64_t fetched)
{
    size_t length = uct_mm_record_length(record);

    if (length <= UCT_MM_LINE_DATA + UCT_MM_EXPECT_MAX) {
        uint64_t end = source->position + uct_mm_lines(length) + UCT_MM_STREAM_LINES;

        for (fetched = ucs_max(fetched, source->position + 1); fetched < end; ++fetched) {
            __builtin_prefetch(uct_mm_ring_line(&iface->inbox, source->ring, fetched));
        }
    }
    return fetched;
}

/* A handler may keep a message only while that leaves most of the pool to the senders. */
static void uct_mm_source_deliver_block(uct_mm_iface_t *iface, uct_mm_source_t *source, uint8_t id,
                                        const uct_mm_message_t *message)
{
    bool may_keep = iface->pinned_blocks < iface->inbox.geometry.num_blocks / 4;

    if ((uct_iface_invoke_am(&iface->base, &source->super, id, message->data, message->length,
                             may_keep ? UCT_CB_PARAM_FLAG_DESC : 0) == UCS_INPROGRESS) &&
        may_keep) {
        uct_iface_set_release(&iface->base, message->data, &iface->release_desc);
        iface->pinned_blocks += atomic_fetch_add(&iface->inbox.leases[message->block].pins, 1) == 0;
    }
}

void uct_mm_iface_release_desc(uct_recv_desc_t *self, void *desc)
{
    uct_mm_iface_t *iface = ucs_container_of(self, uct_mm_iface_t, release_desc);
    size_t block          = ((char *)desc - iface->inbox.blocks) / iface->inbox.geometry.block_size;

    if (atomic_fetch_sub(&iface->inbox.leases[block].pins, 1) == 1) {
        --iface->pinned_blocks;
        uct_mm_inbox_wake_senders(&iface->inbox, iface->signal_fd);
    }
}

/* Takes up to @a limit records of any kind. */
static UCS_F_NOINLINE unsigned uct_mm_source_receive(uct_mm_iface_t *iface, uct_mm_source_t *source,
                                                     unsigned limit)
{
    unsigned count   = 0;
    uint64_t fetched = 0;
    bool locked      = false;
    uct_mm_message_t message;
    uint64_t record;

    while ((count < limit) && uct_mm_source_peek(source, &record)) {
        if (locked != ((record & UCT_MM_RECORD_REVOCABLE) != 0)) {
            if (locked) {
                uct_mm_source_unlock(source);
            } else if (!uct_mm_source_lock(source)) {
                break;
            }
            locked = !locked;
            continue; /* It may have been withdrawn meanwhile. */
        }
        if (ucs_unlikely(record & UCT_MM_RECORD_REWIND)) {
            ++count;
            uct_mm_source_seek(iface, source, uct_mm_next_lap(&iface->inbox, source->position));
            uct_mm_source_give_credit(iface, source);
            continue;
        }
        if (ucs_unlikely(!uct_mm_record_open(&iface->inbox, source->line, record, &message))) {
            uct_mm_source_drop(iface, source);
            break;
        }

        if ((limit == 1) && (message.length > UCT_MM_LINE_DATA)) {
            uct_mm_prefetch(message.data, message.length + UCT_MM_LINE - 1);
        }
        if (count >= UCT_MM_STREAM_RECORDS) {
            fetched = uct_mm_source_fetch_ahead(iface, source, record, fetched);
        }
        if (ucs_unlikely(record & UCT_MM_RECORD_WITHDRAWN)) {
            /* Only its room is left to return. */
        } else if (record & UCT_MM_RECORD_BLOCK) {
            uct_mm_source_deliver_block(iface, source, uct_mm_record_id(record), &message);
        } else {
            uct_iface_invoke_am(&iface->base, &source->super, uct_mm_record_id(record),
                                message.data, message.length, 0);
        }

        ++count;
        uct_mm_source_pass(iface, source, record);
        if ((record & UCT_MM_RECORD_BLOCK) || (source->position >= source->credit_due)) {
            uct_mm_source_give_credit(iface, source);
        }
    }
    if (locked) {
        uct_mm_source_unlock(source);
    }
    return count;
}

/* Takes the ring's first @a record and what follows it. Those with no flags have a shorter loop. */
static UCS_F_NOINLINE unsigned uct_mm_source_poll(uct_mm_iface_t *iface, uct_mm_source_t *source,
                                                  uint64_t record)
{
    /* A message that follows a silent poll is probably alone, and somebody is waiting for it. To
     * look for another would be to wait for a line that the sender has just cleared. */
    unsigned limit   = (source->last_poll + 1 == iface->polls) ? UCT_MM_BATCH : 1;
    unsigned count   = 0;
    uint64_t fetched = 0;

    source->last_poll = iface->polls;
    source->expected  = source->last_rest;
    source->last_rest = 0;
    while (ucs_likely(!(record & UCT_MM_RECORD_FLAGS))) {
        size_t length = uct_mm_record_length(record);

        if (ucs_unlikely(length > UCT_MM_LINE_DATA)) {
            if (length > iface->inbox.geometry.max_inline) {
                break;
            }
            if (limit == 1) {
                size_t rest = length - UCT_MM_LINE_DATA;

                uct_mm_prefetch(source->line + 1, rest);
                source->last_rest = (rest <= UCT_MM_EXPECT_MAX) ? rest : 0;
            }
        }
        if (count >= UCT_MM_STREAM_RECORDS) {
            fetched = uct_mm_source_fetch_ahead(iface, source, record, fetched);
        }
        uct_iface_invoke_am(&iface->base, &source->super, uct_mm_record_id(record),
                            source->line->data, length, 0);
        uct_mm_source_pass(iface, source, record);
        if (ucs_unlikely(source->position >= source->credit_due)) {
            uct_mm_source_give_credit(iface, source);
        }
        if ((++count == limit) || !uct_mm_source_peek(source, &record)) {
            return count;
        }
    }
    return count + uct_mm_source_receive(iface, source, limit - count);
}

static void uct_mm_source_set_state(uct_mm_iface_t *iface, uct_mm_source_t *source,
                                    uct_mm_source_state_t state)
{
    source->state = state;
    atomic_store(&source->ring->notify,
                 (state == UCT_MM_SOURCE_POLLED) ? iface->polled_notify : UCT_MM_NOTIFY_DOORBELL);
}

static void uct_mm_source_stop_polling(uct_mm_iface_t *iface, uct_mm_source_t *source)
{
    for (unsigned i = 0; i < iface->num_polled; ++i) {
        if (iface->polled[i] == source) {
            iface->polled[i] = iface->polled[--iface->num_polled];
        }
    }
    uct_mm_source_set_state(iface, source, UCT_MM_SOURCE_QUIET);
}

/* Whatever the last owner left behind, its position and its leases are two laps in the past. */
static void uct_mm_source_recycle(uct_mm_iface_t *iface, uct_mm_source_t *source)
{
    uint64_t lap   = iface->inbox.geometry.ring_lines;
    uint64_t owner = atomic_load(&source->slot->owner);

    uct_mm_peer_release(iface, source->peer);
    source->peer = NULL;
    uct_mm_source_stop_polling(iface, source);
    uct_mm_source_seek(iface, source, (source->position / lap + 3) * lap);
    source->super = (uct_source_t){0};

    atomic_store(&source->line->header, 0);
    atomic_store(&source->ring->lock, 0);
    atomic_store(&source->ring->refused, 0);
    atomic_store(&source->ring->lifeline, (uct_mm_lifeline_t){0});
    uct_mm_source_give_credit(iface, source);
    while (!atomic_compare_exchange_weak(
        &source->slot->owner, &owner,
        (owner & UCT_MM_OWNER_RESERVED) ? (owner & ~UCT_MM_OWNER_CLOSED) : 0)) {
    }
}

static uct_mm_source_t *uct_mm_iface_source(uct_mm_iface_t *iface, unsigned index)
{
    uct_mm_source_t *source = &iface->sources[index];

    if (source->ring == NULL) {
        source->ring       = uct_mm_ring(&iface->inbox, index);
        source->slot       = &iface->inbox.header->slots[index];
        source->credit_due = iface->credit_batch;
        uct_mm_source_seek(iface, source, 0);
    }
    return source;
}

/* False if the owner has not yet told of its lifeline, or there is no memory. */
static bool uct_mm_source_watch(uct_mm_iface_t *iface, uct_mm_source_t *source, uint64_t owner)
{
    if (source->peer == NULL) {
        uct_mm_lifeline_t lifeline = atomic_load(&source->ring->lifeline);

        source->peer =
            (lifeline.inode != 0) ? uct_mm_peer_hold(iface, owner, lifeline, false) : NULL;
    }
    return source->peer != NULL;
}

static unsigned uct_mm_iface_answer_doorbell(void *arg, unsigned index)
{
    uct_mm_iface_t *iface = arg;
    uint64_t owner        = uct_mm_inbox_owner(&iface->inbox, index);
    if (!uct_mm_owner_has_sent(owner) || (index >= iface->inbox.geometry.num_rings)) {
        return 0;
    }

    uct_mm_source_t *source = uct_mm_iface_source(iface, index);
    if (owner & UCT_MM_OWNER_CLOSED) {
        unsigned count = uct_mm_source_receive(iface, source, iface->inbox.geometry.ring_lines);

        uct_iface_source_closed(&iface->base, &source->super);
        uct_mm_source_recycle(iface, source);
        return count + 1;
    }

    uct_mm_source_watch(iface, source, owner);
    if ((source->state == UCT_MM_SOURCE_QUIET) && (iface->num_polled == UCT_MM_MAX_POLLED)) {
        unsigned count = uct_mm_source_receive(iface, source, UCT_MM_BATCH);

        if (uct_mm_source_has_record(source)) {
            uct_mm_ring_set_add(&iface->inbox.header->doorbell, index);
        }
        return count;
    }

    if (source->state == UCT_MM_SOURCE_QUIET) {
        ucs_assert(iface->num_polled < UCT_MM_MAX_POLLED);
        iface->polled[iface->num_polled++] = source;
    }
    source->last_poll = iface->polls - 1;
    uct_mm_source_set_state(iface, source, UCT_MM_SOURCE_POLLED);
    return 0;
}

/* A leaving ring that speaks rings the doorbell, and that makes it polled again. */
static void uct_mm_iface_drop_quiet_rings(uct_mm_iface_t *iface)
{
    unsigned staying = 0;

    for (unsigned i = iface->num_polled; i-- > 0;) {
        uct_mm_source_t *source = iface->polled[i];

        if ((source->state == UCT_MM_SOURCE_LEAVING) && !uct_mm_source_has_record(source)) {
            uct_mm_source_stop_polling(iface, source);
        } else {
            ++staying;
        }
    }
    for (unsigned i = 0; (i < iface->num_polled) && (staying > UCT_MM_ALWAYS_POLLED); ++i) {
        if (iface->polls - iface->polled[i]->last_poll > UCT_MM_QUIET_POLLS) {
            uct_mm_source_set_state(iface, iface->polled[i], UCT_MM_SOURCE_LEAVING);
            /* Pairs with uct_mm_ep_notify(): we see the record, or the sender rings. */
            uct_mm_fence();
            --staying;
        }
    }
}

/* A sender that did not fence may have missed the order to use the doorbell. Looking at each ring
 * in turn, without end, finds its record however late that becomes visible. It also finds a sender
 * that died before it ever rang. */
static void uct_mm_iface_sweep(uct_mm_iface_t *iface)
{
    if (++iface->sweep_index >= uct_mm_inbox_rings_used(&iface->inbox)) {
        iface->sweep_index = 0;
    }

    uint64_t owner = uct_mm_inbox_owner(&iface->inbox, iface->sweep_index);
    if (!uct_mm_owner_has_sent(owner)) {
        return;
    }

    uct_mm_source_t *source = uct_mm_iface_source(iface, iface->sweep_index);
    if (uct_mm_owner_is_sending(owner) && !uct_mm_source_watch(iface, source, owner)) {
        uct_mm_iface_check_owner(iface, iface->sweep_index);
    }
    if ((owner & UCT_MM_OWNER_CLOSED) ||
        ((source->state == UCT_MM_SOURCE_QUIET) && uct_mm_source_has_record(source))) {
        uct_mm_ring_set_add(&iface->inbox.header->doorbell, iface->sweep_index);
    }
}

/* Progress may pass the position meanwhile, and a sender may then fill that line with any bytes. At
 * worst that rings the doorbell for nothing, so the race is hidden from ThreadSanitizer. */
static __attribute__((no_sanitize_thread)) bool uct_mm_iface_sees_record(uct_mm_iface_t *iface,
                                                                         unsigned index)
{
    uct_mm_ring_t *ring = uct_mm_ring(&iface->inbox, index);
    uint64_t position   = __atomic_load_n(&iface->sources[index].position, __ATOMIC_RELAXED);
    const volatile uint64_t *record =
        (const volatile uint64_t *)uct_mm_ring_line(&iface->inbox, ring, position);

    return ((uint32_t)*record == uct_mm_mark(position)) && !atomic_load(&ring->refused);
}

bool uct_mm_iface_ring_for_senders(uct_mm_iface_t *iface)
{
    uct_mm_header_t *header = iface->inbox.header;
    bool found              = false;

    for (unsigned index = 0; index < uct_mm_inbox_rings_used(&iface->inbox); ++index) {
        if (uct_mm_owner_has_sent(uct_mm_inbox_owner(&iface->inbox, index)) &&
            uct_mm_iface_sees_record(iface, index)) {
            uct_mm_ring_set_add(&header->doorbell, index);
            found = true;
        }
    }
    return found;
}

static UCS_F_NOINLINE unsigned uct_mm_iface_do_chores(uct_mm_iface_t *iface)
{
    uct_mm_ring_set_t *doorbell = &iface->inbox.header->doorbell;
    unsigned count              = 0;

    if (iface->polls % UCT_MM_QUIET_POLLS == 0) {
        uct_mm_iface_drop_quiet_rings(iface);
        uct_mm_iface_sweep(iface);
    }
    if (!uct_mm_ring_set_is_empty(doorbell)) {
        count += uct_mm_ring_set_take(doorbell, uct_mm_iface_answer_doorbell, iface);
    }
    return count + ucs_mailbox_run(&iface->mailbox);
}

unsigned uct_mm_iface_progress(uct_iface_h tl_iface)
{
    uct_mm_iface_t *iface = uct_mm_iface(tl_iface);
    unsigned count        = 0;

    /* A handler that called progress would be handed its own message again. */
    if (ucs_unlikely(iface->in_progress)) {
        return 0;
    }

    iface->in_progress = true;
    if (ucs_unlikely((++iface->polls % UCT_MM_QUIET_POLLS == 0) ||
                     !uct_mm_ring_set_is_empty(&iface->inbox.header->doorbell) ||
                     ucs_mailbox_has_mail(&iface->mailbox))) {
        count = uct_mm_iface_do_chores(iface);
    }
    for (unsigned i = 0; i < iface->num_polled; ++i) {
        uct_mm_source_t *source = iface->polled[i];
        uint64_t record;

        if (uct_mm_source_peek(source, &record)) {
            /* It holds the rest of this record, or the next one, and no branch need tell which. */
            __builtin_prefetch(source->line + 1);
            count += uct_mm_source_poll(iface, source, record);
        } else if (ucs_unlikely(source->expected > 0)) {
            uct_mm_prefetch(source->line + 1, source->expected);
        }
    }
    if (ucs_unlikely(uct_iface_has_pending(&iface->base))) {
        count += uct_iface_dispatch_pending(&iface->base);
    } else if (ucs_unlikely(!ucs_list_is_empty(&iface->cold_eps)) && (count == 0)) {
        uct_mm_iface_warm_block(iface);
    }
    iface->in_progress = false;
    return count;
}

unsigned uct_mm_iface_drain(ucs_mail_t *mail)
{
    uct_mm_iface_t *iface = ucs_container_of(mail, uct_mm_iface_t, drain_mail);
    unsigned count        = 0;

    for (unsigned index = 0; index < uct_mm_inbox_rings_used(&iface->inbox); ++index) {
        if (!uct_mm_owner_has_sent(uct_mm_inbox_owner(&iface->inbox, index))) {
            continue;
        }

        uct_mm_source_t *source = uct_mm_iface_source(iface, index);
        if (uct_mm_source_has_record(source)) {
            uct_mm_iface_check_owner(iface, index); /* It may have died holding the lock. */
            count += uct_mm_source_receive(iface, source, iface->inbox.geometry.ring_lines);
        }
    }
    return count;
}

bool uct_mm_iface_has_records(uct_mm_iface_t *iface)
{
    for (unsigned i = 0; i < iface->num_polled; ++i) {
        if (uct_mm_source_has_record(iface->polled[i])) {
            return true;
        }
    }
    return !uct_mm_ring_set_is_empty(&iface->inbox.header->doorbell);
}

void uct_mm_iface_ask_for_signals(uct_mm_iface_t *iface)
{
    iface->polled_notify = UCT_MM_NOTIFY_IF_ARMED;
    for (unsigned i = 0; i < iface->num_polled; ++i) {
        uct_mm_source_set_state(iface, iface->polled[i], iface->polled[i]->state);
    }
}

bool uct_mm_source_is_closing(uct_source_t *source)
{
    /* The caller's reads first, then the state. Pairs with the fence in uct_mm_ep_close_ring(). */
    uct_mm_fence();
    return atomic_load(&((uct_mm_source_t *)source)->slot->owner) & UCT_MM_OWNER_CLOSED;
}
