/*
 * test_ib.cc - what is particular to the verbs transports. These need a device: see docs/verbs.md.
 */
#include "uct_test.h"

#include <common/fabric.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <set>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

/* The one test that shows on a host where the others have nothing to run on. */
TEST(ib_device, offers_both_transports)
{
    if (resources_named({"ud_verbs", "rc_verbs"}).empty()) {
        ASSERT_EQ(nullptr, getenv("WEFT_TEST_RDMA_IP")) << "no verbs device came up";
        GTEST_SKIP() << "no verbs device; contrib/verbs-check supplies one";
    }
    if (getenv("WEFT_TEST_TLS") == nullptr) {
        EXPECT_FALSE(resources_named({"ud_verbs"}).empty());
        EXPECT_FALSE(resources_named({"rc_verbs"}).empty());
    }
}

/* It would keep a program from loading a copy of its own. */
TEST(ib_device, rdma_core_is_not_loaded_without_one)
{
    if (access("/dev/infiniband", F_OK) == 0 || on_fabric()) {
        GTEST_SKIP() << "this host has a device";
    }
    EXPECT_TRUE(resources_named({"ud_verbs", "rc_verbs"}).empty());
    EXPECT_EQ(nullptr, dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

class ib : public uct_test
{
};

TEST_P(ib, wrong_setting_is_refused_by_name)
{
    for (std::string name : {"GID_INDEX", "SL", "TRAFFIC_CLASS"}) {
        child_process([&](channel &) {
            scoped_env value("UCX_IB_" + name, "300");
            log_capture log;
            EXPECT_ANY_THROW(entity{GetParam()});
            EXPECT_EQ(1u, log.count("UCX_IB_" + name)) << log.text();
            _exit(HasFailure()); /* the entity that threw is half made */
        }).wait();
    }
}

TEST_P(ib, first_gid_works_with_a_service_level_and_a_traffic_class)
{
    start({{{"GID_INDEX", "0"}, {"SL", "1"}, {"TRAFFIC_CLASS", "32"}}});
    sender->send(ep, "hello");
    ASSERT_TRUE(wait_for_messages(1));
    EXPECT_EQ("hello", receiver->received[0].data);
}

TEST_P(ib, low_locked_memory_limit_gets_one_message)
{
    child_process([&](channel &) {
        entity own(GetParam());
        std::vector<char> memory(1 << 20);
        rlimit limit = {64 << 10, 64 << 10};
        log_capture log;
        uct_mem_h memh;

        ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
        /* Root has no limit, unless it is the one user of a namespace, who can become no other. */
        ASSERT_TRUE(geteuid() != 0 || seteuid(65534) == 0 || errno == EINVAL);
        for (int i = 0; i < 3; ++i) {
            EXPECT_STATUS(UCS_ERR_NO_MEMORY, uct_md_mem_reg(own.md, memory.data(), memory.size(),
                                                            UCT_MD_MEM_ACCESS_ALL, &memh));
        }
        EXPECT_EQ(1u, log.count()) << log.text();
        EXPECT_TRUE(log.contains("ulimit -l"));
    }).wait();
}

TEST_P(ib, more_messages_than_receive_buffers_are_flushed_to_an_absent_receiver)
{
    start({{{"RX_QUEUE_LEN", "64"}}});
    sender->partner = nullptr;
    for (int i = 0; i < 200; ++i) {
        sender->send(ep, std::to_string(i));
    }
    EXPECT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_TRUE(receiver->received.empty());

    ASSERT_TRUE(wait_for_messages(200));
    for (int i = 0; i < 200; ++i) {
        ASSERT_EQ(std::to_string(i), receiver->received[i].data);
    }
}

TEST_P(ib, absent_receiver_stops_its_sender_and_later_releases_it)
{
    size_t sent = 0;

    start();
    for (int refusals = 0; refusals < 3 && sent < 2000;) {
        if (try_send(ep, "x") >= 0) {
            ++sent;
            refusals = 0;
        } else {
            sender->progress_until([] { return false; }, 0.05);
            ++refusals;
        }
    }
    EXPECT_LT(sent, 1000u);

    sender->send(ep, "last");
    ASSERT_TRUE(wait_for_messages(sent + 1));
    EXPECT_EQ("last", receiver->received.back().data);
}

TEST_P(ib, async_thread_runs_an_async_handler)
{
    std::atomic<int> calls = 0;
    auto handler           = [](void *arg, void *, size_t, unsigned) {
        ++*static_cast<std::atomic<int> *>(arg);
        return UCS_OK;
    };

    start();
    MUST(uct_iface_set_am_handler(receiver->iface, 5, handler, &calls, UCT_CB_FLAG_ASYNC));
    sender->send(ep, "", 5);
    EXPECT_TRUE(wait_until([&] { return calls == 1; }));
}

TEST_P(ib, run_of_sends_with_no_progress_does_not_wake_a_thread_for_each)
{
    using clock  = std::chrono::steady_clock;
    auto wakeups = [] {
        rusage all, own;
        getrusage(RUSAGE_SELF, &all);
        getrusage(RUSAGE_THREAD, &own);
        return all.ru_nvcsw - own.ru_nvcsw;
    };
    const int count = 100;

    start();
    if (!sender->has(UCT_IFACE_FLAG_PUT_ZCOPY)) {
        GTEST_SKIP() << "only RDMA leaves the receiver asleep";
    }
    buffer source(*sender, 8), target(*receiver, 8);
    remote_key key(*sender, target.packed_key());
    uct_iov_t iov = source.iov(0, 8);
    completion done(count);

    usleep(30000); /* The async thread takes over. */
    long before = wakeups();
    auto began  = clock::now();
    for (int i = 0; i < count; ++i) {
        ASSERT_STATUS(UCS_INPROGRESS, uct_ep_put_zcopy(ep, &iov, 1, target.addr(), key, &done));
        usleep(100);
    }
    long woken = wakeups() - before;
    long ticks = (clock::now() - began) / std::chrono::milliseconds(10);

    EXPECT_LE(woken, count / 4 + 4 * ticks);
    EXPECT_TRUE(progress_until([&] { return done.calls == 1; }));
}

TEST_P(ib, put_outside_the_registration_fails_the_endpoint_and_writes_nothing)
{
    static char outside[8];

    start();
    buffer target(*receiver, 64);
    remote_key key(*sender, target.packed_key());
    EXPECT_STATUS(UCS_OK, sender->retry([&] {
        return uct_ep_put_short(ep, "garbage", 8, reinterpret_cast<uintptr_t>(outside), key);
    }));
    EXPECT_NE(UCS_OK, sender->flush(ep));
    EXPECT_TRUE(progress_until([&] { return sender->errors.size() == 1; }));
    EXPECT_STREQ("", outside);
}

TEST_P(ib, peer_that_closes_its_interface_is_reported_without_a_timeout)
{
    entity own(GetParam(), {{{"TIMEOUT", "1000s"}}});
    {
        entity peer(GetParam());
        ep = own.connect(peer);
        own.send(ep, "hello");
        EXPECT_STATUS(UCS_OK, own.flush(ep));
    }
    ASSERT_TRUE(own.progress_until([&] { return !own.errors.empty(); }));
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, own.errors[0].second);
}

UCT_INSTANTIATE(ib, resources_named({"ud_verbs", "rc_verbs"}));

class ib_ud : public uct_test
{
};

TEST_P(ib_ud, zcopy_completes_only_once_acknowledged)
{
    child_process child([&](channel &parent) {
        entity own(GetParam());
        own.connect(parent);
        EXPECT_TRUE(own.progress_until([&] { return !own.received.empty(); }));
    });
    entity own(GetParam());
    buffer data(own, 1000);
    uct_iov_t iov = data.iov(0, 1000);
    completion comp;

    ep = own.connect(child);
    child.kill(SIGSTOP);
    ASSERT_STATUS(UCS_INPROGRESS, uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, &comp));
    EXPECT_FALSE(own.progress_until([&] { return comp.calls != 0; }, 0.2));
    child.kill(SIGCONT);
    EXPECT_TRUE(own.progress_until([&] { return comp.calls != 0; }));
    EXPECT_STATUS(UCS_OK, comp.status);
}

