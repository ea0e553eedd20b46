if(TARGET test-fixture)
  pindown_hazard_tests(uprobes)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
    pindown_test(platforms-hooks SOURCES hooks.c foreign_patches.c LIBS test-fixture)
  endif()
endif()

# The scanner's own file is instrumented; what it calls comes from the static library.
set(src ${PROJECT_SOURCE_DIR}/src)
get_property(scanner GLOBAL PROPERTY PINDOWN_CORE_SOURCES)
list(FILTER scanner INCLUDE REGEX "/hooks/(x86_64|aarch64)\\.c$")
if(scanner)
  pindown_fuzz(scanner SOURCES fuzz_scanner.c ${scanner} $<TARGET_FILE:pindown-static>
               INCLUDES ${src} ARGS -dict=scanner.dict -max_len=256)
endif()
if(scanner MATCHES x86_64)
  pindown_fuzz(scanner-arm64 SOURCES fuzz_scanner.c foreign_arm64.c $<TARGET_FILE:pindown-static>
               INCLUDES ${src} ARGS -dict=scanner.dict -max_len=256)
endif()
