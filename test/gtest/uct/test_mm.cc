/*
 * test_mm.cc - shared memory's rings, blocks and wake-up. For peers that die, see
 * test_mm_peers.cc.
 */
#include "mm_node.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

namespace
{

constexpr size_t large = 30000;

std::vector<uint64_t> seeds(size_t count)
{
    std::vector<uint64_t> result(count);

    std::iota(result.begin(), result.end(), 0);
    return result;
}

/* Seeds are sender << 32 | count. */
void expect_each_sender_in_order(const mm_node &receiver, size_t senders)
{
    std::vector<uint32_t> next(senders);

    for (uint64_t seed : receiver.received) {
        ASSERT_EQ(next.at(seed >> 32)++, (uint32_t)seed) << "from sender " << (seed >> 32);
    }
}

struct withdrawal {
    std::vector<uint64_t> seeds;
    size_t limit = SIZE_MAX;

    ucs_status_t run(uct_ep_h ep)
    {
        return uct_ep_am_revoke(ep, take, this);
    }

    static bool take(void *arg, uint8_t id, const void *data, size_t length)
    {
        auto *self = (withdrawal *)arg;
        uint64_t seed;

        if (self->seeds.size() == self->limit) {
            return false;
        }
        memcpy(&seed, data, sizeof(seed));
        EXPECT_EQ(mm_node::revocable_id, id);
        EXPECT_TRUE(pattern_check((const char *)data + 8, length - 8, seed));
        self->seeds.push_back(seed);
        return true;
    }
};

} // namespace

MM_TEST_SUITE(mm);

TEST_P(mm, any_mix_of_sizes_and_senders_arrives_in_order)
{
    scoped_env pool("UCX_MM_POOL_SIZE", "512k");
    mm_node sender(GetParam()), receiver(GetParam());
    std::vector<uint32_t> sent(50); /* More than are polled at once. */
    std::mt19937 random(1);
    size_t total = 0, refused = 0;

    for (size_t i = 0; i < sent.size(); ++i) {
        sender.connect(receiver.address());
    }
    while (total < 20000) {
        uint64_t from = random() % ((random() % 2) ? sent.size() : 2);
        size_t length = random() % ((random() % 5) ? 600 : (random() % 4) ? 2500 : large);

        if (mm_node::send(sender.eps[from], (from << 32) | sent[from], length) == UCS_OK) {
            ++sent[from];
            ++total;
        } else {
            ++refused;
            receiver.progress();
        }
    }

    receiver.drain();
    EXPECT_EQ(total, receiver.received.size());
    EXPECT_GT(refused, 100u);
    expect_each_sender_in_order(receiver, sent.size());
}

TEST_P(mm, every_split_of_a_short_message_is_copied_exactly)
{
    mm_node node(GetParam());
    uct_ep_h ep               = node.connect(node.address());
    std::vector<uint8_t> data = pattern(200, 7);
    size_t length_seen;

    node.handler = [&](void *message, size_t length, unsigned) {
        EXPECT_TRUE(pattern_check(message, length_seen = length, 7));
        memset(message, 0, length);
        return UCS_OK;
    };
    for (size_t first = 0; first <= 70; ++first) {
        for (size_t second = 0; second <= 70; ++second) {
            uct_iov_t iov[] = {{&data[0], first, nullptr, 0, 1},
                               {&data[first], second, nullptr, 0, 1}};

            ASSERT_EQ(UCS_OK, uct_ep_am_short_iov(ep, mm_node::plain_id, iov, 2));
            ASSERT_EQ(1u, node.progress());
            ASSERT_EQ(first + second, length_seen);
        }
    }
}

