/*
 * test_plan.cc - transfers, as a model: movers land, stall, refuse and are overtaken in any order.
 * And the tuner that chooses among them, on a clock of the test's own.
 */
#include "machines.h"

#include <algorithm>

namespace
{
class transfer_model
{
public:
    explicit transfer_model(dice &roll)
        : roll(roll), landed(1 + roll.below(200)), piece(1 + roll.below(40))
    {
        const unsigned kinds[] = {0, UCS_BIT(UCP_MOVER_RDMA), UCS_BIT(UCP_MOVER_READ),
                                  UCS_BIT(UCP_MOVER_READ) | UCS_BIT(UCP_MOVER_WRITE),
                                  UCS_BIT(UCP_MOVER_WRITE)};
        usable                 = kinds[roll.below(5)];
        fills                  = usable == UCS_BIT(UCP_MOVER_WRITE);
        ucp_plan_init(&plan, landed.size(), usable);
        ucp_plan_set_way(&plan, fills ? UCP_WAY_FILL : ucp_way_t(roll.below(UCP_WAY_WRITE + 1)));
    }

    void run(bool is_abandoned)
    {
        const size_t abandon_at = is_abandoned ? roll.below(10) : SIZE_MAX;
        size_t steps            = 0;
        for (advance(); !ucp_plan_is_done(&plan); advance()) {
            ASSERT_LT(steps, 20000u) << "it is stuck";
            ASSERT_FALSE(testing::Test::HasFailure());
            (steps++ == abandon_at) ? ucp_plan_abandon(&plan) : step();
        }
        EXPECT_EQ(0u, ucp_range_length(writing)) << "the buffer is given back under a write";
        EXPECT_EQ(0u, ucp_range_length(card)) << "the buffer is given back under the card";
        if (steps <= abandon_at) {
            EXPECT_EQ(landed, std::vector<int>(landed.size(), 1));
        }
    }

private:
    void advance()
    {
        for (ucp_move_t move; (move = ucp_plan_next(&plan, piece)).mover != UCP_MOVER_NONE;) {
            ucp_plan_start(&plan, move);
            if (move.mover == UCP_MOVER_PUSH) {
                EXPECT_FALSE(std::exchange(was_asked, true))
                    << "a sender takes one request to push";
                pushing = move.range;
            } else if (roll.below(8) == 0) {
                refuse(move.mover);
            } else {
                EXPECT_TRUE(usable & UCS_BIT(move.mover));
                (move.mover == UCP_MOVER_WRITE ? writing : card) = move.range;
            }
        }
    }

    void refuse(ucp_mover_t mover)
    {
        ucp_plan_give_back(&plan, mover);
        ucp_plan_ban(&plan, mover);
    }

    void land(ucp_mover_t mover, ucp_range_t range)
    {
        const ucp_range_t sent = range;
        ASSERT_TRUE(ucp_plan_land(&plan, mover, &range));
        for (size_t i = range.start; i < range.end; ++i) {
            ASSERT_TRUE(i >= sent.start && i < sent.end);
            ASSERT_EQ(0, landed.at(i)++);
            /* A datatype that cannot seek is never written from the back. */
            ASSERT_TRUE((!fills && (usable & UCS_BIT(UCP_MOVER_WRITE))) || i == 0 || landed[i - 1]);
        }
    }

    void step()
    {
        size_t action = roll.below(6);
        if (action == 0 && ucp_range_length(pushing) > 0) {
            size_t start  = pushing.start;
            pushing.start = std::min(pushing.end, start + 1 + roll.below(30));
            if (ucp_plan_has(&plan, UCP_MOVER_PUSH)) {
                land(UCP_MOVER_PUSH, {start, pushing.start});
            }
        } else if (action == 1 && ucp_range_length(writing) > 0) {
            ucp_range_t range = std::exchange(writing, {});
            roll.below(4) ? land(UCP_MOVER_WRITE, range) : refuse(UCP_MOVER_WRITE);
        } else if (action == 2 && ucp_range_length(card) > 0) {
            land(UCP_MOVER_RDMA, std::exchange(card, {}));
        } else if (action == 3 && ucp_plan_role(&plan) != UCP_PLAN_WAITS) {
            ucp_range_t range = ucp_plan_next_read(&plan, piece);
            if (ucp_range_length(range) > 0) {
                roll.below(30) ? land(UCP_MOVER_READ, range) : ucp_plan_ban(&plan, UCP_MOVER_READ);
            }
        } else if (action == 4 && roll.below(10) == 0 && (usable & UCS_BIT(UCP_MOVER_READ))) {
            ucp_plan_set_way(&plan, UCP_WAY_PULL);
        }
    }

