/* SPDX-License-Identifier: MIT */
/* Marks each page of a registered range with the first release that replaced it. */
#include "releases.h"

#include "arena.h"
#include "gpu_driver.h"
#include "record.h"
#include "segment.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/*
 * One munmap can be reported three times, and only the hook can capture its stack. So the hook
 * marks each page as PENDING before the call, and a later report confirms or clears the mark:
 *
 *   releasing thread                  event thread
 *   hook, before: row | PENDING
 *   system call ...                   event: confirms the row, with its stack
 *   hook, after: confirms the row if the call released the page, else clears it
 */
#define PENDING 0x80000000U

enum { WATCH_TRIES = 5000, WATCH_PAUSE_NS = 200000 };

static _Atomic size_t damaged; /* the registered ranges whose "damage" is DAMAGED */

struct page_range {
    size_t first, end;
};

static uint64_t page_size(void)
{
    return (uint64_t)getpagesize();
}

static uint64_t page_start(uint64_t addr)
{
    return addr & ~(page_size() - 1);
}

uint64_t pinned_size(struct span range)
{
    return range.len ? page_start(range.addr + range.len - 1) - page_start(range.addr) + page_size()
                     : 0;
}

static size_t page_count(const struct releases *releases)
{
    return pinned_size(releases->range) / page_size();
}

/* The indexes of the marks that a span touches. */
static struct page_range pages_of(const struct releases *releases, struct span span)
{
    const uint64_t base = page_start(releases->range.addr);
    const uint64_t limit = base + pinned_size(releases->range);
    if (span.addr >= limit)
        return (struct page_range){0, 0};
    const uint64_t end = span.len < limit - span.addr ? span.addr + span.len : limit;
    if (end <= base)
        return (struct page_range){0, 0};
    return (struct page_range){span.addr > base ? (span.addr - base) / page_size() : 0,
                               (end - base + page_size() - 1) / page_size()};
}

/*
 * Adding fails with -EAGAIN while another thread is still inside the munmap that freed these
 * addresses.
 */
static int add_watch(struct pindown_watcher *watcher, struct releases *releases, unsigned flags)
{
    int error = -EAGAIN;
    for (int tries = 0; error == -EAGAIN && tries < WATCH_TRIES; tries++) {
        if (tries)
            nanosleep(&(struct timespec){0, WATCH_PAUSE_NS}, NULL);
        error = pindown_watch_add(watcher, (void *)releases->range.addr, releases->range.len, flags,
                                  releases, &releases->watch);
    }
    return error;
}

void releases_watch(struct releases *releases, struct pindown_watcher *watcher)
{
    if (watcher || releases->gpu_id)
        releases->marks = arena_alloc(page_count(releases) * sizeof *releases->marks);
    if (releases->marks && !releases->gpu_id && add_watch(watcher, releases, 0) == -EOPNOTSUPP &&
        add_watch(watcher, releases, PINDOWN_WATCH_BEST_EFFORT) == 0) {
        const struct span range = releases->range;
        record_count(COUNT_PARTLY_WATCHED, 1);
        releases->is_shared = backing_of(range.addr, range.addr + range.len, &releases->backing);
    }
    atomic_store(&releases->phase, PHASE_REGISTERED);
    if (!releases_are_followed(releases))
        record_count(COUNT_UNWATCHED, 1);
}

static void open_exposure(struct releases *releases, uint32_t release)
{
    if (!releases->remote_write || atomic_load(&releases->exposure))
        return;
    const uint32_t row = record_exposure(releases->site, release, releases->range);
    uint32_t none = 0;
    if (row && atomic_compare_exchange_strong(&releases->exposure, &none, row)) {
        atomic_fetch_add(&journal->exposures[row].count, 1);
        atomic_fetch_add(&journal->exposures[row].open, 1);
    }
}

/* The count goes up first, so that a releases_end() on another thread cannot take it below zero. */
static void count_damage(struct releases *releases)
{
    if (atomic_load(&releases->damage) != WHOLE)
        return;
    atomic_fetch_add(&damaged, 1);
    if (!atomic_compare_exchange_strong(&releases->damage, &(enum damage){WHOLE}, DAMAGED))
        atomic_fetch_sub(&damaged, 1);
}

bool releases_any_damage(void)
{
    return atomic_load(&damaged);
}

void releases_end(struct releases *releases)
{
    atomic_store(&releases->phase, PHASE_ENDED);
    if (atomic_exchange(&releases->damage, NOT_COUNTED) == DAMAGED)
        atomic_fetch_sub(&damaged, 1);
    /* The new value is not 0, so that a late callback cannot open another exposure. */
    const uint32_t row = atomic_exchange(&releases->exposure, MAX_EXPOSURES);
    if (row)
        atomic_fetch_sub(&journal->exposures[row].open, 1);
}

void releases_unwatch(struct releases *releases)
{
    pindown_watch_remove(releases->watch);
    if (releases->marks)
        arena_free((void *)releases->marks, page_count(releases) * sizeof *releases->marks);
}