TEST_P(mm, any_number_of_buffers_is_joined_exactly)
{
    mm_node node(GetParam());
    uct_ep_h ep               = node.connect(node.address());
    std::vector<uint8_t> data = pattern(700, 7);
    std::mt19937 random(3);
    size_t length_seen;

    node.handler = [&](void *message, size_t length, unsigned) {
        EXPECT_TRUE(pattern_check(message, length_seen = length, 7));
        memset(message, 0, length);
        return UCS_OK;
    };
    for (size_t length = 0; length <= data.size(); ++length) {
        for (size_t count = (length > 0); count <= 4; ++count) {
            for (size_t most : {30, 60, 700}) {
                uct_iov_t iov[4];
                size_t at = 0;

                for (size_t i = 0; i < count; ++i) {
                    size_t part =
                        (i + 1 < count) ? std::min(random() % most, length - at) : length - at;

                    iov[i] = {data.data() + at, part, nullptr, 0, 1};
                    at += part;
                }
                ASSERT_EQ(UCS_OK, uct_ep_am_short_iov(ep, mm_node::plain_id, iov, count));
                ASSERT_EQ(1u, node.progress());
                ASSERT_EQ(length, length_seen);
            }
        }
    }
}

TEST_P(mm, copies_past_the_cache_keep_every_byte_and_spare_their_neighbours)
{
    scoped_env nontemporal("UCX_MM_NONTEMPORAL", "y");
    mm_node node(GetParam());
    uct_ep_h ep = node.connect(node.address());
    std::mt19937 random(2);

    for (uint64_t seed = 0; seed < 2000; ++seed) {
        std::vector<uint8_t> data = pattern(1000 + random() % 300, seed);
        size_t first = random() % 130, second = random() % 130;
        uct_iov_t iov[] = {{&seed, sizeof(seed), nullptr, 0, 1},
                           {&data[0], first, nullptr, 0, 1},
                           {&data[first], second, nullptr, 0, 1},
                           {&data[first + second], data.size() - first - second, nullptr, 0, 1}};

        while (uct_ep_am_short_iov(ep, mm_node::plain_id, iov, 4) != UCS_OK) {
            ASSERT_NE(0u, node.progress());
        }
    }
    node.drain();
    EXPECT_EQ(seeds(2000), node.received);
}

TEST_P(mm, packed_messages_keep_every_byte_when_copies_go_past_the_cache)
{
    scoped_env nontemporal("UCX_MM_NONTEMPORAL", "y");
    mm_node node(GetParam());
    uct_ep_h ep = node.connect(node.address());
    std::vector<uint8_t> data;
    auto pack = [](void *to, void *arg) {
        auto *bytes = static_cast<std::vector<uint8_t> *>(arg);

        memcpy(to, bytes->data(), bytes->size());
        return bytes->size();
    };
    uct_iface_attr_t attr;

    ASSERT_EQ(UCS_OK, uct_iface_query(ep->iface, &attr));
    node.handler = [&](void *seen, size_t length, unsigned) {
        EXPECT_EQ(data, std::vector<uint8_t>((uint8_t *)seen, (uint8_t *)seen + length));
        return UCS_OK;
    };
    for (size_t length : {1UL, 1023UL, 1024UL, 5001UL, attr.cap.am.max_bcopy}) {
        data = pattern(length, length);
        ASSERT_EQ(ssize_t(length), uct_ep_am_bcopy(ep, mm_node::plain_id, pack, &data, 0));
        ASSERT_EQ(1u, node.progress());
    }
}

TEST_P(mm, old_payload_never_passes_for_a_header)
{
    mm_node node(GetParam());
    uct_ep_h ep  = node.connect(node.address());
    size_t count = 0;

    node.handler = [&](void *, size_t, unsigned) { return ++count, UCS_OK; };

    /* Each line after the first starts with the header that a record would have there a lap later.
     */
    for (uint64_t position = 0, sent = 1; position < 2000; ++sent) {
        uint64_t words[8 * 7] = {}, lines = 1 + sent % 7;

        for (uint64_t line = 1; line < lines; ++line) {
            words[8 * line] = ((position + line + 128) << 1 | 1) | uint64_t{mm_node::plain_id}
                                                                       << 32;
        }
        ASSERT_EQ(UCS_OK, uct_ep_am_short(ep, mm_node::plain_id, 0, &words[2], 64 * lines - 16));
        node.drain();
        ASSERT_EQ(sent, count);
        position += lines;
    }
}

