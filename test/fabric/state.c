/*
 * state.c - the shared mapping and its lock, and how one process reaches another.
 */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define FABRIC_SIZE (4UL << 30)

fabric_t *fabric;
fabric_counts_t fabric_own;
pid_t fabric_pid;

static void fabric_after_fork(void)
{
    fabric_pid = getpid();
    fabric_own = (fabric_counts_t){0};
}

__attribute__((constructor)) static void fabric_start(void)
{
    fabric = mmap(NULL, FABRIC_SIZE, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (fabric == MAP_FAILED) {
        perror("fabric: mmap");
        abort();
    }
    madvise(fabric, FABRIC_SIZE, MADV_DONTDUMP);
    fabric->unused   = (char *)(fabric + 1);
    fabric->retry_at = FABRIC_NEVER;
    fabric_after_fork();
    pthread_atfork(NULL, NULL, fabric_after_fork);

    fabric_profile_t profile = fabric_profile(getenv("WEFT_TEST_FABRIC") ?: "infiniband");
    fabric_build(&profile);
}

/* Bare system calls: to a sanitizer, as to the CPU, DMA is no thread's access. */
static bool fabric_transfer(long call, void *own, pid_t pid, uint64_t other, size_t length)
{
    struct iovec local = {own, length}, remote = {(void *)other, length};

    return syscall(call, pid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

bool fabric_is_alive(pid_t pid)
{
    char byte;

    /* Unlike kill(), this knows a zombie. */
    return (pid == fabric_pid) ||
           fabric_transfer(SYS_process_vm_readv, &byte, pid, (uintptr_t)fabric, 1) ||
           (errno != ESRCH);
}

void fabric_lock(void)
{
    int saved = errno;

    /* Pairs with the release in fabric_unlock(). */
    for (unsigned tries = 1;; tries++) {
        pid_t holder = 0;

        if (atomic_compare_exchange_strong(&fabric->holder, &holder, fabric_pid) ||
            ((tries % 64 == 0) && !fabric_is_alive(holder) &&
             atomic_compare_exchange_strong(&fabric->holder, &holder, fabric_pid))) {
            break;
        }
        (tries < 64) ? sched_yield() : usleep(20);
    }
    errno = saved;
}

void fabric_unlock(void)
{
    /* Pairs with the exchange in fabric_lock(). */
    atomic_store_explicit(&fabric->holder, 0, memory_order_release);
}

static unsigned fabric_order(size_t size)
{
    return 64 - __builtin_clzl((size - 1) | 63);
}

void *fabric_alloc(size_t size)
{
    unsigned order = fabric_order(size);
    void **block   = fabric->free_blocks[order];

    if (block != NULL) {
        fabric->free_blocks[order] = *block;
        return block;
    }
    block = (void **)fabric->unused;
    fabric->unused += 1UL << order;
    if (fabric->unused > (char *)fabric + FABRIC_SIZE) {
        fputs("fabric: out of memory\n", stderr);
        abort();
    }
    return block;
}

void fabric_free(void *block, size_t size)
{
    *(void **)block                         = fabric->free_blocks[fabric_order(size)];
    fabric->free_blocks[fabric_order(size)] = block;
}

int fabric_abuse(int err, const char *what)
{
    fprintf(stderr, "fabric: %s\n", what);
    fabric->abuses++;
    errno = err;
    return err;
}

unsigned fabric_take_abuses(void)
{
    return atomic_exchange(&fabric->abuses, 0);
}

fabric_counts_t fabric_counts(void)
{
    FABRIC_LOCKED;
    return fabric_own;
}

void *__asan_region_is_poisoned(void *address, size_t length) __attribute__((weak));

static void fabric_check_allocated(pid_t pid, uint64_t address, size_t length)
{
    if ((__asan_region_is_poisoned != NULL) && (pid == fabric_pid) &&
        (__asan_region_is_poisoned((void *)address, length) != NULL)) {
        fabric_abuse(EFAULT, "a request touches memory that was freed");
    }
}

bool fabric_copy(pid_t to_pid, uint64_t to, pid_t from_pid, uint64_t from, size_t length)
{
    static char bounce[1 << 16];

    fabric_check_allocated(to_pid, to, length);
    fabric_check_allocated(from_pid, from, length);
    if (from_pid == fabric_pid) {
        return fabric_transfer(SYS_process_vm_writev, (void *)from, to_pid, to, length);
    }
    if (to_pid == fabric_pid) {
        return fabric_transfer(SYS_process_vm_readv, (void *)to, from_pid, from, length);
    }
    for (size_t at = 0; at < length; at += sizeof(bounce)) {
        size_t size = (length - at < sizeof(bounce)) ? length - at : sizeof(bounce);

        if (!fabric_transfer(SYS_process_vm_readv, bounce, from_pid, from + at, size) ||
            !fabric_transfer(SYS_process_vm_writev, bounce, to_pid, to + at, size)) {
            return false;
        }
    }
    return true;
}

static const char *fabric_fd_path(char path[64], pid_t pid, int fd)
{
    snprintf(path, 64, "/proc/%d/fd/%d", pid, fd);
    return path;
}

/* Opened anew, a pipe takes one descriptor for both its ends, as a real channel does. */
bool fabric_bell_open(fabric_bell_t *bell)
{
    struct stat info;
    char path[64];
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0) {
        return false;
    }

    int fd = open(fabric_fd_path(path, fabric_pid, ends[0]), O_RDWR | O_CLOEXEC);
    close(ends[0]);
    close(ends[1]);
    if ((fd >= 0) && (fstat(fd, &info) != 0)) {
        close(fd);
        return false;
    }
    *bell = (fabric_bell_t){fabric_pid, fd, (fd >= 0) ? info.st_ino : 0};
    return fd >= 0;
}

void fabric_bell_ring(const fabric_bell_t *bell, const void *note, size_t length)
{
    struct stat info;
    char path[64];

    if (bell->pid == fabric_pid) {
        syscall(SYS_write, bell->fd, note, length);
        return;
    }

    /* The owner may be dead, and its pid another's. */
    if ((stat(fabric_fd_path(path, bell->pid, bell->fd), &info) == 0) && S_ISFIFO(info.st_mode) &&
        (info.st_ino == bell->inode)) {
        int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);

        if (fd >= 0) {
            syscall(SYS_write, fd, note, length);
            close(fd);
        }
    }
}