TEST_P(ib_ud, packet_for_another_gid_is_dropped)
{
    entity own(GetParam(), {{{"TIMEOUT", "0.5s"}}});
    entity peer(GetParam(), {{{"GID_INDEX", "0"}}});
    address wrong = peer.get_address();

    if (wrong.device == own.get_address().device) {
        GTEST_SKIP() << "the port has one usable GID";
    }
    wrong.device = own.get_address().device;
    own.send(own.connect(wrong), "astray");
    ASSERT_TRUE(own.progress_until([&] { return peer.progress(), !own.errors.empty(); }));
    EXPECT_STATUS(UCS_ERR_ENDPOINT_TIMEOUT, own.errors[0].second);
    EXPECT_TRUE(peer.received.empty());
}

TEST_P(ib_ud, new_owner_of_a_queue_pair_number_refuses_the_old_ones_packets)
{
    start();
    address stale = receiver->get_address();
    stale.iface.back() ^= 1; /* in the id, which follows the number */
    sender->send(sender->connect(stale), "for the old one");
    ASSERT_TRUE(progress_until([&] { return !sender->errors.empty(); }));
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, sender->errors[0].second);
    EXPECT_TRUE(receiver->received.empty());
}

UCT_INSTANTIATE(ib_ud, resources_named({"ud_verbs"}));

class ib_cache : public uct_test
{
protected:
    static constexpr size_t length = 256 << 10;

    static void *map(void *address = nullptr, int fd = -1)
    {
        int flags =
            ((fd < 0) ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (address ? MAP_FIXED : 0);
        return mmap(address, length, PROT_READ | PROT_WRITE, flags, fd, 0);
    }

    /* Registers, sends and deregisters, as a rendezvous does. Returns the key. */
    uint32_t expect_to_arrive(void *memory)
    {
        uct_iov_t iov = {memory, 4000, nullptr, 0, 1};
        size_t count  = receiver->received.size();
        uint32_t key;

        pattern_fill(memory, iov.length, count);
        MUST(uct_md_mem_reg(sender->md, memory, length, UCT_MD_MEM_ACCESS_ALL, &iov.memh));
        MUST(uct_md_mkey_pack(sender->md, iov.memh, &key));
        EXPECT_STATUS(UCS_OK, sender->complete([&](uct_completion_t *comp) {
            return uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, comp);
        }));
        MUST(uct_md_mem_dereg(sender->md, iov.memh));
        EXPECT_TRUE(wait_for_messages(count + 1));
        EXPECT_TRUE(pattern_check(receiver->received.back().data.data(), iov.length, count));
        return key;
    }

