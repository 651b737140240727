/*
 * mm_agent.c - the agent's life, and its answers.
 *
 * A forked child closes its copies of the sockets and the lifelines at once, or it would keep a
 * dead parent looking alive.
 */
#include "mm_agent.h"
#include "mm_door.h"
#include "mm_porch.h"

#include <ucs/async/async.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Containers that share the IPC namespace are given this directory in common too. */
#define UCT_MM_IPC_DIR "/dev/shm"

/* The most requests that are served before the async thread's other work. */
#define UCT_MM_AGENT_BATCH 64

/* Stopping the agent waits for its handler, which takes the list's lock; hence two locks. */
static struct {
    pthread_mutex_t lock;
    unsigned users;
    int fd;
    uct_mm_process_t process;
    uct_mm_porch_t porch;
    char dir[UCT_MM_DOOR_PATH_MAX]; /* Empty if there is to be no door. */
    bool has_named_dir;

    pthread_mutex_t list_lock;
    int door_fd;
    ucs_list_link_t offers;
    ucs_list_link_t presences;
} uct_mm_agent = {.lock      = PTHREAD_MUTEX_INITIALIZER,
                  .fd        = -1,
                  .porch.id  = UCT_MM_NO_PORCH,
                  .list_lock = PTHREAD_MUTEX_INITIALIZER,
                  .door_fd   = -1,
                  .offers    = {&uct_mm_agent.offers, &uct_mm_agent.offers},
                  .presences = {&uct_mm_agent.presences, &uct_mm_agent.presences}};

static void uct_mm_agent_fork_prepare(void)
{
    pthread_mutex_lock(&uct_mm_agent.lock);
    pthread_mutex_lock(&uct_mm_agent.list_lock);
}

static void uct_mm_agent_fork_finish(void)
{
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
    pthread_mutex_unlock(&uct_mm_agent.lock);
}

static void uct_mm_agent_fork_child(void)
{
    uct_mm_presence_t *presence, *next_presence;
    uct_mm_offer_t *offer, *next_offer;

    uct_mm_socket_close(&uct_mm_agent.fd);
    uct_mm_socket_close(&uct_mm_agent.door_fd);
    uct_mm_door_forget();
    uct_mm_agent.users    = 0;
    uct_mm_agent.process  = 0;
    uct_mm_agent.porch.id = UCT_MM_NO_PORCH;
    ucs_list_for_each_safe (presence, next_presence, &uct_mm_agent.presences, list) {
        uct_mm_socket_close(&presence->writer);
        ucs_list_del_init(&presence->list);
    }
    ucs_list_for_each_safe (offer, next_offer, &uct_mm_agent.offers, list) {
        ucs_list_del_init(&offer->list);
    }
    uct_mm_agent_fork_finish();
}

/* Registered after those of libucs, so a fork takes our locks before the async thread's. */
__attribute__((constructor)) static void uct_mm_agent_fork_init(void)
{
    pthread_atfork(uct_mm_agent_fork_prepare, uct_mm_agent_fork_finish, uct_mm_agent_fork_child);
}

static void uct_mm_agent_give_file(uint32_t stamp, int reply)
{
    const uct_mm_offer_t *offer;

    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_list_for_each (offer, &uct_mm_agent.offers, list) {
        if (offer->stamp == stamp) {
            uct_mm_request_answer(reply, offer->fd);
            break;
        }
    }
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
}

/* To the signal socket with that name, or to all for 0. */
static void uct_mm_agent_pass_signal(uint32_t name)
{
    const uct_mm_presence_t *presence;

    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_list_for_each (presence, &uct_mm_agent.presences, list) {
        for (size_t i = 0; i < ucs_static_array_size(presence->signals); ++i) {
            if ((name == 0) || (name == presence->signals[i].name)) {
                uct_mm_signal_send(uct_mm_agent.fd, presence->signals[i]);
            }
        }
    }
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
}

