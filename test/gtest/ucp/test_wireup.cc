/*
 * test_wireup.cc - addresses, and endpoints from their creation to every way of closing them.
 */
#include "ucp_test.h"

#include <cstring>
#include <unistd.h>

namespace
{
/* How far an endpoint has come when something is done to it. */
enum stage {
    FRESH,
    PEER_AWAY,
    CONNECTED,
    STAGES
};

ucp_ep_h endpoint_at(stage stage, node &from, node &to)
{
    ucp_ep_h ep = from.connect(to.address(), UCP_ERR_HANDLING_MODE_PEER);
    if (stage == PEER_AWAY && &from != &to) {
        to.away = true;
        settle();
        to.away = false;
    } else if (stage == CONNECTED) {
        transfer(ep, to, 8);
    }
    return ep;
}
} // namespace

struct wireup : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("RNDV_THRESH", "64k");
        connect();
    }
};
UCP_INSTANTIATE(wireup, ON_ALL | ON_SYSV);

TEST_P(wireup, an_address_delimits_itself_and_is_copied)
{
    ucp_address_t *address;
    size_t length;
    REQUIRE_OK(ucp_worker_get_address(receiver->worker, &address, &length));
    /* MPICH reads this much, whatever the length, and takes the bytes as an identity. */
    bytes whole(reinterpret_cast<char *>(address), 4096);
    ucp_worker_release_address(receiver->worker, address);
    EXPECT_BYTES(receiver->address(), whole.substr(0, length));

    bytes moved = "x" + whole.substr(0, length) + noise(100);
    ucp_ep_params_t params;
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address    = reinterpret_cast<const ucp_address_t *>(&moved[1]);
    REQUIRE_OK(sender->try_connect(params, &ep));
    moved.assign(moved.size(), 0);
    transfer(ep, *receiver, 100000);
}

TEST_P(wireup, a_net_only_address_exists_and_names_the_same_worker)
{
    auto uid = [](bytes address) {
        ucp_worker_address_attr_t attr;
        attr.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID;
        REQUIRE_OK(
            ucp_worker_address_query(reinterpret_cast<ucp_address_t *>(address.data()), &attr));
        return attr.worker_uid;
    };
    bytes net_only = receiver->address(UCP_WORKER_ADDRESS_FLAG_NET_ONLY);
    EXPECT_EQ(uid(receiver->address()), uid(net_only));
    EXPECT_NE(uid(node().address()), uid(net_only));
    if (on(ON_NET)) {
        transfer(sender->connect(net_only), *receiver, 100000);
    }
}

TEST_P(wireup, a_damaged_or_cut_address_is_refused)
{
    const bytes address = receiver->address(), padding(64 * KiB, 0);
    for (size_t at = 0; at < address.size(); ++at) {
        bytes damaged = address;
        bytes cut     = address.substr(0, at) + bytes(address.size() - at, ~address.back());
        damaged[at] ^= 1 << (at % 8);
        for (const bytes &bad : {damaged, cut}) {
            ASSERT_NE(UCS_OK, sender->try_connect(bad + padding, UCP_ERR_HANDLING_MODE_NONE, &ep));
            EXPECT_TRUE(logged_once("address"));
        }
    }
}

TEST_P(wireup, an_address_or_key_made_by_ucx_is_explained)
{
    /* From UCX 1.22, with UCX_TLS=self. */
    const char address[] =
        "\x20\x70\xf7\x8d\x8e\xb1\xe9\x88\xab\x00\x00\x63\x75\x77\xcc\x2b\x32\x00"
        "\x40\x97\x50\x00\x00\x00\x00\x00\x4f\x03\x00\x88\x13\x19\xea\x04\xae\xf5"
        "\x8c\x97\x86\x80";
    const char key[] = "\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff";
    const bytes padding(64 * KiB, 0);
    ucp_rkey_h rkey;
    EXPECT_NE(UCS_OK, ucp_ep_rkey_unpack(ep, (bytes(key, sizeof(key)) + padding).data(), &rkey));
    EXPECT_TRUE(logged_once("must run Weft"));
    EXPECT_NE(UCS_OK, sender->try_connect(bytes(address, sizeof(address)) + padding,
                                          UCP_ERR_HANDLING_MODE_NONE, &ep));
    EXPECT_TRUE(logged_once("must run Weft"));
}

TEST_P(wireup, an_endpoint_may_lead_to_its_own_worker)
{
    for (int i = 0; i < 2; ++i) {
        ucp_ep_h loop = sender->connect(sender->address());
        transfer(loop, *sender, 8);
        transfer(loop, *sender, MiB);
        EXPECT_OK(sender->close(loop));
    }
}

TEST_P(wireup, many_simultaneous_connects_lose_and_reorder_nothing)
{
    std::deque<op> sends;
    for (int i = 0; i < 24; ++i) {
        ucp_ep_h each =
            (i % 2) ? receiver->connect(sender->address()) : sender->connect(receiver->address());
        for (size_t size : {8, 100000, 9000, 1}) {
            sends.emplace_back().send(each, noise(size, i), i);
        }
        for (int steps = 0; steps < i % 5; ++steps) {
            progress();
        }
    }
    for (int i = 0; i < 24 * 4; ++i) {
        node &to = (i / 4 % 2) ? *sender : *receiver;
        EXPECT_BYTES(sends[i].data, op().recv(to, 100000, i / 4).received());
    }
    wait_all(sends);
}

