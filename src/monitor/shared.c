/* SPDX-License-Identifier: MIT */
#include "monitor/shared.h"

#include "monitor/listing.h"
#include "monitor/sync.h"
#include "monitor/userfaultfd/record.h"
#include "monitor/witness/witness.h"

bool pd_wants_witness(const struct pd_client *client, const struct pd_memory *memory)
{
    return memory->checking == PD_CHECK_IF_UNHOOKED ? !pd_client_sees_truncation(client)
                                                    : memory->checking != PD_CHECK_NEVER;
}

/* It sets the validation for gets that vouch for the memory. The others check a witness, if any. */
static void settle(const struct pd_candidate *candidate, struct pd_node *node, bool notified,
                   const struct pd_witness *witness, struct pd_monitoring *monitoring)
{
    union pd_state *const found = &monitoring->found;
    const struct pd_protection protection = {notified, candidate->uses & PINDOWN_USES_HOOKS};
    if (!monitoring->obstacle)
        monitoring->obstacle = pd_witness_start(witness, node, candidate->memory, protection);
    found->witnessed = !monitoring->obstacle;
    found->opt_in = found->opt_in && candidate->trusted && !found->witnessed;

    const bool blind = candidate->trusted && !pd_client_sees_truncation(candidate->client);
    const bool must_check = found->witnessed && (blind || !candidate->trusted);
    monitoring->misses_truncation = blind && found->opt_in;
    if (candidate->trusted && notified && !must_check)
        found->validation = PD_BY_NOTIFICATION;
    else if (must_check || !candidate->survey || !pd_choose_validator(candidate, monitoring))
        found->validation = found->witnessed ? PD_BY_WITNESS : PD_UNMONITORED;
    found->in_uffd = notified && found->validation && candidate->client->uses & PINDOWN_USES_EVENTS;
    if (found->witnessed)
        monitoring->identity = witness->name;
    else if (!found->validation && !candidate->trusted)
        monitoring->why = monitoring->obstacle == PD_NO_RECORD   ? PINDOWN_UNCACHED_RACE
                          : monitoring->obstacle == PD_LONG_LIST ? PINDOWN_UNCACHED_MAP_COUNT
                                                                 : PINDOWN_UNCACHED_SHARED;
}

void pd_start_shared(struct pd_candidate *candidate, struct pd_node *node, bool seen_before,
                     struct pd_monitoring *monitoring)
{
    const struct pd_survey *const survey = candidate->survey;
    const struct pd_memory *const memory = candidate->memory;
    /* A SysV segment cannot be truncated, so hooks on its calls are enough. */
    const bool by_default = candidate->uses & PINDOWN_USES_HOOKS && survey->kinds == PD_VMA_SYSV;
    candidate->trusted = by_default || memory->trust_shared;
    monitoring->found.opt_in = !by_default;
    monitoring->found.aliased = pd_traits_of_kinds(survey->kinds).aliased;

    pd_witnesses_review(survey);
    struct pd_witness witness;
    monitoring->obstacle =
        survey->kinds != PD_VMA_SYSV && pd_wants_witness(candidate->client, memory)
            ? pd_witness_take(memory, survey, &witness)
            : PD_NOT_ALLOWED;
    /*
     * Notifications tell of changes to the mapping if they are all that the client's monitor
     * promises: hooks alone, or else a userfaultfd that takes the mapping.
     */
    const bool events = candidate->client->uses & PINDOWN_USES_EVENTS;
    const bool notified =
        (candidate->trusted || !monitoring->obstacle) && !(events && survey->kinds & PD_VMA_SYSV) &&
        pd_mappings_add(survey, candidate->client->uses, seen_before || !monitoring->obstacle) == 0;
    settle(candidate, node, notified, &witness, monitoring);
    if (monitoring->found.validation)
        return;
    if (candidate->trusted && !pd_survey_is_cheap(survey->lines, survey->asked))
        monitoring->why = PINDOWN_UNCACHED_MAP_COUNT;
    if (candidate->uses && pd_is_entry(pd_node_state(node)) && (!candidate->trusted || by_default))
        pd_listing_note_waste(survey->lines);
}

bool pd_start_shared_in(struct pd_known known, struct pd_candidate *candidate, struct pd_node *node,
                        struct pd_monitoring *monitoring)
{
    const struct pd_memory *const memory = candidate->memory;
    const bool wanted = known.state.opt_in && pd_wants_witness(candidate->client, memory);
    candidate->trusted = !known.state.opt_in || memory->trust_shared;
    /*
     * remap_file_pages() and shmat() can put another mapping in a shared one's place, with no event
     * and with no userfaultfd. So it is registered again, which fails for a SysV segment.
     */
    if (!(candidate->trusted || wanted) ||
        (candidate->uses & PINDOWN_USES_EVENTS && pd_uffd_add_range(known.span, NULL) != 0))
        return false;
    struct pd_witness witness;
    struct pd_monitoring started = *monitoring;
    started.obstacle = wanted ? pd_witness_take(memory, NULL, &witness) : PD_NOT_ALLOWED;
    started.found.opt_in = known.state.opt_in;
    started.found.aliased = known.state.aliased;
    settle(candidate, node, true, &witness, &started);
    if (started.obstacle != PD_NO_RECORD)
        *monitoring = started;
    return started.obstacle != PD_NO_RECORD;
}
