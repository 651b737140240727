/*
 * test_mm_keys.cc - memory that is allocated from the shared-memory domains, and its keys.
 */
#include "mm_node.h"

#include <fstream>
#include <list>
#include <memory>
#include <numeric>
#include <sys/mman.h>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>

namespace
{

constexpr size_t mib = 1 << 20;

struct allocation : uct_allocated_memory_t {
    ucs_status_t status;
    char key[64] = {};

    allocation(mm_domain &domain, size_t size, void *fixed = nullptr)
    {
        uct_alloc_method_t how        = UCT_ALLOC_METHOD_MD;
        uct_mem_alloc_params_t params = {UCT_MEM_ALLOC_PARAM_FIELD_FLAGS |
                                         UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS |
                                         UCT_MEM_ALLOC_PARAM_FIELD_MDS};

        params.flags   = UCT_MD_MEM_ACCESS_ALL | ((fixed != nullptr) ? UCT_MD_MEM_FLAG_FIXED : 0);
        params.address = fixed;
        params.mds     = {&domain.md, 1};
        status         = uct_mem_alloc(size, &how, 1, &params, this);
        if (status == UCS_OK) {
            MM_REQUIRE_OK(uct_md_mkey_pack(domain.md, memh, key));
        }
    }

    ~allocation()
    {
        if (status == UCS_OK) {
            uct_mem_free(this);
        }
    }
};

/* Adds one to a word through a key. */
ucs_status_t increment(mm_domain &domain, const void *key, void *address)
{
    uct_rkey_bundle_t bundle;
    void *mapped;

    ucs_status_t status = uct_rkey_unpack(domain.component, key, &bundle);
    if (status == UCS_OK) {
        MM_REQUIRE_OK(uct_rkey_ptr(domain.component, &bundle, (uintptr_t)address, &mapped));
        __atomic_fetch_add((int *)mapped, 1, __ATOMIC_RELAXED);
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, uct_rkey_ptr(domain.component, &bundle, 0, &mapped));
        uct_rkey_release(domain.component, &bundle);
    }
    return status;
}

size_t mappings()
{
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;

    for (std::string line; std::getline(maps, line);) {
        count += line.find("memfd:weft") != std::string::npos;
    }
    return count;
}

void under_limit(int resource, rlim_t value, const std::function<void()> &body)
{
    child_process([&](channel &) {
        const rlimit limit = {value, value};

        ASSERT_EQ(0, setrlimit(resource, &limit));
        body();
    }).wait();
}

} // namespace

MM_TEST_SUITE(mm_keys);

TEST_P(mm_keys, a_fixed_allocation_replaces_a_reservation_or_a_gap_and_touches_nothing)
{
    constexpr size_t size = 258 << 20;
    mm_domain domain(GetParam());
    void *address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::vector<unsigned char> resident(size / getpagesize());
    allocation first(domain, 1); /* Starts the async thread, whose stack must not take the gap. */

    for (int round = 0; round < 2; ++round) {
        allocation heap(domain, size, address);
        int *last = (int *)((char *)address + size) - 1;

        ASSERT_EQ(UCS_OK, heap.status);
        ASSERT_EQ(address, heap.address);
        ASSERT_EQ(0, mincore(address, size, resident.data()));
        EXPECT_EQ(0, std::accumulate(resident.begin(), resident.end(), 0));
        EXPECT_EQ(UCS_OK, increment(domain, heap.key, last));
        EXPECT_EQ(1, *last);
    }
}

TEST_P(mm_keys, a_key_to_freed_memory_or_from_another_host_maps_nothing)
{
    mm_domain domain(GetParam());
    allocation keep(domain, 1);
    char key[64];

    memcpy(key, allocation(domain, 4096).key, sizeof(key));
    allocation successor(domain, 4096); /* It has the same descriptor. */
    EXPECT_EQ(UCS_ERR_UNREACHABLE, increment(domain, key, successor.address));

    successor.key[0] ^= 1;
    EXPECT_EQ(UCS_ERR_UNREACHABLE, increment(domain, successor.key, successor.address));
    EXPECT_EQ(0, *(int *)successor.address);
}

