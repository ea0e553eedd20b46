/* SPDX-License-Identifier: MIT */
/*
 * Installs pindown's monitor in libfabric, for --libfabric. It does so when a fabric is opened,
 * because that is after libfabric has started and before any domain exists.
 */
#include "interpose.h"
#include "record.h"
#include "segment.h"
#include "session.h"

#include <pindown/libfabric.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

struct fi_fabric_attr;
struct fid_fabric;

static __typeof__(&pindown_libfabric_monitor_stats) read_stats;
static pid_t installer;

static void copy_counters(void)
{
    struct pindown_libfabric_monitor_stats stats = {.size = sizeof stats};
    if (getpid() != installer || read_stats(&stats) != 0)
        return;
    struct process_row *const row = record_process();
    row->fabric_hits = stats.hits;
    row->fabric_misses = stats.kept + stats.deferred + stats.unwatched;
    row->fabric = FABRIC_COUNTED;
}

/* Returns NULL, or the error. The backend is loaded only now, since it would load libfabric. */
static const char *try_to_install(void)
{
    void *const backend = dlopen(LIBFABRIC_BACKEND, RTLD_NOW);
    if (!backend)
        return dlerror();
    __typeof__(&pindown_libfabric_install_monitor) const install_monitor =
        dlsym(backend, "pindown_libfabric_install_monitor");
    read_stats = dlsym(backend, "pindown_libfabric_monitor_stats");
    if (!install_monitor || !read_stats)
        return LIBFABRIC_BACKEND " is not from this version of pindown";
    const struct pindown_libfabric_monitor_options options = {.size = sizeof options,
                                                              .monitor = journal->monitor};
    return install_monitor(&options) == 0 ? NULL : pindown_last_error();
}

static void install(void)
{
    struct process_row *const row = record_process();
    const char *const error = try_to_install();
    if (error) {
        row->fabric_error = record_text(error);
        row->fabric = FABRIC_REFUSED;
        return;
    }
    row->fabric = FABRIC_INSTALLED;
    installer = getpid();
    atexit(copy_counters);
}

static void before_opening(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int saved = errno;
    if (session_start() && journal->options & OPTION_LIBFABRIC)
        pthread_once(&once, install);
    errno = saved;
}

INTERPOSE(int, fi_fabric, struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    before_opening();
    return CALL_REAL(fi_fabric, attr, fabric, context);
}

INTERPOSE(int, fi_fabric2, struct fi_info *info, struct fid_fabric **fabric, uint64_t flags,
          void *context)
{
    before_opening();
    return CALL_REAL(fi_fabric2, info, fabric, flags, context);
}
