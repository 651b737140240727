/*
 * test_clients.cc - what other libraries use of libucs: its log, its crash reports, small helpers.
 */
#include <common/test.h>

#include <ucs/async/async.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/heap.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/string.h>
#include <ucs/time/time.h>
#include <ucs/type/thread_mode.h>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static std::vector<std::string> heard;

template <ucs_log_func_rc_t verdict>
static ucs_log_func_rc_t listen(const char *, unsigned, const char *function, ucs_log_level_t level,
                                const ucs_log_component_config_t *component, const char *format,
                                va_list args)
{
    char text[256];

    vsnprintf(text, sizeof(text), format, args);
    heard.push_back(std::string(component->name) + " " + ucs_log_level_names[level] + " " +
                    function + ": " + text);
    errno = 0;
    return verdict;
}

/* Runs a function in a process that may die, and collects what it prints. */
class doomed
{
public:
    explicit doomed(const std::function<void()> &body)
    {
        int ends[2];

        EXPECT_EQ(0, pipe2(ends, O_NONBLOCK));
        fflush(nullptr);
        pid = fork();
        if (pid == 0) {
            rlimit no_core = {};

            setrlimit(RLIMIT_CORE, &no_core);
            dup2(ends[1], STDERR_FILENO);
            signal(SIGSEGV, SIG_DFL); /* a sanitizer has taken it */
            ucs_log_pop_handler();
            ucs_global_opts_set_value("LOG_FILE", "stderr");
            body();
            _exit(0);
        }
        close(ends[1]);
        output = ends[0];
    }

    doomed(const doomed &) = delete;

    ~doomed()
    {
        if (pid != 0) {
            kill(pid, SIGKILL);
            waitpid(pid, nullptr, 0);
        }
        close(output);
    }

    bool has_said(const std::string &part)
    {
        char piece[4096];

        for (ssize_t length; (length = read(output, piece, sizeof(piece))) > 0;) {
            text.append(piece, length);
        }
        return text.find(part) != std::string::npos;
    }

    bool has_ended()
    {
        if ((pid != 0) && (waitpid(pid, &status, WNOHANG) == pid)) {
            pid = 0;
        }
        return pid == 0;
    }

    /* The signal that ends it, or 0. */
    int end()
    {
        EXPECT_TRUE(wait_until([&] { return has_ended(); }));
        return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    }

    std::string text;

private:
    pid_t pid;
    int output;
    int status = 0;
};

static void __attribute__((noinline, no_sanitize("address", "undefined"))) unexported_culprit()
{
    static int *volatile nowhere = reinterpret_cast<int *>(8);

    *nowhere = 1;
}

static bool is_default(int signum)
{
    struct sigaction action;

    return (sigaction(signum, nullptr, &action) == 0) && (action.sa_handler == SIG_DFL);
}

TEST(log_handler, each_gets_the_arguments_and_errno_until_one_stops)
{
    ucs_log_component_config_t mine = {UCS_LOG_LEVEL_INFO, "APP"};
    unsigned before                 = ucs_log_num_handlers();

    heard.clear();
    ucs_log_push_handler(listen<UCS_LOG_FUNC_RC_CONTINUE>);
    ucs_log_push_handler(listen<UCS_LOG_FUNC_RC_STOP>);
    ucs_log_push_handler(listen<UCS_LOG_FUNC_RC_CONTINUE>);
    errno = EPIPE;
    ucs_log_component(UCS_LOG_LEVEL_WARN, &mine, "%s %d: %m", "number", 7);
    ucs_log_component(UCS_LOG_LEVEL_DEBUG, &mine, "off");
    while (ucs_log_num_handlers() > before) {
        ucs_log_pop_handler();
    }
    EXPECT_EQ(std::vector<std::string>(2, "APP WARN TestBody: number 7: Broken pipe"), heard);
}

TEST(log_macros, evaluate_the_level_and_the_component_once)
{
    ucs_log_component_config_t mine = {UCS_LOG_LEVEL_INFO, "APP"};
    log_capture log;

    for (ucs_log_level_t level : {UCS_LOG_LEVEL_INFO, UCS_LOG_LEVEL_DEBUG}) {
        int levels = 0, components = 0;

        ucs_log_component((++levels, level), (++components, &mine), "said");
        EXPECT_EQ(level == UCS_LOG_LEVEL_INFO,
                  ucs_log_component_is_enabled((++levels, level), (++components, &mine)));
        EXPECT_EQ(2, levels);
        EXPECT_EQ(2, components);
    }
    EXPECT_EQ("said\n", log.text());
}

