/*
 * test_fabric.cc - the verbs transports on cards and fabrics that only the simulation has, and the
 * simulation's own strictness. test/fabric/run supplies it.
 */
#include "uct_test.h"

#include <common/fabric.h>
#include <ucs/sys/sys.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sys/mman.h>
#include <sys/syscall.h>

class fabric : public uct_test
{
protected:
    void SetUp() override
    {
        if (!on_fabric()) {
            GTEST_SKIP() << "it needs the simulated fabric";
        }
    }

    void TearDown() override
    {
        if (on_fabric()) {
            build(getenv("WEFT_TEST_FABRIC"));
        }
    }

    static void build(const char *name, const std::function<void(fabric_profile_t &)> &change = {})
    {
        fabric_profile_t profile = SIMULATED(fabric_profile)(name);

        if (change) {
            change(profile);
        }
        SIMULATED(fabric_build)(&profile);
    }

    static bool is_on_efa()
    {
        return !strcmp(getenv("WEFT_TEST_FABRIC"), "efa");
    }

    /* For what EFA lacks: partitions, and room for a user's entries. */
    static void leave_efa()
    {
        if (is_on_efa()) {
            build("infiniband");
        }
    }

    static fabric_counts_t counts()
    {
        return SIMULATED(fabric_counts)();
    }

    static void expect_to_carry_messages(const options &options = {})
    {
        entity own(GetParam(), options), peer(GetParam(), options);
        uct_ep_h ep      = own.connect(peer);
        std::string most = bytes(own.attr.cap.am.max_bcopy, 1);

        own.send(ep, most);
        MUST(uct_ep_am_short(ep, 0, 0, most.data(), own.attr.cap.am.max_short - 8));
        ASSERT_TRUE(peer.progress_until([&] { return peer.received.size() == 2; }));
        EXPECT_EQ(most, peer.received[0].data);
    }

    /* How many registrations two uses of a range take. */
    unsigned pins(void *memory, size_t length)
    {
        unsigned before = counts().registrations;
        uct_mem_h memh;

        for (int i = 0; i < 2; ++i) {
            MUST(uct_md_mem_reg(sender->md, memory, length, UCT_MD_MEM_ACCESS_ALL, &memh));
            MUST(uct_md_mem_dereg(sender->md, memh));
        }
        return counts().registrations - before;
    }

