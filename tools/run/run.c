/* SPDX-License-Identifier: MIT */
/* pindown run: its command line, and the environment that it gives the program. */
#include "cli.h"
#include "commands.h"
#include "launch.h"
#include "reporter.h"
#include "verbs_cache/interface.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <sys/stat.h>

static const char help[] =
    "Usage: pindown run [OPTION]... [--] PROGRAM [ARGUMENT]...\n"
    "Run a program unchanged, and report each use of a stale registration: an operation on\n"
    "bytes whose pages were replaced after they were registered, or an offer of them to a peer.\n"
    "Explain failed registrations, and say what registration cost. Children are followed.\n\n"
    "Options:\n"
    "      --cache             cache verbs registrations that give a peer no rights\n"
    "      --cache=remote      cache the others too, in place of libfabric, UCX and Open MPI;\n"
    "                          a remote key then stays valid after it is deregistered\n"
    "      --error-exitcode N  exit with N (1 to 255) if a stale registration was used\n"
    "      --json DIR          also write a JSON report in DIR for each process\n"
    "      --log FILE          append the report to FILE, and leave stderr to the program\n"
    "      --libfabric         give libfabric pindown's monitor in place of its own\n"
    "      --monitor NAME      auto (the default), strict, userfaultfd or memhooks\n"
    "      --late-monitor      start the monitor, and its thread, at the first registration\n"
    "  -h, --help              show this text\n\n"
    "Examples:\n"
    "  pindown run -- ./server --port 7471\n"
    "  pindown run --error-exitcode 9 --json reports -- make check\n"
    "  mpirun -n 2 pindown run -- ./solver\n"
    "  mpirun -n 2 pindown run --cache=remote -- ./solver\n\n"
    "It follows libibverbs and liburing as shared libraries. It cannot see static and setuid\n"
    "programs, direct verbs, a peer's use of a key that it already has, or io_uring without\n"
    "liburing (as in fio). A run that checked no operation is not a clean one.\n\n"
    "Exit status: the program's, or N; 126 if it cannot be run, and 127 if it is not found;\n"
    "1 if the run cannot start or a report cannot be written; 2 for a wrong command line.\n";

struct options {
    uint64_t error_status;
    const char *json_folder, *log;
    uint32_t flags, monitor;
    enum cache_mode cache;
    bool help;
};

static int parse_monitor(const char *name, uint32_t *monitor)
{
    for (*monitor = 0; *monitor < PINDOWN_MONITOR_MANUAL; ++*monitor)
        if (strcmp(name, pindown_monitor_name((enum pindown_monitor) * monitor)) == 0)
            return CLI_OK;
    return cli_usage_error("--monitor takes auto, strict, userfaultfd or memhooks, not '%s'", name);
}

static int parse_cache(const char *form, enum cache_mode *mode)
{
    *mode = form && strcmp(form, "remote") == 0 ? CACHE_REMOTE : CACHE_LOCAL;
    if (!form || *mode == CACHE_REMOTE || strcmp(form, "local") == 0)
        return CLI_OK;
    return cli_usage_error("--cache takes local or remote, not '%s'", form);
}

