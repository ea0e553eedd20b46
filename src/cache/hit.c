/* SPDX-License-Identifier: MIT */
/*
 * The fast path of a get: no lock, no search and no shared line written. Most hits end in the part
 * that is inline. The first in a block of slots, and the first in each part of a very large entry,
 * take a second try out of line.
 */
#include "cache/hit.h"

#include <errno.h>

#include "cache/device_hit.h"
#include "cache/lookup.h"
#include "cache/sweep.h"
#include "cache/take.h"

#define OUT_OF_LINE __attribute__((noinline))

enum { FAST_FLAGS = PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED };

enum outcome {
    HIT,
    NO_HIT,
    NO_SLOT, /* an entry was found, but no slot is free at the cursor */
    CHANGED, /* the entry changed between the two looks at it, so the cursor's slot must be put */
};

static PD_INLINE const struct pd_wanted *wanted_by(const struct pindown_cache *cache,
                                                   unsigned access, unsigned flags)
{
    return &pd_contents(cache)->fast[PD_FAST_INDEX(access, flags)];
}

static PD_INLINE bool must_catch_up(const struct pindown_cache *cache)
{
    return pd_monitor_alerts() |
           atomic_load_explicit(&pd_contents(cache)->client.owner.dead, memory_order_relaxed);
}

static PD_INLINE enum outcome take(const struct pindown_cache *cache, struct pd_ref *slot,
                                   struct pd_found found, struct pindown_ref **ref)
{
    if (PD_UNLIKELY(!pd_take_slot(slot, found)))
        return CHANGED;
    pd_finish_hit(cache, slot, found.entry, ref);
    return HIT;
}

/* It goes by the last byte, so a whole buffer of 1 MiB or more is found wherever it starts. */
static PD_INLINE uint32_t coarse(const struct pindown_cache *cache, uintptr_t addr, size_t len,
                                 unsigned access, unsigned above)
{
    return pd_hint_load(
        pd_coarse_hint(cache, ((addr + len - 1) >> PD_COARSE_SHIFT) + above, access));
}

static PD_INLINE bool find(const struct pindown_cache *cache, uintptr_t addr, size_t len,
                           unsigned access, const struct pd_wanted *wanted, struct pd_found *found)
{
    /* Coarse hints cost a twentieth of a hit, so a cache with no large entry skips them. */
    uint32_t name = 0;
    if (pd_hint_levels(pd_contents(cache)))
        name = coarse(cache, addr, len, access, 0);
    if (__builtin_expect(!name, true))
        name = pd_hint_load(pd_fine_hint(cache, addr, len, access));
    if (__builtin_expect(pd_serves(name, addr, len, wanted, found), true))
        return true;
    if (!pd_hint_levels(pd_contents(cache)))
        return false;
    /* The bytes may be in the first MiB of a large entry, or in a small one just after it. */
    name = coarse(cache, pd_opaque(addr), pd_opaque(len), (unsigned)pd_opaque(access), 1);
    if (name && pd_serves(name, addr, pd_opaque(len), wanted, found))
        return true;
    name = pd_hint_load(pd_fine_hint(cache, addr, len, (unsigned)pd_opaque(access)));
    return pd_serves(name, addr, pd_opaque(len), wanted, found);
}

/* This is written for few instructions: each branch has one test, and nothing is called. */
static PD_INLINE enum outcome first_try(const struct pindown_cache *cache, const void *addr,
                                        size_t len, unsigned access, unsigned flags,
                                        struct pindown_ref **ref)
{
    if (PD_UNLIKELY(must_catch_up(cache)))
        return NO_HIT;
    pd_test_point(PD_AT_HIT_SYNCED);
    struct pd_found found;
    if (!find(cache, (uintptr_t)addr, len, access, wanted_by(cache, access, flags), &found))
        return NO_HIT;
    struct pd_ref *slot;
    if (PD_UNLIKELY(!pd_find_slot(&slot)))
        return NO_SLOT;
    slot = (struct pd_ref *)pd_opaque((uintptr_t)slot);
    return take(cache, slot, found, ref);
}

static OUT_OF_LINE enum outcome second_try(const struct pindown_cache *cache,
                                           const struct pindown_request *req, unsigned flags,
                                           struct pindown_ref **ref)
{
    const struct pd_span bytes = {(uintptr_t)req->addr, (uintptr_t)req->addr + req->len};
    struct pd_found found;
    if (!pd_thread_is_usable(pd_self.thread) || must_catch_up(cache) ||
        !pd_hints_find(cache, bytes, req->access, wanted_by(cache, req->access, flags), &found))
        return NO_HIT;
    struct pd_ref *const slot = pd_ring_advance(&pd_self.thread->ring, &pd_self.cursor);
    return slot ? take(cache, slot, found, ref) : NO_HIT;
}

