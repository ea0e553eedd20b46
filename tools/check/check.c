/* SPDX-License-Identifier: MIT */
/* Reads the command line of pindown check, and runs each scenario under each monitor. */
#include "check.h"
#include "cli.h"
#include "isolate.h"
#include "print.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { DEFAULT_ROUNDS = 1000, BASE_SECONDS = 30, ROUNDS_PER_SECOND = 200, CONTINUE = -1 };

static const char help[] =
    "Usage: pindown check [OPTION]...\n"
    "Cache a really pinned buffer, replace its pages, and see what the device reads. Each\n"
    "scenario (a method of replacing pages) runs under each monitor, in a new process.\n\n"
    "  --json          print the report as JSON\n"
    "  --device NAME   pin with this RDMA device in place of io_uring\n"
    "  --gpu           check an NVIDIA GPU's memory in place of the host's; needs no NIC\n"
    "  --way NAME      run only this scenario; may be repeated\n"
    "  --monitor NAME  run only this monitor, and the control; may be repeated\n"
    "  --all           also run the scenarios that auto is known to miss\n"
    "  --rounds N      rounds of each threaded scenario (default 1000)\n"
    "  --timeout S     seconds for each process (default 30, and 1 more for 200 rounds;\n"
    "                  with --gpu, 60)\n"
    "  --list          list the scenarios\n"
    "  -h, --help      show this text\n\n"
    "Examples:\n"
    "  pindown check\n"
    "  pindown check --monitor auto --way threads-munmap --rounds 1000000\n"
    "  pindown check --gpu\n"
    "  pindown check --json --device mlx5_0\n\n"
    "Exit status: 0 if auto gave no stale hit, 1 if it gave one or met an error, 2 for a\n"
    "wrong command line, 3 if nothing could be checked.\n";

struct plan {
    struct setup setup;
    bool json, all, some_scenarios, some_monitors;
    bool scenarios[MAX_SCENARIOS], monitors[MONITORS];
    uint64_t seconds;
    int reply_fd; /* from --child-fd, which restart_with_preload() passes; else -1 */
    char plugin[PATH_MAX];
    bool in_helper; /* this is pindown-check-verbs, whose arguments start at "check" */
};

/* One cell of the table: a scenario under a monitor. */
struct cell_job {
    const struct plan *plan;
    const struct scenario *scenario;
    enum pindown_monitor monitor;
};

static int list_scenarios(void)
{
    const struct scenario *scenario;
    for (size_t i = 0; (scenario = scenario_at(i)); i++)
        printf("%-18s%-12s%s%s\n", scenario->name, scenario->group, scenario->summary,
               scenario->beyond_auto ? " (--all)" : "");
    return CLI_OK;
}

static int select_scenario(struct plan *plan, const char *name)
{
    for (size_t i = 0; i < MAX_SCENARIOS && scenario_at(i); i++) {
        if (strcasecmp(scenario_at(i)->name, name) == 0) {
            plan->scenarios[i] = plan->some_scenarios = true;
            return CLI_OK;
        }
    }
    return cli_usage_error("no scenario is called '%s'; --list shows them", name);
}

static int select_monitor(struct plan *plan, const char *name)
{
    for (int monitor = 0; monitor < MONITORS; monitor++) {
        if (strcasecmp(pindown_monitor_name(monitor), name) == 0) {
            plan->monitors[monitor] = plan->some_monitors = true;
            return CLI_OK;
        }
    }
    return cli_usage_error(
        "--monitor takes auto, strict, userfaultfd, memhooks, manual or disabled, not '%s'", name);
}

