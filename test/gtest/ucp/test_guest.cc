/*
 * test_guest.cc - living in somebody else's process: containers, signals, fork and limits.
 *
 * Whatever cannot be undone (a filter, a namespace, a limit) happens in a child.
 */
#include "ucp_test.h"

#include <common/old_linux.h>
#include <common/socket.h>

#include <atomic>
#include <cstring>
#include <dirent.h>
#include <fcntl.h>
#include <fstream>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

/* Make malloc fail on demand. A sanitizer brings a malloc of its own. */
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
#define OWN_MALLOC
#endif

namespace
{
thread_local long allocations_before_failure = -1;
std::atomic<long> live_blocks;
} // namespace

#ifdef OWN_MALLOC
extern "C" {
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static bool must_fail(bool new_block)
{
    if (allocations_before_failure >= 0 && allocations_before_failure-- == 0) {
        errno = ENOMEM;
        return true;
    }
    live_blocks += new_block;
    return false;
}

void *malloc(size_t size)
{
    return must_fail(true) ? nullptr : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return must_fail(true) ? nullptr : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return must_fail(old == nullptr) ? nullptr : __libc_realloc(old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return must_fail(true) ? nullptr : __libc_memalign(alignment, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = aligned_alloc(alignment, size);
    return (*block == nullptr) ? ENOMEM : 0;
}

void free(void *block)
{
    live_blocks -= (block != nullptr);
    __libc_free(block);
}
}
#endif

namespace
{
void refuse_cma(int error)
{
    REQUIRE(refuse_syscall(SYS_process_vm_readv, error) &&
            refuse_syscall(SYS_process_vm_writev, error));
}

/* Become root of a new user namespace, and enter the other namespaces that @a flags names. */
void enter(int flags)
{
    std::string uid = std::to_string(geteuid()), gid = std::to_string(getegid());
    REQUIRE(unshare(CLONE_NEWUSER | flags) == 0);
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << "0 " + uid + " 1";
    std::ofstream("/proc/self/gid_map") << "0 " + gid + " 1";
}

void mount_shm(const char *options)
{
    REQUIRE(mount("none", "/dev/shm", "tmpfs", 0, options) == 0);
}

bool possible(const std::function<void()> &attempt)
{
    child trial([&](side_channel &parent) {
        try {
            attempt();
            parent.send("yes");
        } catch (const std::runtime_error &) {
            parent.send("no");
        }
    });
    return trial.recv_away() == "yes";
}

#define NEED_SECCOMP()                                      \
    if (!possible([] { refuse_cma(EPERM); })) {             \
        GTEST_SKIP() << "seccomp filters are refused here"; \
    }

#define NEED_NAMESPACES()                                                                     \
    if (!possible([] { enter(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWPID), mount_shm(""); })) { \
        GTEST_SKIP() << "namespaces are refused here";                                        \
    }

/* One of two processes that move large data both ways, twice. */
void converse(
    side_channel &other, const std::function<void()> &half_way = [] {}, size_t large = 3 * MiB)
{
    node self;
    region heap(self, large, region::HEAP), allocated(self, large, region::ALLOCATED);
    for (const bytes &card : {self.address(), heap.describe(), allocated.describe()}) {
        other.send(card);
    }
    ucp_ep_h ep = self.connect(other.recv());
    window far_heap(ep, other.recv()), far_allocated(ep, other.recv());
    for (int half = 0; half < 2; ++half) {
        for (size_t size : {size_t(8), large, 200 * KiB, large}) {
            op send, recv;
            send.send(ep, noise(size, half), 1);
            EXPECT_BYTES(send.data, recv.recv(self, size, 1).received());
            EXPECT_OK(send.wait());
            for (window *far : {&far_heap, &far_allocated}) {
                EXPECT_OK(op().put(ep, send.data, far->base, far->rkey).wait());
                EXPECT_OK(op().flush(ep).wait());
                EXPECT_BYTES(send.data, op().get(ep, size, far->base, far->rkey).received());
            }
        }
        other.send();
        other.recv();
        if (half == 0) {
            half_way();
        }
    }
    EXPECT_LE(take_log().size(), 1u);
}

/* Each side runs in a child of its own, and is told which it is. */
void two_sides(const std::function<void(side_channel &other, int side)> &body)
{
    child first([&](side_channel &) {
        child second([&](side_channel &other) { body(other, 1); });
        body(second, 0);
        second.join();
    });
    first.join();
}

/* Start up, connect and send, with no allocation of the test's own. Undoes whatever worked. */
ucs_status_t try_session(
    const bytes &address, const std::function<void()> &before_closing = [] {})
{
    node::options options;
    ucp_context_h context;
    ucs_status_t status = ucp_init(&options.context, nullptr, &context);
    if (status != UCS_OK) {
        return status;
    }
    ucp_worker_h worker;
    if ((status = ucp_worker_create(context, &options.worker, &worker)) == UCS_OK) {
        ucp_ep_params_t params;
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address    = reinterpret_cast<const ucp_address_t *>(address.data());
        ucp_ep_h ep;
        if ((status = ucp_ep_create(worker, &params, &ep)) == UCS_OK) {
            ucp_request_param_t param = {};
            void *send                = ucp_tag_send_nbx(ep, "hello", 5, 1, &param);
            status = UCS_PTR_IS_PTR(send) ? (ucp_request_free(send), UCS_OK) : UCS_PTR_STATUS(send);
            ucs_status_t flushed = ucp_ep_flush(ep);
            status               = (status == UCS_OK) ? flushed : status;
            before_closing();
            ucp_ep_destroy(ep);
        }
        ucp_worker_destroy(worker);
    }
    ucp_cleanup(context);
    return status;
}
} // namespace

/* Default settings, which is what a user in a container has. */
struct container : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("TLS", nullptr);
        configure("NET_DEVICES", "lo");
    }
};
UCP_INSTANTIATE(container, ON_CMA);

