/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    BUFFER_PAGES = 8,
    ROUNDS = 3, /* a monitor must also see a range's second release, and its third */
    SETTLE_TRIES = 500,
    SETTLE_STEP_US = 2000,
};

const struct way *way_at(size_t index)
{
    static const struct way *const lists[] = {mapping_ways, advice_ways,  heap_ways,    raw_ways,
                                              shared_ways,  runtime_ways, threaded_ways};
    for (size_t i = 0; i < sizeof lists / sizeof(const struct way *); i++)
        for (const struct way *way = lists[i]; way->name; way++)
            if (index-- == 0)
                return way;
    return NULL;
}

const struct way *way_named(const char *name)
{
    const struct way *way;
    for (size_t i = 0; (way = way_at(i)) && strcmp(way->name, name) != 0; i++)
        continue;
    return way;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {
        [VERDICT_CAUGHT] = "caught", [VERDICT_NOT_CACHED] = "not cached",
        [VERDICT_STALE] = "stale",   [VERDICT_UNAVAILABLE] = "not available",
        [VERDICT_ERROR] = "error",
    };
    return names[verdict];
}

void trial_end(struct trial *trial, enum verdict verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(trial->outcome.detail, sizeof trial->outcome.detail, format, args);
    va_end(args);
    trial->outcome.verdict = verdict;
    longjmp(trial->escape, 1);
}

void trial_need(struct trial *trial, bool worked, const char *call)
{
    if (!worked)
        trial_end(trial, VERDICT_UNAVAILABLE, "%s: %s", call, strerror(errno));
}

char *trial_map(struct trial *trial)
{
    const size_t len = BUFFER_PAGES * trial->page;
    char *const fenced = mmap(NULL, len + 2 * trial->page, PROT_NONE, ANONYMOUS, -1, 0);
    trial_need(trial, fenced != MAP_FAILED, "mmap");
    trial_need(trial, mprotect(fenced + trial->page, len, READ_WRITE) == 0, "mprotect");
    return fenced + trial->page;
}

void trial_refill(struct trial *trial, char *addr, size_t len)
{
    if (raw_mmap(addr, len, ANONYMOUS | MAP_FIXED_NOREPLACE) != addr)
        trial_end(trial, VERDICT_ERROR, "cannot map the released addresses: %s", strerror(errno));
}

bool trial_narrow(struct trial *trial, void *addr, size_t len)
{
    const uintptr_t old_start = (uintptr_t)trial->addr, old_end = old_start + trial->len;
    const uintptr_t new_start = (uintptr_t)addr, new_end = new_start + len;
    const uintptr_t start = old_start > new_start ? old_start : new_start;
    const uintptr_t end = old_end < new_end ? old_end : new_end;
    if (start + 2 * trial->page > end)
        return false;
    trial->addr = (char *)start;
    trial->len = end - start;
    return true;
}

pthread_t trial_start_thread(struct trial *trial, size_t stack_size, void *(*run)(void *),
                             void *arg)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    pthread_t thread;
    const int error = pthread_create(&thread, &attributes, run, arg);
    pthread_attr_destroy(&attributes);
    errno = error;
    trial_need(trial, error == 0, "pthread_create");
    return thread;
}

int trial_use(const struct trial *trial, void *addr, size_t len)
{
    /* The control caches whatever it can, to show that the pages really are replaced. */
    const bool control = trial->setup->monitor == PINDOWN_MONITOR_MANUAL;
    const struct pindown_request request = {
        .size = sizeof request,
        .addr = addr,
        .len = len,
        .access = trial->device->access,
        .flags = trial->setup->request_flags | (control ? PINDOWN_REQUEST_SHARED : 0),
    };
    struct pindown_ref *ref;
    int result = request.flags ? pindown_get_ex(trial->device->cache, &request, &ref)
                               : pindown_get(trial->device->cache, addr, len, request.access, &ref);
    if (result)
        return result;
    result = device_sees_new_bytes(trial->device, ref, addr, len);
    pindown_put(ref);
    return result;
}

static struct pindown_stats read_stats(const struct trial *trial)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(trial->device->cache, &stats);
    return stats;
}

uint64_t trial_races(const struct trial *trial)
{
    return read_stats(trial).uncached[PINDOWN_UNCACHED_RACE];
}

