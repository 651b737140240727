/*
 * old_linux.cc - a seccomp filter that refuses what came after Linux 4.18, as that kernel does.
 */
#include "old_linux.h"

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <vector>

namespace
{
struct condition {
    uint32_t offset; /* in seccomp_data */
    uint16_t test;
    uint32_t value;
};

struct refusal {
    std::vector<condition> conditions;
    int error;
};

condition call(uint32_t number, uint16_t test = BPF_JEQ)
{
    return {offsetof(seccomp_data, nr), test, number};
}

/* Its low half, on a little-endian machine. */
condition argument(uint32_t index, uint16_t test, uint32_t value)
{
    return {uint32_t(offsetof(seccomp_data, args) + (index * sizeof(uint64_t))), test, value};
}

/* Each number is the first that the kernel lacks, or the bits that it lacks. */
std::vector<refusal> refusals()
{
    std::vector<refusal> all = {
        {{call(424, BPF_JGE)}, ENOSYS},                          /* pidfd_send_signal */
        {{call(SYS_madvise), argument(2, BPF_JGE, 20)}, EINVAL}, /* MADV_COLD */
        {{call(SYS_mremap), argument(3, BPF_JSET, 4)}, EINVAL},  /* MREMAP_DONTUNMAP */
        {{call(SYS_membarrier), argument(0, BPF_JGE, 128)}, EINVAL},
        {{call(SYS_memfd_create), argument(1, BPF_JSET, 0x18)}, EINVAL}, /* MFD_EXEC and its like */
        {{call(SYS_userfaultfd), argument(0, BPF_JSET, 1)}, EINVAL},     /* UFFD_USER_MODE_ONLY */
        {{call(SYS_fcntl), argument(1, BPF_JEQ, F_ADD_SEALS), argument(2, BPF_JGE, 0x10)}, EINVAL},
        {{call(SYS_seccomp), argument(1, BPF_JGE, SECCOMP_FILTER_FLAG_NEW_LISTENER)}, EINVAL}};

    for (uint32_t number : {SYS_getsockopt, SYS_setsockopt}) {
        for (auto [level, first] : {std::pair<int, int>{SOL_SOCKET, 61}, {IPPROTO_TCP, 37}}) {
            all.push_back({{call(number), argument(1, BPF_JEQ, level), argument(2, BPF_JGE, first)},
                           ENOPROTOOPT});
        }
    }
    return all;
}
} // namespace

bool act_as_old_linux()
{
    std::vector<sock_filter> filter;

    for (const refusal &rule : refusals()) {
        uint8_t left = 2 * rule.conditions.size() + 1;

        for (const condition &each : rule.conditions) {
            left -= 2;
            filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, each.offset));
            filter.push_back(BPF_JUMP(BPF_JMP | each.test | BPF_K, each.value, 0, left));
        }
        filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | uint32_t(rule.error)));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));

    sock_fprog program = {static_cast<unsigned short>(filter.size()), filter.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

bool can_intercept_syscalls()
{
    utsname kernel;

    /* A kernel that knows the flag goes on to read the filter. Only 5.5 lets a call continue. */
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                   nullptr) != 0 &&
           errno == EFAULT && uname(&kernel) == 0 && strverscmp(kernel.release, "5.5") >= 0;
}
