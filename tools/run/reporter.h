/* SPDX-License-Identifier: MIT */
/* Reports each finding while the program runs, and the summary when it has ended. */
#ifndef RUN_REPORTER_H
#define RUN_REPORTER_H

#include "failures/text.h"
#include "journal.h"

#include <pthread.h>

struct reporter {
    /* Set by the caller; the rest starts as zero. */
    struct journal *journal;
    const char *json_folder; /* or NULL */
    const char *program;
    int pid;

    pthread_t thread; /* owns all below until it is joined */
    bool has_thread, lost_json;
    _Atomic bool stop;
    unsigned printed;
    bool announced[MAX_FINDINGS];
    struct failure_log failures;
    char *json_files[MAX_PROCESSES];
};

void reporter_start(struct reporter *reporter);

/* Prints the summary and writes the files. Returns whether a stale registration was used. */
bool reporter_finish(struct reporter *reporter, uint64_t still_running);

#endif
