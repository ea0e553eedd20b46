/* SPDX-License-Identifier: MIT */
/* Writes jumps into code that other threads may be running. Errors are negative errnos. */
#ifndef PD_MONITOR_HOOKS_PATCH_H
#define PD_MONITOR_HOOKS_PATCH_H

#include "monitor/hooks/arch.h"

/*
 * Redirects the object's sites, except those that the link lists already. Returns the first error.
 * The sites that were redirected before that error stay so, and work.
 */
long pd_patch_sites(struct pd_hook_link *link, const struct pd_object *object, bool in_loader);
/* Redirects another library's jump to around(), which gets its old target as a last argument. */
long pd_patch_wrap(const struct pd_object *object, struct pd_jump jump, uintptr_t around);
/* Follows a jump through the wrappers of every copy of pindown. Stops at one that calls around. */
uintptr_t pd_patch_follow(uintptr_t target, uintptr_t around);

#endif
