/*
 * test_async.cc - the async thread, its contexts, and the locks.
 */
#include <common/test.h>

#include <ucs/async/async.h>
#include <ucs/time/time.h>
#include <ucs/type/spinlock.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace
{

struct context : ucs_async_context_t {
    explicit context(ucs_async_mode_t mode = UCS_ASYNC_MODE_THREAD)
    {
        EXPECT_EQ(UCS_OK, ucs_async_context_init(this, mode));
    }

    ~context()
    {
        ucs_async_context_cleanup(this);
    }
};

/* A watched eventfd, whose handler drains it, runs the action and counts. */
struct bell {
    explicit bell(
        ucs_async_context_t *async, std::function<void()> action = [] {})
        : action(action)
    {
        EXPECT_EQ(UCS_OK,
                  ucs_async_set_event_handler(async ? async->mode : UCS_ASYNC_MODE_THREAD, fd,
                                              UCS_EVENT_SET_EVREAD, on_event, this, async));
    }

    ~bell()
    {
        ucs_async_remove_handler(fd, 1);
        close(fd);
    }

    static void on_event(int fd, ucs_event_set_types_t events, void *arg)
    {
        bell *self = static_cast<bell *>(arg);
        eventfd_t value;

        EXPECT_EQ(UCS_EVENT_SET_EVREAD, events);
        EXPECT_EQ(0, eventfd_read(fd, &value));
        self->action();
        ++self->calls;
    }

    void ring()
    {
        eventfd_write(fd, 1);
    }

    bool ring_and_wait()
    {
        int before = calls;

        ring();
        return wait_until([&] { return calls > before; });
    }

    int fd = eventfd(0, EFD_NONBLOCK);
    std::atomic<int> calls{0};
    std::function<void()> action;
};

/* A timer whose callback runs the action and counts. */
struct alarm_clock {
    explicit alarm_clock(
        ucs_async_context_t *async, std::function<void()> action = [] {})
        : action(action)
    {
        EXPECT_EQ(UCS_OK, ucs_async_timer_create(async, on_time, this, &timer));
    }

    ~alarm_clock()
    {
        if (timer != nullptr) {
            ucs_async_timer_destroy(timer);
        }
    }

    static void on_time(void *arg)
    {
        alarm_clock *self = static_cast<alarm_clock *>(arg);

        self->action();
        ++self->calls;
    }

    void set_in(double msec)
    {
        ucs_async_timer_set(timer, ucs_get_time() + ucs_time_from_msec(msec));
    }

    bool fire_and_wait(double msec = 0)
    {
        int before = calls;

        set_in(msec);
        return wait_until([&] { return calls > before; });
    }

    ucs_async_timer_t *timer = nullptr;
    std::atomic<int> calls{0};
    std::function<void()> action;
};

constexpr double an_hour = 3600e3;

void tick(int, ucs_event_set_types_t, void *ticks)
{
    ++*static_cast<std::atomic<int> *>(ticks);
}

bool has_missed(const ucs_async_context_t &async)
{
    return __atomic_load_n(&async.state, __ATOMIC_RELAXED) & UCS_ASYNC_MISSED;
}

} // namespace

TEST(async_thread, is_one_for_all_handlers_blocks_signals_and_goes_with_the_last)
{
    size_t descriptors = open_descriptor_count();
    pid_t threads[2];
    sigset_t mask;
    {
        bell first(nullptr, [&] { threads[0] = syscall(SYS_gettid); });
        bell second(nullptr, [&] {
            threads[1] = syscall(SYS_gettid);
            pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        });
        ASSERT_TRUE(first.ring_and_wait() && second.ring_and_wait());
    }
    EXPECT_EQ(threads[0], threads[1]);
    EXPECT_NE(syscall(SYS_gettid), threads[0]);
    EXPECT_TRUE(sigismember(&mask, SIGTERM));
    EXPECT_TRUE(wait_until([&] { return syscall(SYS_tgkill, getpid(), threads[0], 0) != 0; }));
    EXPECT_GE(descriptors, open_descriptor_count());
}

TEST(async_thread, blocked_context_keeps_its_event_and_delays_no_other)
{
    context held, other;
    bell waiting(&held, [&] { EXPECT_TRUE(ucs_async_is_blocked(&held)); }), passing(&other);

    UCS_ASYNC_BLOCK(&held);
    UCS_ASYNC_BLOCK(&held);
    waiting.ring();
    EXPECT_TRUE(wait_until([&] { return has_missed(held); }));
    EXPECT_TRUE(passing.ring_and_wait());
    UCS_ASYNC_UNBLOCK(&held);
    EXPECT_EQ(0, waiting.calls);
    UCS_ASYNC_UNBLOCK(&held);
    EXPECT_EQ(1, waiting.calls);
    EXPECT_TRUE(waiting.ring_and_wait());
}

