/* SPDX-License-Identifier: MIT */
/*
 * The test runner. Each case runs in a process group of its own, under a watchdog. Arguments select
 * the cases whose names contain them, or after a '!' leave them out. TEST_TIME_SCALE multiplies the
 * time limits, for emulators. TEST_LIBC, such as "glibc 2.28", names the C library that must be
 * loaded.
 */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <stdint.h>

struct test_case {
    const char *name;
    void (*run)(int variant);
    const char *const *variants; /* names that end with NULL, or NULL for one run */
    unsigned seconds;
    struct test_case *next;
};

void test_register(struct test_case *test);
_Noreturn void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void test_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The case runs once for each name in the array, and sees the name's index as "variant". */
#define TEST_EACH_FOR(name, names, limit)                                                          \
    static void name(int variant);                                                                 \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct test_case test = {#name, name, names, limit, 0};                             \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void name(__attribute__((unused)) int variant)

#define TEST_EACH(name, names) TEST_EACH_FOR(name, names, 60)
#define TEST_FOR(name, limit) TEST_EACH_FOR(name, 0, limit)
#define TEST(name) TEST_FOR(name, 60)

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_OP(left, op, right)                                                                  \
    do {                                                                                           \
        const intmax_t left_ = (intmax_t)(left), right_ = (intmax_t)(right);                       \
        if (!(left_ op right_))                                                                    \
            FAIL("%s %s %s: %jd against %jd", #left, #op, #right, left_, right_);                  \
    } while (0)
#define CHECK_EQ(left, right) CHECK_OP(left, ==, right)
/* For pindown calls: a failure shows pindown_last_error(). */
#define CHECK_OK(call)                                                                             \
    do {                                                                                           \
        const int result_ = (call);                                                                \
        if (result_ != 0)                                                                          \
            FAIL("%s: %d, %s", #call, result_, pindown_last_error());                              \
    } while (0)

/* A seeded generator (SplitMix64). */
uint64_t test_random(uint64_t *state);

#endif
