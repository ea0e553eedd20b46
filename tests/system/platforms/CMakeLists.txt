if(NOT TARGET test-fixture)
  return()
endif()

add_library(platform-cases OBJECT addresses.c)
target_link_libraries(platform-cases PRIVATE test-host)
pindown_test(platforms-addresses SOURCES $<TARGET_OBJECTS:platform-cases> LIBS test-fixture)

# The hazard cases as one program, for running elsewhere.
add_library(platform-in-force OBJECT expected_monitor.c)
target_link_libraries(platform-in-force PRIVATE test-host)
set(cases $<TARGET_OBJECTS:platform-in-force> $<TARGET_OBJECTS:platform-cases>)
foreach(name deadlock signals fork running_out ranges same_results transparency sandboxes)
  list(APPEND cases $<TARGET_OBJECTS:hazard-cases-${name}>)
endforeach()
add_executable(test-platform ${cases})
target_link_libraries(test-platform PRIVATE test-fixture)
# These cases need both hooks and userfaultfd.
add_executable(test-platform-with-both $<TARGET_OBJECTS:platform-in-force>
               $<TARGET_OBJECTS:hazard-cases-event_thread> $<TARGET_OBJECTS:hazard-cases-uprobes>)
target_link_libraries(test-platform-with-both PRIVATE test-fixture)
add_executable(test-platform-static-core EXCLUDE_FROM_ALL ${cases})
target_link_libraries(test-platform-static-core PRIVATE test-fixture-static)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(there ${CMAKE_CURRENT_BINARY_DIR})
set(support ${PROJECT_SOURCE_DIR}/tests/support)

