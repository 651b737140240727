/*
 * test_life.cc - closing, as a model: two endpoints whose users, lanes and services act in any
 * order.
 */
#include "machines.h"

#include <list>
#include <set>

namespace
{
enum message {
    HELLO,
    REQUEST,
    ANSWER,
    BYE,
    END
};

struct endpoint;

struct lane {
    int to;
    std::deque<message> messages;
    endpoint *receiver = nullptr;
};

struct endpoint {
    ucp_life_t life;
    int side;
    lane *out          = nullptr; /* once it has greeted */
    unsigned unsent    = 0;
    unsigned waiting   = 0;
    unsigned closes    = 0;
    unsigned reports   = 0;
    bool was_owned     = false;
    bool is_closed     = false;
    bool is_torn_down  = false;
    bool is_freed      = false;
    bool wants_service = false;
};

class world
{
public:
    world(dice &roll, bool has_faults, std::set<ucp_life_action_t> &seen)
        : roll(roll), has_faults(has_faults), seen(seen)
    {
    }

    void run()
    {
        for (size_t steps = roll.below(60); steps > 0; --steps) {
            int side = int(roll.below(2));
            (roll.below(3) == 0) ? act_as_user(side) : (void)act_by_itself();
        }
        for (int side : {0, 1}) {
            close(side, false);
        }
        for (int steps = 0; act_by_itself(); ++steps) {
            ASSERT_LT(steps, 10000) << "it never comes to rest";
        }
        for (const endpoint &ep : eps) {
            EXPECT_TRUE(ep.is_freed) << ucp_life_state_names[ep.life.state];
            EXPECT_EQ(unsigned(ep.was_owned), ep.closes);
        }
    }

private:
    static bool is_alive(const endpoint &ep)
    {
        return ep.life.status == UCS_OK;
    }

    endpoint &make(int side)
    {
        endpoint &ep = eps.emplace_back();
        ep.side      = side;
        ucp_life_init(&ep.life);
        return *(current[side] = &ep);
    }

    void send(endpoint &ep, message what)
    {
        if (ep.out == nullptr) {
            ep.out = &lanes.emplace_back(lane{1 - ep.side, {HELLO}});
        }
        ep.out->messages.push_back(what);
    }

    void fail(endpoint &ep, ucs_status_t status)
    {
        bool was_alive = is_alive(ep);
        EXPECT_EQ(was_alive, ucp_life_on_failure(&ep.life, status));
        ep.wants_service = true;
    }

    void close(int side, bool is_forced)
    {
        if (endpoint *ep = std::exchange(owned[side], nullptr)) {
            ucp_life_on_closed(&ep->life);
            ep->is_closed = ep->wants_service = true;
            if (is_forced) {
                fail(*ep, UCS_ERR_CANCELED);
            }
        }
    }

    void act_as_user(int side)
    {
        endpoint *ep = owned[side];
        if (!std::exchange(has_created[side], true)) {
            bool is_hidden =
                current[side] != nullptr && ucp_life_can_be_adopted(&current[side]->life);
            owned[side]            = is_hidden ? current[side] : &make(side);
            owned[side]->was_owned = true;
            ucp_life_on_adopted(&owned[side]->life);
        } else if (roll.below(4) == 0) {
            close(side, has_faults && roll.below(2));
        } else if (ep != nullptr && has_faults && roll.below(8) == 0) {
            fail(*ep, UCS_ERR_ENDPOINT_TIMEOUT);
        } else if (ep != nullptr && is_alive(*ep)) {
            ++ep->unsent;
        }
    }

    void deliver(lane &from)
    {
        message what = from.messages.front();
        from.messages.pop_front();
        if (what == HELLO) {
            endpoint *ep  = current[from.to];
            from.receiver = (ep != nullptr && !ep->is_freed) ? ep : &make(from.to);
            ucp_life_on_hello(&from.receiver->life);
        }

        endpoint &ep = *from.receiver;
        ASSERT_FALSE(ep.is_freed) << "a message names a freed endpoint";
        if (what == REQUEST && is_alive(ep)) {
            send(ep, ANSWER);
        } else if (what == REQUEST) {
            refuse(from);
        } else if (what == ANSWER) {
            /* An answer finds its request on any endpoint to that peer. */
            for (endpoint &asker : eps) {
                if (asker.side == ep.side && asker.waiting > 0) {
                    --asker.waiting;
                    break;
                }
            }
        } else if (what == BYE) {
            ucp_life_on_bye(&ep.life);
        } else if (what == END && ucp_life_on_source_closed(&ep.life)) {
            EXPECT_TRUE(has_faults || ep.life.said_bye || !is_alive(ep))
                << "a peer left unannounced";
            fail(ep, UCS_ERR_CONNECTION_RESET);
        }
        ep.wants_service |= what == BYE || what == END;
    }

    void refuse(const lane &from)
    {
        for (endpoint &sender : eps) {
            if (sender.out == &from && !sender.is_freed) {
                fail(sender, UCS_ERR_CONNECTION_RESET);
            }
        }
    }

