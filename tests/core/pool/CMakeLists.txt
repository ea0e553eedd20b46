if(NOT TARGET pindown)
  return()
endif()

pindown_test(pool SOURCES allocation.c corruptions.c faults.c LIBS pindown-testing)
target_link_options(test-pool PRIVATE LINKER:--wrap=calloc,--wrap=free,--wrap=pthread_atfork)
if(TARGET test-pinned)
  pindown_test(pool-caching SOURCES caching.c LIBS test-pinned)
endif()
