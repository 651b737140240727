/*
 * test_pairing.cc - pairing, as a model: endpoints are made, and their hellos arrive, in any order.
 */
#include "machines.h"

#include <list>
#include <map>

namespace
{
struct endpoint : ucp_pair_t {
    size_t at, peer;
    int index         = -1; /* among the user's to that peer */
    endpoint *partner = nullptr;
};

class cluster
{
public:
    explicit cluster(size_t size) : workers(size)
    {
    }

    ~cluster()
    {
        for (endpoint &ep : eps) {
            ucp_pairing_forget(&workers[ep.at], &ep);
        }
        for (ucp_pairing_t &worker : workers) {
            ucp_pairing_cleanup(&worker);
        }
    }

    endpoint &create(size_t at, size_t peer, bool no_loopback = false)
    {
        auto *ep =
            static_cast<endpoint *>(ucp_pairing_find_hidden(&workers[at], uuid(peer), no_loopback));
        ep = ep ?: &make(at, peer);
        EXPECT_EQ(-1, ep->index) << "adopted twice";
        EXPECT_OK(ucp_pairing_on_create(&workers[at], ep, uuid(peer), no_loopback));
        ep->index = created[{at, peer, no_loopback}]++;
        return *ep;
    }

    /* One that has heard from its partner names it, and so needs no pairing. */
    void deliver_hello(endpoint &from, endpoint *named)
    {
        ucp_pairing_t *worker = &workers[from.peer];
        endpoint *ep          = named;
        if (ep != nullptr && ep->state == UCP_PAIR_AWAITS_HELLO) {
            ucp_pairing_forget(worker, ep);
        }
        ep =
            ep ?: static_cast<endpoint *>(ucp_pairing_on_hello(worker, uuid(from.at), from.number));
        if (ep == nullptr) {
            ep = &make(from.peer, from.at);
            EXPECT_OK(ucp_pairing_on_hidden(worker, ep, uuid(from.at), from.number));
        }
        EXPECT_EQ(nullptr, std::exchange(ep->partner, &from)) << "greeted twice";
    }

    std::vector<ucp_pairing_t> workers;
    std::list<endpoint> eps;

private:
    static uint64_t uuid(size_t worker)
    {
        return ((worker + 1) * 0x9e3779b97f4a7c15) | 1;
    }

    endpoint &make(size_t at, size_t peer)
    {
        return eps.emplace_back(endpoint{{}, at, peer});
    }

    std::map<std::tuple<size_t, size_t, bool>, int> created;
};

template <typename T> T take_any(std::vector<T> &all, dice &roll)
{
    std::swap(all[roll.below(all.size())], all.back());
    T taken = all.back();
    all.pop_back();
    return taken;
}

void pair_in_any_order(dice &roll)
{
    const size_t size = 3, each = 4;
    cluster all(size);
    std::vector<std::pair<size_t, size_t>> wanted;
    std::vector<endpoint *> silent, made;
    std::vector<std::pair<endpoint *, endpoint *>> hellos;
    for (size_t i = 0; i < size * size * each; ++i) {
        wanted.emplace_back(i % size, i / size % size);
    }

    while (!wanted.empty() || !silent.empty() || !hellos.empty()) {
        size_t action = roll.below(3);
        if (action == 0 && !wanted.empty()) {
            auto [at, peer] = take_any(wanted, roll);
            silent.push_back(made.emplace_back(&all.create(at, peer, at == peer)));
        } else if (action == 1 && !silent.empty()) {
            endpoint *ep = take_any(silent, roll);
            hellos.emplace_back(ep, ep->partner);
        } else if (!hellos.empty()) {
            auto [from, named] = take_any(hellos, roll);
            all.deliver_hello(*from, named);
        }
    }

    EXPECT_EQ(made.size(), all.eps.size()) << "a hidden endpoint was never adopted";
    for (endpoint *ep : made) {
        ASSERT_NE(nullptr, ep->partner);
        EXPECT_EQ(ep, ep->partner->partner);
        EXPECT_EQ(ep->peer, ep->partner->at);
        EXPECT_EQ(ep->index ^ int(ep->at == ep->peer), ep->partner->index);
    }
    for (const ucp_pairing_t &worker : all.workers) {
        EXPECT_EQ(0u, worker.single.count);
    }
}
} // namespace

TEST(pairing, the_nth_endpoints_find_each_other_in_any_order)
{
    for_each_seed(500, pair_in_any_order);
}

TEST(pairing, a_loopback_endpoint_is_its_own_partner)
{
    cluster all(1);
    all.create(0, 0, true);
    endpoint &ep = all.create(0, 0);
    all.deliver_hello(ep, nullptr);
    EXPECT_EQ(&ep, ep.partner);
}

TEST(pairing, counts_outlast_any_number_of_other_peers)
{
    const size_t count = 20000;
    cluster all(count);
    auto meet = [&](size_t client) {
        endpoint &down = all.create(0, client), &up = all.create(client, 0);
        all.deliver_hello(up, nullptr);
        ucp_pairing_forget(&all.workers[client], &up);
        return down.partner == &up;
    };
    for (size_t client = 1; client < count; ++client) {
        ASSERT_TRUE(meet(client));
    }
    EXPECT_TRUE(meet(1));
}
