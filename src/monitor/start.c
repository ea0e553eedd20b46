/* SPDX-License-Identifier: MIT */
/* Decides how a range is monitored, by the kind of memory that it is, and starts that. */
#include <errno.h>

#include "monitor/hooks/hooks.h"
#include "monitor/listing.h"
#include "monitor/quota.h"
#include "monitor/shared.h"
#include "monitor/sync.h"
#include "monitor/witness/witness.h"

enum { ATTEMPTS = 3 };

static union pd_state by_notification(uint32_t uses)
{
    return (union pd_state){.validation = PD_BY_NOTIFICATION,
                            .in_uffd = (uses & PINDOWN_USES_EVENTS) != 0};
}

static int check_mapped(struct pd_span pages)
{
    if (!pd_maps_has_hole(pages))
        return 0;
    return pindown_fail(-EFAULT, "part of %p-%p is not mapped", (void *)pages.start,
                        (void *)pages.end);
}

static int refuse(const struct pd_memory *memory, enum pindown_uncached why,
                  struct pd_monitoring *monitoring)
{
    monitoring->why = why;
    return memory->on_device ? 0 : check_mapped(memory->pages);
}

/* For memory that is in no known mapping. It is out of line to keep the common miss short. */
static __attribute__((noinline)) int
survey_and_start(const struct pd_client *client, struct pd_node *node,
                 const struct pd_memory *memory, bool seen_before, struct pd_monitoring *monitoring)
{
    if (client->uses & PINDOWN_USES_HOOKS)
        pd_hooks_audit();
    const uint32_t uses = pd_client_uses(client);
    const bool manual = client->monitor == PINDOWN_MONITOR_MANUAL;
    if (!uses && !manual)
        return refuse(memory, PINDOWN_UNCACHED_DISABLED, monitoring);
    if (!pd_quota_allows_survey())
        return refuse(memory, PINDOWN_UNCACHED_MAP_COUNT, monitoring);

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        struct pd_survey survey;
        if (!pd_survey_take(memory->pages, &survey)) {
            /* If there is no hole, the maps file has skipped a mapping that was just changing. */
            const int error = check_mapped(memory->pages);
            if (error)
                return error;
            continue;
        }
        if (survey.lines)
            pd_quota_charge_lines(survey.lines);
        pd_test_point(PD_AT_MISS_QUERIED);
        /* A GPU's driver reserves its addresses with PROT_NONE, and frees its memory unseen. */
        if (survey.inaccessible && (!manual || memory->maybe_device) &&
            pd_is_entry(pd_node_state(node))) {
            monitoring->why = PINDOWN_UNCACHED_INACCESSIBLE;
            break;
        }
        const bool anonymous = survey.kinds == PD_VMA_ANONYMOUS;
        if (uses & PINDOWN_USES_EVENTS && (anonymous || memory->trust_shared) &&
            !pd_quota_allows_mapping()) {
            monitoring->why = PINDOWN_UNCACHED_MAP_COUNT;
            break;
        }
        if (!anonymous) {
            pd_start_shared(&(struct pd_candidate){client, uses, memory, &survey, false}, node,
                            seen_before, monitoring);
            break;
        }
        const int error = pd_mappings_add(&survey, uses, seen_before);
        if (!error)
            monitoring->found = by_notification(uses);
        /* -EINVAL: something else was mapped into the rest of the mapping after the survey. */
        if (error != -EINVAL)
            break;
    }
    return 0;
}

/*
 * Whether the listing shows that a survey would only end in a refusal, and if so for what reason.
 */
static bool is_listed(const struct pd_memory *memory, uint32_t uses, enum pindown_uncached *why)
{
    if (!uses || !pd_listing_lines())
        return false;
    const struct pd_known known = pd_mappings_find(pd_pages(memory->pages.start, 1));
    const union pd_state first = known.state;
    const bool may_check = first.opt_in && memory->checking && !pd_witness_is_refused(memory);
    if (may_check && pd_span_covers(known.span, memory->pages) &&
        pd_quota_allows_witness(pd_listing_lines(), known.span))
        return false;
    /* With events, each hit on a SysV segment would take a survey. */
    const bool listed = first.opt_in ? !memory->trust_shared
                                     : first.aliased && uses & PINDOWN_USES_EVENTS &&
                                           !pd_survey_is_cheap(pd_listing_lines(), memory->pages);
    if (listed) {
        const bool too_many = first.opt_in ? may_check : uses & PINDOWN_USES_HOOKS;
        *why = too_many ? PINDOWN_UNCACHED_MAP_COUNT : PINDOWN_UNCACHED_SHARED;
        pd_quota_pay_off();
        pd_listing_note_use(uses & PINDOWN_USES_HOOKS);
    }
    return listed;
}

int pd_monitor_start(const struct pd_client *client, struct pd_node *node,
                     const struct pd_memory *memory, struct pd_monitoring *monitoring)
{
    *monitoring = (struct pd_monitoring){.why = PINDOWN_UNCACHED_UNWATCHABLE};
    pd_witnesses_end_closed();
    if (memory->sync != PD_SYNCED)
        return refuse(memory,
                      memory->sync == PD_SYNC_BUSY ? PINDOWN_UNCACHED_RACE
                                                   : PINDOWN_UNCACHED_DISABLED,
                      monitoring);
    if (memory->on_device) {
        monitoring->found.validation = PD_BY_ADAPTER;
        return 0;
    }
    const uint32_t uses = pd_client_uses(client);
    const union pd_state wanted = by_notification(uses);
    const struct pd_known known = uses ? pd_mappings_find(memory->pages) : (struct pd_known){0};
    const bool is_private = !known.state.opt_in && !known.state.aliased;
    if (known.state.validation == PD_BY_NOTIFICATION && known.state.in_uffd >= wanted.in_uffd) {
        if (is_private)
            monitoring->found = wanted;
        if (is_private ||
            pd_start_shared_in(known, &(struct pd_candidate){client, uses, memory, NULL, false},
                               node, monitoring))
            return 0;
    }
    if (pd_is_entry(pd_node_state(node)) && is_listed(memory, uses, &monitoring->why))
        return check_mapped(memory->pages);
    return survey_and_start(client, node, memory, pd_is_live(known.state), monitoring);
}
