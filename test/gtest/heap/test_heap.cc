/*
 * test_heap.cc - a program on the shared heap cannot tell.
 */
#include "mappings.h"

#include <tools/tool.h>

#include <algorithm>
#include <fcntl.h>
#include <filesystem>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>

namespace
{
constexpr size_t largest_private = 1024;

size_t file_bytes()
{
    struct stat status;

    REQUIRE(fstat(heap_descriptor(), &status) == 0);
    return status.st_blocks * 512;
}

bool is_all(const char *start, size_t size, char value)
{
    return start[0] == value && memcmp(start, start + 1, size - 1) == 0;
}

void set_limit(int resource, rlim_t value)
{
    rlimit limit;

    REQUIRE(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value;
    REQUIRE(setrlimit(resource, &limit) == 0);
}

/* Each side writes after the fork, and must not see the other's bytes. */
void expect_private_snapshot(const std::function<void()> &also_in_child = [] {})
{
    block data(memset(malloc(3 * MiB), 'a', 3 * MiB));
    child_process forked([&](channel &parent) {
        parent.recv();
        EXPECT_TRUE(is_all(data.get(), 3 * MiB, 'a'));
        memset(data.get(), 'c', 3 * MiB);
        also_in_child();
    });

    memset(data.get(), 'p', 3 * MiB);
    forked.send();
    forked.wait();
    EXPECT_TRUE(is_all(data.get(), 3 * MiB, 'p'));
}

int status_of(pid_t pid)
{
    int status = -1;

    waitpid(pid, &status, 0);
    return status;
}

/* Registered before any constructor of a library has run. */
char *written_at_fork;

void write_at_fork()
{
    if (written_at_fork != nullptr) {
        *written_at_fork = 'c';
    }
}

void allocate_at_fork()
{
    void *volatile address = malloc(MiB);

    free(address);
}

void register_early()
{
    pthread_atfork(allocate_at_fork, allocate_at_fork, allocate_at_fork);
    pthread_atfork(nullptr, nullptr, write_at_fork);
}

__attribute__((section(".preinit_array"), used)) void (*const early)() = register_early;

outcome probe(const std::function<bool()> &prepare)
{
    return tool("WEFT_HEAP_PROBE=1 LD_PRELOAD=" + build_folder() + "/.libs/libweft-heap.so true",
                "", prepare)
        .wait();
}
} // namespace

TEST(heap, shares_blocks_above_a_kibibyte_from_every_call)
{
    for (size_t size : {size_t(1), largest_private, largest_private + 1, 100 * KiB, 40 * MiB}) {
        void *aligned = nullptr;
        ASSERT_EQ(0, posix_memalign(&aligned, 64, size));
        for (void *address : {malloc(size), calloc(size, 1), realloc(malloc(8), size),
                              realloc(malloc(50 * MiB), size), aligned, memalign(32, size)}) {
            EXPECT_EQ(size > largest_private, mapping_of(address).is_heap) << size;
            EXPECT_GE(malloc_usable_size(address), size);
            free(address);
        }
    }
    EXPECT_TRUE(mapping_of(std::vector<int>(1000).data()).is_heap);
}

TEST(heap, aligns_as_asked)
{
    for (size_t alignment = 8; alignment <= 16 * MiB; alignment *= 2) {
        for (size_t size : {size_t(0), size_t(100), 3 * alignment}) {
            block data(aligned_alloc(alignment, size));
            ASSERT_NE(nullptr, data);
            EXPECT_EQ(0u, uintptr_t(data.get()) % alignment);
        }
    }

    const size_t page   = getpagesize();
    volatile size_t odd = 24;
    void *untouched     = &untouched;
    EXPECT_EQ(0u, uintptr_t(block(valloc(1)).get()) % page);
    EXPECT_GE(malloc_usable_size(block(pvalloc(page + 1)).get()), 2 * page);
    EXPECT_EQ(0u, uintptr_t(block(memalign(odd, 1)).get()) % 32);
    EXPECT_EQ(EINVAL, posix_memalign(&untouched, odd, 8));
    EXPECT_EQ(&untouched, untouched);
}

TEST(heap, realloc_keeps_the_bytes_and_calloc_clears_them)
{
    char *data  = static_cast<char *>(malloc(1));
    size_t kept = 0;

    for (size_t size : {size_t(900), 2 * KiB, MiB, 40 * MiB, 5 * KiB, size_t(10)}) {
        data = static_cast<char *>(realloc(data, size));
        EXPECT_TRUE(pattern_check(data, std::min(kept, size), 7));
        pattern_fill(data, kept = std::min(size, MiB), 7);
    }
    free(data);

    for (size_t size : {2 * KiB, 100 * KiB, 4 * MiB, 40 * MiB}) {
        free(memset(malloc(size), 1, size));
        EXPECT_TRUE(is_all(block(calloc(1, size)).get(), size, 0)) << size;
    }
}

TEST(heap, refuses_what_the_system_would_and_free_keeps_errno)
{
    block kept(memset(malloc(MiB), 'k', MiB));

    for (volatile size_t size : {size_t(1) << 41, size_t(1) << 50, SIZE_MAX}) {
        void *plain = mmap(nullptr, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (plain != MAP_FAILED) {
            munmap(plain, size);
            continue;
        }
        errno = 0;
        EXPECT_EQ(nullptr, block(malloc(size)));
        EXPECT_EQ(ENOMEM, errno);
        EXPECT_EQ(nullptr, block(calloc(size, 4)));
        EXPECT_EQ(nullptr, block(realloc(kept.get(), size)));
    }
    EXPECT_TRUE(is_all(kept.get(), MiB, 'k'));

    void *large = malloc(64 * MiB);
    errno       = EDOM;
    free(large);
    EXPECT_EQ(EDOM, errno);
}

TEST(heap, takes_memory_when_touched_and_gives_it_back_when_freed)
{
    malloc_trim(0);
    const size_t before = file_bytes();
    block sparse(calloc(200, MiB));
    EXPECT_LT(file_bytes(), before + 8 * MiB);

    block large(memset(malloc(48 * MiB), 1, 48 * MiB));
    EXPECT_GT(file_bytes(), before + 40 * MiB);
    large.reset();
    EXPECT_LT(file_bytes(), before + 8 * MiB);

    free(memset(malloc(16 * MiB), 1, 16 * MiB));
    malloc_trim(0);
    EXPECT_LT(file_bytes(), before + 8 * MiB);
}

TEST(heap, a_core_file_takes_blocks_in_use_and_no_large_free_range)
{
    char *address = static_cast<char *>(malloc(64 * MiB));
    auto middle   = uintptr_t(address) + 32 * MiB;

    EXPECT_TRUE(mapping_of(reinterpret_cast<void *>(middle)).is_dumped);
    free(address);
    EXPECT_FALSE(mapping_of(reinterpret_cast<void *>(middle)).is_dumped);
    in_child([&] { EXPECT_FALSE(mapping_of(reinterpret_cast<void *>(middle)).is_dumped); });

    block untouched(malloc(64 * MiB));
    EXPECT_TRUE(mapping_of(untouched.get() + 32 * MiB).is_dumped);
    in_child([&] { EXPECT_TRUE(mapping_of(untouched.get() + 32 * MiB).is_dumped); });
}

TEST(heap, a_child_gets_a_snapshot_and_a_shared_heap_of_its_own)
{
    const ino_t parents = mapping_of(block(malloc(MiB)).get()).inode;
    block sparse(calloc(200, MiB));

    expect_private_snapshot([&] {
        EXPECT_TRUE(mapping_of(block(malloc(100 * MiB)).get()).is_heap);
        for (const mapping &each : mappings()) {
            EXPECT_FALSE(each.is_heap && each.inode == parents);
        }
        EXPECT_LT(file_bytes(), 100 * MiB);
        expect_private_snapshot();
    });
    EXPECT_LT(file_bytes(), 100 * MiB);
}

TEST(heap, the_earliest_fork_handlers_may_allocate_and_write_to_the_childs_copy)
{
    block data(memset(malloc(MiB), 'p', MiB));

    written_at_fork = data.get();
    in_child([&] { EXPECT_EQ('c', *data); });
    written_at_fork = nullptr;
    EXPECT_EQ('p', *data);
}

TEST(heap, a_child_keeps_the_protection_of_pages)
{
    const size_t page = getpagesize();
    block data(memset(valloc(2 * page), 'g', 2 * page));

    ASSERT_EQ(0, mprotect(data.get(), page, PROT_NONE));
    in_child([&] {
        EXPECT_EQ("---s", mapping_of(data.get()).access);
        ASSERT_EQ(0, mprotect(data.get(), page, PROT_READ));
        EXPECT_TRUE(is_all(data.get(), 2 * page, 'g'));
    });
    ASSERT_EQ(0, mprotect(data.get(), page, PROT_READ | PROT_WRITE));
}

TEST(heap, a_coroutine_may_fork_from_a_stack_that_it_allocated)
{
    static int status;
    ucontext_t caller, coroutine;
    block stack(malloc(256 * KiB));

    getcontext(&coroutine);
    coroutine.uc_link  = &caller;
    coroutine.uc_stack = {stack.get(), 0, 256 * KiB};
    makecontext(
        &coroutine,
        [] {
            volatile int local = 1;
            pid_t pid          = fork();
            if (pid == 0) {
                local = local + 4;
                _exit(local);
            }
            status = status_of(pid);
            status = WIFEXITED(status) ? 10 * WEXITSTATUS(status) + local : -1;
        },
        0);
    swapcontext(&caller, &coroutine);
    EXPECT_EQ(51, status);
}

TEST(heap, a_thread_that_is_given_a_block_for_its_stack_gets_a_private_one_and_may_fork)
{
    block stack(valloc(16 * MiB));
    pages earlier(MiB);
    auto body = [](void *) -> void * {
        volatile char deep[12 * MiB];

        deep[0] = 1;
        EXPECT_FALSE(mapping_of(reinterpret_cast<void *>(pthread_self())).is_heap);
        in_child([&] { deep[0] = 2; });
        EXPECT_EQ(1, deep[0]);
        return nullptr;
    };

    for (bool had_stack : {false, true}) {
        pthread_attr_t attributes;
        pthread_t thread;

        pthread_attr_init(&attributes);
        if (had_stack) {
            ASSERT_EQ(0, pthread_attr_setstack(&attributes, earlier.base, earlier.size));
        }
        ASSERT_EQ(0, pthread_attr_setstack(&attributes, stack.get(), 16 * MiB));
        ASSERT_EQ(0, pthread_create(&thread, &attributes, body, nullptr));
        pthread_join(thread, nullptr);
        pthread_attr_destroy(&attributes);
    }
}

TEST(heap, threads_allocate_and_use_streams_while_another_forks)
{
    std::atomic<bool> is_over{false};
    std::vector<std::thread> threads;

    for (unsigned seed = 1; seed <= 3; ++seed) {
        threads.emplace_back([&, seed] {
            std::deque<std::pair<block, size_t>> live;
            FILE *stream = fopen("/dev/null", "w");
            for (dice roll(seed); !is_over; sched_yield()) {
                size_t size = 1 + roll.size();
                live.emplace_back(block(memset(malloc(size), int(seed), size)), size);
                fprintf(stream, "%zu", size);
                if (live.size() > 10) {
                    EXPECT_TRUE(is_all(live[0].first.get(), live[0].second, char(seed)));
                    live.pop_front();
                }
            }
            fclose(stream);
        });
    }
    for (int i = 0; i < 10; ++i) {
        pid_t pid = fork();
        if (pid == 0) {
            for (size_t size = 1; size < MiB; size *= 2) {
                free(memset(malloc(size), 9, size));
            }
            _exit(0);
        }
        EXPECT_EQ(0, status_of(pid));
    }
    is_over = true;
    std::for_each(threads.begin(), threads.end(), [](std::thread &each) { each.join(); });
}

TEST(heap, commands_run_and_inherit_no_descriptor_of_it)
{
    char line[16] = "";

    EXPECT_EQ(3, WEXITSTATUS(system("exit 3")));
    FILE *command = popen("ls -l /proc/self/fd | grep -c weft-heap", "r");
    EXPECT_STREQ("0\n", fgets(line, sizeof(line), command));
    pclose(command);
}

TEST(heap, outlives_its_descriptor_and_leaves_the_next_user_of_the_number_alone)
{
    in_child([] {
        int number = heap_descriptor();
        ASSERT_EQ(number, dup2(open("/dev/null", O_RDONLY), number));
        EXPECT_TRUE(mapping_of(block(malloc(200 * MiB)).get()).is_heap);
        expect_private_snapshot([&] { EXPECT_EQ(0, fcntl(number, F_GETFD)); });
    });
}

TEST(heap, a_child_that_can_have_no_file_gets_a_private_copy)
{
    in_child([] {
        set_limit(RLIMIT_FSIZE, MiB);
        expect_private_snapshot([] {
            free(memset(malloc(40 * MiB), 1, 40 * MiB));
            block data(calloc(40, MiB));
            EXPECT_FALSE(mapping_of(data.get()).is_heap);
            EXPECT_TRUE(is_all(data.get(), 40 * MiB, 0));
            expect_private_snapshot();
        });
    });
}

TEST(heap, blocks_are_private_once_the_file_is_full)
{
    in_child([] {
        uintptr_t start = UINTPTR_MAX, end = 0;
        for (const mapping &each : mappings()) {
            start = each.is_heap ? std::min(start, each.start) : start;
            end   = each.is_heap ? std::max(end, each.end) : end;
        }
        set_limit(RLIMIT_FSIZE, end - start + 64 * MiB);
        in_child([&] {
            std::vector<block> blocks;
            do {
                ASSERT_LT(blocks.size() * 32 * MiB, end - start + 128 * MiB);
                blocks.emplace_back(malloc(32 * MiB)).get()[32 * MiB - 1] = 1;
            } while (mapping_of(blocks.back().get()).is_heap);
            EXPECT_GT(blocks.size(), 1u);
        });
    });
}

TEST(heap, a_fork_fails_if_there_is_no_room_for_the_copy)
{
    in_child([] {
        block large(malloc(200 * MiB));
        size_t pages_mapped = 0;

        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        std::ifstream("/proc/self/statm") >> pages_mapped;
        set_limit(RLIMIT_AS, pages_mapped * getpagesize() + 100 * MiB);
        pid_t pid = fork();
        if (pid == 0) {
            _exit(0);
        }
        EXPECT_TRUE(pid == -1 && errno == ENOMEM);
        EXPECT_EQ(-1, waitpid(-1, nullptr, 0));

        set_limit(RLIMIT_AS, 3 * pages_mapped * getpagesize() + 100 * MiB);
        expect_private_snapshot();
    });
}

TEST(heap, a_mapping_over_a_block_reaches_a_child_and_is_left_alone_by_free)
{
    in_child([] {
        int file     = memfd_create("overlay", 0);
        char *large  = static_cast<char *>(memset(valloc(40 * MiB), 'h', 40 * MiB));
        int own_file = heap_descriptor();
        struct stat before, after;
        char kept = 0;

        ASSERT_EQ(0, ftruncate(file, MiB));
        ASSERT_EQ(large + MiB,
                  mmap(large + MiB, MiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0));
        memset(large + MiB, 'o', MiB);
        in_child([&] {
            EXPECT_TRUE(is_all(large, MiB, 'h') && is_all(large + MiB, MiB, 'o') &&
                        is_all(large + 2 * MiB, 38 * MiB, 'h'));
            large[0] = large[2 * MiB] = 'c';
        });
        EXPECT_TRUE(large[0] == 'h' && large[2 * MiB] == 'h');

        ASSERT_EQ(0, fstat(own_file, &before));
        free(large);
        malloc_trim(0);
        ASSERT_EQ(0, fstat(own_file, &after));
        EXPECT_GE(size_t(before.st_blocks - after.st_blocks) * 512, 39 * MiB);

        block later(memset(malloc(40 * MiB), 'l', 40 * MiB));
        EXPECT_FALSE(mapping_of(later.get()).is_heap);
        EXPECT_EQ(1, pread(file, &kept, 1, 0));
        EXPECT_EQ('o', kept);
    });
}

TEST(heap, a_program_with_a_jemalloc_of_its_own_runs_without_it)
{
    auto run = [](const std::string &preloads) {
        return tool("LD_PRELOAD=" + preloads + " cat /proc/self/maps").wait();
    };

    if (!contains(run("libjemalloc.so.2").out, "libjemalloc")) {
        GTEST_SKIP() << "there is no shared jemalloc";
    }

    const std::string heap = build_folder() + "/.libs/libweft-heap.so";
    outcome both           = run(heap + ":libjemalloc.so.2");
    EXPECT_TRUE(contains(run(heap).out, "libweft-heap"));
    EXPECT_TRUE(contains(both.out, "libjemalloc") && !contains(both.out, "libweft-heap"));
    EXPECT_TRUE(contains(both.err, "running without a shared heap")) << both.err;
}

TEST(heap, its_thread_ends_with_the_last_context)
{
    auto count_keepers = [] {
        size_t count = 0;
        for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;
            std::ifstream(task.path() / "comm") >> name;
            count += name == "weft-heap";
        }
        return count;
    };

    in_child([&] {
        configure("TLS", "posix");
        for (int i = 0; i < 2; ++i) {
            {
                node first;
                std::make_unique<node>().reset();
                EXPECT_TRUE(wait_until([&] { return count_keepers() == 1; }));
            }
            EXPECT_TRUE(wait_until([&] { return count_keepers() == 0; }));
        }
    });
}

TEST(heap, says_why_it_cannot_start)
{
    auto with_file_limit = [](rlim_t limit) {
        return probe([=] { return set_limit(RLIMIT_FSIZE, limit), true; }).out;
    };

    EXPECT_EQ("ok\n", with_file_limit(64 * MiB));
    EXPECT_EQ("ulimit -f is below 64 MiB\n", with_file_limit(64 * MiB - 1));
    EXPECT_EQ("ok\n", probe([] { return set_limit(RLIMIT_AS, 200 * MiB), true; }).out);

    SKIP_WITHOUT_SECCOMP();
    EXPECT_EQ("memfd_create() is refused\n",
              probe([] { return refuse_syscall(SYS_memfd_create, EPERM); }).out);
}

TEST(heap, a_chunk_that_is_all_in_use_becomes_a_huge_page)
{
    constexpr int collapse = 25;
    block trial(memset(aligned_alloc(2 * MiB, 2 * MiB), 1, 2 * MiB));
    std::string mode;

    std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), mode);
    if (contains(mode, "[never]") || madvise(trial.get(), 2 * MiB, collapse) != 0) {
        GTEST_SKIP() << "it takes transparent huge pages, and Linux 6.1";
    }
    in_child([] {
        block data(aligned_alloc(2 * MiB, 64 * MiB));
        memset(data.get(), 1, 34 * MiB);
        configure("TLS", "posix");
        node starts_the_keeper;

        EXPECT_TRUE(wait_until([&] {
            usleep(50000);
            return is_all(data.get(), 34 * MiB, 1) && mapping_of(data.get()).huge_kb >= 32 * KiB;
        }));
        unsigned char is_resident = 1;
        EXPECT_EQ(0, mincore(data.get() + 50 * MiB, 1, &is_resident));
        EXPECT_EQ(0, is_resident & 1);
    });
}
