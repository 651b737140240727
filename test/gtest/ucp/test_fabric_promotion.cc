/*
 * test_fabric_promotion.cc - promotion from UD to RC, and the backlog that an old lane leaves.
 */
#include "ucp_fabric.h"

#include <ucp/base/drain.h>

#include <set>
#include <sys/resource.h>

namespace
{
TEST_P(fabric, a_busy_peer_is_promoted_with_nothing_reordered)
{
    connect(in_job(4096));
    ucp_ep_h back = receiver->connect(sender->address());
    region memory(*receiver, 64 * KiB, region::HEAP);
    window target(ep, memory.describe());

    transfer(ep, *receiver, 8);
    EXPECT_EQ(0u, counts().rc_qps);

    SIMULATED(fabric_set_loss)(20);
    ASSERT_TRUE(progress_until(
        [&] { return expect_ordered_burst(ep, *receiver, 600), is_on_rc(ep) || HasFailure(); }));
    EXPECT_TRUE(progress_until([&] { return is_on_rc(back); }));
    EXPECT_EQ(2u, counts().rc_qps);

    /* The key is from before. */
    EXPECT_OK(op().put(ep, noise(64 * KiB), target.base, target.rkey).wait());
    EXPECT_BYTES(noise(64 * KiB), op().get(ep, 64 * KiB, target.base, target.rkey).received());
    EXPECT_EQ(2u, sender->used("rma-zcopy"));
    EXPECT_OK(sender->close(ep));
    EXPECT_OK(receiver->close(back));
}

/* Sends numbers, each in a message, until so many have gone since a condition came to hold. */
uint64_t send_numbers(ucp_ep_h ep, uint64_t more, const std::function<bool()> &condition)
{
    uint64_t count = 0;

    REQUIRE(progress_until([&] {
        REQUIRE_OK(op().send(ep, std::to_string(count++), 1).wait());
        REQUIRE_OK(op().flush(ep).wait());
        more -= condition();
        return more == 0;
    }));
    return count;
}

void expect_numbers(node &at, uint64_t count)
{
    for (uint64_t i = 0; i < count; ++i) {
        ASSERT_EQ(std::to_string(i), op().recv(at, 20, 1).received());
    }
}

/*
 * Has a peer go away, and gets an endpoint promoted with fewer numbers than that peer sets aside.
 * On a loaded machine they may take too long to count as busy, and then it starts over.
 */
uint64_t send_across_promotion(ucp_ep_h ep, node &to)
{
    uint64_t count;

    REQUIRE(wait_until(
        [&] {
            to.away = true;
            for (count = 0; count < 200; ++count) {
                REQUIRE_OK(op().send(ep, std::to_string(count), 1).wait());
            }
            if (!progress_until([&] { return is_on_rc(ep); }, 2)) {
                to.away = false;
                expect_numbers(to, count);
            }
            return to.away;
        },
        3 * default_deadline));
    for (; count < 250; ++count) {
        REQUIRE_OK(op().send(ep, std::to_string(count), 1).wait());
    }
    REQUIRE_OK(op().flush(ep).wait());
    return count;
}

TEST_P(fabric, flushed_messages_outlive_a_sender_that_was_promoted_while_its_peer_computed)
{
    build_two_cards();
    configure("HELPER", "n");
    for (size_t local_rank : {0, 1}) {
        node own(in_job(4096, local_rank));
        auto peer     = std::make_unique<node>(in_job(4096));
        ucp_ep_h back = own.connect(peer->address(), UCP_ERR_HANDLING_MODE_PEER);
        ucp_ep_h ep   = peer->connect(own.address());

        transfer(ep, own, 8);
        transfer(back, *peer, 8);
        uint64_t count = send_across_promotion(ep, own);
        peer.reset();
        own.away = false;
        expect_numbers(own, count);
        EXPECT_TRUE(progress_until([&] { return own.failures.size() == 1; }));
    }
}

TEST_P(fabric, an_answer_outlives_a_peer_that_was_promoted_and_has_left)
{
    configure("HELPER", "n");
    node own(in_job(4096));
    auto peer     = std::make_unique<node>(in_job(4096));
    ucp_ep_h back = own.connect(peer->address(), UCP_ERR_HANDLING_MODE_PEER);
    ucp_ep_h ep   = peer->connect(own.address());
    op question;

    transfer(ep, own, 8);
    transfer(back, *peer, 8);
    question.send_sync(back, noise(8), 77);
    uint64_t count = send_across_promotion(ep, own);
    EXPECT_OK(op().recv(*peer, 8, 77).wait());
    EXPECT_OK(op().flush(ep).wait());
    peer.reset();
    own.away = false;
    EXPECT_OK(question.wait());
    expect_numbers(own, count);
    EXPECT_TRUE(progress_until([&] { return own.failures.size() == 1; }));
}

TEST_P(fabric, flushed_messages_outlive_a_sender_that_changed_ports_while_its_peer_computed)
{
    for (size_t ranks : {2, 4096}) {
        afresh([&] {
            build_two_cards();
            configure("HELPER", "n");
            node own(in_job(ranks));
            auto peer     = std::make_unique<node>(in_job(ranks));
            ucp_ep_h back = own.connect(peer->address(), UCP_ERR_HANDLING_MODE_PEER);
            ucp_ep_h ep   = peer->connect(own.address());
            unsigned sent = 0;

            transfer(ep, own, 8);
            transfer(back, *peer, 8);
            own.away       = true;
            uint64_t count = send_numbers(ep, 20, [&] {
                if (++sent == 80) {
                    SIMULATED(fabric_set_port)(0, 1, false, true);
                }
                return contains(lane_of(ep), "sim_1");
            });
            peer.reset();
            own.away = false;
            expect_numbers(own, count);
            EXPECT_TRUE(progress_until([&] { return own.failures.size() == 1; }));
            take_log();
        });
    }
}

TEST_P(fabric, a_move_is_followed_behind_any_backlog_of_other_endpoints)
{
    constexpr size_t ENDPOINTS = 700, EACH = 100; /* for more than 1,024 progress calls */
    ucp_request_param_t plain = {};

    configure("HELPER", "n");
    connect(in_job(4096));
    transfer(ep, *receiver, 8);
    receiver->away = true;
    for (size_t i = 0; i < ENDPOINTS; ++i) {
        ucp_ep_h other = sender->connect(receiver->address());

        for (size_t j = 0; j < EACH; ++j) {
            REQUIRE_OK(wait_for(ucp_tag_send_nbx(other, nullptr, 0, 2, &plain)));
        }
    }
    uint64_t count = send_across_promotion(sender->connect(receiver->address()), *receiver);
    receiver->away = false;
    expect_numbers(*receiver, count);
}

/* The number of the first poll after which it waits no more. */
unsigned last_poll(ucp_drain_t &drain, size_t backlog, unsigned limit)
{
    unsigned polls = 1;

    while (ucp_drain_goes_on(&drain, backlog, limit)) {
        ++polls;
    }
    return polls;
}

TEST(drain, waits_for_its_limit_and_for_a_backlog_by_its_size)
{
    for (unsigned limit : {4u, 1024u}) {
        for (auto [backlog, polls] :
             {std::pair<size_t, unsigned>{1, 1024}, {7, 1024}, {8, 1025}, {80000, 11024}}) {
            ucp_drain_t drain = {};

            EXPECT_TRUE(ucp_drain_goes_on(&drain, backlog, limit));
            EXPECT_EQ(polls - 1, last_poll(drain, 1, limit)) << "the largest backlog counts";
            EXPECT_EQ(limit, last_poll(drain, 0, limit));
        }
    }
}

TEST_P(fabric, a_peers_end_is_reported_while_another_keeps_a_backlog_going)
{
    ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                      UCP_AM_HANDLER_PARAM_FIELD_CB};
    ucp_request_param_t plain      = {};

