/* SPDX-License-Identifier: MIT */
/*
 * A watch always takes whole mappings: a partial one splits them, which breaks the program's mremap
 * and uses up vm.max_map_count. Private anonymous mappings are then remembered, as nodes that die
 * when any part is unmapped, so that a later miss in one makes no system call.
 */
#include "monitor/mappings.h"

#include <errno.h>

#include "monitor/flight.h"
#include "monitor/hooks/hooks.h"
#include "monitor/index.h"
#include "monitor/own_nodes.h"
#include "monitor/unwatch.h"
#include "monitor/userfaultfd.h"
#include "monitor/watched.h"
#include "os/maps.h"
#include "os/process.h"

enum { ATTEMPTS = 3, UNCOUNTED_WATCHES = 256, REFUSALS_PER_COUNT = 1 << 14 };
enum { LINES_PER_MISS = 256, MOST_LINES_OWED = 1 << 18 };

struct survey {
    struct pd_span asked, whole; /* whole: the mappings that hold what was asked */
    unsigned kinds;              /* enum pd_vma_kind, of all of them */
    unsigned count, lines;
    bool inaccessible; /* some of them are PROT_NONE */
    uint64_t identity, last_piece;
};

static bool add_to_survey(void *ctx, const struct pd_vma *vma)
{
    struct survey *const survey = ctx;
    if (vma->span.start > (survey->kinds ? survey->whole.end : survey->asked.start))
        return false;
    survey->whole = survey->kinds ? pd_span_hull(survey->whole, vma->span) : vma->span;
    survey->kinds |= vma->kind;
    survey->inaccessible |= !vma->accessible;
    survey->count++;
    survey->lines = vma->line;

    /* The same file at the same offset, however mprotect has cut it up. */
    const uint64_t odd = 0x9e3779b97f4a7c15U, device = (uint64_t)vma->major << 32 | vma->minor;
    const uint64_t piece =
        ((device * odd + vma->inode) * odd + vma->span.start - vma->offset) * odd + vma->kind;
    if (piece != survey->last_piece)
        survey->identity = survey->identity * odd + piece;
    survey->last_piece = piece;
    return survey->whole.end < survey->asked.end;
}

/* False for a hole, or if the kernel would not say. */
static bool take_survey(struct pd_span pages, struct survey *survey)
{
    *survey = (struct survey){.asked = pages};
    return pd_maps_walk(pd_maps_fd(), pages.start, add_to_survey, survey) == 0 && survey->kinds &&
           pd_span_covers(survey->whole, pages);
}

bool pd_same_identity(struct pd_span pages, uint64_t identity)
{
    struct survey survey;
    return take_survey(pages, &survey) && survey.identity == identity;
}

int pd_check_mapped(struct pd_span pages)
{
    if (!pd_maps_has_hole(pages))
        return 0;
    return pindown_fail(-EFAULT, "part of %p-%p is not mapped", (void *)pages.start,
                        (void *)pages.end);
}

static bool count_mapping(void *count, const struct pd_vma *vma)
{
    (void)vma;
    ++*(size_t *)count;
    return true;
}

/* A watched mapping no longer merges with its neighbours, so each watch can add two. */
static bool may_watch(struct pd_state *state)
{
    pd_lock(&state->mappings);
    if (state->watches_made < UNCOUNTED_WATCHES) {
        state->watches_made++;
        state->watch_allowance = 1;
    } else if (state->watch_refusals) {
        state->watch_refusals--;
    } else if (!state->watch_allowance) {
        size_t count = 0;
        const size_t most = pd_max_map_count() / 2;
        if (pd_maps_walk(pd_maps_fd(), 0, count_mapping, &count) == 0) {
            state->watch_allowance = count + UNCOUNTED_WATCHES < most ? (most - count) / 2 : 0;
            state->watch_refusals = state->watch_allowance ? 0 : REFUSALS_PER_COUNT;
        }
    }
    const bool allowed = state->watch_allowance > 0;
    state->watch_allowance -= allowed;
    pd_unlock(&state->mappings);
    return allowed;
}

/*
 * Before Linux 6.11 a survey reads the list of mappings from its start, so a survey of each would
 * take quadratic time. Each miss pays for some lines, and one that finds too many owed is not
 * cached.
 */
