pindown_need(pindown-fabric have_modules libfabric>=1.15 libpmem)
if(NOT have_modules OR NOT TARGET pindown-libfabric)
  return()
endif()

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.c)
pindown_library(pindown-fabric
  DESCRIPTION "Messages, remote memory and durable remote writes, from and to any buffer"
  HEADERS fabric.h
  SOURCES ${sources}
  USES pindown pindown-libfabric
  MODULES libfabric libpmem)
