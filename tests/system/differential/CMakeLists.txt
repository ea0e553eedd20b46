if(NOT TARGET test-pinned)
  return()
endif()

pindown_test(differential SOURCES differential.c program.c LIBS test-host test-pinned)
# io_uring's lock limit is shared by all of a user's processes, and only root can take a new user.
set_tests_properties(differential PROPERTIES RUN_SERIAL ON)
