set(library ${PROJECT_SOURCE_DIR}/fabric)

# The link layer does no I/O, so its test needs no libfabric.
file(GLOB link_layer CONFIGURE_DEPENDS ${library}/link/*.c)
pindown_test(fabric-link SOURCES link.c link_network.c ${link_layer} ${library}/base/wire.c
             LIBS pindown)
target_include_directories(test-fabric-link PRIVATE ${library})

if(NOT TARGET pindown-fabric)
  return()
endif()

pindown_test(fabric
  SOURCES pair.c endpoints.c failures.c files.c formats.c gpu.c messages.c pools.c regions.c
          bad_packets.c file_locks.c memory_rights.c threads.c blocks.c cancel.c neighbours.c
          pipeline.c
          ${library}/base/address.c ${library}/base/wire.c
  LIBS pindown-fabric test-gpu-buffers test-netns TIMEOUT 600)
if(TARGET pindown-verbs) # for libibverbs' header
  target_sources(test-fabric PRIVATE providers.c)
endif()
target_include_directories(test-fabric PRIVATE ${library})
target_compile_definitions(test-fabric PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")

# The library is compiled again, with faults.h in front of its calls.
get_target_property(sources pindown-fabric-objects SOURCES)
list(TRANSFORM sources PREPEND ${library}/)
add_library(fabric-faulty OBJECT ${sources})
target_include_directories(fabric-faulty PRIVATE ${library})
target_compile_options(fabric-faulty PRIVATE -DIN_LIBRARY
                       -include ${CMAKE_CURRENT_SOURCE_DIR}/faults.h)
target_link_libraries(fabric-faulty PUBLIC pindown pindown-libfabric PkgConfig::libfabric
                      PkgConfig::libpmem)
set_target_properties(fabric-faulty PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
pindown_test(fabric-faults SOURCES faults.c pair.c LIBS fabric-faulty test-netns LABELS all
             TIMEOUT 900)

add_test(NAME fabric-log COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replicated-log
         $<TARGET_FILE:example-replicated-log>)
set_tests_properties(fabric-log PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

set(cases $<TARGET_FILE:test-fabric>)
set(second ${PROJECT_SOURCE_DIR}/tests/support/with-libfabric2)
add_test(NAME fabric-2 COMMAND ${second} ${cases})
add_test(NAME fabric-faults-2 COMMAND ${second} $<TARGET_FILE:test-fabric-faults> once)
add_test(NAME fabric-full-size COMMAND env TEST_FULL_SIZE=1 ${cases} threads_serve gibibyte)
set_tests_properties(fabric-2 fabric-faults-2 fabric-full-size PROPERTIES SKIP_RETURN_CODE 77
                     TIMEOUT 900 LABELS all)
pindown_rdma_test(fabric-verbs TWO_CORES TIMEOUT 1200 OPTIONS --disk disk.img --pmem pmem.img
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-verbs ${cases} $<TARGET_FILE:example-replicated-log>)

foreach(format address descriptor packet)
  pindown_fuzz(fabric-${format} CORE INCLUDES ${library}
    SOURCES fuzz_${format}.c ${library}/base/address.c ${library}/base/wire.c
    CORPUS ${CMAKE_CURRENT_SOURCE_DIR}/samples/${format})
endforeach()