TEST_P(mm, senders_that_went_quiet_are_still_heard)
{
    mm_node node(GetParam());

    for (int i = 0; i < 10; ++i) {
        node.connect(node.address());
    }
    /* The pauses span polled, leaving and dropped rings. */
    for (int pause = 0; pause <= 60000; pause += 10000) {
        for (int i = 0; i < pause; ++i) {
            node.progress();
        }
        node.received.clear();
        for (uct_ep_h ep : node.eps) {
            ASSERT_EQ(UCS_OK, mm_node::send(ep, pause));
        }
        node.progress();
        ASSERT_EQ(node.eps.size(), node.received.size());
    }
}

TEST_P(mm, short_messages_flow_while_the_pool_is_empty_and_idle_senders_hold_no_block)
{
    scoped_env pool("UCX_MM_POOL_SIZE", "256k");
    mm_node node(GetParam());
    uct_ep_h greedy = node.connect(node.address()), other = node.connect(node.address());

    size_t capacity = mm_node::fill(greedy, large);
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, mm_node::send(other, 0, large));
    EXPECT_EQ(UCS_OK, mm_node::send(other, 0, 100));

    node.drain();
    EXPECT_EQ(capacity, mm_node::fill(other, large));
    node.drain();
    EXPECT_EQ(2 * capacity + 1, node.received.size());
}

TEST_P(mm, one_sender_leaves_most_of_the_pool_to_others)
{
    mm_node node(GetParam());
    size_t quota = mm_node::fill(node.connect(node.address()), large);

    for (int i = 0; i < 8; ++i) {
        EXPECT_EQ(quota, mm_node::fill(node.connect(node.address()), large));
    }
}

TEST_P(mm, a_burst_of_medium_messages_moves_from_the_ring_to_blocks)
{
    mm_node node(GetParam());
    size_t count = mm_node::fill(node.connect(node.address()), 2000);

    EXPECT_GT(count, 50u);
    node.drain();
    EXPECT_EQ(seeds(count), node.received);
}

TEST_P(mm, medium_messages_leave_the_ring_after_eight_in_a_row_even_if_the_receiver_keeps_up)
{
    scoped_env plain_stores("UCX_MM_NONTEMPORAL", "n");
    mm_node receiver(GetParam()), sender(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());
    std::string places;

    /* Only a message in a block may be kept. */
    receiver.handler = [&](void *, size_t, unsigned flags) {
        places += (flags & UCT_CB_PARAM_FLAG_DESC) ? 'b' : 'r';
        return UCS_OK;
    };
    auto send_run = [&](size_t length) {
        places.clear();
        sender.progress();
        for (size_t count = 1; count <= 10; ++count) {
            EXPECT_EQ(UCS_OK, mm_node::send(ep, 0, length - sizeof(uint64_t)));
            EXPECT_TRUE(receiver.progress_until([&] { return places.size() == count; }));
        }
        return places;
    };
    EXPECT_EQ("rrrrrrrrrr", send_run(504));
    EXPECT_EQ("rrrrrrrrbb", send_run(505));
    EXPECT_EQ("rrrrrrrrbb", send_run(505));
}

