pindown_need("pindown check" have_check liburing>=0.7 jansson)

if(TARGET pindown-uring)
  add_library(check-plugin MODULE scenarios/plugin.c)
  set_target_properties(check-plugin PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PINDOWN_HELPER_DIR})
  install(TARGETS check-plugin DESTINATION ${PINDOWN_HELPER_DIR})

  # The tests use this too, so it leaves the choice of shared or static pindown to its user.
  add_library(check-scenarios STATIC
              device.c device_uring.c scenarios/advice.c scenarios/heap.c scenarios/judge.c
              scenarios/list.c scenarios/mappings.c scenarios/memory_calls.c scenarios/raw.c
              scenarios/run.c scenarios/runtime.c scenarios/shared.c scenarios/threads.c)
  target_include_directories(check-scenarios PUBLIC . ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(check-scenarios PUBLIC PkgConfig::liburing Threads::Threads
                        ${CMAKE_DL_LIBS})
  # The compiler must not optimize away any malloc or free that a scenario makes.
  target_compile_options(check-scenarios PRIVATE -fno-builtin-malloc -fno-builtin-free)
  add_dependencies(check-scenarios check-plugin)
endif()

if(have_check AND TARGET check-scenarios)
  add_library(check-table STATIC check.c isolate.c json.c print_json.c print_text.c report.c
              survey.c)
  target_link_libraries(check-table PUBLIC check-scenarios pindown-cli pindown-uring
                        PRIVATE PkgConfig::jansson)
  target_sources(pindown-command PRIVATE main.c)
  target_link_libraries(pindown-command PRIVATE check-table)
endif()

add_subdirectory(gpu)
add_subdirectory(verbs)
