/*
 * test_habits.cc - what real clients take for granted, although the API does not promise it.
 */
#include "ucp_scene.h"

#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace
{
/* The endpoint on which the receiver may answer. */
ucp_ep_h reply_endpoint(ucp_ep_h ep, node &receiver)
{
    static ucp_ep_h reply;
    ucp_am_handler_param_t handler;
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
    handler.id         = 1;
    handler.cb         = [](void *, const void *, size_t, void *, size_t,
                    const ucp_am_recv_param_t *param) {
        reply = param->reply_ep;
        return UCS_OK;
    };
    reply = nullptr;
    REQUIRE_OK(ucp_worker_set_am_recv_handler(receiver.worker, &handler));
    REQUIRE_OK(op().flags(UCP_AM_SEND_FLAG_REPLY).send_am(ep, 1, "", "").wait());
    REQUIRE(progress_until([] { return reply != nullptr; }));
    return reply;
}
} // namespace

UCP_SUITE(habits, ON_PEERS);

TEST_P(habits, a_get_reads_before_a_later_put_lands_with_no_fence)
{
    connect();
    region memory(*receiver, 2 * MiB, region::HEAP);
    window far(ep, memory.describe());
    for (bool away : {false, on(ON_CMA)}) {
        for (size_t size : {size_t(8), 2 * MiB}) {
            receiver->away = away;
            memory.write(0, noise(2 * MiB, 1));
            op get, put;
            get.get(ep, 2 * MiB, far.base, far.rkey);
            put.put(ep, noise(size, 2), far.base + 2 * MiB - size, far.rkey);
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_BYTES(noise(2 * MiB, 1), get.received());
            EXPECT_BYTES(put.data, memory.read(2 * MiB - size, size));
        }
    }
}

TEST_P(habits, stray_bytes_serve_open_mpis_windows_as_a_key_within_mapped_memory)
{
    const bytes stray(1024, 0x55);
    ucp_rkey_h rkey;
    connect();
    EXPECT_NE(UCS_OK, ucp_ep_rkey_unpack(ep, stray.data(), &rkey));
    EXPECT_TRUE(logged_once("key"));

    configure("KEYLESS_RMA", "y"); /* as it is by default for Open MPI's one-sided component */
    connect();
    region memory(*receiver, 64, region::HEAP);
    uint64_t base = reinterpret_cast<uintptr_t>(memory.base);
    REQUIRE_OK(ucp_ep_rkey_unpack(ep, stray.data(), &rkey));
    EXPECT_OK(op().put(ep, "inside", base, rkey).wait());
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_EQ("inside", op().get(ep, 6, base, rkey).received());

    EXPECT_NE(UCS_OK, op().get(ep, 8, base + 60, rkey).wait());
    op().put(ep, "outside", base + 60, rkey).wait();
    EXPECT_NE(UCS_OK, op().flush(ep).wait());
    ucp_rkey_destroy(rkey);
}

TEST_P(habits, a_datatypes_state_may_be_freed_before_the_worker)
{
    ucp_generic_dt_ops_t ops = {};
    ops.start_pack           = [](void *state, const void *, size_t) { return state; };
    ops.start_unpack         = [](void *state, void *, size_t) { return state; };
    ops.packed_size          = [](void *) { return 8 * MiB; };
    ops.finish               = [](void *state) { ++*static_cast<unsigned *>(state); };
    unsigned finishes        = 0;
    ucp_datatype_t type;
    REQUIRE_OK(ucp_dt_create_generic(&ops, &finishes, &type));

    connect();
    ucp_request_param_t param;
    param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype     = type;
    ucp_request_free(ucp_tag_recv_nbx(receiver->worker, &ops, 1, 2, FULL_TAG, &param));
    ucp_request_free(ucp_tag_send_nbx(sender->release(ep), &ops, 1, 1, &param));
    disconnect();
    EXPECT_EQ(0u, finishes);
    ucp_dt_destroy(type);
    take_log();
}

