/*
 * choice.c - lets an endpoint's tuners choose how large payloads travel.
 *
 * For a rendezvous the receiver simply does as the tuner says. Below the threshold the sender
 * chooses, and copying means an eager message; so the receiver advises it of the sizes to offer
 * instead. Such an offer is fetched at once if it has no receive, and never keeps its sender
 * waiting for one.
 *
 * When messages cross, both processors are busy and a split gains nothing, so an exchange tries
 * none. A side that changed its way alone would carry the other's work as well as its own, and
 * always lose. So one side times both, and the other follows its advice.
 */
#include <ucp/xfer/tuner.h>
#include <ucp/xfer/xfer.h>
#include <ucs/sys/copy.h>

#include <stdlib.h>

/* Messages in a row that cross none of this side's, after which an exchange is over. */
#define UCP_CHOICE_CROSSING_MEMORY 4

#define UCP_CHOICE_MAPPED_FLAGS (UCP_TUNER_COUNTS_GAPS | UCP_TUNER_WARMS_UP_LAST)

/* What is timed apart. The first four are for the peer's messages, alone or in an exchange. */
typedef enum {
    UCP_CHOICE_PLAIN,
    UCP_CHOICE_PLAIN_EXCHANGE,
    UCP_CHOICE_MAPPED, /* this side can map the sender's buffer */
    UCP_CHOICE_MAPPED_EXCHANGE,
    UCP_CHOICE_WRITABLE,  /* only the sender can map the other's */
    UCP_CHOICE_SCATTERED, /* the same, because its own is an iov */
    UCP_CHOICE_PUTS,
    UCP_CHOICE_GETS,
    UCP_CHOICE_HEAP_GETS,
    UCP_CHOICE_LAST
} ucp_choice_t;

/*
 * A read by a mapping is tried first. It leaves the source's lines in the receiver's cache, from
 * where a program that fills the buffer again has to take them back. A write by the sender spares
 * it that, at the price of a round trip. Evicting the lines as they are read spares it too, but
 * then every read comes from memory.
 */
static const struct {
    uint8_t flags;
    uint8_t num_ways;
    ucp_way_t ways[UCP_TUNER_MAX_WAYS];
} ucp_choices[UCP_CHOICE_LAST] = {
    [UCP_CHOICE_PLAIN]           = {UCP_TUNER_WARMS_UP | UCP_TUNER_COUNTS_GAPS,
                                    2,
                                    {UCP_WAY_COPY, UCP_WAY_SPLIT}},
    [UCP_CHOICE_PLAIN_EXCHANGE]  = {UCP_TUNER_WARMS_UP | UCP_TUNER_COUNTS_GAPS,
                                    2,
                                    {UCP_WAY_COPY, UCP_WAY_PULL}},
    [UCP_CHOICE_MAPPED]          = {UCP_CHOICE_MAPPED_FLAGS,
                                    4,
                                    {UCP_WAY_PULL, UCP_WAY_WRITE, UCP_WAY_SPLIT, UCP_WAY_COPY}},
    [UCP_CHOICE_MAPPED_EXCHANGE] = {UCP_CHOICE_MAPPED_FLAGS,
                                    4,
                                    {UCP_WAY_PULL, UCP_WAY_WRITE, UCP_WAY_EVICT, UCP_WAY_COPY}},
    [UCP_CHOICE_WRITABLE]        = {UCP_CHOICE_MAPPED_FLAGS, 2, {UCP_WAY_WRITE, UCP_WAY_COPY}},
    [UCP_CHOICE_SCATTERED]       = {UCP_CHOICE_MAPPED_FLAGS, 2, {UCP_WAY_FILL, UCP_WAY_COPY}},
    [UCP_CHOICE_PUTS]            = {UCP_TUNER_WARMS_UP, 2, {UCP_WAY_COPY, UCP_WAY_WRITE}},
    [UCP_CHOICE_GETS]            = {UCP_TUNER_WARMS_UP, 2, {UCP_WAY_COPY, UCP_WAY_SPLIT}},
    [UCP_CHOICE_HEAP_GETS]       = {UCP_TUNER_COUNTS_GAPS, 2, {UCP_WAY_PULL, UCP_WAY_EVICT}}};

