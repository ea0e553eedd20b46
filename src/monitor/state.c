/* SPDX-License-Identifier: MIT */
#include "monitor/state.h"

static const uint32_t no_canary;
struct pd_alert_line pd_alert = {.canary = &no_canary};
void *_Atomic pd_state_;