    static char *map(size_t length, int flags = MAP_PRIVATE)
    {
        return (char *)mmap(nullptr, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    }
};

TEST_P(fabric, roce_takes_the_traffic_class_that_sites_expect)
{
    build("roce");
    expect_to_carry_messages();
    EXPECT_EQ(106u, counts().traffic_class);
    expect_to_carry_messages({{{"TRAFFIC_CLASS", "0"}}});
    EXPECT_EQ(0u, counts().traffic_class);
}

TEST_P(fabric, card_that_refuses_inline_data_with_no_errno_is_used)
{
    build("broadcom");
    expect_to_carry_messages();
}

TEST_P(fabric, partition_is_the_one_named_or_the_first_full_one)
{
    leave_efa();
    expect_to_carry_messages();
    EXPECT_EQ(0x8001u, counts().pkey);
    expect_to_carry_messages({{{"PKEY", "0x2"}}});
    EXPECT_EQ(0x8002u, counts().pkey);

    for (const char *wrong : {"0x8003", "two"}) {
        child_process([&](channel &) {
            log_capture log;
            EXPECT_ANY_THROW(entity(GetParam(), {{{"PKEY", wrong}}}));
            EXPECT_EQ(1u, log.count("UCX_IB_PKEY")) << log.text();
            _exit(HasFailure()); /* the entity that threw is half made */
        }).wait();
    }
}

TEST_P(fabric, peer_is_out_of_reach_in_another_partition_or_if_both_are_limited)
{
    auto reaches = [](const char *own_key, const char *peer_key) {
        entity own(GetParam(), {{{"PKEY", own_key}}}), peer(GetParam(), {{{"PKEY", peer_key}}});
        address other = peer.get_address();

        return uct_iface_is_reachable(own.iface, other.device_addr(), other.iface_addr());
    };

    leave_efa();
    EXPECT_TRUE(reaches("0x8002", "0x2"));
    EXPECT_FALSE(reaches("0x8002", "auto"));
    EXPECT_FALSE(reaches("0x7fff", "0x7fff"));
}

TEST_P(fabric, path_mtu_gets_packets_through_a_smaller_switch)
{
    build("infiniband", [](auto &profile) { profile.path_mtu = 1024; });
    expect_to_carry_messages({{{"PATH_MTU", "1024"}}});
}

TEST_P(fabric, old_library_and_kernel_get_fork_support_and_a_gid)
{
    build("roce", [](auto &profile) { profile.is_old = true; });
    child_process([&](channel &) {
        expect_to_carry_messages();
        EXPECT_EQ(1u, counts().fork_inits);
    }).wait();
}

TEST_P(fabric, slice_of_a_huge_page_is_registered_with_fork_support)
{
    size_t length = ucs_get_huge_page_size();
    char *memory  = map(length, MAP_PRIVATE | MAP_HUGETLB | MAP_NORESERVE);

    if (memory == MAP_FAILED) {
        GTEST_SKIP() << "this kernel has no hugetlb pages";
    }
    build("roce", [](auto &profile) { profile.is_old = profile.is_lazy = true; });
    child_process([&](channel &) {
        entity own(GetParam());
        uct_mem_h memh;

        EXPECT_EQ(1u, counts().fork_inits);
        MUST(uct_md_mem_reg(own.md, memory + 5000, 70000, UCT_MD_MEM_ACCESS_ALL, &memh));
        MUST(uct_md_mem_dereg(own.md, memh));
    }).wait();
    munmap(memory, length);
}

TEST_P(fabric, simulation_refuses_a_key_that_does_not_cover_its_buffer)
{
    leave_efa();
    entity own(GetParam()), peer(GetParam());
    uct_ep_h ep = own.connect(peer);
    buffer small(own, 64), large(own, 2000);
    uct_iov_t iov = large.iov(0, 900);

    iov.memh = small.iov(0, 0).memh;
    ASSERT_STATUS(UCS_INPROGRESS, uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, nullptr));
    own.destroy(ep);
    EXPECT_LT(0u, SIMULATED(fabric_take_abuses)());
}

TEST_P(fabric, receive_buffers_grow_with_the_peers_up_to_the_setting)
{
    build("infiniband", [](auto &profile) { profile.is_lazy = true; });
    entity own(GetParam(), {{{"RX_QUEUE_LEN", "1536"}, {"TIMEOUT", "1ms"}}}), peer(GetParam());
    size_t slot   = (GetParam().tl == "rc_verbs") ? 8256 : 40 + 4096 + 24;
    size_t before = counts().pinned;
    address other = peer.get_address();

    if (GetParam().tl == "rc_verbs") {
        for (int i = 0; i < 40; ++i) {
            own.connect(peer);
        }
        EXPECT_LE(before + (1024 + 2048) * slot, counts().pinned);
        EXPECT_GT(before + (1024 + 3072) * slot, counts().pinned);
    } else if (!GetParam().to_ep) {
        for (int i = 0; i < 2000; ++i) {
            memcpy(&other.iface[4], &i, sizeof(i));
            own.connect(other);
        }
        EXPECT_EQ(before + 512 * slot, counts().pinned);
    }
}

TEST_P(fabric, messages_that_were_set_aside_come_out_a_batch_for_each_call)
{
    entity own(GetParam()), peer(GetParam());
    uct_ep_h ep = own.connect(peer);

    for (int i = 0; i < 200; ++i) {
        own.send(ep, std::to_string(i));
    }
    ASSERT_TRUE(own.progress_until([&] { return uct_ep_flush(ep, 0, nullptr) == UCS_OK; }));
    peer.progress();
    EXPECT_GE(100u, peer.received.size());
    ASSERT_TRUE(peer.progress_until([&] { return peer.received.size() == 200; }));
    for (int i = 0; i < 200; ++i) {
        EXPECT_EQ(std::to_string(i), peer.received[i].data);
    }
}

UCT_INSTANTIATE(fabric, resources_named({"ud_verbs", "rc_verbs"}));

