#include "tool.h"

#include <climits>
#include <sstream>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

std::string build_folder()
{
    char self[PATH_MAX] = "";
    EXPECT_GT(readlink("/proc/self/exe", self, sizeof(self) - 1), 0);

    std::string program = self;
    return program.substr(0, program.rfind('/'));
}

static std::string contents(int fd)
{
    std::string text;
    char block[4096];

    for (ssize_t length; (length = pread(fd, block, sizeof(block), text.size())) > 0;) {
        text.append(block, length);
    }
    return text;
}

std::ostream &operator<<(std::ostream &stream, const outcome &result)
{
    return stream << "status " << result.status << "\n" << result.out << result.err;
}

tool::tool(const std::string &command, const std::string &input,
           const std::function<bool()> &prepare)
{
    scoped_env path("PATH", build_folder() + ":" + getenv("PATH"));

    for (int &fd : files) {
        fd = memfd_create("tool", MFD_CLOEXEC);
    }
    EXPECT_EQ(ssize_t(input.size()), pwrite(files[0], input.data(), input.size(), 0));

    pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (int fd = 0; fd < 3; fd++) {
            dup2(files[fd], fd);
        }
        if (!prepare || prepare()) {
            execl("/bin/sh", "sh", "-c", ("exec env " + command).c_str(), nullptr);
        }
        _exit(not_prepared);
    }
    EXPECT_GT(pid, 0);
}

tool::~tool()
{
    kill();
    for (int fd : files) {
        close(fd);
    }
}

std::string tool::out() const
{
    return contents(files[1]);
}

outcome tool::wait()
{
    int status = -1;

    waitpid(pid, &status, 0);
    pid = -1;
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), out(),
            contents(files[2])};
}

void tool::kill()
{
    if (pid > 0) {
        ::kill(pid, SIGKILL);
        wait();
    }
}

outcome run(const std::string &command, const std::string &input)
{
    return tool(command, input).wait();
}

bool has(const std::string &text, const std::string &part)
{
    return text.find(part) != std::string::npos;
}

std::vector<std::string> split(const std::string &text, char separator)
{
    std::vector<std::string> parts;
    std::istringstream stream(text);

    for (std::string part; std::getline(stream, part, separator);) {
        if (!part.empty()) {
            parts.push_back(part);
        }
    }
    return parts;
}

testing::AssertionResult fails(const std::string &command, int status, const std::string &cause,
                               const std::string &input)
{
    outcome result = run(command, input);

    return testing::AssertionResult(result.status == status && has(result.err, cause)) << result;
}

std::string query_json(const std::string &document, const std::string &expression)
{
    outcome result = run("python3 -c 'import json, sys; j = json.load(sys.stdin); print(" +
                             expression + ", end=\"\")'",
                         document);

    return (result.status == 127) ? "" : result.out + result.err;
}