TEST_P(mm_keys, threads_unpack_and_release_one_key_at_once)
{
    mm_domain domain(GetParam());
    void *address = mmap(nullptr, getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocation memory(domain, getpagesize(), address); /* Fixed, so that keys map it anew. */
    std::vector<std::thread> threads(4);

    for (std::thread &thread : threads) {
        thread = std::thread([&] {
            for (int i = 0; i < 300; ++i) {
                ASSERT_EQ(UCS_OK, increment(domain, memory.key, address));
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    EXPECT_EQ(1200, *(int *)address);
}

TEST(mm_store, a_hundred_thousand_allocations_take_one_descriptor_and_few_mappings)
{
    /* Not in a child, whose deadline a loaded machine could pass. */
    rlimit usual;
    ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &usual));
    std::shared_ptr<void> restore(nullptr, [&](void *) { setrlimit(RLIMIT_NOFILE, &usual); });
    const rlimit limit = {1024, usual.rlim_max};
    ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));

    mm_domain domain("posix");
    std::list<allocation> regions;

    regions.emplace_back(domain, 1);
    size_t descriptors = open_descriptor_count();
    while (regions.size() < 100000) {
        ASSERT_EQ(UCS_OK, regions.emplace_back(domain, 100).status);
    }
    EXPECT_EQ(descriptors, open_descriptor_count());
    EXPECT_LT(mappings(), 10000u);

    child_process([&](channel &) {
        for (allocation *region : {&regions.front(), &regions.back()}) {
            EXPECT_EQ(UCS_OK, increment(domain, region->key, region->address));
        }
    }).wait();
    EXPECT_EQ(1, *(int *)regions.front().address);
    EXPECT_EQ(1, *(int *)regions.back().address);
}

TEST(mm_store, a_freed_part_gives_up_its_memory_and_its_old_mapping_reaches_no_other)
{
    mm_domain domain("posix");
    allocation keep(domain, 1);
    std::optional<allocation> freed(std::in_place, domain, 1);
    uct_rkey_bundle_t bundle;
    unsigned char resident;
    void *stale;

    memset(freed->address, 1, freed->length);
    ASSERT_EQ(UCS_OK, uct_rkey_unpack(domain.component, freed->key, &bundle));
    ASSERT_EQ(UCS_OK, uct_rkey_ptr(domain.component, &bundle, (uintptr_t)freed->address, &stale));

    child_process([&](channel &) { freed.reset(); }).wait();
    EXPECT_EQ(1, *(char *)stale) << "a forked child freed its parent's memory";

    freed.reset();
    ASSERT_EQ(0, mincore(stale, 1, &resident));
    EXPECT_EQ(0, resident);

    allocation successor(domain, 1);
    *(char *)stale = 2;
    EXPECT_EQ(0, *(char *)successor.address);
    uct_rkey_release(domain.component, &bundle);
}

TEST(mm_store, a_key_that_points_outside_its_part_or_its_file_maps_nothing)
{
    mm_domain domain("posix");
    allocation region(domain, 1);
    constexpr size_t size_at = 32, offset_at = 40;

    child_process([&](channel &) {
        for (auto [at, change] : {std::pair<size_t, uint64_t>{offset_at, 1},
                                  {offset_at, 1ul << 20},
                                  {offset_at, 1ul << 62},
                                  {size_at, 1ul << 40}}) {
            uint64_t key[8];

            memcpy(key, region.key, sizeof(key));
            key[at / sizeof(*key)] ^= change;
            EXPECT_EQ(UCS_ERR_UNREACHABLE, increment(domain, key, region.address)) << change;
        }
        EXPECT_EQ(UCS_OK, increment(domain, region.key, region.address));
    }).wait();
}

TEST(mm_store, only_a_large_allocation_or_a_full_store_takes_another_descriptor)
{
    mm_domain domain("posix");
    std::list<allocation> regions;
    auto descriptors_for = [&](size_t size) {
        size_t before = open_descriptor_count();

        EXPECT_EQ(UCS_OK, regions.emplace_back(domain, size).status);
        return open_descriptor_count() - before;
    };

    descriptors_for(1);
    EXPECT_EQ(1u, descriptors_for(64 * mib + 1));
    for (int i = 0; i < 255; ++i) {
        ASSERT_EQ(0u, descriptors_for(64 * mib));
    }
    EXPECT_EQ(1u, descriptors_for(64 * mib));
}

TEST(mm_store, stores_fit_the_limit_on_file_size_and_leave_the_last_descriptors)
{
    under_limit(RLIMIT_FSIZE, mib, [] {
        mm_domain domain("posix");
        std::list<allocation> regions;
        const rlimit limit = {64, 64};
        log_capture log;

        ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
        while (regions.emplace_back(domain, mib / 8).status == UCS_OK) {
            ASSERT_LE(open_descriptor_count(), 50u);
        }
        EXPECT_GT(regions.size(), 100u);
        EXPECT_EQ(1u, log.count("ulimit -n"));
    });
}

TEST(mm_store, a_process_maps_only_so_many_parts_of_its_peers)
{
    constexpr size_t most = 16384;
    mm_domain domain("posix");
    std::list<allocation> regions;

    while (regions.size() <= most) {
        ASSERT_EQ(UCS_OK, regions.emplace_back(domain, 1).status);
    }
    child_process([&](channel &) {
        std::vector<uct_rkey_bundle_t> bundles(most);
        auto region = regions.begin();
        log_capture log;

        for (uct_rkey_bundle_t &bundle : bundles) {
            ASSERT_EQ(UCS_OK, uct_rkey_unpack(domain.component, (region++)->key, &bundle));
        }
        EXPECT_EQ(UCS_ERR_UNREACHABLE, increment(domain, region->key, region->address));
        EXPECT_EQ(1u, log.count("16384 regions"));
        for (uct_rkey_bundle_t &bundle : bundles) {
            uct_rkey_release(domain.component, &bundle);
        }
        EXPECT_EQ(UCS_OK, increment(domain, region->key, region->address));
    }).wait();
}
