/* SPDX-License-Identifier: MIT */
/* An unmap whose addresses are mapped and watched again before its hook has finished. */
#include "os/seam.h"
#include "support/harness.h"
#include "support/secluded.h"

#include <pindown/monitor.h>

#include <errno.h>
#include <unistd.h>

struct heard {
    unsigned calls, certain;
};

static struct pindown_watcher *watcher;
static struct heard of_old, of_new;
static char *buffer;

static void note_release(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    struct heard *const heard = tag;
    heard->calls++;
    heard->certain += !!(release->flags & PINDOWN_RELEASE_CERTAIN);
}

static void map_and_watch(struct heard *heard)
{
    const size_t page = (size_t)getpagesize();
    CHECK(mmap(buffer, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == buffer);
    struct pindown_watch *watch;
    CHECK_OK(pindown_watch_add(watcher, buffer, page, 0, heard, &watch));
}

static void overtake(enum pd_step step)
{
    if (step != PD_STEP_HOOK_CALLED)
        return;
    pd_seams.step = NULL;
    map_and_watch(&of_new);
}

TEST(a_watch_on_new_pages_is_not_told_for_certain_of_the_unmap_before_them)
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = PINDOWN_MONITOR_MEMHOOKS, .released = note_release};
    const int error = pindown_watcher_open(&options, &watcher);
    if (error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    const size_t page = (size_t)getpagesize();
    buffer = secluded_pages(3 * page) + page;
    CHECK_EQ(munmap(buffer, page), 0);
    map_and_watch(&of_old);

    pd_seams.step = overtake;
    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_OP(of_old.certain, >, 0);
    CHECK_EQ(of_new.calls, 1);
    CHECK_EQ(of_new.certain, 0);

    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_EQ(of_new.certain, 1);
}
