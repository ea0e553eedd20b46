/* SPDX-License-Identifier: MIT */
/* Decides how a range is monitored, by the kind of memory that it is, and starts that. */
#include <errno.h>

#include "monitor/hooks/hooks.h"
#include "monitor/listing.h"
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

static void mark_aliased(struct pd_node *node, const struct pd_memory *memory,
                         struct pd_monitoring *monitoring)
{
    pd_notify_expect_aliases(memory->pages);
    monitoring->found.aliased = true;
    /* pd_notify_aliases() must find an entry even while it is being pinned. */
    if (pd_node_kind(node) == PD_KIND_ENTRY)
        pd_node_annotate(node, (union pd_state){.aliased = true});
}

/* For shared and file memory. Another process can release its pages, and nothing reports that. */
static void start_shared(struct pd_candidate *candidate, struct pd_node *node, bool seen_before,
                         struct pd_monitoring *monitoring)
{
    const struct pd_survey *const survey = candidate->survey;
    /* A SysV segment cannot be truncated, so hooks on its calls are enough. */
    const bool by_default = candidate->uses & PINDOWN_USES_HOOKS && survey->kinds == PD_VMA_SYSV;
    candidate->trusted = by_default || candidate->memory->trust_shared;
    monitoring->found.opt_in = candidate->trusted && !by_default;
    if (pd_traits_of_kinds(survey->kinds).aliased)
        mark_aliased(node, candidate->memory, monitoring);

    /*
     * Notifications are enough for trusted memory, if they are all that the client's monitor
     * promises: hooks alone, or else a userfaultfd that takes the mapping. Validators get the rest.
     */
    const bool events = candidate->client->uses & PINDOWN_USES_EVENTS;
    if (candidate->trusted && !(events && survey->kinds & PD_VMA_SYSV) &&
        pd_mappings_add(survey, candidate->client->uses, seen_before) == 0) {
        monitoring->found.validation = PD_BY_NOTIFICATION;
        monitoring->found.in_uffd = events;
        return;
    }
    if (pd_choose_validator(candidate, monitoring))
        return;
    if (!candidate->trusted)
        monitoring->why = PINDOWN_UNCACHED_SHARED;
    else if (!pd_survey_is_cheap(survey->lines, survey->asked))
        monitoring->why = PINDOWN_UNCACHED_MAP_COUNT;
    if (candidate->uses && pd_node_kind(node) == PD_KIND_ENTRY &&
        (!candidate->trusted || by_default))
        pd_listing_note_waste(survey->lines);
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
    const union pd_state first = pd_mappings_find(pd_pages(memory->pages.start, 1)).state;
    /* With events, each hit on a SysV segment would take a survey. */
    const bool listed = first.opt_in ? !memory->trust_shared
                                     : first.aliased && uses & PINDOWN_USES_EVENTS &&
                                           !pd_survey_is_cheap(pd_listing_lines(), memory->pages);
    if (listed) {
        *why = first.opt_in || !(uses & PINDOWN_USES_HOOKS) ? PINDOWN_UNCACHED_SHARED
                                                            : PINDOWN_UNCACHED_MAP_COUNT;
        pd_quota_pay_off();
        pd_listing_note_use(uses & PINDOWN_USES_HOOKS);
    }
    return listed;
}

/*
 * remap_file_pages() and shmat() can put another mapping in a shared one's place, with no event and
 * with no userfaultfd. So it is registered again, which fails for a SysV segment.
 */
static bool is_still_monitored(struct pd_known known, uint32_t uses, const struct pd_memory *memory)
{
    return (!known.state.opt_in || memory->trust_shared) &&
           (!(uses & PINDOWN_USES_EVENTS) || pd_uffd_add_range(known.span, NULL) == 0);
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
    const struct pd_known known = uses ? pd_mappings_find(memory->pages) : (struct pd_known){0};
    const bool is_private = !known.state.opt_in && !known.state.aliased;
    if (known.state.validation == PD_BY_NOTIFICATION && known.state.in_uffd >= wanted.in_uffd &&
        (is_private || is_still_monitored(known, uses, memory))) {
        monitoring->found = wanted;
        monitoring->found.opt_in = known.state.opt_in;
        if (PD_UNLIKELY(known.state.aliased))
            mark_aliased(node, memory, monitoring);
        return 0;
    }
    if (pd_node_kind(node) == PD_KIND_ENTRY && is_listed(memory, uses, &monitoring->why))
        return check_mapped(memory->pages);
    return survey_and_start(client, node, memory, pd_is_live(known.state), monitoring);
}
