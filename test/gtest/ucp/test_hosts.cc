/*
 * test_hosts.cc - jobs on two hosts: finding a path, and outliving its faults.
 */
#include "ucp_lab.h"

#include <uct/tcp/tcp_wire.h>

#include <unistd.h>

namespace
{

std::string first_transport(ucp_ep_h ep)
{
    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_TRANSPORTS};

    attr.transports = {entries, 8, sizeof(entries[0])};
    REQUIRE_OK(ucp_ep_query(ep, &attr));
    REQUIRE(attr.transports.num_entries != 0);
    return entries[0].transport_name;
}

/* Every rank sends messages of every protocol to every other. */
void all_to_all(node &self, size_t rank, const std::vector<bytes> &addresses, size_t ranks_per_host)
{
    const size_t sizes[] = {0, 8, 3000, 70000, 3 * MiB};
    std::deque<op> sends, receives;

    for (size_t peer = 0; peer < addresses.size(); ++peer) {
        if (peer == rank) {
            continue;
        }
        ucp_ep_h ep = self.connect(addresses[peer]);
        for (size_t size : sizes) {
            receives.emplace_back().recv(self, size, size * 16 + peer);
            sends.emplace_back().send(ep, noise(size, rank * 16 + peer), size * 16 + rank);
        }
        EXPECT_EQ((peer / ranks_per_host == rank / ranks_per_host) ? "posix" : "tcp",
                  first_transport(ep));
    }

    for (op &receive : receives) {
        bytes data    = receive.received();
        ucp_tag_t tag = receive.info.sender_tag;
        EXPECT_BYTES(noise(tag / 16, tag % 16 * 16 + rank), data);
    }
    wait_all(sends);
}

void one_rank_each(side_channel &other_host, int host)
{
    node self;
    std::vector<bytes> addresses(2, swap(other_host, self.address()));

    all_to_all(self, host, addresses, 1);
    finish(other_host);
}

INSTANTIATE_TEST_SUITE_P(, hosts, testing::Values("all"), transport_label);

TEST_P(hosts, four_ranks_use_shared_memory_within_a_host_and_tcp_between)
{
    run_on_two_hosts(":", ipv4_link, [](side_channel &other_host, int host) {
        child neighbour([&](side_channel &leader) {
            node self;
            leader.send(self.address());
            std::vector<bytes> addresses = {leader.recv(), leader.recv(), leader.recv(),
                                            leader.recv()};
            all_to_all(self, 2 * host + 1, addresses, 2);
            swap(leader);
        });

        node self;
        std::vector<bytes> addresses(4);
        addresses[2 * host]     = self.address();
        addresses[2 * host + 1] = neighbour.recv();
        for (int i : {0, 1}) {
            addresses[2 * !host + i] = swap(other_host, addresses[2 * host + i]);
        }
        for (const bytes &address : addresses) {
            neighbour.send(address);
        }

        all_to_all(self, 2 * host, addresses, 2);
        neighbour.recv();
        finish(other_host);
        neighbour.send();
        neighbour.join();
    });
}

TEST_P(hosts, dead_end_bridges_do_not_hide_the_real_link)
{
    /* Both have docker0's address. The other dead end looks like a network that they share. */
    const std::string dead_ends = "ip link add docker0 type bridge;"
                                  "ip link add port type veth peer name container;"
                                  "ip link set port master docker0;"
                                  "ip addr add 172.17.0.1/16 dev docker0;"
                                  "ip link add lab0 type veth peer name nowhere;"
                                  "ip addr add 172.18.0.$N/16 dev lab0;"
                                  "for d in docker0 port container lab0 nowhere; do"
                                  "  ip link set $d up; "
                                  "done";

    if (!hosts_can("ip link add docker0 type bridge")) {
        GTEST_SKIP() << "this kernel has no bridges";
    }
    run_on_two_hosts(dead_ends, ipv4_link, one_rank_each);
}

TEST_P(hosts, link_that_has_only_ipv6_is_used)
{
    if (!hosts_can("ip addr add fd07::1/64 dev eth0")) {
        GTEST_SKIP() << "this kernel has no IPv6";
    }
    run_on_two_hosts(":", "ip addr add fd07::$N/64 dev eth0 nodad", one_rank_each);
}

