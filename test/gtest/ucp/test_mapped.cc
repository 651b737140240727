/*
 * test_mapped.cc - messages whose buffers lie in memory that the library has allocated.
 */
#include "ucp_scene.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace
{
constexpr size_t least = 8 * KiB, slots = 32, written = 100000;
const ucp_request_param_t plain = {};

struct mapped : ucp_test {
    /* Returns whether it took one copy. */
    bool move(char *from, char *to, size_t size, uint32_t flags = 0)
    {
        size_t before             = receiver->used("rndv-mapped");
        ucp_request_param_t param = {};

        param.op_attr_mask = flags;
        pattern_fill(from, size, ++seed);
        to[size]   = 'g';
        void *recv = ucp_tag_recv_nbx(receiver->worker, to, size, 1, FULL_TAG, &plain);
        EXPECT_OK(wait_for(ucp_tag_send_nbx(ep, from, size, 1, &param)));
        EXPECT_OK(wait_for(recv));
        EXPECT_TRUE(pattern_check(to, size, seed));
        EXPECT_EQ('g', to[size]);
        return receiver->used("rndv-mapped") > before;
    }

    /*
     * The first way to be tried has the receiver read at once, and the second the sender write.
     * Returns the send and the receive of the first such message, whose sender has not yet polled.
     */
    std::pair<void *, void *> ask_for_write(char *from, char *to)
    {
        for (int i = 0;; ++i) {
            size_t before = receiver->used("rndv-mapped");

            REQUIRE(i < 20);
            pattern_fill(from, written, ++seed);
            void *recv = ucp_tag_recv_nbx(receiver->worker, to, written, 1, FULL_TAG, &plain);
            void *send = ucp_tag_send_nbx(ep, from, written, 1, &plain);
            {
                absence computing(*sender);
                REQUIRE(progress_until([&] { return receiver->used("rndv-mapped") > before; }));
            }
            if (!pattern_check(to, 8, seed)) {
                return {send, recv};
            }
            EXPECT_OK(wait_for(send));
            EXPECT_OK(wait_for(recv));
        }
    }

    /* Connects with no helper, and runs a check at that point. */
    void when_asked_to_write(
        const std::function<void(char *from, char *to, void *send, void *recv)> &check)
    {
        configure("HELPER", "n");
        connect_fully();
        region from(*sender, written, region::ALLOCATED), to(*receiver, written, region::ALLOCATED);
        auto [send, recv] = ask_for_write(from.base, to.base);

        check(from.base, to.base, send, recv);
    }

    /* A share is announced only on a lane that is open. */
    void connect_fully()
    {
        connect();
        transfer(ep, *receiver, 64 * KiB);
    }

    uint64_t seed = 0;
};

UCP_INSTANTIATE(mapped, ON_CMA | ON_POSIX | ON_SYSV);
} // namespace

TEST_P(mapped, either_buffer_is_enough_for_one_copy_with_no_system_call)
{
    SKIP_WITHOUT_SECCOMP();
    in_child([&] {
        for (long call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
            ASSERT_TRUE(refuse_syscall(call, ESRCH)); /* which would fail the endpoint */
        }
        configure("RNDV_THRESH", "8k");
        connect();
        transfer(ep, *receiver, 8);
        {
            region from(*sender, 3 * MiB, region::ALLOCATED),
                to(*receiver, 3 * MiB, region::ALLOCATED);
            pages ordinary(3 * MiB);

            /* With CMA, a receiver reads an ordinary buffer itself if its sender is slow. */
            bool must_write = !on(ON_CMA);

            /* One opens the way back, and the next tells the sender that it may write. */
            for (int i = 0; must_write && i < 2; ++i) {
                move(ordinary.base, to.base, least);
            }
            for (size_t size : {least, size_t(100001), 2 * MiB + 77}) {
                EXPECT_TRUE(move(from.base + 3, to.base + 5, size));
                EXPECT_TRUE(move(from.base + 3, ordinary.base, size));
                EXPECT_TRUE(!must_write || move(ordinary.base, to.base + 5, size));
            }
        }
        disconnect();
    });
}

