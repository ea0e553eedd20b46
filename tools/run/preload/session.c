/* SPDX-License-Identifier: MIT */
/* Sets up the tracer's parts, when the library is loaded or a wrapper is first called. */
#include "session.h"

#include "arena.h"
#include "last_thread.h"
#include "record.h"
#include "region_table.h"
#include "segment.h"
#include "watcher.h"

#include <errno.h>
#include <pthread.h>

static void set_up(void)
{
    if (!segment_attach())
        return;
    if (!arena_start() || !record_start() || !table_start()) {
        segment_detach();
        return;
    }
    atomic_fetch_add(&journal->programs, 1);
    if (getpid() == journal->root_pid)
        atomic_store(&journal->root_loaded, 1);
}

bool session_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int saved = errno;
    pthread_once(&once, set_up);
    errno = saved;
    return journal != NULL;
}

static _Thread_local unsigned depth __attribute__((tls_model("initial-exec")));

bool session_enter(void)
{
    return depth++ == 0 && session_start();
}

void session_leave(void)
{
    depth--;
}

/*
 * The monitor starts early because creating its thread calls malloc. Later, that block could sit at
 * the top of the heap and prevent a trim, which would hide the program's bug.
 */
__attribute__((constructor)) static void start_on_load(void)
{
    const int saved = errno;
    if (session_start() && !(journal->options & OPTION_LATE_MONITOR))
        watcher_open_early();
    if (journal)
        last_thread_follow_main();
    errno = saved;
}
