/*
 * test_request.cc - the life of a request, and when callbacks run. MPIs lean on every rule here.
 */
#include "ucp_test.h"

#include <cstring>
#include <set>

namespace
{
const ucp_datatype_t BYTE = ucp_dt_make_contig(1);

/* The legacy callbacks have no argument of their own. */
std::vector<ucs_status_t> completions;
ucp_tag_recv_info_t last_info;
std::set<void *> initialised;

void note_send(void *request, ucs_status_t status)
{
    completions.push_back(status);
}

void note_recv(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    completions.push_back(status);
    last_info = *info;
}

/* What Open MPI's blocking calls keep on the stack: the library's part alone, uninitialised. */
struct stack_request {
    explicit stack_request(node &owner)
    {
        ucp_context_attr_t attr;
        attr.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
        REQUIRE_OK(ucp_context_query(owner.context, &attr));
        REQUIRE(attr.request_size % 8 == 0 && attr.request_size <= 512);
        memory.assign(8 + attr.request_size, '\xff');
        param.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST;
        param.request = handle = memory.data() + memory.size();
    }

    ucs_status_t wait()
    {
        REQUIRE(progress_until([&] { return ucp_request_check_status(handle) != UCS_INPROGRESS; }));
        return ucp_request_check_status(handle);
    }

    std::vector<char> memory;
    ucp_request_param_t param;
    void *handle;
};
} // namespace

struct request : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        completions.clear();
        configure("RNDV_THRESH", "64k");
        connect();
    }

    void await_completions(size_t count)
    {
        REQUIRE(progress_until([&] { return completions.size() >= count; }));
    }
};
UCP_INSTANTIATE(request, ON_ALL);

TEST_P(request, client_area_is_initialised_once_and_never_written)
{
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                                  UCP_PARAM_FIELD_REQUEST_CLEANUP;
    options.context.request_size = 301;
    options.context.request_init = [](void *area) {
        EXPECT_TRUE(initialised.insert(area).second);
        EXPECT_EQ(0u, reinterpret_cast<uintptr_t>(area) % 8);
        memset(area, 'c', 301);
    };
    options.context.request_cleanup = [](void *area) {
        EXPECT_EQ(1u, initialised.erase(area));
        EXPECT_BYTES(bytes(301, 'c'), bytes(static_cast<char *>(area), 301));
    };
    connect(options);

    for (size_t size : {8, 20000, 100000}) {
        std::deque<op> ops;
        for (int i = 0; i < 150; ++i) {
            EXPECT_EQ(1u, initialised.count(ops.emplace_back().recv(*receiver, size, i).request));
            ops.emplace_back().send(ep, noise(size), i);
        }
        wait_all(ops);
    }
    disconnect();
    EXPECT_TRUE(initialised.empty());
}

TEST_P(request, on_the_stack_it_holds_the_result_whatever_the_call_returned)
{
    for (size_t size : {0, 8, 30000, 200000}) {
        for (size_t room : {size, size / 2}) {
            for (bool unexpected : {false, true}) {
                SCOPED_TRACE(testing::Message() << size << " into " << room << ", " << unexpected);
                bytes sent = noise(size), got(room, 0);
                stack_request send(*sender), recv(*receiver);
                if (!unexpected) {
                    ucp_tag_recv_nbx(receiver->worker, got.data(), room, 5, 0xf, &recv.param);
                }
                void *started = ucp_tag_send_nbx(ep, sent.data(), size, 0x75, &send.param);
                if (unexpected) {
                    receiver->await_message(0x75);
                    ucp_tag_recv_nbx(receiver->worker, got.data(), room, 5, 0xf, &recv.param);
                }

                ucs_status_t expected = (room < size) ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK;
                ucp_tag_recv_info_t info;
                EXPECT_EQ(expected, recv.wait());
                EXPECT_EQ(expected, ucp_request_test(recv.handle, &info));
                EXPECT_EQ(0x75u, info.sender_tag);
                EXPECT_EQ(size, info.length);
                EXPECT_TRUE(room < size || sent == got);
                EXPECT_TRUE(started == nullptr ||
                            (started == send.handle && send.wait() == UCS_OK));

                std::vector<char> reused(send.memory.size(), 's');
                send.memory = recv.memory = reused;
                transfer(ep, *receiver, 8);
                EXPECT_TRUE(send.memory == reused && recv.memory == reused);
            }
        }
    }
}