TEST_P(mm, kept_messages_stay_intact_and_cannot_use_up_the_pool)
{
    scoped_env pool("UCX_MM_POOL_SIZE", "1m");
    mm_node node(GetParam());
    std::vector<std::pair<char *, uint64_t>> kept;
    uint64_t seed = 0;

    node.handler = [&](void *data, size_t, unsigned flags) {
        if (!(flags & UCT_CB_PARAM_FLAG_DESC)) {
            return UCS_OK;
        }
        kept.emplace_back((char *)data - mm_node::headroom, seed);
        memset(kept.back().first, 0xff, mm_node::headroom);
        return UCS_INPROGRESS;
    };
    for (int round = 0; round < 2; ++round) {
        uct_ep_h ep = node.connect(node.address());
        for (seed = 0; seed < 100; ++seed) {
            ASSERT_EQ(UCS_OK, mm_node::send(ep, seed, large));
            node.drain();
        }
        node.disconnect_last();
        node.drain();

        EXPECT_GT(kept.size(), 0u);
        EXPECT_LT(kept.size(), 10u);
        for (auto [desc, its_seed] : kept) {
            EXPECT_TRUE(pattern_check(desc + mm_node::headroom + 8, large, its_seed));
            uct_iface_release_desc(desc);
        }
        kept.clear();
    }
}

TEST_P(mm, threads_share_a_small_pool_and_sleep_without_losing_an_event)
{
    constexpr uint64_t senders = 3, count = 1500;
    scoped_env pool("UCX_MM_POOL_SIZE", "256k");
    mm_node receiver(GetParam());
    mm_address address = receiver.address();
    std::vector<std::thread> threads;

    for (uint64_t i = 0; i < senders; ++i) {
        threads.emplace_back([&, i] {
            mm_node sender(GetParam());
            uct_ep_h ep = sender.connect(address);
            mm_pending_sends sends(ep, i << 32, (i << 32) + count, (i == 0) ? 400 : 9000);

            while (sends.next < sends.end) {
                if ((sends.func(&sends) == UCS_ERR_NO_RESOURCE) &&
                    (uct_ep_pending_add(ep, &sends, 0) == UCS_OK)) {
                    ASSERT_TRUE(sender.sleep_until([&] { return sends.next == sends.end; }));
                }
            }
        });
    }

    EXPECT_TRUE(receiver.sleep_until([&] { return receiver.sources_closed == senders; }));
    for (std::thread &thread : threads) {
        thread.join();
    }
    EXPECT_EQ(senders * count, receiver.received.size());
    expect_each_sender_in_order(receiver, senders);
}

TEST_P(mm, a_blocked_sender_sleeps_until_there_is_room)
{
    for (size_t length : {size_t{8}, large}) {
        mm_node sender(GetParam()), receiver(GetParam());
        uct_ep_h ep  = sender.connect(receiver.address());
        size_t count = mm_node::fill(ep, length);
        mm_pending_sends last(ep, count, count + 1, length);

        ASSERT_EQ(UCS_OK, uct_ep_pending_add(ep, &last, 0));
        ASSERT_EQ(UCS_OK, sender.arm());
        EXPECT_FALSE(sender.is_signalled());

        receiver.drain();
        EXPECT_TRUE(sender.is_signalled());
        EXPECT_EQ(UCS_ERR_BUSY, sender.arm());
        sender.drain();
        receiver.drain();
        EXPECT_EQ(seeds(count + 1), receiver.received);
    }
}

TEST_P(mm, a_ring_that_was_polled_before_the_first_sleep_wakes_the_receiver)
{
    mm_node sender(GetParam()), receiver(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());

    for (int i = 0; i < 3; ++i) {
        ASSERT_EQ(UCS_OK, mm_node::send(ep, i));
        EXPECT_EQ(i > 0, receiver.is_signalled());
        if (i > 0) {
            EXPECT_EQ(UCS_ERR_BUSY, receiver.arm());
        }
        receiver.drain();
        ASSERT_EQ(UCS_OK, receiver.arm());
        EXPECT_FALSE(receiver.is_signalled());
    }
}

