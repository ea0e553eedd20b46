/* SPDX-License-Identifier: MIT */
/*
 * What a hit on a slice of a GPU's pool costs beyond the driver's queries. The driver here is a
 * table of ids behind a mutex, since the stand-in for CUDA has no room for pools of this size.
 */
#include "null_backend.h"
#include "samples.h"

#include <pindown/adapter.h>

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)
enum { PIECES = 4096, SLICE = 64 << 10, IN_FLIGHT = 256, GETS = 1 << 16, TURNS = 100 };

static const struct row {
    const char *name;
    size_t pieces, piece_len;
    bool arena;
} rows[] = {
    {"one allocation of 80 GiB", 1, PIECES * 20 * MIB, false},
    {"an arena of 4,096 mappings of 20 MiB", PIECES, 20 * MIB, true},
    {"256 such mappings, with no arena", 256, 20 * MIB, false},
    {"4,096, with no arena", PIECES, 20 * MIB, false},
};

static const struct row *row;
static char *pool;
static uint64_t piece_ids[PIECES], queries;
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static __attribute__((noinline)) uint64_t query(const void *addr)
{
    const size_t piece = ((uintptr_t)addr - (uintptr_t)pool) / row->piece_len;
    pthread_mutex_lock(&driver_lock);
    queries++;
    const uint64_t id = piece < row->pieces ? piece_ids[piece] : 0;
    pthread_mutex_unlock(&driver_lock);
    return id;
}

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    const uint64_t id = query(addr);
    if (!id)
        return -ENOENT;
    *memory = (struct pindown_memory){pool + (id - 1) * row->piece_len,
                                      row->piece_len,
                                      {id},
                                      .kind = PINDOWN_MEMORY_OTHER,
                                      .flags = PINDOWN_MEMORY_REVOCABLE};
    return 0;
}

static int has_ids(void *ctx, const void *addr, const uint64_t ids[3])
{
    (void)ctx;
    return query(addr) == ids[0];
}

/* With no cache, it makes only the queries. Each turn has other slices than the one before. */
static double time_slices(struct pindown_cache *cache, uint64_t seed)
{
    const uint64_t slices = row->pieces * row->piece_len / SLICE;
    struct pindown_ref *refs[IN_FLIGHT] = {NULL};
    const double start = now_ns();
    for (size_t i = 0; i < GETS; i++) {
        const char *const addr = pool + (next_random(&seed) * slices >> 31) * SLICE;
        if (cache) {
            pindown_put(refs[i % IN_FLIGHT]);
            need(pindown_get(cache, addr, SLICE, 0, &refs[i % IN_FLIGHT]));
        } else {
            query(addr);
        }
    }
    const double ns = (now_ns() - start) / GETS;
    for (size_t i = 0; i < IN_FLIGHT; i++)
        pindown_put(refs[i]);
    return ns;
}

static void measure(void)
{
    const struct pindown_backend backend = {sizeof backend, pin_nothing, .unpin = unpin_nothing};
    const struct pindown_options options = {sizeof options, .max_bytes = SIZE_MAX};
    const struct pindown_adapter adapter = {sizeof adapter, identify, .has_ids = has_ids};
    const struct pindown_request all = {sizeof all, pool, .len = row->pieces * row->piece_len};
    struct pindown_cache *cache;
    struct pindown_arena *arena = NULL;
    need(pindown_open(&backend, NULL, &options, &cache));
    need(pindown_adapter_add(cache, &adapter, NULL));
    if (row->arena)
        need(pindown_arena_add(cache, &all, &arena));

    double hit = 1e9, bare = 1e9;
    uint64_t of_hits = 0;
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        const double without = time_slices(NULL, turn);
        queries = 0;
        const double with = time_slices(cache, turn);
        of_hits = queries;
        hit = with < hit ? with : hit;
        bare = without < bare ? without : bare;
    }
    struct pindown_stats stats = {.size = sizeof stats};
    need(pindown_stats(cache, &stats));
    if (stats.misses > row->pieces)
        errx(EXIT_FAILURE, "%s: the gets were not hits", row->name);
    printf("%-40s %8.1f %8.1f %8.1f %8.3f\n", row->name, hit, bare, hit - bare,
           (double)of_hits / GETS);
    if (arena)
        need(pindown_arena_remove(arena));
    need(pindown_close(cache));
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        fprintf(stderr, "Usage: %s\nTime hits on random slices of a device's pools.\n", argv[0]);
        return 2;
    }
    /* A driver aligns its addresses to a GPU's large pages. */
    char *const space =
        mmap(NULL, (PIECES + 1) * 20 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (space == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    pool = space + -(uintptr_t)space % (2 * MIB);
    for (size_t i = 0; i < PIECES; i++)
        piece_ids[i] = i + 1;
    printf("%-40s %8s %8s %8s %8s\n", "Nanoseconds for 64 KiB of", "hit", "query", "added",
           "queries");
    for (row = rows; row < rows + sizeof rows / sizeof *rows; row++)
        measure();
    return EXIT_SUCCESS;
}
