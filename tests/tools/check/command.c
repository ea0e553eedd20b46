/* SPDX-License-Identifier: MIT */
/* Tests "pindown" and "pindown check", run as a user would. */
#include "host.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS(...) ((const char *[]){"pindown", __VA_ARGS__, NULL})

static char output[1 << 18];

static pid_t start(const char *const *words, int out, int err)
{
    const pid_t child = child_start();
    if (child == 0) {
        CHECK(dup2(out, STDOUT_FILENO) >= 0 && dup2(err, STDERR_FILENO) >= 0);
        execv(PINDOWN, (char *const *)words);
        FAIL("cannot run " PINDOWN);
    }
    return child;
}

static void read_all(int fd)
{
    size_t used = 0;
    for (ssize_t got; (got = read(fd, output + used, sizeof output - 1 - used)) > 0;)
        used += (size_t)got;
    output[used] = '\0';
}

static int exit_status(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* Keeps what the command writes to one of its two outputs, and returns its exit status. */
static int run(int kept, const char *const *words)
{
    int ends[2];
    const int nowhere = open("/dev/null", O_WRONLY);
    CHECK(nowhere >= 0 && pipe(ends) == 0);
    const pid_t child =
        kept == STDOUT_FILENO ? start(words, ends[1], nowhere) : start(words, nowhere, ends[1]);
    close(ends[1]);
    read_all(ends[0]);
    return exit_status(child);
}

static void check_says(const char *text)
{
    if (!strstr(output, text))
        FAIL("no '%s' in:\n%s", text, output);
}

static json_t *report(int status, const char *const *words)
{
    const int found = run(STDOUT_FILENO, words);
    json_t *const root = json_loads(output, JSON_REJECT_DUPLICATES, NULL);
    if (found != status || !root)
        FAIL("status %d, not %d:\n%s", found, status, output);
    return root;
}

/* The text at a path such as "ways/0/control/result". */
static const char *text_at(const json_t *value, const char *path)
{
    char keys[128], *rest;
    snprintf(keys, sizeof keys, "%s", path);
    for (const char *key = strtok_r(keys, "/", &rest); key; key = strtok_r(NULL, "/", &rest))
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    return json_is_string(value) ? json_string_value(value) : "";
}

static void check_text(const json_t *root, const char *path, const char *expected)
{
    if (strncmp(text_at(root, path), expected, strlen(expected)) != 0)
        FAIL("%s is '%s', not '%s'", path, text_at(root, path), expected);
}

static void need_everything(void)
{
    run(STDOUT_FILENO, WORDS("check", "--json", "--way", "munmap", "--monitor", "manual"));
    const json_t *const root = json_loads(output, 0, NULL);
    CHECK(root);
    if (*text_at(root, "cannot_pin") || *text_at(root, "unavailable/strict"))
        test_skip("%s%s", text_at(root, "cannot_pin"), text_at(root, "unavailable/strict"));
}

TEST_FOR(auto_passes_every_scenario_and_the_control_fails_all_but_one, 200)
{
    need_everything();
    const json_t *const root =
        report(0, WORDS("check", "--json", "--monitor", "auto", "--rounds=100"));
    check_text(root, "result", "passed");
    check_text(root, "auto/picks", "auto");
    const json_t *const scenarios = json_object_get(root, "ways");
    size_t caught = 0;
    for (size_t i = 0; i < json_array_size(scenarios); i++) {
        const json_t *const scenario = json_array_get(scenarios, i);
        const char *const result = text_at(scenario, "monitors/auto/result");
        if (strcmp(result, "not available") == 0)
            continue;
        const bool can_fail = strcmp(text_at(scenario, "name"), "madv-free") != 0;
        check_text(scenario, "control/result", can_fail ? "stale" : "cannot fail");
        CHECK_EQ(json_is_true(json_object_get(scenario, "can_fail")), can_fail);
        caught += strcmp(result, "caught") == 0;
    }
    CHECK_OP(caught, >=, 31);
}

TEST(the_table_has_a_column_for_each_monitor)
{
    need_everything();
    CHECK_EQ(run(STDOUT_FILENO,
                 WORDS("check", "--way", "ASM-munmap", "--way", "madv-free", "--way", "ftruncate")),
             0);
    check_says("auto        strict      userfaultfd memhooks    disabled    control\n");
    check_says(
        "asm-munmap       caught      caught      caught      stale       not cached  stale\n");
    check_says("madv-free        caught      caught      caught      caught      not cached  "
               "cannot fail\n");
    check_says("auto gave no stale hit: 3 caught, 0 not cached, 0 stale.");
    CHECK(!strchr(output, '\033'));
}

TEST(a_stale_hit_under_auto_is_a_failure)
{
    need_everything();
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--way=asm-shm-remap", "--way=threads-no-libc")), 1);
    check_says("auto gave a stale hit");
}

TEST(a_scenario_that_cannot_fail_proves_nothing)
{
    need_everything();
    check_text(report(3, WORDS("check", "--json", "--way", "madv-free")), "result", "no claim");
}

TEST(a_scenario_that_the_kernel_refuses_is_not_available)
{
    need_everything();
    deny_call(SYS_memfd_create, ENOSYS);
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--way", "munmap", "--way", "ftruncate")), 0);
    check_says("ftruncate        not available here: memfd_create: ");
}

TEST(where_nothing_can_pin_nothing_is_claimed)
{
    deny_call(SYS_io_uring_setup, EPERM);
    const json_t *const root = report(3, WORDS("check", "--json"));
    check_text(root, "result", "no claim");
    check_text(root, "cannot_pin", "cannot set up an io_uring");
    check_text(root, "advice/0", "A seccomp filter");
    CHECK(*text_at(root, "auto/why") && json_array_size(json_object_get(root, "ways")) == 0);
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check")), 3);
    check_says("claims nothing");
    CHECK(!strstr(output, "caught"));
}

TEST(without_userfaultfd_the_fallback_and_its_cost_are_shown)
{
    need_everything();
    deny_userfaultfd();
    const json_t *const root =
        report(1, WORDS("check", "--json", "--way=munmap", "--way=asm-munmap"));
    check_text(root, "auto/picks", "memhooks");
    check_text(root, "advice/0", "A seccomp filter");
    check_text(root, "ways/0/monitors/auto/result", "caught");
    check_text(root, "ways/0/monitors/strict/result", "not available");
    check_text(root, "ways/1/monitors/auto/result", "stale");
    CHECK(*text_at(root, "unavailable/userfaultfd"));
}

TEST(the_callers_settings_do_not_change_the_columns)
{
    need_everything();
    setenv("PINDOWN_MONITOR", "disabled", 1);
    setenv("PINDOWN_MAX_BYTES", "1", 1);
    check_text(report(0, WORDS("check", "--json", "--way", "munmap")),
               "ways/0/monitors/auto/result", "caught");
    run(STDERR_FILENO, WORDS("check", "--way", "munmap", "--monitor", "manual"));
    check_says("PINDOWN_MONITOR is set, and is ignored");
}

TEST(a_process_that_overruns_is_ended_and_is_an_error)
{
    need_everything();
    const int status = run(STDOUT_FILENO, WORDS("check", "--way=threads-munmap", "--monitor=manual",
                                                "--rounds=1000000000", "--timeout=1"));
    check_says("still running after 1 s");
    CHECK_EQ(status, 3);
}

static const char *const endings[] = {"SIGINT", "SIGKILL", NULL};

TEST_EACH(no_process_outlives_the_command, endings)
{
    const int ending = variant == 0 ? SIGINT : SIGKILL;
    need_everything();
    signal(SIGINT, SIG_DFL);
    int ends[2], status;
    CHECK_EQ(pipe(ends), 0);
    const pid_t command =
        start(WORDS("check", "--way=threads-munmap", "--rounds=1000000000"), ends[1], ends[1]);
    close(ends[1]);
    /* The head of the table comes just before the first scenario runs. */
    CHECK_EQ(read(ends[0], output, 1), 1);
    usleep(100000);
    CHECK_EQ(kill(command, ending), 0);
    read_all(ends[0]);
    CHECK(waitpid(command, &status, 0) == command && WIFSIGNALED(status));
    CHECK_EQ(WTERMSIG(status), ending);
    CHECK(!strstr(output, "auto gave"));
}

static bool colours_on_terminal(void)
{
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || unlockpt(master) != 0)
        test_skip("no terminal: %s", strerror(errno));
    const int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    CHECK_OP(terminal, >=, 0);
    const pid_t command =
        start(WORDS("check", "--way=munmap", "--monitor=auto"), terminal, terminal);
    close(terminal);
    read_all(master);
    CHECK_EQ(exit_status(command), 0);
    return strchr(output, '\033');
}

