/*
 * test_fairness.cc - no traffic starves other traffic, and no worker hoards its CPU.
 *
 * Starvation is measured by what passes meanwhile, never by the clock.
 */
#include "ucp_scene.h"

#include <sys/syscall.h>

namespace
{
/* Many times what a window, a lane and the socket buffers hold together. */
constexpr size_t MOST_BYTES_PASSING = 256 * MiB;

/* Starts another operation for each that ends, so that a queue never runs dry. */
class endless_window
{
public:
    endless_window(size_t depth, size_t size, std::function<ucs_status_ptr_t(void *buffer)> start)
        : depth(depth), buffer(size, 'w'), start(std::move(start))
    {
        for (int i = 0; i < 4; ++i) {
            turn();
        }
    }

    ~endless_window()
    {
        for (void *request : requests) {
            EXPECT_OK(wait_for(request));
        }
        settle(); /* A worker's end would wait for its sockets to drain. */
    }

    testing::AssertionResult lets_finish(op &operation)
    {
        size_t before = started;
        for (double deadline = now() + default_deadline; !operation.done(); turn()) {
            if (started - before > MOST_BYTES_PASSING || now() > deadline) {
                return testing::AssertionFailure()
                       << "unfinished after " << (started - before) / MiB << " MiB have passed";
            }
        }
        return testing::AssertionResult(operation.status == UCS_OK)
               << ucs_status_string(operation.status);
    }

private:
    void turn()
    {
        while (!requests.empty() && ucp_request_check_status(requests.front()) != UCS_INPROGRESS) {
            REQUIRE_OK(wait_for(requests.front()));
            requests.pop_front();
        }
        for (size_t i = 0; i < 2 * depth && requests.size() < depth; ++i) {
            ucs_status_ptr_t request = start(buffer.data());
            REQUIRE(!UCS_PTR_IS_ERR(request));
            started += buffer.size();
            if (request != nullptr) {
                requests.push_back(request);
            }
        }
        progress();
    }

    size_t depth;
    bytes buffer;
    std::function<ucs_status_ptr_t(void *)> start;
    std::deque<void *> requests;
    size_t started = 0;
};

const ucp_request_param_t PLAIN = {};
} // namespace

struct fairness : ucp_test {
    endless_window endless_sends()
    {
        const size_t size = 8000;
        discard_am(*receiver, 1);
        transfer(ep, *receiver, 8);
        return endless_window(2048, size, [this](void *buffer) {
            return ucp_am_send_nbx(ep, 1, nullptr, 0, buffer, size, &PLAIN);
        });
    }
};
UCP_INSTANTIATE(fairness, ON_PEERS);

TEST_P(fairness, endless_sends_do_not_starve_a_rendezvous)
{
    configure("RNDV_THRESH", "64k");
    for (const char *scheme : {"am", "auto"}) {
        SCOPED_TRACE(scheme);
        configure("RNDV_SCHEME", scheme);
        connect();
        op send, recv;
        endless_window flood = endless_sends();
        recv.recv(*receiver, 2 * MiB, 1);
        send.send(ep, noise(2 * MiB), 1);
        ASSERT_TRUE(flood.lets_finish(recv));
        ASSERT_TRUE(flood.lets_finish(send));
        EXPECT_BYTES(send.data, recv.data);
    }
}

TEST_P(fairness, endless_sends_do_not_starve_the_replies_to_a_peer)
{
    connect();
    ucp_ep_h back = receiver->connect(sender->address());
    region memory(*sender, 256 * KiB, region::HEAP);
    memory.write(0, noise(memory.size));
    window far(back, memory.describe());
    op get, fetch, flush;
    endless_window flood = endless_sends();

    ASSERT_TRUE(flood.lets_finish(get.get(back, memory.size, far.base, far.rkey)));
    EXPECT_BYTES(noise(memory.size), get.data);
    EXPECT_TRUE(flood.lets_finish(fetch.fetch(back, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey)));
    EXPECT_TRUE(flood.lets_finish(flush.flush(back)));
}

