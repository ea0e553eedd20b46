/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the search for system calls in libc's code, and the patching of each site that it finds.
 */
#include "monitor/hooks/arch.h"
#include "support/fuzz.h"

#include <string.h>
#include <sys/mman.h>

enum { LONGEST_PATCH = 5 };

/* A patch changes its own site and nothing else, and that site is not found a second time. */
static void patch_a_copy(const uint8_t *code, size_t size, const struct pd_site *found)
{
    const size_t offset = (size_t)(found->at - code);
    uint8_t *const block = aligned_alloc(PD_LINE, (size / PD_LINE + 3) * PD_LINE);
    REQUIRE(block != NULL);
    uint8_t *const copy = memcpy(block + PD_LINE, code, size);
    _Alignas(PD_ISLAND_SIZE) uint8_t island[PD_ISLAND_SIZE];
    const struct pd_site site = {.at = copy + offset, .nr = found->nr};
    pd_arch_write_island(island, &site);
    const bool patched = pd_arch_redirect(site.at, &site, block);
    for (size_t i = 0; i < size; i++)
        REQUIRE(copy[i] == code[i] || (patched && i - offset < LONGEST_PATCH));
    struct pd_site again;
    REQUIRE(!patched || !pd_arch_find_site(copy, site.at, copy + size, &again) ||
            again.at > site.at);
    free(block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The search only reads. libFuzzer would report a write to its input. */
    uint8_t *const code = (uint8_t *)data;
    struct pd_site site;
    for (uint8_t *from = code; pd_arch_find_site(code, from, code + size, &site);
         from = site.at + 1) {
        REQUIRE(site.at >= from && site.at < code + size);
        REQUIRE(site.nr == PD_ANY_CALL || pd_call_bit(site.nr));
        patch_a_copy(code, size, &site);
    }
    REQUIRE(pd_arch_text_protection(data, size) & PROT_EXEC);
    return 0;
}
