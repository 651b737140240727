/*
 * test_mapped_stream.cc - long sends of a stream, which are offered if a buffer is mapped.
 */
#include "ucp_scene.h"

#include <memory>
#include <poll.h>

namespace
{
constexpr size_t longer         = 600 * KiB; /* than the lane holds */
const ucp_request_param_t plain = {};

struct mapped_stream : ucp_test {
    void open(const char *scheme = "put_zcopy", const node::options &options = {})
    {
        configure("RNDV_SCHEME", scheme);
        connect(options);
        back = receiver->connect(sender->address());
        transfer(ep, *receiver, 8);
        transfer(back, *sender, 8);
        from = std::make_unique<region>(*sender, 4 * MiB, region::ALLOCATED);
        from->write(0, noise(4 * MiB));
    }

    void TearDown() override
    {
        from.reset();
        ucp_test::TearDown();
    }

    void *give(size_t size, size_t offset = 0)
    {
        return ucp_stream_send_nbx(ep, from->base + offset, size, &plain);
    }

    /*
     * Returns a send that a receive has accepted. Before the sender could write any of it,
     * meanwhile runs in a callback of the sender's, which keeps its helper out.
     */
    void *stall(op &recv, region &to, size_t room, const std::function<void()> &meanwhile)
    {
        ucp_request_param_t param = {};
        void *send                = nullptr;
        op holder;

        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        param.datatype     = UCP_DATATYPE_IOV;
        recv.start(ucp_stream_recv_nbx(back, to.base, room, &recv.info.length, recv.for_length()));
        transfer(back, *sender, 8);
        holder.recv(*sender, 1, 99).on_callback = [&] {
            absence computing(*sender);

            send = ucp_stream_send_nbx(ep, halves, 2, &param);
            EXPECT_TRUE(progress_until([&] { return receiver->used("rndv-mapped") == 1; }));
            meanwhile();
        };
        ucp_request_cancel(sender->worker, holder.request);
        return send;
    }

    ucp_ep_h back = nullptr;
    std::unique_ptr<region> from;
    bytes content          = noise(MiB);
    ucp_dt_iov_t halves[2] = {{content.data(), 9}, {content.data() + 9, MiB - 9}};
};

UCP_INSTANTIATE(mapped_stream, ON_CMA | ON_POSIX);
} // namespace

TEST_P(mapped_stream, only_a_send_that_the_lane_could_not_hold_is_offered)
{
    for (auto [segment, step] : {std::pair("33024", 4 * KiB), {"128k", 32 * KiB}}) {
        configure("MM_SEG_SIZE", segment);
        open();
        for (size_t size = 500 * KiB; receiver->used("rndv-mapped") == 0; size += step) {
            op ordinary, recv;

            ASSERT_LT(size, 3 * MiB);
            bool has_fitted = ordinary.send_stream(ep, noise(size)).done();
            op().flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, size).received();
            EXPECT_OK(ordinary.wait());

            recv.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, size);
            EXPECT_OK(wait_for(give(size)));
            EXPECT_BYTES(from->read(0, size), recv.received());
            EXPECT_FALSE(has_fitted && receiver->used("rndv-mapped") > 0) << size;
        }
        from.reset();
    }
}

TEST_P(mapped_stream, a_mapped_receive_is_enough)
{
    open();
    region to(*receiver, MiB, region::ALLOCATED);
    op recv;

    recv.start(ucp_stream_recv_nbx(back, to.base, MiB, &recv.info.length, recv.for_length()));
    transfer(back, *sender, 8);
    EXPECT_OK(op().send_stream(ep, content).wait());
    EXPECT_OK(recv.wait());
    EXPECT_BYTES(content, to.read(0, recv.info.length));
    EXPECT_EQ(1u, receiver->used("rndv-mapped"));
}

TEST_P(mapped_stream, bytes_keep_their_order_whichever_offers_are_taken)
{
    open(nullptr);
    dice roll(1);

    for (int round = 0; round < 60; ++round) {
        std::deque<op> receives;
        std::vector<void *> sends;
        size_t sent = 0;
        bytes got;

        for (int i = 0; i < 4; ++i) {
            size_t size = roll.below(3) ? longer + roll.size() : roll.size();

            sends.push_back(give(size, std::exchange(sent, sent + size)));
        }
        if (round % 3 == 0) {
            for (size_t room = 0; room < sent; room += receives.back().data.size()) {
                receives.emplace_back()
                    .flags(UCP_STREAM_RECV_FLAG_WAITALL)
                    .recv_stream(back, std::min(sent - room, 1 + roll.below(2 * MiB)));
            }
        }
        for (op &each : receives) {
            got += each.received();
        }
        while (got.size() < sent) {
            got += op().recv_stream(back, 1 + roll.below(2 * MiB)).received();
        }
        EXPECT_BYTES(from->read(0, sent), got);
        for (void *send : sends) {
            EXPECT_OK(wait_for(send));
        }
    }
    EXPECT_GT(receiver->used("rndv-mapped"), 5u);
}

TEST_P(mapped_stream, a_send_and_a_close_need_no_receive)
{
    open();
    void *send = give(2 * MiB);

    EXPECT_OK(sender->close(ep));
    EXPECT_OK(wait_for(send));
    EXPECT_BYTES(from->read(0, 2 * MiB),
                 op().flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, 2 * MiB).received());
}

