/*
 * test_rma.cc - put, get, atomics, fence and flush, on heap memory and on allocated memory.
 */
#include "ucp_scene.h"

#include <cstring>

namespace
{
const region::kind KINDS[] = {region::HEAP, region::ALLOCATED};

unsigned legacy_callbacks;

void count_callback(void *request, ucs_status_t status)
{
    EXPECT_OK(status);
    ++legacy_callbacks;
}

uint64_t apply(ucp_atomic_op_t code, uint64_t old, uint64_t operand, uint64_t swap)
{
    const uint64_t results[] = {old + operand, operand,       (old == operand) ? swap : old,
                                old & operand, old | operand, old ^ operand};
    return results[code];
}

bytes word(uint64_t value, size_t size)
{
    return bytes(reinterpret_cast<char *>(&value), size);
}

ucs_status_t post(ucp_ep_h ep, ucp_atomic_op_t code, size_t size, uint64_t operand, uint64_t at,
                  ucp_rkey_h rkey)
{
    ucp_request_param_t param;
    param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype     = ucp_dt_make_contig(size);
    void *result       = ucp_atomic_op_nbx(ep, code, &operand, 1, at, rkey, &param);
    explicit_bzero(&operand, sizeof(operand));
    return UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_STATUS(result);
}
} // namespace

struct rma : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        connect();
    }

    void on_each_kind(size_t size, const std::function<void(region &, window &)> &check)
    {
        for (region::kind kind : KINDS) {
            SCOPED_TRACE(kind == region::HEAP ? "heap" : "allocated");
            region memory(*receiver, size, kind);
            window far(ep, memory.describe());
            check(memory, far);
        }
    }

    void check_size(region &memory, window &far, size_t size)
    {
        SCOPED_TRACE(size);
        memory.write(0, bytes(size + 6, '-'));
        EXPECT_OK(op().put(ep, noise(size, 1), far.base + 3, far.rkey).wait());
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES("---" + noise(size, 1) + "---", memory.read(0, size + 6));
        memory.write(5, noise(size, 2));
        EXPECT_BYTES(noise(size, 2), op().get(ep, size, far.base + 5, far.rkey).received());
    }

    /* The status of an operation, or else that of the flush after it. */
    ucs_status_t outcome(op &operation)
    {
        ucs_status_t status  = operation.wait();
        ucs_status_t flushed = op().flush(ep).wait();
        return (status != UCS_OK) ? status : flushed;
    }
};
UCP_INSTANTIATE(rma, ON_ALL | ON_SYSV);

TEST_P(rma, put_and_get_move_every_size_and_nothing_more)
{
    on_each_kind(3 * MiB, [&](region &memory, window &far) {
        for (size_t size = 1; size < 260; ++size) {
            check_size(memory, far, size);
        }
        for (size_t size = 512; size <= 2 * MiB; size *= 2) {
            for (size_t near : {size - 1, size, size + size / 3}) {
                check_size(memory, far, near);
            }
        }
    });
}

TEST_P(rma, more_small_gets_than_a_lane_holds_all_read_before_a_later_put)
{
    configure("HELPER", "n");
    connect();
    region memory(*receiver, 4096, region::HEAP);
    window far(ep, memory.describe());
    const bytes before = noise(4096);
    std::deque<op> gets;

    memory.write(0, before);
    EXPECT_BYTES(before, op().get(ep, 4096, far.base, far.rkey).received());
    for (size_t i = 0; i < 5000; ++i) {
        gets.emplace_back().get(ep, 1 + i % 600, far.base + i % 3000, far.rkey);
    }
    EXPECT_OK(op().put(ep, noise(4096, 1), far.base, far.rkey).wait());
    EXPECT_OK(op().flush(ep).wait());
    for (size_t i = 0; i < gets.size(); ++i) {
        ASSERT_TRUE(same_bytes(before.substr(i % 3000, 1 + i % 600), gets[i].received()));
    }
}

TEST_P(rma, gets_that_reuse_the_requests_of_flushes_end_with_their_data)
{
    on_each_kind(4096, [&](region &, window &far) {
        for (uint64_t round = 0; round < 20; ++round) {
            const bytes content = noise(400, round);
            std::deque<op> ops;

            EXPECT_OK(op().put(ep, content, far.base, far.rkey).wait());
            for (size_t i = 0; i <= round % 4; ++i) {
                ops.emplace_back().flush(ep);
            }
            wait_all(ops);
            ops.clear();

            for (size_t i = 0; i < 4; ++i) {
                ops.emplace_back().get(ep, 100, far.base + 100 * i, far.rkey);
            }
            {
                absence computing(*receiver); /* so that the gets are not all answered at once */
                ops.emplace_back().flush(ep);
                progress();
            }
            for (size_t i = 0; i < 4; ++i) {
                EXPECT_BYTES(content.substr(100 * i, 100), ops[i].received());
            }
            wait_all(ops);
        }
    });
}

