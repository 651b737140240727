/*
 * test_mm_peers.cc - shared memory between real processes: deaths, strangers and costs.
 */
#include "mm_node.h"

#include <fstream>
#include <list>
#include <sys/resource.h>
#include <unistd.h>

namespace
{

constexpr size_t large = 30000;

/* Sends its address and one message, and then waits to be killed or dismissed. */
void greet_and_wait(const std::string &tl, channel &parent, const std::function<void()> &then = {})
{
    mm_node node(tl);

    parent.send_value(node.address());
    MM_REQUIRE_OK(mm_node::send(node.connect(parent.recv_value<mm_address>()), 0, large));
    if (then) {
        then();
    }
    parent.send();
    parent.recv();
}

uct_ep_h meet(mm_node &node, child_process &child)
{
    uct_ep_h ep = node.connect(child.recv_value<mm_address>());

    child.send_value(node.address());
    child.recv();
    return ep;
}

/* The resident part of every shared mapping of this process. */
size_t shared_kib()
{
    std::ifstream maps("/proc/self/smaps");
    size_t total = 0;
    bool shared  = false;

    for (std::string line; std::getline(maps, line);) {
        shared = shared || (line.find(" rw-s ") != std::string::npos);
        if (line.rfind("Rss:", 0) == 0) {
            total += shared ? std::stoul(line.substr(4)) : 0;
            shared = false;
        }
    }
    return total;
}

size_t sysv_segments_of(pid_t pid)
{
    std::ifstream table("/proc/sysvipc/shm");
    size_t count = 0;
    pid_t creator;

    for (std::string line; std::getline(table, line);) {
        count += (sscanf(line.c_str(), "%*d %*d %*o %*u %d", &creator) == 1) && (creator == pid);
    }
    return count;
}

} // namespace

MM_TEST_SUITE(mm_peers);

TEST_P(mm_peers, a_killed_idle_peer_wakes_a_sleeper_and_leaves_nothing)
{
    child_process child([&](channel &parent) { greet_and_wait(GetParam(), parent); });
    mm_node node(GetParam());
    uct_ep_h ep = meet(node, child);

    node.drain();
    ASSERT_EQ(UCS_OK, node.arm());
    EXPECT_EQ((GetParam() == "sysv") ? 2u : 1u, sysv_segments_of(child.pid()));
    child.kill();

    ASSERT_TRUE(node.is_signalled(default_deadline));
    ASSERT_TRUE(
        node.sleep_until([&] { return !node.errors.empty() && (node.sources_closed == 1); }));
    EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, node.errors);
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, mm_node::send(ep, 0));
    node.close();
    EXPECT_EQ(0u, sysv_segments_of(child.pid()));
}

TEST_P(mm_peers, a_dead_peers_messages_come_before_the_error_though_its_child_lives)
{
    int lifeline[2];
    ASSERT_EQ(0, pipe(lifeline));

    child_process child([&](channel &parent) {
        greet_and_wait(GetParam(), parent, [&] {
            int started[2];
            char byte;

            ASSERT_EQ(0, pipe(started));
            if (fork() == 0) {
                close(lifeline[1]);
                _exit((write(started[1], "", 1) != 1) || (read(lifeline[0], &byte, 1) != 0));
            }
            ASSERT_EQ(1, read(started[0], &byte, 1));
        });
    });
    mm_node node(GetParam());
    uct_ep_h ep = meet(node, child);

    child.kill();
    EXPECT_EQ(UCS_OK, uct_ep_check(ep, 0, nullptr));
    node.progress();
    EXPECT_EQ(1u, node.errors.size());
    EXPECT_EQ(1u, node.received_at_error);
    close(lifeline[0]);
    close(lifeline[1]);
}

TEST_P(mm_peers, a_receiver_that_never_sends_notices_a_death)
{
    child_process child([&](channel &parent) { greet_and_wait(GetParam(), parent); });
    mm_node node(GetParam());

    child.recv();
    child.send_value(node.address());
    child.recv();
    node.drain();
    child.kill();
    EXPECT_TRUE(node.sleep_until([&] { return node.sources_closed == 1; }));
}

