/*
 * test_datatype.cc - contiguous, iov and generic datatypes, in every pairing.
 */
#include "ucp_test.h"

#include <cstring>

namespace
{
enum kind {
    CONTIG,
    WORDS,
    IOV,
    GENERIC,
    KINDS
};

constexpr size_t ELEMENT = 12;

/* Describes a buffer in one of the ways, and checks how the generic callbacks are called. */
struct layout {
    layout(kind kind, bytes initial) : content(std::move(initial))
    {
        buffer = content.data();
        count  = content.size();
        if (kind == WORDS) {
            type = ucp_dt_make_contig(ELEMENT);
            count /= ELEMENT;
        } else if (kind == IOV) {
            make_iov();
        } else if (kind == GENERIC) {
            make_generic();
        }
    }

    ~layout()
    {
        if (!destroy_in_finish) {
            ucp_dt_destroy(type);
        }
        EXPECT_EQ(starts, finishes);
    }

    void make_iov()
    {
        const size_t lengths[] = {0, 5, 1, 0, 0, 700, 9000, 33};
        for (size_t at = 0; at < content.size();) {
            size_t length = std::min(lengths[iov.size() % 8], content.size() - at);
            iov.push_back({length > 0 ? &content[at] : nullptr, length});
            at += length;
        }
        iov.push_back({nullptr, 0});
        type   = ucp_dt_make_iov();
        buffer = iov.data();
        count  = iov.size();
    }

    static layout &of(void *state)
    {
        return *static_cast<layout *>(state);
    }

    void make_generic()
    {
        ucp_generic_dt_ops_t ops;
        ops.start_pack   = [](void *self, const void *, size_t) { return of(self).begin(); };
        ops.start_unpack = [](void *self, void *, size_t) { return of(self).begin(); };
        ops.packed_size  = [](void *self) { return of(self).content.size(); };
        ops.pack         = [](void *self, size_t offset, void *to, size_t room) {
            return of(self).pack(offset, to, room);
        };
        ops.unpack = [](void *self, size_t offset, const void *from, size_t length) {
            return of(self).unpack(offset, from, length);
        };
        ops.finish = [](void *self) {
            ++of(self).finishes;
            if (of(self).destroy_in_finish) {
                ucp_dt_destroy(of(self).type);
            }
        };
        REQUIRE_OK(ucp_dt_create_generic(&ops, this, &type));
        explicit_bzero(&ops, sizeof(ops));
        generic = true;
    }

    void *begin()
    {
        ++starts;
        position = 0;
        return this;
    }

    size_t pack(size_t offset, void *to, size_t room)
    {
        EXPECT_EQ(position, offset);
        size_t length = std::min({room, content.size() - offset, pack_limit}) / ELEMENT * ELEMENT;
        EXPECT_TRUE(length > 0 || content.empty()) << "no room for an element";
        content.copy(static_cast<char *>(to), length, offset);
        position += length;
        return length;
    }

    ucs_status_t unpack(size_t offset, const void *from, size_t length)
    {
        if (unpack_status == UCS_OK && length > 0) {
            EXPECT_EQ(position, offset);
            EXPECT_EQ(0u, offset % unpack_unit) << "cut inside a number";
            REQUIRE(offset + length <= content.size());
            memcpy(&content[offset], from, length);
            position += length;
        }
        return unpack_status;
    }

    op &send(op &operation, ucp_ep_h ep)
    {
        operation.start(
            ucp_tag_send_nbx(ep, buffer, count, 1, operation.datatype(type).for_send()));
        EXPECT_EQ(generic, starts == 1) << "packing starts inside the call";
        return operation;
    }

    op &recv(op &operation, node &at)
    {
        operation.datatype(type);
        operation.start(
            ucp_tag_recv_nbx(at.worker, buffer, count, 1, -1, operation.for_tag_recv()));
        EXPECT_EQ(generic, starts == 1) << "unpacking starts inside the call";
        return operation;
    }

    bytes content;
    std::vector<ucp_dt_iov_t> iov;
    ucp_datatype_t type = ucp_dt_make_contig(1);
    void *buffer;
    size_t count;
    bool generic               = false;
    bool destroy_in_finish     = false;
    ucs_status_t unpack_status = UCS_OK;
    size_t pack_limit          = SIZE_MAX;
    size_t unpack_unit         = 1;
    size_t position            = 0;
    unsigned starts            = 0;
    unsigned finishes          = 0;
};

const size_t SIZES[] = {0, ELEMENT, 200 * ELEMENT, 5000 * ELEMENT, 40000 * ELEMENT};
} // namespace

