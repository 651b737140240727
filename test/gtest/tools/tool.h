/*
 * tool.h - runs the tools that were built beside the test program, as a user would.
 */
#ifndef TEST_TOOLS_TOOL_H
#define TEST_TOOLS_TOOL_H

#include <common/test.h>

struct outcome {
    int status; /* As a shell gives it. */
    std::string out, err;
};

std::ostream &operator<<(std::ostream &stream, const outcome &result);

/* Where this program and the tools were built. */
std::string build_folder();

/* A running command. The shell splits its words, and "NAME=value " may come first. */
class tool
{
public:
    /* The status with which it ends if prepare(), which runs in the new process, returns false. */
    static constexpr int not_prepared = 77;

    explicit tool(const std::string &command, const std::string &input = "",
                  const std::function<bool()> &prepare = nullptr);
    tool(const tool &) = delete;
    ~tool();

    /* What it has written so far. */
    std::string out() const;
    outcome wait();
    void kill();

private:
    pid_t pid;
    int files[3];
};

outcome run(const std::string &command, const std::string &input = "");

bool has(const std::string &text, const std::string &part);
std::vector<std::string> split(const std::string &text, char separator);

/* Whether the command failed with this status, and named the cause on standard error. */
testing::AssertionResult fails(const std::string &command, int status, const std::string &cause,
                               const std::string &input = "");

/* Evaluates a Python expression of the parsed document, named j. Empty if there is no Python. */
std::string query_json(const std::string &document, const std::string &expression);

#endif
