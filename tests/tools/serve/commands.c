/* SPDX-License-Identifier: MIT */
/* Tests "pindown serve", "write" and "read" as people use them. */
#include "fixture.h"

#include "files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

TEST(copy_changes_exactly_the_range)
{
    enum { OFFSET = 4097, LEN = 9 * WIRE_CHUNK + 1 };
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    unsigned char *const expected = fixture_pattern(0, DISK_SIZE);
    const unsigned char *const data = fixture_pattern(1, LEN);
    fixture_save("data", data, LEN);
    EXPECT(fixture_run("write", &server, ARGS("data", "--offset", "4097")), 0, NULL);
    memcpy(expected + OFFSET, data, LEN);
    CHECK(fixture_holds("disk", expected, DISK_SIZE));
    EXPECT(fixture_run("read", &server, ARGS("copy")), 0, NULL);
    CHECK(fixture_holds("copy", expected, DISK_SIZE));
    fixture_stop(&server);
}

TEST(streams_offsets_and_lengths)
{
    enum { LEN = 2 * WIRE_CHUNK };
    fixture_begin();
    struct process server = {0}, writer = {0};
    fixture_serve(&server, "disk", NULL);
    unsigned char *const expected = fixture_pattern(0, DISK_SIZE);
    const unsigned char *const data = fixture_pattern(1, LEN + 100);
    const int input = fixture_pipe_into(&writer);
    char last_fit[24];
    snprintf(last_fit, sizeof last_fit, "%d", DISK_SIZE - LEN);
    fixture_client(&writer, "write", &server, ARGS("--offset", last_fit, "--length", "1M"));
    files_write(input, data, LEN + 100);
    EXPECT(&writer, 0, NULL); /* without waiting for the end of its input */
    memcpy(expected + DISK_SIZE - LEN, data, LEN);
    CHECK(fixture_holds("disk", expected, DISK_SIZE));

    const struct process *const reader =
        fixture_run("read", &server, ARGS("-", "-o", "3", "-n", "513K"));
    EXPECT(reader, 0, NULL);
    CHECK(fixture_holds(reader->out_path, expected + 3, 513 << 10));
    EXPECT(fixture_run("write", &server, NULL), 0, NULL); /* empty input */
    CHECK(fixture_holds("disk", expected, DISK_SIZE));
    fixture_stop(&server);
}

TEST(range_past_the_end_is_refused)
{
    fixture_begin();
    struct process server = {0}, writer = {0};
    fixture_serve(&server, "disk", NULL);
    fixture_save("data", fixture_pattern(1, DISK_SIZE), DISK_SIZE);
    fixture_save("copy", "precious", 8);
    EXPECT(fixture_run("write", &server, ARGS("data", "--offset", "1")), 1, "pass the end");
    EXPECT(fixture_run("write", &server, ARGS("data", "--length", "1G")), 1, "--length asks for");
    EXPECT(fixture_run("read", &server, ARGS("copy", "--offset", "1T")), 1, "past the end");
    EXPECT(fixture_run("read", &server, ARGS("copy", "-o", "5M", "-n", "12346")), 1,
           "pass the end");
    const int input = fixture_pipe_into(&writer);
    fixture_client(&writer, "write", &server, ARGS("--offset", "5M"));
    files_write(input, fixture_pattern(2, 12346), 12346);
    close(input);
    EXPECT(&writer, 1, "pass the end");
    CHECK(fixture_holds("disk", fixture_pattern(0, DISK_SIZE), DISK_SIZE));
    CHECK(fixture_holds("copy", "precious", 8));
    fixture_stop(&server);
}

TEST(read_only_holds)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", ARGS("--read-only"));
    const unsigned char *const original = fixture_pattern(0, DISK_SIZE);
    EXPECT(fixture_run("write", &server, ARGS("secret")), 1, "--read-only");
    /* The server must also refuse a client that did not say that it would write. */
    struct peer peer = {0};
    peer_open(&peer, &server);
    peer_send(&peer, (struct wire_message){WIRE_WRITE, .length = 100});
    EXPECT_REPLY(&peer, WIRE_FAILED, "--read-only");
    peer_send(&peer, (struct wire_message){WIRE_READ, .length = WIRE_CHUNK});
    EXPECT_REPLY(&peer, WIRE_DONE, NULL);
    CHECK(memcmp(peer.staging, original, WIRE_CHUNK) == 0);
    CHECK(fixture_holds("disk", original, DISK_SIZE));
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}

