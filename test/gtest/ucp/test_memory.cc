/*
 * test_memory.cc - mapping memory, and its keys.
 */
#include "ucp_scene.h"

#include <ucp/base/wire.h>
#include <ucs/sys/barrier.h>

#include <cstring>
#include <set>
#include <sys/mman.h>
#include <sys/syscall.h>

struct memory : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        connect();
    }

    ucs_status_t map(void *address, size_t length, unsigned flags, ucp_mem_h *memh,
                     ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST)
    {
        ucp_mem_map_params_t params;
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        params.address     = address;
        params.length      = length;
        params.flags       = flags;
        params.memory_type = type;
        return ucp_mem_map(receiver->context, &params, memh);
    }

    static ucp_mem_attr_t query(ucp_mem_h memh)
    {
        ucp_mem_attr_t attr;
        attr.field_mask =
            UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
        REQUIRE_OK(ucp_mem_query(memh, &attr));
        EXPECT_EQ(UCS_MEMORY_TYPE_HOST, attr.mem_type);
        return attr;
    }

    ucp_rkey_h unpack(ucp_mem_h memh)
    {
        void *packed;
        size_t length;
        ucp_memh_pack_params_t pack              = {};
        ucp_memh_buffer_release_params_t release = {};
        ucp_rkey_h rkey;
        REQUIRE_OK(ucp_memh_pack(memh, &pack, &packed, &length));
        EXPECT_TRUE(length > 0 && length <= 1024);
        REQUIRE_OK(ucp_ep_rkey_unpack(ep, packed, &rkey));
        ucp_memh_buffer_release(packed, &release);
        return rkey;
    }

    void expect_reachable(ucp_mem_h memh, char *at, size_t length)
    {
        ucp_rkey_h rkey = unpack(memh);
        bytes message   = noise(length, ++puts);
        EXPECT_OK(op().put(ep, message, reinterpret_cast<uintptr_t>(at), rkey).wait());
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES(message, bytes(at, length));
        ucp_rkey_destroy(rkey);
    }

    unsigned puts = 0;
};
UCP_INSTANTIATE(memory, ON_ALL | ON_SYSV);

TEST_P(memory, stack_and_static_ranges_may_be_unaligned_and_overlap)
{
    static char in_data[9000];
    char on_stack[9000];
    for (char *base : {in_data, on_stack}) {
        ucp_mem_h outer, inner;
        REQUIRE_OK(map(base + 1, 8999, 0, &outer));
        REQUIRE_OK(map(base + 77, 5001, UCP_MEM_MAP_NONBLOCK, &inner));
        EXPECT_EQ(base + 77, query(inner).address);
        expect_reachable(outer, base + 1, 8999);
        EXPECT_OK(ucp_mem_unmap(receiver->context, outer));
        expect_reachable(inner, base + 77, 5001);
        EXPECT_OK(ucp_mem_unmap(receiver->context, inner));
    }
}

TEST_P(memory, an_empty_mapping_has_no_address_and_a_usable_key)
{
    char byte;
    for (unsigned flags : {0, +UCP_MEM_MAP_ALLOCATE}) {
        ucp_mem_h memh;
        REQUIRE_OK(map(flags ? nullptr : &byte, 0, flags, &memh));
        EXPECT_EQ(nullptr, query(memh).address);
        ucp_rkey_destroy(unpack(memh));
        EXPECT_OK(ucp_mem_unmap(receiver->context, memh));
    }
}

TEST_P(memory, a_fixed_allocation_lands_where_asked_reserved_or_not)
{
    const size_t size = 258 * MiB;
    for (bool reserved : {true, false}) {
        char *place =
            static_cast<char *>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        ASSERT_NE(MAP_FAILED, place);
        if (!reserved) {
            munmap(place, size);
        }
        ucp_mem_h memh;
        REQUIRE_OK(map(place, size, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED, &memh));
        EXPECT_EQ(place, query(memh).address);
        expect_reachable(memh, place + size - 100, 100);

        ucp_mem_advise_params_t advice = {UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                              UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                          place, 4096, UCP_MADV_WILLNEED};
        EXPECT_OK(ucp_mem_advise(receiver->context, memh, &advice));
        EXPECT_OK(ucp_mem_unmap(receiver->context, memh));
    }
}

TEST_P(memory, impossible_mappings_are_refused)
{
    char buffer[64];
    ucp_mem_h memh;
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, map(nullptr, 64, 0, &memh));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, map(buffer, 64, UCP_MEM_MAP_FIXED, &memh));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM,
              map(buffer + 1, 8, UCP_MEM_MAP_FIXED | UCP_MEM_MAP_ALLOCATE, &memh));
    EXPECT_NE(UCS_OK, map(nullptr, 64, UCP_MEM_MAP_ALLOCATE, &memh, UCS_MEMORY_TYPE_CUDA));
    EXPECT_GE(take_log().size(), 4u);
}

TEST_P(memory, the_unknown_type_of_older_headers_is_host_memory)
{
    char buffer[64];
    ucp_mem_h memh;

    for (int value : {5, 6, 9}) {
        auto type = static_cast<ucs_memory_type_t>(value);
        op receive;

        receive.param.memory_type = type;
        receive.with(UCP_OP_ATTR_FIELD_MEMORY_TYPE).recv(*receiver, 5, 1);
        EXPECT_OK(op().send(ep, "hello", 1).wait());
        EXPECT_BYTES("hello", receive.received());

        REQUIRE_OK(map(buffer, sizeof(buffer), 0, &memh, type));
        EXPECT_OK(ucp_mem_unmap(receiver->context, memh));
        EXPECT_EQ(UCS_ERR_UNSUPPORTED, map(nullptr, 64, UCP_MEM_MAP_ALLOCATE, &memh, type));
        EXPECT_TRUE(logged_once("only host memory"));
    }
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, map(buffer, sizeof(buffer), 0, &memh, UCS_MEMORY_TYPE_CUDA));
    EXPECT_TRUE(logged_once("only host memory"));
}

