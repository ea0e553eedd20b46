/* SPDX-License-Identifier: MIT */
/* Tells a range that the kernel cannot pin from one that a device had no room for. */
#ifndef PD_OS_PINNABLE_H
#define PD_OS_PINNABLE_H

#include "os/memory.h"

/* Whether nothing about the pages themselves stands against a long-term pin. It faults them in. */
bool pd_is_pinnable(struct pd_span pages, bool for_writing);

#endif
