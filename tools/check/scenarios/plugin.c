/* SPDX-License-Identifier: MIT */
/* A library to load and unload. */
#include "memory_calls.h"

char check_plugin_array[CHUNK_BYTES];
