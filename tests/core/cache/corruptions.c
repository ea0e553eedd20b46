/* SPDX-License-Identifier: MIT */
/* Breaks invariants of the cache, the monitor and the index in turn, to see each one noticed. */
#include "cache/budget.h"
#include "cache/extension.h"
#include "cache/invariants.h"
#include "cache/threads.h"
#include "monitor/own_nodes.h"
#include "monitor/userfaultfd/record.h"
#include "support/recorder.h"

/* A cache with an entry in each stage that lasts. */
static struct pd_contents *contents;
static struct pd_entry *idle, *held, *dead;
static struct pd_ref *slot; /* holds "held" */
static char *buffer;

static void expect_sound(void)
{
    const char *const broken = pd_check_invariants();
    if (broken)
        FAIL("not so: %s", broken);
}

static void expect_broken(const char *corruption, const char *invariant)
{
    const char *const broken = pd_check_invariants();
    if (!broken || !strstr(broken, invariant))
        FAIL("%s: %s", corruption, broken ? broken : "not noticed");
}

/* Corrupts a variable, expects the checker to name the invariant, and puts the old value back. */
#define PLANT(variable, value, invariant)                                                          \
    do {                                                                                           \
        const __typeof__((void)0, variable) saved = (variable);                                    \
        (variable) = (value);                                                                      \
        expect_broken(#variable " = " #value, invariant);                                          \
        (variable) = saved;                                                                        \
        expect_sound();                                                                            \
    } while (0)

#define PLANT_STATE(node, field, value, invariant)                                                 \
    do {                                                                                           \
        union pd_state state = pd_node_state(node);                                                \
        state.field = (value);                                                                     \
        PLANT((node)->state_word, state.word, invariant);                                          \
    } while (0)

static struct pd_entry *entry_of(const struct pindown_ref *ref)
{
    const struct pd_ref *const own = (const struct pd_ref *)ref;
    return pd_ref_entry(own, own->id);
}

static void ignore(void *ctx)
{
    (void)ctx;
}

static void set_up(void)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    contents = pd_contents(cache);
    buffer = map_pages(8);
    struct pindown_ref *const first = hold(buffer, page, 0);
    idle = entry_of(first);
    pindown_put(first);
    use(buffer + 2 * page, page, 0);
    slot = (struct pd_ref *)hold(buffer + 2 * page, page, 0);
    held = entry_of(&slot->visible);
    dead = entry_of(hold(buffer + 4 * page, page, 0));
    CHECK_OK(pindown_invalidate_notify(cache, buffer + 4 * page, page, ignore, NULL));
    CHECK(idle->stage == PD_CACHED && held->in_slots == 1 && dead->stage == PD_AWAITING_PUT);
    expect_sound();
}

TEST(a_corrupt_node_is_noticed)
{
    set_up();
    struct pd_node *const unused = pd_node_at(contents->free_entries.first);
    PLANT_STATE(unused, rights, 1, "a free node has nothing");
    PLANT_STATE(&idle->node, life, PD_LIVE | PD_LOST, "one life");
    PLANT(idle->node.end, idle->node.start, "range is not empty");
    PLANT_STATE(&idle->node, owner, 99, "owner exists");
    PLANT_STATE(&idle->node, kind, PD_KIND_MAPPING, "clients own the entries");
    PLANT_STATE(&idle->node, kind, PD_KIND_WATCH, "a watch is never live");
    PLANT_STATE(&idle->node, validation, PD_UNMONITORED, "a live entry is monitored");
    PLANT(contents->client.owner.dead, pd_node_id(&idle->node), "only its own dead nodes");
    PLANT(contents->client.owner.dead, UINT32_MAX, "queue ends");
}

TEST(a_corrupt_index_is_noticed)
{
    set_up();
    PLANT(idle->node.chain, pd_node_id(&idle->node), "has no loop");
    PLANT(idle->node.chain, contents->free_entries.first, "no free node is in the index");
    PLANT(idle->node.chain, pd_node_id(&held->node), "hash to its bucket");
    PLANT(idle->node.chain, 0, "the name of its bucket");
    PLANT(idle->node.start, idle->node.start - 64 * page, "finds every node");

    /* The node forgets its range too, so that only the count still knows of it. */
    idle->node.state_word = idle->node.start = idle->node.end = 0;
    expect_broken("a node that is wiped", "counts the nodes of each size class");
}

