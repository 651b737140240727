/*
 * test_toolkit.cc - the parts of libucs that a library such as UCC is built from.
 */
#include <common/test.h>

#include <ucs/arch/atomic.h>
#include <ucs/memory/rcache.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/sys/preprocessor.h>
#include <ucs/type/spinlock.h>

#include <thread>

#define PRODUCT(a, b)          ((a) * (b))
#define ADD_PRODUCT(sum, pair) sum += PRODUCT pair;

static int blocks_run;

UCS_STATIC_INIT
{
    blocks_run += 1;
}

UCS_STATIC_INIT
{
    blocks_run += 2;
}

TEST(compiler_def, has_the_macros_that_clients_get_from_any_header)
{
    struct pair {
        uint16_t small;
        int64_t large;
    };
    int values[] = {1, 2, 3}, *value, digits = 0, unset;
    const int *sealed = values;

    UCS_STATIC_ASSERT(ucs_field_sizeof(pair, small) == 2);
    EXPECT_TRUE(ucs_is_unsigned_type(ucs_field_type(pair, small)));
    EXPECT_FALSE(ucs_is_unsigned_type(ucs_field_type(pair, large)));
    EXPECT_EQ(3, blocks_run);
    EXPECT_EQ(0, UCS_V_INITIALIZED(unset));
    EXPECT_EQ(&values[2], UCS_PTR_TYPE_OFFSET(values, int64_t));

    ucs_swap(ucs_const_cast(int *, sealed), &values[2]);
    ucs_carray_for_each(value, values, 3)
    {
        digits = (10 * digits) + *value;
    }
    EXPECT_EQ(321, digits);
}

TEST(preprocessor, counts_zips_and_loops)
{
    int sum = 0;

    EXPECT_EQ(0, UCS_PP_NUM_ARGS());
    EXPECT_EQ(12, UCS_PP_NUM_ARGS(a, b, c, d, e, f, g, h, i, j, k, l));
    EXPECT_EQ((std::vector<int>{0, 1, 2}),
              (std::vector<int>{UCS_PP_SEQ(UCS_PP_NUM_ARGS(a, b, c))}));
    UCS_PP_FOREACH(ADD_PRODUCT, sum, UCS_PP_ZIP((UCS_PP_SEQ(3)), (1, 10, 100)))
    EXPECT_EQ(210, sum);
}

TEST(atomic, returns_the_old_value_and_swaps_only_on_a_match)
{
    volatile uint8_t word = 255;

    EXPECT_EQ(255, ucs_atomic_fadd8(&word, 2));
    EXPECT_EQ(1, ucs_atomic_cswap8(&word, 7, 9));
    EXPECT_TRUE(ucs_atomic_bool_cswap8(&word, 1, 6));
    ucs_atomic_xor8(&word, 3);
    EXPECT_EQ(5, ucs_atomic_swap8(&word, 0));
}

TEST(spinlock, only_the_owning_thread_can_try_it_again)
{
    ucs_recursive_spinlock_t lock;

    ASSERT_EQ(UCS_OK, ucs_recursive_spinlock_init(&lock, 0));
    EXPECT_TRUE(ucs_recursive_spin_trylock(&lock) && ucs_recursive_spin_trylock(&lock));
    ucs_recursive_spin_unlock(&lock);
    std::thread([&] { EXPECT_FALSE(ucs_recursive_spin_trylock(&lock)); }).join();
    ucs_recursive_spin_unlock(&lock);
    EXPECT_FALSE(ucs_recursive_spin_is_owner(&lock, pthread_self()));
    ucs_recursive_spinlock_destroy(&lock);
}

TEST(string, split_gives_the_rest_or_null_for_missing_pieces)
{
    char three[] = "a:b,c", one[] = "a";
    char *first, *second;

    EXPECT_STREQ("c", ucs_string_split(three, ":,", 2, &first, &second));
    EXPECT_STREQ("b", second);
    EXPECT_EQ(nullptr, ucs_string_split(one, ":", 2, &first, &second));
    EXPECT_STREQ("a", first);
    EXPECT_EQ(nullptr, second);
}

class rcache : public testing::Test
{
protected:
    void SetUp() override
    {
        static const ucs_rcache_ops_t ops = {
            [](void *self, ucs_rcache_t *, void *refuse, ucs_rcache_region_t *, uint16_t) {
                static_cast<rcache *>(self)->registered += (refuse == nullptr);
                return (refuse == nullptr) ? UCS_OK : UCS_ERR_IO_ERROR;
            },
            [](void *self, ucs_rcache_t *, ucs_rcache_region_t *) {
                static_cast<rcache *>(self)->registered--;
            }};
        ucs_rcache_params_t params;

        ucs_rcache_set_default_params(&params);
        params.ops     = &ops;
        params.context = this;
        ASSERT_EQ(UCS_OK, ucs_rcache_create(&params, "trial", nullptr, &cache));
    }

    ucs_rcache_region_t *get(size_t offset, size_t length, int prot = PROT_READ)
    {
        ucs_rcache_region_t *region = nullptr;

        EXPECT_EQ(UCS_OK,
                  ucs_rcache_get(cache, memory + offset, length, 64, prot, nullptr, &region));
        return region;
    }

    ucs_rcache_t *cache;
    int registered = 0;
    alignas(64) char memory[1024];
};

TEST_F(rcache, shares_a_region_while_it_is_held_and_no_longer)
{
    ucs_rcache_region_t *first = get(70, 100), *inside = get(64, 128);
    ucs_rcache_region_t *longer = get(70, 200), *writable = get(70, 100, PROT_WRITE), *refused;

    EXPECT_EQ(uintptr_t(memory + 64), first->super.start);
    EXPECT_EQ(uintptr_t(memory + 192), first->super.end);
    EXPECT_EQ(first, inside);
    EXPECT_EQ(UCS_ERR_IO_ERROR, ucs_rcache_get(cache, memory, 1024, 64, PROT_READ, this, &refused));
    for (ucs_rcache_region_t *region : {first, longer, writable}) {
        ucs_rcache_region_put(cache, region);
    }
    EXPECT_EQ(1, registered);
    ucs_rcache_region_put(cache, inside);
    EXPECT_EQ(0, registered);
    ucs_rcache_destroy(cache);
}

TEST_F(rcache, an_invalidated_region_is_not_found_and_tells_of_its_end)
{
    ucs_rcache_region_t *stale = get(0, 100);
    bool is_released           = false;
    log_capture log;

    ucs_rcache_region_invalidate(
        cache, stale, [](void *flag) { *static_cast<bool *>(flag) = true; }, &is_released);
    EXPECT_NE(stale, get(0, 100));
    EXPECT_FALSE(is_released);
    ucs_rcache_region_put(cache, stale);
    EXPECT_TRUE(is_released);

    ucs_rcache_destroy(cache);
    EXPECT_EQ(1u, log.count("is held"));
    EXPECT_EQ(0, registered);
}
