/* SPDX-License-Identifier: MIT */
/* Counts replies, and keeps their latencies in a logarithmic histogram. */
#include "tally.h"

static size_t bucket_of(uint64_t ns)
{
    const int shift = 63 - __builtin_clzll(ns | 1U << BUCKET_BITS) - BUCKET_BITS;
    return ((size_t)shift << BUCKET_BITS) + (size_t)(ns >> shift);
}

static uint64_t top_of(size_t bucket)
{
    const size_t shift = bucket >> BUCKET_BITS ? (bucket >> BUCKET_BITS) - 1 : 0;
    return ((uint64_t)(bucket - (shift << BUCKET_BITS) + 1) << shift) - 1;
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

void tally_reply(struct lane_tally *lane, uint64_t bytes, uint64_t ns)
{
    lane->replies++;
    lane->bytes += bytes;
    lane->latencies[bucket_of(ns)]++;
    lane->slowest_ns = larger(lane->slowest_ns, ns);
}

static void add_counts(struct cache_counts *sum, const struct cache_counts *part)
{
    sum->hits += part->hits;
    sum->misses += part->misses;
    sum->invalidations += part->invalidations;
    sum->evictions += part->evictions;
    sum->pins += part->pins;
    sum->unpins += part->unpins;
}

void tally_cache(struct cache_counts *counts, struct pindown_cache *cache)
{
    struct pindown_stats now = {.size = sizeof now};
    if (pindown_stats(cache, &now) == 0)
        add_counts(counts, &(struct cache_counts){now.hits, now.misses, now.invalidations,
                                                  now.evictions, now.pins, now.unpins});
}

void tally_merge(struct tally *sum, const struct tally *part)
{
    for (enum lane lane = 0; lane < LANES; lane++) {
        struct lane_tally *const to = &sum->lanes[lane];
        const struct lane_tally *const from = &part->lanes[lane];
        to->requests += from->requests;
        to->replies += from->replies;
        to->bytes += from->bytes;
        to->slowest_ns = larger(to->slowest_ns, from->slowest_ns);
        for (size_t i = 0; i < BUCKETS; i++)
            to->latencies[i] += from->latencies[i];
    }
    sum->exits += part->exits;
    add_counts(&sum->cache, &part->cache);
}

uint64_t tally_percentile(const struct lane_tally *lane, unsigned thousandths)
{
    const uint64_t rank = (lane->replies * thousandths + 999) / 1000;
    uint64_t seen = 0;
    for (size_t i = 0; i < BUCKETS && top_of(i) < lane->slowest_ns; i++) {
        seen += lane->latencies[i];
        if (seen >= rank)
            return top_of(i);
    }
    return lane->slowest_ns;
}
