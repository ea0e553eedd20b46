/* SPDX-License-Identifier: MIT */
/* The neighbour is UCX's memory hooks, which feed its registration cache. */
#include "neighbour.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>

static void on_event(ucm_event_type_t type, ucm_event_t *event, void *unused)
{
    (void)type, (void)unused;
    callback_release(event->vm_unmapped.address, event->vm_unmapped.size);
}

static void start(void)
{
    char file[PATH_MAX] = "libucs.so.0";
    if (getenv("TEST_NEWER_UCX")) {
        const char *const prefix = getenv("PINDOWN_UCX_PREFIX");
        if (!prefix || !*prefix)
            test_skip("PINDOWN_UCX_PREFIX is not set");
        snprintf(file, sizeof file, "%s/lib/libucs.so.0", prefix);
    }
    setenv("UCX_HANDLE_ERRORS", "none", 1);
    __typeof__(ucm_set_event_handler) *const set_handler =
        find_symbol(load_library(file), "ucm_set_event_handler");
    CHECK_EQ(set_handler(UCM_EVENT_VM_UNMAPPED, 1000, on_event, NULL), UCS_OK);
}

const struct neighbour neighbour = {
    .start = start, .track = callback_track, .noticed = callback_noticed};
