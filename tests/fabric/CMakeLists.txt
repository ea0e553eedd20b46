if(NOT TARGET pindown-fabric)
  return()
endif()
set(library ${PROJECT_SOURCE_DIR}/fabric)

pindown_test(fabric
  SOURCES pair.c endpoints.c files.c messages.c regions.c ${library}/wire.c
  LIBS pindown-fabric)
target_include_directories(test-fabric PRIVATE ${library})