TEST_P(habits, a_sleeping_thread_drives_what_another_thread_has_queued)
{
    const int count = 3000;
    child peer([&](side_channel &parent) {
        node self;
        parent.send(self.address());
        parent.recv_away();
        for (int i = 0; i < count; ++i) {
            REQUIRE_OK(op().recv(self, 4000, 1).wait());
        }
    });
    node::options options;
    options.context.features |= UCP_FEATURE_WAKEUP;
    options.worker.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    options.worker.thread_mode = UCS_THREAD_MODE_MULTI;
    node self(options);
    ucp_ep_h ep = self.connect(peer.recv_away());

    void *end = ucp_tag_recv_nb(self.worker, nullptr, 0, ucp_dt_make_contig(1), 9, FULL_TAG,
                                [](void *, ucs_status_t, ucp_tag_recv_info_t *) {});
    std::thread sleeper([&] {
        while (!ucp_request_is_completed(end)) {
            if (ucp_worker_progress(self.worker) == 0) {
                EXPECT_OK(ucp_worker_wait(self.worker));
            }
        }
    });
    usleep(10000);
    const bytes message             = noise(4000);
    const ucp_request_param_t plain = {};
    for (int i = 0; i < count; ++i) {
        void *send = ucp_tag_send_nbx(ep, message.data(), message.size(), 1, &plain);
        if (UCS_PTR_IS_PTR(send)) {
            ucp_request_free(send);
        }
    }
    peer.send();
    EXPECT_TRUE(peer.process.wait());
    ucp_request_cancel(self.worker, end);
    ucp_worker_signal(self.worker);
    sleeper.join();
    ucp_request_free(end);
}

TEST_P(habits, progress_counts_every_call_in_which_a_request_completed)
{
    connect();
    region memory(*receiver, MiB, region::HEAP);
    window far(ep, memory.describe());
    for (size_t size : {size_t(8), 20 * KiB, MiB}) {
        op ops[6];
        ops[0].recv(*receiver, size, 1);
        ops[1].send_sync(ep, noise(size), 1);
        ops[2].put(ep, noise(size), far.base, far.rkey);
        ops[3].get(ep, size, far.base, far.rkey);
        ops[4].fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
        ops[5].flush(*sender);
        auto finished = [&] {
            unsigned count = 0;
            for (op &each : ops) {
                count += each.done();
            }
            return count;
        };
        for (double deadline = now() + default_deadline; finished() < 6;) {
            for (node *each : {sender, receiver}) {
                unsigned before = finished();
                ASSERT_TRUE(ucp_worker_progress(each->worker) > 0 || finished() == before);
            }
            ASSERT_LT(now(), deadline);
        }
    }
}

TEST_P(habits, a_reply_endpoint_is_flushed_and_survives_its_peer)
{
    connect();
    ucp_ep_h reply = reply_endpoint(ep, *receiver);
    {
        region memory(*sender, MiB, region::HEAP);
        window far(reply, memory.describe());
        op put;
        put.put(reply, noise(MiB), far.base, far.rkey);
        EXPECT_OK(op().flush(*receiver).wait());
        EXPECT_BYTES(put.data, memory.read(0, MiB));
    }
    delete sender;
    sender = nullptr;
    EXPECT_TRUE(progress_until([&] { return op().send(reply, "late", 1).wait() != UCS_OK; }));
    settle();
    EXPECT_NE(UCS_OK, op().send_am(reply, 1, "", "later").wait());
}

