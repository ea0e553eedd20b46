/* SPDX-License-Identifier: MIT */
/* The library that the scenario "dlclose" loads and unloads. */
#include "memory_calls.h"

char check_plugin_array[CHUNK_BYTES];
