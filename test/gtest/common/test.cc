/*
 * test.cc - the helpers that test.h declares.
 */
#include "test.h"
#include "fabric.h"
#include "old_linux.h"

#include <ucs/debug/log.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <dirent.h>
#include <fstream>
#include <future>
#include <linux/filter.h>
#include <mutex>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdexcept>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

bool wait_until(const std::function<bool()> &condition, double seconds)
{
    auto start = std::chrono::steady_clock::now();

    for (unsigned polls = 1; !condition(); polls++) {
        /* The process that we wait for may need this core. */
        if (polls % 16 == 0) {
            std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
            if (waited.count() > seconds) {
                return condition();
            }
            if (polls < 4096) {
                sched_yield();
            } else {
                usleep((waited.count() < 2) ? 1 : 1000);
            }
        }
    }
    return true;
}

static void set_variable(const std::string &name, const char *value)
{
    if (value != nullptr) {
        setenv(name.c_str(), value, 1);
    } else {
        unsetenv(name.c_str());
    }
}

scoped_env::scoped_env(const std::string &name, const char *value) : name(name)
{
    if (const char *old = getenv(name.c_str())) {
        saved = old;
    }
    set_variable(name, value);
}

scoped_env::scoped_env(const std::string &name, const std::string &value)
    : scoped_env(name, value.c_str())
{
}

scoped_env::~scoped_env()
{
    set_variable(name, saved ? saved->c_str() : nullptr);
}

static std::mutex log_lock;
static std::vector<std::string> *log_sink;

static ucs_log_func_rc_t on_log(const char *, unsigned, const char *, ucs_log_level_t level,
                                const ucs_log_component_config_t *, const char *format,
                                va_list args)
{
    char message[4096];

    if (level == UCS_LOG_LEVEL_FATAL) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    vsnprintf(message, sizeof(message), format, args);

    std::lock_guard<std::mutex> guard(log_lock);
    if (log_sink != nullptr) {
        log_sink->emplace_back(message);
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level <= UCS_LOG_LEVEL_WARN) {
        ADD_FAILURE() << "logged outside a log_capture: " << message;
    }
    return UCS_LOG_FUNC_RC_CONTINUE;
}

void log_capture::install()
{
    /* The thread that held the lock does not exist in a child. */
    pthread_atfork(nullptr, nullptr, [] { new (&log_lock) std::mutex; });
    ucs_log_push_handler(on_log);
}

log_capture::log_capture()
{
    std::lock_guard<std::mutex> guard(log_lock);
    outer    = log_sink;
    log_sink = &captured;
}

log_capture::~log_capture()
{
    std::lock_guard<std::mutex> guard(log_lock);
    log_sink = outer;
}

std::vector<std::string> log_capture::messages() const
{
    std::lock_guard<std::mutex> guard(log_lock);
    return captured;
}

std::string log_capture::text() const
{
    std::string all;
    for (const std::string &message : messages()) {
        all += message + "\n";
    }
    return all;
}

size_t log_capture::count(const std::string &part) const
{
    size_t found = 0;
    for (const std::string &message : messages()) {
        found += message.find(part) != std::string::npos;
    }
    return found;
}

bool log_capture::contains(const std::string &part) const
{
    return count(part) > 0;
}

/* Eight bytes at a time, and always inlined: tests are built without optimisation. */
static inline __attribute__((always_inline)) uint64_t pattern_word(uint64_t seed, size_t offset)
{
    uint64_t word = ((seed + 1) * 0x9e3779b97f4a7c15 + offset) * 0xd1342543de82ef95;
    return word ^ (word >> 29) ^ (word >> 56);
}

void pattern_fill(void *buffer, size_t length, uint64_t seed)
{
    auto *bytes   = static_cast<uint8_t *>(buffer);
    size_t offset = 0;

    for (; offset + 8 <= length; offset += 8) {
        uint64_t word = pattern_word(seed, offset);
        memcpy(bytes + offset, &word, 8);
    }
    if (offset < length) {
        uint64_t word = pattern_word(seed, offset);
        memcpy(bytes + offset, &word, length - offset);
    }
}

