/* SPDX-License-Identifier: MIT */
/*
 * Tests the part of the hooks that is written for each CPU: registers, unwinding and unusual code.
 */
#include "fixture.h"

#include <pindown/monitor.h>

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *watch_a_page(void (*released)(void *, void *, const struct pindown_release *))
{
    if (!hooks_should_work())
        test_skip("there are no hooks here");
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = PINDOWN_MONITOR_MEMHOOKS, .released = released};
    struct pindown_watcher *watcher;
    struct pindown_watch *watch;
    char *const page = map_apart(pages(1));
    CHECK_OK(pindown_watcher_open(&options, &watcher));
    CHECK_OK(pindown_watch_add(watcher, page, pages(1), 0, NULL, &watch));
    return page;
}

/*
 * A compiler may keep values across an inline system call in every register that the kernel keeps.
 * munmap()'s wrapper uses none of these itself when it succeeds.
 */
struct registers {
    uint64_t general[16];
    uint64_t vector[32][2];
};

/*
 * Loads the registers, of which the first two are the arguments, calls the function, and stores the
 * registers back.
 */
void call_with_registers(struct registers *registers, int (*function)(void *, size_t));

#if defined(__x86_64__)
#define EACH_GENERAL(before, after)                                                                \
    ".set at, 0\n.irp r, rdi, rsi, rdx, r8, r9, r10\n" before "%\\r" after                         \
    "\n.set at, at + 8\n.endr\n"
#define EACH_VECTOR ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
__asm__(".pushsection .text\n"
        "call_with_registers: push %rbx\n"
        "mov %rdi, %rbx\n"
        "mov %rsi, %rax\n"                                          /**/
        EACH_GENERAL("mov at(%rbx), ", "")                          /**/
        EACH_VECTOR "movups 128 + 16 * \\n(%rbx), %xmm\\n\n.endr\n" /**/
                    "call *%rax\n"                                  /**/
        EACH_GENERAL("mov ", ", at(%rbx)")                          /**/
        EACH_VECTOR "movups %xmm\\n, 128 + 16 * \\n(%rbx)\n.endr\n" /**/
                    "pop %rbx\n"
                    "ret\n"
                    ".popsection\n");
#elif defined(__aarch64__)
#define EACH_GENERAL(op)                                                                           \
    ".set at, 8\n.irp n, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 14, 15, 16, 17, 18\n" op                  \
    " x\\n, [x19, at]\n.set at, at + 8\n.endr\n"
#define EACH_VECTOR(op)                                                                            \
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,"  \
    "31\n" op " q\\n, [x19, 128 + 16 * \\n]\n.endr\n"
__asm__(".pushsection .text\n"
        ".p2align 2\n"
        "call_with_registers: stp x19, x30, [sp, -16]!\n"
        "mov x19, x0\n"
        "mov x8, x1\n"
        "ldr x0, [x19]\n"                      /**/
        EACH_GENERAL("ldr") EACH_VECTOR("ldr") /**/
        "blr x8\n"                             /**/
        EACH_GENERAL("str") EACH_VECTOR("str") /**/
        "ldp x19, x30, [sp], 16\n"
        "ret\n"
        ".popsection\n");
#endif

static int calls;

static int do_nothing(void *addr, size_t len)
{
    return addr && len;
}

static void spoil_registers(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx, (void)tag, (void)release;
    struct registers junk;
    memset(&junk, 0xee, sizeof junk);
    call_with_registers(&junk, do_nothing);
    errno = EDOM;
    calls++;
}

TEST(a_hook_keeps_every_register_that_the_kernel_keeps)
{
    struct registers given, found;
    uint64_t random = 1;
    for (size_t i = 0; i < sizeof given; i++)
        ((unsigned char *)&given)[i] = (unsigned char)test_random(&random);
    given.general[0] = (uintptr_t)watch_a_page(spoil_registers);
    given.general[1] = pages(1);
    found = given;
    errno = 0;
    call_with_registers(&found, munmap);
    CHECK_OP(calls, >, 0);
    CHECK_EQ(errno, 0);
    CHECK(memcmp(&given, &found, sizeof given) == 0);
}

static void *frames[64];
static int depth;

static bool traced_to(const void *return_address)
{
    for (int i = 0; i < depth; i++)
        if (frames[i] == return_address)
            return true;
    return false;
}

static void trace(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx, (void)tag, (void)release;
    depth = backtrace(frames, COUNT_OF(frames));
}

static const char *const entry_points[] = {"munmap", "syscall", NULL};

/* Profilers, crash handlers and "pindown run" all unwind the stack from inside a hook. */
TEST_EACH(a_backtrace_from_a_hook_reaches_the_program, entry_points)
{
    backtrace(frames, 1); /* loads the unwinder */
    char *const page = watch_a_page(trace);
    CHECK_EQ(variant ? syscall(SYS_munmap, page, pages(1)) : munmap(page, pages(1)), 0);
    CHECK(traced_to(__builtin_return_address(0)));
}

static _Atomic uint32_t traced;
static _Atomic pid_t waiter;

static void trace_on_signal(int number)
{
    (void)number;
    trace(NULL, NULL, NULL);
    traced = 1;
}

static void *wait_in_syscall(void *unused)
{
    waiter = (pid_t)syscall(SYS_gettid);
    while (!traced)
        syscall(SYS_futex, &traced, FUTEX_WAIT, 0, NULL);
    CHECK(traced_to(__builtin_return_address(0)));
    return unused;
}

static bool sleeps(pid_t thread)
{
    char path[64], text[256] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    const int fd = open(path, O_RDONLY);
    const bool got = read(fd, text, sizeof text - 1) > 0;
    close(fd);
    return got && strstr(text, ") S ");
}