TEST(a_terminal_gets_colour_unless_no_color_is_set)
{
    need_everything();
    setenv("TERM", "xterm", 1);
    unsetenv("NO_COLOR");
    CHECK(colours_on_terminal());
    setenv("NO_COLOR", "1", 1);
    CHECK(!colours_on_terminal());
}

static void check_usage_error(const char *const *words, const char *text)
{
    CHECK_EQ(run(STDERR_FILENO, words), 2);
    check_says(text);
    check_says("--help");
}

TEST(a_wrong_command_line_is_named)
{
    check_usage_error(WORDS(NULL), "Usage");
    check_usage_error(WORDS("chekc"), "unknown command 'chekc'");
    check_usage_error(WORDS("check", "--jsno"), "unknown option --jsno");
    check_usage_error(WORDS("check", "-x"), "unknown option -x");
    check_usage_error(WORDS("check", "--way=munmap", "-xy"), "unknown option -x");
    check_usage_error(WORDS("check", "--json=yes"), "--json takes no value");
    check_usage_error(WORDS("check", "--way"), "--way needs a value");
    check_usage_error(WORDS("check", "--way", "\033[2J"), "'\\x1b[2J'");
    check_usage_error(WORDS("check", "--monitor", "best"), "memhooks");
    check_usage_error(WORDS("check", "--rounds", "many"), "--rounds takes");
    check_usage_error(WORDS("check", "extra"), "'extra'");
}

