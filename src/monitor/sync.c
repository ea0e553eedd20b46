/* SPDX-License-Identifier: MIT */
/* What a client's monitor can still be relied on for, and waiting until it has caught up. */
#include <errno.h>

#include "monitor/client.h"
#include "monitor/hooks/hooks.h"
#include "monitor/userfaultfd.h"

#define HOOKS_OFF (PD_ALERT_HOOKS_DOUBTED | PD_ALERT_HOOKS_ON_TRIAL | PD_ALERT_HOOKS_BROKEN)

uint32_t pd_client_uses(const struct pd_client *client)
{
    const uint32_t alert = atomic_load(&pd_alert.bits);
    uint32_t uses = client->uses;
    if (uses & PINDOWN_USES_EVENTS && alert & PD_ALERT_EVENTS_LOST)
        return 0;
    if (uses & PINDOWN_USES_HOOKS && alert & (HOOKS_OFF | PD_ALERT_HOOKS_LEAK)) {
        if (!(uses & PINDOWN_USES_EVENTS))
            return 0;
        uses |= PINDOWN_USES_PROBE;
    }
    return alert & HOOKS_OFF ? uses & ~(uint32_t)PINDOWN_USES_HOOKS : uses;
}

/* Never waits: the self-test calls malloc, and the host's malloc may call us. */
void pd_client_settle_doubt(const struct pd_client *client)
{
    if (client->uses & PINDOWN_USES_HOOKS && pd_canary_change())
        pd_hooks_audit();
    if (!(client->uses & PINDOWN_USES_HOOKS) ||
        !(atomic_load(&pd_alert.bits) & PD_ALERT_HOOKS_DOUBTED) ||
        atomic_load(&atomic_load(&pd_hooks.link)->text_writable) ||
        !pd_try_lock(&pd_state()->setup))
        return;
    if (atomic_load(&pd_alert.bits) & PD_ALERT_HOOKS_DOUBTED)
        pd_hooks_retry();
    pd_unlock(&pd_state()->setup);
}

/*
 * An unmap's event is queued only after its addresses are free again, so another thread can map
 * them and look them up first. The probe sees that event from before the unmap until it is read,
 * and the flag from before it is read until it is applied. In the other order there is a gap:
 *
 *     get                                event thread
 *     the flag is down
 *                                        raise the flag; read
 *     the probe finds nothing; hit
 *                                        invalidate
 */
static enum pd_sync probe(unsigned tries)
{
    if (!pd_defends(PD_DEFENCE_PROBE_FIRST)) {
        pd_events_wait_applied();
        pd_step(PD_STEP_SYNC_BETWEEN);
    }
    int error;
    for (unsigned round = 0;
         (error = pd_userfaultfd_probe(atomic_load(&pd_state()->event_fd))) == -EAGAIN; round++) {
        if (round == tries)
            return PD_SYNC_BUSY;
        pd_back_off(round);
    }
    if (pd_defends(PD_DEFENCE_PROBE_FIRST)) {
        pd_step(PD_STEP_SYNC_BETWEEN);
        pd_events_wait_applied();
    }
    return error ? PD_SYNC_OFF : PD_SYNCED;
}

/* Other clients' events reach the nodes of one that has only the hooks. */
static enum pd_sync wait_for_others_events(unsigned tries)
{
    for (unsigned round = 0; !(atomic_load(&pd_alert.bits) & PD_ALERT_EVENTS_LOST) &&
                             pd_userfaultfd_probe_as_guest() == -EAGAIN;
         round++) {
        if (round == tries)
            return PD_SYNC_BUSY;
        pd_back_off(round);
    }
    pd_events_wait_applied();
    return PD_SYNCED;
}

enum pd_sync pd_client_sync(const struct pd_client *client, uint32_t more_uses, unsigned tries)
{
    if (client->monitor == PINDOWN_MONITOR_MANUAL)
        return PD_SYNCED;
    pd_client_settle_doubt(client);
    const uint32_t uses = pd_client_uses(client);
    if (!uses)
        return PD_SYNC_OFF;
    if (!(uses & PINDOWN_USES_EVENTS))
        return more_uses & PINDOWN_USES_PROBE ? wait_for_others_events(tries) : PD_SYNCED;
    if ((uses | more_uses) & PINDOWN_USES_PROBE && pd_defends(PD_DEFENCE_PROBE))
        return probe(tries);
    pd_events_wait_applied();
    return PD_SYNCED;
}