typedef struct ucp_tuners {
    ucp_tuner_t *of[UCP_CHOICE_LAST];
    size_t plain_bytes; /* of the peer's messages; the first are all copied */
} ucp_tuners_t;

/* Makes it at first use. Without memory, nothing is timed and payloads take the first way. */
static ucp_tuner_t *ucp_choice_tuner(ucp_ep_t *ep, ucp_choice_t choice)
{
    if (ucs_unlikely(ep->xfer.tuners == NULL) &&
        ((ep->xfer.tuners = calloc(1, sizeof(ucp_tuners_t))) == NULL)) {
        return NULL;
    }

    ucp_tuner_t **tuner_p = &ep->xfer.tuners->of[choice];
    if (ucs_unlikely(*tuner_p == NULL) && ((*tuner_p = calloc(1, sizeof(ucp_tuner_t))) != NULL)) {
        ucp_tuner_init(*tuner_p, ucp_choices[choice].num_ways, ucp_choices[choice].flags);
    }
    return *tuner_p;
}

void ucp_choice_cleanup(ucp_ep_t *ep)
{
    for (unsigned i = 0; (ep->xfer.tuners != NULL) && (i < UCP_CHOICE_LAST); i++) {
        free(ep->xfer.tuners->of[i]);
    }
    free(ep->xfer.tuners);
}

void ucp_choice_note_heard(ucp_ep_t *ep, uint8_t heard)
{
    ep->xfer.num_heard++;
    if ((heard != ep->xfer.num_told) || (ep->xfer.num_offers > 0)) {
        ep->xfer.crossings = UCP_CHOICE_CROSSING_MEMORY;
    } else if (ep->xfer.crossings > 0) {
        ep->xfer.crossings--;
    }
}

static ucp_choice_t ucp_choice_for_messages(const ucp_ep_t *ep, bool is_mapped)
{
    return (is_mapped ? UCP_CHOICE_MAPPED : UCP_CHOICE_PLAIN) + (ep->xfer.crossings > 0);
}

static bool ucp_choice_follows(const ucp_ep_t *ep)
{
    return (ep->xfer.crossings > 0) && (ep->worker->uuid > ep->link.peer_uuid);
}

static bool ucp_choice_can_split(const ucp_ep_t *ep)
{
    return (ep->xfer.copy_lane != NULL) && ep->link.iface->is_tuned && !ep->xfer.peer_cannot_write;
}

static bool ucp_choice_has_class(uint16_t classes, size_t length)
{
    return (classes >> ucp_tuner_class(length)) & 1;
}

/* The classes of the peer's messages that take the last way now. */
static uint16_t ucp_choice_classes(const ucp_ep_t *ep, bool is_mapped)
{
    if (ucp_choice_follows(ep)) {
        return is_mapped ? ep->xfer.advice_taken.copied : ep->xfer.advice_taken.offered;
    }

    const ucp_tuner_t *tuner = ep->xfer.tuners->of[ucp_choice_for_messages(ep, is_mapped)];
    return (tuner != NULL) ? tuner->in_last_way : 0;
}

void ucp_choice_advise(ucp_ep_t *ep)
{
    if (ep->xfer.tuners == NULL) {
        return;
    }

    const ucp_tuner_t *exchange = ep->xfer.tuners->of[UCP_CHOICE_MAPPED_EXCHANGE];
    ucp_advice_t advice         = {ucp_choice_can_split(ep) ? ucp_choice_classes(ep, false) : 0,
                           ucp_choice_classes(ep, true), (exchange != NULL) ? exchange->ways : 0};
    if (memcmp(&advice, &ep->xfer.advice_given, sizeof(advice)) != 0) {
        ep->xfer.advice_given = advice;
        ucp_send_control(ep, UCP_MSG_ADVICE, &advice, sizeof(advice), NULL);
    }
}

void ucp_choice_on_advice(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    memcpy(&ep->xfer.advice_taken, data, sizeof(ep->xfer.advice_taken));
    if (!ep->xfer.offers_memory) {
        ep->xfer.advice_taken.offered = 0;
    }
    ucp_choice_advise(ep);
}

