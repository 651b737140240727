/*
 * test_sweep.cc - receives that sweep through memory: when that is noticed, and that bytes arrive.
 */
#include "machines.h"

namespace
{
constexpr uintptr_t START = uintptr_t(1) << 40;

/* Visits the buffers of an array in turn, again and again. Returns how many visits were a sweep. */
size_t cycle(ucp_sweep_t &sweep, size_t buffers, size_t length, size_t visits)
{
    size_t count = 0;

    for (size_t i = 0; i < visits; ++i) {
        count += ucp_sweep_visit(&sweep, START + (i % buffers) * length, length);
    }
    return count;
}
} // namespace

TEST(sweep, begins_when_so_many_bytes_have_gone_to_new_buffers)
{
    for (size_t length : {UCP_SWEEP_MIN_LENGTH, MiB, UCP_SWEEP_BYTES}) {
        ucp_sweep_t sweep = {};
        EXPECT_EQ(100u, cycle(sweep, SIZE_MAX, length, UCP_SWEEP_BYTES / length + 100));
    }
}

TEST(sweep, does_not_begin_among_buffers_that_fit_the_caches)
{
    for (size_t length : {UCP_SWEEP_MIN_LENGTH, size_t(100000), MiB}) {
        for (size_t total : {length, 3 * MiB, UCP_SWEEP_BYTES - 2 * MiB}) {
            ucp_sweep_t sweep = {};
            EXPECT_EQ(0u, cycle(sweep, total / length, length, 20000)) << length << " of " << total;
        }

        ucp_sweep_t sweep = {};
        EXPECT_GT(cycle(sweep, 2 * UCP_SWEEP_BYTES / length, length, 20000), 18000u);
    }
}

TEST(sweep, ends_soon_after_the_program_settles_on_some_buffers)
{
    const size_t length = 64 * KiB, between_landmarks = UCP_SWEEP_BYTES / UCP_SWEEP_MEMORY / length;
    ucp_sweep_t sweep = {};

    ASSERT_GT(cycle(sweep, SIZE_MAX, length, 1000), 0u);
    EXPECT_LE(cycle(sweep, 20, length, 1000), between_landmarks + 20);
}

TEST(sweep, spares_a_buffer_that_is_reused_beside_it_for_as_long_as_it_remembers)
{
    for (unsigned others : {1, UCP_SWEEP_MEMORY - 1, UCP_SWEEP_MEMORY}) {
        ucp_sweep_t sweep = {};
        uintptr_t next    = START;
        unsigned reused = 0, fresh = 0;

        for (int round = 0; round < 100; ++round) {
            reused += ucp_sweep_visit(&sweep, START / 2, 32 * KiB);
            for (unsigned i = 0; i < others; ++i, next += 2 * MiB) {
                fresh += ucp_sweep_visit(&sweep, next, 2 * MiB);
            }
        }
        EXPECT_EQ(others == UCP_SWEEP_MEMORY, reused > 0);
        EXPECT_GT(fresh, 90 * others);
    }
}

UCP_SUITE(sweeping, ON_PEERS);

/* The lengths lie on both sides of the least that counts, and the buffers start anywhere in a line.
 */
TEST_P(sweeping, receives_and_gets_fill_their_buffers_and_nothing_between)
{
    const size_t lengths[] = {UCP_SWEEP_MIN_LENGTH - 1, UCP_SWEEP_MIN_LENGTH, 20001, 300007};
    const ucp_request_param_t plain = {};
    bytes array(UCP_SWEEP_BYTES + 3 * MiB, '?');

    connect();
    region source(*receiver, lengths[3], region::HEAP);
    window remote(ep, source.describe());
    ucp_ep_h back       = receiver->connect(sender->address());
    const bytes content = noise(lengths[3]);

    source.write(0, content);
    for (size_t i = 0, at = 1; at + lengths[3] < array.size(); at += lengths[i++ % 4] + 1) {
        const bytes expected = content.substr(0, lengths[i % 4]);
        op send;

        if (i % 3 == 0) {
            EXPECT_OK(wait_for(
                ucp_get_nbx(ep, &array[at], expected.size(), remote.base, remote.rkey, &plain)));
        } else {
            ucs_status_ptr_t receive =
                ucp_tag_recv_nbx(sender->worker, &array[at], expected.size(), 1, FULL_TAG, &plain);
            EXPECT_OK(send.send(back, expected, 1).wait());
            EXPECT_OK(wait_for(receive));
        }
        ASSERT_TRUE(same_bytes("?" + expected + "?", array.substr(at - 1, expected.size() + 2)));
    }
}