TEST_P(container, data_moves_when_cma_is_refused_from_the_start)
{
    NEED_SECCOMP();
    for (int refusing : {1, 3}) {
        two_sides([&](side_channel &other, int side) {
            if (refusing & (1 << side)) {
                refuse_cma(refusing == 1 ? EPERM : ENOSYS);
            }
            converse(other);
        });
    }
}

TEST_P(container, data_moves_when_all_that_linux_4_18_lacks_is_refused)
{
    NEED_SECCOMP();
    for (const char *transports : {"posix,cma,self", "tcp,self"}) {
        configure("TLS", transports);
        two_sides([](side_channel &other, int) {
            REQUIRE(act_as_old_linux());
            REQUIRE(syscall(SYS_pidfd_open, getpid(), 0) < 0 && errno == ENOSYS);
            converse(other);
        });
    }
}

TEST_P(container, data_moves_when_cma_is_refused_later)
{
    NEED_SECCOMP();
    configure("ZCOPY_THRESH", "64k");
    for (const char *scheme : {"auto", "get_zcopy", "put_zcopy"}) {
        configure("RNDV_SCHEME", scheme);
        for (int refusing : {1, 3}) {
            SCOPED_TRACE(testing::Message() << scheme << ", refusing " << refusing);
            two_sides([&](side_channel &other, int side) {
                converse(other, [&] { (refusing & (1 << side)) ? refuse_cma(EPERM) : void(); });
            });
        }
    }
}

TEST_P(container, data_moves_between_user_namespaces)
{
    NEED_NAMESPACES();
    two_sides([](side_channel &other, int) {
        enter(0);
        converse(other);
    });
}

TEST_P(container, data_moves_between_pid_ipc_and_mount_namespaces)
{
    NEED_NAMESPACES();
    two_sides([](side_channel &other, int) {
        enter(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS);
        mount_shm("");
        child init([&](side_channel &) {
            /* Where part of /proc is masked, the kernel refuses this; both cases occur in use. */
            mount("proc", "/proc", "proc", 0, nullptr);
            converse(other);
        });
        init.join();
    });
}

