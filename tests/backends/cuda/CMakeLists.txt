if(NOT TARGET pindown-cuda)
  return()
endif()

add_library(cuda-standin SHARED
            standin/attributes.c standin/contexts.c standin/host.c standin/memory.c)
target_include_directories(cuda-standin PUBLIC ${PROJECT_SOURCE_DIR}/tools/common)
target_link_libraries(cuda-standin PUBLIC cuda-header PRIVATE Threads::Threads)
target_link_options(cuda-standin PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(cuda-standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/standin)

if(TARGET test-pinned)
  # The adapter's objects are linked in, so that the cases can allocate as its self-test does.
  pindown_test(cuda SOURCES attach.c modes.c nic.c
               LIBS test-pinned pindown-cuda-objects cuda-standin ${CMAKE_DL_LIBS})
  target_link_options(test-cuda PRIVATE LINKER:--wrap=access)
endif()
