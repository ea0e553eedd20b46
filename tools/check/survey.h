/* SPDX-License-Identifier: MIT */
/* Finds out what works on this machine, and what would improve matters. */
#ifndef CHECK_SURVEY_H
#define CHECK_SURVEY_H

#include "scenarios.h"

enum { MONITORS = PINDOWN_MONITOR_DISABLED + 1, MAX_ADVICE = 8, TEXT_BYTES = 640 };

struct machine {
    char kernel[256];
    bool lock_limited, seccomp;
    bool bad_setting; /* an environment variable keeps every cache from opening */
    uint64_t lock_limit;
    char cannot_pin[TEXT_BYTES];            /* empty if the device works */
    char unavailable[MONITORS][TEXT_BYTES]; /* empty for a monitor that works */
    struct pindown_monitor_info chosen;     /* by "auto" */
    char advice[MAX_ADVICE][TEXT_BYTES];
    size_t advice_count;
};

void survey_machine(const struct setup *setup, unsigned seconds, struct machine *machine);
void survey_advise(const struct setup *setup, struct machine *machine);

#endif
