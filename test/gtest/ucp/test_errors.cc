/*
 * test_errors.cc - a status tells the truth, and what has ended is never touched again.
 */
#include "ucp_scene.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace
{
const ucp_request_param_t PLAIN = {};
const size_t PAGE               = getpagesize();

/* While this lives, the process can allocate only small blocks. */
class famine
{
public:
    famine()
    {
        /* The stack cannot grow under the limit either. */
        volatile char stack[256 * KiB];
        for (size_t i = 0; i < sizeof(stack); i += KiB) {
            stack[i] = 0;
        }
        for (void *&crumb : crumbs) {
            crumb = malloc(2 * KiB);
        }

        getrlimit(RLIMIT_AS, &before);
        rlimit none = {0, before.rlim_max};
        setrlimit(RLIMIT_AS, &none);
        void *page = mmap(nullptr, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        is_real    = page == MAP_FAILED;
        for (void *block; is_real && (block = malloc(8 * KiB)) != nullptr;) {
            *static_cast<void **>(block) = std::exchange(hoard, block);
        }
        /* Every other one, so that they do not merge. */
        for (size_t i = 0; i < std::size(crumbs); i += 2) {
            free(std::exchange(crumbs[i], nullptr));
        }
    }

    ~famine()
    {
        setrlimit(RLIMIT_AS, &before);
        std::for_each(std::begin(crumbs), std::end(crumbs), free);
        while (hoard != nullptr) {
            free(std::exchange(hoard, *static_cast<void **>(hoard)));
        }
    }

    bool is_real; /* An emulator ignores the limit. */

private:
    rlimit before;
    void *crumbs[256];
    void *hoard = nullptr;
};

/*
 * Takes away access to pages, and gives it back from a SIGSEGV handler, as a garbage collector
 * does. The handler stays for good: use it in a child.
 */
struct tripwire {
    static void arm(char *start, size_t length = PAGE)
    {
        struct sigaction action = {};
        action.sa_flags         = SA_SIGINFO;
        action.sa_sigaction     = [](int, siginfo_t *fault, void *) {
            if (void (*hook)() = on_touch) {
                hook();
            }
            uintptr_t page = reinterpret_cast<uintptr_t>(fault->si_addr) & ~(PAGE - 1);
            if (mprotect(reinterpret_cast<void *>(page), PAGE, PROT_READ | PROT_WRITE) != 0) {
                abort();
            }
        };
        REQUIRE(sigaction(SIGSEGV, &action, nullptr) == 0);
        REQUIRE(mprotect(start, length, PROT_NONE) == 0);
    }

    static inline std::atomic<void (*)()> on_touch;
};

/* Replaces a page with one that the kernel itself cannot reach. */
bool make_secret(char *page)
{
    const long memfd_secret = 447; /* on every architecture; older headers lack it */
    int fd                  = syscall(memfd_secret, 0);
    bool is_made            = fd >= 0 && ftruncate(fd, PAGE) == 0 &&
                   mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == page;
    close(fd);
    return is_made;
}

bytes all_stream_data(ucp_ep_h ep)
{
    bytes all;
    size_t length;
    for (void *data; UCS_PTR_IS_PTR(data = ucp_stream_recv_data_nb(ep, &length));) {
        all.append(static_cast<char *>(data), length);
        ucp_stream_data_release(ep, data);
    }
    return all;
}

enum access_kind {
    PUT,
    GET,
    ATOMIC
};
const access_kind ACCESS_KINDS[] = {PUT, GET, ATOMIC};

op &start_access(op &access, access_kind kind, ucp_ep_h ep, size_t size, const window &far)
{
    return (kind == PUT)   ? access.put(ep, noise(size), far.base, far.rkey)
           : (kind == GET) ? access.get(ep, size, far.base, far.rkey)
                           : access.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
}
} // namespace

struct errors : ucp_test {
    /* The receiver has no memory for a large message, but could take the small ones behind it. */
    void drop_one_and_check_the_rest(carrier dropped)
    {
        /* An active message needs memory only if it comes in pieces. */
        const bytes large = noise((dropped == BY_AM) ? 100000 : 20000);
        connect();
        mailbox box(*receiver, receiver->connect(sender->address()));
        for (carrier by : CARRIERS) {
            op send;
            mailbox::send(send, by, ep, "warm");
            settle();
            REQUIRE(box.receive(by, 4) == "warm" && send.wait() == UCS_OK);
        }

        std::deque<op> sends;
        op posted;
        posted.recv(*receiver, 8, 1);
        {
            absence busy(*receiver);
            mailbox::send(sends.emplace_back(), dropped, ep, large);
            sends.emplace_back().send(ep, "later", 1);
            for (carrier by : CARRIERS) {
                mailbox::send(sends.emplace_back(), by, ep, "later");
            }
            settle();
        }
        {
            absence busy(*sender);
            famine shortage;
            settle();
        }
        settle();
        REQUIRE(!take_log().empty());

        bytes streamed = all_stream_data(box.back);
        EXPECT_BYTES((dropped == BY_STREAM) ? large.substr(0, streamed.size()) : "", streamed);
        EXPECT_NE(UCS_OK, op().recv_stream(box.back, 8).wait());
        EXPECT_NE(UCS_OK, posted.status);
        EXPECT_EQ(0u, box.letters.size());
        ucp_tag_recv_info_t info;
        while (ucp_tag_probe_nb(receiver->worker, mailbox::TAG, FULL_TAG, 0, &info) != nullptr) {
            EXPECT_NE(UCS_OK, op().recv(*receiver, info.length, mailbox::TAG).wait());
        }
        if (!posted.done()) {
            ucp_request_cancel(receiver->worker, posted.request);
        }
        take_log();
    }

    /* Closes @a down with requests in its lane. Returns those delivered after the close. */
    std::deque<mailbox::letter> close_under_requests(ucp_ep_h up, ucp_ep_h down, uint32_t flags)
    {
        mailbox box(*receiver);
        REQUIRE(box.reply_ep_of(up) == down);
        settle();
        std::deque<op> requests;
        auto send_requests = [&] {
            absence busy(*receiver);
            for (size_t size : REQUEST_SIZES) {
                requests.emplace_back()
                    .flags(UCP_AM_SEND_FLAG_REPLY)
                    .send_am(up, mailbox::AM_ID, "", noise(size));
            }
            settle();
        };

        send_requests();
        op close;
        close.on_callback = [&] { box.letters.clear(); };
        close.flags(flags).close(receiver->release(down)).wait();
        send_requests();
        for (op &request : requests) {
            request.wait();
        }
        progress_for(0.01);
        settle();
        return box.letters;
    }

    static constexpr size_t REQUEST_SIZES[] = {8, 50000, MiB};
};
UCP_INSTANTIATE(errors, ON_PEERS);

TEST_P(errors, nothing_behind_data_that_was_dropped_is_reported_as_good)
{
    if (sanitized()) {
        GTEST_SKIP() << "a sanitizer's allocator does not survive a limit on address space";
    }
    child trial([](side_channel &parent) {
        bool is_real = famine().is_real;
        parent.send(is_real ? "real" : "");
    });
    if (trial.recv_away().empty()) {
        GTEST_SKIP() << "RLIMIT_AS has no effect here";
    }

    configure("HELPER", "n"); /* It would take the messages while there is still memory. */
    configure("RNDV_THRESH", "inf");
    for (carrier dropped : CARRIERS) {
        SCOPED_TRACE(dropped);
        if (dropped == BY_STREAM && uses_verbs()) {
            continue; /* A stream comes in pieces so small that there is always room for them. */
        }
        in_child([&] { drop_one_and_check_the_rest(dropped); });
    }
}

TEST_P(errors, an_access_to_a_peer_that_has_left_says_so)
{
    for (access_kind kind : ACCESS_KINDS) {
        for (size_t size : {size_t(256), MiB}) {
            for (bool was_used : {false, true}) {
                SCOPED_TRACE(testing::Message() << kind << ", " << size << ", " << was_used);
                node origin;
                std::optional<node> target(with_wakeup());
                pages memory(size);
                exposure exposed(*target, memory);
                ucp_ep_h ep = origin.connect(target->address(), UCP_ERR_HANDLING_MODE_PEER);
                window far(ep, exposed.description);
                op first, access;
                if (was_used) {
                    REQUIRE_OK(start_access(first, kind, ep, size, far).wait());
                    REQUIRE_OK(op().flush(ep).wait());
                }
                settle();
                exposed.unmap();
                ucp_worker_arm(target->worker);
                target.reset();

                ucs_status_t status = start_access(access, kind, ep, size, far).wait();
                if (status == UCS_OK && kind == PUT) {
                    status = op().flush(ep).wait();
                }
                EXPECT_TRUE(status == UCS_ERR_CONNECTION_RESET ||
                            status == UCS_ERR_ENDPOINT_TIMEOUT)
                    << ucs_status_string(status);
            }
        }
        if (uses_verbs()) {
            break; /* Each trial waits for a timeout. */
        }
    }
    take_log();
}

TEST_P(errors, requests_behind_a_servers_close_are_dropped)
{
    for (uint32_t flags : {0u, uint32_t(UCP_EP_CLOSE_FLAG_FORCE)}) {
        connect();
        doorway door(*receiver);
        ucp_ep_h up = door.dial(*sender);
        EXPECT_EQ(0u, close_under_requests(up, door.accept(), flags).size()) << flags;
    }
}

TEST_P(errors, requests_behind_a_forced_close_are_dropped)
{
    connect();
    ucp_ep_h down = receiver->connect(sender->address());
    EXPECT_EQ(0u, close_under_requests(ep, down, UCP_EP_CLOSE_FLAG_FORCE).size());
}

TEST_P(errors, requests_behind_an_orderly_close_come_with_another_handle_that_cannot_send)
{
    connect();
    ucp_ep_h down                    = receiver->connect(sender->address());
    std::deque<mailbox::letter> late = close_under_requests(ep, down, 0);
    EXPECT_GE(late.size(), std::size(REQUEST_SIZES));
    for (const mailbox::letter &request : late) {
        ASSERT_NE(nullptr, request.reply_ep);
        ASSERT_NE(down, request.reply_ep);
        EXPECT_NE(UCS_OK, op().send(request.reply_ep, "reply", 1).wait());
    }
}

TEST_P(errors, a_request_can_be_asked_about_while_another_thread_is_in_a_callback)
{
    connect(with_thread_mode(UCS_THREAD_MODE_MULTI));
    std::atomic<bool> is_inside{false}, has_asked{false};
    op pending, blocking, send;
    pending.recv(*receiver, 8, 1);
    blocking.on_callback = [&] {
        is_inside = true;
        EXPECT_TRUE(wait_until([&] { return has_asked.load(); })) << "the query waits for the lock";
    };
    blocking.recv(*receiver, 8, 2);

    std::thread asker([&] {
        char text[200];
        ucp_request_attr_t attr = {UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                                   text, sizeof(text)};
        EXPECT_TRUE(wait_until([&] { return is_inside.load(); }));
        EXPECT_EQ(UCS_INPROGRESS, ucp_request_check_status(pending.request));
        EXPECT_OK(ucp_request_query(pending.request, &attr));
        EXPECT_EQ(UCS_INPROGRESS, attr.status);
        has_asked = true;
    });
    send.send(ep, "block", 2);
    EXPECT_TRUE(progress_until([&] { return blocking.done() && send.done(); }));
    asker.join();
    ucp_request_cancel(receiver->worker, pending.request);
}

TEST_P(errors, a_generic_stream_receive_ends_with_the_bytes_that_have_come)
{
    generic_bytes generic;
    connect();
    ucp_ep_h back = receiver->connect(sender->address());
    transfer(ep, *receiver, 8);
    for (bool is_posted_first : {true, false}) {
        op recv, send;
        recv.datatype(generic.type);
        if (is_posted_first) {
            recv.recv_stream(back, 100);
        }
        REQUIRE_OK(send.send_stream(ep, "ten bytes!").wait());
        if (!is_posted_first) {
            transfer(ep, *receiver, 8);
            recv.recv_stream(back, 100);
        }
        EXPECT_EQ("ten bytes!", recv.received());
    }
    EXPECT_EQ(2u, generic.finishes);
}

TEST_P(errors, a_damaged_key_is_refused_unless_keyless_access_is_asked_for)
{
    /* As Open MPI's one-sided component makes its context. */
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT;
    options.context.features     = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    options.context.request_init = [](void *) {};

    for (bool is_keyless : {false, true}) {
        configure("KEYLESS_RMA", is_keyless ? "y" : nullptr);
        connect(options);
        region memory(*receiver, 8, region::HEAP);
        bytes damaged = memory.describe();
        damaged[sizeof(uint64_t)] ^= 0x55;
        if (is_keyless) {
            memory.write(0, "keyless!");
            window far(ep, damaged);
            EXPECT_EQ("keyless!", op().get(ep, 8, far.base, far.rkey).received());
        } else {
            EXPECT_THROW(window(ep, damaged), std::runtime_error);
            EXPECT_TRUE(logged_once("key"));
        }
    }
}

/* A sender that is stopped when it has begun to write its half of a message. */
struct stopped_writer : ucp_test {
    static constexpr size_t SIZE = 8 * MiB;

    static void write_until_stopped(side_channel &parent)
    {
        static std::atomic<bool> is_armed;
        intercept_syscall(SYS_process_vm_writev, [&] {
            if (is_armed.exchange(false)) {
                parent.send();
                parent.recv_away();
            }
        });
        node self;
        parent.send(self.address());
        ucp_ep_h ep = self.connect(parent.recv());
        REQUIRE_OK(op().send_sync(ep, "hello", 0).wait());
        is_armed = true;
        op().send(ep, noise(SIZE), 1).wait();
        take_log();
    }

    void check(bool is_closed, int signal)
    {
        configure("HELPER", "n"); /* It would take the sender's half back. */
        configure("RNDV_SCHEME", "put_zcopy");
        child writer(write_until_stopped);
        node self;
        ucp_ep_h ep = self.connect(writer.recv());
        writer.send(self.address());
        REQUIRE_OK(op().recv(self, 8, 0).wait());
        self.await_message(1);

        op recv;
        bytes at_the_end;
        recv.on_callback = [&] { at_the_end = recv.data; };
        recv.recv(self, SIZE, 1);
        /* Rarely, or the receiver would be done with its half and go on to the other. */
        while (!wait_until([&] { return writer.ready(1); }, 1)) {
            ucp_worker_progress(self.worker);
            REQUIRE(!recv.done());
        }
        writer.recv_away();
        writer.kill(SIGSTOP);

        if (is_closed) {
            self.close(ep, UCP_EP_CLOSE_FLAG_FORCE);
        }
        EXPECT_FALSE(progress_until([&] { return recv.done(); }, 0.1));
        writer.kill(signal);
        if (signal == SIGCONT) {
            writer.send();
            writer.join();
        }

        bool is_whole = !is_closed && signal == SIGCONT;
        EXPECT_TRUE(recv.wait() == UCS_OK || !is_whole);
        EXPECT_TRUE(recv.status != UCS_OK || recv.data == noise(SIZE));
        EXPECT_BYTES(at_the_end, recv.data);
        take_log();
    }
};
UCP_INSTANTIATE(stopped_writer, ON_CMA);

TEST_P(stopped_writer, keeps_the_receive_open_until_it_resumes)
{
    SKIP_WITHOUT_INTERCEPTION();
    check(false, SIGCONT);
}

TEST_P(stopped_writer, keeps_the_receive_open_past_a_forced_close_until_it_resumes)
{
    SKIP_WITHOUT_INTERCEPTION();
    check(true, SIGCONT);
}

TEST_P(stopped_writer, keeps_the_receive_open_past_a_forced_close_until_it_dies)
{
    SKIP_WITHOUT_INTERCEPTION();
    check(true, SIGKILL);
}

/* Buffers with a page in each half that CMA cannot reach. */
struct beyond_cma : ucp_test {
    static constexpr size_t SIZE = 2 * MiB;

    enum motion {
        SEND,
        WRITE,
        READ
    };

    void check_all(bool is_secret, bool peer_computes)
    {
        configure("ZCOPY_THRESH", "64k");
        for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
            configure("RNDV_SCHEME", scheme);
            for (motion how : {SEND, WRITE, READ}) {
                for (bool is_source : {true, false}) {
                    SCOPED_TRACE(testing::Message()
                                 << scheme << ", motion " << how << ", source: " << is_source);
                    in_child([&] { check(how, is_source, is_secret, peer_computes); });
                    if (HasFailure()) {
                        return;
                    }
                }
            }
        }
    }

    void check(motion how, bool is_source, bool is_secret, bool peer_computes)
    {
        const bytes content = noise(SIZE);
        pages from(SIZE), to(SIZE);
        char *odd         = is_source ? from.base : to.base;
        char *odd_pages[] = {odd + SIZE / 4, odd + SIZE / 4 * 3};
        for (char *page : odd_pages) {
            REQUIRE(!is_secret || make_secret(page));
        }
        content.copy(from.base, SIZE);
        for (char *page : odd_pages) {
            is_secret ? void() : tripwire::arm(page);
        }

        connect();
        transfer(ep, *receiver, 8);
        if (how == SEND) {
            void *send   = ucp_tag_send_nbx(ep, from.base, SIZE, 1, &PLAIN);
            sender->away = peer_computes;
            EXPECT_OK(
                wait_for(ucp_tag_recv_nbx(receiver->worker, to.base, SIZE, 1, FULL_TAG, &PLAIN)));
            sender->away = false;
            EXPECT_OK(wait_for(send));
        } else {
            exposure exposed(*receiver, (how == WRITE) ? to : from);
            window far(ep, exposed.description);
            receiver->away = peer_computes;
            EXPECT_OK(wait_for((how == WRITE)
                                   ? ucp_put_nbx(ep, from.base, SIZE, far.base, far.rkey, &PLAIN)
                                   : ucp_get_nbx(ep, to.base, SIZE, far.base, far.rkey, &PLAIN)));
            EXPECT_OK(op().flush(ep).wait());
            receiver->away = false;
        }
        transfer(ep, *receiver, SIZE);
        disconnect();
        EXPECT_BYTES(content, bytes(to.base, SIZE));
    }
};
UCP_INSTANTIATE(beyond_cma, ON_CMA);

