pindown_need("pindown serve, write and read" found libfabric>=1.15 libsodium libpmem)
if(NOT found OR NOT TARGET pindown-fabric)
  return()
endif()

# This is a library of its own for the tests that speak the protocol themselves.
add_library(serve-protocol STATIC files.c secret.c wire.c)
target_include_directories(serve-protocol PUBLIC .)
target_link_libraries(serve-protocol PUBLIC pindown PkgConfig::libsodium)

pindown_program(pindown-serve ${PINDOWN_HELPER_DIR}
                SOURCES chunks.c client.c copy.c flush.c jobs.c main.c network.c options.c
                        poller.c progress.c serve.c session.c store.c transfer.c window.c
                        ${PROJECT_SOURCE_DIR}/fabric/base/storage.c
                LIBS serve-protocol pindown-cli pindown-fabric PkgConfig::libpmem Threads::Threads)