static unsigned uct_mm_agent_serve(int fd)
{
    uct_mm_request_t request;
    unsigned count = 0;
    int reply;

    for (; (count < UCT_MM_AGENT_BATCH) && uct_mm_request_take(fd, &request, &reply); ++count) {
        if ((request.kind == UCT_MM_REQUEST_FILE) && (reply >= 0)) {
            uct_mm_agent_give_file(request.value, reply);
        } else if (request.kind == UCT_MM_REQUEST_SIGNAL) {
            uct_mm_agent_pass_signal(request.value);
        }
        uct_mm_socket_close(&reply);
    }
    return count;
}

static void uct_mm_agent_on_request(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_mm_agent_serve(fd);
}

/* A queue that held several may have been full, and have turned away a signal for anyone. */
static void uct_mm_agent_on_door(int fd, ucs_event_set_types_t events, void *arg)
{
    if (uct_mm_agent_serve(fd) > 1) {
        uct_mm_agent_pass_signal(0);
    }
}

static ucs_status_t uct_mm_agent_listen(int fd, ucs_async_event_cb_t cb)
{
    return ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, fd, UCS_EVENT_SET_EVREAD, cb,
                                       NULL, NULL);
}

static bool uct_mm_agent_open_door(void)
{
    pthread_mutex_lock(&uct_mm_agent.list_lock);
    if ((uct_mm_agent.door_fd < 0) && (uct_mm_agent.dir[0] != '\0')) {
        int fd = uct_mm_door_open(uct_mm_agent.dir, uct_mm_agent.process);

        if ((fd >= 0) && (uct_mm_agent_listen(fd, uct_mm_agent_on_door) != UCS_OK)) {
            uct_mm_door_close(fd, uct_mm_agent.process);
            fd = -1;
        }
        uct_mm_agent.door_fd = fd;
    }

    bool is_open = uct_mm_agent.door_fd >= 0;
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
    return is_open;
}

static void uct_mm_agent_on_knock(void)
{
    uct_mm_agent_open_door();
}

/* The program may change its working directory later, so the path is made absolute. */
static void uct_mm_agent_choose_dir(const char *dir)
{
    char path[PATH_MAX];

    uct_mm_agent.dir[0] = '\0';
    if (!strcmp(dir, UCT_MM_DIR_NONE)) {
        return;
    }
    if ((realpath(dir, path) == NULL) || (strlen(path) >= sizeof(uct_mm_agent.dir))) {
        ucs_diag("%s is missing or too long a path for a socket, so other network namespaces get "
                 "no shared memory",
                 dir);
        return;
    }
    memcpy(uct_mm_agent.dir, path, strlen(path) + 1);
    uct_mm_door_clear_dead(path);
}

static ucs_status_t uct_mm_agent_start(const char *dir)
{
    bool is_auto        = !strcmp(dir, UCT_MM_DIR_AUTO);
    ucs_status_t status = uct_mm_request_listen(&uct_mm_agent.process, &uct_mm_agent.fd);

    if (status == UCS_OK) {
        status = uct_mm_agent_listen(uct_mm_agent.fd, uct_mm_agent_on_request);
    }
    if (status != UCS_OK) {
        uct_mm_socket_close(&uct_mm_agent.fd);
        return status;
    }

    uct_mm_agent_choose_dir(is_auto ? UCT_MM_IPC_DIR : dir);
    uct_mm_agent.has_named_dir = !is_auto && uct_mm_agent_open_door();
    if (is_auto && (uct_mm_agent.dir[0] != '\0')) {
        uct_mm_porch_open(&uct_mm_agent.porch, uct_mm_agent.process, uct_mm_agent_on_knock);
    }
    return UCS_OK;
}

static void uct_mm_agent_stop(void)
{
    uct_mm_porch_close(&uct_mm_agent.porch);
    if (uct_mm_agent.door_fd >= 0) {
        ucs_async_remove_handler(uct_mm_agent.door_fd, 1);
        uct_mm_door_close(uct_mm_agent.door_fd, uct_mm_agent.process);
        uct_mm_agent.door_fd = -1;
    }
    ucs_async_remove_handler(uct_mm_agent.fd, 1);
    uct_mm_socket_close(&uct_mm_agent.fd);
}

