/*
 * state.h - the fabric's objects. They lie in one shared mapping, under one lock.
 *
 * There is no thread. Whoever posts a request carries it out, by copying between the processes. One
 * that has to wait is tried again when a receive is posted, or by a poll after its deadline.
 * Memory is found by its address, so a registration pins nothing.
 */
#ifndef TEST_FABRIC_STATE_H
#define TEST_FABRIC_STATE_H

#include "fabric.h"

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <sys/types.h>

#define FABRIC_MAX_SGE     8
#define FABRIC_MAX_INLINE  256
#define FABRIC_MAX_WR      16384
#define FABRIC_MAX_CQE     65536
#define FABRIC_MAX_MESSAGE (1 << 30)
#define FABRIC_MAX_READS   16
#define FABRIC_TABLE_SIZE  65536 /* of queue pairs, and of registrations */
#define FABRIC_NUM_PKEYS   3
#define FABRIC_NEVER       UINT64_MAX

typedef struct {
    uint16_t lid;
    uint8_t number;
    bool is_cut;
    bool is_down; /* and its card knows */
    bool tells_doom;
    unsigned doom;
    union ibv_gid gids[4];
} fabric_port_t;

/* A pipe that any process can write to. */
typedef struct {
    pid_t pid;
    int fd;
    ino_t inode;
} fabric_bell_t;

typedef struct fabric_context {
    struct verbs_context verbs;
    struct fabric_context *next;
    unsigned card;
    fabric_bell_t events;
} fabric_context_t;

typedef struct {
    struct ibv_pd ibv;
    unsigned users;
} fabric_pd_t;

typedef struct {
    struct ibv_mr ibv;
    unsigned access;
} fabric_mr_t;

typedef struct {
    struct ibv_ah ibv;
    struct ibv_ah_attr attr;
} fabric_ah_t;

typedef struct {
    struct ibv_comp_channel ibv;
    fabric_bell_t bell;
} fabric_channel_t;

typedef struct {
    uint64_t wr_id;
    struct ibv_sge sge;
} fabric_recv_t;

typedef struct {
    fabric_recv_t *ring;
    uint32_t size, posted, taken;
} fabric_rq_t;

typedef struct {
    struct ibv_srq ibv;
    fabric_rq_t rq;
    unsigned users;
} fabric_srq_t;

typedef struct {
    struct ibv_send_wr wr;
    struct ibv_sge sges[FABRIC_MAX_SGE];
    uint8_t data[FABRIC_MAX_INLINE];
} fabric_send_t;

typedef struct fabric_qp {
    struct ibv_qp ibv;
    struct ibv_qp_cap cap;
    struct ibv_qp_attr attr;
    bool signals_all;
    fabric_rq_t rq;
    fabric_send_t *sends;            /* RC only: a datagram never waits */
    uint32_t posted, done, released; /* a place is free once a later completion has been polled */
    uint64_t gives_up_at;            /* 0 unless a request has had no answer */
    bool is_stalled;
    struct fabric_qp *next_stalled;
} fabric_qp_t;

typedef struct {
    struct ibv_wc wc;
    fabric_qp_t *qp;
    uint32_t releases;
    bool is_send;
} fabric_cqe_t;

typedef struct {
    struct ibv_cq ibv;
    fabric_cqe_t *ring;
    atomic_uint count; /* written under the lock, and read without it */
    uint32_t first;
    unsigned users;
    bool is_armed;
    bool has_overrun;
} fabric_cq_t;

typedef struct {
    _Atomic pid_t holder;
    _Atomic uint64_t retry_at; /* for the stalled; written under the lock, and read without it */
    atomic_uint abuses;
    fabric_profile_t profile;
    struct ibv_device devices[FABRIC_MAX_CARDS];
    fabric_port_t ports[FABRIC_MAX_CARDS][FABRIC_MAX_PORTS];
    fabric_context_t *contexts;
    fabric_qp_t *stalled;
    unsigned loss, seed;
    uint32_t last_qpn, last_key;
    fabric_qp_t *qps[FABRIC_TABLE_SIZE];
    fabric_mr_t *mrs[FABRIC_TABLE_SIZE];
    char *unused;
    void *free_blocks[32]; /* by the logarithm of their size */
} fabric_t;

extern fabric_t *fabric;
extern fabric_counts_t fabric_own; /* under the lock */
extern pid_t fabric_pid;
extern const uint16_t fabric_pkeys[FABRIC_NUM_PKEYS];

static inline void fabric_unlock_at_exit(const int *unused)
{
    fabric_unlock();
}

/* Holds the lock to the end of the block. */
#define FABRIC_LOCKED \
    __attribute__((cleanup(fabric_unlock_at_exit), unused)) int fabric_held = (fabric_lock(), 0)

static inline fabric_context_t *fabric_context(struct ibv_context *context)
{
    return (fabric_context_t *)((char *)context - offsetof(fabric_context_t, verbs.context));
}

static inline unsigned fabric_num_pkeys(void)
{
    return fabric->profile.is_efa ? 1 : FABRIC_NUM_PKEYS;
}

static inline uint16_t fabric_pkey(unsigned index)
{
    return fabric->profile.is_efa ? 0xffff : fabric_pkeys[index];
}

static inline pid_t fabric_owner(struct ibv_context *context)
{
    return fabric_context(context)->events.pid;
}

/* NULL if the card has no such port. */
static inline fabric_port_t *fabric_port(struct ibv_context *context, unsigned number)
{
    return (number - 1 < fabric->profile.ports)
               ? &fabric->ports[fabric_context(context)->card][number - 1]
               : NULL;
}

/* state.c. The block is not cleared, so that a large ring costs only the pages that it uses. */
void *fabric_alloc(size_t size);
void fabric_free(void *block, size_t size);

/* Reports what no correct program does. Returns err, and sets errno to it. */
int fabric_abuse(int err, const char *what);

bool fabric_is_alive(pid_t pid);

/* What a card's DMA does. False if either process, or its memory, is gone. */
bool fabric_copy(pid_t to_pid, uint64_t to, pid_t from_pid, uint64_t from, size_t length);

bool fabric_bell_open(fabric_bell_t *bell);
void fabric_bell_ring(const fabric_bell_t *bell, const void *note, size_t length);

/* cards.c */
void fabric_switch_port(fabric_port_t *port, bool is_up, bool is_told);
bool fabric_path_is_valid(struct ibv_context *context, const struct ibv_ah_attr *path);

/* memory.c. Whether a key of this domain allows the access. */
bool fabric_key_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                       unsigned access);

/* queues.c */
void fabric_complete(struct ibv_cq *cq, fabric_qp_t *qp, struct ibv_wc wc, bool is_send);
void fabric_qp_break(fabric_qp_t *qp);
int fabric_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int fabric_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int fabric_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int fabric_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* wire.c */
int fabric_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* Carries out the requests of an RC queue pair, as far as they go. */
void fabric_run(fabric_qp_t *qp);
void fabric_run_stalled(void);
uint64_t fabric_now(void);

#endif