TEST_P(memory, a_key_travels_freely_and_outlives_its_endpoint_and_mapping)
{
    for (region::kind kind : {region::HEAP, region::ALLOCATED}) {
        region mapped(*receiver, 4096, kind);
        mapped.write(0, "content");
        void *packed;
        size_t length;
        REQUIRE_OK(ucp_rkey_pack(receiver->context, mapped.memh, &packed, &length));

        std::vector<ucp_rkey_h> keys;
        for (node *holder : {sender, sender, receiver}) {
            ucp_ep_h own = holder->connect(receiver->address());
            bytes moved  = "x" + bytes(static_cast<char *>(packed), length) + noise(64);
            REQUIRE_OK(ucp_ep_rkey_unpack(own, &moved[1], &keys.emplace_back()));
            moved.assign(moved.size(), 0);
            uint64_t at = reinterpret_cast<uintptr_t>(mapped.base);
            EXPECT_EQ("content", op().get(own, 7, at, keys.back()).received());
            EXPECT_OK(holder->close(own));
        }
        mapped.unmap();
        ucp_rkey_buffer_release(packed);
        for (ucp_rkey_h key : keys) {
            ucp_rkey_destroy(key);
        }
    }
}

TEST_P(memory, rkey_ptr_reaches_allocated_memory_on_the_same_host)
{
    region mapped(*receiver, 8192, region::ALLOCATED);
    window far(ep, mapped.describe());
    void *local;
    ucs_status_t status = ucp_rkey_ptr(far.rkey, far.base + 5000, &local);
    ASSERT_EQ(!on(ON_NET), status == UCS_OK);
    if (status == UCS_OK) {
        memcpy(local, "direct", 6);
        EXPECT_EQ("direct", mapped.read(5000, 6));
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, ucp_rkey_ptr(far.rkey, far.base + 64 * MiB, &local));
    }
}

TEST_P(memory, keys_have_a_total_order)
{
    std::deque<region> regions;
    std::deque<window> keys;
    for (int i = 0; i < 4; ++i) {
        keys.emplace_back(ep, regions.emplace_back(*receiver, 64, region::kind(i % 2)).describe());
    }
    auto compare = [&](const window &a, const window &b) {
        ucp_rkey_compare_params_t params = {};
        int result;
        REQUIRE_OK(ucp_rkey_compare(sender->worker, a.rkey, b.rkey, &params, &result));
        return (result > 0) - (result < 0);
    };
    unsigned ranks = 0;
    for (window &a : keys) {
        int below = 0;
        for (window &b : keys) {
            EXPECT_EQ(compare(a, b), -compare(b, a));
            below += compare(a, b) > 0;
        }
        ranks |= 1 << below;
    }
    EXPECT_EQ(0xfu, ranks);
    EXPECT_EQ(0, compare(keys[0], window(ep, regions[0].describe())));
}

TEST_P(memory, a_damaged_or_cut_key_is_refused)
{
    region mapped(*receiver, 4096, region::ALLOCATED);
    const bytes key = mapped.key(), padding(64 * KiB, 0);
    for (size_t at = 0; at < key.size(); ++at) {
        bytes damaged = key, cut = key.substr(0, at) + bytes(key.size() - at, ~key.back());
        damaged[at] ^= 1 << (at % 8);
        for (const bytes &bad : {damaged, cut}) {
            ucp_rkey_h rkey;
            ASSERT_NE(UCS_OK, ucp_ep_rkey_unpack(ep, (bad + padding).data(), &rkey)) << at;
            EXPECT_TRUE(logged_once("key"));
        }
    }
}

/* A storage client maps a buffer for each transfer, and a system call costs more than the rest. */
UCP_SUITE(brief_regions, ON_POSIX);

TEST_P(brief_regions, ids_stay_random_with_one_draw_for_32_regions)
{
    SKIP_WITHOUT_INTERCEPTION();
    in_child([&] {
        static std::atomic<unsigned> draws;
        node owner;
        std::set<uint32_t> secrets;

        region(owner, 64, region::HEAP).unmap();
        intercept_syscall(SYS_getrandom, [] { ++draws; });
        for (unsigned earlier = 1; earlier <= 64; ++earlier) {
            ucp_rkey_hdr_t hdr;

            region(owner, 64, region::HEAP).key().copy(reinterpret_cast<char *>(&hdr), sizeof(hdr));
            secrets.insert(hdr.region >> 32);
            EXPECT_LE(draws, earlier / 32); /* A newer C library draws with no system call. */
        }
        EXPECT_GE(secrets.size(), 63u);
    });
}

TEST_P(brief_regions, an_unmap_interrupts_other_threads_only_after_32_accesses)
{
    SKIP_WITHOUT_INTERCEPTION();
    if (!ucs_barrier_init()) {
        GTEST_SKIP() << "membarrier is refused here";
    }
    configure("HELPER", "n");
    in_child([&] {
        static std::atomic<unsigned> barriers;

        connect();
        intercept_syscall(SYS_membarrier, [] { ++barriers; });
        /* The first get also connects, and is served in two steps. */
        for (unsigned accesses : {1, 0, 31, 32, 100, 1}) {
            region mapped(*receiver, 64, region::HEAP);
            window far(ep, mapped.describe());

            for (unsigned i = 0; i < accesses; ++i) {
                EXPECT_OK(op().get(ep, 8, far.base, far.rkey).wait());
            }
            mapped.unmap();
            EXPECT_EQ(accesses >= 32, barriers.exchange(0)) << accesses;
        }
    });
}