TEST_P(rma, the_protocol_follows_the_memory_and_the_zcopy_threshold)
{
    if (!on(ON_CMA | ON_POSIX | ON_SYSV)) {
        GTEST_SKIP() << "only shared memory has a choice that every machine makes alike";
    }
    configure("ZCOPY_THRESH", "32k");
    connect();
    on_each_kind(MiB, [&](region &memory, window &far) {
        for (size_t size : {size_t(8), 32 * KiB - 1, 32 * KiB, 500 * KiB}) {
            const char *protocol = memory.heap.empty()                ? "rma-mapped"
                                   : (on(ON_CMA) && size >= 32 * KiB) ? "rma-zcopy"
                                                                      : "rma-emulated";
            /* A stall makes the peer look away, which changes the choice. */
            EXPECT_TRUE(progress_until(
                [&] {
                    size_t before = sender->used(protocol);
                    check_size(memory, far, size);
                    return sender->used(protocol) == before + 2;
                },
                5))
                << protocol << " for " << size;
        }
    });
}

TEST_P(rma, the_legacy_non_blocking_forms_work)
{
    on_each_kind(MiB, [&](region &memory, window &far) {
        for (size_t size : {8, 5000, 300000}) {
            bytes first = noise(size, 1), second = noise(size, 2), got(size, 0);
            EXPECT_GE(ucp_put_nbi(ep, first.data(), size, far.base, far.rkey), UCS_OK);
            EXPECT_OK(wait_for(ucp_ep_flush_nb(ep, 0, count_callback)));
            EXPECT_GE(ucp_get_nbi(ep, got.data(), size, far.base, far.rkey), UCS_OK);
            EXPECT_OK(wait_for(ucp_worker_flush_nb(sender->worker, 0, count_callback)));
            EXPECT_BYTES(first, got);

            legacy_callbacks = 0;
            void *put = ucp_put_nb(ep, second.data(), size, far.base, far.rkey, count_callback);
            EXPECT_OK(ucp_worker_fence(sender->worker));
            void *get = ucp_get_nb(ep, got.data(), size, far.base, far.rkey, count_callback);
            EXPECT_OK(wait_for(put));
            EXPECT_OK(wait_for(get));
            EXPECT_EQ(unsigned(put != nullptr) + (get != nullptr), legacy_callbacks);
            EXPECT_BYTES(second, got);
        }
    });
}

TEST_P(rma, flush_covers_operations_whose_requests_and_key_are_gone)
{
    const size_t piece = 3001, count = 2000;
    on_each_kind(2 * piece * count, [&](region &memory, window &far) {
        bytes source = noise(piece * count), got(piece * count, 0);
        memory.write(source.size(), source);
        ucp_request_param_t param = {};
        for (size_t at = 0; at < source.size(); at += piece) {
            window brief(ep, memory.describe());
            for (void *request :
                 {ucp_put_nbx(ep, &source[at], piece, far.base + at, brief.rkey, &param),
                  ucp_get_nbx(ep, &got[at], piece, far.base + source.size() + at, brief.rkey,
                              &param)}) {
                ASSERT_FALSE(UCS_PTR_IS_ERR(request));
                if (request != nullptr) {
                    ucp_request_free(request);
                }
            }
        }
        EXPECT_OK(op().flush(*sender).wait());
        EXPECT_BYTES(source, memory.read(0, source.size()));
        EXPECT_BYTES(source, got);
    });
}

TEST_P(rma, flush_does_not_wait_for_unmatched_sends)
{
    op large, sync;
    large.send(ep, noise(8 * MiB), 1);
    sync.send_sync(ep, "sync", 2);
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_OK(op().flush(*sender).wait());
    EXPECT_BYTES(large.data, op().recv(*receiver, 8 * MiB, 1).received());
    EXPECT_EQ("sync", op().recv(*receiver, 8, 2).received());
    EXPECT_OK(large.wait());
    EXPECT_OK(sync.wait());
}

