/*
 * test_mm_limits.cc - what many peers cost in shared memory, and the limits that sites impose.
 */
#include "mm_node.h"

#include <filesystem>
#include <fstream>
#include <list>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace
{

constexpr size_t mib = 1 << 20;

/* Of this process's shared mappings, in bytes. */
struct footprint {
    footprint()
    {
        std::ifstream maps("/proc/self/smaps");
        bool shared = false;
        size_t last = 0;

        for (std::string line; std::getline(maps, line);) {
            shared = shared || (line.find(" rw-s ") != std::string::npos);
            if (shared && line.rfind("Size:", 0) == 0) {
                mapped += last = std::stoul(line.substr(5)) * 1024;
            } else if (shared && line.rfind("Rss:", 0) == 0) {
                resident += std::stoul(line.substr(4)) * 1024;
            } else if (shared && line.rfind("VmFlags:", 0) == 0) {
                dumped += (line.find(" dd") == std::string::npos) ? last : 0;
                shared = false;
            }
        }
    }

    size_t mapped = 0, resident = 0, dumped = 0;
};

/* Interfaces in another process, which take messages until they are told how many to have. */
struct neighbours : child_process {
    neighbours(const std::string &tl, size_t count)
        : child_process([=](channel &parent) {
              std::list<mm_node> nodes;
              for (size_t i = 0; i < count; ++i) {
                  parent.send_value(nodes.emplace_back(tl).address());
              }
              for (size_t each; (each = parent.recv_value<size_t>()) != 0; parent.send()) {
                  for (mm_node &node : nodes) {
                      node.drain();
                      EXPECT_EQ(each, std::exchange(node.received, {}).size());
                  }
              }
          })
    {
        while (addresses.size() < count) {
            addresses.push_back(recv_value<mm_address>());
        }
    }

    void expect(size_t each)
    {
        send_value(each);
        (each != 0) ? (void)recv() : (void)wait();
    }

    std::vector<mm_address> addresses;
};

void in_a_child(const std::function<void()> &body)
{
    EXPECT_TRUE(child_process([&](channel &) { body(); }).wait());
}

/* How often the other threads of this process have gone to sleep. */
size_t background_sleeps()
{
    size_t total = 0, count;

    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream status(task.path() / "status");
        std::string name;

        std::getline(status, name);
        for (std::string line;
             (name.find("weft-") != std::string::npos) && std::getline(status, line);) {
            total +=
                (sscanf(line.c_str(), "voluntary_ctxt_switches: %zu", &count) == 1) ? count : 0;
        }
    }
    return total;
}

bool can_map_again()
{
    void *page  = mmap(nullptr, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    void *again = mremap(page, 0, 1, MREMAP_MAYMOVE);

    munmap(page, 1);
    return (again != MAP_FAILED) && (munmap(again, 1) == 0);
}

bool may_lock_past(size_t limit)
{
    void *range =
        mmap(nullptr, limit + mib, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);

    return (range != MAP_FAILED) && (munmap(range, limit + mib) == 0);
}

} // namespace

MM_TEST_SUITE(mm_limits);

TEST_P(mm_limits, a_sender_maps_its_own_ring_however_late_and_dumps_nothing)
{
    if (!can_map_again()) {
        GTEST_SKIP() << "mremap() cannot map pages a second time here";
    }
    const size_t senders = 100;
    neighbours peers(GetParam(), 1);
    footprint at_start;
    mm_node node(GetParam());
    footprint alone;

    for (size_t i = 0; i < senders; ++i) {
        uct_ep_h ep = node.connect(peers.addresses[0]);
        for (size_t length : {100, 3000}) {
            ASSERT_EQ(UCS_OK, mm_node::send(ep, i, length));
        }
    }
    peers.expect(2 * senders);
    EXPECT_LE(footprint().mapped - alone.mapped,
              11 * mib + senders * std::max(12288, 2 * getpagesize()));
    EXPECT_EQ(at_start.dumped, footprint().dumped);

    for (size_t i = 0; i < senders; ++i) {
        node.disconnect_last();
    }
    EXPECT_EQ(alone.mapped, footprint().mapped);
    peers.expect(0);
}