TEST(a_bad_variable_is_not_blamed_on_the_machine)
{
    setenv("PINDOWN_LOG", "loud", 1);
    check_usage_error(WORDS("check"), "PINDOWN_LOG");
}

TEST(help_and_version_go_to_standard_output)
{
    CHECK_EQ(run(STDOUT_FILENO, WORDS("--version")), 0);
    check_says("pindown 1.");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--version")), 0);
    check_says("pindown 1.");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("--help")), 0);
    check_says("check");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("help", "check")), 0);
    check_says("Examples:");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--list")), 0);
    check_says("threads-munmap");
}

TEST(output_that_is_lost_is_a_failure)
{
    const int full = open("/dev/full", O_WRONLY);
    if (full < 0)
        test_skip("/dev/full: %s", strerror(errno));
    CHECK_EQ(exit_status(start(WORDS("check", "--list"), full, full)), 1);
}

static void use_standin(const char *modes)
{
#ifdef STANDIN
    CHECK(setenv("LD_LIBRARY_PATH", STANDIN, 1) == 0 && setenv("CUDA_STANDIN", modes, 1) == 0);
#else
    test_skip("pindown-cuda is not built, so there is no stand-in for the mode %s", modes);
#endif
}

static const char *const gpu_modes[] = {"none", "id_of_reservation,block_id_reused,no_export",
                                        NULL};

TEST_EACH(each_way_of_replacing_a_gpus_memory_has_a_control_that_goes_stale, gpu_modes)
{
    use_standin(gpu_modes[variant]);
    const json_t *const root = report(0, WORDS("check", "--gpu", "--json"));
    const json_t *const ways = json_object_get(root, "ways");
    CHECK_EQ(json_array_size(ways), 11);
    for (size_t i = 0; i < json_array_size(ways); i++) {
        const json_t *const way = json_array_get(ways, i);
        const char *const name = text_at(way, "name");
        const bool mapped = strncmp(name, "re", 2) == 0, managed = strcmp(name, "managed") == 0;
        const bool pinned = strcmp(name, "pinned-host") == 0,
                   cached = !managed && !(mapped && variant);
        check_text(way, "result", cached ? "caught" : "not cached");
        if (!pinned) /* whose address is the kernel's choice */
            check_text(way, "control", "stale");
        check_text(way, "held_by",
                   mapped || pinned     ? "mapping"
                   : managed || variant ? "nothing"
                                        : "export");
        check_text(way, "buffer_id",
                   variant && strncmp(name, "remap", 5) == 0 ? "stayed" : "changed");
        CHECK_EQ(json_is_object(json_object_get(way, "hit")), cached);
    }
}

TEST(a_driver_that_fools_the_self_test_fails_the_check)
{
    use_standin("ids_run_out");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--way", "remap-middle", "--gpu")), 1);
    check_says("GPU: stand-in\\x1b[2J, CUDA");
    check_says("remap-middle   stale");
    check_says("FAILED");
}

TEST(with_no_gpu_or_no_driver_there_is_no_claim)
{
    if (access("/dev/nvidiactl", F_OK) != 0)
        CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--gpu")), 3);
    use_standin("no_gpu");
    CHECK_EQ(run(STDOUT_FILENO, WORDS("check", "--gpu")), 3);
    check_says("cuInit: CUDA_ERROR_NO_DEVICE");
    check_text(report(3, WORDS("check", "--gpu", "--json")), "result", "no claim");
    CHECK_EQ(run(STDERR_FILENO, WORDS("check", "--gpu", "--device", "mlx5_0")), 2);
    CHECK_EQ(run(STDERR_FILENO, WORDS("check", "--gpu", "--way", "munmap")), 2);
    check_says("--gpu --list");
}
