/*
 * test_rma.cc - put, get, atomics and direct pointers, in each form that a transport claims.
 */
#include "uct_test.h"

#include <cstring>
#include <thread>

static constexpr size_t max_length = (1 << 20) + 4099;
static constexpr size_t guard      = 13;

class uct_rma : public uct_test
{
protected:
    using transfer = std::function<ucs_status_t(size_t length, uct_completion_t *comp)>;

    void SetUp() override
    {
        start();
        local  = std::make_unique<buffer>(*sender, max_length + 2 * guard);
        remote = std::make_unique<buffer>(*receiver, max_length + 2 * guard);
        key    = std::make_unique<remote_key>(*sender, remote->packed_key());
    }

    /* The transfer moves its bytes from one buffer to the other, both starting at the guard. */
    void check(buffer &from, buffer &to, size_t min, size_t max, const transfer &start)
    {
        const std::string untouched(guard, '\xee');

        for (size_t length : sizes_between(min, std::min(max, max_length))) {
            pattern_fill(from.data() + guard, length, length);
            memset(to.data(), 0xee, length + 2 * guard);
            ASSERT_STATUS(UCS_OK, sender->complete([&](auto *c) { return start(length, c); }));
            if (&to == remote.get()) {
                ASSERT_STATUS(UCS_OK, sender->flush(ep));
            }
            ASSERT_TRUE(pattern_check(to.data() + guard, length, length));
            ASSERT_EQ(untouched, std::string(to.data(), guard));
            ASSERT_EQ(untouched, std::string(to.data() + guard + length, guard));
        }
    }

    ucs_status_t put_word(size_t offset, uint64_t remote_offset)
    {
        if (sender->has(UCT_IFACE_FLAG_PUT_SHORT)) {
            return uct_ep_put_short(ep, local->data() + offset, 8, remote->addr() + remote_offset,
                                    *key);
        }
        uct_iov_t iov = local->iov(offset, 8);
        return uct_ep_put_zcopy(ep, &iov, 1, remote->addr() + remote_offset, *key, nullptr);
    }

    std::unique_ptr<buffer> local, remote;
    std::unique_ptr<remote_key> key;
};

