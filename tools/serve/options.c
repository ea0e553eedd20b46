/* SPDX-License-Identifier: MIT */
/* Parses the command lines of serve, write and read, and holds their help text. */
#include "options.h"

#include "cli.h"

#include <getopt.h>
#include <string.h>

#define DEFAULT_ADDRESS "127.0.0.1:7464"
enum { DEFAULT_TIMEOUT_MS = 60000, DEFAULT_CONNECT_MS = 5000, MAX_TIMEOUT_S = 86400 };

#define CLIENT_OPTIONS                                                                             \
    "      --secret-file FILE  the server's secret, if it has one\n"                               \
    "      --provider NAME     tcp or verbs, as the server reported (default: by address)\n"       \
    "      --timeout SECONDS   give up on a silent server (default: 60, and 5 to connect)\n"       \
    "  -q, --quiet             show no progress bar\n"                                             \
    "  -h, --help              show this text\n\n"                                                 \
    "ADDRESS is host:port, [v6]:port or fi_sockaddr_in://a.b.c.d:port. A SIZE may end in K,\n"     \
    "M, G or T (powers of 1024), and then have a fraction, as in 1.5G; it is rounded down to\n"    \
    "a whole byte. A range that passes the end of the served file is refused.\n\n"

static const char *const help[COMMANDS] = {
    [COMMAND_SERVE] =
        "Usage: pindown serve FILE [OPTION]...\n"
        "Serve a file, block device or DAX device to 'pindown read' and 'pindown write', until\n"
        "interrupted. FILE must exist, and keeps its size.\n\n"
        "Options:\n"
        "  -l, --listen ADDRESS    host:port or [v6]:port; port 0 is any free one\n"
        "                          (default: " DEFAULT_ADDRESS ");\n"
        "                          0.0.0.0 answers only IPv4, and [::] only IPv6\n"
        "      --secret-file FILE  admit only clients with this secret; required off loopback\n"
        "  -r, --read-only         refuse all writes\n"
        "      --provider NAME     tcp or verbs (default: verbs if the address has an RDMA NIC)\n"
        "      --timeout SECONDS   drop a silent client (default: 60)\n"
        "  -h, --help              show this text\n\n"
        "Traffic is not encrypted. Without a secret, any user of this machine can connect.\n"
        "A client's copy of the secret may have other line endings than the server's.\n\n"
        "Examples:\n"
        "  fallocate -l 1G disk.img && pindown serve disk.img\n"
        "  (umask 077; head -c 32 /dev/urandom | base64 >secret)\n"
        "  pindown serve /dev/dax0.0 --listen 192.0.2.1:7464 --secret-file secret\n\n"
        "Exit status: 0 after SIGINT or SIGTERM, 1 on failure, 2 for a wrong command line.\n",
    [COMMAND_WRITE] =
        "Usage: pindown write ADDRESS [FILE] [OPTION]...\n"
        "Copy FILE, or standard input, into the file that 'pindown serve' has at ADDRESS.\n"
        "Success means that the data is durable there.\n\n"
        "Options:\n"
        "  -o, --offset SIZE       where to start in the served file (default: 0)\n"
        "  -n, --length SIZE       copy exactly this much (default: all input)\n" CLIENT_OPTIONS
        "Examples:\n"
        "  pindown write " DEFAULT_ADDRESS " data.bin\n"
        "  tar c logs | pindown write 192.0.2.1:7464 --offset 1G --secret-file secret\n\n"
        "Exit status: 0 if all is durable, 1 on failure, 2 for a wrong command line.\n",
    [COMMAND_READ] =
        "Usage: pindown read ADDRESS [FILE] [OPTION]...\n"
        "Copy from the file that 'pindown serve' has at ADDRESS to FILE, or standard output.\n"
        "FILE is replaced only once the copy is complete. A symbolic link is followed, and "
        "stays.\n\n"
        "Options:\n"
        "  -o, --offset SIZE       where to start in the served file (default: 0)\n"
        "  -n, --length SIZE       copy exactly this much (default: to the end)\n" CLIENT_OPTIONS
        "Examples:\n"
        "  pindown read " DEFAULT_ADDRESS " copy.img\n"
        "  pindown read 192.0.2.1:7464 --length 4K --secret-file secret | hexdump -C\n\n"
        "Exit status: 0 if all was copied, 1 on failure, 2 for a wrong command line.\n",
};

