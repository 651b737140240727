/*
 * sys.c - facts about this host and process, and what a failed system call means.
 */
#include <ucs/sys/sys.h>

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/string.h>
#include <ucs/time/time.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char ucs_host_name[HOST_NAME_MAX + 1];

ssize_t ucs_read_file_str(char *buf, size_t max, const char *path_format, ...)
{
    char path[PATH_MAX];
    size_t length = 0;
    ssize_t count;
    va_list args;

    va_start(args, path_format);
    vsnprintf(path, sizeof(path), path_format, args);
    va_end(args);

    buf[0] = '\0';
    int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0) {
        return -1;
    }
    while ((count = TEMP_FAILURE_RETRY(read(fd, buf + length, max - 1 - length))) > 0) {
        length += count;
    }
    buf[length] = '\0';

    int err = errno;
    close(fd);
    errno = err;
    return (count < 0) ? -1 : (ssize_t)length;
}

/* FNV-1a. */
static uint64_t ucs_sys_hash(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; ++i) {
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3ul;
    }
    return hash;
}

uint64_t ucs_get_system_id(void)
{
    static _Atomic uint64_t known;
    char boot_id[64];

    /* A failure is not remembered: descriptors may have run out only for now. */
    if ((known == 0) &&
        (ucs_read_file_str(boot_id, sizeof(boot_id), "/proc/sys/kernel/random/boot_id") > 0)) {
        known = ucs_sys_hash(1, boot_id, strlen(boot_id));
    }
    return (known != 0) ? known : ucs_sys_hash(1, ucs_get_host_name(), strlen(ucs_get_host_name()));
}

uint64_t ucs_sys_get_ns(ucs_sys_namespace_type_t type)
{
    static const char *const paths[] = {
        [UCS_SYS_NS_TYPE_IPC]  = "/proc/thread-self/ns/ipc",
        [UCS_SYS_NS_TYPE_NET]  = "/proc/thread-self/ns/net",
        [UCS_SYS_NS_TYPE_PID]  = "/proc/thread-self/ns/pid",
        [UCS_SYS_NS_TYPE_USER] = "/proc/thread-self/ns/user",
    };
    struct stat info;

    return (stat(paths[type], &info) == 0) ? info.st_ino : 0;
}

static void ucs_sys_read_host_name(void)
{
    gethostname(ucs_host_name, sizeof(ucs_host_name) - 1);
    ucs_host_name[strcspn(ucs_host_name, ".")] = '\0';
}

const char *ucs_get_host_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, ucs_sys_read_host_name);
    return ucs_host_name;
}

pid_t ucs_get_tid(void)
{
    return syscall(SYS_gettid);
}

size_t ucs_get_page_size(void)
{
    return getpagesize();
}

size_t ucs_get_huge_page_size(void)
{
    static _Atomic size_t known = SIZE_MAX;
    char meminfo[4096];

    if (known == SIZE_MAX) {
        if (ucs_read_file_str(meminfo, sizeof(meminfo), "/proc/meminfo") < 0) {
            return 0;
        }

        const char *line = strstr(meminfo, "Hugepagesize:");
        size_t kbytes;
        known =
            ((line != NULL) && (sscanf(line, "%*s %zu", &kbytes) == 1)) ? (kbytes * UCS_KBYTE) : 0;
    }
    return known;
}

uint64_t ucs_random_u64(void)
{
    static _Atomic uint64_t draws;
    char bytes[sizeof(uint64_t) + 1];
    uint64_t value;

    if ((TEMP_FAILURE_RETRY(getrandom(bytes, sizeof(value), 0)) == sizeof(value)) ||
        (ucs_read_file_str(bytes, sizeof(bytes), "/dev/urandom") == sizeof(value))) {
        memcpy(&value, bytes, sizeof(value));
        return value;
    }

    /* A sandbox refused both. Addresses are randomised, so this is still unique and hard to guess.
     */
    uint64_t seed[] = {++draws, ucs_get_time(), getpid(), (uintptr_t)&draws, getauxval(AT_RANDOM)};
    ucs_diag("the kernel gives no random numbers (%m); tokens are weaker");
    return ucs_sys_hash(ucs_get_system_id(), seed, sizeof(seed));
}

void ucs_random_fill(uint64_t *values, size_t count)
{
    ssize_t filled = getrandom(values, count * sizeof(*values), 0);

    for (size_t i = (filled > 0) ? filled / sizeof(*values) : 0; i < count; ++i) {
        values[i] = ucs_random_u64();
    }
}

ucs_status_t ucs_sys_get_proc_start_time(pid_t pid, uint64_t *start_time_p)
{
    char stat[1024], state;
    long threads;

    if (ucs_read_file_str(stat, sizeof(stat), "/proc/%d/stat", pid) < 0) {
        return ((errno == ENOENT) || (errno == ESRCH)) ? UCS_ERR_NO_ELEM : ucs_errno_status(errno);
    }

    /* Fields 3, 20 and 22. Field 2 is the name, in brackets, and may hold anything. */
    const char *fields = strrchr(stat, ')');
    if ((fields == NULL) || (sscanf(fields,
                                    ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                                    "%*s %*s %ld %*s %" SCNu64,
                                    &state, &threads, start_time_p) != 3)) {
        return UCS_ERR_IO_ERROR;
    }

    /* A process whose first thread has left shows as a zombie while the others run on. */
    return (((state == 'Z') || (state == 'X')) && (threads <= 1)) ? UCS_ERR_NO_ELEM : UCS_OK;
}