/* An operation must be there if its flag is, and must say that it is not if its flag is not. */
#define NEEDS(flag, call)                         \
    if (!sender->has(UCT_IFACE_FLAG_##flag)) {    \
        EXPECT_STATUS(UCS_ERR_UNSUPPORTED, call); \
        return;                                   \
    }

TEST_P(uct_rma, put_short_writes_exactly_its_bytes)
{
    auto put = [&](size_t length, uct_completion_t *) {
        return uct_ep_put_short(ep, local->data() + guard, length, remote->addr() + guard, *key);
    };
    NEEDS(PUT_SHORT, put(1, nullptr));
    check(*local, *remote, 0, sender->attr.cap.put.max_short, put);
}

TEST_P(uct_rma, domain_that_needs_no_key_takes_the_invalid_one)
{
    if (sender->md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
        GTEST_SKIP() << "it needs one";
    }
    check(*local, *remote, 1, 64, [&](size_t length, uct_completion_t *comp) {
        uct_iov_t iov = local->iov(guard, length);
        return uct_ep_put_zcopy(ep, &iov, 1, remote->addr() + guard, UCT_INVALID_RKEY, comp);
    });
}

TEST_P(uct_rma, put_bcopy_writes_exactly_its_bytes)
{
    auto put = [&](size_t length, uct_completion_t *) {
        uct_iov_t iov = local->iov(guard, length);
        auto pack     = [](void *dest, void *arg) {
            auto *iov = static_cast<uct_iov_t *>(arg);
            memcpy(dest, iov->buffer, iov->length);
            return iov->length;
        };
        ssize_t result = uct_ep_put_bcopy(ep, pack, &iov, remote->addr() + guard, *key);
        return (result == ssize_t(length)) ? UCS_OK : ucs_status_t(result);
    };
    NEEDS(PUT_BCOPY, put(1, nullptr));
    check(*local, *remote, 0, sender->attr.cap.put.max_bcopy, put);
}

TEST_P(uct_rma, put_zcopy_writes_exactly_its_bytes)
{
    const auto &cap = sender->attr.cap.put;
    auto put        = [&](size_t length, uct_completion_t *comp) {
        auto iov = local->split(guard, length, 1 + length % std::max<size_t>(cap.max_iov, 1));
        return uct_ep_put_zcopy(ep, iov.data(), iov.size(), remote->addr() + guard, *key, comp);
    };
    NEEDS(PUT_ZCOPY, put(1, nullptr));
    check(*local, *remote, cap.min_zcopy, cap.max_zcopy, put);
}

TEST_P(uct_rma, get_short_reads_exactly_its_bytes)
{
    auto get = [&](size_t length, uct_completion_t *) {
        return uct_ep_get_short(ep, local->data() + guard, length, remote->addr() + guard, *key);
    };
    NEEDS(GET_SHORT, get(1, nullptr));
    check(*remote, *local, 0, sender->attr.cap.get.max_short, get);
}

TEST_P(uct_rma, get_bcopy_reads_exactly_its_bytes)
{
    auto get = [&](size_t length, uct_completion_t *comp) {
        auto unpack = [](void *arg, const void *data, size_t length) { memcpy(arg, data, length); };
        return uct_ep_get_bcopy(ep, unpack, local->data() + guard, length, remote->addr() + guard,
                                *key, comp);
    };
    NEEDS(GET_BCOPY, get(1, nullptr));
    check(*remote, *local, 0, sender->attr.cap.get.max_bcopy, get);
}

TEST_P(uct_rma, get_zcopy_reads_exactly_its_bytes)
{
    const auto &cap = sender->attr.cap.get;
    auto get        = [&](size_t length, uct_completion_t *comp) {
        auto iov = local->split(guard, length, 1 + length % std::max<size_t>(cap.max_iov, 1));
        return uct_ep_get_zcopy(ep, iov.data(), iov.size(), remote->addr() + guard, *key, comp);
    };
    NEEDS(GET_ZCOPY, get(1, nullptr));
    check(*remote, *local, cap.min_zcopy, cap.max_zcopy, get);
}

TEST_P(uct_rma, flush_covers_puts_that_have_no_completion)
{
    pattern_fill(local->data(), 8 * 500, 1);
    for (size_t offset = 0; offset < 8 * 500; offset += 8) {
        ASSERT_GE(sender->retry([&] { return put_word(offset, offset); }), 0);
    }
    ASSERT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_TRUE(pattern_check(remote->data(), 8 * 500, 1));
}

TEST_P(uct_rma, put_after_a_fence_does_not_pass_the_get_before_it)
{
    uct_iov_t iov = local->iov(8, max_length - 8);
    completion comp;
    auto get = [&] { return uct_ep_get_zcopy(ep, &iov, 1, remote->addr(), *key, &comp); };
    NEEDS(GET_ZCOPY, get());

    pattern_fill(remote->data(), iov.length, 1);
    pattern_fill(local->data(), 8, 2);
    ssize_t started = sender->retry(get);
    ASSERT_STATUS(UCS_OK, uct_ep_fence(ep, 0));
    ASSERT_GE(sender->retry([&] { return put_word(0, iov.length - 8); }), 0);
    ASSERT_STATUS(UCS_OK, uct_iface_fence(sender->iface, 0));
    ASSERT_STATUS(UCS_OK, sender->flush(ep));

    EXPECT_EQ(started == UCS_INPROGRESS, comp.calls == 1);
    EXPECT_TRUE(pattern_check(iov.buffer, iov.length, 1));
    EXPECT_TRUE(pattern_check(remote->data() + iov.length - 8, 8, 2));
}

TEST_P(uct_rma, zcopy_up_to_max_sync_zcopy_ends_inside_the_call)
{
    size_t length = std::min(uct_ext_iface(sender->iface)->max_sync_zcopy, max_length);
    if (length == 0) {
        GTEST_SKIP() << "no transfer of this transport is synchronous";
    }

    uct_iov_t iov = local->iov(0, length);
    pattern_fill(local->data(), length, 1);
    EXPECT_STATUS(UCS_OK, uct_ep_put_zcopy(ep, &iov, 1, remote->addr(), *key, nullptr));
    EXPECT_TRUE(pattern_check(remote->data(), length, 1));
    pattern_fill(remote->data(), length, 2);
    EXPECT_STATUS(UCS_OK, uct_ep_get_zcopy(ep, &iov, 1, remote->addr(), *key, nullptr));
    EXPECT_TRUE(pattern_check(local->data(), length, 2));
}

TEST_P(uct_rma, rkey_ptr_is_the_peers_memory_or_is_unsupported)
{
    uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_FLAGS};
    void *pointer;

    MUST(uct_component_query(GetParam().component, &attr));
    ucs_status_t status =
        uct_rkey_ptr(GetParam().component, &key->bundle, remote->addr() + guard, &pointer);
    ASSERT_STATUS((attr.flags & UCT_COMPONENT_FLAG_RKEY_PTR) ? UCS_OK : UCS_ERR_UNSUPPORTED,
                  status);
    if (status == UCS_OK) {
        pattern_fill(pointer, max_length, 1);
        EXPECT_TRUE(pattern_check(remote->data() + guard, max_length, 1));
    }
}

UCT_INSTANTIATE(uct_rma, resources_with(UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_ZCOPY));

