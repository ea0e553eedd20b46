# pindown write and read against a plain socket. The test only shows that it runs, and that the
# bytes are right.
if(TARGET pindown-serve)
  add_executable(bench-link link.c link_append.c link_commands.c link_files.c link_plain.c
                 link_process.c)
  target_link_libraries(bench-link PRIVATE bench-workload pindown-fabric serve-protocol test-netns)
  add_executable(bench-link-bare link_bare.c)
  target_include_directories(bench-link-bare PRIVATE ${PROJECT_SOURCE_DIR}/tests/support)
  target_link_libraries(bench-link-bare PRIVATE serve-protocol PkgConfig::libfabric)
  target_compile_definitions(bench-link PRIVATE PINDOWN_COMMAND="$<TARGET_FILE:pindown-command>"
                             BARE_COMMAND="$<TARGET_FILE:bench-link-bare>")
  add_dependencies(bench-link pindown-command pindown-serve bench-link-bare)
  add_test(NAME bench-link COMMAND bench-link --rounds 1 --far-mib 8 --loopback-mib 8 --appends 2)
  set_tests_properties(bench-link PROPERTIES SKIP_RETURN_CODE 77 LABELS all)
endif()
