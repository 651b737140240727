/*
 * test_peer_failure.cc - real processes that are killed, stopped, or busy computing.
 */
#include "ucp_scene.h"

#include <common/fabric.h>

#include <malloc.h>
#include <signal.h>
#include <unistd.h>

namespace
{
const ucp_err_handling_mode_t MODES[] = {UCP_ERR_HANDLING_MODE_NONE, UCP_ERR_HANDLING_MODE_PEER};

constexpr size_t LARGE = 16 * MiB;

/*
 * The promised time, except on verbs, which know of a death only from silence. The calls afterwards
 * are for a process that was not running meanwhile.
 */
bool within_two_seconds(const std::function<bool()> &condition)
{
    return progress_until(condition, uses_verbs() ? default_deadline : 2) ||
           (settle(), condition());
}

/* Offers a heap region, answers one message, and then computes until it is told to go on. */
void serve(side_channel &parent, const std::function<void(node &, region &)> &afterwards = nullptr)
{
    node self;
    region memory(self, LARGE, region::HEAP);
    parent.send(self.address());
    parent.send(memory.describe());
    REQUIRE_OK(op().recv(self, 8, 0).wait());
    parent.send();
    parent.recv_away();
    if (afterwards) {
        /* ThreadSanitizer sees no order by way of the parent, so take the worker from its helper.
         */
        ucp_tag_recv_info_t info;
        ucp_tag_probe_nb(self.worker, 0, FULL_TAG, 0, &info);
        afterwards(self, memory);
    }
}

/* The other side of serve(). */
struct visit {
    visit(side_channel &server, ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE)
        : ep(self.connect(server.recv(), mode)), far(ep, server.recv())
    {
        REQUIRE_OK(op().send_sync(ep, "hello", 0).wait());
        server.recv();
    }

    node self;
    ucp_ep_h ep;
    window far;
};

enum waiting {
    QUEUED,
    RENDEZVOUS,
    SYNC,
    ACTIVE,
    STREAM,
    GET,
    FETCH,
    FLUSH,
    WORKER_FLUSH,
    KINDS
};

/* The last operation is the one that needs the peer. */
void start(waiting kind, visit &at, std::deque<op> &ops)
{
    if (kind == QUEUED) {
        while (ops.empty() || ops.back().status == UCS_OK) {
            REQUIRE(ops.size() < 100000);
            ops.emplace_back().send(at.ep, noise(2000), 1);
        }
        for (int i = 0; i < 4000; ++i) {
            ops.emplace_back().send(at.ep, noise(2000), 1);
        }
        return;
    }
    if (kind == FLUSH || kind == WORKER_FLUSH) {
        ops.emplace_back().put(at.ep, "data", at.far.base, at.far.rkey);
    }
    op &last = ops.emplace_back();
    kind == RENDEZVOUS ? last.send(at.ep, noise(LARGE), 1)
    : kind == SYNC     ? last.send_sync(at.ep, "sync", 1)
    : kind == ACTIVE   ? last.send_am(at.ep, 1, "", noise(LARGE))
    : kind == STREAM   ? last.recv_stream(at.ep, 8)
    : kind == GET      ? last.get(at.ep, LARGE, at.far.base, at.far.rkey)
    : kind == FETCH    ? last.fetch(at.ep, UCP_ATOMIC_OP_ADD, 8, 1, at.far.base, at.far.rkey)
    : kind == FLUSH    ? last.flush(at.ep)
                       : last.flush(at.self);
}
} // namespace

