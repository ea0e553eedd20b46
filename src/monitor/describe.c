/* SPDX-License-Identifier: MIT */
/* Says in words what a client's monitor is, what problems it has, and what would help. */
#include <stdio.h>

#include "monitor/hooks/hooks.h"
#include "monitor/sync.h"
#include "os/error.h"

uint32_t pd_monitor_problems(const struct pd_client *client)
{
    uint32_t problems = pd_alerts(PD_ALERTS_OF_HOOKS | PD_ALERT_EVENTS_LOST | PD_ALERT_FENCE);
    if (!problems || client->monitor == PINDOWN_MONITOR_DISABLED)
        return 0;
    /* Unless libc's code stays writable, the next self-test ends the suspicion. */
    if (problems & PD_ALERT_HOOKS_SUSPECT && !pd_hooks_libc_is_writable())
        problems &= ~(uint32_t)PD_ALERT_HOOKS_SUSPECT;
    /* Bypassed hooks cost only a probe. A client with no hooks is untouched by all their alerts. */
    if (client->uses & PINDOWN_USES_PROBE)
        problems &= ~(uint32_t)(client->uses & PINDOWN_USES_HOOKS ? PD_ALERT_HOOKS_BYPASSED
                                                                  : PD_ALERTS_OF_HOOKS);
    return problems;
}

static void append_causes(uint32_t problems, char *text, size_t size)
{
    if (problems & PD_ALERTS_OF_HOOKS) {
        char cause[PD_MESSAGE_SIZE];
        pd_hooks_explain(problems, cause, sizeof cause);
        pd_append(text, size, cause);
    }
    if (problems & PD_ALERT_EVENTS_LOST)
        pd_append(text, size,
                  "the program has closed the userfaultfd; leave descriptors that it did not open "
                  "alone, or open the cache after closing them");
    if (problems & PD_ALERT_FENCE)
        pd_append(
            text, size,
            "membarrier is refused, so each get and put pays for a fence; allow that system call");
}

void pd_monitor_explain(const struct pd_client *client, uint32_t problem, char *text, size_t size)
{
    char cause[PD_MESSAGE_SIZE] = "";
    append_causes(problem, cause, sizeof cause);
    const bool off = client->uses && !pd_client_uses(client);
    snprintf(text, size, "%s: %s", off ? "caching has stopped" : "hits have left the fast path",
             cause);
}

static const char *method(uint32_t monitor, uint32_t uses)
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

struct pindown_monitor_info pd_monitor_describe(const struct pd_client *client)
{
    if (client->uses & PINDOWN_USES_HOOKS)
        pd_hooks_audit();
    pd_client_retest_hooks(client);
    struct pindown_monitor_info now = {.monitor = client->monitor, .uses = pd_client_uses(client)};
    if (client->uses && !now.uses)
        now.monitor = PINDOWN_MONITOR_DISABLED;
    else if (client->uses & ~now.uses & PINDOWN_USES_HOOKS)
        now.monitor = PINDOWN_MONITOR_USERFAULTFD;

    /* Once the monitor has changed, why it was chosen no longer matters. */
    const bool changed = now.uses != client->uses;
    char why[sizeof client->why];
    snprintf(why, sizeof why, "%s", changed ? "" : client->why);
    const uint32_t problems = pd_monitor_problems(client);
    append_causes(changed && !problems ? PD_ALERT_HOOKS_SUSPECT : problems, why, sizeof why);
    snprintf(now.why, sizeof now.why, "%s: %s", method(now.monitor, now.uses), why);
    return now;
}
