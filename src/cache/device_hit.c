/* SPDX-License-Identifier: MIT */
#include "cache/device_hit.h"

#include "cache/device_hints.h"
#include "cache/pieces.h"
#include "cache/take.h"

static PD_INLINE bool is_valid(const struct pindown_cache *cache, const struct pd_pieces *pieces,
                               struct pd_span bytes, const struct pd_answer *answer)
{
    const struct pd_adapter *const adapter = pieces->adapter;
    /* The entry came from the identify of the options, which has just said -ENOENT. */
    if (PD_UNLIKELY(!answer && !adapter->calls.has_ids && !adapter->calls.identify))
        return false;
    if (PD_UNLIKELY(answer || !adapter->calls.has_ids))
        return pd_pieces_unchanged(cache, pieces, bytes, answer);
    bool same, last;
    pd_callback_begin();
    const struct pd_piece *piece = pd_piece_under(pieces, bytes.start);
    do {
        last = bytes.end <= piece->span.end;
        const uintptr_t end = last ? bytes.end : piece->span.end;
        same = adapter->calls.has_ids(adapter->ctx, (const void *)(end - 1), piece->ids) == 1;
        piece++;
    } while (same && !last);
    pd_callback_end();
    return same;
}

bool pd_device_hit(const struct pindown_cache *cache, const struct pindown_request *req,
                   unsigned flags, const struct pd_answer *answer, struct pindown_ref **ref)
{
    const struct pd_contents *const contents = pd_contents(cache);
    /* The monitor's other alerts do not matter, since ids make the entry valid. */
    if (PD_UNLIKELY(pd_has_dead(contents) || pd_monitor_alerts_for_all()))
        return false;
    const struct pd_span bytes = {(uintptr_t)req->addr, (uintptr_t)req->addr + req->len};
    const struct pd_wanted *const wanted = &contents->on_device[PD_FAST_INDEX(req->access, flags)];
    for (int shift = pd_first_device_shift(contents); shift >= PD_FINEST_SHIFT;
         shift -= PD_SHIFT_STEP) {
        const uint32_t name = pd_hint_load(pd_device_hint(cache, bytes, req->access, shift));
        struct pd_found found;
        struct pd_ref *slot;
        if (!pd_serves(name, bytes.start, req->len, wanted, &found))
            continue;
        if (PD_UNLIKELY(!pd_find_slot(&slot)) &&
            !(pd_thread_is_usable(pd_self.thread) &&
              (slot = pd_ring_advance(&pd_self.thread->ring, &pd_self.cursor))))
            return false;
        const struct pd_pieces *const pieces =
            pd_take_slot(slot, found) ? pd_pieces_of(found.entry) : NULL;
        const bool meant = pieces && pd_pieces_serve(pieces, bytes);
        if (meant && is_valid(cache, pieces, bytes, answer)) {
            pd_finish_hit(cache, slot, found.entry, ref);
            return true;
        }
        pindown_put(&slot->visible);
        if (meant)
            return false;
    }
    return false;
}
