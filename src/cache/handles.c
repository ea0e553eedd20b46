/* SPDX-License-Identifier: MIT */
#include "cache/handles.h"

#include "os/callbacks.h"

struct pd_handles *pd_handles_new(const struct pindown_cache *cache,
                                  const struct pd_request *request)
{
    struct pd_handles *const handles =
        pd_alloc(1, sizeof *handles + cache->domain_count * sizeof *handles->on);
    if (handles)
        handles->request = *request;
    return handles;
}

static void push(struct pd_handles *handles, struct pd_registration *registration)
{
    registration->next = atomic_load(&handles->all);
    while (!atomic_compare_exchange_weak(&handles->all, &registration->next, registration))
        continue;
}

void pd_handles_add(const struct pindown_cache *cache, struct pd_handles *handles,
                    struct pd_registration *registration)
{
    const struct pindown_request *const request = &handles->request.visible;
    push(handles, registration);
    atomic_fetch_add(&pd_contents(cache)->domain_pins, 1);
    atomic_fetch_add(&pd_contents(cache)->domain_bytes,
                     pd_span_len(pd_pages((uintptr_t)request->addr, request->len)));
}

int pd_handles_unpin(const struct pindown_cache *cache, struct pd_handles *handles)
{
    int first_error = 0;
    for (struct pd_registration *each, *next = atomic_exchange(&handles->all, NULL);
         (each = next);) {
        const struct pd_domain *const domain = &cache->domains[each->domain];
        next = each->next;
        const int error = domain->unpin(domain->ctx, each->view.visible.handle);
        if (error) {
            first_error = first_error ? first_error : error;
            push(handles, each);
        } else {
            atomic_fetch_add(&pd_contents(cache)->domain_unpins, 1);
            free(each);
        }
    }
    if (!first_error)
        free(handles);
    return first_error;
}

int pd_handles_discard(const struct pindown_cache *cache, struct pd_handles *handles)
{
    struct pd_handles *_Atomic *const orphans = &pd_contents(cache)->orphans;
    pd_callback_begin();
    const int error = pd_handles_unpin(cache, handles);
    pd_callback_end();
    if (error) {
        handles->next_orphan = atomic_load(orphans);
        while (!atomic_compare_exchange_weak(orphans, &handles->next_orphan, handles))
            continue;
    }
    return error > 0 ? -error : error;
}

int pd_unpin_orphans(const struct pindown_cache *cache)
{
    int first_error = 0;
    for (struct pd_handles *each, *next = atomic_exchange(&pd_contents(cache)->orphans, NULL);
         (each = next);) {
        next = each->next_orphan;
        const int error = pd_handles_discard(cache, each);
        first_error = first_error ? first_error : error;
    }
    return first_error ? pindown_fail(first_error, "cannot unpin what a failed call had pinned")
                       : 0;
}
