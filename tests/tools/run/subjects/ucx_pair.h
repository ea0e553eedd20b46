/* SPDX-License-Identifier: MIT */
/* Two UCX workers in one process. */
#ifndef TESTS_UCX_PAIR_H
#define TESTS_UCX_PAIR_H

#include <stddef.h>

void pair_connect(void);
void pair_send(const char *from, char *to, size_t size);

#endif
