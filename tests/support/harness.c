/* SPDX-License-Identifier: MIT */
/* The main() of every test program. harness.h says how cases are selected and run. */
#include "harness.h"

#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STATUS_SKIPPED = 77 };
enum outcome { PASSED, FAILED, SKIPPED, OUTCOMES };

static struct test_case *first, **last = &first;

void test_register(struct test_case *test)
{
    *last = test;
    last = &test->next;
}

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fflush(stdout);
    fprintf(stderr, "    %s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _exit(EXIT_FAILURE);
}

void test_skip(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("    skipped: ", stdout);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    fflush(stdout);
    _exit(STATUS_SKIPPED);
}

uint64_t test_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/*
 * This does not reap the child, so that no other process can take its id before its process group
 * is killed.
 */
static bool ends_by(pid_t child, double deadline)
{
    for (unsigned pause_us = 200; now() < deadline; pause_us += pause_us < 10000 ? 200 : 0) {
        siginfo_t info = {0};
        if (waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid)
            return true;
        usleep(pause_us);
    }
    return false;
}

static enum outcome run_case(const struct test_case *test, int variant)
{
    const char *const scale = getenv("TEST_TIME_SCALE");
    const double limit = test->seconds * (scale ? strtod(scale, NULL) : 1);
    fflush(NULL);
    const pid_t child = fork();
    if (child < 0) {
        perror("    fork");
        return FAILED;
    }
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        test->run(variant);
        exit(EXIT_SUCCESS);
    }
    setpgid(child, child);
    const bool ended = ends_by(child, now() + limit);
    kill(-child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    if (!ended)
        printf("    still running after %g s\n", limit);
    else if (WIFSIGNALED(status))
        printf("    %s\n", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) == STATUS_SKIPPED)
        return SKIPPED;
    return ended && status == 0 ? PASSED : FAILED;
}

static bool selected(const char *name, int argc, char *const *argv)
{
    bool any_named = false, named = false;
    for (int i = 1; i < argc; i++) {
        const bool excludes = argv[i][0] == '!';
        const bool matches = strstr(name, argv[i] + excludes);
        if (excludes && matches)
            return false;
        any_named |= !excludes;
        named |= matches;
    }
    return named || !any_named;
}

/* main() calls this, so that the check is repeated when a case executes its program again. */
static void check_libc(void)
{
    const char *const stated = getenv("TEST_LIBC");
    char loaded[32] = "";
    confstr(_CS_GNU_LIBC_VERSION, loaded, sizeof loaded);
    if (stated && strcmp(loaded, stated) != 0)
        FAIL("this runs on '%s', not on %s", loaded, stated);
}

int main(int argc, char **argv)
{
    check_libc();
    static const char *const words[OUTCOMES] = {"ok  ", "FAIL", "skip"};
    unsigned counts[OUTCOMES] = {0};
    for (const struct test_case *test = first; test; test = test->next) {
        for (int i = 0; test->variants ? test->variants[i] != NULL : i == 0; i++) {
            char name[256];
            snprintf(name, sizeof name, "%s%s%s", test->name, test->variants ? "/" : "",
                     test->variants ? test->variants[i] : "");
            if (!selected(name, argc, argv))
                continue;
            const double start = now();
            const enum outcome outcome = run_case(test, i);
            counts[outcome]++;
            printf("%s %s (%.2f s)\n", words[outcome], name, now() - start);
        }
    }
    printf("%u passed, %u failed, %u skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    if (counts[FAILED] || counts[PASSED] + counts[SKIPPED] == 0)
        return EXIT_FAILURE;
    return counts[PASSED] ? EXIT_SUCCESS : STATUS_SKIPPED;
}
