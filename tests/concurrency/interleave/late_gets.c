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
#include "recorder.h"

#include <pthread.h>
#include <semaphore.h>

static char *buffer;
static sem_t stopped, may_go_on;
static _Thread_local unsigned stops_left;

static void stop_twice(enum pd_test_point point)
{
    if (!stops_left || (point != PD_AT_HIT_FOUND && point != PD_AT_HIT_HELD))
        return;
    stops_left--;
    sem_post(&stopped);
    sem_wait(&may_go_on);
}

static void *get_late(void *has_slot)
{
    use(buffer, 8, 0);
    /* A hit that is not in a slot shows that they are used up. */
    while (!has_slot && !(((struct pd_ref *)hold(buffer, 8, 0))->id & PD_REF_COUNTED))
        continue;
    buffer += 1 << 16;
    use(buffer, 8, 0);
    stops_left = 2;
    use(buffer, 8, 0);
    return NULL;
}

static const char *const references[] = {"counted", "in-a-slot", NULL};

TEST_EACH(an_exact_key_is_dead_when_its_put_returns_despite_a_late_get, references)
{
    open_cache(PINDOWN_MONITOR_MANUAL);
    buffer = mmap(NULL, 1 << 17, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED && !sem_init(&stopped, 0, 0) && !sem_init(&may_go_on, 0, 0));
    /* With its zone cut down, a ring has no room to grow. */
    pd_thread_self()->ring.zone->size = 4 * sizeof(struct pd_thread);
    pd_testing.at_point = stop_twice;
    pthread_t late;
    CHECK_EQ(pthread_create(&late, NULL, get_late, variant ? &late : NULL), 0);

    sem_wait(&stopped);
    CHECK_OK(pindown_invalidate(cache, buffer, 8));
    struct pindown_ref *const exact = hold_with(buffer, 8, 0, PINDOWN_REQUEST_EXACT);
    const struct pin *const key = pin_of(exact);
    sem_post(&may_go_on);
    sem_wait(&stopped);
    pd_scan_gets();
    const struct pd_entry *const entry = pd_ref_entry((struct pd_ref *)exact, PD_REF_COUNTED);
    CHECK(variant ? entry->in_slots == 1 : entry->ref.count == 2);
    pindown_put(exact);
    CHECK(!key->live);
    sem_post(&may_go_on);
    CHECK_EQ(pthread_join(late, NULL), 0);
    CHECK(!key->live);
}
