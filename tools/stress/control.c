/* SPDX-License-Identifier: MIT */
/* Parses a control file into a script, and checks that its steps can run in that order. */
#include "control.h"
#include "cli.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct operation {
    const char *name;
    enum action action;
    enum kind kind;
} operations[] = {
    {"noop", DO_NOTHING, KIND_HELLO},
    {"hello", DO_HELLO, KIND_HELLO},
    {"goodbye", DO_GOODBYE, KIND_GOODBYE},
    {"msg_req", DO_REQUEST, KIND_MSG},
    {"msg_inject_req", DO_REQUEST, KIND_INJECT},
    {"msg_resp", DO_RESPONSE, KIND_MSG},
    {"tag_req", DO_REQUEST, KIND_TAG},
    {"tag_resp", DO_RESPONSE, KIND_TAG},
    {"read_req", DO_REQUEST, KIND_READ},
    {"read_resp", DO_RESPONSE, KIND_READ},
    {"write_req", DO_REQUEST, KIND_WRITE},
    {"write_resp", DO_RESPONSE, KIND_WRITE},
    {"sleep", DO_SLEEP, KIND_HELLO},
    {"exit", DO_EXIT, KIND_HELLO},
};

enum key { KEY_OP, KEY_SIZE, KEY_OFFSET, KEY_MS, KEY_COUNT, KEYS };
static const char *const key_names[KEYS] = {"op", "size", "offset", "ms", "count"};
static const uint64_t key_limits[KEYS] = {0, MAX_PAYLOAD, MAX_TAG, MAX_SLEEP_MS, MAX_COUNT};

struct parser {
    const char *at, *end;
    size_t line; /* of at */
    struct script script;
    size_t capacity;
    struct mistake *mistake;
    /* A client's state, were it to run the steps so far. */
    uint64_t outstanding[LANES];
    bool departed, exited;
};

__attribute__((format(printf, 3, 4))) static bool fail(const struct parser *parser, size_t line,
                                                       const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(parser->mistake->text, sizeof parser->mistake->text, format, args);
    va_end(args);
    parser->mistake->line = line;
    return false;
}

static size_t line_at(const struct parser *parser, const char *place)
{
    size_t line = parser->line;
    for (const char *c = parser->at; c < place; c++)
        line += *c == '\n' || (*c == '\r' && (c + 1 == parser->end || c[1] != '\n'));
    return line;
}

static void move_to(struct parser *parser, const char *place)
{
    parser->line = line_at(parser, place);
    parser->at = place;
}

/* Skips white space, and gives the next byte or EOF. */
static int peek(struct parser *parser)
{
    const char *c = parser->at;
    while (c < parser->end && isspace((unsigned char)*c))
        c++;
    move_to(parser, c);
    return c < parser->end ? (unsigned char)*c : EOF;
}

static bool take(struct parser *parser, int byte)
{
    const bool found = peek(parser) == byte;
    parser->at += found;
    return found;
}

/* A comment may span lines, which a JSON string may not, so jansson cannot parse it. */
static bool skip_comments(struct parser *parser)
{
    while (take(parser, '"')) {
        const char *c = parser->at;
        while (c < parser->end && *c != '"')
            c += *c == '\\' && c + 1 < parser->end ? 2 : 1;
        if (c == parser->end)
            return fail(parser, parser->line, "the comment that starts here has no closing quote");
        move_to(parser, c + 1);
    }
    return true;
}