TEST_P(rma, a_fence_orders_puts_and_gets_of_any_size)
{
    on_each_kind(MiB, [&](region &memory, window &far) {
        const size_t sizes[] = {MiB, 8, 40000, 8, 300000, MiB, 2000};
        bytes model(MiB, 0);
        std::deque<op> ops;
        std::vector<bytes> expected;
        for (int i = 0; i < 21; ++i) {
            bytes message = noise(sizes[i % 7], i);
            model.replace(0, message.size(), message);
            ops.emplace_back().put(ep, message, far.base, far.rkey);
            EXPECT_OK(ucp_worker_fence(sender->worker));
            expected.push_back(model.substr(0, sizes[i * 3 % 7]));
            ops.emplace_back().get(ep, expected.back().size(), far.base, far.rkey);
            EXPECT_OK(ucp_worker_fence(sender->worker));
        }
        for (int i = 0; i < 21; ++i) {
            EXPECT_BYTES(expected[i], ops[2 * i + 1].received()) << "get " << i;
        }
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES(model, memory.read(0, MiB));
    });
}

TEST_P(rma, a_fetch_after_a_fence_on_another_key_proves_the_transfer)
{
    on_each_kind(2 * MiB, [&](region &memory, window &far) {
        on_each_kind(8, [&](region &, window &lock) {
            for (size_t size : {size_t(8), size_t(20000), MiB}) {
                op put, get;
                memory.write(0, bytes(size, 0));
                memory.write(MiB, noise(size, 2));
                put.put(ep, noise(size, 1), far.base, far.rkey);
                get.get(ep, size, far.base + MiB, far.rkey);
                EXPECT_OK(ucp_worker_fence(sender->worker));
                EXPECT_OK(op().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 0, lock.base, lock.rkey).wait());
                EXPECT_BYTES(put.data, memory.read(0, size));
                EXPECT_BYTES(noise(size, 2), get.data);
                EXPECT_OK(put.wait());
                EXPECT_OK(get.wait());
            }
        });
    });
}

TEST_P(rma, a_signal_after_a_finished_put_never_passes_it)
{
    on_each_kind(MiB + 8, [&](region &memory, window &far) {
        uint64_t signals = 0;
        for (size_t size : {size_t(8), size_t(20000), MiB, size_t(100)}) {
            EXPECT_OK(op().put(ep, noise(size, size), far.base + 8, far.rkey).wait());
            EXPECT_OK(post(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey));
            bytes raised = word(++signals, 8);
            ASSERT_TRUE(progress_until([&] { return memory.read(0, 8) == raised; }));
            EXPECT_BYTES(noise(size, size), memory.read(8, size));
        }
    });
}

TEST_P(rma, each_atomic_changes_one_word_and_returns_the_old_one)
{
    const uint64_t start = 0x8899aabbccddeeff, swap = 0x1122334455667788;
    const ucp_atomic_fetch_op_t legacy[] = {UCP_ATOMIC_FETCH_OP_FADD,  UCP_ATOMIC_FETCH_OP_SWAP,
                                            UCP_ATOMIC_FETCH_OP_CSWAP, UCP_ATOMIC_FETCH_OP_FAND,
                                            UCP_ATOMIC_FETCH_OP_FOR,   UCP_ATOMIC_FETCH_OP_FXOR};
    on_each_kind(24, [&](region &memory, window &far) {
        for (int variant = 0; variant < 8 * UCP_ATOMIC_OP_LAST; ++variant) {
            SCOPED_TRACE(variant);
            auto code        = ucp_atomic_op_t(variant / 8);
            size_t size      = (variant & 1) ? 4 : 8;
            uint64_t mask    = (variant & 1) ? UINT32_MAX : UINT64_MAX;
            uint64_t operand = ((variant & 2) ? start : 0xf0f0f0f0f0f0f0f1) & mask;
            memory.write(0, bytes(8, '-') + word(start, size) + bytes(8, '-'));

            op fetch;
            if (variant & 4) {
                fetch.reply = swap;
                EXPECT_OK(
                    wait_for(ucp_atomic_fetch_nb(ep, legacy[code], operand, &fetch.reply, size,
                                                 far.base + 8, far.rkey, count_callback)));
            } else {
                EXPECT_OK(
                    fetch.fetch(ep, code, size, operand, far.base + 8, far.rkey, swap).wait());
            }
            EXPECT_EQ((start & mask) | (swap & ~mask), fetch.reply);
            EXPECT_EQ(bytes(8, '-') + word(apply(code, start & mask, operand, swap), size) +
                          bytes(8, '-'),
                      memory.read(0, 16 + size));
        }
    });
}

