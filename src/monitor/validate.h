/* SPDX-License-Identifier: MIT */
/*
 * A validator vouches for memory whose releases neither hooks nor events can all see. It takes an
 * identity from the memory before the pin, and checks that at each use. To add one, write a file in
 * validators/, and name it in the list in validate.c.
 */
#ifndef PD_MONITOR_VALIDATE_H
#define PD_MONITOR_VALIDATE_H

#include "monitor/monitor.h"
#include "monitor/survey.h"

/* Shared or file memory for which notifications are not enough. */
struct pd_candidate {
    const struct pd_client *client;
    uint32_t uses; /* the PINDOWN_USES_* bits that work now */
    const struct pd_memory *memory;
    const struct pd_survey *survey;
    /*
     * The caller has promised that no other process releases the pages, or they are a SysV segment.
     * If this is false, accept the memory only if you would see such a release.
     */
    bool trusted;
};

/* These run with no lock held, and never in a hook. They serve entries and watches. */
struct pd_validator {
    /* Whether it can vouch for the memory. If so, it sets the identity, which may be a pointer. */
    bool (*accepts)(const struct pd_candidate *candidate, uint64_t *identity);
    /* Whether the memory still has its pages. */
    bool (*validate)(const struct pd_client *client, const struct pd_use *use);
    /* Optional. It runs once for each identity after its last use, but not in a forked child. */
    void (*end)(uint64_t identity);
    /* Optional. The cache logs it once, to say why these hits are slow, and what would help. */
    const char *warning;
};

/* Takes the validation and the identity from the first validator that accepts, if any does. */
bool pd_choose_validator(const struct pd_candidate *candidate, struct pd_monitoring *monitoring);

#endif