static void mark_pages(struct releases *releases, const struct pindown_release *release)
{
    const bool before = release->flags & PINDOWN_RELEASE_BEFORE;
    const bool lost = !before && release->flags & PINDOWN_RELEASE_CERTAIN;
    const struct page_range pages =
        pages_of(releases, (struct span){(uintptr_t)release->addr, release->len});
    uint32_t row = 0;
    for (size_t i = pages.first; i < pages.end; i++) {
        uint32_t mark = atomic_load(&releases->marks[i]), next;
        do {
            if (mark & PENDING) {
                next = lost ? mark & ~PENDING : before ? mark : 0;
            } else if (!mark && (before || lost)) {
                row = row ? row : record_release(release);
                next = lost ? row : row | PENDING;
            } else {
                next = mark; /* the first release is the one that made the page stale */
            }
        } while (next != mark && !atomic_compare_exchange_weak(&releases->marks[i], &mark, next));
        if (lost && next != mark) {
            open_exposure(releases, next);
            count_damage(releases);
        }
    }
}

void releases_record(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    struct releases *const releases = tag;
    const enum phase phase = atomic_load(&releases->phase);
    if (phase == PHASE_STARTING)
        return;
    const bool in_doubt = release->cause == PINDOWN_CAUSE_UNKNOWN;
    const unsigned outcome = release->flags & (PINDOWN_RELEASE_BEFORE | PINDOWN_RELEASE_CERTAIN);
    if (in_doubt || outcome == PINDOWN_RELEASE_CERTAIN)
        atomic_store(&releases->changed, true);
    if (phase == PHASE_ENDED)
        return;
    if (!in_doubt && release->flags & (PINDOWN_RELEASE_HOOK | PINDOWN_RELEASE_CERTAIN))
        mark_pages(releases, release);
    if (in_doubt && !atomic_exchange(&releases->in_doubt, true))
        record_count(COUNT_DOUBTS, 1);
}

/* The driver also frees without a call that we wrap, as when a context is destroyed. */
bool releases_in_doubt(struct releases *releases)
{
    if (releases->gpu_id && !atomic_load(&releases->gpu_free_began) &&
        gpu_allocation_id(releases->range.addr) != releases->gpu_id)
        releases_record(NULL, releases, &(struct pindown_release){.cause = PINDOWN_CAUSE_UNKNOWN});
    return atomic_load(&releases->in_doubt);
}

void releases_record_gpu(struct releases *releases, const struct pindown_release *release)
{
    /* Small allocations share a page, so it is lost only with all of its registered bytes. */
    const uint64_t first = releases->range.addr, end = first + releases->range.len;
    const uint64_t freed = (uintptr_t)release->addr, freed_end = freed + release->len;
    const uint64_t from = freed <= first ? first : page_start(freed + page_size() - 1);
    const uint64_t to = freed_end >= end ? end : page_start(freed_end);
    if (!releases->gpu_id || !releases->marks || from >= to)
        return;
    /* A range that was registered while the call ran has new memory at the same addresses. */
    if (release->flags & PINDOWN_RELEASE_BEFORE)
        atomic_store(&releases->gpu_free_began, true);
    else if (!atomic_load(&releases->gpu_free_began))
        return;
    struct pindown_release part = *release;
    part.addr = (void *)from;
    part.len = to - from;
    releases_record(NULL, releases, &part);
}

static bool punched_a_hole(uint32_t release)
{
    return release < MAX_RELEASES && journal->releases[release].advice == MADV_REMOVE;
}

/* Clears the marks, and returns true, if these shared pages are the registered ones again. */
static bool unmark_if_restored(struct releases *releases, struct page_range pages, uint32_t release)
{
    const uint64_t base = page_start(releases->range.addr);
    struct backing now;
    if (!releases->is_shared || punched_a_hole(release) ||
        !backing_of(base + pages.first * page_size(), base + pages.end * page_size(), &now) ||
        memcmp(&now, &releases->backing, sizeof now) != 0)
        return false;
    for (size_t i = pages.first; i < pages.end; i++)
        atomic_compare_exchange_strong(&releases->marks[i], &(uint32_t){release}, 0);
    return true;
}

/* Extends a run of pages, within bounds, over its neighbours that have the same mark. */
static struct page_range widen(const struct releases *releases, struct page_range run,
                               uint32_t mark, struct page_range bounds)
{
    while (run.first > bounds.first && atomic_load(&releases->marks[run.first - 1]) == mark)
        run.first--;
    while (run.end < bounds.end && atomic_load(&releases->marks[run.end]) == mark)
        run.end++;
    return run;
}

uint32_t releases_find(struct releases *releases, struct span used, struct span *released)
{
    if (!atomic_load(&releases->changed))
        return 0;
    const struct page_range pages = pages_of(releases, used);
    for (size_t i = pages.first; i < pages.end; i++) {
        const uint32_t mark = atomic_load(&releases->marks[i]);
        if (!mark || mark & PENDING)
            continue;
        struct page_range run = widen(releases, (struct page_range){i, i + 1}, mark, pages);
        if (unmark_if_restored(releases, run, mark))
            continue;
        run = widen(releases, run, mark, (struct page_range){0, page_count(releases)});
        *released = (struct span){page_start(releases->range.addr) + run.first * page_size(),
                                  (run.end - run.first) * page_size()};
        return mark;
    }
    return 0;
}
