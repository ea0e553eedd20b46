/* SPDX-License-Identifier: MIT */
/* The results, on standard output. */
#ifndef STRESS_REPORT_H
#define STRESS_REPORT_H

#include "server.h"

void report_clients(const struct tally *tally);

/* halfway is the resident size after half of the rounds, or 0. */
void report_server(const struct server_report *report, uint64_t halfway);

/* Returns CLI_OK, or CLI_FAILED with a message for each thing that is wrong. */
int judge_server(const struct server_report *report);

#endif
