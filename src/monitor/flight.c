/* SPDX-License-Identifier: MIT */
#include "monitor/flight.h"

unsigned pd_flight_begin_everywhere(void)
{
    atomic_fetch_add(&pd_state()->flight_everywhere, 1);
    return PD_FLIGHT_EVERYWHERE;
}

/* Going by the last page alone, the exchange is right even if another munmap has the slot now. */
void pd_flight_shorten_unmaps(struct pd_span handed_out)
{
    struct pd_state *const state = pd_state();
    for (uint64_t taken = atomic_load(&state->flight_taken); taken; taken &= taken - 1) {
        _Atomic uintptr_t *const end = &state->flights[__builtin_ctzl(taken)].end;
        uintptr_t seen = atomic_load(end);
        if (seen & PD_FLIGHT_UNMAPS && seen - PD_FLIGHT_UNMAPS > handed_out.start &&
            seen - PD_FLIGHT_UNMAPS <= handed_out.end)
            atomic_compare_exchange_strong(end, &seen, handed_out.start | PD_FLIGHT_UNMAPS);
    }
}

bool pd_flight_overlaps(struct pd_span span)
{
    struct pd_state *const state = pd_state();
    if (!pd_defends(PD_DEFENCE_IN_FLIGHT))
        return false;
    for (uint64_t taken = atomic_load(&state->flight_taken); taken; taken &= taken - 1) {
        const int slot = __builtin_ctzl(taken);
        const uintptr_t end = atomic_load(&state->flights[slot].end) & ~(uintptr_t)PD_FLIGHT_UNMAPS;
        if (pd_span_overlaps(span, (struct pd_span){atomic_load(&state->flights[slot].start), end}))
            return true;
    }
    return atomic_load(&state->flight_everywhere) != 0;
}

bool pd_node_publish(struct pd_node *node, uint64_t bits)
{
    uint64_t state = atomic_load(&node->state);
    if (state & PD_NODE_LOST && pd_defends(PD_DEFENCE_PENDING))
        return false;
    return atomic_compare_exchange_strong(&node->state, &state,
                                          (state | bits) & ~(uint64_t)PD_NODE_LOST);
}
