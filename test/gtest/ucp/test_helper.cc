/*
 * test_helper.cc - the thread that serves a worker's peers while its program makes no call.
 */
#include "helper_scene.h"

#include <climits>
#include <common/fabric.h>
#include <cstring>
#include <dirent.h>
#include <fstream>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace
{
/* The folders in /proc of this process's helpers, or of its threads with another name. */
std::vector<std::string> helpers(const std::string &wanted = "weft-helper")
{
    std::vector<std::string> found;
    DIR *tasks = opendir("/proc/self/task");
    REQUIRE(tasks != nullptr);
    while (dirent *task = readdir(tasks)) {
        std::string folder = std::string("/proc/self/task/") + task->d_name, name;
        if (std::ifstream(folder + "/comm") >> name && name == wanted) {
            found.push_back(folder);
        }
    }
    closedir(tasks);
    return found;
}

/* Changes whenever a helper has run. */
std::string traces_of_helpers()
{
    std::string traces;
    for (const std::string &folder : helpers()) {
        std::ifstream status(folder + "/status");
        for (std::string line; std::getline(status, line);) {
            traces += contains(line, "ctxt_switches") ? line : "";
            if (contains(line, "(running)")) {
                traces += std::to_string(now());
            }
        }
    }
    return traces;
}
} // namespace

struct helper_thread : helper_test {
};
UCP_INSTANTIATE(helper_thread, ON_PEERS);

TEST_P(helper_thread, serves_a_target_that_has_never_called_progress)
{
    connect();
    expect_service();
}

TEST_P(helper_thread, serves_a_target_each_time_that_it_stops_polling)
{
    connect();
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    for (int round = 0; round < 3; ++round) {
        origin.access_in_every_way(*sender);
        absence computing(*receiver);
        origin.access_in_every_way(*sender);
    }
}

TEST_P(helper_thread, serves_memory_that_was_mapped_after_the_last_progress_call)
{
    connect();
    transfer(ep, *receiver, 8);
    settle();
    expect_service();
    expect_service();
}

TEST_P(helper_thread, serves_a_target_that_armed_its_worker_and_then_computes)
{
    connect(with_wakeup());
    transfer(ep, *receiver, 8);
    REQUIRE(progress_until([&] { return ucp_worker_arm(receiver->worker) == UCS_OK; }));
    expect_service();
}

TEST_P(helper_thread, serves_an_origin_that_sleeps)
{
    connect(with_wakeup());
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    op put, fetch, flush, get;
    put.put(ep, noise(MiB), origin.far.base + 8, origin.far.rkey);
    origin.start_adding(fetch);
    flush.flush(ep);
    for (op *each : {&put, &fetch, &flush}) {
        REQUIRE_OK(wait_asleep(*sender, *each));
    }
    REQUIRE_OK(wait_asleep(*sender, get.get(ep, MiB, origin.far.base + 8, origin.far.rkey)));
    EXPECT_BYTES(put.data, get.data);
}

TEST_P(helper_thread, sends_a_matched_message_of_any_size_for_a_sender_that_computes)
{
    connect();
    for (size_t size : {size_t(0), size_t(8), size_t(20000), 200 * KiB, MiB, 12 * MiB}) {
        for (bool is_posted_first : {true, false}) {
            SCOPED_TRACE(testing::Message() << size << ", posted first: " << is_posted_first);
            op send, recv;
            {
                absence computing(*sender);
                if (is_posted_first) {
                    recv.recv(*receiver, size, 1);
                }
                send.send(ep, noise(size), 1);
                if (!is_posted_first) {
                    receiver->await_message(1);
                    recv.recv(*receiver, size, 1);
                }
                EXPECT_BYTES(send.data, recv.received());
                EXPECT_EQ(0u, send.callbacks);
            }
            EXPECT_OK(send.wait());
        }
    }
}

