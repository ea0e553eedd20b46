/* SPDX-License-Identifier: MIT */
/*
 * Sees the remote keys that UCX takes from its cache for a rendezvous. On Mellanox devices it posts
 * without libibverbs, so the message that carries them cannot be searched.
 */
#include "interpose.h"
#include "offers.h"
#include "program_memory.h"
#include "session.h"

enum { UNSUPPORTED = -22 }; /* a ucs_status_t */

/*
 * The packed key of a verbs device begins with the rkey. In an older UCX this function has no addr
 * and len. Its four arguments still go through unchanged, and what is read in their place names no
 * region.
 */
INTERPOSE(int8_t, uct_md_mkey_pack_v2, void *domain, void *region, void *addr, size_t len,
          const void *params, void *packed)
{
    if (!REAL(uct_md_mkey_pack_v2))
        return UNSUPPORTED;
    const int8_t status = REAL(uct_md_mkey_pack_v2)(domain, region, addr, len, params, packed);
    uint32_t key;
    if (status == 0 && session_start() && offers_may_be_stale() &&
        copy_from_program(&key, (uintptr_t)packed, sizeof key))
        offers_check_returned(CALL_UCT_MKEY_PACK, key, (struct span){(uintptr_t)addr, len});
    return status;
}
