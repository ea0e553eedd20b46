# Explains failed registrations. The tracer gathers the facts, and the command puts them in words.
set(tracer cgroup.c lines.c lock_limit.c memory.c rows.c uring.c verbs.c)
list(TRANSFORM tracer PREPEND ../preload/failures/)
target_sources(pindown-preload PRIVATE ${tracer})
target_sources(run-report PRIVATE json.c text.c wording.c)
