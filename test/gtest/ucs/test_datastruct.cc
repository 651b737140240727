/*
 * test_datastruct.cc - lists, maps, pools, the arbiter, the callback queue and classes.
 */
#include <common/test.h>

#include <ucs/datastruct/arbiter.h>
#include <ucs/datastruct/callbackq_int.h>
#include <ucs/datastruct/handle_table.h>
#include <ucs/datastruct/hash.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/sys/math.h>
#include <ucs/type/class.h>

#include <map>
#include <thread>
#include <utility>

struct letter {
    ucs_queue_elem_t elem;
    ucs_list_link_t link;
    char name;
};

TEST(list, keeps_order_through_splice_and_deletion_while_walking)
{
    letter letters[4] = {{{}, {}, 'a'}, {{}, {}, 'b'}, {{}, {}, 'c'}, {{}, {}, 'd'}}, *at, *tmp;
    UCS_LIST_HEAD(first);
    UCS_LIST_HEAD(second);
    std::string seen;

    ucs_list_add_tail(&first, &letters[1].link);
    ucs_list_add_head(&first, &letters[0].link);
    ucs_list_add_tail(&second, &letters[2].link);
    ucs_list_add_tail(&second, &letters[3].link);
    ucs_list_splice_tail(&first, &second);
    EXPECT_TRUE(ucs_list_is_empty(&second));
    EXPECT_EQ(4u, ucs_list_length(&first));

    ucs_list_for_each_safe (at, tmp, &first, link) {
        seen += at->name;
        ucs_list_del_init(&at->link);
    }
    EXPECT_EQ("abcd", seen);
    EXPECT_TRUE(ucs_list_is_empty(&first));
}

TEST(queue, can_be_pushed_to_after_its_last_element_is_removed)
{
    letter a = {{}, {}, 'a'}, b = {{}, {}, 'b'}, c = {{}, {}, 'c'}, *at;
    ucs_queue_head_t queue;
    std::string seen;

    ucs_queue_head_init(&queue);
    ucs_queue_push_head(&queue, &a.elem);
    ucs_queue_push(&queue, &b.elem);
    EXPECT_TRUE(ucs_queue_remove(&queue, &b.elem));
    EXPECT_FALSE(ucs_queue_remove(&queue, &b.elem));
    ucs_queue_push(&queue, &c.elem);
    ucs_queue_for_each (at, &queue, elem) {
        seen += at->name;
    }
    EXPECT_EQ("ac", seen);
}

TEST(hash, agrees_with_a_reference_under_random_changes)
{
    std::map<uint64_t, void *> reference;
    ucs_hash_t hash = {};
    unsigned seed   = 1;

    for (uintptr_t step = 1; step < 30000; ++step) {
        uint64_t key = uint64_t(rand_r(&seed) % 200) << (20 * (rand_r(&seed) % 3));
        void *old    = reference.count(key) ? reference[key] : nullptr;

        ASSERT_EQ(old, ucs_hash_get(&hash, key));
        if (rand_r(&seed) % 2) {
            ASSERT_EQ(UCS_OK, ucs_hash_put(&hash, key, reference[key] = (void *)step));
        } else {
            ASSERT_EQ(old, ucs_hash_del(&hash, key));
            reference.erase(key);
        }
        ASSERT_EQ(reference.size(), hash.count);
    }
    ucs_hash_cleanup(&hash);
}

TEST(hash, walk_sees_each_entry_once_while_deleting)
{
    for (unsigned round = 0, seed = 2; round < 300; ++round) {
        std::map<uint64_t, int> visits;
        ucs_hash_t hash = {};
        ucs_hash_slot_t *slot;

        while (hash.count < 16) {
            ASSERT_EQ(UCS_OK, ucs_hash_put(&hash, rand_r(&seed), &hash));
        }
        for (size_t iter = 0; (slot = ucs_hash_next(&hash, &iter)) != nullptr;) {
            ASSERT_EQ(1, ++visits[slot->key]);
            if (rand_r(&seed) % 2) {
                ucs_hash_del(&hash, slot->key);
            }
        }
        ASSERT_EQ(16u, visits.size());
        ucs_hash_cleanup(&hash);
    }
}

