/*
 * test_mapped_iov.cc - scattered sends, which are written straight into memory that is mapped.
 */
#include "ucp_scene.h"

namespace
{
constexpr size_t least = 8 * KiB, gap = 3;
const ucp_request_param_t plain = {};

/* Entries of these lengths, laid out with untouched bytes between them. */
struct scatter {
    scatter(char *base, const std::vector<size_t> &lengths)
    {
        for (size_t length : lengths) {
            entries.push_back({base, length});
            memset(base + length, 'g', gap);
            base += length + gap;
            size += length;
        }
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        param.datatype     = UCP_DATATYPE_IOV;
    }

    void *send(ucp_ep_h ep, const bytes &content)
    {
        size_t offset = 0;

        for (const ucp_dt_iov_t &entry : entries) {
            offset += content.copy(static_cast<char *>(entry.buffer), entry.length, offset);
        }
        return ucp_tag_send_nbx(ep, entries.data(), entries.size(), 1, &param);
    }

    void *recv(node &at)
    {
        return ucp_tag_recv_nbx(at.worker, entries.data(), entries.size(), 1, FULL_TAG, &param);
    }

    bytes read(size_t length) const
    {
        bytes all;

        for (const ucp_dt_iov_t &entry : entries) {
            const char *start = static_cast<char *>(entry.buffer);

            EXPECT_EQ(bytes(gap, 'g'), bytes(start + entry.length, gap));
            all.append(start, entry.length);
        }
        return all.substr(0, length);
    }

    std::vector<ucp_dt_iov_t> entries;
    ucp_request_param_t param = {};
    size_t size               = 0;
};

struct mapped_iov : ucp_test {
    void open(const char *scheme = "put_zcopy", bool sender_is_aided = true)
    {
        configure("RNDV_SCHEME", scheme);
        sender_is_aided ? connect() : connect_unaided_sender();
        transfer(ep, *receiver, 64 * KiB);
    }

    /* Returns whether the sender was asked to write. */
    bool move(scatter &&from, scatter &&to)
    {
        size_t before = receiver->used("rndv-mapped");
        bytes content = noise(from.size, ++seed);
        void *recv    = to.recv(*receiver);

        EXPECT_OK(wait_for(from.send(ep, content)));
        EXPECT_OK(wait_for(recv));
        EXPECT_BYTES(content, to.read(from.size));
        return receiver->used("rndv-mapped") > before;
    }

    bytes ordinary = bytes(4 * MiB, 0);
    uint64_t seed  = 0;
};

UCP_INSTANTIATE(mapped_iov, ON_CMA | ON_POSIX);
} // namespace

TEST_P(mapped_iov, the_two_sides_may_be_cut_anywhere)
{
    open();
    region to(*receiver, 4 * MiB, region::ALLOCATED);
    dice roll(1);

    for (int i = 0; i < 40; ++i) {
        std::vector<size_t> sent = {roll.size(), 40000}, room = {0, least + roll.size()};

        while (sent.size() < 8) {
            sent.push_back(roll.below(4) ? roll.size() : 0);
            room.push_back(roll.below(8) ? least + roll.size() : roll.below(3));
        }
        room.push_back(MiB + 1);
        scatter from(ordinary.data(), sent), into(to.base, room);
        ASSERT_LE(from.size, into.size);
        EXPECT_TRUE(move(std::move(from), std::move(into)));
    }
    EXPECT_TRUE(move({ordinary.data(), {5, 3 * MiB}}, {to.base, {3 * MiB + 5}}));
}

TEST_P(mapped_iov, an_entry_under_eight_kibibytes_or_not_mapped_has_the_rest_copied)
{
    open();
    region to(*receiver, MiB, region::ALLOCATED);
    bytes elsewhere(50000 + gap, 'g');

    EXPECT_FALSE(move({ordinary.data(), {9, 90000}}, {to.base, {least - 1, 90000}}));
    EXPECT_TRUE(move({ordinary.data(), {9, 90000}}, {to.base, {least, 90000}}));

    scatter mixed(to.base, {20000, 50000, 50000});
    mixed.entries[1].buffer = elsewhere.data();
    EXPECT_TRUE(move({ordinary.data(), {9, 100000}}, std::move(mixed)));
}

