/*
 * test_wakeup.cc - sleeping on a worker. A lost event shows as a sleep that reaches its deadline.
 */
#include "ucp_scene.h"

#include <atomic>
#include <fstream>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace
{
node::options sleepy()
{
    node::options options;
    options.context.features |= UCP_FEATURE_WAKEUP;
    return options;
}

bool readable(node &at, double seconds)
{
    pollfd event = {-1, POLLIN, 0};
    REQUIRE_OK(ucp_worker_get_efd(at.worker, &event.fd));
    return poll(&event, 1, seconds * 1000) == 1;
}

void arm(node &at)
{
    REQUIRE(progress_until([&] { return ucp_worker_arm(at.worker) == UCS_OK; }));
}

/* Progress only when the descriptor says so. Returns how often that was. */
unsigned sleep_until(node &at, const std::function<bool()> &condition)
{
    unsigned rounds = 0;
    for (double deadline = now() + default_deadline; !condition(); ++rounds) {
        REQUIRE(now() < deadline);
        if (ucp_worker_progress(at.worker) != 0 || condition()) {
            continue;
        }
        ucs_status_t armed = ucp_worker_arm(at.worker);
        REQUIRE(armed == UCS_ERR_BUSY || (armed == UCS_OK && readable(at, default_deadline)));
    }
    return rounds;
}

ucs_status_t sleep_on(node &at, op &operation)
{
    sleep_until(at, [&] { return operation.done(); });
    return operation.status;
}

void sleep_on_channel(node &at, side_channel &other)
{
    at.away = true;
    other.recv_away();
    at.away = false;
}
} // namespace

UCP_SUITE(wakeup, ON_ALL);

TEST_P(wakeup, an_idle_worker_sleeps_and_a_message_wakes_it)
{
    connect(sleepy());
    transfer(ep, *receiver, 8);
    EXPECT_TRUE(progress_until([&] {
        arm(*receiver);
        return !readable(*receiver, 0.02);
    }));

    op recv;
    recv.recv(*receiver, 8, 1);
    arm(*receiver);
    op send;
    send.send(ep, "wake", 1);
    EXPECT_TRUE(recv.done() || readable(*receiver, default_deadline));
    EXPECT_EQ("wake", recv.received());
    EXPECT_OK(send.wait());
}

TEST_P(wakeup, a_sleep_that_begins_after_the_last_event_ends_at_the_keepalive_interval)
{
    configure("KEEPALIVE_INTERVAL", "100ms");
    connect(sleepy());
    transfer(ep, *receiver, 8);
    settle();
    for (int i = 0; i < 3; ++i) {
        arm(*sender);
        ASSERT_TRUE(readable(*sender, default_deadline));
    }
}

TEST_P(wakeup, a_signal_is_kept_until_arm_reports_it)
{
    connect(sleepy());
    settle();
    EXPECT_OK(ucp_worker_signal(receiver->worker));
    EXPECT_TRUE(readable(*receiver, default_deadline));
    EXPECT_EQ(UCS_ERR_BUSY, ucp_worker_arm(receiver->worker));
    arm(*receiver);
    EXPECT_OK(ucp_worker_signal(receiver->worker));
    EXPECT_OK(ucp_worker_wait(receiver->worker));
}

TEST_P(wakeup, another_thread_can_end_a_wait)
{
    node self(sleepy());
    std::thread other([&] {
        usleep(10000);
        EXPECT_OK(ucp_worker_signal(self.worker));
    });
    EXPECT_OK(ucp_worker_wait(self.worker));
    other.join();
}

TEST_P(wakeup, a_wait_that_finds_a_message_leaves_its_callback_to_progress)
{
    connect(sleepy());
    for (size_t size : {size_t(8), 20 * KiB, MiB}) {
        op recv, send;
        bool is_waiting = false;

        transfer(ep, *receiver, 8);
        recv.on_callback = [&] { EXPECT_FALSE(is_waiting); };
        recv.recv(*receiver, size, 1);
        send.send(ep, noise(size), 1);
        if (!recv.done()) {
            is_waiting = true;
            EXPECT_OK(ucp_worker_wait(receiver->worker));
            is_waiting = false;
        }
        EXPECT_BYTES(noise(size), recv.received());
        EXPECT_OK(send.wait());
    }
}

TEST_P(wakeup, a_wait_with_nothing_to_find_sleeps_after_its_short_poll)
{
    node self(sleepy());
    std::atomic<bool> is_over{false};
    std::atomic<pid_t> waiter{0};
    std::thread other([&] {
        for (waiter = syscall(SYS_gettid); !is_over; ucp_worker_progress(self.worker)) {
            EXPECT_OK(ucp_worker_wait(self.worker));
        }
    });

    EXPECT_TRUE(wait_until([&] {
        std::string stat;
        std::getline(std::ifstream("/proc/self/task/" + std::to_string(waiter) + "/stat"), stat);
        return contains(stat, ") S ");
    }));
    is_over = true;
    EXPECT_OK(ucp_worker_signal(self.worker));
    other.join();
}