TEST_P(rma, atomics_with_no_reply_end_at_once_even_when_queued)
{
    const ucp_atomic_op_t codes[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                     UCP_ATOMIC_OP_XOR};
    on_each_kind(16, [&](region &memory, window &far) {
        for (size_t size : {4, 8}) {
            uint64_t model = 0;
            memory.write(0, bytes(16, 0));
            for (uint64_t i = 0; i < 5000; ++i) {
                int which        = (i < 40) ? i / 2 % 4 : 0;
                uint64_t operand = (i * 0x9e3779b97f4a7c15) >> (64 - 8 * size);
                model            = apply(codes[which], model, operand, 0);
                REQUIRE_OK((i % 2) ? post(ep, codes[which], size, operand, far.base, far.rkey)
                                   : ucp_atomic_post(ep, ucp_atomic_post_op_t(which), operand, size,
                                                     far.base, far.rkey));
            }
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_EQ(word(model, size) + bytes(8, 0), memory.read(0, size + 8));
        }
    });
}

TEST_P(rma, bad_parameters_are_refused_and_nothing_succeeds_at_once)
{
    on_each_kind(64, [&](region &memory, window &far) {
        ucp_request_param_t param = {};
        EXPECT_EQ(nullptr, ucp_put_nbx(ep, nullptr, 0, far.base, far.rkey, &param));
        EXPECT_EQ(nullptr, ucp_get_nbx(ep, nullptr, 0, far.base, far.rkey, &param));
        EXPECT_OK(ucp_put_nbi(ep, nullptr, 0, far.base, far.rkey));
        EXPECT_TRUE(take_log().empty());

        for (ucs_status_t status :
             {wait_for(ucp_put_nbx(ep, nullptr, 8, far.base, far.rkey, &param)),
              wait_for(ucp_get_nbx(ep, nullptr, 8, far.base, far.rkey, &param)),
              ucp_put_nbi(ep, nullptr, 8, far.base, far.rkey),
              ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 2, far.base, far.rkey),
              op().fetch(ep, UCP_ATOMIC_OP_ADD, 16, 1, far.base, far.rkey).wait(),
              op().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base + 4, far.rkey).wait(),
              op().fetch(ep, UCP_ATOMIC_OP_LAST, 8, 1, far.base, far.rkey).wait()}) {
            EXPECT_EQ(UCS_ERR_INVALID_PARAM, status);
        }
        take_log();
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES(bytes(64, 0), memory.read(0, 64));
    });
}

TEST_P(rma, access_outside_the_region_touches_nothing_and_fails)
{
    region memory(*receiver, 4096, region::HEAP);
    for (int64_t offset : {-8, 4096, 4088, 1 << 30}) {
        for (int form = 0; form < (offset == 4088 ? 2 : 3); ++form) {
            SCOPED_TRACE(testing::Message() << "offset " << offset << ", form " << form);
            ep = sender->connect(receiver->address());
            window far(ep, memory.describe());
            uint64_t at = far.base + offset;
            op access;
            form == 0   ? access.put(ep, bytes(16, 'x'), at, far.rkey)
            : form == 1 ? access.get(ep, 16, at, far.rkey)
                        : access.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, at, far.rkey);
            EXPECT_NE(UCS_OK, outcome(access));
            EXPECT_FALSE(contains(access.data, "gggg"));
        }
    }
    EXPECT_BYTES(bytes(4096, 0), memory.read(0, 4096));
    take_log();
}

TEST_P(rma, permissions_are_kept)
{
    const unsigned local = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
    for (size_t size : {size_t(8), MiB}) {
        region readable(*receiver, size, region::HEAP, local | UCP_MEM_MAP_PROT_REMOTE_READ);
        region writable(*receiver, size, region::HEAP, local | UCP_MEM_MAP_PROT_REMOTE_WRITE);
        for (int form = 0; form < 3; ++form) {
            ep = sender->connect(receiver->address());
            window from(ep, readable.describe()), to(ep, writable.describe());
            EXPECT_OK(outcome(op().get(ep, size, from.base, from.rkey)));
            EXPECT_OK(outcome(op().put(ep, noise(size), to.base, to.rkey)));
            op access;
            form == 0   ? access.put(ep, noise(size), from.base, from.rkey)
            : form == 1 ? access.get(ep, size, to.base, to.rkey)
                        : access.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, from.base, from.rkey);
            EXPECT_NE(UCS_OK, outcome(access)) << "form " << form;
        }
        EXPECT_BYTES(bytes(size, 0), readable.read(0, size));
    }
    take_log();
}

