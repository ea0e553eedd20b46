/* SPDX-License-Identifier: MIT */
/*
 * The protocol, for one address. Threads get and put it while others release it, map it anew and
 * evict. No get may give pages older than the last release or mapping that had returned when it
 * began; nothing held may be unpinned; what waits for a put must be unpinned by it; and what stays
 * cached must be watched. Spin also reports any deadlock.
 *
 * The words of the variable CASE choose the monitor, what the program does, and the step that is
 * left out, so that one compiled verifier serves every line of "cases".
 */
c_decl {
    \#include <stdlib.h>
    \#include <string.h>
    \#define HAS(word) (strstr(getenv("CASE"), " " word " ") != NULL)
}

#define GETTERS 2
#define ENTRIES 2
#define NONE 255

/* The case; constant after init. */
bit hooks, events, probe;
bit libc_unmap, libc_discard, libc_map, raw_unmap, raw_discard, raw_map, evicting, quiet_discard;
bit no_probe_first, no_drain_flag, no_hit_recheck, no_holder_scan, no_barrier, no_pending;
bit no_in_flight, no_hook_before, no_hook_after, no_map_result, no_watch_first;
bit no_put_recheck, no_forget, no_recount, no_overtake_last, midway_only;

/* The kernel. Pages are numbered in order of birth; 0 is "not mapped". */
byte page = 1, newest = 1;
bit watched;
byte changing; /* events that are outstanding, as the probe sees them */
bit queued, queued_unmap; /* an event can be read, and its kind */

/* The oracle. */
byte oldest_allowed = 1;
byte getting; /* gets in progress */
bit discarding;

/* The library. */
mtype = { unused, pending, live, dead, limbo, unpinned };
mtype state[ENTRIES] = unused;
byte pinned[ENTRIES];
mtype mapping[GETTERS] = unused; /* "this is watched already", as each miss has noted it */
byte own_slot[GETTERS] = NONE;   /* a thread's reference */
byte slot[GETTERS] = NONE;       /* the same, but for what is still in its store buffer */
bit locked;
byte hint = NONE;
bit in_flight;
bit inserted = 1; /* a node was added since the hook looked; 1 whenever that does not matter */
bit draining;

inline kill(e)
{
    if
    :: state[e] == live || (state[e] == pending && !no_pending) -> state[e] = dead
    :: else
    fi
}

inline forget(m)
{
    mapping[m] = (mapping[m] == unused -> unused : dead)
}

/* Advice leaves the mapping, and its watch. */
inline invalidate(unmaps)
{
    atomic { kill(0) }
    if
    :: unmaps && !no_forget -> atomic { forget(0); forget(1) }
    :: else
    fi;
    atomic { kill(1) }
}

/* The caller sleeps until the event has been read, not until it has been acted on. */
inline report(unmaps)
{
    atomic { !queued -> queued = 1; queued_unmap = unmaps }
    !queued -> changing--
}

inline sys_unmap()
{
    if
    :: atomic { watched -> changing++; page = 0; watched = 0 } /* free before it is reported */
       report(1)
    :: atomic { !watched -> page = 0 }
    fi
}

inline sys_discard()
{
    if
    :: atomic { watched -> changing++ }
       report(0) /* reported before the pages go */
    :: !watched
    fi;
    atomic { newest++; page = newest }
}

inline sys_map()
{
    atomic { page == 0 -> newest++; page = newest }
}

#define INDEXED(e) (state[e] != unused && state[e] != unpinned || mapping[e] != unused)

/* A hook for an unmap walks the index only if something is, or may have come to be, in it. */
inline hook_enter(unmaps)
{
    if
    :: hooks ->
        atomic { in_flight = 1; inserted = !unmaps }
        atomic { concerned = !unmaps || INDEXED(0) || INDEXED(1); inserted = inserted || concerned }
        if
        :: concerned && !no_hook_before -> invalidate(unmaps)
        :: else
        fi
    :: else
    fi
}

inline hook_leave(unmaps)
{
    if
    :: hooks ->
        if
        :: (concerned || (inserted && !no_recount)) && !no_hook_after -> invalidate(unmaps)
        :: else
        fi;
        atomic { in_flight = 0; inserted = 1; concerned = 0 }
    :: else
    fi
}

inline returned()
{
    atomic { oldest_allowed = (page > oldest_allowed -> page : oldest_allowed); discarding = 0 }
}

proctype releaser()
{
    bit concerned;
    if
    :: libc_unmap ->
        hook_enter(1);
        if
        :: concerned -> watched = 0 /* saves the round trip, where the mapping is known and small */
        :: skip
        fi;
        sys_unmap();
        hook_leave(1)
    :: raw_unmap -> sys_unmap()
    :: libc_discard -> hook_enter(0); sys_discard(); hook_leave(0); returned()
    :: raw_discard -> sys_discard(); returned()
    :: atomic { quiet_discard && getting == 0 -> discarding = 1 }
       sys_discard(); returned()
    :: skip
    fi
}

proctype mapper()
{
end:
    sys_map();
    if
    :: libc_map && hooks && !no_map_result ->
        /* The unmap is evidently over, so its mark can go. */
        in_flight = (no_overtake_last -> 0 : in_flight);
        invalidate(1);
        in_flight = 0
    :: raw_map || !hooks || no_map_result
    fi;
    returned()
}

