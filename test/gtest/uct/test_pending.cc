/*
 * test_pending.cc - what happens to sends when the receiver falls behind.
 */
#include "uct_test.h"

#include <algorithm>
#include <deque>

class uct_pending : public uct_test
{
protected:
    struct request : uct_pending_req_t {
        std::function<ucs_status_t()> run;
    };

    void SetUp() override
    {
        start();
        padding.assign(sender->attr.cap.am.max_bcopy - 16, ' ');
        sender->send(ep, numbered());
        accepted++;
        ASSERT_TRUE(wait_for_messages(1));
    }

    std::string numbered() const
    {
        return std::to_string(accepted) + padding;
    }

    ucs_status_t send_next(uct_ep_h on)
    {
        ssize_t result = try_send(on, numbered());
        accepted += (result >= 0);
        return (result >= 0) ? UCS_OK : ucs_status_t(result);
    }

    ucs_status_t add(uct_ep_h on, const std::function<ucs_status_t()> &run)
    {
        request &req = requests.emplace_back();

        req.run  = run;
        req.func = [](uct_pending_req_t *self) { return static_cast<request *>(self)->run(); };
        return uct_ep_pending_add(on, &req, 0);
    }

    /* Sends, with no progress on either side, until this request can be queued. */
    void fill_and_add(uct_ep_h on, const std::function<ucs_status_t()> &run)
    {
        for (unsigned i = 0; i < 20000; i++) {
            ucs_status_t status = send_next(on);
            if (status != UCS_ERR_NO_RESOURCE) {
                MUST(status);
            } else if (add(on, run) == UCS_OK) {
                return;
            }
        }
        throw std::runtime_error("the endpoint never ran out of resources");
    }

    void expect_all_in_order()
    {
        ASSERT_TRUE(wait_for_messages(accepted));
        for (size_t i = 0; i < receiver->received.size(); i++) {
            ASSERT_EQ(i, std::stoul(receiver->received[i].data));
        }
    }

    std::string padding;
    size_t accepted = 0;
    std::deque<request> requests;
};

TEST_P(uct_pending, request_is_refused_while_a_send_would_work)
{
    MUST(sender->flush(ep));
    settle();
    EXPECT_STATUS(UCS_ERR_BUSY, add(ep, [] { return UCS_OK; }));
    EXPECT_STATUS(UCS_OK, send_next(ep));
}

TEST_P(uct_pending, requests_run_in_order_and_no_send_passes_them)
{
    std::vector<unsigned> order;
    auto sends = [&](unsigned number) {
        return [&, number] {
            ucs_status_t status = send_next(ep);
            if (status == UCS_OK) {
                order.push_back(number);
            }
            return status;
        };
    };

    fill_and_add(ep, sends(0));
    for (unsigned i = 1; i < 300; i++) {
        ASSERT_STATUS(UCS_OK, add(ep, sends(i)));
    }

    /* The receiver makes room, but that room is for the queue. */
    ASSERT_TRUE(receiver->progress_until([&] { return receiver->received.size() == accepted; }));
    ASSERT_TRUE(progress_until([&] {
        if (order.size() < 300) {
            EXPECT_STATUS(UCS_ERR_NO_RESOURCE, uct_ep_am_short(ep, 0, 0, nullptr, 0));
            EXPECT_STATUS(UCS_ERR_NO_RESOURCE, try_send(ep, "x"));
        }
        return order.size() == 300 || HasFailure();
    }));
    for (unsigned i = 0; i < order.size(); i++) {
        ASSERT_EQ(i, order[i]);
    }
    expect_all_in_order();
}

TEST_P(uct_pending, flush_does_not_end_while_requests_wait)
{
    bool ran = false;

    fill_and_add(ep, [&] { return ran = true, UCS_OK; });
    EXPECT_STATUS(UCS_ERR_NO_RESOURCE, uct_ep_flush(ep, 0, nullptr));
    EXPECT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_TRUE(ran);
    expect_all_in_order();
}

TEST_P(uct_pending, request_in_progress_is_called_until_it_is_done)
{
    unsigned left = 500;

    fill_and_add(ep, [&] {
        ucs_status_t status = send_next(ep);
        return (status == UCS_OK && --left != 0) ? UCS_INPROGRESS : status;
    });
    ASSERT_TRUE(progress_until([&] { return left == 0; }));
    settle();
    EXPECT_EQ(0u, left);
    expect_all_in_order();
}

TEST_P(uct_pending, endless_request_does_not_starve_another_endpoint)
{
    uct_ep_h other = sender->connect(*receiver);
    unsigned left  = 50;
    unsigned turns = 0;

    sender->send(other, "0");
    fill_and_add(ep, [&] {
        /* A limit for each progress call, in case the transport never runs out of room again. */
        ucs_status_t status = (++turns % 1000 != 0) ? send_next(ep) : UCS_ERR_NO_RESOURCE;
        return (status == UCS_OK && left != 0) ? UCS_INPROGRESS : status;
    });
    fill_and_add(other, [&] {
        ucs_status_t status = send_next(other);
        return (status == UCS_OK && --left != 0) ? UCS_INPROGRESS : status;
    });
    EXPECT_TRUE(progress_until([&] { return receiver->received.clear(), left == 0; }));
    uct_ep_pending_purge(
        ep, [](uct_pending_req_t *, void *) {}, nullptr);
}

