cmake_minimum_required(VERSION 3.21)

set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS include/pindown/pindown.h)
file(STRINGS include/pindown/pindown.h version REGEX "define PINDOWN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(pindown VERSION ${version} LANGUAGES C
        DESCRIPTION "A registration cache that is never stale")

option(PINDOWN_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(PINDOWN_WERROR "Treat warnings as errors" OFF)

include(cmake/parts.cmake)

foreach(folder src backends/uring backends/verbs backends/libfabric backends/cuda fabric tools man)
  add_subdirectory(${folder})
endforeach()
include(cmake/install.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/packages.cmake)
endif()

if(PINDOWN_BUILD_TESTS OR PINDOWN_PYTHON_INCLUDE)
  add_subdirectory(python)
endif()
if(PINDOWN_BUILD_TESTS)
  enable_testing()
  foreach(folder examples bench tests)
    add_subdirectory(${folder})
  endforeach()
  set_property(DIRECTORY bench PROPERTY LABELS bench)
endif()

pindown_report_left_out()
