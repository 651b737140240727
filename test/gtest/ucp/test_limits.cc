/*
 * test_limits.cc - nothing breaks after some number of peers or endpoints, or at some tiny size.
 */
#include "ucp_scene.h"

#include <common/fabric.h>

#include <sys/resource.h>
#include <sys/syscall.h>

namespace
{
/* Streams flow only between endpoints that are paired with each other. */
void stream_both_ways_and_close(node &server, node &client)
{
    ucp_ep_h down = server.connect(client.address());
    ucp_ep_h up   = client.connect(server.address());
    for (auto [from, to] : {std::pair(up, down), std::pair(down, up)}) {
        op send;
        send.send_stream(from, "x");
        REQUIRE(op().recv_stream(to, 1).received() == "x");
        REQUIRE_OK(send.wait());
    }
    REQUIRE_OK(client.close(up));
    REQUIRE_OK(server.close(down));
}

/* Each visit gives the server's handler a reply endpoint, which then ends. */
void visit_often(mailbox &server, node &client, int visits, ucp_ep_h kept = nullptr)
{
    bytes address = server.at.address();
    for (int i = 0; i < visits; ++i) {
        ucp_ep_h ep = client.connect(address);
        REQUIRE(server.reply_ep_of(ep) != kept);
        REQUIRE_OK(client.close(ep));
    }
    settle();
}

/* Without shared memory, whose rings become resident as they take turns. */
size_t private_resident_bytes()
{
    return memory_status("RssAnon:");
}
} // namespace

UCP_SUITE(limits, ON_PEERS);

TEST_P(limits, endpoints_pair_after_hundreds_of_other_peers_came_and_went)
{
    node server, regular;
    pin_little();
    stream_both_ways_and_close(server, regular);
    for (int i = 0; i < 270; ++i) {
        node stranger;
        stream_both_ways_and_close(server, stranger);
    }
    settle();
    stream_both_ways_and_close(server, regular);
    stream_both_ways_and_close(server, regular);
}

TEST_P(limits, a_reply_endpoint_kept_while_a_thousand_others_end_gives_only_errors)
{
    connect();
    node stranger;
    mailbox server(*receiver), first_client(*sender), later_client(stranger);
    ucp_ep_h kept = server.reply_ep_of(ep);
    region memory(*sender, 8, region::HEAP);
    window far(kept, memory.describe());
    REQUIRE_OK(sender->close(ep));
    settle();

    visit_often(server, stranger, 1100, kept);
    for (int i = 0; i < 32; ++i) {
        ASSERT_NE(kept, server.reply_ep_of(stranger.connect(receiver->address())));
    }

    for (carrier by : CARRIERS) {
        for (size_t size : {size_t(8), MiB}) {
            op send;
            EXPECT_NE(UCS_OK, mailbox::send(send, by, kept, noise(size)).wait()) << by;
        }
    }
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_NAME};
    EXPECT_NE(UCS_OK, op().send_sync(kept, "late", mailbox::TAG).wait());
    EXPECT_NE(UCS_OK, op().recv_stream(kept, 8).wait());
    EXPECT_NE(UCS_OK, op().put(kept, "late", far.base, far.rkey).wait());
    EXPECT_NE(UCS_OK, op().get(kept, 8, far.base, far.rkey).wait());
    EXPECT_NE(UCS_OK, op().fetch(kept, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey).wait());
    EXPECT_NE(UCS_OK, op().flush(kept).wait());
    EXPECT_NE(UCS_OK, ucp_ep_query(kept, &attr));
    EXPECT_NE(UCS_OK, op().close(kept).wait());
    take_log();

    settle();
    ucp_tag_recv_info_t info;
    for (mailbox *client : {&first_client, &later_client}) {
        EXPECT_TRUE(client->letters.empty());
        EXPECT_EQ(nullptr, ucp_tag_probe_nb(client->at.worker, 0, 0, 0, &info));
    }
    EXPECT_BYTES(bytes(8, 0), memory.read(0, 8));
}

