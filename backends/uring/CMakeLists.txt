pindown_need("pindown-uring" found liburing>=0.7)
if(found)
  pindown_library(pindown-uring DESCRIPTION "pindown for io_uring's fixed buffers"
                  HEADERS uring.h SOURCES uring.c USES pindown MODULES liburing)
endif()
