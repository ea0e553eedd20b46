/* SPDX-License-Identifier: MIT */
/*
 * Where tests reach into the core. With PINDOWN_SEAMS a test can stop a thread at a step, take a
 * defence out, or fail a system call or an allocation. In a release build all of it compiles away.
 */
#ifndef PD_OS_SEAM_H
#define PD_OS_SEAM_H

#include <stdbool.h>

enum pd_step {
    PD_STEP_HIT_SYNCED,    /* events are waited out; nothing is looked up yet */
    PD_STEP_HIT_FOUND,     /* an entry matches; no reference yet */
    PD_STEP_HIT_HELD,      /* the reference is taken; the entry is not checked again yet */
    PD_STEP_MISS_PLANNED,  /* the range to pin is chosen; not noted as pending yet */
    PD_STEP_MISS_PENDING,  /* noted as pending; not watched yet */
    PD_STEP_MISS_QUERIED,  /* the mapping is classified; not watched yet */
    PD_STEP_MISS_WATCHED,  /* not pinned yet */
    PD_STEP_MISS_PINNED,   /* calls in flight are not checked yet */
    PD_STEP_MISS_CHECKED,  /* not published yet; the cache's lock is held */
    PD_STEP_PUT_CLEARED,   /* the reference is gone; the entry is not looked at yet */
    PD_STEP_EVICT_CHOSEN,  /* a victim looks idle and still lives; the cache's lock is held */
    PD_STEP_REAP_DEAD,     /* entries are dead; no barrier or scan yet; the cache's lock is held */
    PD_STEP_REAP_IDLE,     /* nobody holds the batch; not unpinned yet */
    PD_STEP_KILL_MARKED,   /* an entry is dead, and not yet queued for its owner */
    PD_STEP_INDEX_LINKING, /* a new node points at the head of its chain, and cannot be found yet */
    PD_STEP_INDEX_LINKED,  /* it can be found, and is not counted as an insertion yet */
    PD_STEP_INDEX_NODE,    /* a walk of the index stands on a node */
    PD_STEP_RING_LEFT,     /* a cursor has left one block of slots, and not entered the next */
    PD_STEP_SCAN_BLOCK,    /* a scan is about to read a block of slots; its lock is held */
    PD_STEP_HOOK_MARKED,   /* the range is in flight; nothing is invalidated yet */
    PD_STEP_HOOK_BEFORE,   /* invalidated once; the system call is next */
    PD_STEP_HOOK_CALLED,   /* the system call has returned */
    PD_STEP_HOOK_AFTER,    /* invalidated again; still in flight */
    PD_STEP_EVENT_POLLED,  /* an event waits; the draining flag is down */
    PD_STEP_EVENT_FLAGGED, /* the flag is up; nothing is read yet */
    PD_STEP_EVENT_READ,    /* the releasing thread runs again; nothing is invalidated yet */
    PD_STEP_EVENT_APPLIED, /* the flag is still up */
    PD_STEP_SYNC_BETWEEN,  /* between the probe and the look at the flag */
    PD_STEP_COUNT,
};

enum pd_defence {
    PD_DEFENCE_PROBE,
    PD_DEFENCE_PROBE_FIRST, /* without it: the flag, then the probe */
    PD_DEFENCE_DRAIN_FLAG,
    PD_DEFENCE_HIT_RECHECK,
    PD_DEFENCE_HOLDER_SCAN,
    PD_DEFENCE_BLOCK_IN_USE, /* a block of slots is scanned for as long as a cursor is in it */
    PD_DEFENCE_RETIRE_FIRST, /* without it: read a block, then ask whether it is in use */
    PD_DEFENCE_PUT_SCAN,     /* slots that held a dead entry at an earlier scan are read again */
    PD_DEFENCE_PENDING,      /* without it: publish even if invalidated while pinning */
    PD_DEFENCE_IN_FLIGHT,
    PD_DEFENCE_HOOK_BEFORE,
    PD_DEFENCE_HOOK_AFTER,
    PD_DEFENCE_RECOUNT,    /* an unmap that found no node looks again if one was added */
    PD_DEFENCE_MAP_RESULT, /* a call that maps invalidates what it returns */
    PD_DEFENCE_WATCH,      /* without it: no range is put under userfaultfd after the self-test */
    PD_DEFENCE_COUNT,
};

/* In place of a system call's number, for the fault function. */
enum { PD_FAULT_ALLOC = -1, PD_FAULT_THREAD = -2 };

#ifdef PINDOWN_SEAMS
/* Set these before other threads use the library. The functions also run inside hooks. */
struct pd_seams {
    void (*step)(enum pd_step step);
    int (*fault)(long nr, long arg0, long arg1); /* 0, or the negative errno to fail with */
    unsigned removed;                            /* bit n: defence n is taken out */
};
extern struct pd_seams pd_seams;

static inline void pd_step(enum pd_step step)
{
    if (pd_seams.step)
        pd_seams.step(step);
}

static inline int pd_fault(long nr, long arg0, long arg1)
{
    return pd_seams.fault ? pd_seams.fault(nr, arg0, arg1) : 0;
}

static inline bool pd_defends(enum pd_defence defence)
{
    return !(pd_seams.removed >> defence & 1);
}
#else
#define pd_step(step) ((void)0)
#define pd_fault(nr, arg0, arg1) (0)
#define pd_defends(defence) true
#endif

#endif