TEST_P(limits, reply_endpoints_that_have_ended_take_no_memory)
{
    if (sanitized()) {
        GTEST_SKIP() << "a sanitizer keeps freed memory resident";
    }
    if (on_fabric()) {
        configure("IB_RX_QUEUE_LEN", "64"); /* it pins nothing, so they would fault in one by one */
    }
    connect();
    mailbox server(*receiver);

    /* A queue pair stays for 100 ms after its end, and the fabric makes a thousand in that time. */
    auto visit = [&](int hundreds) {
        for (int i = 0; i < hundreds; ++i) {
            visit_often(server, *sender, 100);
            /* The two of the fixture's own endpoint stay. */
            REQUIRE(!on_fabric() ||
                    progress_until([] { return SIMULATED(fabric_counts)().rc_qps <= 2; }));
        }
    };
    small_pages steady;
    /* A real card makes resident all that is registered. */
    auto taken = [] {
        return private_resident_bytes() + (on_fabric() ? SIMULATED(fabric_counts)().pinned : 0);
    };
    visit(2);
    size_t before = taken();
    visit(15);
    EXPECT_LE(taken(), before + 256 * KiB);
}

TEST_P(limits, one_fence_orders_each_of_many_endpoints)
{
    const size_t count = 200;
    configure("HELPER", "n"); /* It would write the memory while the test reads it. */
    connect();
    /* Where a flag is a plain store, it would overtake the data, which goes as a message. */
    region data(*receiver, count, region::HEAP), flags(*receiver, count, region::ALLOCATED);
    std::vector<ucp_ep_h> eps;
    std::deque<window> far_data, far_flags;
    for (size_t i = 0; i < count; ++i) {
        eps.push_back(sender->connect(receiver->address()));
        far_data.emplace_back(eps[i], data.describe());
        far_flags.emplace_back(eps[i], flags.describe());
    }

    for (char round = 1; round <= 4; ++round) {
        /* Some endpoints sit a round out, and miss its fences. */
        std::deque<op> puts;
        auto put_on_each = [&](std::deque<window> &far) {
            for (size_t i = 0; i < count; i += round) {
                puts.emplace_back().put(eps[i], bytes(1, round), far[i].base + i, far[i].rkey);
            }
        };
        put_on_each(far_data);
        for (int fences = 0; fences < round; ++fences) {
            REQUIRE_OK(ucp_worker_fence(sender->worker));
        }
        put_on_each(far_flags);

        ASSERT_TRUE(progress_until([&] {
            bool has_all = true;
            for (size_t i = 0; i < count; i += round) {
                bool has_flag = flags.base[i] == round;
                REQUIRE(!has_flag || data.base[i] == round);
                has_all &= has_flag;
            }
            return has_all;
        }));
        wait_all(puts);
        if (round == 2) {
            EXPECT_OK(op().flush(*sender).wait());
        }
    }
}

UCP_SUITE(site_limits, ON_POSIX);

TEST_P(site_limits, allocations_are_shared_and_take_no_descriptor_each)
{
    in_child([&] {
        const rlimit limit = {128, 128};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        connect();
        std::deque<region> regions;
        size_t before = open_descriptor_count();
        for (int i = 0; i < 500; ++i) {
            regions.emplace_back(*receiver, 100, region::ALLOCATED);
        }
        EXPECT_EQ(before + 1, open_descriptor_count());

        for (region *memory : {&regions.front(), &regions.back()}) {
            window far(ep, memory->describe());
            void *pointer;
            EXPECT_OK(ucp_rkey_ptr(far.rkey, far.base, &pointer));
            memory->write(0, "here");
            EXPECT_EQ("here", op().get(ep, 4, far.base, far.rkey).received());
        }
    });
}

