/* SPDX-License-Identifier: MIT */
/* Keeps the monitor's thread from prolonging a process whose main thread calls pthread_exit(). */
#ifndef RUN_LAST_THREAD_H
#define RUN_LAST_THREAD_H

/* Call it on the main thread, and from only one library of a process. */
void last_thread_follow_main(void);

#endif