TEST_P(mapped_stream, what_follows_an_offer_leaves_while_the_sender_computes)
{
    open();
    for (size_t room : {MiB, MiB / 2}) {
        op first, second, tagged;

        first.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, room);
        second.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, MiB + 5 - room);
        void *sends[] = {give(MiB), give(5, MiB)};
        tagged.send(ep, "behind", 1);
        {
            absence computing(*sender);
            EXPECT_BYTES(from->read(0, room), first.received());
            EXPECT_BYTES(from->read(room, MiB + 5 - room), second.received());
            EXPECT_EQ("behind", op().recv(*receiver, 6, 1).received());
        }
        for (void *send : sends) {
            EXPECT_OK(wait_for(send));
        }
        EXPECT_OK(tagged.wait());
    }
}

TEST_P(mapped_stream, a_sender_can_sleep_until_its_offer_is_answered)
{
    node::options options;

    options.context.features |= UCP_FEATURE_WAKEUP;
    open("get_zcopy", options);
    op recv;
    pollfd event = {-1, POLLIN, 0};

    REQUIRE_OK(ucp_worker_get_efd(sender->worker, &event.fd));
    recv.recv_stream(back, MiB);
    void *send = give(MiB);
    {
        absence computing(*receiver);
        REQUIRE(progress_until([&] { return ucp_worker_arm(sender->worker) == UCS_OK; }));
    }
    {
        absence sleeping(*sender);
        EXPECT_BYTES(from->read(0, MiB), recv.received());
        EXPECT_EQ(1, poll(&event, 1, int(default_deadline * 1000)));
    }
    EXPECT_OK(wait_for(send));
}

TEST_P(mapped_stream, a_cancel_loses_none_of_an_offer_that_is_being_received)
{
    for (uint32_t flags : {0, +UCP_STREAM_RECV_FLAG_WAITALL}) {
        open();
        {
            region to(*receiver, 2 * MiB, region::ALLOCATED);
            op recv;
            void *send = stall(recv.flags(flags), to, 2 * MiB, [&] {
                ucp_request_cancel(receiver->worker, recv.request);
                EXPECT_FALSE(recv.done());
            });

            EXPECT_EQ(flags ? UCS_ERR_CANCELED : UCS_OK, recv.wait());
            EXPECT_BYTES(content, to.read(0, recv.info.length));
            EXPECT_OK(wait_for(send));
        }
        from.reset();
        disconnect();
    }
}

TEST_P(mapped_stream, no_write_comes_after_a_forced_close_of_either_side)
{
    for (bool sender_closes : {false, true}) {
        open();
        {
            region to(*receiver, MiB, region::ALLOCATED);
            op recv;
            void *send = stall(recv, to, MiB, [&] {
                (sender_closes ? sender : receiver)
                    ->close(sender_closes ? ep : back, UCP_EP_CLOSE_FLAG_FORCE);
                EXPECT_NE(UCS_OK, recv.wait());
                to.write(0, noise(MiB, 7));
            });

            EXPECT_NE(UCS_OK, wait_for(send));
            EXPECT_BYTES(noise(MiB, 7), to.read(0, MiB));
        }
        from.reset();
        disconnect();
        take_log();
    }
}

TEST_P(mapped_stream, a_flushing_close_waits_for_the_offer_that_is_being_received)
{
    open();
    region to(*receiver, MiB, region::ALLOCATED);
    op recv, close;
    void *send = stall(recv, to, MiB, [&] {
        close.close(receiver->release(back));
        EXPECT_FALSE(progress_until([&] { return close.done(); }, 1.3)); /* past its patience */
    });

    EXPECT_OK(close.wait());
    EXPECT_EQ(UCS_ERR_CANCELED, recv.wait());
    EXPECT_OK(wait_for(send));
}

TEST_P(mapped_stream, an_offer_that_ends_in_a_push_may_be_followed_at_once)
{
    open();
    region to(*receiver, 2 * MiB, region::ALLOCATED);
    std::deque<op> fillers;
    op recv, next;
    void *send = stall(recv.flags(UCP_STREAM_RECV_FLAG_WAITALL), to, MiB + 4, [&] {
        next.send_stream(ep, "next");
        fill_ring(back, fillers);
    });

    /* The second request to write finds no room, and nor do the receiver's later messages. */
    for (double end = now() + default_deadline; !next.done() && now() < end;) {
        ucp_worker_progress(sender->worker);
        fill_ring(back, fillers);
        ucp_worker_progress(receiver->worker);
        fill_ring(back, fillers);
    }
    EXPECT_OK(recv.wait());
    EXPECT_BYTES(content + "next", to.read(0, MiB + 4));
    EXPECT_OK(wait_for(send));
    wait_all(fillers);
}

TEST_P(mapped_stream, a_send_that_has_arrived_succeeds_though_its_receiver_leaves_at_once)
{
    open("get_zcopy");
    op recv;

    recv.recv_stream(back, MiB);
    void *send = give(MiB);
    {
        absence computing(*sender);
        EXPECT_BYTES(from->read(0, MiB), recv.received());
        receiver->close(back, UCP_EP_CLOSE_FLAG_FORCE);
    }
    EXPECT_OK(wait_for(send));
    settle();
    take_log();
}

TEST_P(mapped_stream, a_sender_with_no_helper_makes_no_offer)
{
    configure("HELPER", "n");
    open();
    op recv;

    recv.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, MiB);
    EXPECT_OK(wait_for(give(MiB)));
    EXPECT_BYTES(from->read(0, MiB), recv.received());
    EXPECT_EQ(0u, receiver->used("rndv-mapped"));
}