TEST(async_thread, sleeps_while_an_event_waits_for_its_context)
{
    context held;
    clockid_t clock;
    bell waiting(&held), probe(nullptr, [&] { pthread_getcpuclockid(pthread_self(), &clock); });

    ASSERT_TRUE(probe.ring_and_wait());
    UCS_ASYNC_BLOCK(&held);
    waiting.ring();
    EXPECT_TRUE(wait_until([&] {
        ucs_time_t before = ucs_read_clock(clock);
        usleep(50000);
        return has_missed(held) && (ucs_read_clock(clock) == before);
    }));
    UCS_ASYNC_UNBLOCK(&held);
}

TEST(async_thread, handler_removed_while_its_context_is_held_never_runs)
{
    context held;
    bell doomed(&held);

    UCS_ASYNC_BLOCK(&held);
    doomed.ring();
    EXPECT_TRUE(wait_until([&] { return has_missed(held); }));
    EXPECT_EQ(UCS_OK, ucs_async_remove_handler(doomed.fd, 1));
    UCS_ASYNC_UNBLOCK(&held);
    EXPECT_EQ(0, doomed.calls);
}

TEST(async_thread, last_handler_may_remove_itself)
{
    size_t descriptors = open_descriptor_count();
    {
        context async;
        bell last(&async, [&] { EXPECT_EQ(UCS_OK, ucs_async_remove_handler(last.fd, 1)); });

        EXPECT_TRUE(last.ring_and_wait());
        bell next(&async);
        EXPECT_TRUE(next.ring_and_wait());
    }
    EXPECT_TRUE(wait_until([&] { return open_descriptor_count() <= descriptors; }));
}

TEST(async_thread, synchronous_removal_waits_for_a_running_handler)
{
    std::atomic<bool> entered{false};
    bell slow(nullptr, [&] {
        entered = true;
        usleep(30000);
    });

    slow.ring();
    ASSERT_TRUE(wait_until([&] { return entered.load(); }));
    EXPECT_EQ(UCS_OK, ucs_async_remove_handler(slow.fd, 1));
    EXPECT_EQ(1, slow.calls);
}

TEST(async_thread, paused_handler_gets_its_event_when_resumed)
{
    bell paused(nullptr), passing(nullptr);

    ASSERT_EQ(UCS_OK, ucs_async_modify_handler(paused.fd, 0));
    paused.ring();
    ASSERT_TRUE(passing.ring_and_wait());
    EXPECT_EQ(0, paused.calls);
    ASSERT_EQ(UCS_OK, ucs_async_modify_handler(paused.fd, UCS_EVENT_SET_EVREAD));
    EXPECT_TRUE(wait_until([&] { return paused.calls == 1; }));
}

TEST(async_thread, timers_repeat_and_never_run_early)
{
    std::atomic<int> quick{0}, never{0};
    ucs_time_t start = ucs_get_time();
    int ids[2];

    ASSERT_EQ(UCS_OK, ucs_async_add_timer(UCS_ASYNC_MODE_THREAD, UCS_TIME_INFINITY, tick, &never,
                                          nullptr, &ids[0]));
    ASSERT_EQ(UCS_OK, ucs_async_add_timer(UCS_ASYNC_MODE_SIGNAL, ucs_time_from_msec(2), tick,
                                          &quick, nullptr, &ids[1]));
    EXPECT_TRUE(wait_until([&] { return quick >= 5; }));
    EXPECT_GE(ucs_get_time() - start, ucs_time_from_msec(10));
    EXPECT_EQ(UCS_OK, ucs_async_remove_handler(ids[0], 1));
    EXPECT_EQ(UCS_OK, ucs_async_remove_handler(ids[1], 1));
    EXPECT_EQ(0, never);
}

