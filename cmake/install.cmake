# Installs each library with what pkg-config and find_package need. No path in them is absolute.
include(CMakePackageConfigHelpers)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pindown)
set(pc_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
pindown_relative_path(to_prefix ${pc_folder} ${CMAKE_INSTALL_PREFIX})
pindown_relative_path(to_include ${pc_folder} ${CMAKE_INSTALL_INCLUDEDIR})

get_property(libraries GLOBAL PROPERTY PINDOWN_LIBRARIES)
foreach(name ${libraries})
  foreach(key DESCRIPTION HEADERS USES MODULES)
    get_property(${key} TARGET ${name} PROPERTY PINDOWN_${key})
  endforeach()
  install(TARGETS ${name} ${name}-static EXPORT ${name}
          LIBRARY COMPONENT ${name} NAMELINK_COMPONENT ${name}-dev ARCHIVE COMPONENT ${name}-dev)
  install(FILES ${HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pindown COMPONENT ${name}-dev)
  install(EXPORT ${name} NAMESPACE pindown:: FILE ${name}.targets.cmake
          DESTINATION ${cmake_folder} COMPONENT ${name}-dev)

  string(JOIN " " requires ${USES} ${MODULES})
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  file(CONFIGURE OUTPUT ${name}.needs.cmake @ONLY
       CONTENT "set(_pindown_uses @USES@)\nset(_pindown_modules @MODULES@)\n")
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${pc_folder} COMPONENT ${name}-dev)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.needs.cmake DESTINATION ${cmake_folder}
          COMPONENT ${name}-dev)
endforeach()

write_basic_package_version_file(pindown-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/pindown-config.cmake ${PROJECT_BINARY_DIR}/pindown-config-version.cmake
        DESTINATION ${cmake_folder} COMPONENT pindown-dev)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libpindown${PROJECT_VERSION_MAJOR}
        RENAME copyright COMPONENT pindown)
install(FILES tools/completion.bash RENAME pindown
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