TEST_P(beyond_cma, secret_memory_is_moved_by_copying)
{
    if (!make_secret(pages(PAGE).base)) {
        GTEST_SKIP() << "memfd_secret is not available here";
    }
    check_all(true, false);
}

TEST_P(beyond_cma, a_page_that_a_signal_handler_opens_is_moved_by_copying)
{
    check_all(false, false);
}

TEST_P(beyond_cma, a_page_that_a_signal_handler_opens_is_moved_while_the_peer_computes)
{
    check_all(false, true);
}

/* Whoever serves an access is caught in the middle of it by a tripwire, and kept there a while. */
struct unmapping : ucp_test {
    static inline std::atomic<bool> is_touched, is_unmapped, is_touched_late;

    void check_all(bool by_helper)
    {
        if (uses_verbs()) {
            GTEST_SKIP() << "the device serves accesses, and does not trip over a protected page";
        }
        configure("HELPER", by_helper ? nullptr : "n");
        for (access_kind kind : ACCESS_KINDS) {
            /* The kernel may copy a large one to or from a socket, and raises no signal. */
            for (size_t size : {size_t(8), on(ON_NET) ? 2000 : MiB}) {
                SCOPED_TRACE(testing::Message() << "kind " << kind << ", size " << size);
                /* A region that has been used much is pinned with no fence. */
                for (unsigned earlier : {0, 40}) {
                    in_child([&] { check(kind, size, by_helper, earlier); });
                }
                if (HasFailure()) {
                    return;
                }
            }
        }
    }

