/*
 * test_cm_handshake.cc - the connection manager's state machine, with no network.
 *
 * The model tests take seeded random steps. The class "side" checks the promises of uct/api/cm.h
 * from what it has seen and done alone, without reading the machine's state.
 */
#include <common/test.h>

#include <uct/base/uct_cm_handshake.h>

#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <set>

namespace
{

const uct_cm_remote_data_t server_data = {};

/* One handshake, its back end and its user. The user and the wire misbehave one time in "odds". */
class side
{
public:
    side(std::mt19937 &random, bool is_client, unsigned odds)
        : is_client(is_client), random(random), odds(odds)
    {
        static const uct_cm_wire_ops_t wire = {
            [](uct_cm_handshake_t *h) { return of(h).on_dial(); },
            [](uct_cm_handshake_t *h, uct_cm_note_t note) { return of(h).on_send(note); },
            [](uct_cm_handshake_t *h) { of(h).on_stop(false); },
            [](uct_cm_handshake_t *h, ucs_status_t) { of(h).on_stop(true); }};
        static const uct_cm_user_ops_t user = {
            [](uct_cm_handshake_t *h) { return of(h).on_resolved(); },
            [](uct_cm_handshake_t *h, auto... args) { of(h).on_report(args...); }};

        machine        = std::make_unique<handshake>();
        machine->owner = this;
        uct_cm_handshake_init(machine.get(), &wire, &user, is_client);
        if (!is_client) {
            uct_cm_handshake_accept(machine.get());
        }
    }

    uct_cm_handshake_t *get()
    {
        return machine.get();
    }

    bool is_connected() const
    {
        return outcome == UCS_OK;
    }

    /* Whether the user has heard the last of this connection, or has destroyed it. */
    bool is_over() const
    {
        return !machine || has_failed() || peer_left;
    }

    void connect()
    {
        ucs_status_t expected = has_failed() ? UCS_ERR_NOT_CONNECTED : UCS_ERR_BUSY;
        bool may_dial         = resolved && !dialed && !has_failed();
        ucs_status_t status   = uct_cm_handshake_connect(get());

        if (may_dial) {
            EXPECT_TRUE(dialed);
            EXPECT_EQ(dial_failed ? UCS_ERR_NO_MEMORY : UCS_OK, status);
        } else {
            EXPECT_EQ(expected, status);
        }
    }

    void notify()
    {
        ucs_status_t status = uct_cm_handshake_notify(get());

        if (!is_connected() || left) {
            EXPECT_EQ(UCS_ERR_NOT_CONNECTED, status);
        } else {
            EXPECT_TRUE((status == UCS_OK) || broken);
            EXPECT_EQ(is_client, sent.count(UCT_CM_NOTE_NOTIFY));
        }
    }

    void disconnect()
    {
        ucs_status_t expected = (has_failed() || (left && peer_left)) ? UCS_ERR_NOT_CONNECTED
                                : !is_connected()                     ? UCS_ERR_BUSY
                                : left                                ? UCS_INPROGRESS
                                                                      : UCS_OK;

        EXPECT_EQ(expected, uct_cm_handshake_disconnect(get()));
        left |= expected == UCS_OK;
        EXPECT_EQ(left, sent.count(UCT_CM_NOTE_LEAVE));
    }

    /* Any of the user's calls, whether or not it makes sense now. */
    void call_something()
    {
        static constexpr void (side::*calls[])() = {&side::connect, &side::notify, &side::notify,
                                                    &side::disconnect};

        if (machine && misbehaves()) {
            machine.reset(); /* a sanitizer sees any later use */
        } else if (machine) {
            (this->*calls[random() % std::size(calls)])();
        }
    }

    const bool is_client;
    std::deque<uct_cm_note_t> outbox;
    std::set<uct_cm_note_t> sent;
    std::optional<ucs_status_t> outcome; /* Of connecting. */
    bool dialed = false, left = false, peer_left = false;
    bool broken = false; /* A send has failed. */
    bool deaf = false, hung_up = false;

private:
    struct handshake : uct_cm_handshake_t {
        side *owner;
    };

    static side &of(uct_cm_handshake_t *machine)
    {
        return *static_cast<handshake *>(machine)->owner;
    }

    bool misbehaves()
    {
        return (odds != 0) && (random() % odds == 0);
    }

    bool has_failed() const
    {
        return dial_failed || (outcome && !is_connected());
    }

    ucs_status_t on_dial()
    {
        EXPECT_TRUE(resolved && !dialed && !hung_up);
        dialed      = true;
        dial_failed = misbehaves();
        return dial_failed ? UCS_ERR_NO_MEMORY : UCS_OK;
    }

