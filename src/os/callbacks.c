/* SPDX-License-Identifier: MIT */
#include "os/callbacks.h"

_Thread_local unsigned pd_callback_depth_ PD_FAST_TLS;
