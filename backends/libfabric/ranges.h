/* SPDX-License-Identifier: MIT */
/*
 * The ranges that libfabric's cache may hold. libfabric names an entry only by its addresses, and
 * does not say in which domain. So each range has a pindown_watch. After a release the range is
 * dead, and every entry on it is reported as invalid.
 *
 * A dead range is kept until no domain can have an old entry on it: either libfabric has been made
 * to drop the range, or it has reported the removal of every entry that was admitted.
 */
#ifndef PD_OFI_RANGES_H
#define PD_OFI_RANGES_H

#include <pindown/libfabric.h>
#include <stdbool.h>

/* Makes libfabric drop a range. It takes libfabric's lock, under which the calls below are made. */
typedef void pd_ofi_drop_fn(const void *addr, size_t len);

/*
 * Call this once for the process, or again if pd_ofi_ranges_close() was the very next call. If drop
 * is NULL, libfabric must ask about whole entries, and report each one that it removes.
 */
int pd_ofi_ranges_open(uint32_t monitor, pd_ofi_drop_fn *drop);
void pd_ofi_ranges_close(void);

/*
 * These bracket a call that registers memory, without libfabric's lock. The first watches the
 * range, unless len is 0, and its result goes to the second.
 */
uint64_t pd_ofi_ranges_before_call(const void *addr, size_t len);
void pd_ofi_ranges_after_call(uint64_t before);

/* Reports a release that someone else has seen. It takes no lock, so a hook may call it. */
void pd_ofi_ranges_release(const void *addr, size_t len);

/* Whether the registration that this thread has just made may be cached. */
bool pd_ofi_ranges_admit(const void *addr, size_t len);

/* Whether a cached registration may be used again. */
bool pd_ofi_ranges_valid(const void *addr, size_t len);

void pd_ofi_ranges_entry_gone(const void *addr, size_t len);

/* Waits for a call of drop() that has begun. The caller must not hold libfabric's lock. */
void pd_ofi_ranges_await_drop(void);
void pd_ofi_ranges_forget_all(void);
void pd_ofi_ranges_count(struct pindown_libfabric_monitor_stats *stats);

#endif
