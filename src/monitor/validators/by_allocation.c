/* SPDX-License-Identifier: MIT */
/* Validates a device's memory by the id that the program's identify() gives its allocation. */
#include "monitor/validate.h"
#include "os/callbacks.h"

static bool accepts(const struct pd_candidate *candidate, uint64_t *identity)
{
    if (!candidate->memory->allocation)
        return false;
    *identity = candidate->memory->allocation->id;
    return true;
}

static bool validate(const struct pd_client *client, const struct pd_use *use)
{
    if (use->for_hit)
        return use->allocation->id == use->identity;
    /* The options are NULL in the child of a signal handler that has just forked. */
    const struct pindown_options *const options = client->options;
    struct pindown_allocation now = {0};
    pd_callback_begin();
    const bool known =
        options && options->identify(options->ctx, (const void *)use->span.start, &now) == 0;
    pd_callback_end();
    return known && now.id == use->identity;
}

const struct pd_validator pd_by_allocation = {.accepts = accepts, .validate = validate};