TEST(secret_must_match)
{
    fixture_begin();
    struct process server = {0}, open_server = {0}, client = {0};
    fixture_serve(&server, "disk", NULL);
    fixture_save("other", FIXTURE_SECRET "?", sizeof FIXTURE_SECRET);
    EXPECT(fixture_run("write", &server, ARGS("other", "--secret-file", "other")), 1,
           "does not match");
    fixture_spawn(&client, ARGS("read", server.address, "--timeout=50"));
    EXPECT(&client, 1, "add --secret-file");
    CHECK(fixture_holds(client.out_path, "", 0));
    fixture_stop(&server);

    fixture_spawn(&open_server, ARGS("serve", "disk", "--listen", "localhost:0"));
    fixture_await_listening(&open_server);
    EXPECT(fixture_run("write", &open_server, ARGS("other")), 1, "the server has no secret");
    fixture_spawn(&client, ARGS("read", open_server.address, "--timeout=50"));
    EXPECT(&client, 0, NULL);
    CHECK(fixture_holds(client.out_path, fixture_pattern(0, DISK_SIZE), DISK_SIZE));
    fixture_stop(&open_server);
}

TEST(mistakes_are_named)
{
    const struct {
        const char *const *args;
        int status;
        const char *text;
    } mistakes[] = {
        {ARGS("serve"), 2, "name the file"},
        {ARGS("serve", "disk", "127.0.0.1:0"), 2, "after --listen"},
        {ARGS("serve", "disk", "--listen", "nonsense"), 2, "port"},
        {ARGS("serve", "absent", "-l", "127.0.0.1:0"), 1, "fallocate"},
        {ARGS("serve", "/dev/null", "-l", "127.0.0.1:0"), 1, "not a regular file"},
        {ARGS("serve", "fifo", "-r", "-l", "127.0.0.1:0"), 1, "not a regular file"},
        {ARGS("serve", "disk", "-l", "127.0.0.1:0", "--secret-file", "\033[2J"), 1, "secret file"},
        {ARGS("write", "127.0.0.1:0"), 2, "port 0"},
        {ARGS("read", "127.0.0.1:0", "--offset", "-1"), 2, "--offset takes"},
        {ARGS("read", "127.0.0.1:0", "--read-only"), 2, "unknown option"},
    };
    enum { COUNT = sizeof mistakes / sizeof *mistakes };
    fixture_begin();
    CHECK(mkfifo("fifo", 0600) == 0);
    struct process processes[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++)
        fixture_spawn(&processes[i], mistakes[i].args);
    for (size_t i = 0; i < COUNT; i++) {
        EXPECT(&processes[i], mistakes[i].status, mistakes[i].text);
        CHECK(!strchr(fixture_load(processes[i].err_path, NULL), '\033'));
    }
}

TEST(interrupted_read_leaves_the_old_file)
{
    fixture_begin();
    struct process server = {0}, reader = {0};
    fixture_serve(&server, "disk", NULL);
    CHECK(mkdir("folder", 0700) == 0);
    fixture_save("folder/copy", "precious", 8);
    CHECK(chmod("folder/copy", 0604) == 0);
    kill(server.pid, SIGSTOP);
    fixture_client(&reader, "read", &server, ARGS("folder/copy"));
    while (fixture_count_entries("folder") < 2)
        usleep(1000);
    kill(reader.pid, SIGINT);
    EXPECT(&reader, 128 + SIGINT, NULL);
    CHECK(fixture_count_entries("folder") == 1 && fixture_holds("folder/copy", "precious", 8));
    kill(server.pid, SIGCONT);

    CHECK(symlink("folder/copy", "link") == 0);
    EXPECT(fixture_run("read", &server, ARGS("link", "--length", "9")), 0, NULL);
    struct stat info;
    CHECK(fixture_count_entries("folder") == 1 &&
          fixture_holds("folder/copy", fixture_pattern(0, 9), 9));
    CHECK(stat("folder/copy", &info) == 0 && (info.st_mode & 0777) == 0604);
    EXPECT(fixture_run("read", &server, ARGS("/dev/full")), 1, "No space left");
    fixture_stop(&server);
}