TEST_P(container, data_moves_when_the_shm_mount_is_tiny_and_full)
{
    NEED_NAMESPACES();
    child host([](side_channel &) {
        enter(CLONE_NEWNS);
        mount_shm("size=1m");
        std::ofstream("/dev/shm/filler") << bytes(2 * MiB, 'f');
        two_sides([](side_channel &other, int) { converse(other); });
    });
    host.join();
}

TEST_P(container, a_kill_at_any_moment_leaves_no_file_and_no_segment_past_the_next_start)
{
    NEED_NAMESPACES();
    child host([](side_channel &) {
        enter(CLONE_NEWNS | CLONE_NEWIPC);
        mount_shm("");
        for (int delay = 0; delay < 40; ++delay) {
            child victim([](side_channel &parent) {
                for (parent.send();;) {
                    node near, far;
                    region memory(far, MiB, region::ALLOCATED);
                    transfer(near.connect(far.address()), far, 100000);
                }
            });
            victim.recv_away();
            usleep(delay * delay * 5);
        }
        dirent **files;
        EXPECT_EQ(2, scandir("/dev/shm", &files, nullptr, nullptr));
        std::make_unique<node>().reset();
        std::ifstream segments("/proc/sysvipc/shm");
        std::string line;
        EXPECT_FALSE(std::getline(segments, line) && std::getline(segments, line)) << line;
    });
    host.join();
}

UCP_SUITE(guest, ON_CMA | ON_NET);

TEST_P(guest, installs_no_signal_handler_and_its_descriptors_close_on_exec)
{
    child fresh([](side_channel &) {
        struct sigaction before[NSIG] = {}, after = {};
        std::vector<bool> was_open;
        for (int number = 1; number < SIGRTMIN - 2; ++number) {
            sigaction(number, nullptr, &before[number]);
        }
        for (int fd = 0; fd < 200; ++fd) {
            was_open.push_back(fcntl(fd, F_GETFD) >= 0);
        }
        node::options options;
        options.context.features |= UCP_FEATURE_WAKEUP;
        node near(options), far(options);
        region memory(far, 64, region::ALLOCATED);
        transfer(near.connect(far.address()), far, MiB);
        for (int number = 1; number < SIGRTMIN - 2; ++number) {
            sigaction(number, nullptr, &after);
            EXPECT_EQ(before[number].sa_handler, after.sa_handler) << strsignal(number);
        }
        for (int fd = 0; fd < 200; ++fd) {
            EXPECT_TRUE(was_open[fd] || fcntl(fd, F_GETFD) != 0) << "descriptor " << fd;
        }
    });
    fresh.join();
}

TEST_P(guest, works_under_a_storm_of_signals)
{
    /* Verbs are tested on an emulated CPU, which the signals keep busy. */
    size_t large = contains(GetParam(), "_v") ? 512 * KiB : 3 * MiB;
    two_sides([large](side_channel &other, int) {
        struct sigaction action = {};
        action.sa_handler       = [](int) {};
        sigaction(SIGALRM, &action, nullptr);
        itimerval often = {{0, 200}, {0, 200}};
        setitimer(ITIMER_REAL, &often, nullptr);
        converse(
            other, [] {}, large);
    });
}

TEST_P(guest, a_forked_child_makes_its_own_context_and_the_parent_goes_on)
{
    connect();
    transfer(ep, *receiver, MiB);
    bytes address = receiver->address();
    op across;
    across.send(ep, noise(MiB), 2);
    settle();
    child forked([&](side_channel &) {
        node self;
        ucp_ep_h own = self.connect(address);
        EXPECT_OK(op().send_sync(own, noise(MiB, 1), 1).wait());
        EXPECT_OK(self.close(own));
    });
    EXPECT_BYTES(noise(MiB, 1), op().recv(*receiver, MiB, 1).received());
    forked.join();
    EXPECT_BYTES(across.data, op().recv(*receiver, MiB, 2).received());
    EXPECT_OK(across.wait());
}

