/*
 * old_linux.h - building the tests with the headers of Linux 4.18, and running them as if on it.
 */
#ifndef TEST_COMMON_OLD_LINUX_H
#define TEST_COMMON_OLD_LINUX_H

#include <cstdint>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#ifndef SYS_clone3
#define SYS_clone3 435
#endif

#ifndef SECCOMP_RET_USER_NOTIF
#define SECCOMP_RET_USER_NOTIF           0x7fc00000U
#define SECCOMP_FILTER_FLAG_NEW_LISTENER (1UL << 3)

struct seccomp_notif {
    uint64_t id;
    uint32_t pid, flags;
    seccomp_data data;
};

struct seccomp_notif_resp {
    uint64_t id;
    int64_t val;
    int32_t error;
    uint32_t flags;
};

#define SECCOMP_IOCTL_NOTIF_RECV _IOWR('!', 0, seccomp_notif)
#define SECCOMP_IOCTL_NOTIF_SEND _IOWR('!', 1, seccomp_notif_resp)
#endif

#ifndef SECCOMP_USER_NOTIF_FLAG_CONTINUE
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE 1U
#endif

/* Refuses all that is newer, to this process and its children, for good. False without seccomp. */
bool act_as_old_linux();

/* Whether seccomp can hand a system call to another thread, and then let it go on. */
bool can_intercept_syscalls();

#endif
