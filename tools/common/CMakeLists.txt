add_library(pindown-cli STATIC messages.c numbers.c paths.c)
target_include_directories(pindown-cli PUBLIC . ${PROJECT_SOURCE_DIR}/include)

pindown_relative_path(bin_to_lib ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
pindown_relative_path(bin_to_libexec ${CMAKE_INSTALL_BINDIR} ${PINDOWN_HELPER_DIR})
pindown_relative_path(libexec_to_bin ${PINDOWN_HELPER_DIR} ${CMAKE_INSTALL_BINDIR})
target_compile_definitions(pindown-cli PRIVATE BIN_TO_LIB="${bin_to_lib}"
                           BIN_TO_LIBEXEC="${bin_to_libexec}" LIBEXEC_TO_BIN="${libexec_to_bin}")