std::vector<uint8_t> pattern(size_t length, uint64_t seed)
{
    std::vector<uint8_t> bytes(length);
    pattern_fill(bytes.data(), length, seed);
    return bytes;
}

testing::AssertionResult pattern_check(const void *buffer, size_t length, uint64_t seed)
{
    std::vector<uint8_t> expected = pattern(length, seed);
    if (length == 0 || memcmp(buffer, expected.data(), length) == 0) {
        return testing::AssertionSuccess();
    }

    const auto *bytes = static_cast<const uint8_t *>(buffer);
    size_t offset     = 0;
    while (offset + 1 < length && bytes[offset] == expected[offset]) {
        offset++;
    }
    return testing::AssertionFailure() << "byte " << offset << " of " << length << " is "
                                       << +bytes[offset] << ", not " << +expected[offset];
}

static bool poll_input(int fd, double seconds)
{
    pollfd request = {fd, POLLIN, 0};
    return TEMP_FAILURE_RETRY(poll(&request, 1, static_cast<int>(seconds * 1000))) > 0;
}

static void send_all(int fd, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent = TEMP_FAILURE_RETRY(
            send(fd, static_cast<const char *>(data) + done, length - done, MSG_NOSIGNAL));
        if (sent < 0) {
            throw std::runtime_error("cannot send: the other process is gone");
        }
        done += sent;
    }
}

static void recv_all(int fd, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        if (!poll_input(fd, 2 * default_deadline)) {
            throw std::runtime_error("the other process sent nothing in time");
        }
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, static_cast<char *>(data) + done, length - done));
        if (got <= 0) {
            throw std::runtime_error("cannot receive: the other process is gone");
        }
        done += got;
    }
}

void channel::send(const void *data, size_t length)
{
    send_all(fd, &length, sizeof(length));
    send_all(fd, data, length);
}

void channel::send(const std::string &blob)
{
    send(blob.data(), blob.size());
}

std::string channel::recv()
{
    size_t length = 0;
    recv_all(fd, &length, sizeof(length));

    std::string blob(length, '\0');
    recv_all(fd, blob.data(), length);
    return blob;
}

bool channel::readable() const
{
    return poll_input(fd, 0);
}

[[noreturn]] static void run_child(const std::function<void(channel &)> &body, channel &parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        body(parent);
    } catch (const std::exception &error) {
        ADD_FAILURE() << "in the child: " << error.what();
    }
    fflush(nullptr);
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

child_process::child_process(const std::function<void(channel &)> &body)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        throw std::runtime_error(std::string("socketpair: ") + strerror(errno));
    }

    fflush(nullptr);
    id = fork();
    if (id < 0) {
        throw std::runtime_error(std::string("fork: ") + strerror(errno));
    }
    fd = ends[id == 0];
    close(ends[id != 0]);
    if (id == 0) {
        run_child(body, *this);
    }
}

child_process::~child_process()
{
    /* Younger children have inherited this end, so closing it would not be noticed. */
    shutdown(fd, SHUT_WR);
    if (stopped || testing::Test::HasFailure()) {
        kill();
    } else {
        wait();
    }
    close(fd);
}

pid_t child_process::pid() const
{
    return id;
}

void child_process::kill(int signal)
{
    if (exited()) {
        return;
    }

    if (on_fabric()) {
        SIMULATED(fabric_lock)();
    }
    ::kill(id, signal);
    if (signal == SIGKILL) {
        TEMP_FAILURE_RETRY(waitpid(id, nullptr, 0));
        status = 0;
    } else if (signal == SIGSTOP) {
        siginfo_t info;
        TEMP_FAILURE_RETRY(waitid(P_PID, id, &info, WSTOPPED | WEXITED | WNOWAIT));
    }
    if (on_fabric()) {
        SIMULATED(fabric_unlock)();
    }
    stopped = signal == SIGSTOP;
}

