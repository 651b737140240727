/*
 * test_tcp_speed.cc - the meter of a path, fed with readings.
 */
#include <common/test.h>

extern "C" {
#include <uct/tcp/tcp_speed.h>
}

#include <cmath>

namespace
{
constexpr uint64_t MB = 1000000;

struct tcp_speed : testing::Test {
    tcp_speed()
    {
        uct_tcp_speed_learn(&meter, &now);
    }

    /* So many bytes arrive in a millisecond, and so many are left to. */
    void pass(uint64_t bytes, uint64_t backlog, int times = 1)
    {
        while (times-- > 0) {
            now.time += 1000000;
            now.delivered += bytes;
            now.written      = now.delivered + backlog;
            now.is_in_flight = backlog != 0;
            uct_tcp_speed_learn(&meter, &now);
        }
    }

    double rate() const
    {
        return MB / uct_tcp_speed_estimate(&meter, 0, MB, 1e9);
    }

    uct_tcp_speed_t meter = {};
    uct_tcp_reading_t now = {1};
};

TEST_F(tcp_speed, busy_path_is_timed_whatever_a_burst_made_the_kernel_think)
{
    EXPECT_DOUBLE_EQ(1e9, rate());
    now.kernel_rate = 5000 * MB;
    pass(MB / 4, MB);
    pass(2500, MB, 500);
    EXPECT_NEAR(2.5 * MB, rate(), 0.1 * MB);
}

TEST_F(tcp_speed, time_that_a_full_window_or_a_rest_takes_is_not_the_paths)
{
    pass(0, 4 * MB);
    pass(MB, 4 * MB, 10);
    for (int i = 0; i < 100; ++i) {
        ++now.receiver_wait;
        pass(0, 4 * MB);
    }
    pass(MB / 10, 0, 100);
    EXPECT_NEAR(1000 * MB, rate(), MB);
}

TEST_F(tcp_speed, path_that_is_never_busy_goes_by_the_kernel)
{
    now.kernel_rate = 300 * MB;
    pass(MB / 10, 0, 10);
    EXPECT_NEAR(300 * MB, rate(), MB);
}

TEST_F(tcp_speed, path_that_has_stalled_can_be_tried_and_recovers)
{
    pass(0, MB, 5000);
    EXPECT_DOUBLE_EQ(1e5, rate());
    pass(MB, 0, 500);
    EXPECT_NEAR(1000 * MB, rate(), 20 * MB);
}

TEST_F(tcp_speed, path_is_trusted_with_half_of_what_it_has_delivered)
{
    EXPECT_TRUE(std::isinf(uct_tcp_speed_estimate(&meter, MB / 4, 1, 1e9)));
    pass(2 * MB, 0);
    EXPECT_FALSE(std::isinf(uct_tcp_speed_estimate(&meter, MB, 1, 1e9)));
    EXPECT_TRUE(std::isinf(uct_tcp_speed_estimate(&meter, MB + MB / 10, 1, 1e9)));
}

} // namespace
