/* SPDX-License-Identifier: MIT */
/* Says in words what a client's monitor is, what has set it back, and what would help. */
#include <stdio.h>

#include "monitor/client.h"
#include "monitor/hooks/hooks.h"
#include "os/error.h"

#define HOOK_SETBACKS (PD_ALERT_HOOKS_DOUBTED | PD_ALERT_HOOKS_LEAK | PD_ALERT_HOOKS_BROKEN)

uint32_t pd_client_setbacks(const struct pd_client *client)
{
    uint32_t bits =
        atomic_load(&pd_alert.bits) & (HOOK_SETBACKS | PD_ALERT_EVENTS_LOST | PD_ALERT_FENCE);
    if (!bits || client->monitor == PINDOWN_MONITOR_DISABLED)
        return 0;
    /* Other doubt ends with the next self-test. */
    if (bits & PD_ALERT_HOOKS_DOUBTED && !atomic_load(&atomic_load(&pd_hooks.link)->text_writable))
        bits &= ~(uint32_t)PD_ALERT_HOOKS_DOUBTED;
    /* A client that probes anyway loses only by what it relies on. */
    if (client->uses & PINDOWN_USES_PROBE)
        bits &=
            ~(uint32_t)(client->uses & PINDOWN_USES_HOOKS ? PD_ALERT_HOOKS_LEAK : HOOK_SETBACKS);
    return bits;
}

void pd_explain_setbacks(uint32_t setbacks, char *text, size_t size)
{
    if (setbacks & HOOK_SETBACKS) {
        char gap[PD_MESSAGE_SIZE];
        pd_hooks_explain(setbacks, gap, sizeof gap);
        pd_append(text, size, gap);
    }
    if (setbacks & PD_ALERT_EVENTS_LOST)
        pd_append(text, size,
                  "the program has closed the userfaultfd; leave descriptors that it did not open "
                  "alone, or open the cache after closing them");
    if (setbacks & PD_ALERT_FENCE)
        pd_append(
            text, size,
            "membarrier is refused, so each get and put pays for a fence; allow that system call");
}

static const char *means(uint32_t monitor, uint32_t uses)
{
    if (monitor == PINDOWN_MONITOR_MANUAL)
        return "pindown_invalidate() alone";
    if (!(uses & PINDOWN_USES_EVENTS))
        return uses ? "libc hooks alone" : "no caching";
    if (!(uses & PINDOWN_USES_HOOKS))
        return "userfaultfd with a probe on each hit";
    return uses & PINDOWN_USES_PROBE ? "libc hooks and userfaultfd, with a probe on each hit"
                                     : "libc hooks and userfaultfd";
}

struct pindown_monitor_info pd_client_describe(const struct pd_client *client)
{
    if (client->uses & PINDOWN_USES_HOOKS)
        pd_hooks_audit();
    pd_client_settle_doubt(client);
    struct pindown_monitor_info now = {.monitor = client->monitor, .uses = pd_client_uses(client)};
    if (client->uses && !now.uses)
        now.monitor = PINDOWN_MONITOR_DISABLED;
    else if (client->uses & ~now.uses & PINDOWN_USES_HOOKS)
        now.monitor = PINDOWN_MONITOR_USERFAULTFD;

    /* Once the monitor has changed, why it was chosen no longer matters. */
    const bool changed = now.uses != client->uses;
    char why[sizeof client->why];
    snprintf(why, sizeof why, "%s", changed ? "" : client->why);
    const uint32_t setbacks = pd_client_setbacks(client);
    pd_explain_setbacks(changed && !setbacks ? PD_ALERT_HOOKS_DOUBTED : setbacks, why, sizeof why);
    snprintf(now.why, sizeof now.why, "%s: %s", means(now.monitor, now.uses), why);
    return now;
}
