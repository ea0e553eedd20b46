/* SPDX-License-Identifier: MIT */
/*
 * Validates SysV and file memory, which the userfaultfd does not take, by asking the kernel whether
 * the same file is still mapped at the same offset. That sees an unmap that was made without libc.
 */
#include "monitor/hooks/hooks.h"
#include "monitor/sync.h"
#include "monitor/validate.h"

static bool accepts(const struct pd_candidate *candidate, uint64_t *identity)
{
    const struct pd_survey *const survey = candidate->survey;
    if (!candidate->trusted || survey->kinds & PD_VMA_ANONYMOUS)
        return false;
    /* A cache would make its gets slower than none. A watcher has no choice. */
    if (candidate->client->is_cache && !pd_survey_is_cheap(survey->lines, survey->asked))
        return false;
    /* Only a hook sees madvise() drop a private copy of a file's page. "strict" trusts no hook. */
    if (survey->kinds & PD_VMA_PRIVATE_FILE &&
        (!(candidate->uses & PINDOWN_USES_HOOKS) ||
         candidate->client->monitor == PINDOWN_MONITOR_STRICT))
        return false;
    *identity = survey->identity;
    return true;
}

static bool validate(const struct pd_client *client, const struct pd_use *use)
{
    /*
     * SysV memory that is cached by default, and private file memory, were accepted because hooks
     * see their releases. They are hits only while the hooks still work.
     */
    if (use->for_hit && client->uses & PINDOWN_USES_HOOKS &&
        !(use->state.opt_in && use->state.aliased)) {
        pd_hooks_audit();
        if (!(pd_client_uses(client) & PINDOWN_USES_HOOKS))
            return false;
    }
    struct pd_survey survey;
    return pd_survey_take(pd_pages(use->span.start, pd_span_len(use->span)), &survey) &&
           survey.identity == use->identity;
}

const struct pd_validator pd_by_mapping = {
    .accepts = accepts,
    .validate = validate,
    .warning = "each hit on SysV or file memory makes a system call, since userfaultfd cannot "
               "monitor it; use private memory or a memfd, or set PINDOWN_MONITOR=memhooks"};
