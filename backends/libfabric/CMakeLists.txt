pindown_need(pindown-libfabric have_libfabric libfabric>=1.15)
if(NOT have_libfabric OR NOT TARGET pindown)
  return()
endif()

pindown_library(pindown-libfabric
  DESCRIPTION "pindown for libfabric: a cache over a domain, and a monitor for its own"
  HEADERS libfabric.h
  SOURCES cache.c follow.c import.c probe.c ranges.c region.c report.c tables.c traits.c
  USES pindown
  MODULES libfabric)
