/* SPDX-License-Identifier: MIT */
/*
 * Tests the parts of "pindown stress" that need no network: control files, payloads and
 * percentiles.
 */
#include "control.h"
#include "support/harness.h"
#include "tally.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static void expect_the_plain_script(const char *text, size_t len)
{
    struct script script;
    struct mistake mistake;
    if (!control_parse(text, len, &script, &mistake))
        FAIL("line %zu: %s", mistake.line, mistake.text);
    CHECK_EQ(script.count, 2);
    const struct step *const first = &script.steps[0], *const second = &script.steps[1];
    CHECK(first->action == DO_REQUEST && first->kind == KIND_TAG && first->line == 4);
    CHECK(first->size == 1000 && first->offset == 7 && first->count == 3);
    CHECK(second->action == DO_RESPONSE && second->count == 1 && second->line == 5);
    free(script.steps);
}

static const char plain[] = "\"\n\ta [comment] {}\n\"[\n"
                            "{\"op\":\"tag_req\",\"size\":1000,\"offset\":7,\"count\":3},\n"
                            "{\"op\":\"tag_resp\"}]";

TEST(files_as_people_save_them_give_the_same_steps)
{
    static const char *const files[] = {
        plain,
        "\xef\xbb\xbf\"\r\n\\\"caf\xc3\xa9\\\"\r\n\"[\r\n"
        "{\"Op\":\"TAG_Req\",\"SIZE\":\"1000\",\"offset\":\" 7 \",\"count\":\"3\"},\r\n"
        "{\"op\":\" tag_resp \"},\r\n]\r\n",
        "\r\r[\r{\"count\":3.0,\"size\":1e3,\"offset\":7,\"op\":\"tag_req\"},\r"
        "{\"op\":\"tag_resp\",\"size\":1000}]",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        expect_the_plain_script(files[i], strlen(files[i]));
    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        char wide[2 * sizeof plain] = {0};
        wide[big_endian] = '\xff';
        wide[!big_endian] = '\xfe';
        for (size_t i = 0; plain[i]; i++)
            wide[2 + 2 * i + big_endian] = plain[i];
        expect_the_plain_script(wide, sizeof wide);
    }
}

