/* SPDX-License-Identifier: MIT */
/*
 * The record of one mapping of a file, with its witness if it has one. A witness would keep the
 * file alive, so the hook that unmaps the file unmaps that too. A hook cannot wait for a thread
 * that is filling the witness, so such a thread holds the record, and the last to let go unmaps.
 *
 *     open --> closed --> ended
 *
 * Misses find only open records. A release of any part of the mapping closes its record, which
 * still serves the entries in the other parts. It ends when none of those is left.
 */
#ifndef PD_MONITOR_WITNESS_RECORD_H
#define PD_MONITOR_WITNESS_RECORD_H

#include "monitor/own_nodes.h"
#include "os/signals.h"

/* What never changes in a record. */
struct pd_witness_facts {
    uint64_t piece;   /* see struct pd_survey */
    uintptr_t mirror; /* the witness of the mapping's first page, or 0 */
    uint8_t medium;   /* enum pd_medium */
    uint8_t obstacle; /* enum pd_obstacle: why the mapping can have no witness */
    uint8_t page_shift;
    bool is_private;
};

/* A copy of a record. Its name stays unique after the record has ended, and is never 0. */
struct pd_witness {
    uint64_t name;
    struct pd_span span;
    struct pd_witness_facts facts;
};

static inline bool pd_has_huge_pages(const struct pd_witness *witness)
{
    return (uintptr_t)1 << witness->facts.page_shift > pd_page_mask() + 1;
}

/* See struct pd_attachment. An entry's identity is the name of its record. */
void pd_witnesses_init(uint64_t (*identity_of)(const struct pd_node *node));
/* Visits the entries on the pages that rely on the record, and any that may be about to. */
void pd_witness_find_users(uint64_t name, struct pd_span pages, pd_node_visitor *visit, void *ctx);

/* The new record takes the witness over, and is held. False if there is no room for it. */
bool pd_witness_add(struct pd_witness *witness);
/* Visits the open records that overlap the pages, until a visit returns false. */
void pd_witnesses_find(struct pd_span pages,
                       bool (*visit)(void *ctx, const struct pd_witness *witness), void *ctx);
/* The copy is good only if pd_witness_lasts() says so afterwards. */
struct pd_witness pd_witness_read(uint64_t name);
bool pd_witness_lasts(uint64_t name);
bool pd_witness_is_open(uint64_t name);

/* False unless the record is open. */
bool pd_witness_hold(uint64_t name);
void pd_witness_let_go(uint64_t name);

/* For a record that no longer describes the mapping. Its entries are all misses from now on. */
void pd_witness_end(uint64_t name);
/* Closes the record. In a hook, which passes its signals, it also ends it if it can. */
void pd_witness_notify(const struct pd_node *node, union pd_state state, struct pd_span released,
                       struct pd_signals *signals);
/* These end records in which no entry is left: one if it is closed; all closed ones; and all. */
void pd_witness_end_if_done(uint64_t name);
void pd_witnesses_end_closed(void);
void pd_witnesses_end_unused(void);

/* The address space that witnesses have. */
size_t pd_witnesses_bytes(void);

#endif
