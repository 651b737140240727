/*
 * test_fabric_atomics.cc - the atomics that a card carries out.
 */
#include "ucp_fabric.h"

namespace
{
/* Each operation once. Returns how many atomics the cards were asked for. */
unsigned expect_atomics(ucp_ep_h ep, region &memory)
{
    window target(ep, memory.describe());
    uint64_t word   = (target.base + 7) & ~7UL;
    unsigned before = counts().atomics;
    auto fetch      = [&](ucp_atomic_op_t code, uint64_t operand, uint64_t swap = 0) {
        op each;
        REQUIRE_OK(each.fetch(ep, code, 8, operand, word, target.rkey, swap).wait());
        return each.reply;
    };

    memory.write(0, bytes(16, 0));
    EXPECT_EQ(0u, fetch(UCP_ATOMIC_OP_ADD, 5));
    EXPECT_EQ(5u, fetch(UCP_ATOMIC_OP_CSWAP, 5, 12));
    EXPECT_EQ(12u, fetch(UCP_ATOMIC_OP_XOR, 6));
    EXPECT_EQ(10u, fetch(UCP_ATOMIC_OP_OR, 5));
    EXPECT_EQ(15u, fetch(UCP_ATOMIC_OP_AND, 9));
    EXPECT_EQ(9u, fetch(UCP_ATOMIC_OP_SWAP, 1));
    EXPECT_EQ(1u, fetch(UCP_ATOMIC_OP_CSWAP, 7, 8));
    return counts().atomics - before;
}

TEST_P(fabric, the_card_does_atomics_if_they_agree_with_the_cpus_or_if_told_to)
{
    for (bool agree : {false, true}) {
        for (std::string mode : {"cpu", "guess", "device"}) {
            SCOPED_TRACE(mode + (agree ? " on a card that agrees" : ""));
            disconnect();
            build([=](auto &profile) { profile.atomics_agree = agree; });
            configure("ATOMIC_MODE", mode.c_str());
            connect();
            region memory(*receiver, 64, region::HEAP);

            /* The other four then take two attempts each. */
            EXPECT_EQ((mode == "cpu")      ? 0u
                      : agree              ? 3u
                      : (mode == "device") ? 11u
                                           : 0u,
                      expect_atomics(ep, memory));
        }
    }
}

TEST_P(fabric, no_card_does_atomics_if_one_of_the_targets_has_none)
{
    build([](auto &profile) {
        profile.cards = 2, profile.atomics_agree = true, profile.no_atomics = 2;
    });
    connect(in_job(2));
    region memory(*receiver, 64, region::HEAP);

    EXPECT_EQ(0u, expect_atomics(ep, memory));
}

TEST_P(fabric, an_atomic_by_message_waits_for_one_that_the_card_has_yet_to_do)
{
    build([](auto &profile) { profile.atomics_agree = true; });
    configure("KEEPALIVE_INTERVAL", "1000s");
    configure("RC_TIMEOUT", "10s");
    connect();
    region memory(*receiver, 64, region::HEAP);
    window target(ep, memory.describe());
    uint64_t word = (target.base + 7) & ~7UL;
    op add, swap;

    memory.write(0, bytes(16, 0));
    transfer(ep, *receiver, 8);
    settle();
    SIMULATED(fabric_set_port)(0, 1, false, false);

    fabric_counts_t before = counts();
    add.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 5, word, target.rkey);
    swap.fetch(ep, UCP_ATOMIC_OP_SWAP, 8, 9, word, target.rkey);
    settle();
    EXPECT_EQ(before.atomics + 1, counts().atomics);
    EXPECT_EQ(before.sent_bytes[0], counts().sent_bytes[0]);

    SIMULATED(fabric_set_port)(0, 1, true, false);
    EXPECT_OK(add.wait());
    EXPECT_OK(swap.wait());
    EXPECT_EQ(5u, swap.reply);
}

TEST_P(fabric, in_device_mode_every_peer_comes_by_the_one_card)
{
    build_two_cards();
    configure("TLS", "rc_v,ud_v,posix,self");
    configure("ATOMIC_MODE", "device");
    node owner(in_job(4096, 0)), neighbour(in_job(4096, 1));
    region memory(owner, 64, region::ALLOCATED);

    for (node *origin : {&owner, &neighbour}) {
        ucp_ep_h ep = origin->connect(owner.address());

        EXPECT_EQ(11u, expect_atomics(ep, memory));
        EXPECT_EQ("rc_verbs/sim_0:1", lane_of(ep));
    }
}
} // namespace