static const char *const moments[] = {"patched-before", "patched-meanwhile", NULL};

/* The kernel restarts the call by going back one instruction, which may have changed by then. */
TEST_EACH(a_thread_that_waits_in_syscall_can_be_unwound_and_restarted, moments)
{
    backtrace(frames, 1);
    const struct sigaction action = {.sa_handler = trace_on_signal, .sa_flags = SA_RESTART};
    CHECK_EQ(sigaction(SIGUSR1, &action, NULL), 0);
    if (variant == 0)
        watch_a_page(NULL);
    const pthread_t thread = thread_start(wait_in_syscall, NULL);
    while (!waiter || !sleeps(waiter))
        usleep(1000);
    if (variant == 1)
        watch_a_page(NULL);
    CHECK_EQ(pthread_kill(thread, SIGUSR1), 0);
    thread_join(thread);
}

/*
 * Rewrites munmap() with equivalent instructions that the scanner does not know, as another
 * compiler might. Returns false if it cannot.
 */
static bool disguise(unsigned char *code)
{
#if defined(__x86_64__)
    static const unsigned char usual[] = {0xb8, SYS_munmap, 0, 0, 0, 0x0f, 0x05};
    static const unsigned char push_and_pop[] = {0x6a, SYS_munmap, 0x58, 0x90, 0x90};
    unsigned char *const site = memmem(code, 32, usual, sizeof usual);
    return site && memcpy(site, push_and_pop, sizeof push_and_pop);
#else
    /* "mov x8, #number" becomes a load of a word that lies within its reach and has that value. */
    const uint32_t usual = 0xd2800008 | SYS_munmap << 5;
    uint32_t *const site = memmem(code, 32, &usual, sizeof usual);
    Dl_info info;
    for (uint32_t ahead = 1; site && ahead < 1 << 18; ahead++) {
        if ((uintptr_t)&site[ahead] % 4096 == 0 && !dladdr(&site[ahead], &info))
            break;
        if (site[ahead] == SYS_munmap) {
            *site = 0x18000008 | ahead << 5;
            __builtin___clear_cache((char *)site, (char *)(site + 1));
            return true;
        }
    }
    return false;
#endif
}

TEST(code_that_is_not_recognised_is_left_alone_and_auto_falls_back)
{
    if (!hooks_should_work() || !events_should_work())
        test_skip("this needs both hooks and userfaultfd");
    unsigned char *const code = dlsym(RTLD_NEXT, "munmap"), before[16];
    char *const page = (char *)code - (uintptr_t)code % pages(1);
    CHECK_EQ(mprotect(page, pages(2), READ_WRITE | PROT_EXEC), 0);
    if (!disguise(code))
        test_skip("this libc's munmap cannot be disguised");
    CHECK_EQ(mprotect(page, pages(2), PROT_READ | PROT_EXEC), 0);
    memcpy(before, code, sizeof before);

    struct fixture fixture = {0};
    CHECK_EQ(fixture_try_open(&fixture, PINDOWN_MONITOR_MEMHOOKS), -ENOSYS);
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    CHECK_EQ(fixture_info(&fixture).monitor, PINDOWN_MONITOR_USERFAULTFD);
    CHECK(strstr(fixture_info(&fixture).why, "munmap"));
    CHECK(memcmp(before, code, sizeof before) == 0);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

#if defined(__x86_64__)
static const char *const splits[] = {"1", "2", "3", "4", NULL};
static long (*planted)(void *addr, size_t len);

static void step_unmap_by_planted(void *unused, uint64_t *random)
{
    (void)unused;
    for (uint64_t left = 100 + test_random(random) % 200; left; left--)
        CHECK_EQ(planted((void *)1, 0), -EINVAL);
}

/*
 * Debian 13's loader has a system call site across two cache lines. The test writes one over
 * getdate_r(), which nothing here calls.
 */
TEST_EACH(a_site_across_two_cache_lines_is_patched_under_running_threads, splits)
{
    static const unsigned char wrapper[] = {0xb8, SYS_munmap, 0, 0, 0, 0x0f, 0x05, 0xc3};
    if (!hooks_should_work())
        test_skip("there are no hooks here");
    const uintptr_t line = ((uintptr_t)dlsym(RTLD_NEXT, "getdate_r") + 128) / 64 * 64;
    char *const site = (char *)line - 1 - variant, *const text = site - (uintptr_t)site % pages(1);
    CHECK_EQ(mprotect(text, pages(2), READ_WRITE | PROT_EXEC), 0);
    site[-1] = 0; /* no prefix */
    planted = (long (*)(void *, size_t))memcpy(site, wrapper, sizeof wrapper);
    CHECK_EQ(mprotect(text, pages(2), PROT_READ | PROT_EXEC), 0);

    struct workers workers = {0};
    workers_add(&workers, 4, step_unmap_by_planted, NULL);
    char *const page = watch_a_page(spoil_registers);
    workers_finish(&workers, 20);
    CHECK_EQ(calls, 0);
    CHECK_EQ(planted(page, pages(1)), 0);
    CHECK_OP(calls, >, 0);
}
#endif

static size_t count_guarded_kib(void)
{
    FILE *const maps = fopen("/proc/self/smaps", "r");
    CHECK(maps);
    size_t total = 0, size = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) {
        if (strncmp(line, "Size:", 5) == 0)
            size = strtoul(line + 5, NULL, 10);
        if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " bt"))
            total += size;
    }
    fclose(maps);
    return total;
}

TEST(patched_code_keeps_its_branch_protection)
{
    const size_t before = count_guarded_kib();
    if (before == 0)
        test_skip("no code here is guarded");
    watch_a_page(NULL);
    CHECK_EQ(count_guarded_kib(), before);
}
