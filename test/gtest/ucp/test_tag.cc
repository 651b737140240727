/*
 * test_tag.cc - tagged messages: sizes, protocols, order, matching, probing and truncation.
 */
#include "ucp_test.h"

#include <set>

namespace
{
/* Short, one piece, several pieces, and rendezvous. */
const size_t SIZES[] = {0, 8, 2000, 60000, 300000};

const char *const EAGER[] = {"eager-short", "eager-single", "eager-multi", "eager-zcopy"};
const char *const RNDV[]  = {"rndv-copy", "rndv-split", "rndv-pull"};
} // namespace

struct tag : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("RNDV_THRESH", "64k");
        connect();
    }

    /* Send one message both before and after its receive, and check all that is reported. */
    void check_size(size_t size)
    {
        for (bool unexpected : {false, true}) {
            SCOPED_TRACE(testing::Message() << size << " bytes, unexpected: " << unexpected);
            op send, recv;
            if (!unexpected) {
                recv.recv(*receiver, size + 9, 0, 0);
            }
            send.send(ep, noise(size, size + unexpected), ~size);
            if (unexpected) {
                EXPECT_EQ(size, receiver->await_message(~size));
                recv.recv(*receiver, size + 9, 0, 0);
            }
            EXPECT_OK(recv.wait());
            EXPECT_OK(send.wait());
            EXPECT_EQ(size, recv.info.length);
            EXPECT_EQ(~size, recv.info.sender_tag);
            EXPECT_BYTES(send.data + "?????????", recv.data);
        }
    }

    std::string protocol_for(size_t size)
    {
        auto counts = [&] {
            std::vector<std::pair<std::string, size_t>> result;
            for (const char *name : EAGER) {
                result.push_back({name, sender->used(name)});
            }
            for (const char *name : RNDV) {
                result.push_back({name, receiver->used(name)});
            }
            return result;
        };
        auto before = counts();
        transfer(ep, *receiver, size);
        auto after = counts();

        std::string names;
        for (size_t i = 0; i < after.size(); ++i) {
            names += (after[i] != before[i]) ? after[i].first : "";
        }
        return names;
    }
};
UCP_INSTANTIATE(tag, ON_ALL | ON_SYSV);

TEST_P(tag, every_size_arrives_with_default_settings)
{
    configure("RNDV_THRESH", nullptr);
    connect();
    for (size_t size = 0; size < 300; ++size) {
        check_size(size);
    }
    for (size_t size = 512; size <= 2 * MiB; size *= 2) {
        for (size_t near : {size - 1, size, size + 1, size + size / 3}) {
            check_size(near);
        }
    }
    check_size(17 * MiB + 3);
}

TEST_P(tag, each_protocol_works_on_both_sides_of_its_threshold)
{
    transfer(ep, *receiver, 8);
    EXPECT_EQ("eager-short", protocol_for(0));
    EXPECT_EQ(0u, protocol_for(64 * KiB - 1).find("eager"));
    EXPECT_EQ(0u, protocol_for(64 * KiB).find("rndv"));

    for (size_t low = 0; low < 64 * KiB;) {
        std::string protocol = protocol_for(low);
        size_t high          = 64 * KiB;
        while (high - low > 1) {
            size_t middle                                   = (low + high) / 2;
            (protocol_for(middle) == protocol ? low : high) = middle;
        }
        for (size_t size : {low - 1, low, high, high + 1}) {
            check_size(size);
        }
        low = high;
    }
}

TEST_P(tag, each_rendezvous_scheme_can_be_forced)
{
    const char *schemes[] = {"am", "put_zcopy", "get_zcopy"};
    for (int i = 0; i < 3; ++i) {
        configure("RNDV_SCHEME", schemes[i]);
        configure("RNDV_THRESH", "1");
        connect();
        for (size_t size : {1, 100, 4097, 65537, 1000003, 5000011}) {
            check_size(size);
        }
        if (on(ON_CMA | ON_POSIX)) {
            EXPECT_EQ(RNDV[on(ON_CMA) ? i : 0], protocol_for(4 * MiB));
        }
    }
}

TEST_P(tag, with_no_rendezvous_a_large_send_needs_no_receive)
{
    configure("RNDV_THRESH", "inf");
    connect();
    EXPECT_OK(op().send(ep, noise(3 * MiB), 1).wait());
    EXPECT_BYTES(noise(3 * MiB), op().recv(*receiver, 3 * MiB, 1).received());
    check_size(MiB + 1);
}

TEST_P(tag, messages_match_in_send_order_whatever_their_size)
{
    for (bool unexpected : {false, true}) {
        std::deque<op> sends, recvs;
        auto post = [&] {
            for (int i = 0; i < 60; ++i) {
                recvs.emplace_back().recv(*receiver, 300000, 1, (i % 4 == 0) ? 0 : FULL_TAG);
            }
        };
        if (!unexpected) {
            post();
        }
        for (int i = 0; i < 60; ++i) {
            bytes message = noise(SIZES[i * 3 % 5], i);
            (i % 7 == 0) ? sends.emplace_back().send_sync(ep, message, 1)
                         : sends.emplace_back().send(ep, message, 1);
        }
        if (unexpected) {
            settle();
            post();
        }
        for (int i = 0; i < 60; ++i) {
            EXPECT_BYTES(sends[i].data, recvs[i].received()) << "message " << i;
        }
        wait_all(sends);
    }
}

