/* SPDX-License-Identifier: MIT */
/* Tests the hooks when another library writes jumps at the start of libc's functions. */
#include "fixture.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma weak __curbrk
extern void *__curbrk;

static struct fixture fixture;
static unsigned their_calls, warnings;
static char last_warning[1024];

struct patch {
    unsigned char *at, before[24];
    size_t size;
};

static void write_code(unsigned char *at, const void *code, size_t size)
{
    char *const page = (char *)at - (uintptr_t)at % pages(1);
    CHECK_EQ(mprotect(page, pages(2), READ_WRITE | PROT_EXEC), 0);
    memcpy(at, code, size);
    __builtin___clear_cache((char *)at, (char *)at + size);
    CHECK_EQ(mprotect(page, pages(2), PROT_READ | PROT_EXEC), 0);
}

/*
 * Writes the jump as Open MPI does. If disguised, the jump follows an instruction that does
 * nothing.
 */
static struct patch divert(const char *function, uintptr_t target, bool disguised)
{
    if (!hooks_should_work())
        test_skip("there are no hooks here");
#if defined(__x86_64__)
    unsigned char code[] = {0x90, 0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3};
    memcpy(code + 3, &target, sizeof target);
#else
    uint32_t code[] = {0xaa0003e0, 0xd2e00010, 0xf2c00010, 0xf2a00010, 0xf2800010, 0xd61f0200};
    for (unsigned part = 0; part < 4; part++)
        code[4 - part] |= (uint32_t)(target >> 16 * part & 0xffff) << 5;
#endif
    struct patch patch = {dlsym(RTLD_NEXT, function),
                          .size = sizeof code - !disguised * sizeof *code};
    memcpy(patch.before, patch.at, patch.size);
    write_code(patch.at, code + !disguised, patch.size);
    return patch;
}

/* Like those of UCX 1.13, these replacements of brk() and sbrk() do not use libc. */
static int their_brk(void *addr)
{
    their_calls++;
    __curbrk = (void *)raw_syscall(SYS_brk, (long)addr, 0, 0, 0, 0, 0);
    return __curbrk == addr || !addr ? 0 : -1;
}

static void *their_sbrk(intptr_t increment)
{
    char *const before = (char *)raw_syscall(SYS_brk, 0, 0, 0, 0, 0, 0);
    return their_brk(before + increment) ? (void *)-1 : before;
}

static int their_munmap(void *addr, size_t len)
{
    their_calls++;
    return (int)syscall(SYS_munmap, addr, len);
}

static void keep_warning(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    snprintf(last_warning, sizeof last_warning, "%s", message);
    warnings++;
}

static void open_memhooks(void)
{
    fixture.options.log = keep_warning;
    fixture_open(&fixture, PINDOWN_MONITOR_MEMHOOKS);
}

static void expect_all_seen(void)
{
    char *const array = map_apart(pages(1));
    fixture_expect_fast(&fixture, PINDOWN_MONITOR_MEMHOOKS, array, 8);
    unmap(array, pages(1));
    raw_replace(array, pages(1));
    CHECK(!fixture_use(&fixture, array, 8));

    char *const start = sbrk(0), *const page = start + pages(2) - (uintptr_t)start % pages(1);
    for (int round = 0; round < 4; round++) {
        /*
         * The heap grows by a call that no hook sees, so that only the trim can invalidate the
         * page.
         */
        __curbrk = (void *)raw_syscall(SYS_brk, (long)(start + pages(4)), 0, 0, 0, 0, 0);
        CHECK(!fixture_use(&fixture, page, 8));
        fixture_expect_fast(&fixture, PINDOWN_MONITOR_MEMHOOKS, page, 8);
        CHECK(round % 2 ? brk(start) == 0 : sbrk(-(intptr_t)pages(4)) == start + pages(4));
    }
    CHECK_EQ(warnings, 0);
}

static const char *const orders[] = {"neighbour-first", "pindown-first", NULL};

TEST_EACH(another_librarys_patch_that_comes_and_goes_takes_nothing_from_the_hooks, orders)
{
    if (variant)
        open_memhooks();
    for (int round = 0; round < 2; round++) {
        const struct patch patches[] = {divert("brk", (uintptr_t)their_brk, false),
                                        divert("sbrk", (uintptr_t)their_sbrk, false),
                                        divert("munmap", (uintptr_t)their_munmap, false)};
        if (!fixture.cache)
            open_memhooks();
        their_calls = 0;
        expect_all_seen();
        CHECK_OP(their_calls, >=, 5);
        for (size_t i = 0; i < COUNT_OF(patches); i++)
            write_code(patches[i].at, patches[i].before, patches[i].size);
        their_calls = 0;
        expect_all_seen();
        CHECK_EQ(their_calls, 0);
    }
    fixture_close(&fixture);
}

static void expect_caching_stopped(const char *cause)
{
    char *const array = map_apart(pages(1));
    for (int i = 0; i < 3; i++)
        CHECK(!fixture_use(&fixture, array, 8));
    if (warnings != 1 || !strstr(last_warning, "caching has stopped") ||
        !strstr(last_warning, cause) || !strstr(last_warning, "run without") ||
        !strstr(fixture_info(&fixture).why, cause))
        FAIL("%u warnings, and the last is: %s", warnings, last_warning);
}

TEST(a_jump_in_brk_that_cannot_be_wrapped_stops_the_caching)
{
    open_memhooks();
    divert("brk", (uintptr_t)their_brk, true);
    expect_caching_stopped("brk gets past the hooks");
}

/* The jump can lead to any library's function that makes no system call. */
TEST(the_warning_names_the_library_that_a_call_is_lost_to)
{
    open_memhooks();
    divert("shmdt", (uintptr_t)dlsym(RTLD_NEXT, "pindown_version"), false);
    expect_caching_stopped("shmdt gets past the hooks, by way of libpindown.so");
}
