/*
 * test.h - what every test shares: deadlines, logs, byte patterns, child processes and faults.
 *
 * A warning or an error that Weft logs fails the running test, unless a log_capture is alive.
 */
#ifndef TEST_COMMON_TEST_H
#define TEST_COMMON_TEST_H

#include <gtest/gtest.h>

#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <sys/types.h>
#include <vector>

/*
 * Long enough for a loaded machine under a sanitizer. Only a failing test waits that long.
 * WEFT_TEST_DEADLINE gives other seconds, as for a debugger.
 */
inline const double default_deadline = std::stod(getenv("WEFT_TEST_DEADLINE") ?: "30");

/* Poll the condition until it holds (true) or the seconds have passed (false). */
bool wait_until(const std::function<bool()> &condition, double seconds = default_deadline);

/* Sets a variable, or unsets it for nullptr, and puts the old value back. */
class scoped_env
{
public:
    scoped_env(const std::string &name, const char *value);
    scoped_env(const std::string &name, const std::string &value);
    scoped_env(const scoped_env &) = delete;
    ~scoped_env();

private:
    std::string name;
    std::optional<std::string> saved;
};

/* Takes the messages that pass the log level, from any thread. The newest capture gets them. */
class log_capture
{
public:
    log_capture();
    log_capture(const log_capture &) = delete;
    ~log_capture();

    std::vector<std::string> messages() const;
    /* All messages, one a line. */
    std::string text() const;
    /* The number of messages that have this in them. */
    size_t count(const std::string &part = "") const;
    bool contains(const std::string &part) const;

    /* Start failing tests that log outside a capture. Called once, by main(). */
    static void install();

private:
    std::vector<std::string> captured;
    std::vector<std::string> *outer;
};

/* Bytes that depend on the seed and on their offset, so a shifted or stale copy is noticed. */
void pattern_fill(void *buffer, size_t length, uint64_t seed);
std::vector<uint8_t> pattern(size_t length, uint64_t seed);
/* Use as EXPECT_TRUE(pattern_check(...)); a failure names the first wrong byte. */
testing::AssertionResult pattern_check(const void *buffer, size_t length, uint64_t seed);

/* One end of a socket pair that carries whole blobs between a test and its child. */
class channel
{
public:
    void send(const void *data, size_t length);
    void send(const std::string &blob = "");
    /* The next blob. Throws, which fails the test, if the other side is gone or silent. */
    std::string recv();
    /* Whether recv() would return or throw at once: poll this while driving progress. */
    bool readable() const;

    template <typename T> void send_value(const T &value)
    {
        send(&value, sizeof(value));
    }

    template <typename T> T recv_value()
    {
        T value{};
        recv().copy(reinterpret_cast<char *>(&value), sizeof(value));
        return value;
    }

protected:
    int fd = -1;
};

/*
 * Runs a function in a forked process, which gets the channel to its parent. A failed assertion,
 * an exception or a crash in the child fails the parent's test. The child dies with the thread
 * that made it.
 */
class child_process : public channel
{
public:
    explicit child_process(const std::function<void(channel &parent)> &body);
    child_process(const child_process &) = delete;
    /* Hangs up, then waits. A child that is stopped, or whose test has failed, is killed. */
    ~child_process();

    pid_t pid() const;
    /* Send a signal. After SIGKILL the child is reaped, and after SIGSTOP stopped, on return. */
    void kill(int signal = SIGKILL);
    /* Whether the child has ended: poll this while driving progress. */
    bool exited();
    /* Wait for the end. True if the child passed; if not, the test has been failed. */
    bool wait(double seconds = default_deadline);

private:
    pid_t id;
    std::optional<int> status;
    bool stopped = false;
};

/* Make a system call fail in all threads, for good: use it in a child. False if seccomp is denied.
 */
bool refuse_syscall(long number, int error);

/*
 * Lets a test fail one system call of this thread, or of a thread that it starts later. It lasts
 * for good: use it in a child. Calls that may release things, such as ioctl(), always pass.
 */
class syscall_saboteur
{
public:
    /* Throws if seccomp is denied. */
    syscall_saboteur();

    /* Let this many calls pass, and fail the next with ENOMEM. */
    void arm(long calls);
    /* The number of the call that was failed, if it came to that. */
    std::optional<int> disarm();

private:
    struct state;
    state *shared;
};

size_t open_descriptor_count();

/*
 * For a network namespace of the tests' own. They count on 16 MiB being more than a connection
 * holds, and newer kernels let a receive buffer grow to 32 MiB.
 */
void bound_receive_buffers();

#endif