TEST(handle_table, stale_and_forged_ids_find_nothing)
{
    ucs_handle_table_t table = {};
    int objects[100];
    uint64_t ids[100];

    EXPECT_EQ(nullptr, ucs_handle_table_lookup(&table, 0));
    for (int i = 0; i < 100; ++i) {
        ids[i] = ucs_handle_table_insert(&table, &objects[i]);
    }
    EXPECT_EQ(&objects[7], ucs_handle_table_remove(&table, ids[7]));
    EXPECT_EQ(nullptr, ucs_handle_table_remove(&table, ids[7] + UCS_BIT(32))) << "a free slot";

    uint64_t reused = ucs_handle_table_insert(&table, &objects[0]);
    EXPECT_EQ(uint32_t(ids[7]), uint32_t(reused));
    for (uint64_t bad : {ids[7], 0ul, ~0ul, UCS_BIT(32) | 100, UCS_BIT(32) | 128}) {
        EXPECT_EQ(nullptr, ucs_handle_table_remove(&table, bad)) << bad;
    }
    EXPECT_EQ(&objects[99], ucs_handle_table_lookup(&table, ids[99]));

    size_t count = 0;
    for (size_t iter = 0; ucs_handle_table_next(&table, &iter) != nullptr;) {
        ++count;
    }
    EXPECT_EQ(100u, count);
    ucs_handle_table_cleanup(&table);
}

class mpool : public testing::Test
{
protected:
    void SetUp() override
    {
        ucs_mpool_params_reset(&params);
        params.name            = "trial";
        params.elem_size       = 40;
        params.elems_per_chunk = 3;
    }

    ucs_mpool_params_t params;
    ucs_mpool_t pool;
};

TEST_F(mpool, objects_are_aligned_distinct_and_limited)
{
    params.max_elems   = 50;
    params.grow_factor = 2;
    for (size_t alignment : {1, 8, 64, 4096}) {
        for (size_t offset : {0, 3, 40}) {
            std::vector<void *> out;

            params.alignment    = alignment;
            params.align_offset = offset;
            ASSERT_EQ(UCS_OK, ucs_mpool_init(&params, &pool));
            while (void *obj = ucs_mpool_get_inline(&pool)) {
                EXPECT_EQ(0u, (uintptr_t(obj) + offset) % alignment);
                pattern_fill(obj, 40, out.size());
                out.push_back(obj);
            }
            EXPECT_EQ(50u, out.size());
            EXPECT_TRUE(ucs_mpool_is_empty(&pool));
            for (size_t i = 0; i < out.size(); ++i) {
                ucs_mpool_put_inline(out[i]);
                EXPECT_TRUE(pattern_check(out[i], 40, i)) << "a free object keeps its contents";
            }
            ucs_mpool_cleanup(&pool, 1);
        }
    }
}

TEST_F(mpool, leak_is_reported_and_only_returned_objects_are_cleaned)
{
    static int alive;
    ucs_mpool_ops_t ops = {ucs_mpool_chunk_malloc, ucs_mpool_chunk_free,
                           [](ucs_mpool_t *, void *, void *) { ++alive; },
                           [](ucs_mpool_t *, void *) { --alive; }};
    log_capture log;

    alive      = 0;
    params.ops = &ops;
    ASSERT_EQ(UCS_OK, ucs_mpool_init(&params, &pool));
    ASSERT_NE(nullptr, ucs_mpool_get(&pool));
    ucs_mpool_put(ucs_mpool_get(&pool));
    ucs_mpool_cleanup(&pool, 1);
    EXPECT_EQ(1, alive);
    EXPECT_EQ(1u, log.count("1 of 3 objects were not returned to pool 'trial'")) << log.text();
}

