/*
 * sys.h - facts about this host and process, and what a failed system call means.
 */
#ifndef UCS_SYS_H
#define UCS_SYS_H

#include <ucs/sys/compiler.h>
#include <ucs/sys/uid.h>
#include <ucs/type/status.h>

#include <stdio.h>
#include <sys/types.h>

BEGIN_C_DECLS

typedef enum {
    UCS_SYS_NS_TYPE_IPC,
    UCS_SYS_NS_TYPE_NET,
    UCS_SYS_NS_TYPE_PID,
    UCS_SYS_NS_TYPE_USER,
    UCS_SYS_NS_TYPE_LAST
} ucs_sys_namespace_type_t;

/** The inode of this thread's namespace, looked up on each call; 0 if /proc does not tell. */
uint64_t ucs_sys_get_ns(ucs_sys_namespace_type_t type);

const char *ucs_get_host_name(void);

/** This thread's id. glibc has gettid() only from 2.30. */
pid_t ucs_get_tid(void);

size_t ucs_get_page_size(void);

/** The default huge page size, or 0 if the kernel has none. */
size_t ucs_get_huge_page_size(void);

/** Fault the pages of a range in, changing no byte. It stops at a page that it may not touch. */
void ucs_prefault(void *address, size_t length, bool for_writing);

/** Asks the kernel about each page, and changes no byte. */
bool ucs_is_writable(void *address, size_t length);

/** Fit for a secret token. Keeps no state, so a forked child draws other numbers. */
uint64_t ucs_random_u64(void);

/** The same for many numbers, in one system call. */
void ucs_random_fill(uint64_t *values, size_t count);

/**
 * When @a pid started, in ticks since boot. With the pid, it identifies a process for good.
 *
 * @return UCS_OK; UCS_ERR_NO_ELEM if /proc has no such process, or it has exited and only awaits
 *         its parent; another error if /proc could not be read, which says nothing about it.
 */
ucs_status_t ucs_sys_get_proc_start_time(pid_t pid, uint64_t *start_time_p);

/** Read a small file into a string of at most @a max bytes. Returns its length, or -1 and errno. */
ssize_t ucs_read_file_str(char *buf, size_t max, const char *path_format, ...) UCS_F_PRINTF(3, 4);

/**
 * Open "stdout", "stderr" or a path, which may start with "file:" and in which %p is the pid and
 * %h the host. A file is opened with fopen()'s @a mode. Returns NULL and errno on failure.
 */
FILE *ucs_open_output(const char *name, const char *mode);

void ucs_close_output(FILE *stream);

/** Write the path that ucs_open_output() would open for @a name. Returns @a path. */
const char *ucs_output_path(const char *name, char *path, size_t max);

/** The status that stands for errno value @a err. Never UCS_OK or UCS_ERR_NO_RESOURCE. */
ucs_status_t ucs_errno_status(int err);

/**
 * Text to print after strerror(@a err): "; " and the limit that was hit, or "" if @a err is not
 * about a limit. Valid until this thread's next call. Keeps errno.
 */
const char *ucs_errno_hint(int err);

END_C_DECLS

#endif
