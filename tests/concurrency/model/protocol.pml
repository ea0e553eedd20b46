/* SPDX-License-Identifier: MIT */
/*
 * Models the protocol of docs/architecture.md for one address. Threads get and put it while others
 * release it, map it again and evict. Assertions check that:
 *
 *   - no get gives pages older than the last release or map that had returned when it began;
 *   - no entry is unpinned while it is held;
 *   - an entry that awaits a put is unpinned by that put;
 *   - an entry that stays cached is registered with the userfaultfd, if events are in use.
 *
 * Spin also reports any deadlock. The words of the environment variable CASE choose the monitor,
 * what the program does, and the mutation, so that one compiled verifier serves many lines of
 * "cases". That file explains the words.
 */
c_decl {
    \#include <stdlib.h>
    \#include <string.h>
    \#define HAS(word) (strstr(getenv("CASE"), " " word " ") != NULL)
}

#define GETTERS 2
#define ENTRIES 2
#define NONE 255

/* The words of the case. These do not change after init. */
bit hooks, events, probe;
bit libc_unmap, libc_discard, libc_map, raw_unmap, raw_discard, raw_map, evicting, quiet_discard;
bit no_probe_first, no_drain_flag, no_hit_recheck, no_holder_scan, no_barrier, no_insert_first;
bit no_in_progress, no_hook_before, no_hook_after, no_map_result, no_monitor_first;
bit no_put_recheck, no_forget, no_recount, no_handed_out_last, midway_only;

/* The kernel. Pages are numbered in the order of their allocation, and 0 is "not mapped". */
byte page = 1, newest = 1;
bit in_uffd; /* the address is registered with the userfaultfd */
byte changing; /* events that are outstanding, as the probe sees them */
bit queued, queued_unmap; /* an event can be read, and its kind */

/* The oracle. */
byte oldest_allowed = 1; /* the oldest page that a get which begins now may give */
byte getting; /* gets in progress */
bit discarding; /* a quiet discard is running, so no get may begin */

/* The library. "awaiting" stands for both PD_AWAITING_SCAN and PD_AWAITING_PUT. */
mtype = { unused, inactive, live, dead, awaiting, unpinned };
mtype state[ENTRIES] = unused;
byte pinned[ENTRIES];
mtype mapping[GETTERS] = unused; /* the known mapping that each miss has added */
byte own_slot[GETTERS] = NONE;   /* a thread's reference */
byte slot[GETTERS] = NONE;       /* its slot as others see it, without buffered stores */
bit locked;
byte hint = NONE;
bit in_progress; /* a release is marked as in progress */
bit inserted = 1; /* a node was added since the hook looked; 1 whenever that does not matter */
bit draining;

inline invalidate(e)
{
    if
    :: state[e] == live || (state[e] == inactive && !no_insert_first) -> state[e] = dead
    :: else
    fi
}

inline forget(m)
{
    mapping[m] = (mapping[m] == unused -> unused : dead)
}

/* pd_notify(). After a discard the mapping is still known and monitored, but not after an unmap. */
inline notify(unmaps)
{
    atomic { invalidate(0) }
    if
    :: unmaps && !no_forget -> atomic { forget(0); forget(1) }
    :: else
    fi;
    atomic { invalidate(1) }
}

/* The releasing thread sleeps until the event has been read, not until it has been applied. */
inline send_event(unmaps)
{
    atomic { !queued -> queued = 1; queued_unmap = unmaps }
    !queued -> changing--
}

inline sys_unmap()
{
    if
    :: atomic { in_uffd -> changing++; page = 0; in_uffd = 0 } /* free before the event */
       send_event(1)
    :: atomic { !in_uffd -> page = 0 }
    fi
}

inline sys_discard()
{
    if
    :: atomic { in_uffd -> changing++ }
       send_event(0) /* reported before the pages go */
    :: !in_uffd
    fi;
    atomic { newest++; page = newest }
}

inline sys_map()
{
    atomic { page == 0 -> newest++; page = newest }
}

