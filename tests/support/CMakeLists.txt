# The fixtures and the CMake functions that several test folders use.
include(fuzz.cmake)

# pindown_rdma_test(NAME COMMAND word... [GUEST] [KERNEL 6.12|6.1] [OPTIONS vm-option...]
#                   [TWO_CORES] [TIMEOUT seconds])
# Runs on the machine's RDMA device, else in the Soft-RoCE guest, else skips; see guest/with-rdma.
# GUEST, and a KERNEL, always take the guest. Name a program as $<TARGET_FILE:target>.
# Most guests keep one core busy, so another test runs beside them. TWO_CORES is for a test whose
# processes poll for each other, and so slow down when one of them has to wait for a core.
function(pindown_rdma_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GUEST;TWO_CORES" "KERNEL;TIMEOUT" "COMMAND;OPTIONS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  set(runner with-rdma)
  if(arg_GUEST OR arg_KERNEL)
    set(runner softroce-vm)
  endif()
  if(arg_KERNEL)
    list(APPEND arg_OPTIONS --kernel ${arg_KERNEL})
  endif()
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/guest/${runner} ${arg_OPTIONS}
           --timeout ${arg_TIMEOUT} -- ${arg_COMMAND})
  # The first run of a kernel also downloads and unpacks it.
  math(EXPR limit "${arg_TIMEOUT} + 300")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${limit} LABELS all
                       RESOURCE_LOCK guest)
  if(arg_TWO_CORES)
    set_tests_properties(${name} PROPERTIES PROCESSORS 2)
  endif()
endfunction()

add_executable(without-userfaultfd without_userfaultfd.c)

add_library(test-host STATIC host.c plugin_host.c)
target_include_directories(test-host PUBLIC . ${PROJECT_SOURCE_DIR}/tools/check)
target_link_libraries(test-host PUBLIC test-harness ${CMAKE_DL_LIBS})

add_library(test-netns STATIC delay_line.c netns.c)
target_include_directories(test-netns PUBLIC .)

add_library(test-recorder STATIC recorder.c)
target_link_libraries(test-recorder PUBLIC pindown test-host)

function(add_plugin name fixture)
  add_library(${name} MODULE plugin.c)
  target_link_libraries(${name} PRIVATE ${fixture})
  # A static copy must bind to itself, not to a shared pindown in its host.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

if(TARGET check-scenarios)
  foreach(kind "" -static)
    add_library(test-pinned${kind} STATIC pinned.c)
    target_link_libraries(test-pinned${kind} PUBLIC check-scenarios test-harness pindown-uring${kind})
    add_library(test-fixture${kind} STATIC fixture.c)
    target_link_libraries(test-fixture${kind} PUBLIC test-host test-pinned${kind})
  endforeach()
  add_library(test-pinned-testing STATIC pinned.c)
  target_sources(test-pinned-testing INTERFACE $<TARGET_OBJECTS:pindown-uring-objects>)
  target_link_libraries(test-pinned-testing PUBLIC check-scenarios test-harness pindown-testing)

  add_plugin(plugin-shared test-fixture)
  add_plugin(plugin-shared-too test-fixture)
  add_plugin(plugin-static test-fixture-static)
endif()

# pindown_split_test(NAME ...): as pindown_test(), but the cases named deep_* are a second test,
# NAME-deep, with the label "all". The others must be named quick_*.
function(pindown_split_test name)
  add_executable(test-${name})
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBS")
  target_sources(test-${name} PRIVATE ${arg_SOURCES})
  target_link_libraries(test-${name} PRIVATE test-harness ${arg_LIBS})
  add_test(NAME ${name} COMMAND test-${name} quick_)
  add_test(NAME ${name}-deep COMMAND test-${name} deep_)
  set_tests_properties(${name} ${name}-deep PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
  set_tests_properties(${name}-deep PROPERTIES LABELS all)
endfunction()

# pindown_hazard_tests(NAME...): for each NAME.c, the test hazards-NAME. Its cases are an object
# library, so that system/platforms can link them into other programs. These tests run a quarter of
# each long loop.
function(pindown_hazard_tests)
  foreach(name ${ARGN})
    add_library(hazard-cases-${name} OBJECT ${name}.c)
    target_link_libraries(hazard-cases-${name} PRIVATE test-host)
    string(REPLACE _ - test hazards-${name})
    pindown_test(${test} SOURCES $<TARGET_OBJECTS:hazard-cases-${name}> LIBS test-fixture)
    set_tests_properties(${test} PROPERTIES ENVIRONMENT TEST_PERCENT=25)
  endforeach()
endfunction()

# libfabric's calls of libibverbs find these in the program first.
add_library(test-gpu-buffers STATIC gpu_buffers.c)
target_link_libraries(test-gpu-buffers PUBLIC test-harness ${CMAKE_DL_LIBS})
target_link_options(test-gpu-buffers INTERFACE -rdynamic)
