/*
 * test_status.cc - ucx_info --status on jobs that are stuck, busy, or out of reach.
 */
#include "ucp_scene.h"

#include <tools/tool.h>
#include <ucp/worker/status_wire.h>
#include <ucs/sys/checksum.h>

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

namespace
{

std::string pid_of(const child &process)
{
    return std::to_string(process.process.pid());
}

outcome status(const std::string &arguments)
{
    return run("ucx_info --status " + arguments);
}

/* Asks until the output has this in it, since a loaded machine may be slow to answer. */
outcome status_with(const std::string &part, const std::string &arguments)
{
    outcome result;

    EXPECT_TRUE(wait_until([&] { return has((result = status(arguments)).out, part); }))
        << part << "\n"
        << result;
    return result;
}

#define EXPECT_SAYS(result, part) EXPECT_TRUE(has((result).out, (part))) << (result)

using rank_body = std::function<void(side_channel &test, node &self, ucp_ep_h ep)>;

/* Two connected processes. Each body tells the test when it is ready, and then waits. */
struct job {
    job(const rank_body &first_body, const rank_body &second_body)
        : first(rank(first_body)), second(rank(second_body))
    {
        bytes address = first.recv_away();

        first.send(second.recv_away());
        second.send(address);
        first.recv_away();
        second.recv_away();
    }

    /* A rank that ran on would see the other one's end, and fail. */
    ~job()
    {
        first.kill(SIGSTOP);
    }

    static std::function<void(side_channel &)> rank(const rank_body &body)
    {
        return [body](side_channel &test) {
            node self;

            test.send(self.address());
            body(test, self, self.connect(test.recv()));
        };
    }

