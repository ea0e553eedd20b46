/* SPDX-License-Identifier: MIT */
/* Numbers that a peer cannot guess. */
#ifndef FABRIC_RANDOM_H
#define FABRIC_RANDOM_H

#include <pindown/pindown.h>

#include <errno.h>
#include <string.h>
#include <sys/random.h>

static inline int pd_random(uint64_t *value)
{
    while (getrandom(value, sizeof *value, 0) != sizeof *value)
        if (errno != EINTR)
            return pindown_fail(-EIO, "no random numbers: getrandom: %s", strerror(errno));
    return 0;
}

#endif
