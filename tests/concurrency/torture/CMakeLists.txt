if(NOT TARGET test-pinned)
  return()
endif()

add_library(torture STATIC torture.c buffer.c gpu.c peer.c)
target_link_libraries(torture PUBLIC check-scenarios test-harness)
pindown_test(torture SOURCES release_build.c LIBS torture test-pinned)
pindown_test(torture-delayed SOURCES delayed.c LIBS torture test-pinned-testing LABELS all TIMEOUT 900)
pindown_test(blind-spots SOURCES blind_spots.c LIBS test-pinned test-host)