TEST_P(mm_limits, a_sender_to_many_keeps_to_one_block_of_each_and_a_stream_does_not)
{
    const size_t count = 16, length = 16000;
    neighbours peers(GetParam(), count);
    mm_node node(GetParam());
    std::vector<uct_ep_h> eps;
    for (const mm_address &address : peers.addresses) {
        eps.push_back(node.connect(address));
    }

    auto send_rounds = [&](size_t rounds, size_t burst) {
        size_t before = footprint().resident;
        for (size_t round = 0; round < rounds; ++round) {
            for (uct_ep_h ep : eps) {
                for (size_t i = 0; i < burst; ++i) {
                    MM_REQUIRE_OK(mm_node::send(ep, i, length));
                }
            }
            peers.expect(burst);
        }
        return (footprint().resident - before) / count;
    };
    send_rounds(10, 1);
    EXPECT_LE(send_rounds(50, 1), 3u * getpagesize());
    EXPECT_GE(send_rounds(3, 12), 20 * length);
    peers.expect(0);
}

TEST_P(mm_limits, a_sender_to_many_maps_little_of_each_and_keeps_to_one_page_of_its_rings)
{
    if (!can_map_again() || (getpagesize() != 4096)) {
        GTEST_SKIP() << "pages are not of 4 KiB, or mremap() cannot map them a second time";
    }
    const size_t count = 40;
    neighbours peers(GetParam(), count);
    mm_node node(GetParam());
    footprint alone;
    for (const mm_address &address : peers.addresses) {
        node.connect(address);
    }

    auto send_rounds = [&](size_t rounds, size_t length) {
        for (size_t round = 0; round < rounds; ++round) {
            for (uct_ep_h ep : node.eps) {
                MM_REQUIRE_OK(mm_node::send(ep, round, length));
            }
            peers.expect(1);
        }
        return footprint();
    };
    send_rounds(2, 5000);
    size_t resident = send_rounds(1, 0).resident;
    EXPECT_EQ(resident, send_rounds(200, 40).resident);
    EXPECT_LE(footprint().mapped - alone.mapped, count * (mib + mib / 4));

    /* Wherever a ring has come to, it has room for a burst. */
    for (size_t burst = 24, round = 0; round < 20; ++round) {
        send_rounds(7, 100 * round);
        for (size_t i = 0; i < burst * count; ++i) {
            ASSERT_EQ(UCS_OK, mm_node::send(node.eps[i % count], i));
        }
        peers.expect(burst);
    }
    peers.expect(0);
}

TEST_P(mm_limits, messages_are_withdrawn_across_a_lap_that_ended_early)
{
    mm_node sender(GetParam()), receiver(GetParam());
    auto count_one = [](void *arg, uint8_t, const void *, size_t) { return ++*(size_t *)arg > 0; };

    while (sender.eps.size() < 40) {
        sender.connect(receiver.address());
    }
    for (size_t round = 0; round < 50; ++round) {
        size_t withdrawn = 0;

        for (size_t i = 0; i < 3 * sender.eps.size(); ++i) {
            uct_ep_h ep = sender.eps[i % sender.eps.size()];
            ASSERT_EQ(UCS_OK, mm_node::send(ep, i, 0, mm_node::revocable_id));
        }
        for (uct_ep_h ep : sender.eps) {
            ASSERT_EQ(UCS_OK, uct_ep_am_revoke(ep, count_one, &withdrawn));
        }
        receiver.drain();
        ASSERT_EQ(3 * sender.eps.size(), withdrawn);
        ASSERT_TRUE(receiver.received.empty());
    }
}

