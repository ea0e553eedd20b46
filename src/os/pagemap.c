/* SPDX-License-Identifier: MIT */
#include "os/pagemap.h"

#include <sys/ioctl.h>

#include "os/file.h"
#include "os/lock.h"
#include "os/syscall.h"
#include "os/wiped.h"

/* The arguments of PAGEMAP_SCAN (Linux 6.7), which older headers lack. */
struct scan {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, all_of, any_of, reported;
};
struct region {
    uint64_t start, end, categories;
};
#define SCAN_IOCTL _IOWR('f', 16, struct scan)
enum { SCAN_PRESENT = 1 << 3, SCAN_SWAPPED = 1 << 4 };
enum { ENTRY_PRESENT_BIT = 63, ENTRY_SWAPPED_BIT = 62, ENTRIES_AT_ONCE = 512 };

/*
 * Compaction takes even a pinned page out of the page tables, until it finds that the page cannot
 * be moved. Meanwhile the page looks swapped. These rounds are about a tenth of a second.
 */
enum { MIGRATION_PATIENCE = 1000 };

enum presence { UNKNOWN, ABSENT, PRESENT, MIGRATING };

struct run {
    enum presence presence;
    uintptr_t end;
};

/* This survives a fork, so that the child can close its copy. */
static struct pd_file file;

/* A child starts without these, and so never reads its parent's page tables. */
struct pagemap {
    struct pd_lock lock; /* guards the file; nothing is taken under it */
    atomic_int fd;       /* or 0 */
    atomic_bool cannot_scan;
};
static PD_WIPED(the_pagemap, struct pagemap);

static struct pagemap *pagemap(void)
{
    return pd_wiped(&the_pagemap);
}

static bool is_ours(int fd)
{
    pd_lock(&pagemap()->lock);
    const struct pd_file seen = file;
    pd_unlock(&pagemap()->lock);
    return fd && fd == seen.fd && pd_file_is_ours(&seen);
}

bool pd_pagemap_open(void)
{
    struct pagemap *const own = pagemap();
    pd_lock(&own->lock);
    bool open = atomic_load(&own->fd) && pd_file_is_ours(&file);
    if (!open) {
        open = pd_file_keep(pd_open("/proc/thread-self/pagemap"), &file) == 0;
        atomic_store(&own->fd, open ? file.fd : 0);
    }
    pd_unlock(&own->lock);
    return open;
}

void pd_pagemap_close(void)
{
    atomic_store(&pagemap()->fd, 0);
    pd_file_close(&file);
}

/* No other file answers this with the very pages that were asked about, so fd needs no check. */
static struct run scan_run(int fd, struct pd_span pages)
{
    struct region first = {0};
    struct scan scan = {.size = sizeof scan,
                        .start = pages.start,
                        .end = pages.end,
                        .regions = (uintptr_t)&first,
                        .region_count = 1,
                        .any_of = SCAN_PRESENT | SCAN_SWAPPED,
                        .reported = SCAN_PRESENT | SCAN_SWAPPED};
    const long found = pd_syscall(SYS_ioctl, fd, SCAN_IOCTL, &scan);
    if (found == 0 && scan.walk_end == pages.end)
        return (struct run){ABSENT, pages.end};
    if (found != 1 || first.start < pages.start || first.start >= first.end)
        return (struct run){UNKNOWN, 0};
    if (first.start > pages.start)
        return (struct run){ABSENT, first.start};
    return (struct run){first.categories & SCAN_PRESENT ? PRESENT : MIGRATING, first.end};
}

static enum presence presence_of(uint64_t entry)
{
    if (entry >> ENTRY_PRESENT_BIT & 1)
        return PRESENT;
    return entry >> ENTRY_SWAPPED_BIT & 1 ? MIGRATING : ABSENT;
}

static __attribute__((noinline)) struct run read_run(int fd, struct pd_span pages)
{
    const size_t page = pd_page_mask() + 1;
    struct run run = {UNKNOWN, pages.start};
    while (run.end < pages.end) {
        uint64_t entries[ENTRIES_AT_ONCE];
        const size_t left = (pages.end - run.end) / page;
        const size_t count = left < ENTRIES_AT_ONCE ? left : ENTRIES_AT_ONCE;
        const long size = (long)(count * sizeof *entries);
        __builtin_memset(entries, 0, (size_t)size);
        if (pd_syscall(SYS_pread64, fd, entries, size, run.end / page * sizeof *entries) != size)
            return (struct run){UNKNOWN, 0};
        if (run.presence == UNKNOWN)
            run.presence = presence_of(entries[0]);
        for (size_t i = 0; i < count; i++, run.end += page)
            if (presence_of(entries[i]) != run.presence)
                return run;
    }
    return run;
}

static struct run look(struct pd_span pages)
{
    struct pagemap *const own = pagemap();
    const int fd = atomic_load(&own->fd);
    const bool scans = fd && !atomic_load(&own->cannot_scan);
    struct run run = scans ? scan_run(fd, pages) : (struct run){UNKNOWN, 0};
    if (run.presence != UNKNOWN || !is_ours(fd))
        return run;
    if (scans)
        atomic_store(&own->cannot_scan, true);
    return read_run(fd, pages);
}

/* The pages at the start of the span that are all present, or all absent. */
static struct run first_run(struct pd_span pages)
{
    struct run run;
    for (unsigned round = 0; (run = look(pages)).presence == MIGRATING; round++) {
        if (round == MIGRATION_PATIENCE)
            return (struct run){ABSENT, run.end};
        pd_back_off(round);
    }
    return run;
}

bool pd_pagemap_find_absent(struct pd_span pages, struct pd_span *absent)
{
    struct run run = {PRESENT, pages.start};
    while (run.presence == PRESENT && (pages.start = run.end) < pages.end)
        run = first_run(pages);
    *absent = (struct pd_span){pages.start, run.end};
    return run.presence != UNKNOWN;
}

/* Every hit calls this, and each frame that is open across a system call costs a misprediction. */
__attribute__((flatten)) bool pd_pagemap_has_all(struct pd_span pages)
{
    struct pd_span absent;
    return pd_pagemap_find_absent(pages, &absent) && absent.start == absent.end;
}