TEST_P(tag, receives_match_in_posting_order_across_masks)
{
    const ucp_tag_t value   = 0x8123456789abcdef;
    const ucp_tag_t masks[] = {FULL_TAG, 0, 0xff00ff00ff00ff00, 1ul << 63, 0xffffffff};
    /* Both a queue that is searched directly and one that is hashed. */
    for (int bystanders : {0, 500}) {
        std::deque<op> others, recvs;
        for (int i = 0; i < bystanders; ++i) {
            others.emplace_back().recv(*receiver, 8, i, FULL_TAG >> (i % 3));
        }
        for (int i = 0; i < 15; ++i) {
            ucp_tag_t mask = masks[i * 2 % 5];
            recvs.emplace_back().recv(*receiver, 8, value ^ ~mask, mask);
        }
        for (int i = 0; i < 15; ++i) {
            EXPECT_OK(op().send(ep, std::to_string(i), value).wait());
            EXPECT_EQ(std::to_string(i), recvs[i].received());
        }
        for (op &other : others) {
            ucp_request_cancel(receiver->worker, other.request);
            EXPECT_EQ(UCS_ERR_CANCELED, other.status);
        }
    }
}

TEST_P(tag, every_bit_of_tag_and_mask_counts)
{
    for (int bit = 0; bit < 64; ++bit) {
        EXPECT_OK(op().send(ep, std::to_string(bit), 1ul << bit).wait());
    }
    receiver->await_message(1ul << 63);
    for (int bit = 63; bit >= 0; --bit) {
        EXPECT_EQ(std::to_string(bit), op().recv(*receiver, 8, FULL_TAG, 1ul << bit).received());
    }
}

TEST_P(tag, a_probe_that_removes_reserves_the_message)
{
    for (size_t size : SIZES) {
        op first, second, recv;
        first.send(ep, noise(size, 1), 0x11);
        second.send(ep, noise(size, 2), 0x21);
        EXPECT_EQ(size, receiver->await_message(0x21));

        ucp_tag_recv_info_t info;
        EXPECT_EQ(nullptr, ucp_tag_probe_nb(receiver->worker, 2, 0xf, 1, &info));
        ucp_tag_message_h message = ucp_tag_probe_nb(receiver->worker, 1, 0xf, 1, &info);
        ASSERT_NE(nullptr, message);
        EXPECT_EQ(0x11u, info.sender_tag);
        EXPECT_EQ(size, info.length);
        EXPECT_BYTES(second.data, op().recv(*receiver, size, 1, 0xf).received());
        EXPECT_BYTES(first.data, recv.recv_probed(*receiver, size, message).received());
        EXPECT_EQ(0x11u, recv.info.sender_tag);
        EXPECT_OK(first.wait());
        EXPECT_OK(second.wait());
    }
}

TEST_P(tag, a_half_arrived_message_can_be_probed_received_and_truncated)
{
    configure("RNDV_THRESH", "inf");
    connect();
    transfer(ep, *receiver, 8);
    const size_t size = 12 * MiB;
    for (size_t room : {size, size_t(100)}) {
        for (int remove : {0, 1}) {
            op send, recv;
            send.send(ep, noise(size), 1);
            EXPECT_EQ(size, receiver->await_message(1));
            ucp_tag_recv_info_t info;
            ucp_tag_message_h message = ucp_tag_probe_nb(receiver->worker, 1, -1, remove, &info);
            remove ? recv.recv_probed(*receiver, room, message) : recv.recv(*receiver, room, 1);
            EXPECT_EQ(room == size ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED, recv.wait());
            EXPECT_TRUE(room < size || send.data == recv.data);
            EXPECT_OK(send.wait());
        }
    }
    transfer(ep, *receiver, 8);
}

TEST_P(tag, truncation_reports_the_full_length_and_the_sender_succeeds)
{
    for (size_t size : {1, 8, 2000, 60000, 300000}) {
        for (int variant = 0; variant < 4; ++variant) {
            SCOPED_TRACE(testing::Message() << size << " bytes, variant " << variant);
            bool unexpected = variant & 1, sync = variant & 2;
            bytes buffer(size + 8, '?');
            op send, recv;
            auto post = [&] {
                recv.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
                recv.start(ucp_tag_recv_nbx(receiver->worker, buffer.data(), size - 1, 0, 0,
                                            recv.for_tag_recv()));
            };
            if (!unexpected) {
                post();
            }
            sync ? send.send_sync(ep, noise(size), 77) : send.send(ep, noise(size), 77);
            if (unexpected) {
                receiver->await_message(77);
                post();
            }
            EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, recv.wait());
            EXPECT_EQ(77u, recv.info.sender_tag);
            EXPECT_EQ(size, recv.info.length);
            EXPECT_OK(send.wait());
            EXPECT_EQ("?????????", buffer.substr(size - 1));
        }
        transfer(ep, *receiver, size);
    }
}

