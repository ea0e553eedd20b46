/* SPDX-License-Identifier: MIT */
/* Tests the defaults that come from the PINDOWN_ environment variables. */
#include "recorder.h"

#include <stdlib.h>

static int open_with(const char *variable, const char *value)
{
    CHECK_OK(pindown_close(cache));
    cache = NULL;
    CHECK_EQ(setenv(variable, value, 1), 0);
    return try_open();
}

static uint32_t monitor_in_force(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    return info.monitor;
}

TEST(sizes_are_read_whatever_the_case_and_spacing)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {
        {"65536", 65536},          {"64k", 65536},
        {"512M", 512 << 20},       {"2 GiB", UINT64_C(2) << 30},
        {" 3 mb\t", 3 << 20},      {"1.5G", 3 << 29},
        {"1T", UINT64_C(1) << 40}, {"0131072", 131072},
        {"unlimited", SIZE_MAX},   {" UNLIMITED\r\n", SIZE_MAX},
    };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        CHECK_OK(open_with("PINDOWN_MAX_BYTES", sizes[i].text));
        CHECK_EQ(stats().max_bytes, sizes[i].bytes);
    }
}

TEST(a_region_limit_from_the_environment_is_enforced)
{
    CHECK_OK(open_with("PINDOWN_MAX_REGIONS", " 1 "));
    hold(map_pages(1), page, 0);
    struct pindown_ref *ref;
    CHECK_EQ(try_get(map_pages(1), page, 0, 0, &ref), -ENOSPC);
}

TEST(a_monitor_is_named_in_any_case)
{
    CHECK_OK(open_with("PINDOWN_MONITOR", " Disabled "));
    CHECK_EQ(monitor_in_force(), PINDOWN_MONITOR_DISABLED);
    CHECK_OK(open_with("PINDOWN_MONITOR", "MANUAL"));
    CHECK_EQ(monitor_in_force(), PINDOWN_MONITOR_MANUAL);
}

TEST(a_blank_variable_is_an_unset_one)
{
    CHECK_OK(try_open());
    const struct pindown_stats unset = stats();
    const uint32_t monitor = monitor_in_force();
    CHECK_OK(open_with("PINDOWN_MAX_BYTES", ""));
    CHECK_OK(open_with("PINDOWN_MAX_REGIONS", " "));
    CHECK_OK(open_with("PINDOWN_MONITOR", ""));
    CHECK(stats().max_bytes == unset.max_bytes && stats().max_regions == unset.max_regions);
    CHECK_EQ(monitor_in_force(), monitor);
}

static void check_refused(const char *variable, const char *takes, const char *const *values)
{
    for (; *values; values++) {
        CHECK_FAILS(open_with(variable, *values), -EINVAL, variable);
        CHECK(strstr(pindown_last_error(), takes) && !strchr(pindown_last_error(), '\033'));
    }
    CHECK_EQ(unsetenv(variable), 0);
}

TEST(a_bad_value_names_the_variable_and_what_it_takes)
{
    static char endless[5000];
    memset(endless, '9', sizeof endless - 1);
    check_refused("PINDOWN_MAX_BYTES", "512M",
                  (const char *[]){"lots", "-1", "0", "5X", "1 G 2", "M", "0x10", "1e9", "1,5G",
                                   "18446744073709551616", "99999999T", "\033[2J", endless, NULL});
    check_refused("PINDOWN_MAX_REGIONS", "number", (const char *[]){"1.5", "-3", "1 2", "0", NULL});
    check_refused("PINDOWN_MONITOR", "memhooks",
                  (const char *[]){"uffd", "auto,strict", "1", NULL});
    check_refused("PINDOWN_LOG", "debug", (const char *[]){"loud", NULL});
}

TEST(options_override_the_environment)
{
    setenv("PINDOWN_MAX_BYTES", "1M", 1);
    setenv("PINDOWN_MAX_REGIONS", "5", 1);
    recorder.options.max_bytes = SIZE_MAX;
    recorder.options.max_regions = 9;
    recorder.options.monitor = PINDOWN_MONITOR_MANUAL;
    CHECK_OK(open_with("PINDOWN_MONITOR", "disabled"));
    CHECK(stats().max_bytes == SIZE_MAX && stats().max_regions == 9);
    CHECK_EQ(monitor_in_force(), PINDOWN_MONITOR_MANUAL);
}
