if(NOT TARGET test-pinned)
  return()
endif()

pindown_split_test(interleave SOURCES interleave.c rings.c scheduler.c stage.c
                   LIBS test-pinned-testing)
target_link_options(test-interleave PRIVATE LINKER:--wrap=pd_back_off)
pindown_test(windows SOURCES windows.c cuts.c jumps.c overtaken.c scans.c LIBS test-pinned-testing)
