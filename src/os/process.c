/* SPDX-License-Identifier: MIT */
#include "os/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/capability.h>
#include <linux/membarrier.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>

#include "os/file.h"
#include "os/syscall.h"

/* Weak, so that a static link does not pull the dynamic loader in. */
#pragma weak dladdr
#pragma weak dlopen

enum { DEFAULT_MAX_MAP_COUNT = 65530 };

static size_t first_number(const char *path)
{
    char text[32];
    return pd_read_text(path, text, sizeof text) ? strtoul(text, NULL, 10) : 0;
}

/* A capability lifts the limit only in the first user namespace, whose inode number is fixed. */
static bool in_first_user_namespace(void)
{
    struct stat status = {0};
    return pd_syscall_sure(SYS_newfstatat, AT_FDCWD, PD_USER_NAMESPACE_PATH, &status, 0) != 0 ||
           status.st_ino == 0xeffffffdU;
}

size_t pd_lock_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = {0};
    if (pd_syscall_sure(SYS_capget, &header, caps) == 0 && caps[0].effective & 1U << CAP_IPC_LOCK &&
        in_first_user_namespace())
        return SIZE_MAX;
    return limit.rlim_cur;
}

static bool read_status(const char *label, size_t *number)
{
    char text[4096];
    const char *const line =
        pd_read_text("/proc/thread-self/status", text, sizeof text) ? strstr(text, label) : NULL;
    if (line)
        *number = strtoul(line + strlen(label), NULL, 10);
    return line;
}

bool pd_pinned_bytes(size_t *bytes)
{
    const bool known = read_status("\nVmPin:", bytes);
    if (known)
        *bytes <<= 10;
    return known;
}

bool pd_descriptor_table_size(size_t *count)
{
    return read_status("\nFDSize:", count);
}

int64_t pd_coarse_ms(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

size_t pd_max_map_count(void)
{
    const size_t count = first_number("/proc/sys/vm/max_map_count");
    return count ? count : DEFAULT_MAX_MAP_COUNT;
}

size_t pd_virtual_pages(void)
{
    return first_number("/proc/thread-self/statm");
}

bool pd_kernel_at_least(unsigned long major, unsigned long minor)
{
    struct utsname name;
    if (uname(&name) != 0)
        return false;
    char *rest;
    const unsigned long found = strtoul(name.release, &rest, 10);
    return found > major ||
           (found == major && *rest == '.' && strtoul(rest + 1, NULL, 10) >= minor);
}

static int is_valgrinds(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    return object->dlpi_name && strstr(object->dlpi_name, "/vgpreload_");
}

bool pd_under_valgrind(void)
{
    return dl_iterate_phdr(is_valgrinds, NULL) != 0;
}

void pd_stay_loaded(void)
{
    static atomic_bool done;
    Dl_info info;
    if (atomic_load(&done) || !dladdr || !dlopen)
        return;
    /* This fails for the executable, which needs no help. The program must not see that error. */
    if (dladdr(&done, &info) && !dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
    atomic_store(&done, true);
}

static bool membarrier(int command, int registration)
{
    return pd_syscall(SYS_membarrier, command) == 0 ||
           (pd_syscall(SYS_membarrier, registration) == 0 &&
            pd_syscall(SYS_membarrier, command) == 0);
}

bool pd_barrier_everywhere(void)
{
    return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void pd_sync_cores(void)
{
    /* If refused, a thread may run the old instruction once more; the self-test is unaffected. */
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE,
               MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);
}
