/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_PUT_H
#define PD_CACHE_PUT_H

#include "cache/entry.h"

/* Drops a reference that is counted in the entry. */
void pd_put_counted(struct pd_entry *entry);

#endif
