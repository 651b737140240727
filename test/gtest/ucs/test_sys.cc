/*
 * test_sys.cc - the host's facts, small helpers, logging, profiles and statistics.
 */
#include <common/old_linux.h>
#include <common/test.h>

#include <ucs/datastruct/mpool.h>
#include <ucs/debug/log.h>
#include <ucs/profile/profile.h>
#include <ucs/stats/stats.h>
#include <ucs/sys/checksum.h>
#include <ucs/sys/copy.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/topo/numa.h>
#include <ucs/type/cpu_set.h>

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An output file that is named with %p, and is removed at the end. */
struct output_file {
    ~output_file()
    {
        unlink(path.c_str());
    }

    bool contains(const std::string &part) const
    {
        char text[4096];

        return (ucs_read_file_str(text, sizeof(text), "%s", path.c_str()) > 0) &&
               (strstr(text, part.c_str()) != nullptr);
    }

    std::string stem    = testing::TempDir() + "weft-" + std::to_string(ucs_random_u64()) + "-";
    std::string setting = stem + "%p";
    std::string path    = stem + std::to_string(getpid());
};

TEST(status, survives_being_a_pointer_and_has_a_text)
{
    int object;

    EXPECT_EQ(UCS_ERR_BUSY, UCS_PTR_STATUS(UCS_STATUS_PTR(UCS_ERR_BUSY)));
    EXPECT_EQ(UCS_INPROGRESS, UCS_PTR_STATUS(&object));
    EXPECT_STREQ("Destination is unreachable", ucs_status_string(UCS_ERR_UNREACHABLE));
    EXPECT_STREQ("Unknown error -99", ucs_status_string(ucs_status_t(-99)));
}

TEST(math, is_right_at_the_edges)
{
    std::vector<int> bits;
    int bit, calls = 0;

    EXPECT_EQ(1, ucs_min(++calls, ucs_max(5, ucs_min(7, 9))));
    EXPECT_EQ(1, calls);
    EXPECT_EQ(48, ucs_align_up(25, 24));
    EXPECT_EQ(64u, ucs_roundup_pow2(64));
    EXPECT_EQ(128u, ucs_roundup_pow2(65));
    EXPECT_EQ(~0ul, UCS_MASK(64));
    ucs_for_each_bit (bit, UCS_BIT(63) | 1) {
        bits.push_back(bit);
    }
    EXPECT_EQ((std::vector<int>{0, 63}), bits);
}

TEST(cpu_set, ignores_numbers_out_of_range)
{
    ucs_cpu_set_t set;

    UCS_CPU_ZERO(&set);
    UCS_CPU_SET(UCS_CPU_SETSIZE, &set);
    EXPECT_TRUE(ucs_cpu_set_is_empty(&set));
    UCS_CPU_SET(3, &set);
    UCS_CPU_SET(700, &set);
    UCS_CPU_CLR(3, &set);
    EXPECT_EQ(700, ucs_cpu_set_find_lcs(&set));
}

TEST(checksum, is_the_standard_crc32_in_one_piece_or_two)
{
    EXPECT_EQ(0xcbf43926, ucs_crc32(0, "123456789", 9));
    EXPECT_EQ(0xcbf43926, ucs_crc32(ucs_crc32(0, "1234", 4), "56789", 5));

    const std::vector<uint8_t> bytes = pattern(3000, 1);
    uint32_t by_bytes                = 0;
    for (size_t length = 1; length <= bytes.size(); ++length) {
        by_bytes = ucs_crc32(by_bytes, &bytes[length - 1], 1);
        ASSERT_EQ(by_bytes, ucs_crc32(0, bytes.data(), length)) << length;
    }
}

TEST(string, nearest_name_is_offered_only_for_a_slip)
{
    const char *names[] = {"tcp", "posix", "sysv", "rc_verbs"};

    EXPECT_STREQ("tcp", ucs_string_nearest("TPC", names, 4));
    EXPECT_STREQ("rc_verbs", ucs_string_nearest("rcverb", names, 4));
    EXPECT_EQ(nullptr, ucs_string_nearest("cuda", names, 4));
}

TEST(sockaddr, has_size_port_text_and_equality_in_both_families)
{
    sockaddr_in v4  = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    sockaddr_in6 v6 = {AF_INET6, 0, 0, in6addr_loopback}, other = v6;
    sockaddr local = {AF_UNIX};
    char text[UCS_SOCKADDR_STRING_LEN];
    size_t size;

    ucs_sockaddr_set_port((sockaddr *)&v4, 80);
    ucs_sockaddr_set_port((sockaddr *)&v6, 443);
    EXPECT_STREQ("127.0.0.1:80", ucs_sockaddr_str((sockaddr *)&v4, text, sizeof(text)));
    EXPECT_STREQ("[::1]:443", ucs_sockaddr_str((sockaddr *)&v6, text, sizeof(text)));
    EXPECT_TRUE(ucs_sockaddr_ip_is_equal((sockaddr *)&v6, (sockaddr *)&other));
    EXPECT_FALSE(ucs_sockaddr_is_equal((sockaddr *)&v6, (sockaddr *)&other));
    EXPECT_FALSE(ucs_sockaddr_ip_is_equal((sockaddr *)&v6, (sockaddr *)&v4));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucs_sockaddr_sizeof(&local, &size));
}

