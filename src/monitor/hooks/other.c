/* SPDX-License-Identifier: MIT */
/* arch.h for any CPU that has no hooks. */
#include "monitor/hooks/arch.h"

size_t pd_arch_reach(void)
{
    return 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the interface, which other CPUs write through
bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site)
{
    (void)start, (void)from, (void)end, (void)site;
    return false;
}

// NOLINTNEXTLINE(readability-non-const-parameter): as above
void pd_arch_write_island(uint8_t *island, const struct pd_site *site)
{
    (void)island, (void)site;
}

// NOLINTNEXTLINE(readability-non-const-parameter): as above
bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island)
{
    (void)code, (void)site, (void)island;
    return false;
}

int pd_arch_text_protection(const void *notes, size_t size)
{
    (void)notes, (void)size;
    return 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter): as above
bool pd_arch_find_jump(uint8_t *function, struct pd_jump *jump)
{
    (void)function, (void)jump;
    return false;
}

void pd_arch_write_wrapper(struct pd_wrapper *wrapper)
{
    (void)wrapper;
}
