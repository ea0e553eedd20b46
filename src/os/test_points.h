/* SPDX-License-Identifier: MIT */
/*
 * How tests reach into the core. In a build with PINDOWN_TEST_POINTS, a test can stop a thread at a
 * test point, switch on a mutation that leaves out one safeguard, fail a system call or an
 * allocation, and check the invariants. In a release build all of it compiles away.
 */
#ifndef PD_OS_TEST_POINTS_H
#define PD_OS_TEST_POINTS_H

#include <stdbool.h>

enum pd_test_point {
    PD_AT_HIT_SYNCED,     /* the get has waited for events, and has looked nothing up yet */
    PD_AT_HIT_FOUND,      /* an entry matches, and the get holds no reference yet */
    PD_AT_HIT_HELD,       /* the get holds a reference, and has not checked the entry again yet */
    PD_AT_HIT_VALIDATING, /* it has checked it again, and has not asked its validator yet */
    PD_AT_MISS_PLANNED,   /* the range to pin is chosen, and is not in the index yet */
    PD_AT_MISS_PENDING,   /* the range is in the index, and is not monitored yet */
    PD_AT_MISS_QUERIED,   /* the kind of mapping is known, and the range is not monitored yet */
    PD_AT_MISS_MONITORED, /* the range is monitored, and is not pinned yet */
    PD_AT_MISS_PINNED,    /* the miss has not looked for releases in progress yet */
    PD_AT_MISS_CHECKED,   /* it has looked, and has not published yet; a cache's lock is held */
    PD_AT_PUT_CLEARED,    /* the reference is gone, and the put has not looked at the entry yet */
    PD_AT_EVICT_CHOSEN,   /* a victim looks idle and is still live; the cache's lock is held */
    PD_AT_REAP_DEAD,      /* dead entries await the barrier and scan; the cache's lock is held */
    PD_AT_REAP_IDLE,      /* nobody holds the entries of a batch, and they are not unpinned yet */
    PD_AT_NODE_DEAD,      /* a node is no longer live, and is not yet queued for its owner */
    PD_AT_INDEX_LINKING,  /* a new node points at the head of its chain, and cannot be found yet */
    PD_AT_INDEX_LINKED,   /* the node can be found, and is not counted as an insertion yet */
    PD_AT_INDEX_NODE,     /* a walk of the index stands on a node */
    PD_AT_RING_LEFT,      /* a cursor has left one block of slots, and not entered the next */
    PD_AT_SCAN_BLOCK,     /* a scan is about to read a block of slots; the scan's lock is held */
    PD_AT_HOOK_MARKED,    /* the release is marked as in progress, and nothing is invalidated yet */
    PD_AT_HOOK_BEFORE,    /* the hook has invalidated once, and the system call is next */
    PD_AT_HOOK_CALLED,    /* the system call has returned */
    PD_AT_HOOK_AFTER,     /* the hook has invalidated again, and the release is still marked */
    PD_AT_EVENT_POLLED,   /* an event waits, and the draining flag is not set */
    PD_AT_EVENT_FLAGGED,  /* the flag is set, and nothing has been read yet */
    PD_AT_EVENT_READ,     /* the releasing thread runs again, and nothing is invalidated yet */
    PD_AT_EVENT_APPLIED,  /* the nodes are invalidated, and the flag is still set */
    PD_AT_SYNC_BETWEEN,   /* a get is between the probe and its look at the draining flag */
    PD_TEST_POINTS,
};

/* Each says what the mutated core does wrong. docs/architecture.md has most of the races. */
enum pd_mutation {
    PD_MUTATION_NO_PROBE,           /* a get never probes */
    PD_MUTATION_PROBE_LAST,         /* a get looks at the draining flag first, and then probes */
    PD_MUTATION_NO_DRAIN_FLAG,      /* no get waits for events that are read and not applied */
    PD_MUTATION_NO_HIT_RECHECK,     /* a hit does not read the entry's state a second time */
    PD_MUTATION_NO_HOLDER_SCAN,     /* the slots are not scanned for new references */
    PD_MUTATION_RETIRE_IN_USE,      /* a block is scanned once, even if a cursor is still in it */
    PD_MUTATION_RETIRE_LAST,        /* a scan reads a block first, and then asks if it is in use */
    PD_MUTATION_NO_PUT_SCAN,        /* slots that held a dead entry earlier are not read again */
    PD_MUTATION_PUBLISH_LOST,       /* a miss publishes an entry that was invalidated meanwhile */
    PD_MUTATION_IGNORE_IN_PROGRESS, /* a miss publishes during a release of its range */
    PD_MUTATION_NO_HOOK_BEFORE,     /* a hook does not invalidate before the system call */
    PD_MUTATION_NO_HOOK_AFTER,      /* a hook does not invalidate after the system call */
    PD_MUTATION_NO_RECOUNT,         /* an unmap that found no node ignores those added since */
    PD_MUTATION_NO_MAP_RESULT,      /* a call that maps does not invalidate what it returns */
    PD_MUTATION_NO_UFFD,            /* no mapping is registered with the userfaultfd */
    PD_MUTATION_NO_WITNESS,         /* a hit on shared memory does not check its witness */
    PD_MUTATION_REFILL_UNNOTICED,   /* a lost page is mapped in a witness again, for all entries */
    PD_MUTATION_NO_LAST_LOOK,       /* a hit does not look at its entry after the witness */
    PD_MUTATIONS,
};

/* The fault function gets these in place of a system call's number. */
enum { PD_FAULT_ALLOC = -1, PD_FAULT_THREAD = -2 };

#ifdef PINDOWN_TEST_POINTS
/* Set these before other threads use the library. The functions also run inside hooks. */
struct pd_testing {
    void (*at_point)(enum pd_test_point point);
    int (*fault)(long nr, long arg0, long arg1); /* 0, or the negative errno to fail with */
    unsigned mutations;                          /* bit n: mutation n is on */
};
extern struct pd_testing pd_testing;

static inline void pd_test_point(enum pd_test_point point)
{
    if (pd_testing.at_point)
        pd_testing.at_point(point);
}

static inline int pd_fault(long nr, long arg0, long arg1)
{
    return pd_testing.fault ? pd_testing.fault(nr, arg0, arg1) : 0;
}

static inline bool pd_mutated(enum pd_mutation mutation)
{
    return pd_testing.mutations >> mutation & 1;
}

/*
 * Each structure has a checker, pd_NAME_check(), which returns NULL or the first invariant that
 * does not hold. A checker takes no lock, so the library must be at rest: no thread may be inside
 * a pindown call or a memory call. pd_check_invariants() in cache/invariants.h runs these.
 */
#define PD_INVARIANT(condition, invariant)                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return invariant;                                                                      \
    } while (0)
#define PD_CHECK(checker_call)                                                                     \
    do {                                                                                           \
        const char *const broken_ = checker_call;                                                  \
        if (broken_)                                                                               \
            return broken_;                                                                        \
    } while (0)
#else
#define pd_test_point(point) ((void)0)
#define pd_fault(nr, arg0, arg1) (0)
#define pd_mutated(mutation) false
#endif

#endif