TEST_P(request, nbr_calls_use_the_callers_memory)
{
    for (size_t size : {8, 200000}) {
        bytes sent = noise(size), got(size, 0);
        stack_request send(*sender), recv(*receiver);
        ucs_status_t status = ucp_tag_send_nbr(ep, sent.data(), size, BYTE, 3, send.handle);
        EXPECT_TRUE(status == UCS_INPROGRESS || (status == UCS_OK && size == 8));
        receiver->await_message(3);
        EXPECT_OK(ucp_tag_recv_nbr(receiver->worker, got.data(), size, BYTE, 3, -1, recv.handle));
        EXPECT_OK(recv.wait());
        EXPECT_OK(status == UCS_OK ? status : send.wait());

        ucp_tag_recv_info_t info;
        EXPECT_OK(ucp_tag_recv_request_test(recv.handle, &info));
        EXPECT_EQ(size, info.length);
        EXPECT_BYTES(sent, got);
    }
}

TEST_P(request, free_drops_the_callback_and_release_keeps_it)
{
    configure("HELPER", "n"); /* The test watches a buffer that is being received into. */
    connect();
    for (auto give_back : {ucp_request_free, ucp_request_release}) {
        bytes sent = noise(200000), got(sent.size(), 0);
        give_back(
            ucp_tag_recv_nb(receiver->worker, got.data(), got.size(), BYTE, 1, -1, note_recv));
        give_back(ucp_tag_send_nb(ep, sent.data(), sent.size(), BYTE, 1, note_send));
        ASSERT_TRUE(progress_until([&] { return sent == got; }));

        size_t expected = (give_back == ucp_request_free) ? 0 : 2;
        await_completions(expected);
        transfer(ep, *receiver, 200000);
        settle();
        EXPECT_EQ(expected, completions.size());
    }
}

TEST_P(request, one_freed_in_its_callback_or_twice_is_recycled_once)
{
    ucp_tag_recv_callback_t free_it = [](void *self, ucs_status_t status, ucp_tag_recv_info_t *) {
        completions.push_back(status);
        ucp_request_free(self);
    };
    char byte;
    EXPECT_OK(op().send(ep, "a", 1).wait());
    receiver->await_message(1);
    ucp_tag_recv_nb(receiver->worker, &byte, 1, BYTE, 1, -1, free_it);
    EXPECT_EQ(1u, completions.size());

    ucp_tag_recv_nb(receiver->worker, &byte, 1, BYTE, 1, -1, free_it);
    void *twice = ucp_tag_send_sync_nb(ep, "b", 1, BYTE, 1, [](void *self, ucs_status_t status) {
        completions.push_back(status);
        ucp_request_release(self);
    });
    await_completions(twice != nullptr ? 3 : 2);
    if (twice != nullptr) {
        ucp_request_release(twice);
    }

    for (node *each : {sender, receiver}) {
        std::deque<op> ops;
        std::set<void *> handles;
        for (int i = 0; i < 20; ++i) {
            EXPECT_TRUE(handles.insert(ops.emplace_back().recv(*each, 1, 9).request).second);
        }
        for (void *handle : handles) {
            ucp_request_cancel(each->worker, handle);
        }
    }
}

TEST_P(request, cancel_ends_an_unmatched_receive_before_it_returns)
{
    for (ucp_tag_t mask : {FULL_TAG, ucp_tag_t(0xff), ucp_tag_t(0)}) {
        op first, cancelled, last;
        first.recv(*receiver, 8, 1, mask);
        cancelled.recv(*receiver, 8, 1, mask);
        last.recv(*receiver, 8, 1, mask);
        EXPECT_FALSE(ucp_request_is_completed(cancelled.request));
        ucp_request_cancel(receiver->worker, cancelled.request);
        EXPECT_EQ(UCS_ERR_CANCELED, cancelled.status);
        EXPECT_TRUE(ucp_request_is_completed(cancelled.request));
        ucp_request_cancel(receiver->worker, cancelled.request);

        EXPECT_OK(op().send(ep, "first", 1).wait());
        EXPECT_OK(op().send(ep, "last", 1).wait());
        EXPECT_EQ("first", first.received());
        EXPECT_EQ("last", last.received());
    }
}

