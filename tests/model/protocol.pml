/* SPDX-License-Identifier: MIT */
/*
 * The protocol, for one address. Threads get and put it while others release it, map it anew and
 * evict. Two things must hold: no get gives pages older than the last release or mapping that had
 * returned when it began, and nothing held is unpinned. Spin also reports any deadlock.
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

/* The kernel. Pages are numbered in order of birth; 0 is "not mapped". */
byte page = 1, newest = 1;
bit watched;
byte changing; /* events that are outstanding, as the probe sees them */
bit queued;    /* an event can be read */

/* The oracle. */
byte oldest_allowed = 1;
byte getting; /* gets in progress */
bit discarding;

/* The library. */
mtype = { unused, pending, live, dead, unpinned };
mtype state[ENTRIES] = unused;
byte pinned[ENTRIES];
byte slot[GETTERS] = NONE;     /* a thread's reference, as other threads see it */
byte buffered[GETTERS] = NONE; /* the same, still in that thread's store buffer */
byte hint = NONE;
byte in_flight;
bit draining;

inline kill(e)
{
    if
    :: state[e] == live || (state[e] == pending && !no_pending) -> state[e] = dead
    :: else
    fi
}

inline invalidate()
{
    atomic { kill(0) }
    atomic { kill(1) }
}

/* The caller sleeps until the event has been read, not until it has been acted on. */
inline report()
{
    atomic { !queued -> queued = 1 }
    !queued -> changing--
}

inline sys_unmap()
{
    if
    :: atomic { watched -> changing++; page = 0; watched = 0 } /* free before it is reported */
       report()
    :: atomic { !watched -> page = 0 }
    fi
}

inline sys_discard()
{
    if
    :: atomic { watched -> changing++ }
       report() /* reported before the pages go */
    :: !watched
    fi;
    atomic { newest++; page = newest }
}

inline sys_map()
{
    atomic { page == 0 -> newest++; page = newest }
}

inline hook_enter()
{
    if
    :: hooks ->
        in_flight++;
        if
        :: !no_hook_before -> invalidate()
        :: else
        fi
    :: else
    fi
}

inline hook_leave()
{
    if
    :: hooks ->
        if
        :: !no_hook_after -> invalidate()
        :: else
        fi;
        in_flight--
    :: else
    fi
}

inline returned()
{
    atomic { oldest_allowed = (page > oldest_allowed -> page : oldest_allowed); discarding = 0 }
}

proctype releaser()
{
    if
    :: libc_unmap ->
        hook_enter();
        watched = watched && !hooks; /* saves the round trip to the event thread */
        sys_unmap();
        hook_leave()
    :: raw_unmap -> sys_unmap()
    :: libc_discard -> hook_enter(); sys_discard(); hook_leave(); returned()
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
    :: libc_map && hooks && !no_map_result -> invalidate()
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
        invalidate();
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

inline watch()
{
    if
    :: atomic { page != 0 -> watched = events }
    :: atomic { page == 0 -> state[e] = dead }
    fi
}

proctype getter(byte me)
{
    byte e, allowed;
    atomic { !discarding -> allowed = oldest_allowed; getting++ }
    sync();

    e = hint;
    if
    :: e != NONE && state[e] == live ->
        buffered[me] = e;
        if
        :: no_hit_recheck || state[e] == live -> goto use
        :: else -> atomic { buffered[me] = NONE; slot[me] = NONE }
        fi
    :: else
    fi;

    /* The miss. Each getter makes at most one entry, and holds it from the start. */
    atomic { e = me; slot[me] = e; state[e] = pending }
    if
    :: !no_watch_first -> watch()
    :: else
    fi;
    atomic {
        pinned[e] = page;
        if
        :: page == 0 -> state[e] = dead; getting--; goto put
        :: else
        fi
    }
    if
    :: no_watch_first -> watch()
    :: else
    fi;
    if
    :: in_flight == 0 || no_in_flight ->
        atomic { state[e] = (state[e] == pending -> live : state[e]) }
        hint = e
    :: else -> state[e] = dead
    fi;

use:
    atomic { assert(pinned[e] >= allowed); getting-- }
    assert(state[e] != unpinned);
put:
    atomic { buffered[me] = NONE; slot[me] = NONE }
}

/* A store may stay in its buffer for any time, so only the barrier is sure to show it. */
inline barrier(thread)
{
    slot[thread] = (buffered[thread] != NONE -> buffered[thread] : slot[thread])
}

proctype evictor()
{
    byte e;
end:
    if
    :: state[0] == live || state[0] == dead -> e = 0
    :: state[1] == live || state[1] == dead -> e = 1
    fi;
    state[e] = dead;
    if
    :: !no_barrier -> atomic { barrier(0) } atomic { barrier(1) }
    :: else
    fi;
    if
    :: no_holder_scan || slot[0] != e ->
        if
        :: no_holder_scan || slot[1] != e -> state[e] = unpinned
        :: else
        fi
    :: else
    fi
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
}