bool child_process::exited()
{
    int result;
    if (!status && waitpid(id, &result, WNOHANG) == id) {
        status = result;
        if (WIFSIGNALED(result)) {
            ADD_FAILURE() << "child " << id << " died: " << strsignal(WTERMSIG(result));
        } else if (result != 0) {
            ADD_FAILURE() << "child " << id << " failed with status " << WEXITSTATUS(result);
        }
    }
    return status.has_value();
}

bool child_process::wait(double seconds)
{
    if (!wait_until([this] { return exited() || (usleep(200), false); }, seconds)) {
        ADD_FAILURE() << "child " << id << " did not end in " << seconds << " seconds";
        kill();
        return false;
    }
    return status == 0;
}

bool refuse_syscall(long number, int error)
{
    sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<uint32_t>(error)),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog program = {std::size(filter), filter};

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

struct syscall_saboteur::state {
    std::promise<int> listener;
    std::atomic<long> calls_left{-1};
    std::atomic<int> victim{-1};

    void answer_calls()
    {
        int fd = listener.get_future().get();
        if (fd < 0) {
            return;
        }

        for (;;) {
            seccomp_notif call = {};
            if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) {
                continue;
            }

            seccomp_notif_resp answer = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
            bool allocates = call.data.nr != SYS_epoll_ctl || call.data.args[1] == EPOLL_CTL_ADD;
            if (allocates && calls_left-- == 0) {
                victim = call.data.nr;
                answer = {call.id, 0, -ENOMEM, 0};
            }
            ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
        }
    }
};

syscall_saboteur::syscall_saboteur() : shared(new state)
{
    std::vector<sock_filter> filter = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (uint32_t call :
         {SYS_openat,     SYS_read,           SYS_readlinkat,  SYS_newfstatat,
          SYS_getdents64, SYS_fcntl,          SYS_mmap,        SYS_mprotect,
          SYS_mbind,      SYS_memfd_create,   SYS_ftruncate,   SYS_fallocate,
          SYS_shmget,     SYS_shmat,          SYS_eventfd2,    SYS_epoll_create1,
          SYS_epoll_ctl,  SYS_timerfd_create, SYS_pidfd_open,  SYS_clone,
          SYS_clone3,     SYS_getrandom,      SYS_socket,      SYS_setsockopt,
          SYS_getsockopt, SYS_getsockname,    SYS_getpeername, SYS_bind,
          SYS_listen,     SYS_connect,        SYS_accept4,     SYS_sendto,
          SYS_sendmsg,    SYS_recvfrom,       SYS_recvmsg,     SYS_process_vm_readv}) {
        filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
        filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    sock_fprog program = {static_cast<unsigned short>(filter.size()), filter.data()};

    /* First, so that the filter does not apply to it. */
    std::thread(&state::answer_calls, shared).detach();
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int fd =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    shared->listener.set_value(fd);
    if (fd < 0) {
        throw std::runtime_error("seccomp is denied");
    }
}

void syscall_saboteur::arm(long calls)
{
    shared->victim     = -1;
    shared->calls_left = calls;
}

std::optional<int> syscall_saboteur::disarm()
{
    shared->calls_left = -1;
    int victim         = shared->victim;
    return (victim >= 0) ? std::optional(victim) : std::nullopt;
}

size_t open_descriptor_count()
{
    DIR *listing = opendir("/proc/self/fd");
    if (listing == nullptr) {
        throw std::runtime_error(std::string("/proc/self/fd: ") + strerror(errno));
    }

    size_t entries = 0;
    while (readdir(listing) != nullptr) {
        entries++;
    }
    closedir(listing);
    return entries - 3; /* ".", ".." and the listing itself */
}

void bound_receive_buffers()
{
    std::ofstream("/proc/sys/net/ipv4/tcp_rmem") << "4096 131072 6291456";
}