TEST_P(rma, emulated_access_after_unmap_touches_nothing_and_fails)
{
    if (on(ON_SELF)) {
        GTEST_SKIP() << "access to one's own memory is not emulated";
    }
    configure("ZCOPY_THRESH", "inf");
    connect();
    for (int form = 0; form < 3; ++form) {
        ep = sender->connect(receiver->address());
        region memory(*receiver, 64, region::HEAP);
        window far(ep, memory.describe());
        EXPECT_OK(outcome(op().get(ep, 8, far.base, far.rkey)));
        memory.unmap();
        region successor(*receiver, 64, region::HEAP);

        op access;
        form == 0   ? access.put(ep, "late", far.base, far.rkey)
        : form == 1 ? access.get(ep, 8, far.base, far.rkey)
                    : access.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
        EXPECT_NE(UCS_OK, outcome(access)) << "form " << form;
        EXPECT_BYTES(bytes(128, 0), memory.read(0, 64) + successor.read(0, 64));
    }
    take_log();
}

UCP_SUITE(remote_rma, ON_PEERS);

TEST_P(remote_rma, the_blocking_forms_work)
{
    child target([](side_channel &parent) {
        node self;
        region heap(self, MiB, region::HEAP), allocated(self, MiB, region::ALLOCATED);
        parent.send(self.address());
        parent.send(heap.describe());
        parent.send(allocated.describe());
        parent.recv();
    });
    node self;
    ucp_ep_h ep = self.connect(target.recv());
    for (int kind = 0; kind < 2; ++kind) {
        window far(ep, target.recv());
        uint32_t old32[4];
        uint64_t old64[4];
        EXPECT_OK(ucp_atomic_add32(ep, 5, far.base, far.rkey));
        EXPECT_OK(ucp_atomic_fadd32(ep, 2, far.base, far.rkey, &old32[0]));
        EXPECT_OK(ucp_atomic_swap32(ep, 20, far.base, far.rkey, &old32[1]));
        EXPECT_OK(ucp_atomic_cswap32(ep, 20, 30, far.base, far.rkey, &old32[2]));
        EXPECT_OK(ucp_get(ep, &old32[3], 4, far.base, far.rkey));
        EXPECT_OK(ucp_atomic_add64(ep, 5, far.base + 8, far.rkey));
        EXPECT_OK(ucp_atomic_fadd64(ep, 2, far.base + 8, far.rkey, &old64[0]));
        EXPECT_OK(ucp_atomic_swap64(ep, 20, far.base + 8, far.rkey, &old64[1]));
        EXPECT_OK(ucp_atomic_cswap64(ep, 20, 30, far.base + 8, far.rkey, &old64[2]));
        EXPECT_OK(ucp_get(ep, &old64[3], 8, far.base + 8, far.rkey));
        const unsigned expected[] = {5, 7, 20, 30};
        for (int i = 0; i < 4; ++i) {
            EXPECT_EQ(expected[i], old32[i]);
            EXPECT_EQ(expected[i], old64[i]);
        }

        for (size_t size : {size_t(8), size_t(5000), MiB}) {
            bytes buffer = noise(size);
            EXPECT_OK(ucp_put(ep, buffer.data(), size, far.base, far.rkey));
            buffer.assign(size, 0);
            EXPECT_OK(size == 8 ? ucp_ep_flush(ep) : ucp_worker_flush(self.worker));
            EXPECT_OK(ucp_get(ep, buffer.data(), size, far.base, far.rkey));
            EXPECT_BYTES(noise(size), buffer);
        }
    }
    ucp_ep_destroy(self.release(ep));
    target.send();
    target.join();
}

TEST_P(remote_rma, atomics_of_the_owner_and_of_peers_agree)
{
    const uint64_t rounds = 1500;
    auto hammer           = [&](node &self, const bytes &address, const bytes &description) {
        ucp_ep_h ep = self.connect(address);
        window far(ep, description);
        for (uint64_t i = 0; i < rounds; ++i) {
            REQUIRE_OK((i % 50)
                                     ? post(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey)
                                     : op().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey).wait());
        }
        EXPECT_OK(op().flush(ep).wait());
    };
    for (region::kind kind : KINDS) {
        std::deque<child> peers;
        for (int i = 0; i < 2; ++i) {
            peers.emplace_back([&](side_channel &parent) {
                node self;
                bytes address = parent.recv();
                hammer(self, address, parent.recv());
            });
        }
        node self;
        region memory(self, 8, kind);
        for (child &peer : peers) {
            peer.send(self.address());
            peer.send(memory.describe());
        }
        if (contains(GetParam(), "self")) {
            hammer(self, self.address(), memory.describe());
        }
        for (child &peer : peers) {
            peer.join();
        }
        EXPECT_EQ(word((2 + contains(GetParam(), "self")) * rounds, 8), memory.read(0, 8));
    }
}
