if(NOT TARGET test-rig)
  return()
endif()

pindown_test(platforms-addresses SOURCES addresses.c LIBS test-rig)
pindown_test(platforms-hooks SOURCES hooks.c LIBS test-rig)
