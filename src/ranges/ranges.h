/* SPDX-License-Identifier: MIT */
/*
 * The address ranges that somebody needs to hear about, and the races between adding a range and
 * releasing its pages. Hooks use all of this, so nothing here calls malloc, and no lookup locks.
 * The layers above include this header alone.
 */
#ifndef PD_RANGES_RANGES_H
#define PD_RANGES_RANGES_H

#include "ranges/in_progress.h"
#include "ranges/index.h"
#include "ranges/node.h"

#endif
