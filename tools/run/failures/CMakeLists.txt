# Explains failed registrations. The tracer gathers the facts, and the command puts them in words.
target_sources(pindown-preload PRIVATE ../preload/failures/rows.c ../preload/failures/uring.c
               ../preload/failures/verbs.c)
target_sources(run-report PRIVATE json.c text.c)
