/* SPDX-License-Identifier: MIT */
/* Prints what "pindown check --gpu" has found. */
#ifndef CHECK_GPU_PRINT_H
#define CHECK_GPU_PRINT_H

#include "scenarios.h"

struct gpu_report {
    char gpu[256], no_gpu[256]; /* one of them is empty */
    size_t count;
    struct gpu_row {
        const struct gpu_scenario *scenario;
        struct gpu_outcome outcome;
    } rows[GPU_SCENARIOS];
    int status;
};

void gpu_print_text(const struct gpu_report *report);
/* Returns CLI_OK or CLI_FAILED. */
int gpu_print_json(const struct gpu_report *report);

#endif