TEST_P(mapped, eager_sizes_are_offered_from_eight_kibibytes)
{
    connect_fully();
    region from(*sender, MiB, region::ALLOCATED), to(*receiver, MiB, region::ALLOCATED);

    for (uint32_t flags : {0u, uint32_t(UCP_OP_ATTR_FLAG_FAST_CMPL)}) {
        EXPECT_FALSE(move(from.base, to.base, least - 1, flags));
        EXPECT_TRUE(move(from.base, to.base, least, flags));
    }
    EXPECT_FALSE(move(from.base, to.base, least, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL));
}

TEST_P(mapped, one_copy_is_tried_first_and_then_two)
{
    connect_fully();
    region from(*sender, MiB, region::ALLOCATED), to(*receiver, MiB, region::ALLOCATED);

    for (size_t size : {least, 300 * KiB}) {
        int took_one = 0;

        while (took_one < 5000 && move(from.base + took_one, to.base, size)) {
            ++took_one;
        }
        EXPECT_TRUE(took_one >= 14 && took_one < 5000) << took_one;
        for (int i = 0; i < 20; ++i) {
            move(from.base, to.base + i, size);
        }
    }
}

TEST_P(mapped, a_hurried_send_needs_neither_a_receive_nor_a_receiver_that_polls)
{
    connect_fully();
    region from(*sender, MiB, region::ALLOCATED);
    ucp_request_param_t param = {};

    param.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL;
    from.write(0, noise(100000));
    {
        absence computing(*receiver);
        EXPECT_OK(wait_for(ucp_tag_send_nbx(ep, from.base, 100000, 1, &param)));
    }
    from.write(0, noise(100000, 1));
    EXPECT_BYTES(noise(100000), op().recv(*receiver, 100000, 1).received());
}

TEST_P(mapped, a_sender_that_computes_holds_nothing_up)
{
    connect_fully();
    region from(*sender, 3 * MiB, region::ALLOCATED), to(*receiver, 3 * MiB, region::ALLOCATED);
    pages ordinary(3 * MiB);

    for (int i = 0; i < 16; ++i) {
        char *source = (i < 15) ? from.base : ordinary.base;
        pattern_fill(source, 2 * MiB + 1, i);
        void *send = ucp_tag_send_nbx(ep, source, 2 * MiB + 1, 1, &plain);
        {
            absence computing(*sender);
            EXPECT_OK(wait_for(
                ucp_tag_recv_nbx(receiver->worker, to.base, 3 * MiB, 1, FULL_TAG, &plain)));
        }
        EXPECT_TRUE(pattern_check(to.base, 2 * MiB + 1, i));
        EXPECT_OK(wait_for(send));
    }
}

TEST_P(mapped, no_way_that_is_tried_needs_the_sender_or_its_helper)
{
    configure("HELPER", "n");
    connect_fully();
    region from(*sender, 3 * MiB, region::ALLOCATED), to(*receiver, 3 * MiB, region::ALLOCATED);

    for (size_t size : {size_t(100000), 2 * MiB + 1}) {
        for (int i = 0; i < 45; ++i) {
            pattern_fill(from.base, size, i);
            void *send = ucp_tag_send_nbx(ep, from.base, size, 1, &plain);
            {
                absence computing(*sender);
                EXPECT_OK(wait_for(
                    ucp_tag_recv_nbx(receiver->worker, to.base, size, 1, FULL_TAG, &plain)));
            }
            EXPECT_TRUE(pattern_check(to.base, size, i));
            EXPECT_OK(wait_for(send));
        }
    }
}

TEST_P(mapped, a_sender_that_has_written_it_all_may_leave_at_once)
{
    when_asked_to_write([&](char *from, char *to, void *send, void *recv) {
        {
            absence computing(*receiver);
            EXPECT_OK(wait_for(send));
            pattern_fill(from, written, 99);
            sender->close(ep, UCP_EP_CLOSE_FLAG_FORCE);
        }
        EXPECT_OK(wait_for(recv));
        EXPECT_TRUE(pattern_check(to, written, seed));
    });
    take_log();
}