bool ucp_choice_is_offer(const ucp_request_t *req, bool is_mapped)
{
    const ucp_advice_t *advice = &req->ep->xfer.advice_taken;

    return is_mapped ? !ucp_choice_has_class(advice->copied, req->cursor.length)
                     : ((req->cursor.kind == UCP_DT_CONTIG) &&
                        ucp_choice_has_class(advice->offered, req->cursor.length));
}

/* The first trial starts at once, but not before the lane's pages have been in use. */
static bool ucp_choice_is_early(ucp_tuners_t *tuners, ucp_choice_t choice, size_t length)
{
    tuners->plain_bytes += (choice <= UCP_CHOICE_PLAIN_EXCHANGE) ? length : 0;
    return (choice <= UCP_CHOICE_PLAIN_EXCHANGE) && (tuners->plain_bytes < UCP_TUNER_COLD_BYTES);
}

static unsigned ucp_choice_advised_way(const ucp_ep_t *ep, ucp_choice_t choice, size_t length)
{
    bool is_mapped = choice == UCP_CHOICE_MAPPED_EXCHANGE;

    if (ucp_choice_has_class(ucp_choice_classes(ep, is_mapped), length)) {
        return ucp_choices[choice].num_ways - 1;
    }
    return is_mapped ? ucp_tuner_way_in(ep->xfer.advice_taken.exchange, length) : 0;
}

/* Counts a message that begins, and says in which way it is to come. */
static ucp_way_t ucp_choice_begin(ucp_ep_t *ep, ucp_choice_t choice, size_t length,
                                  ucp_timing_t *timing)
{
    ucp_tuner_t *tuner = ucp_choice_tuner(ep, choice);
    unsigned way       = 0;

    timing->choice = choice;
    timing->start  = 0;
    if (ucp_choice_follows(ep) && (choice != UCP_CHOICE_WRITABLE) &&
        (choice != UCP_CHOICE_SCATTERED)) {
        way = ucp_choice_advised_way(ep, choice, length);
    } else if ((tuner != NULL) && !ucp_choice_is_early(ep->xfer.tuners, choice, length)) {
        timing->start = ucp_tuner_begin(tuner, length);
        way           = ucp_tuner_way(tuner, length);
    }
    timing->way = way;
    ucp_choice_advise(ep);
    return ucp_choices[choice].ways[way];
}

static void ucp_choice_record(const ucp_request_t *req, const ucp_timing_t *timing, ucs_time_t end)
{
    ucp_ep_t *ep = req->ep;
    bool is_pure = (ucp_choices[timing->choice].ways[timing->way] != UCP_WAY_COPY)
                       ? !ucp_xfer_has(ep, UCP_TRANSFER_PUSHED)
                       : !ucp_read_is_busy(ep);

    ucp_tuner_record(ep->xfer.tuners->of[timing->choice], req->cursor.length, timing->way, is_pure,
                     timing->start, end);
    ucp_choice_advise(ep);
}

static bool ucp_choice_is_open(const ucp_ep_t *ep, const ucp_request_t *req, bool is_mapped)
{
    return (req->cursor.length >= UCP_TIMED_MIN_LENGTH) && (req->cursor.kind == UCP_DT_CONTIG) &&
           (is_mapped || ucp_choice_can_split(ep));
}

ucp_way_t ucp_choice_begin_offer(ucp_request_t *req)
{
    if (!ucp_choice_is_open(req->ep, req, false)) {
        ucp_choice_advise(req->ep);
        return UCP_WAY_COPY;
    }
    return ucp_choice_begin(req->ep, ucp_choice_for_messages(req->ep, false), req->cursor.length,
                            &req->transfer.timing);
}

ucp_way_t ucp_choice_begin_mapped(ucp_request_t *req)
{
    return ucp_choice_begin(req->ep, ucp_choice_for_messages(req->ep, true), req->cursor.length,
                            &req->transfer.timing);
}