TEST_P(mm_limits, a_stream_makes_do_with_the_address_space_that_is_left)
{
    neighbours peers(GetParam(), 1);
    in_a_child([&] {
        mm_node node(GetParam());
        uct_ep_h ep = node.connect(peers.addresses[0]);
        size_t pages;

        ASSERT_EQ(UCS_OK, mm_node::send(ep, 0, 30000));
        std::ifstream("/proc/self/statm") >> pages;
        const rlimit limit = {pages * getpagesize() + 6 * mib, RLIM_INFINITY};
        size_t mapped      = footprint().mapped;

        ASSERT_EQ(0, setrlimit(RLIMIT_AS, &limit));
        for (size_t i = 1; i < 12; ++i) {
            ASSERT_EQ(UCS_OK, mm_node::send(ep, i, 30000));
        }
        const rlimit none = {RLIM_INFINITY, RLIM_INFINITY};
        ASSERT_EQ(0, setrlimit(RLIMIT_AS, &none));
        EXPECT_EQ(mapped, footprint().mapped);
    });
    peers.expect(12);
    peers.expect(0);
}

TEST_P(mm_limits, locking_all_memory_does_not_fill_an_inbox)
{
    rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (GetParam() != "posix") {
        GTEST_SKIP() << "System V memory cannot be attached inaccessible";
    }
    if (limit.rlim_cur < 256 * mib && !may_lock_past(limit.rlim_cur)) {
        GTEST_SKIP() << "this process may not lock enough memory";
    }
    neighbours peers(GetParam(), 1);
    in_a_child([&] {
        ASSERT_EQ(0, mlockall(MCL_FUTURE));
        mm_node node(GetParam());
        EXPECT_EQ(UCS_OK, mm_node::send(node.connect(peers.addresses[0]), 0, 100));
        EXPECT_LE(footprint().resident, mib);
    });
    peers.expect(0);
}

TEST_P(mm_limits, locking_all_memory_later_fills_no_unused_rings)
{
    rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur < 256 * mib && !may_lock_past(limit.rlim_cur)) {
        GTEST_SKIP() << "this process may not lock enough memory";
    }
    in_a_child([&] {
        mm_node node(GetParam());
        ASSERT_EQ(0, mlockall(MCL_CURRENT));
        for (size_t i = 0; i < 100; ++i) {
            ASSERT_EQ(UCS_OK, mm_node::send(node.connect(node.address()), i));
        }
        EXPECT_TRUE(node.sleep_until([&] { return node.received.size() == 100; }));
        EXPECT_LE(footprint().resident, 10 * mib);
    });
}

TEST_P(mm_limits, an_inbox_shrinks_to_the_limit_on_file_size)
{
    if (GetParam() != "posix") {
        GTEST_SKIP() << "the limit does not apply to System V memory";
    }
    for (rlim_t size : {64 * mib, 20 * mib, mib, mib / 4}) {
        SCOPED_TRACE(size);
        in_a_child([&] {
            const rlimit limit = {size, size};
            ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &limit));
            log_capture log;
            mm_node node(GetParam(), false), second(GetParam(), false);

            ASSERT_EQ(size >= mib, node.open() == UCS_OK);
            if (size >= mib) {
                ASSERT_EQ(UCS_OK, second.open());
                ASSERT_EQ(UCS_OK, mm_node::send(second.connect(node.address()), 0, 30000));
                node.drain();
                EXPECT_EQ(1u, node.received.size());
            }
            EXPECT_EQ(size_t(size < 64 * mib), log.count("ulimit -f"));
        });
    }
}

TEST_P(mm_limits, idle_peers_wake_no_thread_until_one_dies)
{
    neighbours peers(GetParam(), 1);
    mm_node node(GetParam());
    uct_ep_h ep = node.connect(peers.addresses[0]);
    auto fails  = [&] { return node.drain(), uct_ep_flush(ep, 0, nullptr) != UCS_OK; };

    EXPECT_TRUE(wait_until([&] {
        size_t before = background_sleeps();
        return !wait_until(fails, 0.6) && (before > 0) && (background_sleeps() == before);
    }));
    peers.kill();
    EXPECT_TRUE(wait_until(fails));
}

TEST_P(mm_limits, peers_are_probed_once_half_of_the_descriptors_are_in_use)
{
    in_a_child([&] {
        constexpr size_t count = 40;
        neighbours peers(GetParam(), count);
        mm_node node(GetParam());
        size_t before      = open_descriptor_count();
        const rlimit limit = {2 * before + count, 2 * before + count};

        ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
        for (const mm_address &address : peers.addresses) {
            node.connect(address);
        }
        EXPECT_GT(open_descriptor_count(), before + count / 4);
        EXPECT_LT(open_descriptor_count(), before + 3 * count / 4);

        peers.kill(SIGSTOP);
        EXPECT_FALSE(wait_until([&] { return node.drain(), !node.errors.empty(); }, 0.6));
        peers.kill();
        EXPECT_TRUE(node.sleep_until([&] { return node.errors.size() == count; }));
    });
}

