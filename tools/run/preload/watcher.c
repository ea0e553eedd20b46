/* SPDX-License-Identifier: MIT */
/* Opens and closes the watcher, and notes in the journal which monitor it got. */
#include "watcher.h"

#include "record.h"
#include "releases.h"
#include "segment.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

enum { THREAD_EXIT_TRIES = 200, THREAD_EXIT_PAUSE_NS = 1000000 };

static struct pindown_watcher *_Atomic spare; /* opened early, and not yet needed */
static struct pindown_watcher *watcher;
static bool failed_early;

static struct pindown_watcher *open_watcher(uint32_t monitor)
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = releases_record};
    struct pindown_watcher *opened;
    return pindown_watcher_open(&options, &opened) == 0 ? opened : NULL;
}

static struct pindown_watcher *open_best_watcher(void)
{
    struct pindown_watcher *opened = open_watcher(journal->monitor);
    if (journal->monitor != PINDOWN_MONITOR_AUTO || !getenv("PINDOWN_MONITOR"))
        return opened;
    /*
     * PINDOWN_MONITOR may say "manual" for the program's own cache. Naming a monitor overrides it.
     */
    for (uint32_t next = PINDOWN_MONITOR_STRICT; !opened && next < PINDOWN_MONITOR_MANUAL; next++)
        opened = open_watcher(next);
    return opened;
}

static struct pindown_watcher *start_monitor(void)
{
    if (!segment_attached_by_this_process())
        atomic_fetch_add(&journal->programs, 1);
    struct pindown_watcher *const opened = open_best_watcher();
    struct pindown_monitor_info info = {.size = sizeof info};
    if (opened && pindown_watcher_describe(opened, &info) == 0) {
        atomic_fetch_and(&journal->monitor_uses, info.uses);
        atomic_fetch_add(&journal->monitored, 1);
    } else if (atomic_fetch_add(&journal->unmonitored, 1) == 0) {
        atomic_store(&journal->monitor_error, record_text(pindown_last_error()));
    }
    return opened;
}

static void take_watcher(void)
{
    watcher = atomic_exchange(&spare, NULL);
    if (!watcher && !failed_early)
        watcher = start_monitor();
}

struct pindown_watcher *watcher_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_watcher);
    return watcher;
}

/* The kernel still counts a thread for a moment after pthread_join() has returned. */
static void wait_for_one_thread(void)
{
    for (int tries = 0; tries < THREAD_EXIT_TRIES; tries++) {
        struct stat tasks;
        if (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink != 2 + 2 /* "." and ".." */)
            return;
        nanosleep(&(struct timespec){0, THREAD_EXIT_PAUSE_NS}, NULL);
    }
}

void watcher_close_if_unused(void)
{
    /* A child of fork() has no such thread, and a child of vfork() would end its parent's. */
    struct pindown_watcher *const unused =
        segment_attached_by_this_process() ? atomic_exchange(&spare, NULL) : NULL;
    if (!unused)
        return;
    const int saved = errno;
    pindown_watcher_close(unused);
    atomic_fetch_sub(&journal->monitored, 1);
    wait_for_one_thread();
    errno = saved;
}

void watcher_open_early(void)
{
    if (watcher)
        return;
    struct pindown_watcher *const opened = start_monitor();
    failed_early = !opened;
    atomic_store(&spare, opened);
}
