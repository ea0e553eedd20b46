/* SPDX-License-Identifier: MIT */
/* Follows the journal on a thread of its own, prints findings, and writes the JSON files. */
#include "reporter.h"

#include "cli.h"
#include "failures/json.h"
#include "print.h"
#include "print_cache.h"
#include "report.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

enum { MAX_PRINTED = 100 };

/*
 * Creates HOST.PID.json, or HOST.PID-2.json and so on. MPI ranks on several hosts can share a
 * folder, and process ids are reused.
 */
static char *claim_file(const char *folder, int pid)
{
    struct utsname host = {.nodename = "host"};
    uname(&host);
    for (char *slash; (slash = strchr(host.nodename, '/'));)
        *slash = '_';
    for (unsigned copy = 1;; copy++) {
        char suffix[16] = "", *path;
        if (copy > 1)
            snprintf(suffix, sizeof suffix, "-%u", copy);
        if (asprintf(&path, "%s/%s.%d%s.json", folder, host.nodename, pid, suffix) < 0)
            return NULL;
        const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0) {
            close(file);
            return path;
        }
        free(path);
        if (errno != EEXIST)
            return NULL;
    }
}

/* Whoever reads the file while the program runs gets one whole version of it. */
static bool replace_file(const char *path, const json_t *report)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.part", path) >= (int)sizeof draft) {
        errno = ENAMETOOLONG;
        return false;
    }
    FILE *const out = fopen(draft, "wxe");
    if (!out)
        return false;
    const bool written = json_dumpf(report, out, JSON_INDENT(2)) == 0 && fputc('\n', out) != EOF;
    if (fclose(out) == 0 && written && rename(draft, path) == 0)
        return true;
    const int error = errno;
    unlink(draft);
    errno = error;
    return false;
}

static void write_json(struct reporter *reporter, char **path, const json_t *report)
{
    if (!reporter->json_folder)
        return;
    if (!*path)
        *path = claim_file(reporter->json_folder,
                           (int)json_integer_value(json_object_get(report, "pid")));
    if (*path && replace_file(*path, report))
        return;
    if (!reporter->lost_json)
        cli_error("cannot write a report in %s: %s", reporter->json_folder, strerror(errno));
    reporter->lost_json = true;
}

static void announce_finding(struct reporter *reporter, uint32_t index, uint32_t process)
{
    const struct journal *const journal = reporter->journal;
    if (reporter->printed++ < MAX_PRINTED) {
        json_t *const finding = report_finding(journal, index);
        json_t *const program = report_text(journal, journal->processes[process].program);
        print_finding(finding, journal->processes[process].pid, json_string_value(program));
        json_decref(program);
        json_decref(finding);
    } else if (reporter->printed == MAX_PRINTED + 1) {
        cli_note("further findings are only counted; --json has them all");
    }
}

static void announce_new_findings(struct reporter *reporter)
{
    const struct journal *const journal = reporter->journal;
    bool changed[MAX_PROCESSES] = {false};
    const uint32_t end = report_rows(&journal->n_findings, MAX_FINDINGS);
    for (uint32_t i = 1; i < end; i++) {
        const uint32_t process = journal->findings[i].process;
        if (reporter->announced[i] || !process || process >= MAX_PROCESSES)
            continue;
        reporter->announced[i] = changed[process] = true;
        announce_finding(reporter, i, process);
    }
    announce_failures(journal, &reporter->failures, changed);
    /* Files are written now as well as at the end, since a job that hangs often gets SIGKILL. */
    for (uint32_t process = 1; reporter->json_folder && process < MAX_PROCESSES; process++) {
        if (!changed[process])
            continue;
        json_t *const report = with_failures(report_process(journal, process), journal, process);
        write_json(reporter, &reporter->json_files[process], report);
        json_decref(report);
    }
    fflush(stderr);
}

static void *follow_journal(void *argument)
{
    struct reporter *const reporter = argument;
    for (;;) {
        const uint32_t wakeups = atomic_load(&reporter->journal->wakeups);
        if (atomic_load(&reporter->stop))
            return NULL;
        announce_new_findings(reporter);
        syscall(SYS_futex, &reporter->journal->wakeups, FUTEX_WAIT, wakeups, NULL, NULL, 0);
    }
}

/* If the thread cannot start, the findings are printed at the end. */
void reporter_start(struct reporter *reporter)
{
    reporter->has_thread = pthread_create(&reporter->thread, NULL, follow_journal, reporter) == 0;
}

static void add_counts(struct summary *summary, const struct process_row *row)
{
    for (size_t i = 0; i < COUNTERS; i++) {
        const uint64_t count = atomic_load(&row->counts[i]);
        if (i != COUNT_PEAK_PINNED)
            summary->counts[i] += count;
        else if (count > summary->counts[i])
            summary->counts[i] = count;
    }
}

/* The program itself always gets a file, so that an empty folder is not taken for a clean run. */
static json_t *report_all(struct reporter *reporter, struct summary *summary)
{
    const struct journal *const journal = reporter->journal;
    json_t *const reports = json_array();
    bool has_root = false;
    const uint32_t end = report_rows(&journal->n_processes, MAX_PROCESSES);
    for (uint32_t process = 0; process < end; process++) {
        const struct process_row *const row = &journal->processes[process];
        if (process ? !row->process : !row->counts[COUNT_DROPPED])
            continue;
        json_t *const report = with_failures(report_process(journal, process), journal, process);
        write_json(reporter, &reporter->json_files[process], report);
        free(reporter->json_files[process]);
        json_array_append_new(reports, report);
        add_counts(summary, row);
        has_root |= row->pid == reporter->pid;
    }
    if (!has_root) {
        json_t *const report = with_failures(
            report_idle_process(journal, reporter->pid, reporter->program), journal, 0);
        char *path = NULL;
        write_json(reporter, &path, report);
        free(path);
        json_decref(report);
    }
    return reports;
}

bool reporter_finish(struct reporter *reporter, uint64_t still_running)
{
    atomic_store(&reporter->journal->closed, 1);
    atomic_store(&reporter->stop, true);
    journal_wake_reporter(reporter->journal);
    if (reporter->has_thread)
        pthread_join(reporter->thread, NULL);
    announce_new_findings(reporter);

    struct summary summary = {.journal = reporter->journal, .still_running = still_running};
    json_t *const reports = report_all(reporter, &summary);
    summary.processes = reports;
    print_failure_summary(reports);
    print_summary(&summary);
    print_cache(&summary);
    json_decref(reports);
    return summary.counts[COUNT_STALE] || reporter->printed;
}
