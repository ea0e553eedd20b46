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
#include <sys/stat.h>
#include <time.h>

enum { LEAVE_TRIES = 200, LEAVE_PAUSE_NS = 1000000 };

struct journal *journal;
static pid_t joiner;
static struct pindown_watcher *_Atomic spare; /* started on load, and not yet needed */
static struct pindown_watcher *watcher;
static bool failed_on_load;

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
    joiner = getpid();
    atomic_fetch_add(&journal->programs, 1);
    if (joiner == journal->root_pid)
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

static struct pindown_watcher *open_watcher(uint32_t monitor)
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = releases_note};
    struct pindown_watcher *opened;
    return pindown_watcher_open(&options, &opened) == 0 ? opened : NULL;
}

static struct pindown_watcher *open_best_watcher(void)
{
    struct pindown_watcher *opened = open_watcher(journal->monitor);
    if (journal->monitor != PINDOWN_MONITOR_AUTO || !getenv("PINDOWN_MONITOR"))
        return opened;
    /* The variable may say "manual" for the program's own cache. An option overrides it. */
    for (uint32_t next = PINDOWN_MONITOR_STRICT; !opened && next < PINDOWN_MONITOR_MANUAL; next++)
        opened = open_watcher(next);
    return opened;
}

static struct pindown_watcher *start_monitor(void)
{
    if (getpid() != joiner)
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
    if (!watcher && !failed_on_load)
        watcher = start_monitor();
}

struct pindown_watcher *session_watcher(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_watcher);
    return watcher;
}

/* The kernel lets go of a thread a little after it has been joined. */
static void wait_for_one_thread(void)
{
    for (int tries = 0; tries < LEAVE_TRIES; tries++) {
        struct stat tasks;
        if (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink != 2 + 2 /* "." and ".." */)
            return;
        nanosleep(&(struct timespec){0, LEAVE_PAUSE_NS}, NULL);
    }
}

void session_step_aside(void)
{
    /* A child of fork() has no such thread, and a child of vfork() would end its parent's. */
    struct pindown_watcher *const unused =
        getpid() == joiner ? atomic_exchange(&spare, NULL) : NULL;
    if (!unused)
        return;
    const int saved = errno;
    pindown_watcher_close(unused);
    atomic_fetch_sub(&journal->monitored, 1);
    wait_for_one_thread();
    errno = saved;
}

/* Early, since starting a thread allocates, which could keep the heap from being trimmed later. */
__attribute__((constructor)) static void start_on_load(void)
{
    const int saved = errno;
    if (session_start() && !watcher && !(journal->options & OPTION_LATE_MONITOR)) {
        struct pindown_watcher *const started = start_monitor();
        failed_on_load = !started;
        atomic_store(&spare, started);
    }
    errno = saved;
}
