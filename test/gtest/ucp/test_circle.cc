/*
 * test_circle.cc - large tagged messages from a worker that has many peers on its host.
 */
#include "ucp_scene.h"

#include <algorithm>
#include <sys/syscall.h>

namespace
{

constexpr size_t circle_size = 16, least = 8249;

struct circle : ucp_test {
    /* Each endpoint counts as a peer, so one receiver can stand for them all. */
    void connect_many(size_t count)
    {
        connect();
        for (eps = {ep}; eps.size() < count;) {
            eps.push_back(sender->connect(receiver->address()));
        }
    }

    /* How many of one message to each peer the receiver read from the sender's buffer. */
    size_t pulled(size_t size, uint32_t flags = 0)
    {
        size_t before = receiver->used("rndv-pull");

        for (ucp_ep_h each : eps) {
            op recv, send;

            recv.recv(*receiver, size, 1);
            EXPECT_OK(send.with(flags).send(each, noise(size), 1).wait());
            EXPECT_BYTES(noise(size), recv.received());
        }
        return receiver->used("rndv-pull") - before;
    }

    /* Sends to each peer with no receive posted, and returns how many sends stay open. */
    size_t send_unexpected(std::deque<op> &sends)
    {
        for (ucp_ep_h each : eps) {
            size_t tag = sends.size() + 1;

            sends.emplace_back().send(each, noise(16 * KiB, tag), tag);
        }
        for (int i = 0; i < 100; ++i) {
            progress();
        }
        return std::count_if(sends.begin(), sends.end(), [](op &send) { return !send.done(); });
    }

    std::vector<ucp_ep_h> eps;
};

UCP_INSTANTIATE(circle, ON_CMA);

} // namespace

TEST_P(circle, sixteen_peers_get_copies_and_a_seventeenth_makes_all_read)
{
    connect_many(circle_size);
    EXPECT_EQ(0u, pulled(least) + pulled(least));

    eps.push_back(sender->connect(receiver->address()));
    EXPECT_EQ(1u, pulled(least));
    EXPECT_EQ(eps.size(), pulled(least));
    EXPECT_EQ(eps.size(), pulled(MiB));
    EXPECT_EQ(0u, pulled(least - 1));
    EXPECT_EQ(0u, pulled(least, UCP_OP_ATTR_FLAG_FAST_CMPL));

    eps.resize(1);
    EXPECT_EQ(1u, pulled(least) + pulled(least) + pulled(least));
}

TEST_P(circle, peers_that_cannot_read_get_copies_again)
{
    SKIP_WITHOUT_SECCOMP();
    child far([&](side_channel &parent) {
        REQUIRE(refuse_syscall(SYS_process_vm_readv, EPERM));
        node self;
        parent.send(self.address());
        for (size_t i = 0; i < 4 * circle_size; ++i) {
            EXPECT_BYTES(noise(least), op().recv(self, least, 1).received());
        }
        parent.send();
        parent.recv_away();
    });
    node self;
    const bytes address = far.recv();
    while (self.endpoints.size() < 2 * circle_size) {
        self.connect(address);
    }
    for (size_t i = 0; i < 4 * circle_size; ++i) {
        EXPECT_OK(op().send(self.endpoints[i % self.endpoints.size()], noise(least), 1).wait());
    }
    far.recv();
    EXPECT_OK(op().send(self.endpoints[circle_size], noise(least), 1).wait());
    EXPECT_LE(2 * circle_size + 1, self.used("eager-short") + self.used("eager-single"));
    far.send();
    far.join();
}

TEST_P(circle, a_given_threshold_holds_for_every_peer)
{
    configure("RNDV_THRESH", "64k");
    connect_many(2 * circle_size);
    EXPECT_EQ(0u, pulled(least) + pulled(least));
}

TEST_P(circle, sends_with_error_handling_do_not_wait_for_their_receiver)
{
    connect();
    while (eps.size() < 2 * circle_size) {
        eps.push_back(sender->connect(receiver->address(), UCP_ERR_HANDLING_MODE_PEER));
    }

    std::deque<op> sends;
    EXPECT_EQ(0u, pulled(least));
    receiver->away = true;
    EXPECT_EQ(0u, send_unexpected(sends));
    receiver->away = false;
}

TEST_P(circle, payloads_wait_at_their_senders_but_need_no_receive)
{
    connect_many(4 * circle_size);
    pulled(least);

    std::deque<op> sends;
    size_t open = send_unexpected(sends);
    EXPECT_GE(open, eps.size() - 8);
    EXPECT_LT(open, eps.size());
    wait_all(sends);

    EXPECT_EQ(0u, send_unexpected(sends)) << "it has stalled once already";
    for (size_t tag = 1; tag <= sends.size(); ++tag) {
        EXPECT_BYTES(noise(16 * KiB, tag), op().recv(*receiver, 16 * KiB, tag).received());
    }
}

TEST_P(circle, a_receiver_that_was_away_has_not_stalled_and_a_flush_fetches)
{
    connect_many(2 * circle_size);
    pulled(least);

    std::deque<op> sends;
    ASSERT_GT(send_unexpected(sends), 0u);
    receiver->away = true;
    progress_for(2.2);
    receiver->away = false;
    for (int i = 0; i < 100; ++i) {
        progress();
    }
    EXPECT_FALSE(sends.back().done());

    EXPECT_OK(op().flush(*sender).wait());
    EXPECT_TRUE(std::all_of(sends.begin(), sends.end(), [](op &send) { return send.done(); }));
}
