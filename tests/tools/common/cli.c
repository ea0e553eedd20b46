/* SPDX-License-Identifier: MIT */
/* Tests the helpers that every subcommand shares: numbers, sizes and escaped text. */
#include "cli.h"
#include "support/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static uint64_t size_of(const char *text)
{
    uint64_t value;
    CHECK_EQ(cli_parse_size("--size", text, 0, UINT64_MAX, &value), CLI_OK);
    return value;
}

TEST(sizes_take_a_unit_in_any_case)
{
    CHECK_EQ(size_of("0"), 0);
    CHECK_EQ(size_of("010"), 10);
    CHECK_EQ(size_of("7b"), 7);
    CHECK_EQ(size_of("64k"), 65536);
    CHECK_EQ(size_of(" 3 MB "), 3 << 20);
    CHECK_EQ(size_of("2GiB"), UINT64_C(2) << 30);
    CHECK_EQ(size_of("18446744073709551615"), UINT64_MAX);
}

TEST(sizes_take_a_fraction_of_a_unit)
{
    CHECK_EQ(size_of("1.5G"), 3 << 29);
    CHECK_EQ(size_of("0.0625 MiB\r\n"), 65536);
    CHECK_EQ(size_of("1.1k"), 1126);
    CHECK_EQ(size_of("15.99999999999999999999999E"), UINT64_MAX);
}

TEST(a_bad_number_is_a_usage_error_and_sets_nothing)
{
    static const char *const bad[] = {"",     " ",    "-1",    "+1",        "K",
                                      "1X",   "1KK",  "1Ki",   "16777216T", "18446744073709551616",
                                      "1 2",  "0x10", "1,5G",  "1.5",       "4.000",
                                      "1.G",  ".5G",  "1 .5G", "1.5.1G",    "1. 5G",
                                      "16.0E"};
    CHECK(freopen("/dev/null", "w", stderr));
    uint64_t value = 42;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        CHECK_EQ(cli_parse_size("--size", bad[i], 0, UINT64_MAX, &value), CLI_USAGE);
        CHECK_EQ(cli_parse_count("--count", bad[i], 0, UINT64_MAX, &value), CLI_USAGE);
    }
    CHECK_EQ(cli_parse_count("--count", "1K", 0, UINT64_MAX, &value), CLI_USAGE);
    CHECK_EQ(cli_parse_count("--count", "4", 5, 6, &value), CLI_USAGE);
    CHECK_EQ(cli_parse_size("--size", "1K", 0, 1023, &value), CLI_USAGE);
    CHECK_EQ(value, 42);
}

TEST(sizes_are_printed_in_the_largest_unit)
{
    CHECK_EQ(strcmp(cli_format_size(1023).text, "1023 B"), 0);
    CHECK_EQ(strcmp(cli_format_size(8 << 20).text, "8 MiB"), 0);
    CHECK_EQ(strcmp(cli_format_size(3 << 29).text, "1.5 GiB"), 0);
    CHECK_EQ(strcmp(cli_format_size(UINT64_MAX).text, "16.0 EiB"), 0);
}

static void check_printed(const char *text, const char *expected)
{
    char printed[64] = "";
    FILE *const out = fmemopen(printed, sizeof printed, "w");
    CHECK(out);
    cli_print_text(out, text);
    fclose(out);
    if (strcmp(printed, expected) != 0)
        FAIL("'%s', not '%s'", printed, expected);
}

TEST(text_cannot_act_on_a_terminal)
{
    check_printed("caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x93\x8c",
                  "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x93\x8c");
    check_printed("\033[2J\r\n\x7f", "\\x1b[2J\\x0d\\x0a\\x7f");
    check_printed("\xc2\x9b", "\\xc2\\x9b");
    check_printed("\xe2\x80\xa8", "\\xe2\\x80\\xa8");
    check_printed("\xc0\x80\xff", "\\xc0\\x80\\xff");
    check_printed("\xed\xa0\x80", "\\xed\\xa0\\x80");
    check_printed("cut \xe2\x82", "cut \\xe2\\x82");
}

/* Each write to this kind of socket is read by itself. */
TEST(a_message_is_one_write)
{
    static char escapes[6000], got[4][1 << 15];
    memset(escapes, '\033', sizeof escapes - 1);
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    const int real = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
    cli_note("a\tb");
    cli_error("%d", 7);
    cli_usage_error("no");
    cli_note("%s", escapes);
    dup2(real, STDERR_FILENO);
    for (size_t i = 0; i < 4; i++)
        CHECK_OP(read(ends[0], got[i], sizeof got[i] - 1), >, 0);
    CHECK_EQ(strcmp(got[0], "pindown: a\\x09b\n"), 0);
    CHECK_EQ(strcmp(got[1], "pindown: 7\n"), 0);
    CHECK_EQ(strcmp(got[2], "pindown: no\nTry 'pindown --help'.\n"), 0);
    CHECK(strlen(got[3]) > 4 * (size_t)PATH_MAX && strstr(got[3], "\\x1b\n"));
}