class fabric_ud : public fabric
{
};

TEST_P(fabric_ud, zcopy_is_sent_and_resent_from_the_users_buffers)
{
    if (is_on_efa()) {
        GTEST_SKIP() << "a datagram of EFA's has no entry left for the user's buffer";
    }
    start();
    size_t length = sender->attr.cap.am.max_zcopy - 4;
    size_t before = counts().gathered_datagrams;
    buffer data(*sender, length);

    SIMULATED(fabric_set_loss)(4);
    for (size_t i = 0; i < 50; ++i) {
        pattern_fill(data.data(), length, i);
        std::vector<uct_iov_t> iov = data.split(0, length, 3);
        EXPECT_STATUS(UCS_OK, sender->complete([&](uct_completion_t *comp) {
            return uct_ep_am_zcopy(ep, 0, "head", 4, iov.data(), iov.size(), 0, comp);
        }));
        ASSERT_TRUE(wait_for_messages(i + 1));
        ASSERT_EQ("head" + bytes(length, i), receiver->received[i].data);
    }
    EXPECT_GT(counts().gathered_datagrams, before + 50);
}

TEST_P(fabric_ud, zcopy_of_a_destroyed_endpoint_is_resent_from_a_copy)
{
    start();
    {
        buffer data(*sender, 900);
        uct_iov_t iov = data.iov(0, 900);
        completion comp;

        pattern_fill(data.data(), 900, 1);
        SIMULATED(fabric_set_loss)(1);
        ASSERT_STATUS(UCS_INPROGRESS, uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, &comp));
        sender->destroy(ep);
        EXPECT_STATUS(UCS_ERR_CANCELED, comp.status);
        memset(data.data(), 0, 900);
    }
    SIMULATED(fabric_set_loss)(0);
    ASSERT_TRUE(wait_for_messages(1));
    EXPECT_EQ(bytes(900, 1), receiver->received[0].data);
}

TEST_P(fabric_ud, efa_answers_a_stranger_on_another_card_through_loss)
{
    for (int age : {0, 1, 2}) {
        build("efa", [=](auto &profile) {
            profile.cards = 2, profile.has_no_events = age == 1, profile.cannot_arm = age == 2;
        });
        resource other = GetParam();

        other.md     = "sim_1";
        other.device = "sim_1:1";
        entity own(GetParam()), peer(other);
        uct_ep_h ep = own.connect(peer);
        size_t most = own.attr.cap.am.max_bcopy;

        EXPECT_EQ(4096u - 16 - 24, most);
        SIMULATED(fabric_set_loss)(10);
        for (size_t i = 0; i < 200; ++i) {
            own.send(ep, bytes((i % 2) ? most : i, i));
        }

        /* Only the peer's async thread can have acknowledged them. */
        ASSERT_TRUE(
            wait_until([&] { return own.progress(), uct_ep_flush(ep, 0, nullptr) == UCS_OK; }));
        ASSERT_TRUE(peer.progress_until([&] { return peer.received.size() == 200; }));
        for (size_t i = 0; i < 200; ++i) {
            ASSERT_EQ(bytes((i % 2) ? most : i, i), peer.received[i].data);
        }
        SIMULATED(fabric_set_loss)(0);
    }
}

TEST_P(fabric_ud, efa_takes_puts_though_its_card_has_no_remote_keys)
{
    build("efa");
    entity own(GetParam()), peer(GetParam());
    uct_ep_h ep = own.connect(peer);
    buffer first(peer, 8), second(peer, 8);

    for (buffer *each : {&first, &second}) {
        remote_key key(own, each->packed_key());

        MUST(uct_ep_put_short(ep, "12345678", 8, each->addr(), key));
        ASSERT_TRUE(own.progress_until([&] { return uct_ep_flush(ep, 0, nullptr) == UCS_OK; }));
        peer.progress();
        EXPECT_EQ(0, memcmp(each->data(), "12345678", 8));
    }
}

UCT_INSTANTIATE(fabric_ud, resources_named({"ud_verbs"}));