struct datatype : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("RNDV_THRESH", "64k");
        connect();
    }

    ucs_status_t exchange(layout &from, layout &to, bool unexpected)
    {
        op send, recv;
        if (!unexpected) {
            to.recv(recv, *receiver);
        }
        from.send(send, ep);
        if (unexpected) {
            EXPECT_EQ(from.content.size(), receiver->await_message(1));
            to.recv(recv, *receiver);
        }
        EXPECT_OK(send.wait());
        EXPECT_TRUE(recv.wait() != UCS_OK || recv.info.length == from.content.size());
        return recv.status;
    }

    void for_each_pairing(const std::function<void(kind, kind, size_t)> &check)
    {
        for (int pair = 0; pair < KINDS * KINDS; ++pair) {
            for (size_t size : SIZES) {
                SCOPED_TRACE(testing::Message() << size << " bytes from kind " << pair / KINDS
                                                << " to kind " << pair % KINDS);
                check(kind(pair / KINDS), kind(pair % KINDS), size);
            }
        }
    }
};
UCP_INSTANTIATE(datatype, ON_ALL);

TEST_P(datatype, tagged_messages_pass_between_any_two_kinds)
{
    for_each_pairing([&](kind sent, kind received, size_t size) {
        for (bool unexpected : {false, true}) {
            layout from(sent, noise(size)), to(received, bytes(size + ELEMENT, '?'));
            EXPECT_OK(exchange(from, to, unexpected));
            EXPECT_BYTES(from.content + bytes(ELEMENT, '?'), to.content);
        }
    });
}

/* The sizes pass those that fit a line and a ring's short record, and the burst fills the lane. */
TEST_P(datatype, a_burst_of_small_generic_messages_is_packed_once_and_arrives_in_order)
{
    std::deque<layout> sent;
    std::deque<op> sends;

    transfer(ep, *receiver, 8);
    receiver->away = true;
    for (size_t i = 0; i < 400; ++i) {
        sent.emplace_back(GENERIC, noise(i % 50 * ELEMENT, i)).send(sends.emplace_back(), ep);
    }
    receiver->away = false;
    for (const layout &message : sent) {
        EXPECT_BYTES(message.content, op().recv(*receiver, KiB, 1).received());
    }
    wait_all(sends);
}

TEST_P(datatype, an_iov_arrives_whether_its_entries_are_few_enough_to_gather_or_not)
{
    for (size_t count = 28; count < 36; ++count) {
        bytes message = noise(count * 77, count);
        std::vector<ucp_dt_iov_t> iov;
        op send, recv;

        for (size_t i = 0; i < count; ++i) {
            iov.push_back({&message[i * 77], 77});
        }
        recv.recv(*receiver, message.size(), 1);
        send.datatype(ucp_dt_make_iov());
        send.start(ucp_tag_send_nbx(ep, iov.data(), count, 1, send.for_send()));
        EXPECT_BYTES(message, recv.received());
        EXPECT_OK(send.wait());
    }
}

/* The lengths lie on both sides of UCP_SEND_MAX_PACKED. */
TEST_P(datatype, an_iov_arrives_whether_it_is_short_enough_to_pack_or_not)
{
    for (size_t length : {2 * KiB - 1, 2 * KiB, 2 * KiB + 1}) {
        bytes message      = noise(length, length);
        ucp_dt_iov_t iov[] = {{&message[0], 1000}, {&message[1000], length - 1000}};
        op send, recv;

        recv.recv(*receiver, length, 1);
        send.datatype(ucp_dt_make_iov());
        send.start(ucp_tag_send_nbx(ep, iov, 2, 1, send.for_send()));
        EXPECT_BYTES(message, recv.received());
        EXPECT_OK(send.wait());
    }
}

TEST_P(datatype, truncation_finishes_both_sides)
{
    for_each_pairing([&](kind sent, kind received, size_t size) {
        for (bool unexpected : {false, true}) {
            layout from(sent, noise(size + ELEMENT)), to(received, bytes(size, '?'));
            EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, exchange(from, to, unexpected));
        }
    });
}

TEST_P(datatype, streams_pass_between_any_two_kinds)
{
    ucp_ep_h back = on(ON_SELF) ? ep : receiver->connect(sender->address());
    for_each_pairing([&](kind sent, kind received, size_t size) {
        layout from(sent, noise(size + ELEMENT)), to(received, bytes(size + ELEMENT, '?'));
        op send, recv;
        send.datatype(from.type);
        recv.datatype(to.type).flags(UCP_STREAM_RECV_FLAG_WAITALL);
        send.start(ucp_stream_send_nbx(ep, from.buffer, from.count, send.for_send()));
        recv.start(
            ucp_stream_recv_nbx(back, to.buffer, to.count, &recv.info.length, recv.for_length()));
        EXPECT_OK(recv.wait());
        EXPECT_OK(send.wait());
        EXPECT_EQ(size + ELEMENT, recv.info.length);
        EXPECT_BYTES(from.content, to.content);
    });
}