TEST_P(mapped_iov, one_copy_is_tried_first_and_then_two)
{
    open(nullptr);
    region to(*receiver, MiB, region::ALLOCATED);
    int took_one = 0;

    while (took_one < 1000 && move({ordinary.data(), {9, 300000}}, {to.base, {100000, 300000}})) {
        ++took_one;
    }
    EXPECT_TRUE(took_one >= 7 && took_one < 1000) << took_one;
}

TEST_P(mapped_iov, the_helper_writes_for_a_sender_that_computes)
{
    open();
    region to(*receiver, MiB, region::ALLOCATED);
    scatter from(ordinary.data(), {9, 300000}), into(to.base, {100000, 100000, 200000});
    void *send = from.send(ep, noise(from.size));
    {
        absence computing(*sender);
        EXPECT_OK(wait_for(into.recv(*receiver)));
    }
    EXPECT_BYTES(noise(from.size), into.read(from.size));
    EXPECT_OK(wait_for(send));
    EXPECT_EQ(1u, receiver->used("rndv-mapped"));
}

TEST_P(mapped_iov, a_receive_that_is_too_short_is_left_alone)
{
    open();
    region to(*receiver, MiB, region::ALLOCATED);
    scatter from(ordinary.data(), {9, 300000});

    to.write(0, noise(MiB));
    void *recv = ucp_tag_recv_nbx(receiver->worker, to.base, 300000, 1, FULL_TAG, &plain);
    EXPECT_OK(wait_for(from.send(ep, noise(from.size, 1))));
    EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, wait_for(recv));
    EXPECT_BYTES(noise(MiB), to.read(0, MiB));
}

TEST_P(mapped_iov, a_sender_that_leaves_before_it_writes_fails_the_receive)
{
    open("put_zcopy", false);
    region to(*receiver, MiB, region::ALLOCATED);
    scatter from(ordinary.data(), {9, 300000}), into(to.base, {100000, 300000});
    void *recv = into.recv(*receiver), *send = from.send(ep, noise(from.size));
    {
        absence computing(*sender);
        REQUIRE(progress_until([&] { return receiver->used("rndv-mapped") == 1; }));
        sender->close(ep, UCP_EP_CLOSE_FLAG_FORCE);
    }
    EXPECT_NE(UCS_OK, wait_for(send));
    EXPECT_NE(UCS_OK, wait_for(recv));
    take_log();
}

TEST_P(mapped_iov, a_matched_send_needs_no_receiver_that_polls)
{
    for (const char *helper : {"y", "n"}) {
        configure("HELPER", helper);
        open();
        region to(*receiver, MiB, region::ALLOCATED);
        scatter from(ordinary.data(), {9, 100000}), into(to.base, {30000, 30000, 50000});
        void *send = from.send(ep, noise(from.size));

        receiver->await_message(1);
        void *recv = into.recv(*receiver);
        {
            absence computing(*receiver);
            EXPECT_OK(wait_for(send));
        }
        EXPECT_OK(wait_for(recv));
        EXPECT_BYTES(noise(from.size), into.read(from.size));
    }
}

TEST_P(mapped_iov, a_finished_send_arrives_though_the_way_back_is_full)
{
    open("put_zcopy", false);
    ucp_ep_h back = receiver->connect(sender->address());
    region to(*receiver, MiB, region::ALLOCATED);
    scatter from(ordinary.data(), {9, 100000}), into(to.base, {200000});
    std::deque<op> fillers;
    void *send = from.send(ep, noise(from.size));

    receiver->await_message(1);
    void *recv = into.recv(*receiver);
    {
        absence computing(*receiver);
        EXPECT_OK(wait_for(send));
    }
    {
        absence computing(*sender);
        fill_ring(back, fillers);
        EXPECT_OK(wait_for(recv));
    }
    wait_all(fillers);
}