TEST_F(mpool, huge_page_pool_works_with_or_without_huge_pages)
{
    ucs_mpool_ops_t ops = {ucs_mpool_hugetlb_malloc, ucs_mpool_hugetlb_free};

    params.ops       = &ops;
    params.elem_size = UCS_MBYTE;
    ASSERT_EQ(UCS_OK, ucs_mpool_init(&params, &pool));
    void *obj = ucs_mpool_get(&pool);
    ASSERT_NE(nullptr, obj);
    memset(obj, 1, UCS_MBYTE);
    ucs_mpool_put(obj);
    ucs_mpool_cleanup(&pool, 1);
}

TEST_F(mpool, ops_are_where_ucc_reads_them)
{
    ASSERT_EQ(UCS_OK, ucs_mpool_init(&params, &pool));
    EXPECT_EQ(0, memcmp(UCS_PTR_BYTE_OFFSET(pool.data, 72), &params.ops, sizeof(params.ops)));
    ucs_mpool_cleanup(&pool, 1);
}

TEST_F(mpool, bad_alignment_is_named)
{
    log_capture log;

    params.alignment = 24;
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucs_mpool_init(&params, &pool));
    EXPECT_TRUE(log.contains("power of two"));
}

/* Three scheduled groups: abc, def and ghi. */
class arbiter : public testing::Test
{
protected:
    void SetUp() override
    {
        ucs_arbiter_init(&arb);
        for (int i = 0; i < 9; ++i) {
            if (i % 3 == 0) {
                ucs_arbiter_group_init(groups[i / 3] = new ucs_arbiter_group_t);
            }
            letters[i].name = 'a' + i;
            ucs_arbiter_group_push_elem(groups[i / 3], &letters[i].elem);
            ucs_arbiter_group_schedule(&arb, groups[i / 3]);
        }
    }

    void TearDown() override
    {
        for (ucs_arbiter_group_t *group : groups) {
            delete group;
        }
    }

    /* The action runs once, for the element with that name; all others are removed. */
    std::string dispatch(unsigned quota, char name = 0,
                         std::function<ucs_arbiter_cb_result_t()> act = {})
    {
        seen.clear();
        special = name;
        action  = act;
        ucs_arbiter_dispatch(&arb, quota, visit, this);
        return seen;
    }

    static ucs_arbiter_cb_result_t visit(ucs_arbiter_t *, ucs_arbiter_group_t *,
                                         ucs_arbiter_elem_t *elem, void *arg)
    {
        arbiter *self = static_cast<arbiter *>(arg);

        self->seen += ucs_container_of(elem, letter, elem)->name;
        if (self->seen.back() != self->special) {
            return UCS_ARBITER_CB_RESULT_REMOVE_ELEM;
        }
        self->special = 0;
        return self->action();
    }

    void destroy(int index)
    {
        ucs_arbiter_group_cleanup(groups[index]);
        delete groups[index];
        groups[index] = nullptr;
    }

    ucs_arbiter_t arb;
    ucs_arbiter_group_t *groups[3];
    letter letters[9];
    std::string seen;
    char special = 0;
    std::function<ucs_arbiter_cb_result_t()> action;
};

TEST_F(arbiter, groups_take_turns_up_to_the_quota)
{
    EXPECT_EQ("abdeghcfi", dispatch(2));
    EXPECT_TRUE(ucs_arbiter_is_empty(&arb));
}

TEST_F(arbiter, passed_over_element_stays_first)
{
    EXPECT_EQ("adefghiabc", dispatch(3, 'a', [] { return UCS_ARBITER_CB_RESULT_NEXT_GROUP; }));
}

TEST_F(arbiter, stop_resumes_where_it_was)
{
    EXPECT_EQ("ad", dispatch(1, 'd', [] { return UCS_ARBITER_CB_RESULT_STOP; }));
    EXPECT_EQ("dgbehcfi", dispatch(1));
}