class fabric_cache : public fabric
{
protected:
    void SetUp() override
    {
        fabric::SetUp();
        if (!IsSkipped() && (uct_md_traits(entity(GetParam()).md) & UCT_MD_TRAIT_NO_CACHE)) {
            GTEST_SKIP() << "this kernel will not report unmappings";
        }
    }
};

TEST_P(fabric_cache, keeps_anonymous_memory_until_it_is_unmapped_and_no_file)
{
    start();
    for (int round = 0; round < 2; ++round) {
        char *memory = map(65536);

        EXPECT_EQ(1u, pins(memory, 65536));
        EXPECT_EQ(0u, pins(memory + 100, 5000));
        madvise(memory + 8192, 4096, MADV_DONTNEED);
        EXPECT_EQ(1u, pins(memory, 65536));
        munmap(memory, 65536);
    }

    int fd = memfd_create("test", MFD_CLOEXEC);
    ASSERT_EQ(0, ftruncate(fd, 65536));
    void *file = mmap(nullptr, 65536, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT_EQ(2u, pins(file, 65536));
    munmap(file, 65536);
    close(fd);
}

TEST_P(fabric_cache, outlasts_any_number_of_slices_and_splits_no_mapping)
{
    start();
    for (int round = 0; round < 9; ++round) {
        size_t length = 1000 * 8192;
        char *memory  = map(length);

        for (size_t at = 0; at < length; at += 8192) {
            ASSERT_EQ(1u, pins(memory + at, 4096));
        }
        void *grown = mremap(memory, length, 2 * length, MREMAP_MAYMOVE);
        ASSERT_NE(MAP_FAILED, grown);
        munmap(grown, 2 * length);
    }
}

TEST_P(fabric_cache, remembers_a_file_for_32_registrations)
{
    start();
    int fd       = memfd_create("test", MFD_CLOEXEC);
    char *memory = map(65536);

    ASSERT_EQ(0, ftruncate(fd, 65536));
    ASSERT_EQ(memory, mmap(memory, 65536, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0));
    EXPECT_EQ(2u, pins(memory, 65536));
    ASSERT_EQ(memory, mmap(memory, 65536, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));

    unsigned total = 0;
    for (int i = 0; i < 20; ++i) {
        total += pins(memory, 65536);
    }
    EXPECT_EQ(32u, total);
    munmap(memory, 65536);
    close(fd);
}

static size_t count_mappings()
{
    std::ifstream maps("/proc/self/maps");

    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

TEST_P(fabric_cache, leaves_a_growing_heap_half_of_the_kernels_mappings)
{
    size_t limit = 0, page = getpagesize();

    std::ifstream("/proc/sys/vm/max_map_count") >> limit;
    if ((limit < 32768) || (limit > 300000)) {
        GTEST_SKIP() << "vm.max_map_count is too far from its default";
    }
    child_process([&](channel &) {
        start();
        char *early = (char *)sbrk(2 * page);
        auto grow   = [&](size_t steps) {
            unsigned last = 0;
            while (steps-- > 0) {
                last = pins(memset(sbrk(page), 1, page), page);
            }
            return last;
        };

        EXPECT_EQ(1u, grow(4200));

        char *filler = (char *)mmap(nullptr, limit / 2 * page, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        for (size_t i = 0; i < limit / 2; i += 2) {
            ASSERT_EQ(0, mprotect(filler + (i * page), page, PROT_READ));
        }
        EXPECT_EQ(2u, grow(4096));

        size_t before = count_mappings();
        grow(1000);
        EXPECT_GT(before + 100, count_mappings());
        EXPECT_EQ(1u, pins(early, page)) << "what is watched already is still cached";
        EXPECT_EQ(1u, pins(map(64 << 20), page));
        _exit(HasFailure());
    }).wait();
}

TEST_P(fabric_cache, hit_on_the_heap_makes_no_system_call)
{
    child_process([&](channel &) {
        start();
        void *memory = sbrk(65536);

        EXPECT_EQ(1u, pins(memory, 65536));
        ASSERT_TRUE(refuse_syscall(SYS_ioctl, EPERM));
        EXPECT_EQ(0u, pins(memory, 65536));
        _exit(HasFailure());
    }).wait();
}

UCT_INSTANTIATE(fabric_cache, resources_named({"rc_verbs"}));
