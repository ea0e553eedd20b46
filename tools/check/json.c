/* SPDX-License-Identifier: MIT */
#include "json.h"

#include "cli.h"
#include "report.h"

json_t *report_json_new(int status)
{
    static const char *const results[] = {
        [CLI_OK] = "passed", [CLI_FAILED] = "failed", [CHECK_NO_CLAIM] = "no claim"};
    return json_pack("{s:s, s:s}", "version", pindown_version(), "result", results[status]);
}

json_t *report_json_text(const char *text)
{
    if (!*text)
        return json_null();
    json_t *const valid = json_string(text);
    if (valid)
        return valid;
    char ascii[TEXT_BYTES];
    snprintf(ascii, sizeof ascii, "%s", text);
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    return json_string(ascii);
}

int report_json_print(json_t *root)
{
    if (!root)
        return cli_error("no memory for the report");
    json_dumpf(root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(root);
    return CLI_OK;
}
