# The programs that the tests trace. Those on another library are optional, and their tests skip.
# They have line tables in every build type, and keep the frames that the tests look for.
add_compile_options(-g -O1 -fno-optimize-sibling-calls)
add_library(run-subject STATIC subject.c)
add_custom_target(run-subjects DEPENDS pindown-command)

# subject(NAME SOURCES c... LIBS target...): left out unless all of the targets exist.
function(subject name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBS")
  foreach(library ${arg_LIBS})
    if(NOT TARGET ${library})
      return()
    endif()
  endforeach()
  add_executable(run-${name} ${arg_SOURCES})
  target_link_libraries(run-${name} PRIVATE run-subject ${arg_LIBS} Threads::Threads
                        ${CMAKE_DL_LIBS})
  set_target_properties(run-${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(run-subjects run-${name})
endfunction()

foreach(module libfabric ucx ompi-c librpma librdmacm)
  if(NOT TARGET PkgConfig::${module})
    pkg_check_modules(${module} QUIET IMPORTED_TARGET ${module})
  endif()
endforeach()

subject(planted-uring SOURCES planted.c port_uring.c LIBS PkgConfig::liburing)
subject(planted-verbs SOURCES planted.c port_verbs.c LIBS loopback)
subject(uring-calls SOURCES uring_calls.c LIBS PkgConfig::liburing)
subject(verbs-calls SOURCES verbs_calls.c LIBS loopback)
subject(cached-calls SOURCES cached_calls.c LIBS loopback)
subject(ways SOURCES scenarios.c LIBS check-scenarios pindown-uring)
target_compile_definitions(run-ways PRIVATE PLUGIN="$<TARGET_FILE:check-plugin>")
subject(on-libfabric SOURCES on_libfabric.c LIBS PkgConfig::libfabric)
subject(on-ucx SOURCES on_ucx.c ucx_pair.c LIBS PkgConfig::ucx)
subject(on-mpi SOURCES on_mpi.c LIBS PkgConfig::ompi-c)
subject(mpi-sender-openmpi4 SOURCES mpi_sender.c sender.c LIBS PkgConfig::ompi-c)

# in_prefix(NAME SOURCES VARIABLE LIBRARY...): built against the prefix that the variable names. The
# program runs on that prefix's libibverbs too.
function(in_prefix name sources variable)
  set(prefix "$ENV{${variable}}")
  if(prefix AND EXISTS "${prefix}/include" AND NOT CMAKE_CROSSCOMPILING)
    subject(${name} SOURCES ${sources})
    target_include_directories(run-${name} SYSTEM PRIVATE ${prefix}/include)
    list(TRANSFORM ARGN PREPEND ${prefix}/lib/)
    target_link_libraries(run-${name} PRIVATE ${ARGN})
    target_link_options(run-${name} PRIVATE LINKER:--allow-shlib-undefined)
  endif()
endfunction()

in_prefix(mpi-sender-openmpi5 "mpi_sender.c;sender.c" PINDOWN_OPENMPI5_PREFIX libmpi.so)
in_prefix(mpi-sender-mpich5 "mpi_sender.c;sender.c" PINDOWN_MPICH_PREFIX libmpi.so)
subject(ucx-sender SOURCES ucx_sender.c sender.c ucx_pair.c LIBS PkgConfig::ucx)
in_prefix(ucx-sender-new "ucx_sender.c;sender.c;ucx_pair.c" PINDOWN_UCX_PREFIX libucp.so)
# librpma.pc links librdmacm without requiring it, and so does Debian's package.
subject(on-rpma SOURCES on_rpma.c LIBS PkgConfig::librpma PkgConfig::librdmacm)

add_library(run-fake-verbs MODULE fake_verbs.c)
set_target_properties(run-fake-verbs PROPERTIES OUTPUT_NAME fake-verbs
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
subject(fake-calls SOURCES fake_calls.c)
subject(fake-offers SOURCES fake_offers.c)
subject(on-gpu SOURCES on_gpu.c LIBS cuda-standin)
add_dependencies(run-fake-calls run-fake-verbs)
foreach(target run-fake-verbs run-fake-calls run-fake-offers run-on-gpu)
  if(NOT TARGET ${target})
    continue()
  endif()
  target_include_directories(${target} PRIVATE ${libibverbs_INCLUDE_DIRS}
                             ${PROJECT_SOURCE_DIR}/tools/run/preload)
endforeach()
