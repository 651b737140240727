/*
 * test_soak.cc - mixed traffic among ranks that are killed and replaced at random.
 *
 * Rank 0 is never killed, so it shows any growth. An operation may fail only if its peer was
 * killed, and the launcher proves that by announcing a successor. WEFT_SOAK_SECONDS sets the length
 * of the run on each transport; contrib/soak makes a long one.
 */
#include "ucp_test.h"

#include <fstream>
#include <list>
#include <memory>
#include <unistd.h>
#include <utility>

namespace
{
constexpr int RANKS = 4;
/* A successor writes elsewhere, since a dead rank's last put may still be on its way. */
constexpr int GENERATIONS = 4;
constexpr size_t SLICE    = 400000;

enum order : char {
    MEET,
    PAUSE,
    MEASURE,
    RESUME,
    LEAVE
};

struct card {
    bytes address;
    bytes descriptions[2];

    void send(side_channel &to) const
    {
        for (const bytes &part : {address, descriptions[0], descriptions[1]}) {
            to.send(part);
        }
    }

    void recv(side_channel &from)
    {
        for (bytes *part : {&address, &descriptions[0], &descriptions[1]}) {
            *part = from.recv_away();
        }
    }
};

struct usage {
    size_t heap, descriptors, mappings, operations, failures;
};

class soaker
{
public:
    soaker(side_channel &launcher, int rank, int generation)
        : launcher(launcher), random(generation * RANKS + rank),
          slice((rank * GENERATIONS + generation % GENERATIONS) * SLICE),
          heap(self, RANKS * GENERATIONS * SLICE, region::HEAP),
          allocated(self, RANKS * GENERATIONS * SLICE, region::ALLOCATED)
    {
        card{self.address(), {heap.describe(), allocated.describe()}}.send(launcher);
    }

    void run()
    {
        while (state != LEAVE) {
            REQUIRE(!testing::Test::HasFailure());
            serve();
            if (launcher.ready(state == RESUME ? 0 : 1)) {
                obey();
            } else if (state == RESUME) {
                visit(peers[random.below(RANKS)]);
            }
            progress();
        }
        take_log();
    }

private:
    struct peer {
        card known;
        ucp_ep_h ep = nullptr;
        bool lost   = false;
    };

    void obey()
    {
        bytes message = launcher.recv_away();
        if (message[0] == MEET) {
            peer &met = peers[int(message[1])];
            hang_up(met, UCP_EP_CLOSE_FLAG_FORCE);
            met.known.recv(launcher);
            met.lost = false;
            return;
        }
        state = order(message[0]);
        if (state == PAUSE) {
            for (peer &each : peers) {
                EXPECT_FALSE(each.lost) << "an operation failed although its peer is alive";
                EXPECT_TRUE(hang_up(each, 0));
            }
            launcher.send();
        } else if (state == MEASURE) {
            measure();
        }
    }

    void measure()
    {
        REQUIRE(progress_until([&] { return settle(), serve(), recvs.empty(); }));
        std::ifstream maps("/proc/self/maps");
        counts.mappings = 0;
        for (std::string line; std::getline(maps, line);) {
            counts.mappings += contains(line, "memfd") || contains(line, "SYSV");
        }
        counts.heap        = heap_bytes();
        counts.descriptors = open_descriptor_count();
        launcher.send(bytes(reinterpret_cast<char *>(&counts), sizeof(counts)));
    }

    /* Receive whatever comes. A message's tag is the seed of its bytes. */
    void serve()
    {
        ucp_tag_recv_info_t info;
        while (ucp_tag_message_h message = ucp_tag_probe_nb(self.worker, 0, 0, 1, &info)) {
            recvs.emplace_back().recv_probed(self, info.length, message);
        }
        recvs.remove_if([](op &recv) {
            if (recv.status == UCS_OK) {
                EXPECT_BYTES(noise(recv.data.size(), recv.info.sender_tag), recv.data);
            }
            return recv.done();
        });
        self.failures.clear();
        take_log();
    }

    bool succeeds(op &operation)
    {
        REQUIRE(progress_until([&] { return serve(), operation.done(); }));
        ++counts.operations;
        return operation.status == UCS_OK;
    }

    bool hang_up(peer &from, uint32_t flags)
    {
        ucp_ep_h ep = std::exchange(from.ep, nullptr);
        return ep == nullptr || succeeds(op().flags(flags).close(self.release(ep)));
    }

    void visit(peer &to)
    {
        if (to.known.address.empty() || to.lost) {
            return;
        }
        auto mode = ucp_err_handling_mode_t(random.below(2));
        bool fine =
            (to.ep != nullptr || self.try_connect(to.known.address, mode, &to.ep) == UCS_OK) &&
            (random.below(2) ? send_burst(to) : access(to)) &&
            (random.below(30) > 0 || hang_up(to, 0));
        if (!fine) {
            ++counts.failures;
            to.lost = true;
            hang_up(to, UCP_EP_CLOSE_FLAG_FORCE);
        }
        if (random.below(100) == 0) {
            usleep(15000); /* Long enough to count as computing. */
        }
    }