TEST_P(mapped, a_send_is_not_finished_while_the_news_of_its_write_waits_for_room)
{
    for (bool leaves : {false, true}) {
        when_asked_to_write([&](char *, char *to, void *send, void *recv) {
            std::deque<op> fillers;
            {
                absence computing(*receiver);
                fill_ring(ep, fillers);
                REQUIRE(progress_until([&] { return bool(pattern_check(to, written, seed)); }));
                EXPECT_EQ(UCS_INPROGRESS, ucp_request_check_status(send));
                if (leaves) {
                    sender->close(ep, UCP_EP_CLOSE_FLAG_FORCE);
                }
            }
            EXPECT_EQ(leaves, wait_for(send) != UCS_OK);
            EXPECT_EQ(leaves, wait_for(recv) != UCS_OK);
            fillers.back().wait();
        });
        disconnect();
        take_log();
    }
}

TEST_P(mapped, a_receive_that_was_written_whole_needs_no_room_to_say_so)
{
    when_asked_to_write([&](char *, char *to, void *send, void *recv) {
        ucp_ep_h back = receiver->connect(sender->address());
        std::deque<op> fillers;
        {
            absence computing(*receiver);
            EXPECT_OK(wait_for(send));
        }
        {
            absence computing(*sender);
            fill_ring(back, fillers);
            EXPECT_OK(wait_for(recv));
        }
        EXPECT_TRUE(pattern_check(to, written, seed));
        wait_all(fillers);
    });
}

TEST_P(mapped, a_write_that_its_sender_does_not_begin_is_taken_back)
{
    when_asked_to_write([&](char *, char *to, void *send, void *recv) {
        {
            absence computing(*sender);
            EXPECT_OK(wait_for(recv));
        }
        EXPECT_TRUE(pattern_check(to, written, seed));
        pattern_fill(to, written, 99);
        EXPECT_OK(wait_for(send));
        EXPECT_TRUE(pattern_check(to, written, 99));
    });
}

TEST_P(mapped, scattered_and_short_receives_work)
{
    connect_fully();
    region from(*sender, 2 * MiB, region::ALLOCATED);
    generic_bytes generic;
    op whole, cut;

    from.write(0, noise(2 * MiB));
    whole.datatype(generic.type).recv(*receiver, 2 * MiB, 1);
    cut.recv(*receiver, MiB, 1);
    for (int i = 0; i < 2; ++i) {
        EXPECT_OK(wait_for(ucp_tag_send_nbx(ep, from.base, 2 * MiB, 1, &plain)));
    }
    EXPECT_BYTES(noise(2 * MiB), whole.received());
    EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, cut.wait());
    EXPECT_EQ(1u, receiver->used("rndv-mapped"));
}

TEST_P(mapped, more_allocations_than_slots_arrive_and_a_busy_one_gets_a_slot)
{
    configure("RNDV_THRESH", "8k");
    configure("RNDV_SCHEME", "get_zcopy");
    connect_fully();
    std::deque<region> regions;
    pages to(2 * least);

    while (regions.size() < slots) {
        EXPECT_TRUE(
            move(regions.emplace_back(*sender, least, region::ALLOCATED).base, to.base, least));
    }

    /* This offer outlives its slot. */
    regions[1].write(0, noise(least));
    void *waiting = ucp_tag_send_sync_nbx(ep, regions[1].base, least, 2, &plain);

    char *another = regions.emplace_back(*sender, least, region::ALLOCATED).base;
    EXPECT_FALSE(move(another, to.base, least));
    for (int i = 0; i < 16; ++i) {
        move(another, to.base, least);
    }
    EXPECT_TRUE(move(another, to.base, least));

    size_t before = receiver->used("rndv-mapped");
    EXPECT_BYTES(noise(least), op().recv(*receiver, least, 2).received());
    EXPECT_OK(wait_for(waiting));
    EXPECT_EQ(before, receiver->used("rndv-mapped"));
}

