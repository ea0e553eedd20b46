/* SPDX-License-Identifier: MIT */
#include "ranges.h"

#include <errno.h>
#include <pindown/monitor.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum {
    BUCKET_BITS = 14,
    CAPACITY = 1 << BUCKET_BITS,
    MAX_INDEXED = CAPACITY - CAPACITY / 8, /* the rest is for ranges that wait to be dropped */
    WORDS = CAPACITY / 64,
    CHUNK_BITS = 21,
    HINTS = 1024,
};

enum state { FREE, LIVE, DEAD };

struct range {
    LIST_ENTRY(range) link; /* in the spare list, a bucket, or (only with drop) the dead list */
    _Atomic uintptr_t start, end; /* written under lock; pd_ofi_ranges_release() reads without */
    struct pindown_watch *watch;  /* of a dead range: for the entries that will follow the old */
    uint64_t serial;
    enum state state;
    bool recent;
    /*
     * How many entries libfabric has for this range. With drop, it is an upper bound. Read without
     * the lock, it is only a hint.
     */
    _Atomic uint64_t entries;
};
LIST_HEAD(range_list, range);

/* Order: drop_lock, libfabric's lock, lock. */
static pthread_mutex_t drop_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Fixed by pd_ofi_ranges_open(). */
static struct pindown_watcher *watcher;
static pd_ofi_drop_fn *drop;

/* Under lock. */
static struct range ranges[CAPACITY];
static struct range_list buckets[CAPACITY], spare, dead;
static const struct range *admitted[HINTS]; /* for each 2 MiB, the last range admitted there */
static _Atomic size_t used;                 /* also read without the lock */
static size_t live, indexed, hand;
static uint64_t last_serial;
static bool has_thread;
static bool just_refused; /* only calls that hold libfabric's lock may change it */
static struct pindown_libfabric_monitor_stats counts;

/* Written by released(), which can take no lock. */
static _Atomic uint64_t released_bits[WORDS];
static atomic_bool any_released;
static sem_t wake;

/*
 * The serial of the newest watch when this thread last called leave(). Every watch up to it was in
 * place before the thread's next registration began.
 */
static _Thread_local uint64_t seen_serial;

static bool has_entries(const struct range *range)
{
    return atomic_load_explicit(&range->entries, memory_order_relaxed) != 0;
}

static uint64_t bit_of(const struct range *range)
{
    return UINT64_C(1) << (size_t)(range - ranges) % 64;
}

/*
 * Every call sets any_released, even if the range's bit was set already: the thread that set the
 * bit may not have set any_released by the time this release returns. The release stores pair with
 * the exchanges in collect().
 */
static void released(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx, (void)release;
    const struct range *const range = tag;
    const uint64_t before = atomic_fetch_or_explicit(&released_bits[(range - ranges) / 64],
                                                     bit_of(range), memory_order_release);
    atomic_exchange_explicit(&any_released, true, memory_order_release);
    if (drop && !(before & bit_of(range)) && has_entries(range))
        sem_post(&wake);
}

/*
 * A range that changes during the scan is one that is only now being watched. Its registration is
 * still to come, and so follows the release.
 */
void pd_ofi_ranges_release(const void *addr, size_t len)
{
    const uintptr_t start = (uintptr_t)addr;
    for (size_t i = 0, count = used; i < count; i++) {
        const uintptr_t first = ranges[i].start;
        if (ranges[i].end > start && (first < start || first - start < len))
            released(NULL, &ranges[i], NULL);
    }
}

static struct range_list *bucket(uintptr_t start, uintptr_t end)
{
    return &buckets[(start + (uint64_t)(end - start) * 31) * 0x9e3779b97f4a7c15U >>
                    (64 - BUCKET_BITS)];
}

static struct range *find(uintptr_t start, uintptr_t end)
{
    struct range *range = LIST_FIRST(bucket(start, end));
    while (range && (range->start != start || range->end != end))
        range = LIST_NEXT(range, link);
    return range;
}

static void unindex(struct range *range)
{
    LIST_REMOVE(range, link);
    indexed--;
}

/* The range is in no list. */
static void recycle(struct range *range)
{
    pindown_watch_remove(range->watch);
    atomic_fetch_and_explicit(&released_bits[(range - ranges) / 64], ~bit_of(range),
                              memory_order_relaxed);
    atomic_store_explicit(&range->entries, 0, memory_order_relaxed);
    range->watch = NULL;
    range->end = 0;
    range->state = FREE;
    LIST_INSERT_HEAD(&spare, range, link);
}