TEST_P(mm, only_revocable_messages_that_were_not_handled_are_withdrawn)
{
    mm_node node(GetParam());
    uct_ep_h ep = node.connect(node.address());
    withdrawal taken;

    EXPECT_EQ(UCS_OK, taken.run(ep));
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 0, 100, mm_node::revocable_id));
    node.drain();
    for (uint64_t seed = 1; seed <= 5; ++seed) {
        ASSERT_EQ(UCS_OK, mm_node::send(ep, seed, (seed == 3) ? large : 100,
                                        (seed == 2) ? mm_node::plain_id : mm_node::revocable_id));
    }

    taken.limit = 1;
    EXPECT_EQ(UCS_INPROGRESS, taken.run(ep));
    taken.limit = 3;
    EXPECT_EQ(UCS_INPROGRESS, taken.run(ep));
    node.drain();
    EXPECT_EQ(UCS_OK, taken.run(ep));
    EXPECT_EQ((std::vector<uint64_t>{1, 3, 4}), taken.seeds);
    EXPECT_EQ((std::vector<uint64_t>{0, 2, 5}), node.received);

    ucs_status_t in_handler = UCS_OK;
    node.handler            = [&](void *, size_t, unsigned) {
        in_handler = taken.run(ep);
        return UCS_OK;
    };
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 6, 0, mm_node::revocable_id));
    node.drain();
    EXPECT_EQ(UCS_ERR_BUSY, in_handler);
}

TEST_P(mm, a_message_is_handled_or_withdrawn_but_never_both_when_threads_race)
{
    constexpr uint64_t count = 20000;
    mm_node sender(GetParam()), receiver(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());
    withdrawal taken;

    std::thread thread(
        [&] { EXPECT_TRUE(receiver.sleep_until([&] { return receiver.sources_closed == 1; })); });
    for (uint64_t seed = 0; seed < count; ++seed) {
        while (mm_node::send(ep, seed, (seed % 5) * 200, mm_node::revocable_id) != UCS_OK) {
            std::this_thread::yield();
        }
        if (seed % 7 == 0) {
            taken.run(ep);
        }
    }
    sender.disconnect_last();
    thread.join();

    std::vector<uint64_t> all(receiver.received.size() + taken.seeds.size());
    std::merge(receiver.received.begin(), receiver.received.end(), taken.seeds.begin(),
               taken.seeds.end(), all.begin());
    EXPECT_TRUE(all == seeds(count));
    EXPECT_FALSE(taken.seeds.empty());
}

TEST_P(mm, a_cancelled_source_is_closing_while_its_messages_remain)
{
    mm_node node(GetParam());
    uct_ep_h ep = node.connect(node.address());
    std::vector<bool> closing;

    node.handler = [&](void *, size_t, unsigned) {
        closing.push_back(uct_source_is_closing(node.iface, uct_ext_iface(node.iface)->source));
        return UCS_OK;
    };
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 0));
    node.drain();
    ASSERT_EQ(UCS_OK, mm_node::send(ep, 1));
    ASSERT_EQ(UCS_OK, uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr));
    node.drain();
    EXPECT_EQ((std::vector<bool>{false, true}), closing);
}

TEST_P(mm, a_damaged_record_drops_only_its_own_connection)
{
    /* An inline length beyond the ring, and a block beyond the pool. */
    for (size_t length : {size_t{0}, large}) {
        mm_node node(GetParam());
        uct_ep_h bad = node.connect(node.address()), good = node.connect(node.address());
        log_capture log;

        node.handler = [&](void *data, size_t, unsigned) {
            memset((char *)data + ((length == 0) ? 62 : 64), 0xff, (length == 0) ? 2 : 8);
            return UCS_OK;
        };
        ASSERT_EQ(UCS_OK, mm_node::send(bad, 0));
        ASSERT_EQ(UCS_OK, mm_node::send(bad, 1, length));
        node.drain();
        node.handler = nullptr;
        EXPECT_EQ(1u, log.count("damaged record"));

        ASSERT_EQ(UCS_OK, mm_node::send(good, 2));
        ASSERT_TRUE(node.progress_until([&] { return !node.errors.empty(); }));
        EXPECT_EQ(std::vector<uint64_t>{2}, node.received);
        EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, node.errors);
    }
}

