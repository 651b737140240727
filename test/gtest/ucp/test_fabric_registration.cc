/*
 * test_fabric_registration.cc - where a transfer on verbs takes its registration from.
 */
#include "ucp_fabric.h"

#include <sys/syscall.h>

namespace
{
/* A put and a rendezvous from mapped memory. Returns how many registrations they took. */
unsigned pins_of_transfers(ucp_ep_h ep, region &from, region &to, bool gives_memh)
{
    window target(ep, to.describe());
    ucp_request_param_t plain = {}, param = {};

    param.op_attr_mask = gives_memh ? UCP_OP_ATTR_FIELD_MEMH : 0;
    param.memh         = from.memh;
    transfer(ep, to.owner, 8);
    from.write(0, noise(MiB));
    to.write(0, bytes(MiB, 0));

    unsigned before = counts().relaxed_registrations;
    EXPECT_OK(
        wait_for(ucp_put_nbx(ep, from.base + 100, 64 * KiB, target.base, target.rkey, &param)));
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_BYTES(from.read(100, 64 * KiB), to.read(0, 64 * KiB));

    void *recv = ucp_tag_recv_nbx(to.owner.worker, to.base, MiB, 1, FULL_TAG, &plain);
    EXPECT_OK(wait_for(ucp_tag_send_nbx(ep, from.base, MiB, 1, &param)));
    EXPECT_OK(wait_for(recv));
    EXPECT_BYTES(noise(MiB), to.read(0, MiB));
    return counts().relaxed_registrations - before;
}

TEST_P(fabric, mapped_memory_is_never_registered_again_even_after_a_failed_send)
{
    connect();
    region from(*sender, MiB, region::HEAP), to(*receiver, MiB, region::ALLOCATED);
    ucp_request_param_t plain = {};

    EXPECT_EQ(0u, pins_of_transfers(ep, from, to, false));
    EXPECT_EQ(1u, sender->used("rma-zcopy"));
    EXPECT_EQ(1u, receiver->used("rndv-pull"));

    ucp_ep_h doomed = sender->connect(receiver->address());
    transfer(doomed, *receiver, 8);
    void *send = ucp_tag_send_nbx(doomed, from.base, MiB, 2, &plain);
    receiver->await_message(2);
    sender->close(doomed, UCP_EP_CLOSE_FLAG_FORCE);
    EXPECT_EQ(UCS_ERR_CANCELED, wait_for(send));
    EXPECT_EQ(0u, pins_of_transfers(ep, from, to, false));
}

TEST_P(fabric, mapped_memory_is_pinned_only_on_cards_that_can_do_rdma)
{
    for (auto [name, tls, cards] : {std::tuple{"infiniband", "rc_v,ud_v", 2u},
                                    {"infiniband", "ud_v", 0u},
                                    {"efa", "ib", 0u}}) {
        SCOPED_TRACE(testing::Message() << name << ", " << tls);
        build([](auto &profile) { profile.cards = 2; }, name);
        configure("TLS", tls);
        connect();
        {
            size_t before = counts().pinned;
            region memory(*receiver, MiB, region::ALLOCATED);

            EXPECT_EQ(cards, (counts().pinned - before) / MiB);

            window target(ep, memory.describe());
            EXPECT_OK(op().put(ep, noise(64 * KiB), target.base, target.rkey).wait());
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_BYTES(noise(64 * KiB),
                         op().get(ep, 64 * KiB, target.base, target.rkey).received());
        }
        disconnect();
    }
}

TEST_P(fabric, with_the_cache_turned_off_only_a_memh_vouches_for_the_users_memory)
{
    configure("IB_RCACHE_MAX_REGIONS", "0");
    connect();
    region from(*sender, MiB, region::HEAP), to(*receiver, MiB, region::ALLOCATED);

    EXPECT_EQ(0u, pins_of_transfers(ep, from, to, true));
    EXPECT_EQ(1u, sender->used("rma-zcopy"));
    EXPECT_EQ(1u, pins_of_transfers(ep, from, to, false)) << "the put is to be copied";
}

TEST_P(fabric, with_no_cache_it_says_so_once_and_copies_until_registering_pays)
{
    afresh([&] {
        REQUIRE(refuse_syscall(SYS_userfaultfd, EPERM));
        connect();
        transfer(ep, *receiver, 256 * KiB - 1);
        EXPECT_EQ(0u, counts().relaxed_registrations);
        transfer(ep, *receiver, 256 * KiB);
        EXPECT_EQ(2u, counts().relaxed_registrations);
        EXPECT_TRUE(logged_once("userfaultfd is refused"));

        region from(*sender, MiB, region::HEAP), to(*receiver, MiB, region::HEAP);
        EXPECT_EQ(0u, pins_of_transfers(ep, from, to, false));
    });
}
} // namespace