    void end_lane(endpoint &ep)
    {
        EXPECT_FALSE(std::exchange(ep.is_torn_down, true));
        ep.unsent = ep.waiting = 0;
        if (ep.out != nullptr) {
            send(ep, END);
        }
    }

    /* Returns whether it did anything. */
    bool serve(endpoint &ep)
    {
        for (bool has_acted = false;; has_acted = true) {
            bool is_idle           = ep.unsent == 0 && ep.waiting == 0;
            ucp_life_facts_t facts = {ep.unsent == 0, is_idle, true, ep.out != nullptr, false};
            if (!ucp_life_needs_facts(&ep.life)) {
                facts = {};
            }

            ucp_life_action_t action = ucp_life_next(&ep.life, &facts);
            seen.insert(action);
            ep.wants_service = action == UCP_LIFE_POLL;
            switch (action) {
            case UCP_LIFE_WAIT:
            case UCP_LIFE_POLL:
            case UCP_LIFE_GREET:
                return has_acted;
            case UCP_LIFE_FINISH_CLOSE:
                EXPECT_TRUE(ep.is_closed && ep.unsent == 0 && ep.closes++ == 0);
                break;
            case UCP_LIFE_SAY_BYE:
                EXPECT_TRUE(is_idle && (ep.is_closed || !ep.was_owned));
                (ep.out != nullptr) ? send(ep, BYE) : void();
                break;
            case UCP_LIFE_RELEASE:
                EXPECT_TRUE(is_idle);
                end_lane(ep);
                break;
            case UCP_LIFE_TEAR_DOWN:
                end_lane(ep);
                for (const lane &from : lanes) {
                    (from.receiver == &ep) ? refuse(from) : void();
                }
                break;
            case UCP_LIFE_REPORT:
                EXPECT_TRUE(ep.was_owned && !ep.is_closed && ep.is_torn_down && ep.reports++ == 0);
                break;
            case UCP_LIFE_FREE:
                EXPECT_TRUE(ep.is_torn_down && ep.closes == unsigned(ep.was_owned));
                return ep.is_freed = true;
            }
        }
    }

    /* Takes one of the steps that need no user. False if there is none. */
    bool act_by_itself()
    {
        std::vector<std::function<bool()>> steps;
        for (lane &each : lanes) {
            if (!each.messages.empty()) {
                steps.emplace_back([&] { return deliver(each), true; });
            }
        }
        for (endpoint &ep : eps) {
            if (!ep.is_freed && ep.wants_service) {
                steps.emplace_back([&] { return serve(ep); });
            }
            if (ep.unsent > 0 && is_alive(ep)) {
                steps.emplace_back([&] {
                    ucp_life_on_connected(&ep.life);
                    --ep.unsent;
                    ++ep.waiting;
                    return send(ep, REQUEST), true;
                });
            }
        }
        for (size_t i = 0, first = roll.below(steps.size() + 1); i < steps.size(); ++i) {
            if (steps[(first + i) % steps.size()]()) {
                return true;
            }
        }
        return false;
    }

    dice &roll;
    bool has_faults;
    std::set<ucp_life_action_t> &seen;
    std::list<endpoint> eps;
    std::list<lane> lanes;
    endpoint *current[2] = {}, *owned[2] = {};
    bool has_created[2] = {};
};
} // namespace

TEST(life, every_orderly_close_completes_once_and_both_sides_are_freed)
{
    std::set<ucp_life_action_t> seen;
    for_each_seed(3000, [&](dice &roll) { world(roll, false, seen).run(); });
    EXPECT_TRUE(seen.count(UCP_LIFE_SAY_BYE) && seen.count(UCP_LIFE_RELEASE));
}

TEST(life, failures_and_forced_closes_leave_nothing_behind)
{
    std::set<ucp_life_action_t> seen;
    for_each_seed(3000, [&](dice &roll) { world(roll, true, seen).run(); });
    EXPECT_TRUE(seen.count(UCP_LIFE_TEAR_DOWN) && seen.count(UCP_LIFE_REPORT));
}

TEST(life, a_hidden_endpoint_stays_for_its_unread_bytes)
{
    ucp_life_t life;
    ucp_life_facts_t facts = {true, true, true, false, true};
    ucp_life_init(&life);
    ucp_life_on_hello(&life);
    ucp_life_on_bye(&life);
    EXPECT_EQ(UCP_LIFE_GREET, ucp_life_next(&life, &facts));
    facts.has_greeted = true;
    EXPECT_FALSE(ucp_life_on_source_closed(&life));
    EXPECT_EQ(UCP_LIFE_WAIT, ucp_life_next(&life, &facts));
    EXPECT_TRUE(ucp_life_can_be_adopted(&life));

    facts.has_unread = false;
    EXPECT_EQ(UCP_LIFE_SAY_BYE, ucp_life_next(&life, &facts));
    EXPECT_EQ(UCP_LIFE_RELEASE, ucp_life_next(&life, &facts));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, life.status) << "what a late reply is told";
}