TEST(log_handler, too_many_pushes_or_pops_do_no_harm)
{
    doomed process([] {
        for (int i = 0; i < 100; i++) {
            ucs_log_push_handler(listen<UCS_LOG_FUNC_RC_STOP>);
        }
        ucs_warn("taken");
        for (int i = 0; i < 200; i++) {
            ucs_log_pop_handler();
        }
        ucs_warn("written");
    });

    EXPECT_EQ(0, process.end());
    EXPECT_TRUE(process.has_said("written"));
    EXPECT_FALSE(process.has_said("taken"));
}

TEST(log_handler, client_logs_under_its_own_name_level_and_filter)
{
    doomed process([] {
        ucs_log_component_config_t shown    = {UCS_LOG_LEVEL_DEBUG, "APP", "*clients.cc"};
        ucs_log_component_config_t filtered = {UCS_LOG_LEVEL_DEBUG, "APP", "*other.cc"};

        ucs_log_component(UCS_LOG_LEVEL_DEBUG, &shown, "first");
        ucs_log_component(UCS_LOG_LEVEL_DEBUG, &filtered, "second");
    });

    EXPECT_EQ(0, process.end());
    EXPECT_TRUE(process.has_said(" APP  DEBUG first\n"));
    EXPECT_FALSE(process.has_said("second"));
}

TEST(crash, no_signal_is_taken_unless_asked_and_each_can_be_had_back)
{
    child_process child([](channel &) {
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("ERROR_SIGNALS", "SIGUSR1, usr2, 15"));
        EXPECT_TRUE(is_default(SIGUSR1));
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("HANDLE_ERRORS", "bt"));
        EXPECT_FALSE(is_default(SIGUSR1) || is_default(SIGUSR2) || is_default(SIGTERM));
        ucs_debug_disable_signal(SIGUSR1);
        EXPECT_TRUE(is_default(SIGUSR1));
        signal(SIGTERM, SIG_IGN);
        ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("HANDLE_ERRORS", "none"));
        EXPECT_TRUE(is_default(SIGUSR2));
        EXPECT_FALSE(is_default(SIGTERM)) << "the program's own choice was undone";
    });
    EXPECT_TRUE(child.wait());
}

TEST(crash, backtrace_names_a_static_function_and_the_signal_still_kills)
{
    doomed process([] {
        ucs_global_opts_set_value("HANDLE_ERRORS", "bt");
        unexported_culprit();
    });

    EXPECT_EQ(SIGSEGV, process.end());
    EXPECT_TRUE(process.has_said("caught signal SEGV at address 0x8\n")) << process.text;
    EXPECT_TRUE(process.has_said("unexported_culprit")) << process.text;
    EXPECT_FALSE(process.has_said("ucs_crash_report")) << process.text;
}

TEST(crash, backtrace_comes_from_the_librarys_own_thread_too)
{
    doomed process([] {
        int id;

        ucs_global_opts_set_value("HANDLE_ERRORS", "bt");
        ucs_async_add_timer(
            UCS_ASYNC_MODE_THREAD, ucs_time_from_sec(1e-3),
            [](int, ucs_event_set_types_t, void *) { unexported_culprit(); }, nullptr, nullptr,
            &id);
        wait_until([] { return false; });
    });

    EXPECT_EQ(SIGSEGV, process.end());
    EXPECT_TRUE(process.has_said("unexported_culprit")) << process.text;
}

TEST(crash, freeze_waits_for_a_debugger)
{
    doomed process([] {
        ucs_global_opts_set_value("HANDLE_ERRORS", "freeze");
        raise(SIGBUS);
    });

    EXPECT_TRUE(wait_until([&] { return process.has_said("attach a debugger"); }));
    EXPECT_FALSE(process.has_ended());
}

TEST(crash, trigger_aborts_at_a_message_of_its_level)
{
    doomed process([] {
        ucs_global_opts_set_value("HANDLE_ERRORS", "bt");
        ucs_global_opts_set_value("LOG_LEVEL_TRIGGER", "error");
        ucs_warn("goes on");
        ucs_error("ends here");
    });

    EXPECT_EQ(SIGABRT, process.end());
    EXPECT_TRUE(process.has_said("ends here"));
    EXPECT_TRUE(process.has_said("ucs_log_dispatch")) << process.text;
}

TEST(clients, find_names_the_heap_and_a_memory_type_cache_that_is_off)
{
    EXPECT_EQ(UCS_THREAD_MODE_MULTI, ucs_string_find_in_list("Multi", ucs_thread_mode_names, 0));
    EXPECT_EQ(-1, ucs_string_find_in_list("Multi", ucs_thread_mode_names, 1));

    void *memory = ucs_malloc(8, "a test");
    EXPECT_NE(nullptr, memory);
    ucs_memtype_cache_update(memory, 8, UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN, 0);
    ucs_memtype_cache_update(memory, 8, UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN);
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucs_memtype_cache_lookup(memory, 8, nullptr));
    ucs_free(memory);
}
