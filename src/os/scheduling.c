/* SPDX-License-Identifier: MIT */
/* Each setting is changed only if it has to be: some sandboxes kill a process that tries. */
#include "os/scheduling.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <sys/resource.h>

#include "os/file.h"
#include "os/syscall.h"

enum { MAX_CPUS = 8192, WORD_BITS = 64, WORDS = MAX_CPUS / WORD_BITS };
enum { NICE_ZERO = 20 }; /* the system call returns 20 minus the nice value */

/* Flips the bits of the CPUs that a file lists, as in "0-3,8\n". False if it cannot be read. */
static bool flip_listed(const char *path, uint64_t cpus[WORDS])
{
    char list[1024];
    if (!pd_read_text(path, list, sizeof list))
        return false;
    unsigned first = UINT_MAX, number = 0;
    for (const char *c = list; *c && list[0] != '\n'; c++) {
        if (*c >= '0' && *c <= '9') {
            number = (number * 10 + (unsigned)(*c - '0')) % MAX_CPUS;
            continue;
        }
        for (unsigned cpu = first < number ? first : number; *c != '-' && cpu <= number; cpu++)
            cpus[cpu / WORD_BITS] ^= (uint64_t)1 << cpu % WORD_BITS;
        first = *c == '-' ? number : UINT_MAX;
        number = 0;
    }
    return true;
}

/* Isolated CPUs are for pollers, and the scheduler moves nothing off them. */
static void allow_ordinary_cpus(void)
{
    uint64_t inherited[WORDS] = {0}, ordinary[WORDS] = {0}, missing = 0;
    const bool known = flip_listed("/sys/devices/system/cpu/online", ordinary);
    flip_listed("/sys/devices/system/cpu/isolated", ordinary);
    pd_syscall(SYS_sched_getaffinity, 0, sizeof inherited, inherited);
    for (size_t i = 0; i < WORDS; i++) {
        ordinary[i] ^= known ? 0 : UINT64_MAX;
        missing |= ordinary[i] & ~inherited[i];
    }
    /* The kernel leaves out those that the cpuset forbids. */
    if (missing)
        pd_syscall(SYS_sched_setaffinity, 0, sizeof ordinary, ordinary);
}

void pd_reset_scheduling(void)
{
    /* The CPUs come first, or a real-time poller could keep us from getting any further. */
    allow_ordinary_cpus();
    const long priority = pd_syscall(SYS_getpriority, PRIO_PROCESS, 0);
    if (priority > 0 && priority < NICE_ZERO)
        pd_syscall(SYS_setpriority, PRIO_PROCESS, 0, 0);
    const struct sched_param normal = {0};
    if (pd_syscall(SYS_sched_getscheduler, 0) > SCHED_OTHER)
        pd_syscall(SYS_sched_setscheduler, 0, SCHED_OTHER, &normal);
}