    dice &roll;
    std::vector<int> landed;
    size_t piece;
    unsigned usable;
    bool fills;
    ucp_plan_t plan;
    ucp_range_t pushing = {}, writing = {}, card = {};
    bool was_asked = false;
};

/* Sends messages on which each way costs so much. Returns the share of them that were split. */
double share_split(ucp_tuner_t &tuner, size_t length, ucs_time_t copy_cost, ucs_time_t split_cost)
{
    const int count = 20000;
    int splits      = 0;
    for (int i = 0; i < count; ++i) {
        bool is_timed    = ucp_tuner_begin(&tuner, length) != 0;
        bool is_split    = ucp_tuner_way(&tuner, length);
        ucs_time_t start = tuner.last_end + 1;
        if (is_timed) {
            ucp_tuner_record(&tuner, length, is_split, true, start,
                             start + (is_split ? split_cost : copy_cost));
        }
        splits += is_split;
    }
    return double(splits) / count;
}
} // namespace

TEST(plan, every_byte_lands_once_whatever_the_movers_do)
{
    for_each_seed(5000, [](dice &roll) { transfer_model(roll).run(false); });
}

TEST(plan, an_abandoned_transfer_ends_only_when_nobody_can_write)
{
    for_each_seed(2000, [](dice &roll) { transfer_model(roll).run(true); });
}

TEST(plan, a_push_that_skips_bytes_is_refused)
{
    ucp_plan_t plan;
    ucp_plan_init(&plan, 100, 0);
    ucp_plan_start(&plan, ucp_plan_next(&plan, 10));
    ucp_range_t skipping = {1, 100}, whole = {0, 100};
    EXPECT_FALSE(ucp_plan_land(&plan, UCP_MOVER_PUSH, &skipping));
    EXPECT_TRUE(ucp_plan_land(&plan, UCP_MOVER_PUSH, &whole) && ucp_plan_is_done(&plan));
}

TEST(tuner, follows_the_faster_way_for_each_size_and_notices_a_change)
{
    ucp_tuner_t tuner = {};
    ucp_tuner_init(&tuner, 2, UCP_TUNER_WARMS_UP);
    for (size_t length : {64 * KiB, 100 * MiB}) {
        EXPECT_LT(share_split(tuner, length, 10000, 20000), 0.05);
    }
    EXPECT_GT(share_split(tuner, MiB, 20000, 10000), 0.9);
    EXPECT_FALSE(ucp_tuner_way(&tuner, 64 * KiB));
    EXPECT_GT(share_split(tuner, 64 * KiB, 20000, 10000), 0.7);
    EXPECT_LT(share_split(tuner, MiB, 10000, 20000), 0.1);
}

TEST(tuner, prefers_copying_when_the_two_are_close)
{
    ucp_tuner_t tuner = {};
    ucp_tuner_init(&tuner, 2, UCP_TUNER_WARMS_UP);
    EXPECT_LT(share_split(tuner, MiB, 10000, 9700), 0.05);
}

TEST(tuner, may_count_the_work_between_messages_but_not_a_long_computation)
{
    /* Splitting ends a message sooner, and costs more before the next. */
    auto share_split_with_gaps = [](ucs_time_t copy_gap, ucs_time_t split_gap) {
        ucp_tuner_t tuner = {};
        ucs_time_t clock  = 1;
        int splits        = 0;

        ucp_tuner_init(&tuner, 2, UCP_TUNER_COUNTS_GAPS);
        for (int i = 0; i < 10000; ++i) {
            bool is_timed    = ucp_tuner_begin(&tuner, MiB) != 0;
            bool is_split    = ucp_tuner_way(&tuner, MiB);
            ucs_time_t start = clock + (is_split ? split_gap : copy_gap);

            clock = start + (is_split ? 10000 : 20000);
            if (is_timed) {
                ucp_tuner_record(&tuner, MiB, is_split, true, start, clock);
            }
            splits += is_split;
        }
        return splits / 10000.0;
    };

    EXPECT_LT(share_split_with_gaps(10000, 40000), 0.1);
    EXPECT_GT(share_split_with_gaps(10000000, 40000000), 0.9);
}

