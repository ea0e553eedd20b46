/* SPDX-License-Identifier: MIT */
/* The processes and files that fixture.h declares. */
#include "fixture.h"

#include "files.h"
#include "netns.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_ARGS = 24, POLL_US = 5000 };

static char scratch[PATH_MAX];

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void fixture_begin(void)
{
    const char *const own_disk = getenv("SERVE_TEST_DIR");
    const char *const folder = own_disk ? own_disk : BUILD_FOLDER;
    struct statfs system;
    CHECK(statfs(folder, &system) == 0);
    if (system.f_type == TMPFS_MAGIC)
        test_skip("the build is on tmpfs, where no write is durable");
    snprintf(scratch, sizeof scratch, "%s/scratch-XXXXXX", folder);
    CHECK(mkdtemp(scratch) && chdir(scratch) == 0);
    atexit(remove_scratch);
    signal(SIGPIPE, SIG_IGN);
    fixture_save("disk", fixture_pattern(0, DISK_SIZE), DISK_SIZE);
    fixture_save("secret", FIXTURE_SECRET, strlen(FIXTURE_SECRET));
}

const char *fixture_verbs_address(void)
{
    return getenv("SERVE_TEST_VERBS") ? getenv("PINDOWN_TEST_ADDR") : NULL;
}

void fixture_link(void)
{
    const char *const refusal = netns_link();
    if (refusal)
        test_skip("%s", refusal);
}

void fixture_go_to_client_side(void)
{
    netns_enter(NETNS_CLIENT);
}

static _Noreturn void become(const struct process *process, char *const *argv)
{
    dup2(process->in ? process->in : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(process->out ? process->out : open(process->out_path, O_WRONLY | O_CLOEXEC),
         STDOUT_FILENO);
    dup2(process->err ? process->err : open(process->err_path, O_WRONLY | O_CLOEXEC),
         STDERR_FILENO);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    /* The command must set these variables itself. */
    unsetenv("IPATH_NO_BACKTRACE");
    unsetenv("FI_MR_CACHE_MAX_COUNT");
    if (process->prepare)
        process->prepare();
    execv(PINDOWN_COMMAND, argv);
    _exit(127);
}

static void spawn_joined(struct process *process, const char *const *first, const char *const *rest)
{
    static unsigned count;
    const char *argv[MAX_ARGS] = {"pindown"};
    size_t argc = 1;
    while (*first)
        argv[argc++] = *first++;
    while (rest && *rest)
        argv[argc++] = *rest++;
    snprintf(process->out_path, sizeof process->out_path, "out-%u", ++count);
    snprintf(process->err_path, sizeof process->err_path, "err-%u", count);
    fixture_save(process->out_path, "", 0);
    fixture_save(process->err_path, "", 0);
    process->pid = fork();
    CHECK(process->pid >= 0);
    if (process->pid == 0)
        become(process, (char *const *)argv);
    if (process->in)
        close(process->in);
    if (process->out)
        close(process->out);
}

void fixture_spawn(struct process *process, const char *const *args)
{
    spawn_joined(process, args, NULL);
}

bool fixture_running(const struct process *process)
{
    siginfo_t info = {0};
    CHECK(waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0);
    return info.si_pid == 0;
}

int fixture_wait(const struct process *process)
{
    int status;
    CHECK(waitpid(process->pid, &status, 0) == process->pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void fixture_expect(const char *file, int line, const struct process *process, int status,
                    const char *text)
{
    const int got = fixture_wait(process);
    const char *const said = fixture_load(process->err_path, NULL);
    if (got != status || (text ? !strstr(said, text) : *said != '\0'))
        test_fail(file, line, "expected status %d and \"%s\"; got %d and \"%s\"", status,
                  text ? text : "", got, said);
}

void fixture_await_listening(struct process *server)
{
    const char *line;
    while (!strchr(line = fixture_load(server->out_path, NULL), '\n')) {
        if (!fixture_running(server))
            FAIL("the server did not start: %s", fixture_load(server->err_path, NULL));
        usleep(POLL_US);
    }
    CHECK(sscanf(line, "Listening on %63s", server->address) == 1);
    CHECK(strstr(line, fixture_verbs_address() ? "(verbs)" : "(tcp)"));
}

const char *fixture_await_log(const struct process *server, const char *text)
{
    const char *log;
    while (!strstr(log = fixture_load(server->err_path, NULL), text))
        usleep(POLL_US);
    return log;
}

void fixture_serve(struct process *server, const char *file, const char *const *args)
{
    char address[PINDOWN_ADDRESS_SIZE];
    snprintf(address, sizeof address, "%s:0",
             fixture_verbs_address() ? fixture_verbs_address() : "127.0.0.1");
    spawn_joined(server, ARGS("serve", file, "--listen", address, "--secret-file", "secret"), args);
    fixture_await_listening(server);
}

/* The long limit is for connecting on a loaded machine. */
void fixture_client(struct process *client, const char *command, const struct process *server,
                    const char *const *args)
{
    spawn_joined(client, ARGS(command, server->address, "--secret-file", "secret", "--timeout=50"),
                 args);
}

struct process *fixture_run(const char *command, const struct process *server,
                            const char *const *args)
{
    static struct process client;
    client = (struct process){0};
    fixture_client(&client, command, server, args);
    return &client;
}

void fixture_stop(const struct process *server)
{
    if (!fixture_running(server))
        FAIL("the server ended with %d: %s", fixture_wait(server),
             fixture_load(server->err_path, NULL));
    kill(server->pid, SIGTERM);
    EXPECT(server, 0, "");
}

unsigned char *fixture_pattern(unsigned seed, size_t len)
{
    static void *volatile kept[64]; /* so that a leak checker finds them */
    static size_t count;
    uint64_t *const words = malloc(len + sizeof *words), state = 1;
    CHECK(words && count < sizeof kept / sizeof *kept);
    for (size_t i = 0; i <= len / sizeof *words; i++)
        words[i] = test_random(&state) ^ seed * UINT64_C(0x0101010101010101);
    return kept[count++] = words;
}

void fixture_save(const char *path, const void *bytes, size_t len)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    CHECK_EQ(files_write(fd, bytes, len), 0);
    close(fd);
}

const char *fixture_load(const char *path, size_t *len)
{
    static char bytes[4 * DISK_SIZE];
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t got = files_read(fd, bytes, sizeof bytes - 1);
    if (got < 0)
        FAIL("cannot read %s", path);
    close(fd);
    bytes[got] = '\0';
    if (len)
        *len = (size_t)got;
    return bytes;
}

bool fixture_holds(const char *path, const void *bytes, size_t len)
{
    size_t got;
    const char *const content = fixture_load(path, &got);
    return got == len && memcmp(content, bytes, len) == 0;
}

static void await_start(const char *path, const void *bytes, size_t len)
{
    char *const start = malloc(len);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(start && fd >= 0);
    while (pread(fd, start, len, 0) != (ssize_t)len || memcmp(start, bytes, len) != 0)
        usleep(POLL_US);
    close(fd);
    free(start);
}

int fixture_pipe_into(struct process *process)
{
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    process->in = ends[0];
    return ends[1];
}

int fixture_begin_write(struct process *writer, const struct process *server, const void *data,
                        const char *const *args)
{
    const int input = fixture_pipe_into(writer);
    fixture_client(writer, "write", server, args);
    files_write(input, data, WIRE_CHUNK);
    await_start("disk", data, WIRE_CHUNK);
    return input;
}

size_t fixture_count_entries(const char *folder)
{
    DIR *const listing = opendir(folder);
    CHECK(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count - 2;
}
