/*
 * test_model.cc - three processes do random things, and a simple model says what must result.
 *
 * Every process derives the same plan for each round and pair of ranks from the seed. Messages of
 * one sender match in an order that timing cannot change, so the receiver can work out which
 * message each receive must get. WEFT_TEST_SEED chooses another run.
 */
#include "ucp_test.h"

#include <cstring>
#include <memory>

namespace
{
constexpr int RANKS    = 3;
constexpr int ROUNDS   = 25;
constexpr size_t SLICE = 400000; /* Of each region, for each origin. */

/* A tag is round, source and five free bits. */
constexpr ucp_tag_t FREE_BITS = 0xf, END_OF_ROUND = 0x10;

ucp_tag_t tag_base(int round, int source)
{
    return ucp_tag_t(round) << 48 | ucp_tag_t(source) << 32;
}

struct message {
    ucp_tag_t tag;
    size_t size;
    uint64_t seed;
    bool matched;
};

/* An operation whose buffer is given as bytes, as an iov or through a generic type. */
struct typed_op : op {
    void *describe(bytes content, dice &random)
    {
        data  = std::move(content);
        count = data.size();
        switch (random.below(4)) {
        case 0: {
            size_t cut = random.below(count + 1);
            iov[0]     = {data.data(), cut};
            iov[1]     = {data.data() + cut, count - cut};
            count      = 2;
            datatype(ucp_dt_make_iov());
            return iov;
        }
        case 1:
            datatype(generic());
            return &data;
        default:
            return data.data();
        }
    }

    static ucp_datatype_t generic()
    {
        static ucp_datatype_t type = [] {
            ucp_generic_dt_ops_t ops = {
                [](void *, const void *buffer, size_t) { return const_cast<void *>(buffer); },
                [](void *, void *buffer, size_t) { return buffer; },
                [](void *text) { return static_cast<bytes *>(text)->size(); },
                [](void *text, size_t offset, void *to, size_t room) {
                    return static_cast<bytes *>(text)->copy(static_cast<char *>(to), room, offset);
                },
                [](void *text, size_t offset, const void *from, size_t length) {
                    static_cast<bytes *>(text)->replace(offset, length,
                                                        static_cast<const char *>(from), length);
                    return UCS_OK;
                },
                [](void *) {}};
            ucp_datatype_t made;
            REQUIRE_OK(ucp_dt_create_generic(&ops, nullptr, &made));
            return made;
        }();
        return type;
    }

    ucp_dt_iov_t iov[2];
    size_t count;
    const message *expected = nullptr;
};

struct peer {
    bytes address;
    bytes descriptions[2];
    bytes shadows[2] = {bytes(SLICE, 0), bytes(SLICE, 0)};
    std::unique_ptr<window> windows[2];
    ucp_ep_h ep;
    std::vector<message> outgoing, incoming;
    size_t sent;
};

class player
{
public:
    player(int rank, uint64_t seed, side_channel &launcher)
        : rank(rank), seed(seed), random(seed * 7 + rank), heap(self, RANKS * SLICE, region::HEAP),
          allocated(self, RANKS * SLICE, region::ALLOCATED)
    {
        for (const bytes &card : {self.address(), heap.describe(), allocated.describe()}) {
            launcher.send(card);
        }
        for (peer &each : peers) {
            each.address         = launcher.recv();
            each.descriptions[0] = launcher.recv();
            each.descriptions[1] = launcher.recv();
            connect(each);
        }
    }

    void play(int number)
    {
        round = number;
        for (int other = 0; other < RANKS; ++other) {
            peers[other].outgoing = plan(rank, other);
            peers[other].incoming = plan(other, rank);
            peers[other].sent     = 0;
        }
        for (int step = 0; step < 120; ++step) {
            act();
        }
        finish_messages();
        finish_memory();
    }

private:
    std::vector<message> plan(int source, int target)
    {
        dice shared(((seed * ROUNDS + round) * RANKS + source) * RANKS + target);
        std::vector<message> messages(shared.below(16));
        for (message &each : messages) {
            each = {tag_base(round, source) | shared.below(16), shared.size(), shared.state, false};
        }
        return messages;
    }

