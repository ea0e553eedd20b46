/* SPDX-License-Identifier: MIT */
/* Intercepts posting. libibverbs posts through function pointers, so these replace the pointers. */
#ifndef RUN_VERBS_POST_H
#define RUN_VERBS_POST_H

#include <infiniband/verbs.h>

/* Both may be called again on the same object, from any thread. */
void verbs_follow_context(struct ibv_context *context);
void verbs_follow_qp(struct ibv_qp_ex *qp);

#endif