    ucs_status_t on_send(uct_cm_note_t note)
    {
        bool is_opening = note == (is_client ? UCT_CM_NOTE_REQUEST : UCT_CM_NOTE_ACCEPT);

        EXPECT_FALSE(hung_up || left);
        EXPECT_EQ(is_client, dialed);
        EXPECT_EQ(sent.empty(), is_opening);
        EXPECT_TRUE(is_opening || is_connected());
        EXPECT_TRUE(sent.insert(note).second) << "note " << note << " was sent twice";

        broken |= misbehaves();
        if (!broken) {
            outbox.push_back(note);
        }
        return broken ? UCS_ERR_CONNECTION_RESET : UCS_OK;
    }

    void on_stop(bool hang_up)
    {
        EXPECT_FALSE(deaf);
        EXPECT_NE(hang_up, is_connected());
        deaf    = true;
        hung_up = hang_up;
    }

    ucs_status_t on_resolved()
    {
        EXPECT_TRUE(is_client && !resolved && !outcome);
        resolved = true;
        if (random() % 2) {
            call_something();
        }
        gave_up = machine && (dial_failed ? (random() % 2) : misbehaves());
        return gave_up ? UCS_ERR_CANCELED : UCS_OK;
    }

    void on_report(uct_cm_report_t report, ucs_status_t status, const uct_cm_remote_data_t *remote)
    {
        if (report == UCT_CM_REPORT_PEER_LEFT) {
            EXPECT_TRUE(is_connected() && !peer_left && deaf);
            peer_left = true;
        } else {
            EXPECT_FALSE(outcome) << "connecting ended twice";
            EXPECT_EQ(!is_client ? UCT_CM_REPORT_NOTIFY
                      : resolved ? UCT_CM_REPORT_ANSWER
                                 : UCT_CM_REPORT_NO_ROUTE,
                      report);
            EXPECT_EQ(gave_up, status == UCS_ERR_CANCELED);
            EXPECT_TRUE(gave_up || !dial_failed) << "an answer followed a connect that failed";
            EXPECT_EQ(status != UCS_OK, hung_up);
            EXPECT_EQ((is_client && (status == UCS_OK)) ? &server_data : nullptr, remote);
            outcome = status;
        }
        if (random() % 2) {
            call_something();
        }
    }

    std::mt19937 &random;
    const unsigned odds;
    std::unique_ptr<handshake> machine;
    bool resolved = false, dial_failed = false, gave_up = false;
};

/* A client and a server, joined by a connection that keeps the order of each direction. */
class conversation
{
public:
    conversation(unsigned seed, bool faults)
        : random(seed), odds(faults ? 12 : 0), client(random, true, odds)
    {
    }

    void step()
    {
        side *some = (server && (random() % 2)) ? server.get() : &client;

        switch (random() % 4) {
        case 0:
            some->call_something();
            break;
        case 1:
            cut |= (odds != 0) && (random() % (2 * odds) == 0);
            break;
        default:
            serve(*some);
            break;
        }
    }

    /* Both users do only what is due: connect, confirm, and disconnect, the server first. */
    void finish()
    {
        for (int round = 0; round < 12; ++round) {
            serve(client);
            if (client.get() != nullptr) {
                client.connect();
                client.notify();
            }
            if (server) {
                serve(*server);
            }
            if (server && (server->get() != nullptr)) {
                server->disconnect();
            }
            if ((client.get() != nullptr) && client.peer_left) {
                client.disconnect();
            }
        }
    }

    std::mt19937 random;
    const unsigned odds;
    side client;
    std::unique_ptr<side> server;

private:
    /* Gives a side the next thing that its back end would see. */
    void serve(side &self)
    {
        side *peer = self.is_client ? server.get() : &client;

        if (self.is_client && !server && !client.outbox.empty()) {
            client.outbox.pop_front();
            rejected = (odds != 0) && (random() % odds == 0);
            server   = rejected ? nullptr : std::make_unique<side>(random, false, odds);
        } else if ((self.get() == nullptr) || self.deaf) {
            return;
        } else if (peer && !peer->outbox.empty()) {
            uct_cm_note_t note = peer->outbox.front();

            peer->outbox.pop_front();
            uct_cm_handshake_on_note(self.get(), note, &server_data);
        } else if (rejected) {
            uct_cm_handshake_on_note(self.get(), UCT_CM_NOTE_REJECT, nullptr);
        } else if (cut || self.broken ||
                   (peer && (peer->hung_up || peer->broken || !peer->get()))) {
            uct_cm_handshake_on_loss(self.get(), UCS_ERR_CONNECTION_RESET);
        } else if (self.dialed) {
            uct_cm_handshake_on_open(self.get());
        } else {
            uct_cm_handshake_on_route(self.get());
        }
    }