TEST_P(mm, a_sender_too_many_is_told_when_it_connects_and_closed_rings_are_reused)
{
    mm_node node(GetParam());
    log_capture log;
    uct_ep_h slow = node.connect(node.address());

    for (int i = 1; i < 4096; ++i) {
        ASSERT_EQ(UCS_OK, mm_node::send(node.connect(node.address()), i));
    }
    for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, node.try_connect(node.address()));
    }
    EXPECT_EQ(1u, log.count("4096 endpoints"));
    EXPECT_EQ(UCS_OK, mm_node::send(slow, 0));

    /* A closed ring is promised to one endpoint at a time, which may give it back. */
    node.disconnect_last();
    node.connect(node.address());
    node.disconnect_last();
    uct_ep_h late = node.connect(node.address());
    EXPECT_EQ(UCS_ERR_UNREACHABLE, node.try_connect(node.address()));
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, mm_node::send(late, 0));
    node.drain();
    EXPECT_EQ(UCS_ERR_UNREACHABLE, node.try_connect(node.address()));
    EXPECT_EQ(UCS_OK, mm_node::send(late, 0));
    node.drain();
    EXPECT_EQ(4097u, node.received.size());
}

TEST_P(mm, a_sender_follows_the_settings_of_its_receiver)
{
    mm_node usual(GetParam());
    scoped_env ring("UCX_MM_FIFO_SIZE", "3"), elem("UCX_MM_FIFO_ELEM_SIZE", "8k");
    scoped_env factor("UCX_MM_FIFO_RELEASE_FACTOR", "1"), seg("UCX_MM_SEG_SIZE", "1m");
    mm_node odd(GetParam());
    uct_ep_h ep = usual.connect(odd.address());
    log_capture log;

    for (uint64_t seed = 0; seed < 300; ++seed) {
        ASSERT_EQ(UCS_OK, mm_node::send(ep, seed, seed * 37));
        odd.drain();
    }
    EXPECT_EQ(seeds(300), odd.received);
    EXPECT_EQ(UCS_ERR_UNREACHABLE, odd.try_connect(usual.address()));
    EXPECT_EQ(1u, log.count("UCX_MM_SEG_SIZE"));
}

TEST_P(mm, a_setting_out_of_range_is_named_and_stops_nothing)
{
    for (auto [name, value] : {std::pair{"UCX_MM_FIFO_SIZE", "0"},
                               {"UCX_MM_FIFO_ELEM_SIZE", "1m"},
                               {"UCX_MM_FIFO_RELEASE_FACTOR", "2"},
                               {"UCX_MM_SEG_SIZE", "inf"}}) {
        scoped_env setting(name, value);

        /* A process warns of each setting only once. */
        child_process child([name = name](channel &) {
            log_capture log;

            EXPECT_EQ(UCS_OK, mm_node(GetParam(), false).open());
            EXPECT_EQ(1u, log.count(name));
        });
        EXPECT_TRUE(child.wait());
    }
}

TEST_P(mm, huge_pages_are_used_or_their_lack_is_explained)
{
    for (std::string mode : {"try", "y"}) {
        scoped_env setting("UCX_MM_HUGETLB_MODE", mode);
        mm_node node(GetParam(), false);
        log_capture log;

        if (node.open() == UCS_OK) {
            EXPECT_EQ(UCS_OK, mm_node::send(node.connect(node.address()), 0, large));
            node.drain();
            EXPECT_EQ(seeds(1), node.received);
            EXPECT_EQ("", log.text());
        } else {
            EXPECT_EQ("y", mode);
            EXPECT_EQ(1u, log.count("vm.nr_hugepages"));
        }
    }
}