TEST(a_release_that_never_ends_is_noticed)
{
    set_up();
    const unsigned mark = pd_in_progress_begin(pd_pages((uintptr_t)buffer, page));
    expect_broken("a mark", "no release is marked");
    pd_in_progress_end(mark);
    expect_sound();
    PLANT(pd_in_progress()->everywhere, 1, "no release is marked");
}

TEST(a_corrupt_monitor_is_noticed)
{
    set_up();
    const union pd_state range = {.kind = PD_KIND_UFFD_RANGE};
    struct pd_node *const node = pd_own_node_add((struct pd_span){page, page + 1}, range);
    expect_broken("a node that is never dropped", "live, queued or free");
    const union pd_state live = pd_node_make_live(node);
    expect_broken("a part of a page", "is whole pages");
    pd_node_invalidate(node, live);
    expect_sound();

    pd_uffd_before_fork();
    expect_broken("a fork that never ends", "is paused");
    pd_uffd_after_fork();
    expect_sound();
}

TEST(a_corrupt_cache_is_noticed)
{
    set_up();
    PLANT(contents->population[PD_UNPINNING], 1, "no entry is being pinned");
    PLANT(contents->leaders, 1, "no miss leads");
    PLANT(contents->population[PD_CACHED], 1, "as long as its stage's population");
    PLANT(contents->population[PD_CACHED], 3, "as long as its stage's population");
    PLANT(idle->stage, PD_AWAITING_PUT, "on the list of its stage");
    PLANT(idle->prev, pd_node_id(&idle->node), "linked both ways");
    PLANT(contents->sweep, pd_node_id(&dead->node), "the sweep stands");
    PLANT(contents->stats.regions, 2, "the statistics count");
    PLANT(contents->stats.bytes_pinned, page, "the statistics count");
    PLANT(contents->stats.unpins, 1, "the statistics count");
    PLANT(cache->options.max_regions, 2, "within its limits");
    PLANT(contents->budget_used, contents->budget_used + page, "a cache's part of the budget");
    PLANT(*pd_budget_used(), *pd_budget_used() + page, "the sum of the caches'");

    pd_monitor_insert(&contents->client, pd_node_take(&contents->free_entries),
                      pd_pages((uintptr_t)buffer, page), (union pd_state){.kind = PD_KIND_ENTRY});
    expect_broken("an entry on no list", "is on a list of its cache");
}

TEST(a_corrupt_entry_is_noticed)
{
    set_up();
    PLANT_STATE(&dead->node, life, PD_LIVE, "only a cached entry is live");
    PLANT_STATE(&idle->node, life, PD_LOST, "or else queued");
    PLANT_STATE(&idle->node, uncached, true, "not in the clock");
    PLANT(dead->ref.count, 0, "awaits a put is held");
    PLANT_STATE(&idle->node, validation, PD_FIRST_VALIDATOR, "has an identity");
    const struct pd_waiter_link *const link =
        (const struct pd_waiter_link *)pd_node_at(pd_extension(dead)->links);
    PLANT(((struct pd_waiter *)pd_node_at(link->waiter))->holds, 0, "a waiter is not due");
}

TEST(corrupt_slots_are_noticed)
{
    set_up();
    struct pd_ring *const ring = &pd_self.thread->ring;
    struct pd_block *const block = ring->current;
    PLANT(slot->id, pd_entry_name(pd_entry_at(contents->free_entries.first)), "a pinned entry");
    PLANT(slot->visible.handle, NULL, "has its handle");
    PLANT(held->in_slots, 2, "counts the slots");
    PLANT(idle->in_slots, 1, "counts the slots");
    PLANT(block->next, NULL, "comes back to its current block");
    PLANT(ring->spares, block, "no spare block is in the ring");
    PLANT(block->slots[PD_SLOTS].id, PD_REF_FREE, "never free");
    PLANT(block->visit, 0, "on a list of visited ones");
    PLANT(block->occupied, true, "the occupied blocks are listed");

    /* Fill the block, so that the cursor leaves it and a scan retires it. */
    while (ring->current == block || !block->occupied) {
        hold(buffer + 2 * page, page, 0);
        CHECK_OK(pindown_trim(cache));
    }
    expect_sound();
    PLANT(slot->scanned_id, PD_REF_FREE, "the next scan will find it");
}