static const char *skip_space(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static bool is_word(const char *text, const char *word)
{
    text = skip_space(text);
    return strncasecmp(text, word, strlen(word)) == 0 && !*skip_space(text + strlen(word));
}

static bool is_size(enum key key)
{
    return key == KEY_SIZE || key == KEY_OFFSET;
}

static bool read_number(const json_t *value, enum key key, uint64_t *number)
{
    if (json_is_integer(value)) {
        *number = (uint64_t)json_integer_value(value);
    } else if (json_is_real(value)) {
        const double real = json_real_value(value);
        if (!(real >= 0 && real < 0x1p53) || real != (double)(uint64_t)real)
            return false;
        *number = (uint64_t)real;
    } else if (json_is_string(value) && is_size(key)) {
        if (!cli_read_size(json_string_value(value), number))
            return false;
    } else {
        const char *const text = json_is_string(value) ? skip_space(json_string_value(value)) : "";
        char *rest;
        *number = strtoull(text, &rest, 10);
        if (!isdigit((unsigned char)*text) || *skip_space(rest))
            return false;
    }
    return *number <= key_limits[key];
}

static bool read_operation(const struct parser *parser, size_t line, const json_t *value,
                           struct step *step)
{
    if (!json_is_string(value))
        return fail(parser, line, "\"op\" must be a name in quotes, such as \"msg_req\"");
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
        if (is_word(json_string_value(value), operations[i].name)) {
            step->name = operations[i].name;
            step->action = operations[i].action;
            step->kind = operations[i].kind;
            return true;
        }
    }
    return fail(parser, line, "unknown operation \"%.40s\"; --help lists them",
                json_string_value(value));
}

/* jansson does not record where a key was, so this searches the step's text for it. */
static size_t line_of_key(const struct parser *parser, size_t step_len, const char *key)
{
    char quoted[64];
    snprintf(quoted, sizeof quoted, "\"%s\"", key);
    const char *const place = memmem(parser->at, step_len, quoted, strlen(quoted));
    return line_at(parser, place ? place : parser->at);
}

static bool read_keys(const struct parser *parser, json_t *object, size_t len, struct step *step)
{
    uint64_t *const fields[KEYS] = {NULL, &step->size, &step->offset, &step->ms, &step->count};
    bool seen[KEYS] = {0};
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item)) {
        const char *const name = json_object_iter_key(item);
        const json_t *const value = json_object_iter_value(item);
        const size_t line = line_of_key(parser, len, name);
        enum key key = KEY_OP;
        while (key < KEYS && !is_word(name, key_names[key]))
            key++;
        if (key == KEYS)
            return fail(parser, line, "unknown key \"%.40s\"; use op, size, offset, ms or count",
                        name);
        if (seen[key])
            return fail(parser, line, "\"%s\" is given twice", key_names[key]);
        seen[key] = true;
        if (key == KEY_OP && !read_operation(parser, line, value, step))
            return false;
        if (key != KEY_OP && !read_number(value, key, fields[key]))
            return fail(parser, line, "\"%s\" must be a whole number from 0 to %" PRIu64 "%s",
                        key_names[key], key_limits[key],
                        is_size(key) ? ", or a size such as \"1.5M\"" : "");
    }
    if (!seen[KEY_OP])
        return fail(parser, step->line, "this step has no \"op\"");
    if (seen[KEY_MS] && step->action != DO_SLEEP)
        return fail(parser, step->line, "\"ms\" is only for sleep, not for %s", step->name);
    if (seen[KEY_SIZE] && step->action == DO_SLEEP)
        return fail(parser, step->line, "sleep takes \"ms\", not \"size\"");
    return true;
}

static bool check_request(struct parser *parser, const struct step *step)
{
    const struct request request = {.kind = step->kind, .size = step->size, .offset = step->offset};
    const char *const fault = request_check(&request);
    if (fault)
        return fail(parser, step->line, "%s: %s", step->name, fault);
    if (parser->departed)
        return fail(parser, step->line, "%s comes after goodbye: say hello first", step->name);
    uint64_t total = step->count;
    for (enum lane lane = 0; lane < LANES; lane++)
        total += parser->outstanding[lane];
    if (total > MAX_OUTSTANDING)
        return fail(parser, step->line, "more than %d requests would be outstanding",
                    MAX_OUTSTANDING);
    parser->outstanding[lane_of(step->kind)] += step->count;
    return true;
}

static bool check_order(struct parser *parser, const struct step *step)
{
    uint64_t *const outstanding = &parser->outstanding[lane_of(step->kind)];
    if (parser->exited || !step->count)
        return true;
    switch (step->action) {
    case DO_REQUEST:
        return check_request(parser, step);
    case DO_RESPONSE:
        if (step->count > *outstanding)
            return fail(parser, step->line,
                        "%s would wait for ever: it takes %" PRIu64 ", and %" PRIu64
                        " %s requests are outstanding",
                        step->name, step->count, *outstanding, lane_name(lane_of(step->kind)));
        *outstanding -= step->count;
        break;
    case DO_GOODBYE:
        memset(parser->outstanding, 0, sizeof parser->outstanding);
        parser->departed = true;
        break;
    case DO_HELLO:
        parser->departed = false;
        break;
    default:
        parser->exited = step->action == DO_EXIT;
    }
    return true;
}

