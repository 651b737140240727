/*
 * test_contracts.cc - corners of the API that clients other than MPI rely on.
 */
#include "ucp_test.h"

#include <ucs/debug/valgrind.h>

#include <algorithm>
#include <climits>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{
/* Allocated memory, and the status with which it was asked for. */
struct allocation {
    allocation(node &owner, void *hint, size_t size, unsigned flags) : owner(owner)
    {
        ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                           UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                       hint, size, UCP_MEM_MAP_ALLOCATE | flags};

        status = ucp_mem_map(owner.context, &params, &memh);
        if (status == UCS_OK) {
            REQUIRE_OK(ucp_mem_query(memh, &attr));
        }
    }

    allocation(const allocation &) = delete;

    ~allocation()
    {
        if (status == UCS_OK) {
            ucp_mem_unmap(owner.context, memh);
        }
    }

    node &owner;
    ucs_status_t status;
    ucp_mem_h memh;
    ucp_mem_attr_t attr = {UCP_MEM_ATTR_FIELD_ADDRESS};
};

/* Both sides of a scatter-gather list. */
struct piece_list {
    void add(bytes content, const window &far, size_t offset)
    {
        pieces.push_back(std::move(content));
        buffers.push_back(pieces.back().data());
        lengths.push_back(pieces.back().size());
        remote_lengths.push_back(pieces.back().size());
        counts.push_back(1);
        strides.push_back(0);
        addresses.push_back(far.base + offset);
        keys.push_back(far.rkey);
    }

    /* Make the last piece @a count blocks. */
    void repeat(size_t length, size_t count, size_t stride)
    {
        local_fields |= UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES;
        lengths.back()        = length;
        counts.back()         = count;
        strides.back()        = stride;
        remote_lengths.back() = length * count;
    }

    ucs_status_t move(ucp_ep_h ep, bool is_put, uint32_t attr_flags = 0)
    {
        ucp_dt_local_sgl_t local   = {local_fields, buffers.data(), lengths.data(),
                                      nullptr,      counts.data(),  strides.data()};
        ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                          UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                          UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                      addresses.data(), remote_lengths.data(), keys.data()};
        op whole;

        whole.datatype(ucp_dt_make_sgl())
            .with(UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                  UCP_OP_ATTR_FIELD_REMOTE_COUNT | attr_flags);
        whole.param.remote_datatype = ucp_dt_make_sgl();
        whole.param.remote          = &remote;
        whole.param.remote_count    = keys.size();
        whole.start(is_put ? ucp_put_nbx(ep, &local, keys.size(), UCP_REMOTE_ADDR_INVALID,
                                         UCP_RKEY_INVALID, whole.for_send())
                           : ucp_get_nbx(ep, &local, keys.size(), UCP_REMOTE_ADDR_INVALID,
                                         UCP_RKEY_INVALID, whole.for_send()));
        local  = {};
        remote = {};
        return whole.wait();
    }

    uint64_t local_fields = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
    std::deque<bytes> pieces;
    std::vector<void *> buffers;
    std::vector<size_t> lengths, counts, strides, remote_lengths;
    std::vector<uint64_t> addresses;
    std::vector<ucp_rkey_h> keys;
};
} // namespace

UCP_SUITE(contract, ON_ALL);

TEST_P(contract, a_posted_atomic_returns_a_request_if_asked_to)
{
    connect();
    for (auto kind : {region::HEAP, region::ALLOCATED}) {
        region memory(*receiver, 64, kind);
        window far(ep, memory.describe());
        size_t offset = -far.base % 8;
        uint64_t one  = 1;
        op add;

        memory.write(offset, bytes(8, '\0'));
        add.datatype(ucp_dt_make_contig(8)).with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        add.start(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, far.base + offset, far.rkey,
                                    add.for_send()));
        EXPECT_NE(nullptr, add.request);
        EXPECT_OK(add.wait());
        EXPECT_EQ(1u, add.callbacks);
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES(bytes(reinterpret_cast<char *>(&one), 8), memory.read(offset, 8));
    }
}

TEST_P(contract, rkey_ptr_tells_memory_out_of_reach_from_a_wrong_address)
{
    connect();
    region memory(*receiver, 64, region::HEAP);
    window far(ep, memory.describe());
    void *local;

    EXPECT_EQ(on(ON_SELF) ? UCS_OK : UCS_ERR_UNREACHABLE, ucp_rkey_ptr(far.rkey, far.base, &local));
}

