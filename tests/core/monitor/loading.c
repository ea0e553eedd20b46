/* SPDX-License-Identifier: MIT */
/* Tests dlopen() and dlclose(). This program does not link pindown, but loads modules that do. */
#include "plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *const modules[] = {"plugin-shared.so", "plugin-static.so", NULL};

/*
 * Fortran and OpenMP programs have this much thread-local storage. Every thread's stack must hold
 * it, the event thread's too.
 */
_Thread_local char large_thread_storage[1 << 20];

static void load_use_and_unload(const char *module, int monitor)
{
    const struct plugin plugin = plugin_load(module);
    struct fixture fixture = {0};
    plugin.open(&fixture, monitor);
    char *const page = map(pages(1));
    plugin.use(&fixture, page, 8);
    map_at(page, pages(1));
    CHECK(!plugin.use(&fixture, page, 8));
    plugin.close(&fixture);
    plugin_unload(&plugin);
    unmap(page, pages(1));
}

TEST_EACH(loading_does_nothing, modules)
{
    char code[64];
    memcpy(code, (const void *)munmap, sizeof code);
    const size_t descriptors = count_descriptors();
    const size_t size_kib = read_number("/proc/self/status", "VmSize:");
    const struct plugin plugin = plugin_load(modules[variant]);
    CHECK(memcmp(code, (const void *)munmap, sizeof code) == 0);
    CHECK_EQ(count_threads(), 1);
    CHECK_EQ(count_descriptors(), descriptors);
    CHECK_OP(read_number("/proc/self/status", "VmSize:"), <, size_kib + (16 << 10));
    plugin_unload(&plugin);
}

static void unload_and_go_on(const char *module, int monitor)
{
    for (int round = 0; round < 3; round++) {
        const struct plugin plugin = plugin_load(module);
        struct fixture fixture = {0};
        plugin.open(&fixture, monitor);
        plugin.expect_working(&fixture);
        plugin.close(&fixture);
        plugin_unload(&plugin);
        uint64_t random = 1;
        step_map_and_unmap(NULL, &random);
        /* Fork handlers must not be left pointing into the module either. */
        const pid_t child = child_start();
        if (child == 0)
            child_done();
        child_wait(child);
    }
}

TEST_EACH(munmap_works_after_dlclose_of_the_shared_library, all_monitors)
{
    unload_and_go_on(modules[0], variant);
}

TEST_EACH(munmap_works_after_dlclose_of_a_static_copy, all_monitors)
{
    unload_and_go_on(modules[1], variant);
}

static void *load_and_unload(void *monitor)
{
    const struct plugin plugin = plugin_load(modules[1]);
    struct fixture fixture = {0};
    plugin.open(&fixture, *(const int *)monitor);
    plugin.expect_working(&fixture);
    plugin.close(&fixture);
    plugin_unload(&plugin);
    return NULL;
}

/* The thread's destructors run after the module has gone. */
TEST_EACH(a_thread_ends_after_dlclose_of_a_static_copy, all_monitors)
{
    thread_join(thread_start(load_and_unload, &variant));
    expect_threads(1);
}

TEST_EACH(dlclose_of_a_static_copy_that_was_never_closed, detecting_monitors)
{
    const struct plugin plugin = plugin_load(modules[1]);
    static struct fixture fixture;
    plugin.open(&fixture, variant);
    char *const array = map_apart(pages(2));
    plugin.use(&fixture, array, pages(2));
    plugin_unload(&plugin);
    map_at(array, pages(1));
    CHECK_EQ(madvise(array + pages(1), pages(1), MADV_DONTNEED), 0);
}

static int workers_monitor;

static void step_load(void *module, uint64_t *random)
{
    load_use_and_unload(module, workers_monitor);
    step_map_and_unmap(NULL, random);
}

TEST_EACH(a_constructor_opens_while_another_thread_does, detecting_monitors)
{
    const char monitor[] = {(char)('0' + variant), '\0'};
    workers_monitor = variant;
    const struct plugin resident = plugin_load(modules[0]);
    setenv("TEST_OPEN_ON_LOAD", monitor, 1);
    struct workers workers = {0};
    workers_add(&workers, 1, step_load, (void *)modules[0]);
    workers_add(&workers, 1, step_load, "plugin-shared-too.so");
    workers_finish(&workers, 10);
    plugin_unload(&resident);
}

/* Each process patches the C library anew, while eight threads are running that very code. */
TEST_FOR(two_hundred_processes_load_and_unload_under_eight_threads, 250)
{
    for (int i = 0; i < (int)rounds(200); i++) {
        const pid_t child = child_start();
        if (child == 0) {
            struct workers workers = {0};
            workers_add(&workers, 8, step_map_and_unmap, NULL);
            load_use_and_unload(modules[i % 2], i / 2 % 4);
            workers_finish(&workers, 1);
            child_done();
        }
        child_wait(child);
    }
}