static bool may_survey(struct pd_state *state)
{
    return atomic_load(&state->lines_owed) <= 0 ||
           atomic_fetch_sub(&state->lines_owed, LINES_PER_MISS) < MOST_LINES_OWED;
}

/* A mapping that has grown replaces what was known of its first part. */
static bool supersede(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)ctx, (void)span;
    if (state & PD_NODE_MAPPING && state & PD_NODE_LIVE)
        pd_node_kill(node, state, 0);
    return true;
}

/*
 * Until the watch was on, another thread could change the mapping unseen. But a mapping is watched
 * as a whole or not at all, so if one mapping still reaches as far, all of it is watched.
 */
static bool is_unchanged(const struct survey *first)
{
    struct survey second;
    return take_survey(first->asked, &second) && second.count == 1 && !second.inaccessible &&
           second.kinds == PD_VMA_ANONYMOUS && pd_span_covers(second.whole, first->whole);
}

static bool remember(struct pd_node *node, struct pd_span whole, uint64_t bits)
{
    if (pd_flight_overlaps(whole))
        return false;
    /* Heaps grow up and stacks down. */
    pd_index_covers((struct pd_span){whole.start, whole.start + 1}, supersede, NULL);
    pd_index_covers((struct pd_span){whole.end - 1, whole.end}, supersede, NULL);
    return pd_node_publish(node, bits | PD_NODE_LIVE);
}

static int watch(struct pd_span whole)
{
    return pd_defends(PD_DEFENCE_WATCH) ? pd_watched_add(whole, NULL) : 0;
}

static bool watch_if_reserve(void *end, const struct pd_vma *vma)
{
    if (vma->span.start == *(const uintptr_t *)end && vma->kind == PD_VMA_ANONYMOUS &&
        !vma->accessible && pd_span_len(vma->span) < PD_THREAD_HEAP)
        watch(vma->span);
    return false;
}

/*
 * A thread's heap grows by mprotect() into a reserve above it. Each step would become a mapping of
 * its own, unless the reserve has the same watch as the heap.
 */
static void watch_reserve(struct pd_span heap)
{
    if (heap.start % PD_THREAD_HEAP == 0)
        pd_maps_walk(pd_maps_fd(), heap.end, watch_if_reserve, &heap.end);
}

static int cover_anonymous(uint32_t uses, const struct survey *survey, bool seen_before,
                           struct pd_cover *cover)
{
    const uint64_t events = uses & PINDOWN_USES_EVENTS ? PD_NODE_EVENTS : 0;
    /*
     * A mapping that is one buffer seldom has a second miss, so it is not surveyed again until
     * then. Its watch tells that miss that it is the second, or else a node without COVERED does.
     */
    const bool worth_it = seen_before || !pd_span_covers(survey->asked, survey->whole) ||
                          (events && pd_watched_at(survey->whole.start));
    struct pd_node *const node =
        uses && (worth_it || !events)
            ? pd_own_node_add(survey->whole, PD_NODE_MAPPING | PD_NODE_HEARS)
            : NULL;
    const int error = events ? watch(survey->whole) : 0;
    if (!error)
        cover->bits = PD_NODE_COVERED | events;
    if (!error && events)
        watch_reserve(survey->whole);
    if (!node)
        return error;
    if (error ||
        !remember(node, survey->whole, worth_it && is_unchanged(survey) ? cover->bits : events))
        pd_own_node_drop(node);
    return error;
}

