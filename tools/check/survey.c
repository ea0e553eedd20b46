/* SPDX-License-Identifier: MIT */
/* Tries the device and each monitor in a child process, and words the advice. */
#include "survey.h"
#include "cli.h"
#include "isolate.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

struct monitor_answer {
    struct pindown_monitor_info info;
    char error[TEXT_BYTES];
    int code;
};

static int pin_nothing(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)req;
    *handle = ctx;
    return 0;
}

static int unpin_nothing(void *ctx, void *handle)
{
    (void)ctx;
    (void)handle;
    return 0;
}

/* The backend pins nothing, so the monitor can be described even where no device works. */
static void try_monitor(const void *ctx, int fd)
{
    const struct pindown_backend backend = {
        .size = sizeof backend, .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pindown_options options = {.size = sizeof options,
                                            .monitor = *(const uint32_t *)ctx};
    struct monitor_answer answer = {.info.size = sizeof answer.info};
    struct pindown_cache *cache;
    answer.code = pindown_open(&backend, NULL, &options, &cache);
    if (answer.code || pindown_describe(cache, &answer.info))
        snprintf(answer.error, sizeof answer.error, "%s", pindown_last_error());
    isolate_reply(fd, &answer, sizeof answer);
}

static int pin_and_read(struct device *device)
{
    static uint64_t word;
    struct pindown_ref *ref;
    int result = pindown_get(device->cache, &word, sizeof word, device->access, &ref);
    if (result)
        return result;
    result = device_sees_new_bytes(device, ref, &word, sizeof word);
    pindown_put(ref);
    return result ? result : pindown_fail(-1, "the device reads wrong bytes from a fresh pin");
}

static void try_device(const void *ctx, int fd)
{
    const struct setup *const setup = ctx;
    const struct pindown_options options = {.size = sizeof options,
                                            .monitor = PINDOWN_MONITOR_DISABLED};
    char error[TEXT_BYTES] = "";
    struct device *device;
    if (setup->open(setup->device_name, &options, &device) || pin_and_read(device) < 0 ||
        device->close(device))
        snprintf(error, sizeof error, "%s", pindown_last_error());
    isolate_reply(fd, error, sizeof error);
}

static bool may_lock_freely(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) != 0 || !(sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
        return false;
    /* The capability counts only in the first user namespace, which maps every user. */
    FILE *const map = fopen("/proc/self/uid_map", "re");
    if (!map)
        return true;
    char line[64];
    const bool first = fgets(line, sizeof line, map) && strstr(line, " 4294967295");
    fclose(map);
    return first;
}

void survey_machine(const struct setup *setup, unsigned seconds, struct machine *machine)
{
    struct utsname system = {0};
    uname(&system);
    snprintf(machine->kernel, sizeof machine->kernel, "%s %s", system.release, system.machine);
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    machine->lock_limited = limit.rlim_cur != RLIM_INFINITY && !may_lock_freely();
    machine->lock_limit = limit.rlim_cur;
    machine->seccomp = prctl(PR_GET_SECCOMP) > 0;

    isolate(try_device, setup, seconds, machine->cannot_pin, TEXT_BYTES, machine->cannot_pin,
            TEXT_BYTES);
    for (uint32_t monitor = 0; monitor < MONITORS; monitor++) {
        struct monitor_answer answer = {0};
        isolate(try_monitor, &monitor, seconds, &answer, sizeof answer, answer.error, TEXT_BYTES);
        memcpy(machine->unavailable[monitor], answer.error, TEXT_BYTES);
        if (monitor == PINDOWN_MONITOR_AUTO) {
            machine->chosen = answer.info;
            machine->bad_setting = answer.code == -EINVAL;
        }
    }
}

__attribute__((format(printf, 2, 3))) static void add(struct machine *machine, const char *format,
                                                      ...)
{
    va_list args;
    va_start(args, format);
    if (machine->advice_count < MAX_ADVICE)
        vsnprintf(machine->advice[machine->advice_count++], TEXT_BYTES, format, args);
    va_end(args);
}

static bool kernel_before(const struct machine *machine, unsigned long major, unsigned long minor)
{
    char *rest;
    const unsigned long found = strtoul(machine->kernel, &rest, 10);
    return found < major || (found == major && *rest == '.' && strtoul(rest + 1, NULL, 10) < minor);
}

static void advise_on_pinning(struct machine *machine)
{
    if (machine->seccomp)
        add(machine, "A seccomp filter is in force. If it denies io_uring, as containers often do, "
                     "allow io_uring_setup, io_uring_enter and io_uring_register.");
    add(machine, "The check needs io_uring (Linux 5.19, with the sysctl kernel.io_uring_disabled "
                 "at 0), or an RDMA device given with --device.");
}

static void advise_on_monitors(struct machine *machine)
{
    if (*machine->unavailable[PINDOWN_MONITOR_USERFAULTFD] && machine->seccomp)
        add(machine, "A seccomp filter is in force. Allow the userfaultfd system call, or give "
                     "access to /dev/userfaultfd, so that releases made without libc are seen.");
    else if (*machine->unavailable[PINDOWN_MONITOR_USERFAULTFD])
        add(machine, "With userfaultfd and its write-protect mode (Linux 5.15; 6.10 on arm64), "
                     "releases made without libc would be seen.");
    if (*machine->unavailable[PINDOWN_MONITOR_MEMHOOKS])
        add(machine, "With hooks, a hit would make no system call. They need a dynamically linked "
                     "glibc on x86-64 or arm64, and no policy that forbids changing code.");
}

void survey_advise(const struct setup *setup, struct machine *machine)
{
    if (*machine->cannot_pin && !setup->device_name)
        advise_on_pinning(machine);
    advise_on_monitors(machine);
    if (machine->lock_limited)
        add(machine,
            "The lock limit is %s, and caches keep their entries under half of it. For larger "
            "working sets raise it: ulimit -l, memlock in limits.conf, or LimitMEMLOCK= in a "
            "systemd unit.",
            cli_format_size(machine->lock_limit).text);
    if (kernel_before(machine, 6, 11))
        add(machine, "On Linux 6.11 or later, the first miss in a mapping costs one ioctl in place "
                     "of a read of /proc/self/maps.");
}
