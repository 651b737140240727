/*
 * mm_door.c - naming, making and removing doors.
 */
#include "mm_door.h"

#include <ucs/debug/log.h>
#include <uct/sm/base/sm_host.h>

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The directory may be on a network file system, where another host's doors all seem dead. So a
 * name tells the host, and then the process. */
#define UCT_MM_DOOR_PREFIX "weft-door-%08" PRIx32 "-"

static struct {
    pthread_mutex_t lock;
    char dir[UCT_MM_DOOR_PATH_MAX]; /* Empty while there is no door. */
} uct_mm_door = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool uct_mm_door_name(const char *dir, uct_mm_process_t process, struct sockaddr_un *addr)
{
    *addr = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (size_t)snprintf(addr->sun_path, sizeof(addr->sun_path),
                            "%s/" UCT_MM_DOOR_PREFIX "%016" PRIx64, dir, (uint32_t)uct_sm_host_id(),
                            process) < sizeof(addr->sun_path);
}

static void uct_mm_door_set_dir(const char *dir)
{
    pthread_mutex_lock(&uct_mm_door.lock);
    snprintf(uct_mm_door.dir, sizeof(uct_mm_door.dir), "%s", dir);
    pthread_mutex_unlock(&uct_mm_door.lock);
}

int uct_mm_door_open(const char *dir, uct_mm_process_t process)
{
    struct sockaddr_un addr;
    int on = 1, fd = -1;

    /* The file gets the socket's mode. */
    errno = ENAMETOOLONG;
    if (uct_mm_door_name(dir, process, &addr) && ((fd = uct_mm_socket()) >= 0) &&
        (fchmod(fd, S_IRUSR | S_IWUSR) == 0) &&
        (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) == 0) &&
        (bind(fd, (struct sockaddr *)&addr, sizeof(addr)) == 0)) {
        uct_mm_door_set_dir(dir);
        return fd;
    }

    ucs_diag("cannot make a socket in %s, so other network namespaces get no shared memory: %m",
             dir);
    uct_mm_socket_close(&fd);
    return -1;
}

void uct_mm_door_close(int fd, uct_mm_process_t process)
{
    struct sockaddr_un addr;

    if (uct_mm_door_address(process, &addr)) {
        unlink(addr.sun_path);
    }
    uct_mm_door_set_dir("");
    close(fd);
}

void uct_mm_door_forget(void)
{
    uct_mm_door.lock   = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    uct_mm_door.dir[0] = '\0';
}

bool uct_mm_door_address(uct_mm_process_t process, struct sockaddr_un *addr)
{
    pthread_mutex_lock(&uct_mm_door.lock);
    bool found = (uct_mm_door.dir[0] != '\0') && uct_mm_door_name(uct_mm_door.dir, process, addr);
    pthread_mutex_unlock(&uct_mm_door.lock);
    return found;
}

/* A file that is no socket refuses connections too. */
static void uct_mm_door_remove_if_dead(const struct sockaddr_un *addr)
{
    struct stat file;
    int fd = -1;

    if ((lstat(addr->sun_path, &file) == 0) && S_ISSOCK(file.st_mode) &&
        (file.st_uid == geteuid()) && ((fd = uct_mm_socket()) >= 0) &&
        (connect(fd, (const struct sockaddr *)addr, sizeof(*addr)) != 0) &&
        (errno == ECONNREFUSED)) {
        unlink(addr->sun_path);
    }
    uct_mm_socket_close(&fd);
}

void uct_mm_door_clear_dead(const char *dir)
{
    char prefix[UCT_MM_DOOR_PATH_MAX];
    const size_t skip = sprintf(prefix, UCT_MM_DOOR_PREFIX, (uint32_t)uct_sm_host_id());
    DIR *listing      = opendir(dir);
    const struct dirent *entry;
    struct sockaddr_un addr;

    if (listing == NULL) {
        return;
    }
    while ((entry = readdir(listing)) != NULL) {
        if (!strncmp(entry->d_name, prefix, skip) &&
            uct_mm_door_name(dir, strtoull(entry->d_name + skip, NULL, 16), &addr)) {
            uct_mm_door_remove_if_dead(&addr);
        }
    }
    closedir(listing);
}
