/* SPDX-License-Identifier: MIT */
/* Decides how a range is monitored, by the kind of memory that it is, and starts that. */
#include <errno.h>

#include "monitor/hooks/hooks.h"
#include "monitor/mappings.h"
#include "monitor/notify.h"
#include "monitor/quota.h"
#include "monitor/sync.h"
#include "monitor/userfaultfd/record.h"
#include "monitor/validate.h"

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
    return memory->allocation ? 0 : check_mapped(memory->pages);
}

/* For shared and file memory. Another process can release its pages, and nothing reports that. */
static void start_shared(struct pd_candidate *candidate, struct pd_node *node,
                         struct pd_monitoring *monitoring)
{
    const struct pd_survey *const survey = candidate->survey;
    /* A SysV segment cannot be truncated, so hooks on its calls are enough. */
    const bool by_default = candidate->uses & PINDOWN_USES_HOOKS && survey->kinds == PD_VMA_SYSV;
    candidate->trusted = by_default || candidate->memory->trust_shared;
    monitoring->found.opt_in = candidate->trusted && !by_default;
    if (survey->kinds & (PD_VMA_SYSV | PD_VMA_SHARED)) {
        pd_notify_expect_aliases();
        monitoring->found.aliased = true;
        /* pd_notify_aliases() must find an entry even while it is being pinned. */
        if (pd_node_kind(node) == PD_KIND_ENTRY)
            pd_node_annotate(node, (union pd_state){.aliased = true});
    }

    /*
     * Notifications are enough for trusted memory, if they are all that the client's monitor
     * promises: hooks alone, or else a userfaultfd that takes the mapping. Validators get the rest.
     */
    const bool events = candidate->client->uses & PINDOWN_USES_EVENTS;
    if (candidate->trusted && (!events || (!(survey->kinds & PD_VMA_SYSV) &&
                                           pd_uffd_add_range(survey->whole, NULL) == 0))) {
        monitoring->found.validation = PD_BY_NOTIFICATION;
        monitoring->found.in_uffd = events;
    } else if (!pd_choose_validator(candidate, monitoring) && !candidate->trusted) {
        monitoring->why = PINDOWN_UNCACHED_SHARED;
    }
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
        if (survey.inaccessible && !manual && pd_node_kind(node) == PD_KIND_ENTRY) {
            monitoring->why = PINDOWN_UNCACHED_INACCESSIBLE;
            break;
        }
        const bool anonymous = survey.kinds == PD_VMA_ANONYMOUS;
        if (uses & PINDOWN_USES_EVENTS && (anonymous || memory->trust_shared) &&
            !pd_quota_allows_uffd()) {
            monitoring->why = PINDOWN_UNCACHED_MAP_COUNT;
            break;
        }
        if (!anonymous) {
            start_shared(&(struct pd_candidate){client, uses, memory, &survey, false}, node,
                         monitoring);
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

int pd_monitor_start(const struct pd_client *client, struct pd_node *node,
                     const struct pd_memory *memory, struct pd_monitoring *monitoring)
{
    *monitoring = (struct pd_monitoring){.why = PINDOWN_UNCACHED_UNWATCHABLE};
    if (memory->sync != PD_SYNCED)
        return refuse(memory,
                      memory->sync == PD_SYNC_BUSY ? PINDOWN_UNCACHED_RACE
                                                   : PINDOWN_UNCACHED_DISABLED,
                      monitoring);
    if (memory->allocation) {
        pd_choose_validator(&(struct pd_candidate){.client = client, .memory = memory}, monitoring);
        return 0;
    }
    const uint32_t uses = pd_client_uses(client);
    const union pd_state wanted = by_notification(uses);
    const union pd_state known =
        uses ? pd_mappings_find(memory->pages) : (union pd_state){.word = 0};
    if (known.validation != PD_BY_NOTIFICATION || known.in_uffd < wanted.in_uffd)
        return survey_and_start(client, node, memory, pd_is_live(known), monitoring);
    monitoring->found = wanted;
    return 0;
}
