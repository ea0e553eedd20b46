/* SPDX-License-Identifier: MIT */
/*
 * libfabric's one slot for an imported monitor. It is never given back: libfabric crashes if its
 * monitor is closed before the last domain, and programs exit with domains open. One other
 * library's monitor, the guest, can share the slot: it gets every call that ours gets.
 */
#include "import.h"
#include "../../common/sized.h"
#include "ranges.h"
#include "report.h"
#include "traits.h"

#include <errno.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>
#include <stdatomic.h>

enum mode {
    OFF,     /* start fails, and a provider whose monitor does not start runs without its cache */
    EMPTY,   /* for a provider that cannot run so: start succeeds, and every entry is refused */
    READY,   /* pindown will monitor as soon as a cache opens */
    RUNNING, /* a cache is open */
};

/* libfabric calls start() and stop() with its own locks held, so our lock does not guard this. */
static _Atomic enum mode mode;
static struct fid_mem_monitor *_Atomic guest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool imported, installed; /* under lock */
static _Thread_local uint64_t questions;

uint64_t pd_ofi_import_questions(void)
{
    return questions;
}

bool pd_ofi_import_holds_slot(void)
{
    pthread_mutex_lock(&lock);
    const bool holds = imported;
    pthread_mutex_unlock(&lock);
    return holds;
}

bool pd_ofi_import_running(void)
{
    return atomic_load(&mode) == RUNNING;
}

static bool switched_off(void)
{
    const enum mode now = atomic_load(&mode);
    return now == OFF || now == EMPTY;
}

static int start(struct fid_mem_monitor *monitor)
{
    (void)monitor;
    enum mode was = READY;
    if (!atomic_compare_exchange_strong(&mode, &was, RUNNING))
        return was == OFF ? -FI_ENOSYS : 0;
    struct fid_mem_monitor *const other = atomic_load(&guest);
    const int result = other ? other->export_ops->start(other) : 0;
    if (result)
        atomic_store(&mode, READY);
    return result;
}

static void stop(struct fid_mem_monitor *monitor)
{
    (void)monitor;
    enum mode was = RUNNING;
    if (!atomic_compare_exchange_strong(&mode, &was, READY))
        return;
    pd_ofi_ranges_forget_all();
    struct fid_mem_monitor *const other = atomic_load(&guest);
    if (other)
        other->export_ops->stop(other);
}

/*
 * The mode is checked again, since a domain that opens while another domain's start() is failing
 * can get a cache all the same. Both monitors are asked whatever the other says, since libfabric
 * can report the removal of a refused entry to both.
 */
static int subscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor;
    questions++;
    if (switched_off())
        return -FI_EAGAIN;
    struct fid_mem_monitor *const other = atomic_load(&guest);
    const int result = other ? other->export_ops->subscribe(other, addr, len) : 0;
    return pd_ofi_ranges_admit(addr, len) ? result : -FI_EAGAIN;
}

static void unsubscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor;
    if (switched_off())
        return;
    pd_ofi_ranges_entry_gone(addr, len);
    struct fid_mem_monitor *const other = atomic_load(&guest);
    if (other)
        other->export_ops->unsubscribe(other, addr, len);
}

static bool valid(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor;
    questions++;
    struct fid_mem_monitor *const other = atomic_load(&guest);
    return (!other || other->export_ops->valid(other, addr, len)) && pd_ofi_ranges_valid(addr, len);
}

static struct fi_ops_mem_monitor operations = {
    .size = sizeof operations,
    .start = start,
    .stop = stop,
    .subscribe = subscribe,
    .unsubscribe = unsubscribe,
    .valid = valid,
};
static struct fid_mem_monitor slot = {.fid.fclass = FI_CLASS_MEM_MONITOR,
                                      .export_ops = &operations};

static void drop(const void *addr, size_t len)
{
    slot.import_ops->notify(&slot, addr, len);
}

static int too_late(void)
{
    return pindown_fail(-EBUSY, "libfabric has a domain open already, or another library's "
                                "monitor: call earlier, or set FI_MR_CACHE_MAX_COUNT=0");
}

static int import(void)
{
    /* libfabric applies FI_MR_CACHE_MONITOR when it starts, over any earlier import. */
    struct fi_param *params;
    int count;
    int result = fi_getparams(&params, &count);
    if (result)
        return pd_ofi_fail(result, "fi_getparams");
    fi_freeparams(params);

    struct fid *cache;
    result = fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &cache, PD_OFI_OWN_OPEN);
    if (result)
        return pd_ofi_fail(result, "fi_open of mr_cache");
    result = fi_import_fid(cache, &slot.fid, 0);
    fi_close(cache);
    if (result)
        return result == -FI_EBUSY ? too_late() : pd_ofi_fail(result, "fi_import_fid");
    imported = true;
    return 0;
}

