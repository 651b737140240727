/*
 * test_events.cc - memory events, from the wrappers and from a runtime's hook.
 */
#include <common/test.h>

#include <ucm/api/ucm.h>

#include <atomic>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <thread>
#include <tuple>
#include <unistd.h>

static std::atomic<bool> hook_reports;

/* A runtime's hook, as Open MPI has. Sanitizers unmap before they can run instrumented code. */
extern "C" __attribute__((no_sanitize("address", "thread", "undefined"))) int
munmap(void *address, size_t length) noexcept
{
    if (__atomic_load_n(reinterpret_cast<bool *>(&hook_reports), __ATOMIC_RELAXED)) {
        ucm_vm_munmap(address, length);
    }
    return reinterpret_cast<decltype(&munmap)>(dlsym(RTLD_NEXT, "munmap"))(address, length);
}

namespace
{

constexpr int mapped   = UCM_EVENT_VM_MAPPED;
constexpr int unmapped = UCM_EVENT_VM_UNMAPPED;
constexpr int optional = UCM_EVENT_FLAG_NO_INSTALL;
const size_t page      = getpagesize();

using range  = std::tuple<int, void *, size_t>;
using ranges = std::vector<range>;

void ignore(ucm_event_type_t, ucm_event_t *, void *)
{
}

/* A handler that lasts for a scope. */
class handler
{
public:
    using function = std::function<void(int, ucm_event_t &)>;

    handler(int events, int priority, function body) : body(std::move(body))
    {
        EXPECT_EQ(UCS_OK, ucm_set_event_handler(events | optional, priority, call, this));
    }

    ~handler()
    {
        unset(~0);
    }

    void unset(int events)
    {
        ucm_unset_event_handler(events, call, this);
    }

private:
    static void call(ucm_event_type_t type, ucm_event_t *event, void *self)
    {
        static_cast<handler *>(self)->body(type, *event);
    }

    function body;
};

char *map_pages(size_t count, void *at = nullptr)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
    return static_cast<char *>(ucm_mmap(at, count * page, PROT_READ | PROT_WRITE, flags, -1, 0));
}

class memory_events : public testing::Test
{
protected:
    memory_events()
    {
        seen.reserve(16);
    }

    ~memory_events() override
    {
        hook_reports = false;
        ucm_unset_external_event(~0);
    }

    ranges take()
    {
        ranges taken = seen;
        seen.clear();
        return taken;
    }

    ranges seen;
    handler recorder{mapped | unmapped, 0, [this](int type, ucm_event_t &event) {
                         seen.emplace_back(type, event.vm_mapped.address, event.vm_mapped.size);
                     }};
};

TEST_F(memory_events, mapping_calls_report_what_comes_and_goes)
{
    char *base = map_pages(4);
    EXPECT_EQ((ranges{{mapped, base, 4 * page}}), take());

    map_pages(1, base);
    EXPECT_EQ((ranges{{unmapped, base, page}, {mapped, base, page}}), take());

    char *end = base + 2 * page;
    base[0]   = 42;
    ASSERT_EQ(end, ucm_mremap(base, page, 2 * page, MREMAP_MAYMOVE | MREMAP_FIXED, end));
    EXPECT_EQ(42, end[0]);
    EXPECT_EQ((ranges{{unmapped, base, page}, {unmapped, end, 2 * page}, {mapped, end, 2 * page}}),
              take());

    EXPECT_EQ(0, ucm_madvise(end, page, MADV_WILLNEED));
    EXPECT_EQ(0, ucm_madvise(end, page, MADV_DONTNEED));
    EXPECT_EQ(0, ucm_munmap(base + page, 3 * page));
    EXPECT_EQ((ranges{{unmapped, end, page}, {unmapped, base + page, 3 * page}}), take());
}

TEST_F(memory_events, a_detached_segment_is_reported_whole)
{
    int id = shmget(IPC_PRIVATE, 3 * page, 0600);
    ASSERT_GE(id, 0);
    void *base = ucm_shmat(id, nullptr, 0);
    shmctl(id, IPC_RMID, nullptr);
    ASSERT_EQ(0, mprotect(base, page, PROT_READ)) << "this splits the mapping in two";

    EXPECT_EQ(0, ucm_shmdt(base));
    EXPECT_EQ((ranges{{mapped, base, 3 * page}, {unmapped, base, 3 * page}}), take());
}

