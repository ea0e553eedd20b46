if(NOT TARGET test-fixture)
  return()
endif()

# An instrumented program, with the library as it ships.
include(CheckCSourceCompiles)
foreach(sanitizer address thread)
  set(CMAKE_REQUIRED_FLAGS -fsanitize=${sanitizer})
  check_c_source_compiles("int main(void) { return 0; }" HAZARDS_HAVE_${sanitizer})
  if(HAZARDS_HAVE_${sanitizer})
    pindown_test(hazards-host-${sanitizer} SOURCES instrumented.c LIBS test-fixture LABELS all)
    target_compile_options(test-hazards-host-${sanitizer} PRIVATE -fsanitize=${sanitizer})
    target_link_options(test-hazards-host-${sanitizer} PRIVATE -fsanitize=${sanitizer})
    # With a quarantine, no address would come back within the test.
    set_tests_properties(hazards-host-${sanitizer} PROPERTIES
                         ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=0)
  endif()
endforeach()
unset(CMAKE_REQUIRED_FLAGS)

add_executable(test-hazards-host instrumented.c)
target_link_libraries(test-hazards-host PRIVATE test-fixture)
add_test(NAME hazards-host-valgrind COMMAND sh -c
         "command -v valgrind || { echo 'skipped: no valgrind'; exit 77; }; exec valgrind -q --error-exitcode=1 \"$0\""
         $<TARGET_FILE:test-hazards-host>)
set_tests_properties(hazards-host-valgrind PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS all)

# The libraries, compiled again under ASan with UBSan, and under TSan. Only GCC's runtimes are set up.
if(NOT TARGET test-faults OR NOT CMAKE_C_COMPILER_ID STREQUAL GNU OR CMAKE_CROSSCOMPILING
   OR CMAKE_C_FLAGS MATCHES -fsanitize)
  return()
endif()

# Makes core-TOOL, as objects and as a libpindown, if the compiler has the tool's runtime.
function(sanitized_core tool flag)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${tool}.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT EXISTS "${runtime}")
    set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "the ${tool} tests (needs lib${tool})")
    return()
  endif()
  get_property(sources GLOBAL PROPERTY PINDOWN_CORE_SOURCES)
  add_library(core-${tool} OBJECT ${sources} shims.c)
  target_compile_options(core-${tool} PRIVATE ${flag} -O1 -fno-sanitize-recover=all)
  target_compile_definitions(core-${tool} PRIVATE PINDOWN_TEST_POINTS)
  target_include_directories(core-${tool} PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src)
  target_link_options(core-${tool} INTERFACE ${flag} LINKER:-z,now
    LINKER:--wrap=pd_hooks_self_test,--wrap=pd_hooks_handle,--wrap=pd_unmap,--wrap=pd_wiped_map
    LINKER:--wrap=pd_check_invariants)

  add_library(core-${tool}-shared MODULE)
  target_link_libraries(core-${tool}-shared PRIVATE core-${tool})
  target_link_options(core-${tool}-shared PRIVATE LINKER:-soname,$<TARGET_SONAME_FILE_NAME:pindown>
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/pindown.map)
  set_target_properties(core-${tool}-shared PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set(${tool}_preload "${runtime} $<TARGET_FILE:core-${tool}-shared>" PARENT_SCOPE)
endfunction()

# Makes LIBRARY-TOOL, which stands in for one of the libraries above the core when it is preloaded.
function(sanitized_library tool library)
  set(copy ${library}-${tool})
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library}-objects SOURCES)
  get_target_property(uses ${library} INTERFACE_LINK_LIBRARIES)
  get_target_property(map ${library} PINDOWN_MAP)
  list(TRANSFORM sources PREPEND ${folder}/)
  add_library(${copy} MODULE ${sources})
  target_compile_options(${copy} PRIVATE $<TARGET_PROPERTY:core-${tool},COMPILE_OPTIONS>)
  target_include_directories(${copy} PRIVATE ${folder})
  target_link_libraries(${copy} PRIVATE ${uses})
  target_link_options(${copy} PRIVATE LINKER:-soname,$<TARGET_SONAME_FILE_NAME:${library}>
                      LINKER:--version-script=${map})
  set_target_properties(${copy} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                        EXPORT_COMPILE_COMMANDS OFF)
  set(${tool}_preload "${${tool}_preload} $<TARGET_FILE:${copy}>" PARENT_SCOPE)
endfunction()

function(sanitized_test name preload program)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run "${preload}"
                                $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS all)
endfunction()

# preloaded(TOOL NAME [CASE...]): test-NAME as it is, with the tool's copy in place of libpindown.
function(preloaded tool name)
  sanitized_test(${tool}-${name} "${${tool}_preload}" test-${name} ${ARGN})
endfunction()

# relinked(TOOL NAME [CASE...]): for a test that needs the test points, and so links the core statically.
function(relinked tool name)
  add_executable(test-${tool}-${name} $<TARGET_OBJECTS:test-${name}>)
  target_link_libraries(test-${tool}-${name} PRIVATE core-${tool} torture test-pinned-testing)
  target_link_options(test-${tool}-${name} PRIVATE $<TARGET_PROPERTY:test-${name},LINK_OPTIONS>)
  sanitized_test(${tool}-${name} "" test-${tool}-${name} ${ARGN})
