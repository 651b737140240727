/*
 * test_flush.cc - what a flush or a flushing close covers, and what it does not wait for.
 */
#include "ucp_scene.h"

#include <common/fabric.h>

namespace
{
enum flush_kind {
    ENDPOINT_FLUSH,
    WORKER_FLUSH,
    FLUSHING_CLOSE
};
const flush_kind FLUSH_KINDS[] = {ENDPOINT_FLUSH, WORKER_FLUSH, FLUSHING_CLOSE};

op &start_flush(op &flush, flush_kind kind, node &at, ucp_ep_h ep)
{
    return (kind == ENDPOINT_FLUSH) ? flush.flush(ep)
           : (kind == WORKER_FLUSH) ? flush.flush(at)
                                    : flush.close(at.release(ep));
}

/* A program that destroys its worker as soon as its flush has succeeded. */
struct hasty_sender {
    explicit hasty_sender(const bytes &address) : ep(self.connect(address))
    {
    }

    ~hasty_sender()
    {
        self.release(ep);
    }

    node self;
    ucp_ep_h ep;
    std::deque<op> sends;
    op flush;
};
} // namespace

UCP_SUITE(flushing, ON_PEERS);

/* All kinds at once, since the budget may take a second to yield. */
TEST_P(flushing, covers_sends_that_the_receivers_budget_holds_back)
{
    configure("UNEXPECTED_LIMIT", "256k");
    node server;
    std::unique_ptr<hasty_sender> clients[std::size(FLUSH_KINDS)];
    size_t counts[std::size(FLUSH_KINDS)];
    for (flush_kind kind : FLUSH_KINDS) {
        clients[kind] = std::make_unique<hasty_sender>(server.address());
        transfer(clients[kind]->ep, server, 8);
    }
    for (flush_kind kind : FLUSH_KINDS) {
        hasty_sender &client = *clients[kind];
        fill_budget(client.ep, client.sends, kind);
        counts[kind] = client.sends.size() + 10;
        for (size_t i = client.sends.size(); i < counts[kind]; ++i) {
            client.sends.emplace_back().send(client.ep, noise(1000, i), kind);
        }
        start_flush(client.flush, kind, client.self, client.ep);
    }

    ASSERT_TRUE(progress_until([&] {
        bool all_have_left = true;
        for (auto &client : clients) {
            if (client != nullptr && client->flush.done()) {
                EXPECT_OK(client->flush.status);
                client.reset();
            }
            all_have_left &= client == nullptr;
        }
        return all_have_left;
    }));
    settle();

    for (flush_kind kind : FLUSH_KINDS) {
        size_t arrived = 0;
        for (; arrived < counts[kind]; ++arrived) {
            op recv;
            if (recv.recv(server, 1000, kind).wait() != UCS_OK) {
                break;
            }
            EXPECT_BYTES(noise(1000, arrived), recv.data);
        }
        EXPECT_EQ(counts[kind], arrived) << "kind " << kind;
    }
    for (const std::string &message : take_log()) {
        EXPECT_TRUE(contains(message, "UCX_UNEXPECTED_LIMIT")) << message;
    }
}

TEST_P(flushing, does_not_wait_for_a_receive)
{
    configure("RNDV_THRESH", "64k");
    for (flush_kind kind : FLUSH_KINDS) {
        SCOPED_TRACE(kind);
        connect();
        op large, sync, eager, flush;
        large.send(ep, noise(MiB), 1);
        sync.send_sync(ep, "sync", 2);
        eager.send(ep, "eager", 3);
        EXPECT_OK(start_flush(flush, kind, *sender, ep).wait());
        EXPECT_EQ(kind == FLUSHING_CLOSE, large.done());
        EXPECT_FALSE(sync.done());

        EXPECT_BYTES(large.data, op().recv(*receiver, MiB, 1).received());
        EXPECT_EQ("sync", op().recv(*receiver, 8, 2).received());
        EXPECT_EQ("eager", op().recv(*receiver, 8, 3).received());
        for (op *send : {&large, &sync, &eager}) {
            EXPECT_OK(send->wait());
        }
    }
}

TEST_P(flushing, a_close_delivers_a_rendezvous_that_has_no_receive_yet)
{
    configure("RNDV_THRESH", "64k");
    const size_t size = 3 * MiB;
    node server;
    {
        hasty_sender client(server.address());
        client.sends.emplace_back().send(client.ep, noise(size), 1);
        REQUIRE_OK(start_flush(client.flush, FLUSHING_CLOSE, client.self, client.ep).wait());
        EXPECT_OK(client.sends[0].status);
    }
    settle();
    EXPECT_BYTES(noise(size), op().recv(server, size, 1).received());
}

TEST_P(flushing, a_close_stops_waiting_for_a_silent_peer_which_can_still_take_the_rendezvous)
{
    configure("RNDV_THRESH", "64k");
    configure("HELPER", "n");
    connect();
    transfer(ep, *receiver, 8);
    op large;
    {
        absence busy(*receiver);
        large.send(ep, noise(MiB), 1);
        EXPECT_OK(op().close(sender->release(ep)).wait());
        EXPECT_FALSE(large.done());
    }
    EXPECT_BYTES(large.data, op().recv(*receiver, MiB, 1).received());
    EXPECT_OK(large.wait());
}

/* The bytes are worth over a minute of patience, which is more than a test waits. */
TEST_P(flushing, a_close_waits_longer_for_a_peer_that_may_be_reading_but_not_for_ever)
{
    if (!begins_on_simulated_rc()) {
        GTEST_SKIP() << "it needs RDMA from the start, and a card that pins nothing";
    }
    configure("HELPER", "n");
    connect();
    transfer(ep, *receiver, 8);
    op large;
    {
        absence busy(*receiver);
        large.send(ep, bytes(64 * MiB, 'x'), 1);

        double start = now();
        EXPECT_OK(op().close(sender->release(ep)).wait());
        EXPECT_GT(now() - start, 9.9);
        EXPECT_FALSE(large.done());
    }
    EXPECT_BYTES(large.data, op().recv(*receiver, large.data.size(), 1).received());
    EXPECT_OK(large.wait());
}

TEST_P(flushing, a_close_stops_waiting_for_a_peer_that_falls_silent_while_it_fetches)
{
    configure("RNDV_THRESH", "64k");
    configure("RNDV_SCHEME", "am");
    configure("HELPER", "n");
    connect(with_wakeup());
    transfer(ep, *receiver, 8);
    op large, close;
    {
        absence paused(*sender);
        large.send(ep, noise(48 * MiB), 1);
        close.close(sender->release(ep));
        receiver->await_message(1);
        progress_for(0.01);
    }
    {
        absence busy(*receiver);
        EXPECT_OK(wait_asleep(*sender, close));
    }
    EXPECT_BYTES(large.data, op().recv(*receiver, large.data.size(), 1).received());
    EXPECT_OK(large.wait());
}

TEST_P(flushing, a_worker_that_sent_nothing_succeeds_after_a_client_came_and_went)
{
    configure("HELPER", "n"); /* The server must first hear of the visit when it is over. */
    for (bool has_noticed : {false, true}) {
        SCOPED_TRACE(has_noticed);
        node server, client;
        doorway door(server);
        ucp_ep_h up = door.dial(client);
        door.accept();
        op close;
        {
            absence busy(server);
            progress_for(0.02);
            close.close(client.release(up));
            progress_for(0.02);
        }
        if (has_noticed) {
            REQUIRE(progress_until([&] { return !server.failures.empty(); }));
        }
        EXPECT_OK(op().flush(server).wait());
        close.wait();
    }
}
