/*
 * test_am.cc - active messages, through both APIs.
 */
#include "ucp_test.h"

#include <cstring>

namespace
{
const size_t SIZES[] = {0, 1, 100, 2000, 9000, 60000, 300000};

struct arrival {
    bytes header;
    bytes payload; /* Of an eager message. */
    void *data;
    size_t length;
    uint64_t attr;
    ucp_ep_h reply_ep;

    bool rendezvous() const
    {
        return attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    }
};

bytes copy_of(const void *data, size_t length)
{
    return length > 0 ? bytes(static_cast<const char *>(data), length) : bytes();
}

void ignore_send(void *request, ucs_status_t status)
{
}
} // namespace

struct am : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("RNDV_THRESH", "64k");
        connect();
        listen(*receiver, 1);
    }

    ucs_status_t note(const arrival &message)
    {
        arrivals.push_back(message);
        return react ? react(arrivals.back()) : UCS_OK;
    }

    void listen(node &at, unsigned id, uint32_t flags = 0)
    {
        ucp_am_handler_param_t param;
        param.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                           UCP_AM_HANDLER_PARAM_FIELD_ARG |
                           (flags ? UCP_AM_HANDLER_PARAM_FIELD_FLAGS : 0);
        param.id    = id;
        param.flags = flags ? flags : ~0u;
        param.arg   = this;
        param.cb    = [](void *self, const void *header, size_t header_length, void *data,
                      size_t length, const ucp_am_recv_param_t *param) {
            bool eager = !(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
            bool reply = param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
            return static_cast<am *>(self)->note(
                   {copy_of(header, header_length), copy_of(data, eager ? length : 0), data, length,
                 param->recv_attr, reply ? param->reply_ep : nullptr});
        };
        REQUIRE_OK(ucp_worker_set_am_recv_handler(at.worker, &param));
    }

    void listen_legacy(uint16_t id)
    {
        auto handler = [](void *self, void *data, size_t length, ucp_ep_h reply, unsigned flags) {
            uint64_t attr = (flags & UCP_CB_PARAM_FLAG_DATA) ? UCP_AM_RECV_ATTR_FLAG_DATA : 0;
            return static_cast<am *>(self)->note(
                {"", copy_of(data, length), data, length, attr, reply});
        };
        REQUIRE_OK(
            ucp_worker_set_am_handler(receiver->worker, id, handler, this, UCP_AM_FLAG_WHOLE_MSG));
    }

    void *send_legacy(const bytes &message, unsigned flags = 0)
    {
        return ucp_am_send_nb(ep, 0, message.data(), message.size(), ucp_dt_make_contig(1),
                              ignore_send, flags);
    }

    arrival next()
    {
        REQUIRE(progress_until([&] { return !arrivals.empty(); }));
        arrival first = arrivals.front();
        arrivals.pop_front();
        return first;
    }

    static ucs_status_t hold_rendezvous(arrival &message)
    {
        return message.rendezvous() ? UCS_INPROGRESS : UCS_OK;
    }

    bytes payload_of(const arrival &message)
    {
        return message.rendezvous()
                   ? op().recv_am(*receiver, message.data, message.length).received()
                   : message.payload;
    }

    std::deque<arrival> arrivals;
    std::function<ucs_status_t(arrival &)> react = hold_rendezvous;
};
UCP_INSTANTIATE(am, ON_ALL);

TEST_P(am, any_header_goes_with_any_payload_by_any_protocol)
{
    ucp_worker_attr_t attr;
    attr.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
    REQUIRE_OK(ucp_worker_query(sender->worker, &attr));
    ASSERT_TRUE(attr.max_am_header >= 8000 && attr.max_am_header <= INT32_MAX);

    for (size_t header : {size_t(0), size_t(7), size_t(900), size_t(8000), attr.max_am_header}) {
        for (size_t size : SIZES) {
            for (uint32_t flags : {0, +UCP_AM_SEND_FLAG_EAGER, +UCP_AM_SEND_FLAG_RNDV}) {
                SCOPED_TRACE(testing::Message() << header << " + " << size << ", flags " << flags);
                op send;
                send.flags(flags).send_am(ep, 1, noise(header, 1), noise(size, 2));
                arrival message = next();
                EXPECT_BYTES(noise(header, 1), message.header);
                EXPECT_BYTES(send.data, payload_of(message));
                EXPECT_OK(send.wait());
                if (flags != 0 || size == 0 || size > 100000) {
                    EXPECT_EQ(size > 0 && flags != UCP_AM_SEND_FLAG_EAGER, message.rendezvous());
                }
            }
        }
    }
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, op().send_am(ep, 1, noise(attr.max_am_header + 1), "").wait());
    take_log();
}

TEST_P(am, the_legacy_api_delivers_any_size_whole)
{
    listen_legacy(0);
    for (size_t size : {0, 1, 2000, 60000, 3000000}) {
        bytes message = noise(size);
        EXPECT_OK(wait_for(send_legacy(message)));
        EXPECT_BYTES(message, next().payload);
    }
}

TEST_P(am, handlers_start_in_send_order_across_ids_sizes_and_apis)
{
    listen_legacy(0);
    listen(*receiver, 65535);
    std::deque<op> sends;
    std::deque<bytes> messages;
    std::vector<void *> legacy;
    for (int i = 0; i < 84; ++i) {
        const bytes &message = messages.emplace_back(noise(SIZES[i * 3 % 7], i));
        if (i % 3 == 0) {
            legacy.push_back(send_legacy(message));
        } else {
            sends.emplace_back().send_am(ep, (i % 3 == 1) ? 1 : 65535, "", message);
        }
    }
    for (const bytes &message : messages) {
        EXPECT_BYTES(message, payload_of(next()));
    }
    wait_all(sends);
    for (void *request : legacy) {
        EXPECT_OK(wait_for(request));
    }
}

