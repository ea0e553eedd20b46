/* SPDX-License-Identifier: MIT */
/*
 * Decides whether a range of the program's memory can be a region. The CPU copies a peer's bytes
 * over tcp, and stores its commits on verbs too, so a page that it cannot access as the peer may
 * would let that peer crash the process.
 */
#include "../../common/maps.h"
#include "../../common/maps_query.h"
#include "../../common/medium.h"
#include "gpu.h"
#include "storage.h"
#include "wire.h"

#include <linux/futex.h>
#include <sys/mman.h>

/* The most pages that are touched in place of asking for the mappings. */
enum { MOST_PROBES = 32 };

struct check {
    uintptr_t next, end; /* the part of the range that is still to be checked */
    bool writes, nic_writes;
    int error;
};

static int refuse(uintptr_t addr, const char *why)
{
    return pindown_fail(-EFAULT, "the memory at %p %s", (void *)addr, why);
}

static int check_readable(uintptr_t addr)
{
    return pd_is_gpu_buffer((void *)addr)
               ? refuse(addr, "cannot be read: it is protected, or lies past the end of its file")
               : 0;
}

static int refuse_read_only(uintptr_t addr)
{
    return refuse(addr, "is read-only, so peers cannot get PINDOWN_REMOTE_WRITE");
}

static bool is_stored_file(const char *path)
{
    struct stat status;
    struct statfs fs;
    return path[0] == '/' && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           statfs(path, &fs) == 0 && !pd_file_system_is_volatile(&fs);
}

static int check_mapping(const struct check *check, const struct pd_maps_line *mapping)
{
    if (!mapping->accessible)
        return refuse(check->next, "is inaccessible (PROT_NONE)");
    if (check->writes && !mapping->writable)
        return refuse_read_only(check->next);
    if (check->nic_writes && mapping->shared && is_stored_file(mapping->name))
        return pindown_fail(-EOPNOTSUPP,
                            "a NIC's writes to a mapped file would not be written back: "
                            "use pindown_region_expose_file()");
    /* What lies past the end of a file is the tail of its mapping, so one page tells. */
    return check_readable((mapping->end < check->end ? mapping->end : check->end) - 1);
}

/* Takes the mappings in order, and returns whether it needs another. */
static bool visit(void *ctx, const struct pd_maps_line *mapping)
{
    struct check *const check = ctx;
    if (mapping->end <= check->next)
        return true;
    if (mapping->start > check->next)
        return false;
    check->error = check_mapping(check, mapping);
    check->next = check->error ? check->end : mapping->end;
    return check->next < check->end;
}

/* Unlike the text, a query costs nothing for the mappings outside the range. */
static void query_mappings(struct check *check)
{
    const int fd = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    for (bool more = true; more;) {
        char path[PATH_MAX] = "";
        struct pd_maps_query found = {.size = sizeof found,
                                      .addr = check->next,
                                      .name = check->nic_writes ? (uintptr_t)path : 0,
                                      .name_size = check->nic_writes ? sizeof path : 0};
        more =
            ioctl(fd, PD_MAPS_QUERY, &found) == 0 &&
            visit(check, &(struct pd_maps_line){.start = found.start,
                                                .end = found.end,
                                                .shared = found.permissions & PD_QUERY_SHARED,
                                                .accessible = found.permissions & PD_QUERY_ACCESS,
                                                .writable = found.permissions & PD_QUERY_WRITE,
                                                .name = path});
    }
    close(fd);
}

static void read_mappings(struct check *check)
{
    char path[PATH_MAX + 1]; /* A path that is cut stays too long to name some other file. */
    pd_maps_read((struct pd_maps_parser){.name = path, .name_size = sizeof path}, visit, check);
}

/* The kernel adds 0 to the word atomically, so another thread's store to it is not lost. */
static bool is_writable(uintptr_t addr)
{
    uint32_t unused = 0;
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, addr & -sizeof unused,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff)) >= 0 ||
           errno != EFAULT;
}

static int probe_page(const struct check *check, uintptr_t addr)
{
    const int error = check_readable(addr);
    return !error && check->writes && !is_writable(addr) ? refuse_read_only(addr) : error;
}

/* This meets every page of a short range, and a sample of a long one. */
static int probe_pages(const struct check *check)
{
    const uintptr_t page = (uintptr_t)getpagesize();
    const uintptr_t share = (check->end - check->next) / MOST_PROBES;
    int error = 0;
    for (uintptr_t at = check->next; !error && at<check->end; at += share> page ? share : page)
        error = probe_page(check, at);
    return error ? error : probe_page(check, check->end - 1);
}

/* Each way goes on where the one before it had to stop: on an old kernel, or without /proc. */
static int check_rights(struct check check)
{
    query_mappings(&check);
    if (check.next < check.end &&
        (check.nic_writes || check.end - check.next > MOST_PROBES * (uintptr_t)getpagesize()))
        read_mappings(&check);
    return check.next < check.end ? probe_pages(&check) : check.error;
}

/* MADV_GUARD_INSTALL leaves the mapping as it was. PAGEMAP_SCAN shows its pages from Linux 6.15. */
static int check_no_guard_page(uintptr_t first_page, uintptr_t end)
{
    enum { IS_GUARD = 1 << 8 };
    struct {
        uint64_t start, end, categories;
    } found = {0};
    struct guard_scan {
        uint64_t size, flags, start, end, walk_end, found, found_count, max_pages;
        uint64_t inverted, required, any_of, returned;
    } scan = {.size = sizeof scan,
              .start = first_page,
              .end = end,
              .found = (uintptr_t)&found,
              .found_count = 1,
              .max_pages = 1,
              .required = IS_GUARD};
    const int fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    const int count = ioctl(fd, _IOWR('f', 16, struct guard_scan), &scan);
    close(fd);
    return count > 0 ? refuse(found.start, "is a guard page") : 0;
}

int pd_storage_open_memory(void *addr, size_t len, unsigned access, bool by_nic,
                           struct pd_storage *storage)
{
    const uintptr_t start = (uintptr_t)addr, lead = start % (uintptr_t)getpagesize();
    if (!addr || !len || !pd_in_bounds(start, len, UINTPTR_MAX))
        return pindown_fail(-EINVAL, "the range is NULL or empty, or wraps around");
    if (msync((char *)addr - lead, lead + len, MS_ASYNC) != 0 && errno == ENOMEM)
        return pindown_fail(-EFAULT, "part of the %zu bytes at %p is not mapped", len, addr);
    /* The CPU never touches a region that starts in a GPU's memory: a NIC takes it, or none. */
    const bool on_gpu = pd_is_gpu_buffer(addr), writes = access & PINDOWN_REMOTE_WRITE;
    int error = 0;
    if (!on_gpu)
        error = check_rights((struct check){
            .next = start, .end = start + len, .writes = writes, .nic_writes = by_nic && writes});
    if (!on_gpu && !error)
        error = check_no_guard_page(start - lead, start + len);
    if (!error)
        *storage = (struct pd_storage){.addr = addr, .len = len, .fd = -1, .on_gpu = on_gpu};
    return error;
}