enum verdict trial_verdict_for(const struct trial *trial, int error)
{
    /* A device may be at the lock limit, or unable to pin this kind of memory at all. */
    const bool refused = (error == -ENOMEM || error == -EFAULT) && read_stats(trial).failed_pins;
    return refused ? VERDICT_UNAVAILABLE : VERDICT_ERROR;
}

static bool sees_new_bytes(struct trial *trial, void *addr, size_t len)
{
    const int result = trial_use(trial, addr, len);
    if (result < 0)
        trial_end(trial, trial_verdict_for(trial, result), "%s", pindown_last_error());
    return result;
}

static bool is_hit(struct trial *trial, void *addr, size_t len)
{
    const uint64_t hits = read_stats(trial).hits;
    if (!sees_new_bytes(trial, addr, len))
        trial_end(trial, VERDICT_STALE, "wrong bytes from a buffer that was left alone");
    return read_stats(trial).hits > hits;
}

/* A monitor may distrust a range for a moment after it was released. */
static bool becomes_hit(struct trial *trial, void *addr, size_t len)
{
    for (unsigned i = 0; i < SETTLE_TRIES; i++) {
        const uint64_t races = trial_races(trial);
        is_hit(trial, addr, len);
        if (is_hit(trial, addr, len))
            return true;
        if (trial_races(trial) == races)
            break;
        usleep(SETTLE_STEP_US);
    }
    return false;
}

/* Returns whether the buffer was cached before each replacement. */
static bool run_rounds(struct trial *trial)
{
    if (trial->way->prepare)
        trial->way->prepare(trial);
    bool cached = true;
    while (trial->outcome.rounds < ROUNDS && !trial->outcome.stale_rounds) {
        cached &= becomes_hit(trial, trial->addr, trial->len);
        trial->way->replace(trial);
        trial->outcome.rounds++;
        trial->outcome.stale_rounds += !sees_new_bytes(trial, trial->addr, trial->len);
    }
    return cached;
}

static bool run_threads(struct trial *trial)
{
    const uint64_t hits = read_stats(trial).hits;
    trial->way->replace(trial);
    return read_stats(trial).hits > hits;
}

static const char *commonest_reason(const struct pindown_stats *stats)
{
    enum pindown_uncached most = 0;
    for (enum pindown_uncached reason = 0; pindown_uncached_name(reason); reason++)
        if (stats->uncached[reason] > stats->uncached[most])
            most = reason;
    return stats->uncached[most] ? pindown_uncached_name(most) : "invalidated";
}

static void judge(struct trial *trial)
{
    const struct setup *const setup = trial->setup;
    const struct pindown_options options = {.size = sizeof options, .monitor = setup->monitor};
    if (trial->way->threaded && trial->way->prepare)
        trial->way->prepare(trial);
    const int error = setup->open(setup->device_name, &options, &trial->device);
    if (error)
        trial_end(trial, error == -ENODEV || error == -ENOSYS ? VERDICT_UNAVAILABLE : VERDICT_ERROR,
                  "%s", pindown_last_error());

    char *const bystander = trial_map(trial);
    becomes_hit(trial, bystander, trial->page);
    trial->addr = trial_map(trial);
    trial->len = BUFFER_PAGES * trial->page;
    const bool cached = trial->way->threaded ? run_threads(trial) : run_rounds(trial);
    trial->outcome.bystander_hit = is_hit(trial, bystander, trial->page);

    const struct pindown_stats stats = read_stats(trial);
    trial->outcome.hits = stats.hits;
    if (trial->outcome.stale_rounds)
        trial->outcome.verdict = VERDICT_STALE;
    else if (!cached)
        trial_end(trial, VERDICT_NOT_CACHED, "%s", commonest_reason(&stats));
}

/* Apart from way_run(), so that no local variable changes between setjmp and longjmp. */
__attribute__((noinline)) static void judge_until_end(struct trial *trial)
{
    if (setjmp(trial->escape) == 0)
        judge(trial);
}

struct outcome way_run(const struct way *way, const struct setup *setup)
{
    struct trial trial = {.way = way, .setup = setup, .page = (size_t)sysconf(_SC_PAGESIZE)};
    judge_until_end(&trial);
    /* An exit frees pins only some time later, and the next trial shares the lock limit. */
    if (trial.device && trial.device->close(trial.device) &&
        trial.outcome.verdict < VERDICT_STALE) {
        trial.outcome.verdict = VERDICT_ERROR;
        snprintf(trial.outcome.detail, sizeof trial.outcome.detail, "%s", pindown_last_error());
    }
    return trial.outcome;
}
