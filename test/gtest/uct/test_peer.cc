/*
 * test_peer.cc - a peer that is a real process: it talks, sleeps, leaves, and is killed.
 *
 * The child is forked before the parent opens anything, so it holds none of the parent's sockets.
 */
#include "uct_test.h"

#include <cstring>

class uct_peer : public uct_test
{
protected:
    /* The child does its part, says so, and then makes no call until the parent hangs up. */
    void start_child(const std::function<void(entity &, uct_ep_h, channel &)> &body)
    {
        child = std::make_unique<child_process>([&](channel &parent) {
            entity own(GetParam());
            body(own, own.connect(parent), parent);
            parent.send();
            wait_until([&] { return parent.readable(); }, 4 * default_deadline);
        });
        local = std::make_unique<entity>(GetParam());
        ep    = local->connect(*child);
    }

    bool wait_for_error()
    {
        return local->progress_until([&] {
            if (local->errors.empty()) {
                uct_ep_check(ep, 0, nullptr);
            }
            return !local->errors.empty();
        });
    }

    /* A datagram transport knows of a death only from silence. */
    scoped_env timeout{"UCX_UD_TIMEOUT", "3s"};
    std::unique_ptr<child_process> child;
    std::unique_ptr<entity> local;
};

TEST_P(uct_peer, check_passes_while_the_peer_lives_without_progress)
{
    start_child([](entity &, uct_ep_h, channel &) {});
    child->recv();
    for (unsigned i = 0; i < 5; i++) {
        EXPECT_STATUS(UCS_OK, local->retry([&] { return uct_ep_check(ep, 0, nullptr); }));
        local->progress_until([] { return false; }, 0.01);
    }
    EXPECT_TRUE(local->errors.empty());
}

TEST_P(uct_peer, killed_peer_is_reported_once_and_quietly)
{
    start_child([](entity &, uct_ep_h, channel &) {});
    child->recv();
    child->kill();

    ASSERT_TRUE(wait_for_error());
    auto [failed, status] = local->errors[0];
    EXPECT_EQ(ep, failed);
    EXPECT_TRUE(UCS_STATUS_IS_ERR(status) && status != UCS_ERR_NO_RESOURCE);
    EXPECT_STATUS(status, uct_ep_flush(ep, 0, nullptr));
    if (local->has(UCT_IFACE_FLAG_AM_BCOPY)) {
        EXPECT_STATUS(status, try_send(ep, "too late"));
        EXPECT_STATUS(status, uct_ep_am_short(ep, 0, 0, nullptr, 0));
    }

    local->progress_until([&] { return uct_ep_check(ep, 0, nullptr), false; }, 0.02);
    EXPECT_EQ(1u, local->errors.size());
    EXPECT_STATUS(UCS_OK, uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr));
}

TEST_P(uct_peer, error_handler_may_destroy_the_endpoint)
{
    start_child([](entity &, uct_ep_h, channel &) {});
    local->on_error = [&](uct_ep_h failed) { local->destroy(failed); };
    child->recv();
    child->kill();

    ASSERT_TRUE(wait_for_error());
    local->progress_until([] { return false; }, 0.02);
    EXPECT_EQ(1u, local->errors.size());
}

UCT_INSTANTIATE(uct_peer, remote_resources_with(UCT_IFACE_FLAG_EP_CHECK));

class uct_peer_am : public uct_peer
{
protected:
    static std::string content(const entity &entity, size_t index)
    {
        return bytes(index * 131 % std::min<size_t>(entity.attr.cap.am.max_bcopy, 9000), index);
    }

    static void send_numbered(entity &from, uct_ep_h ep, size_t count)
    {
        for (size_t i = 0; i < count; i++) {
            from.send(ep, content(from, i));
        }
    }

    static void expect_numbered(entity &at, size_t count)
    {
        ASSERT_TRUE(at.progress_until([&] { return at.received.size() >= count; }));
        for (size_t i = 0; i < at.received.size(); i++) {
            ASSERT_TRUE(content(at, i) == at.received[i].data) << "message " << i;
        }
    }
};

TEST_P(uct_peer_am, floods_in_both_directions_arrive_in_order)
{
    auto exchange = [](entity &own, uct_ep_h ep, channel &peer) {
        send_numbered(own, ep, 2000);
        expect_numbered(own, 2000);
        peer.send();
        own.progress_until([&] { return peer.readable(); });
        peer.recv();
    };
    start_child(exchange);
    exchange(*local, ep, *child);
    child->recv();
}

