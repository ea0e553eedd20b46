/* SPDX-License-Identifier: MIT */
#include "monitor/alert.h"

static const uint32_t no_canary;
struct pd_alert_line pd_alert = {.canary = &no_canary};
