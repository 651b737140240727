/*
 * test_barrier.cc - the barriers that one thread pays for on behalf of others.
 */
#include <common/test.h>

#include <ucs/sys/barrier.h>

#include <atomic>
#include <sys/syscall.h>
#include <thread>

/* Each side stores its word and loads the other's. With a barrier, they cannot both miss. */
TEST(barrier, orders_a_thread_that_has_no_fence)
{
    constexpr int rounds = 2000;
    std::atomic<int> begun{0}, ended{0}, ours{0}, theirs{0}, seen_by_them{0};
    auto await = [](std::atomic<int> &word, int value) {
        for (unsigned spins = 0; word != value; ++spins) {
            if (spins > 1000) {
                std::this_thread::sleep_for(std::chrono::microseconds(1));
            }
        }
    };

    if (!ucs_barrier_init()) {
        GTEST_SKIP() << "membarrier is refused here";
    }

    std::thread other([&] {
        for (int round = 1; round <= rounds; ++round) {
            await(begun, round);
            theirs.store(round, std::memory_order_relaxed);
            std::atomic_signal_fence(std::memory_order_seq_cst);
            seen_by_them.store(ours.load(std::memory_order_relaxed), std::memory_order_relaxed);
            ended = round;
        }
    });
    for (int round = 1; round <= rounds; ++round) {
        begun = round;
        ours.store(round, std::memory_order_relaxed);
        EXPECT_TRUE(ucs_barrier_threads());
        int seen_by_us = theirs.load(std::memory_order_relaxed);
        await(ended, round);
        EXPECT_TRUE((seen_by_us == round) || (seen_by_them == round));
    }
    other.join();
}

TEST(barrier, works_in_a_forked_child_and_reports_a_later_refusal)
{
    if (!ucs_barrier_init()) {
        GTEST_SKIP() << "membarrier is refused here";
    }

    child_process([](channel &) {
        EXPECT_TRUE(ucs_barrier_init());
        EXPECT_TRUE(ucs_barrier_threads());
        if (refuse_syscall(SYS_membarrier, EPERM)) {
            EXPECT_FALSE(ucs_barrier_init());
            EXPECT_FALSE(ucs_barrier_threads());
        }
    }).wait();
}