    bool cut = false, rejected = false;
};

ucs_status_t outcome_after(bool is_client, const std::function<void(uct_cm_handshake_t *)> &event)
{
    std::mt19937 random;
    side self(random, is_client, 0);

    uct_cm_handshake_on_route(self.get());
    self.connect();
    uct_cm_handshake_on_open(self.get());
    event(self.get());
    return self.outcome.value_or(UCS_INPROGRESS);
}

} // namespace

TEST(cm_handshake, failure_says_what_happened)
{
    auto note = [](uct_cm_note_t which) {
        return [=](uct_cm_handshake_t *h) { uct_cm_handshake_on_note(h, which, &server_data); };
    };
    auto loss = [](ucs_status_t cause) {
        return [=](uct_cm_handshake_t *h) { uct_cm_handshake_on_loss(h, cause); };
    };

    EXPECT_EQ(UCS_OK, outcome_after(true, note(UCT_CM_NOTE_ACCEPT)));
    EXPECT_EQ(UCS_ERR_REJECTED, outcome_after(true, note(UCT_CM_NOTE_REJECT)));
    EXPECT_EQ(UCS_ERR_UNREACHABLE, outcome_after(true, note(UCT_CM_NOTE_FOREIGN)));
    EXPECT_EQ(UCS_ERR_UNREACHABLE, outcome_after(true, note(UCT_CM_NOTE_NOTIFY)));
    EXPECT_EQ(UCS_ERR_NOT_CONNECTED, outcome_after(true, loss(UCS_ERR_NOT_CONNECTED)));
    EXPECT_EQ(UCS_OK, outcome_after(false, note(UCT_CM_NOTE_NOTIFY)));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, outcome_after(false, note(UCT_CM_NOTE_LEAVE)));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, outcome_after(false, note(UCT_CM_NOTE_ACCEPT)));
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, outcome_after(false, loss(UCS_ERR_ENDPOINT_TIMEOUT)));
}

TEST(cm_handshake, keeps_its_promises_under_events_and_calls_in_any_order)
{
    std::set<uct_cm_state_t> reached;

    for (unsigned seed = 0; (seed < 20000) && !HasFailure(); ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        std::mt19937 random(seed);
        side self(random, seed % 4 != 0, 16);

        for (int step = 0; (step < 30) && (self.get() != nullptr); ++step) {
            unsigned choice = random() % 16;

            reached.insert(self.get()->state);
            if (choice < 6) {
                self.call_something();
            } else if (choice < 9) {
                uct_cm_handshake_on_route(self.get());
            } else if (choice < 12) {
                uct_cm_handshake_on_open(self.get());
            } else if (choice < 15) {
                uct_cm_handshake_on_note(
                    self.get(), uct_cm_note_t(random() % (UCT_CM_NOTE_FOREIGN + 1)), &server_data);
            } else {
                uct_cm_handshake_on_loss(self.get(), UCS_ERR_UNREACHABLE);
                EXPECT_TRUE(self.is_over()) << "the user never heard of a loss";
            }
        }
    }
    EXPECT_EQ(UCT_CM_FAILED + 1u, reached.size()) << "some state was never exercised";
}

TEST(cm_handshake, two_sides_agree_and_neither_waits_for_ever)
{
    unsigned clean_ends = 0;

    for (unsigned seed = 0; (seed < 10000) && !HasFailure(); ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        bool faults = seed % 2;
        conversation both(seed, faults);

        for (unsigned steps = both.random() % 50; steps != 0; --steps) {
            both.step();
        }
        both.finish();

        const side &client = both.client, *server = both.server.get();
        EXPECT_TRUE(client.is_over() && (!server || server->is_over()));
        EXPECT_TRUE(!client.is_connected() || server);
        if (server && server->is_connected()) {
            EXPECT_TRUE(client.is_connected() && client.sent.count(UCT_CM_NOTE_NOTIFY));
        }
        if (!faults) {
            /* Only a client that leaves without confirming makes its server fail. */
            ASSERT_TRUE(client.is_connected() && client.peer_left);
            EXPECT_EQ(client.sent.count(UCT_CM_NOTE_NOTIFY), server->is_connected());
            clean_ends += server->left && server->peer_left && client.left;
        }
    }
    EXPECT_NE(0u, clean_ends);
}