    void check(access_kind kind, size_t size, bool by_helper, unsigned earlier_accesses)
    {
        connect(with_thread_mode(UCS_THREAD_MODE_SERIALIZED));
        transfer(ep, *receiver, 8);
        pages memory(MiB);
        exposure exposed(*receiver, memory);
        window far(ep, exposed.description);
        for (unsigned i = 0; i < earlier_accesses; ++i) {
            EXPECT_OK(op().get(ep, 8, far.base, far.rkey).wait());
        }
        tripwire::on_touch = [] {
            if (!is_touched.exchange(true)) {
                for (int naps = 0; naps < 20 && !is_unmapped; ++naps) {
                    usleep(1000);
                }
            }
            if (is_unmapped) {
                is_touched_late = true;
            }
        };
        tripwire::arm(memory.base, memory.size);

        absence elsewhere(*receiver);
        std::atomic<bool> is_over{by_helper};
        std::thread server([&] {
            wait_until([&] { return is_over || (ucp_worker_progress(receiver->worker), false); });
        });
        op access, flush;
        start_access(access, kind, ep, size, far);
        flush.flush(ep);
        EXPECT_TRUE(progress_until([&] { return is_touched.load(); }));
        exposed.unmap();
        is_unmapped = true;

        EXPECT_TRUE(progress_until([&] { return access.done() && flush.done(); }));
        is_over = true;
        server.join();
        EXPECT_FALSE(is_touched_late);
        take_log();
    }
};
UCP_INSTANTIATE(unmapping, ON_POSIX | ON_NET);

TEST_P(unmapping, returns_only_when_another_thread_has_left_the_region)
{
    check_all(false);
}

TEST_P(unmapping, returns_only_when_the_helper_thread_has_left_the_region)
{
    check_all(true);
}
