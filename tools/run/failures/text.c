/* SPDX-License-Identifier: MIT */
/* A failure is explained at once, since a job that cannot register often hangs and is killed. */
#include "text.h"

#include "../print.h"
#include "../report.h"
#include "json.h"

#include <inttypes.h>

static struct cli_size_text size_of(const json_t *object, const char *key)
{
    return cli_format_size(number_of(object, key));
}

/* The frames of a stack from the first in which another differs. */
static json_t *frames_apart(const json_t *stack, const json_t *other)
{
    json_t *const frames = json_array();
    for (size_t i = 0; i < json_array_size(stack); i++)
        if (json_array_size(frames) ||
            !json_equal(json_array_get(stack, i), json_array_get(other, i)))
            json_array_append(frames, json_array_get(stack, i));
    return frames;
}

/* Sites that register through one function of the program's are told apart by its callers. */
static void print_site(const json_t *sites, size_t index, const char *program)
{
    const json_t *const site = json_array_get(sites, index);
    const json_t *const stack = json_object_get(site, "stack");
    json_t *const place = stack_text(site, program);
    fprintf(stderr, "      %s in %" PRIu64 " registration%s at %s", size_of(site, "bytes").text,
            number_of(site, "count"), plural(number_of(site, "count")), json_string_value(place));
    for (size_t i = 0; i < json_array_size(sites); i++) {
        const json_t *const other = json_array_get(sites, i);
        json_t *const other_place = stack_text(other, program);
        const bool alike = i != index && json_equal(place, other_place);
        json_decref(other_place);
        if (!alike)
            continue;
        json_t *const rest =
            json_pack("{s:o}", "stack", frames_apart(stack, json_object_get(other, "stack")));
        json_t *const caller = stack_text(rest, program);
        fprintf(stderr, ", by way of %s", json_string_value(caller));
        json_decref(caller);
        json_decref(rest);
        break;
    }
    fputc('\n', stderr);
    json_decref(place);
}

static void print_holders(const json_t *lock, const char *program)
{
    const json_t *const sites = json_object_get(lock, "sites");
    const json_t *const processes = json_object_get(lock, "processes");
    fprintf(stderr, "    the limit is %s for the %s, and this call needs %s\n",
            size_of(lock, "limit").text, text_of(lock, "charged_to"), size_of(lock, "needed").text);
    fprintf(stderr, "    this process holds %s\n", size_of(lock, "own").text);
    for (size_t i = 0; i < json_array_size(sites); i++)
        print_site(sites, i, program);
    if (json_array_size(processes))
        fprintf(stderr, "    the user's other processes hold %s\n", size_of(lock, "others").text);
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *const process = json_array_get(processes, i);
        fprintf(stderr, "      %s in %s (process %" PRIu64 ")\n", size_of(process, "bytes").text,
                text_of(process, "name"), number_of(process, "pid"));
    }
}

static void print_failure(const json_t *failure, int pid, const char *program)
{
    const json_t *const range = json_object_get(failure, "range");
    const json_t *const lock = json_object_get(failure, "lock_limit");
    if (number_of(failure, "errno"))
        headline(CLI_YELLOW, "%s failed in %s (process %d): %s (errno %d)",
                 text_of(failure, "call"), base_name(program), pid, text_of(failure, "error"),
                 (int)number_of(failure, "errno"));
    else
        headline(CLI_YELLOW, "%s failed in %s (process %d), with no errno",
                 text_of(failure, "call"), base_name(program), pid);
    if (range) {
        const uint64_t len = number_of(range, "len"); /* JSON's integers end at INT64_MAX */
        fprintf(stderr, "  %" PRIu64 "%s byte%s at %s", len, len == INT64_MAX ? " or more" : "",
                plural(len), text_of(range, "addr"));
        if (number_of(failure, "buffers") > 1)
            fprintf(stderr, ", at index %" PRIu64 " of the call's %" PRIu64 " buffers",
                    number_of(failure, "buffer"), number_of(failure, "buffers"));
        fputc('\n', stderr);
    }
    print_stack(failure);
    fprintf(stderr, "  cause: %s\n", text_of(failure, "reason"));
    if (lock)
        print_holders(lock, program);
    if (lock && says(failure, "cause", "unknown"))
        fputs(
            "    That fits, but Linux also charges what is not counted here: all of a huge page,\n"
            "    processes that cannot be seen, and in some versions the rings themselves.\n",
            stderr);
    if (*text_of(failure, "remedy"))
        fprintf(stderr, "  remedy: %s\n", text_of(failure, "remedy"));
    fputc('\n', stderr);
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = hash * 131 + (unsigned char)*text;
    return hash;
}

