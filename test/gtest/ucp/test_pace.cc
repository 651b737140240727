/*
 * test_pace.cc - which progress calls read the clock, on a clock of the test's own.
 */
#include "machines.h"

namespace
{
/* Makes calls that are so far apart, and returns how many read the clock. */
unsigned looks(ucp_pace_t &pace, ucs_time_t &now, unsigned calls, ucs_time_t apart)
{
    unsigned count = 0;

    for (unsigned i = 0; i < calls; ++i, now += apart) {
        if (!ucp_pace_skips(&pace)) {
            ucp_pace_look(&pace, now);
            ++count;
        }
    }
    return count;
}
} // namespace

TEST(pace, skips_the_clock_only_while_calls_are_quick)
{
    ucp_pace_t pace = {};
    ucs_time_t now  = 1000000;

    looks(pace, now, 100, UCP_PACE_QUICK_NS - 1);
    EXPECT_EQ(100u, looks(pace, now, 100 * UCP_PACE_STRETCH, UCP_PACE_QUICK_NS - 1));
    looks(pace, now, 2 * UCP_PACE_STRETCH, UCP_PACE_QUICK_NS);
    EXPECT_EQ(100u, looks(pace, now, 100, UCP_PACE_QUICK_NS));
}

TEST(pace, reads_the_clock_in_every_burst_of_a_program_that_computes_in_between)
{
    for (unsigned burst = 1; burst < 4 * UCP_PACE_STRETCH; ++burst) {
        ucp_pace_t pace = {};
        ucs_time_t now  = 1000000;

        for (int round = 0; round < 100; ++round, now += 300000) {
            ASSERT_GT(looks(pace, now, burst, 20), 0u) << "bursts of " << burst;
        }
    }
}