static ucs_status_t post(uct_ep_h ep, unsigned bits, uct_atomic_op_t op, uint64_t value,
                         uint64_t addr, uct_rkey_t key)
{
    return (bits == 32) ? uct_ep_atomic32_post(ep, op, value, addr, key)
                        : uct_ep_atomic64_post(ep, op, value, addr, key);
}

static uint64_t fetch(entity &from, uct_ep_h ep, unsigned bits, uct_atomic_op_t op, uint64_t value,
                      uint64_t compare, uint64_t addr, uct_rkey_t key)
{
    uint32_t old32 = 0;
    uint64_t old64 = 0;

    MUST(from.complete([&](uct_completion_t *comp) {
        if (op == UCT_ATOMIC_OP_CSWAP) {
            return (bits == 32)
                       ? uct_ep_atomic_cswap32(ep, compare, value, addr, key, &old32, comp)
                       : uct_ep_atomic_cswap64(ep, compare, value, addr, key, &old64, comp);
        }
        return (bits == 32) ? uct_ep_atomic32_fetch(ep, op, value, &old32, addr, key, comp)
                            : uct_ep_atomic64_fetch(ep, op, value, &old64, addr, key, comp);
    }));
    return old32 | old64;
}

class uct_atomic : public uct_rma
{
protected:
    static constexpr uint64_t initial = 0xf0e1d2c3b4a59687;
    static constexpr uint64_t operand = 0x8899aabbccddeeff;

    /* All 64 bits afterwards: an operation on the lower half must leave the upper alone. */
    static uint64_t expected(unsigned bits, unsigned op)
    {
        uint64_t results[] = {initial + operand, initial & operand, initial | operand,
                              initial ^ operand, operand,           operand};
        return low(bits, results[op]) | (initial - low(bits, initial));
    }

    static uint64_t low(unsigned bits, uint64_t value)
    {
        return (bits == 32) ? uint32_t(value) : value;
    }

    uint64_t &word()
    {
        return *reinterpret_cast<uint64_t *>(remote->data());
    }

    /* Runs the check on a fresh word for each width and operation that the transport claims. */
    void for_each_claimed(bool fetching,
                          const std::function<void(unsigned, uct_atomic_op_t)> &check)
    {
        for (unsigned bits : {32, 64}) {
            const auto &cap = (bits == 32) ? sender->attr.cap.atomic32 : sender->attr.cap.atomic64;
            for (unsigned op = 0; op < UCT_ATOMIC_OP_LAST; op++) {
                if ((fetching ? cap.fop_flags : cap.op_flags) & UCS_BIT(op)) {
                    SCOPED_TRACE(std::to_string(bits) + " bits, operation " + std::to_string(op));
                    word() = initial;
                    check(bits, uct_atomic_op_t(op));
                    EXPECT_EQ(expected(bits, op), word());
                }
            }
        }
    }
};

TEST_P(uct_atomic, posted_operations_change_only_their_word)
{
    for_each_claimed(false, [&](unsigned bits, uct_atomic_op_t op) {
        EXPECT_STATUS(UCS_OK, sender->retry([&] {
            return post(ep, bits, op, operand, remote->addr(), *key);
        }));
        EXPECT_STATUS(UCS_OK, sender->flush(ep));
    });
}

TEST_P(uct_atomic, fetching_operations_return_the_old_value)
{
    for_each_claimed(true, [&](unsigned bits, uct_atomic_op_t op) {
        if (op == UCT_ATOMIC_OP_CSWAP) {
            EXPECT_EQ(low(bits, initial),
                      fetch(*sender, ep, bits, op, 0, initial + 1, remote->addr(), *key));
            EXPECT_EQ(initial, word()) << "swapped although the comparison failed";
        }
        EXPECT_EQ(low(bits, initial),
                  fetch(*sender, ep, bits, op, operand, initial, remote->addr(), *key));
    });
}

TEST_P(uct_atomic, adds_from_two_threads_lose_nothing)
{
    const unsigned count = sender->has(UCT_IFACE_FLAG_ATOMIC_CPU) ? 20000 : 200;
    entity other(GetParam());
    uct_ep_h other_ep = other.connect(is_self() ? other : *receiver);
    auto add          = [&](entity *from, uct_ep_h on) {
        for (unsigned i = 0; i < count; i++) {
            fetch(*from, on, 64, UCT_ATOMIC_OP_ADD, 1, 0, remote->addr(), *key);
        }
    };

    std::thread thread(add, &other, other_ep);
    add(sender, ep);
    thread.join();
    EXPECT_EQ(2 * count, word());
}

UCT_INSTANTIATE(uct_atomic,
                resources_with(UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_ATOMIC_DEVICE));
