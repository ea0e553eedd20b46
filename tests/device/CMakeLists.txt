if(TARGET test-pinned)
  pindown_test(device SOURCES identity.c LIBS test-pinned)
endif()
