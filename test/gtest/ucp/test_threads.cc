/*
 * test_threads.cc - workers and contexts that threads share.
 */
#include "ucp_scene.h"

extern "C" {
#include "favour_copy.h"
}

#include <atomic>
#include <thread>
#include <unistd.h>

namespace
{
constexpr int THREADS = 4;

const ucp_request_param_t PLAIN = {};

void in_threads(const std::function<void(int)> &body)
{
    std::vector<std::thread> threads;
    for (int id = 0; id < THREADS; ++id) {
        threads.emplace_back([&, id] {
            try {
                body(id);
            } catch (const std::exception &error) {
                ADD_FAILURE() << error.what();
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

void exchange(ucp_ep_h ep, node &to, size_t size, ucp_tag_t tag)
{
    bytes sent = noise(size, tag), got(size, 0);
    void *send = ucp_tag_send_nbx(ep, sent.data(), size, tag, &PLAIN);
    REQUIRE_OK(wait_for(ucp_tag_recv_nbx(to.worker, got.data(), size, tag, FULL_TAG, &PLAIN)));
    REQUIRE_OK(wait_for(send));
    EXPECT_BYTES(sent, got);
}
} // namespace

struct threads : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        node::options options;
        options.worker.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
        options.worker.thread_mode = UCS_THREAD_MODE_MULTI;
        connect(options);
    }
};
UCP_INSTANTIATE(threads, ON_ALL);

TEST_P(threads, share_one_endpoint)
{
    ucp_worker_attr_t attr;
    attr.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    REQUIRE_OK(ucp_worker_query(sender->worker, &attr));
    ASSERT_EQ(UCS_THREAD_MODE_MULTI, attr.thread_mode);

    in_threads([&](int id) {
        for (int i = 0; i < 200; ++i) {
            exchange(ep, *receiver, (i % 40 == 0) ? 500000 : i * 50, id);
        }
    });
}

TEST_P(threads, connect_map_and_access_memory_at_once)
{
    region counter(*receiver, 8, region::HEAP);
    in_threads([&](int id) {
        for (int i = 0; i < 20; ++i) {
            bytes address = receiver->address();
            ucp_ep_params_t params;
            params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
            params.address    = reinterpret_cast<const ucp_address_t *>(address.data());
            ucp_ep_h own;
            REQUIRE_OK(ucp_ep_create(sender->worker, &params, &own));

            region memory(*receiver, 5000, region::kind(i % 2));
            window far(own, memory.describe()), shared(own, counter.describe());
            bytes sent = noise(5000, id), got(5000, 0);
            exchange(own, *receiver, 8, id);
            REQUIRE_OK(ucp_atomic_add64(own, 1, shared.base, shared.rkey));
            REQUIRE_OK(wait_for(ucp_put_nbx(own, sent.data(), 5000, far.base, far.rkey, &PLAIN)));
            REQUIRE_OK(ucp_worker_fence(sender->worker));
            REQUIRE_OK(wait_for(ucp_get_nbx(own, got.data(), 5000, far.base, far.rkey, &PLAIN)));
            REQUIRE_OK(wait_for(ucp_worker_flush_nbx(sender->worker, &PLAIN)));
            REQUIRE_OK(wait_for(ucp_ep_close_nbx(own, &PLAIN)));
            EXPECT_BYTES(sent, got);
        }
    });
    EXPECT_EQ(20u * THREADS, *reinterpret_cast<uint64_t *>(counter.base));
}

TEST_P(threads, one_frees_a_request_while_another_is_in_its_callback)
{
    in_threads([&](int id) {
        for (int i = 0; i < 300; ++i) {
            std::atomic<bool> called{false};
            ucp_request_param_t param;
            param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
            param.user_data    = &called;
            param.cb.recv      = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *flag) {
                static_cast<std::atomic<bool> *>(flag)->store(true);
                std::this_thread::yield();
            };
            int got    = -1;
            void *recv = ucp_tag_recv_nbx(receiver->worker, &got, sizeof(got), id, -1, &param);
            if (i % 5 == 0) {
                ucp_request_cancel(receiver->worker, recv);
            } else {
                REQUIRE_OK(wait_for(ucp_tag_send_nbx(ep, &i, sizeof(i), id, &PLAIN)));
            }
            REQUIRE(progress_until([&] { return called.load(); }));
            ucp_request_free(recv);
            EXPECT_EQ((i % 5 == 0) ? -1 : i, got);
        }
    });
}

TEST_P(threads, each_may_have_a_worker_of_a_shared_context)
{
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    options.context.mt_workers_shared = 1;
    node shared(options);
    ucp_context_attr_t attr;
    attr.field_mask = UCP_ATTR_FIELD_THREAD_MODE;
    REQUIRE_OK(ucp_context_query(shared.context, &attr));
    EXPECT_EQ(UCS_THREAD_MODE_MULTI, attr.thread_mode);

    in_threads([&](int id) {
        ucp_worker_h worker;
        REQUIRE_OK(ucp_worker_create(shared.context, &options.worker, &worker));
        region memory(shared, 64, region::ALLOCATED);
        ucp_address_t *address;
        size_t length;
        REQUIRE_OK(ucp_worker_get_address(worker, &address, &length));
        ucp_ep_params_t params;
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address    = address;
        ucp_ep_h loop;
        REQUIRE_OK(ucp_ep_create(worker, &params, &loop));
        EXPECT_OK(ucp_put(loop, "thread", 6, reinterpret_cast<uintptr_t>(memory.base),
                          window(loop, memory.describe()).rkey));
        ucp_ep_destroy(loop);
        EXPECT_EQ("thread", memory.read(0, 6));
        ucp_worker_release_address(worker, address);
        ucp_worker_destroy(worker);
    });
}

TEST(favour, gets_cheaper_with_each_change_of_thread_down_to_its_least_price)
{
    EXPECT_EQ(1000u, calls_to_earn_favour(1001, 0));
    EXPECT_EQ(900u, calls_to_earn_favour(1001, 100));
    EXPECT_EQ(33u, calls_to_earn_favour(1001, 967));
    EXPECT_EQ(32u, calls_to_earn_favour(1001, 968));
    EXPECT_EQ(32u, calls_to_earn_favour(1001, 5000));
}

/* Twelve threads live at once, so that more earn the favour than there are seats. */
TEST_P(threads, exclude_each_other_whether_they_are_favoured_or_not)
{
    struct tally {
        node &at;
        int inside, calls;
    } count = {*sender, 0, 0};
    ucp_request_param_t param;
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param.user_data    = &count;
    param.cb.recv      = [](void *request, ucs_status_t, const ucp_tag_recv_info_t *, void *arg) {
        auto *count = static_cast<tally *>(arg);
        ucp_tag_recv_info_t info;

        EXPECT_EQ(1, ++count->inside);
        if (++count->calls % 500 == 0) {
            usleep(300); /* Others arrive meanwhile, and a nested call must pass them. */
        }
        ucp_tag_probe_nb(count->at.worker, 5, FULL_TAG, 0, &info);
        --count->inside;
        ucp_request_free(request);
    };
    auto call = [&] {
        ucp_request_cancel(sender->worker,
                           ucp_tag_recv_nbx(sender->worker, nullptr, 0, 1, FULL_TAG, &param));
    };
    std::atomic<int> leader{0}, total{0};
    std::vector<std::thread> crowd;

    for (int id = 0; id < 12; ++id) {
        crowd.emplace_back([&, id] {
            for (; leader < 12; usleep(2000)) {
                for (int i = 0; leader == id; ++i, ++total) {
                    call();
                    /* Some turns are shorter than the least streak, and some pass the greatest. */
                    leader += i == ((id % 6 == 4) ? 5 : (id % 6 == 5) ? 100 : 1500);
                }
                if (leader == id + 1) {
                    (id % 2) ? (call(), ++total) : ucp_worker_progress(sender->worker);
                }
            }
        });
    }
    for (std::thread &thread : crowd) {
        thread.join();
    }
    EXPECT_TRUE(progress_until([&] { return count.calls == total; }));
}

/* Open MPI's buffered sends crash if another thread completes a request that has just been made. */
TEST_P(threads, that_share_a_worker_get_no_request_for_a_burst_of_small_sends)
{
    if (uses_verbs()) {
        GTEST_SKIP() << "a burst may pass a card's window";
    }
    transfer(ep, *receiver, 8);
    for (int turn = 0; turn < 3; ++turn) {
        std::thread([&] { ucp_worker_progress(sender->worker); }).join();
        for (int i = 0; i < 2000 * turn; ++i) { /* enough to become the lock's favourite */
            ucp_worker_progress(sender->worker);
        }
        for (int i = 0; i < 12; ++i) {
            ASSERT_EQ(nullptr, ucp_tag_send_nbx(ep, &i, sizeof(i), 1, &PLAIN));
        }
        for (int i = 0; i < 12; ++i) {
            EXPECT_OK(op().recv(*receiver, sizeof(i), 1).wait());
        }
    }
}

TEST_P(threads, may_take_turns_on_a_single_threaded_worker)
{
    connect();
    for (int turn = 0; turn < 3; ++turn) {
        std::thread([&] { transfer(ep, *receiver, 100000); }).join();
    }
}
