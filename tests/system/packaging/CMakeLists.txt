add_test(NAME install-packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install-packages
         ${PROJECT_SOURCE_DIR}/scripts/install-packages)

if(TARGET check-table)
  add_test(NAME demo COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/demo $<TARGET_FILE:example-copy>)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_COMMAND}
           ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_C_COMPILER}
           ${PROJECT_SOURCE_DIR}/examples/copy.c)
  set_tests_properties(demo install PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endif()

# Each of these scripts uses pindown as a user would, from outside the checkout.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
foreach(name installed headers docs command abi minimal fetched debs)
  add_test(NAME packaging-${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging-${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS all
                       ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()
set_tests_properties(packaging-debs PROPERTIES FIXTURES_SETUP packages)

# list_objects(NAME FOLDER...): a list, for the layers test, of what the folders' targets compile.
function(list_objects name)
  foreach(folder ${ARGN})
    get_directory_property(targets DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} BUILDSYSTEM_TARGETS)
    list(REMOVE_ITEM targets pindown-testing)
    foreach(target ${targets})
      list(APPEND objects $<TARGET_OBJECTS:${target}>)
    endforeach()
  endforeach()
  set(file ${CMAKE_CURRENT_BINARY_DIR}/objects/${name})
  file(GENERATE OUTPUT ${file} CONTENT "$<JOIN:${objects},\n>")
  set(object_lists ${object_lists} ${file} PARENT_SCOPE)
endfunction()

list_objects(src src)
if(TARGET pindown-fabric)
  list_objects(fabric fabric)
endif()
file(GLOB backends RELATIVE ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/backends/*/CMakeLists.txt)
list(TRANSFORM backends REPLACE "/.*" "")
foreach(backend ${backends})
  list_objects(${backend} backends/${backend})
endforeach()
get_directory_property(tools DIRECTORY ${PROJECT_SOURCE_DIR}/tools SUBDIRECTORIES)
list(TRANSFORM tools REPLACE "^.*/" "")
foreach(tool ${tools})
  list_objects(${tool} tools tools/common tools/${tool})
endforeach()
add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers ${PROJECT_BINARY_DIR} ${object_lists})
set_tests_properties(layers PROPERTIES SKIP_RETURN_CODE 77
                     ENVIRONMENT "CC=${CMAKE_C_COMPILER};NM=${CMAKE_NM}")