TEST_P(mapped, a_new_allocation_at_an_old_address_is_not_taken_for_the_old_one)
{
    connect_fully();
    pages to(2 * MiB), place(MiB);

    for (int i = 0; i < 3; ++i) {
        ucp_mem_map_params_t params = {};
        ucp_mem_h memh;

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        params.address = place.base;
        params.length  = MiB;
        params.flags   = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED;
        REQUIRE_OK(ucp_mem_map(sender->context, &params, &memh));
        EXPECT_TRUE(move(place.base, to.base, MiB));
        REQUIRE_OK(ucp_mem_unmap(sender->context, memh));

        REQUIRE(mmap(place.base, MiB, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == place.base);
        EXPECT_FALSE(move(place.base, to.base, MiB));
    }
}

TEST_P(mapped, a_peer_that_cannot_map_gets_its_messages_all_the_same)
{
    if (sanitized()) {
        GTEST_SKIP() << "a sanitizer needs a vast address space";
    }

    child peer([](side_channel &parent) {
        node self;
        parent.send(self.address());
        EXPECT_BYTES("hello", op().recv(self, 5, 1).received());

        size_t pages_mapped = 0;
        FILE *statm         = fopen("/proc/self/statm", "r");
        REQUIRE(fscanf(statm, "%zu", &pages_mapped) == 1);
        fclose(statm);
        rlimit limit = {pages_mapped * getpagesize() + 300 * MiB, RLIM_INFINITY};
        REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);

        parent.send();
        for (int i = 0; i < 3; ++i) {
            EXPECT_BYTES(noise(MiB), op().recv(self, MiB, 1).received());
        }
        EXPECT_EQ(0u, self.used("rndv-mapped"));
        EXPECT_LE(take_log().size(), 1u);
        parent.recv();
    });
    node self;
    ucp_ep_h to                 = self.connect(peer.recv());
    ucp_mem_map_params_t params = {};
    ucp_mem_attr_t attr         = {};
    ucp_mem_h memh;

    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.length     = 600 * MiB;
    params.flags      = UCP_MEM_MAP_ALLOCATE;
    attr.field_mask   = UCP_MEM_ATTR_FIELD_ADDRESS;
    REQUIRE_OK(ucp_mem_map(self.context, &params, &memh));
    REQUIRE_OK(ucp_mem_query(memh, &attr));
    noise(MiB).copy(static_cast<char *>(attr.address), MiB);

    EXPECT_OK(op().send(to, "hello", 1).wait());
    peer.recv();
    for (int i = 0; i < 3; ++i) {
        EXPECT_OK(wait_for(ucp_tag_send_nbx(to, attr.address, MiB, 1, &plain)));
    }
    EXPECT_OK(self.close(to));
    peer.send();
    peer.join();
    EXPECT_OK(ucp_mem_unmap(self.context, memh));
}

UCP_SUITE(mapped_receive, ON_CMA);

TEST_P(mapped_receive, needs_no_sender_that_runs)
{
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h to = self.connect(parent.recv());
        op send;

        EXPECT_OK(op().send_sync(to, noise(64 * KiB), 2).wait());
        send.send(to, noise(2 * MiB + 1), 1);
        EXPECT_OK(send.wait());
        parent.recv();
    });
    node self;
    region to(self, 3 * MiB, region::ALLOCATED);

    peer.send(self.address());
    op().recv(self, 64 * KiB, 2).received();
    self.await_message(1);
    peer.kill(SIGSTOP);
    EXPECT_OK(wait_for(ucp_tag_recv_nbx(self.worker, to.base, 3 * MiB, 1, FULL_TAG, &plain)));
    EXPECT_BYTES(noise(2 * MiB + 1), to.read(0, 2 * MiB + 1));
    EXPECT_EQ(1u, self.used("rndv-mapped"));
    peer.kill(SIGCONT);
    peer.send();
    peer.join();
}

UCP_SUITE(exchange, ON_CMA);

TEST_P(exchange, both_sides_try_reading_together_and_neither_splits)
{
    for (size_t size : {size_t(20000), 300 * KiB}) {
        connect();
        ucp_ep_h back = receiver->connect(sender->address());

        transfer(ep, *receiver, 8);
        transfer(back, *sender, 8);
        for (size_t i = 0; i < 30 + 3 * MiB / size; ++i) {
            op there, here, go, come;

            there.recv(*receiver, size, 1);
            here.recv(*sender, size, 1);
            go.send(ep, noise(size, i), 1);
            come.send(back, noise(size, i + 1), 1);
            EXPECT_BYTES(noise(size, i), there.received());
            EXPECT_BYTES(noise(size, i + 1), here.received());
            EXPECT_OK(go.wait());
            EXPECT_OK(come.wait());
        }
        for (node *each : {sender, receiver}) {
            EXPECT_GE(each->used("rndv-pull"), 4u) << size;
            EXPECT_EQ(0u, each->used("rndv-split")) << size;
        }
        disconnect();
    }
}
