/*
 * test_fabric_cards.cc - which cards and ports a worker uses.
 */
#include "ucp_fabric.h"

#include <cstring>
#include <fstream>
#include <sched.h>
#include <set>
#include <sys/stat.h>

namespace
{
TEST_P(fabric, ranks_prefer_the_near_cards_and_spread_over_those)
{
    char folder[] = "/tmp/weft-sysfs-XXXXXX";
    cpu_set_t allowed;

    REQUIRE(mkdtemp(folder) != nullptr && sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    int near = 0, far = 0;
    for (; !CPU_ISSET(near, &allowed); ++near) {
    }
    for (; CPU_ISSET(far, &allowed); ++far) {
    }
    for (int card = 0; card < 4; ++card) {
        std::string path = folder + ("/sim_" + std::to_string(card));

        REQUIRE(mkdir(path.c_str(), 0700) == 0 && mkdir((path + "/device").c_str(), 0700) == 0);
        std::ofstream(path + "/device/local_cpulist")
            << "1022-1023," << ((card < 2) ? far : near) << "\n";
    }
    build([&](auto &profile) { profile.cards = 4, strcpy(profile.sysfs, folder); });

    node peer(in_job(2));
    std::multiset<std::string> lanes;
    for (size_t rank : {0, 2, 4, 6}) {
        node own(in_job(2, rank));
        ucp_ep_h ep = own.connect(peer.address());

        transfer(ep, peer, 64 * KiB);
        lanes.insert(lane_of(ep));
    }
    EXPECT_EQ(2u, lanes.count("rc_verbs/sim_2:1"));
    EXPECT_EQ(2u, lanes.count("rc_verbs/sim_3:1"));
    EXPECT_EQ(0, system((std::string("rm -r ") + folder).c_str()));
}

TEST_P(fabric, each_port_of_a_card_dials_its_like)
{
    build([](auto &profile) { profile.ports = 2, profile.has_planes = true; });
    node first(in_job(2, 0)), second(in_job(2, 1));
    ucp_ep_h there = first.connect(second.address()), back = second.connect(first.address());

    transfer(there, second, MiB);
    transfer(back, first, MiB);
    EXPECT_EQ("rc_verbs/sim_0:1", lane_of(there));
    EXPECT_EQ("rc_verbs/sim_0:2", lane_of(back));
}

TEST_P(fabric, an_iwarp_card_is_left_to_tcp)
{
    build([](auto &profile) { profile.is_iwarp = true; });
    configure("TLS", "^sm");
    configure("NET_DEVICES", nullptr);
    connect();
    transfer(ep, *receiver, MiB);
    EXPECT_TRUE(contains(lane_of(ep), "tcp"));
}

TEST_P(fabric, an_efa_card_is_preferred_to_tcp_which_takes_over_if_it_dies)
{
    afresh([&] {
        build([](auto &) {}, "efa");
        configure("TLS", "^sm");
        configure("NET_DEVICES", nullptr);
        connect(in_job(2));
        expect_ordered_burst(ep, *receiver, 500);
        EXPECT_EQ("ud_verbs/sim_0:1", lane_of(ep));

        SIMULATED(fabric_doom_port)(0, 1, 100, true);
        expect_ordered_burst(ep, *receiver, 500);
        EXPECT_TRUE(contains(lane_of(ep), "tcp"));
        disconnect();
        take_log();
    });
}

size_t read_through(unsigned card, const std::function<void()> &work)
{
    size_t before = counts().read_bytes[card];

    work();
    return counts().read_bytes[card] - before;
}

TEST_P(fabric, a_large_message_is_read_through_two_cards_and_outlives_one)
{
    afresh([&] {
        build_two_cards();
        connect(in_job(2));
        auto send = [&](size_t size) {
            return read_through(1, [&] { transfer(ep, *receiver, size); });
        };

        ASSERT_TRUE(progress_until([&] { return send(MiB) == MiB / 2; }));
        EXPECT_EQ(128 * KiB, send(256 * KiB));
        EXPECT_EQ(0u, send(256 * KiB - 1));

        SIMULATED(fabric_set_port)(1, 1, false, false);
        send(MiB);
        EXPECT_EQ(0u, send(MiB));
        EXPECT_EQ("rc_verbs/sim_0:1", lane_of(ep));
    });
}

/* For the tests of all files that use ucp_fabric.h. */
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(fabric);
INSTANTIATE_TEST_SUITE_P(, fabric, testing::ValuesIn(with_rc()), transport_label);
} // namespace
