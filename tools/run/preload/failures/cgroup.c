/* SPDX-License-Identifier: MIT */
#include "cgroup.h"

#include "lines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GROUP_SIZE = 512 };

static bool take_group(void *group, const char *line)
{
    const char *const path = line_after(line, "0::");
    if (path)
        snprintf(group, GROUP_SIZE, "%s", path);
    return !path;
}

struct objects {
    const char *device;
    uint64_t count;
    bool found;
};

/* A line is as in "mlx5_0 hca_handle=2 hca_object=2000". The word "max" stands for no limit. */
static bool take_objects(void *ctx, const char *line)
{
    struct objects *const objects = ctx;
    const char *const rest = line_after(line, objects->device);
    const char *const field = rest && *rest == ' ' ? strstr(rest, " hca_object=") : NULL;
    if (!field)
        return true;
    const char *const digits = strchr(field, '=') + 1;
    char *end;
    objects->count = strtoull(digits, &end, 10);
    objects->found = end != digits;
    return false;
}

static struct objects read_objects(const char *group, const char *file, const char *device)
{
    char path[GROUP_SIZE + 32];
    struct objects objects = {.device = device};
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, file);
    lines_read(path, take_objects, &objects);
    return objects;
}

bool cgroup_is_full(const char *device, struct failure_facts *facts)
{
    char group[GROUP_SIZE] = "";
    lines_read("/proc/self/cgroup", take_group, group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        const struct objects most = read_objects(group, "rdma.max", device);
        if (most.found && read_objects(group, "rdma.current", device).count >= most.count) {
            snprintf(facts->name, sizeof facts->name, "%.*s", (int)sizeof facts->name - 1,
                     *group ? group : "/");
            facts->limit = most.count;
            return true;
        }
    }
    return false;
}
