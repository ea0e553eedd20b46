pindown_need("the tests of pindown-uring" found liburing>=2.3)
if(found)
  pindown_test(uring SOURCES uring.c LIBS pindown-uring)
endif()
