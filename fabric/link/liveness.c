/* SPDX-License-Identifier: MIT */
/* A provider does not report that a dead peer's connection is gone, so quiet peers are pinged. */
#include "link.h"

enum { URGENT_PINGS = 8 }; /* that follow each other quickly when a connection has broken */

void pd_link_heard(struct pd_link *link)
{
    link->heard_at = link->progressed_at = link->clock->awake;
    link->pings = 0;
    link->broken = link->timer_suspended = false;
}

/* This leaves heard_at alone, since a peer whose bytes fill the link hears only our pings. */
void pd_link_progressed(struct pd_link *link)
{
    link->progressed_at = link->clock->awake;
}

bool pd_link_is_quiet(const struct pd_link *link)
{
    return link->clock->awake - link->heard_at >= link->clock->ping_ms;
}

bool pd_link_break(struct pd_link *link)
{
    if (link->broken)
        return false;
    link->broken = true;
    link->broken_at = link->pinged_at = link->clock->awake;
    link->owed_flags |= PD_FLAG_PING;
    return true;
}

void pd_link_restart(struct pd_link *link)
{
    link->timer_suspended |= pd_link_break(link);
}

enum pd_link_health pd_link_tick(struct pd_link *link, int64_t *again_ms)
{
    const struct pd_clock *const clock = link->clock;
    if (clock->awake - link->progressed_at > clock->peer_timeout_ms)
        return PD_LINK_SILENT;
    if (link->broken && !link->timer_suspended &&
        clock->awake - link->broken_at > clock->reconnect_ms)
        return PD_LINK_LOST;
    const bool urgent = link->broken && link->pings < URGENT_PINGS;
    const int64_t period = urgent ? pd_earlier(PD_RETRY_MS, clock->ping_ms) : clock->ping_ms;
    /* On a slow link the peer's pings wait behind its bytes, so it must hear from us unasked. */
    const int64_t quiet_since = pd_earlier(link->heard_at, link->sent_at);
    const int64_t last = quiet_since > link->pinged_at ? quiet_since : link->pinged_at;
    if (clock->awake - last >= period && !(link->owed_flags & PD_FLAG_PING) &&
        link->pings < link->max_pings) {
        link->pinged_at = clock->awake;
        link->pings++;
        link->owed_flags |= PD_FLAG_PING;
    }
    *again_ms = period / 2 + 1;
    return PD_LINK_ALIVE;
}
