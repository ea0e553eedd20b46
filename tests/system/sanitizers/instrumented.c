/* SPDX-License-Identifier: MIT */
/*
 * Tests a program under a sanitizer or valgrind, with the library as it ships. These tools bring an
 * allocator and system calls of their own, so any monitor may be refused, but none may give a stale
 * hit or disturb the program.
 */
#include "fixture.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct fixture fixture;

/*
 * The blocks are so large that every allocator gives the pages back, and soon reuses the address.
 */
static void *use_heap_and_mappings(void *unused)
{
    uint64_t random = 1;
    for (int i = 0; i < 20; i++) {
        char *const block = calloc(1, 1 << 20);
        CHECK(block);
        fixture_use(&fixture, block + (1 << 19), 8);
        fixture_use(&fixture, block + (1 << 19), 8);
        free(block);
        step_use_new_buffer(&fixture, &random);
    }
    return unused;
}

TEST_EACH(an_instrumented_host_starts_a_thread, detecting_monitors)
{
    const int error = fixture_try_open(&fixture, variant);
    if (error == -ENOSYS && variant != PINDOWN_MONITOR_AUTO)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    /* Under valgrind, an event thread would hang the first unmap that valgrind makes for itself. */
    const char *const preload = getenv("LD_PRELOAD");
    if (preload && strstr(preload, "vgpreload"))
        CHECK_EQ(fixture_info(&fixture).monitor, PINDOWN_MONITOR_DISABLED);
    else if (events_should_work())
        CHECK(fixture_info(&fixture).monitor != PINDOWN_MONITOR_DISABLED);
    thread_join(thread_start(use_heap_and_mappings, NULL));
    use_heap_and_mappings(NULL);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}