    configure("HELPER", "n");
    connect(in_job(2));
    handler.cb = [](auto...) { return UCS_OK; };
    REQUIRE_OK(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    auto peer     = std::make_unique<node>(in_job(2));
    ucp_ep_h gone = receiver->connect(peer->address(), UCP_ERR_HANDLING_MODE_PEER);

    transfer(ep, *receiver, 8);
    transfer(gone, *peer, 8);

    /* Each call of the receiver's finds more than the batch that it takes. */
    auto flood = [&] {
        for (int i = 0; i < 40; ++i) {
            void *request = ucp_am_send_nbx(ep, 0, nullptr, 0, nullptr, 0, &plain);

            REQUIRE(!UCS_PTR_IS_ERR(request));
            if (request != nullptr) {
                ucp_request_free(request);
            }
            ucp_worker_progress(sender->worker);
        }
        ucp_worker_progress(receiver->worker);
    };
    flood();
    peer.reset();
    for (int calls = 0; (calls < 5000) && receiver->failures.empty(); ++calls) {
        flood();
    }
    EXPECT_EQ(1u, receiver->failures.size());
    EXPECT_OK(op().flush(ep).wait());
}

TEST_P(fabric, a_worker_can_end_while_a_move_waits_for_its_backlog)
{
    configure("HELPER", "n");
    node peer(in_job(4096));
    auto own    = std::make_unique<node>(in_job(4096));
    ucp_ep_h ep = peer.connect(own->address(), UCP_ERR_HANDLING_MODE_PEER);

    transfer(ep, *own, 8);
    send_across_promotion(ep, *own);
    ucp_worker_progress(own->worker);
    ucp_worker_progress(own->worker);
    own.reset();
    EXPECT_TRUE(progress_until([&] { return peer.failures.size() == 1; }));
}

TEST_P(fabric, a_hello_leaves_out_the_ports_that_do_not_fit_in_a_datagram)
{
    build([](auto &profile) { profile.cards = 4, profile.ports = 2, profile.mtu = 512; });
    connect(in_job(4096));
    transfer(ep, *receiver, 8);
    promote(ep);
    transfer(ep, *receiver, MiB);
}

TEST_P(fabric, queue_pairs_stay_within_the_budget_of_each_side)
{
    configure("MAX_QUEUE_PAIRS", "2");
    node hub(in_job(4096));
    std::deque<node> peers;

    for (int i = 0; i < 4; ++i) {
        node &peer  = peers.emplace_back(in_job(4096));
        ucp_ep_h ep = (i % 2) ? hub.connect(peer.address()) : peer.connect(hub.address());

        (i < 2) ? promote(ep) : make_busy(ep);
        expect_ordered_burst(ep, (i % 2) ? peer : hub, 300);
        EXPECT_EQ(i < 2, is_on_rc(ep));
    }
}

TEST_P(fabric, a_card_that_runs_out_of_queue_pairs_leaves_the_rest_on_datagrams)
{
    build([](auto &profile) { profile.qp_quota = 3; });
    connect();
    for (int i = 0; i < 4; ++i) {
        expect_ordered_burst(ep, *receiver, 300);
        EXPECT_EQ(i == 0, is_on_rc(ep));
        ep = sender->connect(receiver->address(), UCP_ERR_HANDLING_MODE_PEER);
    }
    EXPECT_TRUE(sender->failures.empty());

    /* ENOMEM may as well be for locked memory, where that has a limit. */
    for (const std::string &message : take_log()) {
        EXPECT_TRUE(contains(message, "ulimit -l")) << message;
    }
}

/* So many workers, each of which sends one message when it is told to. */
void be_peers(side_channel &parent, size_t count, size_t num_busy)
{
    configure("HELPER", "n");
    configure("IB_RX_QUEUE_LEN", "64");
    node first(in_job(4096));
    std::vector<ucp_worker_h> workers(count, first.worker);
    ucp_worker_params_t params = {};
    ucp_request_param_t plain  = {};
    std::vector<ucp_ep_h> eps(count);
    bytes hub = parent.recv_away();

    for (size_t i = 0; i < count; ++i) {
        ucp_ep_params_t to_hub = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, (ucp_address_t *)hub.data()};
        ucp_address_t *address;
        size_t length;

        REQUIRE_OK((i == 0) ? UCS_OK : ucp_worker_create(first.context, &params, &workers[i]));
        REQUIRE_OK(ucp_ep_create(workers[i], &to_hub, &eps[i]));
        REQUIRE_OK(ucp_worker_get_address(workers[i], &address, &length));
        parent.send(bytes((char *)address, length));
        ucp_worker_release_address(workers[i], address);
    }