TEST_P(mm_peers, an_idle_sender_is_woken_when_the_interface_closes_in_a_process_that_lives)
{
    mm_node sender(GetParam()), receiver(GetParam());

    sender.connect(receiver.address());
    receiver.close();
    EXPECT_TRUE(sender.sleep_until([&] { return !sender.errors.empty(); }));
}

TEST_P(mm_peers, a_stopped_peer_is_alive_and_can_be_connected_to)
{
    child_process stopped([&](channel &parent) {
        mm_node node(GetParam());

        parent.send_value(node.address());
        EXPECT_TRUE(node.progress_until([&] { return node.received.size() == 1; }));
    });
    child_process killed([&](channel &parent) { greet_and_wait(GetParam(), parent); });
    mm_address address = stopped.recv_value<mm_address>();
    mm_node node(GetParam());

    stopped.kill(SIGSTOP);
    uct_ep_h ep = node.connect(address);

    /* The other's death shows that the async thread has looked. */
    meet(node, killed);
    killed.kill();
    ASSERT_TRUE(node.progress_until([&] { return !node.errors.empty(); }));
    EXPECT_EQ(UCS_OK, mm_node::send(ep, 0, large));
    EXPECT_EQ(1u, node.errors.size());
    stopped.kill(SIGCONT);
    stopped.wait();
}

TEST_P(mm_peers, a_sender_killed_in_mid_message_or_holding_its_lock_blocks_nobody)
{
    scoped_env pool("UCX_MM_POOL_SIZE", "256k");

    for (bool holding_lock : {false, true}) {
        child_process child([&](channel &parent) {
            mm_node node(GetParam());
            uct_ep_h ep = node.connect(parent.recv_value<mm_address>());

            MM_REQUIRE_OK(mm_node::send(ep, 0, large, mm_node::revocable_id));
            if (holding_lock) {
                uct_ep_am_revoke(
                    ep,
                    [](void *arg, uint8_t, const void *, size_t) {
                        ((channel *)arg)->send();
                        return pause() == 0;
                    },
                    &parent);
            }
            uct_ep_am_bcopy(
                ep, mm_node::plain_id,
                [](void *dest, void *arg) -> size_t {
                    memset(dest, 0xff, large);
                    ((channel *)arg)->send();
                    return pause();
                },
                &parent, 0);
        });
        mm_node node(GetParam());
        uct_ep_h ep = node.connect(node.address());

        child.send_value(node.address());
        child.recv();
        ASSERT_EQ(UCS_OK, mm_node::send(ep, 1, large));
        node.drain();
        EXPECT_EQ(holding_lock ? 1u : 2u, node.received.size());

        child.kill();
        ASSERT_TRUE(node.progress_until([&] { return node.sources_closed == 1; }));
        EXPECT_EQ(2u, node.received.size());
        EXPECT_EQ(8u, mm_node::fill(node.connect(node.address()), large)) << "a block was lost";
        node.drain();
    }
}

TEST_P(mm_peers, a_blocked_sender_learns_at_once_that_the_interface_closed)
{
    mm_node sender(GetParam()), receiver(GetParam());
    mm_address address = receiver.address();
    uct_ep_h ep        = sender.connect(address);
    mm_pending_sends blocked(ep, 0, 1, 0);

    mm_node::fill(ep, 0);
    ASSERT_EQ(UCS_OK, uct_ep_pending_add(ep, &blocked, 0));
    ASSERT_EQ(UCS_OK, sender.arm());
    receiver.close();

    EXPECT_TRUE(sender.is_signalled());
    EXPECT_EQ(UCS_ERR_BUSY, sender.arm());
    sender.progress();
    sender.progress();
    EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, sender.errors);
    EXPECT_EQ(UCS_ERR_UNREACHABLE, sender.try_connect(address));
    sender.close();
}

