/* SPDX-License-Identifier: MIT */
/* What open.c takes from posts.c. */
#ifndef FABRIC_OFI_POSTS_H
#define FABRIC_OFI_POSTS_H

#include "ofi.h"

#include <errno.h>
#include <rdma/fi_errno.h>

/* Posts every receive slot to an endpoint that has none. */
void pd_ofi_post_all_slots(struct pd_ofi *ofi);
void pd_ofi_fail_all_posts(struct pd_ofi *ofi);

static inline int pd_ofi_error(int code)
{
    return code > 0 && code < FI_ERRNO_OFFSET ? -code : -EIO;
}

#endif
