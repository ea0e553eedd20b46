/* SPDX-License-Identifier: MIT */
/*
 * A validator that owns something for each identity, as a new one may. It is linked in the
 * place of by_mapping.c, and nothing else in the core knows of it.
 */
#include "monitor/validate.h"
#include "support/recorder.h"

#include <pindown/monitor.h>

#include <sys/syscall.h>

enum { MOST = 8 };

static enum { UNUSED, GOOD, BAD, ENDED } identities[MOST];
static unsigned accepted, ended;

static bool accepts(const struct pd_candidate *candidate, uint64_t *identity)
{
    if (candidate->survey->kinds != PD_VMA_SHARED)
        return false;
    CHECK_OP(accepted, <, MOST);
    *identity = accepted++;
    identities[*identity] = GOOD;
    return true;
}

static bool validate(const struct pd_client *client, const struct pd_use *use)
{
    (void)client;
    CHECK(identities[use->identity] == GOOD || identities[use->identity] == BAD);
    return identities[use->identity] == GOOD;
}

static void end(uint64_t identity)
{
    CHECK(identities[identity] == GOOD || identities[identity] == BAD);
    identities[identity] = ENDED;
    ended++;
    /* This would deadlock if the cache's lock were held. */
    stats();
}

const struct pd_validator pd_by_mapping = {accepts, validate, end, NULL};

static char *open_with_shared_page(void)
{
    recorder.options.shared = PINDOWN_SHARED_NEVER; /* or a witness would come first */
    open_cache(PINDOWN_MONITOR_AUTO);
    return map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
}

TEST(an_entry_hits_while_its_validator_agrees)
{
    char *const shared = open_with_shared_page();
    const struct pin *const first = use(shared, page, 0);
    struct pindown_ref *const held = hold(shared, page, 0);
    CHECK(pin_of(held) == first && pindown_ref_stale(held) == 0);

    identities[0] = BAD;
    CHECK_EQ(pindown_ref_stale(held), 1);
    CHECK(use(shared, page, 0) != first);
    CHECK_EQ(ended, 0);
    pindown_put(held);
    CHECK(identities[0] == ENDED && identities[1] == GOOD);
    CHECK_OK(pindown_trim(cache));
    CHECK(accepted == 2 && ended == 2);
}

static int refuse_pin(const struct pindown_request *req)
{
    (void)req;
    return -EIO;
}

static int refuse_mprotect(long nr, long arg0, long arg1)
{
    (void)arg0, (void)arg1;
    return nr == SYS_mprotect ? -ENOMEM : 0;
}

TEST(an_identity_ends_when_its_get_is_not_cached)
{
    char *const shared = open_with_shared_page();
    struct pindown_ref *ref;
    recorder.before_pin = refuse_pin;
    CHECK_EQ(try_get(shared, page, 0, 0, &ref), -EIO);
    CHECK(accepted == 1 && ended == 1);
    recorder.before_pin = NULL;

    pindown_put(hold_with(shared, page, 0, PINDOWN_REQUEST_EXACT));
    CHECK(accepted == 2 && ended == 2);
}

TEST(an_identity_ends_when_there_is_no_room_to_keep_it)
{
    char *const shared = open_with_shared_page();
    use(map_pages(1), page, 0);
    pd_testing.fault = refuse_mprotect;
    for (struct pd_free_nodes all = {0}; pd_node_take(&all);)
        continue;
    use(shared, page, 0);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_UNWATCHABLE], 1);
    CHECK(accepted == 1 && ended == 1);
}

static void ignore(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx, (void)tag, (void)release;
}

TEST(an_identity_ends_with_its_watch)
{
    char *const shared = open_with_shared_page();
    struct pindown_watcher *watcher;
    struct pindown_watch *watch;
    CHECK_OK(pindown_watcher_open(NULL, &watcher));
    CHECK_OK(pindown_watch_add(watcher, shared, page, 0, NULL, &watch));
    CHECK_EQ(pindown_watch_stale(watch), 0);
    identities[0] = BAD;
    CHECK_EQ(pindown_watch_stale(watch), 1);
    pindown_watcher_close(watcher);
    CHECK(accepted == 1 && ended == 1);

    /* A watcher with a callback is refused memory that needs a validator. */
    const struct pindown_watcher_options options = {.size = sizeof options, .released = ignore};
    CHECK_OK(pindown_watcher_open(&options, &watcher));
    CHECK_EQ(pindown_watch_add(watcher, shared, page, 0, NULL, &watch), -EOPNOTSUPP);
    CHECK(accepted == 2 && ended == 2);
}
