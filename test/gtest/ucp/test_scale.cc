/*
 * test_scale.cc - many messages, many endpoints and many processes.
 */
#include "ucp_test.h"

#include <algorithm>
#include <cmath>

UCP_SUITE(scale, ON_CMA | ON_NET);

TEST_P(scale, a_hundred_thousand_messages_match_in_reverse)
{
    const uint64_t count            = on(ON_CMA) ? 100000 : 10000;
    const ucp_request_param_t plain = {};
    connect();
    for (int variant = 0; variant < 4; ++variant) {
        bool unexpected = variant & 1;
        ucp_tag_t mask  = (variant & 2) ? 0xffffff : FULL_TAG;
        std::vector<uint64_t> got(count, count);
        std::vector<void *> recvs;
        auto post = [&] {
            for (uint64_t i = count; i-- > 0;) {
                recvs.push_back(ucp_tag_recv_nbx(receiver->worker, &got[i], 8, i, mask, &plain));
            }
        };
        if (!unexpected) {
            post();
        }
        for (uint64_t i = 0; i < count; ++i) {
            REQUIRE_OK(wait_for(ucp_tag_send_nbx(ep, &i, 8, i, &plain)));
        }
        if (unexpected) {
            transfer(ep, *receiver, 8, count);
            post();
        }
        for (void *recv : recvs) {
            REQUIRE_OK(wait_for(recv));
        }
        for (uint64_t i = 0; i < count; ++i) {
            ASSERT_EQ(i, got[i]);
        }
    }
}

TEST_P(scale, a_lagging_receiver_holds_only_its_budget_and_loses_nothing)
{
    configure("UNEXPECTED_LIMIT", "1m");
    connect();
    transfer(ep, *receiver, 8);
    const size_t count = 10000, size = 4 * KiB;
    std::deque<op> sends;
    double start = now();
    for (size_t i = 0; i < count; ++i) {
        sends.emplace_back().send(ep, noise(size, i), 1);
        progress();
    }
    /* The wanted message behind the flood. */
    transfer(ep, *receiver, 8);
    size_t left = std::count_if(sends.begin(), sends.end(), [](op &send) { return send.done(); });
    /* The budget doubles each second, and each time lets up to 4 MiB of queued sends loose. */
    double seconds = now() - start;
    EXPECT_LE(left * size, ((seconds < 1) ? 1 + std::exp2(seconds) : 5 * std::exp2(seconds)) * MiB);

    for (op &send : sends) {
        ASSERT_TRUE(same_bytes(send.data, op().recv(*receiver, size, 1).received()));
    }
    wait_all(sends);
    take_log();

    /* With room again, a send needs no receive. */
    settle();
    EXPECT_OK(op().send(ep, noise(size), 1).wait());
    EXPECT_BYTES(noise(size), op().recv(*receiver, size, 1).received());
}

TEST_P(scale, sending_everything_before_receiving_ends_with_one_warning)
{
    configure("UNEXPECTED_LIMIT", "256k");
    connect();
    const int count = 300;
    for (int i = 0; i < count; ++i) {
        REQUIRE_OK(op().send(ep, noise(KiB, i), 1).wait());
        progress();
    }
    EXPECT_TRUE(logged_once("UCX_UNEXPECTED_LIMIT"));
    for (int i = 0; i < count; ++i) {
        ASSERT_TRUE(same_bytes(noise(KiB, i), op().recv(*receiver, KiB, 1).received()));
    }
}

TEST_P(scale, a_worker_and_an_idle_endpoint_are_small)
{
    const size_t count = 200;
    child server([&](side_channel &parent) {
        node self;
        parent.send(self.address());
        for (size_t i = 0; i <= count; ++i) {
            REQUIRE_OK(op().recv(self, 8, 1).wait());
        }
        parent.recv();
    });
    bytes address = server.recv();
    small_pages steady;
    size_t before = resident_bytes();
    node self;
    EXPECT_TRUE(sanitized() || resident_bytes() <= before + 2 * MiB);

    auto add_endpoint = [&] { REQUIRE_OK(op().send_sync(self.connect(address), "hi", 1).wait()); };
    add_endpoint();
    size_t descriptors = open_descriptor_count();
    before             = resident_bytes();
    for (size_t i = 0; i < count; ++i) {
        add_endpoint();
    }
    EXPECT_LE(open_descriptor_count(), descriptors + count);
    if (!sanitized()) {
        EXPECT_LE(resident_bytes(), before + count * 16 * KiB);
    }
    server.send();
    server.join();
}

TEST_P(scale, an_all_to_all_of_64_processes_completes)
{
    /* Verbs run in an emulated machine, where 64 starve each other past any deadline. */
    const int count = contains(GetParam(), "_v") ? 20 : 64;
    std::deque<child> ranks;
    for (int rank = 0; rank < count; ++rank) {
        ranks.emplace_back([&](side_channel &launcher) {
            node self;
            launcher.send(self.address());
            std::deque<op> sends, recvs;
            auto size = [](int from, int to) { return ((from + to) % 16 == 0) ? 100000 : 500; };
            for (int peer = 0; peer < count; ++peer) {
                ucp_ep_h ep = self.connect(launcher.recv_away());
                recvs.emplace_back().recv(self, size(peer, rank), peer);
                sends.emplace_back().send(ep, noise(size(rank, peer), rank * count + peer), rank);
            }
            for (int peer = 0; peer < count; ++peer) {
                EXPECT_BYTES(noise(size(peer, rank), peer * count + rank), recvs[peer].received());
            }
            wait_all(sends);
            while (!self.endpoints.empty()) {
                EXPECT_OK(self.close(self.endpoints.back()));
            }
        });
    }
    std::vector<bytes> addresses;
    for (child &rank : ranks) {
        addresses.push_back(rank.recv_away());
    }
    for (child &rank : ranks) {
        for (const bytes &address : addresses) {
            rank.send(address);
        }
    }
    for (child &rank : ranks) {
        rank.join();
    }
}