enum { OPTION_SECRET = 256, OPTION_PROVIDER, OPTION_TIMEOUT };

static const struct option server_options[] = {
    {"listen", required_argument, NULL, 'l'},
    {"read-only", no_argument, NULL, 'r'},
    {"secret-file", required_argument, NULL, OPTION_SECRET},
    {"provider", required_argument, NULL, OPTION_PROVIDER},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static const struct option client_options[] = {
    {"offset", required_argument, NULL, 'o'},
    {"length", required_argument, NULL, 'n'},
    {"quiet", no_argument, NULL, 'q'},
    {"secret-file", required_argument, NULL, OPTION_SECRET},
    {"provider", required_argument, NULL, OPTION_PROVIDER},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static int take_timeout(struct options *options)
{
    uint64_t seconds = 0;
    const int status = cli_parse_count("--timeout", optarg, 1, MAX_TIMEOUT_S, &seconds);
    options->timeout_ms = options->connect_ms = (int)seconds * 1000;
    return status;
}

static int take_option(int option, char **argv, struct options *options)
{
    switch (option) {
    case 'l':
        options->address = optarg;
        return CLI_OK;
    case 'r':
        options->read_only = true;
        return CLI_OK;
    case 'q':
        options->quiet = true;
        return CLI_OK;
    case 'h':
        options->help = true;
        return CLI_OK;
    case 'o':
        return cli_parse_size("--offset", optarg, 0, INT64_MAX, &options->offset);
    case 'n':
        options->has_length = true;
        return cli_parse_size("--length", optarg, 0, INT64_MAX, &options->length);
    case OPTION_SECRET:
        options->secret_file = optarg;
        return CLI_OK;
    case OPTION_PROVIDER:
        options->provider = optarg;
        return strcmp(optarg, "tcp") == 0 || strcmp(optarg, "verbs") == 0
                   ? CLI_OK
                   : cli_usage_error("--provider takes tcp or verbs, not '%s'", optarg);
    case OPTION_TIMEOUT:
        return take_timeout(options);
    default:
        return cli_option_error(option, argv);
    }
}

static int take_operands(bool serving, int count, char **operands, struct options *options)
{
    const int most = serving ? 1 : 2;
    if (count == 0)
        return cli_usage_error("name the %s", serving ? "file to serve" : "server's address");
    if (count > most)
        return cli_usage_error("unexpected argument '%s'%s", operands[most],
                               serving ? "; an address goes after --listen" : "");
    if (serving) {
        options->file = operands[0];
    } else {
        options->address = operands[0];
        options->file = count > 1 && strcmp(operands[1], "-") != 0 ? operands[1] : NULL;
    }
    return CLI_OK;
}

int options_parse(enum command command, int argc, char **argv, struct options *options)
{
    const bool serving = command == COMMAND_SERVE;
    *options = (struct options){.address = DEFAULT_ADDRESS,
                                .timeout_ms = DEFAULT_TIMEOUT_MS,
                                .connect_ms = DEFAULT_CONNECT_MS};
    int option;
    while ((option = getopt_long(argc, argv, serving ? ":l:rh" : ":o:n:qh",
                                 serving ? server_options : client_options, NULL)) != -1) {
        const int status = take_option(option, argv, options);
        if (options->help)
            fputs(help[command], stdout);
        if (options->help || status != CLI_OK)
            return status;
    }
    return take_operands(serving, argc - optind, argv + optind, options);
}
