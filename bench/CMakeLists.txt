find_package(Python3 QUIET COMPONENTS Interpreter)
set(programs bench-rows bench-heap)
set(arguments --pindown $<TARGET_FILE:bench-rows> --heap $<TARGET_FILE:bench-heap>)

set(rows rows.c rows_hits.c rows_misses.c rows_threads.c)
set(heap heap.c)
set(device device.c)
foreach(name rows heap device)
  add_executable(bench-${name} ${${name}})
  target_link_libraries(bench-${name} PRIVATE pindown Threads::Threads)
endforeach()

# This only shows that it runs, and that its gets are hits.
add_test(NAME bench-device COMMAND bench-device)
set_tests_properties(bench-device PROPERTIES LABELS all)

# UCX is only ever the yardstick: the system's, or the one under PINDOWN_UCX_PREFIX.
if(DEFINED ENV{PINDOWN_UCX_PREFIX})
  set(PINDOWN_UCX_PREFIX $ENV{PINDOWN_UCX_PREFIX} CACHE PATH "Where UCX is installed" FORCE)
endif()
set(prefix ${PINDOWN_UCX_PREFIX})
find_path(ucx_headers ucs/memory/rcache.h HINTS ${prefix}/include NO_CACHE)
find_library(ucs ucs HINTS ${prefix}/lib NO_CACHE)
find_library(ucm ucm HINTS ${prefix}/lib NO_CACHE)
if(ucx_headers AND ucs AND ucm)
  file(STRINGS ${ucx_headers}/ucp/api/ucp_version.h ucx_version REGEX "UCP_API_M[AI][JN]OR +[0-9]")
  string(REGEX MATCHALL "[0-9]+" ucx_version "${ucx_version}")
  list(JOIN ucx_version . ucx_version)

  add_executable(bench-rows-ucx ${rows})
  target_compile_definitions(bench-rows-ucx PRIVATE SUBJECT_UCX)
  # The cache is not part of UCX's stable interface, so ask its header what it has.
  file(READ ${ucx_headers}/ucs/memory/rcache.h header)
  foreach(feature "MERGE=(*merge)" "LRU_LOCK=NEED_LRU_LOCK" "FIXED_ALIGNMENT=max_alignment")
    string(REPLACE "=" ";" feature "${feature}")
    list(POP_FRONT feature name)
    string(FIND "${header}" "${feature}" found)
    if(found GREATER -1)
      target_compile_definitions(bench-rows-ucx PRIVATE UCX_HAS_${name})
    endif()
  endforeach()
  # pindown's header spares its callers the PLT, so UCX gets the same.
  target_compile_options(bench-rows-ucx PRIVATE -fno-plt)
  target_include_directories(bench-rows-ucx SYSTEM PRIVATE ${ucx_headers})
  target_link_libraries(bench-rows-ucx PRIVATE ${ucs} ${ucm} Threads::Threads)
  list(APPEND programs bench-rows-ucx)
  list(APPEND arguments --ucx $<TARGET_FILE:bench-rows-ucx> --ucx-version ${ucx_version})
else()
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "the benchmark against UCX (needs ucx)")
endif()

file(GLOB more CONFIGURE_DEPENDS *.cmake)
foreach(file ${more})
  include(${file})
endforeach()

if(NOT Python3_FOUND)
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "the benchmark's report (needs python3)")
  return()
endif()
set(python ${Python3_EXECUTABLE} -B)
set(commands COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/compare.py ${arguments})
if(TARGET bench-io)
  list(APPEND commands COMMAND bench-io --json=io.json COMMAND bench-no-cache COMMAND bench-pools)
endif()
if(TARGET bench-fabric)
  list(APPEND commands COMMAND bench-fabric COMMAND bench-blocks)
endif()
if(TARGET bench-link)
  list(APPEND commands COMMAND bench-link --json=link.json)
endif()
if(TARGET pindown-python)
  # The system's Python is the one that has the distribution's NumPy.
  list(APPEND commands COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python
       /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/python_hit.py)
  list(APPEND programs pindown-python)
endif()
if(TARGET bench-preload)
  list(APPEND commands COMMAND ${preload})
endif()
if(TARGET pindown-check-gpu)
  list(APPEND commands COMMAND ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda-standin>
       $<TARGET_FILE:pindown-check-gpu> --way malloc --way remap-swap --way remap-all --way pinned-host)
  list(APPEND programs cuda-standin pindown-check-gpu)
endif()
add_custom_target(bench ${commands} COMMAND bench-device COMMAND bench-eviction --json=eviction.json
                  DEPENDS ${programs} USES_TERMINAL)

# A count belongs to one compiler and its flags; this is the one that CI uses.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION MATCHES "^12\\."
   AND CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64
   AND NOT CMAKE_C_FLAGS)
  add_test(NAME hit-instructions COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/instructions.py
           $<TARGET_FILE:bench-rows> hit-one=84 hit-thousand=84 hit-part=84 slices=84 pools=86
           in-flight-64=97 in-flight-1024=97 shuffled=102 beside-held=105 hand-over=97
           flags=100 identify=134 shared=86 arena=90)
  set_tests_properties(hit-instructions PROPERTIES LABELS all SKIP_RETURN_CODE 77)
endif()
