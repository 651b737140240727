/*
 * calls.c - the system calls that change mappings, with events and without.
 *
 * Loss is reported before the call and gain after it. In the other order, a second thread could be
 * given the same addresses and find them still in a cache.
 */
#include "event.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

/* shmat() and sbrk() fail with the same value as mmap(). */
#define UCM_FAILED MAP_FAILED

void *ucm_orig_mmap(void *addr, size_t length, int prot, int flags, int fd, off_t offset)
{
    return mmap(addr, length, prot, flags, fd, offset);
}

int ucm_orig_munmap(void *addr, size_t length)
{
    return munmap(addr, length);
}

void *ucm_orig_mremap(void *old_address, size_t old_size, size_t new_size, int flags,
                      void *new_address)
{
    return mremap(old_address, old_size, new_size, flags, new_address);
}

void *ucm_orig_shmat(int shmid, const void *shmaddr, int shmflg)
{
    return shmat(shmid, shmaddr, shmflg);
}

int ucm_orig_shmdt(const void *shmaddr)
{
    return shmdt(shmaddr);
}

void *ucm_orig_sbrk(intptr_t increment)
{
    return sbrk(increment);
}

int ucm_orig_brk(void *addr)
{
    return brk(addr);
}

int ucm_orig_madvise(void *addr, size_t length, int advice)
{
    return madvise(addr, length, advice);
}

void *ucm_dlopen(const char *filename, int flag)
{
    return dlopen(filename, flag);
}

void *ucm_mmap(void *addr, size_t length, int prot, int flags, int fd, off_t offset)
{
    ucm_event_t event = {.mmap = {UCM_FAILED, addr, length, prot, flags, fd, offset}};

    ucm_dispatch_before(UCM_EVENT_MMAP, &event);
    if (event.mmap.flags & MAP_FIXED) {
        ucm_vm_munmap(event.mmap.address, event.mmap.size);
    }
    if (event.mmap.result == UCM_FAILED) {
        event.mmap.result = mmap(event.mmap.address, event.mmap.size, event.mmap.prot,
                                 event.mmap.flags, event.mmap.fd, event.mmap.offset);
    }
    ucm_dispatch_after(UCM_EVENT_MMAP, &event);
    if (event.mmap.result != UCM_FAILED) {
        ucm_vm_mmap(event.mmap.result, event.mmap.size);
    }
    return event.mmap.result;
}

int ucm_munmap(void *addr, size_t length)
{
    ucm_event_t event = {.munmap = {-1, addr, length}};

    ucm_vm_munmap(addr, length);
    ucm_dispatch_before(UCM_EVENT_MUNMAP, &event);
    if (event.munmap.result == -1) {
        event.munmap.result = munmap(event.munmap.address, event.munmap.size);
    }
    ucm_dispatch_after(UCM_EVENT_MUNMAP, &event);
    return event.munmap.result;
}

void *ucm_mremap(void *old_address, size_t old_size, size_t new_size, int flags, ...)
{
    ucm_event_t event = {.mremap = {UCM_FAILED, old_address, old_size, new_size, flags, NULL}};

    ucm_vm_munmap(old_address, old_size);
    if (flags & MREMAP_FIXED) {
        va_list rest;
        va_start(rest, flags);
        event.mremap.new_address = va_arg(rest, void *);
        va_end(rest);
        ucm_vm_munmap(event.mremap.new_address, new_size);
    }

    ucm_dispatch_before(UCM_EVENT_MREMAP, &event);
    if (event.mremap.result == UCM_FAILED) {
        event.mremap.result =
            mremap(event.mremap.address, event.mremap.old_size, event.mremap.new_size,
                   event.mremap.flags, event.mremap.new_address);
    }
    ucm_dispatch_after(UCM_EVENT_MREMAP, &event);
    if (event.mremap.result != UCM_FAILED) {
        ucm_vm_mmap(event.mremap.result, event.mremap.new_size);
    }
    return event.mremap.result;
}

static size_t ucm_shm_size(int shmid)
{
    struct shmid_ds status;

    return (shmctl(shmid, IPC_STAT, &status) == 0) ? status.shm_segsz : 0;
}

