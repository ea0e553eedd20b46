/* SPDX-License-Identifier: MIT */
/* A progress bar on stderr, drawn only if that is a terminal. */
#ifndef SERVE_PROGRESS_H
#define SERVE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_UNKNOWN UINT64_MAX

struct progress {
    bool visible;
    uint64_t total, done;
    uint64_t start_ns, drawn_ns;
};

void progress_start(struct progress *progress, bool wanted, uint64_t total);
void progress_add(struct progress *progress, uint64_t bytes);
/* Draws the bar now, with a few words after it. */
void progress_show(struct progress *progress, const char *state);
/* Ends the line with a summary, or erases it if verb is NULL. */
void progress_end(const struct progress *progress, const char *verb);

#endif