    parent.recv_away();
    for (size_t i = 0; i < count; ++i) {
        uint64_t id = (uint64_t(getpid()) << 32) | i;

        REQUIRE(ucp_tag_send_nbx(eps[i], &id, sizeof(id), 3, &plain) == nullptr);
    }
    parent.send();
    while (!parent.ready(1)) {
        for (size_t i = 0; i < num_busy; ++i) {
            while (ucp_worker_progress(workers[i]) != 0) {
            }
        }
    }
}

TEST_P(fabric, a_worker_with_4096_peers_keeps_few_queue_pairs_and_hears_all_at_once)
{
    constexpr size_t PEERS = 4096, BUSY = 26, HOSTS = 16;
    std::deque<child> hosts;
    std::vector<ucp_ep_h> eps;
    rlimit files;

    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    if (files.rlim_max < 4096) {
        GTEST_SKIP() << "it needs 4096 descriptors in each process";
    }
    files.rlim_cur = files.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
    configure("UD_TIMEOUT", "100s");
    configure("KEEPALIVE_INTERVAL", "100s");
    build([](auto &profile) { profile.is_lazy = true; });
    for (size_t i = 0; i < HOSTS; ++i) {
        hosts.emplace_back(
            [=](side_channel &parent) { be_peers(parent, PEERS / HOSTS, (i == 0) ? BUSY : 0); });
    }

    node hub(in_job(PEERS));
    for (child &host : hosts) {
        host.send(hub.address());
        for (size_t i = 0; i < PEERS / HOSTS; ++i) {
            eps.push_back(hub.connect(host.recv_away()));
        }
    }
    EXPECT_EQ(0u, counts().rc_qps);

    for (child &host : hosts) {
        host.send();
    }
    for (child &host : hosts) {
        host.recv_away();
    }
    std::set<bytes> senders;
    for (size_t i = 0; i < PEERS; ++i) {
        senders.insert(op().recv(hub, 8, 3).received());
    }
    EXPECT_EQ(PEERS, senders.size());

    for (ucp_ep_h each : eps) {
        EXPECT_OK(op().send(each, "hello", 4).wait());
    }
    for (size_t i = 0; i < BUSY; ++i) {
        promote(eps[i]);
    }
    EXPECT_OK(op().flush(hub).wait());
    EXPECT_LE(BUSY, counts().rc_qps);
    EXPECT_GT(100u, counts().rc_qps + counts().ud_qps);
    EXPECT_GT(64 * MiB, counts().pinned);
    printf("%u queue pairs, %zu KiB pinned\n", counts().rc_qps + counts().ud_qps,
           counts().pinned / KiB);
}
} // namespace