TEST_P(mm_peers, a_peer_that_has_left_is_known_without_progress)
{
    child_process child([&](channel &parent) { greet_and_wait(GetParam(), parent); });
    mm_node node(GetParam()), neighbour(GetParam());
    uct_ep_h to_child = meet(node, child), to_neighbour = node.connect(neighbour.address());

    child.kill(SIGSTOP);
    EXPECT_FALSE(uct_ep_peer_has_left(to_child));
    child.kill();
    EXPECT_TRUE(uct_ep_peer_has_left(to_child));

    EXPECT_FALSE(uct_ep_peer_has_left(to_neighbour));
    neighbour.close();
    EXPECT_TRUE(uct_ep_peer_has_left(to_neighbour));
    EXPECT_TRUE(node.errors.empty());
}

TEST_P(mm_peers, nudges_and_events_do_not_disturb_each_other)
{
    mm_node sender(GetParam()), receiver(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());
    auto nudged = [&] {
        pollfd event = {uct_ext_iface(receiver.iface)->nudge_fd, POLLIN};
        return poll(&event, 1, 0) == 1;
    };

    ASSERT_EQ(UCS_OK, receiver.arm());
    for (int i = 0; i < 1000; ++i) { /* More than a socket queues. */
        uct_ep_nudge(ep);
    }
    EXPECT_FALSE(receiver.is_signalled());
    ASSERT_EQ(UCS_OK, receiver.arm());
    EXPECT_TRUE(nudged());
    uct_iface_nudge_drain(receiver.iface);
    EXPECT_FALSE(nudged());

    uct_ep_nudge(ep);
    uct_iface_nudge_drain(receiver.iface);
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 0));
    EXPECT_TRUE(receiver.is_signalled()) << "a nudge disarmed the receiver";
    EXPECT_FALSE(nudged());

    receiver.close();
    uct_ep_nudge(ep);
}

extern "C" void mm_hide_sleep(uct_ep_h ep);

TEST_P(mm_peers, a_message_that_brings_no_signal_still_wakes_its_receiver)
{
    mm_node sender(GetParam()), receiver(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());

    ASSERT_EQ(UCS_OK, mm_node::send(ep, 0));
    receiver.drain();
    ASSERT_EQ(UCS_OK, receiver.arm());
    EXPECT_FALSE(receiver.is_signalled(0.3));

    mm_hide_sleep(ep);
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 1));
    EXPECT_TRUE(receiver.is_signalled(default_deadline));
    receiver.drain();
    EXPECT_EQ(2u, receiver.received.size());
}

TEST_P(mm_peers, room_that_brings_no_signal_still_wakes_its_sender)
{
    scoped_env pool("UCX_MM_POOL_SIZE", "256k");

    /* The sender's own ring is full, or another's messages fill the pool. */
    for (size_t length : {0, 30000}) {
        mm_node sender(GetParam()), other(GetParam()), receiver(GetParam());
        mm_pending_sends blocked(sender.connect(receiver.address()), 0, 1, length);

        mm_node::fill(other.connect(receiver.address()), length);
        mm_node::fill(blocked.ep, length);
        ASSERT_EQ(UCS_OK, uct_ep_pending_add(blocked.ep, &blocked, 0));
        ASSERT_EQ(UCS_OK, sender.arm());
        EXPECT_FALSE(sender.is_signalled(0.3));

        mm_hide_sleep(blocked.ep);
        receiver.drain();
        EXPECT_TRUE(sender.is_signalled(default_deadline));
        sender.close();
    }
}

TEST_P(mm_peers, another_user_is_refused_in_both_directions)
{
    auto converse = [&](channel &other) {
        mm_node node(GetParam());

        other.send_value(node.address());
        EXPECT_EQ(UCS_ERR_UNREACHABLE, node.try_connect(other.recv_value<mm_address>()));
        other.send();
        other.recv();
    };
    child_process child([&](channel &parent) {
        bool changed = (geteuid() == 0) && (seteuid(12345) == 0);

        parent.send_value(changed);
        if (changed) {
            converse(parent);
            ASSERT_EQ(0, seteuid(0));
        }
    });

    if (!child.recv_value<bool>()) {
        GTEST_SKIP() << "only root can become another user";
    }
    converse(child);
}