TEST(async_thread, timer_fires_once_under_its_context_at_the_time_last_set)
{
    context async;
    ucs_time_t fired_at = 0;
    alarm_clock later(nullptr), moved(&async, [&] {
        EXPECT_TRUE(ucs_async_is_blocked(&async));
        fired_at = ucs_get_time();
    });

    moved.set_in(an_hour);
    UCS_ASYNC_BLOCK(&async);
    moved.set_in(1);
    ucs_time_t when = ucs_get_time() + ucs_time_from_msec(20);
    ucs_async_timer_set(moved.timer, when);
    UCS_ASYNC_UNBLOCK(&async);

    ASSERT_TRUE(wait_until([&] { return moved.calls != 0; }));
    EXPECT_GE(fired_at, when);
    ASSERT_TRUE(later.fire_and_wait(30));
    EXPECT_EQ(1, moved.calls);
}

TEST(async_thread, overdue_timer_stopped_or_moved_under_its_context_does_not_fire)
{
    context async;
    alarm_clock stopped(&async), moved(&async), kept(&async), later(nullptr);

    UCS_ASYNC_BLOCK(&async);
    for (alarm_clock *clock : {&stopped, &moved, &kept}) {
        clock->set_in(0);
    }
    EXPECT_TRUE(later.fire_and_wait(1));
    ucs_async_timer_stop(stopped.timer);
    moved.set_in(an_hour);
    UCS_ASYNC_UNBLOCK(&async);

    EXPECT_TRUE(wait_until([&] { return kept.calls == 1; }));
    EXPECT_TRUE(later.fire_and_wait(1));
    EXPECT_EQ(0, stopped.calls + moved.calls);
}

TEST(async_thread, timer_that_falls_due_during_its_own_call_fires_again)
{
    context async;
    alarm_clock later(nullptr), again(&async, [&] {
        if (again.calls == 0) {
            again.set_in(0);
            EXPECT_TRUE(later.fire_and_wait(1));
        }
    });

    /* The first call is left to this thread, so the async thread is free during it. */
    UCS_ASYNC_BLOCK(&async);
    again.set_in(0);
    EXPECT_TRUE(wait_until([&] { return has_missed(async); }));
    UCS_ASYNC_UNBLOCK(&async);
    EXPECT_TRUE(wait_until([&] { return again.calls == 2; }));
}

TEST(async_thread, timer_that_is_always_due_starves_nothing)
{
    alarm_clock other(nullptr), eager(nullptr, [&] { ucs_async_timer_set(eager.timer, 0); });
    bell descriptor(nullptr);

    ASSERT_TRUE(eager.fire_and_wait());
    EXPECT_TRUE(other.fire_and_wait(1));
    EXPECT_TRUE(descriptor.ring_and_wait());
}

TEST(async_thread, last_timer_may_destroy_itself)
{
    size_t descriptors = open_descriptor_count();
    alarm_clock last(nullptr, [&] {
        ucs_async_timer_destroy(last.timer);
        last.timer = nullptr;
    });

    EXPECT_TRUE(last.fire_and_wait());
    EXPECT_TRUE(wait_until([&] { return open_descriptor_count() <= descriptors; }));
}

TEST(async_thread, many_timers_fire_in_the_order_of_their_deadlines)
{
    constexpr size_t count = 500;
    std::mt19937 random(1);
    std::vector<ucs_time_t> deadlines(count), fired;
    std::atomic<bool> entered{false}, all_set{false};
    std::deque<alarm_clock> clocks;
    alarm_clock last(nullptr), hold_up(nullptr, [&] {
        entered = true;
        EXPECT_TRUE(wait_until([&] { return all_set.load(); }));
    });

    hold_up.set_in(0);
    ASSERT_TRUE(wait_until([&] { return entered.load(); }));
    for (size_t i = 0; i < count; ++i) {
        clocks.emplace_back(nullptr, [&, i] { fired.push_back(deadlines[i]); });
    }

    /* A time that has passed when it is set counts as now, so start again if this was too slow. */
    ucs_time_t start;
    for (ucs_time_t lead = ucs_time_from_msec(20); !all_set; lead *= 2) {
        start = ucs_get_time() + lead;
        for (size_t step = 0; step < 4 * count; ++step) {
            size_t i = step % count;

            deadlines[i] = (random() % 4 == 0) ? UCS_TIME_INFINITY : (start + random() % 1000000);
            ucs_async_timer_set(clocks[i].timer, deadlines[i]);
        }
        all_set = ucs_get_time() < start;
    }
    ucs_async_timer_set(last.timer, start + 1000000);
    ASSERT_TRUE(wait_until([&] { return last.calls == 1; }));

    std::sort(deadlines.begin(), deadlines.end());
    deadlines.erase(std::find(deadlines.begin(), deadlines.end(), UCS_TIME_INFINITY),
                    deadlines.end());
    EXPECT_EQ(deadlines, fired);
}