static void retire(struct range *range)
{
    pindown_watch_remove(range->watch);
    range->watch = NULL;
    if (range->state != LIVE)
        return;
    live--;
    if (!has_entries(range)) {
        unindex(range);
        recycle(range);
        return;
    }
    range->state = DEAD;
    if (drop) {
        unindex(range);
        LIST_INSERT_HEAD(&dead, range, link);
        sem_post(&wake);
    }
}

static void collect(void)
{
    if (!atomic_load_explicit(&any_released, memory_order_relaxed))
        return;
    atomic_exchange_explicit(&any_released, false, memory_order_acquire);
    for (size_t word = 0; word * 64 < used; word++) {
        if (!atomic_load_explicit(&released_bits[word], memory_order_relaxed))
            continue;
        uint64_t bits = atomic_exchange_explicit(&released_bits[word], 0, memory_order_acquire);
        for (; bits; bits &= bits - 1)
            retire(&ranges[word * 64 + (size_t)__builtin_ctzll(bits)]);
    }
}

/*
 * The range stays dead until libfabric has dropped it, whatever is watched there meanwhile:
 *
 *   domain A                     domain B
 *   caches R; R is released
 *                                registers R anew, which is watched anew
 *   asks about its old entry: only the dead range can tell that it is not B's
 */
static bool drop_one(void)
{
    pthread_mutex_lock(&drop_lock);
    pthread_mutex_lock(&lock);
    collect();
    struct range *const range = LIST_FIRST(&dead);
    if (range) {
        pthread_mutex_unlock(&lock);
        drop((const void *)range->start, range->end - range->start);
        pthread_mutex_lock(&lock);
        LIST_REMOVE(range, link);
        recycle(range);
        counts.dropped++;
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&drop_lock);
    return range != NULL;
}

/*
 * A release can happen with libfabric's lock held, so the drops, which take that lock, are made by
 * a thread of our own.
 */
static void *dropper(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "pindown-ofi");
    for (;;) {
        while (drop_one())
            continue;
        sem_wait(&wake);
    }
    return NULL;
}

static bool ensure_thread(void)
{
    if (has_thread || !drop)
        return true;
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    has_thread = pthread_create(&thread, NULL, dropper, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_thread)
        pthread_detach(thread);
    return has_thread;
}

/* Ranges age out (CLOCK). Where libfabric cannot be made to drop entries, those with any stay. */
static void make_room(void)
{
    for (size_t tries = 2 * used; indexed >= MAX_INDEXED && tries; tries--) {
        struct range *const range = &ranges[hand++ % used];
        if (!range->recent && (drop || !has_entries(range)))
            retire(range);
        range->recent = false;
    }
}

static int add_watch(struct range *range)
{
    range->serial = ++last_serial;
    return pindown_watch_add(watcher, (const void *)range->start, range->end - range->start, 0,
                             range, &range->watch);
}

static int watch(uintptr_t start, uintptr_t end)
{
    make_room();
    struct range *range = LIST_FIRST(&spare);
    if (range)
        LIST_REMOVE(range, link);
    else if (used < CAPACITY)
        range = &ranges[used++];
    else
        return -EAGAIN;

    range->start = start;
    range->end = end;
    const int error = add_watch(range);
    if (error) {
        recycle(range);
        return error;
    }
    range->state = LIVE;
    range->recent = false;
    LIST_INSERT_HEAD(bucket(start, end), range, link);
    live++;
    indexed++;
    return 0;
}

static void enter(void)
{
    pindown_watcher_sync(watcher);
    pthread_mutex_lock(&lock);
    collect();
}

static void leave(void)
{
    seen_serial = last_serial;
    pthread_mutex_unlock(&lock);
}

static void hint_at(const struct range *range)
{
    const uintptr_t first = range->start >> CHUNK_BITS, last = (range->end - 1) >> CHUNK_BITS;
    for (uintptr_t chunk = first; chunk <= last && chunk - first < HINTS; chunk++)
        admitted[chunk % HINTS] = range;
}

/* A wrong answer costs either a needless watch or a second registration. */
static bool looks_cached(uintptr_t start, uintptr_t end)
{
    const struct range *const around = admitted[(start >> CHUNK_BITS) % HINTS];
    return around && around->state == LIVE && has_entries(around) && around->start <= start &&
           around->end >= end;
}

uint64_t pd_ofi_ranges_before_call(const void *addr, size_t len)
{
    const uintptr_t start = (uintptr_t)addr, end = start + len;
    const uint64_t before = seen_serial;
    if (!len)
        return before;
    enter();
    struct range *const range = find(start, end);
    if (!range && !looks_cached(start, end))
        watch(start, end);
    else if (range && !range->watch)
        add_watch(range);
    const bool drops_are_due = !LIST_EMPTY(&dead);
    leave();
    /* Left to our thread, a drop could come late, and take the new entry along with the old. */
    while (drops_are_due && drop_one())
        continue;
    return before;
}

