pindown_test(cache LIBS test-recorder
             SOURCES adapters.c arenas.c arguments.c children.c device_hits.c domains.c fast_hits.c
                     hits.c inspect.c invalidate.c limits.c lists.c mapping_kinds.c overlaps.c
                     requests.c rights.c settings.c shortages.c side_effects.c threads.c together.c
                     warnings.c)
pindown_test(invariants SOURCES corruptions.c ../../support/recorder.c LIBS pindown-testing test-host)

if(NOT TARGET test-pinned)
  return()
endif()

pindown_test(device SOURCES device_memory.c LIBS test-pinned)

pindown_test(shared-memory SOURCES shared_memory.c LIBS test-fixture)
pindown_test(idle-at-fork SOURCES idle_at_fork.c LIBS test-fixture)
pindown_test(lock-limit SOURCES lock_limit.c LIBS test-host test-pinned)

pindown_hazard_tests(deadlock fork running_out ranges)
# io_uring's lock limit is shared by all of a user's processes, and these cases set a small one.
set_tests_properties(hazards-running-out PROPERTIES RUN_SERIAL ON)

add_test(NAME hazards-fork-in-full COMMAND test-hazards-fork two_hundred)
add_test(NAME hazards-running-out-in-full COMMAND test-hazards-running-out 64_registrations)
set_tests_properties(hazards-fork-in-full hazards-running-out-in-full
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS all)