TEST_F(arbiter, rescheduled_group_waits_for_the_next_dispatch)
{
    EXPECT_EQ("adgehfi", dispatch(1, 'a', [] { return UCS_ARBITER_CB_RESULT_RESCHED_GROUP; }));
    EXPECT_EQ("abc", dispatch(1));
}

TEST_F(arbiter, descheduled_group_waits_to_be_scheduled)
{
    EXPECT_EQ("adgehfi", dispatch(1, 'a', [] { return UCS_ARBITER_CB_RESULT_DESCHED_GROUP; }));
    EXPECT_EQ("", dispatch(1));
    ucs_arbiter_group_schedule(&arb, groups[0]);
    EXPECT_EQ("abc", dispatch(1));
}

TEST_F(arbiter, schedule_from_the_callback_outlives_its_deschedule)
{
    dispatch(1, 'a', [&] {
        ucs_arbiter_group_schedule(&arb, groups[0]);
        return UCS_ARBITER_CB_RESULT_DESCHED_GROUP;
    });
    EXPECT_EQ("abc", dispatch(1));
}

TEST_F(arbiter, callback_may_push_to_its_own_group)
{
    EXPECT_EQ("abcadefghi", dispatch(9, 'c', [&] {
                  ucs_arbiter_group_push_elem(groups[0], &letters[0].elem);
                  return UCS_ARBITER_CB_RESULT_REMOVE_ELEM;
              }));
}

TEST_F(arbiter, callback_may_purge_and_destroy_its_own_group_and_another)
{
    EXPECT_EQ("abcghi", dispatch(2, 'a', [&] {
                  ucs_arbiter_group_purge(&arb, groups[0], visit, this);
                  destroy(0);
                  destroy(1);
                  return UCS_ARBITER_CB_RESULT_NEXT_GROUP;
              }));
}

TEST_F(arbiter, purge_leaves_what_is_kept_scheduled)
{
    special = 'b';
    action  = [] { return UCS_ARBITER_CB_RESULT_NEXT_GROUP; };
    ucs_arbiter_group_purge(&arb, groups[0], visit, this);
    ucs_arbiter_group_purge(&arb, groups[1], visit, this);
    EXPECT_EQ("abcdef", seen);
    EXPECT_EQ("ghib", dispatch(3));
}

class callbackq : public testing::Test
{
protected:
    void SetUp() override
    {
        ASSERT_EQ(UCS_OK, ucs_callbackq_init(&queue));
    }

    void TearDown() override
    {
        ucs_callbackq_cleanup(&queue);
    }

    static unsigned count(void *calls)
    {
        ++*static_cast<int *>(calls);
        return 1;
    }

    static unsigned call(void *function)
    {
        (*static_cast<std::function<void()> *>(function))();
        return 1;
    }

    ucs_callbackq_t queue;
};

TEST_F(callbackq, each_callback_runs_once_per_dispatch_under_random_changes)
{
    int ids[12]   = {}, calls[12];
    unsigned seed = 3;

    for (int round = 0; round < 5000; ++round) {
        int oneshots = 0, oneshot_calls = 0;

        for (int changes = rand_r(&seed) % 5; changes > 0; --changes) {
            unsigned i = rand_r(&seed) % 14;
            if (i >= 12) {
                ucs_callbackq_add_once(&queue, count, &oneshot_calls);
                ++oneshots;
            } else if (ids[i] == 0) {
                ids[i] = ucs_callbackq_add(&queue, count, &calls[i]);
            } else {
                ASSERT_EQ(&calls[i], ucs_callbackq_remove(&queue, ids[i]));
                ids[i] = 0;
            }
        }

        memset(calls, 0, sizeof(calls));
        int events = ucs_callbackq_dispatch(&queue);
        for (int i = 0; i < 12; ++i) {
            ASSERT_EQ(ids[i] != 0, calls[i]) << "round " << round;
            events -= calls[i];
        }
        ASSERT_EQ(oneshots, oneshot_calls);
        ASSERT_EQ(oneshots, events);
    }
}

