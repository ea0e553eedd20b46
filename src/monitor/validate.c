/* SPDX-License-Identifier: MIT */
#include "monitor/validate.h"

#include "monitor/sync.h"
#include "monitor/witness/witness.h"

/* A node's validation is PD_FIRST_VALIDATOR plus its validator's place in this list. */
extern const struct pd_validator pd_by_mapping;
static const struct pd_validator *const validators[] = {&pd_by_mapping};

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
    if (use->state.witnessed)
        return pd_witness_validate(client, use);
    return validators[use->state.validation - PD_FIRST_VALIDATOR]->validate(client, use);
}

void pd_monitor_trust(const struct pd_client *client, struct pd_node *node, union pd_state seen)
{
    if (seen.validation == PD_BY_WITNESS && pd_client_sees_truncation(client) &&
        (seen.in_uffd || !(client->uses & PINDOWN_USES_EVENTS)))
        pd_node_set_validation(node, seen, PD_BY_NOTIFICATION);
}

void pd_monitor_end_validation(union pd_state state, uint64_t identity)
{
    if (state.witnessed) {
        pd_witness_end_if_done(identity);
        return;
    }
    const struct pd_validator *const validator = validators[state.validation - PD_FIRST_VALIDATOR];
    if (validator->end)
        validator->end(identity);
}

const char *pd_monitor_validation_warning(unsigned validation)
{
    if (validation >= PD_FIRST_VALIDATOR)
        return validators[validation - PD_FIRST_VALIDATOR]->warning;
    return "each hit on shared memory makes system calls, to check its pages; if no other process "
           "truncates it, set PINDOWN_SHARED=trust, which needs hooks on libc's fallocate()";
}

const char *pd_monitor_obstacle_warning(enum pd_obstacle obstacle)
{
    static const char *const warnings[PD_NOT_ALLOWED] = {
        [PD_NO_PAGEMAP] = "shared memory is not cached, since /proc/self/pagemap cannot be read to "
                          "check it; keep the process dumpable, or set PINDOWN_SHARED=trust",
        [PD_NO_DESCRIPTOR] = "shared huge pages and private mappings of files are not cached "
                             "without a descriptor to check them by; keep the file open, or set "
                             "PINDOWN_SHARED=trust",
        [PD_WRONG_KIND] = "file memory is not cached if it cannot be checked: a driver's, several "
                          "files in one range, a disk file that is private or that the device may "
                          "write to, or private pages that are huge or only read; use a shared "
                          "memfd, or PINDOWN_REQUEST_SHARED",
        [PD_OLD_KERNEL] = "shared memory is not cached, since this monitor could miss a change of "
                          "its mapping; use Linux 6.11 or later, or set PINDOWN_MONITOR=memhooks",
        [PD_NO_ROOM] = "shared memory is not cached, since there is no room to map it again for "
                       "the check; raise RLIMIT_AS or vm.max_map_count, or set "
                       "PINDOWN_SHARED=trust",
        [PD_NO_PAGES] = "shared memory is not cached if its pages cannot be faulted in; keep gets "
                        "within the file's size and the mapping's protection",
    };
    return obstacle < PD_NOT_ALLOWED ? warnings[obstacle] : NULL;
}
