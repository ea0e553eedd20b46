/* SPDX-License-Identifier: MIT */
/* Builds arm64's search for system calls without its assembly, so that any CPU can fuzz it. */
#include "monitor/hooks/arch.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define __asm__(text) _Static_assert(1, "")
#include "monitor/hooks/aarch64.c" // NOLINT(bugprone-suspicious-include)

void pd_trampoline(void)
{
}

void pd_trampoline_filter(void)
{
}