struct killed_peer : ucp_test {
    void check_waiting(waiting kind, ucp_err_handling_mode_t mode, bool killed_first)
    {
        SCOPED_TRACE(testing::Message()
                     << "kind " << kind << ", mode " << mode << ", killed first: " << killed_first);
        child peer([](side_channel &parent) { serve(parent); });
        visit at(peer, mode);
        std::deque<op> ops;
        if (killed_first) {
            peer.kill();
        }
        start(kind, at, ops);
        /* Where CMA works, some of these need no help from a peer that is alive. */
        bool was_waiting = killed_first || (!ops.back().done() && !uses_verbs());
        peer.kill();

        ASSERT_TRUE(within_two_seconds([&] { return ops.back().done(); }));
        EXPECT_TRUE(!was_waiting || ops.back().status != UCS_OK);
        for (op &each : ops) {
            each.wait();
        }
        if (mode == UCP_ERR_HANDLING_MODE_PEER) {
            EXPECT_TRUE(within_two_seconds([&] { return !at.self.failures.empty(); }));
            EXPECT_NE(UCS_OK, op().send(at.ep, "late", 1).wait());
            settle();
            EXPECT_EQ(1u, at.self.failures.size());
        }
        at.self.close(at.ep);
        EXPECT_LE(take_log().size(), 2u);
    }
};
UCP_INSTANTIATE(killed_peer, ON_PEERS);

TEST_P(killed_peer, ends_every_kind_of_waiting_operation_in_each_mode)
{
    configure("HELPER", "n"); /* With it, most of these would not wait for a peer that is away. */
    /* Several at a time, since most of a trial is waiting for the death to be noticed. */
    std::deque<child> trials;
    for (int i = 0; i < 2 * KINDS; ++i) {
        trials.emplace_back(
            [&](side_channel &) { check_waiting(waiting(i / 2), MODES[i % 2], (i + i / 2) % 2); });
        if (i >= 4) {
            trials[i - 4].join();
        }
    }
    for (child &trial : trials) {
        trial.join();
    }
}

TEST_P(killed_peer, ends_a_matched_receive_even_with_no_endpoint_to_it)
{
    configure("HELPER", "n"); /* The sender's might finish the message before the kill. */
    for (const char *threshold : {"64k", "inf"}) {
        configure("RNDV_THRESH", threshold);
        for (bool posted_first : {false, true}) {
            SCOPED_TRACE(testing::Message() << threshold << ", posted first: " << posted_first);
            child peer([](side_channel &parent) {
                node self;
                ucp_ep_h ep = self.connect(parent.recv());
                REQUIRE_OK(op().send_sync(ep, "hello", 0).wait());
                parent.recv();
                op send;
                send.send(ep, noise(2 * LARGE), 1);
                parent.send();
                parent.recv_away();
            });
            node self;
            peer.send(self.address());
            REQUIRE_OK(op().recv(self, 8, 0).wait());
            peer.send();
            peer.recv_away();
            self.await_message(1);

            ucp_tag_recv_info_t info;
            ucp_tag_message_h message = ucp_tag_probe_nb(self.worker, 1, FULL_TAG, 1, &info);
            op recv;
            if (posted_first) {
                recv.recv_probed(self, 2 * LARGE, message);
            }
            bool was_waiting = !recv.done();
            peer.kill();
            if (!posted_first) {
                settle();
                recv.recv_probed(self, 2 * LARGE, message);
            }
            ASSERT_TRUE(within_two_seconds([&] { return recv.done(); }));
            EXPECT_TRUE((was_waiting == (recv.status != UCS_OK)) || (posted_first && uses_verbs()));
            if (recv.status == UCS_OK) {
                EXPECT_BYTES(noise(2 * LARGE), recv.received());
            }
            EXPECT_LE(take_log().size(), 2u);
        }
    }
}