TEST_P(uct_pending, purge_hands_back_every_request_and_runs_none)
{
    auto never = [] {
        ADD_FAILURE() << "a purged request ran";
        return UCS_OK;
    };
    auto collect = [](uct_pending_req_t *req, void *arg) {
        static_cast<std::vector<uct_pending_req_t *> *>(arg)->push_back(req);
    };

    fill_and_add(ep, never);
    std::vector<uct_pending_req_t *> queued = {&requests.back()}, purged;
    while (queued.size() < 5) {
        ASSERT_STATUS(UCS_OK, add(ep, never));
        queued.push_back(&requests.back());
    }

    uct_ep_pending_purge(ep, collect, &purged);
    EXPECT_EQ(queued, purged);
    EXPECT_STATUS(UCS_OK, sender->retry([&] { return send_next(ep); }));
    expect_all_in_order();
}

TEST_P(uct_pending, request_may_destroy_its_endpoint)
{
    fill_and_add(ep, [&] {
        sender->destroy(ep);
        return UCS_OK;
    });
    ASSERT_TRUE(progress_until([&] { return !receiver->closed.empty(); }));
    EXPECT_EQ(accepted, receiver->closed[0].second);
}

UCT_INSTANTIATE(uct_pending, remote_resources_with(UCT_IFACE_FLAG_AM_BCOPY));

/* Endpoints to one peer share a socket, a window, or a pool of blocks that any one can empty. */
class uct_pending_shared : public uct_pending
{
protected:
    /* Sends until there is no room, or for one call's worth if there always is. */
    void send_greedily(uct_ep_h on, size_t &count)
    {
        for (unsigned i = 0; (i < 1000) && (send_next(on) == UCS_OK); i++) {
            count++;
        }
    }

    void add_greedy_request(uct_ep_h on, size_t &count)
    {
        fill_and_add(on,
                     [this, on, &count] { return send_greedily(on, count), UCS_ERR_NO_RESOURCE; });
    }

    /* The receiver makes room only while the sender is not running. */
    bool take_turns_until(const std::function<bool()> &condition)
    {
        return wait_until([&] {
            sender->progress();
            while (receiver->progress() != 0) {
                receiver->received.clear();
            }
            return condition();
        });
    }

    static void purge(uct_ep_h on)
    {
        uct_ep_pending_purge(
            on, [](uct_pending_req_t *, void *) {}, nullptr);
    }

    scoped_env pool{"UCX_MM_POOL_SIZE", "256k"};
    scoped_env send_buffer{"UCX_TCP_SNDBUF", "64k"};
};

TEST_P(uct_pending_shared, requests_that_take_all_they_can_are_served_in_turn)
{
    std::vector<uct_ep_h> eps = {ep, sender->connect(*receiver), sender->connect(*receiver)};
    std::vector<size_t> sent(eps.size());

    for (size_t i = 0; i < eps.size(); i++) {
        add_greedy_request(eps[i], sent[i]);
    }
    EXPECT_TRUE(
        take_turns_until([&] { return *std::min_element(sent.begin(), sent.end()) >= 50; }));
    std::for_each(eps.begin(), eps.end(), purge);
}

TEST_P(uct_pending_shared, new_sends_on_another_endpoint_do_not_starve_a_request)
{
    uct_ep_h other = sender->connect(*receiver);
    size_t queued = 0, direct = 0;

    add_greedy_request(ep, queued);
    EXPECT_TRUE(take_turns_until([&] { return send_greedily(other, direct), queued >= 50; }));
    purge(ep);
}

TEST_P(uct_pending_shared, room_goes_to_a_waiting_request_before_a_new_send)
{
    if (GetParam().tl != "ud_verbs") {
        GTEST_SKIP() << "only a window comes back with no progress call from the sender";
    }

    uct_ep_h other = sender->connect(*receiver);
    size_t queued  = 0;

    add_greedy_request(ep, queued);
    /* Arming lets the async thread take the acknowledgements, and fails once there is room. */
    ASSERT_TRUE(receiver->progress_until(
        [&] { return uct_iface_event_arm(sender->iface, UCT_EVENT_SEND_COMP) == UCS_ERR_BUSY; }));
    EXPECT_STATUS(UCS_ERR_NO_RESOURCE, send_next(other));
    EXPECT_TRUE(take_turns_until([&] { return queued != 0; }));
    purge(ep);
}

UCT_INSTANTIATE(uct_pending_shared, resources_named({"posix", "sysv", "tcp", "ud_verbs"}));