static int parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"cache", optional_argument, NULL, 'c'},
        {"error-exitcode", required_argument, NULL, 'e'},
        {"json", required_argument, NULL, 'j'},
        {"log", required_argument, NULL, 'l'},
        {"libfabric", no_argument, NULL, 'f'},
        {"monitor", required_argument, NULL, 'm'},
        {"late-monitor", no_argument, NULL, 'z'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int status = CLI_OK;
    for (int option; !status && (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1;) {
        if (option == 'c')
            status = parse_cache(optarg, &options->cache);
        else if (option == 'e')
            status = cli_parse_count("--error-exitcode", optarg, 1, 255, &options->error_status);
        else if (option == 'j')
            options->json_folder = optarg;
        else if (option == 'l')
            options->log = optarg;
        else if (option == 'f')
            options->flags |= OPTION_LIBFABRIC;
        else if (option == 'm')
            status = parse_monitor(optarg, &options->monitor);
        else if (option == 'z')
            options->flags |= OPTION_LATE_MONITOR;
        else if (option == 'h')
            options->help = true;
        else
            status = cli_option_error(option, argv);
    }
    if (!status && !options->help && optind == argc)
        return cli_usage_error("name a program to run");
    return status;
}

/* The folder is checked before the program starts, so that a long run is not wasted. */
static int prepare_folder(const char *folder)
{
    struct stat status;
    if ((mkdir(folder, 0777) != 0 && errno != EEXIST) || stat(folder, &status) != 0)
        return cli_error("--json: cannot make %s: %s", folder, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return cli_error("--json: %s is not a directory", folder);
    if (access(folder, W_OK | X_OK) != 0)
        return cli_error("--json: cannot write in %s: %s", folder, strerror(errno));
    return CLI_OK;
}

/*
 * The segment is marked for removal at once. Linux lets it be attached until its last user exits.
 */
static struct journal *create_journal(const struct options *options, int *segment)
{
    *segment = shmget(IPC_PRIVATE, sizeof(struct journal), SHM_NORESERVE | 0600);
    if (*segment < 0)
        return NULL;
    struct journal *const journal = shmat(*segment, NULL, 0);
    const int error = errno;
    shmctl(*segment, IPC_RMID, NULL);
    errno = error;
    if (journal == (void *)-1 || getrandom(&journal->token, sizeof journal->token, 0) < 0)
        return NULL;
    journal->options = options->flags;
    journal->monitor = options->monitor;
    journal->cache = options->cache;
    journal->monitor_uses = UINT32_MAX;
    return journal;
}

static int set_joined(const char *variable, const char *first, const char *second)
{
    const bool both = first && *first && second && *second;
    char *value;
    if (asprintf(&value, "%s%s%s", first ? first : "", both ? ":" : "", second ? second : "") < 0)
        return cli_error("out of memory");
    const int failed = setenv(variable, value, 1);
    free(value);
    return failed ? cli_error("cannot set %s: %s", variable, strerror(errno)) : CLI_OK;
}

static int add_preload(enum cli_place place, const char *name, const char *remedy)
{
    char library[PATH_MAX];
    const int error = cli_find_file(place, name, library);
    if (error)
        return cli_error("cannot find %s: %s; %s", name, strerror(-error), remedy);
    if (strpbrk(library, " :"))
        return cli_error("LD_PRELOAD cannot name %s; move pindown to a path with no space or colon",
                         library);
    return set_joined("LD_PRELOAD", getenv("LD_PRELOAD"), library);
}

/* The cache comes before the tracer, which so sees the registrations that are really made. */
static int add_cache(const struct journal *journal)
{
    const enum pindown_monitor monitor = journal->monitor;
    return add_preload(CLI_LIB, CACHE_LIBRARY, "--cache needs pindown's verbs tools") ||
           set_joined(CACHE_VARIABLE, journal->cache == CACHE_REMOTE ? "remote" : "local", NULL) ||
           (monitor && set_joined("PINDOWN_MONITOR", pindown_monitor_name(monitor), NULL));
}

static int set_environment(const struct journal *journal, int segment)
{
    char setting[48];
    snprintf(setting, sizeof setting, "%d:%" PRIu64, segment, journal->token);
    /* Unless told not to, AddressSanitizer stops a program that loads another library first. */
    return (journal->cache && add_cache(journal)) ||
           add_preload(CLI_LIBEXEC, PRELOAD_LIBRARY, "install pindown again") ||
           set_joined(JOURNAL_VARIABLE, setting, NULL) ||
           set_joined("ASAN_OPTIONS", "verify_asan_link_order=0", getenv("ASAN_OPTIONS"));
}

static uint64_t others_attached(int segment)
{
    struct shmid_ds status;
    return shmctl(segment, IPC_STAT, &status) == 0 && status.shm_nattch ? status.shm_nattch - 1 : 0;
}

static int supervise(const struct options *options, char *const *argv, int report)
{
    int segment;
    struct journal *const journal = create_journal(options, &segment);
    if (!journal)
        return cli_error("cannot make %s of System V shared memory: %s; see ipcs -l",
                         cli_format_size(sizeof *journal).text, strerror(errno));
    static struct reporter reporter;
    int failure = set_environment(journal, segment);
    if (failure || (failure = launch_start(argv, journal, report, &reporter.pid)))
        return failure;

    /* One write for each report keeps it in one piece among the program's own lines. */
    static char buffer[1 << 16];
    setvbuf(stderr, buffer, _IOFBF, sizeof buffer);
    unsetenv("DEBUGINFOD_URLS"); /* a report must not wait for the network */
    reporter.journal = journal;
    reporter.json_folder = options->json_folder;
    reporter.program = argv[0];
    reporter_start(&reporter);
    const int wait_status = launch_wait(reporter.pid);
    if (reporter_finish(&reporter, others_attached(segment)) && options->error_status)
        return (int)options->error_status;
    const int status = launch_mirror(wait_status);
    const bool lost = reporter.lost_json || (options->log && ferror(stderr));
    return status ? status : lost ? CLI_FAILED : CLI_OK;
}

int run_main(int argc, char **argv)
{
    struct options options = {0};
    if (parse_options(argc, argv, &options))
        return CLI_USAGE;
    if (options.help) {
        fputs(help, stdout);
        return CLI_OK;
    }
    if (options.json_folder && prepare_folder(options.json_folder))
        return CLI_FAILED;
    const int report = options.log
                           ? open(options.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)
                           : STDERR_FILENO;
    if (report < 0)
        return cli_error("--log: cannot open %s: %s", options.log, strerror(errno));
    return supervise(&options, argv + optind, report);
}