static void cover_special(const struct pd_client *client, uint32_t uses,
                          const struct survey *survey, bool opt_in, struct pd_cover *cover)
{
    const bool hooks = uses & PINDOWN_USES_HOOKS;
    const bool by_default = hooks && survey->kinds == PD_VMA_SYSV;
    if (survey->kinds & (PD_VMA_SYSV | PD_VMA_SHARED)) {
        atomic_store(&pd_state()->aliased, true);
        cover->bits = PD_NODE_ALIASED;
    }
    if (!by_default && !opt_in) {
        cover->why = PINDOWN_UNCACHED_SHARED;
        return;
    }
    cover->bits |= by_default ? 0 : PD_NODE_OPT_IN;
    if (!(client->uses & PINDOWN_USES_EVENTS)) {
        cover->bits |= PD_NODE_COVERED;
    } else if (!(survey->kinds & PD_VMA_SYSV) && watch(survey->whole) == 0) {
        cover->bits |= PD_NODE_COVERED | PD_NODE_EVENTS;
    } else if (!(survey->kinds & PD_VMA_ANONYMOUS) &&
               (!(survey->kinds & PD_VMA_PRIVATE_FILE) ||
                (hooks && client->monitor != PINDOWN_MONITOR_STRICT))) {
        /* Only a hook sees advice drop a private copy of a file's page: too little for strict. */
        cover->bits |= PD_NODE_COVERED | PD_NODE_VERIFY;
        cover->identity = survey->identity;
    }
}

/* The mapping of this thread's last miss, which spares the next one in it a search. */
static _Thread_local uint32_t last_known PD_FAST_TLS;

static bool add_known(void *bits, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    if (!(state & PD_NODE_MAPPING && state & PD_NODE_LIVE) || atomic_load(&node->state) != state)
        return true;
    *(uint64_t *)bits = state;
    last_known = pd_node_id(node);
    return false;
}

/* The state of the remembered mapping that holds the pages, or 0. */
static uint64_t known(struct pd_span pages)
{
    /* Our node is in the index, so an event that is read after this wait will find it. */
    pd_events_wait_applied();
    pd_wait_for_unwatching();
    uint64_t bits = 0;
    struct pd_node *const last = pd_node_at(last_known);
    const uint64_t state = atomic_load(&last->state);
    if (!pd_span_covers(pd_node_span(last), pages) || add_known(&bits, last, state, pages))
        pd_index_covers(pages, add_known, &bits);
    return bits;
}

int pd_cover(const struct pd_client *client, struct pd_span pages, unsigned accepts,
             struct pd_cover *cover)
{
    const bool opt_in = accepts & PD_ACCEPT_SHARED;
    uint32_t uses = pd_client_uses(client);
    const bool events = uses & PINDOWN_USES_EVENTS;
    *cover = (struct pd_cover){PD_NODE_COVERED | (events ? PD_NODE_EVENTS : 0), 0,
                               PINDOWN_UNCACHED_UNWATCHABLE};
    const uint64_t mapping = uses ? known(pages) : 0;
    if ((mapping & cover->bits) == cover->bits)
        return 0;

    if (client->uses & PINDOWN_USES_HOOKS) {
        pd_hooks_audit();
        uses = pd_client_uses(client);
    }
    cover->bits = 0;
    if (!uses && client->monitor != PINDOWN_MONITOR_MANUAL) {
        cover->why = PINDOWN_UNCACHED_DISABLED;
        return pd_check_mapped(pages);
    }
    if (!may_survey(pd_state())) {
        cover->why = PINDOWN_UNCACHED_MAP_COUNT;
        return pd_check_mapped(pages);
    }
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        struct survey survey;
        if (!take_survey(pages, &survey)) {
            /* The text form can skip a mapping that changes while it is read. */
            const int error = pd_check_mapped(pages);
            if (error)
                return error;
            continue;
        }
        if (survey.lines)
            atomic_fetch_add(&pd_state()->lines_owed, survey.lines);
        pd_step(PD_STEP_MISS_QUERIED);
        if (survey.inaccessible && !(accepts & PD_ACCEPT_INACCESSIBLE)) {
            cover->why = PINDOWN_UNCACHED_INACCESSIBLE;
            break;
        }
        const bool anonymous = survey.kinds == PD_VMA_ANONYMOUS;
        if (events && (anonymous || opt_in) && !may_watch(pd_state())) {
            cover->why = PINDOWN_UNCACHED_MAP_COUNT;
            break;
        }
        if (!anonymous) {
            cover_special(client, uses, &survey, opt_in, cover);
            break;
        }
        /* -EINVAL: something else was mapped into the rest of it after the survey. */
        const int error = cover_anonymous(uses, &survey, mapping != 0, cover);
        if (error != -EINVAL)
            break;
    }
    return 0;
}