    void connect(peer &to)
    {
        to.ep = self.connect(to.address);
        for (int kind = 0; kind < 2; ++kind) {
            to.windows[kind].reset(new window(to.ep, to.descriptions[kind]));
        }
    }

    void act()
    {
        int other = random.below(RANKS);
        switch (random.below(10)) {
        case 0 ... 2:
            return send_next(peers[other]);
        case 3 ... 5:
            return post_receive(other);
        case 6 ... 7:
            return access(peers[other]);
        case 8: {
            op unmatched;
            unmatched.recv(self, 8, FULL_TAG, FULL_TAG << random.below(40));
            progress();
            ucp_request_cancel(self.worker, unmatched.request);
            EXPECT_EQ(UCS_ERR_CANCELED, unmatched.status);
            return;
        }
        default:
            for (size_t calls = random.below(20); calls > 0; --calls) {
                progress();
            }
        }
    }

    void send_next(peer &to)
    {
        if (to.sent < to.outgoing.size()) {
            const message &next = to.outgoing[to.sent++];
            typed_op &send      = sends.emplace_back();
            void *buffer        = send.describe(noise(next.size, next.seed), random);
            auto call           = random.below(5) ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx;
            send.start(call(to.ep, buffer, send.count, next.tag, send.for_send()));
        }
    }

    void post_receive(int source)
    {
        ucp_tag_t tag  = tag_base(round, source) | random.below(16);
        ucp_tag_t mask = ~FREE_BITS | random.below(16);
        typed_op &recv = recvs.emplace_back();
        for (message &candidate : peers[source].incoming) {
            if (!candidate.matched && ((candidate.tag ^ tag) & mask) == 0) {
                candidate.matched = true;
                recv.expected     = &candidate;
                break;
            }
        }
        size_t room  = (recv.expected && random.below(8)) ? recv.expected->size : random.size();
        void *buffer = recv.describe(bytes(room, '?'), random);
        recv.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        recv.start(
            ucp_tag_recv_nbx(self.worker, buffer, recv.count, tag, mask, recv.for_tag_recv()));
    }

    void access(peer &to)
    {
        int kind       = random.below(2);
        bytes &shadow  = to.shadows[kind];
        size_t size    = random.size();
        size_t offset  = random.below(2) ? 0 : random.below(SLICE - size - 8) & ~7;
        uint64_t at    = to.windows[kind]->base + rank * SLICE + offset;
        ucp_rkey_h key = to.windows[kind]->rkey;
        op &operation  = accesses.emplace_back();
        if (size_t form = random.below(5); form < 2) {
            operation.put(to.ep, noise(size, random.state), at, key);
            results.push_back(operation.data);
            shadow.replace(offset, size, operation.data);
        } else if (form < 4) {
            operation.get(to.ep, size, at, key);
            results.push_back(shadow.substr(offset, size));
        } else {
            operation.fetch(to.ep, UCP_ATOMIC_OP_ADD, 8, size, at, key);
            results.push_back(shadow.substr(offset, 8));
            *reinterpret_cast<uint64_t *>(&shadow[offset]) += size;
        }
        REQUIRE_OK(random.below(6) ? ucp_worker_fence(self.worker) : op().flush(to.ep).wait());
    }

    static void check(const message &expected, op &recv)
    {
        bool fits = expected.size <= recv.data.size();
        EXPECT_EQ(fits ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED, recv.wait());
        EXPECT_EQ(expected.tag, recv.info.sender_tag);
        EXPECT_EQ(expected.size, recv.info.length);
        if (fits) {
            EXPECT_BYTES(noise(expected.size, expected.seed), recv.received());
        }
    }