/*
 * A watch is trusted only within the call that it preceded. Calls nest: EFA registers a range with
 * its device, then with its shm domain, and only then asks about the first registration.
 */
void pd_ofi_ranges_after_call(uint64_t before)
{
    seen_serial = before;
}

/*
 * libfabric registers first and asks afterwards. So the watch must be older than the registration:
 *
 *   this thread                  another
 *   registers R
 *                                discards R's pages; registers R, which starts the watch
 *   asks: the watch has seen nothing, and the registration is stale
 */
bool pd_ofi_ranges_admit(const void *addr, size_t len)
{
    const uintptr_t start = (uintptr_t)addr, end = start + len;
    enter();
    struct range *const range = find(start, end);
    const bool admit =
        range && range->state == LIVE && range->serial <= seen_serial && ensure_thread();
    const int error = range ? 0 : watch(start, end);
    if (admit) {
        atomic_fetch_add_explicit(&range->entries, 1, memory_order_relaxed);
        range->recent = true;
        hint_at(range);
        counts.kept++;
    } else if (error == 0 || error == -EAGAIN) {
        counts.deferred++;
    } else {
        counts.unwatched++;
    }
    just_refused = !admit;
    leave();
    return admit;
}

void pd_ofi_ranges_entry_gone(const void *addr, size_t len)
{
    if (drop)
        return;
    pthread_mutex_lock(&lock);
    /*
     * libfabric removes a refused entry at once, before it unlocks. That entry was never counted.
     */
    struct range *const range = just_refused ? NULL : find((uintptr_t)addr, (uintptr_t)addr + len);
    just_refused = false;
    if (range && has_entries(range) &&
        atomic_fetch_sub_explicit(&range->entries, 1, memory_order_relaxed) == 1 &&
        range->state == DEAD) {
        if (range->watch) {
            range->state = LIVE;
            live++;
        } else {
            unindex(range);
            recycle(range);
        }
        counts.dropped++;
    }
    pthread_mutex_unlock(&lock);
}

/*
 * This matches by overlap, since some versions ask about the bytes requested, not the whole entry.
 */
static bool awaits_drop(uintptr_t start, uintptr_t end)
{
    const struct range *range = LIST_FIRST(&dead);
    while (range && (range->end <= start || range->start >= end))
        range = LIST_NEXT(range, link);
    return range != NULL;
}

bool pd_ofi_ranges_valid(const void *addr, size_t len)
{
    const uintptr_t start = (uintptr_t)addr, end = start + len;
    enter();
    just_refused = false;
    struct range *const range = find(start, end);
    const bool valid = drop ? !awaits_drop(start, end) : range && range->state == LIVE;
    if (range)
        range->recent = true;
    if (valid) {
        counts.hits++;
    } else {
        counts.stale++;
        ensure_thread(); /* a forked child has none yet */
    }
    leave();
    return valid;
}

void pd_ofi_ranges_await_drop(void)
{
    pthread_mutex_lock(&drop_lock);
    pthread_mutex_unlock(&drop_lock);
}

void pd_ofi_ranges_forget_all(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < used; i++)
        retire(&ranges[i]);
    pthread_mutex_unlock(&lock);
}

void pd_ofi_ranges_count(struct pindown_libfabric_monitor_stats *stats)
{
    pthread_mutex_lock(&lock);
    *stats = counts;
    stats->watches = live;
    pthread_mutex_unlock(&lock);
}

/*
 * drop_lock is held across fork(), or a child could inherit libfabric's lock from a drop in
 * progress, and never get it.
 */
static void before_fork(void)
{
    pthread_mutex_lock(&drop_lock);
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&drop_lock);
}

/* No callback tells a child that its inherited watches are dead. */
static void after_fork_in_child(void)
{
    has_thread = false;
    sem_init(&wake, 0, 0);
    for (size_t word = 0; word * 64 < used; word++)
        atomic_store_explicit(&released_bits[word], UINT64_MAX, memory_order_relaxed);
    atomic_store_explicit(&any_released, true, memory_order_relaxed);
    after_fork();
}

int pd_ofi_ranges_open(uint32_t monitor, pd_ofi_drop_fn *drop_range)
{
    static bool prepared;
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = released};
    const int error = pindown_watcher_open(&options, &watcher);
    if (error)
        return error;
    drop = drop_range;

    sem_init(&wake, 0, 0);
    prepared = prepared || pthread_atfork(before_fork, after_fork, after_fork_in_child) == 0;
    if (prepared)
        return 0;
    pd_ofi_ranges_close();
    return pindown_fail(-ENOMEM, "no memory for fork handlers");
}

void pd_ofi_ranges_close(void)
{
    pindown_watcher_close(watcher);
    watcher = NULL;
}
