/* SPDX-License-Identifier: MIT */
/*
 * Installs pindown's monitor in libfabric, for --libfabric. It does so when a fabric is opened,
 * because that is after libfabric has started and before any domain exists; or earlier, if another
 * library is about to take libfabric's one slot for a monitor.
 */
#include "../../../backends/libfabric/import.h"
#include "interpose.h"
#include "libfabric_keys.h"
#include "record.h"
#include "segment.h"
#include "session.h"

#include <pindown/libfabric.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

struct fi_fabric_attr;

/* Fixed by install(). */
static __typeof__(&pindown_libfabric_monitor_stats) read_stats;
static __typeof__(&pindown_libfabric_follow) follow;
static __typeof__(&pindown_libfabric_share_monitor) share_monitor;
static pid_t installer; /* 0 if it failed */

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
    follow = dlsym(backend, "pindown_libfabric_follow");
    share_monitor = dlsym(backend, "pindown_libfabric_share_monitor");
    if (!install_monitor || !read_stats || !follow || !share_monitor)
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

static bool ensure_installed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int saved = errno;
    if (session_start() && journal->options & OPTION_LIBFABRIC)
        pthread_once(&once, install);
    errno = saved;
    return installer != 0;
}

/* A fabric that cannot be followed works all the same, but registers each new buffer twice. */
static int opened(int result, struct fid_fabric *const *fabric)
{
    if (result == 0 && installer)
        follow(*fabric);
    if (result == 0 && libfabric_keys_follow && session_start())
        libfabric_keys_follow(*fabric);
    return result;
}

/* rxm opens the fabric below it through this function too, and registers large messages there. */
INTERPOSE(int, fi_fabric, struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    ensure_installed();
    return opened(CALL_REAL(fi_fabric, attr, fabric, context), fabric);
}

INTERPOSE(int, fi_fabric2, struct fi_info *info, struct fid_fabric **fabric, uint64_t flags,
          void *context)
{
    ensure_installed();
    return opened(CALL_REAL(fi_fabric2, info, fabric, flags, context), fabric);
}

INTERPOSE(int, fi_open, uint32_t version, const char *name, void *attr, size_t attr_len,
          uint64_t flags, struct fid **fid, void *context)
{
    if (context != PD_OFI_OWN_OPEN && !attr_len && !flags && strcasecmp(name, "mr_cache") == 0 &&
        ensure_installed())
        return share_monitor(fid);
    return CALL_REAL(fi_open, version, name, attr, attr_len, flags, fid, context);
}
