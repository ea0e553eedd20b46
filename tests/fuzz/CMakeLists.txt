set(src ${PROJECT_SOURCE_DIR}/src)
pindown_fuzz(maps SOURCES maps.c ${src}/os/maps_text.c INCLUDES ${src} CORPUS maps)
pindown_fuzz(settings SOURCES settings.c ${src}/os/settings.c ${src}/os/error.c INCLUDES ${src}
             ARGS -dict=settings.dict -max_len=200)

# The scanner's own file is instrumented; what it calls comes from the static library.
get_property(scanner GLOBAL PROPERTY PINDOWN_CORE_SOURCES)
list(FILTER scanner INCLUDE REGEX "/hooks/(x86_64|aarch64)\\.c$")
if(scanner)
  pindown_fuzz(scanner SOURCES scanner.c ${scanner} $<TARGET_FILE:pindown-static> INCLUDES ${src}
               ARGS -dict=scanner.dict -max_len=256)
endif()
if(scanner MATCHES x86_64)
  pindown_fuzz(scanner-arm64 SOURCES scanner.c foreign_arm64.c $<TARGET_FILE:pindown-static>
               INCLUDES ${src} ARGS -dict=scanner.dict -max_len=256)
endif()

# Each refused number prints a message.
set(common ${PROJECT_SOURCE_DIR}/tools/common)
pindown_fuzz(cli SOURCES cli.c ${common}/numbers.c ${common}/messages.c INCLUDES ${common}
             RUNS 50000 ARGS -max_len=40 -close_fd_mask=2)
