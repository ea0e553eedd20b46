/* SPDX-License-Identifier: MIT */
/* Fuzzes how the commands read numbers, and how they print text that they do not trust. */
#include "cli.h"
#include "support/fuzz.h"

#include <ctype.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

static void as_a_number(const char *text)
{
    static const char prefixes[] = "KMGTPE";
    const char *const first_letter = strpbrk(text, "kKmMgGtTpPeE");
    unsigned __int128 expected = strtoull(text, NULL, 10);
    uint64_t count = 0, size = 0;
    const bool is_count = cli_parse_count("--count", text, 1, UINT64_MAX - 1, &count) == CLI_OK;
    const bool is_size = cli_parse_size("--size", text, 1, UINT64_MAX - 1, &size) == CLI_OK;
    REQUIRE(count == (is_count ? expected : 0));
    REQUIRE(!is_count || (is_size && text[strspn(text, "0123456789 \t\r\n")] == '\0'));
    const long shift =
        first_letter ? 10 * (strchr(prefixes, toupper(*first_letter)) - prefixes + 1) : 0;
    if (!is_size || !strchr(text, '.')) {
        REQUIRE(size == (is_size ? expected << shift : 0));
        return;
    }
    /* The size is rounded down, and the long double may be off in its last place. */
    const long double exact = strtold(text, NULL) * (long double)(UINT64_C(1) << shift);
    REQUIRE(shift && size >> shift == expected && size <= exact + 2 && size >= exact - 3);
}

/* libc must read the output as UTF-8 with no control character. */
static void as_text(const char *text)
{
    char *printed;
    size_t length;
    FILE *const out = open_memstream(&printed, &length);
    REQUIRE(out != NULL);
    cli_print_text(out, text);
    fclose(out);
    REQUIRE(strstr(printed, "\\x") || strcmp(printed, text) == 0);
    for (size_t at = 0, step; at < length; at += step) {
        wchar_t code;
        step = mbrtowc(&code, printed + at, length - at, &(mbstate_t){0});
        REQUIRE(step >= 1 && step <= 4 && code >= ' ' && (code < 0x7f || code >= 0xa0));
    }
    free(printed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool ready;
    ready = ready || setlocale(LC_CTYPE, "C.UTF-8");
    REQUIRE(ready);
    char *const text = strndup(size ? (const char *)data : "", size);
    REQUIRE(text != NULL);
    as_a_number(text);
    as_text(text);
    free(text);
    return 0;
}