TEST(async_thread, handlers_and_contending_threads_exclude_each_other)
{
    context async;
    long shared = 0;
    bell first(&async, [&] { ++shared; }), second(&async, [&] { ++shared; });
    auto contender = [&] {
        for (int i = 0; i < 20000; ++i) {
            UCS_ASYNC_BLOCK(&async);
            ++shared;
            if (i % 16 == 0) {
                ((i % 32) ? first : second).ring();
            }
            UCS_ASYNC_UNBLOCK(&async);
        }
    };
    std::thread one(contender), two(contender);

    contender();
    one.join();
    two.join();
    EXPECT_TRUE(first.ring_and_wait() && second.ring_and_wait()) << "a handler was left unarmed";
    UCS_ASYNC_BLOCK(&async);
    EXPECT_EQ(60000 + first.calls + second.calls, shared);
    UCS_ASYNC_UNBLOCK(&async);
}

TEST(async, forked_child_starts_afresh_and_leaves_the_parent_working)
{
    bell parents(nullptr);
    alarm_clock inherited(nullptr);

    inherited.set_in(an_hour);
    ASSERT_TRUE(parents.ring_and_wait());
    child_process child([&](channel &) {
        EXPECT_EQ(UCS_ERR_NO_ELEM, ucs_async_remove_handler(parents.fd, 1));
        bell own(nullptr);
        EXPECT_TRUE(own.ring_and_wait());
        inherited.set_in(0);
        EXPECT_TRUE(alarm_clock(nullptr).fire_and_wait(1));
        EXPECT_EQ(0, inherited.calls);
        ucs_async_timer_destroy(inherited.timer);
    });
    EXPECT_TRUE(child.wait());
    EXPECT_TRUE(parents.ring_and_wait());
}

TEST(async, poll_mode_runs_handlers_only_from_their_own_contexts_poll)
{
    context mine(UCS_ASYNC_MODE_POLL), other(UCS_ASYNC_MODE_POLL);
    bell rung(&mine), silent(&mine), elsewhere(&other);

    rung.ring();
    elsewhere.ring();
    ucs_async_poll(&mine);
    EXPECT_EQ(1, rung.calls);
    EXPECT_EQ(0, silent.calls + elsewhere.calls);
    ucs_async_poll(nullptr);
    EXPECT_EQ(1, elsewhere.calls);
}

TEST(async, poll_mode_fires_a_timer_once_from_a_poll)
{
    context async(UCS_ASYNC_MODE_POLL);
    alarm_clock due(&async), distant(&async), never_set(&async);

    due.set_in(0);
    distant.set_in(an_hour);
    EXPECT_EQ(0, due.calls);
    ucs_async_poll(&async);
    ucs_async_poll(&async);
    EXPECT_EQ(1, due.calls);
    EXPECT_EQ(0, distant.calls + never_set.calls);
}

TEST(async, running_out_of_descriptors_names_the_limit_and_leaks_none)
{
    child_process child([](channel &) {
        int fd = eventfd(0, 0), next = dup(fd);
        rlimit limit = {rlim_t(next) + 1, rlim_t(next) + 1};
        log_capture log;

        close(next);
        ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
        ucs_status_t status = ucs_async_set_event_handler(
            UCS_ASYNC_MODE_THREAD, fd, UCS_EVENT_SET_EVREAD, tick, nullptr, nullptr);
        EXPECT_EQ(UCS_ERR_EXCEEDS_LIMIT, status);
        EXPECT_EQ(1u, log.count("ulimit -n"));
        EXPECT_EQ(next, dup(fd));
        close(next);
        close(fd);
    });
    EXPECT_TRUE(child.wait());
}

TEST(spinlock, recursive_lock_nests_and_excludes_other_threads)
{
    ucs_recursive_spinlock_t lock;
    long shared    = 0;
    auto contender = [&] {
        for (int i = 0; i < 5000; ++i) {
            ucs_recursive_spin_lock(&lock);
            ucs_recursive_spin_lock(&lock);
            ucs_recursive_spin_unlock(&lock);
            ++shared;
            ucs_recursive_spin_unlock(&lock);
        }
    };

    ucs_recursive_spinlock_init(&lock, 0);
    std::thread other(contender);
    contender();
    other.join();
    EXPECT_EQ(10000, shared);
    ucs_recursive_spinlock_destroy(&lock);
}
