/* SPDX-License-Identifier: MIT */
/* pindown check --gpu is a program of its own, since pindown-cuda is optional. */
#include "../isolate.h"
#include "../report.h"
#include "cli.h"
#include "print.h"

#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>

enum { DEFAULT_SECONDS = 60, CONTINUE = -1 };

struct plan {
    bool json, some, chosen[GPU_SCENARIOS];
    uint64_t seconds;
};

static int choose(struct plan *plan, const char *name)
{
    for (size_t i = 0; i < GPU_SCENARIOS; i++)
        if (strcasecmp(gpu_scenarios[i].name, name) == 0)
            return plan->chosen[i] = plan->some = true, CLI_OK;
    return cli_usage_error("no scenario is called '%s'; --gpu --list shows them", name);
}

static int list(void)
{
    for (size_t i = 0; i < GPU_SCENARIOS; i++)
        printf("%-18s%s\n", gpu_scenarios[i].name, gpu_scenarios[i].summary);
    return CLI_OK;
}

/* Returns CONTINUE, or the exit status. */
static int read_options(int argc, char **argv, struct plan *plan)
{
    static const struct option options[] = {
        {"gpu", no_argument, NULL, 'g'},           {"json", no_argument, NULL, 'j'},
        {"way", required_argument, NULL, 'w'},     {"list", no_argument, NULL, 'l'},
        {"timeout", required_argument, NULL, 't'}, {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (option == 'l')
            return list();
        if (option == '?')
            return cli_usage_error("--gpu goes only with --json, --way, --timeout and --list");
        plan->json |= option == 'j';
        const int status = option == 'w' ? choose(plan, optarg)
                           : option == 't'
                               ? cli_parse_count("--timeout", optarg, 1, 10000000, &plan->seconds)
                           : option == ':' ? cli_option_error(option, argv)
                                           : CLI_OK;
        if (status != CLI_OK)
            return status;
    }
    return optind < argc ? cli_usage_error("unexpected argument '%s'", argv[optind]) : CONTINUE;
}

static void find_gpu(const void *unused, int fd)
{
    (void)unused;
    static struct gpu_report report;
    if (gpu_describe(report.gpu, sizeof report.gpu)) {
        snprintf(report.no_gpu, sizeof report.no_gpu, "%.255s", pindown_last_error());
        *report.gpu = '\0';
    }
    isolate_reply(fd, &report, sizeof report);
}

static void run_scenario(const void *scenario, int fd)
{
    const struct gpu_outcome outcome = gpu_scenario_run(scenario);
    isolate_reply(fd, &outcome, sizeof outcome);
}

static void run_rows(const struct plan *plan, struct gpu_report *report)
{
    for (size_t i = 0; i < GPU_SCENARIOS; i++) {
        if (plan->some && !plan->chosen[i])
            continue;
        struct gpu_row *const row = &report->rows[report->count++];
        struct gpu_outcome *const outcome = &row->outcome;
        row->scenario = &gpu_scenarios[i];
        if (!isolate(run_scenario, row->scenario, (unsigned)plan->seconds, outcome, sizeof *outcome,
                     outcome->detail, sizeof outcome->detail))
            outcome->cached = outcome->control = VERDICT_ERROR;
        if (outcome->cached == VERDICT_STALE || outcome->cached == VERDICT_ERROR)
            report->status = CLI_FAILED;
        else if (outcome->control == VERDICT_STALE && report->status == CHECK_NO_CLAIM)
            report->status = CLI_OK;
    }
}

int main(int argc, char **argv)
{
    static struct gpu_report report;
    struct plan plan = {.seconds = DEFAULT_SECONDS};
    cli_set_name("pindown check");
    const int status = read_options(argc, argv, &plan);
    if (status != CONTINUE)
        return cli_finish(status);
    signal(SIGCHLD, SIG_DFL);
    isolate(find_gpu, NULL, (unsigned)plan.seconds, &report, sizeof report, report.no_gpu,
            sizeof report.no_gpu);
    report.status = CHECK_NO_CLAIM;
    if (!*report.no_gpu)
        run_rows(&plan, &report);
    if (!plan.json)
        gpu_print_text(&report);
    return cli_finish(plan.json && gpu_print_json(&report) != CLI_OK ? CLI_FAILED : report.status);
}
