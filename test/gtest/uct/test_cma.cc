/*
 * test_cma.cc - segments, and each way in which the kernel can cut a copy short or refuse it.
 */
#include "uct_test.h"

#include <ucs/config/global_opts.h>

#include <cstring>
#include <fstream>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr size_t segment = 4096;

class uct_cma : public uct_test
{
protected:
    void SetUp() override
    {
        options options;
        options.config["SEG_SIZE"] = std::to_string(segment);
        start(options);
    }

    void TearDown() override
    {
        ucs_global_opts.log_component.log_level = saved_level;
    }

    /* A forked child has the target at the same address. */
    ucs_status_t put(uct_ep_h on, size_t length, uct_completion_t *comp = nullptr, size_t at = 0)
    {
        uct_iov_t iov = {source.data(), length, nullptr, 0, 1};
        return uct_ep_put_zcopy(on, &iov, 1, uintptr_t(target.data() + at), 0, comp);
    }

    static void serve(channel &parent)
    {
        entity own(GetParam());
        own.connect(parent);
        wait_until([&] { return parent.readable(); });
    }

    size_t bytes_written() const
    {
        return target.find_last_not_of('\0') + 1;
    }

    bool progress_queue_is_empty() const
    {
        return sender->worker->progress_q.fast_elems[0].cb == nullptr;
    }

    std::string source          = std::string(16 * segment, 'x');
    std::string target          = std::string(16 * segment, '\0');
    ucs_log_level_t saved_level = ucs_global_opts.log_component.log_level;
};

TEST_P(uct_cma, address_is_small_and_endpoints_hold_no_descriptor)
{
    size_t before = open_descriptor_count();

    EXPECT_LE(sender->attr.device_addr_len + sender->attr.iface_addr_len, 20u);
    EXPECT_STATUS(UCS_OK, uct_ep_check(sender->connect(*receiver), 0, nullptr));
    EXPECT_EQ(before, open_descriptor_count());
}

TEST_P(uct_cma, long_transfer_takes_a_segment_per_progress_call)
{
    completion comp;

    EXPECT_TRUE(progress_queue_is_empty());
    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 3 * segment + 1, &comp));
    for (size_t i = 0; i <= 3; i++) {
        EXPECT_EQ(i * segment, bytes_written());
        EXPECT_EQ(0u, comp.calls);
        EXPECT_STATUS(UCS_ERR_BUSY, uct_iface_event_arm(sender->iface, UCT_EVENT_SEND_COMP));
        EXPECT_STATUS(UCS_INPROGRESS, uct_iface_flush(sender->iface, 0, nullptr));
        EXPECT_EQ(1u, sender->progress());
    }
    EXPECT_EQ(3 * segment + 1, bytes_written());
    EXPECT_EQ(1u, comp.calls);
    EXPECT_TRUE(progress_queue_is_empty());
}

TEST_P(uct_cma, endpoints_take_turns_and_each_keeps_its_order)
{
    completion hog, behind, other;

    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 16 * segment, &hog));
    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 1, &behind));
    ASSERT_STATUS(UCS_INPROGRESS, put(sender->connect(*receiver), 2 * segment, &other));
    ASSERT_TRUE(progress_until([&] { return other.calls == 1; }));
    EXPECT_EQ(0u, hog.calls);
    ASSERT_TRUE(progress_until([&] { return hog.calls == 1; }));
    EXPECT_EQ(0u, behind.calls);
    EXPECT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_EQ(1u, behind.calls);
}

TEST_P(uct_cma, segments_cut_through_scattered_buffers)
{
    std::vector<std::string> parts;
    std::vector<uct_iov_t> iov;
    size_t total = 0;

    for (size_t length : {1, 0, 4095, 4097, 0, 9000, 3}) {
        parts.emplace_back(length, '\0');
    }
    for (std::string &part : parts) {
        iov.push_back({part.data(), part.size(), nullptr, 0, 1});
    }
    pattern_fill(target.data(), target.size(), 1);
    ASSERT_STATUS(UCS_OK, sender->complete([&](uct_completion_t *comp) {
        return uct_ep_get_zcopy(ep, iov.data(), iov.size(), uintptr_t(target.data()), 0, comp);
    }));
    for (const std::string &part : parts) {
        EXPECT_TRUE(part == target.substr(total, part.size())) << "at " << total;
        total += part.size();
    }
}

