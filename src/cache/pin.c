/* SPDX-License-Identifier: MIT */
#include "cache/pin.h"

#include <errno.h>

#include "cache/caches.h"
#include "cache/shared_room.h"
#include "os/callbacks.h"
#include "os/error.h"
#include "os/pinnable.h"
#include "os/process.h"

/*
 * Other threads refill the caches, so "nothing left to evict" may never come. A round in which
 * nothing is unpinned is no try: it has waited for another thread's unpin, which can take seconds.
 */
enum { MOST_TRIES = 1024, MOST_ROUNDS = 100000 };

static struct pd_span span_of(const struct pindown_request *request)
{
    return (struct pd_span){(uintptr_t)request->addr, (uintptr_t)request->addr + request->len};
}

static int try_once(const struct pd_pinning *pinning, const struct pindown_request *request,
                    void **handle)
{
    const enum pd_metering metering = pinning->metering;
    const struct pd_reading reading =
        pd_meter_begin(span_of(request), metering == PD_METER_MEASURE);
    *handle = NULL;
    pd_callback_begin();
    const int error = pinning->domain->pin(pinning->domain->ctx, request, handle);
    pd_callback_end();
    pd_meter_end(&reading);
    if (!error && (metering == PD_METER_MEASURE || metering == PD_METER_ASSUME_HUGE))
        *pinning->cost = pd_meter_cost(span_of(request), &reading);
    return error > 0 ? -error : error;
}

/* Some drivers say -EFAULT or -EIO when they are full. All say -EFAULT for a bad range. */
static bool means_full(const struct pindown_cache *cache, const struct pindown_request *request,
                       int error)
{
    if (error != -EFAULT && error != -EIO)
        return error == -ENOMEM || error == -ENOSPC || error == -EAGAIN;
    return !(cache->backend.flags & PINDOWN_BACKEND_PLAIN_ERRORS) &&
           (request->flags & PINDOWN_REQUEST_DEVICE ||
            pd_is_pinnable(pd_pages((uintptr_t)request->addr, request->len),
                           request->access & PINDOWN_LOCAL_WRITE));
}

/*
 * For when evictions should be of no use. But the error may be about the device's table of regions,
 * where any one entry makes room. If that does not help, no other is tried until a pin has worked.
 */
static bool free_a_region(struct pindown_cache *cache, bool *freed)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    const uint64_t now = contents->stats.pins + 1;
    if (*freed)
        contents->last_resort_failed_at = now;
    const bool useless = contents->last_resort_failed_at == now;
    pd_unlock(&contents->lock);
    *freed = !useless && pd_evict_one_of_backend(cache);
    return *freed;
}

static bool is_past_lock_limit(const struct pindown_request *request, int error)
{
    return error == -ENOMEM && !(request->flags & PINDOWN_REQUEST_DEVICE) &&
           pd_charge(span_of(request)) > pd_lock_limit();
}

static bool make_room(struct pindown_cache *cache, const struct pindown_request *request, int error,
                      struct pd_shortage *shortage, bool *freed_a_region)
{
    /* -ENOSPC is about the device's own table. Other errors are about one account's memory. */
    shortage->among = error == -ENOSPC ? PD_CACHES_OF_BACKEND : PD_ALL_CACHES;
    shortage->victims = error == -ENOSPC ? PD_ANY_ENTRY : PD_ENTRY_OF_ACCOUNT;
    shortage->account = pd_account_of(pindown_pin_memory(request));
    return (!is_past_lock_limit(request, error) && pd_make_shared_room(cache, shortage)) ||
           (!(cache->backend.flags & PINDOWN_BACKEND_PLAIN_ERRORS) &&
            free_a_region(cache, freed_a_region));
}

int pd_pin(struct pindown_cache *cache, const struct pd_pinning *pinning,
           const struct pindown_request *request, void **handle)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct pd_shortage shortage = {.bytes = pd_charge(span_of(request))};
    bool freed_a_region = false;
    int full = 0; /* the last error that meant that */
    for (uint64_t tries = 0, last_unpins = 0;; last_unpins = shortage.unpins) {
        const unsigned messages = pd_error_serial();
        shortage.unpins = atomic_load(pd_all_unpins());
        const int error = try_once(pinning, request, handle);
        if (!error)
            return 0;
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error, messages, cause);
        pd_lock(&contents->lock);
        contents->stats.failed_pins++;
        pd_unlock(&contents->lock);
        if (error != full)
            full = means_full(cache, request, error) ? error : 0;
        tries += shortage.unpins != last_unpins;
        const bool hopeless =
            tries > MOST_TRIES + pd_caches_count() || shortage.round > MOST_ROUNDS;
        if (full && pinning->may_evict && !hopeless &&
            make_room(cache, request, error, &shortage, &freed_a_region))
            continue;
        if (is_past_lock_limit(request, error))
            return pindown_fail(error,
                                "cannot pin %zu bytes, more than RLIMIT_MEMLOCK (ulimit -l): %s",
                                request->len, cause);
        return pindown_fail(error, "cannot pin %zu bytes at %p%s: %s", request->len, request->addr,
                            full ? ", with nothing left to evict" : "", cause);
    }
}
