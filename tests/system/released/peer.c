/* SPDX-License-Identifier: MIT */
/* Checks which libraries were loaded, opens the endpoint, and plays one of the two parts. */
#include "peer.h"

#include <link.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct libraries {
    char *folder;
    unsigned found;
};

static int check_library(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void)size;
    struct libraries *const libraries = argument;
    if (!strstr(object->dlpi_name, "/libpindown"))
        return 0;
    char *const folder = realpath(object->dlpi_name, NULL);
    REQUIRE(folder);
    *strrchr(folder, '/') = '\0';
    if (strcmp(folder, libraries->folder) != 0)
        errx(1, "%s was loaded, which is not in %s", object->dlpi_name, libraries->folder);
    free(folder);
    libraries->found++;
    return 0;
}

static struct pindown_fabric_info describe(struct pindown_fabric *fabric)
{
    struct pindown_fabric_info info = {.size = sizeof info};
    REQUIRE(pindown_fabric_describe(fabric, &info) == 0);
    return info;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        errx(2,
             "give the libraries' folder, an address to listen on, and to initiate, the target's");
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct libraries libraries = {.folder = realpath(argv[1], NULL)};
    REQUIRE(libraries.folder);
    dl_iterate_phdr(check_library, &libraries);
    REQUIRE(libraries.found >= 3); /* pindown, pindown-libfabric and pindown-fabric */
    free(libraries.folder);

    const struct pindown_fabric_options options = {
        .size = sizeof options, .listen = argv[2], .flags = PINDOWN_FABRIC_PEER_EVENTS};
    struct pindown_fabric *fabric;
    REQUIRE(pindown_fabric_open(&options, &fabric) == 0);
    const struct pindown_fabric_info info = describe(fabric);
    printf("%s on %s, libfabric %u\n", info.address.text, info.provider, FI_MAJOR(fi_version()));
    if (argc == 4)
        steps_run(fabric, argv[3]);
    else
        target_run(fabric);
    /* Neither side has sent the other a packet that it does not understand. */
    REQUIRE(describe(fabric).rejected == 0);
    REQUIRE(pindown_fabric_close(fabric) == 0);
    return 0;
}
