/*
 * fabric.h - the controls of the simulated fabric, a stand-in for libibverbs in tests.
 *
 * It joins queue pairs in memory, among a process and those that it forks. All of them see the same
 * cards. A test program finds these calls with dlsym(), since it is not linked with the library.
 */
#ifndef TEST_FABRIC_H
#define TEST_FABRIC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FABRIC_MAX_CARDS 4
#define FABRIC_MAX_PORTS 2

/* What the cards are like. They are named sim_0, sim_1 and so on. */
typedef struct {
    unsigned cards;
    unsigned ports; /* of each card */
    bool is_roce;
    bool is_iwarp;
    bool is_efa;
    bool has_no_events;  /* for completions, as on EFA's first cards */
    bool cannot_arm;     /* a completion queue, as in EFA's older provider */
    bool has_planes;     /* a port reaches only ports of the same number */
    bool atomics_agree;  /* with the CPU's */
    bool hides_errno;    /* when it refuses a queue pair */
    bool is_old;         /* like rdma-core before 35, on a kernel that needs ibv_fork_init() */
    bool is_lazy;        /* registering faults no page in, so that thousands of workers fit */
    unsigned no_atomics; /* a bit for each card that has none */
    unsigned max_inline; /* bytes */
    unsigned max_sge;
    unsigned max_wr;
    unsigned max_qp;   /* that the card announces */
    unsigned qp_quota; /* RC queue pairs that a process really gets */
    unsigned mtu;      /* of the ports */
    unsigned path_mtu; /* of the switch, which drops larger packets */
    char sysfs[200];   /* a folder with one for each card, or empty */
} fabric_profile_t;

/* Of the calling process. */
typedef struct {
    unsigned rc_qps; /* that exist now */
    unsigned ud_qps;
    size_t pinned;          /* bytes, now */
    unsigned registrations; /* ever, as are the rest */
    unsigned relaxed_registrations;
    unsigned opens;
    unsigned fork_inits;
    unsigned atomics;
    unsigned traffic_class; /* of the last path with a GRH */
    unsigned pkey;          /* of the last queue pair */
    size_t read_bytes[FABRIC_MAX_CARDS];
    size_t sent_bytes[FABRIC_MAX_CARDS]; /* in messages */
    size_t gathered_datagrams;           /* that had several entries */
} fabric_counts_t;

/* "infiniband", "roce", "broadcom" or "efa", with one port. Another name ends the process. */
fabric_profile_t fabric_profile(const char *name);

/* Replaces the cards, none of which may be open. At first WEFT_TEST_FABRIC names the profile. */
void fabric_build(const fabric_profile_t *profile);

fabric_counts_t fabric_counts(void);

/* How many requests, of any process, were refused as no correct program's. Resets the count. */
unsigned fabric_take_abuses(void);

/* Without is_told there is no event and the port stays active, as when a far cable is cut. */
void fabric_set_port(unsigned card, unsigned port, bool is_up, bool is_told);

/* Takes a port down once so many more requests have arrived by it. The last gets no ack. */
void fabric_doom_port(unsigned card, unsigned port, unsigned requests, bool is_told);

/* Loses one datagram in so many, at random; none if it is 0. */
void fabric_set_loss(unsigned one_in);

/* Keeps every process out of the fabric, so that one can be stopped or killed between requests. */
void fabric_lock(void);
void fabric_unlock(void);

#ifdef __cplusplus
}
#endif

#endif
