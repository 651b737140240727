/*
 * test_mm_containers.cc - shared memory between processes that share only some namespaces.
 */
#include "mm_node.h"

#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

constexpr size_t large = 30000;
constexpr int pod      = CLONE_NEWPID | CLONE_NEWNS;

bool enter(int namespaces)
{
    std::string uid_map = "0 " + std::to_string(geteuid()) + " 1";
    std::string gid_map = "0 " + std::to_string(getegid()) + " 1";
    bool own_users      = (namespaces & CLONE_NEWUSER) || (geteuid() != 0);

    if (unshare(namespaces | (own_users ? CLONE_NEWUSER : 0)) != 0) {
        return false;
    }
    if (own_users) {
        std::ofstream("/proc/self/setgroups") << "deny";
        std::ofstream("/proc/self/gid_map") << gid_map;
        if (!(std::ofstream("/proc/self/uid_map") << uid_map << std::flush).good()) {
            return false;
        }
    }
    return !(namespaces & CLONE_NEWNS) ||
           (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
}

/* Runs the body in new namespaces. Killing this process kills that one. */
struct container : child_process {
    container(int namespaces, const std::function<void(channel &)> &body)
        : child_process([=](channel &parent) {
              ASSERT_TRUE(enter(namespaces));

              /* Only a child enters a new pid namespace. No leak check can run once that has ended.
               */
              pid_t pid = fork();
              if (pid == 0) {
                  prctl(PR_SET_PDEATHSIG, SIGKILL);
                  if (namespaces & CLONE_NEWPID) {
                      mount("proc", "/proc", "proc", 0, nullptr);
                  }
                  body(parent);
                  _exit(testing::Test::HasFailure());
              }

              int status;
              _exit((waitpid(pid, &status, 0) != pid) || (status != 0));
          })
    {
    }
};

/* Runs the body with a /dev/shm and System V memory of its own. False if that is not allowed. */
bool on_a_fresh_host(const std::function<void()> &body)
{
    child_process host([&](channel &parent) {
        bool granted = enter(CLONE_NEWNS | CLONE_NEWIPC) &&
                       (mount("shm", "/dev/shm", "tmpfs", 0, nullptr) == 0);

        parent.send_value(granted);
        if (granted) {
            body();
        }
    });
    bool granted = host.recv_value<bool>();

    host.wait();
    return granted;
}

size_t files()
{
    return std::distance(std::filesystem::directory_iterator("/dev/shm"), {});
}

bool is_nudged(mm_node &node)
{
    pollfd event = {uct_ext_iface(node.iface)->nudge_fd, POLLIN};

    return poll(&event, 1, default_deadline * 1000) == 1;
}

void idle_until_killed(const std::string &tl, channel &parent)
{
    mm_node node(tl);

    parent.send_value(node.address());
    parent.recv();
}

} // namespace

MM_TEST_SUITE(mm_containers);

#define ON_A_FRESH_HOST(...)                           \
    if (!on_a_fresh_host(__VA_ARGS__)) {               \
        GTEST_SKIP() << "namespaces are refused here"; \
    }

TEST_P(mm_containers, share_memory_exactly_when_the_manual_says)
{
    auto try_with = [&](int namespaces, const std::string &dir) {
        bool shares_ipc = !(namespaces & CLONE_NEWIPC);
        bool has_door   = (dir == "/dev/shm") || ((dir == "auto") && shares_ipc);
        bool reachable =
            (shares_ipc || (GetParam() == "posix")) && (has_door || !(namespaces & CLONE_NEWNET));
        auto converse = [&](channel &other) {
            mm_node node(GetParam());

            other.send_value(node.address());
            ASSERT_EQ(reachable ? UCS_OK : UCS_ERR_UNREACHABLE,
                      node.try_connect(other.recv_value<mm_address>()));
            if (reachable) {
                EXPECT_EQ(UCS_OK, uct_ep_check(node.eps[0], 0, nullptr));
                node.progress();
                EXPECT_EQ(UCS_OK, mm_node::send(node.eps[0], 0, large));
                EXPECT_TRUE(node.sleep_until([&] { return node.received.size() == 1; }));
            }
            other.send();
            other.recv();
        };

        SCOPED_TRACE(dir + " " + std::to_string(namespaces));
        scoped_env setting("UCX_MM_DIR", dir);
        container child(namespaces, converse);
        converse(child);
    };

    ON_A_FRESH_HOST([&] {
        /* It is refused to a process with threads, and ThreadSanitizer starts one in each child. */
        child_process trial([](channel &parent) { parent.send_value(enter(CLONE_NEWUSER)); });
        if (trial.recv_value<bool>()) {
            try_with(CLONE_NEWUSER, "auto");
        }
        try_with(pod, "auto");
        try_with(pod | CLONE_NEWIPC, "auto");
        for (const char *dir : {"auto", "none", "/dev/shm", "/dev/shm/missing"}) {
            try_with(pod | CLONE_NEWNET, dir);
            try_with(pod | CLONE_NEWNET | CLONE_NEWIPC, dir);
        }
        EXPECT_EQ(0u, files());
    });
}