TEST_P(helper_thread, sends_a_long_burst_for_a_sender_that_computes)
{
    connect();
    transfer(ep, *receiver, 8);
    std::deque<op> sends;
    {
        absence computing(*sender);
        for (size_t i = 0; i < 4000; ++i) {
            sends.emplace_back().send(ep, noise((i % 500 == 499) ? MiB : i, i), 1);
        }
        for (op &send : sends) {
            ASSERT_TRUE(
                same_bytes(send.data, op().recv(*receiver, send.data.size(), 1).received()));
            ASSERT_EQ(0u, send.callbacks);
        }
    }
    wait_all(sends);
}

TEST_P(helper_thread, sends_a_short_burst_that_is_the_first_or_follows_many_that_were_waited_for)
{
    connect();
    for (int waited_for : {0, 1, 7, 8, 200}) {
        std::deque<op> sends;
        auto burst = [&] {
            for (int i = 0; i < 8; ++i) {
                sends.emplace_back().send(ep, "small", 1);
            }
        };
        for (int i = 0; i < waited_for; ++i) {
            burst();
            EXPECT_OK(sends.back().wait());
        }
        {
            absence computing(*sender);
            burst();
            for (size_t i = 0; i < sends.size(); ++i) {
                ASSERT_EQ("small", op().recv(*receiver, 8, 1).received());
            }
        }
        wait_all(sends);
    }
}

TEST_P(helper_thread, serves_a_flush_of_more_tagged_bytes_than_the_budget)
{
    configure("UNEXPECTED_LIMIT", "1m");
    connect();
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    std::deque<op> sends;
    absence computing(*receiver);
    for (int i = 0; i < 1500; ++i) {
        sends.emplace_back().send(ep, noise(8000), 1);
    }
    EXPECT_OK(op().flush(ep).wait());
    wait_all(sends);
    EXPECT_EQ(0u, origin.add());
}

TEST_P(helper_thread, a_posted_atomic_does_not_hold_up_a_receive_from_its_target)
{
    configure("RNDV_SCHEME", "put_zcopy");
    connect();
    ucp_ep_h back = receiver->connect(sender->address());
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    origin.add();

    op send;
    send.send(back, noise(MiB), 1);
    sender->await_message(1);
    {
        absence computing(*receiver);
        const uint64_t one        = 1;
        ucp_request_param_t param = {UCP_OP_ATTR_FIELD_DATATYPE};
        param.datatype            = ucp_dt_make_contig(8);
        ASSERT_EQ(nullptr, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, origin.far.base,
                                             origin.far.rkey, &param));
        EXPECT_BYTES(send.data, op().recv(*sender, MiB, 1).received());
    }
    EXPECT_OK(send.wait());
}

TEST_P(helper_thread, frees_the_endpoints_of_visitors_that_have_left)
{
    node origin, target;
    absence computing(target);
    served_memory memory(target);
    for (int i = 0; i < 40; ++i) {
        ucp_ep_h visit = origin.connect(target.address());
        visitor(visit, memory.description).add();
        REQUIRE_OK(origin.close(visit));
    }
    visitor(origin.connect(target.address()), memory.description).add();

    std::string info = printed([&](FILE *out) { ucp_worker_print_info(target.worker, out); });
    EXPECT_LT(std::stoi(info.substr(info.find("endpoints: ") + strlen("endpoints: "))), 20);
}

TEST_P(helper_thread, is_called_within_a_few_calls_by_an_origin_that_polls_rarely)
{
    connect();
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    absence computing(*receiver);
    int fewest = INT_MAX;
    for (int round = 0; round < 4; ++round) {
        op fetch;
        int calls = 0;
        for (origin.start_adding(fetch); !fetch.done(); ++calls) {
            ASSERT_LT(calls, 5000);
            usleep(2000);
            ucp_worker_progress(sender->worker);
        }
        fewest = std::min(fewest, calls);
    }
    EXPECT_LT(fewest, 20);
}

