find_package(Python3 QUIET COMPONENTS Interpreter)
set(programs bench-rows)
set(arguments --pindown $<TARGET_FILE:bench-rows>)

add_executable(bench-rows rows.c)
target_link_libraries(bench-rows PRIVATE pindown Threads::Threads)

# UCX is only ever the yardstick: the system's, or the one under PINDOWN_UCX_PREFIX.
set(prefix $ENV{PINDOWN_UCX_PREFIX})
find_path(ucx_headers ucs/memory/rcache.h HINTS ${prefix}/include NO_CACHE)
find_library(ucs ucs HINTS ${prefix}/lib NO_CACHE)
find_library(ucm ucm HINTS ${prefix}/lib NO_CACHE)
if(ucx_headers AND ucs AND ucm)
  file(STRINGS ${ucx_headers}/ucs/memory/rcache.h has_merge REGEX "\\(\\*merge\\)")
  file(STRINGS ${ucx_headers}/ucs/memory/rcache.h has_lru_lock REGEX "FLAG_NEED_LRU_LOCK")
  file(STRINGS ${ucx_headers}/ucp/api/ucp_version.h ucx_version REGEX "UCP_API_M[AI][JN]OR +[0-9]")
  string(REGEX MATCHALL "[0-9]+" ucx_version "${ucx_version}")
  list(JOIN ucx_version . ucx_version)
  string(COMPARE NOTEQUAL "${has_merge}" "" has_merge)
  string(COMPARE NOTEQUAL "${has_lru_lock}" "" has_lru_lock)

  add_executable(bench-rows-ucx rows.c)
  target_compile_definitions(bench-rows-ucx PRIVATE SUBJECT_UCX UCX_HAS_MERGE=${has_merge}
                             UCX_HAS_LRU_LOCK=${has_lru_lock})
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
