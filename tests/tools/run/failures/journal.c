/* SPDX-License-Identifier: MIT */
/* Tests that "pindown run" survives a table of failures that the traced program has overwritten. */
#include "reporter.h"
#include "support/harness.h"

#include <stdlib.h>
#include <string.h>

/* A valid process and cause, but no terminator and no valid index. */
static void scribble(struct failure_row *row, uint32_t cause, uint64_t *seed)
{
    for (size_t i = 0; i < sizeof *row; i++)
        ((unsigned char *)row)[i] = test_random(seed) % 2 ? '\033' : 0xff;
    row->process = 1;
    row->facts.cause = cause;
}

TEST(scribbled_failures_give_a_report_without_control_characters)
{
    FILE *const report = tmpfile();
    const int own = dup(STDERR_FILENO);
    CHECK(report && dup2(fileno(report), STDERR_FILENO) == STDERR_FILENO);
    struct journal *const journal = calloc(1, sizeof *journal);
    CHECK(journal);
    journal->n_processes = journal->processes[1].process = 1;
    journal->failures.claimed = UINT32_MAX;
    uint64_t seed = 1;
    unsigned fewest = UINT32_MAX;
    for (uint32_t cause = 0; cause <= FAILURE_CAUSES; cause++) {
        for (uint32_t i = 0; i < MAX_FAILURES; i++)
            scribble(&journal->failures.rows[i], i % 2 ? cause : UINT32_MAX - i, &seed);
        struct reporter reporter = {.journal = journal, .program = "program"};
        reporter_finish(&reporter, 0);
        fewest = reporter.failures.explained < fewest ? reporter.failures.explained : fewest;
    }
    free(journal);
    dup2(own, STDERR_FILENO);
    CHECK_OP(fewest, >, 1);
    rewind(report);
    for (int byte; (byte = fgetc(report)) != EOF;)
        CHECK(byte == '\n' || (byte >= ' ' && byte < 0x7f));
    fclose(report);
}