TEST_P(uct_cma, too_many_buffers_are_refused)
{
    std::vector<uct_iov_t> iov(sender->attr.cap.put.max_iov + 1, {source.data(), 1, nullptr, 0, 1});
    log_capture log;

    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_ep_put_zcopy(ep, iov.data(), iov.size(),
                                                          uintptr_t(target.data()), 0, nullptr));
    EXPECT_EQ(0u, bytes_written());
}

TEST_P(uct_cma, cancel_and_destroy_stop_a_transfer_midway)
{
    uct_ep_h second = sender->connect(*receiver);
    completion cancelled, flush, destroyed;

    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 4 * segment, &cancelled));
    ASSERT_STATUS(UCS_INPROGRESS, uct_ep_flush(ep, 0, &flush));
    ASSERT_STATUS(UCS_INPROGRESS, put(second, 4 * segment, &destroyed));
    sender->progress();
    ASSERT_STATUS(UCS_OK, uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr));
    EXPECT_STATUS(UCS_ERR_CANCELED, cancelled.status);
    EXPECT_STATUS(UCS_ERR_CANCELED, flush.status);
    sender->destroy(second);
    EXPECT_STATUS(UCS_ERR_CANCELED, destroyed.status);

    settle();
    EXPECT_EQ(segment, bytes_written());
    EXPECT_EQ(3u, cancelled.calls + flush.calls + destroyed.calls);
    EXPECT_TRUE(sender->errors.empty());
}

TEST_P(uct_cma, completion_may_destroy_its_endpoint)
{
    static std::function<void()> destroy;
    uct_completion_t first = {[](uct_completion_t *) { destroy(); }, 1, UCS_OK};
    completion second;

    destroy = [&] { sender->destroy(ep); };
    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 2 * segment, &first));
    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 8 * segment, &second));
    ASSERT_TRUE(progress_until([&] { return progress_queue_is_empty(); }));
    EXPECT_EQ(0, first.count);
    EXPECT_EQ(1u, second.calls);
    EXPECT_STATUS(UCS_ERR_CANCELED, second.status);
}

TEST_P(uct_cma, partial_copy_resumes_at_the_bad_address_and_logs_both_lists)
{
    size_t page = getpagesize();
    char *edge  = (char *)mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
                 page;
    uct_iov_t iov = {source.data(), 300, nullptr, 0, 1};
    log_capture log;
    char lists[128];

    ASSERT_EQ(0, mprotect(edge, page, PROT_NONE));
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET,
                  uct_ep_put_zcopy(ep, &iov, 1, uintptr_t(edge - 100), 0, nullptr));
    EXPECT_EQ(std::string(100, 'x'), std::string(edge - 100, 100));
    snprintf(lists, sizeof(lists), "local [{%p, 200}], remote [{%p, 200}]", &source[100], edge);
    EXPECT_EQ(1u, log.count(lists)) << log.text();

    EXPECT_TRUE(sender->errors.empty()) << "the handler ran inside the send";
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, put(ep, 1));
    settle();
    ASSERT_EQ(1u, sender->errors.size());
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, sender->errors[0].second);
    munmap(edge - page, 2 * page);
}