TEST_P(datatype, active_messages_pass_between_any_two_kinds)
{
    void *held;
    ucp_am_handler_param_t handler;
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    handler.id    = 1;
    handler.arg   = &held;
    handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
    handler.cb    = [](void *arg, const void *, size_t, void *data, size_t,
                    const ucp_am_recv_param_t *) {
        *static_cast<void **>(arg) = data;
        return UCS_INPROGRESS;
    };
    REQUIRE_OK(ucp_worker_set_am_recv_handler(receiver->worker, &handler));

    for_each_pairing([&](kind sent, kind received, size_t size) {
        layout from(sent, noise(size + ELEMENT)), to(received, bytes(size + ELEMENT, '?'));
        op send, recv;
        held = nullptr;
        send.datatype(from.type);
        send.start(ucp_am_send_nbx(ep, 1, "head", 4, from.buffer, from.count, send.for_send()));
        REQUIRE(progress_until([&] { return held != nullptr; }));
        recv.datatype(to.type);
        recv.start(
            ucp_am_recv_data_nbx(receiver->worker, held, to.buffer, to.count, recv.for_length()));
        EXPECT_OK(recv.wait());
        EXPECT_OK(send.wait());
        EXPECT_BYTES(from.content, to.content);
    });
}

TEST_P(datatype, pack_may_give_less_than_it_was_offered)
{
    for (size_t size : SIZES) {
        for (bool unexpected : {false, true}) {
            layout from(GENERIC, noise(size)), to(CONTIG, bytes(size, '?'));
            from.pack_limit = 70 * ELEMENT;
            EXPECT_OK(exchange(from, to, unexpected));
            EXPECT_BYTES(from.content, to.content);
        }
    }
}

TEST_P(datatype, plain_bytes_are_never_cut_inside_a_number)
{
    for (size_t numbers = 1; numbers < 400000; numbers += numbers / 3 + 1) {
        for (kind sent : {CONTIG, IOV}) {
            SCOPED_TRACE(testing::Message() << numbers << " numbers from kind " << sent);
            const size_t unit = sizeof(long double), size = numbers * unit;
            layout from(sent, noise(size)), to(GENERIC, bytes(size, '?'));
            to.unpack_unit = unit;
            EXPECT_OK(exchange(from, to, false));
            EXPECT_BYTES(from.content, to.content);
        }
    }
}

TEST_P(datatype, finish_may_destroy_its_own_type)
{
    for (size_t size : SIZES) {
        layout from(GENERIC, noise(size)), to(GENERIC, bytes(size, '?'));
        from.destroy_in_finish = to.destroy_in_finish = true;
        EXPECT_OK(exchange(from, to, false));
        EXPECT_BYTES(from.content, to.content);
    }
}

TEST_P(datatype, an_unpack_error_becomes_the_status_of_the_receive)
{
    for (size_t size : SIZES) {
        for (bool unexpected : {false, true}) {
            layout from(CONTIG, noise(size + ELEMENT)), to(GENERIC, bytes(size + ELEMENT, '?'));
            to.unpack_status = UCS_ERR_IO_ERROR;
            EXPECT_EQ(UCS_ERR_IO_ERROR, exchange(from, to, unexpected));
        }
    }
    transfer(ep, *receiver, 60000);
}

TEST_P(datatype, a_cancelled_receive_finishes_and_its_type_outlives_the_context)
{
    layout to(GENERIC, bytes(ELEMENT, '?'));
    {
        op recv;
        ucp_request_cancel(receiver->worker, to.recv(recv, *receiver).request);
    }
    EXPECT_EQ(1u, to.finishes);
    disconnect();
}

TEST_P(datatype, elements_may_have_no_size)
{
    op send, recv;
    recv.datatype(ucp_dt_make_contig(0)).recv(*receiver, 5, 1);
    EXPECT_OK(send.datatype(ucp_dt_make_contig(0)).send(ep, "ignored", 1).wait());
    EXPECT_EQ("", recv.received());
    ucp_dt_destroy(ucp_dt_make_contig(0));
}

TEST_P(datatype, query_gives_the_packed_size)
{
    for (kind each : {CONTIG, WORDS, IOV, GENERIC}) {
        layout described(each, noise(100 * ELEMENT));
        ucp_datatype_attr_t attr;
        attr.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER |
                          UCP_DATATYPE_ATTR_FIELD_COUNT;
        attr.buffer = described.buffer;
        attr.count  = described.count;
        EXPECT_OK(ucp_dt_query(described.type, &attr));
        EXPECT_EQ(100 * ELEMENT, attr.packed_size);
    }
}