TEST_P(habits, a_medium_send_never_waits_for_its_receive)
{
    child both([&](side_channel &) {
        connect();
        for (bool refused : {false, true}) {
            if (refused && !(on(ON_CMA) && refuse_syscall(SYS_process_vm_readv, EPERM) &&
                             refuse_syscall(SYS_process_vm_writev, EPERM))) {
                break;
            }
            /* With RDMA the rendezvous begins at 16 KiB. */
            const size_t most = (contains(GetParam(), "rc") ? 16 * KiB : 32 * KiB) - 1;
            for (size_t size : {8 * KiB, most * 5 / 8, most}) {
                for (int i = 0; i < (on(ON_CMA) ? 900 : 30); ++i) {
                    if (i % 3 != 0) {
                        transfer(ep, *receiver, size);
                        continue;
                    }
                    REQUIRE_OK(op().send(ep, noise(size, i), 1).wait());
                    ASSERT_TRUE(
                        same_bytes(noise(size, i), op().recv(*receiver, size, 1).received()));
                }
            }
        }
        EXPECT_LE(take_log().size(), 1u);
        disconnect();
    });
    both.join();
}

TEST_P(habits, a_close_does_not_answer_a_flush_in_the_peers_place)
{
    connect();
    region memory(*receiver, 8, region::HEAP);
    window far(ep, memory.describe());
    EXPECT_OK(op().put(ep, "old data", far.base, far.rkey).wait());
    EXPECT_OK(op().flush(ep).wait());

    receiver->away = true;
    op put, flush, close;
    put.put(ep, "new data", far.base, far.rkey);
    flush.flush(ep);
    close.close(sender->release(ep));
    progress_until([&] { return flush.done(); }, 1.3);
    receiver->away = false;
    if (flush.done()) {
        EXPECT_EQ("new data", memory.read(0, 8));
    }
    EXPECT_OK(flush.wait());
    EXPECT_EQ("new data", memory.read(0, 8));
    EXPECT_OK(close.wait());
}

TEST_P(habits, a_get_never_returns_what_a_region_holds_after_its_unmap)
{
    const size_t size = 24 * MiB;
    connect();
    {
        region memory(*receiver, size, region::HEAP);
        window far(ep, memory.describe());
        memory.write(0, bytes(size, 'a'));
        transfer(ep, *receiver, 8);

        op get;
        get.get(ep, size, far.base, far.rkey);
        sender->away = true;
        settle();
        memory.unmap();
        memory.write(0, bytes(size, 'b'));
        sender->away = false;
        if (get.wait() == UCS_OK) {
            EXPECT_BYTES(bytes(size, 'a'), get.data);
        }
        EXPECT_EQ(bytes::npos, get.data.find(bytes(64, 'b')));
    }

    /* A card that finds the key gone breaks the queue pair. */
    disconnect();
    for (const std::string &message : take_log()) {
        EXPECT_TRUE(contains(message, "has failed: lost its peer on rc_verbs")) << message;
    }
}

struct absent_peer : ucp_test {
    /* Every rendezvous is split, and no helper writes the sender's half. */
    void connect_for_splits()
    {
        configure("RNDV_SCHEME", "put_zcopy");
        configure("HELPER", "n");
        connect();
    }
};
UCP_INSTANTIATE(absent_peer, ON_CMA);

TEST_P(absent_peer, a_deep_window_of_its_large_sends_is_received)
{
    connect();
    transfer(ep, *receiver, 64 * KiB);
    std::deque<op> sends(96), receives(96);
    for (size_t i = 0; i < sends.size(); ++i) {
        receives[i].recv(*receiver, 64 * KiB, i);
        sends[i].send(ep, noise(64 * KiB, i), i);
    }

    sender->away = true;
    for (size_t i = 0; i < sends.size(); ++i) {
        ASSERT_TRUE(same_bytes(sends[i].data, receives[i].received())) << i;
    }
    sender->away = false;
    wait_all(sends);
}

