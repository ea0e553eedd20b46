# The Python package, laid out in the build folder as it is installed. setup.py builds it too, and
# then says where its interpreter's headers are.
if(NOT PINDOWN_PYTHON_INCLUDE)
  pindown_need("the Python package" found python3>=3.11)
  if(NOT found)
    return()
  endif()
  get_target_property(PINDOWN_PYTHON_INCLUDE PkgConfig::python3 INTERFACE_INCLUDE_DIRECTORIES)
endif()
set(package ${CMAKE_CURRENT_BINARY_DIR}/pindown)

file(GLOB sources CONFIGURE_DEPENDS core/*.c)
add_library(pindown-python MODULE ${sources})
target_include_directories(pindown-python SYSTEM PRIVATE ${PINDOWN_PYTHON_INCLUDE})
target_compile_definitions(pindown-python PRIVATE Py_LIMITED_API=0x030b0000 PY_SSIZE_T_CLEAN)
target_link_libraries(pindown-python PRIVATE pindown Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(pindown-python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} C_VISIBILITY_PRESET hidden
                      INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

# The libraries keep their sonames, so that the loader takes a copy that the process has already.
foreach(library pindown pindown-verbs pindown-cuda)
  if(TARGET ${library})
    set(copy ${package}/lib${library}.so.${PROJECT_VERSION_MAJOR})
    add_custom_command(OUTPUT ${copy} DEPENDS ${library}
                       COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${library}> ${copy})
    target_sources(pindown-python PRIVATE ${copy})
  endif()
endforeach()

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pindown pindown/*.py)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pindown/${module} ${package}/${module} SYMBOLIC)
endforeach()
