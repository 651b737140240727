/*
 * status.c - answering ucx_info --status; see status_wire.h.
 *
 * The async thread hears the bell, and posts mail. The next progress call writes the report: the
 * program's own if it polls, and otherwise the helper's.
 */
#include <ucp/worker/survey.h>
#include <ucp/worker/worker.h>

#include <ucp/base/watchdog.h>

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Between two surveys by a worker that has nothing to do. */
#define UCP_STATUS_SURVEY_GAP_NS 1000000000UL

/* A worker that polled in vain this lately counts as still at it. */
#define UCP_STATUS_POLLING_NS 100000000UL

typedef struct ucp_status_desk {
    ucp_worker_t *worker;
    int bell_fd;
    int report_fd;
    ucs_mail_t inquiry;

    /* The rest is for whoever holds the worker. */
    ucs_time_t last_idle;
    ucs_time_t next_survey;
    ucp_survey_memory_t memory;
} ucp_status_desk_t;

static ucp_status_activity_t ucp_status_activity(const ucp_status_desk_t *desk)
{
    if (ucs_get_time() - desk->last_idle < UCP_STATUS_POLLING_NS) {
        return UCP_STATUS_POLLING;
    }
    if (ucp_signal_is_armed(desk->worker)) {
        return UCP_STATUS_ASLEEP;
    }
    return ucp_worker_is_on_helper(desk->worker) ? UCP_STATUS_AWAY : UCP_STATUS_BUSY;
}

static unsigned ucp_status_answer(ucs_mail_t *inquiry)
{
    ucp_status_desk_t *desk = ucs_container_of(inquiry, ucp_status_desk_t, inquiry);
    struct rlimit limit     = {0};
    size_t length;
    void *report =
        ucp_survey_report(desk->worker, &desk->memory, ucp_status_activity(desk), &length);

    /* The limit on files holds for a memfd too, and SIGXFSZ enforces it. */
    getrlimit(RLIMIT_FSIZE, &limit);
    if ((report == NULL) || (length > limit.rlim_cur) ||
        (pwrite(desk->report_fd, report, length, 0) != (ssize_t)length)) {
        ucs_diag("worker %s cannot report its status: memory or ulimit -f is too small",
                 desk->worker->name);
    }
    free(report);
    return 0;
}

static void ucp_status_on_bell(int fd, ucs_event_set_types_t events, void *arg)
{
    ucp_status_desk_t *desk = arg;
    char rings[256];

    if (read(fd, rings, sizeof(rings)) > 0) {
        ucs_mailbox_post(&desk->worker->mail, &desk->inquiry);
        ucp_watchdog_call(&desk->worker->watchdog);
    }
}

/* Opened anew, one descriptor is both ends of the pipe. */
static int ucp_status_open_bell(void)
{
    char path[32];
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0) {
        return -1;
    }
    close(ends[1]);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);

    int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    close(ends[0]);
    return fd;
}

static int ucp_status_open_report(const ucp_worker_t *worker, int bell_fd)
{
    struct stat bell;
    char name[128];

    if (fstat(bell_fd, &bell) != 0) {
        return -1;
    }
    snprintf(name, sizeof(name), UCP_STATUS_NAME, UCP_STATUS_VERSION, worker->uuid, getpid(),
             bell_fd, bell.st_ino);
    return memfd_create(name, MFD_CLOEXEC);
}

/* The report goes first: by that the tool tells a worker that has ended from one that fails. */
static void ucp_status_free(ucp_status_desk_t *desk)
{
    if (desk->report_fd >= 0) {
        close(desk->report_fd);
    }
    if (desk->bell_fd >= 0) {
        close(desk->bell_fd);
    }
    free(desk);
}

ucs_status_t ucp_status_start(ucp_worker_t *worker)
{
    ucp_status_desk_t *desk = calloc(1, sizeof(*desk));

    if (desk == NULL) {
        ucs_error("cannot create a worker: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    desk->worker    = worker;
    desk->bell_fd   = ucp_status_open_bell();
    desk->report_fd = (desk->bell_fd >= 0) ? ucp_status_open_report(worker, desk->bell_fd) : -1;
    if (desk->report_fd < 0) {
        ucs_diag("ucx_info --status will not see worker %s: %m", worker->name);
        ucp_status_free(desk);
        return UCS_OK;
    }

    ucs_mail_init(&desk->inquiry, ucp_status_answer);
    ucs_status_t status = ucs_async_set_event_handler(
        UCS_ASYNC_MODE_THREAD, desk->bell_fd, UCS_EVENT_SET_EVREAD, ucp_status_on_bell, desk, NULL);
    if (status != UCS_OK) {
        ucp_status_free(desk);
        return status;
    }
    worker->desk = desk;
    return UCS_OK;
}

void ucp_status_stop(ucp_worker_t *worker)
{
    if (worker->desk != NULL) {
        ucs_async_remove_handler(worker->desk->bell_fd, 1);
        ucs_mailbox_cancel(&worker->mail, &worker->desk->inquiry);
        ucp_status_free(worker->desk);
        worker->desk = NULL;
    }
}

void ucp_status_answer_now(ucp_worker_t *worker)
{
    if ((worker->desk != NULL) && ucs_mailbox_cancel(&worker->mail, &worker->desk->inquiry)) {
        ucp_status_answer(&worker->desk->inquiry);
    }
}

void ucp_status_on_idle(ucp_worker_t *worker, ucs_time_t now)
{
    ucp_status_desk_t *desk = worker->desk;

    if (desk == NULL) {
        return;
    }
    desk->last_idle = now;
    if (now >= desk->next_survey) {
        desk->next_survey = now + UCP_STATUS_SURVEY_GAP_NS;
        ucp_survey_note_ages(worker, &desk->memory);
    }
}