/* The kernel lists a segment's id as the inode of its mapping. */
static size_t ucm_shm_size_at(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return 0;
    }

    size_t size = 0;
    uintptr_t start;
    unsigned long inode;
    while (fscanf(maps, "%" SCNxPTR "%*s %*s %*s %*s %lu%*[^\n]", &start, &inode) == 2) {
        if (start == (uintptr_t)address) {
            size = ucm_shm_size((int)inode);
            break;
        }
    }
    fclose(maps);
    return size;
}

void *ucm_shmat(int shmid, const void *shmaddr, int shmflg)
{
    ucm_event_t event = {.shmat = {UCM_FAILED, shmid, shmaddr, shmflg}};

    if (shmflg & SHM_REMAP) {
        size_t rounding = (shmflg & SHM_RND) ? (uintptr_t)shmaddr % (size_t)SHMLBA : 0;
        ucm_vm_munmap((char *)shmaddr - rounding, ucm_shm_size(shmid));
    }
    ucm_dispatch_before(UCM_EVENT_SHMAT, &event);
    if (event.shmat.result == UCM_FAILED) {
        event.shmat.result = shmat(event.shmat.shmid, event.shmat.shmaddr, event.shmat.shmflg);
    }
    ucm_dispatch_after(UCM_EVENT_SHMAT, &event);
    if (event.shmat.result != UCM_FAILED) {
        ucm_vm_mmap(event.shmat.result, ucm_shm_size(event.shmat.shmid));
    }
    return event.shmat.result;
}

int ucm_shmdt(const void *shmaddr)
{
    ucm_event_t event = {.shmdt = {-1, shmaddr}};

    ucm_vm_munmap((void *)shmaddr, ucm_shm_size_at(shmaddr));
    ucm_dispatch_before(UCM_EVENT_SHMDT, &event);
    if (event.shmdt.result == -1) {
        event.shmdt.result = shmdt(event.shmdt.shmaddr);
    }
    ucm_dispatch_after(UCM_EVENT_SHMDT, &event);
    return event.shmdt.result;
}

void *ucm_sbrk(intptr_t increment)
{
    ucm_event_t event = {.sbrk = {UCM_FAILED, increment}};

    if (increment < 0) {
        ucm_vm_munmap((char *)sbrk(0) + increment, -(size_t)increment);
    }
    ucm_dispatch_before(UCM_EVENT_SBRK, &event);
    if (event.sbrk.result == UCM_FAILED) {
        event.sbrk.result = sbrk(event.sbrk.increment);
    }
    ucm_dispatch_after(UCM_EVENT_SBRK, &event);
    if (event.sbrk.result != UCM_FAILED && event.sbrk.increment > 0) {
        ucm_vm_mmap(event.sbrk.result, (size_t)event.sbrk.increment);
    }
    return event.sbrk.result;
}

int ucm_brk(void *addr)
{
    ucm_event_t event = {.brk = {-1, addr}};
    void *old_end     = sbrk(0);

    if (addr != NULL && (uintptr_t)addr < (uintptr_t)old_end) {
        ucm_vm_munmap(addr, (uintptr_t)old_end - (uintptr_t)addr);
    }
    ucm_dispatch_before(UCM_EVENT_BRK, &event);
    if (event.brk.result == -1) {
        event.brk.result = brk(event.brk.addr);
    }
    ucm_dispatch_after(UCM_EVENT_BRK, &event);
    if (event.brk.result != -1 && (uintptr_t)event.brk.addr > (uintptr_t)old_end) {
        ucm_vm_mmap(old_end, (uintptr_t)event.brk.addr - (uintptr_t)old_end);
    }
    return event.brk.result;
}

int ucm_madvise(void *addr, size_t length, int advice)
{
    ucm_event_t event = {.madvise = {-1, addr, length, advice}};

    if (advice == MADV_DONTNEED || advice == MADV_REMOVE || advice == MADV_FREE) {
        ucm_vm_munmap(addr, length);
    }
    ucm_dispatch_before(UCM_EVENT_MADVISE, &event);
    if (event.madvise.result == -1) {
        event.madvise.result =
            madvise(event.madvise.addr, event.madvise.length, event.madvise.advice);
    }
    ucm_dispatch_after(UCM_EVENT_MADVISE, &event);
    return event.madvise.result;
}
