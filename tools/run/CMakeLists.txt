pindown_need("pindown run" have_run libibverbs>=1.8 liburing>=0.7 libdw jansson)
if(NOT have_run OR NOT TARGET pindown)
  return()
endif()

# The preload library takes only headers from libibverbs and liburing, so that libpindown is the
# only other library that tracing adds to a program.
set(tracer arena.c backing.c cache.c checks.c gpu_driver.c gpu_frees.c libfabric.c make_way.c offers.c
    record.c region_table.c regions.c releases.c segment.c session.c sockets.c ucx.c uring.c verbs.c
    verbs_post.c watcher.c)
list(TRANSFORM tracer PREPEND preload/)
add_library(pindown-preload MODULE interpose.c last_thread.c ${tracer})
target_include_directories(pindown-preload PRIVATE . ${libibverbs_INCLUDE_DIRS}
                           ${liburing_INCLUDE_DIRS})
target_link_libraries(pindown-preload PRIVATE pindown Threads::Threads ${CMAKE_DL_LIBS})
# It links its own copy of the unwinder. No JIT registers frames with that copy, so it never takes
# the lock of registered frames, and never allocates.
set(map ${CMAKE_CURRENT_SOURCE_DIR}/preload/preload.map)
target_link_options(pindown-preload PRIVATE -static-libgcc LINKER:--version-script=${map}
                    LINKER:-z,now LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
pindown_relative_path(to_lib ${PINDOWN_HELPER_DIR} ${CMAKE_INSTALL_LIBDIR})
set_target_properties(pindown-preload PROPERTIES C_VISIBILITY_PRESET hidden LINK_DEPENDS ${map}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PINDOWN_HELPER_DIR}
                      INSTALL_RPATH $ORIGIN/${to_lib})
install(TARGETS pindown-preload DESTINATION ${PINDOWN_HELPER_DIR} COMPONENT command)
set_source_files_properties(interpose.c PROPERTIES COMPILE_OPTIONS
                            "-O2;-foptimize-sibling-calls;-fno-sanitize=all;-fno-stack-protector")

# The cache under an unchanged program. It too adds no library but libpindown until it is needed.
if(TARGET pindown-verbs)
  add_library(pindown-cache MODULE interpose.c last_thread.c verbs_cache/claims.c
              verbs_cache/domains.c verbs_cache/setup.c verbs_cache/verbs.c)
  target_include_directories(pindown-cache PRIVATE . ${libibverbs_INCLUDE_DIRS})
  target_compile_definitions(pindown-cache PRIVATE
                             VERBS_BACKEND="$<TARGET_SONAME_FILE_NAME:pindown-verbs>")
  target_link_libraries(pindown-cache PRIVATE pindown Threads::Threads ${CMAKE_DL_LIBS})
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/verbs_cache/cache.map)
  target_link_options(pindown-cache PRIVATE LINKER:--version-script=${map} LINKER:-z,now
                      LINKER:-z,nodelete)
  set_target_properties(pindown-cache PROPERTIES C_VISIBILITY_PRESET hidden LINK_DEPENDS ${map}
                        INSTALL_RPATH $ORIGIN)
  install(TARGETS pindown-cache DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT verbs-tools)
  add_dependencies(pindown-cache pindown-verbs)
  add_dependencies(pindown-command pindown-cache)
endif()

# An unwinder from before GCC 12 and glibc 2.35 takes the loader's lock, which a hook must not do.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libgcc_eh.a
                OUTPUT_VARIABLE unwinder OUTPUT_STRIP_TRAILING_WHITESPACE)
set(lock_free)
if(EXISTS "${unwinder}")
  file(STRINGS ${unwinder} lock_free REGEX "_dl_find_object" LIMIT_COUNT 1)
endif()
string(COMPARE NOTEQUAL "${lock_free}" "" lock_free)
target_compile_definitions(pindown-preload PRIVATE UNWINDER_TAKES_NO_LOCK=${lock_free}
                           LIBFABRIC_BACKEND="libpindown-libfabric.so.${PROJECT_VERSION_MAJOR}")

add_library(run-report STATIC print.c print_cache.c report.c reporter.c symbols.c)
add_subdirectory(failures)
target_include_directories(run-report PUBLIC .)
target_link_libraries(run-report PUBLIC pindown-cli PkgConfig::libdw PkgConfig::jansson
                      Threads::Threads ${CMAKE_DL_LIBS})

add_library(run-command OBJECT launch.c run.c)
target_link_libraries(run-command PUBLIC run-report pindown)
target_compile_definitions(run-command PRIVATE
                           PRELOAD_LIBRARY="$<TARGET_FILE_NAME:pindown-preload>")
target_link_libraries(pindown-command PRIVATE run-command)
add_dependencies(pindown-command pindown-preload)
if(TARGET pindown-libfabric)
  add_dependencies(pindown-preload pindown-libfabric)
  target_sources(pindown-preload PRIVATE preload/libfabric_keys.c
                 ${PROJECT_SOURCE_DIR}/backends/libfabric/tables.c)
  target_include_directories(pindown-preload PRIVATE ${libfabric_INCLUDE_DIRS})
endif()