TEST_P(tag, a_sync_send_waits_for_a_receive_and_not_for_a_probe)
{
    for (size_t size : SIZES) {
        op send;
        send.send_sync(ep, noise(size), 1);
        receiver->await_message(1);
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message = ucp_tag_probe_nb(receiver->worker, 1, FULL_TAG, 1, &info);
        settle();
        EXPECT_FALSE(send.done());
        EXPECT_BYTES(send.data, op().recv_probed(*receiver, size, message).received());
        EXPECT_OK(send.wait());
    }
}

TEST_P(tag, many_large_messages_cross_and_are_received_in_reverse)
{
    ucp_ep_h back = receiver->connect(sender->address());
    std::deque<op> sends, recvs;
    for (int i = 0; i < 80; ++i) {
        sends.emplace_back().send((i % 2) ? back : ep, noise(50000 + 3001 * i, i), i);
    }
    for (int i = 79; i >= 0; --i) {
        recvs.emplace_front().recv((i % 2) ? *sender : *receiver, sends[i].data.size(), i);
    }
    for (int i = 0; i < 80; ++i) {
        EXPECT_BYTES(sends[i].data, recvs[i].received());
    }
    wait_all(sends);
}

TEST_P(tag, pieces_from_several_senders_do_not_mix)
{
    configure("RNDV_THRESH", "inf");
    connect();
    std::deque<op> sends;
    for (int i = 0; i < 6; ++i) {
        sends.emplace_back().send(sender->connect(receiver->address()), noise(MiB, i), i);
    }
    std::set<ucp_tag_t> seen;
    for (int i = 0; i < 6; ++i) {
        op recv;
        bytes got = recv.recv(*receiver, MiB, 0, 0).received();
        EXPECT_BYTES(noise(MiB, recv.info.sender_tag), got);
        EXPECT_TRUE(seen.insert(recv.info.sender_tag).second);
    }
    wait_all(sends);
}

TEST_P(tag, a_finished_send_arrives_with_no_more_progress_by_its_sender)
{
    if (on(ON_SELF)) {
        GTEST_SKIP() << "the sender is the receiver";
    }
    for (size_t size : {0, 8, 2000, 60000}) {
        for (int i = 0; i < 20; ++i) {
            EXPECT_OK(op().send(ep, noise(size, i), 1).wait());
        }
        sender->away = true;
        for (int i = 0; i < 20; ++i) {
            EXPECT_BYTES(noise(size, i), op().recv(*receiver, size, 1).received());
        }
        sender->away = false;
    }
}

TEST_P(tag, a_send_ends_with_no_more_progress_by_a_receiver_that_has_the_data)
{
    if (on(ON_SELF)) {
        GTEST_SKIP() << "the sender is the receiver";
    }
    for (size_t size : SIZES) {
        op send;
        send.send_sync(ep, noise(size), 1);
        EXPECT_BYTES(send.data, op().recv(*receiver, size, 1).received());
        receiver->away = true;
        EXPECT_OK(send.wait());
        receiver->away = false;
    }
}

TEST_P(tag, a_prompt_receiver_gets_the_first_piece_with_the_offer)
{
    if (!on(ON_POSIX)) {
        GTEST_SKIP() << "needs shared memory, and no CMA by which the bytes could come instead";
    }
    configure("HELPER", "n"); /* It would push the rest. */
    connect();
    transfer(ep, *receiver, 8);
    for (bool was_prompt : {false, true}) {
        op send, recv;
        recv.recv(*receiver, 100000, 1);
        send.send(ep, noise(100000), 1);
        sender->away = true;
        settle();
        EXPECT_EQ(was_prompt, recv.data.substr(0, 1000) == noise(1000));
        sender->away = false;
        EXPECT_BYTES(send.data, recv.received());
        EXPECT_OK(send.wait());
    }
}

TEST_P(tag, a_first_piece_that_comes_unasked_may_be_unwanted)
{
    const size_t size = 100000;
    for (size_t room : {size_t(100), size}) {
        for (bool unexpected : {false, true}) {
            op first, send, recv;
            first.recv(*receiver, size, 1);
            EXPECT_OK(op().send(ep, noise(size, 1), 1).wait());
            if (!unexpected) {
                recv.recv(*receiver, room, 2);
            }
            send.send(ep, noise(size, 2), 2);
            if (unexpected) {
                receiver->await_message(2);
                settle();
                recv.recv(*receiver, room, 2);
            }
            EXPECT_EQ(room < size ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK, recv.wait());
            EXPECT_TRUE(room < size || send.data == recv.data);
            EXPECT_OK(send.wait());
            EXPECT_BYTES(noise(size, 1), first.received());
        }
    }
}
