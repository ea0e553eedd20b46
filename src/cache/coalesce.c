/* SPDX-License-Identifier: MIT */
#include "cache/coalesce.h"

#include <limits.h>

#include "cache/entries.h"
#include "os/callbacks.h"
#include "os/process.h"

enum { MOST_LOOKS = 8 };

struct server {
    const struct pd_entry *entry;
    union pd_state state;
    struct pd_span bytes; /* that it is to serve */
};

static bool take_server(void *found, struct pd_node *node, union pd_state state,
                        struct pd_span span)
{
    (void)span;
    const struct pd_entry *const entry = (const struct pd_entry *)node;
    struct server *const server = found;
    if ((!pd_is_live(state) && !(state.life == PD_INACTIVE && entry->leading)) ||
        !pd_is_meant_for(entry, server->bytes))
        return true;
    server->entry = entry;
    server->state = state;
    return !pd_is_live(state);
}

/* A live entry that serves the query, or else one that leads and will. */
static struct server find_server(const struct pd_contents *contents, const struct pd_query *query)
{
    struct server found = {.bytes = query->bytes};
    pd_find_wanted(contents, query->bytes, pd_wanted_by(contents, query), take_server, &found,
                   &found.entry);
    return found;
}

static bool still_leads(struct server leader)
{
    return pd_node_state(&leader.entry->node).generation == leader.state.generation &&
           leader.entry->leading;
}

static void wait_for(struct pd_contents *contents, struct server leader,
                     struct pd_patience *patience)
{
    const uint64_t failed_pins = contents->stats.failed_pins;
    contents->followers++;
    for (int64_t left; still_leads(leader) && (left = patience->deadline - pd_coarse_ms()) > 0;) {
        const uint32_t seen = atomic_load(&contents->leads_ended);
        pd_unlock(&contents->lock);
        pd_futex_wait_ms(&contents->leads_ended, seen, left);
        pd_lock(&contents->lock);
    }
    contents->followers--;
    /* If the leader's pin worked and is not cached, to wait for the next would only be slow. */
    patience->spent = still_leads(leader) || contents->stats.failed_pins == failed_pins;
}

bool pd_await_leader(struct pd_contents *contents, const struct pd_query *query, size_t planned,
                     struct pd_patience *patience)
{
    if (!contents->leaders && atomic_load(&contents->publications) == patience->publications)
        return false;
    const struct server server = find_server(contents, query);
    if (!server.entry || ++patience->looks > MOST_LOOKS)
        return false;
    if (pd_is_live(server.state))
        return true;
    if (patience->spent || pd_inside_callback())
        return false;
    if (!patience->deadline)
        patience->deadline = pd_coarse_ms() + pd_patience_ms(planned);
    wait_for(contents, server, patience);
    return true;
}

void pd_begin_leading(struct pd_contents *contents, struct pd_entry *entry)
{
    entry->leading = true;
    contents->leaders++;
}

void pd_end_leading(struct pd_contents *contents, struct pd_entry *entry)
{
    if (!entry->leading)
        return;
    entry->leading = false;
    contents->leaders--;
    if (!contents->followers)
        return;
    atomic_fetch_add(&contents->leads_ended, 1);
    pd_futex_wake(&contents->leads_ended, INT_MAX);
}

bool pd_is_duplicate(const struct pd_contents *contents, const struct pd_entry *entry,
                     const struct pd_query *query)
{
    struct pd_query whole = *query;
    whole.bytes = pd_own_span(entry);
    whole.granted = pd_node_state(&entry->node).rights;
    return pd_is_live(find_server(contents, &whole).state);
}

static bool retire_unless_better(void *ctx, struct pd_node *node, union pd_state state,
                                 struct pd_span span)
{
    (void)span;
    const struct pd_entry *const own = ctx;
    struct pd_entry *const other = (struct pd_entry *)node;
    const union pd_state has = pd_node_state(&own->node);
    if (other != own && !(state.rights & ~has.rights) && state.opt_in >= has.opt_in &&
        pd_is_meant_for(own, pd_own_span(other)))
        pd_entry_retire(other, state, PD_MERGED);
    return true;
}

void pd_retire_duplicates(const struct pd_contents *contents, const struct pd_entry *entry)
{
    const union pd_state state = pd_node_state(&entry->node);
    const unsigned flags = PINDOWN_REQUEST_SHARED | (state.device ? PINDOWN_REQUEST_DEVICE : 0);
    const struct pd_match match =
        state.kind == PD_KIND_ARENA
            ? pd_both(pd_match_kind(contents, PD_KIND_ENTRY, flags), PD_WHERE(life, PD_LIVE))
            : pd_match_for(contents, state.rights & PD_REMOTE, flags);
    pd_index_find(&(struct pd_search){pd_node_span(&entry->node), PD_INSIDE, PD_FOR_GET, match,
                                      retire_unless_better, (void *)entry});
}