TEST_P(killed_peer, runs_the_handler_of_an_idle_endpoint_which_may_close_it)
{
    child peer([](side_channel &parent) { serve(parent); });
    unsigned calls = 0;
    node self;
    bytes address = peer.recv();
    ucp_ep_params_t params;
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address         = reinterpret_cast<const ucp_address_t *>(address.data());
    params.err_mode        = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = &calls;
    params.err_handler.cb  = [](void *arg, ucp_ep_h ep, ucs_status_t status) {
        EXPECT_TRUE(UCS_STATUS_IS_ERR(status));
        ++*static_cast<unsigned *>(arg);
        void *closing = ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE);
        if (UCS_PTR_IS_PTR(closing)) {
            ucp_request_free(closing);
        }
    };
    ucp_ep_h ep;
    REQUIRE_OK(ucp_ep_create(self.worker, &params, &ep));
    REQUIRE_OK(op().send_sync(ep, "hello", 0).wait());
    peer.kill();
    EXPECT_TRUE(within_two_seconds([&] { return calls > 0; }));
    settle();
    EXPECT_EQ(1u, calls);
}

TEST_P(killed_peer, cannot_be_connected_to)
{
    for (auto mode : MODES) {
        child peer([](side_channel &parent) { serve(parent); });
        bytes address = peer.recv();
        peer.kill();
        node self;
        ucp_ep_h ep;
        if (self.try_connect(address, mode, &ep) == UCS_OK) {
            op send;
            send.send_sync(ep, "anyone?", 1);
            ASSERT_TRUE(within_two_seconds([&] { return send.done(); }));
            EXPECT_NE(UCS_OK, send.status);
        }
        take_log();
    }
}

TEST_P(killed_peer, closing_with_sends_queued_for_a_peer_that_left_ends)
{
    configure("HELPER",
              "n"); /* A peer's helper might fetch the message before the peer has left. */
    for (bool killed : {false, true}) {
        child peer([](side_channel &parent) { serve(parent); });
        visit at(peer);
        std::deque<op> ops;
        start(QUEUED, at, ops);
        start(RENDEZVOUS, at, ops);
        op close;
        close.close(at.self.release(at.ep));
        killed ? peer.kill() : (peer.send(), peer.join());
        EXPECT_TRUE(within_two_seconds([&] { return close.done() && ops.back().done(); }));
        EXPECT_NE(UCS_OK, ops.back().status);
        take_log();
    }
}

TEST_P(killed_peer, in_mid_message_silences_no_other_client)
{
    std::deque<child> clients;
    for (ucp_tag_t id = 0; id < 7; ++id) {
        clients.emplace_back([&](side_channel &parent) {
            node self;
            ucp_ep_h ep = self.connect(parent.recv_away());
            for (size_t i = 0; id > 0 || i < 420; ++i) {
                REQUIRE_OK(op().send(ep, noise(8 << (i % 7 * 2), i), id).wait());
                if (id == 0 && i % 70 == 69) {
                    parent.recv();
                }
            }
        });
    }
    node server;
    clients[0].send(server.address());
    for (size_t victim = 1, steady = 0; victim < 7; ++victim) {
        clients[victim].send(server.address());
        for (size_t i = 0; i < 70; ++i) {
            if (i < 10 * victim) {
                EXPECT_BYTES(noise(8 << (i % 7 * 2), i),
                             op().recv(server, 32 * KiB, victim).received());
            } else {
                clients[victim].kill();
            }
            EXPECT_BYTES(noise(8 << (steady % 7 * 2), steady),
                         op().recv(server, 32 * KiB, 0).received());
            ++steady;
        }
        clients[0].send();
    }
    clients[0].join();
    take_log();
}