TEST_P(fairness, endless_sends_do_not_starve_another_endpoint)
{
    connect();
    node third;
    std::deque<op> ops;
    endless_window flood = endless_sends();
    for (node *peer : {receiver, &third}) {
        ucp_ep_h other = sender->connect(peer->address());
        for (size_t size : {size_t(8), size_t(8000), 2 * MiB}) {
            SCOPED_TRACE(testing::Message() << size << " bytes, same peer: " << (peer == receiver));
            op &recv = ops.emplace_back().recv(*peer, size, 1);
            op &send = ops.emplace_back().send(other, noise(size), 1);
            ASSERT_TRUE(flood.lets_finish(recv));
            ASSERT_TRUE(flood.lets_finish(send));
            EXPECT_BYTES(send.data, recv.data);
        }
    }
}

TEST_P(fairness, endless_replies_to_gets_do_not_starve_a_send)
{
    connect();
    ucp_ep_h back = receiver->connect(sender->address());
    region memory(*sender, 256 * KiB, region::HEAP);
    window far(back, memory.describe());
    std::deque<op> ops;
    endless_window gets(64, memory.size, [&](void *buffer) {
        return ucp_get_nbx(back, buffer, memory.size, far.base, far.rkey, &PLAIN);
    });
    for (size_t size : {size_t(8), size_t(8000), 2 * MiB}) {
        op &recv = ops.emplace_back().recv(*receiver, size, 1);
        op &send = ops.emplace_back().send(ep, noise(size), 1);
        ASSERT_TRUE(gets.lets_finish(recv)) << size;
        ASSERT_TRUE(gets.lets_finish(send)) << size;
    }
}

/* With no helper, only the origin can finish an access to a peer that computes. */
struct takeover : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("HELPER", "n");
    }
};
UCP_INSTANTIATE(takeover, ON_CMA);

TEST_P(takeover, is_not_put_off_by_reads_from_another_peer)
{
    connect();
    node polling;
    ucp_ep_h to_polling = sender->connect(polling.address());
    region wanted(*receiver, 8, region::HEAP), other(polling, 8, region::HEAP);
    wanted.write(0, "computes");
    window far(ep, wanted.describe()), near(to_polling, other.describe());
    REQUIRE_OK(op().get(ep, 8, far.base, far.rkey).wait());

    absence computing(*receiver);
    op get;
    get.get(ep, 8, far.base, far.rkey);
    for (int reads = 0; !get.done(); ++reads) {
        ASSERT_LT(reads, 100000);
        REQUIRE_OK(op().get(to_polling, 8, near.base, near.rkey).wait());
    }
    EXPECT_EQ("computes", get.received());
}

TEST_P(takeover, finishes_a_sleeping_origins_large_get_put_and_flush)
{
    const size_t size = 24 * MiB; /* so that the origin's half takes many progress calls */
    configure("ZCOPY_THRESH", "64k");
    connect(with_wakeup());
    region memory(*receiver, size + 2 * MiB, region::HEAP);
    memory.write(0, noise(size));
    window far(ep, memory.describe());

    for (size_t put_size : {size_t(8), 2 * MiB}) {
        SCOPED_TRACE(put_size);
        /* The origin comes to believe that its peer polls, and will share the copying. */
        for (int i = 0; i < 3; ++i) {
            REQUIRE_OK(op().get(ep, size, far.base, far.rkey).wait());
        }
        op get, put, flush;
        get.get(ep, size, far.base, far.rkey);
        put.put(ep, noise(put_size, 1), far.base + size, far.rkey);
        flush.flush(ep);
        for (op *each : {&get, &put, &flush}) {
            REQUIRE_OK(wait_asleep(*sender, *each));
        }
        EXPECT_BYTES(noise(size), get.data);
        EXPECT_BYTES(put.data, memory.read(size, put_size));
    }
}

UCP_SUITE(yielding, ON_PEERS);

TEST_P(yielding, a_worker_that_polls_in_vain_offers_its_cpu_unless_told_not_to)
{
    SKIP_WITHOUT_INTERCEPTION();
    in_child([] {
        static std::atomic<unsigned> yields;
        node polite;
        configure("YIELD", "n");
        node greedy;
        intercept_syscall(SYS_sched_yield, [] { ++yields; });

        size_t polls = 0;
        for (double deadline = now() + default_deadline; yields < 10; ++polls) {
            ASSERT_LT(now(), deadline);
            ucp_worker_progress(polite.worker);
        }
        EXPECT_GT(polls, 10 * yields) << "a yield in nearly every call would cost latency";

        yields = 0;
        for (size_t i = 0; i < 2 * polls; ++i) {
            ucp_worker_progress(greedy.worker);
        }
        EXPECT_EQ(0u, yields);
    });
}
