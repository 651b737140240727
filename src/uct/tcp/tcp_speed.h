/*
 * tcp_speed.h - how fast a socket's path delivers.
 *
 * While bytes wait for the path, the clock tells that. Otherwise the kernel's delivery rate must
 * do, though a shaper's burst can inflate it for good. The mean is of times, not of rates, so that
 * one slow spell outweighs many bursts: it is the slow piece that holds up all the others.
 */
#ifndef UCT_TCP_SPEED_H
#define UCT_TCP_SPEED_H

#include <ucs/time/time.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** A look at the socket. What the kernel does not tell is 0. */
typedef struct uct_tcp_reading {
    ucs_time_t time;
    uint64_t written, delivered; /* Bytes of the connection. */
    uint64_t kernel_rate;        /* Bytes a second. */
    uint64_t receiver_wait;      /* Grows while the peer's window is full. */
    bool is_in_flight;           /* More than a last segment, whose answer may be held back. */
    double round_trip;           /* Seconds, with no queue. */
} uct_tcp_reading_t;

/** All zero knows nothing. */
typedef struct uct_tcp_speed {
    uct_tcp_reading_t last;
    double bytes, seconds; /* Both fade as the path works. */
    uint64_t proven;       /* Bytes that it has been seen to deliver. */
} uct_tcp_speed_t;

/** Takes a reading, unless the last one is too recent to compare with. */
void uct_tcp_speed_look(uct_tcp_speed_t *speed, int fd, uint64_t written, uint64_t delivered);
void uct_tcp_speed_learn(uct_tcp_speed_t *speed, const uct_tcp_reading_t *now);

/**
 * Seconds until @a length bytes behind a @a backlog arrive. A path that has not been measured has
 * the @a nominal bytes a second. Infinite if it has too much already for what it has proven.
 */
double uct_tcp_speed_estimate(const uct_tcp_speed_t *speed, size_t backlog, size_t length,
                              double nominal);

#endif