TEST_P(killed_peer, clients_that_come_and_go_leave_nothing_in_a_server)
{
    /* A hundred processes of a hundred clients each, or a tenth as many over a network. */
    const int processes = 100, each = on(ON_CMA) ? 100 : 10;
    if (contains(GetParam(), "ud")) {
        /* A peer is remembered for four times as long. An emulated CPU needs the longer one. */
        configure("UD_TIMEOUT", on_fabric() ? "5s" : "10s");
    }
    if (contains(GetParam(), "_v")) {
        configure("IB_RX_QUEUE_LEN", "64"); /* These buffers stay, as many as were ever needed. */
    }
    /*
     * Pools keep their greatest size. On verbs, clients may come so fast that all the killed ones
     * are waiting for their timeout at once, so the first leaves as many endpoints behind.
     */
    auto left_by = [&](int i) { return (i % 3 != 0) ? 0 : (i == 0 && uses_verbs()) ? 200 : 5; };
    auto made_by = [&](int i) { return std::max(each, left_by(i)); };
    child launcher([&](side_channel &server) {
        bytes address = server.recv_away();
        for (int i = 0; i < processes; ++i) {
            bool killed = left_by(i) > 0;
            child client([&](side_channel &parent) {
                node self;
                for (int j = 0; j < made_by(i); ++j) {
                    ucp_ep_h ep = self.connect(address);
                    REQUIRE_OK(op().send_sync(ep, noise(j % each * 100), 1).wait());
                    if (j < made_by(i) - left_by(i)) {
                        REQUIRE_OK(self.close(ep));
                    }
                }
                parent.send();
                if (killed) {
                    parent.recv();
                }
            });
            client.recv_away();
            killed ? client.kill() : client.join();
            server.send();
            server.recv_away();
        }
    });
    node server;
    launcher.send(server.address());
    auto has_no_endpoints = [&] {
        return contains(printed([&](FILE *out) { ucp_worker_print_info(server.worker, out); }),
                        "endpoints: 0\n");
    };
    /* Earlier tests leave free pages in the heap, which any allocation may make resident again. */
    auto resident_in_use = [] { return malloc_trim(0), resident_bytes(); };
    small_pages steady;
    size_t descriptors = 0, heap = 0, resident = 0, pinned = 0;
    for (int i = 0; i < processes; ++i) {
        for (int j = 0; j < made_by(i); ++j) {
            REQUIRE_OK(op().recv(server, 10000, 1).wait());
        }
        launcher.recv();
        if (i == processes / 5) {
            REQUIRE(!uses_verbs() || progress_until(has_no_endpoints));
            settle();
            descriptors = open_descriptor_count();
            heap        = heap_bytes();
            pinned      = pinned_bytes();
            resident    = resident_in_use();
        }
        launcher.send();
    }
    launcher.join();
    EXPECT_TRUE(!uses_verbs() || progress_until(has_no_endpoints, 2 * default_deadline));
    EXPECT_TRUE(progress_until([&] { return open_descriptor_count() <= descriptors; }));
    progress_until([&] { return heap_bytes() <= heap + 32 * KiB; }, 2 * default_deadline);
    EXPECT_LE(heap_bytes(), heap + 32 * KiB);
    /*
     * On verbs, what is sent to a killed client keeps its buffer until the timeout, so that pool
     * follows the pace of the clients, by up to 1 MiB a step. Losing one for each would take 3 MiB.
     */
    size_t pooled = std::max(pinned_bytes(), pinned) - pinned;
    EXPECT_LE(pooled, 5 * MiB / 2);
    if (!sanitized()) {
        EXPECT_LE(resident_in_use(), resident + pooled + MiB);
    }
}

TEST_P(killed_peer, is_not_confused_with_a_stopped_one)
{
    configure("KEEPALIVE_INTERVAL", "50ms");
    child peer([](side_channel &parent) {
        serve(parent, [](node &self, region &) {
            EXPECT_BYTES(noise(LARGE), op().recv(self, LARGE, 1).received());
        });
    });
    visit at(peer, UCP_ERR_HANDLING_MODE_PEER);
    peer.kill(SIGSTOP);
    op send;
    send.send(at.ep, noise(LARGE), 1);
    EXPECT_FALSE(progress_until([&] { return send.done() || !at.self.failures.empty(); }, 0.4));
    peer.kill(SIGCONT);
    peer.send();
    EXPECT_OK(send.wait());
    peer.join();
}

UCP_SUITE(computing_peer, ON_CMA);

