/* SPDX-License-Identifier: MIT */
/* Tests that "pindown run" survives a journal that the traced program has overwritten. */
#include "reporter.h"
#include "support/harness.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 24, TEXT = 256 };

/* Most words are small numbers, which are valid indexes and so reach more of the reporter. */
static void scribble(void *memory, size_t size, uint64_t *seed)
{
    static const uint32_t edges[] = {MAX_PROCESSES, MAX_SITES, HEAP_WORDS - 1, HEAP_WORDS,
                                     UINT32_MAX};
    for (size_t at = 0; at + sizeof(uint32_t) <= size; at += sizeof(uint32_t)) {
        const uint64_t dice = test_random(seed);
        const uint32_t large = dice & 8 ? edges[(dice >> 8) % 5] : (uint32_t)(dice >> 32);
        const uint32_t word = dice % 8 ? (uint32_t)(dice >> 32) % 6 : large;
        memcpy((char *)memory + at, &word, sizeof word);
    }
}

static struct journal *scribbled_journal(uint64_t seed)
{
    struct journal *const journal = calloc(1, sizeof *journal);
    CHECK(journal);
    scribble(journal, offsetof(struct journal, processes), &seed);
    scribble(journal->processes, ROWS * sizeof *journal->processes, &seed);
    scribble(journal->sites, ROWS * sizeof *journal->sites, &seed);
    scribble(journal->releases, ROWS * sizeof *journal->releases, &seed);
    scribble(journal->findings, ROWS * sizeof *journal->findings, &seed);
    scribble(journal->exposures, ROWS * sizeof *journal->exposures, &seed);
    scribble(journal->heap, TEXT, &seed);
    memset(&journal->heap[5], '\033', sizeof *journal->heap);
    memset((char *)(journal->heap + HEAP_WORDS) - TEXT, 0xff, TEXT);
    return journal;
}

TEST(a_scribbled_journal_gives_a_report_without_control_characters)
{
    FILE *const report = tmpfile();
    const int own = dup(STDERR_FILENO);
    CHECK(report && dup2(fileno(report), STDERR_FILENO) == STDERR_FILENO);
    unsigned findings = 0;
    for (uint64_t seed = 1; seed <= 40; seed++) {
        struct reporter reporter = {.journal = scribbled_journal(seed), .program = "program"};
        reporter_finish(&reporter, 0);
        findings += reporter.printed;
        free(reporter.journal);
    }
    dup2(own, STDERR_FILENO);
    CHECK_OP(findings, >, 40);
    rewind(report);
    for (int byte; (byte = fgetc(report)) != EOF;)
        CHECK(byte == '\n' || (byte >= ' ' && byte < 0x7f));
    fclose(report);
}
