/* SPDX-License-Identifier: MIT */
/*
 * Models how scans keep count of the slots, which protocol.pml simply reads all at once. One thread
 * gets, in blocks of one slot, and may move its cursor to any block: that includes a ring that
 * wraps, grows and shrinks. It may find any entry, as it can by a wrong hint. Another thread puts,
 * in any order and at any time. No entry may be unpinned while it is held, and a dead entry must be
 * unpinned by its last put. Most names are from src/cache/scan.c.
 */
c_decl {
    \#include <stdlib.h>
    \#include <string.h>
    \#define HAS(word) (strstr(getenv("CASE"), " " word " ") != NULL)
}

#define BLOCKS 2
#define ENTRIES 2
#define GETS 3
#define FREE 255

bit no_block_in_use, no_retire_first, no_put_scan, no_slot_scan, no_barrier, midway_only;

mtype = { live, dead, awaiting_put, unpinned, scanned, entered, left };
mtype state[ENTRIES] = live;
byte in_slots[ENTRIES];
byte slot[BLOCKS] = FREE, scanned_id[BLOCKS] = FREE;
mtype visit[BLOCKS] = scanned;
bit visited[BLOCKS], occupied[BLOCKS]; /* whether a block is on each of those lists */
bit cache_locked, scan_locked;
bit retired; /* scan_locked guards it */

byte held[BLOCKS] = FREE; /* the oracle: what the program may use */

/* Each thread's last store to a slot, while it is in the store buffer. */
#define GETTER 0
#define PUTTER 1
byte buffered_at[2] = FREE, buffered[2];

inline fence(thread)
{
    d_step {
        if
        :: buffered_at[thread] != FREE -> slot[buffered_at[thread]] = buffered[thread]
        :: else
        fi;
        buffered_at[thread] = FREE;
        buffered[thread] = 0
    }
}

/* Other threads see a store either at once, or only after this thread's next fence. */
inline store(thread, at, value)
{
    atomic {
        fence(thread);
        if
        :: slot[at] = value
        :: buffered_at[thread] = at; buffered[thread] = value
        fi
    }
}

inline scan_slot(at)
{
    d_step {
        if
        :: slot[at] != FREE -> in_slots[slot[at]]++
        :: else
        fi;
        if
        :: scanned_id[at] != FREE -> in_slots[scanned_id[at]]--
        :: else
        fi;
        scanned_id[at] = slot[at]
    }
}

inline retire(at)
{
    d_step {
        if
        :: visit[at] == left || no_block_in_use -> visit[at] = scanned; visited[at] = 0; retired = 1
        :: else
        fi
    }
}

inline scan_visited(at)
{
    if
    :: visited[at] ->
        if
        :: no_retire_first -> scan_slot(at); retire(at)
        :: else -> retire(at); scan_slot(at)
        fi;
        atomic { occupied[at] = occupied[at] || (retired && scanned_id[at] != FREE); retired = 0 }
    :: else
    fi
}

inline scan_gets()
{
    atomic { !scan_locked -> scan_locked = 1 }
    scan_visited(0);
    scan_visited(1);
    scan_locked = 0
}

inline scan_occupied(at)
{
    atomic {
        if
        :: occupied[at] -> scan_slot(at); occupied[at] = scanned_id[at] != FREE
        :: else
        fi
    }
}

inline scan_puts()
{
    atomic { !scan_locked -> scan_locked = 1 }
    scan_occupied(0);
    scan_occupied(1);
    scan_locked = 0
}

inline unpin(entry)
{
    state[entry] = unpinned;
    assert(held[0] != entry && held[1] != entry)
}

inline reap(entry)
{
    atomic { !cache_locked -> cache_locked = 1 }
    if
    :: atomic { state[entry] == awaiting_put && in_slots[entry] == 0 -> unpin(entry) }
    :: state[entry] == dead ->
        if
        :: !no_barrier -> fence(GETTER); fence(PUTTER)
        :: else
        fi;
        scan_gets();
        if
        :: in_slots[entry] > 0 && !no_put_scan -> scan_puts()
        :: else
        fi;
        atomic {
            if
            :: in_slots[entry] == 0 -> unpin(entry)
            :: else -> state[entry] = awaiting_put
            fi
        }
    :: else
    fi;
    cache_locked = 0
}

inline put(thread, at, entry)
{
    store(thread, at, FREE);
    if
    :: state[entry] != live ->
        atomic {
            !scan_locked;
            fence(thread);
            if
            :: !no_slot_scan -> scan_slot(at)
            :: else
            fi
        }
        reap(entry)
    :: else
    fi
}

proctype getter()
{
    byte gets, at, e;
    bit unlisted;
    do
    :: gets == GETS -> break
    :: atomic { gets < GETS -> gets++ }
        if
        :: atomic { slot[at] == FREE && buffered_at[GETTER] == FREE }
        :: atomic { fence(GETTER); visit[at] = left }
            atomic { at = 1 - at; unlisted = visit[at] == scanned; visit[at] = entered }
            atomic { visited[at] = visited[at] || unlisted; unlisted = 0 }
        fi;
        if
        :: atomic { slot[at] == FREE && state[0] == live -> e = 0 }
        :: atomic { slot[at] == FREE && state[1] == live -> e = 1 }
        :: else -> e = FREE
        fi;
        if
        :: e != FREE ->
            store(GETTER, at, e);
            if
            :: atomic { state[e] == live -> held[at] = e }
            :: else -> put(GETTER, at, e)
            fi
        :: else
        fi
    od
}

proctype putter()
{
    byte at, e;
end:
    do
    :: atomic {
            if
            :: held[0] != FREE -> at = 0
            :: held[1] != FREE -> at = 1
            fi;
            fence(GETTER); /* handing a reference over orders the get before the put */
            e = held[at];
            held[at] = FREE
        }
        put(PUTTER, at, e)
    od
}

/* An eviction scans with no barrier. Then one entry is invalidated and reaped. */
proctype reaper()
{
    scan_gets();
    state[0] = dead;
    reap(0)
}

init
{
    atomic {
        c_code {
            now.no_block_in_use = HAS("-block-in-use");
            now.no_retire_first = HAS("-retire-first");
            now.no_put_scan = HAS("-put-scan");
            now.no_slot_scan = HAS("-slot-scan");
            now.no_barrier = HAS("-barrier");
            now.midway_only = HAS("midway");
        }
        visit[0] = entered;
        visited[0] = 1;
        run getter();
        run putter();
        run reaper()
    }
    timeout;
    assert(midway_only || state[0] == unpinned)
}
