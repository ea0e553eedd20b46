if(NOT TARGET pindown-verbs)
  return()
endif()

# add_mpi(NAME MPIEXEC LIBRARY...)
function(add_mpi name mpiexec)
  add_executable(test-mpi-${name} transfers.c)
  target_include_directories(test-mpi-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test-mpi-${name} PRIVATE pindown-verbs loopback ${CMAKE_DL_LIBS} ${ARGN})
  pindown_rdma_test(mpi-${name} GUEST TWO_CORES
                    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-ranks ${name} ${mpiexec}
                    $<TARGET_FILE:test-mpi-${name}> $<TARGET_FILE:without-userfaultfd>)
endfunction()

function(skip_mpi name reason)
  add_test(NAME mpi-${name} COMMAND sh -c "echo 'skipped: ${reason}'; exit 77")
  set_tests_properties(mpi-${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS all)
endfunction()

pindown_need("the test on Open MPI" found ompi-c)
find_program(PINDOWN_OPENMPI_EXEC mpiexec.openmpi)
if(found AND PINDOWN_OPENMPI_EXEC)
  add_mpi(openmpi ${PINDOWN_OPENMPI_EXEC} PkgConfig::ompi-c)
else()
  skip_mpi(openmpi "this needs the Debian packages libopenmpi-dev and openmpi-bin")
endif()

# The program runs on the prefix's libibverbs too, since its UCX needs one that new.
set(prefix "$ENV{PINDOWN_MPICH_PREFIX}")
if(EXISTS "${prefix}/bin/mpichversion" AND NOT CMAKE_CROSSCOMPILING)
  add_mpi(mpich ${prefix}/bin/mpiexec -l:libmpi.so)
  target_include_directories(test-mpi-mpich SYSTEM PRIVATE ${prefix}/include)
  target_link_options(test-mpi-mpich PRIVATE -L${prefix}/lib
                      LINKER:-rpath,${prefix}/lib,--allow-shlib-undefined)
else()
  skip_mpi(mpich "PINDOWN_MPICH_PREFIX did not name a prefix with MPICH when CMake ran")
endif()
