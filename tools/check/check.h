/* SPDX-License-Identifier: MIT */
/* "pindown check": what it finds out, and how that is printed. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "ways.h"

enum { MONITORS = PINDOWN_MONITOR_DISABLED + 1, CONTROL = PINDOWN_MONITOR_MANUAL };
enum { MAX_WAYS = 64, MAX_ADVICE = 8, TEXT_BYTES = 640 };

/* The exit status where nothing could be tried. */
enum { CHECK_NO_CLAIM = 3 };

struct machine {
    char kernel[256];
    bool lock_limited, seccomp;
    bool bad_setting; /* a variable keeps every cache from opening */
    uint64_t lock_limit;
    char cannot_pin[TEXT_BYTES];            /* empty if the device works */
    char unavailable[MONITORS][TEXT_BYTES]; /* empty for a monitor that works */
    struct pindown_monitor_info chosen;     /* by "auto" */
    char advice[MAX_ADVICE][TEXT_BYTES];
    size_t advice_count;
};

struct row {
    const struct way *way;
    struct outcome cells[MONITORS];
};

struct report {
    const char *device;
    struct machine machine;
    bool columns[MONITORS];
    struct row rows[MAX_WAYS];
    size_t row_count;
};

/* How the rows came out under "auto", and how many of them the control shows can fail. */
struct tally {
    unsigned verdicts[VERDICT_ERROR + 1];
    unsigned can_fail;
};

/*
 * The whole command. "pindown" passes NULL, and hands --device to the helper pindown-check-verbs,
 * which passes the function that opens a device by name.
 */
int check_run(int argc, char **argv, device_open_fn *open_named);

/*
 * Runs job in a child, which must write size bytes to the descriptor and exit. Returns whether it
 * did so in time; if not, why says what happened.
 */
bool isolate(void (*job)(const void *ctx, int fd), const void *ctx, unsigned seconds, void *result,
             size_t size, char *why, size_t why_size);
_Noreturn void isolate_reply(int fd, const void *result, size_t size);

void survey_machine(const struct setup *setup, unsigned seconds, struct machine *machine);
void advise(const struct setup *setup, struct machine *machine);

/* Whether the control ran, and the pages stayed the same or the registration followed them. */
bool row_cannot_fail(const struct row *row);
struct tally report_tally(const struct report *report);
int report_status(const struct report *report);

void print_text_head(const struct report *report);
void print_text_row(const struct report *report, const struct row *row);
void print_text_foot(const struct report *report);
int print_json(const struct report *report);

#endif
