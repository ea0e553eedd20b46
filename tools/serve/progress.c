/* SPDX-License-Identifier: MIT */
/* Draws the progress bar, at most ten times a second. */
#include "progress.h"

#include "cli.h"
#include "now.h"

#include <sys/ioctl.h>
#include <unistd.h>

enum { REDRAW_NS = 100000000 };

static struct cli_size_text rate(const struct progress *progress)
{
    const double seconds = (double)(cli_now_ns() - progress->start_ns + 1) / 1e9;
    return cli_format_size((uint64_t)((double)progress->done / seconds));
}

void progress_start(struct progress *progress, bool wanted, uint64_t total)
{
    *progress = (struct progress){
        .visible = wanted && cli_is_terminal(stderr), .total = total, .start_ns = cli_now_ns()};
    progress_show(progress, "");
}

void progress_show(struct progress *progress, const char *state)
{
    static const char full[] = "####################", empty[] = "....................";
    if (!progress->visible)
        return;
    progress->drawn_ns = cli_now_ns();
    char line[160];
    if (progress->total == PROGRESS_UNKNOWN) {
        snprintf(line, sizeof line, "%s, %s/s %s", cli_format_size(progress->done).text,
                 rate(progress).text, state);
    } else {
        const double share =
            progress->done < progress->total ? (double)progress->done / (double)progress->total : 1;
        const int filled = (int)(share * (sizeof full - 1));
        snprintf(line, sizeof line, "[%.*s%s] %3d%% %s of %s, %s/s %s", filled, full,
                 empty + filled, (int)(100 * share), cli_format_size(progress->done).text,
                 cli_format_size(progress->total).text, rate(progress).text, state);
    }
    /* A line that wraps cannot be redrawn. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : 80) - 1, line);
}

void progress_add(struct progress *progress, uint64_t bytes)
{
    progress->done += bytes;
    if (progress->visible && cli_now_ns() - progress->drawn_ns >= REDRAW_NS)
        progress_show(progress, "");
}

void progress_end(const struct progress *progress, const char *verb)
{
    if (!progress->visible)
        return;
    fputs("\r\033[K", stderr);
    if (verb)
        fprintf(stderr, "%s %s at %s/s\n", cli_format_size(progress->done).text, verb,
                rate(progress).text);
}