TEST_P(wakeup, events_go_to_the_callers_own_epoll_set)
{
    int set                   = epoll_create1(EPOLL_CLOEXEC);
    node::options options     = sleepy();
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA;
    options.worker.event_fd   = set;
    options.worker.user_data  = &options;
    connect(options);
    transfer(ep, *receiver, 8);
    op recv, send;
    recv.recv(*receiver, 8, 1);
    arm(*receiver);
    send.send(ep, "wake", 1);
    if (recv.done()) {
        EXPECT_OK(ucp_worker_signal(receiver->worker));
    }
    epoll_event event = {};
    EXPECT_EQ(1, epoll_wait(set, &event, 1, default_deadline * 1000));
    EXPECT_EQ(&options, event.data.ptr);
    EXPECT_EQ("wake", recv.received());
    EXPECT_OK(send.wait());
    close(set);
}

UCP_SUITE(sleepers, ON_PEERS | ON_SYSV);

TEST_P(sleepers, miss_no_event_of_any_protocol)
{
    auto play = [](side_channel &other, bool serves) {
        node self(sleepy());
        region memory(self, 100000, region::HEAP);
        other.send(self.address());
        other.send(memory.describe());
        ucp_ep_h ep = self.connect(other.recv_away());
        window far(ep, other.recv_away());
        for (int i = 0; i < 600; ++i) {
            size_t size = (i % 50 < 2) ? MiB : (i % 10 < 2) ? 30000 : 8;
            op message, access, flush;
            if ((i % 2 == 0) != serves) {
                REQUIRE_OK(sleep_on(self, message.recv(self, size, i)));
                EXPECT_BYTES(noise(size, i), message.data);
                continue;
            }
            if (i % 7 == 0) {
                (i % 3) ? access.put(ep, noise(100000), far.base, far.rkey)
                        : access.get(ep, 8, far.base, far.rkey);
                REQUIRE_OK(sleep_on(self, flush.flush(ep)));
                REQUIRE_OK(sleep_on(self, access));
            }
            (i % 11) ? message.send(ep, noise(size, i), i)
                     : message.send_sync(ep, noise(size, i), i);
            REQUIRE_OK(sleep_on(self, message));
        }
        EXPECT_OK(sleep_on(self, op().close(self.release(ep))));
    };
    child peer([&](side_channel &parent) { play(parent, false); });
    play(peer, true);
    peer.join();
}

TEST_P(sleepers, a_sender_blocked_on_a_full_queue_sleeps)
{
    const int count = 4000;
    /* Nothing but the peer's own calls may make room. */
    configure("HELPER", "n");
    configure("TCP_RCVBUF", "256k");
    child peer([&](side_channel &parent) {
        node self;
        parent.send(self.address());
        op().recv(self, 8, 0).wait();
        sleep_on_channel(self, parent);
        for (int i = 0; i < count; ++i) {
            ASSERT_TRUE(same_bytes(noise(4000, i), op().recv(self, 4000, 1).received()));
        }
    });
    node self(sleepy());
    ucp_ep_h ep = self.connect(peer.recv_away());
    EXPECT_OK(op().send_sync(ep, "hello", 0).wait());
    std::deque<op> sends;
    for (int i = 0; i < count; ++i) {
        sends.emplace_back().send(ep, noise(4000, i), 1);
    }
    EXPECT_TRUE(progress_until([&] {
        arm(self);
        return !readable(self, 0.02);
    }));
    EXPECT_FALSE(sends.back().done()) << "the queue was never full";
    peer.send();
    for (op &send : sends) {
        REQUIRE_OK(sleep_on(self, send));
    }
    peer.join();
}

