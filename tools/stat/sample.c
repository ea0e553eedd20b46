/* SPDX-License-Identifier: MIT */
#include "sample.h"

#include <pindown/pindown.h>

#include <stdlib.h>
#include <string.h>

#include "cli.h"

char *sample_text(const char *text, size_t size)
{
    char *const raw = strndup(text, size);
    char *const printable = raw ? cli_printable(raw) : NULL;
    free(raw);
    return printable;
}

static int by_identity(const void *left, const void *right)
{
    const struct cache *const a = left, *const b = right;
    if (a->board != b->board)
        return a->board < b->board ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static uint64_t rise(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static struct counts since(const struct counts *now, const struct counts *before)
{
    struct counts recent = {
        .fast_hits = rise(now->fast_hits, before->fast_hits),
        .slow_hits = rise(now->slow_hits, before->slow_hits),
        .misses = rise(now->misses, before->misses),
        .evictions = rise(now->evictions, before->evictions),
        .invalidations = rise(now->invalidations, before->invalidations),
        .failed_pins = rise(now->failed_pins, before->failed_pins),
        .failed_unpins = rise(now->failed_unpins, before->failed_unpins),
    };
    for (size_t i = 0; i < PD_BOARD_REASONS; i++)
        recent.uncached[i] = rise(now->uncached[i], before->uncached[i]);
    return recent;
}

void sample_finish(struct sample *sample, const struct sample *previous)
{
    if (sample->count)
        qsort(sample->caches, sample->count, sizeof *sample->caches, by_identity);
    sample->seconds = previous ? (double)(sample->time_ns - previous->time_ns) / 1e9 : 0;
    for (size_t i = 0; i < sample->count; i++) {
        struct cache *const cache = &sample->caches[i];
        sample->copies += i == 0 || cache->board != sample->caches[i - 1].board;
        cache->copy = sample->copies;
        const struct cache *const before =
            previous && previous->count
                ? bsearch(cache, previous->caches, previous->count, sizeof *cache, by_identity)
                : NULL;
        cache->recent = before ? since(&cache->total, &before->total) : cache->total;
    }
}

void sample_free(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++) {
        const struct cache *const cache = &sample->caches[i];
        free(cache->monitor);
        free(cache->why);
        for (size_t line = 0; line < cache->warning_count; line++)
            free(cache->warnings[line]);
    }
    free(sample->caches);
    free(sample->command);
    *sample = (struct sample){0};
}

uint64_t counts_gets(const struct counts *counts)
{
    return counts->fast_hits + counts->slow_hits + counts->misses;
}

struct reason reason_of(unsigned uncached)
{
    static const char *const meanings[PD_BOARD_REASONS] = {
        [PINDOWN_UNCACHED_DISABLED] = "the monitor is disabled, or has stopped working",
        [PINDOWN_UNCACHED_EXACT] = "the program asked for an exact registration",
        [PINDOWN_UNCACHED_SHARED] = "shared or file memory that is neither checked nor trusted",
        [PINDOWN_UNCACHED_UNWATCHABLE] = "the kernel refused to monitor or describe the mapping",
        [PINDOWN_UNCACHED_RACE] = "a release, or another thread's pin, overtook the get",
        [PINDOWN_UNCACHED_MAP_COUNT] = "the process has too many mappings",
        [PINDOWN_UNCACHED_LOCK_LIMIT] = "no room in half of the lock limit",
        [PINDOWN_UNCACHED_FORK] = "a forked child would lack the pages",
        [PINDOWN_UNCACHED_INACCESSIBLE] = "probably a GPU's memory, with no adapter",
        [PINDOWN_UNCACHED_UNPROVED] = "device memory that its adapter cannot vouch for",
    };
    struct reason reason = {.meaning = meanings[uncached] ? meanings[uncached]
                                                          : "unknown to this version of pindown"};
    const char *const name = pindown_uncached_name(uncached);
    if (name)
        snprintf(reason.name, sizeof reason.name, "%s", name);
    else
        snprintf(reason.name, sizeof reason.name, "reason-%u", uncached);
    return reason;
}

struct fork_rule fork_rule_of(uint64_t number)
{
    static const struct fork_rule rules[PD_BOARD_FORKS] = {
        [PD_BOARD_FORK_UNKNOWN] = {"unknown", "unknown to this version of pindown"},
        [PD_BOARD_FORK_UNPINS] = {"unpins_idle",
                                  "unpins idle registrations first; held ones and arenas stay"},
        [PD_BOARD_FORK_KEPT_BY_BACKEND] = {"kept_by_backend",
                                           "keeps idle registrations, unless the program calls "
                                           "pindown_trim() first, as the Python package does"},
        [PD_BOARD_FORK_KEPT_BY_OPTION] = {"kept_by_option",
                                          "keeps idle registrations, as "
                                          "PINDOWN_OPTION_KEEP_AT_FORK asks; if a fork is slow, "
                                          "call pindown_trim() before it"},
    };
    return rules[number < PD_BOARD_FORKS ? number : PD_BOARD_FORK_UNKNOWN];
}