TEST_P(helper_thread, is_not_woken_in_an_idle_process_and_ends_with_its_worker)
{
    connect();
    transfer(ep, *receiver, MiB);
    expect_service();
    settle();
    EXPECT_EQ(2u, helpers().size());
    if (begins_on_simulated_rc()) {
        EXPECT_EQ(1u, helpers("weft-watch").size());
    }
    bool is_quiet = false;
    for (double deadline = now() + default_deadline; !is_quiet && now() < deadline;) {
        usleep(20000);
        std::string before = traces_of_helpers();
        usleep(300000);
        is_quiet = traces_of_helpers() == before;
    }
    EXPECT_TRUE(is_quiet);

    expect_service();
    disconnect();
    EXPECT_TRUE(wait_until([] { return helpers().empty(); }));
}

TEST_P(helper_thread, sleeps_through_short_pauses_until_an_access_needs_the_cpu)
{
    if (!contains(GetParam(), "rc_v")) {
        GTEST_SKIP() << "without RDMA, every access needs the CPU";
    }
    connect();
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    auto pause_wakes_it = [] {
        progress();
        std::string before = traces_of_helpers();
        progress();
        usleep(4000);
        return traces_of_helpers() != before;
    };

    transfer(ep, *receiver, 8);
    EXPECT_TRUE(
        wait_until([&] { return !pause_wakes_it() && !pause_wakes_it() && !pause_wakes_it(); }));
    EXPECT_OK(op().fetch(ep, UCP_ATOMIC_OP_ADD, 4, 1, origin.far.base, origin.far.rkey).wait());
    EXPECT_TRUE(
        wait_until([&] { return pause_wakes_it() && pause_wakes_it() && pause_wakes_it(); }));
}

TEST_P(helper_thread, can_be_turned_off_and_then_an_atomic_waits_for_its_target)
{
    configure("HELPER", "n");
    connect();
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    origin.add();
    EXPECT_TRUE(wait_until([] { return helpers().empty(); }));
    if (uses_verbs()) {
        GTEST_SKIP() << "the device may serve an atomic";
    }

    op fetch;
    {
        absence computing(*receiver);
        origin.start_adding(fetch);
        EXPECT_FALSE(progress_until([&] { return fetch.done(); }, 0.05));
    }
    EXPECT_OK(fetch.wait());
    EXPECT_EQ(1u, fetch.reply);
}

TEST_P(helper_thread, serves_where_membarrier_or_cma_is_refused)
{
    SKIP_WITHOUT_SECCOMP();
    for (long refused : {SYS_membarrier, SYS_process_vm_readv}) {
        SCOPED_TRACE(refused);
        in_child([&] {
            REQUIRE(refuse_syscall(refused, EPERM));
            connect();
            for (int round = 0; round < 2; ++round) {
                transfer(ep, *receiver, MiB);
                expect_service();
            }
            disconnect();
            EXPECT_LE(take_log().size(), (refused == SYS_membarrier) ? 0u : 2u);
        });
    }
}

TEST_P(helper_thread, goes_on_serving_when_an_origin_exits_or_is_killed)
{
    for (bool is_killed : {false, true}) {
        SCOPED_TRACE(is_killed);
        child leaver([&](side_channel &parent) {
            node self;
            ucp_ep_h ep = self.connect(parent.recv());
            visitor origin(ep, parent.recv());
            origin.access_in_every_way(self);
            parent.send();
            while (is_killed) {
                origin.access_in_every_way(self);
            }
        });
        connect();
        {
            absence computing(*receiver);
            served_memory memory(*receiver);
            leaver.send(receiver->address());
            leaver.send(memory.description);
            leaver.recv();
            is_killed ? (progress_for(0.003), leaver.kill()) : leaver.join();
            expect_service();
        }
        transfer(ep, *receiver, MiB);
        disconnect();
    }
}

