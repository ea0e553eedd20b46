/* SPDX-License-Identifier: MIT */
/* Prints a sample as JSON. json_pack() fails if one of its parts has, so none is ever left out. */
#include <pindown/pindown.h>

#include "cli.h"
#include "json_parts.h"
#include "print.h"

static json_int_t integer(uint64_t number)
{
    return number < INT64_MAX ? (json_int_t)number : INT64_MAX;
}

static json_t *limit_json(uint64_t limit)
{
    return limit == NO_LIMIT ? json_null() : json_integer(integer(limit));
}

static json_t *rate_json(uint64_t hits, uint64_t gets)
{
    return gets ? json_real((double)hits / (double)gets) : json_null();
}

static json_t *counts_json(const struct counts *counts)
{
    json_t *uncached = json_object();
    for (unsigned i = 0; i < PD_BOARD_REASONS; i++)
        if (counts->uncached[i])
            uncached = report_json_set(uncached, reason_of(i).name,
                                       json_integer(integer(counts->uncached[i])));
    const uint64_t gets = counts_gets(counts);
    return json_pack(
        "{s:I, s:I, s:I, s:I, s:o, s:o, s:o, s:o, s:I, s:I, s:I, s:I}", "gets", integer(gets),
        "fast_hits", integer(counts->fast_hits), "slow_hits", integer(counts->slow_hits), "misses",
        integer(counts->misses), "hit_rate", rate_json(counts->fast_hits + counts->slow_hits, gets),
        "fast_hit_rate", rate_json(counts->fast_hits, gets), "slow_hit_rate",
        rate_json(counts->slow_hits, gets), "uncached", uncached, "evictions",
        integer(counts->evictions), "invalidations", integer(counts->invalidations), "failed_pins",
        integer(counts->failed_pins), "failed_unpins", integer(counts->failed_unpins));
}

static json_t *usage_json(uint64_t used, uint64_t limit)
{
    return json_pack("{s:I, s:o}", "used", integer(used), "limit", limit_json(limit));
}

static json_t *pinned_json(const struct cache *cache)
{
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o}", "bytes", usage_json(cache->bytes, cache->max_bytes),
        "host_bytes", usage_json(cache->bytes - cache->device_bytes, cache->max_host_bytes),
        "device_bytes", usage_json(cache->device_bytes, cache->max_device_bytes), "budget",
        cache->budget == NO_LIMIT ? json_null() : usage_json(cache->budget_used, cache->budget),
        "regions", usage_json(cache->regions, cache->max_regions));
}

static json_t *cache_json(const struct cache *cache, bool with_recent)
{
    json_t *warnings = json_array();
    for (size_t i = 0; i < cache->warning_count; i++)
        warnings = report_json_append(warnings, json_string(cache->warnings[i]));
    return json_pack("{s:I, s:i, s:s, s:s, s:o, s:o, s:o, s:s, s:o}", "id", integer(cache->serial),
                     "copy", (int)cache->copy, "monitor", cache->monitor, "why", cache->why,
                     "total", counts_json(&cache->total), "recent",
                     with_recent ? counts_json(&cache->recent) : json_null(), "pinned",
                     pinned_json(cache), "fork", cache->at_fork.name, "warnings", warnings);
}

int stat_print_json(const struct sample *sample, bool on_one_line)
{
    const bool repeated = sample->seconds > 0;
    json_t *caches = json_array();
    for (size_t i = 0; i < sample->count; i++)
        caches = report_json_append(caches, cache_json(&sample->caches[i], repeated));
    json_t *const root =
        json_pack("{s:s, s:i, s:s, s:o, s:o}", "version", PINDOWN_VERSION, "pid", (int)sample->pid,
                  "command", sample->command, "seconds",
                  repeated ? json_real(sample->seconds) : json_null(), "caches", caches);
    if (!root)
        return cli_error("no memory for the report");
    json_dumpf(root, stdout,
               JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12) | JSON_INDENT(on_one_line ? 0 : 2));
    putchar('\n');
    json_decref(root);
    return CLI_OK;
}