TEST_P(hosts, ipv6_is_used_where_ipv4_leads_nowhere_and_the_address_fits_an_mpich_port)
{
    if (!hosts_can("ip addr add fd07::1/64 dev eth0")) {
        GTEST_SKIP() << "this kernel has no IPv6";
    }
    run_on_two_hosts(":",
                     "ip addr add 169.254.7.$N/32 dev eth0; ip addr add fd07::$N/64 dev eth0 nodad;"
                     "ip addr add fd07::1$N/64 dev eth0 nodad",
                     [](side_channel &other_host, int host) {
                         EXPECT_LE(node().address().size(), 115u);
                         one_rank_each(other_host, host);
                     });
}

TEST_P(hosts, second_ip_of_a_device_is_used)
{
    configure("NET_DEVICES", "eth0");
    run_on_two_hosts(":", "ip addr add 192.168.$N.1/24 dev eth0;" + ipv4_link, one_rank_each);
}

TEST_P(hosts, routed_ip_on_loopback_is_used)
{
    run_on_two_hosts("ip addr add 10.7.0.$N/32 dev lo",
                     "ip link set eth0 up; ip route add 10.7.0.$((3 - N)) dev eth0", one_rank_each);
}

TEST_P(hosts, ip_with_a_label_goes_by_that_and_by_its_device)
{
    for (const char *name : {"eth0", "eth0:1"}) {
        configure("NET_DEVICES", name);
        run_on_two_hosts(":", ipv4_link + " label eth0:1", one_rank_each);
    }
}

/* Devices that are up, and lead nowhere. */
std::string container_links(int count)
{
    return "for i in $(seq " + std::to_string(count) +
           "); do"
           "  echo link add c$i up type veth peer name p$i; echo link set p$i up;"
           "  echo addr add 172.2$N.$i.1/24 dev c$i; "
           "done | ip -batch -";
}

TEST_P(hosts, uplink_is_found_among_more_devices_than_an_address_holds)
{
    /* The last that fits, the oldest of too many, and the youngest but with the default route. */
    run_on_two_hosts(container_links(UCT_TCP_MAX_LISTED - 1), ipv4_link, one_rank_each);
    run_on_two_hosts(":", container_links(UCT_TCP_MAX_LISTED) + ";" + ipv4_link, one_rank_each);
    run_on_two_hosts(container_links(20),
                     ipv4_link + "; ip link set eth0 up; ip route add default dev eth0",
                     one_rank_each);
}

constexpr double keepalive = 3;

void stop_then_cut_the_link(side_channel &other_host)
{
    child rank([](side_channel &host) {
        node self;
        swap(host, self.address());
    });

    other_host.send(rank.recv());
    other_host.recv();
    rank.kill(SIGSTOP);
    swap(other_host);
    REQUIRE(shell(
        "nft add table inet cut;"
        "nft add chain inet cut input '{ type filter hook input priority 0; policy drop; }';"
        "nft add chain inet cut output '{ type filter hook output priority 0; policy drop; }'"));
    other_host.send();
}

void watch_the_peer(side_channel &other_host)
{
    node idle, sending, flooding;
    bytes address = other_host.recv();
    std::deque<op> flood;

    for (node *each : {&idle, &sending, &flooding}) {
        ucp_ep_h ep = each->connect(address, UCP_ERR_HANDLING_MODE_PEER);
        EXPECT_OK(op().send(ep, "hello", 1).wait());
        EXPECT_OK(op().flush(ep).wait());
    }
    auto failures = [&] {
        usleep(1000);
        return idle.failures.size() + sending.failures.size() + flooding.failures.size();
    };

    swap(other_host);
    for (int i = 0; i < 1000; ++i) {
        flood.emplace_back().send(flooding.endpoints[0], bytes(KiB, 'f'), 2);
    }
    EXPECT_FALSE(progress_until(failures, 1.5 * keepalive)) << "a stopped peer was declared dead";
    EXPECT_FALSE(flood.back().done()) << "the window never filled";

    swap(other_host);
    op unacknowledged;
    unacknowledged.send_sync(sending.endpoints[0], "lost", 3);

    /* Left to itself, the kernel would go on sending for a quarter of an hour. */
    EXPECT_TRUE(progress_until(
        [&] { return failures(), !idle.failures.empty() && !sending.failures.empty(); },
        5 * keepalive));
    REQUIRE(progress_until([&] { return failures() == 3; }));
    for (node *each : {&idle, &sending, &flooding}) {
        EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, each->failures.at(0).second);
    }
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, unacknowledged.wait());
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, flood.back().wait());
}