TEST_F(callbackq, callback_may_remove_itself_and_a_later_one_and_leaves_no_trace)
{
    int own, later, later_calls = 0, last_calls = 0;
    std::function<void()> remover = [&] {
        ucs_callbackq_remove(&queue, own);
        ucs_callbackq_remove(&queue, later);
    };

    own   = ucs_callbackq_add(&queue, call, &remover);
    later = ucs_callbackq_add(&queue, count, &later_calls);
    ucs_callbackq_add(&queue, count, &last_calls);
    EXPECT_EQ(2u, ucs_callbackq_dispatch(&queue));
    EXPECT_EQ(0, later_calls);
    EXPECT_EQ(1, last_calls);
    EXPECT_EQ(&last_calls, queue.fast_elems[0].arg);
    EXPECT_EQ(nullptr, queue.fast_elems[1].cb);
    EXPECT_EQ(nullptr, ucs_callbackq_remove(&queue, own));
}

TEST_F(callbackq, oneshot_that_adds_itself_again_does_not_trap_the_dispatch)
{
    std::function<void()> again = [&] { ucs_callbackq_add_once(&queue, call, &again); };

    again();
    EXPECT_EQ(1u, ucs_callbackq_dispatch(&queue));
    EXPECT_EQ(1u, ucs_callbackq_dispatch(&queue));
}

TEST_F(callbackq, other_threads_may_add_and_remove_during_dispatch)
{
    int calls = 0, passing_calls = 0;
    auto adder = [&] {
        for (int i = 0; i < 2000; ++i) {
            int id = ucs_callbackq_add(&queue, count, &passing_calls);
            ucs_callbackq_add_once(&queue, count, &calls);
            ucs_callbackq_remove(&queue, id);
        }
    };
    std::thread first(adder), second(adder);

    EXPECT_TRUE(wait_until([&] { return ucs_callbackq_dispatch(&queue), calls == 4000; }));
    first.join();
    second.join();
    ucs_callbackq_dispatch(&queue);
    EXPECT_EQ(0u, ucs_callbackq_dispatch(&queue));
    EXPECT_EQ(4000, calls);
}

static std::string class_history;

struct base_t {
    int value;
};
struct middle_t {
    base_t super;
};
struct top_t {
    middle_t super;
};

static ucs_status_t build(char level, char failing)
{
    class_history += (level == failing) ? '!' : level;
    return (level == failing) ? UCS_ERR_BUSY : UCS_OK;
}

static UCS_CLASS_INIT_FUNC(base_t, char failing)
{
    return build('B', failing);
}

static UCS_CLASS_CLEANUP_FUNC(base_t)
{
    class_history += 'b';
}

static UCS_CLASS_INIT_FUNC(middle_t, char failing)
{
    UCS_CLASS_CALL_SUPER_INIT(base_t, failing);
    return build('M', failing);
}

static UCS_CLASS_CLEANUP_FUNC(middle_t)
{
    class_history += 'm';
}

static UCS_CLASS_INIT_FUNC(top_t, char failing)
{
    UCS_CLASS_CALL_SUPER_INIT(middle_t, failing);
    return build('T', failing);
}

static UCS_CLASS_CLEANUP_FUNC(top_t)
{
    class_history += 't';
}

UCS_CLASS_DEFINE(base_t, void);
UCS_CLASS_DEFINE(middle_t, base_t);
UCS_CLASS_DEFINE(top_t, middle_t);

TEST(class_chain, exactly_the_levels_that_were_built_are_destroyed)
{
    for (char failing : {'B', 'M', 'T', '-'}) {
        top_t *top;

        if (UCS_CLASS_NEW(top_t, &top, failing) == UCS_OK) {
            UCS_CLASS_DELETE(top_t, top);
        } else {
            EXPECT_EQ(nullptr, top);
        }
        class_history += ' ';
    }
    EXPECT_EQ("! B!b BM!mb BMTtmb ", std::exchange(class_history, ""));
}
