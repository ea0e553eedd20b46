/* SPDX-License-Identifier: MIT */
/* The part of arch.h that is about uprobes, for a CPU on which no site starts a function. */
#include "monitor/hooks/arch.h"

bool pd_arch_is_intact(const struct pd_site *site)
{
    return pd_site_code(site) == site->jump;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the interface, which x86-64 writes through
uint8_t *pd_arch_find_relay(const struct pd_object *object, struct pd_site *site)
{
    (void)object, (void)site;
    return NULL;
}

// NOLINTNEXTLINE(readability-non-const-parameter): as above
void pd_arch_write_relay(uint8_t *relay, const uint8_t *island)
{
    (void)relay, (void)island;
}

bool pd_arch_can_redirect(const struct pd_site *site)
{
    (void)site;
    return true;
}