const char *ucs_output_path(const char *name, char *path, size_t max)
{
    ucs_strncpy_safe(path, "", max);
    for (const char *at = name + ((strncmp(name, "file:", 5) == 0) ? 5 : 0); *at != '\0'; ++at) {
        if (strncmp(at, "%p", 2) == 0) {
            ucs_string_appendf(path, max, "%d", getpid());
            ++at;
        } else if (strncmp(at, "%h", 2) == 0) {
            ucs_string_appendf(path, max, "%s", ucs_get_host_name());
            ++at;
        } else {
            ucs_string_appendf(path, max, "%c", *at);
        }
    }
    return path;
}

FILE *ucs_open_output(const char *name, const char *mode)
{
    char path[PATH_MAX], cloexec_mode[8];

    if ((name[0] == '\0') || (strcasecmp(name, "stdout") == 0)) {
        return stdout;
    }
    if (strcasecmp(name, "stderr") == 0) {
        return stderr;
    }
    snprintf(cloexec_mode, sizeof(cloexec_mode), "%se", mode);
    return fopen(ucs_output_path(name, path, sizeof(path)), cloexec_mode);
}

void ucs_close_output(FILE *stream)
{
    if ((stream == stdout) || (stream == stderr)) {
        fflush(stream);
    } else {
        fclose(stream);
    }
}

ucs_status_t ucs_errno_status(int err)
{
    switch (err) {
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
        return UCS_ERR_NO_MEMORY;
    case EMFILE:
    case ENFILE:
    case EDQUOT:
    case EFBIG:
        return UCS_ERR_EXCEEDS_LIMIT;
    case EINVAL:
    case EBADF:
        return UCS_ERR_INVALID_PARAM;
    case EFAULT:
    case EADDRNOTAVAIL:
        return UCS_ERR_INVALID_ADDR;
    case EADDRINUSE:
    case EBUSY:
        return UCS_ERR_BUSY;
    case EEXIST:
        return UCS_ERR_ALREADY_EXISTS;
    case ENODEV:
        return UCS_ERR_NO_DEVICE;
    case ENOSYS:
    case EOPNOTSUPP:
    case EAFNOSUPPORT:
        return UCS_ERR_UNSUPPORTED;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ENETDOWN:
        return UCS_ERR_UNREACHABLE;
    case ECONNRESET:
    case ECONNABORTED:
    case EPIPE:
        return UCS_ERR_CONNECTION_RESET;
    case ENOTCONN:
        return UCS_ERR_NOT_CONNECTED;
    case ETIMEDOUT:
        return UCS_ERR_TIMED_OUT;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

static const char *ucs_sys_limit_hint(int resource, const char *what, const char *unit,
                                      unsigned scale)
{
    static __thread char hint[160];
    struct rlimit limit;

    if ((getrlimit(resource, &limit) != 0) || (limit.rlim_cur == RLIM_INFINITY)) {
        return NULL;
    }
    snprintf(hint, sizeof(hint), "; the limit on %s is %ju%s", what,
             (uintmax_t)limit.rlim_cur / scale, unit);
    return hint;
}

const char *ucs_errno_hint(int err)
{
    switch (err) {
    case EMFILE:
        return ucs_sys_limit_hint(RLIMIT_NOFILE, "open files (ulimit -n)", "", 1) ?: "";
    case ENFILE:
        return "; the host's limit on open files (sysctl fs.file-max) is reached";
    case ENOMEM:
        return ucs_sys_limit_hint(RLIMIT_AS, "address space (ulimit -v)", " KiB", UCS_KBYTE)
                   ?: "; check free memory, ulimit -d, ulimit -l and sysctl vm.max_map_count";
    case EFBIG:
        return ucs_sys_limit_hint(RLIMIT_FSIZE, "file size (ulimit -f)", " KiB", UCS_KBYTE) ?: "";
    case ENOBUFS:
        return "; check the limits on socket memory (sysctl net.ipv4.tcp_mem, net.core.optmem_max)";
    case EADDRNOTAVAIL:
        return "; the address is not this host's, or its ports (sysctl "
               "net.ipv4.ip_local_port_range) are used up";
    default:
        return "";
    }
}

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ  22
#define MADV_POPULATE_WRITE 23
#endif

/* The kernel reads the word, or ORs it with 0. So a bad address is an error, and not a signal. */
static bool ucs_touch(void *word, bool for_writing)
{
    static uint32_t unused;

    if (for_writing) {
        return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
                       FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
    }
    return (syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &unused, 0) >= 0) ||
           (errno == EAGAIN);
}

bool ucs_is_writable(void *address, size_t length)
{
    size_t page   = ucs_get_page_size();
    size_t before = (uintptr_t)address % page;

    for (size_t offset = 0; (length > 0) && (offset < before + length); offset += page) {
        if (!ucs_touch(UCS_PTR_BYTE_OFFSET(address, offset - before), true)) {
            return false;
        }
    }
    return true;
}

void ucs_prefault(void *address, size_t length, bool for_writing)
{
    size_t page   = ucs_get_page_size();
    size_t before = (uintptr_t)address % page;
    void *start   = UCS_PTR_BYTE_OFFSET(address, -before);

    if ((for_writing && (madvise(start, before + length, MADV_POPULATE_WRITE) == 0)) ||
        (madvise(start, before + length, MADV_POPULATE_READ) == 0)) {
        return;
    }

    /* Both came with Linux 5.14. A lock would fault them in too, but could not be undone. */
    for (size_t offset = 0; offset < before + length; offset += page) {
        void *word = UCS_PTR_BYTE_OFFSET(start, offset);

        if (!(for_writing && ucs_touch(word, true)) && !ucs_touch(word, false)) {
            return;
        }
    }
}