/* A failure is explained once, even if every rank of a job has it. */
static bool is_due(struct failure_log *log, const json_t *failure)
{
    if (says(failure, "cause", "probe") || log->explained > MAX_EXPLAINED)
        return false;
    const json_t *const stack = json_object_get(failure, "stack");
    uint64_t hash = hash_text(number_of(failure, "errno"), text_of(failure, "cause"));
    for (size_t i = 0; i < json_array_size(stack); i++)
        hash = hash_text(hash, text_of(json_array_get(stack, i), "address"));
    for (unsigned i = 0; i < log->explained; i++)
        if (log->hashes[i] == hash)
            return false;
    if (log->explained++ == MAX_EXPLAINED) {
        cli_note("further failed registrations are only counted; --json explains them all");
        return false;
    }
    log->hashes[log->explained - 1] = hash;
    return true;
}

void announce_failures(const struct journal *journal, struct failure_log *log,
                       bool changed[MAX_PROCESSES])
{
    const uint32_t end = report_rows(&journal->failures.claimed, MAX_FAILURES);
    for (uint32_t i = 1; i < end; i++) {
        const uint32_t process = journal->failures.rows[i].process;
        if (log->announced[i] || !process || process >= MAX_PROCESSES)
            continue;
        log->announced[i] = changed[process] = true;
        json_t *const failure = failure_json(journal, i);
        json_t *const program = report_text(journal, journal->processes[process].program);
        if (is_due(log, failure))
            print_failure(failure, journal->processes[process].pid, json_string_value(program));
        json_decref(program);
        json_decref(failure);
    }
}

static void add_count(json_t *counts, const json_t *failure, const char *program)
{
    json_t *const place = stack_text(failure, program);
    json_t *const label = json_sprintf("%s at %s: %s", text_of(failure, "call"),
                                       json_string_value(place), text_of(failure, "cause"));
    const char *const key = json_string_value(label);
    json_object_set_new(counts, key, number(number_of(counts, key) + number_of(failure, "count")));
    json_decref(label);
    json_decref(place);
}

static void print_counts(json_t *counts)
{
    if (json_object_size(counts))
        headline(CLI_BOLD, "failed registrations");
    void *at = json_object_iter(counts);
    for (unsigned shown = 0; at && shown < MAX_EXPLAINED; shown++) {
        const char *const label = json_object_iter_key(at);
        fprintf(stderr, "  %8" PRIu64 "  %s\n", number_of(counts, label), label);
        at = json_object_iter_next(counts, at);
    }
    if (at)
        fprintf(stderr, "    and %zu more; --json has them all\n",
                json_object_size(counts) - MAX_EXPLAINED);
}

void print_failure_summary(const json_t *processes)
{
    json_t *const counts = json_object();
    uint64_t probes = 0;
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *const process = json_array_get(processes, i);
        const json_t *const failures = json_object_get(process, "failures");
        for (size_t j = 0; j < json_array_size(failures); j++) {
            const json_t *const failure = json_array_get(failures, j);
            if (says(failure, "cause", "probe"))
                probes += number_of(failure, "count");
            else
                add_count(counts, failure, text_of(process, "program"));
        }
    }
    print_counts(counts);
    json_decref(counts);
    if (probes)
        headline(CLI_PLAIN,
                 "%" PRIu64 " failed call%s only tested for dma-buf support (not an error)", probes,
                 plural(probes));
}
