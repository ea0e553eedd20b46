/* SPDX-License-Identifier: MIT */
#include "cache/domains.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "cache/caches.h"
#include "cache/coalesce.h"
#include "cache/entries.h"
#include "cache/handles.h"
#include "cache/pin.h"
#include "os/callbacks.h"
#include "os/error.h"
#include "os/parallel.h"
#include "os/process.h"

_Static_assert((int)PINDOWN_MAX_DOMAINS <= (int)PD_MAX_JOBS, "each domain gets a thread");

static int pin_on(struct pindown_cache *cache, struct pd_handles *handles, unsigned domain,
                  bool may_evict, const struct pd_registration **made)
{
    struct pd_registration *const registration = pd_alloc(1, sizeof *registration);
    if (!registration)
        return pindown_fail(-ENOMEM, "no memory for a registration");
    registration->domain = domain;
    const int error =
        pd_pin(cache, &(struct pd_pinning){&cache->domains[domain], .may_evict = may_evict},
               &handles->request.visible, &registration->view.visible.handle);
    if (error) {
        free(registration);
        return pindown_fail(error, "domain %u: %s", domain, pindown_last_error());
    }
    pd_handles_add(cache, handles, registration);
    *made = registration;
    return 0;
}

struct work {
    struct pindown_cache *cache;
    struct pd_handles *handles;
};

static int pin_unless_ready(const struct work *work, unsigned domain, bool may_evict)
{
    const struct pd_registration *made = atomic_load(&work->handles->on[domain].ready);
    const int error = made ? 0 : pin_on(work->cache, work->handles, domain, may_evict, &made);
    atomic_store(&work->handles->on[domain].ready, made);
    return error;
}

/* An eviction calls more of the program than its pin, so that is left to the program's thread. */
static void try_on_helper(void *work, size_t domain)
{
    pin_unless_ready(work, (unsigned)domain, false);
}

int pd_pin_domains(struct pindown_cache *cache, const struct pd_request *request,
                   enum pd_eagerness eagerness, void **handle)
{
    struct work work = {cache, pd_handles_new(cache, request)};
    if (!work.handles)
        return pindown_fail(-ENOMEM, "no memory for an entry's handles");
    if (eagerness == PD_ALL_AT_ONCE && cache->backend.flags & PINDOWN_BACKEND_ANY_THREAD &&
        !pd_inside_callback())
        pd_in_parallel(cache->domain_count, try_on_helper, &work);
    int error = 0;
    for (unsigned domain = 0; eagerness && domain < cache->domain_count && !error; domain++)
        error = pin_unless_ready(&work, domain, true);
    if (!error) {
        *handle = work.handles;
        return 0;
    }
    char cause[PD_MESSAGE_SIZE]; /* an unpin could replace the message */
    snprintf(cause, sizeof cause, "%s", pindown_last_error());
    pd_handles_discard(cache, work.handles);
    return pindown_fail(error, "%s", cause);
}

/* True if this thread is now the one that pins. The wait has a bound, as that for a leader has. */
static bool await_turn(struct pd_handle *handle, size_t len)
{
    const int64_t deadline = pd_coarse_ms() + (pd_inside_callback() ? 0 : pd_patience_ms(len));
    for (int64_t left; !atomic_load(&handle->ready);) {
        if (!atomic_exchange(&handle->pinning, true))
            return true;
        if ((left = deadline - pd_coarse_ms()) <= 0)
            break;
        pd_futex_wait_ms(&handle->pinning, true, left);
    }
    return false;
}

/* A hit checks only its own bytes, so without the invalidation the next get could fail too. */
static int check_pages(const struct pindown_ref *ref)
{
    if (!pindown_ref_stale(ref))
        return 0;
    pindown_ref_invalidate(ref);
    return pindown_fail(-ESTALE, "the reference has lost pages, so this domain would get others");
}

/* It looks before the pin, so as not to expose what has come in their place, and after it. */
static __attribute__((noinline)) int pin_late(struct pindown_cache *cache,
                                              const struct pindown_ref *ref, unsigned domain)
{
    struct pd_handles *const handles = ref->handle;
    struct pd_handle *const handle = &handles->on[domain];
    const int cancel = pd_hold_cancel();
    const bool leads = await_turn(handle, handles->request.visible.len);
    const struct pd_registration *made = NULL, *none = NULL;
    int error = 0;
    if (!atomic_load(&handle->ready) && !(error = check_pages(ref)) &&
        !(error = pin_on(cache, handles, domain, true, &made)) && !(error = check_pages(ref)))
        atomic_compare_exchange_strong(&handle->ready, &none, made);
    /* The entry may have failed for bytes that the next get does not ask for. */
    if (error && error != -ESTALE) {
        struct pd_entry *const entry = pd_entry_of(ref);
        pd_lock(&pd_contents(cache)->lock);
        pd_entry_retire(entry, pd_node_state(&entry->node), PD_EVICTED);
        pd_unlock(&pd_contents(cache)->lock);
    }
    if (leads) {
        atomic_store(&handle->pinning, false);
        pd_futex_wake(&handle->pinning, INT_MAX);
    }
    pd_allow_cancel(cancel);
    return error;
}

int pindown_ref_on(const struct pindown_ref *ref, unsigned domain, const struct pindown_ref **view)
{
    if (!ref || !view)
        return pindown_fail(-EINVAL, "the reference, or the output pointer for the view, is NULL");
    const struct pd_entry *const entry = pd_entry_of(ref);
    if (!entry)
        return pindown_fail(-ESTALE, "the reference came through fork(), or is only a view");
    struct pindown_cache *const cache = pd_cache_of_held(entry);
    if (domain >= cache->domain_count)
        return pindown_fail(-EINVAL, "there is no domain %u: the cache has %u", domain,
                            cache->domain_count);
    if (cache->domain_count == 1) {
        *view = ref;
        return 0;
    }
    const struct pd_handle *const handle = &((const struct pd_handles *)ref->handle)->on[domain];
    const int error = atomic_load(&handle->ready) ? 0 : pin_late(cache, ref, domain);
    if (!error)
        *view = &atomic_load(&handle->ready)->view.visible;
    return error;
}
