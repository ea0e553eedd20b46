/* SPDX-License-Identifier: MIT */
/* arm64's scanner on another CPU: all of its C, and none of its assembly. */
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