TEST_P(uct_peer_am, messages_of_a_killed_peer_come_before_its_failure)
{
    start_child([](entity &own, uct_ep_h ep, channel &) {
        send_numbered(own, ep, 6);
        MUST(own.flush(ep));
    });
    child->recv();
    child->kill();

    local->on_error = [&](uct_ep_h) { EXPECT_EQ(6u, local->received.size()); };
    ASSERT_TRUE(wait_for_error());
    expect_numbered(*local, 6);
    ASSERT_TRUE(local->progress_until([&] { return !local->closed.empty(); }));
    EXPECT_EQ(6u, local->closed[0].second);
}

TEST_P(uct_peer_am, messages_outlive_a_sender_that_closes_and_exits)
{
    child = std::make_unique<child_process>([&](channel &parent) {
        entity own(GetParam());
        send_numbered(own, own.connect(parent), 6);
    });
    local = std::make_unique<entity>(GetParam());
    local->connect(*child);
    ASSERT_TRUE(child->wait());

    expect_numbered(*local, 6);
    ASSERT_TRUE(local->progress_until([&] { return !local->closed.empty(); }));
    EXPECT_EQ(6u, local->closed[0].second);
}

TEST_P(uct_peer_am, sender_killed_in_a_flood_leaves_no_torn_message)
{
    start_child([](entity &own, uct_ep_h ep, channel &) { send_numbered(own, ep, SIZE_MAX); });
    expect_numbered(*local, 500);
    child->kill();

    ASSERT_TRUE(wait_for_error());
    ASSERT_TRUE(local->progress_until([&] { return !local->closed.empty(); }));
    expect_numbered(*local, local->closed[0].second);
    EXPECT_EQ(local->received.size(), local->closed[0].second);
}

TEST_P(uct_peer_am, sender_that_waits_for_room_learns_of_the_death)
{
    static uct_ep_h blocked;
    static std::string data;
    uct_pending_req_t request = {[](uct_pending_req_t *) {
        return (try_send(blocked, data) >= 0) ? UCS_INPROGRESS : UCS_ERR_NO_RESOURCE;
    }};

    start_child([](entity &, uct_ep_h, channel &) {});
    child->recv();
    blocked = ep;
    data    = bytes(local->attr.cap.am.max_bcopy, 1);
    local->send(ep, data);
    child->kill(SIGSTOP);
    while (try_send(ep, data) >= 0 || uct_ep_pending_add(ep, &request, 0) != UCS_OK) {
    }
    child->kill();

    /* With no call to uct_ep_check(). */
    EXPECT_TRUE(local->progress_until([&] { return !local->errors.empty(); }));
    unsigned purged = 0;
    uct_ep_pending_purge(
        ep, [](uct_pending_req_t *, void *arg) { ++*static_cast<unsigned *>(arg); }, &purged);
    EXPECT_EQ(1u, purged);
}

UCT_INSTANTIATE(uct_peer_am, remote_resources_with(UCT_IFACE_FLAG_AM_BCOPY));

class uct_peer_rma : public uct_peer
{
};

TEST_P(uct_peer_rma, put_and_get_reach_a_peer_that_makes_no_call)
{
    constexpr size_t length = 3 << 19;

    start_child([&](entity &own, uct_ep_h, channel &parent) {
        buffer memory(own, length);
        pattern_fill(memory.data(), length, 1);
        parent.send_value(memory.addr());
        parent.send(memory.packed_key());
        parent.recv();
        EXPECT_TRUE(pattern_check(memory.data(), length, 2));
    });

    auto addr = child->recv_value<uint64_t>();
    remote_key key(*local, child->recv());
    buffer memory(*local, length);
    uct_iov_t iov = memory.iov(0, length);

    EXPECT_STATUS(UCS_OK, local->complete([&](uct_completion_t *comp) {
        return uct_ep_get_zcopy(ep, &iov, 1, addr, key, comp);
    }));
    EXPECT_TRUE(pattern_check(memory.data(), length, 1));
    pattern_fill(memory.data(), length, 2);
    EXPECT_STATUS(UCS_OK, local->complete([&](uct_completion_t *comp) {
        return uct_ep_put_zcopy(ep, &iov, 1, addr, key, comp);
    }));
    EXPECT_STATUS(UCS_OK, local->flush(ep));
    child->send();
    child->recv();
}

UCT_INSTANTIATE(uct_peer_rma, remote_resources_with(UCT_IFACE_FLAG_GET_ZCOPY));