TEST_P(request, cancel_leaves_matched_receives_and_finished_sends_alone)
{
    op send, recv;
    send.send(ep, noise(4 * MiB), 1);
    receiver->await_message(1);
    if (recv.recv(*receiver, 4 * MiB, 1).request != nullptr) {
        ucp_request_cancel(receiver->worker, recv.request);
    }
    EXPECT_BYTES(send.data, recv.received());
    EXPECT_OK(send.wait());
    ucp_request_cancel(sender->worker, send.request);
    EXPECT_OK(send.wait());
}

TEST_P(request, a_receive_that_ends_in_its_call_reports_as_its_form_asks)
{
    for (ucp_tag_t tag = 0; tag < 6; ++tag) {
        EXPECT_OK(op().send(ep, "payload", tag).wait());
    }
    receiver->await_message(5);

    op plain, cut, forced, forced_cut;
    plain.recv(*receiver, 16, 0);
    EXPECT_TRUE(plain.request == nullptr && plain.done());
    EXPECT_EQ("payload", plain.received());
    EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, cut.recv(*receiver, 3, 1).status);
    EXPECT_EQ(nullptr, cut.request);

    forced.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).recv(*receiver, 16, 2);
    forced_cut.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).recv(*receiver, 3, 3);
    EXPECT_TRUE(forced.request != nullptr && forced.callbacks == 1);
    EXPECT_TRUE(forced_cut.request != nullptr && forced_cut.callbacks == 1);
    EXPECT_EQ("payload", forced.received());
    EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, forced_cut.wait());

    char buffer[16];
    ucp_worker_h worker = receiver->worker;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h probed = ucp_tag_probe_nb(worker, 5, FULL_TAG, 1, &info);
    for (void *legacy : {ucp_tag_recv_nb(worker, buffer, 16, BYTE, 4, FULL_TAG, note_recv),
                         ucp_tag_msg_recv_nb(worker, buffer, 16, BYTE, probed, note_recv)}) {
        ASSERT_TRUE(UCS_PTR_IS_PTR(legacy));
        EXPECT_EQ(2u, completions.size());
        EXPECT_OK(ucp_request_test(legacy, &info));
        EXPECT_EQ(7u, info.length);
        ucp_request_free(legacy);
    }
    EXPECT_EQ(5u, last_info.sender_tag);
}

TEST_P(request, no_imm_cmpl_always_gives_a_request_and_a_callback)
{
    region memory(*receiver, 64, region::ALLOCATED);
    window far(ep, memory.describe());
    transfer(ep, *receiver, 8);

    std::deque<op> ops;
    auto next = [&]() -> op & { return ops.emplace_back().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL); };
    next().recv(*receiver, 8, 1);
    next().send(ep, "tag", 1);
    next().put(ep, "put", far.base, far.rkey);
    next().get(ep, 8, far.base + 8, far.rkey);
    next().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base + 16, far.rkey);
    wait_all(ops);
    for (op &each : ops) {
        EXPECT_TRUE(each.request != nullptr && each.callbacks == 1);
    }
}

TEST_P(request, force_imm_cmpl_finishes_or_starts_nothing)
{
    const uint32_t force = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    transfer(ep, *receiver, 8);
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, op().with(force).send(ep, noise(MiB), 1).status);
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, op().with(force).recv(*receiver, 8, 1).status);
    EXPECT_TRUE(progress_until([&] { return op().with(force).send(ep, "x", 1).status == UCS_OK; }));
    EXPECT_EQ(1u, receiver->await_message(1));
    EXPECT_EQ("x", op().recv(*receiver, 8, 1).received());
}

