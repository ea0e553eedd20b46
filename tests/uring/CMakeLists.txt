if(TARGET pindown-uring)
  pindown_test(uring SOURCES uring.c LIBS pindown-uring)
endif()
