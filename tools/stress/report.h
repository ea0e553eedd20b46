/* SPDX-License-Identifier: MIT */
/* The results, on standard output. */
#ifndef STRESS_REPORT_H
#define STRESS_REPORT_H

#include "server.h"

void report_clients(const struct tally *tally);

void report_server(const struct server_report *report);

/* The server's resident size, after each fifth of the rounds. */
enum { MEMORY_SAMPLES = 5 };
void report_memory(const uint64_t resident[MEMORY_SAMPLES]);

/* Returns CLI_OK, or CLI_FAILED with a message for each thing that is wrong. */
int judge_server(const struct server_report *report);

#endif
