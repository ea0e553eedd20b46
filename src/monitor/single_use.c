/* SPDX-License-Identifier: MIT */
#include "monitor/single_use.h"

#define LOAD(word) atomic_load_explicit(word, memory_order_relaxed)
#define STORE(word, value) atomic_store_explicit(word, value, memory_order_relaxed)

enum { FIRST_STREAK = 64, MOST_DOUBLINGS = 32 };

/* A note is one word: start and length in units of 4 KiB, and whether a get has claimed it. */
enum { UNIT_BITS = 12, START_BITS = 36, LEN_BITS = 27, CLAIMED = 1 };

/* 0 if it does not fit. */
static uint64_t note_of(struct pd_span mapping)
{
    const uint64_t start = mapping.start >> UNIT_BITS, len = pd_span_len(mapping) >> UNIT_BITS;
    return start >> START_BITS || len >> LEN_BITS ? 0 : (start << LEN_BITS | len) << 1;
}

static struct pd_span span_of(uint64_t note)
{
    const uint64_t start = note >> 1 >> LEN_BITS, len = note >> 1 & ((1U << LEN_BITS) - 1);
    return (struct pd_span){start << UNIT_BITS, (start + len) << UNIT_BITS};
}

static bool change(_Atomic uint64_t *slot, uint64_t seen, uint64_t note)
{
    return atomic_compare_exchange_strong_explicit(slot, &seen, note, memory_order_relaxed,
                                                   memory_order_relaxed);
}

/* Slots fill from the first, so a program with one such buffer at a time reads only that one. */
static uint32_t slots_in_use(const struct pd_single_use *single)
{
    return LOAD(&single->reach);
}

void pd_single_use_learn(bool was_hit)
{
    struct pd_single_use *const single = &pd_state()->single_use;
    const uint64_t streak = was_hit ? 0 : LOAD(&single->streak) + 1;
    STORE(&single->streak, streak);
    if (streak < (uint64_t)FIRST_STREAK << LOAD(&single->doublings) || LOAD(&single->forbidden) ||
        pd_single_use_expected())
        return;
    /* What was noted before has not been followed since. */
    for (size_t i = 0; i < PD_NOTED_MAPPINGS; i++)
        STORE(&single->notes[i], 0);
    STORE(&pd_state()->single_use_expected, true);
}

void pd_single_use_pause(void)
{
    STORE(&pd_state()->single_use.streak, 0);
    STORE(&pd_state()->single_use_expected, false);
}

void pd_single_use_forbid(void)
{
    if (LOAD(&pd_state()->single_use.forbidden))
        return;
    STORE(&pd_state()->single_use.forbidden, true);
    pd_single_use_pause();
}

void pd_single_use_unmapping(struct pd_span pages)
{
    struct pd_single_use *const single = &pd_state()->single_use;
    for (uint32_t i = 0, count = slots_in_use(single); i < count; i++)
        if (pd_span_overlaps(span_of(LOAD(&single->notes[i])), pages))
            STORE(&single->notes[i], 0);
}

/* A claimed note is never displaced, which bounds what a wrong guess registers twice. */
void pd_single_use_mapped(struct pd_span mapping)
{
    struct pd_single_use *const single = &pd_state()->single_use;
    pd_single_use_unmapping(mapping);
    const uint64_t note = note_of(mapping);
    for (uint32_t i = 0; i < PD_NOTED_MAPPINGS; i++) {
        if (LOAD(&single->notes[i]) || !change(&single->notes[i], 0, note))
            continue;
        for (uint32_t reach = LOAD(&single->reach); reach <= i;)
            if (atomic_compare_exchange_weak(&single->reach, &reach, i + 1))
                break;
        return;
    }
    /* Most mappings are never registered, and must not keep the slots. */
    const uint32_t turn = LOAD(&single->turn);
    STORE(&single->turn, turn + 1);
    _Atomic uint64_t *const slot = &single->notes[turn % PD_NOTED_MAPPINGS];
    const uint64_t seen = LOAD(slot);
    if (!(seen & CLAIMED))
        change(slot, seen, note);
}

static void guessed_wrong(struct pd_single_use *single)
{
    const uint32_t doublings = LOAD(&single->doublings);
    STORE(&single->doublings, doublings + (doublings < MOST_DOUBLINGS));
    pd_single_use_pause();
}

bool pd_single_use_claim(struct pd_span pages)
{
    struct pd_single_use *const single = &pd_state()->single_use;
    for (uint32_t i = 0, count = slots_in_use(single); i < count; i++) {
        const uint64_t note = LOAD(&single->notes[i]);
        const struct pd_span mapping = span_of(note);
        if (!pd_span_overlaps(mapping, pages))
            continue;
        if (note & CLAIMED) {
            guessed_wrong(single);
            return false;
        }
        const bool sole = pd_span_covers(mapping, pages) && pd_fills_mapping(pages, mapping) &&
                          !LOAD(&single->forbidden);
        /* Only the pages, so that the note outlasts an unmap of the rest, as an entry would. */
        return change(&single->notes[i], note, sole ? note_of(pages) | CLAIMED : 0) && sole;
    }
    return false;
}