TEST_P(helper_thread, loses_and_repeats_nothing_while_the_programs_threads_come_and_go)
{
    for (ucs_thread_mode_t mode : {UCS_THREAD_MODE_SERIALIZED, UCS_THREAD_MODE_MULTI}) {
        SCOPED_TRACE(mode);
        connect(with_thread_mode(mode));
        mailbox box(*receiver);
        served_memory memory(*receiver);
        visitor origin(ep, memory.description);
        uint64_t count = 0;
        {
            absence elsewhere(*receiver);
            std::atomic<int> running{(mode == UCS_THREAD_MODE_MULTI) ? 2 : 1};
            std::vector<std::thread> threads(running);
            for (size_t i = 0; i < threads.size(); ++i) {
                threads[i] = std::thread([&, roll = dice(i + 1)]() mutable {
                    for (int visits = 0; visits < 40; ++visits) {
                        for (size_t polls = roll.below(100); polls > 0; --polls) {
                            ucp_worker_progress(receiver->worker);
                        }
                        usleep(roll.below(5000));
                    }
                    --running;
                });
            }
            EXPECT_NO_THROW(for (; running > 0; ++count) {
                op send;
                REQUIRE_OK(mailbox::send(send, BY_AM, ep, std::to_string(count)).wait());
                REQUIRE(origin.add() == count);
            });
            for (std::thread &thread : threads) {
                thread.join();
            }
            EXPECT_EQ(count, origin.add());
        }
        for (uint64_t i = 0; i < count; ++i) {
            ASSERT_EQ(std::to_string(i), box.next_letter().data);
        }
    }
}

TEST_P(helper_thread, lets_its_worker_be_destroyed_while_it_serves)
{
    /* The memory belongs to the context, and outlives each worker. */
    node origin, owner;
    served_memory memory(owner);
    for (size_t round = 0; round < (uses_verbs() ? 1 : 8); ++round) {
        ucp_worker_params_t params = {};
        ucp_worker_h worker;
        ucp_address_t *address;
        size_t length;
        REQUIRE_OK(ucp_worker_create(owner.context, &params, &worker));
        std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> target(worker, ucp_worker_destroy);
        REQUIRE_OK(ucp_worker_get_address(worker, &address, &length));
        ucp_ep_h ep = origin.connect(bytes(reinterpret_cast<char *>(address), length));
        ucp_worker_release_address(worker, address);

        visitor view(ep, memory.description);
        std::deque<op> ops;
        for (int i = 0; i < 30; ++i) {
            view.start_adding(ops.emplace_back());
            ops.emplace_back().send(ep, noise(3000), 1);
            ops.emplace_back().put(ep, noise(20000), view.far.base + 8, view.far.rkey);
            ops.emplace_back().get(ep, 100000, view.far.base + MiB / 2, view.far.rkey);
        }
        REQUIRE_OK(ops[round * 8].wait());
        target.reset();
        for (op &each : ops) {
            each.wait();
        }
    }
    take_log();
}

TEST_P(helper_thread, serves_255_origins)
{
    const size_t count = 255;
    rlimit files;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    if (files.rlim_max < 16 * count) {
        GTEST_SKIP() << "RLIMIT_NOFILE is too low for so many workers in one process";
    }
    if (uses_verbs()) {
        /* One async thread answers for them all, which takes long on an emulated CPU. */
        configure("UD_TIMEOUT", "300s");
        configure("RC_TIMEOUT", "30s");
    }

    in_child([&] {
        files.rlim_cur = files.rlim_max;
        REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
        node target;
        absence computing(target);
        served_memory memory(target);
        const bytes address = target.address();

        configure("HELPER", "n");
        configure("YIELD", "n"); /* One thread polls them all. */
        pin_little();
        std::deque<node> origins(count);
        std::deque<visitor> views;
        for (node &origin : origins) {
            views.emplace_back(origin.connect(address), memory.description);
        }
        for (int round = 0; round < 3; ++round) {
            std::deque<op> ops;
            for (visitor &view : views) {
                view.start_adding(ops.emplace_back());
            }
            wait_all(ops);
        }
        EXPECT_EQ(3 * count, views[0].add());
    });
}