/* Goes on from a first try that was no hit. */
static PD_INLINE bool hits_after_all(enum outcome outcome, const struct pindown_cache *cache,
                                     const struct pindown_request *req, unsigned flags,
                                     struct pindown_ref **ref)
{
    /* The first try reads no hints above level 0. */
    if (outcome == NO_SLOT || (outcome == NO_HIT && pd_hint_levels(pd_contents(cache)) > 1))
        outcome = second_try(cache, req, flags, ref);
    if (outcome == CHANGED)
        pindown_put(&pd_self.cursor->visible);
    return outcome == HIT;
}

static PD_INLINE int go_on(enum outcome outcome, struct pindown_cache *cache,
                           const struct pindown_request *req, struct pindown_ref **ref)
{
    return hits_after_all(outcome, cache, req, req->flags, ref) ? 0
                                                                : pd_get(cache, req, 0, NULL, ref);
}

/* A cheap filter. It is false for each range that pd_check_range() refuses, and a few more. */
static PD_INLINE bool is_plausible(const struct pindown_request *req)
{
    return (((uintptr_t)req->addr - 1) | (req->len - 1)) <= UINTPTR_MAX / 4;
}

static PD_INLINE int after_hit(struct pindown_cache *cache)
{
    pd_sweep_for_hit(cache, atomic_load_explicit(pd_own_hits(cache), memory_order_relaxed));
    return 0;
}

/* For what the identify of the options has said, unless that is -ENOENT. */
static OUT_OF_LINE int get_claimed(struct pindown_cache *cache, const struct pindown_request *req,
                                   unsigned flags, struct pd_answer *answer,
                                   struct pindown_ref **ref)
{
    if (!answer->error && pd_device_hit(cache, req, flags, answer, ref))
        return after_hit(cache);
    return pd_get(cache, req, flags & PD_REQUEST_FOR_PEER, answer, ref);
}

/* For a get that is no hit on a device, nor at the first try on the host. */
static OUT_OF_LINE int get_unclaimed(struct pindown_cache *cache, const struct pindown_request *req,
                                     unsigned flags, struct pindown_ref **ref)
{
    if (pd_contents(cache)->fast_on_host && hits_after_all(NO_HIT, cache, req, flags, ref))
        return after_hit(cache);
    struct pd_answer answer = {.adapter = cache->adapters};
    pd_ask(cache, cache->options.identify != NULL, (uintptr_t)req->addr, &answer);
    return pd_get(cache, req, flags & PD_REQUEST_FOR_PEER, &answer, ref);
}

/*
 * For a cache that has adapters or must probe, and for bad arguments. While an entry on the host's
 * memory is live, its addresses cannot have passed to a device, so no adapter is asked before such
 * a hit. But the identify of the options is promised every get.
 */
static PD_INLINE int get_indirectly(struct pindown_cache *cache, const struct pindown_request *req,
                                    unsigned own_flags, struct pindown_ref **ref)
{
    /* No adapter sees a request that is refused anyway. */
    if (!cache || !ref || req->access >= pd_contents(cache)->fast_with_adapters ||
        req->flags & ~(unsigned)FAST_FLAGS || !is_plausible(req))
        return pd_get(cache, req, own_flags, NULL, ref);
    const unsigned flags = req->flags | own_flags;
    if (cache->options.identify) {
        struct pindown_allocation found;
        const unsigned messages = pd_error_serial();
        const int error = pd_ask_options(cache, (uintptr_t)req->addr, &found);
        if (PD_UNLIKELY(error != -ENOENT))
            return get_claimed(
                cache, req, flags,
                &(struct pd_answer){error, messages, cache->adapters, pd_memory_of(&found)}, ref);
    }
    if (pd_contents(cache)->fast_on_host) {
        const enum outcome outcome = first_try(cache, req->addr, req->len, req->access, flags, ref);
        if (outcome == HIT ||
            (outcome != NO_HIT && hits_after_all(outcome, cache, req, flags, ref)))
            return after_hit(cache);
    }
    if (pd_has_added_adapters(cache) && pd_device_hit(cache, req, flags, NULL, ref))
        return after_hit(cache);
    return get_unclaimed(cache, req, flags, ref);
}

/* These take pindown_get()'s arguments as they are, so that it can jump to them. */
static OUT_OF_LINE int plain_indirectly(struct pindown_cache *cache, const void *addr, size_t len,
                                        unsigned access, struct pindown_ref **ref)
{
    const struct pindown_request req = {sizeof req, (void *)addr, len, access, 0};
    return get_indirectly(cache, &req, 0, ref);
}

