/* SPDX-License-Identifier: MIT */
#include "cache/device_hit.h"

#include "cache/device_hints.h"
#include "cache/take.h"

/* Most entries have one piece, and this spares their hits a call. */
static PD_INLINE bool is_valid(const struct pindown_cache *cache, const struct pd_pieces *pieces,
                               struct pd_span bytes, const struct pd_answer *answer)
{
    if (PD_UNLIKELY(pieces->count > 1 || bytes.end > pd_span_of(&answer->memory).end))
        return pd_pieces_serve(pieces, bytes) && pd_pieces_hold(cache, pieces, bytes, answer);
    return answer->adapter == pieces->adapter && pd_span_covers(pieces->hull, bytes) &&
           pd_is_same_piece(pieces->each, pieces->account, bytes.start, &answer->memory);
}

static PD_INLINE bool try_hint(const struct pindown_cache *cache, const struct pindown_request *req,
                               unsigned flags, const struct pd_answer *answer, enum pd_reach reach,
                               struct pindown_ref **ref)
{
    const struct pd_span bytes = {(uintptr_t)req->addr, (uintptr_t)req->addr + req->len};
    const struct pd_wanted *const wanted =
        &pd_contents(cache)->on_device[PD_FAST_INDEX(req->access, flags)];
    const uint32_t name =
        pd_hint_load(pd_device_hint(cache, &answer->memory, bytes, req->access, reach));
    struct pd_found found;
    struct pd_ref *slot;
    if (!pd_serves(name, bytes.start, req->len, wanted, &found))
        return false;
    if (PD_UNLIKELY(!pd_find_slot(&slot)) &&
        !(pd_thread_is_usable(pd_self.thread) &&
          (slot = pd_ring_advance(&pd_self.thread->ring, &pd_self.cursor))))
        return false;
    if (PD_UNLIKELY(!pd_take_slot(slot, found) ||
                    !is_valid(cache, pd_pieces_of(found.entry), bytes, answer))) {
        pindown_put(&slot->visible);
        return false;
    }
    pd_finish_hit(cache, slot, found.entry, ref);
    return true;
}

static __attribute__((noinline)) bool
try_finer_hints(const struct pindown_cache *cache, const struct pindown_request *req,
                unsigned flags, const struct pd_answer *answer, struct pindown_ref **ref)
{
    for (enum pd_reach reach = PD_ALL_OF_PIECE + 1; reach < PD_REACHES; reach++)
        if (try_hint(cache, req, flags, answer, reach, ref))
            return true;
    return false;
}

bool pd_ask_and_hit(const struct pindown_cache *cache, const struct pindown_request *req,
                    unsigned flags, struct pd_answer *answer, struct pindown_ref **ref)
{
    answer->adapter = cache->adapters;
    if (answer->error == -ENOENT)
        pd_ask(cache, cache->options.identify != NULL, (uintptr_t)req->addr, answer);
    /* The monitor's other alerts do not matter, since ids make the entry valid. */
    if (PD_UNLIKELY(answer->error || answer->memory.kind == PINDOWN_MEMORY_HOST ||
                    pd_has_dead(pd_contents(cache)) || pd_monitor_alerts_for_all()))
        return false;
    return try_hint(cache, req, flags, answer, PD_ALL_OF_PIECE, ref) ||
           try_finer_hints(cache, req, flags, answer, ref);
}
