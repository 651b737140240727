/*
 * main.cc - starts every test program: off the real network, and with a limit on each test.
 *
 * WEFT_TEST_NETNS=0 keeps the machine's network, which RDMA devices need. WEFT_TEST_TIMEOUT gives
 * the limit in seconds; 0 is none. WEFT_TEST_OLD_LINUX=1 refuses what Linux 4.18 lacks.
 * WEFT_TEST_FABRIC=PROFILE loads the simulated fabric in the place of rdma-core.
 */
#include "fabric.h"
#include "old_linux.h"
#include "test.h"

#include <cstring>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static bool write_file(const char *path, const std::string &text)
{
    int fd       = open(path, O_WRONLY | O_CLOEXEC);
    bool written = write(fd, text.data(), text.size()) == static_cast<ssize_t>(text.size());
    close(fd);
    return written;
}

static bool become_root_of_user_namespace()
{
    std::string uid = std::to_string(geteuid());
    std::string gid = std::to_string(getegid());

    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", "0 " + uid + " 1") &&
           write_file("/proc/self/gid_map", "0 " + gid + " 1");
}

static void raise_loopback()
{
    ifreq request     = {"lo"};
    request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;

    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCSIFFLAGS, &request) != 0) {
        perror("cannot bring up loopback; set WEFT_TEST_NETNS=0 to use the machine's network");
        exit(EXIT_FAILURE);
    }
    close(fd);
}

static bool is_set_to(const char *name, const char *value)
{
    const char *found = getenv(name);

    return found != nullptr && strcmp(found, value) == 0;
}

static void isolate_network()
{
    if (is_set_to("WEFT_TEST_NETNS", "0")) {
        return;
    }

    if (unshare(CLONE_NEWNET) == 0 ||
        (become_root_of_user_namespace() && unshare(CLONE_NEWNET) == 0)) {
        raise_loopback();
        bound_receive_buffers();
    } else {
        printf("No network namespace (%s): setting UCX_NET_DEVICES=lo\n", strerror(errno));
        setenv("UCX_NET_DEVICES", "lo", 1);
    }
}

/* Turns a hang into a failure that names its test. A timer, since a thread would upset fork. */
class watchdog : public testing::EmptyTestEventListener
{
    void OnTestStart(const testing::TestInfo &test) override
    {
        const char *limit = getenv("WEFT_TEST_TIMEOUT");

        snprintf(verdict, sizeof(verdict), "[  FAILED  ] %s.%s did not end in time\n",
                 test.test_suite_name(), test.name());
        signal(SIGALRM, expire);
        alarm(limit != nullptr ? strtoul(limit, nullptr, 10) : 120);
    }

    void OnTestEnd(const testing::TestInfo &) override
    {
        alarm(0);
        if (on_fabric()) {
            EXPECT_EQ(0u, SIMULATED(fabric_take_abuses)()) << "a real card would have refused";
        }
    }

    static void expire(int)
    {
        [[maybe_unused]] ssize_t written = write(STDOUT_FILENO, verdict, strlen(verdict));
        abort();
    }

    static inline char verdict[512];
};

int main(int argc, char **argv)
{
    /* Before googletest starts, since parameter lists look at the network's devices. */
    isolate_network();
    if (is_set_to("WEFT_TEST_OLD_LINUX", "1") && !act_as_old_linux()) {
        perror("WEFT_TEST_OLD_LINUX needs seccomp");
        return EXIT_FAILURE;
    }
    if (getenv("WEFT_TEST_FABRIC") != nullptr &&
        dlopen(".libs/libfabric_sim.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
        fprintf(stderr, "WEFT_TEST_FABRIC works only in the build folder: %s\n", dlerror());
        return EXIT_FAILURE;
    }
    testing::InitGoogleTest(&argc, argv);
    testing::UnitTest::GetInstance()->listeners().Append(new watchdog);
    log_capture::install();
    return RUN_ALL_TESTS();
}
