/* SPDX-License-Identifier: MIT */
#include "command.h"

#include <grp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "board.h"

enum { ROOM = 1 << 22 };

char output[ROOM], errors[ROOM];

struct command command_start(const char *const *words)
{
    int out[2], err[2];
    CHECK(pipe(out) == 0 && pipe(err) == 0);
    const pid_t child = child_start();
    if (child == 0) {
        CHECK(dup2(out[1], STDOUT_FILENO) >= 0 && dup2(err[1], STDERR_FILENO) >= 0);
        close(out[0]);
        execv(PINDOWN, (char *const *)words);
        FAIL("cannot run " PINDOWN);
    }
    close(out[1]);
    close(err[1]);
    return (struct command){child, fdopen(out[0], "r"), fdopen(err[0], "r")};
}

static json_t *parse_output(void)
{
    json_t *const root = json_loads(output, JSON_REJECT_DUPLICATES, NULL);
    if (!root)
        FAIL("not JSON:\n%s", output);
    return root;
}

json_t *command_next_report(const struct command *command)
{
    if (!fgets(output, ROOM, command->out))
        FAIL("no further report: status %d, %s", command_finish(command), errors);
    return parse_output();
}

int command_finish(const struct command *command)
{
    output[fread(output, 1, ROOM - 1, command->out)] = '\0';
    errors[fread(errors, 1, ROOM - 1, command->err)] = '\0';
    fclose(command->out);
    fclose(command->err);
    int status;
    CHECK(waitpid(command->pid, &status, 0) == command->pid && WIFEXITED(status));
    return WEXITSTATUS(status);
}

int run(const char *const *words)
{
    const struct command command = command_start(words);
    return command_finish(&command);
}

const char *word_for(pid_t pid)
{
    static char word[16];
    snprintf(word, sizeof word, "%d", (int)pid);
    return word;
}

json_t *report_of(pid_t pid)
{
    if (run(WORDS(word_for(pid), "--json")) != 0 || *errors)
        FAIL("%s", errors);
    return parse_output();
}

json_t *cache_of(pid_t pid)
{
    const json_t *const report = report_of(pid);
    CHECK_EQ(json_array_size(at(report, "caches")), 1);
    return at(report, "caches/0");
}

void check_refused(pid_t pid, const char *cause)
{
    CHECK_EQ(run(WORDS(word_for(pid), "--json")), 1);
    CHECK_EQ(strlen(output), 0);
    check_has(errors, cause);
}

void check_has(const char *text, const char *part)
{
    if (!strstr(text, part))
        FAIL("no '%s' in:\n%s", part, text);
}

json_t *at(const json_t *value, const char *path)
{
    char keys[128], *rest;
    snprintf(keys, sizeof keys, "%s", path);
    for (const char *key = strtok_r(keys, "/", &rest); key; key = strtok_r(NULL, "/", &rest))
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    if (!value)
        FAIL("no %s in:\n%s", path, output);
    return (json_t *)value;
}

json_int_t number_at(const json_t *value, const char *path)
{
    if (!json_is_integer(at(value, path)))
        FAIL("%s is no integer in:\n%s", path, output);
    return json_integer_value(at(value, path));
}

const char *text_at(const json_t *value, const char *path)
{
    if (!json_is_string(at(value, path)))
        FAIL("%s is no string in:\n%s", path, output);
    return json_string_value(at(value, path));
}

void make_hits(size_t count)
{
    char *const buffer = map_pages(1);
    const uint64_t before = stats().hits;
    for (size_t i = 0; i <= count; i++)
        use(buffer, page, 0);
    CHECK_EQ(stats().hits, before + count);
}

static sem_t *ready;

pid_t child_start_and_await(void)
{
    ready = (sem_t *)map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    CHECK_EQ(sem_init(ready, true, 0), 0);
    const pid_t child = child_start();
    while (child && sem_trywait(ready) != 0) {
        siginfo_t info = {0};
        CHECK_EQ(waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT), 0);
        if (info.si_pid) {
            child_wait(child);
            FAIL("the child has ended");
        }
        usleep(1000);
    }
    return child;
}

void child_say_ready(void)
{
    CHECK_EQ(sem_post(ready), 0);
}

void child_is_ready(void)
{
    child_say_ready();
    for (;;)
        pause();
}

void become_user(unsigned number)
{
    if (geteuid() != 0)
        return;
    const unsigned id = 20000 + 2 * ((unsigned)getpgrp() % 10000) + number;
    if (setgroups(0, NULL) != 0 || setgid(id) != 0 || setuid(id) != 0)
        test_skip("cannot leave root: %s", strerror(errno));
    if (access(PINDOWN, X_OK) != 0)
        test_skip("other users cannot read this tree");
    /* The change of user has cleared both. A program that the user starts is dumpable. */
    CHECK(prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
}

int board_descriptor(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        char path[32], target[64] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, PD_BOARD_NAME))
            return fd;
    }
    return -1;
}

void await_state(pid_t pid, char state)
{
    char path[32], found = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    for (; found != state; usleep(1000)) {
        FILE *const file = fopen(path, "r");
        CHECK(file && fscanf(file, "%*s %*s %c", &found) == 1);
        fclose(file);
    }
}