TEST_P(absent_peer, its_huge_sends_are_received_behind_others_that_only_it_can_pack)
{
    const size_t num_packed = 2;
    generic_bytes generic;
    connect();
    transfer(ep, *receiver, 64 * KiB);
    for (size_t size : {MiB, (2 * MiB) - 1, 2 * MiB, 5 * MiB}) {
        std::deque<op> sends(8), receives(8);
        for (size_t i = 0; i < sends.size(); ++i) {
            receives[i].recv(*receiver, size, i);
            sends[i].datatype((i < num_packed) ? generic.type : ucp_dt_make_contig(1));
            sends[i].send(ep, noise(size, i), i);
        }

        for (size_t i = sends.size(); i-- > 0;) {
            sender->away = i >= num_packed;
            ASSERT_TRUE(same_bytes(sends[i].data, receives[i].received())) << size << ", " << i;
        }
        wait_all(sends);
    }
}

TEST_P(absent_peer, its_huge_send_is_received_after_the_get_that_it_waited_for)
{
    generic_bytes generic;
    connect();
    region memory(*sender, 8 * MiB, region::HEAP);
    ucp_ep_h back = receiver->connect(sender->address());
    window far(back, memory.describe());
    transfer(ep, *receiver, 64 * KiB);

    std::deque<op> sends(3), receives(3);
    sends[0].datatype(generic.type).send(ep, noise(MiB), 0);
    sends[1].datatype(generic.type).send(ep, noise(MiB), 1);
    sends[2].send(ep, noise(4 * MiB), 2);
    receiver->await_message(2);

    sender->away = true;
    receives[0].recv(*receiver, MiB, 0);
    receives[1].recv(*receiver, MiB, 1);
    REQUIRE_OK(op().get(back, 64 * KiB, far.base, far.rkey).wait());
    op get;
    get.get(back, memory.size, far.base, far.rkey);
    EXPECT_BYTES(sends[2].data, receives[2].recv(*receiver, 4 * MiB, 2).received());
    EXPECT_OK(get.wait());
    sender->away = false;
    wait_all(sends);
    wait_all(receives);
}

TEST_P(absent_peer, its_huge_send_is_received_during_an_endless_stream_of_gets)
{
    generic_bytes generic;
    connect();
    region memory(*sender, MiB, region::HEAP);
    ucp_ep_h back = receiver->connect(sender->address());
    window far(back, memory.describe());
    transfer(ep, *receiver, 64 * KiB);

    std::deque<op> sends(3), receives(3), gets;
    sends[0].datatype(generic.type).send(ep, noise(MiB), 0);
    sends[1].datatype(generic.type).send(ep, noise(MiB), 1);
    sends[2].send(ep, noise(4 * MiB), 2);
    receiver->await_message(2);

    sender->away = true;
    receives[0].recv(*receiver, MiB, 0);
    receives[1].recv(*receiver, MiB, 1);
    REQUIRE_OK(op().get(back, 64 * KiB, far.base, far.rkey).wait());
    auto keep_gets_going = [&] {
        while (!gets.empty() && gets.front().done()) {
            gets.pop_front();
        }
        while (gets.size() < 4) {
            gets.emplace_back();
            gets.back().get(back, memory.size, far.base, far.rkey);
        }
    };
    keep_gets_going();
    receives[2].recv(*receiver, 4 * MiB, 2);
    EXPECT_TRUE(progress_until([&] {
        keep_gets_going();
        return receives[2].done();
    }));

    sender->away = false;
    wait_all(gets);
    wait_all(sends);
    wait_all(receives);
    EXPECT_BYTES(sends[2].data, receives[2].received());
}

TEST_P(absent_peer, its_half_of_a_split_is_read_during_an_endless_stream_of_gets)
{
    connect_for_splits();
    region memory(*sender, 8, region::HEAP);
    ucp_ep_h back = receiver->connect(sender->address());
    window far(back, memory.describe());
    transfer(ep, *receiver, 64 * KiB);

    op send, receive;
    std::deque<op> gets(1);
    send.send(ep, noise(4 * MiB), 0);
    receiver->await_message(0);

    sender->away = true;
    receive.recv(*receiver, 4 * MiB, 0);
    gets.front().get(back, memory.size, far.base, far.rkey);
    EXPECT_TRUE(progress_until([&] {
        if (gets.front().done()) {
            gets.pop_front();
            gets.emplace_back();
            gets.back().get(back, memory.size, far.base, far.rkey);
        }
        return receive.done();
    }));

    sender->away = false;
    wait_all(gets);
    EXPECT_OK(send.wait());
    EXPECT_BYTES(send.data, receive.received());
}

