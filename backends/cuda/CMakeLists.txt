# Only NVIDIA's header is needed: that of a toolkit, or the one under PINDOWN_CUDA_PREFIX.
if(DEFINED ENV{PINDOWN_CUDA_PREFIX})
  set(PINDOWN_CUDA_PREFIX $ENV{PINDOWN_CUDA_PREFIX} CACHE PATH "Where cuda.h is installed" FORCE)
endif()
option(PINDOWN_CUDA "Build pindown-cuda, if cuda.h is found" ON)
set(version)
if(PINDOWN_CUDA)
  find_path(headers cuda.h HINTS ${PINDOWN_CUDA_PREFIX} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda PATH_SUFFIXES include targets/x86_64-linux/include NO_CACHE)
endif()
if(headers)
  file(STRINGS ${headers}/cuda.h version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${version}")
endif()
if(NOT version GREATER_EQUAL 12010) # for cuCtxSetFlags()
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "pindown-cuda (needs cuda.h 12.1 or later)")
  return()
endif()

add_library(cuda-header INTERFACE IMPORTED GLOBAL)
target_include_directories(cuda-header INTERFACE ${headers})

pindown_library(pindown-cuda DESCRIPTION "pindown for the memory of NVIDIA's GPUs"
  HEADERS cuda.h
  SOURCES adapter.c driver.c query.c sample.c self_test.c setup.c ucx.c
  USES pindown)
target_link_libraries(pindown-cuda-objects PRIVATE cuda-header)
target_link_libraries(pindown-cuda PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(pindown-cuda-static PUBLIC ${CMAKE_DL_LIBS})
