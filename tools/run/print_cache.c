/* SPDX-License-Identifier: MIT */
#include "print_cache.h"

#include "verbs_cache/interface.h"

#include <inttypes.h>
#include <string.h>

/* The libraries whose caches --cache=remote switches off, by the start of a file's name. */
static const struct {
    const char *file, *library;
} with_a_cache[] = {
    {"libfabric.", "libfabric"}, {"libverbs-fi.", "libfabric"}, {"libuct_ib", "UCX"},
    {"libopen-pal", "Open MPI"}, {"mca_btl_", "Open MPI"},
};

static const char *library_that_registered(const json_t *finding)
{
    const json_t *const stack = json_object_get(json_object_get(finding, "registration"), "stack");
    const char *const file = base_name(text_of(json_array_get(stack, 0), "module"));
    for (size_t i = 0; i < sizeof with_a_cache / sizeof *with_a_cache; i++)
        if (strncmp(file, with_a_cache[i].file, strlen(with_a_cache[i].file)) == 0)
            return with_a_cache[i].library;
    return NULL;
}

static const char *library_at_fault(const json_t *processes)
{
    const char *library = NULL;
    for (size_t i = 0; !library && i < json_array_size(processes); i++) {
        const json_t *const findings = json_object_get(json_array_get(processes, i), "findings");
        for (size_t j = 0; !library && j < json_array_size(findings); j++)
            library = library_that_registered(json_array_get(findings, j));
    }
    return library;
}

static void print_work(const struct summary *summary)
{
    const uint64_t hits = summary->counts[COUNT_CACHE_HITS];
    const uint64_t served = hits + summary->counts[COUNT_CACHE_MISSES];
    if (served)
        headline(CLI_PLAIN,
                 "the cache saved %" PRIu64 " of the %" PRIu64 " registration%s that it served",
                 hits, served, plural(served));
    else if (summary->journal->cache)
        headline(CLI_YELLOW,
                 "--cache had no effect: no verbs registration was of a kind that it takes");
    for (size_t i = 0; i < json_array_size(summary->processes); i++) {
        const json_t *const process = json_array_get(summary->processes, i);
        const json_t *const warnings =
            json_object_get(json_object_get(process, "cache"), "warnings");
        for (size_t j = 0; j < json_array_size(warnings); j++)
            fprintf(stderr, "  in process %" PRIu64 ": %s\n", number_of(process, "pid"),
                    json_string_value(json_array_get(warnings, j)));
    }
}

static void print_advice(const struct summary *summary)
{
    const uint32_t in_force = summary->journal->cache;
    const char *const library = library_at_fault(summary->processes);
    const uint64_t local = in_force ? 0 : summary->counts[COUNT_LOCAL_REPEATS];
    const uint64_t remote = in_force == CACHE_REMOTE ? 0 : summary->counts[COUNT_REMOTE_REPEATS];
    if (library && in_force == CACHE_REMOTE)
        headline(CLI_BOLD,
                 "%s may still have its own cache on: unset the variables that control it",
                 library);
    else if (library)
        headline(
            CLI_BOLD,
            "try --cache=remote: it replaces the cache of %s, which made the stale registration",
            library);
    else if (remote)
        headline(CLI_BOLD,
                 "--cache=remote would save %" PRIu64
                 " %sregistration%s, if a remote key may outlive its deregistration",
                 local + remote, in_force ? "more " : "", plural(local + remote));
    else if (local)
        headline(CLI_BOLD, "--cache would save %" PRIu64 " registration%s", local, plural(local));
}

void print_cache(const struct summary *summary)
{
    print_work(summary);
    print_advice(summary);
    fflush(stderr);
}
