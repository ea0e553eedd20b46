/* SPDX-License-Identifier: MIT */
/*
 * Marks the time that a thread spends in the program's callbacks. A callback may hold any lock of
 * the program's, so inside one we neither wait for another thread's pin nor start unpins unasked.
 */
#ifndef PD_OS_CALLBACKS_H
#define PD_OS_CALLBACKS_H

#include "os/memory.h"

extern _Thread_local unsigned pd_callback_depth_ PD_FAST_TLS;

static inline void pd_callback_begin(void)
{
    pd_callback_depth_++;
}

static inline void pd_callback_end(void)
{
    pd_callback_depth_--;
}

static inline bool pd_inside_callback(void)
{
    return pd_callback_depth_ > 0;
}

#endif