TEST_P(mm_peers, a_forked_child_can_close_what_it_inherited_and_start_afresh)
{
    mm_node node(GetParam());
    mm_address address = node.address();
    uct_ep_h ep        = node.connect(address);

    ASSERT_EQ(UCS_OK, mm_node::send(ep, 0));
    node.drain();
    child_process([&](channel &) {
        mm_node fresh(GetParam());

        node.close();
        EXPECT_EQ(UCS_OK, mm_node::send(fresh.connect(address), 1));
    }).wait();

    node.drain();
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 2));
    EXPECT_EQ(UCS_OK, uct_ep_check(ep, 0, nullptr));
    node.drain();
    EXPECT_EQ((std::vector<uint64_t>{0, 1, 2}), node.received);
    EXPECT_EQ(1u, node.sources_closed);
    EXPECT_TRUE(node.errors.empty());
}

TEST_P(mm_peers, an_idle_endpoint_costs_16_kib_and_one_descriptor)
{
    constexpr size_t peers = 16;
    child_process child([&](channel &parent) {
        mm_address address = parent.recv_value<mm_address>();
        std::list<mm_node> nodes;

        for (size_t i = 0; i < peers; ++i) {
            mm_node &node = nodes.emplace_back(GetParam());
            MM_REQUIRE_OK(mm_node::send(node.connect(address), i, 100));
            parent.send_value(node.address());
        }
        parent.recv();
    });
    size_t at_start = shared_kib();
    mm_node node(GetParam());
    size_t descriptors = open_descriptor_count(), when_open = shared_kib();
    size_t page_kib = getpagesize() / 1024;

    child.send_value(node.address());
    for (size_t i = 0; i < peers; ++i) {
        ASSERT_EQ(UCS_OK, mm_node::send(node.connect(child.recv_value<mm_address>()), i, 100));
    }
    node.drain();
    EXPECT_EQ(peers, node.received.size());
    EXPECT_LE(when_open - at_start, 2 * page_kib);
    EXPECT_LE(shared_kib() - when_open, peers * 4 * page_kib);
    EXPECT_EQ(descriptors + peers, open_descriptor_count());
    child.send();
}

TEST_P(mm_peers, ten_thousand_clients_come_and_go_without_growth)
{
    mm_node server(GetParam()), client(GetParam());
    size_t memory = 0, descriptors = open_descriptor_count();

    for (size_t i = 0; i < 10000; ++i) {
        ASSERT_EQ(UCS_OK, mm_node::send(client.connect(server.address()), i, (i % 2) * 400));
        client.disconnect_last();
        server.drain();
        memory = (i == 10) ? shared_kib() : memory;
    }
    EXPECT_EQ(10000u, server.received.size());
    EXPECT_EQ(10000u, server.sources_closed);
    EXPECT_EQ(memory, shared_kib());
    EXPECT_EQ(descriptors, open_descriptor_count());
}

TEST_P(mm_peers, a_shortage_of_descriptors_at_any_step_is_named_and_leaks_none)
{
    child_process child([&](channel &parent) {
        mm_address address  = parent.recv_value<mm_address>();
        ucs_status_t status = UCS_ERR_LAST;
        mm_node node(GetParam(), false);
        rlimit usual;

        getrlimit(RLIMIT_NOFILE, &usual);
        MM_REQUIRE_OK(node.open()); /* Reads what is read only once. */
        node.close();
        for (rlim_t limit = 3; (status != UCS_OK) && !HasFailure(); ++limit) {
            size_t descriptors = open_descriptor_count();
            rlimit scarce      = {limit, usual.rlim_max};
            log_capture log;

            setrlimit(RLIMIT_NOFILE, &scarce);
            status = node.open();
            status = (status == UCS_OK) ? node.try_connect(address) : status;
            node.close();
            setrlimit(RLIMIT_NOFILE, &usual);
            EXPECT_EQ(status != UCS_OK, log.contains("ulimit -n")) << limit << ": " << log.text();
            EXPECT_EQ(descriptors, open_descriptor_count());
        }
    });
    mm_node node(GetParam());

    child.send_value(node.address());
    child.wait();
}