TEST_P(mm_limits, rings_that_a_dead_process_had_reserved_are_taken_over)
{
    child_process hoarder([&](channel &parent) {
        mm_address address = parent.recv_value<mm_address>();
        mm_node node(GetParam());

        for (int i = 0; i < 4096; ++i) {
            node.connect(address);
        }
        parent.send();
        parent.recv();
    });
    mm_node node(GetParam());
    log_capture log;

    hoarder.send_value(node.address());
    hoarder.recv();
    EXPECT_EQ(UCS_ERR_UNREACHABLE, node.try_connect(node.address()));
    hoarder.kill();
    EXPECT_EQ(UCS_OK, mm_node::send(node.connect(node.address()), 0));
    node.drain();
    EXPECT_EQ(1u, node.received.size());
}

TEST(mm_views, are_used_again_by_endpoints_that_come_and_go_and_few_are_kept)
{
    neighbours peer("posix", 1);
    mm_node sender("posix");
    auto come_and_go = [&](size_t count) {
        for (size_t i = 0; i < count; ++i) {
            MM_REQUIRE_OK(mm_node::send(sender.connect(peer.addresses[0]), i, 100));
        }
        size_t mapped = footprint().mapped;
        for (size_t i = 0; i < count; ++i) {
            sender.disconnect_last();
        }
        peer.expect(count);
        return mapped;
    };

    size_t alone = footprint().mapped;
    sender.connect(peer.addresses[0]);

    size_t before = footprint().mapped, with_one = come_and_go(1);
    size_t view = with_one - before;
    ASSERT_GT(view, 0u);
    EXPECT_EQ(with_one, footprint().mapped);
    EXPECT_EQ(with_one, come_and_go(1));
    EXPECT_EQ(before + 10 * view, come_and_go(10));
    EXPECT_EQ(before + 3 * view, footprint().mapped);
    sender.disconnect_last();
    EXPECT_EQ(alone, footprint().mapped);
    peer.expect(0);
}

TEST_P(mm_limits, polls_between_sends_cost_little_room_at_a_receiver_that_computes)
{
    auto room = [&](bool polls) {
        mm_node receiver(GetParam()), sender(GetParam());
        uct_ep_h ep  = sender.connect(receiver.address());
        size_t count = 0;

        for (; mm_node::send(ep, count, 4096) == UCS_OK; ++count) {
            for (int i = 0; polls && (i < 100); ++i) {
                sender.progress();
            }
        }
        receiver.drain();
        EXPECT_EQ(count, receiver.received.size());
        return count;
    };

    EXPECT_GE(room(true), room(false) * 7 / 8);
}

/* 504 bytes is the most that always goes into the ring, and 65,535 the most that flags can say. */
TEST_P(mm_limits, a_packed_message_takes_a_block_unless_it_is_known_to_be_short)
{
    mm_node receiver(GetParam()), sender(GetParam());
    uct_ep_h ep = sender.connect(receiver.address());
    auto pack   = [](void *to, void *) {
        memset(to, 7, 100);
        return size_t(100);
    };

    for (size_t bound : {0, 100, 504, 505, 65535, 65536, 65536 + 100}) {
        bool has_come = false;

        receiver.handler = [&](void *data, size_t length, unsigned flags) {
            EXPECT_EQ(std::string(100, 7), std::string((char *)data, length));
            EXPECT_EQ(bound == 0 || bound > 504, (flags & UCT_CB_PARAM_FLAG_DESC) != 0) << bound;
            has_come = true;
            return UCS_OK;
        };
        ASSERT_EQ(
            100, uct_ep_am_bcopy(ep, mm_node::plain_id, pack, nullptr, uct_send_flag_bound(bound)));
        ASSERT_TRUE(receiver.progress_until([&] { return has_come; }));
    }
}
