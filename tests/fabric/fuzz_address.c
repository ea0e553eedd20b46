/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the address parser: what it accepts must print as an address that reads back the same. No
 * name is looked up.
 */
#include "base/address.h"
#include "support/fuzz.h"

#include <errno.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *const text = strndup((const char *)data, size);
    union pd_address first, second;
    const int error = pd_address_read(text, false, &first);
    free(text);
    if (error) {
        REQUIRE(error == -EINVAL && strstr(pindown_last_error(), "address"));
        return 0;
    }
    struct pindown_address printed;
    pd_address_describe(&first, &printed);
    REQUIRE(pd_address_read(printed.text, false, &second) == 0);
    REQUIRE(pd_address_equal(&first, &second));
    return 0;
}