TEST_P(absent_peer, a_half_that_was_taken_from_it_is_read_while_it_writes_for_others)
{
    connect_for_splits();
    region memory(*sender, 8, region::HEAP);
    ucp_ep_h back = receiver->connect(sender->address());
    window far(back, memory.describe());
    transfer(ep, *receiver, 64 * KiB);

    op send, receive;
    send.send(ep, noise(16 * MiB), 0);
    receiver->await_message(0);

    sender->away = true;
    receive.recv(*receiver, 16 * MiB, 0);
    REQUIRE_OK(op().get(back, memory.size, far.base, far.rkey).wait()); /* takes the write back */
    sender->away = false;

    std::deque<op> sends, receives;
    const bytes payload = noise(128 * KiB);
    EXPECT_TRUE(progress_until([&] {
        while (!sends.empty() && sends.front().done() && receives.front().done()) {
            sends.pop_front();
            receives.pop_front();
        }
        while (sends.size() < 12) {
            receives.emplace_back();
            receives.back().recv(*receiver, payload.size(), 1);
            sends.emplace_back();
            sends.back().send(ep, payload, 1);
        }
        return receive.done();
    }));

    wait_all(sends);
    wait_all(receives);
    EXPECT_OK(send.wait());
    EXPECT_BYTES(send.data, receive.received());
}

TEST_P(absent_peer, its_huge_send_is_received_behind_writes_that_cannot_be_taken_back)
{
    generic_bytes generic;
    connect_for_splits();
    region counter(*sender, 8, region::HEAP);
    ucp_ep_h back = receiver->connect(sender->address());
    window far(back, counter.describe());
    transfer(ep, *receiver, 64 * KiB);

    std::deque<op> sends(3), receives(3);
    for (size_t i = 0; i < sends.size(); ++i) {
        sends[i].send(ep, noise(4 * MiB, i), i);
    }
    receiver->await_message(2);

    sender->away = true;
    REQUIRE_OK(ucp_atomic_add64(back, 1, far.base, far.rkey)); /* the writes queue behind it */
    receives[0].recv(*receiver, 4 * MiB, 0);
    receives[1].recv(*receiver, 4 * MiB, 1);
    receives[2].datatype(generic.type).recv(*receiver, 4 * MiB, 2);
    EXPECT_BYTES(sends[2].data, receives[2].received());
    sender->away = false;
    wait_all(sends);
    wait_all(receives);
}

TEST_P(absent_peer, a_posted_atomic_on_its_shared_memory_follows_a_put_to_its_heap)
{
    connect();
    region heap(*receiver, 8, region::HEAP), shared(*receiver, 8, region::ALLOCATED);
    window data(ep, heap.describe()), flag(ep, shared.describe());
    shared.write(0, bytes(8, 0));
    transfer(ep, *receiver, 8);

    receiver->away = true;
    EXPECT_OK(ucp_put_nbi(ep, "the data", 8, data.base, data.rkey));
    EXPECT_OK(ucp_atomic_add64(ep, 1, flag.base, flag.rkey));
    EXPECT_NE(bytes(8, 0), shared.read(0, 8));
    EXPECT_EQ("the data", heap.read(0, 8));
    receiver->away = false;
}

TEST_P(absent_peer, a_blocking_send_of_200_kib_needs_no_receive)
{
    connect();
    op send;
    EXPECT_OK(send.with(UCP_OP_ATTR_FLAG_FAST_CMPL).send(ep, noise(200 * KiB), 1).wait());
    EXPECT_BYTES(send.data, op().recv(*receiver, 200 * KiB, 1).received());
}
