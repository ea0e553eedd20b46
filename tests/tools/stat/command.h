/* SPDX-License-Identifier: MIT */
/* Runs pindown stat as a user would. Most cases have it look at their own process. */
#ifndef TESTS_STAT_COMMAND_H
#define TESTS_STAT_COMMAND_H

#include "recorder.h"

#include <jansson.h>
#include <stdio.h>

#define WORDS(...) ((const char *[]){"pindown", "stat", __VA_ARGS__, NULL})

/* What the last command to finish has printed. */
extern char output[], errors[];

struct command {
    pid_t pid;
    FILE *out, *err;
};

struct command command_start(const char *const *words);
json_t *command_next_report(const struct command *command);
int command_finish(const struct command *command); /* returns its exit status */
int run(const char *const *words);

const char *word_for(pid_t pid);
json_t *report_of(pid_t pid);
/* The process must have exactly one. */
json_t *cache_of(pid_t pid);
/* The command must exit with 1, print nothing on stdout, and give this cause. */
void check_refused(pid_t pid, const char *cause);
void check_has(const char *text, const char *part);

/* A path is as in "caches/0/total/misses". They fail unless it leads to a value of their type. */
json_t *at(const json_t *value, const char *path);
json_int_t number_at(const json_t *value, const char *path);
const char *text_at(const json_t *value, const char *path);

/* Makes one miss, and then this many hits. */
void make_hits(size_t count);
/* Returns 0 in the child, and in the parent once the child has called child_is_ready(). */
pid_t child_start_and_await(void);
void child_say_ready(void);
_Noreturn void child_is_ready(void);
/* The same user for all processes of a case that pass the same number. An ordinary one stays. */
void become_user(unsigned number);
int board_descriptor(void); /* -1 if there is none */
void await_state(pid_t pid, char state);

#endif
