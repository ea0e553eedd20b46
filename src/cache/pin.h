/* SPDX-License-Identifier: MIT */
/* Calls the backend's pin, and makes room for as long as the device is full. Hold no lock. */
#ifndef PD_CACHE_PIN_H
#define PD_CACHE_PIN_H

#include "cache/meter.h"

/* Unless the metering is PD_METER_ASSUME_HUGE or PD_METER_MEASURE, *cost is left alone. */
int pd_pin(struct pindown_cache *cache, const struct pindown_request *request, bool may_evict,
           enum pd_metering metering, void **handle, struct pd_cost *cost);

#endif