static bool append(struct parser *parser, const struct step *step)
{
    if (parser->script.count == parser->capacity) {
        parser->capacity = parser->capacity * 2 + 16;
        struct step *const steps = realloc(parser->script.steps, parser->capacity * sizeof *steps);
        if (!steps)
            return fail(parser, step->line, "out of memory");
        parser->script.steps = steps;
    }
    parser->script.steps[parser->script.count++] = *step;
    return true;
}

/* Each step goes to jansson by itself, so that its line is known. */
static bool read_step(struct parser *parser)
{
    if (peek(parser) != '{')
        return fail(parser, parser->line, "expected a step, such as {\"op\": \"noop\"}, or ']'");
    /* With room for one more UTF-8 character, jansson passes the limit only if the step does. */
    const size_t rest = (size_t)(parser->end - parser->at), window = MAX_STEP_SIZE + 4;
    json_error_t error;
    json_t *const object = json_loadb(parser->at, rest < window ? rest : window,
                                      JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    const size_t len = error.position > 0 ? (size_t)error.position : 1;
    if (len > MAX_STEP_SIZE) {
        json_decref(object);
        return fail(parser, parser->line, "the step that starts here is longer than 64 KiB");
    }
    /* jansson gives no text when an allocation fails. */
    if (!object)
        return fail(parser, line_at(parser, parser->at + len - 1), "%s",
                    error.text[0] ? error.text : "out of memory");
    struct step step = {.count = 1, .line = parser->line};
    const bool good = read_keys(parser, object, len, &step);
    json_decref(object);
    move_to(parser, parser->at + len);
    return good && check_order(parser, &step) && append(parser, &step);
}

static bool read_steps(struct parser *parser)
{
    if (!skip_comments(parser))
        return false;
    if (peek(parser) == EOF)
        return fail(parser, parser->line, "the file has no list of steps");
    if (!take(parser, '['))
        return fail(parser, parser->line, "expected '[', or a comment in double quotes before it");
    while (!take(parser, ']')) {
        if (!read_step(parser))
            return false;
        const size_t line = parser->line;
        if (!take(parser, ',') && peek(parser) != ']')
            return fail(parser, line, "expected ',' or ']' after this step");
    }
    if (!parser->script.count)
        return fail(parser, parser->line, "the list has no steps");
    return peek(parser) == EOF || fail(parser, parser->line, "text follows the closing ']'");
}

/* Nothing outside ASCII means anything here, so UTF-16 needs no real conversion. */
static char *narrow(const unsigned char *bytes, size_t units, bool big_endian)
{
    char *const text = malloc(units + 1);
    for (size_t i = 0; text && i < units; i++) {
        const unsigned char low = bytes[2 * i + big_endian], high = bytes[2 * i + !big_endian];
        text[i] = (char)(high || low > 0x7f ? '?' : low);
    }
    return text;
}

bool control_parse(const char *text, size_t len, struct script *script, struct mistake *mistake)
{
    struct parser parser = {.at = text, .end = text + len, .line = 1, .mistake = mistake};
    char *narrowed = NULL;
    if (len > MAX_CONTROL_SIZE)
        return fail(&parser, 1, "the file is larger than 16 MiB");
    if (len >= 3 && !memcmp(text, "\xef\xbb\xbf", 3))
        parser.at += 3;
    if (len >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))) {
        narrowed = narrow((const unsigned char *)text + 2, len / 2 - 1, text[0] == '\xfe');
        if (!narrowed)
            return fail(&parser, 1, "out of memory");
        parser.at = narrowed;
        parser.end = narrowed + (len / 2 - 1);
    }
    const bool good = read_steps(&parser);
    free(narrowed);
    if (good)
        *script = parser.script;
    else
        free(parser.script.steps);
    return good;
}