    child first, second;
};

void poll_on(side_channel &test)
{
    test.send();
    for (;;) {
        progress();
    }
}

void compute_on(side_channel &test)
{
    test.send();
    for (;;) {
        pause();
    }
}

void send_tag_7(side_channel &test, node &, ucp_ep_h ep)
{
    op send;

    send.send_sync(ep, noise(100), 7);
    poll_on(test);
}

void greet_and_await_tag_6(side_channel &test, node &self, ucp_ep_h ep)
{
    op receive;

    REQUIRE_OK(op().send(ep, "hello", 1).wait());
    receive.recv(self, 200, 6);
    poll_on(test);
}

void take_greeting(side_channel &test, node &self, ucp_ep_h ep)
{
    op().recv(self, 5, 1).received();
    poll_on(test);
}

bool shell(const std::string &script)
{
    return system(("PATH=$PATH:/usr/sbin:/sbin; set -e; " + script).c_str()) == 0;
}

/* Runs the body with a network and processes of its own. False if that is refused here. */
bool in_lab(const std::function<void()> &body)
{
    const int flags = CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID;
    child lab([&](side_channel &test) {
        uid_t uid = geteuid();
        gid_t gid = getegid();

        if (unshare(flags) != 0 &&
            !(unshare(flags | CLONE_NEWUSER) == 0 &&
              std::ofstream("/proc/self/setgroups") << "deny" << std::flush &&
              std::ofstream("/proc/self/uid_map") << "0 " << uid << " 1" << std::flush &&
              std::ofstream("/proc/self/gid_map") << "0 " << gid << " 1" << std::flush)) {
            return test.send("no");
        }
        child([&](side_channel &) {
            bool can =
                mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                mount("proc", "/proc", "proc", 0, nullptr) == 0 &&
                shell("exec 2>&-; ip link set lo up; ip link add eth0 type veth peer name eth1;"
                      "ip link del eth0");

            test.send(can ? "yes" : "no");
            if (can) {
                body();
            }
        }).join();
    });
    bool can = lab.recv_away() == "yes";

    lab.join();
    return can;
}

UCP_SUITE(status_of, ON_CMA | ON_NET);

TEST_P(status_of, a_wrong_tag_names_both_tags_and_shows_both_sides)
{
    job stuck(send_tag_7, [](side_channel &test, node &self, ucp_ep_h) {
        op near, far;

        far.recv(self, 300, 0xf8);
        near.recv(self, 200, 6);
        self.await_message(7);
        poll_on(test);
    });
    std::string sender = "process " + pid_of(stuck.first) + " on this host";
    outcome result = status_with("no receive", pid_of(stuck.first) + " " + pid_of(stuck.second));

    EXPECT_EQ(1, result.status);
    EXPECT_EQ(0u, result.out.find("! Process " + pid_of(stuck.second))) << result;
    EXPECT_SAYS(result, "a receive for tag 0x6 (mask 0xffffffffffffffff) has waited");
    EXPECT_SAYS(result, "beside a message with tag 0x7 from " + sender);
    EXPECT_SAYS(result, "tag send of 100 bytes, tag 0x7, with process " + pid_of(stuck.second) +
                            " on this host: waiting for its receiver");
    EXPECT_SAYS(result, "peers: 1, unfinished: 1, posted: 0, unexpected: 0; sent 1 messages");
    EXPECT_SAYS(result, "; it sent 1 messages, 100 bytes");
    EXPECT_SAYS(result, "messages: " + split(GetParam(), ',')[0]);

    std::string facts = query_json(
        status_with("tag_mismatch", "--json " + pid_of(stuck.second)).out,
        "j[\"findings\"][0][\"kind\"], [(w[\"posted\"][\"count\"], w[\"peers\"][0][\"pid\"], "
        "w[\"unexpected\"][\"listed\"][0][\"bytes\"]) for w in j[\"workers\"]]");
    EXPECT_TRUE(facts.empty() || facts == "tag_mismatch [(2, " + pid_of(stuck.first) + ", 100)]")
        << facts;
}

TEST_P(status_of, a_stopped_peer_is_named_and_then_its_death)
{
    job stuck(take_greeting, greet_and_await_tag_6);
    std::string peer = "its peer, process " + pid_of(stuck.first) + " on ";

    EXPECT_EQ(0, status_with("Nothing looks wrong", pid_of(stuck.second)).status);
    stuck.first.kill(SIGSTOP);
    EXPECT_EQ(1, status_with(peer + "this host, is stopped", pid_of(stuck.second)).status);
    status_with("it is stopped, by a signal", pid_of(stuck.first));
    stuck.first.kill();

    /* On verbs, only silence tells of a death. */
    status_with(contains(GetParam(), "_v") ? "has failed: Endpoint timeout" : ", is gone",
                pid_of(stuck.second));
}

TEST_P(status_of, a_program_that_computes_lists_so_many_of_each_kind_and_counts_the_rest)
{
    for (size_t count : {UCP_STATUS_MAX_LISTED, UCP_STATUS_MAX_LISTED + 1}) {
        job busy(
            [&](side_channel &test, node &, ucp_ep_h ep) {
                std::deque<op> sends;

                while (sends.size() < count) {
                    sends.emplace_back().send_sync(ep, "x", sends.size());
                }
                poll_on(test);
            },
            [&](side_channel &test, node &self, ucp_ep_h) {
                std::deque<op> receives;

                /* The messages pass these, which moves them into an index. */
                while (receives.size() < count) {
                    receives.emplace_back().recv(self, 2, 1000 + receives.size() / 2);
                }
                self.await_message(count - 1);
                compute_on(test);
            });
        outcome result = status_with(
            "outside the library\n  peers: 1, unfinished: 0, posted: " + std::to_string(count) +
                ", unexpected: " + std::to_string(count),
            pid_of(busy.first) + " " + pid_of(busy.second));
        std::vector<std::string> lines = split(result.out, '\n');

        for (const char *start :
             {"    tag send of 1 ", "    tag receive of 2 ", "    message of"}) {
            EXPECT_EQ(UCP_STATUS_MAX_LISTED,
                      std::count_if(lines.begin(), lines.end(),
                                    [&](const std::string &line) { return line.find(start) == 0; }))
                << result;
        }
        EXPECT_EQ((count > UCP_STATUS_MAX_LISTED) ? 3 : 0,
                  std::count(lines.begin(), lines.end(), "    and 1 more"));
    }
}

TEST_P(status_of, traffic_shows_rates_and_is_not_disturbed)
{
    auto play = [](side_channel &test, node &self, ucp_ep_h ep) {
        dice random(1);

        test.send();
        for (uint64_t turn = 0;; turn++) {
            size_t size = random.size();
            op send, receive;

            receive.recv(self, size, turn);
            send.send(ep, noise(size, turn), turn);
            REQUIRE(same_bytes(noise(size, turn), receive.received()));
            REQUIRE_OK(send.wait());
        }
    };
    job busy(play, play);
    tool watch("ucx_info --status --watch " + pid_of(busy.first));

    EXPECT_TRUE(wait_until([&] { return has(watch.out(), " bytes a second)"); })) << watch.out();
    EXPECT_FALSE(has(watch.out(), "(0 messages")) << watch.out();
    EXPECT_FALSE(busy.first.process.exited() || busy.second.process.exited());
}

UCP_SUITE(status_tool, ON_CMA);

TEST_P(status_tool, with_no_pid_finds_every_job_and_names_a_cut_link)
{
    bool has_run = in_lab([] {
        EXPECT_SAYS(status(""), "You have no Weft process");

        job wrong(send_tag_7, [](side_channel &test, node &self, ucp_ep_h) {
            op receive;

            receive.recv(self, 100, 6);
            poll_on(test);
        });
        job paused(take_greeting, greet_and_await_tag_6);
        paused.first.kill(SIGSTOP);

        configure("TLS", "tcp");
        configure("NET_DEVICES", "eth0");
        auto host = [](side_channel &test) {
            REQUIRE(unshare(CLONE_NEWNET) == 0);
            test.send();

            bytes number = test.recv();
            REQUIRE(shell("ip addr add 10.7.0." + number + "/24 dev eth0; ip link set eth0 up;" +
                          "until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done"));
            node self;
            test.send(self.address());

            ucp_ep_h ep = self.connect(test.recv());
            op first, second;
            first.send(ep, "before", 1);
            op().recv(self, 6, 1).received();
            test.send();
            test.recv();
            REQUIRE(number == "1" || shell("ip link set eth0 down"));
            test.send();
            test.recv();
            second.send_sync(ep, "after", 2);
            poll_on(test);
        };
        child west(host), east(host);
        auto step = [&](const bytes &for_west, const bytes &for_east) {
            west.send(for_west);
            east.send(for_east);
            return std::pair{west.recv_away(), east.recv_away()};
        };

        west.recv_away();
        east.recv_away();
        REQUIRE(shell("ip link add eth0 netns " + pid_of(west) +
                      " type veth peer name eth0 netns " + pid_of(east)));
        auto addresses = step("1", "2");
        step(addresses.second, addresses.first);
        step("", "");
        step("", "");

        outcome result =
            status_with("the link to process " + pid_of(east) + " on this host (tcp 10.7.0.2:", "");
        EXPECT_EQ(1, result.status);
        EXPECT_SAYS(result, "has been down for");
        EXPECT_SAYS(result, "! Process " + pid_of(paused.first) + " (test_ucp): it is stopped");
        EXPECT_SAYS(result, "! Process " + pid_of(wrong.second) + " (test_ucp): a receive for tag");
    });

    if (!has_run) {
        GTEST_SKIP() << "namespaces, mounts or veth devices are refused, or ip(8) is missing";
    }
}

TEST_P(status_tool, shows_each_rail_of_a_peer)
{
    bool has_run = in_lab([] {
        configure("TLS", "tcp");
        auto host = [](side_channel &test) {
            REQUIRE(unshare(CLONE_NEWNET) == 0);
            test.send();
            REQUIRE(
                shell("for n in 0 1 2; do ip addr add 10.7.$n." + test.recv() +
                      "/24 dev eth$n; ip link set eth$n up; done; for n in 0 1 2; do "
                      "until ip link show eth$n | grep -q 'state UP'; do sleep 0.01; done; done"));
            node self;
            test.send(self.address());

            for (ucp_ep_h ep = self.connect(test.recv());;) {
                op send;

                send.send(ep, bytes(MiB, 'x'), 1);
                op().recv(self, MiB, 1).received();
                REQUIRE_OK(send.wait());
            }
        };
        child west(host), east(host);

        west.recv_away();
        east.recv_away();
        REQUIRE(shell("for n in 0 1 2; do ip link add eth$n netns " + pid_of(west) +
                      " type veth peer name eth$n netns " + pid_of(east) + "; done"));
        west.send("1");
        east.send("2");
        bytes address = west.recv_away();
        west.send(east.recv_away());
        east.send(address);

        /* The lane has one of the three links, and each rail the addresses of its own. */
        outcome result;
        EXPECT_TRUE(wait_until([&] {
            int count = 0;

            result = status(pid_of(west));
            for (std::string n : {"0", "1", "2"}) {
                count += has(result.out, "  rail: tcp/eth" + n + ", 10.7." + n + ".1:");
            }
            return count == 2;
        })) << result;
        west.kill(SIGSTOP); /* or it would fail when the other is killed */
    });

    if (!has_run) {
        GTEST_SKIP() << "namespaces, mounts or veth devices are refused, or ip(8) is missing";
    }
}

TEST_P(status_tool, reaches_a_sleeper_and_a_worker_with_threads_and_skips_a_forked_child)
{
    child process([](side_channel &test) {
        node sleeper(with_wakeup()), shared(with_thread_mode(UCS_THREAD_MODE_MULTI));
        child_process forked([](channel &parent) { parent.recv(); });

        test.send(std::to_string(forked.pid()));
        for (;;) {
            if (ucp_worker_progress(sleeper.worker) == 0) {
                ucp_worker_wait(sleeper.worker);
            }
        }
    });

    EXPECT_TRUE(fails("ucx_info --status " + process.recv_away(), 1, "has no Weft worker"));
    outcome result = status_with("Nothing looks wrong", pid_of(process));
    EXPECT_SAYS(result, "outside the library");
    status_with("sleeping between events", pid_of(process));
}

/* The thread is the lock's favourite, and the call that the helper finds it in is its last. */
TEST_P(status_tool, is_answered_when_a_long_call_of_a_shared_worker_ends)
{
    child process([](side_channel &test) {
        node self(with_thread_mode(UCS_THREAD_MODE_MULTI));
        ucp_tag_recv_info_t info;
        generic_bytes generic;
        op receive;

        REQUIRE_OK(op().send(self.connect(self.address()), "hello", 1).wait());
        self.await_message(1);
        for (int i = 0; i < 4096; i++) {
            progress();
            ucp_tag_probe_nb(self.worker, 2, FULL_TAG, 0, &info);
        }
        generic.on_call = [&, is_first = true]() mutable {
            if (std::exchange(is_first, false)) {
                test.send();
                test.recv_away();
            }
        };
        receive.datatype(generic.type).recv(self, 5, 1);
        compute_on(test);
    });

    process.recv_away();
    EXPECT_SAYS(status(pid_of(process)), "it may be in a callback");
    process.send();
    process.recv_away();

    /* The tool would ring again, so this looks at the report itself. */
    EXPECT_TRUE(wait_until([&] {
        namespace fs = std::filesystem;
        std::error_code closed;

        for (const auto &fd : fs::directory_iterator("/proc/" + pid_of(process) + "/fd")) {
            if (has(fs::read_symlink(fd, closed), "weft-status")) {
                return fs::file_size(fd) > 0;
            }
        }
        return false;
    }));
}

TEST_P(status_tool, watches_until_the_last_process_has_ended)
{
    job stuck(take_greeting, greet_and_await_tag_6);
    tool watch("ucx_info --status --watch " + pid_of(stuck.first) + " " + pid_of(stuck.second));

    REQUIRE(wait_until([&] { return has(watch.out(), "Peers"); }));
    stuck.first.kill();
    EXPECT_TRUE(wait_until([&] { return has(watch.out(), ", is gone"); })) << watch.out();
    stuck.second.kill();

    outcome result = watch.wait();
    EXPECT_EQ(1, result.status);
    EXPECT_TRUE(has(result.err, "have ended")) << result;
}

TEST_P(status_tool, gives_up_on_a_worker_that_cannot_answer_and_harms_none)
{
    child limited([](side_channel &test) {
        node self;
        rlimit none = {0, 0};

        REQUIRE(setrlimit(RLIMIT_FSIZE, &none) == 0);
        poll_on(test);
    });
    configure("HELPER", "n");
    child away([](side_channel &test) {
        node self;
        compute_on(test);
    });
    limited.recv_away();
    away.recv_away();

    outcome result = status(pid_of(limited) + " " + pid_of(away));
    EXPECT_EQ(1, result.status);
    EXPECT_SAYS(result, pid_of(limited) + " (test_ucp): it gives no answer");
    EXPECT_SAYS(result, pid_of(away) + " (test_ucp): it gives no answer");
    EXPECT_FALSE(limited.process.exited());
}

TEST_P(status_tool, prints_no_control_character_of_another_process)
{
    child process([](side_channel &test) {
        node::options options;

        options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_NAME;
        options.worker.name = "a\033[2J\x9b\nb";
        prctl(PR_SET_NAME, "c\033]0;\a");
        node self(options);
        poll_on(test);
    });

    process.recv_away();
    EXPECT_SAYS(status_with("Nothing looks wrong", pid_of(process)), "(c?]0;?)");
    status_with("\"a?[2J??b\"", "--json " + pid_of(process));
}

TEST_P(status_tool, refuses_a_report_that_is_damaged_or_of_another_version)
{
    child process([](side_channel &test) {
        struct {
            ucp_status_worker_t head = {.time = 1, .num_items = 1};
            ucp_status_item_t item   = {.peer = 0};
        } reports[3];
        int files[4], bell[2];
        struct stat file;
        char name[128];

        /* A peer that is not listed, more records than bytes, and a wrong checksum. */
        reports[1].head.num_items = UINT32_MAX;
        for (auto &report : reports) {
            report.head.checksum = ucs_crc32(0, &report.head.activity, sizeof(report) - 4);
        }
        reports[2].item.peer = UCP_STATUS_NO_PEER;

        REQUIRE(pipe(bell) == 0 && fstat(bell[0], &file) == 0);
        for (size_t i = 0; i < 4; i++) {
            snprintf(name, sizeof(name), UCP_STATUS_NAME, UCP_STATUS_VERSION + (i == 3), i + 1,
                     getpid(), bell[0], file.st_ino);
            files[i] = memfd_create(name, 0);
        }
        test.send();
        for (size_t i = 0; i < 3; i++) {
            REQUIRE(read(bell[0], name, 1) == 1);
        }
        for (size_t i = 0; i < 3; i++) {
            REQUIRE(write(files[i], &reports[i], sizeof(reports[i])) > 0);
        }
        compute_on(test);
    });

    process.recv_away();
    outcome result = status(pid_of(process));
    for (std::string id : {"1", "2", "3"}) {
        EXPECT_SAYS(result, "000" + id + ": its report is damaged");
    }
    EXPECT_SAYS(result, "0004: it runs another version of Weft");
}

TEST_P(status_tool, answers_no_other_user)
{
    if (geteuid() != 0 || !shell("exec >/dev/null 2>&1; setpriv --reuid=65534 " + build_folder() +
                                 "/.libs/ucx_info -v")) {
        GTEST_SKIP() << "it takes root, and a build that another user may run";
    }

    child process([](side_channel &test) {
        node self;
        poll_on(test);
    });
    process.recv_away();
    EXPECT_TRUE(fails("setpriv --reuid=65534 " + build_folder() + "/.libs/ucx_info --status " +
                          pid_of(process),
                      1, "which must be your own"));
}

TEST_P(status_tool, is_done_without_where_memfd_create_is_refused)
{
    SKIP_WITHOUT_SECCOMP();
    configure("TLS", "self");
    child process([](side_channel &test) {
        REQUIRE(refuse_syscall(SYS_memfd_create, EPERM));
        node self;
        transfer(self.connect(self.address()), self, 100);
        poll_on(test);
    });

    process.recv_away();
    EXPECT_TRUE(fails("ucx_info --status " + pid_of(process), 1, "has no Weft worker"));
}

TEST_P(status_tool, names_what_is_wrong_with_its_arguments)
{
    EXPECT_TRUE(fails("ucx_info --status 2000000000", 1, "there is no process 2000000000"));
    EXPECT_TRUE(fails("ucx_info --status first", 2, "first"));
    EXPECT_TRUE(fails("ucx_info --status --watch=0 2000000000", 2, "--watch"));
    EXPECT_TRUE(fails("ucx_info --watch -v", 2, "--watch needs --status"));
    EXPECT_TRUE(fails("ucx_info --status -v 2000000000", 2, "--status goes only with"));
}

} // namespace
