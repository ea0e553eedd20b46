# Compiler settings, and how a library or an optional part is declared.
include(GNUInstallDirs)
find_package(PkgConfig QUIET)
find_package(Threads REQUIRED)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The build tree has the shape of an installed one, so the command finds its helpers in both.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(PINDOWN_HELPER_DIR ${CMAKE_INSTALL_LIBEXECDIR}/pindown)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME command)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    $<$<BOOL:${PINDOWN_WERROR}>:-Werror>)

# pindown_need(PART OUT MODULE...): sets OUT if pkg-config has every module, each as the target
# PkgConfig::MODULE. Otherwise notes that PART is left out. A module may end in ">=VERSION".
function(pindown_need part out)
  set(missing)
  foreach(need ${ARGN})
    string(REGEX MATCH "^([^>]+)>?=?(.*)" need ${need})
    set(module ${CMAKE_MATCH_1})
    set(oldest "${CMAKE_MATCH_2}")
    if(PKG_CONFIG_FOUND AND NOT TARGET PkgConfig::${module})
      pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
    endif()
    if(NOT TARGET PkgConfig::${module})
      list(APPEND missing ${module})
    elseif(${module}_VERSION VERSION_LESS oldest)
      list(APPEND missing "${module} ${oldest} in place of ${${module}_VERSION}")
    endif()
  endforeach()
  if(missing)
    list(JOIN missing ", " missing)
    set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT "${part} (needs ${missing})")
    set(${out} OFF PARENT_SCOPE)
  else()
    set(${out} ON PARENT_SCOPE)
  endif()
endfunction()

function(pindown_report_left_out)
  get_property(parts GLOBAL PROPERTY PINDOWN_LEFT_OUT)
  foreach(part ${parts})
    message(STATUS "pindown: left out: ${part}")
  endforeach()
endfunction()

# The path from one install folder to another, so that an installation can be moved.
function(pindown_relative_path out from to)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from})
  set(${out} ${to} PARENT_SCOPE)
endfunction()

# pindown_program(NAME FOLDER SOURCES c... [LIBS target...]): built and installed in FOLDER.
function(pindown_program name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;LIBS")
  pindown_relative_path(to_lib ${folder} ${CMAKE_INSTALL_LIBDIR})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
                        INSTALL_RPATH $ORIGIN/${to_lib})
  # A program that needs RDMA libraries goes into a package of its own.
  set(component command)
  if(name MATCHES "serve|stress")
    set(component fabric-tools)
  elseif(name MATCHES "verbs|device")
    set(component verbs-tools)
  endif()
  install(TARGETS ${name} DESTINATION ${folder} COMPONENT ${component})
  set_property(GLOBAL APPEND PROPERTY PINDOWN_PROGRAMS ${name})
endfunction()

# pindown_library(NAME DESCRIPTION text HEADERS h... SOURCES c... [USES library...] [MODULES m...])
# Makes the shared NAME and NAME-static from one set of objects. NAME.map is the version script.
# install.cmake installs both, with the headers (from include/pindown).
function(pindown_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESCRIPTION" "HEADERS;SOURCES;USES;MODULES")
  list(TRANSFORM arg_MODULES PREPEND PkgConfig:: OUTPUT_VARIABLE modules)
  list(TRANSFORM arg_USES APPEND -static OUTPUT_VARIABLE static_uses)
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/${name}.map)

  add_library(${name}-objects OBJECT ${arg_SOURCES})
  target_include_directories(${name}-objects PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name}-objects PRIVATE ${modules})
  set_target_properties(${name}-objects PROPERTIES C_VISIBILITY_PRESET hidden)

  add_library(${name} SHARED $<TARGET_OBJECTS:${name}-objects>)
  target_link_libraries(${name} PUBLIC ${arg_USES} ${modules} PRIVATE Threads::Threads)
  # Hooks jump into the library for good, and must never need the loader to bind a symbol.
  target_link_options(${name} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete
                      LINKER:-z,now)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${map})

  add_library(${name}-static STATIC $<TARGET_OBJECTS:${name}-objects>)
  target_link_libraries(${name}-static PUBLIC ${static_uses} ${modules} Threads::Threads)
  set_target_properties(${name}-static PROPERTIES OUTPUT_NAME ${name})

  foreach(target ${name} ${name}-static)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    add_library(pindown::${target} ALIAS ${target})
  endforeach()

  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  list(TRANSFORM arg_HEADERS REPLACE "^.*/" "")
  list(TRANSFORM arg_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/include/pindown/)
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LIBRARIES ${name})
  foreach(key DESCRIPTION HEADERS USES MODULES)
    set_target_properties(${name} PROPERTIES PINDOWN_${key} "${arg_${key}}")
  endforeach()
  set_target_properties(${name} PROPERTIES PINDOWN_MAP ${map})
endfunction()