TEST_P(request, hints_change_nothing)
{
    for (uint32_t hint : {UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_MULTI_SEND}) {
        for (size_t size : {8, 5000, 200000}) {
            op send, recv;
            recv.with(hint).recv(*receiver, size, 1);
            send.with(hint).send(ep, noise(size), 1);
            EXPECT_BYTES(send.data, recv.received());
            EXPECT_OK(send.wait());
        }
    }
}

TEST_P(request, a_full_transport_queues_sends_in_order)
{
    std::deque<op> sends;
    for (int i = 0; i < 3000; ++i) {
        ASSERT_FALSE(UCS_STATUS_IS_ERR(sends.emplace_back().send(ep, noise(i, i), 1).status));
    }
    for (op &send : sends) {
        ASSERT_TRUE(same_bytes(send.data, op().recv(*receiver, 3000, 1).received()));
    }
    wait_all(sends);
}

TEST_P(request, callbacks_may_start_operations)
{
    region memory(*receiver, 8, region::HEAP);
    window far(ep, memory.describe());
    std::deque<op> ops;
    uint64_t rounds = 0;

    std::function<void()> next_round = [&] {
        if (rounds == 200) {
            return;
        }
        size_t size = (++rounds % 3 == 0) ? 100000 : rounds;
        ops.emplace_back().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
        op &recv         = ops.emplace_back().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        recv.on_callback = next_round;
        recv.recv(*receiver, size, rounds);
        ops.emplace_back().send(ep, noise(size), rounds);
    };
    next_round();
    ASSERT_TRUE(progress_until([&] { return rounds == 200; }));
    wait_all(ops);
    EXPECT_EQ(200u, *reinterpret_cast<uint64_t *>(memory.base));
}

TEST_P(request, progress_returns_zero_when_idle)
{
    transfer(ep, *receiver, MiB);
    op waiting;
    waiting.send(ep, noise(MiB), 1);
    receiver->await_message(1);
    settle();
    EXPECT_EQ(0u, progress());
    EXPECT_BYTES(waiting.data, op().recv(*receiver, MiB, 1).received());
    EXPECT_OK(waiting.wait());
}

TEST_P(request, query_gives_the_status_and_a_description)
{
    op recv;
    char text[64];
    memset(text, 'x', sizeof(text));
    ucp_request_attr_t attr;
    attr.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                      UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
    attr.debug_string      = text;
    attr.debug_string_size = 10;
    EXPECT_OK(ucp_request_query(recv.recv(*receiver, 8, 1).request, &attr));
    EXPECT_EQ(UCS_INPROGRESS, attr.status);
    EXPECT_EQ(UCS_MEMORY_TYPE_HOST, attr.mem_type);
    EXPECT_TRUE(strnlen(text, 64) > 0 && strnlen(text, 64) < 10 && text[10] == 'x');
    ucp_request_cancel(receiver->worker, recv.request);
    attr.debug_string_size = sizeof(text);
    EXPECT_OK(ucp_request_query(recv.request, &attr));
    EXPECT_EQ(UCS_ERR_CANCELED, attr.status);
    EXPECT_TRUE(contains(text, "length 8 in host")) << text;
}

TEST_P(request, a_worker_may_be_destroyed_with_work_left)
{
    node::options options;
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS;
    options.worker.flags      = 0xdeadbeee0 | UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK;
    connect(options);

    bytes buffer = noise(MiB);
    ucp_tag_recv_info_t info;
    ucp_tag_recv_nb(receiver->worker, buffer.data(), 8, BYTE, 99, FULL_TAG, note_recv);
    for (size_t size : {9, 8, 30000, 200000}) {
        ucp_tag_send_nb(ep, buffer.data(), size, BYTE, size, note_send);
    }
    receiver->await_message(200000);
    EXPECT_NE(nullptr, ucp_tag_probe_nb(receiver->worker, 9, FULL_TAG, 1, &info));
    sender->release(ep);
    disconnect();
    EXPECT_TRUE(take_log().empty());
}
