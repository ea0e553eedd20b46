/* SPDX-License-Identifier: MIT */
/* Writing jumps into code that other threads may be running. Errors are negative errnos. */
#ifndef PD_MONITOR_HOOKS_PATCH_H
#define PD_MONITOR_HOOKS_PATCH_H

#include "monitor/hooks/arch.h"

/*
 * Redirects the object's sites, but for those that the link has had before. Returns the first
 * error. The sites that could be redirected stay so, and work.
 */
long pd_patch_sites(struct pd_hook_link *link, const struct pd_object *object, bool in_loader);
/* Redirects another library's jump to around(), which gets its old target as a last argument. */
long pd_patch_wrap(const struct pd_object *object, struct pd_jump jump, uintptr_t around);
/* Where a jump leads once it has passed the wrappers of every copy of pindown, or only to around.
 */
uintptr_t pd_patch_follow(uintptr_t target, uintptr_t around);

#endif