TEST_P(wireup, a_flushing_close_delivers_everything_at_any_stage)
{
    region memory(*receiver, MiB, region::HEAP);
    for (int at = 0; at < STAGES; ++at) {
        SCOPED_TRACE(at);
        EXPECT_OK(sender->close(endpoint_at(stage(at), *sender, *receiver)));
        EXPECT_OK(op().flush(endpoint_at(stage(at), *sender, *receiver)).wait());

        ucp_ep_h closing = endpoint_at(stage(at), *sender, *receiver);
        window far(closing, memory.describe());
        std::deque<op> sends, recvs;
        for (int i = 0; i < 300; ++i) {
            size_t size = (i % 100 == 50) ? MiB : 10 * i;
            recvs.emplace_back().recv(*receiver, size, 1);
            sends.emplace_back().send(closing, noise(size, i), 1);
        }
        sends.emplace_back().put(closing, noise(MiB, at), far.base, far.rkey);
        sends.emplace_back().flush(closing);
        EXPECT_OK(sender->close(closing));
        EXPECT_BYTES(noise(MiB, at), memory.read(0, MiB));
        for (int i = 0; i < 300; ++i) {
            EXPECT_BYTES(sends[i].data, recvs[i].received());
        }
        wait_all(sends);
    }
}

TEST_P(wireup, a_forced_close_ends_every_request_at_any_stage)
{
    region memory(*receiver, MiB, region::HEAP);
    for (int at = 0; at < STAGES; ++at) {
        SCOPED_TRACE(at);
        ucp_ep_h closing = endpoint_at(stage(at), *sender, *receiver);
        window far(closing, memory.describe());
        std::deque<op> ops;
        ops.emplace_back().send(closing, noise(MiB), 1);
        ops.emplace_back().send_sync(closing, "sync", 1);
        for (int i = 0; i < 200; ++i) {
            ops.emplace_back().send(closing, noise(60000), 1);
        }
        ops.emplace_back().put(closing, noise(MiB), far.base, far.rkey);
        ops.emplace_back().get(closing, MiB, far.base, far.rkey);
        ops.emplace_back().fetch(closing, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
        ops.emplace_back().flush(closing);
        ops.emplace_back().flush(*sender);

        receiver->away = (receiver != sender);
        EXPECT_OK(sender->close(closing, UCP_EP_CLOSE_FLAG_FORCE));
        for (op &each : ops) {
            EXPECT_TRUE(each.wait() == UCS_OK || each.status == UCS_ERR_CANCELED) << each.status;
        }
        EXPECT_EQ(UCS_ERR_CANCELED, ops[0].status);
        receiver->away = false;
        settle();
        transfer(ep, *receiver, MiB);
    }
    EXPECT_TRUE(sender->failures.empty());
}

TEST_P(wireup, a_receive_never_takes_bytes_from_a_cancelled_send)
{
    op send, recv;
    send.send(ep, noise(MiB), 1);
    receiver->await_message(1);
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver->worker, 1, FULL_TAG, 1, &info);
    receiver->away            = (receiver != sender);
    EXPECT_OK(sender->close(ep, UCP_EP_CLOSE_FLAG_FORCE));
    EXPECT_EQ(UCS_ERR_CANCELED, send.wait());
    send.data.assign(MiB, 'x');
    receiver->away = false;
    EXPECT_NE(UCS_OK, recv.recv_probed(*receiver, MiB, message).wait());
    take_log();
}

TEST_P(wireup, closing_one_end_leaves_the_other_working)
{
    ucp_ep_h back = receiver->connect(sender->address());
    transfer(ep, *receiver, 8);
    transfer(back, *sender, 8);
    EXPECT_OK(sender->close(ep));
    settle();
    transfer(back, *sender, 8);
    transfer(back, *sender, MiB);
    transfer(sender->connect(receiver->address()), *receiver, MiB);
}

TEST_P(wireup, a_callback_may_close_its_endpoint)
{
    for (uint32_t flags : {0, +UCP_EP_CLOSE_FLAG_FORCE}) {
        ucp_ep_h closing = sender->release(sender->connect(receiver->address()));
        op send, close;
        send.on_callback = [&] { close.flags(flags).close(closing); };
        send.send(closing, noise(MiB), 1);
        EXPECT_BYTES(send.data, op().recv(*receiver, MiB, 1).received());
        EXPECT_OK(send.wait());
        EXPECT_OK(close.wait());
    }
}

TEST_P(wireup, the_legacy_calls_close)
{
    for (int form = 0; form < 3; ++form) {
        ucp_ep_h closing = sender->release(endpoint_at(CONNECTED, *sender, *receiver));
        EXPECT_OK(
            wait_for(form == 2 ? ucp_disconnect_nb(closing) : ucp_ep_close_nb(closing, form)));
    }
}