    bool send_burst(peer &to)
    {
        std::deque<op> sends(1 + random.below(12));
        for (op &send : sends) {
            size_t size   = random.size() * (random.below(40) ? 1 : 10);
            ucp_tag_t tag = random.state;
            random.below(6) ? send.send(to.ep, noise(size, tag), tag)
                            : send.send_sync(to.ep, noise(size, tag), tag);
        }
        bool fine = true;
        for (op &send : sends) {
            fine &= succeeds(send);
        }
        return fine;
    }

    bool access(peer &to)
    {
        const bytes &description = to.known.descriptions[random.below(2)];
        uint64_t at              = *reinterpret_cast<const uint64_t *>(description.data()) + slice;
        ucp_rkey_h rkey;
        if (ucp_ep_rkey_unpack(to.ep, &description[sizeof(at)], &rkey) != UCS_OK) {
            return false;
        }
        size_t size = 8 + random.size();
        op put, get, fetch;
        put.put(to.ep, noise(size, random.state), at, rkey);
        ucp_worker_fence(self.worker);
        get.get(to.ep, size, at, rkey);
        ucp_worker_fence(self.worker);
        fetch.fetch(to.ep, UCP_ATOMIC_OP_ADD, 8, 1, at, rkey);
        bool fine = true;
        for (op *each : {&put, &get, &fetch}) {
            fine &= succeeds(*each);
        }
        ucp_rkey_destroy(rkey);
        if (fine) {
            EXPECT_BYTES(put.data, get.data);
            EXPECT_BYTES(put.data.substr(0, 8), bytes(reinterpret_cast<char *>(&fetch.reply), 8));
        }
        return fine;
    }

    side_channel &launcher;
    dice random;
    size_t slice;
    node self;
    region heap, allocated;
    peer peers[RANKS];
    std::list<op> recvs;
    order state  = RESUME;
    usage counts = {};
};
} // namespace

struct soak : ucp_test {
    void replace(int rank)
    {
        if (ranks[rank] != nullptr) {
            EXPECT_FALSE(ranks[rank]->ready()) << "rank " << rank << " has ended by itself";
        }
        ranks[rank].reset();
        int generation = generations[rank]++;
        ranks[rank].reset(
            new child([&](side_channel &launcher) { soaker(launcher, rank, generation).run(); }));
        cards[rank].recv(*ranks[rank]);
        for (int other = 0; other < RANKS; ++other) {
            if (other != rank && ranks[other] != nullptr) {
                introduce(other, rank);
                introduce(rank, other);
            }
        }
    }

    void introduce(int rank, int to)
    {
        ranks[to]->send({MEET, char(rank)});
        cards[rank].send(*ranks[to]);
    }

    void tell_all(order what)
    {
        for (auto &rank : ranks) {
            rank->send({what});
        }
    }

    usage churn(double seconds)
    {
        tell_all(RESUME);
        for (double end = now() + seconds; now() < end && !HasFailure();) {
            usleep(random.below(120000));
            replace(1 + random.below(RANKS - 1));
        }
        tell_all(PAUSE);
        for (auto &rank : ranks) {
            rank->recv_away();
        }
        ranks[0]->send({MEASURE});
        return *reinterpret_cast<const usage *>(ranks[0]->recv_away().data());
    }

    std::unique_ptr<child> ranks[RANKS];
    card cards[RANKS];
    int generations[RANKS] = {};
    dice random{1};
};
UCP_INSTANTIATE(soak, ON_PEERS);

TEST_P(soak, ends_with_no_hang_no_wrong_byte_and_no_growth)
{
    const char *chosen = getenv("WEFT_SOAK_SECONDS");
    double seconds     = (chosen != nullptr) ? atof(chosen) : 0.8;
    for (int rank = 0; rank < RANKS; ++rank) {
        replace(rank);
    }
    usage early = churn(seconds * 0.25), late = churn(seconds * 0.75);
    tell_all(LEAVE);
    for (auto &rank : ranks) {
        rank->join();
    }

    printf("rank 0: %zu operations, %zu lost peers; heap %zu -> %zu KiB, descriptors %zu -> %zu, "
           "shared mappings %zu -> %zu\n",
           late.operations, late.failures, early.heap / KiB, late.heap / KiB, early.descriptors,
           late.descriptors, early.mappings, late.mappings);
    /* Pools may reach a higher peak, and a peer's last goodbye may be on its way. */
    EXPECT_LE(late.heap, early.heap + 2 * MiB);
    EXPECT_LE(late.descriptors, early.descriptors + 2 * RANKS);
    EXPECT_LE(late.mappings, early.mappings + 2 * RANKS);
}
