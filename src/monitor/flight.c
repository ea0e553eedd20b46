/* SPDX-License-Identifier: MIT */
#include "monitor/flight.h"

enum { UNMAPS = 1 }; /* in a slot's end, which is a page boundary */

unsigned pd_flight_begin_everywhere(void)
{
    atomic_fetch_add(&pd_state()->flight_everywhere, 1);
    return PD_FLIGHT_EVERYWHERE;
}

unsigned pd_flight_begin(struct pd_span span)
{
    struct pd_state *const state = pd_state();
    uint64_t taken = atomic_load_explicit(&state->flight_taken, memory_order_relaxed);
    unsigned slot;
    do {
        if (taken == UINT64_MAX)
            return pd_flight_begin_everywhere();
        slot = (unsigned)__builtin_ctzl(~taken);
    } while (!atomic_compare_exchange_weak(&state->flight_taken, &taken, taken | 1UL << slot));
    /* A miss that still reads the slot's last range has a node that our walk will find. */
    atomic_store_explicit(&state->flights[slot].start, span.start, memory_order_relaxed);
    atomic_store(&state->flights[slot].end, span.end);
    return slot;
}

unsigned pd_flight_begin_unmap(struct pd_span span)
{
    return pd_flight_begin((struct pd_span){span.start, span.end | UNMAPS});
}

/* Going by the last page alone, the exchange is right even if another munmap has the slot now. */
void pd_flight_overtake(struct pd_span handed_out)
{
    struct pd_state *const state = pd_state();
    for (uint64_t taken = atomic_load(&state->flight_taken); taken; taken &= taken - 1) {
        _Atomic uintptr_t *const end = &state->flights[__builtin_ctzl(taken)].end;
        uintptr_t seen = atomic_load(end);
        if (seen & UNMAPS && seen - UNMAPS > handed_out.start && seen - UNMAPS <= handed_out.end)
            atomic_compare_exchange_strong(end, &seen, handed_out.start | UNMAPS);
    }
}

void pd_flight_end(unsigned mark)
{
    if (mark == PD_FLIGHT_EVERYWHERE)
        atomic_fetch_sub(&pd_state()->flight_everywhere, 1);
    else
        atomic_fetch_and(&pd_state()->flight_taken, ~(1UL << mark));
}

bool pd_flight_overlaps(struct pd_span span)
{
    struct pd_state *const state = pd_state();
    if (!pd_defends(PD_DEFENCE_IN_FLIGHT))
        return false;
    for (uint64_t taken = atomic_load(&state->flight_taken); taken; taken &= taken - 1) {
        const int slot = __builtin_ctzl(taken);
        const uintptr_t end = atomic_load(&state->flights[slot].end) & ~(uintptr_t)UNMAPS;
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
