/* SPDX-License-Identifier: MIT */
/* Definitions from a newer libibverbs, which a program may use although this build lacks them. */
#ifndef RUN_VERBS_NEWER_H
#define RUN_VERBS_NEWER_H

#include <stddef.h>
#include <stdint.h>

/* The start of struct ibv_mr_init_attr, and the bits of its comp_mask. */
struct mr_attributes {
    size_t length;
    int access;
    uint64_t given, iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
};

enum { GIVEN_IOVA = 1 << 0, GIVEN_ADDR = 1 << 1, GIVEN_FD = 1 << 2 };

#endif
