/* SPDX-License-Identifier: MIT */
#include "patterns.h"

#include "null_backend.h"
#include "samples.h"

#include <err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
enum { ALL_RIGHTS = 15, BLOCK = 64 << 10 };

const struct pattern patterns[PATTERNS] = {
    {"917,504 plain gets on slices of a memfd pool", 896 * MIB, 917504, .shared = true,
     .access = {PINDOWN_LOCAL_WRITE, PINDOWN_LOCAL_WRITE}},
    {"200,000 blocks of a 4 GiB pool, with fewer rights", 4096 * MIB, 200000,
     .access = {ALL_RIGHTS, PINDOWN_LOCAL_WRITE | PINDOWN_REMOTE_READ}},
    {"2,048 slices of a pool under fork marks", 128 * MIB, 2048, .fork_marks = true,
     .access = {PINDOWN_LOCAL_WRITE, PINDOWN_LOCAL_WRITE}},
    {"20,000 remote-read windows within 3 MiB", 3 * MIB, 20000, .windows = true},
};

char *pattern_map(size_t size, bool shared)
{
    const int file = shared ? memfd_create("pool", 0) : -1;
    char *const pool = shared && ftruncate(file, (off_t)size) != 0
                           ? MAP_FAILED
                           : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                  shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    if (pool == MAP_FAILED)
        err(EXIT_FAILURE, "cannot map a pool of %zu bytes", size);
    return pool;
}

struct pindown_stats pattern_run(const struct pattern *pattern, struct pindown_cache *cache,
                                 bool with_arena)
{
    const size_t size = pattern->pool_size;
    char *const pool = pattern_map(size, pattern->shared);
    const struct pindown_request whole = {sizeof whole, pool, size, pattern->access[0], 0};
    struct pindown_arena *arena = NULL;
    struct pindown_ref *held = NULL, *ref;
    if (!pattern->windows)
        need(with_arena ? pindown_arena_add(cache, &whole, &arena)
                        : pindown_get_ex(cache, &whole, &held));
    uint64_t seed = 1;
    for (size_t i = 0; i < pattern->gets; i++) {
        const size_t len = pattern->windows ? 128 * KIB + next_random(&seed) % (128 * KIB) : BLOCK;
        const size_t at = pattern->windows ? next_random(&seed) % (size - len)
                                           : next_random(&seed) % (size / BLOCK) * BLOCK;
        const unsigned access = (unsigned)next_random(&seed) & pattern->access[1];
        need(pindown_get(cache, pool + at, len, pattern->windows ? PINDOWN_REMOTE_READ : access,
                         &ref));
        pindown_put(ref);
    }
    struct pindown_stats stats = {.size = sizeof stats};
    need(pindown_stats(cache, &stats));
    pindown_put(held);
    need(pindown_arena_remove(arena));
    munmap(pool, size);
    return stats;
}
