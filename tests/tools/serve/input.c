/* SPDX-License-Identifier: MIT */
/* Tests sizes, secrets, addresses and file names as people give them to serve, write and read. */
#include "fixture.h"

#include "secret.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINES(ending) "the first line" ending ending "the second line" ending "the third" ending

static void save_text(const char *path, const char *text)
{
    fixture_save(path, text, strlen(text));
}

TEST(a_size_may_have_a_fraction)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    EXPECT(fixture_run("read", &server, ARGS("copy", "-o", "1.5M", "-n", "0.25K")), 0, NULL);
    CHECK(fixture_holds("copy", fixture_pattern(0, DISK_SIZE) + (3 << 19), 256));
    fixture_stop(&server);
}

static const char *const ending_names[] = {"lf", "crlf", "mixed", NULL};
static const char *const secrets[] = {LINES("\n"), LINES("\r\n"),
                                      "the first line\r\n\nthe second line\rthe third"};

TEST_EACH(a_secret_matches_with_any_line_endings, ending_names)
{
    const char *const copies[] = {secrets[variant], variant ? LINES("\n") : LINES("\r\n"),
                                  LINES("\r")};
    fixture_begin();
    save_text("secret", secrets[variant]);
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    for (size_t i = 0; i < sizeof copies / sizeof *copies; i++) {
        save_text("secret", copies[i]);
        EXPECT(fixture_run("read", &server, ARGS("-n", "1")), 0, NULL);
    }
    fixture_stop(&server);
}

TEST(a_secret_that_differs_otherwise_is_refused_with_the_likely_cause)
{
    static const char plain[] = FIXTURE_SECRET;
    char wide[2 * sizeof plain] = "\xff\xfe";
    for (size_t i = 0; plain[i]; i++)
        wide[2 + 2 * i] = plain[i];
    fixture_begin();
    fixture_save("secret", wide, sizeof wide);
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    CHECK(strstr(fixture_load(server.err_path, NULL), "secret is saved as UTF-16"));
    EXPECT(fixture_run("read", &server, ARGS("-n", "1")), 0, NULL);
    fixture_stop(&server);

    save_text("lines", LINES("\n"));
    fixture_serve(&server, "disk", ARGS("--secret-file", "lines"));
    EXPECT(fixture_run("read", &server, NULL), 1, SECRET_MISMATCH "; this copy is saved as UTF-16");
    save_text("secret", LINES(" \n"));
    EXPECT(fixture_run("read", &server, NULL), 1, "(CRLF or LF) between its lines\n");
    save_text("secret", LINES(""));
    EXPECT(fixture_run("read", &server, NULL), 1, SECRET_MISMATCH "\n");
    fixture_stop(&server);
}

static bool is_link(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

TEST(read_follows_a_dangling_link)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    char here[4000], absolute[4096];
    CHECK(getcwd(here, sizeof here) && mkdir("a", 0700) == 0 && mkdir("b", 0700) == 0);
    snprintf(absolute, sizeof absolute, "%s/a/second", here);
    CHECK(symlink(absolute, "a/first") == 0 && symlink("../b/copy", "a/second") == 0);
    EXPECT(fixture_run("read", &server, ARGS("a/first", "--offset", "1T")), 1, "past the end");
    CHECK_EQ(fixture_count_entries("b"), 0);
    EXPECT(fixture_run("read", &server, ARGS("a/first", "--length", "9")), 0, NULL);
    CHECK(is_link("a/first") && is_link("a/second") && fixture_count_entries("a") == 2);
    CHECK(fixture_holds("b/copy", fixture_pattern(0, 9), 9));

    CHECK(symlink("absent/copy", "astray") == 0 && symlink("loop", "loop") == 0);
    EXPECT(fixture_run("read", &server, ARGS("astray")), 1, "No such file");
    EXPECT(fixture_run("read", &server, ARGS("loop")), 1, "symbolic links");
    CHECK(is_link("astray") && is_link("loop"));
    fixture_stop(&server);
}
