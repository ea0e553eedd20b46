/* SPDX-License-Identifier: MIT */
#include "monitor/state.h"

struct pd_alert_line pd_alert;
void *_Atomic pd_state_;