ucs_status_t uct_mm_agent_hold(const char *dir, uct_mm_process_t *process_p)
{
    pthread_mutex_lock(&uct_mm_agent.lock);
    ucs_status_t status = (uct_mm_agent.users == 0) ? uct_mm_agent_start(dir) : UCS_OK;
    uct_mm_agent.users += (status == UCS_OK);
    *process_p = uct_mm_agent.process;
    pthread_mutex_unlock(&uct_mm_agent.lock);
    return status;
}

void uct_mm_agent_release(void)
{
    pthread_mutex_lock(&uct_mm_agent.lock);
    if (--uct_mm_agent.users == 0) {
        uct_mm_agent_stop();
    }
    pthread_mutex_unlock(&uct_mm_agent.lock);
}

bool uct_mm_agent_is_inherited(uct_mm_process_t process)
{
    /* No lock: the name stays for as long as anybody holds the agent. */
    return process != uct_mm_agent.process;
}

bool uct_mm_agent_has_named_dir(void)
{
    return uct_mm_agent.has_named_dir;
}

void uct_mm_agent_meet(uct_mm_process_t process)
{
    struct sockaddr_un door;

    if (uct_mm_agent_open_door() && uct_mm_door_address(process, &door) &&
        (access(door.sun_path, F_OK) != 0)) {
        uct_mm_porch_knock(process);
    }
}

void uct_mm_offer_add(uct_mm_offer_t *offer)
{
    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_list_add_tail(&uct_mm_agent.offers, &offer->list);
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
}

void uct_mm_offer_withdraw(uct_mm_offer_t *offer)
{
    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_list_del_init(&offer->list);
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
}

void uct_mm_offer_remove(uct_mm_offer_t *offer)
{
    uct_mm_offer_withdraw(offer);
    uct_mm_socket_close(&offer->fd);
}

/* Needs the list's lock, so that no fork falls between making the pipe and listing it. */
static ucs_status_t uct_mm_presence_make(uct_mm_presence_t *presence, uct_mm_lifeline_t *lifeline)
{
    struct stat file;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        return uct_mm_sys_error("open a pipe for shared memory");
    }
    if (fstat(ends[0], &file) != 0) {
        file.st_ino = 1; /* Peers will not know it, and will probe instead. */
    }

    /* A user's pipes share a quota of pages. */
    fcntl(ends[1], F_SETPIPE_SZ, (int)ucs_get_page_size());
    *lifeline        = (uct_mm_lifeline_t){ends[0], file.st_ino};
    presence->reader = (uct_mm_offer_t){.fd = ends[0], .stamp = file.st_ino};
    presence->writer = ends[1];
    ucs_list_add_tail(&uct_mm_agent.offers, &presence->reader.list);
    ucs_list_add_tail(&uct_mm_agent.presences, &presence->list);
    return UCS_OK;
}

ucs_status_t uct_mm_presence_open(uct_mm_presence_t *presence, uct_mm_lifeline_t *lifeline)
{
    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_status_t status = uct_mm_presence_make(presence, lifeline);
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
    return status;
}

void uct_mm_presence_alert(const uct_mm_presence_t *presence)
{
    /* Nobody reads the byte, so a pipe that is full has alerted everybody already. */
    if (write(presence->writer, "", 1) < 0) {
        ucs_debug("cannot write to a lifeline: %m");
    }
}

void uct_mm_presence_close(uct_mm_presence_t *presence)
{
    pthread_mutex_lock(&uct_mm_agent.list_lock);
    ucs_list_del_init(&presence->list);
    uct_mm_socket_close(&presence->writer);
    pthread_mutex_unlock(&uct_mm_agent.list_lock);
    uct_mm_offer_remove(&presence->reader);
}
