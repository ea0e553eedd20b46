/* SPDX-License-Identifier: MIT */
#include "monitor/validate.h"

/* A node's validation is PD_FIRST_VALIDATOR plus its validator's place in this list. */
extern const struct pd_validator pd_by_allocation, pd_by_mapping;
static const struct pd_validator *const validators[] = {&pd_by_allocation, &pd_by_mapping};

enum { VALIDATORS = sizeof validators / sizeof(const struct pd_validator *) };
_Static_assert(PD_FIRST_VALIDATOR + VALIDATORS <= PD_VALIDATIONS, "the state has room for each");

bool pd_choose_validator(const struct pd_candidate *candidate, struct pd_monitoring *monitoring)
{
    for (unsigned i = 0; i < VALIDATORS; i++) {
        if (validators[i]->accepts(candidate, &monitoring->identity)) {
            monitoring->found.validation = PD_FIRST_VALIDATOR + i;
            return true;
        }
    }
    return false;
}

bool pd_monitor_validate(const struct pd_client *client, const struct pd_use *use)
{
    return validators[use->state.validation - PD_FIRST_VALIDATOR]->validate(client, use);
}

void pd_monitor_end_validation(unsigned validation, uint64_t identity)
{
    const struct pd_validator *const validator = validators[validation - PD_FIRST_VALIDATOR];
    if (validator->end)
        validator->end(identity);
}

const char *pd_monitor_validation_warning(unsigned validation)
{
    return validators[validation - PD_FIRST_VALIDATOR]->warning;
}
