/* SPDX-License-Identifier: MIT */
/* Fuzzes the parsers of the PINDOWN_ environment variables. */
#include "os/settings.h"
#include "support/fuzz.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <string.h>
#include <strings.h>

/* Parses an accepted amount with libc, for comparison. */
static long double reference_amount(const char *text)
{
    char digits[256] = "";
    text += strspn(text, " \t\r\n");
    const size_t length = strspn(text, "0123456789.");
    memcpy(digits, text, length);
    long double value = strtold(digits, NULL);
    static const char units[] = "kKmMgGtT";
    const char *const unit = strpbrk(text + length, units);
    for (long steps = unit ? (strchr(units, *unit) - units) / 2 + 1 : 0; steps > 0; steps--)
        value *= 1024;
    return value;
}

static void check_refusal(int error)
{
    REQUIRE(error == -EINVAL);
    REQUIRE(strstr(pindown_last_error(), "PINDOWN_FUZZ") != NULL);
    for (const char *c = pindown_last_error(); *c; c++)
        REQUIRE((unsigned char)*c >= ' ' && *c != 0x7f);
}

static void as_an_amount(const char *text, bool bytes, bool blank)
{
    size_t amount = 0;
    const int error = pd_setting_amount("PINDOWN_FUZZ", bytes, &amount);
    if (error)
        check_refusal(error);
    REQUIRE((amount == 0) == (error || blank));
    if (amount && !strcasestr(text, "unlimited")) {
        const long double expected = reference_amount(text), off = expected - (long double)amount;
        REQUIRE(off > -1 - expected / 1e15L && off < 1 + expected / 1e15L);
    }
}

static void as_a_word(const char *text, bool blank)
{
    static const char *const words[] = {"auto", "strict", "off", NULL};
    uint32_t index = UINT32_MAX;
    const int error = pd_setting_word("PINDOWN_FUZZ", words, &index);
    if (error)
        check_refusal(error);
    if (error || blank)
        REQUIRE(index == UINT32_MAX);
    else
        REQUIRE(index < 3 && strcasestr(text, words[index]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* putenv() keeps no copy, so the parser reads this very block, which ends with the value. */
    static const char name[] = "PINDOWN_FUZZ=";
    char *entry;
    if (size > 200 ||
        asprintf(&entry, "%s%.*s", name, (int)size, size ? (const char *)data : "") < 0)
        return 0;
    putenv(entry);
    const char *const text = entry + strlen(name);
    const bool blank = text[strspn(text, " \t\r\n")] == '\0';
    as_an_amount(text, true, blank);
    as_an_amount(text, false, blank);
    as_a_word(text, blank);
    unsetenv("PINDOWN_FUZZ");
    free(entry);
    return 0;
}