TEST_P(sleepers, a_wait_leaves_packing_to_progress_and_sleeps_when_the_lane_is_full)
{
    configure("HELPER", "n");
    configure("TCP_RCVBUF", "256k");
    configure("RNDV_THRESH", "64k");
    child peer([&](side_channel &parent) {
        node self;
        op recv;
        parent.send(self.address());
        op().recv(self, 8, 0).wait();
        self.await_message(1);
        recv.recv(self, 16 * MiB, 1);
        sleep_on_channel(self, parent);
        EXPECT_BYTES(noise(16 * MiB), recv.received());
    });
    node self(sleepy());
    generic_bytes generic;
    ucp_ep_h ep = self.connect(peer.recv_away());
    std::atomic<pid_t> waiter{0};
    std::atomic<size_t> num_waits{0};
    op send;

    EXPECT_OK(op().send_sync(ep, "hello", 0).wait());
    send.datatype(generic.type).send(ep, noise(16 * MiB), 1);
    std::thread other([&] {
        for (waiter = syscall(SYS_gettid); !send.done(); ++num_waits) {
            EXPECT_OK(ucp_worker_wait(self.worker));
            while (ucp_worker_progress(self.worker) != 0) {
            }
        }
    });

    EXPECT_TRUE(wait_until([&] {
        size_t before = num_waits;
        std::string stat;
        usleep(50000);
        std::getline(std::ifstream("/proc/self/task/" + std::to_string(waiter) + "/stat"), stat);
        return num_waits == before && contains(stat, ") S ");
    }));
    peer.send();
    other.join();
    EXPECT_OK(send.status);
    peer.join();
}

TEST_P(sleepers, wake_when_a_peer_is_killed)
{
    child peer([](side_channel &parent) {
        node self;
        parent.send(self.address());
        parent.recv();
    });
    node self(sleepy());
    ucp_ep_h ep = self.connect(peer.recv_away(), UCP_ERR_HANDLING_MODE_PEER);
    op send;
    send.send_sync(ep, "never received", 1);
    EXPECT_OK(op().flush(ep).wait());
    peer.kill();
    EXPECT_NE(UCS_OK, sleep_on(self, send));
    sleep_until(self, [&] { return !self.failures.empty(); });
}

TEST_P(sleepers, wait_mem_returns_with_the_word_unchanged_and_takes_no_event)
{
    connect(sleepy());
    transfer(ep, *receiver, 8);
    op recv, send;
    recv.recv(*receiver, 8, 1);
    arm(*receiver);
    send.send(ep, "wake", 1);
    ASSERT_TRUE(readable(*receiver, default_deadline));

    uint64_t word = 7;
    for (int i = 0; i < 1000; ++i) {
        ucp_worker_wait_mem(receiver->worker, &word);
    }
    EXPECT_EQ(7u, word);
    EXPECT_FALSE(recv.done()) << "a callback ran outside progress";
    EXPECT_TRUE(readable(*receiver, 0));
    EXPECT_EQ("wake", recv.received());
    EXPECT_OK(send.wait());
}

TEST_P(sleepers, a_loop_of_wait_mem_sees_a_peers_put)
{
    configure("HELPER", "n"); /* It would write the word while the test reads it. */
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h ep = self.connect(parent.recv());
        window far(ep, parent.recv());
        EXPECT_OK(op().put(ep, "x", far.base, far.rkey).wait());
        EXPECT_OK(op().flush(ep).wait());
    });
    node self(sleepy());
    region memory(self, 8, region::ALLOCATED);
    peer.send(self.address());
    peer.send(memory.describe());
    self.away = !on(ON_NET); /* On one host the put is a plain store. */
    EXPECT_TRUE(progress_until([&] {
        ucp_worker_wait_mem(self.worker, memory.base);
        return memory.read(0, 1) == "x";
    }));
    peer.join();
}

struct ended_silence : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("HELPER", "n");
        connect(sleepy());
        transfer(ep, *receiver, 8);
    }

    /* The next look at the silent peer would have come within 250 ms. */
    void expect_no_timer()
    {
        arm(*sender);
        EXPECT_FALSE(readable(*sender, 0.3));
    }
};
UCP_INSTANTIATE(ended_silence, ON_CMA | ON_POSIX);

TEST_P(ended_silence, leaves_no_timer_when_the_peer_is_heard_again)
{
    region mapped(*receiver, 64, region::HEAP);
    window far(ep, mapped.describe());
    op add;
    {
        absence elsewhere(*receiver);

        add.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, (far.base + 7) & ~7UL, far.rkey);
        progress_for(0.1);
    }
    EXPECT_OK(add.wait());
    expect_no_timer();
}

TEST_P(ended_silence, leaves_no_timer_when_this_side_has_done_the_work)
{
    if (!on(ON_CMA)) {
        GTEST_SKIP() << "without CMA only the peer can do it";
    }
    region mapped(*receiver, 64, region::HEAP);
    window far(ep, mapped.describe());
    absence elsewhere(*receiver);
    op get;

    /* Enough calls to begin timing the silence, which then grows long. */
    get.get(ep, 8, far.base, far.rkey);
    for (int i = 0; i < 30; ++i) {
        ucp_worker_progress(sender->worker);
    }
    usleep(100000);
    EXPECT_OK(get.wait());
    expect_no_timer();
}
