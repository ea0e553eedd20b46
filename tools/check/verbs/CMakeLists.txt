# The examples and the tests use this connection too. It does not need pindown.
if(TARGET pindown-verbs)
  add_library(loopback STATIC loopback.c)
  target_include_directories(loopback PUBLIC .)
  target_link_libraries(loopback PUBLIC PkgConfig::libibverbs)
endif()

pindown_need("pindown check --device" found libibverbs>=1.13)
if(NOT found OR NOT TARGET check-scenarios)
  return()
endif()

add_library(check-verbs STATIC device_verbs.c)
target_include_directories(check-verbs PUBLIC .)
target_link_libraries(check-verbs PUBLIC check-scenarios pindown-uring pindown-verbs PRIVATE loopback)

if(TARGET check-table)
  pindown_program(pindown-check-verbs ${PINDOWN_HELPER_DIR} SOURCES main.c
                  LIBS check-table check-verbs)
endif()