static int switch_off(void)
{
    if (imported && switched_off())
        return 0;
    const enum mode off = pd_ofi_monitor_must_start() ? EMPTY : OFF;
    if (!imported) {
        atomic_store(&mode, off);
        return import();
    }
    enum mode was = READY;
    return atomic_compare_exchange_strong(&mode, &was, off) ? 0 : too_late();
}

int pindown_libfabric_disable_cache(void)
{
    pthread_mutex_lock(&lock);
    const int error = switch_off();
    pthread_mutex_unlock(&lock);
    return error;
}

static int install(uint32_t monitor)
{
    const bool automatic = monitor == PINDOWN_MONITOR_AUTO;
    if (monitor == PINDOWN_MONITOR_DISABLED ||
        pd_ofi_variable_is("FI_MR_CACHE_MONITOR", "disabled") ||
        (automatic && pd_ofi_variable_is("PINDOWN_MONITOR", "disabled")))
        return switch_off();
    /*
     * libfabric 2.6 takes tree nodes from a free list without its lock, so a drop from our thread
     * could corrupt the cache of a program with one thread. Unlike 1.17, it reports every entry
     * that it removes, so it needs no drops.
     */
    int error =
        pd_ofi_ranges_open(monitor, FI_VERSION_LT(fi_version(), FI_VERSION(2, 6)) ? drop : NULL);
    if (error == -ENOSYS && automatic &&
        (pd_ofi_variable_is("PINDOWN_MONITOR", "") ||
         pd_ofi_variable_is("PINDOWN_MONITOR", "auto")))
        return switch_off();
    if (error)
        return error;
    atomic_store(&mode, READY);
    error = import();
    if (error) {
        atomic_store(&mode, OFF);
        pd_ofi_ranges_close();
    }
    return error;
}

int pindown_libfabric_install_monitor(const struct pindown_libfabric_monitor_options *options)
{
    struct pindown_libfabric_monitor_options own;
    int error = pindown_read_struct("pindown_libfabric_monitor_options", options, sizeof own, &own);
    if (error)
        return error;
    if (own.flags)
        return pindown_fail(-E2BIG, "pindown_libfabric_monitor_options has unknown flags");
    if (own.monitor == PINDOWN_MONITOR_MANUAL || own.monitor > PINDOWN_MONITOR_DISABLED)
        return pindown_fail(-EINVAL, "monitor %u cannot guard libfabric's cache", own.monitor);
    pthread_mutex_lock(&lock);
    error = imported ? 0 : install(own.monitor);
    installed = !error;
    pthread_mutex_unlock(&lock);
    return error;
}

static int check_installed(void)
{
    pthread_mutex_lock(&lock);
    const bool known = installed;
    pthread_mutex_unlock(&lock);
    return known ? 0 : pindown_fail(-ENOENT, "pindown is not installed as libfabric's monitor");
}

/* Open MPI calls this from its hooks, where libfabric's lock or ours may be held. */
static void guest_saw_release(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor;
    pd_ofi_ranges_release(addr, len);
}

static int close_guest(struct fid *fid)
{
    (void)fid;
    atomic_store(&guest, NULL);
    pd_ofi_ranges_await_drop(); /* our thread may be calling it, and the program may free it next */
    return 0;
}

/* It refuses what libfabric's own import would, with the same errors. */
static int import_guest(struct fid *cache, struct fid *fid, uint64_t flags)
{
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_guest};
    static struct fi_ops_mem_notify notify_ops = {sizeof notify_ops, guest_saw_release};
    (void)cache;
    struct fid_mem_monitor *const monitor = (struct fid_mem_monitor *)fid, *none = NULL;
    if (flags || fid->fclass != FI_CLASS_MEM_MONITOR ||
        monitor->export_ops->size < sizeof *monitor->export_ops)
        return -FI_EINVAL;
    monitor->fid.ops = &fid_ops;
    monitor->import_ops = &notify_ops;
    return atomic_load(&mode) != RUNNING && atomic_compare_exchange_strong(&guest, &none, monitor)
               ? 0
               : -FI_EBUSY;
}

static int close_shared_slot(struct fid *fid)
{
    (void)fid;
    return 0;
}

int pindown_libfabric_share_monitor(struct fid **mr_cache)
{
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_shared_slot, .bind = import_guest};
    static struct fid shared_slot = {.fclass = FI_CLASS_MR_CACHE, .ops = &ops};
    if (!mr_cache)
        return pindown_fail(-EINVAL, "the output is NULL");
    const int error = check_installed();
    if (!error)
        *mr_cache = &shared_slot;
    return error;
}

int pindown_libfabric_monitor_stats(struct pindown_libfabric_monitor_stats *stats)
{
    const int error = check_installed();
    if (error)
        return error;
    struct pindown_libfabric_monitor_stats counts;
    pd_ofi_ranges_count(&counts);
    if (!pd_sized_write(&counts, sizeof counts, stats))
        return pindown_fail(-EINVAL,
                            "pindown_libfabric_monitor_stats is NULL, or its size is not set");
    return 0;
}