TEST_P(contract, a_get_from_the_same_worker_is_a_request_in_error_mode_peer)
{
    connect();
    region memory(*sender, 64, region::HEAP);
    ucp_ep_h loop = sender->connect(sender->address(), UCP_ERR_HANDLING_MODE_PEER);
    window near(loop, memory.describe());

    for (bool flushes_worker : {false, true}) {
        op get, put;

        memory.write(0, bytes(8, 'a'));
        get.get(loop, 8, near.base, near.rkey);
        put.put(loop, bytes(8, 'b'), near.base, near.rkey);
        ASSERT_NE(nullptr, get.request);
        EXPECT_OK((flushes_worker ? op().flush(*sender).wait() : op().flush(loop).wait()));
        EXPECT_OK(ucp_request_check_status(get.request));
        EXPECT_OK(get.wait());
        EXPECT_OK(put.wait());
        EXPECT_BYTES(bytes(8, 'a'), get.data);
        EXPECT_BYTES(bytes(8, 'b'), memory.read(0, 8));
    }
}

TEST_P(contract, a_stream_receive_is_described_in_the_words_that_ucxx_expects)
{
    connect();
    ucp_worker_attr_t limits = {UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING};
    REQUIRE_OK(ucp_worker_query(sender->worker, &limits));
    std::vector<char> text(limits.max_debug_string);
    ucp_request_attr_t attr = {UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                   UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               text.data(), text.size()};
    op recv;

    EXPECT_OK(ucp_request_query(recv.recv_stream(ep, MiB).request, &attr));
    EXPECT_TRUE(contains(text.data(), "length 1048576") && contains(text.data(), "no debug info"))
        << text.data();
    ucp_request_cancel(sender->worker, recv.request);
}

TEST_P(contract, advice_that_memory_is_needed_faults_it_in)
{
    connect();
    allocation memory(*sender, nullptr, MiB, UCP_MEM_MAP_NONBLOCK);
    std::vector<unsigned char> pages(MiB / getpagesize());
    ucp_mem_advise_params_t advice = {UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                          UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                          UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                      memory.attr.address, MiB, UCP_MADV_WILLNEED};

    REQUIRE_OK(memory.status);
    EXPECT_OK(ucp_mem_advise(sender->context, memory.memh, &advice));
    ASSERT_EQ(0, mincore(memory.attr.address, MiB, pages.data()));
    EXPECT_TRUE(std::all_of(pages.begin(), pages.end(), [](int page) { return page & 1; }));
}

TEST_P(contract, locked_memory_is_resident_at_once)
{
    connect();
    allocation memory(*sender, nullptr, MiB, UCP_MEM_MAP_LOCK);
    std::vector<unsigned char> pages(MiB / getpagesize());

    REQUIRE_OK(memory.status);
    ASSERT_EQ(0, mincore(memory.attr.address, MiB, pages.data()));
    EXPECT_TRUE(std::all_of(pages.begin(), pages.end(), [](int page) { return page & 1; }));

    EXPECT_EQ(UCS_ERR_INVALID_PARAM,
              allocation(*sender, nullptr, MiB, UCP_MEM_MAP_LOCK | UCP_MEM_MAP_NONBLOCK).status);
    EXPECT_TRUE(logged_once("UCP_MEM_MAP_NONBLOCK"));
}