TEST_P(mm_containers, signals_nudges_and_deaths_cross_network_namespaces)
{
    ON_A_FRESH_HOST([&] {
        container child(pod | CLONE_NEWNET, [&](channel &parent) {
            mm_node node(GetParam());
            uct_ep_h ep = node.connect(parent.recv_value<mm_address>());
            size_t sent = mm_node::fill(ep, 0);
            mm_pending_sends last(ep, sent, sent + 1, 0);

            ASSERT_EQ(UCS_OK, uct_ep_pending_add(ep, &last, 0));
            ASSERT_EQ(UCS_OK, node.arm());
            parent.send();
            ASSERT_TRUE(node.is_signalled(default_deadline));
            node.drain();
            uct_ep_nudge(ep);
            parent.recv();
        });
        mm_node node(GetParam());

        /* This side never connects, so it has no lifeline but what /proc gives. */
        ASSERT_EQ(UCS_OK, node.arm());
        EXPECT_EQ(0u, files());
        child.send_value(node.address());
        child.recv();
        EXPECT_TRUE(node.is_signalled(default_deadline));
        node.drain();
        EXPECT_TRUE(is_nudged(node));

        EXPECT_FALSE(wait_until([&] { return node.drain(), node.sources_closed > 0; }, 0.6));
        child.kill();
        EXPECT_TRUE(node.sleep_until([&] { return node.sources_closed == 1; }));
    });
}

TEST_P(mm_containers, a_full_door_loses_no_signal)
{
    ON_A_FRESH_HOST([&] {
        child_process child([&](channel &parent) {
            ASSERT_TRUE(enter(CLONE_NEWNET));
            mm_node busy(GetParam()), other(GetParam());

            ASSERT_EQ(UCS_OK, other.arm());
            parent.send_value(busy.address());
            parent.send_value(other.address());
            parent.recv();
            EXPECT_TRUE(is_nudged(other));
        });
        mm_node node(GetParam());
        uct_ep_h busy  = node.connect(child.recv_value<mm_address>());
        uct_ep_h other = node.connect(child.recv_value<mm_address>());

        child.kill(SIGSTOP);
        for (int i = 0; i < 1000; ++i) { /* More than a socket queues. */
            uct_ep_nudge(busy);
        }
        uct_ep_nudge(other);
        child.kill(SIGCONT);
        child.send();
        child.wait();
    });
}

TEST_P(mm_containers, the_next_start_clears_the_doors_of_the_dead_and_no_other_file)
{
    ON_A_FRESH_HOST([&] {
        scoped_env setting("UCX_MM_DIR", "/dev/shm");
        child_process dead([&](channel &parent) { idle_until_killed(GetParam(), parent); });
        dead.recv();
        child_process stopped([&](channel &parent) { idle_until_killed(GetParam(), parent); });
        stopped.recv();

        std::string door = std::filesystem::directory_iterator("/dev/shm")->path();
        std::ofstream(door.substr(0, door.rfind('-')) + "-0000000000000001") << "no socket";

        /* This is how a network file system shows the door of a live process on another host. */
        door[strlen("/dev/shm/weft-door-")] =
            (door[strlen("/dev/shm/weft-door-")] == '0') ? '1' : '0';
        ASSERT_EQ(0, mknod(door.c_str(), S_IFSOCK | 0600, 0));
        dead.kill();
        stopped.kill(SIGSTOP);
        EXPECT_EQ(4u, files());
        mm_node(GetParam()).close();
        EXPECT_EQ(3u, files());
    });
}

TEST_P(mm_containers, the_next_start_clears_a_porch_that_was_never_attached_and_no_other_segment)
{
    ON_A_FRESH_HOST([&] {
        shmid_ds porch, info;
        {
            scoped_env setting("UCX_MM_DIR", "auto");
            mm_node node("posix");
            ASSERT_GE(shmctl(0, SHM_STAT, &porch), 0);
        }
        int mode     = porch.shm_perm.mode & 0777;
        int left     = shmget(IPC_PRIVATE, porch.shm_segsz, mode);
        int others[] = {shmget(IPC_PRIVATE, porch.shm_segsz + 1, mode),
                        shmget(IPC_PRIVATE, porch.shm_segsz, 0600),
                        shmget(1, porch.shm_segsz, IPC_CREAT | mode)};

        ASSERT_EQ(0, shmctl(left, IPC_STAT, &info));
        mm_node(GetParam()).close();
        EXPECT_NE(0, shmctl(left, IPC_STAT, &info));
        for (int id : others) {
            EXPECT_EQ(0, shmctl(id, IPC_STAT, &info));
        }
    });
}

TEST_P(mm_containers, a_directory_too_long_for_a_socket_stops_nothing)
{
    ON_A_FRESH_HOST([&] {
        for (size_t length : {71, 72, 200}) {
            std::string dir = "/dev/shm/" + std::string(length - strlen("/dev/shm/"), 'd');
            std::filesystem::create_directory(dir);
            scoped_env setting("UCX_MM_DIR", dir);
            mm_node node(GetParam());

            EXPECT_EQ(length > 71, std::filesystem::is_empty(dir)) << length;
            EXPECT_EQ(UCS_OK, mm_node::send(node.connect(node.address()), 0));
        }
    });
}