proctype event_thread()
{
end:
    do
    :: queued ->
        draining = !no_drain_flag;
        queued = 0;
        invalidate(queued_unmap);
        draining = 0
    od
}

inline sync()
{
    if
    :: no_probe_first -> !draining; !probe || changing == 0
    :: else -> !probe || changing == 0; !draining
    fi
}

/* A store may stay in its buffer for any time, so only a fence is sure to show it. */
inline fence(thread)
{
    slot[thread] = own_slot[thread]
}

inline unpin_if_idle(e)
{
    if
    :: state[e] == limbo && (no_holder_scan || slot[0] != e) ->
        state[e] = (no_holder_scan || slot[1] != e -> unpinned : limbo)
    :: else
    fi
}

inline reap(e)
{
    atomic { !locked -> locked = 1 }
    if
    :: state[e] == dead ->
        state[e] = limbo;
        if
        :: !no_barrier -> fence(0); fence(1)
        :: else
        fi
    :: else
    fi;
    unpin_if_idle(e);
    locked = 0
}

inline put(e)
{
    own_slot[me] = NONE;
    if
    :: evicting && !no_put_recheck && state[e] != live -> fence(me); reap(e)
    :: else
    fi
}

/* pd_cover(). A watch fails on a hole, and nothing is then remembered or cached. */
inline cover()
{
    !draining;
    if
    :: mapping[0] == live || mapping[1] == live
    :: else ->
        atomic { mapping[me] = pending; inserted = 1 }
        if
        :: atomic { page != 0 -> watched = events }
           mapping[me] = (in_flight -> dead : mapping[me]);
           mapping[me] = (mapping[me] == pending -> live : dead)
        :: atomic { page == 0 -> mapping[me] = dead; cacheable = 0 }
        fi
    fi
}

proctype getter(byte me)
{
    byte e, allowed;
    bit cacheable = 1;
    atomic { !discarding -> allowed = oldest_allowed; getting++ }
    sync();

    e = hint;
    if
    :: e != NONE && state[e] == live ->
        own_slot[me] = e;
        if
        :: no_hit_recheck || state[e] == live -> goto use
        :: else -> put(e)
        fi
    :: else
    fi;

    /* The miss. Each getter makes at most one entry, and holds it from the start. */
    atomic { e = me; own_slot[me] = e; fence(me); state[e] = pending }
    inserted = 1;
    if
    :: !no_watch_first -> cover()
    :: else
    fi;
    if
    :: atomic { page == 0 -> state[e] = unpinned; getting--; goto done }
    :: atomic { page != 0 -> pinned[e] = page }
    fi;
    if
    :: no_watch_first -> cover()
    :: else
    fi;
    if
    :: cacheable && (in_flight == 0 || no_in_flight) ->
        state[e] = (state[e] == pending -> live : state[e]);
        hint = e
    :: else -> state[e] = dead
    fi;

use:
    atomic { assert(pinned[e] >= allowed); getting-- }
    assert(state[e] != unpinned);
    put(e);
done:
    skip
}

proctype evictor()
{
    byte e;
end:
    if
    :: atomic { state[0] == live -> e = 0; state[e] = dead }
    :: atomic { state[1] == live -> e = 1; state[e] = dead }
    fi;
    reap(e)
}

init
{
    atomic {
        c_code {
            now.hooks = HAS("hooks");
            now.events = HAS("events");
            now.probe = HAS("probe");
            now.libc_unmap = HAS("unmap");
            now.libc_discard = HAS("discard");
            now.libc_map = HAS("map");
            now.raw_unmap = HAS("raw-unmap");
            now.raw_discard = HAS("raw-discard");
            now.raw_map = HAS("raw-map");
            now.quiet_discard = HAS("quiet-discard");
            now.evicting = HAS("evict");
            now.midway_only = HAS("midway");
            now.no_probe_first = HAS("-probe-first");
            now.no_drain_flag = HAS("-drain-flag");
            now.no_hit_recheck = HAS("-hit-recheck");
            now.no_holder_scan = HAS("-holder-scan");
            now.no_barrier = HAS("-barrier");
            now.no_pending = HAS("-pending");
            now.no_in_flight = HAS("-in-flight");
            now.no_hook_before = HAS("-hook-before");
            now.no_hook_after = HAS("-hook-after");
            now.no_map_result = HAS("-map-result");
            now.no_put_recheck = HAS("-put-recheck");
            now.no_recount = HAS("-recount");
            now.no_overtake_last = HAS("-overtake-last");
            now.no_forget = HAS("-forget");
            now.no_watch_first = HAS("-watch-first");
        }
        run getter(0);
        run getter(1);
        run releaser();
        run mapper();
        run event_thread();
        if
        :: evicting -> run evictor()
        :: else
        fi
    }
    timeout;
    if
    :: midway_only /* for a case that also ends badly, which would hide its worse fault */
    :: else ->
        assert(state[0] != limbo && state[1] != limbo);
        assert(!events || watched || (state[0] != live && state[1] != live))
    fi
}