TEST_P(guest, a_forked_child_does_not_hide_its_parents_death)
{
    int held[2];
    REQUIRE(pipe(held) == 0);
    child peer([&](side_channel &parent) {
        node self;
        parent.send(self.address());
        REQUIRE_OK(op().recv(self, 8, 0).wait());
        if (char end; fork() == 0) {
            close(held[1]);
            _exit(read(held[0], &end, 1));
        }
        parent.send();
        parent.recv();
    });
    node self;
    ucp_ep_h ep = self.connect(peer.recv(), UCP_ERR_HANDLING_MODE_PEER);
    EXPECT_OK(op().send_sync(ep, "hello", 0).wait());
    peer.recv();
    peer.kill();
    EXPECT_TRUE(progress_until([&] { return !self.failures.empty(); }, 5));
    close(held[0]);
    close(held[1]);
}

/* Each test runs in a child, which visits a server while something is in short supply. */
struct shortage : ucp_test {
    static void with_server(const std::function<void(const bytes &address)> &body)
    {
        two_sides([&](side_channel &other, int side) {
            if (side == 1) {
                node server;
                other.send(server.address());
                other.recv();
                transfer(server.connect(server.address()), server, 8);
                take_log();
                return;
            }
            body(other.recv_away());
            other.send();
        });
    }

    static bool mentions(const std::vector<std::string> &log, const char *limit)
    {
        return contains(testing::PrintToString(log), limit);
    }
};
UCP_INSTANTIATE(shortage, ON_CMA | ON_NET);

TEST_P(shortage, of_descriptors_names_the_limit_and_leaks_none)
{
    with_server([](const bytes &address) {
        REQUIRE_OK(try_session(address));
        size_t before = open_descriptor_count();
        rlimit usual;
        getrlimit(RLIMIT_NOFILE, &usual);
        ucs_status_t status = UCS_ERR_LAST;
        for (rlim_t limit = 0; status != UCS_OK; ++limit) {
            ASSERT_LT(limit, 100u);
            rlimit tight = {limit, usual.rlim_max};
            setrlimit(RLIMIT_NOFILE, &tight);
            status = try_session(address);
            setrlimit(RLIMIT_NOFILE, &usual);
            std::vector<std::string> log = take_log();
            EXPECT_TRUE(status == UCS_OK || mentions(log, "ulimit -n"))
                << limit << ": " << testing::PrintToString(log);
            EXPECT_EQ(before, open_descriptor_count()) << "with a limit of " << limit;
        }
    });
}

TEST_P(shortage, of_memory_at_each_allocation_in_turn_leaks_nothing)
{
#ifndef OWN_MALLOC
    GTEST_SKIP() << "the sanitizer owns malloc";
#endif
    with_server([](const bytes &address) {
        REQUIRE_OK(try_session(address));
        size_t descriptors = open_descriptor_count();
        long blocks        = live_blocks;
        unsigned failures  = 0;
        for (long turn = 0, unused = -1; unused < 0; ++turn) {
            allocations_before_failure = turn;
            ucs_status_t status        = try_session(address);
            unused                     = allocations_before_failure;
            allocations_before_failure = -1;
            failures += (status != UCS_OK);
            take_log();
            EXPECT_LE(live_blocks.load() - blocks, 0) << "allocation " << turn;
            EXPECT_EQ(descriptors, open_descriptor_count()) << "allocation " << turn;
        }
        EXPECT_GT(failures, 5u);
    });
}

TEST_P(shortage, that_fails_each_kind_of_system_call_is_explained_and_leaks_nothing)
{
    NEED_SECCOMP();
    with_server([](const bytes &address) {
        for (long call :
             {SYS_memfd_create, SYS_ftruncate, SYS_fallocate, SYS_eventfd2, SYS_epoll_create1,
              SYS_epoll_ctl, SYS_timerfd_create, SYS_socket, SYS_bind, SYS_listen, SYS_connect,
              SYS_pidfd_open, SYS_clone3, SYS_getrandom}) {
            child trial([&](side_channel &) {
                REQUIRE(refuse_syscall(call, ENOMEM));
                try_session(address);
                take_log();
                size_t before       = open_descriptor_count();
                ucs_status_t status = try_session(address);
                EXPECT_TRUE(!take_log().empty() || status == UCS_OK) << "system call " << call;
                EXPECT_EQ(before, open_descriptor_count()) << "system call " << call;
            });
            trial.join();
        }
    });
}

