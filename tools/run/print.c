/* SPDX-License-Identifier: MIT */
/* Formats findings and the summary from the JSON that report.c makes. */
#include "print.h"

#include "cli.h"
#include "report.h"

#include <pindown/pindown.h>

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { TOP_SITES = 5, MAX_LISTED = 10 };

const char *text_of(const json_t *object, const char *key)
{
    const char *const text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t number_of(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

bool says(const json_t *object, const char *key, const char *text)
{
    return strcmp(text_of(object, key), text) == 0;
}

const char *base_name(const char *path)
{
    const char *const slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

struct time_text {
    char text[32];
};

static struct time_text format_time(uint64_t ns)
{
    struct time_text time;
    const double value = (double)ns;
    if (ns < 1000000)
        snprintf(time.text, sizeof time.text, "%.1f us", value / 1e3);
    else if (ns < 1000000000)
        snprintf(time.text, sizeof time.text, "%.1f ms", value / 1e6);
    else
        snprintf(time.text, sizeof time.text, "%.2f s", value / 1e9);
    return time;
}

void headline(enum cli_style style, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%spindown run: ", cli_style(stderr, style));
    vfprintf(stderr, format, args);
    fprintf(stderr, "%s\n", cli_style(stderr, CLI_PLAIN));
    va_end(args);
}

/* Returns "function file:line", or the module and the address where the line is not known. */
static json_t *frame_text(const json_t *frame, bool short_paths)
{
    const char *const function = text_of(frame, "function");
    const char *const file = text_of(frame, "file"), *const module = text_of(frame, "module");
    const char *const gap = *function ? " " : "";
    if (*file)
        return json_sprintf("%s%s%s:%" PRIu64, function, gap, short_paths ? base_name(file) : file,
                            number_of(frame, "line"));
    return json_sprintf("%s%s(%s%s%s)", function, gap, short_paths ? base_name(module) : module,
                        *module ? "+" : "", text_of(frame, "address"));
}

void print_stack(const json_t *event)
{
    const json_t *const stack = json_object_get(event, "stack");
    for (size_t i = 0; i < json_array_size(stack); i++) {
        const json_t *const frame = json_array_get(stack, i);
        json_t *const text = frame_text(frame, false);
        fprintf(stderr, "    #%-2zu %s\n", i, json_string_value(text));
        json_decref(text);
    }
    if (!json_array_size(stack))
        fputs(says(event, "seen_by", "userfaultfd")
                  ? "    no stack: userfaultfd reported the release, and no libc hook saw it\n"
                  : "    no stack\n",
              stderr);
}

static void print_event(const char *verb, const json_t *event)
{
    const json_t *const range = json_object_get(event, "range");
    const char *const advice = text_of(event, "advice");
    fprintf(stderr, "  %s%s by %s%s%s%s:%s %" PRIu64 " bytes at %s\n", cli_style(stderr, CLI_BOLD),
            verb, text_of(event, "call"), *advice ? "(" : "", advice, *advice ? ")" : "",
            cli_style(stderr, CLI_PLAIN), number_of(range, "len"), text_of(range, "addr"));
    print_stack(event);
}

void print_finding(const json_t *finding, int pid, const char *program)
{
    const json_t *const use = json_object_get(finding, "use");
    const uint64_t key = number_of(finding, "key");
    char name[40];
    if (strncmp(text_of(use, "call"), "IORING_", 7) == 0)
        snprintf(name, sizeof name, "buffer index %" PRIu64, key);
    else
        snprintf(name, sizeof name, "%s 0x%" PRIx64,
                 says(finding, "kind", "local") ? "lkey" : "rkey", key);
    headline(CLI_RED, "stale registration in %s (process %d), %s", base_name(program), pid, name);
    print_event(says(finding, "kind", "offered")    ? "offered to a peer"
                : says(finding, "kind", "returned") ? "taken from a cache"
                                                    : "used",
                use);
    print_event("released", json_object_get(finding, "release"));
    print_event("registered", json_object_get(finding, "registration"));
    fputc('\n', stderr);
    fflush(stderr);
}

/* The inline wrappers of a library's header say nothing about who called. */
static bool names_caller(const json_t *frame)
{
    const char *const file = text_of(frame, "file");
    return !strstr(file, "/include/infiniband/") && !strstr(file, "/include/rdma/");
}

/* A stack in one line: where the call was made, and the program's own code that led there. */
json_t *stack_text(const json_t *event, const char *program)
{
    const json_t *const stack = json_object_get(event, "stack");
    const json_t *top = NULL, *own = NULL;
    for (size_t i = 0; !own && i < json_array_size(stack); i++) {
        const json_t *const frame = json_array_get(stack, i);
        if (!names_caller(frame))
            continue;
        top = top ? top : frame;
        own = says(frame, "module", program) ? frame : NULL;
    }
    if (!top)
        return json_string("(no stack)");
    json_t *const first = frame_text(top, true);
    if (!own || own == top)
        return first;
    json_t *const second = frame_text(own, true);
    json_t *const text =
        json_sprintf("%s from %s", json_string_value(first), json_string_value(second));
    json_decref(first);
    json_decref(second);
    return text;
}

/* Adds an entry's numbers to the group with this label, and frees the label. */
static void add_to_group(json_t *groups, json_t *label, json_t *entry)
{
    if (!json_object_get(groups, json_string_value(label)))
        json_object_set_new(groups, json_string_value(label), json_object());
    json_t *const group = json_object_get(groups, json_string_value(label));
    for (void *at = json_object_iter(entry); at; at = json_object_iter_next(entry, at)) {
        const char *const key = json_object_iter_key(at);
        const uint64_t sum = number_of(group, key) + number_of(entry, key);
        json_object_set_new(group, key, json_integer((json_int_t)sum));
    }
    json_decref(label);
}

/* Goes through one list of every process, and sums the entries that get the same label. */
static json_t *grouped(const json_t *processes, const char *list,
                       json_t *(*label)(const json_t *entry, const char *program))
{
    json_t *const groups = json_object();
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *const process = json_array_get(processes, i);
        const json_t *const entries = json_object_get(process, list);
        for (size_t j = 0; j < json_array_size(entries); j++) {
            json_t *const entry = json_array_get(entries, j);
            add_to_group(groups, label(entry, text_of(process, "program")), entry);
        }
    }
    return groups;
}

/* Prints the groups that have the highest values of a key, and frees "groups". */
static void print_top(json_t *groups, const char *key, size_t limit,
                      void (*print)(const char *label, const json_t *group))
{
    for (size_t shown = 0;; shown++) {
        const char *best = NULL;
        uint64_t most = 0, remaining = 0;
        for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
            const uint64_t value = number_of(json_object_iter_value(at), key);
            remaining += value != 0;
            if (value > most) {
                most = value;
                best = json_object_iter_key(at);
            }
        }
        if (best && shown == limit)
            fprintf(stderr, "    and %" PRIu64 " more; --json has them all\n", remaining);
        if (!best || shown == limit)
            break;
        print(best, json_object_get(groups, best));
        json_object_del(groups, best);
    }
    json_decref(groups);
}

static void print_site(const char *label, const json_t *site)
{
    fprintf(stderr, "    %9s %8" PRIu64 " %10s %8" PRIu64 "  %s\n",
            format_time(number_of(site, "ns")).text, number_of(site, "count"),
            cli_format_size(number_of(site, "bytes")).text, number_of(site, "repeated"), label);
}

static void print_left(const char *label, const json_t *site)
{
    fprintf(stderr, "    %" PRIu64 " (%s) at %s\n", number_of(site, "left"),
            cli_format_size(number_of(site, "left_bytes")).text, label);
}

static void print_costs(const struct summary *summary)
{
    const uint64_t *const counts = summary->counts;
    if (!counts[COUNT_REGISTRATIONS] && !counts[COUNT_FAILED])
        return;
    headline(CLI_BOLD, "what registration cost");
    fprintf(stderr, "  registered          %" PRIu64 " (%s) in %s", counts[COUNT_REGISTRATIONS],
            cli_format_size(counts[COUNT_BYTES]).text, format_time(counts[COUNT_REGISTER_NS]).text);
    if (counts[COUNT_FAILED])
        fprintf(stderr, ", with %" PRIu64 " failed call%s", counts[COUNT_FAILED],
                plural(counts[COUNT_FAILED]));
    fprintf(stderr, "\n  repeated            %" PRIu64 " on unchanged pages, in %s\n",
            counts[COUNT_REPEATED], format_time(counts[COUNT_REPEATED_NS]).text);
    fprintf(stderr, "  deregistered        %" PRIu64 " in %s\n", counts[COUNT_DEREGISTRATIONS],
            format_time(counts[COUNT_DEREGISTER_NS]).text);
    fprintf(stderr, "  peak pinned         %s%s\n", cli_format_size(counts[COUNT_PEAK_PINNED]).text,
            json_array_size(summary->processes) > 1 ? " in one process" : "");
    fprintf(stderr, "  never deregistered  %" PRIu64 " (%s)\n", counts[COUNT_LEFT],
            cli_format_size(counts[COUNT_LEFT_BYTES]).text);
    print_top(grouped(summary->processes, "sites", stack_text), "left", TOP_SITES, print_left);
    if (!counts[COUNT_REGISTRATIONS])
        return;
    fprintf(stderr, "  top call sites\n    %9s %8s %10s %8s\n", "time", "count", "bytes",
            "repeated");
    print_top(grouped(summary->processes, "sites", stack_text), "ns", TOP_SITES, print_site);
}

static json_t *exposure_text(const json_t *exposure, const char *program)
{
    const json_t *const release = json_object_get(exposure, "release");
    json_t *const registered = stack_text(json_object_get(exposure, "registration"), program);
    json_t *const released = stack_text(release, program);
    json_t *const text = json_sprintf("    registered at %s\n    released by %s at %s",
                                      json_string_value(registered), text_of(release, "call"),
                                      json_string_value(released));
    json_decref(registered);
    json_decref(released);
    return text;
}

static void print_exposure(const char *label, const json_t *exposure)
{
    const uint64_t count = number_of(exposure, "count");
    fprintf(stderr, "  %" PRIu64 " registration%s, %" PRIu64 " never deregistered\n%s\n", count,
            plural(count), number_of(exposure, "left"), label);
}

static void print_exposures(const struct summary *summary)
{
    json_t *const groups = grouped(summary->processes, "peer_writable", exposure_text);
    if (json_object_size(groups))
        headline(CLI_BOLD, "released while a peer could still write to it (not an error)");
    print_top(groups, "count", MAX_LISTED, print_exposure);
}

static void print_libfabric_of(const json_t *process, const json_t *fabric)
{
    const char *const name = base_name(text_of(process, "program"));
    const uint64_t pid = number_of(process, "pid"), hits = number_of(fabric, "hits");
    const uint64_t misses = number_of(fabric, "misses");
    if (says(fabric, "monitor", "refused"))
        headline(CLI_YELLOW, "--libfabric failed in %s (process %" PRIu64 "): %s", name, pid,
                 text_of(fabric, "error"));
    else if (json_object_get(fabric, "hits") && !hits && !misses)
        headline(CLI_YELLOW,
                 "--libfabric had no effect in %s (process %" PRIu64 "): the monitor was "
                 "installed, but no provider's cache used it",
                 name, pid);
    else if (json_object_get(fabric, "hits"))
        headline(CLI_PLAIN,
                 "libfabric used pindown's monitor in %s (process %" PRIu64 "): hits %" PRIu64
                 ", misses %" PRIu64,
                 name, pid, hits, misses);
    else
        headline(CLI_PLAIN, "libfabric was given pindown's monitor in %s (process %" PRIu64 ")",
                 name, pid);
}

static void print_libfabric(const struct summary *summary)
{
    bool opened = false;
    for (size_t i = 0; i < json_array_size(summary->processes); i++) {
        const json_t *const process = json_array_get(summary->processes, i);
        const json_t *const fabric = json_object_get(process, "libfabric");
        if (says(fabric, "monitor", "no fabric"))
            continue;
        print_libfabric_of(process, fabric);
        opened = true;
    }
    if (!opened)
        headline(CLI_YELLOW, "--libfabric had no effect: no process opened a fabric through a "
                             "shared libfabric");
}

static void print_gap(uint64_t count, const char *noun, const char *rest)
{
    if (count)
        fprintf(stderr, "  %" PRIu64 " %s%s %s\n", count, noun, plural(count), rest);
}

static void print_monitor(const struct journal *journal)
{
    const uint32_t programs = journal->programs, monitored = journal->monitored;
    const uint32_t uses = journal->monitor_uses & (PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS);
    if (!journal->root_loaded)
        fputs(
            "  the program was not traced: it is static or setuid, ignores LD_PRELOAD, or is short "
            "of address space\n",
            stderr);
    if (programs)
        fprintf(stderr, "  %" PRIu32 " program%s followed, %" PRIu32 " with a monitor%s\n",
                programs, plural(programs), monitored,
                !monitored                    ? ""
                : uses == PINDOWN_USES_HOOKS  ? " (libc hooks: raw system calls are not seen)"
                : uses == PINDOWN_USES_EVENTS ? " (userfaultfd: releases have no stack)"
                : uses                        ? " (libc hooks and userfaultfd)"
                                              : " (libc hooks in some, userfaultfd in others)");
    if (journal->unmonitored) {
        json_t *const error = report_text(journal, journal->monitor_error);
        fprintf(stderr, "  no monitor started in %" PRIu32 ": %s\n", (uint32_t)journal->unmonitored,
                json_string_value(error));
        json_decref(error);
    }
}

static void print_verdict(const struct summary *summary)
{
    const uint64_t *const counts = summary->counts;
    const uint64_t checked = counts[COUNT_CHECKED];
    if (counts[COUNT_STALE])
        headline(CLI_RED,
                 "%" PRIu64 " of %" PRIu64 " checked operation%s used a stale registration",
                 counts[COUNT_STALE], checked, plural(checked));
    else if (checked)
        headline(CLI_GREEN, "no stale registration in %" PRIu64 " checked operation%s", checked,
                 plural(checked));
    else
        headline(CLI_YELLOW, "0 operations checked: this is not a clean report");
    print_monitor(summary->journal);
    print_gap(counts[COUNT_EXEMPT], "operation", "needed no check: inline, empty or on demand");
    print_gap(
        counts[COUNT_UNCHECKED], "operation",
        "could not be checked: the registration is unknown or not monitored, or the bytes lie "
        "outside it");
    print_gap(counts[COUNT_UNWATCHED], "registration", "could not be monitored");
    print_gap(counts[COUNT_PARTLY_WATCHED], "registration",
              "of shared or file memory, or the like: truncation and hole punching are not seen");
    print_gap(counts[COUNT_DOUBTS], "registration",
              "may have lost pages: the monitor may have missed a release");
    print_gap(counts[COUNT_DROPPED], "record",
              "did not fit in the report's tables, so details are missing");
    print_gap(summary->still_running, "program", "still running, and no longer reported on");
    fputs("  never seen: static and setuid programs, direct verbs, a peer's use of a key that it "
          "already\n"
          "  has, and io_uring without a shared liburing (as in fio)\n",
          stderr);
}

void print_summary(const struct summary *summary)
{
    print_exposures(summary);
    print_costs(summary);
    if (summary->journal->options & OPTION_LIBFABRIC)
        print_libfabric(summary);
    print_verdict(summary);
    fflush(stderr);
}