TEST(sys, forked_child_shares_the_host_but_not_the_random_numbers)
{
    ucs_random_u64();
    child_process child([](channel &parent) {
        parent.send_value(ucs_get_system_id());
        parent.send_value(ucs_sys_get_ns(UCS_SYS_NS_TYPE_PID));
        parent.send_value(ucs_random_u64());
    });
    EXPECT_EQ(ucs_get_system_id(), child.recv_value<uint64_t>());
    EXPECT_EQ(ucs_sys_get_ns(UCS_SYS_NS_TYPE_PID), child.recv_value<uint64_t>());
    EXPECT_NE(ucs_random_u64(), child.recv_value<uint64_t>());
    EXPECT_NE(ucs_sys_get_ns(UCS_SYS_NS_TYPE_PID), ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET));
}

TEST(sys, random_numbers_survive_a_sandbox)
{
    child_process child([](channel &) {
        refuse_syscall(SYS_getrandom, ENOSYS);
        EXPECT_NE(ucs_random_u64(), ucs_random_u64());

        uint64_t values[3] = {};
        ucs_random_fill(values, 2);
        EXPECT_TRUE(values[0] != 0 && values[1] != 0 && values[0] != values[1]);
        EXPECT_EQ(0u, values[2]);
    });
    EXPECT_TRUE(child.wait());
}

TEST(sys, prefault_changes_no_byte_and_stops_at_a_forbidden_page_on_any_kernel)
{
    for (int variant = 0; variant < 4; variant++) {
        child_process child([&](channel &) {
            const size_t page = ucs_get_page_size();
            unsigned char resident[4];
            auto *memory = static_cast<char *>(mmap(nullptr, 4 * page, PROT_READ | PROT_WRITE,
                                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

            if (variant & 2) {
                act_as_old_linux();
            }
            memory[0] = 'x';
            ASSERT_EQ(0, mprotect(memory + (2 * page), page, PROT_READ));
            ASSERT_EQ(0, mprotect(memory + (3 * page), page, PROT_NONE));
            ucs_prefault(memory + 1, (4 * page) - 1, variant & 1);
            ASSERT_EQ(0, mincore(memory, 4 * page, resident));
            EXPECT_EQ(std::string("\1\1\1\0", 4), std::string(resident, resident + 4));
            EXPECT_EQ('x' + std::string((3 * page) - 1, 0), std::string(memory, 3 * page));
        });
        EXPECT_TRUE(child.wait()) << variant;
    }
}

TEST(sys, start_time_is_found_whatever_the_name_and_not_for_a_zombie)
{
    uint64_t own, childs;
    child_process child([](channel &parent) {
        prctl(PR_SET_NAME, "a) Z 1 (b");
        parent.send();
        parent.recv();
    });

    child.recv();
    ASSERT_EQ(UCS_OK, ucs_sys_get_proc_start_time(getpid(), &own));
    EXPECT_EQ(UCS_OK, ucs_sys_get_proc_start_time(child.pid(), &childs));
    EXPECT_LE(own, childs);
    child.send();
    EXPECT_TRUE(wait_until(
        [&] { return ucs_sys_get_proc_start_time(child.pid(), &childs) == UCS_ERR_NO_ELEM; }));
}

TEST(numa, memory_can_be_asked_for_on_the_current_node)
{
    size_t size             = ucs_get_page_size();
    void *page              = mmap(nullptr, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucs_status_t status     = ucs_numa_prefer_node(page, size, ucs_numa_current_node());
    unsigned long nodes[16] = {};
    int policy;

    syscall(SYS_get_mempolicy, &policy, nodes, 1024, page, 2 /* MPOL_F_ADDR */);
    munmap(page, size);
    if (status == UCS_ERR_UNSUPPORTED) {
        GTEST_SKIP() << "the build or the kernel has no NUMA policies";
    }
    EXPECT_NE(0u, nodes[0]);
}

TEST(log, level_that_is_off_evaluates_nothing_and_errno_is_kept)
{
    int evaluated = 0;
    log_capture log;

    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("LOG_LEVEL", "warn"));
    ucs_debug("%d", ++evaluated);
    errno = EPIPE;
    ucs_warn("broke: %m");
    EXPECT_EQ(EPIPE, errno);
    EXPECT_EQ(0, evaluated);
    EXPECT_EQ(std::vector<std::string>{"broke: Broken pipe"}, log.messages());
}

TEST(log, file_gets_a_tag_on_every_line)
{
    child_process child([](channel &) {
        output_file file;

        ucs_log_pop_handler();
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("LOG_FILE", file.setting.c_str()));
        ucs_warn("one\ntwo");
        EXPECT_TRUE(file.contains("UCX  WARN  one\n["));
        EXPECT_TRUE(file.contains("UCX  WARN  two\n"));
    });
    EXPECT_TRUE(child.wait());
}

TEST(log, full_file_is_rotated_and_the_oldest_dropped)
{
    child_process child([](channel &) {
        output_file file, newer, oldest;

        newer.path  = file.path + ".1";
        oldest.path = file.path + ".2";
        ucs_log_pop_handler();
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("LOG_FILE", file.setting.c_str()));
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("LOG_FILE_SIZE", "10"));
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("LOG_FILE_ROTATE", "2"));
        for (int i = 0; i < 4; i++) {
            ucs_warn("message %d", i);
        }
        EXPECT_TRUE(file.contains("message 3") && !file.contains("message 2"));
        EXPECT_TRUE(newer.contains("message 2"));
        EXPECT_TRUE(oldest.contains("message 1"));
        EXPECT_NE(0, access((file.path + ".3").c_str(), F_OK));
    });
    EXPECT_TRUE(child.wait());
}

