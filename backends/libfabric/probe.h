/* SPDX-License-Identifier: MIT */
/* What a domain's info does not tell, found by making test registrations. */
#ifndef PD_OFI_PROBE_H
#define PD_OFI_PROBE_H

#include "region.h"

/* Sets refused, provider_cache, monitored and fork_marks, and corrects the traits' rights. */
int pd_ofi_probe(struct pd_ofi_domain *domain);

#endif
