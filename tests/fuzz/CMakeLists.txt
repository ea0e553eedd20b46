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