static int take_option(struct plan *plan, int option, char *const *argv)
{
    uint64_t fd = 0;
    int status;
    switch (option) {
    case 'j':
        plan->json = true;
        return CLI_OK;
    case 'a':
        plan->all = true;
        return CLI_OK;
    case 'd':
        plan->setup.device_name = optarg;
        return CLI_OK;
    case 'w':
        return select_scenario(plan, optarg);
    case 'm':
        return select_monitor(plan, optarg);
    case 'r':
        return cli_parse_count("--rounds", optarg, 2, 1000000000, &plan->setup.rounds);
    case 't':
        return cli_parse_count("--timeout", optarg, 1, 10000000, &plan->seconds);
    case 'f':
        status = cli_parse_count("--child-fd", optarg, 0, INT_MAX, &fd);
        plan->reply_fd = (int)fd;
        return status;
    default:
        return cli_option_error(option, argv);
    }
}

/* Returns CONTINUE, or the exit status. */
static int read_options(int argc, char **argv, struct plan *plan)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"device", required_argument, NULL, 'd'},
        {"gpu", no_argument, NULL, 'h'}, /* it comes here only beside --help */
        {"way", required_argument, NULL, 'w'},
        {"monitor", required_argument, NULL, 'm'},
        {"all", no_argument, NULL, 'a'},
        {"rounds", required_argument, NULL, 'r'},
        {"timeout", required_argument, NULL, 't'},
        {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},
        {"child-fd", required_argument, NULL, 'f'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return CLI_OK;
        }
        if (option == 'l')
            return list_scenarios();
        const int status = take_option(plan, option, argv);
        if (status != CLI_OK)
            return status;
    }
    if (optind < argc)
        return cli_usage_error("unexpected argument '%s'", argv[optind]);
    if (!plan->seconds)
        plan->seconds = BASE_SECONDS + plan->setup.rounds / ROUNDS_PER_SECOND;
    return CONTINUE;
}

static _Noreturn void run_scenario(const struct cell_job *job, int fd)
{
    struct setup setup = job->plan->setup;
    setup.monitor = job->monitor;
    const struct outcome outcome = scenario_run(job->scenario, &setup);
    isolate_reply(fd, &outcome, sizeof outcome);
}

/* An allocator can only be preloaded into a new program. */
static _Noreturn void restart_with_preload(const struct cell_job *job, int fd)
{
    const char *const device = job->plan->setup.device_name;
    char number[16];
    snprintf(number, sizeof number, "%d", fd);
    const char *const argv[] = {"pindown",
                                "check",
                                "--child-fd",
                                number,
                                "--way",
                                job->scenario->name,
                                "--monitor",
                                pindown_monitor_name(job->monitor),
                                device ? "--device" : NULL,
                                device,
                                NULL};
    scenario_set_environment(job->scenario);
    /* The loader would print an error if the allocator is not installed. The table reports that. */
    const int quiet = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (quiet >= 0)
        dup2(quiet, STDERR_FILENO);
    execv("/proc/self/exe", (char *const *)argv + job->plan->in_helper);
    struct outcome outcome = {.verdict = VERDICT_UNAVAILABLE};
    snprintf(outcome.detail, sizeof outcome.detail, "cannot run /proc/self/exe: %s",
             strerror(errno));
    isolate_reply(fd, &outcome, sizeof outcome);
}

static void cell_main(const void *ctx, int fd)
{
    const struct cell_job *const job = ctx;
    if (job->scenario->preload)
        restart_with_preload(job, fd);
    run_scenario(job, fd);
}

static int restarted_main(const struct plan *plan)
{
    for (size_t i = 0; i < MAX_SCENARIOS; i++)
        for (int monitor = 0; monitor < MONITORS; monitor++)
            if (plan->scenarios[i] && plan->monitors[monitor])
                run_scenario(&(struct cell_job){plan, scenario_at(i), monitor}, plan->reply_fd);
    return cli_usage_error("--child-fd is for pindown's own use");
}

static void run_row(const struct plan *plan, const struct report *report, struct row *row)
{
    for (int monitor = 0; monitor < MONITORS; monitor++) {
        struct outcome *const cell = &row->cells[monitor];
        const struct cell_job job = {plan, row->scenario, monitor};
        if (report->columns[monitor] && !isolate(cell_main, &job, (unsigned)plan->seconds, cell,
                                                 sizeof *cell, cell->detail, sizeof cell->detail))
            cell->verdict = VERDICT_ERROR;
    }
}

