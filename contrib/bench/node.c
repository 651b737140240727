/*
 * What a node full of ranks costs: they exchange messages all to all, and then sleep.
 *
 *     node RANKS BYTES ROUNDS
 *
 * Prints the exchange's seconds; the host's idle share of one CPU and its memory; and a rank's
 * resident memory, page tables and address space. Sizes are in bytes.
 */
#include "link.h"

#include <pthread.h>

#define MAX_RANKS     1024
#define SETTLE_USEC   200000
#define IDLE_SECONDS  2
#define LIMIT_SECONDS 600

enum {
    IDLE_CPU,
    SHARE,
    RESIDENT,
    PAGE_TABLES,
    ADDRESS_SPACE,
    FIGURES
};

static struct {
    pthread_barrier_t barrier;
    _Atomic int finished;
    struct {
        char address[1024];
        double began, ended, figures[FIGURES];
    } of[MAX_RANKS];
} * host;

static int ranks, rounds;

static double bytes_in(const char *path, const char *name)
{
    FILE *file       = fopen(path, "r");
    double kibibytes = -1;
    char line[256];

    REQUIRE(file != NULL);
    while (fgets(line, sizeof(line), file) != NULL) {
        if (strncmp(line, name, strlen(name)) == 0) {
            kibibytes = strtod(line + strlen(name), NULL);
        }
    }
    fclose(file);
    REQUIRE(kibibytes >= 0);
    return kibibytes * 1024;
}

static double cpu_seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* There may be far more ranks than cores, and not every library yields. */
static void poll_politely(void)
{
    static unsigned vain;

    if ((ucp_worker_progress(worker) == 0) && (++vain % 64 == 0)) {
        sched_yield();
    }
}

/* One buffer each way, so that it is the library's memory that shows. */
static void all_to_all(int me)
{
    static ucs_status_ptr_t requests[2 * MAX_RANKS];
    static ucp_ep_h eps[MAX_RANKS];
    char *out = malloc(size), *in = malloc(size);

    REQUIRE((out != NULL) && (in != NULL));
    for (int i = 0; i < ranks; i++) {
        eps[i] = open_ep(host->of[i].address, UCP_ERR_HANDLING_MODE_NONE);
    }
    for (int round = 0; round < rounds; round++) {
        ucp_tag_t tag = (ucp_tag_t)round << 24;

        memset(out, round + 1, size);
        for (int i = 0; i < ranks; i++) {
            requests[i] = ucp_tag_recv_nbx(worker, in, size, tag | i, ALL_BITS, &plain);
        }
        for (int i = 0; i < ranks; i++) {
            requests[ranks + i] =
                ucp_tag_send_nbx(eps[(me + i) % ranks], out, size, tag | me, &plain);
        }
        for (int i = 0; i < 2 * ranks; i++) {
            while (UCS_PTR_IS_PTR(requests[i]) &&
                   (ucp_request_check_status(requests[i]) == UCS_INPROGRESS)) {
                poll_politely();
            }
            complete(requests[i]);
        }
        REQUIRE(memcmp(in, out, size) == 0);
    }
    free(in);
    free(out);
}

static void be_rank(int me)
{
    double *figures = host->of[me].figures;
    ucp_address_t *address;
    size_t length;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_worker(NULL);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    REQUIRE(length <= sizeof(host->of[me].address));
    memcpy(host->of[me].address, address, length);
    pthread_barrier_wait(&host->barrier);

    host->of[me].began = now();
    all_to_all(me);
    host->of[me].ended = now();
    for (host->finished++; host->finished < ranks;) {
        poll_politely();
    }

    pthread_barrier_wait(&host->barrier);
    usleep(SETTLE_USEC);
    double before = cpu_seconds();
    sleep(IDLE_SECONDS);
    figures[IDLE_CPU] = (cpu_seconds() - before) / IDLE_SECONDS;

    pthread_barrier_wait(&host->barrier);
    figures[SHARE]         = bytes_in("/proc/self/smaps_rollup", "Pss:");
    figures[RESIDENT]      = bytes_in("/proc/self/smaps_rollup", "Rss:");
    figures[PAGE_TABLES]   = bytes_in("/proc/self/status", "VmPTE:");
    figures[ADDRESS_SPACE] = bytes_in("/proc/self/status", "VmSize:");
    pthread_barrier_wait(&host->barrier);
    _exit(0);
}

static void report(void)
{
    double began = host->of[0].began, ended = 0, sums[FIGURES] = {0};

    for (int i = 0; i < ranks; i++) {
        began = (host->of[i].began < began) ? host->of[i].began : began;
        ended = (host->of[i].ended > ended) ? host->of[i].ended : ended;
        for (int figure = 0; figure < FIGURES; figure++) {
            sums[figure] += host->of[i].figures[figure];
        }
    }
    printf("%g %g %g %g %g %g\n", ended - began, sums[IDLE_CPU], sums[SHARE],
           sums[RESIDENT] / ranks, sums[PAGE_TABLES] / ranks, sums[ADDRESS_SPACE] / ranks);
}

int main(int argc, char **argv)
{
    pthread_barrierattr_t shared;
    int status;

    REQUIRE(argc == 4);
    ranks  = atoi(argv[1]);
    size   = atol(argv[2]);
    rounds = atoi(argv[3]);
    REQUIRE((ranks > 0) && (ranks <= MAX_RANKS) && (size > 0));

    host = mmap(NULL, sizeof(*host), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(host != MAP_FAILED);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&host->barrier, &shared, ranks);

    alarm(LIMIT_SECONDS);
    for (int me = 0; me < ranks; me++) {
        pid_t child = fork();

        REQUIRE(child >= 0);
        if (child == 0) {
            be_rank(me);
        }
    }
    for (int i = 0; i < ranks; i++) {
        REQUIRE((wait(&status) > 0) && (status == 0));
    }
    report();
    return 0;
}