TEST_F(memory_events, moving_the_break_is_reported)
{
    /* In a child, where no other thread's malloc moves it too. */
    child_process child([this](channel &) {
        char *end = static_cast<char *>(ucm_sbrk(2 * static_cast<intptr_t>(page)));
        ucm_sbrk(-static_cast<intptr_t>(page));
        ucm_brk(end + 3 * page);
        ucm_brk(end);
        EXPECT_EQ((ranges{{mapped, end, 2 * page},
                          {unmapped, end + page, page},
                          {mapped, end + page, 2 * page},
                          {unmapped, end, 3 * page}}),
                  take());
    });
}

TEST_F(memory_events, orig_calls_raise_nothing)
{
    void *base = ucm_orig_mmap(nullptr, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(MAP_FAILED, base);
    EXPECT_EQ(0, ucm_orig_madvise(base, page, MADV_DONTNEED));
    EXPECT_EQ(0, ucm_orig_munmap(base, page));
    EXPECT_EQ(ranges{}, take());
}

TEST_F(memory_events, a_failed_call_keeps_its_errno_and_maps_nothing)
{
    handler spoiler(UCM_EVENT_MMAP, 0, [](int, ucm_event_t &) { errno = EPIPE; });

    EXPECT_EQ(MAP_FAILED, ucm_mmap(nullptr, page, PROT_READ, MAP_SHARED, -1, 0));
    EXPECT_EQ(EBADF, errno);
    EXPECT_EQ(ranges{}, take());
}

TEST_F(memory_events, handlers_run_by_priority_around_the_call)
{
    std::string order;
    auto note = [&](char name) {
        return [&order, name](int, ucm_event_t &event) {
            order += {name, event.mmap.result == MAP_FAILED ? '-' : '+'};
        };
    };
    handler d(UCM_EVENT_MMAP, 5, note('d')), b(UCM_EVENT_MMAP, 0, note('b'));
    handler a(UCM_EVENT_MMAP, -1, note('a')), c(UCM_EVENT_MMAP, 0, note('c'));

    ucm_munmap(map_pages(1), page);
    EXPECT_EQ("a-b+c+d+", order);
}

TEST_F(memory_events, a_handler_may_take_the_place_of_the_call)
{
    char *base = map_pages(1);
    base[0]    = 42;
    {
        handler keeper(UCM_EVENT_MUNMAP, -1, [](int, ucm_event_t &e) { e.munmap.result = 0; });
        EXPECT_EQ(0, ucm_munmap(base, page));
    }
    EXPECT_EQ(42, base[0]);
    ucm_munmap(base, page);
}

TEST_F(memory_events, unsetting_one_event_keeps_the_others)
{
    recorder.unset(mapped);
    ucm_vm_mmap(this, 1);
    ucm_vm_munmap(this, 2);
    EXPECT_EQ((ranges{{unmapped, this, 2}}), take());
}

TEST_F(memory_events, a_handler_that_would_miss_events_is_refused)
{
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucm_set_event_handler(unmapped, 0, ignore, nullptr));
    EXPECT_EQ(UCS_OK, ucm_test_events(unmapped)) << "nothing depends on the event";
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucm_set_event_handler(1 << 30, 0, ignore, nullptr));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucm_set_event_handler(optional, 0, nullptr, nullptr));
}

TEST_F(memory_events, a_runtime_is_believed_only_once_its_reports_arrive)
{
    hook_reports = true;
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucm_test_external_events(unmapped));

    ucm_set_external_event(unmapped);
    ASSERT_EQ(UCS_OK, ucm_set_event_handler(unmapped, 0, ignore, nullptr));
    EXPECT_EQ(UCS_OK, ucm_test_external_events(unmapped));
    EXPECT_EQ(UCS_OK, ucm_test_events(unmapped));

    hook_reports = false;
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucm_test_external_events(unmapped));
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucm_test_events(unmapped));
    ucm_unset_event_handler(unmapped, ignore, nullptr);
}

TEST(memory_events_threads, reports_nest_while_handlers_come_and_go)
{
    std::atomic<bool> done{false};
    handler nester(unmapped, 0, [](int, ucm_event_t &event) {
        if (event.vm_unmapped.size > 0) {
            ucm_vm_munmap(nullptr, event.vm_unmapped.size - 1);
        }
    });
    std::thread reporter([&] {
        while (!done) {
            ucm_vm_munmap(nullptr, 3);
            std::this_thread::yield();
        }
    });

    for (int i = 0; i < 50; i++) {
        std::atomic<int> calls{0};
        handler counter(unmapped, 1, [&](int, ucm_event_t &) { calls++; });
        EXPECT_TRUE(wait_until([&] { return calls > 0; }));
        counter.unset(unmapped);
        EXPECT_EQ(0, calls % 4) << "unsetting did not wait for the report under way";
    }
    done = true;
    reporter.join();
}

} // namespace
