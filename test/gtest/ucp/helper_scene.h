/*
 * helper_scene.h - what tests of the helper thread share.
 *
 * They prove that the helper has been at work by an atomic on the target's heap: nothing else can
 * serve one, and it is served only after all that was sent before it.
 */
#ifndef HELPER_SCENE_H
#define HELPER_SCENE_H

#include "ucp_scene.h"

/* Heap memory of a target: a counter, and room for data behind it. */
struct served_memory : pages, exposure {
    explicit served_memory(node &target) : pages(MiB + 8), exposure(target, *this)
    {
    }
};

/* An origin's view of that memory. */
struct visitor {
    visitor(ucp_ep_h ep, const bytes &description) : ep(ep), far(ep, description)
    {
    }

    op &start_adding(op &fetch, uint64_t amount = 1)
    {
        return fetch.fetch(ep, UCP_ATOMIC_OP_ADD, 8, amount, far.base, far.rkey);
    }

    /* Returns the counter as it was. */
    uint64_t add(uint64_t amount = 1)
    {
        op fetch;
        REQUIRE_OK(start_adding(fetch, amount).wait());
        return fetch.reply;
    }

    void access_in_every_way(node &origin)
    {
        for (size_t size : {size_t(8), size_t(5000), MiB}) {
            uint64_t count = add();
            op put;
            put.put(ep, noise(size, count), far.base + 8, far.rkey);
            REQUIRE_OK((size == 8) ? op().flush(origin).wait() : op().flush(ep).wait());
            REQUIRE_OK(put.wait());
            EXPECT_BYTES(put.data, op().get(ep, size, far.base + 8, far.rkey).received());
            EXPECT_EQ(count + 1, add());
        }
    }

    ucp_ep_h ep;
    window far;
};

struct helper_test : ucp_test {
    /* Accesses the receiver, which makes no call. */
    void expect_service()
    {
        absence computing(*receiver);
        served_memory memory(*receiver);
        visitor(ep, memory.description).access_in_every_way(*sender);
    }
};

#endif
