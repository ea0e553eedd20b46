set(src ${PROJECT_SOURCE_DIR}/src)
pindown_fuzz(maps SOURCES fuzz_maps.c ${src}/os/maps_kind.c INCLUDES ${src} CORPUS corpus-maps)
pindown_fuzz(settings SOURCES fuzz_settings.c ${src}/os/settings.c ${src}/os/error.c INCLUDES ${src}
             ARGS -dict=settings.dict -max_len=200)
