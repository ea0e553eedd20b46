# A built-in subcommand adds its sources and libraries to pindown-command. libfabric is slow to load
# and installs signal handlers, so a subcommand that needs it is a separate helper program:
#   pindown_program(pindown-NAME ${PINDOWN_HELPER_DIR} SOURCES c... LIBS pindown-cli ...)
add_subdirectory(common)
pindown_program(pindown-command ${CMAKE_INSTALL_BINDIR} SOURCES main.c LIBS pindown-cli)
set_target_properties(pindown-command PROPERTIES OUTPUT_NAME pindown)

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM lists REPLACE "/CMakeLists.txt" "")
list(REMOVE_ITEM lists common)
foreach(folder ${lists})
  add_subdirectory(${folder})
endforeach()