endfunction()

function(control tool case report)
  sanitized_test(${tool}-control-${case} "${${tool}_preload}" test-sanitizer-control ${case})
  set_tests_properties(${tool}-control-${case} PROPERTIES PASS_REGULAR_EXPRESSION
                       "${report}.* pindown_ref_range")
endfunction()

add_executable(test-sanitizer-control control.c)
target_link_libraries(test-sanitizer-control PRIVATE test-pinned)

sanitized_core(asan -fsanitize=address,undefined)
if(TARGET core-asan)
  control(asan address heap-buffer-overflow)
  control(asan undefined "misaligned address")
  preloaded(asan cache)
  preloaded(asan idle-at-fork !busy_threads !copies !by_default)
  preloaded(asan watcher)
  preloaded(asan single-use)
  preloaded(asan torture no_violation)
  preloaded(asan hazards-same-results)
  # A sanitizer's allocator can be left locked in the child of a process with busy threads.
  relinked(asan pool !while_children_are_forked)
  relinked(asan property-index)
  relinked(asan windows)
  relinked(asan faults quick_)
  relinked(asan interleave quick_one)
endif()

sanitized_core(tsan -fsanitize=thread)
if(TARGET core-tsan)
  control(tsan thread "data race")
  # TSan has a thread of its own.
  preloaded(tsan cache !the_one_thread)
  preloaded(tsan watcher)
  preloaded(tsan single-use among_threads)
  preloaded(tsan torture no_violation)
  relinked(tsan pool threads_share_pools)
  relinked(tsan torture-delayed no_violation)
endif()

# Here the adapter for CUDA is compiled under the tool too.
foreach(tool asan tsan)
  if(TARGET core-${tool} AND TARGET test-cuda)
    set(sources)
    foreach(target test-cuda pindown-cuda-objects)
      get_target_property(own ${target} SOURCES)
      get_target_property(folder ${target} SOURCE_DIR)
      list(TRANSFORM own PREPEND ${folder}/)
      list(APPEND sources ${own})
    endforeach()
    add_executable(test-${tool}-cuda ${sources})
    target_compile_options(test-${tool}-cuda PRIVATE $<TARGET_PROPERTY:core-${tool},COMPILE_OPTIONS>)
    target_link_libraries(test-${tool}-cuda PRIVATE core-${tool} test-pinned-testing cuda-standin)
    target_link_options(test-${tool}-cuda PRIVATE $<TARGET_PROPERTY:test-cuda,LINK_OPTIONS>)
    set_target_properties(test-${tool}-cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    sanitized_test(${tool}-cuda "" test-${tool}-cuda !ucx !forked)
  endif()
endforeach()

# From here on, pindown-libfabric and pindown-fabric are preloaded too. libfabric itself is not
# instrumented, and the provider is tcp.
if(NOT TARGET test-fabric)
  return()
endif()

function(fabric_control tool case report)
  set(name ${tool}-fabric-control-${case})
  sanitized_test(${name} "${${tool}_preload}" test-sanitizer-control-fabric ${case})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION
                       "${report}.*#0 [^#]*pindown_fabric_open ")
endfunction()

add_executable(test-sanitizer-control-fabric control_fabric.c)
target_link_libraries(test-sanitizer-control-fabric PRIVATE test-harness pindown-fabric)

foreach(tool asan tsan)
  if(TARGET core-${tool})
    sanitized_library(${tool} pindown-libfabric)
    sanitized_library(${tool} pindown-fabric)
  endif()
endforeach()
if(TARGET core-asan)
  preloaded(asan fabric)
  fabric_control(asan address heap-buffer-overflow)
  fabric_control(asan undefined "misaligned address")
  # Transfers use RMA reads only from libfabric 1.18 on: see fabric/ofi/traits.c.
  add_test(NAME asan-fabric-2 COMMAND ${PROJECT_SOURCE_DIR}/tests/support/with-libfabric2
           ${CMAKE_CURRENT_SOURCE_DIR}/run "${asan_preload}" $<TARGET_FILE:test-fabric>)
  set_tests_properties(asan-fabric-2 PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS all)
  # A blocking call keeps its operation on the stack, and must leave it in no list.
  set_tests_properties(asan-fabric asan-fabric-2 PROPERTIES
                       ENVIRONMENT MORE_OPTIONS=detect_stack_use_after_return=1)
endif()
if(TARGET core-tsan)
  # TSan no longer sees the locks of a thread that was canceled inside poll().
  preloaded(tsan fabric !canceled_thread !canceled_before)
  fabric_control(tsan thread "data race")
  # The library moves payloads with memcpy(), so libc's accesses count here.
  set_tests_properties(tsan-fabric PROPERTIES
                       ENVIRONMENT MORE_OPTIONS=ignore_interceptors_accesses=0)
endif()