static OUT_OF_LINE int plain_go_on(struct pindown_cache *cache, const void *addr, size_t len,
                                   unsigned access, struct pindown_ref **ref, enum outcome outcome)
{
    const struct pindown_request req = {sizeof req, (void *)addr, len, access, 0};
    return go_on(outcome, cache, &req, ref);
}

static PD_INLINE bool is_direct(const struct pindown_cache *cache, unsigned access,
                                struct pindown_ref *const *ref)
{
    if (PD_UNLIKELY(!cache))
        return false;
    if (PD_UNLIKELY(access >= pd_contents(cache)->fast_at_once))
        return false;
    return !PD_UNLIKELY(!ref);
}

__attribute__((aligned(PD_LINE))) int pindown_get(struct pindown_cache *cache, const void *addr,
                                                  size_t len, unsigned access,
                                                  struct pindown_ref **ref)
{
    if (!is_direct(cache, access, ref))
        return plain_indirectly(cache, addr, len, access, ref);
    const enum outcome outcome = first_try(cache, addr, len, access, 0, ref);
    return PD_UNLIKELY(outcome != HIT) ? plain_go_on(cache, addr, len, access, ref, outcome) : 0;
}

static OUT_OF_LINE int ex_go_on(struct pindown_cache *cache, const struct pindown_request *req,
                                struct pindown_ref **ref, enum outcome outcome)
{
    return go_on(outcome, cache, req, ref);
}

static OUT_OF_LINE int ex_indirectly(struct pindown_cache *cache, const struct pindown_request *req,
                                     struct pindown_ref **ref)
{
    const struct pindown_request own = *req; /* identify() could change the original */
    return get_indirectly(cache, &own, 0, ref);
}

static PD_INLINE int get_ex(struct pindown_cache *cache, const struct pindown_request *req,
                            struct pindown_ref **ref)
{
    if (PD_UNLIKELY(req->flags & ~(unsigned)FAST_FLAGS) || !is_direct(cache, req->access, ref))
        return ex_indirectly(cache, req, ref);
    const enum outcome outcome =
        first_try(cache, req->addr, req->len, req->access, req->flags, ref);
    return PD_UNLIKELY(outcome != HIT) ? ex_go_on(cache, req, ref, outcome) : 0;
}

static OUT_OF_LINE int get_other_version(struct pindown_cache *cache,
                                         const struct pindown_request *req,
                                         struct pindown_ref **ref)
{
    if (!req)
        return pindown_fail(-EINVAL, "the request is NULL");
    struct pindown_request own;
    const int error = pindown_read_struct("struct pindown_request", req, sizeof own, &own);
    return error ? error : get_ex(cache, &own, ref);
}

__attribute__((aligned(PD_LINE))) int pindown_get_ex(struct pindown_cache *cache,
                                                     const struct pindown_request *req,
                                                     struct pindown_ref **ref)
{
    if (PD_UNLIKELY(!req || req->size != sizeof *req))
        return get_other_version(cache, req, ref);
    return get_ex(cache, req, ref);
}

/* For callers that have a slow path of their own. */
static PD_INLINE bool hits(const struct pindown_cache *cache, const void *addr, size_t len,
                           unsigned access, unsigned flags, struct pindown_ref **ref)
{
    enum outcome outcome = first_try(cache, addr, len, access, flags, ref);
    if (PD_UNLIKELY(outcome == NO_SLOT || outcome == NO_HIT))
        outcome = second_try(cache, &(struct pindown_request){0, (void *)addr, len, access, flags},
                             flags, ref);
    if (PD_UNLIKELY(outcome == CHANGED))
        pindown_put(&pd_self.cursor->visible);
    return outcome == HIT;
}

int pindown_get_for_peer(struct pindown_cache *cache, const void *addr, size_t len, unsigned access,
                         struct pindown_ref **ref)
{
    if (is_direct(cache, access, ref) && hits(cache, addr, len, access, PD_REQUEST_FOR_PEER, ref))
        return 0;
    const struct pindown_request req = {sizeof req, (void *)addr, len, access, 0};
    return get_indirectly(cache, &req, PD_REQUEST_FOR_PEER, ref);
}

size_t pd_hit_list(struct pindown_cache *cache, const struct iovec *list, size_t count,
                   const struct pindown_request *like, struct pindown_piece *pieces)
{
    const unsigned access = like->access, flags = like->flags;
    if (flags & ~(unsigned)FAST_FLAGS || access >= pd_contents(cache)->fast_at_once)
        return 0;
    for (size_t i = 0; i < count; i++) {
        void *const addr = pieces[i].addr = list[i].iov_base;
        const size_t len = pieces[i].len = list[i].iov_len;
        if (PD_UNLIKELY(!hits(cache, addr, len, access, flags, &pieces[i].ref)))
            return i;
    }
    return count;
}
