/* SPDX-License-Identifier: MIT */
/* Facts about the host process, and services that the kernel gives it as a whole. */
#ifndef PD_OS_PROCESS_H
#define PD_OS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PD_USER_NAMESPACE_PATH "/proc/thread-self/ns/user"

/* RLIMIT_MEMLOCK, or SIZE_MAX where the kernel does not hold this process to it. */
size_t pd_lock_limit(void);
/* What the kernel has charged for all of the process's pins. It takes some microseconds. */
bool pd_pinned_bytes(size_t *bytes);
/* A number above every open descriptor. */
bool pd_descriptor_table_size(size_t *count);
/* A cheap clock, which moves in steps of up to 10 ms. */
int64_t pd_coarse_ms(void);
size_t pd_max_map_count(void);
/* The process's address space, in pages; 0 if unknown. */
size_t pd_virtual_pages(void);
bool pd_kernel_at_least(unsigned long major, unsigned long minor);
/* Takes the loader's list lock. */
bool pd_under_valgrind(void);

/* Keeps the object that holds this code loaded through dlclose(). Takes the loader's lock. */
void pd_stay_loaded(void);

/* A memory barrier on every running thread. False if the kernel refuses. */
bool pd_barrier_everywhere(void);
/* The same, and each thread also drops the instructions that it has fetched. */
void pd_sync_cores(void);

#endif
