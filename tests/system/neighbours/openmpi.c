/* SPDX-License-Identifier: MIT */
/* The neighbour is Open MPI's patcher, started as its registration cache starts it. */
#include "neighbour.h"

typedef void release_fn(void *addr, size_t len, void *ctx, bool from_allocator);

static void on_release(void *addr, size_t len, void *ctx, bool from_allocator)
{
    (void)ctx, (void)from_allocator;
    callback_release(addr, len);
}

static void start(void)
{
    void *const opal = load_library("libopen-pal.so.40");
    int (*const init)(int *argc, char ***argv) = find_symbol(opal, "opal_init_util");
    int (*const init_components)(void) = find_symbol(opal, "mca_base_open");
    int (*const init_hooks)(void) = find_symbol(opal, "opal_mem_hooks_init");
    int (*const open_framework)(void *, int) = find_symbol(opal, "mca_base_framework_open");
    int (*const listen)(release_fn *, void *) =
        find_symbol(opal, "opal_mem_hooks_register_release");
    CHECK_EQ(init(NULL, NULL), 0);
    CHECK_EQ(init_components(), 0);
    CHECK_EQ(init_hooks(), 0);
    CHECK_EQ(open_framework(find_symbol(opal, "opal_memory_base_framework"), 0), 0);
    CHECK_EQ(listen(on_release, NULL), 0);
}

const struct neighbour neighbour = {
    .start = start, .track = callback_track, .noticed = callback_noticed};