TEST_P(uct_cma, soft_fault_ends_one_transfer_and_spares_the_endpoint)
{
    size_t size = 16 * getpagesize();
    char *edge  = (char *)mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
                 size;
    uct_iov_t good = {source.data(), 300, nullptr, 0, 1};
    completion faulty, behind;
    log_capture log;

    ASSERT_EQ(0, mprotect(edge, size, PROT_NONE));
    uct_ext_iface(sender->iface)->hooks.flags |= UCT_EXT_FLAG_SOFT_FAULT;
    ucs_global_opts.log_component.log_level = UCS_LOG_LEVEL_INFO;
    for (auto copy : {uct_ep_put_zcopy, uct_ep_get_zcopy}) {
        for (char *start : {edge, edge - 100}) {
            uct_iov_t bad = {start, 300, nullptr, 0, 1};

            EXPECT_STATUS(UCS_ERR_INVALID_ADDR, copy(ep, &good, 1, uintptr_t(start), 0, nullptr));
            EXPECT_STATUS(UCS_ERR_INVALID_ADDR,
                          copy(ep, &bad, 1, uintptr_t(target.data()), 0, nullptr));
        }
    }
    EXPECT_STATUS(UCS_OK, uct_ep_flush(ep, 0, nullptr));

    good.length = 4 * segment;
    ASSERT_STATUS(UCS_INPROGRESS,
                  uct_ep_put_zcopy(ep, &good, 1, uintptr_t(edge - 2 * segment), 0, &faulty));
    ASSERT_STATUS(UCS_INPROGRESS, put(ep, 1, &behind));
    EXPECT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_STATUS(UCS_ERR_INVALID_ADDR, faulty.status);
    EXPECT_STATUS(UCS_OK, behind.status);

    ASSERT_STATUS(UCS_INPROGRESS, uct_ep_put_zcopy(ep, &good, 1, uintptr_t(edge), 0, nullptr));
    EXPECT_STATUS(UCS_ERR_INVALID_ADDR, sender->flush(ep)) << "a lost put went unnoticed";
    EXPECT_STATUS(UCS_OK, put(ep, 1));
    settle();
    EXPECT_TRUE(sender->errors.empty());
    EXPECT_EQ("", log.text());
    munmap(edge - size, 2 * size);
}

TEST_P(uct_cma, destroyed_endpoint_is_not_reported)
{
    uct_iov_t iov = {target.data(), 1, nullptr, 0, 1};
    log_capture log;

    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, uct_ep_get_zcopy(ep, &iov, 1, 0, 0, nullptr));
    sender->destroy(ep);
    settle();
    EXPECT_TRUE(sender->errors.empty());
}

TEST_P(uct_cma, death_of_the_peer_ends_its_transfers_and_then_the_endpoint)
{
    child_process child(serve);
    uct_ep_h to_child = sender->connect(child);
    completion first, second;

    ASSERT_STATUS(UCS_INPROGRESS, put(to_child, 4 * segment, &first));
    ASSERT_STATUS(UCS_INPROGRESS, put(to_child, 1, &second));
    sender->progress();
    child.kill();

    sender->on_error = [&](uct_ep_h) { EXPECT_EQ(2u, first.calls + second.calls); };
    ASSERT_TRUE(progress_until([&] { return !sender->errors.empty(); }));
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, first.status);
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, second.status);
    EXPECT_STATUS(UCS_OK, put(ep, 1));
}

TEST_P(uct_cma, refusal_is_said_once_and_does_not_fail_the_endpoint)
{
    for (int error : {EPERM, ENOSYS}) {
        child_process child([&](channel &parent) {
            entity own(GetParam(), {{{"SEG_SIZE", "4k"}}});
            uct_ep_h fresh = own.connect(own), busy = own.connect(own);
            completion comp;

            ASSERT_STATUS(UCS_INPROGRESS, put(busy, 4 * segment, &comp));
            ASSERT_STATUS(UCS_INPROGRESS, put(busy, 4 * segment));
            own.progress();
            bool filtered = refuse_syscall(SYS_process_vm_writev, error);
            parent.send_value(filtered);
            if (!filtered) {
                return;
            }

            log_capture log;
            ucs_global_opts.log_component.log_level = UCS_LOG_LEVEL_DIAG;
            EXPECT_STATUS(UCS_ERR_UNSUPPORTED, put(fresh, 1));
            EXPECT_STATUS(UCS_ERR_UNSUPPORTED, put(fresh, 4 * segment));
            EXPECT_STATUS(UCS_OK, own.flush(fresh));
            EXPECT_STATUS(UCS_ERR_UNSUPPORTED, own.flush(busy)) << "a lost put went unnoticed";
            EXPECT_STATUS(UCS_ERR_UNSUPPORTED, comp.status);
            EXPECT_STATUS(UCS_OK, uct_ep_check(busy, 0, nullptr));
            own.progress();
            EXPECT_TRUE(own.errors.empty());
            EXPECT_EQ(1u, log.count()) << log.text();
        });
        if (!child.recv_value<bool>()) {
            GTEST_SKIP() << "seccomp filters are not allowed here";
        }
    }
}

