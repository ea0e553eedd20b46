/* SPDX-License-Identifier: MIT */
/* The totals are the kernel's VmPin, so they include what the tracer never saw. */
#include "lock_limit.h"

#include "../arena.h"
#include "../regions.h"
#include "../releases.h"
#include "../segment.h"
#include "lines.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define FIRST_USER_NAMESPACE 0xeffffffdU /* its inode number, which never changes */

struct process {
    struct holding_process holds;
    uid_t uid;
    bool has_capability, has_ring, has_verbs;
};

static bool take_status(void *ctx, const char *line)
{
    struct process *const process = ctx;
    const char *value;
    if ((value = line_after(line, "Name:\t")))
        snprintf(process->holds.name, sizeof process->holds.name, "%s", value);
    else if ((value = line_after(line, "Uid:")))
        process->uid = (uid_t)strtoul(value, NULL, 10);
    else if ((value = line_after(line, "VmPin:")))
        process->holds.bytes = strtoull(value, NULL, 10) << 10;
    else if ((value = line_after(line, "CapEff:")))
        process->has_capability = strtoull(value, NULL, 16) >> CAP_IPC_LOCK & 1;
    return true;
}

/* CAP_IPC_LOCK lifts the limit, but not for the root of a container's own user namespace. */
static bool is_exempt(const struct process *process)
{
    struct stat space;
    return process->has_capability &&
           (stat("/proc/self/ns/user", &space) != 0 || space.st_ino == FIRST_USER_NAMESPACE);
}

static bool take_mapping(void *ctx, const char *line)
{
    struct process *const process = ctx;
    process->has_ring |= strstr(line, "anon_inode:[io_uring]") != NULL;
    process->has_verbs |= strstr(line, "/dev/infiniband/uverbs") != NULL;
    return true;
}

/* VmPin does not say who pinned, so a process that uses verbs as well as a ring is left out. */
static void add_other_process(int32_t pid, struct lock_facts *lock)
{
    char path[32];
    struct process process = {.holds.pid = pid};
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    lines_read(path, take_status, &process);
    if (!process.holds.bytes || process.uid != getuid() || is_exempt(&process))
        return;
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    lines_read(path, take_mapping, &process);
    if (!process.has_ring || process.has_verbs)
        return;
    lock->others += process.holds.bytes;
    for (size_t i = 0; i < MAX_HOLDERS; i++) {
        const struct holding_process displaced = lock->processes[i];
        if (process.holds.bytes > displaced.bytes) {
            lock->processes[i] = process.holds;
            process.holds = displaced;
        }
    }
}

/* This avoids opendir(), which allocates. /proc may number processes otherwise than getpid(). */
static void add_other_processes(struct lock_facts *lock)
{
    char self[16] = "";
    if (readlink("/proc/self", self, sizeof self - 1) < 0)
        return;
    const int folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    _Alignas(struct dirent64) char entries[1024];
    for (long got; (got = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < got;) {
            const struct dirent64 *const entry = (const void *)(entries + at);
            const long pid = strtol(entry->d_name, NULL, 10);
            if (pid > 0 && strcmp(entry->d_name, self) != 0)
                add_other_process((int32_t)pid, lock);
            at += entry->d_reclen;
        }
    }
    close(folder);
}

struct tally {
    enum lock_scope scope;
    struct holding_site *sites; /* by their rows in the journal */
    uint32_t site_count;
    uint64_t out_of_scope;
};

static void add_registration(void *ctx, const struct registration *registration)
{
    struct tally *const tally = ctx;
    const uint32_t site = registration->site, call = journal->sites[site].call;
    const uint64_t bytes = registration->unpinned ? 0 : pinned_size(registration->range);
    if (tally->scope == LOCK_PER_USER && site && call != CALL_REGISTER_BUFFERS &&
        call != CALL_UPDATE_BUFFERS) {
        tally->out_of_scope += bytes;
    } else if (bytes && site < tally->site_count) {
        struct holding_site *const sum = &tally->sites[site];
        *sum = (struct holding_site){sum->bytes + bytes, site, sum->count + 1};
    }
}

static void add_own_sites(enum lock_scope scope, struct lock_facts *lock)
{
    const uint32_t claimed = atomic_load(&journal->n_sites);
    const uint32_t count = claimed < MAX_SITES ? claimed + 1 : MAX_SITES;
    struct holding_site *const sites = arena_alloc(count * sizeof *sites);
    struct tally tally = {scope, sites, sites ? count : 0, 0};
    regions_visit(add_registration, &tally);
    lock->own -= tally.out_of_scope < lock->own ? tally.out_of_scope : lock->own;
    if (!sites)
        return;
    for (size_t place = 0; place < MAX_HOLDERS; place++) {
        struct holding_site *largest = sites;
        for (uint32_t i = 1; i < count; i++)
            largest = sites[i].bytes > largest->bytes ? &sites[i] : largest;
        lock->sites[place] = *largest;
        largest->bytes = 0;
    }
    arena_free(sites, count * sizeof *sites);
}

bool lock_limit_examine(enum lock_scope scope, struct lock_facts *lock)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return false;
    /* If the status cannot be read, the limit is not blamed. */
    struct process self = {.has_capability = true};
    lines_read("/proc/thread-self/status", take_status, &self);
    if (is_exempt(&self))
        return false;
    *lock = (struct lock_facts){.scope = scope,
                                .limit = limit.rlim_cur,
                                .hard_limit = limit.rlim_max,
                                .own = self.holds.bytes};
    add_own_sites(scope, lock);
    if (scope == LOCK_PER_USER)
        add_other_processes(lock);
    return true;
}
