/*
 * tcp_speed.c - see tcp_speed.h.
 */
#include <uct/tcp/tcp_speed.h>

#include <ucs/sys/math.h>

#include <linux/tcp.h> /* It alone has these figures, and clashes with <netinet/tcp.h>. */
#include <math.h>
#include <netinet/in.h>
#include <sys/socket.h>

/* Nanoseconds between two readings, at least. */
#define UCT_TCP_SPEED_GAP 1000000

/* Seconds of a path's work that halve the weight of all before. */
#define UCT_TCP_SPEED_MEMORY 0.1

/* So many bytes may have arrived, and only wait for a delayed acknowledgement. */
#define UCT_TCP_SPEED_SLACK (32 * 1024ul)

/* Bytes a second. A path that has stalled must still come to be tried again. */
#define UCT_TCP_SPEED_LEAST 1e5

void uct_tcp_speed_look(uct_tcp_speed_t *speed, int fd, uint64_t written, uint64_t delivered)
{
    ucs_time_t now       = ucs_get_time();
    struct tcp_info info = {0};

    if (now - speed->last.time >= UCT_TCP_SPEED_GAP) {
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
        uct_tcp_speed_learn(speed,
                            &(uct_tcp_reading_t){.time          = now,
                                                 .written       = written,
                                                 .delivered     = delivered,
                                                 .kernel_rate   = info.tcpi_delivery_rate,
                                                 .receiver_wait = info.tcpi_rwnd_limited,
                                                 .is_in_flight  = info.tcpi_unacked > 1,
                                                 .round_trip    = (info.tcpi_min_rtt != UINT32_MAX)
                                                                      ? (info.tcpi_min_rtt * 1e-6)
                                                                      : 0});
    }
}

/* How long the path has worked on @a bytes since the last reading, or 0 if nothing tells. */
static double uct_tcp_speed_work(const uct_tcp_speed_t *speed, const uct_tcp_reading_t *now,
                                 double bytes)
{
    const uct_tcp_reading_t *last = &speed->last;
    double passed                 = ucs_time_to_sec(now->time - last->time);

    if (last->is_in_flight && now->is_in_flight && (now->receiver_wait == last->receiver_wait) &&
        (now->delivered + UCT_TCP_SPEED_SLACK < last->written)) {
        return passed;
    }
    if (bytes < UCT_TCP_SPEED_SLACK) {
        return 0;
    }
    if ((now->kernel_rate != last->kernel_rate) && (now->kernel_rate != 0)) {
        return ucs_min(passed, bytes / now->kernel_rate);
    }
    /* It may have rested too, so this tells only if it is faster than was thought. */
    return (bytes * speed->seconds > speed->bytes * passed) ? passed : 0;
}

void uct_tcp_speed_learn(uct_tcp_speed_t *speed, const uct_tcp_reading_t *now)
{
    if (speed->last.time != 0) {
        uint64_t bytes = now->delivered - speed->last.delivered;
        double seconds = uct_tcp_speed_work(speed, now, bytes);
        double fade    = UCT_TCP_SPEED_MEMORY / (UCT_TCP_SPEED_MEMORY + seconds);

        speed->proven += bytes;
        if (seconds != 0) {
            speed->bytes   = (speed->bytes * fade) + bytes;
            speed->seconds = (speed->seconds * fade) + seconds;
        }
    }
    speed->last = *now;
    /* The first figure was not made by bytes that this has seen, and has yet to be used. */
    speed->last.kernel_rate = (speed->seconds != 0) ? now->kernel_rate : 0;
}

double uct_tcp_speed_estimate(const uct_tcp_speed_t *speed, size_t backlog, size_t length,
                              double nominal)
{
    double rate = (speed->seconds != 0) ? (speed->bytes / speed->seconds) : nominal;

    if (backlog > UCT_TCP_SPEED_SLACK + (speed->proven / 2)) {
        return INFINITY;
    }
    return (speed->last.round_trip / 2) + ((backlog + length) / ucs_max(rate, UCT_TCP_SPEED_LEAST));
}