TEST_P(uct_cma, zombie_counts_as_dead)
{
    child_process child(serve);
    uct_ep_h to_child = sender->connect(child);
    siginfo_t info;

    child.send();
    ASSERT_EQ(0, waitid(P_PID, child.pid(), &info, WEXITED | WNOWAIT));
    EXPECT_STATUS(UCS_OK, uct_ep_check(to_child, 0, nullptr));
    sender->progress();
    EXPECT_EQ(1u, sender->errors.size());
}

/* Runs the body as process 1 of a pid namespace with a /proc of its own. False if not allowed. */
static bool run_in_pid_namespace(const std::function<void()> &body)
{
    child_process outer([&](channel &parent) {
        bool allowed = unshare(CLONE_NEWPID | CLONE_NEWNS) == 0 &&
                       mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
        pid_t init = allowed ? fork() : -1;
        if (init == 0) {
            if (mount("proc", "/proc", "proc", 0, nullptr) != 0) {
                _exit(2);
            }
            body();
            fflush(nullptr);
            _exit(testing::Test::HasFailure());
        }

        int status = 0;
        allowed    = init > 0 && waitpid(init, &status, 0) == init && WEXITSTATUS(status) != 2;
        parent.send_value(allowed);
        /* Not a return: a leak check needs a new process, and this namespace takes no more. */
        _exit(allowed && status != 0);
    });
    return outer.recv_value<bool>();
}

TEST_P(uct_cma, peer_in_another_pid_namespace_is_unreachable)
{
    address outside = receiver->get_address();

    if (!run_in_pid_namespace([&] {
            entity own(GetParam());
            EXPECT_FALSE(
                uct_iface_is_reachable(own.iface, outside.device_addr(), outside.iface_addr()));
            EXPECT_STREQ(
                "the peer is in another pid namespace",
                uct_iface_why_unreachable(own.iface, outside.device_addr(), outside.iface_addr()));
            EXPECT_THROW(own.connect(outside), std::runtime_error);
        })) {
        GTEST_SKIP() << "pid namespaces are not allowed here";
    }
}

TEST_P(uct_cma, peer_on_another_host_is_unreachable)
{
    address peer = receiver->get_address();

    peer.device[0] ^= 1;
    EXPECT_FALSE(uct_iface_is_reachable(sender->iface, peer.device_addr(), peer.iface_addr()));
    EXPECT_STREQ("the peer is on another host",
                 uct_iface_why_unreachable(sender->iface, peer.device_addr(), peer.iface_addr()));
}

TEST_P(uct_cma, heir_to_the_peers_pid_is_not_taken_for_the_peer)
{
    if (!run_in_pid_namespace([&] {
            entity own(GetParam());
            child_process peer(serve);
            uct_ep_h to_peer = own.connect(peer);
            peer.kill();

            /* Start times count in clock ticks. */
            usleep(2000000 / sysconf(_SC_CLK_TCK));
            std::ofstream("/proc/sys/kernel/ns_last_pid") << peer.pid() - 1;
            child_process heir(serve);
            uct_ep_h to_heir = own.connect(heir);
            ASSERT_EQ(peer.pid(), heir.pid());

            EXPECT_STATUS(UCS_OK, uct_ep_check(to_peer, 0, nullptr));
            EXPECT_STATUS(UCS_OK, uct_ep_check(to_heir, 0, nullptr));
            own.progress();
            ASSERT_EQ(1u, own.errors.size());
            EXPECT_EQ(to_peer, own.errors[0].first);
        })) {
        GTEST_SKIP() << "pid namespaces are not allowed here";
    }
}

UCT_INSTANTIATE(uct_cma, resources_named({"cma"}));
