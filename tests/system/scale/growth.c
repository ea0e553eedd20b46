/* SPDX-License-Identifier: MIT */
/* The measurements that growth.h declares. */
#include "growth.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

enum { FIXED_KIB = 4096, SLACK_MS = 300 };

struct cost {
    double cpu_ms;
    long kib, mappings;
};

static _Atomic size_t pins, live;
static struct cost *cost;
static struct pindown_options options;

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    *handle = req->addr;
    pins++;
    live++;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    live--;
    return 0;
}

size_t counted_pins(void)
{
    return pins;
}

size_t counted_live(void)
{
    return live;
}

struct pindown_cache *counting_open_with(const struct pindown_options *given)
{
    const struct pindown_backend backend = {.size = sizeof backend, .pin = pin, .unpin = unpin};
    struct pindown_cache *cache;
    CHECK_OK(pindown_open(&backend, NULL, given ? given : &options, &cache));
    return cache;
}

struct pindown_cache *counting_open(int monitor)
{
    /* The fixture is opened only to skip the test where the monitor is not available. */
    struct fixture fixture = {.pins_nothing = true};
    fixture_open(&fixture, monitor);
    options = fixture.options;
    options.max_bytes = options.max_regions = SIZE_MAX;
    struct pindown_cache *const cache = counting_open_with(NULL);
    fixture_close(&fixture);
    return cache;
}

struct pindown_ref *hold(struct pindown_cache *cache, void *addr, size_t len)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, addr, len, 0, &ref));
    return ref;
}

bool touch(struct pindown_cache *cache, void *addr, size_t len)
{
    const size_t before = pins;
    pindown_put(hold(cache, addr, len));
    return pins == before;
}

uint64_t uncached(struct pindown_cache *cache, enum pindown_uncached reason)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(cache, &stats));
    return stats.uncached[reason];
}

static double cpu_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static long resident_kib(void)
{
    return (long)read_number("/proc/self/status", "RssAnon:");
}

void note_peak(void)
{
    cost->cpu_ms += cpu_ms();
    cost->kib += resident_kib();
    cost->mappings += (long)count_mappings();
    cost->cpu_ms -= cpu_ms();
}

static struct cost measure(const struct workload *workload, int monitor, size_t size)
{
    cost = mmap(NULL, sizeof *cost, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(cost != MAP_FAILED);
    const pid_t child = child_start();
    if (child == 0) {
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
        struct pindown_cache *const cache = counting_open(monitor);
        *cost = (struct cost){0, -resident_kib(), -(long)count_mappings()};
        cost->cpu_ms = -cpu_ms();
        workload->run(cache, size);
        CHECK_OK(pindown_close(cache));
        cost->cpu_ms += cpu_ms();
        CHECK_EQ(live, 0);
        child_done();
    }
    child_wait(child);
    printf("    %9zu %s: %8.1f ms of CPU, %7ld KiB, %ld mappings\n", size, workload->unit,
           cost->cpu_ms, cost->kib, cost->mappings);
    CHECK_OP(cost->kib, <=, FIXED_KIB + size * workload->bytes_per_unit / 1024);
    return *cost;
}

void measure_growth(const struct workload *workload, int monitor)
{
    const char *const factor = getenv("TEST_SIZE_FACTOR");
    const size_t size = (size_t)((double)workload->size * (factor ? strtod(factor, NULL) : 1));
    if (getenv("TEST_NO_MAPS_QUERY"))
        deny_maps_query();
    const struct cost small = measure(workload, monitor, size / 10);
    const struct cost large = measure(workload, monitor, size);
    /* Linear is 10 and quadratic is 100. The rest is room for CPU caches and a busy machine. */
    CHECK_OP(large.cpu_ms, <=, 40 * small.cpu_ms + SLACK_MS);
}