TEST_P(am, a_rendezvous_received_in_its_handler_ends_in_a_later_call)
{
    for (size_t size : {1, 9000, 300000}) {
        op send, recv;
        react = [&](arrival &message) {
            recv.recv_am(*receiver, message.data, message.length);
            EXPECT_TRUE(recv.request != nullptr && !recv.done());
            return UCS_OK;
        };
        EXPECT_OK(send.flags(UCP_AM_SEND_FLAG_RNDV).send_am(ep, 1, "", noise(size)).wait());
        EXPECT_BYTES(send.data, recv.received());
    }
}

TEST_P(am, a_dropped_rendezvous_lets_the_sender_finish)
{
    op held;
    held.send_am(ep, 1, "", noise(300000));
    ucp_am_data_release(receiver->worker, next().data);
    EXPECT_OK(held.wait());

    react = nullptr;
    EXPECT_OK(op().send_am(ep, 1, "", noise(300000)).wait());
    EXPECT_TRUE(next().rendezvous());
}

TEST_P(am, a_handler_may_keep_eager_data)
{
    listen(*receiver, 1, UCP_AM_FLAG_PERSISTENT_DATA);
    react = [](arrival &message) {
        EXPECT_TRUE(message.attr & UCP_AM_RECV_ATTR_FLAG_DATA);
        return UCS_INPROGRESS;
    };
    /* More than a transport has buffers for. */
    for (int i = 0; i < 1200; ++i) {
        REQUIRE_OK(op().send_am(ep, 1, "header", noise(SIZES[1 + i % 5], i)).wait());
    }
    for (int i = 0; i < 1200; ++i) {
        arrival message = next();
        EXPECT_BYTES(noise(SIZES[1 + i % 5], i), copy_of(message.data, message.length));
        ucp_am_data_release(receiver->worker, message.data);
    }
}

TEST_P(am, data_is_aligned_as_the_worker_asked)
{
    node::options options;
    options.worker.field_mask   = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
    options.worker.am_alignment = 128;
    connect(options);
    listen(*receiver, 1, UCP_AM_FLAG_PERSISTENT_DATA);
    for (size_t size : {1, 100, 2000, 60000}) {
        EXPECT_OK(op().send_am(ep, 1, "odd", noise(size)).wait());
        EXPECT_EQ(0u, reinterpret_cast<uintptr_t>(next().data) % 128);
    }
}

TEST_P(am, a_reply_reaches_a_sender_that_was_never_connected_to)
{
    listen(*sender, 2);
    listen_legacy(0);
    for (size_t size : SIZES) {
        op send;
        send.flags(UCP_AM_SEND_FLAG_REPLY).send_am(ep, 1, "", noise(size));
        arrival message = next();
        ASSERT_NE(nullptr, message.reply_ep);
        EXPECT_BYTES(send.data, payload_of(message));
        EXPECT_OK(send.wait());
        EXPECT_OK(op().send_am(message.reply_ep, 2, "", "reply").wait());
        EXPECT_EQ("reply", next().payload);

        EXPECT_OK(wait_for(send_legacy(send.data, UCP_AM_SEND_FLAG_REPLY)));
        EXPECT_EQ(message.reply_ep, next().reply_ep);
    }
}

TEST_P(am, handlers_may_send)
{
    listen(*sender, 1);
    std::deque<op> sends;
    react = [&](arrival &message) {
        if (message.length < 300) {
            op &reply = sends.emplace_back().flags(UCP_AM_SEND_FLAG_REPLY);
            reply.send_am(message.reply_ep, 1, "", message.payload + "x");
        }
        return UCS_OK;
    };
    sends.emplace_back().flags(UCP_AM_SEND_FLAG_REPLY).send_am(ep, 1, "", "");
    ASSERT_TRUE(progress_until([&] { return arrivals.size() == 301; }));
    wait_all(sends);
    EXPECT_BYTES(bytes(300, 'x'), arrivals.back().payload);
}

TEST_P(am, a_copied_header_may_be_reused_at_once)
{
    std::deque<op> sends;
    bytes payload = noise(9000);
    for (int i = 0; i < 1000; ++i) {
        int header = i;
        op &send   = sends.emplace_back().flags(UCP_AM_SEND_FLAG_COPY_HEADER);
        send.start(ucp_am_send_nbx(ep, 1, &header, sizeof(header), payload.data(), payload.size(),
                                   send.for_send()));
        explicit_bzero(&header, sizeof(header));
    }
    for (int i = 0; i < 1000; ++i) {
        ASSERT_EQ(copy_of(&i, sizeof(i)), next().header);
    }
    wait_all(sends);
}

TEST_P(am, a_message_with_no_handler_is_dropped_with_a_warning)
{
    for (size_t size : {8, 60000, 300000}) {
        op send;
        send.send_am(ep, 9, "", noise(size)).wait();
        EXPECT_OK(op().send_am(ep, 1, "", "next").wait());
        EXPECT_EQ("next", next().payload);
    }
    EXPECT_FALSE(take_log().empty());
}

TEST_P(am, a_handler_may_receive_data_that_it_only_sees_in_place)
{
    std::deque<op> copies;

    react = [&](const arrival &message) {
        copies.emplace_back().recv_am(*receiver, message.data, message.length);
        return (copies.size() % 2) ? UCS_OK : UCS_INPROGRESS;
    };
    for (size_t size : {0, 1, 100, 2000}) {
        size_t before = copies.size();

        EXPECT_OK(op().send_am(ep, 1, "header", noise(size)).wait());
        REQUIRE(progress_until([&] { return copies.size() > before; }));
        EXPECT_BYTES(noise(size), copies.back().received());
    }
}
