/* SPDX-License-Identifier: MIT */
/* Tests the command on boards that no library would write. */
#include "command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "board.h"

static union pd_board_block *forge(size_t blocks, int seals)
{
    const size_t size = blocks * PD_BOARD_BLOCK;
    const int fd = memfd_create(PD_BOARD_NAME, MFD_ALLOW_SEALING | MFD_CLOEXEC);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    union pd_board_block *const board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(board != MAP_FAILED);
    board->header =
        (struct pd_board_header){PD_BOARD_MAGIC, PD_BOARD_VERSION, 2, (uint64_t)getpid(), 0};
    board[1].cache.kind = PD_BOARD_CACHE;
    board[1].cache.serial = 1;
    return board;
}

static void put_text(char *place, const char *text)
{
    memcpy(place, text, strlen(text) + 1);
}

static void check_has_no_control_character(void)
{
    for (const char *c = output; *c; c++)
        CHECK(*c == '\n' || ((unsigned char)*c >= ' ' && *c != 0x7f));
}

/* Boards of version 1 must stay readable, so this one is written by offsets. */
TEST(the_format_of_version_1_is_read)
{
    char *const bytes = memset(forge(3, F_SEAL_SHRINK), 0, 3 << 14), *const record = bytes + 16384;
    put_text(bytes, "pd-board");
    memcpy(bytes + 8, (uint32_t[]){1, 3, (uint32_t)getpid()}, 12);
    put_text(record, "pd-cache");
    uint64_t *const words = (uint64_t *)record;
    memcpy(words + 1, (uint64_t[]){4, 2, 30, 0}, 32);
    for (uint64_t i = 0; i < 30; i++)
        words[5 + i] = 100 - i;
    words[40] = words[40 + 31 * 8] = 3;
    put_text(record + 2368, "auto");
    put_text(record + 2384, "because");
    put_text(record + 2896, "first\nsecond\n");
    ((uint64_t *)(bytes + 32768))[2] = 50;
    const json_t *const expected = json_loads(
        "{\"bytes\": {\"used\": 94, \"limit\": 73}, \"host_bytes\": {\"used\": 1, \"limit\": 72},"
        " \"device_bytes\": {\"used\": 93, \"limit\": 71}, \"budget\": {\"used\": 91, \"limit\": "
        "92},"
        " \"regions\": {\"used\": 95, \"limit\": 74}}",
        0, NULL);
    const json_t *const shown = cache_of(getpid());
    CHECK(json_equal(at(shown, "pinned"), expected));
    CHECK_EQ(number_at(shown, "id"), 4);
    CHECK_EQ(number_at(shown, "total/gets"), 20 + 6 + 100);
    CHECK_EQ(number_at(shown, "total/uncached/exact"), 89);
    CHECK_EQ(number_at(shown, "total/uncached/reason-15"), 75);
    CHECK_EQ(strcmp(text_at(shown, "monitor"), "auto"), 0);
    CHECK_EQ(strcmp(text_at(shown, "why"), "because"), 0);
    CHECK_EQ(strcmp(text_at(shown, "warnings/1"), "second"), 0);
}

TEST(text_stays_text)
{
    struct pd_board_text *const text = &forge(2, F_SEAL_SHRINK)[1].cache.text;
    memset(text->monitor, 'm', sizeof text->monitor);
    put_text(text->why, "\033[2J\n\"%s\\ \xff \xc2\x9b \xc3\xa9");
    memset(text->warnings, '\a', sizeof text->warnings);
    CHECK_EQ(prctl(PR_SET_NAME, "a\033b\nc"), 0);
    const char *const why = "\\x1b[2J\\x0a\"%s\\ \\xff \\xc2\\x9b \xc3\xa9";
    const json_t *const report = report_of(getpid());
    CHECK_EQ(strcmp(text_at(report, "command"), "a\\x1bb\\x0ac"), 0);
    CHECK_EQ(strlen(text_at(report, "caches/0/monitor")), sizeof text->monitor);
    CHECK_EQ(strcmp(text_at(report, "caches/0/why"), why), 0);
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, why);
    check_has_no_control_character();
}

TEST(a_writer_that_has_stopped_halfway_is_not_waited_for)
{
    struct pd_board_cache *const record = &forge(2, F_SEAL_SHRINK)[1].cache;
    record->edition = 1;
    record->numbers[PD_BOARD_MISSES] = 5;
    CHECK_EQ(number_at(cache_of(getpid()), "total/misses"), 5);
}

TEST(random_bytes_give_a_well_formed_report)
{
    enum { BLOCKS = 8 };
    union pd_board_block *const board = forge(BLOCKS, F_SEAL_SHRINK);
    board->header.blocks = UINT32_MAX;
    uint64_t random = 1;
    for (int round = 0; round < 10; round++) {
        for (size_t i = 1; i < BLOCKS; i++) {
            for (size_t word = 0; word < PD_BOARD_COLUMNS; word++)
                board[i].row[word] = test_random(&random) | 0x0101010101010101;
            if (i % 2)
                board[i].cache.kind = PD_BOARD_CACHE;
        }
        board[1].cache.column = PD_BOARD_COLUMNS - 1;
        memset(board[3].cache.text.warnings, '\n', PD_BOARD_WARNINGS);
        for (size_t i = 0; i < PD_BOARD_WARNINGS; i += 2)
            board[3].cache.text.warnings[i] = 'x';
        CHECK_EQ(json_array_size(at(report_of(getpid()), "caches")), BLOCKS / 2);
        CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
        check_has_no_control_character();
    }
}

TEST(another_version_gets_a_clear_error)
{
    forge(2, F_SEAL_SHRINK)->header.version++;
    check_refused(getpid(), "another format");
}

TEST(a_file_that_is_no_board_or_could_shrink_is_passed_over)
{
    forge(2, 0);
    forge(2, F_SEAL_SHRINK)->header.magic = 1;
    const int empty = memfd_create(PD_BOARD_NAME, MFD_ALLOW_SEALING);
    CHECK_EQ(fcntl(empty, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    check_refused(getpid(), "shows no pindown cache");
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    CHECK_EQ(number_at(cache_of(getpid()), "total/gets"), 10);
}

TEST(the_number_of_caches_is_bounded)
{
    enum { BLOCKS = 9000 };
    union pd_board_block *const board = forge(BLOCKS, F_SEAL_SHRINK);
    board->header.blocks = BLOCKS;
    for (size_t i = 1; i < BLOCKS; i++) {
        board[i].cache.kind = PD_BOARD_CACHE;
        board[i].cache.serial = i;
        board[i].cache.column = UINT64_MAX;
    }
    check_refused(getpid(), "more caches than can be shown");
}
