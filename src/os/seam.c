/* SPDX-License-Identifier: MIT */
#include "os/seam.h"

#ifdef PINDOWN_SEAMS
struct pd_seams pd_seams;
#endif
