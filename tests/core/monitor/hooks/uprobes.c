/* SPDX-License-Identifier: MIT */
/*
 * Tests the hooks while uprobes, which bpftrace and "perf probe" set, come and go on libc's memory
 * calls.
 */
#include "fixture.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const functions[] = {"munmap", "madvise", "mmap",  "mremap", "mprotect",
                                        "brk",    "shmat",   "shmdt", "syscall"};
enum { MUNMAP, MADVISE };
static const char *const cases[] = {"auto/probe-first", "auto/open-first", "memhooks/probe-first",
                                    "memhooks/open-first", NULL};

static struct fixture fixture;
static int probes[COUNT_OF(functions)];

static void set_probes(void)
{
    static const char type[] = "/sys/bus/event_source/devices/uprobe/type";
    if (access(type, R_OK) != 0)
        test_skip("this kernel has no uprobes");
    void *const libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        Dl_info info;
        CHECK(dladdr(dlsym(libc, functions[i]), &info));
        /* glibc's code lies at the same offset in its file as in memory. */
        const struct perf_event_attr probe = {.size = sizeof probe,
                                              .type = (uint32_t)read_number(type, ""),
                                              .config1 = (uintptr_t)info.dli_fname,
                                              .config2 = (uintptr_t)info.dli_saddr -
                                                         (uintptr_t)info.dli_fbase};
        probes[i] = (int)syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0);
        /* Some kernels refuse a function that starts with endbr64. */
        if (probes[i] < 0 && i <= MADVISE)
            test_skip("no uprobe on %s: %s", functions[i], strerror(errno));
    }
}

static uint64_t firings(int probe)
{
    uint64_t count;
    CHECK_EQ(read(probe, &count, sizeof count), sizeof count);
    return count;
}

static void expect_calls_seen(enum pindown_monitor monitor)
{
    char *const array = map_apart(pages(2));
    fixture_expect_fast(&fixture, monitor, array, 8);
    CHECK_EQ(madvise(array, pages(1), MADV_DONTNEED), 0);
    CHECK(!fixture_use(&fixture, array, 8));
    unmap(array, pages(1));
    raw_replace(array, pages(1));
    CHECK(!fixture_use(&fixture, array, 8));
    fixture_expect_fast(&fixture, monitor, malloc(8), 8);
}

TEST_EACH(calls_work_and_stay_seen_while_a_uprobe_comes_and_goes, cases)
{
    const enum pindown_monitor monitor =
        variant < 2 ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_MEMHOOKS;
    if (!hooks_should_work() || !events_should_work())
        test_skip("this needs both hooks and userfaultfd");
    for (int round = 0; round < 2; round++) {
        if (round == 0 && variant % 2)
            fixture_open(&fixture, monitor);
        set_probes();
        if (!fixture.cache)
            fixture_open(&fixture, monitor);
        expect_calls_seen(monitor);
        const uint64_t unmaps = firings(probes[MUNMAP]), discards = firings(probes[MADVISE]);
        expect_calls_seen(monitor);
        CHECK_OP(firings(probes[MUNMAP]), >, unmaps);
        CHECK_OP(firings(probes[MADVISE]), >, discards);
        for (size_t i = 0; i < COUNT_OF(probes); i++)
            close(probes[i]);
        expect_calls_seen(monitor);
    }
    fixture_close(&fixture);
}