TEST_P(contract, an_address_is_a_hint_that_replaces_nothing)
{
    connect();
    auto *range = static_cast<char *>(
        mmap(nullptr, 2 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

    range[0] = 'x';
    munmap(range + MiB, MiB);
    allocation on_free(*sender, range + MiB, MiB, 0), on_used(*sender, range, MiB, 0);
    EXPECT_EQ(range + MiB, on_free.attr.address);
    EXPECT_OK(on_used.status);
    EXPECT_NE(range, on_used.attr.address);
    EXPECT_EQ('x', range[0]);
    munmap(range, MiB);
}

TEST_P(contract, a_list_of_pieces_is_put_and_got_under_one_request)
{
    connect();
    region heap(*receiver, MiB, region::HEAP), shared(*receiver, MiB, region::ALLOCATED);
    window in_heap(ep, heap.describe()), in_shared(ep, shared.describe());
    piece_list out, back;
    size_t offset = 0;

    for (size_t size : {8, 0, 300000, 1, 9000, 70000}) {
        for (const window *far : {&in_heap, &in_shared}) {
            out.add(noise(size, out.pieces.size()), *far, offset);
            back.add(bytes(size, '?'), *far, offset);
        }
        offset += size + 5;
    }
    EXPECT_OK(out.move(ep, true));
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_BYTES(out.pieces[4], heap.read(18, 300000));
    EXPECT_OK(back.move(ep, false, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    EXPECT_TRUE(out.pieces == back.pieces);
}

TEST_P(contract, the_blocks_of_a_strided_piece_lie_end_to_end_at_the_peer)
{
    connect();
    for (auto kind : {region::HEAP, region::ALLOCATED}) {
        region memory(*receiver, MiB, kind);
        window far(ep, memory.describe());
        bytes large = noise(300000);
        piece_list out, back;

        memory.write(0, bytes(20, '.'));
        out.add("ab---cd---ef", far, 0);
        out.repeat(2, 3, 5);
        out.add("xy", far, 7);
        out.repeat(2, 2, 0);
        out.add("adjoin", far, 12);
        out.repeat(3, 2, 3);
        out.add("no", far, 18);
        out.repeat(2, 0, 2);
        out.add(large, far, 20);
        out.repeat(100000, 2, 200000);
        EXPECT_OK(out.move(ep, true));
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES("abcdef.xyxy.adjoin..", memory.read(0, 20));
        EXPECT_BYTES(large.substr(0, 100000) + large.substr(200000), memory.read(20, 200000));

        back.add(bytes(9, '?'), far, 0);
        back.repeat(3, 2, 5);
        EXPECT_OK(back.move(ep, false));
        EXPECT_BYTES("abc??def?", back.pieces[0]);
    }
}

TEST_P(contract, a_list_with_a_wrong_piece_writes_nothing)
{
    connect();
    region memory(*receiver, 64, region::HEAP);
    window far(ep, memory.describe());
    piece_list list;

    memory.write(0, "before");
    list.add("after!", far, 0);
    list.add("too far", far, 60);
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, list.move(ep, true));
    list.keys[1] = nullptr;
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, list.move(ep, true));
    list.keys[1] = far.rkey;
    list.repeat(1, 5, 1); /* the last block is outside */
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, list.move(ep, true));
    list.repeat(2, SIZE_MAX / 2 + 2, 0); /* the sum wraps round to 2 */
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, list.move(ep, true));
    list.repeat(1, 2, 1);
    list.remote_lengths[1] = 1;
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, list.move(ep, true));
    EXPECT_EQ(5u, take_log().size());
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_BYTES("before", memory.read(0, 6));
}

#ifdef RUNNING_ON_VALGRIND

UCP_SUITE(memcheck, ON_CMA);

static int run_this_test_under_valgrind()
{
    const testing::TestInfo *test = testing::UnitTest::GetInstance()->current_test_info();
    std::string filter =
        std::string("--gtest_filter=") + test->test_suite_name() + "." + test->name();
    char self[PATH_MAX] = "";
    int status;

    REQUIRE(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
    pid_t pid = fork();
    if (pid == 0) {
        unsetenv("GTEST_TOTAL_SHARDS"); /* or the one test may fall to another shard */
        unsetenv("GTEST_SHARD_INDEX");
        execlp("valgrind", "valgrind", "-q", "--log-file=/dev/null", self, filter.c_str(), nullptr);
        _exit(127);
    }
    REQUIRE(waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_P(memcheck, bytes_that_a_peer_wrote_are_defined)
{
    if (!RUNNING_ON_VALGRIND) {
        int status = sanitized() ? 127 : run_this_test_under_valgrind();
        if (status == 127) {
            GTEST_SKIP() << "valgrind cannot run this program";
        }
        EXPECT_EQ(0, status);
        return;
    }

    configure("RNDV_SCHEME", "put_zcopy");
    child peer([](side_channel &parent) {
        node self;
        ucp_ep_h ep = self.connect(parent.recv());
        for (int i = 0; i < 4; i++) {
            EXPECT_OK(op().send(ep, noise(MiB), 1).wait());
        }
        parent.recv();
    });
    node self;
    peer.send(self.address());
    for (int i = 0; i < 4; i++) {
        std::unique_ptr<char[]> fresh(new char[MiB]);
        op received;

        received.start(
            ucp_tag_recv_nbx(self.worker, fresh.get(), MiB, 1, FULL_TAG, received.for_tag_recv()));
        EXPECT_OK(received.wait());
        EXPECT_EQ(0u, VALGRIND_CHECK_MEM_IS_DEFINED(fresh.get(), MiB));
    }
    peer.send();
    peer.join();
}

#endif