/* An offer that was advised is the other tuner's, which waits to hear how it went. */
ucp_way_t ucp_choice_begin_writable(ucp_request_t *req)
{
    return ucp_choice_has_class(req->ep->xfer.advice_given.offered, req->cursor.length)
               ? ucp_choice_begin_offer(req)
               : ucp_choice_begin(req->ep, UCP_CHOICE_WRITABLE, req->cursor.length,
                                  &req->transfer.timing);
}

ucp_way_t ucp_choice_begin_scattered(ucp_request_t *req)
{
    return ucp_choice_begin(req->ep, UCP_CHOICE_SCATTERED, req->cursor.length,
                            &req->transfer.timing);
}

void ucp_choice_end_offer(const ucp_request_t *req)
{
    ucp_choice_record(req, &req->transfer.timing, ucs_get_time());
}

/* The sender had copied the first piece before the clock started, so its share is added. */
static void ucp_choice_finish_eager(uct_completion_t *comp)
{
    ucp_request_t *req   = ucp_request_of_comp(comp);
    ucp_timing_t *timing = &req->timed_eager.timing;
    ucs_time_t end       = ucs_get_time();

    timing->start -= (end - timing->start) * req->timed_eager.first_piece / req->cursor.length;
    ucp_choice_record(req, timing, end);
    ucp_request_finish(comp);
}

void ucp_choice_time_eager(ucp_ep_t *ep, ucp_request_t *req, size_t first_piece, bool is_mapped)
{
    if (!ucp_choice_is_open(ep, req, is_mapped)) {
        ucp_choice_advise(ep);
        return;
    }

    ucp_choice_t choice = ucp_choice_for_messages(ep, is_mapped);

    ucp_choice_begin(ep, choice, req->cursor.length, &req->timed_eager.timing);
    if (req->timed_eager.timing.start != 0) {
        /* It is copied, whatever the tuner would like by now. */
        req->timed_eager.timing.way  = is_mapped ? ucp_choices[choice].num_ways - 1 : 0;
        req->ep                      = ep;
        req->timed_eager.first_piece = first_piece;
        req->comp.func               = ucp_choice_finish_eager;
    }
}

static ucp_tuner_t *ucp_choice_rma_tuner(ucp_ep_t *ep, ucp_op_t op)
{
    return ucp_choice_tuner(ep, (op == UCP_OP_PUT) ? UCP_CHOICE_PUTS : UCP_CHOICE_GETS);
}

bool ucp_choice_begin_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t *start_p)
{
    ucp_ep_t *ep               = req->ep;
    size_t length              = req->cursor.length;
    const ucp_proto_row_t *row = ucp_protocol_for(ep->link.iface, op, length);

    *start_p = 0;
    if (!row->is_timed) {
        return row->proto == UCP_PROTO_RMA_ZCOPY;
    }
    if ((req->cursor.kind != UCP_DT_CONTIG) || (ep->xfer.copy_lane == NULL) ||
        ep->rma.goes_direct || (ucp_choice_rma_tuner(ep, op) == NULL)) {
        return false;
    }
    *start_p = ucp_tuner_begin(ucp_choice_rma_tuner(ep, op), length);
    return ucp_tuner_way(ucp_choice_rma_tuner(ep, op), length) != 0;
}

void ucp_choice_get_from_heap(ucp_ep_t *ep, void *to, const void *from, size_t length)
{
    ucp_tuner_t *tuner = ucp_choice_tuner(ep, UCP_CHOICE_HEAP_GETS);
    ucs_time_t start   = (tuner != NULL) ? ucp_tuner_begin(tuner, length) : 0;
    unsigned way       = (tuner != NULL) ? ucp_tuner_way(tuner, length) : 0;

    if (ucp_choices[UCP_CHOICE_HEAP_GETS].ways[way] == UCP_WAY_EVICT) {
        ucs_copy_evicting(to, from, length);
    } else {
        ucs_copy(to, from, length);
    }
    if (start != 0) {
        ucp_tuner_record(tuner, length, way, true, start, ucs_get_time());
    }
}

void ucp_choice_end_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t start, bool was_direct)
{
    ucp_tuner_record(ucp_choice_rma_tuner(req->ep, op), req->cursor.length, was_direct, true, start,
                     ucs_get_time());
}
