if(NOT TARGET test-pinned)
  return()
endif()

pindown_split_test(interleave SOURCES interleave.c race.c rings.c scheduler.c
                   LIBS test-pinned-testing)
target_link_options(test-interleave PRIVATE LINKER:--wrap=pd_back_off)
pindown_test(windows SOURCES windows.c interrupted_hooks.c late_gets.c late_notifications.c scans.c
             stopped_at_fork.c uffd_record.c ../../support/recorder.c
             LIBS test-host test-pinned-testing)
