# No page is written here: each is made from a header, from --help, or from the manual.
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "the man pages (needs python3)")
  return()
endif()
set(scripts pages.py headers.py roff.py)
set(stamps)

# pages(COMPONENT ARGUMENTS argument... [DEPENDS file-or-target...])
function(pages component)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ARGUMENTS;DEPENDS")
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${component})
  add_custom_command(OUTPUT ${folder}.stamp DEPENDS ${scripts} ${arg_DEPENDS}
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/pages.py
            --version ${PROJECT_VERSION} --out ${folder} ${arg_ARGUMENTS}
    COMMAND ${CMAKE_COMMAND} -E touch ${folder}.stamp
    COMMENT "Making the man pages of ${component}" VERBATIM)
  install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_MANDIR} COMPONENT ${component})
  set(stamps ${stamps} ${folder}.stamp PARENT_SCOPE)
endfunction()

get_property(libraries GLOBAL PROPERTY PINDOWN_LIBRARIES)
foreach(library ${libraries})
  get_target_property(headers ${library} PINDOWN_HEADERS)
  get_target_property(map ${library} PINDOWN_MAP)
  set(concepts)
  if(library STREQUAL pindown)
    set(concepts ${PROJECT_SOURCE_DIR}/docs/concepts.md)
  endif()
  pages(${library}-dev ARGUMENTS library ${library} ${map} ${headers} ${concepts}
        DEPENDS ${map} ${headers} ${concepts})
endforeach()

if(CMAKE_CROSSCOMPILING)
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "the command's man pages (made by running it)")
else()
  get_property(programs GLOBAL PROPERTY PINDOWN_PROGRAMS)
  pages(command ARGUMENTS command $<TARGET_FILE:pindown-command> DEPENDS ${programs})
endif()
add_custom_target(pindown-man ALL DEPENDS ${stamps})