TEST(profile, keeps_the_newest_events_and_names_the_end_of_a_request)
{
    ucs_profile_context_t *ctx;
    output_file file;

    ASSERT_EQ(UCS_OK,
              ucs_profile_init(UCS_BIT(UCS_PROFILE_MODE_LOG), file.setting.c_str(), 256, &ctx));
    for (const char *name : {"oldest", "b", "c", "d"}) {
        ucs_profile_add_event(ctx, 'B', name, nullptr);
    }
    ucs_profile_add_event(ctx, 'b', "send", &file);
    ucs_profile_add_event(ctx, 'e', nullptr, &file);
    ucs_profile_cleanup(ctx);
    EXPECT_TRUE(file.contains(R"({"name":"send","ph":"e")"));
    EXPECT_TRUE(file.contains("}\n]}\n"));
    EXPECT_FALSE(file.contains("oldest"));
}

TEST(stats, memory_is_reported_by_pool)
{
    ucs_mpool_params_t params;
    ucs_mpool_t pool;
    output_file file;

    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("STATS_DEST", file.setting.c_str()));
    bool kept = (ucs_stats_get_root() != nullptr);
    ucs_mpool_params_reset(&params);
    params.name      = "trial";
    params.elem_size = 8;
    ASSERT_EQ(UCS_OK, ucs_mpool_init(&params, &pool));
    ucs_mpool_put(ucs_mpool_get(&pool));
    ucs_mpool_cleanup(&pool, 1);
    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("STATS_DEST", ""));
    if (!kept) {
        GTEST_SKIP() << "needs --enable-stats";
    }
    EXPECT_TRUE(file.contains("pool trial: bytes="));
    EXPECT_TRUE(file.contains(" objects=128\n"));
}

TEST(copy, moves_every_byte_and_no_other_at_any_alignment)
{
    for (size_t change : {size_t{UCS_COPY_LONG}, size_t{8192}}) {
        const std::vector<uint8_t> source = pattern(change + 1000, 1);

        for (size_t length = change - 7; length < change + 300; length += 7) {
            for (size_t offset = 0; offset < 130; ++offset) {
                for (auto copy : {ucs_copy, ucs_copy_in_burst, ucs_copy_to_memory}) {
                    std::vector<uint8_t> copied(source.size()), expected(source.size());

                    copy(&copied[offset], &source[offset % 5], length);
                    memcpy(&expected[offset], &source[offset % 5], length);
                    ASSERT_EQ(expected, copied) << length << " bytes at " << offset;
                }
            }
        }
    }
}

TEST(copy, that_evicts_does_the_same_and_leaves_its_source_as_it_was)
{
    const std::vector<uint8_t> source = pattern(1000, 1);

    for (size_t length = 0; length < 600; ++length) {
        for (size_t offset = 0; offset < 70; ++offset) {
            std::vector<uint8_t> copied(source.size()), expected(source.size());

            ucs_copy_evicting(&copied[offset % 5], &source[offset], length);
            memcpy(&expected[offset % 5], &source[offset], length);
            ASSERT_EQ(expected, copied) << length << " bytes from " << offset;
        }
    }
    EXPECT_TRUE(pattern_check(source.data(), source.size(), 1));
}
