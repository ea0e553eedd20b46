/* SPDX-License-Identifier: MIT */
/* Each setting is changed only if it has to be: some sandboxes kill a process that tries. */
#include "os/scheduling.h"

#include <sched.h>
#include <stdint.h>
#include <sys/resource.h>

#include "os/file.h"
#include "os/syscall.h"

enum { MAX_CPUS = 8192, WORD_BITS = 64, WORDS = MAX_CPUS / WORD_BITS };
enum { NICE_ZERO = 20 }; /* the system call answers 20 less the nice value */

static unsigned last_online_cpu(void)
{
    char list[256]; /* such as "0-3,8-11\n" */
    if (!pd_read_text("/sys/devices/system/cpu/online", list, sizeof list))
        return MAX_CPUS - 1;
    unsigned last = 0;
    for (const char *c = list; *c && *c != '\n'; c++)
        last = *c >= '0' && *c <= '9' ? last * 10 + (unsigned)(*c - '0') : 0;
    return last % MAX_CPUS;
}

static void allow_every_cpu(void)
{
    uint64_t cpus[WORDS] = {0};
    if (pd_syscall(SYS_sched_getaffinity, 0, sizeof cpus, cpus) < 0)
        return;
    bool bound = false;
    for (unsigned cpu = last_online_cpu() + 1; cpu-- > 0;)
        bound |= !(cpus[cpu / WORD_BITS] >> cpu % WORD_BITS & 1);
    if (!bound)
        return;
    /* First leave the creator's CPUs: if they are isolated, the scheduler moves nothing off them.
     */
    for (size_t i = 0; i < WORDS; i++)
        cpus[i] = ~cpus[i];
    pd_syscall(SYS_sched_setaffinity, 0, sizeof cpus, cpus);
    for (size_t i = 0; i < WORDS; i++)
        cpus[i] = UINT64_MAX;
    pd_syscall(SYS_sched_setaffinity, 0, sizeof cpus, cpus);
}

void pd_reset_scheduling(void)
{
    /* The CPUs come first, or a real-time poller could keep us from getting any further. */
    allow_every_cpu();
    const long priority = pd_syscall(SYS_getpriority, PRIO_PROCESS, 0);
    if (priority > 0 && priority < NICE_ZERO)
        pd_syscall(SYS_setpriority, PRIO_PROCESS, 0, 0);
    const struct sched_param normal = {0};
    if (pd_syscall(SYS_sched_getscheduler, 0) > SCHED_OTHER)
        pd_syscall(SYS_sched_setscheduler, 0, SCHED_OTHER, &normal);
}
