/* SPDX-License-Identifier: MIT */
/*
 * A validator vouches for memory whose releases neither hooks nor events can all see. It takes an
 * identity from the memory before the pin, and compares it at each use. To add one, write a file in
 * validators/, and name it in the list in validate.c.
 */
#ifndef PD_MONITOR_VALIDATE_H
#define PD_MONITOR_VALIDATE_H

#include "monitor/monitor.h"
#include "monitor/survey.h"

/* A device's memory, or shared or file memory that notifications do not protect. */
struct pd_candidate {
    const struct pd_client *client;
    uint32_t uses; /* for the host's memory: what the client can rely on now */
    const struct pd_memory *memory;
    const struct pd_survey *survey; /* NULL for a device's memory */
    bool trusted;                   /* no other process will release its pages */
};

/* Both functions run with no lock held, and never in a hook. */
struct pd_validator {
    /* Whether it can vouch for the memory. If so, it sets the identity. */
    bool (*accepts)(const struct pd_candidate *candidate, uint64_t *identity);
    /* See pd_monitor_validate(). */
    bool (*validate)(const struct pd_client *client, const struct pd_use *use);
    /* See pd_monitor_validation_warning(). */
    const char *warning;
};

/* Takes the validation and the identity from the first validator that accepts, if any does. */
bool pd_choose_validator(const struct pd_candidate *candidate, struct pd_monitoring *monitoring);

#endif
