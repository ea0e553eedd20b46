/* SPDX-License-Identifier: MIT */
/* Makes the witness of a mapping: a second one of the same part of its file, with no access. */
#ifndef PD_MONITOR_WITNESS_MIRROR_H
#define PD_MONITOR_WITNESS_MIRROR_H

#include "monitor/monitor.h"
#include "monitor/survey.h"
#include "os/backing.h"

/* The witness has no page yet, and no child inherits it. */
enum pd_obstacle pd_mirror_make(const struct pd_survey *survey, const struct pd_backing *backing,
                                uintptr_t *mirror);

#endif
