/*
 * crash.c - the signal handler that UCX_HANDLE_ERRORS turns on. Without it, no signal is touched.
 *
 * The handler reports, puts the earlier action back and lets the signal take its course, so that a
 * core is still dumped and a runtime's own handler still runs.
 */
#include <ucs/debug/crash.h>

#include <ucs/debug/backtrace.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define UCS_CRASH_FREEZE (UCS_BIT(UCS_HANDLE_ERROR_FREEZE) | UCS_BIT(UCS_HANDLE_ERROR_DEBUG))
#define UCS_CRASH_REPORT (UCS_CRASH_FREEZE | UCS_BIT(UCS_HANDLE_ERROR_BACKTRACE))

static struct sigaction ucs_crash_earlier[NSIG];

static void ucs_crash_report(const void *trampoline)
{
    static atomic_flag busy = ATOMIC_FLAG_INIT;

    /* Threads that crash together take turns. No data is passed, so any order would do. */
    while (atomic_flag_test_and_set(&busy)) {
        usleep(1000);
    }
    ucs_backtrace_print(STDERR_FILENO, trampoline);
    if (ucs_global_opts.handle_errors & UCS_CRASH_FREEZE) {
        ucs_backtrace_say(STDERR_FILENO, "frozen: attach a debugger to process %d on %s\n",
                          getpid(), ucs_get_host_name());
        for (;;) {
            pause();
        }
    }
    atomic_flag_clear(&busy);
}

static void ucs_crash_handler(int signum, siginfo_t *info, void *context)
{
    bool is_fault   = (info->si_code > 0) && ((signum == SIGSEGV) || (signum == SIGBUS) ||
                                            (signum == SIGILL) || (signum == SIGFPE));
    int saved_errno = errno;
    char name[16];

    ucs_config_sprintf_signo(name, sizeof(name), &signum, NULL);
    ucs_backtrace_say(STDERR_FILENO, "[%s:%d:%d] caught signal %s", ucs_get_host_name(), getpid(),
                      ucs_get_tid(), name);
    ucs_backtrace_say(STDERR_FILENO, is_fault ? " at address %p\n" : "\n", info->si_addr);
    ucs_crash_report(__builtin_return_address(0));

    /* A fault happens again on return, with its details intact. */
    sigaction(signum, &ucs_crash_earlier[signum], NULL);
    if (!is_fault) {
        raise(signum);
    }
    errno = saved_errno;
}

static bool ucs_crash_handles(int signum)
{
    struct sigaction now;

    return (sigaction(signum, NULL, &now) == 0) && (now.sa_sigaction == ucs_crash_handler);
}

void ucs_debug_disable_signal(int signum)
{
    if (ucs_crash_handles(signum)) {
        sigaction(signum, &ucs_crash_earlier[signum], NULL);
    }
}

/* Keeps a process that never asked for handlers from making a system call for each signal. */
static bool ucs_crash_was_enabled;

void ucs_debug_disable_signals(void)
{
    for (int signum = 1; ucs_crash_was_enabled && (signum < NSIG); ++signum) {
        ucs_debug_disable_signal(signum);
    }
}

/* Lets the thread that loaded the library report an overflow of its stack. */
static void ucs_crash_lend_stack(void)
{
    static char stack[128 * 1024];
    stack_t now;

    if ((sigaltstack(NULL, &now) == 0) && (now.ss_flags & SS_DISABLE)) {
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
    }
}

void ucs_crash_update_handlers(void)
{
    struct sigaction action = {.sa_sigaction = ucs_crash_handler,
                               .sa_flags     = SA_SIGINFO | SA_ONSTACK};

    ucs_debug_disable_signals();
    if (!(ucs_global_opts.handle_errors & UCS_CRASH_REPORT)) {
        return;
    }
    if (!ucs_crash_was_enabled) {
        ucs_crash_was_enabled = true;
        ucs_backtrace_prepare();
        ucs_crash_lend_stack();
    }

    /* With these blocked, a crash inside the report ends the process and cannot deadlock it. */
    for (unsigned i = 0; i < ucs_global_opts.error_signals.count; ++i) {
        sigaddset(&action.sa_mask, ucs_global_opts.error_signals.signals[i]);
    }
    for (int signum = 1; signum < NSIG; ++signum) {
        if ((sigismember(&action.sa_mask, signum) == 1) &&
            (sigaction(signum, &action, &ucs_crash_earlier[signum]) != 0)) {
            ucs_warn("UCX_ERROR_SIGNALS: cannot handle signal %d: %m", signum);
        }
    }
}

void ucs_crash_abort(void)
{
    if (ucs_global_opts.handle_errors & UCS_CRASH_REPORT) {
        ucs_debug_disable_signals();
        ucs_crash_report(NULL);
    }
    abort();
}
