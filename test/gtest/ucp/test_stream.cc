/*
 * test_stream.cc - byte streams between two endpoints.
 */
#include "ucp_test.h"

struct stream : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        connect();
    }

    ucp_ep_h other_end()
    {
        return on(ON_SELF) ? ep : receiver->connect(sender->address());
    }
};
UCP_INSTANTIATE(stream, ON_ALL);

TEST_P(stream, bytes_keep_their_order_however_they_are_cut)
{
    ucp_ep_h back = other_end();
    std::deque<op> sends;
    bytes sent, got;
    for (size_t size : {1, 0, 7, 300000, 100, 9000, 2000000, 1}) {
        sent += sends.emplace_back().send_stream(ep, noise(size, size)).data;
    }
    for (size_t room = 1; got.size() < sent.size(); room = room * 5 % 70001) {
        bytes piece = op().recv_stream(back, room).received();
        ASSERT_FALSE(piece.empty());
        got += piece;
    }
    EXPECT_BYTES(sent, got);
    wait_all(sends);
}

TEST_P(stream, waitall_fills_each_buffer_in_posting_order)
{
    ucp_ep_h back = other_end();
    op first, second;
    first.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, 6);
    second.flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, 4);
    EXPECT_OK(op().send_stream(ep, "abcd").wait());
    settle();
    size_t length;
    EXPECT_EQ(UCS_INPROGRESS, ucp_stream_recv_request_test(first.request, &length));
    EXPECT_OK(op().send_stream(ep, "efghijk").wait());
    EXPECT_EQ("abcdef", first.received());
    EXPECT_EQ("ghij", second.received());
    EXPECT_OK(ucp_stream_recv_request_test(first.request, &length));
    EXPECT_EQ(6u, length);
    EXPECT_EQ("k", op().recv_stream(back, 100).received());
}

TEST_P(stream, a_receive_ends_on_a_whole_element)
{
    ucp_ep_h back = other_end();
    uint32_t words[4];
    op recv;
    recv.datatype(ucp_dt_make_contig(4));
    recv.start(ucp_stream_recv_nbx(back, words, 4, &recv.info.length, recv.for_length()));
    EXPECT_OK(op().send_stream(ep, "abc").wait());
    settle();
    EXPECT_FALSE(recv.done());
    EXPECT_OK(op().send_stream(ep, "defgh").wait());
    EXPECT_OK(recv.wait());
    EXPECT_EQ("abcdefgh", bytes(reinterpret_cast<char *>(words), recv.info.length));
}

TEST_P(stream, data_sent_before_the_other_end_exists_is_kept)
{
    EXPECT_OK(op().send_stream(ep, "early").wait());
    settle();
    EXPECT_EQ("early", op().recv_stream(other_end(), 100).received());
}

TEST_P(stream, endpoints_pair_up_in_the_order_of_their_creation)
{
    if (on(ON_SELF)) {
        GTEST_SKIP() << "an endpoint to oneself is its own other end";
    }
    std::vector<ucp_ep_h> near = {ep};
    for (int i = 1; i < 5; ++i) {
        near.push_back(sender->connect(receiver->address()));
    }
    for (int i = 4; i >= 0; --i) {
        EXPECT_OK(op().send_stream(near[i], std::to_string(i)).wait());
    }
    for (int i = 0; i < 5; ++i) {
        ucp_ep_h far = other_end();
        EXPECT_EQ(std::to_string(i), op().recv_stream(far, 8).received());
        EXPECT_OK(op().send_stream(far, "back").wait());
        EXPECT_EQ("back", op().recv_stream(near[i], 8).received());
    }
}

TEST_P(stream, poll_names_the_endpoint_whose_data_can_be_borrowed)
{
    bytes address = sender->address();
    ucp_ep_params_t params;
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_USER_DATA;
    params.address    = reinterpret_cast<const ucp_address_t *>(address.data());
    params.user_data  = &params;
    ucp_ep_h back;
    REQUIRE_OK(receiver->try_connect(params, &back));

    size_t length;
    ucp_stream_poll_ep_t ready[4];
    EXPECT_EQ(0, ucp_stream_worker_poll(receiver->worker, ready, 4, 0));
    EXPECT_EQ(nullptr, ucp_stream_recv_data_nb(back, &length));
    op send;
    send.send_stream(on(ON_SELF) ? back : ep, noise(100000));
    ASSERT_TRUE(
        progress_until([&] { return ucp_stream_worker_poll(receiver->worker, ready, 4, 0) == 1; }));
    EXPECT_EQ(back, ready[0].ep);
    EXPECT_EQ(&params, ready[0].user_data);

    bytes got = op().recv_stream(back, 3).received();
    ASSERT_TRUE(progress_until([&] {
        void *data = ucp_stream_recv_data_nb(back, &length);
        if (UCS_PTR_IS_PTR(data)) {
            got.append(static_cast<char *>(data), length);
            ucp_stream_data_release(back, data);
        }
        return got.size() >= send.data.size();
    }));
    EXPECT_BYTES(send.data, got);
    EXPECT_OK(send.wait());
}

TEST_P(stream, the_legacy_calls_work)
{
    static size_t reported;
    auto note     = [](void *, ucs_status_t, size_t length) { reported = length; };
    ucp_ep_h back = other_end();
    bytes sent    = noise(50000), got(50000, 0);
    size_t length = reported = 0;
    void *recv = ucp_stream_recv_nb(back, got.data(), got.size(), ucp_dt_make_contig(1), note,
                                    &length, UCP_STREAM_RECV_FLAG_WAITALL);
    EXPECT_OK(wait_for(ucp_stream_send_nb(
        ep, sent.data(), sent.size(), ucp_dt_make_contig(1), [](void *, ucs_status_t) {}, 0)));
    EXPECT_OK(wait_for(recv));
    EXPECT_EQ(sent.size(), reported);
    EXPECT_BYTES(sent, got);
}

TEST_P(stream, closing_ends_a_waiting_receive)
{
    for (uint32_t flags : {0, +UCP_EP_CLOSE_FLAG_FORCE}) {
        ucp_ep_h closing = sender->connect(receiver->address());
        op recv;
        recv.recv_stream(closing, 8);
        EXPECT_OK(sender->close(closing, flags));
        EXPECT_TRUE(UCS_STATUS_IS_ERR(recv.wait()));
    }
}