# add_platform(NAME MONITOR [GUEST] COMMAND...): MONITOR is what "auto" must become there, and the
# command must run the case that checks it, which is in expected_monitor.c. Programs are named by
# their paths below a build's tests folder, since some commands make a build of their own.
# A test whose name ends in "-more" is too slow for "make test-all": "ctest -C more" adds it.
function(add_platform name monitor)
  cmake_parse_arguments(PARSE_ARGV 2 arg "GUEST" "" "")
  set(environment TEST_PERCENT=25)
  if(name MATCHES "-more$")
    set(only CONFIGURATIONS more)
  endif()
  add_test(NAME platforms-${name} ${only} COMMAND ${arg_UNPARSED_ARGUMENTS}
           WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(arg_GUEST)
    set(environment TEST_PERCENT=4 STALE_ROUNDS=60 TEST_IN_GUEST=1 TEST_TIME_SCALE=10)
    set_tests_properties(platforms-${name} PROPERTIES RESOURCE_LOCK guest)
  endif()
  set_tests_properties(platforms-${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3000
                       LABELS "all;${CMAKE_DIRECTORY_LABELS}"
                       ENVIRONMENT "${environment};TEST_MONITOR=${monitor}")
endfunction()

find_library(PINDOWN_STATIC_LIBURING liburing.a HINTS ${liburing_LIBDIR})
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -static)
check_c_source_compiles("int main(void) { return 0; }" PINDOWN_CAN_LINK_STATICALLY)
if(PINDOWN_STATIC_LIBURING AND PINDOWN_CAN_LINK_STATICALLY)
  # The libraries are named by file, since the targets would bring the shared liburing along.
  add_executable(test-platform-static ${cases})
  foreach(library test-fixture-static test-host test-pinned-static check-scenarios test-harness
                  pindown-uring-static pindown-static)
    add_dependencies(test-platform-static ${library})
    target_link_libraries(test-platform-static PRIVATE $<TARGET_FILE:${library}>)
  endforeach()
  target_link_libraries(test-platform-static PRIVATE ${PINDOWN_STATIC_LIBURING} Threads::Threads
                        ${CMAKE_DL_LIBS})
  target_link_options(test-platform-static PRIVATE -static)
  add_platform(static userfaultfd test-platform-static /auto /manual unconfined)
endif()

set(hooks core/monitor/hooks/test-platforms-hooks)
set(shared core/cache/test-shared-memory)
set(in_force "system/platforms/test-platform in_force")
set(default_monitor "core/monitor/test-stale /auto" "system/platforms/test-platform /auto")

add_platform(musl userfaultfd ${here}/on-musl ${there}/musl)
add_platform(newer-glibc auto ${here}/with-glibc trixie ${hooks} ${default_monitor}
             "core/monitor/test-stale /memhooks" ${shared})
add_platform(ordinary-user auto ${here}/as-ordinary-user ${hooks} ${default_monitor} ${shared}
             core/monitor/test-single-use)

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

# This machine's allocators need its own glibc, so they cannot be preloaded on an older one.
set(stale "core/monitor/test-stale !jemalloc !tcmalloc !mimalloc")
set(scenarios "${stale} /auto")
add_platform(old-libraries auto ${here}/with-old-libraries ${there}/old-libraries ${in_force} ${scenarios}
             "../bin/pindown check --monitor auto --way munmap")

# Each of RHEL's C libraries on a kernel with userfaultfd, in a container that denies it, and on a
# kernel that says it is too old for it, as RHEL 8's and 9's are.
set(everywhere ${scenarios} ${shared} ${here}/finds-planted
               "env TEST_NEWER_UCX=1 system/neighbours/test-neighbours-ucx /auto")
set(hazards "system/platforms/test-platform /auto")
# Under mlockall() and a small lock limit the hooks' self-test cannot run, so no monitor is left.
set(hazards_with_hooks_alone "${hazards} !mlockall_under")
function(add_rhel name monitor launcher)
  string(REGEX MATCH "^[0-9.]+" glibc ${name})
  list(TRANSFORM ARGN PREPEND "${launcher} ")
  add_platform(rhel-${name} ${monitor} ${here}/on-rhel ${there}/rhel ${glibc} ${ARGN})
  set_tests_properties(platforms-rhel-${name} PROPERTIES RESOURCE_LOCK rhel)
endfunction()
foreach(glibc 2.28 2.34 2.39)
  add_rhel(${glibc} auto env ${everywhere} ${hazards} ${hooks} "${stale} /memhooks"
           system/platforms/test-platform-with-both)
  add_rhel(${glibc}-container memhooks support/without-userfaultfd ${everywhere}
           ${hazards_with_hooks_alone})
  # On an old kernel the fallback's stated reason is the kernel, whatever seccomp does.
  add_rhel(${glibc}-old-kernel memhooks "setarch --uname-2.6" ${everywhere}
           "${hazards_with_hooks_alone} !seccomp_denies_userfaultfd")
endforeach()

# Only the hooks have code for each CPU, so on arm64 they also run every scenario by themselves.
set(arm64 GUEST ${here}/on-arm64 ${there}/arm64)
add_platform(arm64-16k auto ${arm64} 16k trixie ${hooks} "core/monitor/test-stale /memhooks"
             "system/platforms/test-platform /auto" "${shared} trusted_memory_is_fast")
add_platform(arm64-4k-more auto ${arm64} 4k bookworm ${hooks} ${default_monitor}
             "core/monitor/test-stale /memhooks")
# These also make a build of their own.
set_tests_properties(platforms-arm64-16k platforms-arm64-4k-more PROPERTIES PROCESSORS 2)

function(add_kernel name series)
  add_platform(linux-${name} auto GUEST ${support}/guest/softroce-vm
               --kernel ${series} --timeout 2700 -- ${support}/run-each ${in_force} ${ARGN})
endfunction()

# The test beside libfabric's hooks needs a verbs device, so it runs in these guests.
if(TARGET test-neighbours-libfabric)
  set(libfabric "system/neighbours/test-neighbours-libfabric either_order/auto")
  set(more_libfabric "system/neighbours/test-neighbours-libfabric stay_right/auto /memhooks")
endif()
set(other_monitors "core/monitor/test-stale /userfaultfd /memhooks")
add_kernel(6.1 6.1 "core/monitor/test-stale /auto" "core/monitor/test-hazards-same-results /auto"
           "core/monitor/test-hazards-sandboxes /auto"
           "core/cache/test-hazards-deadlock for_another/auto"
           "core/cache/test-hazards-running-out shared_with_the_host/auto")
add_kernel(6.1-more 6.1 ${other_monitors} "system/platforms/test-platform /auto")
# The arm64 guest has this kernel too, and runs the hazard cases on it.
add_kernel(6.12 6.12 "core/monitor/test-stale /auto" ${libfabric})
add_kernel(6.12-more 6.12 ${other_monitors} "system/platforms/test-platform /auto" ${more_libfabric})
