/*
 * test_mm_placement.cc - where shared memory lands. contrib/verbs-check supplies a machine with the
 * two NUMA nodes and the huge pages that this takes.
 */
#include "mm_node.h"

#include <fstream>
#include <map>
#include <memory>
#include <sched.h>
#include <set>
#include <sys/syscall.h>
#include <unistd.h>

MM_TEST_SUITE(mm_placement);

/* Moves this thread to the CPU and returns its node, or -1 if that is not allowed. */
static int move_to(int cpu)
{
    cpu_set_t set;
    unsigned node;

    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return (sched_setaffinity(0, sizeof(set), &set) == 0 &&
            syscall(SYS_getcpu, nullptr, &node, nullptr) == 0)
               ? node
               : -1;
}

static int node_of(void *address)
{
    int node = -1;

    syscall(SYS_move_pages, 0, 1, &address, nullptr, &node, 0);
    return node;
}

/* In KiB, from the kernel's description of the mapping that holds the address. */
static size_t page_size_of(const void *address)
{
    std::ifstream smaps("/proc/self/smaps");
    uintptr_t start, end;
    bool inside = false;
    size_t size;

    for (std::string line; std::getline(smaps, line);) {
        if (sscanf(line.c_str(), "%lx-%lx ", &start, &end) == 2) {
            inside = start <= uintptr_t(address) && uintptr_t(address) < end;
        } else if (inside && sscanf(line.c_str(), "KernelPageSize: %zu", &size) == 1) {
            return size;
        }
    }
    return 0;
}

/* What the function says of the places where a short and a long message are received. */
static std::set<size_t> inspect_messages(mm_node &receiver, uct_ep_h ep,
                                         const std::function<size_t(void *)> &inspect)
{
    std::set<size_t> results;
    size_t count = 0;

    receiver.handler = [&](void *data, size_t length, unsigned) {
        results.insert(inspect(static_cast<char *>(data) + length - 1));
        ++count;
        return UCS_OK;
    };
    auto pack = [](void *dest, void *) { return pattern_fill(dest, 8000, 1), size_t(8000); };
    EXPECT_EQ(UCS_OK, mm_node::send(ep, 0));
    EXPECT_EQ(8000, uct_ep_am_bcopy(ep, mm_node::plain_id, pack, nullptr, 0));
    EXPECT_TRUE(receiver.progress_until([&] { return count == 2; }));
    return results;
}

TEST_P(mm_placement, receive_memory_is_on_the_receivers_node)
{
    std::map<int, int> cpu_of_node;
    cpu_set_t allowed;

    ASSERT_EQ(0, sched_getaffinity(0, sizeof(allowed), &allowed));
    std::shared_ptr<void> restore(nullptr,
                                  [&](void *) { sched_setaffinity(0, sizeof(allowed), &allowed); });
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) {
            cpu_of_node[move_to(cpu)] = cpu;
        }
    }
    if (cpu_of_node.size() < 2) {
        GTEST_SKIP() << "this machine has one NUMA node";
    }

    int cpus[] = {cpu_of_node.begin()->second, cpu_of_node.rbegin()->second};
    for (int turn = 0; turn < 2; ++turn) {
        size_t home = move_to(cpus[turn]);
        mm_node receiver(GetParam());

        move_to(cpus[!turn]);
        mm_node sender(GetParam());
        EXPECT_EQ(std::set{home},
                  inspect_messages(receiver, sender.connect(receiver.address()), node_of));
    }
}

TEST_P(mm_placement, hugetlb_mode_decides_the_page_size)
{
    std::ifstream meminfo("/proc/meminfo");
    size_t free_pages = 0, huge_size = 0;

    for (std::string line; std::getline(meminfo, line);) {
        sscanf(line.c_str(), "HugePages_Free: %zu", &free_pages);
        sscanf(line.c_str(), "Hugepagesize: %zu", &huge_size);
    }
    if (free_pages < 32) {
        GTEST_SKIP() << "this machine has too few huge pages (vm.nr_hugepages)";
    }

    for (std::string mode : {"y", "try", "n"}) {
        scoped_env setting("UCX_MM_HUGETLB_MODE", mode);
        mm_node node(GetParam());
        size_t expected = (mode == "n") ? getpagesize() / 1024 : huge_size;

        EXPECT_EQ(std::set{expected},
                  inspect_messages(node, node.connect(node.address()), page_size_of))
            << mode;
    }
}
