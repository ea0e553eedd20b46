pindown_need("pindown check --device" found libibverbs>=1.13)
if(NOT found OR NOT TARGET check-ways)
  return()
endif()

add_library(check-verbs STATIC device_verbs.c)
target_include_directories(check-verbs PUBLIC .)
target_link_libraries(check-verbs PUBLIC check-ways pindown-uring pindown-verbs PRIVATE loopback)

if(TARGET check-table)
  pindown_program(pindown-check-verbs ${PINDOWN_HELPER_DIR} SOURCES main.c
                  LIBS check-table check-verbs)
endif()
