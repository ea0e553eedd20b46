/* SPDX-License-Identifier: MIT */
/*
 * The ranges that libfabric's cache may hold. libfabric names an entry only by its addresses, in
 * whichever domain. So every entry is kept under a watch, and a range that has seen a release
 * stays, failing each entry there, until no domain can have an old one: either libfabric has been
 * made to drop the range, or it has reported the end of every entry that was admitted.
 */
#ifndef PD_OFI_RANGES_H
#define PD_OFI_RANGES_H

#include <pindown/libfabric.h>
#include <stdbool.h>

/* Makes libfabric drop a range. It takes libfabric's lock, under which the calls below are made. */
typedef void pd_ofi_drop_fn(const void *addr, size_t len);

/*
 * Once for the process, unless it is undone by pd_ofi_ranges_close() before any other call. With no
 * drop, libfabric must name whole entries, and report each one that goes.
 */
int pd_ofi_ranges_open(uint32_t monitor, pd_ofi_drop_fn *drop);
void pd_ofi_ranges_close(void);

/* Whether the registration that this thread has just made may be cached. */
bool pd_ofi_ranges_admit(const void *addr, size_t len);

/* Whether a cached registration may be used again. */
bool pd_ofi_ranges_valid(const void *addr, size_t len);

void pd_ofi_ranges_entry_gone(const void *addr, size_t len);
void pd_ofi_ranges_forget_all(void);
void pd_ofi_ranges_count(struct pindown_libfabric_monitor_stats *stats);

#endif
