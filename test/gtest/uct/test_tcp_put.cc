/*
 * test_tcp_put.cc - what is particular to puts over TCP. The rest is in test_rma.cc.
 */
#include "tcp_node.h"

#include <sys/mman.h>
#include <sys/syscall.h>

namespace
{
using namespace tcp_test;

struct tcp_put : testing::Test {
    tcp_put()
    {
        uct_ext_iface(b.iface)->hooks.locate = nullptr;
    }

    bool until(const std::function<bool()> &condition)
    {
        return wait_until([&] { return a.progress(), b.progress(), condition(); });
    }

    ucs_status_t put(uct_ep_h on, const string &payload, const void *place)
    {
        uct_iov_t iov = {(void *)payload.data(), payload.size(), nullptr, 0, 1};
        ucs_status_t status;

        until([&] {
            status = uct_ep_put_zcopy(on, &iov, 1, uintptr_t(place), 0, nullptr);
            return status != UCS_ERR_NO_RESOURCE;
        });
        return (status == UCS_INPROGRESS) ? UCS_OK : status;
    }

    ucs_status_t flush(uct_ep_h on)
    {
        completion done;
        ucs_status_t status = uct_ep_flush(on, 0, &done);

        return (status == UCS_INPROGRESS && until([&] { return done.count == 0; })) ? done.status
                                                                                    : status;
    }

    tcp_node a, b;
    uct_ep_h ep = a.connect(b.address);
};

TEST_F(tcp_put, flush_waits_for_the_targets_progress)
{
    string word = "8 bytes.", target(8, 0);
    completion done;

    must(put(ep, word, target.data()));
    ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep, 0, &done));
    EXPECT_FALSE(wait_until([&] { return a.progress(), done.count == 0; }, 0.05));
    EXPECT_EQ(UCS_INPROGRESS, uct_iface_flush(a.iface, 0, nullptr));
    ASSERT_TRUE(until([&] { return done.count == 0; }));
    EXPECT_EQ(word, target);

    must(put(ep, word = "another.", target.data()));
    ASSERT_TRUE(until([&] { return uct_iface_flush(a.iface, 0, nullptr) == UCS_OK; }));
    EXPECT_EQ(word, target);
}

TEST_F(tcp_put, largest_arrives_and_a_larger_one_is_an_error)
{
    string payload = text(UCT_TCP_MAX_PUT, 1), target(UCT_TCP_MAX_PUT + 1, 0);
    log_capture log;

    EXPECT_EQ(UCS_ERR_INVALID_PARAM, put(ep, target, target.data()));
    must(put(ep, payload, target.data()));
    must(flush(ep));
    EXPECT_TRUE(payload + '\0' == target);
}

TEST_F(tcp_put, one_to_memory_that_is_not_writable_fails_its_endpoint_alone)
{
    void *sealed = mmap(nullptr, large, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    string word  = "8 bytes.", target(8, 0);

    for (const string &payload : {word, text(large, 1)}) {
        log_capture log;
        uct_ep_h stray = a.connect(b.address);

        must(put(stray, payload, sealed));
        put(stray, word, target.data());
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, flush(stray));
        EXPECT_EQ(1u, log.count("not writable")) << log.text();
    }
    EXPECT_EQ(string(8, 0), target);
    must(put(ep, word, target.data()));
    must(flush(ep));
    EXPECT_EQ(word, target);
    munmap(sealed, large);
}

TEST(tcp_process, a_stray_put_is_no_crash_where_cross_memory_attach_is_refused)
{
    child_process child([](channel &) {
        struct : tcp_put {
            void TestBody() override
            {
                void *sealed = mmap(nullptr, 8, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                string word  = "8 bytes.", target(8, 0);
                log_capture log;

                must(put(ep, word, target.data()));
                must(flush(ep));
                EXPECT_EQ(word, target);
                must(put(ep, word, sealed));
                EXPECT_EQ(UCS_ERR_CONNECTION_RESET, flush(ep));
                EXPECT_EQ(1u, log.count("not writable")) << log.text();
            }
        } scene;

        refuse_syscall(SYS_process_vm_writev, EPERM);
        scene.TestBody();
    });
    EXPECT_TRUE(child.wait());
}

TEST_F(tcp_put, one_that_runs_into_such_memory_ends_the_connection)
{
    auto *edge = static_cast<char *>(
        mmap(nullptr, large, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    string payload = text(large, 1);
    log_capture log;

    munmap(edge + (large / 2), large / 2);
    must(put(ep, payload, edge));
    EXPECT_NE(UCS_OK, flush(ep));
    EXPECT_EQ(1u, log.count("not writable")) << log.text();
    munmap(edge, large / 2);
}

TEST_F(tcp_put, interface_whose_user_places_payloads_takes_none)
{
    string word   = "8 bytes.", target(8, 0);
    uct_ep_h back = b.connect(a.address);
    log_capture log;

    must(put(back, word, target.data()));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, flush(back));
    EXPECT_EQ(string(8, 0), target);
    EXPECT_EQ(1u, log.count("refused a put"));
}

} // namespace
