/*
 * machines.h - UCP's pure state machines, and the seeds on which their model tests run.
 */
#ifndef TEST_UCP_MACHINES_H
#define TEST_UCP_MACHINES_H

#include "ucp_test.h"

extern "C" {
#include <ucp/base/pace.h>
#include <ucp/base/sweep.h>
#include <ucp/link/life.h>
#include <ucp/wireup/pairing.h>
#include <ucp/xfer/plan.h>
#include <ucp/xfer/tuner.h>
}

/* Runs @a trial on so many seeds from WEFT_TEST_SEED on, and stops at the first that fails. */
inline void for_each_seed(unsigned count, const std::function<void(dice &)> &trial)
{
    const uint64_t first = strtoul(getenv("WEFT_TEST_SEED") ?: "1", nullptr, 0);
    for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE("WEFT_TEST_SEED=" + std::to_string(seed));
        dice roll(seed);
        EXPECT_NO_THROW(trial(roll));
    }
}

#endif