TEST_P(computing_peer, its_large_send_is_received)
{
    for (size_t size : {256 * KiB, LARGE}) {
        for (bool posted_first : {false, true}) {
            child peer([&](side_channel &parent) {
                node self;
                op send;
                send.send(self.connect(parent.recv_away()), noise(size), 1);
                parent.recv_away();
                EXPECT_OK(send.wait());
            });
            node self;
            peer.send(self.address());
            if (!posted_first) {
                self.await_message(1);
            }
            EXPECT_BYTES(noise(size), op().recv(self, size, 1).received());
            peer.send();
            peer.join();
        }
    }
}

TEST_P(computing_peer, its_send_is_received_although_it_stopped_helping_half_way)
{
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h ep = self.connect(parent.recv_away());
        for (int i = 0; i < 12; ++i) {
            op send;
            send.send(ep, noise(LARGE / 4, i), 1);
            progress_until([&] { return send.done(); }, i * 1e-4);
            parent.recv_away();
            EXPECT_OK(send.wait());
        }
    });
    node self;
    peer.send(self.address());
    for (int i = 0; i < 12; ++i) {
        op recv;
        EXPECT_BYTES(noise(LARGE / 4, i), recv.recv(self, LARGE / 4, 1).received());
        /* No piece that was on its way may land after the end. */
        recv.data.assign(LARGE / 4, 'n');
        peer.send();
        settle();
        EXPECT_BYTES(bytes(LARGE / 4, 'n'), recv.data);
    }
    peer.join();
}

TEST_P(computing_peer, its_heap_is_read_and_written_and_old_puts_stay_dead)
{
    child peer([](side_channel &parent) {
        serve(parent, [](node &, region &memory) {
            EXPECT_BYTES(noise(100, 4), memory.read(0, 100));
            memory.write(0, bytes(LARGE, 'n'));
            settle();
            EXPECT_BYTES(bytes(LARGE, 'n'), memory.read(0, LARGE));
        });
    });
    visit at(peer);
    std::deque<op> puts;
    for (int i = 0; i < 2000; ++i) {
        puts.emplace_back().put(at.ep, noise(1000, i), at.far.base + i * 1000, at.far.rkey);
    }
    EXPECT_OK(op().flush(at.ep).wait());
    wait_all(puts);
    EXPECT_BYTES(noise(1000, 7), op().get(at.ep, 1000, at.far.base + 7000, at.far.rkey).received());

    int seed = 0;
    for (size_t size : {size_t(1), size_t(20000), LARGE, size_t(100)}) {
        EXPECT_OK(op().put(at.ep, noise(size, ++seed), at.far.base, at.far.rkey).wait());
        EXPECT_OK(op().flush(at.self).wait());
        EXPECT_BYTES(noise(size, seed), op().get(at.ep, size, at.far.base, at.far.rkey).received());
    }
    peer.send();
    peer.join();
}

TEST_P(computing_peer, one_that_comes_and_goes_never_shows_old_data)
{
    child peer([](side_channel &parent) {
        serve(parent, [&](node &, region &) {
            for (int turn = 0; !parent.ready(turn % 4 * 5); ++turn) {
                progress_until([] { return false; }, turn % 3 * 1e-3);
            }
        });
    });
    visit at(peer);
    peer.send();
    double end = now() + 0.5;
    for (int i = 0; now() < end; ++i) {
        size_t size = size_t(8) << (i * 5 % 16);
        op older, newer;
        older.put(at.ep, noise(size_t(8) << (i % 13), i), at.far.base, at.far.rkey);
        REQUIRE_OK(ucp_worker_fence(at.self.worker));
        newer.put(at.ep, noise(size, i + 1), at.far.base, at.far.rkey);
        REQUIRE_OK(op().flush(at.ep).wait());
        ASSERT_TRUE(
            same_bytes(newer.data, op().get(at.ep, size, at.far.base, at.far.rkey).received()));
    }
    peer.send();
    peer.join();
}
