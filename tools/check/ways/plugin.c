/* SPDX-License-Identifier: MIT */
/* A library to load and unload. */
#include "trial.h"

char check_plugin_array[CHUNK_BYTES];
