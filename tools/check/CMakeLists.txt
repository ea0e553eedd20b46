pindown_need("pindown check" found liburing>=0.7 jansson)
if(NOT TARGET pindown-uring)
  return()
endif()

add_library(check-plugin MODULE ways/plugin.c)
target_include_directories(check-plugin PRIVATE . ${PROJECT_SOURCE_DIR}/include)
set_target_properties(check-plugin PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PINDOWN_HELPER_DIR})
install(TARGETS check-plugin DESTINATION ${PINDOWN_HELPER_DIR})

# The tests use this too. They choose between the shared libraries and the static ones.
add_library(check-ways STATIC device.c device_uring.c ways/advice.c ways/heap.c ways/mappings.c
            ways/raw.c ways/runtime.c ways/shared.c ways/threads.c ways/trial.c)
target_include_directories(check-ways PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(check-ways PUBLIC PkgConfig::liburing Threads::Threads ${CMAKE_DL_LIBS})
# The ways count on every malloc and free that they make.
target_compile_options(check-ways PRIVATE -fno-builtin-malloc -fno-builtin-free)
add_dependencies(check-ways check-plugin)

if(found)
  add_library(check-table STATIC check.c isolate.c report.c report_json.c report_text.c survey.c)
  target_link_libraries(check-table PUBLIC check-ways pindown-cli pindown-uring
                        PRIVATE PkgConfig::jansson)
  target_sources(pindown-command PRIVATE main.c)
  target_link_libraries(pindown-command PRIVATE check-table)
endif()