    void expect_new_bytes_after_every_kind_of_unmapping()
    {
        void *memory = map(), *elsewhere = map();
        std::map<std::string, std::function<void()>> ways = {
            {"munmap", [&] { munmap(memory, length), map(memory); }},
            {"mmap over it", [&] { map(memory); }},
            {"madvise", [&] { madvise(memory, 4096, MADV_DONTNEED); }},
            {"mremap", [&] {
                 mremap(memory, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere);
                 map(memory);
             }}};

        start();
        for (const auto &[name, unmap] : ways) {
            SCOPED_TRACE(name);
            expect_to_arrive(memory);
            unmap();
            expect_to_arrive(memory);
        }
        munmap(memory, length);
        munmap(elsewhere, length);
    }
};

TEST_P(ib_cache, registration_is_reused_while_the_memory_stays)
{
    void *memory = map();

    start();
    EXPECT_EQ(expect_to_arrive(memory), expect_to_arrive(memory));
    munmap(memory, length);
}

TEST_P(ib_cache, retired_key_reads_nothing)
{
    std::vector<char> memory(length, 'x');
    std::string packed(sizeof(uint32_t), 0);
    uct_mem_h memh;

    start();
    MUST(uct_md_mem_reg(receiver->md, memory.data(), length, UCT_MD_MEM_ACCESS_ALL, &memh));
    MUST(uct_md_mkey_pack(receiver->md, memh, packed.data()));
    uct_md_mem_retire(receiver->md, memh, 0);
    MUST(uct_md_mem_dereg(receiver->md, memh));

    remote_key key(*sender, packed);
    buffer local(*sender, 8);
    uct_iov_t iov = local.iov(0, 8);
    EXPECT_NE(UCS_OK, sender->complete([&](uct_completion_t *comp) {
        return uct_ep_get_zcopy(ep, &iov, 1, uintptr_t(memory.data()), key, comp);
    }));
    EXPECT_EQ(0, local.data()[0]);
}

TEST_P(ib_cache, new_memory_at_the_same_address_sends_the_new_bytes)
{
    expect_new_bytes_after_every_kind_of_unmapping();
}

TEST_P(ib_cache, new_bytes_arrive_without_userfaultfd_too)
{
    child_process([&](channel &) {
        ASSERT_TRUE(refuse_syscall(SYS_userfaultfd, EPERM));
        expect_new_bytes_after_every_kind_of_unmapping();
        _exit(HasFailure());
    }).wait();
}

TEST_P(ib_cache, freed_and_reallocated_buffer_sends_the_new_bytes)
{
    start();
    for (int i = 0; i < 3; ++i) {
        void *memory = malloc(64 << 20); /* too large for malloc to keep */
        expect_to_arrive(memory);
        free(memory);
    }
}

TEST_P(ib_cache, truncated_file_sends_the_new_bytes)
{
    int fd = memfd_create("test", MFD_CLOEXEC);
    ASSERT_EQ(0, ftruncate(fd, length));
    void *memory = map(nullptr, fd);

    start();
    expect_to_arrive(memory);
    ASSERT_EQ(0, ftruncate(fd, 0) | ftruncate(fd, length));
    expect_to_arrive(memory);
    munmap(memory, length);
    close(fd);
}

TEST_P(ib_cache, unmapping_is_not_lost_among_many_others)
{
    void *memory = map(), *other = map();

    start();
    expect_to_arrive(memory);
    expect_to_arrive(other);
    madvise(memory, 4096, MADV_DONTNEED);
    for (int i = 0; i < 1100; ++i) {
        madvise(other, 4096, MADV_DONTNEED);
    }
    expect_to_arrive(memory);
    munmap(memory, length);
    munmap(other, length);
}

TEST_P(ib_cache, threads_that_trade_addresses_never_share_a_registration)
{
    std::vector<uct_mem_h> handles(200);

    start();
    auto churn = [&](size_t first) {
        for (size_t i = first; i < handles.size(); i += 2) {
            void *memory = map();
            MUST(uct_md_mem_reg(sender->md, memory, 4096, UCT_MD_MEM_ACCESS_ALL, &handles[i]));
            munmap(memory, length);
        }
    };
    std::thread other(churn, 1);
    churn(0);
    other.join();

    EXPECT_EQ(handles.size(), std::set<uct_mem_h>(handles.begin(), handles.end()).size());
    for (uct_mem_h memh : handles) {
        MUST(uct_md_mem_dereg(sender->md, memh));
    }
}

UCT_INSTANTIATE(ib_cache, resources_named({"rc_verbs"}));
