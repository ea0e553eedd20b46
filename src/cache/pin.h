/* SPDX-License-Identifier: MIT */
/* Calls the backend's pin, and makes room for as long as the device is full. Hold no lock. */
#ifndef PD_CACHE_PIN_H
#define PD_CACHE_PIN_H

#include "cache/meter.h"

struct pd_pinning {
    const struct pd_domain *domain;
    bool may_evict;
    enum pd_metering metering;
    struct pd_cost *cost; /* set only for PD_METER_ASSUME_HUGE and PD_METER_MEASURE */
};

int pd_pin(struct pindown_cache *cache, const struct pd_pinning *pinning,
           const struct pindown_request *request, void **handle);

#endif
