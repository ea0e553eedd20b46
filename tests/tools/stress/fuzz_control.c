/* SPDX-License-Identifier: MIT */
/* Fuzzes the parser of control files. */
#include "control.h"
#include "support/fuzz.h"

/* These are the properties that a client relies on when it runs a script. */
static void check_script(const struct script *script)
{
    uint64_t outstanding[LANES] = {0};
    bool connected = true;
    for (const struct step *step = script->steps; step < script->steps + script->count; step++) {
        const enum lane lane = lane_of(step->kind);
        if (!step->count)
            continue;
        if (step->action == DO_EXIT)
            return;
        if (step->action == DO_REQUEST) {
            REQUIRE(connected && step->size <= MAX_PAYLOAD);
            REQUIRE(!is_rma(step->kind) || step->size + step->offset <= MAX_PAYLOAD);
            REQUIRE((outstanding[lane] += step->count) <= MAX_OUTSTANDING);
        } else if (step->action == DO_RESPONSE) {
            REQUIRE(connected && outstanding[lane] >= step->count);
            outstanding[lane] -= step->count;
        } else if (step->action == DO_GOODBYE) {
            for (enum lane each = 0; each < LANES; each++)
                outstanding[each] = 0;
        }
        connected = step->action == DO_HELLO || (connected && step->action != DO_GOODBYE);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script;
    struct mistake mistake = {0};
    if (control_parse((const char *)data, size, &script, &mistake)) {
        REQUIRE(script.count > 0);
        check_script(&script);
        free(script.steps);
    } else {
        REQUIRE(mistake.line >= 1 && mistake.line <= size + 1 && mistake.text[0]);
    }
    return 0;
}
