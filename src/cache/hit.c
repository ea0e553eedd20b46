/* SPDX-License-Identifier: MIT */
/* The fast paths of get and put: no lock, no atomic read-modify-write, no shared line written. */
#include <errno.h>

#include "cache/cache.h"
#include "os/error.h"

#define OUT_OF_LINE __attribute__((noinline, cold))

static OUT_OF_LINE int get_slowly(struct pindown_cache *cache, const void *addr, size_t len,
                                  unsigned access, struct pindown_ref **ref)
{
    return pd_get(cache, addr, len, access, 0, ref);
}

static OUT_OF_LINE int back_out(struct pindown_cache *cache, const void *addr, size_t len,
                                unsigned access, struct pindown_ref **ref, struct pd_ref *slot)
{
    pindown_put(&slot->visible);
    return pd_get(cache, addr, len, access, 0, ref);
}

/*
 * Written for few instructions: one test to a branch, and a way out that needs only the arguments,
 * so that no register has to be saved.
 */
static inline __attribute__((always_inline)) int get(struct pindown_cache *cache, const void *addr,
                                                     size_t len, unsigned access,
                                                     struct pindown_ref **ref,
                                                     struct pd_thread *self, struct pd_ref *slot)
{
    const struct pd_live *const live = pd_live(cache);
    /* Acquire, paired with the event thread lowering its flag: what it killed is then seen dead. */
    if (PD_UNLIKELY(atomic_load_explicit(&pd_alert.bits, memory_order_acquire) |
                    pd_canary_change() |
                    atomic_load_explicit(&live->client.owner.dead, memory_order_relaxed)))
        return get_slowly(cache, addr, len, access, ref);
    if (PD_UNLIKELY(!ref))
        return get_slowly(cache, addr, len, access, ref);
    pd_step(PD_STEP_HIT_SYNCED);

    const uintptr_t start = (uintptr_t)addr;
    const uint32_t id =
        atomic_load_explicit(pd_hint(cache, start, len, access), memory_order_acquire);
    struct pd_entry *const entry = pd_entry_at(id);
    const uint64_t state = atomic_load_explicit(&entry->node.state, memory_order_acquire);
    if (PD_UNLIKELY(((uint32_t)state & live->fast[access].mask) != live->fast[access].wanted))
        return get_slowly(cache, addr, len, access, ref);
    if (PD_UNLIKELY(start < atomic_load_explicit(&entry->node.start, memory_order_acquire)))
        return get_slowly(cache, addr, len, access, ref);
    size_t room;
    if (PD_UNLIKELY(__builtin_sub_overflow(
            atomic_load_explicit(&entry->node.end, memory_order_acquire), start, &room)))
        return get_slowly(cache, addr, len, access, ref);
    if (PD_UNLIKELY(len - 1 >= room))
        return get_slowly(cache, addr, len, access, ref);
    pd_step(PD_STEP_HIT_FOUND);

    atomic_store_explicit(&slot->id, id, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    pd_step(PD_STEP_HIT_HELD);
    if (PD_UNLIKELY(atomic_load_explicit(&entry->node.state, memory_order_acquire) != state) &&
        pd_defends(PD_DEFENCE_HIT_RECHECK))
        return back_out(cache, addr, len, access, ref, slot);

    slot->visible.handle = entry->ref.visible.handle;
    *ref = &slot->visible;
    pd_count_hit(self, entry, state);
    return 0;
}

static __attribute__((noinline)) int get_with_later_slot(struct pindown_cache *cache,
                                                         const void *addr, size_t len,
                                                         unsigned access, struct pindown_ref **ref)
{
    struct pd_ref *const slot = pd_thread_is_real(pd_self) ? pd_free_slot(pd_self) : NULL;
    return slot ? get(cache, addr, len, access, ref, pd_self, slot)
                : get_slowly(cache, addr, len, access, ref);
}

__attribute__((aligned(PD_LINE))) int pindown_get(struct pindown_cache *cache, const void *addr,
                                                  size_t len, unsigned access,
                                                  struct pindown_ref **ref)
{
    if (PD_UNLIKELY(!cache))
        return get_slowly(cache, addr, len, access, ref);
    if (PD_UNLIKELY(access >= PD_ACCESSES))
        return get_slowly(cache, addr, len, access, ref);
    struct pd_thread *const self = pd_self;
    if (PD_UNLIKELY(!pd_slot_is_free(self->slots)))
        return get_with_later_slot(cache, addr, len, access, ref);
    return get(cache, addr, len, access, ref, self, self->slots);
}

int pindown_get_ex(struct pindown_cache *cache, const struct pindown_request *req,
                   struct pindown_ref **ref)
{
    if (!req)
        return pindown_fail(-EINVAL, "the request is NULL");
    struct pindown_request own;
    if (req->size != sizeof own) {
        const int error = pindown_read_struct("struct pindown_request", req, sizeof own, &own);
        if (error)
            return error;
        req = &own;
    }
    if (req->flags)
        return pd_get(cache, req->addr, req->len, req->access, req->flags, ref);
    return pindown_get(cache, req->addr, req->len, req->access, ref);
}

static __attribute__((noinline)) void put_slowly(struct pd_ref *ref, uint32_t id)
{
    if (!(id & PD_REF_SLOW))
        return;
    struct pd_entry *const entry = pd_ref_entry(ref, id);
    if (id & PD_REF_COUNTED) {
        pd_put_counted(entry);
        return;
    }
    atomic_store(&ref->id, PD_REF_FREE);
    pd_step(PD_STEP_PUT_CLEARED);
    if (!(atomic_load(&entry->node.state) & PD_NODE_LIVE))
        pd_settle(entry);
}

void pd_put_counted(struct pd_entry *entry)
{
    const bool last = atomic_fetch_sub(&entry->ref.count, 1) == 1;
    pd_step(PD_STEP_PUT_CLEARED);
    if (last && !(atomic_load(&entry->node.state) & PD_NODE_LIVE))
        pd_settle(entry);
}

__attribute__((aligned(PD_LINE))) void pindown_put(struct pindown_ref *ref)
{
    struct pd_ref *const own = (struct pd_ref *)ref;
    if (PD_UNLIKELY(!own))
        return;
    const uint32_t id = atomic_load_explicit(&own->id, memory_order_relaxed);
    /* As a signed number: slow, wiped or free, in one comparison. */
    if (PD_UNLIKELY((int32_t)id <= (int32_t)PD_REF_FREE)) {
        put_slowly(own, id);
        return;
    }
    /* Release, paired with the scan: the holder is done with the registration. */
    atomic_store_explicit(&own->id, PD_REF_FREE, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    pd_step(PD_STEP_PUT_CLEARED);
    struct pd_entry *const entry = pd_entry_at(id);
    if (PD_UNLIKELY(
            !(atomic_load_explicit(&entry->node.state, memory_order_relaxed) & PD_NODE_LIVE)))
        pd_settle(entry);
}