/* If the copy began, this would end it with another error, long before the disk was full. */
static void limit_file_size(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){DISK_SIZE, DISK_SIZE});
}

TEST(read_that_cannot_fit_is_refused_at_once)
{
    fixture_begin();
    struct statfs system;
    CHECK(statfs(".", &system) == 0);
    if (system.f_type != EXT4_SUPER_MAGIC ||
        truncate("disk", (off_t)(system.f_blocks + 1) * system.f_bsize) != 0)
        test_skip("needs ext4, and a sparse file that is larger than the disk");
    struct process server = {0}, reader = {.prepare = limit_file_size};
    fixture_serve(&server, "disk", NULL);
    CHECK(mkdir("folder", 0700) == 0);
    fixture_client(&reader, "read", &server, ARGS("folder/copy"));
    EXPECT(&reader, 1, "No space left");
    CHECK_EQ(fixture_count_entries("folder"), 0);
    fixture_stop(&server);
}

TEST(progress_is_drawn_on_a_terminal)
{
    fixture_begin();
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0)
        test_skip("no pseudo-terminals");
    CHECK(unlockpt(terminal) == 0 && setenv("TERM", "xterm", 1) == 0);
    struct process server = {0},
                   writer = {.err = open(ptsname(terminal), O_WRONLY | O_NOCTTY | O_CLOEXEC)};
    fixture_serve(&server, "disk", NULL);
    fixture_save("data", fixture_pattern(1, 3 << 20), 3 << 20);
    fixture_client(&writer, "write", &server, ARGS("data"));
    close(writer.err);
    static char screen[1 << 16];
    files_read(terminal, screen, sizeof screen - 1);
    EXPECT(&writer, 0, NULL);
    CHECK(strstr(screen, "####] 100% 3 MiB of 3 MiB") && strstr(screen, "3 MiB written durably"));
    fixture_stop(&server);
}

static double seconds_of(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

TEST(idle_server_sleeps)
{
    fixture_begin();
    struct process server = {0}, writer = {0};
    fixture_serve(&server, "disk", NULL);
    const int input = fixture_begin_write(&writer, &server, fixture_pattern(1, WIRE_CHUNK), NULL);
    usleep(200000);

    clockid_t cpu;
    CHECK(clock_getcpuclockid(server.pid, &cpu) == 0);
    const double used = seconds_of(cpu), began = seconds_of(CLOCK_MONOTONIC);
    sleep(fixture_verbs_address() ? 3 : 1);
    const double share = (seconds_of(cpu) - used) / (seconds_of(CLOCK_MONOTONIC) - began);
    printf("    with one idle client: %.3f%% of a core\n", 100 * share);
    /* Emulation makes each wakeup dozens of times slower. A server that spins would still fail. */
    CHECK(share < (fixture_verbs_address() ? 0.1 : 0.02));
    close(input);
    EXPECT(&writer, 0, NULL);
    fixture_stop(&server);
}

static void trace_loader(void)
{
    setenv("LD_DEBUG", "files", 1);
}

static bool loads_libfabric(const char *const *args)
{
    struct process process = {.prepare = trace_loader};
    fixture_spawn(&process, args);
    fixture_wait(&process);
    const char *const trace = fixture_load(process.err_path, NULL);
    if (!strstr(trace, "file=libc.so"))
        test_skip("this dynamic loader has no LD_DEBUG");
    return strstr(trace, "libfabric.so");
}

TEST(only_the_helper_loads_libfabric)
{
    fixture_begin();
    CHECK(loads_libfabric(ARGS("serve", "--help")));
    CHECK(!loads_libfabric(ARGS("--help")));
    CHECK(!loads_libfabric(ARGS("check")));
}