TEST_P(shortage, that_fails_each_system_call_in_turn_is_explained_and_leaks_nothing)
{
    if (sanitized() || !can_intercept_syscalls()) {
        GTEST_SKIP() << "it takes seccomp and Linux 5.5, and a sanitizer needs its calls to work";
    }
    with_server([](const bytes &address) {
        syscall_saboteur saboteur;
        REQUIRE_OK(try_session(address));
        size_t descriptors = open_descriptor_count();
        long blocks        = live_blocks;
        unsigned failures  = 0;
        for (long turn = 0;; ++turn) {
            saboteur.arm(turn);
            ucs_status_t status       = try_session(address, [&] { saboteur.disarm(); });
            std::optional<int> victim = saboteur.disarm();
            if (!victim) {
                EXPECT_OK(status);
                break;
            }

            failures += (status != UCS_OK);
            bool is_explained = !take_log().empty();
            EXPECT_LE(live_blocks.load() - blocks, 0) << "turn " << turn << ", call " << *victim;
            EXPECT_EQ(descriptors, open_descriptor_count())
                << "turn " << turn << ", call " << *victim;
            EXPECT_TRUE(status == UCS_OK || is_explained)
                << "turn " << turn << ", call " << *victim;
        }
        EXPECT_GT(failures, 5u);
    });
}

TEST_P(shortage, at_the_receiver_fails_the_sender_that_it_cannot_answer)
{
    if (on(ON_NET)) {
        GTEST_SKIP() << "a network's answer needs no new descriptor";
    }
    two_sides([](side_channel &other, int side) {
        node self;
        if (side == 0) {
            ucp_ep_h ep = self.connect(other.recv());
            other.recv();
            EXPECT_OK(op().send(ep, "small", 1).wait());
            EXPECT_EQ(UCS_ERR_CONNECTION_RESET, op().send(ep, noise(MiB), 2).wait());
            other.send();
            return;
        }

        rlimit usual;
        getrlimit(RLIMIT_NOFILE, &usual);
        rlimit tight = {3, usual.rlim_max};
        other.send(self.address());
        setrlimit(RLIMIT_NOFILE, &tight);
        other.send();
        EXPECT_EQ("small", op().recv(self, 5, 1).received());
        other.recv();
        setrlimit(RLIMIT_NOFILE, &usual);
        EXPECT_TRUE(mentions(take_log(), "ulimit -n"));
    });
}

TEST_P(shortage, of_ports_names_the_limit_and_leaks_nothing)
{
    NEED_NAMESPACES();
    if (GetParam() != "tcp,self") {
        GTEST_SKIP() << "only TCP needs ports";
    }
    child host([](side_channel &) {
        enter(CLONE_NEWNET);
        REQUIRE(system("PATH=$PATH:/usr/sbin:/sbin ip link set lo up") == 0);
        with_server([](const bytes &address) {
            /* The server has taken one port of the old range. A worker needs one, and a dial. */
            auto allow_ports = [](int count) {
                std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "2000 " << 2001 + count;
            };
            REQUIRE_OK(try_session(address));
            raw_socket taken[2];
            taken[0].bind(loopback(2000));
            taken[1].bind(loopback(2001));
            size_t before = open_descriptor_count();
            for (int ports : {0, 1}) {
                allow_ports(ports);
                EXPECT_NE(UCS_OK, try_session(address)) << ports;
                EXPECT_TRUE(mentions(take_log(), "ip_local_port_range")) << ports;
                EXPECT_EQ(before, open_descriptor_count()) << ports;
            }
            allow_ports(10);
            EXPECT_OK(try_session(address));
        });
    });
    host.join();
}
