/* SPDX-License-Identifier: MIT */
/* What clients have done. Each adds to a tally of its own, in memory shared with the parent. */
#ifndef STRESS_TALLY_H
#define STRESS_TALLY_H

#include "wire.h"

/* 32 buckets for each power of two, so a percentile is at most about 3% too high. */
enum { BUCKET_BITS = 5, BUCKETS = (64 - BUCKET_BITS + 1) << BUCKET_BITS };

struct cache_counts {
    uint64_t hits, misses, invalidations, evictions, pins, unpins;
};

struct lane_tally {
    uint64_t requests, replies, bytes, slowest_ns;
    uint64_t latencies[BUCKETS];
};

struct tally {
    struct lane_tally lanes[LANES];
    uint64_t exits;
    struct cache_counts cache;
};

void tally_reply(struct lane_tally *lane, uint64_t bytes, uint64_t ns);
void tally_cache(struct cache_counts *counts, struct pindown_cache *cache);
void tally_merge(struct tally *sum, const struct tally *part);

/* The latency that this many thousandths of the replies did not exceed. */
uint64_t tally_percentile(const struct lane_tally *lane, unsigned thousandths);

#endif