INSTANTIATE_TEST_SUITE_P(, faulty_hosts, testing::Values("all"), transport_label);

/* Each fault strikes with messages and atomics under way, and then all of them have to finish. */
void suffer(side_channel &other_host, int host, const std::vector<std::function<void()>> &faults,
            ucp_err_handling_mode_t mode)
{
    const size_t sizes[] = {8, 3000, 70000, 2 * MiB};
    node self;
    region counter(self, 8, region::HEAP);
    counter.write(0, bytes(8, 0));
    ucp_ep_h ep = self.connect(swap(other_host, self.address()), mode);
    window far(ep, swap(other_host, counter.describe()));
    uint64_t count = 0;

    for (const auto &fault : faults) {
        std::deque<op> sends, receives, adds;
        for (size_t i = 0; i < 24; ++i) {
            if ((i == 8) && (host == 0)) {
                fault();
            }
            receives.emplace_back().recv(self, 2 * MiB, 1);
            sends.emplace_back().send(ep, noise(sizes[i % 4], count + i), 1);
            adds.emplace_back().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
            progress();
        }
        for (size_t i = 0; i < 24; ++i, ++count) {
            REQUIRE(same_bytes(noise(sizes[i % 4], count), receives[i].received()));
            REQUIRE_OK(adds[i].wait());
            REQUIRE(adds[i].reply == count);
        }
        wait_all(sends);
        swap(other_host);
    }
    EXPECT_TRUE(self.failures.empty());
    finish(other_host);
}

TEST_P(faulty_hosts, traffic_moves_between_two_paths_that_fail_in_turn)
{
    auto cut = [](const char *networks) {
        return [=] { filter(std::string("ip daddr ") + networks + " drop"); };
    };
    auto cut_both_for_a_while = [&] {
        cut("10.0.0.0/8")();
        idle_for(1);
        mend();
    };

    run_on_two_hosts(":", ipv4_link + "; ip addr add 10.8.0.$N/24 dev eth0",
                     [&](side_channel &other_host, int host) {
                         suffer(
                             other_host, host,
                             {[] {}, cut("10.7.0.0/24"), cut("10.8.0.0/24"), cut_both_for_a_while},
                             UCP_ERR_HANDLING_MODE_PEER);
                     });
}

TEST_P(faulty_hosts, resets_from_a_firewall_lose_and_repeat_nothing)
{
    /* One segment only, since lasting refusals would mean that the peer is dead. */
    auto reset = [is_first = std::make_shared<bool>(true)] {
        EXPECT_TRUE(std::exchange(*is_first, false) ||
                    shell("nft list ruleset | grep -q 'counter packets 1 '"))
            << "the last reset never struck";
        filter("tcp flags & (syn | ack) == ack limit rate 1/hour burst 1 packets counter "
               "reject with tcp reset");
    };

    if (!hosts_can("nft 'table inet t { chain c { limit rate 1/hour tcp dport 1 reject with tcp "
                   "reset; }; }'")) {
        GTEST_SKIP() << "nftables cannot reject here";
    }
    run_on_two_hosts(":", ipv4_link, [&](side_channel &other_host, int host) {
        suffer(other_host, host, {reset, reset, reset, reset}, UCP_ERR_HANDLING_MODE_NONE);
    });
}