TEST_P(site_limits, sysv_stands_in_where_memfd_is_refused_or_files_must_be_tiny)
{
    SKIP_WITHOUT_SECCOMP();
    configure("TLS", "sm");
    for (std::string cause : {"memfd_create", "ulimit -f"}) {
        in_child([&] {
            const rlimit limit = {MiB - 1, MiB - 1};
            REQUIRE((cause == "memfd_create") ? refuse_syscall(SYS_memfd_create, ENOSYS)
                                              : (setrlimit(RLIMIT_FSIZE, &limit) == 0));
            connect();
            transfer(ep, *receiver, MiB);
            EXPECT_TRUE(contains(printed([&](FILE *out) { ucp_ep_print_info(ep, out); }), "sysv"));
            EXPECT_TRUE(logged_once(cause));
        });
    }
}

TEST_P(site_limits, a_sandbox_without_sockets_leaves_a_worker_its_other_transports)
{
    SKIP_WITHOUT_SECCOMP();
    configure("TLS", "sm,self");
    in_child([&] {
        REQUIRE(refuse_syscall(SYS_socket, EAFNOSUPPORT));
        node alone;
        transfer(alone.connect(alone.address()), alone, MiB);
        EXPECT_TRUE(contains(take_log().at(0), "local sockets"));
    });
}

TEST_P(site_limits, a_default_stack_that_cannot_be_had_stops_nothing)
{
    if (sanitized()) {
        GTEST_SKIP() << "sanitizers choose the sizes of stacks";
    }
    in_child([&] {
        pthread_attr_t attr;
        pthread_attr_init(&attr);
        REQUIRE(pthread_attr_setstacksize(&attr, size_t(1) << 60) == 0);
        REQUIRE(pthread_setattr_default_np(&attr) == 0);
        connect();
        transfer(ep, *receiver, MiB);
    });
}

TEST_P(site_limits, ten_thousand_endpoints_reach_one_worker)
{
    if (sanitized()) {
        GTEST_SKIP() << "it takes too long under a sanitizer";
    }
    configure("TLS", "posix,tcp");
    connect();
    for (int i = 0; i < 10000; ++i) {
        transfer(sender->connect(receiver->address()), *receiver, 8);
    }
    for (const std::string &line : take_log()) {
        EXPECT_TRUE(contains(line, "4096 endpoints")) << line;
    }
}

TEST_P(site_limits, endpoints_beyond_the_last_ring_use_tcp)
{
    configure("TLS", "posix,tcp");
    in_child([&] {
        const rlimit limit = {MiB, MiB}; /* It leaves 32 rings. */
        REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        connect();
        for (int i = 0; i < 40; ++i) {
            ep = (i == 0) ? ep : sender->connect(receiver->address());
            transfer(ep, *receiver, 8);
            EXPECT_EQ(i >= 32,
                      contains(printed([&](FILE *out) { ucp_ep_print_info(ep, out); }), "tcp"));
        }
        EXPECT_EQ(3u, take_log().size()) << "one for the limit, and one for each worker's fallback";
    });
}

UCP_SUITE(tiny_segments, ON_POSIX);

TEST_P(tiny_segments, work_or_give_one_error_that_names_the_setting)
{
    configure("TLS", "posix");
    for (const char *size : {"64", "72", "79", "80", "81", "88", "96", "128", "256"}) {
        SCOPED_TRACE(size);
        configure("MM_SEG_SIZE", size);
        in_child([&] {
            try {
                connect();
                region memory(*receiver, 5000, region::HEAP);
                window far(ep, memory.describe());
                REQUIRE_OK(op().put(ep, noise(5000), far.base, far.rkey).wait());
                REQUIRE_OK(op().flush(ep).wait());
                EXPECT_BYTES(noise(5000), op().get(ep, 5000, far.base, far.rkey).received());
                for (size_t length : {0, 8, 70, 3000, 300000}) {
                    transfer(ep, *receiver, length);
                }
            } catch (const std::runtime_error &error) {
                EXPECT_TRUE(logged_once("SEG_SIZE")) << error.what();
                EXPECT_LT(std::stoi(size), 80);
            }
            disconnect();
        });
    }
}
