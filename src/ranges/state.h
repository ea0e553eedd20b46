/* SPDX-License-Identifier: MIT */
/*
 * A node's state. It is one word, so that a hit checks all of it with one load, and a hook changes
 * it with one compare-and-swap. This file works on copies; node.h has the only functions that read
 * or change the word in a node.
 */
#ifndef PD_RANGES_STATE_H
#define PD_RANGES_STATE_H

#include <stdbool.h>
#include <stdint.h>

/* Before version 12, gcc takes a designated initializer of pd_state for an incomplete one. */
#if !defined(__clang__) && __GNUC__ < 12
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#endif

enum pd_kind {
    PD_KIND_ENTRY,      /* a cache's registration: struct pd_entry */
    PD_KIND_ARENA,      /* the same, for an arena or a piece of one */
    PD_KIND_WATCH,      /* a watcher's range: struct pindown_watch */
    PD_KIND_MAPPING,    /* a mapping that the monitor has seen before */
    PD_KIND_UFFD_RANGE, /* a range that is registered with our userfaultfd */
    PD_KIND_WITNESS,    /* a mapping of a file: struct pd_witness */
    PD_KIND_SELF_TEST,  /* a page that the monitor releases in order to test itself */
};

/*
 *            insert                publish
 *     FREE ---------> INACTIVE  -----------> LIVE
 *       ^              |    |   <-----------  |
 *       |       remove |    |      retire     |
 *       +--------------+    +---> LOST <------+  invalidate
 *       +--------------------------+
 *                  remove
 *
 * Only pd_node_make_live() leads from LOST to LIVE. Whoever ends LIVE queues the node for its
 * owner, and only the owner removes it. A node that has been live and no longer is, is "dead". Each
 * value has its own bit, to make pd_is_live() one test.
 */
enum pd_life {
    PD_FREE = 0,     /* not in the index */
    PD_INACTIVE = 1, /* in the index, so that a release finds it, but no lookup may use it */
    PD_LIVE = 2,     /* lookups may use it */
    PD_LOST = 4,     /* its pages were released, or may have been */
};

/* How a user of a node that is not LOST knows that its pages are still in place. */
enum pd_validation {
    PD_UNMONITORED,     /* there is no way to know */
    PD_BY_NOTIFICATION, /* the monitor or the program invalidates it, so a hit checks nothing */
    PD_BY_ADAPTER,      /* each use asks the driver for its ids: see cache/pieces.h */
    PD_BY_WITNESS,      /* each use checks the witness, even if its caller vouches for the file */
    PD_FIRST_VALIDATOR, /* from here on: each use asks one of the monitor's validators */
    PD_VALIDATIONS = 8,
};

union pd_state {
    struct {
        uint32_t rights : 4;     /* an entry's enum pindown_access bits */
        uint32_t life : 3;       /* enum pd_life */
        uint32_t validation : 3; /* enum pd_validation */
        uint32_t kind : 3;       /* enum pd_kind */

        uint32_t notified : 1;      /* hooks and events apply to it */
        uint32_t in_uffd : 1;       /* its pages are registered with our userfaultfd */
        uint32_t opt_in : 1;        /* it serves only gets with PINDOWN_REQUEST_SHARED */
        uint32_t witnessed : 1;     /* other gets than those check its witness */
        uint32_t aliased : 1;       /* its pages can be mapped at other addresses too */
        uint32_t device : 1;        /* its memory is a device's, and not the host's */
        uint32_t moved_by_fork : 1; /* a fork takes its pages from the device */
        uint32_t uncached : 1; /* it was never LIVE, so it has only the reference of its miss */

        uint32_t owner : 11; /* pd_owner.id */
        uint32_t generation; /* goes up at each removal, so that a reused node compares unequal */
    };
    uint32_t fields; /* all but the generation */
    uint64_t word;
};
_Static_assert(sizeof(union pd_state) == sizeof(uint64_t), "the state is one word");

static inline bool pd_is_live(union pd_state state)
{
    return state.life & PD_LIVE;
}

static inline bool pd_is_entry(union pd_state state)
{
    return state.kind == PD_KIND_ENTRY || state.kind == PD_KIND_ARENA;
}

static inline uint64_t pd_with_life(uint64_t word, enum pd_life life)
{
    union pd_state state = {.word = word};
    state.life = life;
    return state.word;
}

static inline bool pd_needs_validator(union pd_state state)
{
    return state.validation >= PD_FIRST_VALIDATOR || state.witnessed;
}

/* A condition on the fields of a state, which takes one AND and one comparison to test. */
struct pd_match {
    uint32_t mask, wanted;
};

/* PD_WHERE_BITS: these bits of the field have the value. PD_WHERE: the whole field has it. */
#define PD_WHERE_BITS(field, bits, value)                                                          \
    ((struct pd_match){(union pd_state){.field = (bits)}.fields,                                   \
                       (union pd_state){.field = (value)}.fields})
#define PD_WHERE(field, value)                                                                     \
    PD_WHERE_BITS(field, (union pd_state){.word = UINT64_MAX}.field, value)

/* No state meets this, even together with conditions on other fields than the rights. */
#define PD_NOTHING PD_WHERE_BITS(rights, 0, 1)

/* The conditions must be about different bits. */
static inline struct pd_match pd_both(struct pd_match a, struct pd_match b)
{
    return (struct pd_match){a.mask | b.mask, a.wanted | b.wanted};
}

static inline bool pd_matches(union pd_state state, const struct pd_match *match)
{
    return (state.fields & match->mask) == match->wanted;
}

#endif