    void finish_messages()
    {
        for (peer &to : peers) {
            while (to.sent < to.outgoing.size()) {
                send_next(to);
            }
            sends.emplace_back().send(to.ep, "", tag_base(round, rank) | END_OF_ROUND);
        }
        for (int source = 0; source < RANKS; ++source) {
            REQUIRE_OK(op().recv(self, 0, tag_base(round, source) | END_OF_ROUND).wait());
        }
        for (typed_op &recv : recvs) {
            ucp_request_cancel(self.worker, recv.request);
            if (recv.expected != nullptr) {
                check(*recv.expected, recv);
            } else {
                EXPECT_EQ(UCS_ERR_CANCELED, recv.status);
            }
        }
        drain();
        for (op &send : sends) {
            EXPECT_OK(send.wait());
        }
        recvs.clear();
        sends.clear();
    }

    /* What no receive wanted is taken from any source, and must come in each source's order. */
    void drain()
    {
        ucp_tag_recv_info_t info;
        while (auto found =
                   ucp_tag_probe_nb(self.worker, tag_base(round, 0), FULL_TAG << 48, 1, &info)) {
            std::vector<message> &planned = peers[info.sender_tag >> 32 & 3].incoming;
            size_t next                   = 0;
            while (planned.at(next).matched) {
                ++next;
            }
            planned[next].matched = true;
            check(planned[next], op().recv_probed(self, info.length, found));
        }
        for (peer &from : peers) {
            for (message &planned : from.incoming) {
                EXPECT_TRUE(planned.matched) << "a message was lost";
            }
        }
    }

    void finish_memory()
    {
        for (peer &to : peers) {
            if (random.below(5) == 0) {
                EXPECT_OK(self.close(to.ep));
                connect(to);
            }
        }
        for (size_t i = 0; i < accesses.size(); ++i) {
            op &done = accesses[i];
            EXPECT_OK(done.wait());
            bool fetched = done.param.op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER;
            EXPECT_BYTES(results[i],
                         fetched ? bytes(reinterpret_cast<char *>(&done.reply), 8) : done.data);
        }
        accesses.clear();
        results.clear();
    }

    int rank;
    uint64_t seed;
    dice random;
    node self;
    region heap, allocated;
    peer peers[RANKS];
    int round = 0;
    std::deque<typed_op> sends, recvs;
    std::deque<op> accesses;
    std::vector<bytes> results;
};
} // namespace

struct model : ucp_test {
    static void run(uint64_t seed)
    {
        if (const char *chosen = getenv("WEFT_TEST_SEED")) {
            seed += strtoull(chosen, nullptr, 10) * 10;
        }
        std::deque<child> ranks;
        for (int rank = 0; rank < RANKS; ++rank) {
            ranks.emplace_back([&](side_channel &launcher) {
                player self(rank, seed, launcher);
                for (int round = 0; round < ROUNDS && !HasFailure(); ++round) {
                    SCOPED_TRACE(testing::Message() << "rank " << rank << ", round " << round);
                    self.play(round);
                }
                launcher.send();
                launcher.recv();
                /* A slow machine may hold a sender long enough for this warning. */
                for (const std::string &warning : take_log()) {
                    EXPECT_TRUE(contains(warning, "UNEXPECTED_LIMIT")) << warning;
                }
            });
        }
        for (int card = 0; card < 3 * RANKS; ++card) {
            bytes content = ranks[card / 3].recv_away();
            for (child &to : ranks) {
                to.send(content);
            }
        }
        for (child &rank : ranks) {
            rank.recv_away();
        }
        for (child &rank : ranks) {
            rank.send();
            rank.join();
        }
    }
};
UCP_INSTANTIATE(model, ON_PEERS | ON_SYSV);

TEST_P(model, holds_with_default_settings)
{
    run(1);
}

TEST_P(model, holds_with_low_thresholds)
{
    configure("RNDV_THRESH", "2k");
    configure("ZCOPY_THRESH", "1k");
    run(2);
}

TEST_P(model, holds_when_receivers_have_little_room)
{
    configure("RNDV_THRESH", "inf");
    configure("UNEXPECTED_LIMIT", "32k");
    run(3);
}
