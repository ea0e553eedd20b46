/* SPDX-License-Identifier: MIT */
/* Makes the namespaces of netns.h, and the links between them. */
#include "netns.h"

#include "delay_line.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int sides[NETNS_SIDES];

static bool run(const char *command)
{
    char line[320];
    snprintf(line, sizeof line, "PATH=$PATH:/usr/sbin:/sbin; %s", command);
    return system(line) == 0;
}

static bool put(const char *path, const char *format, unsigned id)
{
    FILE *const file = fopen(path, "we");
    if (!file)
        return false;
    fprintf(file, format, id);
    return fclose(file) == 0;
}

const char *netns_isolate(void)
{
    const unsigned user = getuid(), group = getgid();
    if (unshare(CLONE_NEWNET) != 0 &&
        (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 || !put("/proc/self/uid_map", "0 %u 1", user) ||
         !put("/proc/self/setgroups", "deny", 0) || !put("/proc/self/gid_map", "0 %u 1", group)))
        return "cannot make a network namespace";
    return run("ip link set lo up") ? NULL : "cannot run ip, from iproute2";
}

void netns_enter(enum netns_side side)
{
    if (setns(sides[side], CLONE_NEWNET) != 0)
        err(EXIT_FAILURE, "setns");
}

bool netns_run(enum netns_side side, const char *format, ...)
{
    char command[256];
    va_list args;
    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);
    netns_enter(side);
    const bool succeeded = run(command);
    netns_enter(NETNS_SERVER);
    return succeeded;
}

static const char *make_sides(void)
{
    for (enum netns_side side = 0; side < NETNS_SIDES; side++) {
        const char *const refusal = netns_isolate();
        if (refusal)
            return refusal;
        sides[side] = open("/proc/self/ns/net", O_RDONLY); /* ip inherits it */
    }
    return NULL;
}

static const char *bring_up(const char *settings)
{
    static const char *const addresses[] = {NETNS_SERVER_ADDRESS, NETNS_CLIENT_ADDRESS};
    for (enum netns_side side = 0; side < NETNS_SIDES; side++)
        if (!netns_run(side, "ip address add %s/24 dev %s && ip link set %s %s up", addresses[side],
                       NETNS_DEVICE, NETNS_DEVICE, settings))
            return "cannot bring the link up";
    return NULL;
}

const char *netns_link(void)
{
    const char *const refusal = make_sides();
    if (refusal)
        return refusal;
    if (!netns_run(NETNS_CLIENT, "ip link add %s type veth peer name %s netns /proc/self/fd/%d",
                   NETNS_DEVICE, NETNS_DEVICE, sides[NETNS_SERVER]))
        return "cannot make a veth pair";
    return bring_up("");
}

const char *netns_link_with_delay(unsigned round_trip_ms)
{
    const char *const refusal = make_sides();
    if (refusal)
        return refusal;
    int ends[NETNS_SIDES];
    for (enum netns_side side = 0; side < NETNS_SIDES; side++) {
        netns_enter(side);
        ends[side] = delay_line_open_end(NETNS_DEVICE);
        if (ends[side] < 0)
            return "cannot make a TUN device";
    }
    delay_line_start(ends, round_trip_ms * UINT64_C(1000000) / 2);
    /* Large packets keep the line cheap, and a long queue keeps it from losing a burst. */
    return bring_up("mtu 65000 txqueuelen 10000");
}