static void run_rows(const struct plan *plan, struct report *report)
{
    const struct scenario *scenario;
    for (size_t i = 0; i < MAX_SCENARIOS && (scenario = scenario_at(i)); i++) {
        if (plan->some_scenarios ? !plan->scenarios[i] : scenario->beyond_auto && !plan->all)
            continue;
        struct row *const row = &report->rows[report->row_count++];
        row->scenario = scenario;
        fflush(stdout);
        run_row(plan, report, row);
        if (!plan->json)
            print_text_row(report, row);
    }
}

/* These variables would override the monitor and the limits that each column stands for. */
static void ignore_settings(void)
{
    static const char *const names[] = {"PINDOWN_MONITOR",        "PINDOWN_MAX_BYTES",
                                        "PINDOWN_MAX_HOST_BYTES", "PINDOWN_MAX_DEVICE_BYTES",
                                        "PINDOWN_MAX_REGIONS",    "PINDOWN_SHARED"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (getenv(names[i]))
            cli_note("%s is set, and is ignored by this check", names[i]);
        unsetenv(names[i]);
    }
}

static int run_plan(const struct plan *plan)
{
    static struct report report;
    report.device = plan->setup.device_name ? plan->setup.device_name : "io_uring";
    for (int monitor = 0; monitor < MONITORS; monitor++)
        report.columns[monitor] =
            !plan->some_monitors || plan->monitors[monitor] || monitor == CONTROL;
    ignore_settings();
    signal(SIGCHLD, SIG_DFL);
    survey_machine(&plan->setup, (unsigned)plan->seconds, &report.machine);
    if (report.machine.bad_setting)
        return cli_usage_error("%s", report.machine.unavailable[PINDOWN_MONITOR_AUTO]);
    survey_advise(&plan->setup, &report.machine);

    if (!plan->json)
        print_text_head(&report);
    if (!*report.machine.cannot_pin)
        run_rows(plan, &report);
    if (!plan->json)
        print_text_foot(&report);
    else if (print_json(&report) != CLI_OK)
        return CLI_FAILED;
    return report_status(&report);
}

/* Returns only if the helper is missing, which is then reported, or cannot run. */
static int exec_helper(const char *name, const char *option, const char *needs, char **argv)
{
    char path[PATH_MAX];
    if (cli_find_file(CLI_LIBEXEC, name, path) != 0)
        return cli_error("%s is not part of this installation; build pindown with %s", option,
                         needs);
    execv(path, argv);
    return cli_error("cannot run %s: %s", path, strerror(errno));
}

/* --gpu has other scenarios, so it is looked for before any --way is judged. */
static bool has_argument(char *const *argv, const char *argument)
{
    while (*argv && strcmp(*argv, argument) != 0)
        argv++;
    return *argv;
}

int check_run(int argc, char **argv, device_open_fn *open_named)
{
    if (has_argument(argv, "--gpu") && !has_argument(argv, "--help") && !has_argument(argv, "-h")) {
        ignore_settings();
        exec_helper("pindown-check-gpu", "--gpu", "cuda.h", argv);
        return CHECK_NO_CLAIM;
    }
    struct plan plan = {.setup.rounds = DEFAULT_ROUNDS, .reply_fd = -1, .in_helper = open_named};
    const int status = read_options(argc, argv, &plan);
    if (status != CONTINUE)
        return status;
    if (plan.setup.device_name && !open_named)
        return exec_helper("pindown-check-verbs", "--device", "libibverbs", argv);
    plan.setup.open = plan.setup.device_name ? open_named : device_open_uring;
    if (cli_find_file(CLI_LIBEXEC, "check-plugin.so", plan.plugin) == 0)
        plan.setup.plugin = plan.plugin;
    return plan.reply_fd >= 0 ? restarted_main(&plan) : run_plan(&plan);
}