#define INDEXED(e) (state[e] != unused && state[e] != unpinned || mapping[e] != unused)

/* The hook of an unmap notifies only if the range has nodes, or if any node is added meanwhile. */
inline hook_begin(unmaps)
{
    if
    :: hooks ->
        atomic { in_progress = 1; inserted = !unmaps }
        atomic { has_nodes = !unmaps || INDEXED(0) || INDEXED(1); inserted = inserted || has_nodes }
        if
        :: has_nodes && !no_hook_before -> notify(unmaps)
        :: else
        fi
    :: else
    fi
}

inline hook_end(unmaps)
{
    if
    :: hooks ->
        if
        :: (has_nodes || (inserted && !no_recount)) && !no_hook_after -> notify(unmaps)
        :: else
        fi;
        atomic { in_progress = 0; inserted = 1; has_nodes = 0 }
    :: else
    fi
}

/* Tells the oracle that a release or a map has returned. */
inline returned()
{
    atomic { oldest_allowed = (page > oldest_allowed -> page : oldest_allowed); discarding = 0 }
}

proctype releaser()
{
    bit has_nodes;
    if
    :: libc_unmap ->
        hook_begin(1);
        if
        :: has_nodes -> in_uffd = 0 /* pd_uffd_remove_range(), which saves the event */
        :: skip
        fi;
        sys_unmap();
        hook_end(1)
    :: raw_unmap -> sys_unmap()
    :: libc_discard -> hook_begin(0); sys_discard(); hook_end(0); returned()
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
        /* pd_in_progress_handed_out(): the unmap must be over, so its mark can go. */
        in_progress = (no_handed_out_last -> 0 : in_progress);
        notify(1);
        in_progress = 0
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
        notify(queued_unmap);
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
    :: state[e] == awaiting && (no_holder_scan || slot[0] != e) ->
        state[e] = (no_holder_scan || slot[1] != e -> unpinned : awaiting)
    :: else
    fi
}

inline reap(e)
{
    atomic { !locked -> locked = 1 }
    if
    :: state[e] == dead ->
        state[e] = awaiting;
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

/*
 * pd_monitor_start(). It fails if the address is not mapped, and then the mapping is not remembered
 * and the entry is not cached.
 */
inline monitor_start()
{
    !draining;
    if
    :: mapping[0] == live || mapping[1] == live
    :: else ->
        atomic { mapping[me] = inactive; inserted = 1 }
        if
        :: atomic { page != 0 -> in_uffd = events }
           mapping[me] = (in_progress -> dead : mapping[me]);
           mapping[me] = (mapping[me] == inactive -> live : dead)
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
    atomic { e = me; own_slot[me] = e; fence(me); state[e] = inactive }
    inserted = 1;
    if
    :: !no_monitor_first -> monitor_start()
    :: else
    fi;
    if
    :: atomic { page == 0 -> state[e] = unpinned; getting--; goto done }
    :: atomic { page != 0 -> pinned[e] = page }
    fi;
    if
    :: no_monitor_first -> monitor_start()
    :: else
    fi;
    if
    :: cacheable && (in_progress == 0 || no_in_progress) ->
        state[e] = (state[e] == inactive -> live : state[e]);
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
            now.no_insert_first = HAS("-insert-first");
            now.no_in_progress = HAS("-in-progress");
            now.no_hook_before = HAS("-hook-before");
            now.no_hook_after = HAS("-hook-after");
            now.no_map_result = HAS("-map-result");
            now.no_put_recheck = HAS("-put-recheck");
            now.no_recount = HAS("-recount");
            now.no_handed_out_last = HAS("-handed-out-last");
            now.no_forget = HAS("-forget");
            now.no_monitor_first = HAS("-monitor-first");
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
    :: midway_only /* a failure of these last checks would hide a worse one */
    :: else ->
        assert(state[0] != awaiting && state[1] != awaiting);
        assert(!events || in_uffd || (state[0] != live && state[1] != live))
    fi
}