TEST(a_mistake_is_named_with_its_line)
{
    static const struct {
        const char *text; /* with ' for " */
        size_t line;
        const char *words;
    } cases[] = {
        {"", 1, "no list"},
        {"\n'open\n[{}]", 2, "closing quote"},
        {"'c'\n{'op':'noop'}", 2, "expected '['"},
        {"[\n]", 2, "no steps"},
        {"[\n7]", 2, "expected a step"},
        {"[{'op':'noop'}\n{'op':'noop'}]", 1, "expected ','"},
        {"[{'op':'noop'}]\n]", 2, "follows"},
        {"'\n'[{'op':\n'noop',\nsize}]", 4, "size"},
        {"[{'op':'noop'},\n{'op':'no", 2, "end of input"},
        {"[\n{'op':'msg'}]", 2, "unknown operation \"msg\""},
        {"[\n{'op':3}]", 2, "name in quotes"},
        {"[\n{'size':3}]", 2, "no \"op\""},
        {"[{'op':'noop',\n\n'sise':1}]", 3, "unknown key \"sise\""},
        {"[{'op':'noop',\n'OP':'exit'}]", 2, "twice"},
        {"[{'op':'noop',\n'op':'exit'}]", 2, "duplicate"},
        {"[{'op':'msg_req',\n'size':-1}]", 2, "whole number"},
        {"[{'op':'msg_req','size':1.5}]", 1, "whole number"},
        {"[{'op':'msg_req','size':'1,5k'}]", 1, "a size such as"},
        {"[{'op':'msg_req','size':'0.26G'}]", 1, "268435456"},
        {"[{'op':'msg_req','count':'1k'}]", 1, "whole number"},
        {"[{'op':'msg_req','size':null}]", 1, "whole number"},
        {"[{'op':'msg_req','size':268435457}]", 1, "268435456"},
        {"[{'op':'tag_req','offset':'99999999999999999999'}]", 1, "whole number"},
        {"[{'op':'read_req','size':268435456,'offset':1}]", 1, "offset plus size"},
        {"[{'op':'msg_inject_req','size':15969}]", 1, "15968"},
        {"[{'op':'msg_req','ms':1}]", 1, "only for sleep"},
        {"[{'op':'sleep','size':1}]", 1, "takes \"ms\""},
        {"[{'op':'msg_req'},\n{'op':'tag_resp'}]", 2, "for ever"},
        {"[{'op':'msg_req'},\n{'op':'msg_resp','count':2}]", 2, "for ever"},
        {"[{'op':'goodbye'},\n{'op':'msg_req'}]", 2, "after goodbye"},
        {"[{'op':'msg_req','count':65536},\n{'op':'tag_req'}]", 2, "65536"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char *const text = strdup(cases[i].text);
        for (char *quote; (quote = strchr(text, '\'')) != NULL;)
            *quote = '"';
        struct script script;
        struct mistake mistake;
        if (control_parse(text, strlen(text), &script, &mistake))
            FAIL("accepted: %s", text);
        if (mistake.line != cases[i].line || !strstr(mistake.text, cases[i].words))
            FAIL("%s: line %zu: %s", text, mistake.line, mistake.text);
        free(text);
    }
}

TEST(sizes_take_units)
{
    static const char text[] = "[{\"op\":\"read_req\",\"size\":\"1.5M\",\"offset\":\"4 KiB\"}]";
    struct script script;
    CHECK(control_parse(text, strlen(text), &script, &(struct mistake){0}));
    CHECK(script.steps->size == 3 << 19 && script.steps->offset == 4096);
    free(script.steps);
}

static size_t json_bytes, json_budget = SIZE_MAX;

static void *counted_malloc(size_t size)
{
    json_bytes += size;
    return json_bytes <= json_budget ? malloc(size) : NULL;
}

/* Parses head, then as many fillers as fit in len bytes, then tail. Returns the mistake, or "". */
static const char *parse_padded(const char *head, const char *filler, const char *tail, size_t len)
{
    static char text[MAX_CONTROL_SIZE + 1];
    static struct mistake mistake;
    char *end = stpcpy(text, head);
    for (size_t count = (len - strlen(head) - strlen(tail)) / strlen(filler); count; count--)
        end = stpcpy(end, filler);
    end = stpcpy(end, tail);
    struct script script;
    if (!control_parse(text, (size_t)(end - text), &script, &mistake)) {
        CHECK(mistake.text[0]);
        return mistake.text;
    }
    free(script.steps);
    return "";
}

TEST(a_long_step_is_refused_before_it_takes_much_memory)
{
    json_set_alloc_funcs(counted_malloc, free);
    CHECK(strstr(parse_padded("[{\"op\":[", "{},", "{}]}]", MAX_CONTROL_SIZE), "64 KiB"));
    CHECK_OP(json_bytes, <, 8 << 20);
    CHECK(strstr(parse_padded("[{\"op\":\"", "\xe2\x82\xac", "\"}]", 1 << 20), "64 KiB"));
    CHECK(strstr(parse_padded("[{\"op\":\"noop\"", " ", "}]", MAX_STEP_SIZE + 3), "64 KiB"));
    CHECK(!*parse_padded("[{\"op\":\"noop\"", " ", "}]", MAX_STEP_SIZE + 2));
    CHECK(!*parse_padded("[", "{\"op\":\"noop\"},", "]", 4 * (size_t)MAX_STEP_SIZE));
}

TEST(running_out_of_memory_is_named)
{
    json_set_alloc_funcs(counted_malloc, free);
    json_budget = 1 << 20;
    CHECK(strstr(parse_padded("[{\"op\":[", "{},", "{}]}]", MAX_STEP_SIZE), "out of memory"));
}

TEST(any_wrong_byte_is_found)
{
    unsigned char bytes[45];
    payload_fill(7, bytes, sizeof bytes);
    CHECK_EQ(payload_check(7, bytes, sizeof bytes), sizeof bytes);
    CHECK_OP(payload_check(8, bytes, sizeof bytes), <, 8);
    CHECK_OP(payload_check(8, bytes + 8, sizeof bytes - 8), <, 8);
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] ^= 1;
        CHECK_EQ(payload_check(7, bytes, sizeof bytes), i);
        bytes[i] ^= 1;
    }
}

TEST(percentiles_are_at_most_three_percent_high)
{
    static struct tally halves[2], sum;
    for (uint64_t i = 1; i <= 1000; i++)
        tally_reply(&halves[i % 2].lanes[LANE_MSG], 1, i * i * i);
    tally_merge(&sum, &halves[0]);
    tally_merge(&sum, &halves[1]);
    for (uint64_t i = 1; i <= 1000; i++) {
        const uint64_t got = tally_percentile(&sum.lanes[LANE_MSG], (unsigned)i), exact = i * i * i;
        CHECK(got >= exact && got <= exact + exact / 32);
    }
    CHECK_EQ(tally_percentile(&sum.lanes[LANE_MSG], 1000), 1000000000);
}
