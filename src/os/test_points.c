/* SPDX-License-Identifier: MIT */
#include "os/test_points.h"

#ifdef PINDOWN_TEST_POINTS
struct pd_testing pd_testing;
#endif