TEST_P(wireup, endpoints_come_and_go_without_a_leak)
{
    auto cycle = [&](int count) {
        for (int i = 0; i < count; ++i) {
            ucp_ep_h brief = sender->connect(receiver->address());
            transfer(brief, *receiver, (i % 10) ? 8 : 100000);
            EXPECT_OK(sender->close(brief));
        }
        settle();
    };
    cycle(5);
    size_t descriptors = open_descriptor_count();
    cycle(200);
    EXPECT_TRUE(progress_until([&] { return open_descriptor_count() <= descriptors + 2; }));
}

/* Four ranks that have talked to each other, and then leave as an MPI's ranks do. */
struct leaving : ucp_test {
    void run(const std::function<void(node &, side_channel &launcher, int rank)> &leave,
             int barriers)
    {
        std::deque<child> ranks;
        for (int rank = 0; rank < 4; ++rank) {
            ranks.emplace_back([&](side_channel &launcher) {
                node self;
                launcher.send(self.address());
                for (int peer = 0; peer < 4; ++peer) {
                    self.connect(launcher.recv());
                }
                talk(self, rank);
                leave(self, launcher, rank);
            });
        }
        for (child &from : ranks) {
            bytes address = from.recv_away();
            for (child &to : ranks) {
                to.send(address);
            }
        }
        for (int i = 0; i < barriers; ++i) {
            for (child &rank : ranks) {
                rank.recv_away();
            }
            for (child &rank : ranks) {
                rank.send();
            }
        }
        for (child &rank : ranks) {
            rank.join();
        }
    }

    /* One endpoint of each rank stays unused, and one is used in one direction only. */
    static void talk(node &self, int rank)
    {
        std::deque<op> ops;
        for (int step = 1; step < 3; ++step) {
            for (size_t size : {MiB, size_t(8)}) {
                ops.emplace_back().recv(self, size, (rank + 4 - step) % 4);
                ops.emplace_back().send(self.endpoints[(rank + step) % 4], noise(size), rank);
            }
        }
        wait_all(ops);
    }

    static void close_all(node &self)
    {
        std::vector<void *> requests;
        while (!self.endpoints.empty()) {
            requests.push_back(ucp_disconnect_nb(self.release(self.endpoints[0])));
        }
        for (void *request : requests) {
            EXPECT_OK(wait_for(request));
        }
    }
};
UCP_INSTANTIATE(leaving, ON_PEERS);

TEST_P(leaving, one_endpoint_at_a_time_then_a_barrier_is_silent)
{
    auto leave = [](node &self, side_channel &launcher, int) {
        while (!self.endpoints.empty()) {
            EXPECT_OK(wait_for(ucp_disconnect_nb(self.release(self.endpoints[0]))));
        }
        launcher.send();
        launcher.recv();
    };
    run(leave, 1);
}

TEST_P(leaving, with_no_barrier_is_silent)
{
    auto leave = [](node &self, side_channel &, int rank) {
        usleep(rank * 10000);
        while (!self.endpoints.empty()) {
            ucp_ep_destroy(self.release(self.endpoints[0]));
        }
    };
    run(leave, 0);
}

TEST_P(leaving, closing_before_a_barrier_without_progress_is_silent)
{
    auto leave = [](node &self, side_channel &launcher, int rank) {
        usleep(rank * 10000);
        close_all(self);
        launcher.send();
        launcher.recv_away();
    };
    run(leave, 1);
}

TEST_P(leaving, closing_after_the_peers_have_exited_is_silent)
{
    auto leave = [](node &self, side_channel &launcher, int rank) {
        launcher.send();
        launcher.recv_away();
        progress_until([] { return false; }, rank * 0.02);
        close_all(self);
    };
    run(leave, 1);
}

TEST_P(leaving, without_closing_is_silent)
{
    run([](node &self, side_channel &, int) { self.endpoints.clear(); }, 0);
}

TEST_P(leaving, finished_sends_outlive_a_process_that_runs_no_exit_handler)
{
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h ep = self.connect(parent.recv());
        for (int i = 0; i < 8; ++i) {
            REQUIRE_OK(op().send(ep, noise(100 * i, i), 1).wait());
        }
        _exit(0);
    });
    node self;
    peer.send(self.address());
    for (int i = 0; i < 8; ++i) {
        EXPECT_BYTES(noise(100 * i, i), op().recv(self, 800, 1).received());
    }
}

TEST_P(leaving, finished_sends_outlive_their_process)
{
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h ep = self.connect(parent.recv());
        for (int i = 0; i < 8; ++i) {
            EXPECT_OK(op().send(ep, noise(100 * i, i), 1).wait());
        }
        EXPECT_OK(self.close(ep));
    });
    node self;
    self.away = true;
    peer.send(self.address());
    peer.join();
    self.away = false;
    for (int i = 0; i < 8; ++i) {
        EXPECT_BYTES(noise(100 * i, i), op().recv(self, 800, 1).received());
    }
}
