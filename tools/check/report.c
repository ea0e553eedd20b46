/* SPDX-License-Identifier: MIT */
/* Sums up a report's verdicts, and derives the exit status. */
#include "report.h"
#include "cli.h"

bool row_cannot_fail(const struct row *row)
{
    return row->cells[CONTROL].verdict < VERDICT_STALE;
}

struct tally report_tally(const struct report *report)
{
    struct tally tally = {0};
    for (const struct row *row = report->rows; row < report->rows + report->row_count; row++) {
        if (report->columns[PINDOWN_MONITOR_AUTO])
            tally.verdicts[row->cells[PINDOWN_MONITOR_AUTO].verdict]++;
        tally.can_fail += row->cells[CONTROL].verdict == VERDICT_STALE;
    }
    return tally;
}

int report_status(const struct report *report)
{
    const struct tally tally = report_tally(report);
    if (tally.verdicts[VERDICT_STALE] || tally.verdicts[VERDICT_ERROR])
        return CLI_FAILED;
    const bool auto_never_ran = tally.verdicts[VERDICT_UNAVAILABLE] == report->row_count;
    return tally.can_fail && !auto_never_ran ? CLI_OK : CHECK_NO_CLAIM;
}
