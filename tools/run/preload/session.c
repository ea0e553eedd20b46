/* SPDX-License-Identifier: MIT */
#include "session.h"

#include "arena.h"
#include "record.h"
#include "regions.h"
#include "releases.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

struct journal *journal;
static struct pindown_watcher *watcher;

static struct journal *attach(const char *setting)
{
    char *rest;
    const int segment = (int)strtol(setting, &rest, 10);
    struct shmid_ds status;
    if (*rest != ':' || shmctl(segment, IPC_STAT, &status) != 0 ||
        status.shm_segsz != sizeof(struct journal))
        return NULL;
    struct journal *const found = shmat(segment, NULL, 0);
    if (found == (void *)-1)
        return NULL;
    if (found->token != strtoull(rest + 1, NULL, 10)) {
        shmdt(found);
        return NULL;
    }
    madvise(found, sizeof *found, MADV_DONTDUMP);
    return found;
}

static void join(void)
{
    const char *const setting = secure_getenv(JOURNAL_VARIABLE);
    struct journal *const found = setting ? attach(setting) : NULL;
    if (!found)
        return;
    if (!arena_start() || !record_start() || !regions_start()) {
        shmdt(found);
        return;
    }
    journal = found;
    atomic_fetch_add(&journal->programs, 1);
    if (getpid() == journal->root_pid)
        atomic_store(&journal->root_loaded, 1);
}

bool session_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int saved = errno;
    pthread_once(&once, join);
    errno = saved;
    return journal != NULL;
}

static bool open_watcher(uint32_t monitor)
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = releases_note};
    return pindown_watcher_open(&options, &watcher) == 0;
}

static bool open_best_watcher(void)
{
    if (open_watcher(journal->monitor))
        return true;
    if (journal->monitor != PINDOWN_MONITOR_AUTO || !getenv("PINDOWN_MONITOR"))
        return false;
    /* The variable may say "manual" for the program's own cache. An option overrides it. */
    return open_watcher(PINDOWN_MONITOR_STRICT) || open_watcher(PINDOWN_MONITOR_USERFAULTFD) ||
           open_watcher(PINDOWN_MONITOR_MEMHOOKS);
}

static void start_monitor(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    if (open_best_watcher() && pindown_watcher_describe(watcher, &info) == 0) {
        atomic_fetch_and(&journal->monitor_uses, info.uses);
        atomic_fetch_add(&journal->monitored, 1);
    } else if (atomic_fetch_add(&journal->unmonitored, 1) == 0) {
        atomic_store(&journal->monitor_error, record_text(pindown_last_error()));
    }
}

struct pindown_watcher *session_watcher(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_monitor);
    return watcher;
}

__attribute__((constructor)) static void start_on_load(void)
{
    const int saved = errno;
    if (session_start() && !(journal->options & OPTION_LATE_MONITOR))
        session_watcher();
    errno = saved;
}