TEST(tuner, finds_the_best_of_four_ways)
{
    for (unsigned best = 0; best < 4; ++best) {
        ucp_tuner_t tuner = {};
        int hits          = 0;

        ucp_tuner_init(&tuner, 4, UCP_TUNER_COUNTS_GAPS);
        for (int i = 0; i < 10000; ++i) {
            bool is_timed = ucp_tuner_begin(&tuner, MiB) != 0;
            unsigned way  = ucp_tuner_way(&tuner, MiB);

            EXPECT_EQ(way == 3, tuner.in_last_way != 0);
            EXPECT_EQ(way, ucp_tuner_way_in(tuner.ways, MiB));
            EXPECT_EQ(0u, ucp_tuner_way_in(tuner.ways, 2 * MiB));
            if (is_timed) {
                ucp_tuner_record(&tuner, MiB, way, true, tuner.last_end,
                                 tuner.last_end + ((way == best) ? 10000 : 20000));
            }
            hits += way == best;
        }
        EXPECT_GT(hits, 9500);
    }
}

TEST(tuner, keeps_a_trial_of_many_ways_short_and_rare)
{
    /* The second way wins. Returns the messages in the third, and those between the two trials. */
    auto first_trial = [](ucs_time_t third_cost) {
        const ucs_time_t costs[] = {30000, 10000, third_cost};
        ucp_tuner_t tuner        = {};
        int in_third = 0, untimed = 0;

        ucp_tuner_init(&tuner, 3, UCP_TUNER_COUNTS_GAPS);
        for (int i = 0; i < 10000; ++i) {
            bool is_timed = ucp_tuner_begin(&tuner, 64 * KiB) != 0;
            unsigned way  = ucp_tuner_way(&tuner, 64 * KiB);

            if (is_timed && untimed > 0) {
                break;
            }
            if (is_timed) {
                ucp_tuner_record(&tuner, 64 * KiB, way, true, tuner.last_end,
                                 tuner.last_end + costs[way]);
            }
            in_third += way == 2;
            untimed += !is_timed;
        }
        return std::pair(in_third, untimed);
    };

    EXPECT_EQ(3 + 8, first_trial(11900).first);
    EXPECT_EQ(3 + 4, first_trial(12100).first);
    EXPECT_GT(first_trial(12100).second, 500);
}

TEST(tuner, warms_the_last_way_up_and_puts_that_off_while_the_first_is_very_fast)
{
    /* The last way wins, but only after two cold mebibytes. Returns when it is first tried. */
    auto first_try = [](size_t length, ucs_time_t cost) {
        ucp_tuner_t tuner = {};
        int first = 0, uses = 0;

        ucp_tuner_init(&tuner, 2, UCP_TUNER_COUNTS_GAPS | UCP_TUNER_WARMS_UP_LAST);
        for (int i = 1; i <= 3000; ++i) {
            bool is_timed = ucp_tuner_begin(&tuner, length) != 0;
            unsigned way  = ucp_tuner_way(&tuner, length);

            first = (first == 0 && way == 1) ? i : first;
            uses += way;
            if (is_timed) {
                ucs_time_t time = (way == 0) ? cost : (uses <= 32) ? 4 * cost : cost / 2;
                ucp_tuner_record(&tuner, length, way, true, tuner.last_end, tuner.last_end + time);
            }
        }
        EXPECT_GT(uses, (length < 64 * KiB) ? 1500 : 2000);
        return first;
    };

    EXPECT_LT(first_try(64 * KiB, 14000), 20);
    EXPECT_GT(first_try(64 * KiB, 12000), 100);
    EXPECT_GT(first_try(32 * KiB, 6000), 100);
    EXPECT_LT(first_try(32 * KiB - 1, 6000), 20);
}