void outlast_the_outage(side_channel &other_host)
{
    node plain, newcomer;
    configure("TCP_PATIENCE", "5s");
    node weary;
    bytes address    = other_host.recv();
    ucp_ep_h patient = plain.connect(address);
    ucp_ep_h prompt  = plain.connect(address, UCP_ERR_HANDLING_MODE_PEER);
    ucp_ep_h tiring  = weary.connect(address);
    op late, first, lost, flushed;

    for (ucp_ep_h ep : {patient, prompt, tiring}) {
        EXPECT_OK(op().send(ep, "hello", 1).wait());
        EXPECT_OK(op().flush(ep).wait());
    }
    filter("meta l4proto tcp drop");
    double start = now();
    late.send(patient, "late", 2);
    flushed.flush(patient);
    lost.send_sync(tiring, "lost", 3);
    first.send(newcomer.connect(address), "first", 4);

    /* The endpoint in peer mode shares its socket with one that waits. */
    nap_until([&] { return !plain.failures.empty(); });
    EXPECT_EQ(std::make_pair(prompt, UCS_ERR_ENDPOINT_TIMEOUT), plain.failures[0]);
    EXPECT_GE(now() - start, keepalive - 1);

    nap_until([&] { return lost.done(); });
    EXPECT_GE(now() - start, 5);
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, lost.wait());
    EXPECT_TRUE(logged_once("UCX_TCP_PATIENCE"));

    std::string log;
    auto logged = [&](const std::string &part) {
        for (const std::string &line : take_log()) {
            log += line + "\n";
        }
        size_t count = 0;
        for (size_t at = 0; (at = log.find(part, at)) != std::string::npos; ++at) {
            ++count;
        }
        return count;
    };
    nap_until([&] { return logged("still trying") == 2; });
    EXPECT_GE(now() - start, 10);
    EXPECT_EQ(2u, logged("(10.7.0.2:")) << log;
    EXPECT_EQ(1u, logged("process ")) << log;
    EXPECT_FALSE(flushed.done() || first.done());

    mend();
    EXPECT_OK(flushed.wait());
    EXPECT_OK(first.wait());
    nap_until([&] { return logged("answers again") == 2; });
    EXPECT_EQ(4u, logged("\n")) << log;
    EXPECT_OK(late.wait());
    swap(other_host);
}

TEST_P(faulty_hosts, long_outage_is_announced_and_outlasted_unless_an_endpoint_would_not_wait)
{
    configure("KEEPALIVE_INTERVAL", (std::to_string(keepalive) + "s").c_str());
    run_on_two_hosts(":", ipv4_link, [](side_channel &other_host, int host) {
        if (host == 0) {
            outlast_the_outage(other_host);
        } else {
            node self;
            other_host.send(self.address());
            nap_until([&] { return other_host.ready(); }, 3 * default_deadline);
            EXPECT_BYTES("late", op().recv(self, 8, 2).received());
            EXPECT_BYTES("first", op().recv(self, 8, 4).received());
            swap(other_host);
        }
        finish(other_host);
        if (host == 1) {
            take_log();
        }
    });
}

TEST_P(hosts, endpoint_that_cannot_connect_and_has_no_handler_logs_the_cause)
{
    run_on_two_hosts(":", "ip addr add 10.$N.0.1/24 dev eth0", [](side_channel &other_host, int) {
        node self;
        bytes address = swap(other_host, self.address());

        EXPECT_EQ(UCS_ERR_UNREACHABLE, op().send(self.connect(address), "hello", 1).wait());
        EXPECT_TRUE(logged_once(strerror(ENETUNREACH)));

        self.connect(address, UCP_ERR_HANDLING_MODE_PEER);
        EXPECT_TRUE(progress_until([&] { return !self.failures.empty(); }));
        EXPECT_TRUE(take_log().empty());
        finish(other_host);
    });
}

TEST_P(faulty_hosts, cut_link_is_noticed_in_every_state_but_a_stopped_peer_is_left_alone)
{
    configure("KEEPALIVE_INTERVAL", (std::to_string(keepalive) + "s").c_str());
    configure("TCP_SNDBUF", "64k");
    configure("TCP_RCVBUF", "64k");
    run_on_two_hosts(":", ipv4_link, [](side_channel &other_host, int host) {
        (host == 0) ? watch_the_peer(other_host) : stop_then_cut_the_link(other_host);
        finish(other_host);
    });
}

} // namespace
