/* SPDX-License-Identifier: MIT */
/*
 * Tests that an exact registration is unpinned when its put returns, although a late get seems to
 * hold it:
 *
 *     late get                           owner
 *     find an entry
 *                                        invalidate it; get an exact one, in the same node
 *     take a reference to the node
 *                                        put
 *     see that it has changed; let go
 */
#include "cache/entry.h"
#include "cache/scan.h"
#include "cache/threads.h"
#include "support/harness.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

static struct pindown_cache *cache;
static char *buffer;
static atomic_int exact_pins;
static sem_t stopped, may_go_on;
static _Thread_local unsigned stops_left;

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    *handle = req->flags & PINDOWN_REQUEST_EXACT ? &exact_pins : NULL;
    exact_pins += *handle != NULL;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx;
    exact_pins -= handle != NULL;
    return 0;
}

static void stop_twice(enum pd_test_point point)
{
    if (!stops_left || (point != PD_AT_HIT_FOUND && point != PD_AT_HIT_HELD))
        return;
    stops_left--;
    sem_post(&stopped);
    sem_wait(&may_go_on);
}

static struct pindown_ref *get(unsigned flags)
{
    struct pindown_ref *ref;
    const struct pindown_request request = {sizeof request, buffer, 8, 0, flags};
    CHECK_OK(pindown_get_ex(cache, &request, &ref));
    return ref;
}

static void *get_late(void *has_slot)
{
    pindown_put(get(0));
    /* A hit that is not in a slot shows that they are used up. */
    while (!has_slot && !(((struct pd_ref *)get(0))->id & PD_REF_COUNTED))
        continue;
    buffer += 1 << 16;
    pindown_put(get(0));
    stops_left = 2;
    pindown_put(get(0));
    return NULL;
}

static const char *const references[] = {"counted", "in-a-slot", NULL};

TEST_EACH(an_exact_key_is_dead_when_its_put_returns_despite_a_late_get, references)
{
    const struct pindown_backend backend = {.size = sizeof backend, .pin = pin, .unpin = unpin};
    const struct pindown_options options = {.size = sizeof options,
                                            .monitor = PINDOWN_MONITOR_MANUAL};
    CHECK_OK(pindown_open(&backend, NULL, &options, &cache));
    buffer = mmap(NULL, 1 << 17, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED && !sem_init(&stopped, 0, 0) && !sem_init(&may_go_on, 0, 0));
    /* With its zone cut down, a ring has no room to grow. */
    pd_thread_self()->ring.zone->size = 4 * sizeof(struct pd_thread);
    pd_testing.at_point = stop_twice;
    pthread_t late;
    CHECK_EQ(pthread_create(&late, NULL, get_late, variant ? &late : NULL), 0);

    sem_wait(&stopped);
    CHECK_OK(pindown_invalidate(cache, buffer, 8));
    struct pindown_ref *const exact = get(PINDOWN_REQUEST_EXACT);
    sem_post(&may_go_on);
    sem_wait(&stopped);
    pd_scan_gets();
    const struct pd_entry *const entry = pd_ref_entry((struct pd_ref *)exact, PD_REF_COUNTED);
    CHECK(variant ? entry->in_slots == 1 : entry->ref.count == 2);
    pindown_put(exact);
    CHECK_EQ(exact_pins, 0);
    sem_post(&may_go_on);
    CHECK_EQ(pthread_join(late, NULL), 0);
    CHECK_EQ(exact_pins, 0);
}
