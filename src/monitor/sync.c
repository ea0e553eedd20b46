/* SPDX-License-Identifier: MIT */
/* Says what a client's monitor can still be relied on for, and waits until it has caught up. */
#include "monitor/sync.h"

#include <errno.h>

#include "monitor/client.h"
#include "monitor/hooks/hooks.h"
#include "monitor/userfaultfd/descriptor.h"
#include "os/lock.h"

enum { HOOKS_OFF = PD_ALERT_HOOKS_SUSPECT | PD_ALERT_HOOKS_IN_TEST | PD_ALERT_HOOKS_BROKEN };

uint32_t pd_client_uses(const struct pd_client *client)
{
    const uint32_t alerts = pd_alerts(UINT32_MAX);
    uint32_t uses = client->uses;
    if (!alerts)
        return uses;
    if (uses & PINDOWN_USES_EVENTS && alerts & PD_ALERT_EVENTS_LOST)
        return 0;
    if (uses & PINDOWN_USES_HOOKS && alerts & (HOOKS_OFF | PD_ALERT_HOOKS_BYPASSED)) {
        if (!(uses & PINDOWN_USES_EVENTS))
            return 0;
        uses |= PINDOWN_USES_PROBE;
    }
    return alerts & HOOKS_OFF ? uses & ~(uint32_t)PINDOWN_USES_HOOKS : uses;
}

bool pd_client_sees_truncation(const struct pd_client *client)
{
    return client->monitor == PINDOWN_MONITOR_MANUAL ||
           (pd_client_uses(client) & PINDOWN_USES_HOOKS && pd_hooks_see_truncation());
}

void pd_client_retest_hooks(const struct pd_client *client)
{
    if (!(client->uses & PINDOWN_USES_HOOKS))
        return;
    if (pd_canary_change())
        pd_hooks_audit();
    if (pd_alerts(PD_ALERT_HOOKS_SUSPECT) && !pd_hooks_libc_is_writable())
        pd_retest_suspect_hooks();
}

/*
 * The kernel queues an unmap's event only after the addresses are free again, so another thread can
 * map them and look them up first. The probe sees such an event from before the unmap until the
 * event is read. The draining flag is set from before it is read until it is applied. So a get
 * probes first, and then looks at the flag. The other order leaves a gap:
 *
 *     get                                event thread
 *     the flag is not set
 *                                        set the flag; read
 *     the probe finds nothing; hit
 *                                        invalidate
 */
static enum pd_sync probe(unsigned tries)
{
    if (pd_mutated(PD_MUTATION_PROBE_LAST)) {
        pd_monitor_flush_events();
        pd_test_point(PD_AT_SYNC_BETWEEN);
    }
    int error;
    for (unsigned round = 0; (error = pd_uffd_probe()) == -EAGAIN; round++) {
        if (round == tries)
            return PD_SYNC_BUSY;
        pd_back_off(round);
    }
    if (!pd_mutated(PD_MUTATION_PROBE_LAST)) {
        pd_test_point(PD_AT_SYNC_BETWEEN);
        pd_monitor_flush_events();
    }
    return error ? PD_SYNC_OFF : PD_SYNCED;
}

/* A client that uses only hooks still has its nodes invalidated by the events of other clients. */
static enum pd_sync wait_for_others_events(unsigned tries)
{
    for (unsigned round = 0;
         !pd_alerts(PD_ALERT_EVENTS_LOST) && pd_uffd_probe_as_borrower() == -EAGAIN; round++) {
        if (round == tries)
            return PD_SYNC_BUSY;
        pd_back_off(round);
    }
    pd_monitor_flush_events();
    return PD_SYNCED;
}

static inline enum pd_sync sync_client(const struct pd_client *client, bool must_probe,
                                       unsigned tries)
{
    if (client->monitor == PINDOWN_MONITOR_MANUAL)
        return PD_SYNCED;
    if (PD_UNLIKELY(pd_monitor_alerts()))
        pd_client_retest_hooks(client);
    const uint32_t uses = pd_client_uses(client);
    if (!uses)
        return PD_SYNC_OFF;
    if (!(uses & PINDOWN_USES_EVENTS))
        return must_probe ? wait_for_others_events(tries) : PD_SYNCED;
    if ((must_probe || uses & PINDOWN_USES_PROBE) && !pd_mutated(PD_MUTATION_NO_PROBE))
        return probe(tries);
    pd_monitor_flush_events();
    return PD_SYNCED;
}

enum pd_sync pd_monitor_sync(const struct pd_client *client, unsigned tries)
{
    return sync_client(client, false, tries);
}

enum pd_sync pd_client_sync_by_probe(const struct pd_client *client, unsigned tries)
{
    return sync_client(client, true, tries);
}
